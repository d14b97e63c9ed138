//! Modified critical path (Wu and Gajski, 1990), with ties settled by the most urgent successor alone.

use std::cmp::Reverse;

use gleaner_model::Seconds;

use crate::policies::graph::{self, ListScheduler, PriorityList};
use crate::policies::{ExecutionMode, Policy};

pub(super) const POLICY: Policy = Policy {
    name: "mcp",
    summary: "a fixed plan that places next the task that must start soonest, where it starts first",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(graph::plan(input, budget, priority_list)),
};

/// Tasks by their latest possible start. That is the critical path less the task's level, so the highest level is the
/// most urgent.
pub(crate) fn priority_list(scheduler: &ListScheduler) -> PriorityList {
    let urgencies = scheduler.workload().backwards(|task, later: Option<(Seconds, Seconds)>| {
        (scheduler.weights().levels[task.index()], later.unwrap_or_default().0)
    });
    let mut order = scheduler.order();
    order.sort_by_key(|task| Reverse(urgencies[task.index()]));
    let mut list = PriorityList::in_order(&order);
    list.is_eager = true;
    list
}
