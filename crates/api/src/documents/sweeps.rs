//! How a sweep stands.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Head, HostState, Message, Sharing, SplitProgress, Standing};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum SweepState {
    Starting,
    Running,
    /// For a host, for another sweep, or for its turn.
    Waiting,
    Paused,
    Stopping,
    Done,
    Failed,
    Cancelled,
    /// It ended with tasks that no host could run.
    Stranded,
}

impl SweepState {
    /// The verb that goes between a sweep's name and this state.
    pub fn verb(self) -> &'static str {
        if self == Self::Failed { "has" } else { "is" }
    }
}

/// Every task is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub total: usize,
    pub waiting: usize,
    pub running: usize,
    pub done: usize,
    pub reused: usize,
    pub failed: usize,
    pub blocked: usize,
    pub cancelled: usize,
    pub postponed: usize,
    #[serde(default)]
    pub skipped: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let &Self { waiting, running, done, reused, failed, blocked, cancelled, postponed, skipped, .. } = self;
        let others = [
            (reused, "reused"),
            (skipped, "skipped"),
            (running, "running"),
            (waiting, "waiting"),
            (failed, "failed"),
            (blocked, "blocked"),
            (cancelled, "cancelled"),
            (postponed, "postponed"),
        ];
        write!(out, "{done} done")?;
        for (count, state) in others.into_iter().filter(|&(count, _)| count > 0) {
            write!(out, ", {count} {state}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SweepStatus {
    #[serde(flatten)]
    pub head: Head,
    /// It names this sweep for good. A name stands for the latest sweep that has it.
    pub number: i64,
    pub name: String,
    pub state: SweepState,
    /// Why it is in that state, where that is not plain.
    pub reason: Option<String>,
    pub folder: String,
    pub policy: String,
    pub submitted: f64,
    pub ended: Option<f64>,
    pub deadline: Option<f64>,
    pub sharing: Sharing,
    #[serde(flatten)]
    pub counts: Counts,
    /// What is not known of it yet, and so is in no count, as in "the tasks for `parts/*`".
    #[serde(default)]
    pub unknown: Option<String>,
    /// The divisible loads that have begun and have no result yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<SplitProgress>,
    pub forecast: Option<Outlook>,
    /// Why there is no forecast.
    pub no_forecast: Option<String>,
    /// `null` without a deadline, and while nothing can be said of it.
    pub chance: Option<DeadlineChance>,
    /// Words that say so, if every attempt so far has failed.
    pub failing: Option<String>,
    #[serde(flatten)]
    pub hangs: Hangs,
    #[serde(flatten)]
    pub standing: Standing,
    pub hosts: Vec<SweepHost>,
}

/// When a live sweep will end.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Outlook {
    pub made: f64,
    pub seconds: Quantiles,
    /// The `probability` of the sweep's `chance`.
    pub deadline_probability: Option<f64>,
    pub basis: String,
    /// Why the times are only rough, if little is known.
    pub caveat: Option<String>,
    /// Tasks fail, are blocked or may hang, so the times are of its end and not of its success.
    #[serde(default)]
    pub troubled: bool,
    /// The share of its variance that is from tasks' costs, and not from owners.
    pub cost_share: Option<f64>,
}

/// Whether a sweep will meet its deadline, which it does if every task that is not cancelled has succeeded by then.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadlineChance {
    /// `null` while a task may hang.
    pub probability: Option<f64>,
    /// The chance that the sweep is over by then, even with tasks that have failed.
    pub of_ending: Option<f64>,
    /// The probability for people: `82%`, `about 80%`, `none` or `unknown`.
    pub words: String,
    /// What lowers or hides it, apart from the time that tasks take.
    pub reason: Option<String>,
}

impl fmt::Display for DeadlineChance {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.reason {
            Some(reason) => write!(out, "{}, as {reason}", self.words),
            None => write!(out, "{}", self.words),
        }
    }
}

impl Counts {
    /// Whether every task has its result, or is skipped.
    pub fn are_all_done(self) -> bool {
        self.done + self.reused + self.skipped == self.total
    }
}

/// The running tasks that may hang.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Hangs {
    pub hanging_count: usize,
    /// The first ten, with those that have run longest first.
    pub hanging: Vec<HangingTask>,
}

