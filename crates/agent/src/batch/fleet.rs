//! A batch host's pilot jobs, and what becomes of them as letters and listings come in.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{BatchQueue, PilotSize, Seconds, SweepId, usable};
use gleaner_protocol::{AttemptReport, Exit, Order, PilotStatus, SweepSetup};

use super::dialects::{Listed, Standing};
use super::glidein::{ENDED_BY_THE_SYSTEM, ORPHANED_BUSY};
use super::job::{Job, Shift, Stage, TIME_TO_LEAVE};
use super::mail::{FromGlidein, PULSE, ToGlidein};
use super::timekeeper::Timekeeper;

/// After so many setbacks in a row, the host counts as unusable between tries.
const TRIES: u32 = 3;
const SHORT_PAUSE: Seconds = Seconds(1.0);
const LONGEST_PAUSE: Seconds = Seconds(600.0);
/// By then a glidein that is alive has given up its tasks.
const SILENCE: Seconds = Seconds(ORPHANED_BUSY.0 + 30.0);

pub(super) type End = (Arc<Order>, AttemptReport);

pub(super) struct Fleet {
    pub(super) queue: BatchQueue,
    /// By a number of our own, which names each one's folder.
    pub(super) jobs: BTreeMap<u32, Job>,
    pub(super) sweeps: BTreeMap<SweepId, Arc<SweepSetup>>,
    pub(super) timekeeper: Timekeeper,
    /// Jobs of this host's name that are not among `jobs`, as after a crash. `None` until the queue has been listed.
    pub(super) strays: Option<Vec<String>>,
    /// When a job last came or went, and when the queue was last listed.
    pub(super) stirred: Seconds,
    pub(super) listed: Option<Seconds>,
    /// Since when more CPUs have been asked for than there are tasks for.
    pub(super) surplus_since: Option<Seconds>,
    /// No job is submitted before this.
    pub(super) paused_until: Seconds,
    pub(super) is_submitting: bool,
    /// The latest listing failed.
    is_blind: bool,
    setbacks: u32,
    trouble: Option<String>,
    waits: Vec<Seconds>,
}

impl Fleet {
    pub(super) fn new(queue: BatchQueue, now: Seconds) -> Self {
        let (jobs, sweeps, timekeeper, strays, listed, surplus_since, setbacks, trouble, waits) = Default::default();
        let (stirred, paused_until, is_submitting, is_blind) = (now, now, false, false);
        Self {
            queue,
            jobs,
            sweeps,
            timekeeper,
            strays,
            stirred,
            listed,
            surplus_since,
            paused_until,
            is_submitting,
            is_blind,
            setbacks,
            trouble,
            waits,
        }
    }

    /// A new submission may have mended what was wrong, so it gets a new start.
    pub(super) fn admit(&mut self, admission: SweepSetup, now: Seconds) {
        if self.sweeps.get(&admission.sweep).is_none_or(|known| **known != admission) {
            self.jobs.values_mut().for_each(|job| _ = job.sweeps.remove(&admission.sweep));
            self.sweeps.insert(admission.sweep, admission.into());
        }
        self.start_afresh(now);
    }

    pub(super) fn release(&mut self, sweep: SweepId) {
        self.sweeps.remove(&sweep);
        self.timekeeper.forget(sweep);
    }

