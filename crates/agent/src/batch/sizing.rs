//! How many jobs to have, and so what to ask of the batch system next.

use gleaner_model::{PilotSize, Seconds};
use gleaner_protocol::PilotDemand;

use super::fleet::Fleet;
use super::job::{HANDOVER, Job, Stage};

/// One more CPU is worth a job if it would have this much to do.
const WORTHWHILE: Seconds = Seconds(10.0);
/// Where the user gave no wall time, a job has this many times what its longest task needs.
const ROOM: f64 = 1.5;
const CANCEL_AGAIN_AFTER: Seconds = Seconds(10.0);
/// The queue is listed again after this share of the time since a job came or went. Jobs say themselves when they
/// start and leave, so sites' schedulers are spared.
const LISTING_SHARE: f64 = 0.5;
const LISTINGS: (Seconds, Seconds) = (Seconds(0.5), Seconds(60.0));

#[derive(Debug, PartialEq)]
pub(super) enum Errand {
    Submit(PilotSize),
    Cancel(Vec<String>),
    List,
}

impl Fleet {
    /// `limit` is in CPUs. With none, all jobs go.
    pub(super) fn errand(&mut self, demand: PilotDemand, limit: u32, now: Seconds) -> Option<Errand> {
        self.shrink(demand, limit, now);
        let mut doomed = Vec::new();
        for job in self.jobs.values_mut().filter(|job| !job.is_gone) {
            if let Stage::Leaving { cancel_at } = &mut job.stage
                && *cancel_at <= now
            {
                *cancel_at = now + CANCEL_AGAIN_AFTER;
                doomed.push(job.id.clone());
            }
        }
        doomed.extend(self.strays.take_if(|strays| !strays.is_empty()).into_iter().flatten());
        if !doomed.is_empty() {
            return Some(Errand::Cancel(doomed));
        }
        let rest = ((self.listed.unwrap_or(now) - self.stirred) * LISTING_SHARE).clamp(LISTINGS.0, LISTINGS.1);
        let is_watched = !self.jobs.is_empty() || self.strays.is_none();
        if is_watched && self.listed.is_none_or(|listed| now - listed >= rest) {
            return Some(Errand::List);
        }
        let size = self.growth(demand, limit, now).filter(|_| self.strays.is_some() && now >= self.paused_until)?;
        self.is_submitting = true;
        Some(Errand::Submit(size))
    }

    /// The job to ask for a task of that size.
    pub(super) fn job_for(&self, need: PilotSize) -> PilotSize {
        let time = self.queue.walltime.unwrap_or_else(|| self.queue.usual_walltime().max(need.time * ROOM));
        let usual =
            PilotSize { cpus: self.queue.cpus, memory_a_cpu: self.queue.memory_a_cpu().unwrap_or_default(), time };
        PilotSize { time, ..usual.with(need) }
    }

    fn growth(&self, PilotDemand { backlog, wait, .. }: PilotDemand, limit: u32, now: Seconds) -> Option<PilotSize> {
        let room = limit.saturating_sub(self.jobs.values().map(|job| job.size.cpus).sum());
        if backlog.is_empty() || room < backlog.largest.cpus.max(1) || self.jobs.len() >= self.queue.jobs as usize {
            return None;
        }
        let open = || self.jobs.values().filter(|job| job.shift().is_some());
        let unserved = backlog.slots - f64::from(open().map(Job::free).sum::<u32>());
        let left = backlog.work - open().map(|job| self.supply(job, wait, now)).sum();
        let useful = if backlog.has_unknown_costs {
            unserved
        } else {
            unserved.min(backlog.slots * (left / backlog.work.max(Seconds(1e-9)))).min(left / WORTHWHILE)
        };
        let is_lacking = !self.jobs.values().any(|job| job.holds(backlog.largest, now));
        let size = self.job_for(backlog.largest);
        (is_lacking || useful > f64::from(self.coming())).then_some(PilotSize { cpus: size.cpus.min(room), ..size })
    }

    /// The waiting work that a running job will have taken on by the time that a new one starts.
    fn supply(&self, job: &Job, wait: Seconds, now: Seconds) -> Seconds {
        let span = job.shift().map_or(Seconds::ZERO, |shift| wait.min(shift.until - now)).max(Seconds::ZERO);
        let busy = job.attempts.values().map(|(order, began)| {
            let left = self.timekeeper.expected(order).map_or(span, |expected| *began + expected - now);
            // One that is overdue may go on for as long again.
            left.max(left * -1.0).min(span) * f64::from(order.slots)
        });
        span * f64::from(job.size.cpus) - busy.sum()
    }

    fn coming(&self) -> u32 {
        self.jobs.values().filter(|job| job.queued_since().is_some()).map(|job| job.size.cpus).sum()
    }

    /// A place in the queue is hard to get back, so waiting jobs are given up only once there has long been no task for them.
    fn shrink(&mut self, PilotDemand { backlog, mut in_transit, wait }: PilotDemand, limit: u32, now: Seconds) {
        let (mut asked, mut surplus, mut unwanted) = (0.0, Vec::new(), Vec::new());
        for (&number, job) in &self.jobs {
            let idle = job.shift().filter(|_| job.attempts.is_empty() && in_transit == 0).map(|it| now - it.freed);
            in_transit = in_transit.saturating_sub(job.shift().map_or(0, |_| job.free()));
            // One that cannot hold what waits takes the place of one that could.
            let is_in_the_way = !backlog.is_empty() && !job.holds(backlog.largest, now);
            if limit == 0 || idle.is_some_and(|idle| idle > self.queue.idle || is_in_the_way && idle > HANDOVER) {
                unwanted.push(number);
            } else if job.queued_since().is_some() {
                surplus.extend((asked >= backlog.slots).then_some(number));
                asked += f64::from(job.size.cpus);
            }
        }
        self.surplus_since = self.surplus_since.or(Some(now)).filter(|_| !surplus.is_empty());
        if self.surplus_since.is_some_and(|since| now - since > self.queue.idle) {
            unwanted.extend(surplus);
        }
        for number in unwanted {
            let Some(job) = self.jobs.get_mut(&number).filter(|job| !matches!(job.stage, Stage::Leaving { .. })) else {
                continue;
            };
            let since = job.queued_since();
            job.dismiss(now);
            self.stirred = now;
            since.into_iter().for_each(|since| self.note_withdrawal(now - since, wait));
        }
    }
}
