//! Putting fetched outputs in place, so that each appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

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
    #[error("cannot write {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error(transparent)]
    Store(#[from] crate::store::StoreError),
}

/// Nothing is put in place unless everything may be. Returns what is now there.
pub(super) fn publish(
    deliveries: &[Delivery],
    task: &Digest,
    store: &Store,
    force: bool,
) -> Result<Vec<Stamp>, PublishError> {
    let mut files = Vec::new();
    for delivery in deliveries {
        files.extend(contents(delivery).map_err(|error| PublishError::Io(delivery.target.clone(), error))?);
    }
    for Delivery { fetched, target } in files.iter().filter(|_| !force) {
        let is_in_the_way = target.exists() && !(target.is_dir() && fetched.is_dir());
        // A task that ran in place on this machine has written the very file.
        if is_in_the_way && !is_ours(target, store)? && !is_same(fetched, target).unwrap_or(false) {
            return Err(PublishError::Foreign(target.clone()));
        }
    }
    let stamps = |side: fn(&Delivery) -> &Path| -> Result<Vec<Stamp>, PublishError> {
        let stamp = |file: &Delivery| {
            fs::metadata(side(file)).map(|metadata| Stamp::new(file.target.display().to_string(), &metadata))
        };
        files.iter().map(|file| stamp(file).map_err(|error| PublishError::Io(file.target.clone(), error))).collect()
    };
    store.will_write(task, &stamps(|file| &file.fetched)?)?;
    for delivery in deliveries {
        remove_stale(delivery, store)?;
        place(&delivery.fetched, &delivery.target).map_err(|error| PublishError::Io(delivery.target.clone(), error))?;
    }
    // Some file systems round times, so what counts from now on is what is there.
    stamps(|file| &file.target)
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

fn is_ours(path: &Path, store: &Store) -> Result<bool, PublishError> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(false) };
    Ok(store.wrote(&Stamp::new(path.display().to_string(), &metadata))?)
}

fn is_same(one: &Path, other: &Path) -> io::Result<bool> {
    let hash = |path| io::Result::Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
    Ok(hash(one)? == hash(other)?)
}

/// Files that an earlier result left in a folder would pass for part of the new one.
fn remove_stale(delivery: &Delivery, store: &Store) -> Result<(), PublishError> {
    if !delivery.target.is_dir() {
        return Ok(());
    }
    let reversed = Delivery { fetched: delivery.target.clone(), target: delivery.fetched.clone() };
    for Delivery { fetched: old, target: new } in contents(&reversed).unwrap_or_default() {
        if old.is_file() && !new.exists() && is_ours(&old, store)? {
            fs::remove_file(&old).map_err(|error| PublishError::Io(old, error))?;
        }
    }
    Ok(())
}

/// One rename, unless a folder is there already, which is then filled file by file.
pub(super) fn place(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() && to.is_dir() {
        return fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| place(&entry.path(), &to.join(entry.file_name()))));
    }
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let beside = tempfile::Builder::new().prefix(".gleaner-").tempdir_in(folder)?;
            let copy = Delivery { fetched: from.into(), target: beside.path().join("new") };
            contents(&copy)?.iter().try_for_each(copy_with_time)?;
            fs::rename(copy.target, to)
        }
        result => result,
    }
}

fn copy_with_time(Delivery { fetched, target }: &Delivery) -> io::Result<()> {
    if fetched.is_dir() {
        return fs::create_dir(target);
    }
    fs::copy(fetched, target)?;
    File::options().write(true).open(target)?.set_modified(fs::metadata(fetched)?.modified()?)
}
