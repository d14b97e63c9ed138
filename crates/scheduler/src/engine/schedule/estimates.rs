//! How long things will take, given a schedule: a task that starts now, an attempt that runs, and a slot's queue.

use std::cmp::Reverse;

use gleaner_model::{HostId, Probability, Seconds, TaskId, Work};
use gleaner_predict::{Capacity, CostSource, Lognormal, PlacedTask, horizon};

use super::{Attempt, Schedule, Slot};
use crate::fairshare::BackfillJob;
use crate::policies::RunEstimate;

/// Noticing a stall and doing the task again elsewhere loses about this many times the task's length.
const COST_OF_ESCAPE: f64 = 1.5;
const NEVER: Seconds = Seconds(1e15);
/// However much a checkpoint holds, this share of the task is taken to be left.
const LEAST_SHARE_LEFT: f64 = 0.05;
/// A task is worth hastening if the chain that it heads ends after this share of the time that is left.
const NEARLY_CRITICAL: f64 = 0.7;
pub(in crate::engine) const CHANCE_OF_LONG: f64 = 0.2;
const REVIEW_SHARE: f64 = 0.125;
/// A chunk is allowed this many times its expected time, as records differ in cost.
const MARGIN_FOR_CHUNKS: f64 = 2.0;
const SHORTEST_REVIEW_INTERVAL: Seconds = Seconds(0.5);

/// When something will end, counted from now.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Estimate {
    pub mean: Seconds,
    pub deviation: Seconds,
}

/// How long a running task is taken to be, where its cost is uncertain.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Length {
    Mean,
    /// Typical of the longest outcomes, which have [`CHANCE_OF_LONG`] in all. Only these hold up a sweep's end.
    Long,
}

/// What an attempt's progress says about its task.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Remainder {
    /// How many times its expected cost the task now seems to need.
    pub overrun: f64,
    /// The idle seconds that the attempt still has to do.
    pub idle: Seconds,
}

impl Estimate {
    /// The time for `idle` seconds on that host, of which the share `waiting` needs no CPU.
    pub fn of(idle: Seconds, waiting: f64, capacity: &Capacity) -> Self {
        let computing = idle * (1.0 - waiting);
        Self { mean: idle - computing + capacity.time_for(computing), deviation: capacity.deviation_for(computing) }
    }

    /// The time that is so many deviations late.
    pub(crate) fn cautious(self, caution: f64) -> Seconds {
        // Times are skewed, and a deviation can be several times the mean.
        if caution == 0.0 { self.mean } else { self.mean * (caution * self.law().spread).exp() }
    }

    pub fn law(self) -> Lognormal {
        Lognormal::with_moments(self.mean.0, self.deviation.0)
    }
}

/// Tasks that have yet to start.
impl Schedule {
    /// How the task would run from its beginning. `None` if it cannot run on the host, or was refused there.
    pub(crate) fn whole_run(&self, task: TaskId, host: HostId) -> Option<RunEstimate> {
        self.planning_input().run(task, host).filter(|_| !self.was_refused(task, host))
    }

    /// The mean time of the task if it began now, from its checkpoint. `None` unless it may use the host.
    pub fn mean_time(&self, task: TaskId, host: HostId) -> Option<Seconds> {
        let run = self.whole_run(task, host).filter(|_| !self.hosts.is_spared(host))?;
        let capacity = self.hosts.capacity(host)?;
        let idle = run.idle - self.head_start(task, capacity, run.idle);
        let computing = idle * (1.0 - self.costs.waiting(self.needs(task), capacity));
        Some(capacity.launch + idle - computing + capacity.time_for(computing))
    }

    /// The time of the task at `overrun` times its expected cost, with its inputs. `None` unless it could start on the
    /// host now.
    pub(crate) fn time_if_started(&self, task: TaskId, host: HostId, overrun: f64) -> Option<Estimate> {
        let run = self.whole_run(task, host)?;
        let could_start = self.has_room_for(task, host) && !self.avoids(task, host) && !self.hosts.is_spared(host);
        if could_start { self.time_of_run(task, host, run, overrun) } else { None }
    }

    pub(crate) fn could_start(&self, task: TaskId, host: HostId) -> bool {
        self.time_if_started(task, host, 1.0).is_some()
    }

    fn time_of_run(&self, task: TaskId, host: HostId, run: RunEstimate, overrun: f64) -> Option<Estimate> {
        let capacity = self.hosts.capacity(host)?;
        let whole = run.idle * overrun;
        let idle = whole - self.head_start(task, capacity, whole);
        let waiting = self.costs.waiting(self.needs(task), capacity);
        let time = Estimate::of(idle, waiting, &self.capacity_for(task, capacity, idle));
        Some(Estimate { mean: self.wait_for_inputs(task, host) + capacity.launch + time.mean, ..time })
    }

