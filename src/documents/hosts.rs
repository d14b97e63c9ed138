//! The hosts that the service watches.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Head, count};
use crate::domain::Seconds;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum HostState {
    Connecting,
    Connected,
    /// It starts nothing for now: outside its hours, at its owner's wish, or for want of memory or disk space.
    Closed,
    Drained,
    /// Tasks fail there that succeed elsewhere, or that is being checked.
    Quarantined,
    /// It is out of reach, and may be working on, as its lease still runs.
    Disconnected,
    /// Its lease has run out, or it was never reached.
    Lost,
    /// It cannot run this sweep.
    Unusable,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostStatus {
    pub(crate) id: String,
    pub(crate) state: HostState,
    /// Why it is out of use.
    pub(crate) problem: Option<String>,
    /// It came from `host add`.
    pub(crate) pooled: bool,
    /// The live sweeps that may use it.
    pub(crate) sweeps: Vec<String>,
    pub(crate) slots: u32,
    pub(crate) running: usize,
    /// Those of the running attempts that are stopped for an owner.
    pub(crate) yielding: usize,
    /// Attempts that its agent holds and has not begun.
    pub(crate) queued: usize,
    pub(crate) cores: Option<u32>,
    pub(crate) speed: Option<f64>,
    /// Bytes.
    pub(crate) memory: Option<u64>,
    /// The owners' share of the whole machine in the latest sample.
    pub(crate) busy: Option<f64>,
    pub(crate) warnings: Vec<String>,
    /// Only for a batch host that is connected.
    pub(crate) pilots: Option<Pilots>,
}

/// A batch host's pilot jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Pilots {
    pub(crate) system: String,
    /// Those that take tasks, and their CPUs.
    pub(crate) running: u32,
    pub(crate) cpus: u32,
    pub(crate) queued: u32,
    /// Seconds that the oldest of those has waited, and the batch system's reason.
    pub(crate) waited: f64,
    pub(crate) reason: Option<String>,
    /// Seconds until the next starts, and how many earlier waits that rests on.
    pub(crate) expected_wait: f64,
    pub(crate) known_waits: usize,
    /// What last went wrong, unless all has gone well since.
    pub(crate) trouble: Option<String>,
}

impl std::fmt::Display for Pilots {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} running", count(self.running as usize, "pilot job"))?;
        if self.queued > 0 {
            write!(out, " and {} queued for {}", self.queued, Seconds(self.waited))?;
        }
        self.reason.iter().try_for_each(|reason| write!(out, " ({reason})"))
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostList {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) hosts: Vec<HostStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Cleaned {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// Those that had anything.
    pub(crate) hosts: Vec<CleanedHost>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CleanedHost {
    pub(crate) id: String,
    /// How many sweeps' folders went.
    pub(crate) runs: Option<usize>,
    /// How many tasks no longer count as done, as they made nothing but files that were in those folders.
    pub(crate) undone: usize,
    pub(crate) problem: Option<String>,
}
