//! Keeps other machines out of a store on a network file system, where SQLite's own locks cannot be trusted.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use gleaner_home::{private_file, this_machine};

/// A lock on a file that names one machine. All processes on that machine share the lock.
#[derive(Debug)]
pub(crate) struct MachineLock {
    _file: File,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LockError {
    #[error("the machine {0} has the lock")]
    HeldBy(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl MachineLock {
    pub(crate) fn take(home: &Path) -> Result<Self, LockError> {
        let mut file = private_file(&home.join("machine.lock"))?;
        match file.try_lock() {
            // No process has the lock, so the file is this machine's to sign.
            Ok(()) => {
                file.set_len(0)?;
                file.write_all(this_machine().as_bytes())?;
                file.sync_all()?;
            }
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        file.lock_shared()?;
        file.rewind()?;
        let mut holder = String::new();
        file.read_to_string(&mut holder)?;
        if holder == this_machine() { Ok(Self { _file: file }) } else { Err(LockError::HeldBy(holder)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_folder_is_for_one_machine_at_a_time() {
        let home = tempfile::tempdir().unwrap();
        let locks = [MachineLock::take(home.path()).unwrap(), MachineLock::take(home.path()).unwrap()];
        std::fs::write(home.path().join("machine.lock"), "elsewhere").unwrap();
        assert!(matches!(MachineLock::take(home.path()), Err(LockError::HeldBy(machine)) if machine == "elsewhere"));
        for lock in &locks {
            lock._file.unlock().unwrap();
        }
        assert!(MachineLock::take(home.path()).is_ok());
    }
}