    /// Nothing of this host's is known to be in the queue.
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty() && !self.is_submitting && self.strays.as_ref().map_or(self.is_blind, Vec::is_empty)
    }

    /// Its submission began at `since`, and gave its id or the system's refusal.
    pub(super) fn submitted(&mut self, number: u32, size: PilotSize, id: Result<String, String>, since: Seconds) {
        (self.stirred, self.is_submitting) = (since, false);
        match id {
            Ok(id) => _ = self.jobs.insert(number, Job::new(id, size, Stage::Queued { since, reason: None })),
            Err(said) => {
                // A submission that times out may still have been taken.
                self.strays = None;
                self.set_back(format!("{} refuses the job: {said}", self.queue.system), since);
            }
        }
    }

    /// Every job in `jobs` was submitted before this listing began.
    pub(super) fn take_listing(&mut self, listing: Result<Vec<Listed>, String>, now: Seconds) {
        let system = self.queue.system;
        (self.listed, self.is_blind) = (Some(now), listing.is_err());
        let mut listing = match listing {
            Ok(listing) => BTreeMap::from_iter(listing.into_iter().map(|listed| (listed.id, listed.standing))),
            Err(said) => return self.set_back(format!("{system} does not list its queue: {said}"), now),
        };
        let mut stuck = None;
        for job in self.jobs.values_mut() {
            match (listing.remove(&job.id), &mut job.stage) {
                (None, _) => job.is_gone = true,
                (Some(Standing::Waiting(said)), Stage::Queued { reason, .. }) => *reason = said,
                (Some(Standing::Stuck(said)), Stage::Queued { .. }) => {
                    stuck = Some((job.size, said));
                    job.dismiss(now);
                }
                _ => {}
            }
        }
        self.strays = Some(listing.into_keys().collect());
        if let Some((PilotSize { cpus, time, .. }, said)) = stuck {
            self.set_back(format!("{system} will not start a job with cpus={cpus} and walltime={time}: {said}"), now);
        }
    }

    /// Gives the attempts that have ended with it.
    pub(super) fn hear(&mut self, number: u32, letter: FromGlidein, now: Seconds) -> Vec<End> {
        let Some(job) = self.jobs.get_mut(&number) else { return Vec::new() };
        if let Stage::Open(shift) = &mut job.stage {
            shift.heard = now;
        }
        match (letter, &mut job.stage) {
            (FromGlidein::Hello { speed }, &mut Stage::Queued { since, .. }) => {
                let until = now + usable(job.size.time);
                job.stage = Stage::Open(Shift { speed, until, heard: now, pulsed: now, freed: now, is_fresh: true });
                self.waits.push(now - since);
            }
            (FromGlidein::Ended(id, report), stage) => {
                if let Stage::Open(shift) = stage {
                    shift.freed = now;
                }
                let Some((order, _)) = job.attempts.remove(&id) else { return Vec::new() };
                // Its farewell follows, and its free CPU must get no task meanwhile.
                if report.exit == Exit::Evicted(ENDED_BY_THE_SYSTEM.into()) {
                    job.dismiss(now);
                }
                if !std::mem::replace(&mut job.is_proven, true) {
                    self.start_afresh(now);
                }
                self.timekeeper.note(&order, &report);
                return vec![(order, *report)];
            }
            (FromGlidein::Farewell(fault), stage) => {
                (*stage, self.stirred) = (Stage::Leaving { cancel_at: now + TIME_TO_LEAVE }, now);
                let ends = give_up(job, "has left");
                fault.into_iter().for_each(|fault| self.set_back(format!("in a pilot job, {fault}"), now));
                return ends;
            }
            (FromGlidein::Hello { .. } | FromGlidein::Strides(_), _) => {}
        }
        Vec::new()
    }

    /// Takes off the books a job that is gone, once its last letters are read. `printed` is the end of its output.
    pub(super) fn bury(&mut self, number: u32, printed: Option<String>, now: Seconds) -> Vec<End> {
        let Some(mut job) = self.jobs.remove(&number) else { return Vec::new() };
        if let Stage::Queued { .. } = job.stage {
            let cause = printed.unwrap_or_else(|| {
                "it was cancelled, or the nodes do not share the disk; a `disk` can name a `datadir` that they do"
                    .into()
            });
            self.set_back(format!("the job {} ended before it was heard from: {cause}", job.id), now);
        } else if job.is_proven {
            // Its place may be what a refused job lacked.
            self.start_afresh(now);
        }
        give_up(&mut job, "has gone from the queue")
    }

    /// Shows jobs that the login host is alive, and gives up on those that do not show the same.
    pub(super) fn keep_in_touch(&mut self, now: Seconds) -> Vec<End> {
        let mut ends = Vec::new();
        for job in self.jobs.values_mut() {
            let Stage::Open(shift) = &mut job.stage else { continue };
            if now - shift.heard > SILENCE {
                ends.extend(give_up(job, "has fallen silent"));
                job.dismiss(now);
            } else if now - shift.pulsed >= PULSE {
                shift.pulsed = now;
                job.outbox.push(ToGlidein::Pulse);
            }
        }
        ends
    }

    /// A job that is withdrawn after so long would have waited longer still.
    pub(super) fn note_withdrawal(&mut self, waited: Seconds, expected: Seconds) {
        self.waits.extend((waited > expected).then_some(waited));
    }

    fn start_afresh(&mut self, now: Seconds) {
        (self.setbacks, self.trouble, self.paused_until) = (0, None, now);
    }

    /// Jobs that fail together count once.
    fn set_back(&mut self, trouble: String, now: Seconds) {
        self.trouble = Some(trouble);
        if now >= self.paused_until {
            self.setbacks += 1;
            let long = |extra: u32| (Seconds::MINUTE * f64::from(1 << extra.min(8))).min(LONGEST_PAUSE);
            self.paused_until = now + self.setbacks.checked_sub(TRIES).map_or(SHORT_PAUSE, long);
        }
    }

    /// Each wait is told once.
    pub(super) fn status(&mut self, now: Seconds) -> PilotStatus {
        let open = Vec::from_iter(self.jobs.values().filter_map(|job| Some((job.size.cpus, job.shift()?.speed))));
        let queued = Vec::from_iter(self.jobs.values().filter(|job| job.queued_since().is_some()));
        let (waited, reason) = match queued.first().map(|job| &job.stage) {
            Some(Stage::Queued { since, reason }) => (now - *since, reason.clone()),
            _ => (Seconds::ZERO, None),
        };
        PilotStatus {
            running: open.len() as u32,
            cpus: open.iter().map(|job| job.0).sum(),
            queued: queued.len() as u32,
            waited,
            reason,
            trouble: self.trouble.clone(),
            has_given_up: self.setbacks >= TRIES && now < self.paused_until && self.jobs.is_empty(),
            speed: (!open.is_empty()).then(|| open.iter().map(|job| job.1).sum::<f64>() / open.len() as f64),
            waits: std::mem::take(&mut self.waits),
        }
    }
}

/// An eviction uses up no retry.
fn give_up(job: &mut Job, fate: &str) -> Vec<End> {
    let evicted = AttemptReport::unstarted(Exit::Evicted(format!("its pilot job {} {fate}", job.id)));
    std::mem::take(&mut job.attempts).into_values().map(|(order, _)| (order, evicted.clone())).collect()
}
