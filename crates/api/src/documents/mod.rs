//! What the API takes and gives. Users' programs rely on these, so fields are only ever added.
//!
//! Their doc comments are the descriptions in the OpenAPI document.

pub mod basis;
pub mod charts;
mod hosts;
pub mod load;
mod requests;
mod results;
mod sharing;
mod sweeps;
mod tasks;

use gleaner_model::Moment;
use gleaner_spec::{Position, Problem};
pub use hosts::{Cleaned, CleanedHost, HostList, HostState, HostStatus, Pilots};
pub use requests::{Clean, Drain, HostsToAdd, Origin, Pause, Retry, Selection, Shutdown, Submission};
pub use results::{ProvenancePart, ResultPage, TaskResult, Values};
use serde::{Deserialize, Serialize};
pub use sharing::{
    Account, AccountChange, HostReservation, NO_ACCOUNT, Queue, QueuedSweep, Reserve, Sharing, SharingChange, Urgent,
};
pub use sweeps::{
    Accepted, Counts, Note, Outlook, Quantiles, Summary, SweepHost, SweepList, SweepState, SweepStatus, Trouble,
};
pub use tasks::{Attempt, AttemptEvent, AttemptState, Printed, TaskDocument, TaskPage, TaskState, TaskStatus, Why};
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
pub struct Errors {
    #[serde(flatten)]
    pub head: Head,
    pub errors: Vec<Message>,
}

/// An error or a warning.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    /// It ends with the suggestion, for programs that show nothing else.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    #[serde(flatten)]
    pub head: Head,
    /// `ok`, `troubled` if nothing can be stored, or `stopping`.
    pub status: String,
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

impl From<&Problem> for Message {
    fn from(problem: &Problem) -> Self {
        let place = problem.place.as_ref().filter(|place| place.line > 0);
        let whole = problem.place.iter().filter(|place| place.line == 0).map(|whole| format!("{whole}: "));
        let suggestion = problem.suggestion.iter().map(|suggestion| format!("; {suggestion}"));
        Self {
            message: whole.chain([problem.message.clone()]).chain(suggestion).collect(),
            suggestion: problem.suggestion.clone(),
            file: place.map(|place| place.source.to_string()),
            line: place.map(|place| place.line),
            column: place.map(|place| place.column),
        }
    }
}

impl From<&Message> for Problem {
    fn from(Message { message, suggestion, file, line, column }: &Message) -> Self {
        let bare = suggestion.as_ref().and_then(|suggestion| message.strip_suffix(suggestion)?.strip_suffix("; "));
        let place = file.as_deref().map(|file| Position {
            source: file.into(),
            line: line.unwrap_or(0),
            column: column.unwrap_or(0),
        });
        Self { place, message: bare.unwrap_or(message).into(), suggestion: suggestion.clone() }
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
