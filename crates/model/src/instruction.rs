//! What the dispatcher and an agent say to each other about an attempt. Saying any of it twice does no harm.

use serde::{Deserialize, Serialize};

use super::{AttemptId, Seconds};

/// When a queued attempt is to start. Sooner comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Urgency {
    /// A slot is free for it.
    Now,
    /// As soon as one is. This spares short tasks the round trip.
    Next,
    /// Only if the service is away.
    IfAlone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Instruction {
    Requeue(AttemptId, Urgency),
    /// Drop it, unless it has begun.
    Recall(AttemptId),
    /// Drop it or end it.
    Stop(AttemptId),
    /// The same, after asking it for a checkpoint.
    Evict(AttemptId),
    /// Nothing is known of it, so end it and remove all trace. The agent says when that is done.
    Discard(AttemptId),
    /// Give it another lease. The agent confirms that with the renewal's number.
    Renew(AttemptId, Renewal),
}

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
    Ended(RunVerdict),
    /// It never began, and the agent no longer has it.
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunVerdict {
    Succeeded,
    Failed,
    /// The fault may lie with the host alone.
    Refused,
    Stopped,
    Evicted {
        has_checkpoint: bool,
    },
}
