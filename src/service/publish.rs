//! Putting fetched outputs in place, so that each appears whole or not at all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use super::identity::Identities;
use crate::domain::FileRef;
use crate::protocol::{bring, hash_of};
use crate::store::{Digest, Stamp, Store};

/// A declared output, or one match of a glob: a file, or a folder with all that it holds.
pub(super) struct Delivery {
    pub(super) fetched: PathBuf,
    pub(super) target: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PublishError {
    #[error("its output would replace {0}, which gleaner did not write; move that away, or add --force")]
    Foreign(PathBuf),
    #[error("its output glob matches a file that another task has written")]
    Overlap,
    #[error("cannot write {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error(transparent)]
    Store(#[from] crate::store::StoreError),
}

/// Whose outputs are being put in place.
pub(super) struct Publisher<'a> {
    pub(super) task: Digest,
    /// What it declares, by absolute path.
    pub(super) outputs: Vec<FileRef>,
    /// Every task of the sweep.
    pub(super) sweep: &'a Identities,
    pub(super) store: &'a Store,
    pub(super) force: bool,
}

impl Publisher<'_> {
    /// Nothing is put in place unless everything may be. Returns what is now there.
    pub(super) fn publish(&self, deliveries: &[Delivery]) -> Result<Vec<Stamp>, PublishError> {
        let mut files = Vec::new();
        for delivery in deliveries {
            files.extend(contents(delivery).map_err(|error| PublishError::Io(delivery.target.clone(), error))?);
        }
        for Delivery { fetched, target } in files.iter().filter(|_| !self.force) {
            let is_in_the_way = fs::symlink_metadata(target).is_ok() && !(target.is_dir() && fetched.is_dir());
            // A task that ran in place on this machine has written the very file.
            if is_in_the_way && !self.is_ours(target)? && !is_same(fetched, target).unwrap_or(false) {
                return Err(PublishError::Foreign(target.clone()));
            }
        }
        let stamps = |side: fn(&Delivery) -> &Path| -> Result<Vec<Stamp>, PublishError> {
            let stamp = |file: &Delivery| {
                fs::metadata(side(file)).map(|metadata| Stamp::new(file.target.display().to_string(), &metadata))
            };
            files.iter().map(|file| stamp(file).map_err(|error| PublishError::Io(file.target.clone(), error))).collect()
        };
        let new = stamps(|file| &file.fetched)?;
        let mut replaced = self.store.writers(&new)?;
        // Only globs can overlap without `check` seeing it.
        if self.outputs.iter().any(|output| output.is_glob)
            && replaced.iter().any(|other| *other != self.task && self.sweep.contains(other))
        {
            return Err(PublishError::Overlap);
        }
        replaced.insert(self.task);
        self.store.will_write(&self.task, &new)?;
        self.remove_stale(&replaced, &new)?;
        for Delivery { fetched, target } in deliveries {
            place(fetched, target).map_err(|error| PublishError::Io(target.clone(), error))?;
        }
        // Some file systems round times, so what counts from now on is what is there.
        stamps(|file| &file.target)
    }

    fn is_ours(&self, path: &Path) -> Result<bool, PublishError> {
        let Ok(metadata) = fs::metadata(path) else { return Ok(false) };
        Ok(self.store.wrote(&Stamp::new(path.display().to_string(), &metadata))?)
    }

    /// What is left of the results that this one replaces would pass for part of it.
    fn remove_stale(&self, replaced: &BTreeSet<Digest>, new: &[Stamp]) -> Result<(), PublishError> {
        let new: BTreeSet<&str> = new.iter().map(|file| file.path.as_str()).collect();
        let is_stale = |old: &&Stamp| {
            !new.contains(old.path.as_str()) && self.outputs.iter().any(|output| output.covers(&old.path))
        };
        for task in replaced {
            for old in self.store.written_by(task)?.iter().filter(is_stale).map(|old| Path::new(&old.path)) {
                if old.is_file() && self.is_ours(old)? {
                    fs::remove_file(old).map_err(|error| PublishError::Io(old.into(), error))?;
                }
            }
        }
        Ok(())
    }
}

/// The delivery itself, and a delivery for everything inside it.
fn contents(delivery: &Delivery) -> io::Result<Vec<Delivery>> {
    let paths = WalkDir::new(&delivery.fetched)
        .into_iter()
        .map(|entry| entry.map(|entry| entry.into_path()).map_err(io::Error::other));
    let inner = |fetched: PathBuf| {
        let inside = fetched.strip_prefix(&delivery.fetched).unwrap_or(&fetched);
        Delivery { target: delivery.target.components().chain(inside.components()).collect(), fetched }
    };
    paths.map(|path| path.map(inner)).collect()
}

fn is_same(one: &Path, other: &Path) -> io::Result<bool> {
    Ok(hash_of(one)? == hash_of(other)?)
}

/// One rename, unless a folder is there already, which is then filled file by file.
pub(super) fn place(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() && to.is_dir() {
        return fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| place(&entry.path(), &to.join(entry.file_name()))));
    }
    // An empty folder in the way holds nothing to lose.
    fs::remove_dir(to).ok();
    bring(from, to)
}
