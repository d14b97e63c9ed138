//! For sending hosts their work ahead of time.

use super::Engine;
use super::planning::{MOST_TASKS_PLANNED_AGAIN, PLANNING_A_TASK};
use crate::domain::{HostId, Seconds, TaskId};

/// Hosts come in crowds, and a plan for each would leave no time for anything else.
const REST_A_PLAN: f64 = 20.0;

impl Engine {
    /// A host that joins late takes others' tasks one by one. With a plan of its own, it can be sent work ahead.
    /// False if it is too soon after the last time.
    pub(crate) fn make_room_for_newcomers(&mut self, now: Seconds) -> bool {
        let is_due = now >= self.attention.next_welcome;
        if is_due && self.is_adaptive() && self.tally.left <= MOST_TASKS_PLANNED_AGAIN && self.has_waiting_work() {
            self.plan_again(now);
            self.attention.next_welcome = now + PLANNING_A_TASK * (REST_A_PLAN * self.tally.left as f64);
        }
        is_due
    }

    /// How long the task would take there, if its cost has a scale.
    pub(crate) fn known_time(&self, task: TaskId, host: HostId) -> Option<Seconds> {
        self.costs.source(&self.workload.demand(task).needs)?;
        Some(self.situation().run(task, host)?.idle)
    }
}
