//! What others may see of the engine.

use super::{Attempt, Engine, State};
use crate::domain::{HostId, TaskId};
use crate::schedule::Situation;

/// Every task is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub(crate) done: usize,
    pub(crate) failed: usize,
    pub(crate) blocked: usize,
    pub(crate) left: usize,
}

impl Engine {
    pub(crate) fn situation(&self) -> Situation<'_> {
        Situation { workload: &self.workload, pool: &self.pool, costs: &self.costs, running: &[] }
    }

    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn rebalances(&self) -> bool {
        self.rebalances
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values()
    }

    /// The ready tasks of each slot, in the order in which it will run them.
    pub(crate) fn queues(&self) -> impl Iterator<Item = (HostId, impl Iterator<Item = TaskId>)> {
        self.seats().map(|(seat, lane)| (seat.host, lane.waiting()))
    }

    /// Tasks that are running or may yet run.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = TaskId> {
        let is_unfinished = |state| matches!(state, State::Waiting(_) | State::Ready | State::Running);
        self.workload.tasks().filter(move |task| is_unfinished(self.tasks[task.index()].state))
    }

    /// Ready tasks that no connected host can run.
    pub(crate) fn homeless(&self) -> impl Iterator<Item = TaskId> {
        self.homeless.iter().copied()
    }

    pub(super) fn has_waiting_work(&self) -> bool {
        self.seats().any(|(_, lane)| !lane.queue.is_empty())
    }

    /// Nothing more will happen unless a host joins.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.attempts.is_empty() && !self.has_waiting_work()
    }

    /// Panics if the state contradicts itself.
    #[cfg(test)]
    pub(crate) fn check(&self) {
        let count = |state| self.tasks.iter().filter(|task| task.state == state).count();
        let (done, failed, blocked) = (count(State::Done), count(State::Failed), count(State::Blocked));
        assert_eq!(self.tally, Tally { done, failed, blocked, left: self.unfinished().count() });
        assert_eq!(count(State::Running), self.attempts.len(), "a task runs once at a time");
        assert_eq!(count(State::Ready), self.queues().flat_map(|(_, queue)| queue).count() + self.homeless.len());
        for attempt in self.attempts.values() {
            let mut earlier = self.workload.before(attempt.task).iter();
            assert!(earlier.all(|task| self.tasks[task.index()].state == State::Done), "started too soon");
            assert!(self.workload.demand(attempt.task).needs.allows(attempt.host));
            if let Some(run) = self.situation().run(attempt.task, attempt.host).filter(|_| !attempt.has_exited) {
                let held = self.lanes[attempt.host.index()].iter().filter(|lane| lane.running == Some(attempt.id));
                assert_eq!(held.count(), run.width as usize, "a slot is overbooked");
            }
        }
    }
}
