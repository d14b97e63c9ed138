//! The order in which tasks may be placed, and in which they had best be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Situation;
use crate::domain::{TaskId, Work, Workload, scatter};

/// Fewer tasks keep their order, as they are over before much is learned.
const SPREAD_FROM: usize = 10;

/// Tells which tasks are ready: those that wait for none that is still to be placed.
pub(super) struct Frontier<'a> {
    workload: &'a Workload,
    waits: Vec<u32>,
}

impl<'a> Frontier<'a> {
    /// With the tasks that are ready at first.
    pub(super) fn new(workload: &'a Workload) -> (Self, Vec<TaskId>) {
        let waits: Vec<u32> = workload.tasks().map(|task| workload.before(task).len() as u32).collect();
        let ready = workload.tasks().filter(|task| waits[task.index()] == 0).collect();
        (Self { workload, waits }, ready)
    }

    /// The tasks that waited only for this one.
    pub(super) fn pass(&mut self, task: TaskId) -> Vec<TaskId> {
        let is_freed = |later: &TaskId| {
            self.waits[later.index()] -= 1;
            self.waits[later.index()] == 0
        };
        self.workload.after(task).iter().copied().filter(is_freed).collect()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Urgency {
    /// The highest among the task and all that wait for it.
    pub(super) priority: i32,
    /// The longest chain of work that starts with it.
    chain: Work,
}

/// By task.
pub(super) fn urgencies(situation: &Situation) -> Vec<Urgency> {
    let workload = situation.workload;
    let mut urgencies = vec![Urgency::default(); workload.len()];
    for task in workload.in_order().into_iter().rev() {
        let demand = workload.demand(task);
        let later = workload.after(task).iter().map(|later| urgencies[later.index()]);
        urgencies[task.index()] = Urgency {
            priority: later.clone().map(|later| later.priority).fold(demand.needs.priority, i32::max),
            chain: situation.costs.work(demand) + later.map(|later| later.chain).max().unwrap_or_default(),
        };
    }
    urgencies
}

/// Each task comes after those that it waits for. Among those that are ready: higher priority first,
/// then those with fewer hosts to choose from, then those at the head of the longest chain of work. Equals are
/// spread over their parameters, so that the first to finish tell most about the rest.
pub(super) fn placing_order(situation: &Situation) -> Vec<TaskId> {
    let (workload, urgencies) = (situation.workload, urgencies(situation));
    let turn = |task| if workload.len() >= SPREAD_FROM { scatter(workload.demand(task).point) } else { 0 };
    let key = |task: TaskId| {
        let needs = &workload.demand(task).needs;
        let Urgency { priority, chain } = urgencies[task.index()];
        let choices = needs.hosts.as_ref().map_or(u32::MAX, |hosts| hosts.len() as u32);
        (priority, Reverse(choices), needs.cpus, chain, Reverse(turn(task)), Reverse(task))
    };

    let (mut frontier, ready) = Frontier::new(workload);
    let mut ready: BinaryHeap<_> = ready.into_iter().map(key).collect();
    let mut order = Vec::with_capacity(workload.len());
    while let Some((.., Reverse(task))) = ready.pop() {
        order.push(task);
        ready.extend(frontier.pass(task).into_iter().map(key));
    }
    order
}