impl Hangs {
    /// Such as "sim#3 may hang" or "4 tasks may hang". `None` if none does.
    pub fn summary(&self) -> Option<String> {
        let first = self.hanging.first()?;
        Some(match self.hanging_count {
            1 => format!("{} may hang", first.task),
            several => format!("{several} tasks may hang"),
        })
    }

    /// A sentence for each task that is listed, and one for the others.
    pub fn sentences(&self) -> Vec<String> {
        let unlisted = self.hanging_count.saturating_sub(self.hanging.len());
        let others = format!("{unlisted} more may hang; `gleaner status --state running` shows which.");
        self.hanging.iter().map(HangingTask::to_string).chain((unlisted > 0).then_some(others)).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HangingTask {
    pub task: String,
    /// Its id, with its parameters where that does not show them.
    pub label: String,
    pub host: String,
    pub reason: String,
    /// A line of shell that cancels it.
    pub command: String,
}

impl fmt::Display for HangingTask {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { label, host, reason, command, .. } = self;
        write!(out, "{label} may hang on {host}: {reason}. `{command}` ends it.")
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quantiles {
    pub mean: f64,
    pub sd: f64,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SweepHost {
    pub id: String,
    /// `null` once the sweep is over.
    pub state: Option<HostState>,
    /// Why it is out of use.
    pub problem: Option<String>,
    pub slots: u32,
    pub running: usize,
    /// Those of the running tasks that are stopped just now, to make way for owners.
    #[serde(default)]
    pub yielding: usize,
    /// A divisible load counts for the host of its last chunk.
    pub done: usize,
    /// The records or numbers of divisible loads that it has done.
    #[serde(default)]
    pub records: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SweepList {
    #[serde(flatten)]
    pub head: Head,
    /// Oldest first, and without their hosts.
    pub sweeps: Vec<SweepStatus>,
}

/// A sweep that has been stored.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    #[serde(flatten)]
    pub sweep: SweepStatus,
    /// The tasks joined a sweep that was live already.
    pub joined: bool,
    /// Why tasks run again, and the like. They are also among the sweep's events.
    pub notes: Vec<String>,
    pub warnings: Vec<Message>,
}

/// Something that the user should know.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Note {
    #[serde(flatten)]
    pub head: Head,
    pub text: String,
}

/// How a sweep went. `at` is when it was submitted.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub head: Head,
    pub number: i64,
    pub name: String,
    pub state: SweepState,
    pub reason: Option<String>,
    /// The reason lies with the input.
    pub bad_input: bool,
    /// Its failures stopped it, as the reason says. The tasks that did not run count as `interrupted`.
    pub stopped: bool,
    pub done: usize,
    pub reused: usize,
    pub failed: usize,
    /// Tasks that wait for one that failed, or for a host.
    pub blocked: usize,
    pub interrupted: usize,
    pub postponed: usize,
    #[serde(default)]
    pub skipped: usize,
    /// Attempts that began beside another of the same task.
    pub copies: usize,
    pub elapsed: f64,
    pub first_forecast: Option<f64>,
    pub first_forecast_p10: Option<f64>,
    pub first_forecast_p90: Option<f64>,
    /// Finished tasks whose results were out of date when the sweep ended, and what had changed for them.
    pub outdated: Vec<String>,
    pub changes: Option<String>,
    /// Some were out of date even by the inputs as they were submitted.
    pub mixed: bool,
    /// Tasks that are done, but whose outputs could not be put in place and wait in the state folder.
    pub parked: usize,
    pub failures: Vec<Trouble>,
    /// Tasks that succeeded, and wrote files that they did not declare.
    pub undeclared: Vec<Trouble>,
    /// The divisible loads that were left unfinished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<SplitProgress>,
    pub hosts: Vec<SweepHost>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Trouble {
    pub task: String,
    /// Its id, with its parameters where that does not show them.
    pub label: String,
    pub host: String,
    pub reason: Option<String>,
    /// A short name that failures share if they have one cause.
    pub cause: Option<String>,
    /// The line that states the error, among all that it printed.
    pub error: Option<String>,
    /// The last lines.
    pub stderr: String,
    /// The first few undeclared ones.
    pub files: Vec<String>,
    /// The attempt's folder on its host.
    pub kept: Option<String>,
}
