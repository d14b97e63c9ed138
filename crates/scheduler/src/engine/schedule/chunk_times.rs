//! How long a split's chunks take, and where they may start.

use gleaner_model::{Chunk, HostId, Seconds, Speed, TaskId, Work};
use gleaner_predict::{Capacity, ChunkTime, CostSource};

use super::{Attempt, Estimate, Schedule};
use crate::tasks::TaskState;

/// A chunk is overdue when it has taken this many times its expected time.
const OVERDUE: f64 = 1.2;
/// About how many chunks of a split each slot runs.
pub(crate) const CHUNKS_A_SLOT: usize = 16;

impl Schedule {
    pub(crate) fn is_split(&self, task: TaskId) -> bool {
        !self.splits.tasks().is_empty() && self.needs(task).division.is_some()
    }

    /// The number of tasks that this one is as good as, where time is estimated from the longest and from the mean task.
    pub(crate) fn pieces(&self, task: TaskId) -> usize {
        if self.is_split(task) { CHUNKS_A_SLOT * self.hosts.pool().slots().max(1) } else { 1 }
    }

    /// Whether the split may start chunks, as far as its task's state goes.
    pub(crate) fn is_under_way(&self, task: TaskId) -> bool {
        matches!(self.tasks.state(task), TaskState::Ready | TaskState::Running)
    }

    pub(crate) fn chunk_attempts(&self, task: TaskId) -> impl Iterator<Item = (&Attempt, Chunk)> {
        let own = self.attempts.all().filter(move |attempt| attempt.task == task);
        own.filter_map(|attempt| Some((attempt, attempt.chunk?)))
    }

    /// Whether all that a chunk takes on the host is free. Its size is chosen later, to suit the host's hours.
    pub(crate) fn has_room_for_chunk(&self, task: TaskId, host: HostId) -> bool {
        self.width(task, host) <= self.slots.free_on(host)
            && self.may_use(task, host)
            && self.has_resources(task, host)
            && !self.slots.available_on(host).is_reserved()
            && self.hosts.capacity(host).is_some_and(|capacity| !capacity.is_closed())
    }

    /// What is known of the whole task's cost, from its description or from earlier sweeps.
    fn prior_source(&self, task: TaskId) -> Option<CostSource> {
        self.costs.source(self.needs(task)).filter(|&source| source != CostSource::Others)
    }

    /// Whether the split's times are those that its chunks have shown.
    pub(crate) fn trusts_chunks(&self, task: TaskId) -> bool {
        let Some(setup) = self.splits.get(task).map(|split| split.setup()) else { return false };
        let has_shown_any = || setup.costs.belief(setup.extent.whole().size()).is_some();
        setup.knows_costs() || self.prior_source(task).is_none() && has_shown_any()
    }

    /// What the task's cost rests on. `None` if nothing gives it a scale.
    pub(crate) fn cost_source(&self, task: TaskId) -> Option<CostSource> {
        if self.trusts_chunks(task) {
            Some(CostSource::Chunks)
        } else if self.is_split(task) {
            self.prior_source(task)
        } else {
            self.costs.source(self.needs(task))
        }
    }

    /// The time of the split's chunks on the idle host. `None` while nothing is known of that.
    pub(crate) fn chunk_time(&self, task: TaskId, host: HostId) -> Option<ChunkTime> {
        let (split, capacity) = self.splits.get(task).zip(self.hosts.capacity(host))?;
        if self.trusts_chunks(task) {
            return split.setup().costs.time_on(host, capacity.speed);
        }
        self.prior_source(task)?;
        let demand = self.workload.demand(task);
        Some(ChunkTime {
            startup: Work(demand.needs.division?.startup.unwrap_or_default().0) / capacity.speed,
            a_unit: self.costs.idle_time(demand, host, capacity) * (1.0 / split.extent().whole().size() as f64),
            waiting: self.costs.waiting(&demand.needs, capacity),
        })
    }

    /// The mean work of the split's unfinished ranges. `None` unless it has its setup and a known cost.
    pub(crate) fn split_work_left(&self, task: TaskId) -> Option<Work> {
        let units = self.splits.get(task)?.setup().units_left();
        let (host, &Capacity { speed: Speed(speed), .. }) = self.hosts.pool().usable().next()?;
        Some(Work(self.chunk_time(task, host)?.of(units).0 * speed))
    }

    /// How many times its expected time the attempt's chunk now seems to need. Nothing tells how far a chunk has come, so
    /// one that is overdue is taken to be halfway.
    pub(crate) fn chunk_overrun(&self, attempt: &Attempt, now: Seconds) -> f64 {
        let time = attempt.chunk.zip(self.chunk_time(attempt.task, attempt.host));
        let ratio = time.map_or(0.0, |(chunk, time)| self.done_by(attempt, now).0 / time.of(chunk.size()).0.max(1e-9));
        if ratio > OVERDUE { 1.0 + 2.0 * (ratio - 1.0) } else { 1.0 }
    }

    /// The time until the process of a chunk's attempt ends.
    pub(super) fn chunk_time_left(
        &self,
        attempt: &Attempt,
        chunk: Chunk,
        capacity: &Capacity,
        now: Seconds,
    ) -> Estimate {
        let Some(time) = self.chunk_time(attempt.task, attempt.host) else {
            // All that is known is that the attempt has not ended yet.
            return Estimate { mean: now - attempt.started, deviation: Seconds::ZERO };
        };
        let whole = time.of(chunk.size()) * self.chunk_overrun(attempt, now);
        let done = self.done_by(attempt, now);
        let left = Estimate::of((whole - done).max(done - whole), time.waiting, capacity);
        let launch = if attempt.has_begun { Seconds::ZERO } else { capacity.launch };
        Estimate { mean: launch + left.mean + self.stall(attempt, now), ..left }
    }
}
