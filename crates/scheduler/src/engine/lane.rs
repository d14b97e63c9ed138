//! One slot, and the ready tasks that wait for it.

use std::collections::BTreeSet;

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};
use gleaner_predict::Capacity;

/// A long queue is judged by this many tasks from each end.
const GLANCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) host: HostId,
    pub(super) slot: u32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SlotQueue {
    /// By rank in the plan.
    pub(super) queue: BTreeSet<(u32, TaskId)>,
    /// The ranks of tasks that the plan starts here, and that are not overdue.
    pub(super) kept_for: BTreeSet<u32>,
    pub(super) duplicates: BTreeSet<(u32, TaskId)>,
    pub(super) running: Option<AttemptId>,
    /// Its last attempt stalled, and another is not expected to get on until this.
    pub(super) held_until: Seconds,
    /// It is another sweep's or the owner's, and is not expected back before this.
    pub(super) taken_until: Seconds,
    /// A copy is about to start here, ahead of the queue.
    pub(super) is_promised: bool,
}

impl SlotQueue {
    pub(super) fn for_each_slot(capacity: &Option<Capacity>) -> Vec<Self> {
        vec![Self::default(); capacity.map_or(0, |capacity| capacity.slots as usize)]
    }

    /// Whether a task of that rank has to let one go first that is not in the queue.
    pub(super) fn is_kept_from(&self, rank: u32) -> bool {
        self.kept_for.first().is_some_and(|&first| first < rank)
    }

    pub(super) fn waiting(&self) -> impl DoubleEndedIterator<Item = TaskId> {
        self.queue.iter().map(|&(_, task)| task)
    }

    /// All of a short queue, or both ends of a long one.
    pub(super) fn glance(&self) -> impl Iterator<Item = TaskId> {
        let from_back = self.queue.len().saturating_sub(GLANCE).min(GLANCE);
        self.waiting().take(GLANCE).chain(self.waiting().rev().take(from_back))
    }
}
