//! How far each attempt has come, and how long it still needs.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId, Work};
use gleaner_predict::{Capacity, Lognormal};

use super::Engine;
use super::lane::Slot;
use super::restarts::Starvation;

/// Noticing a stall and doing the task again elsewhere loses about this many times its length.
const RESCUE: f64 = 1.5;
const NEVER: Seconds = Seconds(1e15);
/// An attempt that advances at less than this share of the predicted pace has stalled.
const STALLED_BELOW: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    pub task: TaskId,
    pub host: HostId,
    /// One of the slots that it holds.
    pub slot: u32,
    pub started: Seconds,
    /// In the plan that it was started under.
    pub(super) rank: u32,
    /// It runs only to leave its outputs on its disk, and another attempt gives the task its result.
    pub is_duplicate: bool,
    pub has_begun: bool,
    pub(super) has_outputs: bool,
    /// Its process has ended, and only its results are still to come.
    pub has_exited: bool,
    pub is_cancelled: bool,
    /// It has been asked to end, so that its task can go on from a checkpoint or begin again elsewhere.
    pub is_leaving: bool,
    /// The slot that is kept for its task to begin again in.
    pub(super) destination: Option<Slot>,
    /// The idle seconds that a checkpoint spares it.
    pub head_start: Seconds,
    /// The idle seconds that it had had when it was last heard of, and when that was.
    pub(super) done: Seconds,
    pub(super) heard: Seconds,
    pub(super) stalled_since: Option<Seconds>,
    pub(super) starvation: Starvation,
}

/// When something will end, counted from now.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub(super) mean: Seconds,
    pub(super) deviation: Seconds,
}

impl Estimate {
    /// Of `idle` seconds, of which the share `waiting` needs no CPU.
    pub(super) fn of(idle: Seconds, waiting: f64, capacity: &Capacity) -> Self {
        let computing = idle * (1.0 - waiting);
        Self { mean: idle - computing + capacity.time_for(computing), deviation: capacity.deviation_for(computing) }
    }

    /// So many deviations late.
    pub(super) fn cautious(self, caution: f64) -> Seconds {
        // Times are skewed, and a deviation can be several times the mean.
        if caution == 0.0 { self.mean } else { self.mean * (caution * self.law().spread).exp() }
    }

    pub(super) fn law(self) -> Lognormal {
        Lognormal::with_moments(self.mean.0, self.deviation.0)
    }
}

