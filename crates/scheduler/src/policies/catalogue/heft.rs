//! Heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002).

use std::cmp::Reverse;

use crate::policies::graph::{self, ListScheduler, PriorityList};
use crate::policies::{ExecutionMode, Policy};

pub(super) const POLICY: Policy = Policy {
    name: "heft",
    summary: "a fixed plan that places next the task with the longest way ahead of it, where it ends first",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(graph::plan(input, budget, priority_list)),
};

/// Tasks by falling upward rank.
pub(crate) fn priority_list(scheduler: &ListScheduler) -> PriorityList {
    let mut order = scheduler.order();
    order.sort_by_key(|task| Reverse(scheduler.weights().levels[task.index()]));
    PriorityList::in_order(&order)
}
