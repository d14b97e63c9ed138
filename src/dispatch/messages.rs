//! What the dispatcher and an agent say to each other about an attempt. Saying any of it twice does no harm.

use serde::{Deserialize, Serialize};

use crate::domain::AttemptId;

/// When a queued attempt is to start. Sooner comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Urgency {
    /// A slot is free for it.
    Now,
    /// As soon as one is. This spares short tasks the round trip.
    Next,
    /// Only if the service is away.
    IfAlone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Instruction {
    Requeue(AttemptId, Urgency),
    /// Drop it, unless it has begun.
    Recall(AttemptId),
    /// Drop it or end it.
    Stop(AttemptId),
    /// The same, after asking it for a checkpoint.
    Evict(AttemptId),
    /// Nothing is known of it, so end it and remove all trace. The agent says when that is done.
    Discard(AttemptId),
}

/// Where an attempt is, as its agent reports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Queued(Urgency),
    Running,
    Ended(Verdict),
    /// It never began, and the agent no longer has it.
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Succeeded,
    Failed,
    /// The fault may lie with the host alone.
    Refused,
    Stopped,
    Evicted {
        has_checkpoint: bool,
    },
}
