//! One pilot job, as the login host knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{AttemptId, PilotSize, Seconds, SweepId, usable};
use gleaner_protocol::Order;

use super::glidein::LAST_CHECKPOINTS;
use super::mail::ToGlidein;

/// A job that leaves by itself counts as completed, so it has this long to do that before it is cancelled.
pub(super) const TIME_TO_LEAVE: Seconds = Seconds(3.0);
/// A job that is to get a task has it within this time.
pub(super) const HANDOVER: Seconds = Seconds(2.0);

pub(super) struct Job {
    /// The batch system's.
    pub(super) id: String,
    /// As it was asked for.
    pub(super) size: PilotSize,
    pub(super) stage: Stage,
    /// With when each began.
    pub(super) attempts: BTreeMap<AttemptId, (Arc<Order>, Seconds)>,
    pub(super) outbox: Vec<ToGlidein>,
    /// The sweeps that it has been told of.
    pub(super) sweeps: BTreeSet<SweepId>,
    /// A task has ended in it, so there is nothing wrong with such jobs.
    pub(super) is_proven: bool,
    /// It is no longer in the queue, but its last letters may be unread.
    pub(super) is_gone: bool,
}

pub(super) enum Stage {
    Queued { since: Seconds, reason: Option<String> },
    Open(Shift),
    Leaving { cancel_at: Seconds },
}

pub(super) struct Shift {
    pub(super) speed: f64,
    /// When it stops running tasks.
    pub(super) until: Seconds,
    pub(super) heard: Seconds,
    pub(super) pulsed: Seconds,
    /// When it came, or a task last ended in it.
    pub(super) freed: Seconds,
    pub(super) is_fresh: bool,
}

impl Job {
    pub(super) fn new(id: String, size: PilotSize, stage: Stage) -> Self {
        let (attempts, outbox, sweeps) = Default::default();
        Self { id, size, stage, attempts, outbox, sweeps, is_proven: false, is_gone: false }
    }

    pub(super) fn shift(&self) -> Option<&Shift> {
        if let (Stage::Open(shift), false) = (&self.stage, self.is_gone) { Some(shift) } else { None }
    }

    pub(super) fn queued_since(&self) -> Option<Seconds> {
        if let (&Stage::Queued { since, .. }, false) = (&self.stage, self.is_gone) { Some(since) } else { None }
    }

    pub(super) fn free(&self) -> u32 {
        self.size.cpus.saturating_sub(self.attempts.values().map(|(order, _)| order.slots).sum())
    }

    /// Whether it could run such a task, once it has started and enough of its CPUs are free.
    pub(super) fn holds(&self, need: PilotSize, now: Seconds) -> bool {
        let time = match &self.stage {
            Stage::Leaving { .. } => return false,
            Stage::Queued { .. } => usable(self.size.time),
            // Otherwise a task that needs all of a short job's time could miss every job by a moment.
            Stage::Open(shift) if shift.is_fresh => shift.until - shift.freed.max(now - HANDOVER),
            Stage::Open(shift) => shift.until - now,
        };
        !self.is_gone && PilotSize { time, ..self.size }.holds(need)
    }

    pub(super) fn dismiss(&mut self, now: Seconds) {
        let notice = match self.stage {
            Stage::Leaving { .. } => return,
            Stage::Queued { .. } => Seconds::ZERO,
            Stage::Open(_) if self.attempts.is_empty() => TIME_TO_LEAVE,
            Stage::Open(_) => TIME_TO_LEAVE + LAST_CHECKPOINTS,
        };
        self.outbox.push(ToGlidein::Leave);
        self.stage = Stage::Leaving { cancel_at: now + notice };
    }
}
