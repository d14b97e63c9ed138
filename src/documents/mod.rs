//! What the API takes and gives. Users' programs rely on these, so fields are only ever added.
//!
//! Their doc comments are the descriptions in the OpenAPI document.

pub(crate) mod basis;
pub(crate) mod charts;
mod hosts;
pub(crate) mod load;
mod requests;
mod results;
mod sharing;
mod sweeps;
mod tasks;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use hosts::{Cleaned, CleanedHost, HostList, HostState, HostStatus, Pilots};
pub(crate) use requests::{Clean, Drain, HostsToAdd, Origin, Pause, Retry, Selection, Shutdown, Submission};
pub(crate) use results::{ProvenancePart, ResultPage, TaskResult, Values};
pub(crate) use sharing::{
    Account, AccountChange, HostReservation, NO_ACCOUNT, Queue, QueuedSweep, Reserve, Sharing, SharingChange, Urgent,
};
pub(crate) use sweeps::{
    Accepted, Counts, Note, Outlook, Quantiles, Summary, SweepHost, SweepList, SweepState, SweepStatus, Trouble,
};
pub(crate) use tasks::{
    Attempt, AttemptEvent, AttemptState, Printed, TaskDocument, TaskPage, TaskState, TaskStatus, Why,
};

use crate::domain::Moment;
use crate::spec::{Place, Problem};

/// What every document has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Head {
    pub(crate) version: u32,
    /// Unix seconds. Other times in the document are seconds after this.
    pub(crate) at: f64,
}

impl Head {
    pub(crate) fn at(at: Moment) -> Self {
        Self { version: 1, at: at.0 }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Errors {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) errors: Vec<Message>,
}

/// An error or a warning.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Message {
    /// It ends with the suggestion, for programs that show nothing else.
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) suggestion: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Health {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// `ok`, `troubled` if nothing can be stored, or `stopping`.
    pub(crate) status: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct FileList {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) files: Vec<ListedFile>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ListedFile {
    pub(crate) path: String,
    /// Bytes.
    pub(crate) size: u64,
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
        let place = file.as_deref().map(|file| Place {
            source: file.into(),
            line: line.unwrap_or(0),
            column: column.unwrap_or(0),
        });
        Self { place, message: bare.unwrap_or(message).into(), suggestion: suggestion.clone() }
    }
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
