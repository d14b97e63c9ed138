//! A sweep's folders in the state folder.

use std::fs;
use std::path::{Path, PathBuf};

use gleaner_home::private_folder;
use gleaner_model::{AttemptId, SweepId};

use crate::ServiceError;

/// It lasts until the sweep is over.
#[derive(Clone)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn of(home: &Path, sweep: SweepId) -> Self {
        Self(home.join("runs").join(sweep.0.to_string()))
    }

    pub(crate) fn make(&self) -> Result<(), ServiceError> {
        let parts = [self.snapshots(), self.held(), self.0.join("incoming")];
        parts
            .iter()
            .try_for_each(|part| private_folder(part))
            .map_err(|error| ServiceError::Folder(self.0.clone(), error))
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.0.clone()
    }

    pub(crate) fn remove(&self) {
        fs::remove_dir_all(&self.0).ok();
    }

    /// Removes the folders of all other sweeps, which a killed service may have left.
    pub(crate) fn sweep_up(home: &Path, live: &[SweepId]) {
        let folders = fs::read_dir(home.join("runs")).into_iter().flatten().flatten().map(|entry| Self(entry.path()));
        folders
            .filter(|folder| live.iter().all(|&sweep| Self::of(home, sweep).0 != folder.0))
            .for_each(|folder| folder.remove());
    }

    /// Copies of inputs, each under its hash.
    pub(crate) fn snapshots(&self) -> PathBuf {
        self.0.join("inputs")
    }

    /// Outputs that are not downloaded, but that other tasks read and that cannot wait on their host. Each is under its absolute path.
    pub(crate) fn held(&self) -> PathBuf {
        self.0.join("held")
    }

    /// Outputs that the attempt left on its disk, on their way to another. Each is under its hash.
    pub(crate) fn relayed(&self, attempt: AttemptId) -> PathBuf {
        self.0.join("relayed").join(attempt.0.to_string())
    }

    /// Outputs on their way in.
    pub(crate) fn incoming(&self, attempt: AttemptId) -> PathBuf {
        self.0.join("incoming").join(attempt.0.to_string())
    }
}

/// Holds standard output that was too long for the store, each under its attempt's number.
pub(crate) fn logs(home: &Path, sweep: SweepId) -> PathBuf {
    home.join("logs").join(sweep.0.to_string())
}

pub(crate) fn log_file(home: &Path, sweep: SweepId, attempt: AttemptId) -> PathBuf {
    logs(home, sweep).join(attempt.0.to_string())
}
