//! A run's folder on the submitter. Its lock keeps one sweep from running twice at once.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::RunError;

pub(super) struct Scratch {
    folder: PathBuf,
    _lock: File,
}

impl Scratch {
    pub(super) fn claim(home: &Path, sweep: &str) -> Result<Self, RunError> {
        Self::sweep_up(home);
        let folder = home.join("runs").join(sweep);
        let unusable = |error| RunError::Scratch(folder.clone(), error);
        let lock = lock(&folder).map_err(unusable)?.ok_or(RunError::AlreadyRunning)?;
        let scratch = Self { folder: folder.clone(), _lock: lock };
        for part in [scratch.snapshots(), scratch.held(), scratch.incoming()] {
            fs::create_dir_all(part).map_err(unusable)?;
        }
        Ok(scratch)
    }

    /// Removes what killed runs have left.
    pub(super) fn sweep_up(home: &Path) {
        for folder in fs::read_dir(home.join("runs")).into_iter().flatten().flatten().map(|entry| entry.path()) {
            // A folder with nothing but its lock may be one that another run is about to claim.
            if folder.join("inputs").exists()
                && let Ok(Some(lock)) = lock(&folder)
            {
                drop(Self { folder, _lock: lock });
            }
        }
    }

    /// Copies of inputs, each under its hash.
    pub(super) fn snapshots(&self) -> PathBuf {
        self.folder.join("inputs")
    }

    /// Outputs that are not downloaded, but that other tasks read. Each is under its absolute path.
    pub(super) fn held(&self) -> PathBuf {
        self.folder.join("held")
    }

    /// Outputs on their way in.
    pub(super) fn incoming(&self) -> PathBuf {
        self.folder.join("incoming")
    }
}

fn lock(folder: &Path) -> io::Result<Option<File>> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}
