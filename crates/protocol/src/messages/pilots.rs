//! What the service and the agent of a batch host tell each other about pilot jobs.

use gleaner_model::{BatchBacklog, Seconds};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PilotDemand {
    /// The work that waits for the host, without the attempts that have been given a slot.
    pub backlog: BatchBacklog,
    /// The slots of the waiting attempts whose inputs are still on their way.
    pub in_transit: u32,
    /// How long a new job is expected to wait in the batch queue.
    pub wait: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PilotStatus {
    /// The jobs that take tasks, and their CPUs.
    pub running: u32,
    pub cpus: u32,
    pub queued: u32,
    /// How long the oldest queued job has waited, and why, in the batch system's words.
    pub waited: Seconds,
    pub reason: Option<String>,
    /// What last went wrong, unless all has gone well since.
    pub last_error: Option<String>,
    /// Jobs have failed so often that the host has none, and asks for none for a while.
    pub has_given_up: bool,
    /// The mean speed of the running jobs' nodes.
    pub speed: Option<f64>,
    /// The queue waits that have ended since the last status.
    pub waits: Vec<Seconds>,
    /// What users should hear of jobs since the last status, such as why one was killed.
    #[serde(default)]
    pub news: Vec<String>,
    /// What the user should know of the queue, or should change. `None` until the batch system has been asked.
    #[serde(default)]
    pub advice: Option<Vec<String>>,
}
