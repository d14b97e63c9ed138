//! A view that is a private copy of the snapshot, for hosts that allow no overlay.
//!
//! To make one takes as long as the project is large, so it is made once for each slot. After an attempt, what the task
//! has changed is moved out and copied in afresh, and the copy then waits as a *spare* for the next attempt.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gleaner_protocol::{FileStatus, Order};

use crate::files::cache::close_everywhere;
use crate::files::snapshots::StoredSnapshot;
use crate::files::{entries, remove, remove_or_warn};

/// Makes the attempt's working folder, which is empty, a copy of the snapshot.
pub(super) fn take(order: &Order, snapshot: &StoredSnapshot) -> io::Result<()> {
    // Of several attempts that try for one spare, the rename gives it to one.
    let is_taken =
        |spare: PathBuf| spare.file_stem() == snapshot.0.file_name() && fs::rename(spare, &order.cwd).is_ok();
    if !entries(spares(order)).any(is_taken) {
        // A spare of another snapshot would only take room, as the sweep has gone on to this one.
        if let Some(outdated) = entries(spares(order)).find(|spare| spare.file_stem() != snapshot.0.file_name()) {
            let own = Path::new(&order.folder).join("outdated");
            if fs::rename(outdated, &own).is_ok() {
                remove_or_warn(&own);
            }
        }
        copy_all(&snapshot.files(), order.cwd.as_ref())?;
    }
    fs::write(marker(order), "")
}

/// Leaves in the working folder only what the task has written, and keeps the rest as a spare.
pub(super) fn give_back(order: &Order, snapshot: &StoredSnapshot) -> io::Result<()> {
    let laid_out = FileStatus::of(&fs::metadata(marker(order))?).changed;
    fs::remove_file(marker(order))?;
    let view = Path::new(&order.folder).join("view");
    allow_all(order.cwd.as_ref())?;
    fs::rename(&order.cwd, &view)?;
    fs::create_dir(&order.cwd)?;
    let mut sorting = Sorting { laid_out, lacking: Vec::new() };
    sorting.move_changes(&snapshot.files(), &view, order.cwd.as_ref())?;

    let name = Path::new(snapshot.0.file_name().unwrap_or_default()).with_extension(order.attempt.0.to_string());
    let kept = sorting.lacking.iter().try_for_each(|(from, to)| copy_all(from, to));
    let kept = kept.and_then(|()| fs::create_dir_all(spares(order)));
    // Without a spare, the next attempt only has to make a copy of its own.
    if kept.and_then(|()| fs::rename(&view, spares(order).join(name))).is_err() {
        remove_or_warn(&view);
    }
    Ok(())
}

struct Sorting {
    /// When the copy was ready for the task, by the disk's own clock.
    laid_out: Option<i64>,
    /// What the view no longer has as the snapshot does: its path in the snapshot, and in the view.
    lacking: Vec<(PathBuf, PathBuf)>,
}

impl Sorting {
    /// Moves to `changes` whatever is in the folder `view` and is not as in the folder `original`.
    fn move_changes(&mut self, original: &Path, view: &Path, changes: &Path) -> io::Result<()> {
        let mut expected = names_in(original)?;
        for name in names_in(view)? {
            let [from, own, to] = [original, view, changes].map(|folder| folder.join(&name));
            let found = fs::symlink_metadata(&own)?;
            let given = expected.contains(&name).then(|| fs::symlink_metadata(&from)).transpose()?;
            if found.is_dir() {
                allow_all(&own)?;
            }
            match given {
                Some(given) if given.is_dir() && found.is_dir() => self.move_changes(&from, &own, &to)?,
                Some(given) if self.is_untouched(&found, &given) => {}
                _ => {
                    fs::create_dir_all(changes)?;
                    fs::rename(own, to)?;
                    continue;
                }
            }
            expected.remove(&name);
        }
        self.lacking.extend(expected.into_iter().map(|name| (original.join(&name), view.join(&name))));
        Ok(())
    }

    /// A task can set back a file's modification time, but not its time of change.
    fn is_untouched(&self, found: &Metadata, given: &Metadata) -> bool {
        let [found, given] = [found, given].map(FileStatus::of);
        (found.mode, found.size, found.modified, found.links) == (given.mode, given.size, given.modified, 1)
            && found.changed <= self.laid_out
    }
}

fn names_in(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// A task may have taken its own rights to a folder away.
fn allow_all(folder: &Path) -> io::Result<()> {
    let mode = fs::metadata(folder)?.permissions().mode();
    if mode & 0o700 == 0o700 { Ok(()) } else { fs::set_permissions(folder, Permissions::from_mode(mode | 0o700)) }
}

/// Copies a file or folder with its modes and times. A file system that can will share the blocks.
fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::metadata(from)?;
    if metadata.is_dir() {
        fs::create_dir_all(to)?;
        return names_in(from)?.iter().try_for_each(|name| copy_all(&from.join(name), &to.join(name)));
    }
    remove(to)?;
    let mut copy = File::create(to)?;
    io::copy(&mut File::open(from)?, &mut copy)?;
    copy.set_permissions(metadata.permissions())?;
    copy.set_modified(metadata.modified()?)?;
    if metadata.permissions().mode() & 0o100 != 0 { close_everywhere(copy, to) } else { Ok(()) }
}

fn marker(order: &Order) -> PathBuf {
    Path::new(&order.folder).join("copied")
}

fn spares(order: &Order) -> PathBuf {
    Path::new(&order.folder).with_file_name("views")
}