impl Engine {
    /// At `at`, the attempt had been running for `ran`, and would have come as far in `done` on an idle host.
    pub fn handle_progress(&mut self, id: AttemptId, done: Seconds, ran: Seconds, at: Seconds) {
        let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| at > attempt.heard && ran > Seconds::ZERO)
        else {
            return;
        };
        let (interval, done) = ((at - attempt.heard).min(ran), attempt.head_start + done);
        let predicted = self.pool.get(attempt.host).map_or(1.0, Capacity::spare_soon);
        let is_stalled = (done - attempt.done) / interval < STALLED_BELOW * predicted;
        let was_starved = attempt.is_starved();
        attempt.starvation.note(ran, interval, done - attempt.done);
        let is_news = is_stalled != attempt.stalled_since.is_some();
        let stalled_since = is_stalled.then(|| attempt.stalled_since.unwrap_or(at - interval));
        (attempt.done, attempt.heard, attempt.stalled_since) = (done, at, stalled_since);
        let may_restart = self.workload.demand(attempt.task).needs.may_restart;
        if is_news || may_restart && attempt.is_starved() && !was_starved {
            self.attention.alert();
        }
    }

    /// How much longer an attempt is expected to be stalled. Owners' jobs have heavy tails, so that is at least as long again.
    pub fn stall(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        let Some(so_far) = attempt.stalled_since.map(|since| now - since) else { return Seconds::ZERO };
        let queue =
            self.pool.get(attempt.host).map(|capacity| capacity.queue).filter(|queue| queue.utilization() > 0.0);
        queue.map_or(so_far, |queue| so_far.max(Seconds(queue.busy_period().mean_above(so_far.0)) - so_far))
    }

    /// The host as a task of about `idle` seconds meets it. One that can escape never waits out a long owner job.
    pub(super) fn as_met(&self, task: TaskId, capacity: &Capacity, idle: Seconds) -> Capacity {
        let can_escape =
            self.workload.demand(task).needs.can_escape() && self.attention.slots > capacity.slots as usize;
        Capacity {
            queue: if can_escape { capacity.queue.cut_short(idle * RESCUE) } else { capacity.queue },
            ..*capacity
        }
    }

    /// The idle seconds that an attempt has had: as last heard, and since then at its host's pace.
    pub(super) fn done_by(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        let Some(capacity) =
            self.pool.get(attempt.host).filter(|_| attempt.has_begun && attempt.stalled_since.is_none())
        else {
            return attempt.done;
        };
        let waiting = self.costs.waiting(&self.workload.demand(attempt.task).needs, capacity);
        attempt.done + (now - attempt.heard) * (1.0 / (waiting + (1.0 - waiting) / capacity.spare_now()))
    }

    /// The same, as far as it says anything about the task's cost: one that is only presumed to be overdue is not.
    pub fn progress(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        let (demand, done) = (self.workload.demand(attempt.task), self.done_by(attempt, now));
        let expected = self
            .pool
            .get(attempt.host)
            .filter(|_| attempt.done > Seconds::ZERO)
            .map(|host| self.costs.idle_time(demand, attempt.host, host));
        expected.map_or(done, |expected| done.min(expected).max(attempt.done))
    }

    /// How many times its expected cost the task now seems to need, judged by this attempt, and the idle time left here.
    pub(super) fn outlook(&self, attempt: &Attempt, capacity: &Capacity, now: Seconds) -> (f64, Seconds) {
        let demand = self.workload.demand(attempt.task);
        let (expected, done) = (self.costs.idle_time(demand, attempt.host, capacity), self.done_by(attempt, now));
        let whole = match self.costs.source(&demand.needs) {
            Some(_) => self.costs.given_progress(&demand.needs, expected, self.progress(attempt, now)),
            // All that is known is that it has not ended yet.
            None => done + now - attempt.started,
        };
        (whole.0 / expected.0.max(1e-9), (whole - done).max((done - whole) * 0.5))
    }

    /// Its deviation is from the owners alone: a copy would not escape the task's own cost.
    pub(super) fn time_left(&self, attempt: &Attempt, now: Seconds) -> Estimate {
        let capacity = match self.pool.get(attempt.host) {
            Some(_) if attempt.has_exited || attempt.is_cancelled => return Estimate::default(),
            Some(capacity) => capacity,
            // Its host is out of reach, or out of use.
            None => return Estimate { mean: NEVER, deviation: Seconds::ZERO },
        };
        if let Some(afresh) = attempt.destination.and_then(|seat| self.time_afresh(attempt, seat.host, now)) {
            return afresh;
        }
        let demand = self.workload.demand(attempt.task);
        let met = self.as_met(attempt.task, capacity, self.costs.idle_time(demand, attempt.host, capacity));
        let left =
            Estimate::of(self.outlook(attempt, capacity, now).1, self.costs.waiting(&demand.needs, capacity), &met);
        let stall = self.stall(attempt, now);
        let staging = if attempt.has_begun { Seconds::ZERO } else { self.wait_for_inputs(attempt.task, attempt.host) };
        Estimate { mean: staging + left.mean + stall, deviation: Seconds(left.deviation.0.hypot(stall.0)) }
    }

    /// How many times its expected cost a running task now seems to need.
    pub(super) fn overrun(&self, task: TaskId, now: Seconds) -> f64 {
        let factors = self
            .contenders_of(task)
            .filter_map(|attempt| Some(self.outlook(attempt, self.pool.get(attempt.host)?, now).0));
        factors.reduce(f64::max).unwrap_or(1.0)
    }

    /// The mean work that an unfinished task still needs.
    pub fn work_left(&self, task: TaskId, now: Seconds) -> Work {
        let demand = self.workload.demand(task);
        let shares = self.contenders_of(task).filter_map(|attempt| {
            let capacity = self.pool.get(attempt.host)?;
            Some(
                self.outlook(attempt, capacity, now).1.0
                    / self.costs.idle_time(demand, attempt.host, capacity).0.max(1e-9),
            )
        });
        self.costs.work(demand) * shares.reduce(f64::min).unwrap_or(1.0)
    }

    pub fn contenders_of(&self, task: TaskId) -> impl Iterator<Item = &Attempt> {
        let ids = self.contenders.range((task, AttemptId(0))..=(task, AttemptId(u64::MAX)));
        ids.filter_map(|(_, id)| self.attempts.get(id))
    }

    /// The attempts that may still give their task its result.
    pub fn contending(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values().filter(|attempt| !attempt.is_cancelled && !attempt.is_duplicate)
    }
}
