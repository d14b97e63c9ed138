//! A batch system's log, run again under one of several queues.

mod calendar;
mod habits;
mod machine;
mod score;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use calendar::Calendar;
use gleaner_model::{BatchLog, Seconds};
use habits::{Guess, Habits};
use machine::Machine;
pub use score::Score;

use super::{BackfillJob, BackfillReservation};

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
        ["auto", "fcfs", "sjf", "ljf", "easy", "conservative"][self as usize]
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

    /// When each job starts.
    pub fn replay(self, log: &BatchLog) -> Vec<Seconds> {
        match self {
            Self::Auto => Machine::run(log, Auto::default()),
            Self::Fcfs => Machine::run(log, Strict::by(|_| ())),
            Self::Sjf => Machine::run(log, Strict::by(|requested| requested)),
            Self::Ljf => Machine::run(log, Strict::by(Reverse)),
            Self::Easy => Machine::run(log, Easy::default()),
            Self::Conservative => Machine::run(log, Calendar::new(log.processors)),
        }
    }
}

/// Jobs are known by their positions in the log.
trait Rule {
    fn handle_arrival(&mut self, job: usize, machine: &Machine);

    fn handle_end(&mut self, _job: usize, _machine: &Machine) {}

    /// Starts what is due. On an empty machine, that must be something.
    fn start_jobs(&mut self, machine: &mut Machine);
}

/// No job passes another.
struct Strict<Key> {
    key: fn(Seconds) -> Key,
    line: BTreeSet<(Key, usize)>,
}

impl<Key> Strict<Key> {
    fn by(key: fn(Seconds) -> Key) -> Self {
        Self { key, line: BTreeSet::new() }
    }
}

impl<Key: Ord> Rule for Strict<Key> {
    fn handle_arrival(&mut self, job: usize, machine: &Machine) {
        self.line.insert(((self.key)(machine.time_allowed(job)), job));
    }

    fn start_jobs(&mut self, machine: &mut Machine) {
        while self.line.first().is_some_and(|&(_, first)| machine.start(first)) {
            self.line.pop_first();
        }
    }
}

#[derive(Default)]
struct Easy {
    line: BTreeSet<usize>,
}

impl Rule for Easy {
    fn handle_arrival(&mut self, job: usize, _: &Machine) {
        self.line.insert(job);
    }

    fn start_jobs(&mut self, machine: &mut Machine) {
        while self.line.first().is_some_and(|&first| machine.start(first)) {
            self.line.pop_first();
        }
        let Some(&first) = self.line.first() else { return };
        let left = |job, since| BackfillJob {
            width: machine.width(job),
            since,
            predicted: None,
            limit: Some(since + machine.time_allowed(job) - machine.now),
        };
        let running = Vec::from_iter(machine.running().map(|job| left(job, machine.started(job))));
        let others = Vec::from_iter(self.line.iter().skip(1).map(|&job| (job, left(job, machine.now))));
        let mut promise = BackfillReservation::firm(left(first, machine.now), machine.now);
        for passed in machine.backfill(&mut promise, running, others) {
            self.line.remove(&passed);
        }
    }
}

/// The job that has waited longest has a promise, and the others may pass it, those that should be shortest first.
#[derive(Default)]
struct Auto {
    habits: Habits,
    line: BTreeMap<usize, Guess>,
    running: BTreeMap<usize, Guess>,
    /// To the first in line.
    promise: Option<BackfillReservation>,
}

impl Rule for Auto {
    fn handle_arrival(&mut self, job: usize, machine: &Machine) {
        self.line.insert(job, self.habits.guess(machine.request(job)));
    }

    fn handle_end(&mut self, job: usize, machine: &Machine) {
        self.running.remove(&job);
        let request = machine.request(job);
        self.habits.learn(request, machine.now - machine.started(job));
        for (&other, guess) in self.line.iter_mut().filter(|(other, _)| machine.request(**other).user == request.user) {
            *guess = self.habits.guess(machine.request(other));
        }
    }

    fn start_jobs(&mut self, machine: &mut Machine) {
        while let Some((&first, guess)) = self.line.first_key_value() {
            let running = self.running.iter().map(|(&job, guess)| guess.left(machine.started(job), machine.now));
            let (running, promise) =
                (running.collect(), self.promise.get_or_insert(BackfillReservation::new(guess.fresh, machine.now)));
            let others = self.line.iter().skip(1).filter(|(_, guess)| guess.fresh.width <= machine.free);
            let mut others = Vec::from_iter(others.map(|(&job, guess)| (job, guess.fresh)));
            others.sort_by_key(|(_, job)| (job.predicted.is_none(), job.predicted));
            for passed in machine.backfill(promise, running, others) {
                self.running.extend(self.line.remove_entry(&passed));
            }
            if !machine.start(first) {
                return;
            }
            self.running.extend(self.line.pop_first());
            self.promise = None;
        }
    }
}

#[cfg(test)]
mod tests;
