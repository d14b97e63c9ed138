//! The last few tasks of each slot decide the makespan, so they are planned again whenever a slot is free.
//!
//! A running task that would end after all others joins that plan, as a copy.

use std::cmp::Reverse;

use super::attempt::Estimate;
use super::lane::Seat;
use super::packing::{Packing, Shelf, Times};
use super::{Engine, tune};
use crate::domain::{HostId, Seconds, TaskId, Work};

/// The endgame begins with this many unfinished tasks to a slot.
const TASKS_A_SLOT: usize = 8;
const MOST_COPIES_PLANNED: usize = 6;

/// What is to be packed: a waiting task, or a copy of a running one.
#[derive(Clone, Copy)]
struct Item {
    task: TaskId,
    overrun: f64,
    /// For a copy, the position of its task among those that end last.
    straggler: Option<usize>,
}

impl Engine {
    /// Whether slots may run out of work before long.
    pub(super) fn is_near_the_end(&self) -> bool {
        self.tally.left <= TASKS_A_SLOT * self.attention.slots
            || self.workload.has_dependencies()
            || self.attention.has_seen_leisure
    }

    /// Returns whether the lanes now hold such a plan.
    pub(super) fn plan_endgame(&mut self, now: Seconds) -> bool {
        self.lanes
            .iter_mut()
            .filter(|_| self.attention.is_endgame_planned)
            .flatten()
            .for_each(|lane| lane.is_promised = false);
        if self.tally.left > TASKS_A_SLOT * self.attention.slots || self.workload.has_dependencies() {
            return false;
        }
        let seats: Vec<Seat> = self.seats().map(|(seat, _)| seat).filter(|seat| !self.is_spared(seat.host)).collect();
        let waiting: Vec<TaskId> = seats.iter().flat_map(|&seat| self.lane(seat).waiting()).collect();
        let is_known = |&task: &TaskId| self.costs.source(&self.workload.demand(task).needs).is_some();
        if seats.iter().all(|&seat| self.lane(seat).running.is_some())
            || !waiting.iter().all(is_known)
            || !self.attention.affords((waiting.len() + MOST_COPIES_PLANNED) * seats.len())
        {
            return false;
        }
        let Some((items, packing)) = self.pack(&seats, &waiting, now) else { return false };
        waiting.iter().for_each(|&task| _ = self.unseat(task));
        for (seat, Shelf { mut tasks, .. }) in seats.into_iter().zip(packing.0) {
            tasks.sort_unstable();
            for (position, (rank, Item { task, straggler, .. })) in
                tasks.into_iter().map(|rank| (rank, items[rank])).enumerate()
            {
                if straggler.is_none() {
                    self.tasks[task.index()].rank = rank as u32;
                    self.enqueue(task, seat);
                } else if position == 0 && self.lane(seat).running.is_none() {
                    self.lanes[seat.host.index()][seat.slot as usize].is_promised = true;
                    self.copies.push((task, seat.host));
                } else {
                    self.attention.copies_planned.push(task);
                }
            }
        }
        true
    }

