//! What the service and the agent of a batch host tell each other about pilot jobs.

use gleaner_model::{BatchBacklog, Seconds};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PilotDemand {
    /// Without the attempts that have been given a slot.
    pub backlog: BatchBacklog,
    /// The slots of those among them whose inputs are still on their way.
    pub in_transit: u32,
    /// What to expect of a new job.
    pub wait: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PilotStatus {
    /// The jobs that take tasks, and their CPUs.
    pub running: u32,
    pub cpus: u32,
    pub queued: u32,
    /// How long the oldest of those has waited, and why, in the batch system's words.
    pub waited: Seconds,
    pub reason: Option<String>,
    /// What last went wrong, unless all has gone well since.
    pub trouble: Option<String>,
    /// That has happened so often that the host has no job, and asks for none for a while.
    pub has_given_up: bool,
    /// The mean of the running jobs' nodes.
    pub speed: Option<f64>,
    /// The waits that have ended since the last status.
    pub waits: Vec<Seconds>,
}
