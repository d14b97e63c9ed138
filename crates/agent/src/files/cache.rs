//! Taking inputs into a disk's cache, and out of it. Agents that share the disk need no lock, as each step is one link.
//!
//! Eviction is `trim_cache` in `host.sh`.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use gleaner_protocol::shell::DAMAGED_INPUT;
use gleaner_protocol::{CachedFile, RemoteError, hash_of};

use super::rename;

/// A child that takes longer than this to begin its program is no longer waited for.
const LONGEST_START: Duration = Duration::from_secs(10);

/// Pins a sound copy of the file, if the disk has one. If not, this gives the length of the part that has arrived.
pub(crate) fn claim(file: &CachedFile) -> Result<Option<u64>, RemoteError> {
    let CachedFile { pin, entry, origin, part, sum } = file;
    for folder in [pin, part].into_iter().filter_map(|path| Path::new(path).parent()) {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| RemoteError::io(folder.display(), &error))?;
    }
    // Either link fails if its original is gone or the pin exists. The pin's hash then tells what there is.
    if let Some(entry) = entry {
        fs::hard_link(entry, pin).ok();
    }
    if let Some(origin) = origin {
        symlink(origin, pin).ok();
    }
    if is_sound(pin, sum) {
        add_to_cache(file);
        return Ok(None);
    }
    if fs::remove_file(pin).is_ok()
        && let Some(entry) = entry
    {
        // The entry may be the same damaged file. If it stays, the next claim finds it damaged again.
        fs::remove_file(entry).ok();
    }
    Ok(Some(fs::metadata(part).map_or(0, |part| part.len())))
}

/// Makes the part the disk's copy. If the part is not sound, this removes it and gives its new length.
pub(crate) fn seal(file: &CachedFile) -> Result<Option<u64>, RemoteError> {
    let CachedFile { pin, part, sum, .. } = file;
    if !is_sound(part, sum) {
        // If the part stays, the next try finds it damaged again, and the service reports that.
        fs::remove_file(part).ok();
        return Ok(Some(0));
    }
    let sealed = rename(part.as_ref(), pin.as_ref(), true)
        .and_then(|()| fs::set_permissions(pin, Permissions::from_mode(0o444)));
    sealed.map_err(|error| RemoteError::io(pin, &error))?;
    add_to_cache(file);
    Ok(None)
}

pub(crate) fn hashes(paths: &[String]) -> Result<Vec<String>, RemoteError> {
    paths.iter().map(|path| hash_of(path.as_ref()).map_err(|error| RemoteError::io(path, &error))).collect()
}

/// Why an input could not be put in an attempt's folder.
#[derive(Debug, thiserror::Error)]
pub(super) enum InputError {
    #[error("{DAMAGED_INPUT}")]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Copies a pinned input for an attempt. It is the copy that is checked, as the original can change meanwhile. A file
/// system that can will share their blocks.
pub(super) fn copy(pin: &Path, to: &Path, is_executable: bool) -> Result<(), InputError> {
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
    Err(InputError::Damaged)
}

/// Linux refuses to run a file that is open for writing, and a child that another thread is starting has each of the agent's
/// files open for a moment. A lock lasts until the last of those descriptors is closed, and so shows when that is.
pub(crate) fn close_everywhere(written: File, path: &Path) -> io::Result<()> {
    if written.try_lock().is_err() {
        return Ok(());
    }
    drop(written);
    let file = File::open(path)?;
    let began = Instant::now();
    while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && began.elapsed() < LONGEST_START {
        thread::sleep(Duration::from_millis(1));
    }
    // A child may have this descriptor too by now, and would keep the lock. If this fails, the lock ends with the
    // child's copy.
    file.unlock().ok();
    Ok(())
}

fn is_sound(path: &str, sum: &str) -> bool {
    hash_of(path.as_ref()).is_ok_and(|hash| hash == sum)
}

/// Gives the pinned file its name in the cache, whose time is that of its last use. A failure only means that the file
/// is sent again for a later sweep, as on a disk with no hard links.
fn add_to_cache(CachedFile { pin, entry, .. }: &CachedFile) {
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
