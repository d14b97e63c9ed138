//! The order in which tasks may be placed, and in which they had best be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{Frontier, TaskId, Work, Workload, scatter};

use super::PlanningInput;

/// Fewer tasks keep their order, as they are over before much is learned.
const SPREAD_FROM: usize = 10;

/// By task: the highest among the task and all that wait for it.
pub(super) fn priorities(workload: &Workload) -> Vec<i32> {
    workload.backwards(|task, later| workload.demand(task).needs.priority.max(later.unwrap_or(i32::MIN)))
}

/// Each task comes after those that it waits for. Among those that are ready: higher priority first,
/// then those that take GPUs or counted resources, then those with fewer hosts to choose from, then those at the head
/// of the longest chain of work. Equals are spread over their parameters, so that the first to finish tell most about the rest.
pub(super) fn placing_order(situation: &PlanningInput) -> Vec<TaskId> {
    let (workload, priorities) = (situation.workload, priorities(situation.workload));
    let chains: Vec<Work> =
        workload.backwards(|task, later| situation.costs.work(workload.demand(task)) + later.unwrap_or_default());
    let turn = |task| if workload.len() >= SPREAD_FROM { scatter(workload.demand(task).point) } else { 0 };
    let offers = &workload.matches.offers;
    let suitors = |wish| offers.iter().filter(|offer| offer.ranks.get(wish).is_some_and(Option::is_some)).count();
    let suitors = Vec::from_iter((0..workload.matches.wishes.len()).map(suitors));
    let key = |task: TaskId| {
        let needs = &workload.demand(task).needs;
        let (priority, chain) = (priorities[task.index()], chains[task.index()]);
        let choices = needs.hosts.as_ref().map_or(u32::MAX, |hosts| hosts.len() as u32);
        let choices = needs.wish.map_or(choices, |wish| choices.min(suitors[wish.index()] as u32));
        (priority, workload.is_rationed(task), Reverse(choices), needs.cpus, chain, Reverse(turn(task)), Reverse(task))
    };

    if !workload.has_dependencies() {
        // Far quicker than a heap, which misses the cache at every step.
        let mut keys = Vec::from_iter(workload.tasks().map(key));
        keys.sort_unstable();
        return keys.iter().rev().map(|&(.., Reverse(task))| task).collect();
    }
    let (mut frontier, ready) = Frontier::new(workload);
    let mut ready: BinaryHeap<_> = ready.into_iter().map(key).collect();
    let mut order = Vec::with_capacity(workload.len());
    while let Some((.., Reverse(task))) = ready.pop() {
        order.push(task);
        ready.extend(frontier.pass(task).into_iter().map(key));
    }
    order
}
