//! A sweep's folders in the state folder.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gleaner_home::private_folder;
use gleaner_model::{AttemptId, SweepId};
use gleaner_store::StdoutLog;
use tracing::warn;

use crate::ServiceError;

/// A sweep's scratch folder, which lasts until the sweep is over.
#[derive(Clone)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn of(home: &Path, sweep: SweepId) -> Self {
        Self(home.join("runs").join(sweep.0.to_string()))
    }

    pub(crate) fn make(&self) -> Result<(), ServiceError> {
        for part in [self.snapshots(), self.stash(), self.chunks(), self.0.join("incoming")] {
            private_folder(&part).map_err(|error| ServiceError::Folder(self.0.clone(), error))?;
        }
        Ok(())
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.0.clone()
    }

    pub(crate) fn remove(&self) {
        remove_folder(&self.0);
    }

    /// Removes the folders of sweeps that are not `live`, which a killed service may have left.
    pub(crate) fn remove_abandoned(home: &Path, live: &[SweepId]) {
        for folder in entries_of(&home.join("runs")) {
            if live.iter().all(|&sweep| Self::of(home, sweep).0 != folder) {
                remove_folder(&folder);
            }
        }
    }

    /// Copies of inputs, each under its hash.
    pub(crate) fn snapshots(&self) -> PathBuf {
        self.0.join("inputs")
    }

    /// Outputs that are not downloaded, but that other tasks read and that cannot wait on their host. Each is under its
    /// absolute path.
    pub(crate) fn stash(&self) -> PathBuf {
        self.0.join("held")
    }

    /// Outputs that the attempt left on its disk, on their way to another. Each is under its hash.
    pub(crate) fn relayed(&self, attempt: AttemptId) -> PathBuf {
        self.0.join("relayed").join(attempt.0.to_string())
    }

    /// Chunks on their way to hosts, and the text of compressed files that are divided.
    pub(crate) fn chunks(&self) -> PathBuf {
        self.0.join("chunks")
    }

    /// Outputs on their way in.
    pub(crate) fn incoming(&self, attempt: AttemptId) -> PathBuf {
        self.0.join("incoming").join(attempt.0.to_string())
    }
}

/// The folder for standard output that was too long for the store, each under its attempt's number.
pub(crate) fn logs(home: &Path, sweep: SweepId) -> PathBuf {
    home.join("logs").join(sweep.0.to_string())
}

pub(crate) fn log_file(home: &Path, sweep: SweepId, attempt: AttemptId) -> PathBuf {
    logs(home, sweep).join(attempt.0.to_string())
}

pub(crate) fn log_exists(home: &Path, log: StdoutLog) -> bool {
    matches!(log, StdoutLog::Of(sweep, attempt) if log_file(home, sweep, attempt).exists())
}

/// Removes one of gleaner's own folders, if there is such a folder. A failure is only logged.
pub(crate) fn remove_folder(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder)
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
    {
        warn!(folder = %folder.display(), %error, "cannot remove a folder");
    }
}

/// What is in one of gleaner's own folders, for tidying it. A failure is only logged.
pub(crate) fn entries_of(folder: &Path) -> Vec<PathBuf> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            warn!(folder = %folder.display(), %error, "cannot list a folder");
            Vec::new()
        }
    }
}