    /// The idle seconds of the task on the host, if its cost has a scale.
    pub fn known_time(&self, task: TaskId, host: HostId) -> Option<Seconds> {
        self.costs.source(self.needs(task))?;
        Some(self.planning_input().run(task, host)?.idle)
    }

    /// The part of `idle` seconds that the task's checkpoint spares an attempt on that host.
    pub(crate) fn head_start(&self, task: TaskId, capacity: &Capacity, idle: Seconds) -> Seconds {
        let saved = self.attempts.checkpoint_of(task);
        saved.map_or(Seconds::ZERO, |saved| (saved / capacity.speed).min(idle * (1.0 - LEAST_SHARE_LEFT)))
    }

    /// About how long the task would wait for its inputs on that host.
    pub(crate) fn wait_for_inputs(&self, task: TaskId, host: HostId) -> Seconds {
        self.transfers.time_to_send(self.workload.file_graph.inputs(task), host, self.polled)
    }

    /// The host as a task of about `idle` seconds meets it. A task that can escape never waits out a long owner job.
    pub(crate) fn capacity_for(&self, task: TaskId, capacity: &Capacity, idle: Seconds) -> Capacity {
        let can_escape = self.needs(task).can_escape() && self.hosts.slots_in_use() > capacity.slots as usize;
        let queue = if can_escape { capacity.queue.cut_short(idle * COST_OF_ESCAPE) } else { capacity.queue };
        Capacity { queue, ..*capacity }
    }

    /// The task as backfilling sees it, were it to start now.
    pub(crate) fn backfill_job(&self, task: TaskId, host: HostId, now: Seconds) -> BackfillJob {
        let time = self.mean_time(task, host).filter(|_| self.knows_cost(task));
        let predicted = time.map(|time| time + self.wait_for_inputs(task, host));
        BackfillJob { width: self.width(task, host), since: now, predicted, limit: None }
    }

    /// The time to allow the task on that host, or what is left of that for its `attempt`. It is the expected time,
    /// with the task's cost taken a deviation high. `None` unless a cost was stated or learned for the task's program.
    pub fn time_allowed(&self, task: TaskId, host: HostId, attempt: Option<&Attempt>, now: Seconds) -> Option<Seconds> {
        if let Some(attempt) = attempt.filter(|attempt| attempt.chunk.is_some()) {
            return self.knows_cost(task).then(|| self.time_left(attempt, now).mean * MARGIN_FOR_CHUNKS);
        }
        let demand = self.workload.demand(task);
        self.costs.source(&demand.needs).filter(|source| !matches!(source, CostSource::Others))?;
        let capacity = self.hosts.capacity(host)?;
        let margin = self.costs.spread(demand).exp();
        let expected = self.costs.idle_time(demand, host, capacity);
        let Some(attempt) = attempt else { return Some(capacity.launch + capacity.time_for(expected * margin)) };
        // A task that has outrun its cost may go on for as long again.
        let done = self.done_by(attempt, now);
        let overdue = if done > expected { done } else { Seconds::ZERO };
        let left = (self.remainder(attempt, capacity, now).idle * margin).max(overdue);
        Some(capacity.time_for(left) + self.stall(attempt, now))
    }
}

/// Attempts that run.
impl Schedule {
    /// How much longer an attempt is expected to be stalled. Owners' jobs have heavy tails, so that is at least as long
    /// again.
    pub fn stall(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        let Some(so_far) = attempt.stalled_since.map(|since| now - since) else { return Seconds::ZERO };
        match self.hosts.capacity(attempt.host).map(|capacity| capacity.queue) {
            Some(queue) if queue.utilization() > 0.0 => {
                so_far.max(Seconds(queue.busy_period().mean_above(so_far.0)) - so_far)
            }
            _ => so_far,
        }
    }

    /// The idle seconds that an attempt has done: as last reported, and since then at its host's pace.
    pub fn done_by(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        let advances = attempt.has_begun && attempt.stalled_since.is_none();
        let Some(capacity) = self.hosts.capacity(attempt.host).filter(|_| advances) else { return attempt.done };
        let waiting = self.costs.waiting(self.needs(attempt.task), capacity);
        attempt.done + (now - attempt.reported) * (1.0 / (waiting + (1.0 - waiting) / capacity.spare_now()))
    }

