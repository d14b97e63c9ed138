//! What others may see of the engine.

use gleaner_model::{HostId, Seconds, TaskId};

use super::{Attempt, Engine, State};
use crate::policies::{ExecutionMode, PlanningInput};

/// Every task is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub done: usize,
    pub failed: usize,
    pub blocked: usize,
    pub left: usize,
}

impl Engine {
    pub fn planning_input(&self) -> PlanningInput<'_> {
        PlanningInput { workload: &self.workload, pool: &self.pool, costs: &self.costs, running: &[] }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn mode(&self) -> ExecutionMode {
        self.config.policy.mode
    }

    pub fn is_adaptive(&self) -> bool {
        self.mode() == ExecutionMode::Adaptive
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.config.deadline
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values()
    }

    /// Each slot's host, the task that it runs, and the ready tasks that it will run, in order.
    pub fn lanes(&self) -> impl Iterator<Item = (HostId, Option<TaskId>, impl Iterator<Item = TaskId>)> {
        let task = |id| self.attempts.get(&id).map(|attempt| attempt.task);
        self.seats().map(move |(seat, lane)| (seat.host, lane.running.and_then(task), lane.waiting()))
    }

    /// Tasks that are running or may yet run.
    pub fn unfinished(&self) -> impl Iterator<Item = TaskId> {
        self.workload.tasks().filter(|&task| self.is_unfinished(task))
    }

    pub(super) fn is_unfinished(&self, task: TaskId) -> bool {
        matches!(self.tasks[task.index()].state, State::Waiting(_) | State::Ready | State::Running)
    }

    pub fn knows_costs(&self) -> bool {
        self.unfinished().all(|task| self.costs.source(&self.workload.demand(task).needs).is_some())
    }

    /// Ready tasks that no connected host can run.
    pub fn homeless(&self) -> impl Iterator<Item = TaskId> {
        self.homeless.iter().copied()
    }

    pub(super) fn has_waiting_work(&self) -> bool {
        !self.shared.is_empty() || self.seats().any(|(_, lane)| !lane.queue.is_empty())
    }

    /// Nothing more will happen unless a host joins.
    pub fn is_at_rest(&self) -> bool {
        self.contenders.is_empty() && self.held.is_empty() && !self.has_waiting_work()
    }

    /// Panics if the state contradicts itself.
    #[cfg(test)]
    pub fn check(&self) {
        let count = |state| self.tasks.iter().filter(|task| task.state == state).count();
        let (done, failed, blocked) = (count(State::Done), count(State::Failed), count(State::Blocked));
        assert_eq!(self.tally, Tally { done, failed, blocked, left: self.unfinished().count() });
        assert_eq!(self.contenders.len(), self.contending().count());
        for task in self.workload.tasks() {
            let (hosts, may_copy) = (
                Vec::from_iter(self.contenders_of(task).map(|attempt| attempt.host)),
                self.workload.demand(task).needs.may_copy,
            );
            if let State::Waiting(count) = self.tasks[task.index()].state {
                assert_eq!(count, self.waits_of(task) + u32::from(self.held.contains(&task)));
            }
            assert_eq!(self.tasks[task.index()].state == State::Running, !hosts.is_empty());
            let running = self.contenders_of(task).filter(|attempt| !attempt.has_exited);
            assert!(running.count() <= 1 || may_copy, "a task that may not be copied runs twice at once");
        }
        assert_eq!(
            count(State::Ready),
            self.lanes().flat_map(|(.., queue)| queue).count()
                + self.shared.lines(|_| true).flatten().count()
                + self.homeless.len()
        );
        for attempt in self.attempts.values() {
            let mut earlier = self.workload.before(attempt.task).iter();
            let is_done = earlier.all(|task| self.tasks[task.index()].state == State::Done);
            // What it has read may have been lost since.
            assert!(is_done || attempt.has_begun || attempt.is_cancelled, "started too soon");
            assert!(self.workload.demand(attempt.task).needs.allows(attempt.host));
            if let Some(run) = self
                .planning_input()
                .run(attempt.task, attempt.host)
                .filter(|_| !attempt.has_exited && !self.unhoused.contains(&(attempt.host, attempt.id)))
            {
                let held = self.lanes[attempt.host.index()].iter().filter(|lane| lane.running == Some(attempt.id));
                assert_eq!(held.count(), run.width as usize, "a slot is overbooked");
            }
        }
    }
}
