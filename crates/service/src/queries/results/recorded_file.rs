//! Opens an output only if it is the file that its task wrote.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use gleaner_model::{Bytes, FileRef};
use gleaner_store::OutputFile;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};

#[derive(Debug, thiserror::Error)]
pub(super) enum Unavailable {
    #[error("it stays on its host")]
    Remote,
    #[error("it has been moved or removed")]
    Gone,
    #[error("it is a link, or lies behind one")]
    Link,
    #[error("it has changed since the task wrote it")]
    Changed,
    #[error("it cannot be read: {}", .0.kind())]
    Unreadable(io::Error),
}

impl From<io::Error> for Unavailable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Gone,
            _ => Self::Unreadable(error),
        }
    }
}

/// `base` is the task's folder. What is checked is the file that has been opened, so it cannot be exchanged in between.
/// A file that has been touched is compared by its hash, unless it is larger than `largest_hashed`.
pub(super) fn open(record: &OutputFile, base: &Path, largest_hashed: Bytes) -> Result<File, Unavailable> {
    if !record.stamp.is_local() {
        return Err(Unavailable::Remote);
    }
    let path = Path::new(&record.stamp.path);
    let mut file = open_without_links(path, &named_folder(record, base))?;
    let metadata = file.metadata()?;
    let now = record.restamped(&metadata);
    let is_same = match &record.content {
        _ if !metadata.is_file() || now.stamp.size != record.stamp.size => false,
        _ if now.stamp == record.stamp && now.changed == record.changed => true,
        Some(_) if Bytes(metadata.len()) > largest_hashed => true,
        Some(hash) => blake3::Hasher::new().update_reader(&file)?.finalize().to_string() == *hash,
        None => now.stamp == record.stamp,
    };
    if !is_same {
        return Err(Unavailable::Changed);
    }
    file.rewind()?;
    Ok(file)
}

/// The folder in which the user has asked for the output. The way there is theirs, and may well have a link to a larger
/// disk in it. All that lies beyond is the task's doing.
fn named_folder(record: &OutputFile, base: &Path) -> PathBuf {
    let Some(declared) = &record.output else { return base.into() };
    let is_glob = !Path::new(&record.stamp.path).starts_with(declared);
    let declared = FileRef { path: declared.clone(), is_glob };
    let root = Path::new(declared.root());
    let folder = if is_glob { root } else { root.parent().unwrap_or(root) };
    // A glob's root is cut short where the task's own folder has a bracket in its name.
    if base.starts_with(folder) && Path::new(&record.stamp.path).starts_with(base) { base } else { folder }.into()
}

/// Opens `path`, and follows links only on the way to `trusted`.
fn open_without_links(path: &Path, trusted: &Path) -> Result<File, Unavailable> {
    let trusted = trusted.ancestors().find(|folder| path.parent().is_some_and(|it| it.starts_with(folder)));
    let trusted = trusted.unwrap_or(Path::new("/"));
    let mut opened = File::open(trusted.join("."))?;
    // Opening a pipe would otherwise wait for ever.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    for name in path.strip_prefix(trusted).unwrap_or(path) {
        opened = match rustix::fs::openat(&opened, name, flags, Mode::empty()) {
            Ok(inner) => inner.into(),
            Err(error) => {
                let found = rustix::fs::statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW);
                let is_link = found.is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == FileType::Symlink);
                return Err(if is_link { Unavailable::Link } else { io::Error::from(error).into() });
            }
        };
    }
    Ok(opened)
}