    /// The idle seconds that an attempt has done, as far as they say anything about its task's cost. An attempt that is
    /// only presumed to be overdue does not count as overdue.
    pub fn progress(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        let done = self.done_by(attempt, now);
        match self.hosts.capacity(attempt.host) {
            Some(capacity) if attempt.done > Seconds::ZERO => {
                let expected = self.costs.idle_time(self.workload.demand(attempt.task), attempt.host, capacity);
                done.min(expected).max(attempt.done)
            }
            _ => done,
        }
    }

    /// The idle seconds on the attempt's host that its task is known to need: its own `progress`, or what another attempt
    /// of the task has shown.
    pub(crate) fn least_needed(&self, attempt: &Attempt, progress: Seconds, now: Seconds) -> Seconds {
        let demand = self.workload.demand(attempt.task);
        let idle_time = |host| Some(self.costs.idle_time(demand, host, self.hosts.capacity(host)?).0);
        let others = self.attempts.contenders_of(attempt.task).filter(|other| other.id != attempt.id);
        let shown =
            others.map(|other| (other.host, self.progress(other, now))).chain(self.attempts.reached_by(attempt.task));
        let here =
            shown.filter_map(|(host, done)| Some(done * (idle_time(attempt.host)? / idle_time(host)?.max(1e-9))));
        here.fold(progress, Seconds::max)
    }

    pub(crate) fn remainder(&self, attempt: &Attempt, capacity: &Capacity, now: Seconds) -> Remainder {
        self.remainder_if(Length::Mean, attempt, capacity, now)
    }

    fn remainder_if(&self, length: Length, attempt: &Attempt, capacity: &Capacity, now: Seconds) -> Remainder {
        let demand = self.workload.demand(attempt.task);
        let task = PlacedTask { demand, host: attempt.host, capacity };
        let expected = self.costs.idle_time(demand, attempt.host, capacity);
        let done = self.done_by(attempt, now);
        let whole = if self.knows_cost(attempt.task) {
            let needed = self.least_needed(attempt, self.progress(attempt, now), now);
            let mean = self.costs.given_progress(task, needed);
            match length {
                Length::Mean => mean,
                Length::Long => {
                    mean.max(self.costs.time_exceeded_with(task, needed, Probability::new(CHANCE_OF_LONG / 2.0)))
                }
            }
        } else {
            // All that is known is that the attempt has not ended yet.
            done + now - attempt.started
        };
        Remainder { overrun: whole.0 / expected.0.max(1e-9), idle: (whole - done).max((done - whole) * 0.5) }
    }

    /// The time until the attempt's process ends. Its deviation is from the owners alone, since a copy would not escape
    /// the task's own cost.
    pub fn time_left(&self, attempt: &Attempt, now: Seconds) -> Estimate {
        self.time_left_if(Length::Mean, attempt, now)
    }

    pub(crate) fn time_left_if(&self, length: Length, attempt: &Attempt, now: Seconds) -> Estimate {
        let capacity = match self.hosts.capacity(attempt.host) {
            Some(_) if attempt.has_exited || attempt.is_cancelled => return Estimate::default(),
            Some(capacity) => capacity,
            // The attempt's host is out of reach, or out of use.
            None => return Estimate { mean: NEVER, deviation: Seconds::ZERO },
        };
        if let Some(chunk) = attempt.chunk {
            return self.chunk_time_left(attempt, chunk, capacity, now);
        }
        let remainder = self.remainder_if(length, attempt, capacity, now);
        if let Some(Slot { host, .. }) = attempt.destination
            && let Some(run) = self.whole_run(attempt.task, host)
            && let Some(afresh) = self.time_of_run(attempt.task, host, run, remainder.overrun)
        {
            return afresh;
        }
        let demand = self.workload.demand(attempt.task);
        let met = self.capacity_for(attempt.task, capacity, self.costs.idle_time(demand, attempt.host, capacity));
        let left = Estimate::of(remainder.idle, self.costs.waiting(&demand.needs, capacity), &met);
        let stall = self.stall(attempt, now);
        let staging = if attempt.has_begun { Seconds::ZERO } else { self.wait_for_inputs(attempt.task, attempt.host) };
        Estimate { mean: staging + left.mean + stall, deviation: Seconds(left.deviation.0.hypot(stall.0)) }
    }

