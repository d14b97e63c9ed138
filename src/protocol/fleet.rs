//! What the service and the agent of a batch host tell each other about pilot jobs.

use serde::{Deserialize, Serialize};

use crate::domain::{Backlog, Seconds};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Demand {
    /// Without the attempts that have been given a slot.
    pub(crate) backlog: Backlog,
    /// The slots of those among them whose inputs are still on their way.
    pub(crate) in_transit: u32,
    /// What to expect of a new job.
    pub(crate) wait: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FleetStatus {
    /// The jobs that take tasks, and their CPUs.
    pub(crate) running: u32,
    pub(crate) cpus: u32,
    pub(crate) queued: u32,
    /// How long the oldest of those has waited, and why, in the batch system's words.
    pub(crate) waited: Seconds,
    pub(crate) reason: Option<String>,
    /// What last went wrong, unless all has gone well since.
    pub(crate) trouble: Option<String>,
    /// That has happened so often that the host has no job, and asks for none for a while.
    pub(crate) has_given_up: bool,
    /// The mean of the running jobs' nodes.
    pub(crate) speed: Option<f64>,
    /// The waits that have ended since the last status.
    pub(crate) waits: Vec<Seconds>,
}
