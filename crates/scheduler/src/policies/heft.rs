//! Heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002).

use std::cmp::Reverse;

use super::graph::{self, Lister, Recipe};
use super::{ExecutionMode, Policy};

pub(super) const POLICY: Policy = Policy {
    name: "heft",
    summary: "a fixed plan that places next the task with the longest way ahead of it, where it ends first",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| Ok(graph::plan(situation, effort, recipe)),
};

pub(super) fn recipe(lister: &Lister) -> Recipe {
    let mut order = lister.order();
    order.sort_by_key(|task| Reverse(lister.weights.levels[task.index()]));
    Recipe::in_order(&order)
}
