//! The order in which tasks are placed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Situation;
use crate::domain::{TaskId, Work};

/// Each task comes after those that it waits for. Among those that are ready: higher priority first,
/// then those with fewer hosts to choose from, then those at the head of the longest chain of work.
pub(super) fn placing_order(situation: &Situation) -> Vec<TaskId> {
    let workload = situation.workload;
    let mut urgency = vec![(0, Work(0.0)); workload.len()];
    for task in workload.in_order().into_iter().rev() {
        let demand = workload.demand(task);
        let later = workload.after(task).iter().map(|later| urgency[later.index()]);
        let priority = later.clone().map(|(priority, _)| priority).fold(demand.needs.priority, i32::max);
        urgency[task.index()] =
            (priority, situation.costs.work(demand) + later.map(|(_, chain)| chain).max().unwrap_or_default());
    }
    let key = |task: TaskId| {
        let needs = &workload.demand(task).needs;
        let (priority, chain) = urgency[task.index()];
        let choices = needs.hosts.as_ref().map_or(u32::MAX, |hosts| hosts.len() as u32);
        (priority, Reverse(choices), needs.cpus, chain, Reverse(task))
    };

    let mut waits: Vec<u32> = workload.tasks().map(|task| workload.before(task).len() as u32).collect();
    let mut ready: BinaryHeap<_> = workload.tasks().filter(|task| waits[task.index()] == 0).map(key).collect();
    let mut order = Vec::with_capacity(workload.len());
    while let Some((.., Reverse(task))) = ready.pop() {
        order.push(task);
        for &later in workload.after(task) {
            waits[later.index()] -= 1;
            if waits[later.index()] == 0 {
                ready.push(key(later));
            }
        }
    }
    order
}
