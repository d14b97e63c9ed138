//! For sending hosts their work ahead of time.

use super::Engine;
use super::planning::MOST_TASKS_PLANNED_AGAIN;
use crate::domain::{HostId, Seconds, TaskId};

impl Engine {
    /// A host that joins late takes others' tasks one by one. With a plan of its own, it can be sent work ahead.
    pub(crate) fn make_room_for_newcomers(&mut self, now: Seconds) {
        if self.is_adaptive() && self.tally.left <= MOST_TASKS_PLANNED_AGAIN && self.has_waiting_work() {
            self.plan_again(now);
        }
    }

    /// How long the task would take there, if its cost has a scale.
    pub(crate) fn known_time(&self, task: TaskId, host: HostId) -> Option<Seconds> {
        self.costs.source(&self.workload.demand(task).needs)?;
        Some(self.situation().run(task, host)?.idle)
    }
}