    /// How many times its expected cost a running task now seems to need.
    pub fn overrun(&self, length: Length, task: TaskId, now: Seconds) -> f64 {
        let overrun = |attempt: &Attempt| {
            Some(self.remainder_if(length, attempt, self.hosts.capacity(attempt.host)?, now).overrun)
        };
        self.attempts.contenders_of(task).filter_map(overrun).reduce(f64::max).unwrap_or(1.0)
    }

    /// The mean work that an open task still needs.
    pub(crate) fn work_left(&self, task: TaskId, now: Seconds) -> Work {
        if let Some(work) = self.split_work_left(task) {
            return work;
        }
        let demand = self.workload.demand(task);
        let shares = self.attempts.contenders_of(task).filter_map(|attempt| {
            let capacity = self.hosts.capacity(attempt.host)?;
            let expected = self.costs.idle_time(demand, attempt.host, capacity);
            Some(self.remainder(attempt, capacity, now).idle.0 / expected.0.max(1e-9))
        });
        self.costs.work(demand) * shares.reduce(f64::min).unwrap_or(1.0)
    }

    /// Each running task with the time until its first attempt ends, `caution` deviations late. The latest comes first.
    pub(crate) fn running_ends(&self, caution: f64, now: Seconds) -> Vec<(Seconds, TaskId)> {
        let end = |attempt: &Attempt| (attempt.task, self.time_left(attempt, now).cautious(caution));
        let mut ends = Vec::from_iter(self.attempts.contending().map(end));
        ends.sort();
        ends.dedup_by_key(|(task, _)| *task);
        ends.sort_by_key(|&(task, end)| (Reverse(end), task));
        ends.into_iter().map(|(task, end)| (end, task)).collect()
    }

    /// For how long from now a running task can go on without holding up the tasks that wait for it.
    pub(crate) fn slack(&self, task: TaskId, now: Seconds) -> Seconds {
        let slack = self.timetable.tail(task).map(|tail| (self.timetable.end() - now) * NEARLY_CRITICAL - tail);
        slack.unwrap_or_default().max(Seconds::ZERO)
    }
}

/// Slots, and the sweep as a whole.
impl Schedule {
    /// The time until the slot could get on with another task.
    pub(crate) fn free_after(&self, slot: Slot, now: Seconds) -> Seconds {
        let usage = self.slots.get(slot);
        match usage.attempt.and_then(|id| self.attempts.get(id)) {
            Some(attempt) => self.time_left(attempt, now).mean,
            None => (usage.stalled_until.max(usage.taken_until) - now).max(Seconds::ZERO),
        }
    }

    /// The time until the first of the host's slots could get on with another task, if the host has any.
    pub(crate) fn soonest_free(&self, host: HostId, now: Seconds) -> Option<Seconds> {
        self.slots.on(host).map(|(slot, _)| self.free_after(slot, now)).min()
    }

    /// The time until the slot is through with its attempt and its queue.
    pub fn backlog(&self, slot: Slot, now: Seconds) -> Seconds {
        let queue = self.queues.of(slot);
        let mut sampled = 0.0;
        let mut total = Seconds::ZERO;
        for task in queue.sample() {
            sampled += 1.0;
            total += self.mean_time(task, slot.host).unwrap_or_default();
        }
        self.free_after(slot, now) + total * (queue.len() as f64 / f64::max(sampled, 1.0))
    }

    /// How long the schedule can go without a review. Hosts fall behind without any event, so that is a share of the
    /// latest attempt's time: its expected time, or its time so far if that is longer.
    pub(crate) fn review_interval(&self, now: Seconds) -> Seconds {
        let latest = self.attempts.all().max_by_key(|attempt| attempt.started);
        let time = latest.and_then(|it| Some(self.whole_run(it.task, it.host)?.idle.max(now - it.started)));
        (time.unwrap_or_default() * REVIEW_SHARE).max(SHORTEST_REVIEW_INTERVAL)
    }

    /// About how long the open tasks will take, which is the time over which load matters.
    pub fn horizon(&self) -> Seconds {
        if !self.knows_all_costs() {
            return Seconds::HOUR;
        }
        let works = self.open_tasks().flat_map(|task| {
            let work = self.split_work_left(task).unwrap_or_else(|| self.costs.work(self.workload.demand(task)));
            let pieces = self.pieces(task);
            std::iter::repeat_n(work * (1.0 / pieces as f64), pieces)
        });
        let in_use = self.hosts.pool().usable().filter(|&(host, _)| !self.hosts.is_spared(host));
        let planned = if self.timetable.is_timed() { self.timetable.end() - self.polled } else { Seconds::ZERO };
        horizon(works, in_use.map(|(_, capacity)| capacity)).max(planned)
    }
}
