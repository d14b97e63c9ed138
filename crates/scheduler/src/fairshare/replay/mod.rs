//! A batch system's log, run again under one of several queue disciplines.
//!
//! Start with [`Discipline::replay`]. `machine` is the event loop, and each discipline is a `Rule` that it calls.

mod conservative;
mod machine;
mod run_times;
mod score;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use conservative::Conservative;
use gleaner_model::{BatchLog, Seconds};
use machine::ReplayMachine;
use run_times::{RunTimeEstimate, RunTimePredictor};
pub use score::Score;

use super::{BackfillJob, BackfillReservation};

/// A rule for which waiting job starts next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discipline {
    Auto,
    Fcfs,
    Sjf,
    Ljf,
    Easy,
    Conservative,
}

impl Discipline {
    pub const ALL: [Self; 6] = [Self::Auto, Self::Fcfs, Self::Sjf, Self::Ljf, Self::Easy, Self::Conservative];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fcfs => "fcfs",
            Self::Sjf => "sjf",
            Self::Ljf => "ljf",
            Self::Easy => "easy",
            Self::Conservative => "conservative",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Auto => "Backfilling by predicted run times, as between sweeps",
            Self::Fcfs => "First come, first served",
            Self::Sjf => "The shortest requested time first",
            Self::Ljf => "The longest requested time first",
            Self::Easy => "Jobs pass if they cannot delay the first in line",
            Self::Conservative => "Jobs pass if they cannot delay any other",
        }
    }

    /// When each job of the log starts under this discipline.
    pub fn replay(self, log: &BatchLog) -> Vec<Seconds> {
        match self {
            Self::Auto => ReplayMachine::run(log, Auto::default()),
            Self::Fcfs => ReplayMachine::run(log, Strict::by(|_| ())),
            Self::Sjf => ReplayMachine::run(log, Strict::by(|requested| requested)),
            Self::Ljf => ReplayMachine::run(log, Strict::by(Reverse)),
            Self::Easy => ReplayMachine::run(log, Easy::default()),
            Self::Conservative => ReplayMachine::run(log, Conservative::new(log.processors)),
        }
    }
}

/// A discipline at work. Jobs are known by their positions in the log.
trait Rule {
    fn handle_arrival(&mut self, job: usize, machine: &ReplayMachine);

    fn handle_end(&mut self, _job: usize, _machine: &ReplayMachine) {}

    /// Starts what is due. On an empty machine, that must be something.
    fn start_jobs(&mut self, machine: &mut ReplayMachine);
}

/// A queue in the order of a key of the requested time, in which no job passes another.
struct Strict<Key> {
    key: fn(Seconds) -> Key,
    queue: BTreeSet<(Key, usize)>,
}

impl<Key> Strict<Key> {
    fn by(key: fn(Seconds) -> Key) -> Self {
        Self { key, queue: BTreeSet::new() }
    }
}

impl<Key: Ord> Rule for Strict<Key> {
    fn handle_arrival(&mut self, job: usize, machine: &ReplayMachine) {
        self.queue.insert(((self.key)(machine.time_allowed(job)), job));
    }

    fn start_jobs(&mut self, machine: &mut ReplayMachine) {
        while self.queue.first().is_some_and(|&(_, first)| machine.start(first)) {
            self.queue.pop_first();
        }
    }
}

/// EASY backfilling, by requested times.
#[derive(Default)]
struct Easy {
    queue: BTreeSet<usize>,
}

impl Rule for Easy {
    fn handle_arrival(&mut self, job: usize, _: &ReplayMachine) {
        self.queue.insert(job);
    }

    fn start_jobs(&mut self, machine: &mut ReplayMachine) {
        while self.queue.first().is_some_and(|&first| machine.start(first)) {
            self.queue.pop_first();
        }
        let Some(&first) = self.queue.first() else { return };
        let left = |job, since| BackfillJob {
            width: machine.width(job),
            since,
            predicted: None,
            limit: Some(since + machine.time_allowed(job) - machine.now),
        };
        let running = Vec::from_iter(machine.running().map(|job| left(job, machine.started(job))));
        let others = Vec::from_iter(self.queue.iter().skip(1).map(|&job| (job, left(job, machine.now))));
        let mut reservation = BackfillReservation::firm(left(first, machine.now), machine.now);
        for passed in machine.backfill(&mut reservation, running, others) {
            self.queue.remove(&passed);
        }
    }
}

/// The job that has waited longest has a reservation, and the others may pass it, those that should be shortest first.
#[derive(Default)]
struct Auto {
    predictor: RunTimePredictor,
    queue: BTreeMap<usize, RunTimeEstimate>,
    running: BTreeMap<usize, RunTimeEstimate>,
    /// The reservation of the first in line.
    reservation: Option<BackfillReservation>,
}

impl Rule for Auto {
    fn handle_arrival(&mut self, job: usize, machine: &ReplayMachine) {
        self.queue.insert(job, self.predictor.estimate(machine.request(job)));
    }

    fn handle_end(&mut self, job: usize, machine: &ReplayMachine) {
        self.running.remove(&job);
        let request = machine.request(job);
        self.predictor.learn(request, machine.now - machine.started(job));
        for (&other, estimate) in
            self.queue.iter_mut().filter(|(other, _)| machine.request(**other).user == request.user)
        {
            *estimate = self.predictor.estimate(machine.request(other));
        }
    }

    fn start_jobs(&mut self, machine: &mut ReplayMachine) {
        while let Some((&first, estimate)) = self.queue.first_key_value() {
            let running = self.running.iter().map(|(&job, estimate)| estimate.left(machine.started(job), machine.now));
            let running = running.collect();
            let reservation = self.reservation.get_or_insert(BackfillReservation::new(estimate.fresh, machine.now));
            let others = self.queue.iter().skip(1).filter(|(_, estimate)| estimate.fresh.width <= machine.free);
            let mut others = Vec::from_iter(others.map(|(&job, estimate)| (job, estimate.fresh)));
            others.sort_by_key(|(_, job)| (job.predicted.is_none(), job.predicted));
            for passed in machine.backfill(reservation, running, others) {
                self.running.extend(self.queue.remove_entry(&passed));
            }
            if !machine.start(first) {
                return;
            }
            self.running.extend(self.queue.pop_first());
            self.reservation = None;
        }
    }
}

#[cfg(test)]
mod tests;
