//! The work that a host could take on if it had more slots, from which a batch host decides how many to ask for.

use gleaner_model::{BatchBacklog, HostId, PilotSize, Seconds, TaskId, Workload};

use crate::engine::schedule::Schedule;

/// A long line of the shared queue is judged by this many of its tasks.
const SAMPLE: usize = 16;
/// A split asks for a slot for each so much of its work.
const CHUNK_FOR_A_JOB: Seconds = Seconds(10.0);

/// One look at the queues on behalf of one host.
pub(in crate::engine) struct BacklogSurvey<'a> {
    pub schedule: &'a Schedule,
    pub host: HostId,
    /// How long the host will wait for more slots. What other hosts begin in that time is no backlog.
    pub wait: Seconds,
}

impl BacklogSurvey<'_> {
    /// What is planned for the host, and what it could take from others.
    pub fn backlog(&self) -> BatchBacklog {
        let workload = &self.schedule.workload;
        let plain = self.backlog_of(|task| !workload.uses_resources(task));
        let counted = self.backlog_of(|task| workload.uses_resources(task));
        let grants_left = self.schedule.resources.grants_left(&workload.matches);
        plain.and(counted.within(grants_left as f64 * f64::from(counted.largest.cpus)))
    }

    fn backlog_of(&self, is_counted: impl Fn(TaskId) -> bool) -> BatchBacklog {
        let Self { schedule, host, .. } = *self;
        let mut backlog = BatchBacklog::default();
        let mut add = |sample: Vec<TaskId>, count: f64| {
            let each = count / sample.len() as f64;
            let counted = sample.into_iter().filter(|&task| each > 0.0 && is_counted(task));
            let sized = counted.filter_map(|task| self.backlog_like(task, each));
            backlog = backlog.and(sized.fold(BatchBacklog::default(), BatchBacklog::and));
        };
        for (slot, _) in schedule.slots.all() {
            let queue = schedule.queues.of(slot);
            let Some(last) = queue.tasks().next_back() else { continue };
            if slot.host == host {
                add(queue.sample().collect(), queue.len() as f64);
            } else if schedule.is_adaptive() {
                add(vec![last], queue.len() as f64 - self.begun_in_a_slot(slot.host, last));
            }
        }
        for line in schedule.queues.shared_lines(|task| schedule.may_use(task, host)) {
            let Some(first) = line.tasks().next() else { continue };
            let others = schedule.hosts.pool().usable().filter(|&(other, _)| other != host);
            let begun: f64 = others.map(|(other, it)| f64::from(it.slots) * self.begun_in_a_slot(other, first)).sum();
            add(line.tasks().take(SAMPLE).collect(), line.len() as f64 - begun);
        }
        let splits = schedule.splits.tasks().iter().copied().filter(|&task| is_counted(task));
        splits.filter_map(|task| self.backlog_of_split(task)).fold(backlog, BatchBacklog::and)
    }

    /// What is uncut of a split, as chunks that are worth a batch job's slot.
    fn backlog_of_split(&self, task: TaskId) -> Option<BatchBacklog> {
        let Self { schedule, host, .. } = *self;
        let split = schedule.splits.get(task).filter(|split| split.has_waiting_work())?;
        let capacity =
            schedule.hosts.capacity(host).filter(|_| schedule.is_under_way(task) && schedule.may_use(task, host))?;
        let width = schedule.width(task, host);
        let time = schedule.chunk_time(task, host).map(|time| time.of(split.uncut_units()));
        let count = time.map_or(f64::from(capacity.slots / width), |time| (time / CHUNK_FOR_A_JOB).ceil().max(1.0));
        let declared: &Workload = schedule.tasks.workload();
        let size = PilotSize::of_task(width, declared.demand(task).needs.memory, declared.gpus(task), Seconds::ZERO);
        Some(BatchBacklog::of(count, size, time.map(|time| time * count.recip())))
    }

    /// How many tasks like this one a slot of the other host begins during the wait.
    fn begun_in_a_slot(&self, other: HostId, task: TaskId) -> f64 {
        match self.schedule.known_time(task, other).zip(self.schedule.hosts.capacity(other)) {
            Some((time, capacity)) => (self.wait / capacity.time_for(time).max(Seconds(1e-6))).round(),
            None => 0.0,
        }
    }

    /// The backlog of `count` tasks like this one, unless it is not for the host.
    fn backlog_like(&self, task: TaskId, count: f64) -> Option<BatchBacklog> {
        let Self { schedule, host, .. } = *self;
        let is_planned_here = schedule.queues.slot(task).is_some_and(|slot| slot.host == host);
        if !schedule.may_use(task, host) || !is_planned_here && schedule.avoids(task, host) {
            return None;
        }
        // A job that asked for just the memory that tasks were seen to use would be killed, so the declared one counts.
        let declared: &Workload = schedule.tasks.workload();
        let needs = &declared.demand(task).needs;
        let time = schedule.known_time(task, host);
        let at_a_stretch = time.filter(|_| !needs.may_move).unwrap_or_default();
        let size = PilotSize::of_task(schedule.width(task, host), needs.memory, declared.gpus(task), at_a_stretch);
        Some(BatchBacklog::of(count, size, time))
    }
}