    /// `None` if some task needs several slots.
    fn pack(&self, seats: &[Seat], waiting: &[TaskId], now: Seconds) -> Option<(Vec<Item>, Packing)> {
        let caution = self.caution(now);
        let ends = self.running_ends(tune("RUN", 1.0) * caution, now);
        let stragglers = ends.iter().take(MOST_COPIES_PLANNED).take_while(|(_, task)| self.may_copy(*task));
        let copies = stragglers.enumerate().map(|(rank, &(_, task))| Item {
            task,
            overrun: self.overrun(task, now),
            straggler: Some(rank),
        });
        let mut items: Vec<Item> =
            waiting.iter().map(|&task| Item { task, overrun: 1.0, straggler: None }).chain(copies).collect();
        items.sort_by_cached_key(|item| {
            let demand = self.workload.demand(item.task);
            (
                Reverse((demand.needs.priority, self.costs.work(demand) * item.overrun)),
                self.tasks[item.task.index()].rank,
            )
        });

        let mut hosts: Vec<HostId> = seats.iter().map(|seat| seat.host).collect();
        hosts.dedup();
        let shelf = |&seat: &Seat| {
            let lane = self.lane(seat);
            // A copy that loses is cancelled when the winner ends.
            let winner =
                lane.running.and_then(|id| ends.iter().find(|(_, task)| self.contenders.contains(&(*task, id))));
            let end = winner.map_or_else(|| self.free_after(lane, now).mean, |(end, _)| *end).0;
            Shelf { host: hosts.partition_point(|&host| host < seat.host), end, tasks: Vec::new() }
        };
        let empty = Packing(seats.iter().map(shelf).collect());
        let times = self.times(&items, &hosts, self.time_to_drain(seats, &empty, waiting), caution)?;

        let with_copies = |count: usize| {
            (0..items.len()).filter(|&item| items[item].straggler.is_none_or(|rank| rank < count)).collect::<Vec<_>>()
        };
        let afresh = |count: usize| {
            let mut packing = empty.clone();
            with_copies(count).into_iter().for_each(|item| packing.add(item, &times));
            packing
        };
        let better = |mut packings: [Packing; 2]| {
            packings.iter_mut().for_each(|packing| packing.even_out(&times, 2 * seats.len()));
            let [kept, new] = packings;
            if new.end() <= kept.end() * tune("FRESH", 1.0) { new } else { kept }
        };
        let mut kept = empty.clone();
        for item in with_copies(0) {
            let seat = self.tasks[items[item].task.index()].seat.and_then(|seat| seats.binary_search(&seat).ok());
            match seat.filter(|&shelf| times.of(item, empty.0[shelf].host).is_finite()) {
                Some(shelf) => kept.put(item, shelf, &times),
                None => kept.add(item, &times),
            }
        }
        let mut packing = better([kept, afresh(0)]);
        packing.shake(&times, tune("SHAKES", 0.0) as u32);

        let running_end = |copied: usize| ends.get(copied).map_or(0.0, |(end, _)| end.0);
        let (mut best, mut waste) = ((packing.end().max(running_end(0)), packing.clone()), 0.0);
        for copied in 1..=MOST_COPIES_PLANNED {
            let copy = items.iter().position(|item| item.straggler == Some(copied - 1));
            let Some(copy) = copy.filter(|_| running_end(copied - 1) > packing.end()) else { break };
            packing.add(copy, &times);
            packing = better([packing, afresh(copied)]);
            packing.shake(&times, tune("SHAKES", 0.0) as u32);
            waste += self.price_of_copy(items[copy].task, Seconds(packing.end()), now).0;
            let end = packing.end().max(running_end(copied)) + waste;
            if end < best.0 {
                best = (end, packing.clone());
            }
        }
        best.0.is_finite().then_some((items, best.1))
    }

    /// When the pool would be through if the waiting work could be divided at will.
    fn time_to_drain(&self, seats: &[Seat], empty: &Packing, waiting: &[TaskId]) -> Seconds {
        let work: Work = waiting.iter().map(|&task| self.costs.work(self.workload.demand(task))).sum();
        let mut frees: Vec<f64> = empty.0.iter().map(|shelf| shelf.end).collect();
        let (_, &mut typical, _) = frees.select_nth_unstable_by(seats.len() / 2, f64::total_cmp);
        let rate: f64 =
            seats.iter().filter_map(|seat| self.pool.get(seat.host)).map(|host| host.speed.0 * host.spare_soon()).sum();
        let each =
            self.costs.work(self.workload.demand(waiting.first().copied().unwrap_or_default())).0 * seats.len() as f64;
        Seconds(typical + work.0.max(if waiting.is_empty() { 0.0 } else { each }) / rate)
    }

    /// Each host is taken to keep one pace until `horizon`.
    fn times(&self, items: &[Item], hosts: &[HostId], horizon: Seconds, caution: f64) -> Option<Times> {
        let mut cells = vec![f64::INFINITY; items.len() * hosts.len()];
        for (column, &host) in hosts.iter().enumerate() {
            let capacity = self.pool.get(host)?;
            let idle = (horizon * (1.0 - capacity.over(horizon).queue.utilization())).max(Seconds(1e-3));
            let estimate = Estimate::of(idle, 0.0, capacity);
            let (stretch, risk) = (estimate.cautious(caution) / idle, estimate.law().spread);
            let convex = tune("CONVEX", 0.0) * risk / horizon.0.max(1e-9);
            for (row, item) in items.iter().enumerate() {
                let is_there =
                    || item.straggler.is_some() && self.contenders_of(item.task).any(|attempt| attempt.host == host);
                let Some(run) =
                    self.may_run(item.task, host).filter(|_| !self.lacks_program(host, item.task) && !is_there())
                else {
                    continue;
                };
                let waiting = self.costs.waiting(&self.workload.demand(item.task).needs, capacity);
                let time = capacity.launch + run.idle * (item.overrun * (waiting + (1.0 - waiting) * stretch));
                cells[row * hosts.len() + column] = (run.width == 1).then_some(time.0 * (1.0 + convex * time.0))?;
            }
        }
        Some(Times { hosts: hosts.len(), cells })
    }
}
