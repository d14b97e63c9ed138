//! Conservative backfilling: each job is booked when it arrives, and only ever moves to an earlier time.

use std::collections::BTreeMap;

use gleaner_model::Seconds;

use super::Rule;
use super::machine::ReplayMachine;

/// A booking of no length would keep nothing free.
const SHORTEST: Seconds = Seconds(1.0);

pub(super) struct Conservative {
    /// The processors that are not booked, from each time on. The first is not in the future.
    free: Vec<(Seconds, u32)>,
    waiting: BTreeMap<usize, Booking>,
    running: BTreeMap<usize, Booking>,
}

#[derive(Clone, Copy)]
struct Booking {
    from: Seconds,
    until: Seconds,
    width: u32,
}

impl Conservative {
    pub(super) fn new(processors: u32) -> Self {
        Self { free: vec![(Seconds::ZERO, processors)], waiting: BTreeMap::new(), running: BTreeMap::new() }
    }

    fn book(&mut self, job: usize, machine: &ReplayMachine) {
        let width = machine.width(job);
        let time = machine.time_allowed(job).max(SHORTEST);
        self.free.drain(..self.free.partition_point(|&(from, _)| from <= machine.now).saturating_sub(1));
        let mut from = machine.now;
        for pair in self.free.windows(2) {
            if pair[0].0 >= from + time {
                break;
            } else if pair[0].1 < width {
                from = pair[1].0;
            }
        }
        let booking = Booking { from, until: from + time, width };
        self.change(booking, |free| free - width);
        self.waiting.insert(job, booking);
    }

    fn release(&mut self, booking: Booking, now: Seconds) {
        self.change(Booking { from: booking.from.max(now), until: booking.until.max(now), ..booking }, |free| {
            free + booking.width
        });
    }

    fn change(&mut self, booking: Booking, change: impl Fn(u32) -> u32) {
        let [first, last] = [booking.from, booking.until].map(|time| {
            self.free.binary_search_by_key(&time, |&(from, _)| from).unwrap_or_else(|next| {
                self.free.insert(next, (time, self.free[next.saturating_sub(1)].1));
                next
            })
        });
        for (_, free) in self.free[first..last].iter_mut() {
            *free = change(*free);
        }
        self.free.dedup_by_key(|&mut (_, free)| free);
    }
}

impl Rule for Conservative {
    fn handle_arrival(&mut self, job: usize, machine: &ReplayMachine) {
        self.book(job, machine);
    }

    fn handle_end(&mut self, job: usize, machine: &ReplayMachine) {
        if let Some(booking) = self.running.remove(&job) {
            self.release(booking, machine.now);
        }
        for (other, booking) in self.waiting.clone() {
            self.release(booking, machine.now);
            self.book(other, machine);
        }
    }

    fn start_jobs(&mut self, machine: &mut ReplayMachine) {
        let due = self.waiting.extract_if(.., |&job, booking| booking.from <= machine.now && machine.start(job));
        self.running.extend(due);
    }
}
