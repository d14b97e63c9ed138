//! The hosts that the service watches.

use gleaner_model::Seconds;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Head, count};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum HostState {
    Connecting,
    Connected,
    /// It is building a sweep's environment, and runs that sweep's tasks once it has.
    Building,
    /// It starts nothing for now: outside its hours, at its owner's wish, or for want of memory or disk space.
    Closed,
    Drained,
    /// It is kept for a period, for one sweep or account or for none. Only the list of hosts has this state.
    Reserved,
    /// Tasks fail there that succeed elsewhere, or that is being checked.
    Quarantined,
    /// It is out of reach, and may be working on, as its lease still runs.
    Disconnected,
    /// Its lease has run out, or it was never reached.
    Lost,
    /// It cannot run this sweep.
    Unusable,
    /// Only the store knows it. Only a list of all hosts has this state.
    Unwatched,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostStatus {
    pub id: String,
    pub state: HostState,
    /// Why it is out of use.
    pub problem: Option<String>,
    /// What it is doing, or why it is not. It names no command, so that each client can add its own.
    #[serde(default)]
    pub reason: String,
    /// The other names that it goes by.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// It came from `host add`.
    pub pooled: bool,
    /// It has a reservation, now or later.
    #[serde(default)]
    pub reserved: bool,
    /// The live sweeps that may use it.
    pub sweeps: Vec<String>,
    pub slots: u32,
    pub running: usize,
    /// Those of the running attempts that are stopped for an owner.
    pub yielding: usize,
    /// Attempts that its agent holds and has not begun.
    pub queued: usize,
    pub cores: Option<u32>,
    pub speed: Option<f64>,
    /// Bytes.
    pub memory: Option<u64>,
    /// The owners' share of the whole machine in the latest sample.
    pub busy: Option<f64>,
    pub warnings: Vec<String>,
    /// Only for a batch host that is connected.
    pub pilots: Option<Pilots>,
}

impl HostStatus {
    pub fn goes_by(&self, name: &str) -> bool {
        self.id == name || self.aliases.iter().any(|alias| alias == name)
    }
}

/// A batch host's pilot jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pilots {
    pub system: String,
    /// Those that take tasks, and their CPUs.
    pub running: u32,
    pub cpus: u32,
    pub queued: u32,
    /// Seconds that the oldest of those has waited, and the batch system's reason.
    pub waited: f64,
    pub reason: Option<String>,
    /// Seconds until the next starts, and how many earlier waits that rests on.
    pub expected_wait: f64,
    pub known_waits: usize,
    /// What last went wrong, unless all has gone well since.
    pub trouble: Option<String>,
}

impl std::fmt::Display for Pilots {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} running", count(self.running as usize, "pilot job"))?;
        if self.queued > 0 {
            write!(out, " and {} queued for {}", self.queued, Seconds(self.waited))?;
        }
        if let Some(reason) = &self.reason {
            write!(out, " ({reason})")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostList {
    #[serde(flatten)]
    pub head: Head,
    pub hosts: Vec<HostStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cleaned {
    #[serde(flatten)]
    pub head: Head,
    /// Those that had anything.
    pub hosts: Vec<CleanedHost>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CleanedHost {
    pub id: String,
    /// How many sweeps' folders went.
    pub runs: Option<usize>,
    /// How many tasks no longer count as done, as they made nothing but files that were in those folders.
    pub undone: usize,
    pub problem: Option<String>,
}
