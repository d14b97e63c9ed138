//! Requests that are about files.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use gleaner_protocol::{KeptFolder, MOST_DATA, Request, bring};

pub(super) type Answer = Result<(Vec<String>, Vec<u8>), String>;

pub(super) fn answer(request: Request, data: &[u8]) -> Answer {
    let about = |path: &str, error: io::Error| format!("{path}: {error}");
    match request {
        Request::Read { path, offset } => {
            return read(&path, offset).map(|data| (Vec::new(), data)).map_err(|error| about(&path, error));
        }
        Request::Write { path, offset } => write(&path, offset, data).map_err(|error| about(&path, error))?,
        Request::Move { from, to, replace } => {
            rename(Path::new(&from), Path::new(&to), replace).map_err(|error| about(&to, error))?
        }
        Request::Remove(paths) => {
            paths.iter().try_for_each(|path| remove(Path::new(path)).map_err(|error| about(path, error)))?
        }
        _ => return Err("that is no quick work on files".into()),
    }
    Ok(Default::default())
}

/// Removes an attempt's folder, or moves what is worth keeping of it. No link is followed out of it.
pub(super) fn clear_away(folder: &str, keep: Option<KeptFolder>) {
    let Some(KeptFolder { to, without }) = keep else { return drop(remove(Path::new(folder))) };
    let is_inside =
        |path: &&Path| !path.ancestors().skip(1).take_while(|parent| parent.starts_with(folder)).any(Path::is_symlink);
    without.iter().map(Path::new).filter(is_inside).for_each(|path| drop(remove(path)));
    super::spool::remove(folder);
    Path::new(&to).parent().into_iter().try_for_each(fs::create_dir_all).and_then(|()| fs::rename(folder, &to)).ok();
}

fn read(path: &str, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut data = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(MOST_DATA as u64).read_to_end(&mut data)?;
    Ok(data)
}

fn write(path: &str, offset: u64, data: &[u8]) -> io::Result<()> {
    File::options().write(true).create(true).truncate(offset == 0).open(path)?.write_all_at(data, offset)
}

pub(super) fn rename(from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    if to.exists() && !from.exists() {
        return Ok(());
    }
    if to.exists() && !replace {
        return Err(ErrorKind::AlreadyExists.into());
    }
    if to.is_dir() {
        remove(to)?;
    }
    bring(from, to).and_then(|()| remove(from))
}

/// What is not there counts as removed.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Some tools leave read-only folders, which cannot be emptied.
fn open_up(folder: &Path) {
    fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).for_each(|inner| open_up(&inner.path()));
}
