//! How a sweep stands.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Head, HostState, Message, Sharing};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum SweepState {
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

/// Every task is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Counts {
    pub(crate) total: usize,
    pub(crate) waiting: usize,
    pub(crate) running: usize,
    pub(crate) done: usize,
    pub(crate) reused: usize,
    pub(crate) failed: usize,
    pub(crate) blocked: usize,
    pub(crate) cancelled: usize,
    pub(crate) postponed: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let &Self { waiting, running, done, reused, failed, blocked, cancelled, postponed, .. } = self;
        let others = [
            (reused, "reused"),
            (running, "running"),
            (waiting, "waiting"),
            (failed, "failed"),
            (blocked, "blocked"),
            (cancelled, "cancelled"),
            (postponed, "postponed"),
        ];
        write!(out, "{done} done")?;
        others.into_iter().filter(|&(count, _)| count > 0).try_for_each(|(count, what)| write!(out, ", {count} {what}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct SweepStatus {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// It names this sweep for good. A name stands for the latest sweep that has it.
    pub(crate) number: i64,
    pub(crate) name: String,
    pub(crate) state: SweepState,
    /// Why it is in that state, where that is not plain.
    pub(crate) reason: Option<String>,
    pub(crate) folder: String,
    pub(crate) policy: String,
    pub(crate) submitted: f64,
    pub(crate) ended: Option<f64>,
    pub(crate) deadline: Option<f64>,
    pub(crate) sharing: Sharing,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    pub(crate) forecast: Option<Outlook>,
    /// Why there is no forecast.
    pub(crate) no_forecast: Option<String>,
    pub(crate) hosts: Vec<SweepHost>,
}

/// When a live sweep will end.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Outlook {
    pub(crate) made: f64,
    pub(crate) seconds: Quantiles,
    pub(crate) deadline_probability: Option<f64>,
    pub(crate) basis: String,
    /// The share of its variance that is from tasks' costs, and not from owners.
    pub(crate) cost_share: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Quantiles {
    pub(crate) mean: f64,
    pub(crate) sd: f64,
    pub(crate) p10: f64,
    pub(crate) p50: f64,
    pub(crate) p90: f64,
    pub(crate) p99: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct SweepHost {
    pub(crate) id: String,
    /// `null` once the sweep is over.
    pub(crate) state: Option<HostState>,
    /// Why it is out of use.
    pub(crate) problem: Option<String>,
    pub(crate) slots: u32,
    pub(crate) running: usize,
    pub(crate) done: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct SweepList {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// Oldest first, and without their hosts.
    pub(crate) sweeps: Vec<SweepStatus>,
}

/// A sweep that has been stored.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Accepted {
    #[serde(flatten)]
    pub(crate) sweep: SweepStatus,
    /// The tasks joined a sweep that was live already.
    pub(crate) joined: bool,
    /// Why tasks run again, and the like. They are also among the sweep's events.
    pub(crate) notes: Vec<String>,
    pub(crate) warnings: Vec<Message>,
}

/// Something that the user should know.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Note {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) text: String,
}

/// How a sweep went. `at` is when it was submitted.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Summary {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) number: i64,
    pub(crate) name: String,
    pub(crate) state: SweepState,
    pub(crate) reason: Option<String>,
    /// The reason lies with the input.
    pub(crate) bad_input: bool,
    pub(crate) done: usize,
    pub(crate) reused: usize,
    pub(crate) failed: usize,
    /// Tasks that wait for one that failed, or for a host.
    pub(crate) blocked: usize,
    pub(crate) interrupted: usize,
    pub(crate) postponed: usize,
    /// Attempts that began beside another of the same task.
    pub(crate) copies: usize,
    pub(crate) elapsed: f64,
    pub(crate) first_forecast: Option<f64>,
    pub(crate) first_forecast_p10: Option<f64>,
    pub(crate) first_forecast_p90: Option<f64>,
    /// Finished tasks whose results were out of date when the sweep ended, and what had changed for them.
    pub(crate) outdated: Vec<String>,
    pub(crate) changes: Option<String>,
    /// Some were out of date even by the inputs as they were submitted.
    pub(crate) mixed: bool,
    /// Tasks that are done, but whose outputs could not be put in place and wait in the state folder.
    pub(crate) parked: usize,
    pub(crate) failures: Vec<Trouble>,
    /// Tasks that succeeded, and wrote files that they did not declare.
    pub(crate) undeclared: Vec<Trouble>,
    pub(crate) hosts: Vec<SweepHost>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Trouble {
    pub(crate) task: String,
    /// Its id, with its parameters where that does not show them.
    pub(crate) label: String,
    pub(crate) host: String,
    pub(crate) reason: Option<String>,
    /// The last lines.
    pub(crate) stderr: String,
    /// The first few undeclared ones.
    pub(crate) files: Vec<String>,
    /// The attempt's folder on its host.
    pub(crate) kept: Option<String>,
}
