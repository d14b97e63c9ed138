//! The agent's work on its host's disks. An input arrives in the `cache`, and `staging` copies it into an attempt's
//! folder and later finds the outputs there. `snapshots` keeps whole projects, and `disk` notices full disks.
//! `folder_pool` and `input_reuse` only save time. This file has the operations that they share.

pub(crate) mod cache;
pub(crate) mod disk;
mod folder_pool;
mod input_reuse;
pub(crate) mod snapshots;
pub(crate) mod staging;
mod thread;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub(crate) use folder_pool::FolderPool;
use gleaner_protocol::{KeptFolder, MOST_DATA, move_atomically};
pub(crate) use thread::FileThread;

use crate::diagnostics::warn_on_error;
use crate::session::AttemptResult;

/// Moves what is worth keeping of an attempt's folder. No link is followed out of it.
pub(crate) fn keep_attempt_folder(folder: &str, keep: &KeptFolder) {
    for path in keep.without.iter().map(Path::new) {
        let mut parents = path.ancestors().skip(1).take_while(|parent| parent.starts_with(folder));
        if !parents.any(Path::is_symlink) {
            remove_or_warn(path);
        }
    }
    remove_or_warn(&AttemptResult::path_in(folder.as_ref()));
    let parent = Path::new(&keep.to).parent();
    let moved = parent.map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(folder, &keep.to));
    // An attempt that never started has no folder to keep.
    if moved.is_err() && Path::new(folder).exists() {
        warn_on_error(moved, format_args!("cannot move {folder} to {}", keep.to));
    }
}

/// As much of a file as one frame holds, from `offset` on.
pub(crate) fn read_piece(path: &str, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut data = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(MOST_DATA as u64).read_to_end(&mut data)?;
    Ok(data)
}

/// Writes part of a file. Offset 0 begins a new one.
pub(crate) fn write_piece(path: &str, offset: u64, data: &[u8]) -> io::Result<()> {
    File::options().write(true).create(true).truncate(offset == 0).open(path)?.write_all_at(data, offset)
}

/// Moves a file or folder, also to another file system. The move counts as done if `from` is gone and `to` is there.
pub(crate) fn rename(from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    if to.exists() && !from.exists() {
        return Ok(());
    }
    if to.exists() && !replace {
        return Err(ErrorKind::AlreadyExists.into());
    }
    if to.is_dir() {
        remove(to)?;
    }
    move_atomically(from, to).and_then(|()| remove(from))
}

/// Removes a file, a link or a whole folder. What is not there counts as removed.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// As `remove`, where nobody waits for the outcome and a failure only leaves files behind.
pub(crate) fn remove_or_warn(path: &Path) {
    warn_on_error(remove(path), format_args!("cannot remove {}", path.display()));
}

/// Some tools leave read-only folders, which cannot be emptied.
fn make_writable(folder: &Path) {
    // If this fails, so does the removal that follows, which is reported.
    fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
    for inner in entries(folder).filter(|path| path.is_dir() && !path.is_symlink()) {
        make_writable(&inner);
    }
}

/// The paths in a folder. There are none if it is gone or cannot be read.
pub(crate) fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Closes a file. Over NFS, a write that the server has refused may show only now, which dropping the file would hide.
pub(crate) fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor was the file's own, and is closed once.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
