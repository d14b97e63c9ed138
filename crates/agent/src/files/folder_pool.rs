//! The emptied folders of past attempts, which later ones reuse. To make and remove a folder costs as much as a short task.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use super::{remove, remove_or_warn};
use crate::platform::processes::orphans;

const MOST_FOLDERS: usize = 256;

/// The folders that wait to be reused, oldest first.
#[derive(Default)]
pub(crate) struct FolderPool(Mutex<Vec<PathBuf>>);

impl FolderPool {
    fn folders(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Empties an attempt's folder for reuse, or else removes it.
    pub(crate) fn recycle(&self, folder: &Path) {
        if !has_no_orphan() || empty(folder).is_err() {
            return remove_or_warn(folder);
        }
        let mut folders = self.folders();
        folders.push(folder.into());
        if folders.len() > MOST_FOLDERS {
            let oldest = folders.remove(0);
            drop(folders);
            remove_or_warn(&oldest);
        }
    }

    /// Renames an emptied folder of the same sweep to `folder`, if there is one.
    pub(crate) fn reuse_as(&self, folder: &Path) {
        let mut folders = self.folders();
        if let Some(index) = folders.iter().rposition(|emptied| emptied.parent() == folder.parent()) {
            let emptied = folders.remove(index);
            drop(folders);
            // If this fails, the attempt makes a new folder.
            fs::rename(emptied, folder).ok();
        }
    }
}

/// A process that has outlived its task could write into the next one's folder.
fn has_no_orphan() -> bool {
    orphans().is_some_and(|orphans| orphans.is_empty())
}

/// Leaves an empty `task`, and the files of streams that nothing was written to.
fn empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let allows = |mode| metadata.permissions().mode() & mode == mode;
        match entry.file_name().to_str() {
            Some("task") if metadata.is_dir() && allows(0o700) => {
                for inner in fs::read_dir(entry.path())? {
                    remove(&inner?.path())?;
                }
            }
            Some("stdout" | "stderr") if metadata.is_file() && metadata.len() == 0 && allows(0o600) => {}
            _ => remove(&entry.path())?,
        }
    }
    Ok(())
}
