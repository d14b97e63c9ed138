//! What the engine keeps of a plan beyond its order: its times, the slots that it books, and its duplicates.
//!
//! A plan in which tasks wait for each other or for files is followed by the clock. A slot is *booked* for a task that
//! is not ready yet, until that task is overdue.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gleaner_model::{Bar, HostId, Seconds, TaskId};

use super::Slot;

/// Something is on time within this share of the time planned until then, and this much more.
const LEEWAY_SHARE: f64 = 0.04;
const LEAST_LEEWAY: Seconds = Seconds(0.25);

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Timetable {
    /// The planned times of each task. Empty if the plan is only an order.
    times: Vec<PlannedTimes>,
    /// The order in which the policy placed the tasks, from which it can revise its plan.
    order: Vec<TaskId>,
    made: Seconds,
    end: Seconds,
    /// The booking for each rank.
    bookings: BTreeMap<u32, Booking>,
    bookings_by_slot: BTreeSet<(Slot, u32)>,
    bookings_by_expiry: BTreeSet<(Seconds, u32)>,
    /// The run has departed from this plan.
    is_off_plan: bool,
    /// The run has departed from some plan, or owners may make it.
    is_in_doubt: bool,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct PlannedTimes {
    pub start: Seconds,
    pub end: Seconds,
    /// The length of the longest chain of tasks that wait for this one.
    pub tail: Seconds,
}

#[derive(Clone, Debug)]
struct Booking {
    expiry: Seconds,
    host: HostId,
    slots: Range<u32>,
}

/// A task that the plan runs once more beside a reader. That attempt stands for a transfer, and settles nothing.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Duplicate {
    pub task: TaskId,
    pub rank: u32,
    pub slot: Slot,
}

/// The duplicates that have yet to start.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Duplicates {
    by_task: BTreeMap<(TaskId, u32), Slot>,
    by_slot: BTreeMap<(Slot, u32), TaskId>,
}

impl Timetable {
    /// A timetable with no bookings yet. With no `times`, the plan is only an order.
    pub fn new(times: Vec<PlannedTimes>, order: Vec<TaskId>, made: Seconds, end: Seconds, is_in_doubt: bool) -> Self {
        Self { times, order, made, end, is_in_doubt, ..Self::default() }
    }

    pub fn is_timed(&self) -> bool {
        !self.times.is_empty()
    }

    pub fn order(&self) -> &[TaskId] {
        &self.order
    }

    pub fn made(&self) -> Seconds {
        self.made
    }

    pub fn end(&self) -> Seconds {
        self.end
    }

    pub(crate) fn is_off_plan(&self) -> bool {
        self.is_off_plan
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// The length of the longest chain of tasks that wait for this one, if the plan is timed.
    pub fn tail(&self, task: TaskId) -> Option<Seconds> {
        self.times.get(task.index()).map(|times| times.tail)
    }

    /// When the next booking runs out.
    pub fn timeout(&self) -> Option<Seconds> {
        self.bookings_by_expiry.first().map(|&(expiry, _)| expiry)
    }

    /// Whether a task of that rank has to leave the slot to an earlier one that is not ready yet.
    pub(crate) fn is_booked_before(&self, slot: Slot, rank: u32) -> bool {
        !self.bookings_by_slot.is_empty() && self.bookings_by_slot.range((slot, 0)..(slot, rank)).next().is_some()
    }

    pub(crate) fn depart(&mut self) {
        self.is_off_plan = true;
        self.is_in_doubt = true;
    }

    /// Departs from the plan if a running task that ends at `end` is not on time.
    pub(crate) fn check_end(&mut self, task: TaskId, end: Seconds) {
        if self.times.get(task.index()).is_some_and(|times| (end - times.end).0.abs() > self.leeway(times.end).0) {
            self.depart();
        }
    }

    pub(crate) fn book(&mut self, rank: u32, bar: &Bar) {
        let start = self.made + bar.start;
        let booking =
            Booking { expiry: start + self.leeway(start), host: bar.host, slots: bar.slot..bar.slot + bar.width };
        for index in booking.slots.clone() {
            self.bookings_by_slot.insert((Slot { host: bar.host, index }, rank));
        }
        self.bookings_by_expiry.insert((booking.expiry, rank));
        self.bookings.insert(rank, booking);
    }

    /// Ends the booking for that rank, if there is one, and returns the host whose slots it kept.
    pub(crate) fn unbook(&mut self, rank: u32) -> Option<HostId> {
        let Booking { expiry, host, slots } = self.bookings.remove(&rank)?;
        self.bookings_by_expiry.remove(&(expiry, rank));
        for index in slots {
            self.bookings_by_slot.remove(&(Slot { host, index }, rank));
        }
        Some(host)
    }

    /// Ends one booking whose task is overdue, and returns the host whose slots it kept.
    pub(crate) fn unbook_overdue(&mut self, now: Seconds) -> Option<HostId> {
        let &(_, rank) = self.bookings_by_expiry.first().filter(|(expiry, _)| *expiry <= now)?;
        self.depart();
        self.unbook(rank)
    }

    pub(crate) fn booked_hosts(&self) -> impl Iterator<Item = HostId> {
        self.bookings.values().map(|booking| booking.host)
    }

    /// The host has other slots now, which no booking keeps.
    pub(crate) fn forget_slots(&mut self, host: HostId) {
        self.bookings_by_slot.retain(|(slot, _)| slot.host != host);
    }

    fn leeway(&self, planned: Seconds) -> Seconds {
        (planned - self.made) * LEEWAY_SHARE + LEAST_LEEWAY
    }
}

impl Duplicates {
    pub fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = Duplicate> {
        self.by_task.iter().map(|(&(task, rank), &slot)| Duplicate { task, rank, slot })
    }

    /// In order of rank.
    pub fn of(&self, task: TaskId) -> impl Iterator<Item = Duplicate> {
        self.by_task.range((task, 0)..=(task, u32::MAX)).map(|(&(task, rank), &slot)| Duplicate { task, rank, slot })
    }

    /// In order of rank.
    pub(crate) fn in_slot(&self, slot: Slot) -> impl Iterator<Item = Duplicate> {
        self.by_slot.range((slot, 0)..=(slot, u32::MAX)).map(|(&(slot, rank), &task)| Duplicate { task, rank, slot })
    }

    pub fn add(&mut self, Duplicate { task, rank, slot }: Duplicate) {
        self.by_task.insert((task, rank), slot);
        self.by_slot.insert((slot, rank), task);
    }

    pub fn remove(&mut self, Duplicate { task, rank, slot }: Duplicate) {
        self.by_task.remove(&(task, rank));
        self.by_slot.remove(&(slot, rank));
    }
}
