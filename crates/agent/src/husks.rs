//! The emptied folders of past attempts, which later ones move into. To make and remove a folder costs as much as a short task.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use super::family::orphans;
use super::files::remove;

const MOST: usize = 256;

#[derive(Default)]
pub(super) struct Husks(Mutex<Vec<PathBuf>>);

impl Husks {
    fn all(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the folder has to be removed after all.
    pub(super) fn keep(&self, folder: &Path) -> Option<()> {
        (has_no_orphan() && empty(folder).is_ok()).then_some(())?;
        let mut all = self.all();
        all.push(folder.into());
        let oldest = (all.len() > MOST).then(|| all.remove(0));
        drop(all);
        oldest.into_iter().for_each(|oldest| drop(remove(&oldest)));
        Some(())
    }

    /// Moves one there, if its sweep has one.
    pub(super) fn take(&self, folder: &Path) {
        let mut all = self.all();
        let husk = all.iter().rposition(|husk| husk.parent() == folder.parent()).map(|place| all.remove(place));
        drop(all);
        husk.into_iter().for_each(|husk| drop(fs::rename(husk, folder)));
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
        let (metadata, path) = (entry.metadata()?, entry.path());
        let allows = |mode| metadata.permissions().mode() & mode == mode;
        match entry.file_name().to_str() {
            Some("task") if metadata.is_dir() && allows(0o700) => {
                fs::read_dir(path)?.try_for_each(|inner| remove(&inner?.path()))?
            }
            Some("stdout" | "stderr") if metadata.is_file() && metadata.len() == 0 && allows(0o600) => {}
            _ => remove(&path)?,
        }
    }
    Ok(())
}
