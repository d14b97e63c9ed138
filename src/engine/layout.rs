//! The endgame in numbers: what is to be packed, when each slot is free, and how long everything would take.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Engine;
use super::attempt::Estimate;
use super::endgame::MOST_COPIES_PLANNED;
use super::lane::Seat;
use super::packing::{Packing, Shelf, Times};
use crate::domain::{HostId, Seconds, Speed, TaskId, Work};
use crate::predict::Capacity;

/// A long task on an unpredictable host has more time to be caught by an owner, and more to lose. One
/// that fills the time left is charged this share of the host's spread on top.
const EXPOSURE: f64 = 0.5;

/// A waiting task, or a copy of a running one.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) task: TaskId,
    overrun: f64,
    /// For a copy, the position of its task in `ends`.
    pub(super) straggler: Option<usize>,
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
    pub(super) fn lay_out(&self, seats: &[Seat], waiting: &[TaskId], now: Seconds) -> Option<Layout> {
        let ends = self.running_ends(0.0, now);
        let stragglers = ends.iter().take(MOST_COPIES_PLANNED).take_while(|(_, task)| self.may_copy(*task));
        let copies = stragglers.enumerate().map(|(rank, &(_, task))| Item {
            task,
            overrun: self.overrun(task, now),
            straggler: Some(rank),
        });
        let mut items =
            Vec::from_iter(waiting.iter().map(|&task| Item { task, overrun: 1.0, straggler: None }).chain(copies));
        items.sort_by_cached_key(|item| {
            let demand = self.workload.demand(item.task);
            (
                Reverse((demand.needs.priority, self.costs.work(demand) * item.overrun)),
                self.tasks[item.task.index()].rank,
            )
        });

        let mut hosts: Vec<HostId> = seats.iter().map(|seat| seat.host).collect();
        hosts.dedup();
        // A copy that loses is cancelled when the winner ends.
        let winners = BTreeMap::from_iter(ends.iter().map(|&(end, task)| (task, end)));
        let shelf = |&seat: &Seat| {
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
    fn time_to_drain(&self, seats: &[Seat], empty: &Packing, items: &[Item]) -> Seconds {
        let work = |item: &Item| self.costs.work(self.workload.demand(item.task));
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
        for (column, &host) in hosts.iter().enumerate() {
            let capacity = self.pool.get(host)?;
            let pace = |met: Capacity| {
                let idle = horizon * (1.0 - met.over(horizon).queue.utilization());
                let estimate = Estimate::of(idle, 0.0, &met);
                (estimate.cautious(caution) / idle, EXPOSURE * estimate.law().spread)
            };
            let (mut if_bound, mut if_free) = (None, None);
            for (row, item) in items.iter().enumerate() {
                let is_there =
                    || item.straggler.is_some() && self.contenders_of(item.task).any(|attempt| attempt.host == host);
                let Some(run) = self.may_run(item.task, host).filter(|_| !self.shuns(item.task, host) && !is_there())
                else {
                    continue;
                };
                let known = if self.workload.demand(item.task).needs.may_copy { &mut if_free } else { &mut if_bound };
                let (stretch, exposure) =
                    *known.get_or_insert_with(|| pace(self.as_met(item.task, capacity, run.idle)));
                let waiting = self.costs.waiting(&self.workload.demand(item.task).needs, capacity);
                let computing = run.idle * (item.overrun * (1.0 - waiting) * stretch);
                let time = capacity.launch
                    + run.idle * (item.overrun * waiting)
                    + computing * (1.0 + exposure * (computing / horizon));
                cells[row * hosts.len() + column] = (run.width == 1).then_some(time.0)?;
            }
        }
        Some(Times { hosts: hosts.len(), cells })
    }
}
