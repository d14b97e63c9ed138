//! The order in which tasks may be placed, and in which they had best be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{Frontier, TaskId, Work, Workload, scatter};

use crate::policies::PlanningInput;

/// Fewer tasks keep their order, as they are over before much is learned.
const SPREAD_FROM: usize = 10;

/// Each task's effective priority: the highest among its own and those of all tasks that wait for it.
pub(crate) fn priorities(workload: &Workload) -> Vec<i32> {
    workload.backwards(|task, later| workload.demand(task).needs.priority.max(later.unwrap_or(i32::MIN)))
}

/// The order in which to place tasks. Each comes after those that it waits for. Among those that are ready: higher
/// priority first, then those that take GPUs or counted resources, then those with fewer hosts to choose from, then
/// those at the head of the longest chain of work. Equals are spread over their parameters, so that the first to finish
/// tell most about the rest.
pub(crate) fn placing_order(input: &PlanningInput) -> Vec<TaskId> {
    let workload = input.workload;
    let priorities = priorities(input.workload);
    let chains: Vec<Work> =
        workload.backwards(|task, later| input.costs.work(workload.demand(task)) + later.unwrap_or_default());
    let turn = |task| if workload.len() >= SPREAD_FROM { scatter(workload.demand(task).point) } else { 0 };
    let offers = &workload.matches.hosts;
    let matching_hosts =
        |requirements| offers.iter().filter(|offer| offer.ranks.get(requirements).is_some_and(Option::is_some)).count();
    let matching_hosts = Vec::from_iter((0..workload.matches.requirements.len()).map(matching_hosts));
    let key = |task: TaskId| {
        let needs = &workload.demand(task).needs;
        let priority = priorities[task.index()];
        let chain = chains[task.index()];
        let choices = needs.hosts.as_ref().map_or(u32::MAX, |hosts| hosts.len() as u32);
        let choices =
            needs.requirements.map_or(choices, |requirements| choices.min(matching_hosts[requirements.index()] as u32));
        (
            priority,
            workload.uses_consumables(task),
            Reverse(choices),
            needs.cpus,
            chain,
            Reverse(turn(task)),
            Reverse(task),
        )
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
