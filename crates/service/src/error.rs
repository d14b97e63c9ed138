//! Why the service did not do what a client asked.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use gleaner_scheduler::policies::TooManyHosts;
use gleaner_spec::{Problem, Problems};
use gleaner_store::{StoreError, SweepRecord};

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// The request, or a file that it names, is wrong.
    #[error("{}", .0.first().map_or("", |problem| &problem.message))]
    Input(Vec<Problem>),
    /// There is no such sweep, task or host.
    #[error("{}", .0.message)]
    Unknown(Problem),
    /// The request is sound, but cannot be carried out as things stand.
    #[error("{}", .0.message)]
    Conflict(Problem),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot use {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error(transparent)]
    Unstored(#[from] Unstored),
    #[error("the service is stopping; try again, which starts another")]
    Stopping,
}

/// The journal cannot be committed, most likely because the disk is full. The service keeps trying.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Unstored {
    pub(crate) cause: Arc<StoreError>,
    /// The client's change has been made in memory, and waits in the journal. Otherwise it was refused.
    pub(crate) is_pending: bool,
}

impl fmt::Display for Unstored {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_pending {
            write!(out, "that takes effect when there is room, if the service still runs; ")?;
        }
        write!(out, "nothing more starts until it can be recorded: {}", self.cause)
    }
}

impl ServiceError {
    /// For a request that needs a live sweep.
    pub(crate) fn sweep_is_over(record: &SweepRecord) -> Self {
        let name = &record.name;
        let advice = format!(
            "`gleaner status {name}` shows how it ended, and whether `gleaner retry {name}` has anything to run"
        );
        Self::Conflict(Problem::new(format!("the sweep {name} is over")).suggest(advice))
    }

    pub(crate) fn sweep_is_forgotten() -> Self {
        Self::Unknown(
            Problem::new("that sweep has been forgotten").suggest("`gleaner status --all` lists those that are known"),
        )
    }
}

impl From<Problem> for ServiceError {
    fn from(problem: Problem) -> Self {
        Self::Input(vec![problem])
    }
}

impl From<Problems> for ServiceError {
    fn from(problems: Problems) -> Self {
        Self::Input(problems.errors.iter().cloned().collect())
    }
}

impl From<TooManyHosts> for ServiceError {
    fn from(error: TooManyHosts) -> Self {
        Problem::new(error.to_string()).into()
    }
}
