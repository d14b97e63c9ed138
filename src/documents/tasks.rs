//! Tasks and their attempts. In these documents, `at` is when the sweep was submitted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Head;

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display, derive_more::FromStr,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum TaskState {
    Waiting,
    Running,
    Done,
    /// An earlier sweep did it.
    Reused,
    Failed,
    /// It waits for one that failed or was cancelled.
    Blocked,
    Cancelled,
    /// A pilot left it for later.
    Postponed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum AttemptState {
    Running,
    Done,
    /// Its task has no tries left.
    Failed,
    /// It failed, and its task ran again.
    Retried,
    /// Another attempt settled its task.
    Beaten,
    Cancelled,
    Evicted,
    Lost,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Attempt {
    pub(crate) number: u64,
    pub(crate) host: String,
    pub(crate) slots: u32,
    pub(crate) outcome: AttemptState,
    pub(crate) reason: Option<String>,
    pub(crate) exit_code: Option<i32>,
    /// It began beside another attempt of its task.
    pub(crate) copy: bool,
    /// When it got its slot. Its inputs were sent between this and `start`.
    pub(crate) assigned: f64,
    pub(crate) start: f64,
    pub(crate) end: Option<f64>,
    /// When its outputs had been fetched.
    pub(crate) collected: Option<f64>,
    /// Seconds in which it made way for owners.
    pub(crate) yielded: Option<f64>,
    pub(crate) cpu: Option<f64>,
    /// Bytes.
    pub(crate) peak_memory: Option<u64>,
    /// Its folder on the host, if that was kept.
    pub(crate) kept: Option<String>,
}

/// An attempt that has ended.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct AttemptEvent {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) task: String,
    pub(crate) label: String,
    #[serde(flatten)]
    pub(crate) attempt: Attempt,
    /// The ends of the streams that did not go to files.
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// The whole of `stdout` is longer or is not text, and can be had from the task's log.
    pub(crate) stdout_cut: bool,
    /// The task declares no output, so what it prints is its result.
    pub(crate) only_prints: bool,
}

/// What a reused task printed when it ran.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Printed {
    pub(crate) task: String,
    pub(crate) label: String,
    /// The ends of the streams that did not go to files.
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// The whole of `stdout` is longer or is not text, and can be had from the task's log.
    pub(crate) stdout_cut: bool,
    /// That log has been removed.
    pub(crate) stdout_removed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskStatus {
    pub(crate) id: String,
    /// Its id, with its parameters where that does not show them.
    pub(crate) label: String,
    pub(crate) state: TaskState,
    pub(crate) params: BTreeMap<String, String>,
    pub(crate) groups: Vec<String>,
    pub(crate) argv: Vec<String>,
    pub(crate) outputs: Vec<String>,
    /// Oldest first.
    pub(crate) attempts: Vec<Attempt>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskDocument {
    #[serde(flatten)]
    pub(crate) head: Head,
    #[serde(flatten)]
    pub(crate) task: TaskStatus,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskPage {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// How many match.
    pub(crate) total: usize,
    /// The `offset` of the next page, if there is one.
    pub(crate) next: Option<usize>,
    pub(crate) tasks: Vec<TaskStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Why {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) sweep: String,
    /// Sentences, the most important first.
    pub(crate) reasons: Vec<String>,
}
