//! What the API takes and gives. Users' programs rely on these, so fields are only ever added.
//!
//! Their names and doc comments are those of the OpenAPI document. Start at [`Submission`] and [`SweepStatus`].

pub mod basis;
pub mod charts;
pub mod drafts;
mod dry_run;
mod errors;
mod hosts;
pub mod load;
mod requests;
pub mod result_views;
mod results;
pub mod rows;
mod sharing;
mod splits;
mod standing;
mod sweeps;
mod tasks;

pub use dry_run::{DryRun, PlannedTask};
pub use errors::{ErrorCode, Errors, Message};
use gleaner_model::Moment;
pub use hosts::{Cleaned, CleanedHost, HostList, HostState, HostStatus, Pilots};
pub use requests::{
    Clean, Drain, HostsToAdd, NamedText, Origin, Pause, Retry, Selection, SettingsChange, Shutdown, Submission,
};
pub use results::{Mean, ProvenancePart, ResultPage, ResultQuery, ShownSweep, TaskResult, Values};
use serde::{Deserialize, Serialize};
pub use sharing::{
    Account, AccountChange, HostReservation, NO_ACCOUNT, Queue, QueuedSweep, Reserve, Sharing, SharingChange, Urgent,
};
pub use splits::SplitProgress;
pub use standing::{DeadlineOutcome, DeadlineVerdict, FirstForecast, Offers, Standing};
pub use sweeps::{
    Accepted, Counts, DeadlineChance, HangingTask, Hangs, Note, Outlook, Quantiles, Summary, SweepHost, SweepList,
    SweepState, SweepStatus, Trouble,
};
pub use tasks::{
    Attempt, AttemptEvent, AttemptState, Printed, PrintedPage, TaskDocument, TaskPage, TaskState, TaskStatus, Why,
};
use utoipa::ToSchema;

/// What every document has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Head {
    pub version: u32,
    /// Unix seconds. Other times in the document are seconds after this.
    pub at: f64,
}

impl Head {
    pub fn at(at: Moment) -> Self {
        Self { version: 1, at: at.0 }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    #[serde(flatten)]
    pub head: Head,
    /// `ok`, `troubled` if nothing can be stored, or `stopping`.
    pub status: String,
}

impl Health {
    pub const OK: &str = "ok";
    pub const TROUBLED: &str = "troubled";
    pub const STOPPING: &str = "stopping";

    pub fn new(at: Moment, status: &str) -> Self {
        Self { head: Head::at(at), status: status.into() }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FileList {
    #[serde(flatten)]
    pub head: Head,
    pub files: Vec<ListedFile>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ListedFile {
    pub path: String,
    /// Bytes.
    pub size: u64,
}

/// Such as "1 task" or "3 tasks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
