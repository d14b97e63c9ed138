//! For sending hosts their work ahead of time.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};
use gleaner_predict::CostSource;

use super::Engine;
use super::planning::{MOST_TASKS_PLANNED_AGAIN, PLANNING_A_TASK};

/// Hosts come in crowds, and a plan for each would leave no time for anything else.
const REST_A_PLAN: f64 = 20.0;

impl Engine {
    /// A host that joins late takes others' tasks one by one. With a plan of its own, it can be sent work ahead.
    /// False if it is too soon after the last time.
    pub fn make_room_for_newcomers(&mut self, now: Seconds) -> bool {
        let is_due = now >= self.attention.next_welcome;
        if is_due && self.is_adaptive() && self.tally.left <= MOST_TASKS_PLANNED_AGAIN && self.has_waiting_work() {
            self.plan_again(now);
            self.attention.next_welcome = now + PLANNING_A_TASK * (REST_A_PLAN * self.tally.left as f64);
        }
        is_due
    }

    /// The time to allow the task on that host, or what is left of that for its `attempt`. It is the expected time,
    /// with the task's cost taken a deviation high. `None` unless a cost was stated or learned for the task's program.
    pub fn time_allowed(
        &self,
        task: TaskId,
        host: HostId,
        attempt: Option<AttemptId>,
        now: Seconds,
    ) -> Option<Seconds> {
        let demand = self.workload.demand(task);
        self.costs.source(&demand.needs).filter(|source| !matches!(source, CostSource::Others))?;
        let capacity = self.pool.get(host)?;
        let belief = self.costs.belief(&[demand]);
        let margin = belief.spread.hypot(belief.doubt).exp();
        let expected = self.costs.idle_time(demand, host, capacity);
        let Some(attempt) = attempt.and_then(|id| self.attempts.get(&id)) else {
            return Some(capacity.launch + capacity.time_for(expected * margin));
        };
        // A task that has outrun its cost may go on for as long again.
        let done = self.done_by(attempt, now);
        let overdue = if done > expected { done } else { Seconds::ZERO };
        let left = (self.outlook(attempt, capacity, now).1 * margin).max(overdue);
        Some(capacity.time_for(left) + self.stall(attempt, now))
    }

    /// How long the task would take there, if its cost has a scale.
    pub fn known_time(&self, task: TaskId, host: HostId) -> Option<Seconds> {
        self.costs.source(&self.workload.demand(task).needs)?;
        Some(self.planning_input().run(task, host)?.idle)
    }
}
