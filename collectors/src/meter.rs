//! The estimator: successive snapshots in, owner usage out.

use std::collections::BTreeMap;

use crate::bursts::{Activity, Bursts};
use crate::guests::Guests;
use crate::snapshot::{ProcessKey, Snapshot};
use crate::usage::Usage;

/// Counters are read one after another and rounded, so a sample can come out below zero. That
/// much is taken off the next one, up to this many CPU seconds a core, to keep the mean unbiased.
const MOST_CARRIED: f64 = 0.1;

pub struct Meter {
    at: f64,
    idle: f64,
    carried: f64,
    guests: Guests,
    owners: BTreeMap<ProcessKey, Owner>,
    /// Processes that came and went between two snapshots, or that `hidepid` hides.
    unseen: Bursts,
}

#[derive(Default)]
struct Owner {
    cpu: f64,
    /// The process's bursts, or `None` until it first uses CPU time.
    bursts: Option<Bursts>,
}

impl Meter {
    pub fn new(first: &Snapshot) -> Self {
        let mut guests = Guests::default();
        guests.advance(first);
        let owners = first.processes.iter().filter(|process| !guests.contains(process));
        let owners = owners.map(|owner| (owner.key(), Owner { cpu: owner.own, bursts: None })).collect();
        Self { at: first.at, idle: first.idle, carried: 0.0, guests, owners, unseen: Bursts::default() }
    }

    /// What owners did since the previous snapshot.
    pub fn advance(&mut self, snapshot: &Snapshot) -> Usage {
        let seconds = snapshot.at - self.at;
        if seconds <= 0.0 {
            return Usage::default();
        }
        let cores = f64::from(snapshot.cores);
        let used = cores * seconds - (snapshot.idle - self.idle) - self.guests.advance(snapshot) + self.carried;
        let busy = used.clamp(0.0, cores * seconds);
        self.carried = (used - busy).clamp(-MOST_CARRIED * cores, MOST_CARRIED * cores);
        (self.at, self.idle) = (snapshot.at, snapshot.idle);

        let jobs = self.follow_jobs(snapshot, seconds, busy);
        Usage {
            seconds,
            busy: busy / cores,
            jobs: jobs.jobs / cores,
            job_seconds: jobs.job_seconds / cores,
            job_squares: jobs.job_squares / cores,
            withheld: 0.0,
        }
    }

    fn follow_jobs(&mut self, snapshot: &Snapshot, seconds: f64, busy: f64) -> Usage {
        let mut jobs = Usage::default();
        let mut unexplained = busy;
        let mut exited = std::mem::take(&mut self.owners);
        for process in snapshot.processes.iter().filter(|process| !self.guests.contains(process)) {
            let mut owner = exited.remove(&process.key()).unwrap_or_default();
            // A task that outlives its agent turns up here with all its past, so bound the step.
            let cpu = (process.own - owner.cpu).clamp(0.0, f64::from(snapshot.cores) * seconds);
            if cpu > 0.0 || owner.bursts.is_some() {
                let activity = match process.runnable {
                    false => Activity::Resting,
                    true if busy - cpu > (f64::from(snapshot.cores) - 0.9) * seconds => Activity::Crowded,
                    true => Activity::Running,
                };
                owner.bursts.get_or_insert_default().record(cpu, seconds, activity, &mut jobs);
            }
            unexplained -= cpu;
            owner.cpu = process.own;
            self.owners.insert(process.key(), owner);
        }

        // A job that exited took its last counters with it: its share is in the machine's total.
        let mut cut_short: Vec<Bursts> =
            exited.into_values().filter_map(|owner| owner.bursts).filter(Bursts::is_open).collect();
        let each = (unexplained / cut_short.len().max(1) as f64).clamp(0.0, seconds);
        for bursts in &mut cut_short {
            bursts.record(each, seconds, Activity::Resting, &mut jobs);
            unexplained -= each;
        }
        self.unseen.record(unexplained.max(0.0), seconds, Activity::Resting, &mut jobs);
        jobs
    }
}

#[cfg(test)]
mod tests;
