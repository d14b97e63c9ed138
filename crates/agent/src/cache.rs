//! Taking inputs into a disk's cache, and out of it. Agents that share the disk need no lock, as each step is one link.
//!
//! Eviction is `trim_cache` in `host.sh`.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use gleaner_protocol::{CachedFile, SPOILED, hash_of};

use super::files::rename;

/// A child that takes longer than this to begin its program is no longer waited for.
const LONGEST_START: Duration = Duration::from_secs(10);

type Answer = Result<Vec<String>, String>;

pub(super) fn claim(parcel: &CachedFile) -> Answer {
    let CachedFile { pin, entry, origin, part, sum } = parcel;
    for folder in [pin, part].into_iter().filter_map(|path| Path::new(path).parent()) {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| format!("{}: {error}", folder.display()))?;
    }
    entry.iter().for_each(|entry| drop(fs::hard_link(entry, pin)));
    origin.iter().for_each(|origin| drop(symlink(origin, pin)));
    if is_sound(pin, sum) {
        enter(parcel);
        return Ok(Vec::new());
    }
    if fs::remove_file(pin).is_ok() {
        entry.iter().for_each(|entry| drop(fs::remove_file(entry)));
    }
    Ok(vec![fs::metadata(part).map_or(0, |part| part.len()).to_string()])
}

pub(super) fn seal(parcel: &CachedFile) -> Answer {
    let CachedFile { pin, part, sum, .. } = parcel;
    if !is_sound(part, sum) {
        fs::remove_file(part).ok();
        return Ok(vec![0.to_string()]);
    }
    let sealed = rename(part.as_ref(), pin.as_ref(), true)
        .and_then(|()| fs::set_permissions(pin, Permissions::from_mode(0o444)));
    sealed.map_err(|error| format!("{pin}: {error}"))?;
    enter(parcel);
    Ok(Vec::new())
}

pub(super) fn sums(paths: &[String]) -> Answer {
    paths.iter().map(|path| hash_of(path.as_ref()).map_err(|error| format!("{path}: {error}"))).collect()
}

/// It is the copy that is checked, as the original can change meanwhile. A file system that can will share their blocks.
pub(super) fn copy(pin: &Path, to: &Path, is_executable: bool) -> io::Result<()> {
    if pin.exists() {
        if is_executable {
            let mut written = File::create(to)?;
            io::copy(&mut File::open(pin)?, &mut written)?;
            close_everywhere(written, to)?;
        } else {
            fs::copy(pin, to)?;
        }
        if pin.ends_with(hash_of(to)?) {
            return Ok(());
        }
        fs::remove_file(to)?;
    }
    Err(io::Error::other(SPOILED))
}

/// Linux refuses to run a file that is open for writing, and a child that another thread is starting has each of the agent's
/// files open for a moment. A lock lasts until the last of those descriptors is closed, and so shows when that is.
fn close_everywhere(written: File, path: &Path) -> io::Result<()> {
    if written.try_lock().is_err() {
        return Ok(());
    }
    drop(written);
    let (file, began) = (File::open(path)?, Instant::now());
    while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && began.elapsed() < LONGEST_START {
        thread::sleep(Duration::from_millis(1));
    }
    // A child may have this descriptor too by now.
    file.unlock().ok();
    Ok(())
}

fn is_sound(path: &str, sum: &str) -> bool {
    hash_of(path.as_ref()).is_ok_and(|hash| hash == sum)
}

/// An entry's time is that of its last use. A disk with no hard links keeps nothing beyond the sweep.
fn enter(CachedFile { pin, entry, .. }: &CachedFile) {
    if let Some(entry) = entry {
        File::open(pin).and_then(|file| file.set_modified(SystemTime::now())).ok();
        fs::hard_link(pin, entry).ok();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_program_is_not_ready_while_an_inherited_descriptor_is_open() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        let written = File::create(&path).unwrap();
        let (inherited, is_closing) = (written.try_clone().unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(50));
                is_closing.store(true, Ordering::SeqCst);
                drop(inherited);
            });
            close_everywhere(written, &path).unwrap();
            assert!(is_closing.load(Ordering::SeqCst));
        });
    }
}
