//! The endgame in numbers: what is to be packed, when each slot is free, and how long everything would take.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, Needs, Seconds, Speed, TaskId, Work};

use super::Engine;
use super::attempt::Estimate;
use super::endgame::MOST_COPIES_PLANNED;
use super::lane::Slot;
use super::packing::{Packing, Shelf, Times};

/// A long task on an unpredictable host has more time to be caught by an owner, and more to lose. One
/// that fills the time left is charged this share of the host's spread on top.
const EXPOSURE: f64 = 0.5;
const KINDS_REMEMBERED: usize = 8;
/// A task that is said to cost nothing may still have a time on some host.
const LEAST_WORK: Work = Work(1e-9);

/// A waiting task, or a copy or restart of a running one.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) task: TaskId,
    work: Work,
    /// For a copy or a restart, the position of its task in `ends`.
    pub(super) straggler: Option<usize>,
}

/// What a host asks of some tasks, in seconds. `waiting` and `computing` are for a unit of work.
struct Terms {
    width: u32,
    launch: f64,
    waiting: f64,
    computing: f64,
    exposure: f64,
}

pub(super) struct Layout {
    /// Most urgent first, and then longest first.
    pub(super) items: Vec<Item>,
    pub(super) times: Times,
    /// A shelf for each seat.
    pub(super) empty: Packing,
    /// Each running task with its end, latest first.
    pub(super) ends: Vec<(Seconds, TaskId)>,
}

impl Engine {
    /// `None` if some task needs several slots.
    pub(super) fn lay_out(&self, seats: &[Slot], waiting: &[TaskId], now: Seconds) -> Option<Layout> {
        let ends = self.running_ends(0.0, now);
        let may_run_again = |task| self.may_copy(task) || self.restartable(task).is_some();
        let stragglers = ends.iter().take(MOST_COPIES_PLANNED).take_while(|(_, task)| may_run_again(*task));
        let work = |task| self.costs.work(self.workload.demand(task)).max(LEAST_WORK);
        let copies = stragglers.enumerate().map(|(rank, &(_, task))| Item {
            task,
            work: work(task) * self.overrun(task, now),
            straggler: Some(rank),
        });
        let mut items =
            Vec::from_iter(waiting.iter().map(|&task| Item { task, work: work(task), straggler: None }).chain(copies));
        items.sort_by_key(|item| {
            (Reverse((self.workload.demand(item.task).needs.priority, item.work)), self.tasks[item.task.index()].rank)
        });

        let mut hosts: Vec<HostId> = seats.iter().map(|seat| seat.host).collect();
        hosts.dedup();
        // A copy that loses is cancelled when the winner ends.
        let winners = BTreeMap::from_iter(ends.iter().map(|&(end, task)| (task, end)));
        let shelf = |&seat: &Slot| {
            let lane = self.lane(seat);
            let winner = lane
                .running
                .and_then(|id| winners.get(&self.attempts.get(&id).filter(|attempt| !attempt.is_cancelled)?.task));
            let end = winner.copied().unwrap_or_else(|| self.free_after(lane, now).mean).0;
            Shelf { host: hosts.partition_point(|&host| host < seat.host), end, tasks: Vec::new() }
        };
        let empty = Packing(seats.iter().map(shelf).collect());
        let times = self.times(&items, &hosts, self.time_to_drain(seats, &empty, &items), self.caution(now))?;
        Some(Layout { items, times, empty, ends })
    }

    /// About when the pool will be through.
    fn time_to_drain(&self, seats: &[Slot], empty: &Packing, items: &[Item]) -> Seconds {
        let work = |item: &Item| item.work;
        let waiting: Work = items.iter().filter(|item| item.straggler.is_none()).map(work).sum();
        let longest = items.first().map(work).unwrap_or_default();
        let mut frees: Vec<f64> = empty.0.iter().map(|shelf| shelf.end).collect();
        let (_, &mut typical, _) = frees.select_nth_unstable_by(seats.len() / 2, f64::total_cmp);
        let hosts = seats.iter().filter_map(|seat| self.pool.get(seat.host));
        let rate: Speed = hosts.map(|host| host.speed * host.spare_soon()).sum();
        (Seconds(typical) + waiting.max(longest * seats.len() as f64) / rate).max(Seconds(1e-3))
    }

    /// Each host is taken to keep one pace until `horizon`.
    fn times(&self, items: &[Item], hosts: &[HostId], horizon: Seconds, caution: f64) -> Option<Times> {
        let mut cells = vec![f64::INFINITY; items.len() * hosts.len()];
        // Tasks with the same needs differ only in work, so each host's terms are worked out once for them all.
        let mut terms: Vec<(&Arc<Needs>, Vec<Option<Terms>>)> = Vec::new();
        for (item, row) in items.iter().zip(cells.chunks_mut(hosts.len())) {
            let needs = &self.workload.demand(item.task).needs;
            let is_known = |(known, _): &(&Arc<Needs>, _)| Arc::ptr_eq(known, needs) && needs.host_costs.is_empty();
            let kind = terms.iter().rposition(is_known).unwrap_or_else(|| {
                terms.truncate(KINDS_REMEMBERED);
                terms.push((needs, hosts.iter().map(|&host| self.terms(item, host, horizon, caution)).collect()));
                terms.len() - 1
            });
            let is_particular = item.straggler.is_some() || self.has_met_trouble(item.task);
            for ((cell, &host), terms) in row.iter_mut().zip(hosts).zip(&terms[kind].1) {
                let Some(terms) = terms.as_ref().filter(|_| !is_particular || self.welcomes(item.task, host)) else {
                    continue;
                };
                let computing = terms.computing * item.work.0;
                *cell = (terms.width == 1).then_some(
                    terms.launch + terms.waiting * item.work.0 + computing * (1.0 + terms.exposure * computing),
                )?;
            }
        }
        Some(Times { hosts: hosts.len(), cells })
    }

    fn welcomes(&self, task: TaskId, host: HostId) -> bool {
        self.may_run(task, host).is_some()
            && !self.shuns(task, host)
            && self.contenders_of(task).all(|attempt| attempt.host != host)
    }

    fn terms(&self, item: &Item, host: HostId, horizon: Seconds, caution: f64) -> Option<Terms> {
        let (run, capacity, demand) =
            (self.planning_input().run(item.task, host)?, self.pool.get(host)?, self.workload.demand(item.task));
        let met = self.as_met(item.task, capacity, run.idle);
        let idle = horizon * (1.0 - met.over(horizon).queue.utilization());
        let (estimate, waiting) = (Estimate::of(idle, 0.0, &met), self.costs.waiting(&demand.needs, capacity));
        let for_work = run.idle.0 / self.costs.work(demand).max(LEAST_WORK).0;
        Some(Terms {
            width: run.width,
            launch: capacity.launch.0,
            waiting: for_work * waiting,
            computing: for_work * (1.0 - waiting) * (estimate.cautious(caution) / idle),
            exposure: EXPOSURE * estimate.law().spread / horizon.0,
        })
    }
}
