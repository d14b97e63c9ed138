//! What the dispatcher and an agent say to each other about an attempt. Saying any of it twice does no harm.

use serde::{Deserialize, Serialize};

use super::{AttemptId, EndReason, Seconds};

/// When a queued attempt is to start. Sooner sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Urgency {
    /// At once, as a slot is free for the attempt.
    Now,
    /// As soon as a slot is free. This spares short tasks a round trip to the service.
    Next,
    /// Only if the agent loses its connection to the service.
    IfAlone,
}

/// What the dispatcher tells an agent about an attempt that the agent holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Instruction {
    /// Give the queued attempt another urgency.
    Requeue(AttemptId, Urgency),
    /// Drop the attempt, unless it has begun.
    Recall(AttemptId),
    /// Drop the attempt, or end it if it has begun.
    Stop(AttemptId),
    /// Like `Stop`, but ask the task for a checkpoint first.
    Evict(AttemptId),
    /// The service knows nothing of the attempt, so end it and remove all trace. The agent says when that is done.
    Discard(AttemptId),
    /// Give the attempt another lease. The agent confirms that with the renewal's number.
    Renew(AttemptId, Renewal),
}

/// A new lease for an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    pub serial: u32,
    /// The attempt is dropped or ended once the service has been silent for this long.
    pub length: Seconds,
}

/// Where an attempt is, as its agent reports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Queued(Urgency),
    Running,
    Ended(EndReason),
    /// The attempt never began, and the agent no longer has it.
    Dropped,
}
