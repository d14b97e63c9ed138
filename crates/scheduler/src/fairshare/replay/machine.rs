//! The processors and the clock of a replay. It keeps from the queues how long a job will really run.

use std::collections::BTreeSet;

use gleaner_model::{BatchLog, LoggedJob, Seconds};

use super::Rule;
use crate::fairshare::{BackfillJob, BackfillReservation};

/// All that is known of a job when it arrives.
#[derive(Clone, Copy)]
pub(super) struct JobRequest {
    pub(super) submitted: Seconds,
    pub(super) user: i64,
    pub(super) width: u32,
    pub(super) limit: Option<Seconds>,
}

pub(super) struct ReplayMachine<'a> {
    pub(super) now: Seconds,
    pub(super) free: u32,
    jobs: &'a [LoggedJob],
    starts: Vec<Seconds>,
    ends: BTreeSet<(Seconds, usize)>,
}

impl<'a> ReplayMachine<'a> {
    /// Replays the log under `rule`, and returns when each job starts.
    pub(super) fn run(BatchLog { processors, jobs }: &'a BatchLog, mut rule: impl Rule) -> Vec<Seconds> {
        let starts = vec![Seconds::ZERO; jobs.len()];
        let mut machine = Self { now: Seconds::ZERO, free: *processors, jobs, starts, ends: BTreeSet::new() };
        let mut arrivals = jobs.iter().map(|job| job.submitted).zip(0..).peekable();
        while let Some(&(now, _)) = arrivals.peek().into_iter().chain(machine.ends.first()).min() {
            machine.now = now;
            while let Some(&(_, job)) = machine.ends.first().filter(|(end, _)| *end <= now) {
                machine.ends.pop_first();
                machine.free += jobs[job].width;
                rule.handle_end(job, &machine);
            }
            while let Some((_, job)) = arrivals.next_if(|&(submitted, _)| submitted <= now) {
                rule.handle_arrival(job, &machine);
            }
            if machine.free > 0 {
                rule.start_jobs(&mut machine);
            }
        }
        machine.starts
    }

    /// Starts the job, or returns false if too few processors are free.
    pub(super) fn start(&mut self, job: usize) -> bool {
        let Some(free) = self.free.checked_sub(self.width(job)) else { return false };
        self.free = free;
        self.starts[job] = self.now;
        self.ends.insert((self.now + self.jobs[job].ran, job))
    }

    /// Starts those of the `others` that the reservation leaves slots for, and says which.
    pub(super) fn backfill(
        &mut self,
        reservation: &mut BackfillReservation,
        mut running: Vec<BackfillJob>,
        others: Vec<(usize, BackfillJob)>,
    ) -> Vec<usize> {
        let mut available = reservation.available_slots(self.free, &running, self.now);
        let mut passed = Vec::new();
        for (position, job) in others {
            if available.admits(job) && self.start(position) {
                passed.push(position);
                running.push(BackfillJob { since: self.now, ..job });
                available = reservation.available_slots(self.free, &running, self.now);
            }
        }
        passed
    }

    pub(super) fn running(&self) -> impl Iterator<Item = usize> {
        self.ends.iter().map(|&(_, job)| job)
    }

    pub(super) fn started(&self, job: usize) -> Seconds {
        self.starts[job]
    }

    pub(super) fn width(&self, job: usize) -> u32 {
        self.jobs[job].width
    }

    pub(super) fn request(&self, job: usize) -> JobRequest {
        let LoggedJob { submitted, user, width, requested, .. } = self.jobs[job];
        JobRequest { submitted, user, width, limit: requested }
    }

    /// The job's requested time, for the disciplines that cannot do without one. Where the log has none, they are told
    /// the true time.
    pub(super) fn time_allowed(&self, job: usize) -> Seconds {
        self.jobs[job].requested.unwrap_or(self.jobs[job].ran)
    }
}
