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
pub enum TaskState {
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
    /// Its `if` does not hold, or its input would have come from such a task.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum AttemptState {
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
pub struct Attempt {
    pub number: u64,
    /// Its part of a divisible load, such as `records 101 to 250`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunk: Option<String>,
    pub host: String,
    pub slots: u32,
    pub outcome: AttemptState,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    /// It began beside another attempt of its task.
    pub copy: bool,
    /// When it got its slot. Its inputs were sent between this and `start`.
    pub assigned: f64,
    pub start: f64,
    pub end: Option<f64>,
    /// When its outputs had been fetched.
    pub collected: Option<f64>,
    /// Seconds from `start` to `end`, or to now.
    #[serde(default)]
    pub elapsed: f64,
    /// While it runs: the seconds that it should take on the idle host, if that is known.
    pub predicted: Option<f64>,
    /// It runs, and `reason` says why it may hang.
    #[serde(default)]
    pub may_hang: bool,
    /// Seconds in which it made way for owners.
    pub yielded: Option<f64>,
    pub cpu: Option<f64>,
    /// Bytes.
    pub peak_memory: Option<u64>,
    /// Its folder on the host, if that was kept.
    pub kept: Option<String>,
}

/// An attempt that has ended.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AttemptEvent {
    #[serde(flatten)]
    pub head: Head,
    pub task: String,
    pub label: String,
    /// These two are as in `Printed`.
    pub task_number: usize,
    pub tag: String,
    #[serde(flatten)]
    pub attempt: Attempt,
    /// The ends of the streams that did not go to files.
    pub stdout: String,
    pub stderr: String,
    /// The whole of `stdout` is longer or is not text, and can be had from the task's log.
    pub stdout_cut: bool,
    /// The task declares no output, so what it prints is its result.
    pub only_prints: bool,
    /// As in `Printed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<u64>,
    /// If it failed, these two are as in a summary's `failures`.
    pub cause: Option<String>,
    pub error: Option<String>,
}

/// What a task printed when it succeeded.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Printed {
    pub task: String,
    pub label: String,
    /// It names the task in its sweep for good, which an id such as `sim#3` does not.
    pub task_number: usize,
    /// What `--tag` puts before its lines: its parameters' values, or else its id if it was given one, or its command.
    pub tag: String,
    /// The number of its attempt, or `null` if it is reused.
    pub attempt: Option<u64>,
    /// The task declares no output, so what it prints is its result.
    pub only_prints: bool,
    /// The ends of the streams that did not go to files.
    pub stdout: String,
    pub stderr: String,
    /// The whole of `stdout` is longer or is not text, and can be had from the task's log.
    pub stdout_cut: bool,
    /// That log has been removed.
    pub stdout_removed: bool,
    /// For a divisible load that this sweep finished, the `edition` of its progress that the output is of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<u64>,
}

/// What some tasks printed, in the order of the sweep's files. It ends before the first task that may yet run.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PrintedPage {
    #[serde(flatten)]
    pub head: Head,
    /// Those that printed anything.
    pub tasks: Vec<Printed>,
    /// The `after` of the next page.
    pub after: Option<usize>,
    /// The next page can be had at once. Otherwise it is empty until more tasks have ended.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskStatus {
    pub id: String,
    /// Its id, with its parameters where that does not show them.
    pub label: String,
    pub state: TaskState,
    pub params: BTreeMap<String, String>,
    pub groups: Vec<String>,
    pub argv: Vec<String>,
    pub outputs: Vec<String>,
    /// Its settings as they are now. A timeout is in seconds, or else a factor of its predicted time.
    pub timeout: Option<f64>,
    pub timeout_factor: Option<f64>,
    pub retries: u32,
    /// Bytes, or 0 if it declares none.
    pub memory: u64,
    pub priority: i32,
    /// Oldest first.
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskDocument {
    #[serde(flatten)]
    pub head: Head,
    #[serde(flatten)]
    pub task: TaskStatus,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskPage {
    #[serde(flatten)]
    pub head: Head,
    /// How many match.
    pub total: usize,
    /// The `offset` of the next page, if there is one.
    pub next: Option<usize>,
    pub tasks: Vec<TaskStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    #[serde(flatten)]
    pub head: Head,
    pub sweep: String,
    /// Sentences, the most important first.
    pub reasons: Vec<String>,
}

impl TaskStatus {
    /// The attempt that gave the task its state, or else its last.
    pub fn telling_attempt(&self) -> Option<&Attempt> {
        let state = self.state.to_string();
        self.attempts.iter().rfind(|attempt| attempt.outcome.to_string() == state).or(self.attempts.last())
    }
}

impl From<AttemptEvent> for Printed {
    fn from(event: AttemptEvent) -> Self {
        let AttemptEvent {
            task,
            label,
            task_number,
            tag,
            attempt,
            stdout,
            stderr,
            stdout_cut,
            only_prints,
            edition,
            ..
        } = event;
        let attempt = Some(attempt.number);
        Self {
            task,
            label,
            task_number,
            tag,
            attempt,
            only_prints,
            stdout,
            stderr,
            stdout_cut,
            stdout_removed: false,
            edition,
        }
    }
}
