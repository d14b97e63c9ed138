//! The endgame in numbers: what is to be packed, when each slot is free, and how long everything would take.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, Needs, Seconds, Speed, TaskId, Work};

use super::deadline::Risk;
use super::packing::{Packing, Shelf, Times};
use super::restarts::restartable;
use super::speculation::may_copy;
use crate::engine::schedule::{Estimate, Length, Schedule, Slot};

/// At most so many running tasks join the endgame's plan.
pub(super) const MOST_STRAGGLERS: usize = 6;
/// A long task on an unpredictable host has more time to be caught by an owner, and more to lose. A task that fills the
/// time left is charged this share of the host's spread on top.
const EXPOSURE: f64 = 0.5;
const KINDS_REMEMBERED: usize = 8;
/// A task that is said to cost nothing may still have a time on some host.
const LEAST_WORK: Work = Work(1e-9);

/// A waiting task, or a copy or restart of a running one.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) task: TaskId,
    work: Work,
    /// For a copy or a restart, the position of its task in [`Layout::ends`].
    pub(super) straggler: Option<usize>,
}

/// The seconds that tasks of one kind take on one host. `waiting` and `computing` are for a unit of work.
struct HostRates {
    width: u32,
    launch: f64,
    waiting: f64,
    computing: f64,
    exposure: f64,
}

pub(super) struct Layout {
    /// The items with the highest priority first, and then the longest.
    pub(super) items: Vec<Item>,
    pub(super) times: Times,
    /// A packing with a shelf for each slot, and no item yet.
    pub(super) empty: Packing,
    /// Each running task with its end, latest first.
    pub(super) ends: Vec<(Seconds, TaskId)>,
}

impl Layout {
    /// `None` if some task needs several slots.
    pub(super) fn new(
        schedule: &Schedule,
        slots: &[Slot],
        waiting: &[TaskId],
        risk: Risk,
        now: Seconds,
    ) -> Option<Self> {
        let ends = schedule.running_ends(0.0, now);
        let may_run_again = |task| may_copy(schedule, task) || restartable(schedule, task).is_some();
        let stragglers = ends.iter().take(MOST_STRAGGLERS).take_while(|(_, task)| may_run_again(*task));
        let work = |task| schedule.costs.work(schedule.workload.demand(task)).max(LEAST_WORK);
        let mut items = Vec::from_iter(waiting.iter().map(|&task| Item { task, work: work(task), straggler: None }));
        for (position, &(_, task)) in stragglers.enumerate() {
            items.push(Item {
                task,
                work: work(task) * schedule.overrun(Length::Mean, task, now),
                straggler: Some(position),
            });
        }
        items.sort_by_key(|it| (Reverse((schedule.needs(it.task).priority, it.work)), schedule.queues.rank(it.task)));

        let mut hosts = Vec::from_iter(slots.iter().map(|slot| slot.host));
        hosts.dedup();
        // A copy that loses is cancelled when the winner ends.
        let task_ends = BTreeMap::from_iter(ends.iter().map(|&(end, task)| (task, end)));
        let shelf = |&slot: &Slot| {
            let attempt = schedule.slots.get(slot).attempt.and_then(|id| schedule.attempts.get(id));
            let task_end =
                attempt.filter(|attempt| !attempt.is_cancelled).and_then(|attempt| task_ends.get(&attempt.task));
            let end = task_end.copied().unwrap_or_else(|| schedule.free_after(slot, now));
            Shelf { host: hosts.partition_point(|&host| host < slot.host), end: end.0, tasks: Vec::new() }
        };
        let empty = Packing(slots.iter().map(shelf).collect());
        let times = times(schedule, &items, &hosts, time_to_drain(schedule, slots, &empty, &items), risk.caution)?;
        Some(Self { items, times, empty, ends })
    }
}

/// About when the pool will be through.
fn time_to_drain(schedule: &Schedule, slots: &[Slot], empty: &Packing, items: &[Item]) -> Seconds {
    let waiting: Work = items.iter().filter(|item| item.straggler.is_none()).map(|item| item.work).sum();
    let longest = items.first().map(|item| item.work).unwrap_or_default();
    let mut free_after = Vec::from_iter(empty.0.iter().map(|shelf| shelf.end));
    let (_, &mut median, _) = free_after.select_nth_unstable_by(slots.len() / 2, f64::total_cmp);
    let hosts = slots.iter().filter_map(|slot| schedule.hosts.capacity(slot.host));
    let rate: Speed = hosts.map(|host| host.speed * host.spare_soon()).sum();
    (Seconds(median) + waiting.max(longest * slots.len() as f64) / rate).max(Seconds(1e-3))
}

/// Each item's time on each host, if hosts keep one pace until `horizon`. `None` if some task needs several slots.
fn times(schedule: &Schedule, items: &[Item], hosts: &[HostId], horizon: Seconds, caution: f64) -> Option<Times> {
    let mut cells = vec![f64::INFINITY; items.len() * hosts.len()];
    // Tasks with the same needs differ only in work, so each host's rates are worked out once for them all.
    let mut kinds: Vec<(&Arc<Needs>, Vec<Option<HostRates>>)> = Vec::new();
    for (item, row) in items.iter().zip(cells.chunks_mut(hosts.len())) {
        let needs = &schedule.workload.demand(item.task).needs;
        let is_known = |(known, _): &(&Arc<Needs>, _)| Arc::ptr_eq(known, needs) && needs.host_costs.is_empty();
        let kind = kinds.iter().rposition(is_known).unwrap_or_else(|| {
            kinds.truncate(KINDS_REMEMBERED);
            let rates = hosts.iter().map(|&host| HostRates::new(schedule, item.task, host, horizon, caution));
            kinds.push((needs, rates.collect()));
            kinds.len() - 1
        });
        let is_particular = item.straggler.is_some() || schedule.has_met_trouble(item.task);
        for ((cell, &host), rates) in row.iter_mut().zip(hosts).zip(&kinds[kind].1) {
            let Some(rates) = rates.as_ref().filter(|_| !is_particular || is_welcome(schedule, item.task, host)) else {
                continue;
            };
            if rates.width != 1 {
                return None;
            }
            let computing = rates.computing * item.work.0;
            *cell = rates.launch + rates.waiting * item.work.0 + computing * (1.0 + rates.exposure * computing);
        }
    }
    Some(Times { hosts: hosts.len(), cells })
}

fn is_welcome(schedule: &Schedule, task: TaskId, host: HostId) -> bool {
    schedule.can_run(task, host) && !schedule.avoids(task, host) && !schedule.attempts.has_contender_on(task, host)
}

impl HostRates {
    /// `None` if the task does not fit the host.
    fn new(schedule: &Schedule, task: TaskId, host: HostId, horizon: Seconds, caution: f64) -> Option<Self> {
        let run = schedule.planning_input().run(task, host)?;
        let capacity = schedule.hosts.capacity(host)?;
        let demand = schedule.workload.demand(task);
        let met = schedule.capacity_for(task, capacity, run.idle);
        let idle = horizon * (1.0 - met.over(horizon).queue.utilization());
        let estimate = Estimate::of(idle, 0.0, &met);
        let waiting = schedule.costs.waiting(&demand.needs, capacity);
        let for_work = run.idle.0 / schedule.costs.work(demand).max(LEAST_WORK).0;
        Some(Self {
            width: run.width,
            launch: capacity.launch.0,
            waiting: for_work * waiting,
            computing: for_work * (1.0 - waiting) * (estimate.cautious(caution) / idle),
            exposure: EXPOSURE * estimate.law().spread / horizon.0,
        })
    }
}
