//! The last few tasks of each slot decide the makespan, so they are planned again whenever a slot is free.
//!
//! A running task that would end after all others joins that plan, as a copy or as a restart.

use gleaner_model::{Seconds, TaskId};

use super::Engine;
use super::lane::Slot;
use super::layout::{Item, Layout};
use super::packing::{Packing, Shelf};

/// The endgame begins with this many unfinished tasks to a slot.
const TASKS_A_SLOT: usize = 8;
pub(super) const MOST_COPIES_PLANNED: usize = 6;

impl Engine {
    /// Whether slots may run out of work before long.
    pub(super) fn is_near_the_end(&self) -> bool {
        self.has_few_left()
            || self.workload.has_dependencies()
            || !self.timetable.entries.is_empty()
            || self.attention.has_seen_leisure
    }

    pub(super) fn has_few_left(&self) -> bool {
        self.tally.left <= TASKS_A_SLOT * self.attention.slots
    }

    /// Returns whether the lanes now hold such a plan.
    pub(super) fn plan_endgame(&mut self, now: Seconds) -> bool {
        if self.attention.is_endgame_planned {
            self.lanes.iter_mut().flatten().for_each(|lane| lane.is_promised = false);
        }
        let steps =
            (self.tally.left.saturating_sub(self.contenders.len()) + 2 * MOST_COPIES_PLANNED) * self.attention.slots;
        let is_full = || self.seats().all(|(seat, lane)| lane.running.is_some() || self.is_spared(seat.host));
        let has_waits =
            || self.workload.has_dependencies() || self.do_files_take_time() || self.workload.matches.is_rationed();
        if !self.has_few_left() || has_waits() || is_full() || !self.attention.affords(steps) {
            return false;
        }
        let seats: Vec<Slot> = self.seats().map(|(seat, _)| seat).filter(|seat| !self.is_spared(seat.host)).collect();
        let waiting: Vec<TaskId> = seats.iter().flat_map(|&seat| self.lane(seat).waiting()).collect();
        let is_known = |&task: &TaskId| self.costs.source(&self.workload.demand(task).needs).is_some();
        if !waiting.iter().all(is_known) {
            return false;
        }
        let Some(layout) = self.lay_out(&seats, &waiting, now) else { return false };
        let Some(packing) = self.pack(&layout, &seats, now) else { return false };
        waiting.iter().for_each(|&task| _ = self.unseat(task));
        let mut restarts = Vec::new();
        for (seat, Shelf { mut tasks, .. }) in seats.into_iter().zip(packing.0) {
            tasks.sort_unstable();
            for (position, rank) in tasks.into_iter().enumerate() {
                let Item { task, straggler, .. } = layout.items[rank];
                if straggler.is_none() {
                    self.tasks[task.index()].rank = rank as u32;
                    self.enqueue(task, seat);
                } else if position > 0 || self.lane(seat).running.is_some() {
                    self.attention.copies_planned.push(task);
                } else if self.may_copy(task) {
                    self.lanes[seat.host.index()][seat.slot as usize].is_promised = true;
                    self.copies.push((task, seat.host));
                } else {
                    restarts.push((task, seat));
                }
            }
        }
        for (task, seat) in restarts {
            self.restart_if_sooner(task, seat, now);
        }
        true
    }

    /// The best of the plans with no copy, with one, with two and so on. `None` if some task fits nowhere.
    fn pack(&self, layout: &Layout, seats: &[Slot], now: Seconds) -> Option<Packing> {
        let Layout { items, times, empty, ends } = layout;
        let with_copies =
            |count| (0..items.len()).filter(move |&item| items[item].straggler.is_none_or(|rank| rank < count));
        let priority = |item: Option<&Item>| item.map(|item| self.workload.demand(item.task).needs.priority);
        // Longest first leaves short tasks to even out surprises, but an old plan may have been searched for longer.
        let improved = |mut old: Packing, copies: usize| {
            let mut new = empty.clone();
            with_copies(copies).for_each(|item| new.add(item, times));
            if priority(items.first()) != priority(items.last()) {
                return new;
            }
            old.even_out(times);
            new.even_out(times);
            if new.end() <= old.end() { new } else { old }
        };
        let mut packing = empty.clone();
        for item in with_copies(0) {
            let seat = self.tasks[items[item].task.index()].seat.and_then(|seat| seats.binary_search(&seat).ok());
            match seat.filter(|&shelf| times.of(item, empty.0[shelf].host).is_finite()) {
                Some(shelf) => packing.put(item, shelf, times),
                None => packing.add(item, times),
            }
        }
        packing = Some(improved(packing, 0)).filter(|packing| packing.end().is_finite())?;

        let running_end = |copied: usize| ends.get(copied).map_or(0.0, |(end, _)| end.0);
        let (mut best, mut waste) = ((packing.end().max(running_end(0)), packing.clone()), 0.0);
        for copied in 0..MOST_COPIES_PLANNED {
            let copy = items.iter().position(|item| item.straggler == Some(copied));
            let Some(copy) = copy.filter(|_| running_end(copied) > packing.end()) else { break };
            packing.add(copy, times);
            packing = improved(packing, copied + 1);
            // An attempt that is copied runs on beside its copy, and one that is restarted does not.
            let task = items[copy].task;
            let beside = if self.may_copy(task) { Seconds(packing.end()) } else { Seconds::ZERO };
            waste += self.price_of_copy(task, beside, now).0;
            let end = packing.end().max(running_end(copied + 1)) + waste;
            if end < best.0 {
                best = (end, packing.clone());
            }
        }
        Some(best.1)
    }
}
