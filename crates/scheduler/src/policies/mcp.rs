//! Modified critical path (Wu and Gajski, 1990), with ties settled by the most urgent successor alone.

use std::cmp::Reverse;

use gleaner_model::Seconds;

use super::graph::{self, Lister, Recipe};
use super::{ExecutionMode, Policy};

pub(super) const POLICY: Policy = Policy {
    name: "mcp",
    summary: "a fixed plan that places next the task that must start soonest, where it starts first",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| Ok(graph::plan(situation, effort, recipe)),
};

/// A task's latest start is the critical path less its level, so the highest level is the most urgent.
pub(super) fn recipe(lister: &Lister) -> Recipe {
    let urgencies = lister.workload().backwards(|task, later: Option<(Seconds, Seconds)>| {
        (lister.weights.levels[task.index()], later.unwrap_or_default().0)
    });
    let mut order = lister.order();
    order.sort_by_key(|task| Reverse(urgencies[task.index()]));
    let mut recipe = Recipe::in_order(&order);
    recipe.is_eager = true;
    recipe
}
