//! The work that a host could take on if it had more slots, from which a batch host decides how many to ask for.

use gleaner_model::{BatchBacklog, HostId, PilotSize, Seconds, TaskId, Workload};

use super::Engine;

/// A long queue is judged by this many of its tasks.
const SAMPLE: usize = 16;

impl Engine {
    /// What is planned for the host, and what it could take from others that they will not have begun after `wait`.
    /// Memory is as it was `declared`, since a job that asked for just what tasks were seen to use would be killed.
    pub fn backlog_for(&self, host: HostId, wait: Seconds, declared: &Workload) -> BatchBacklog {
        let is_counted = |task| self.workload.wish(task).is_some_and(|wish| !wish.uses.is_empty());
        let [plain, counted] =
            [false, true].map(|wanted| self.backlog_of(|task| is_counted(task) == wanted, host, wait, declared));
        plain.and(counted.within(self.grants_left() as f64 * f64::from(counted.largest.cpus)))
    }

    fn backlog_of(
        &self,
        which: impl Fn(TaskId) -> bool,
        host: HostId,
        wait: Seconds,
        declared: &Workload,
    ) -> BatchBacklog {
        let judge = |sample: Vec<TaskId>, count: f64| {
            let each = count / sample.len() as f64;
            let judged = sample
                .into_iter()
                .filter(|&task| each > 0.0 && which(task))
                .filter_map(|task| self.judge(task, each, host, declared));
            judged.fold(BatchBacklog::default(), BatchBacklog::and)
        };
        let begun_on = |other: HostId, task: TaskId| {
            let time = self.known_time(task, other).zip(self.pool.get(other));
            time.map_or(0.0, |(time, capacity)| (wait / capacity.time_for(time).max(Seconds(1e-6))).round())
        };
        let in_lanes = self.seats().filter_map(|(seat, lane)| {
            let (last, count) = (lane.waiting().next_back()?, lane.queue.len() as f64);
            if seat.host == host {
                return Some(judge(lane.glance().collect(), count));
            }
            self.is_adaptive().then(|| judge(vec![last], count - begun_on(seat.host, last)))
        });
        let in_lines = self.shared.lines(|task| self.run(task, host).is_some()).filter_map(|line| {
            let &(_, first) = line.first()?;
            let others = self.pool.usable().filter(|&(other, _)| other != host);
            let begun: f64 = others.map(|(other, capacity)| f64::from(capacity.slots) * begun_on(other, first)).sum();
            Some(judge(line.iter().take(SAMPLE).map(|&(_, task)| task).collect(), line.len() as f64 - begun))
        });
        in_lanes.chain(in_lines).fold(BatchBacklog::default(), BatchBacklog::and)
    }

    /// `count` tasks like this one, unless it is not for that host.
    fn judge(&self, task: TaskId, count: f64, host: HostId, declared: &Workload) -> Option<BatchBacklog> {
        let is_seated = self.tasks[task.index()].seat.is_some_and(|seat| seat.host == host);
        let run = self.run(task, host).filter(|_| is_seated || !self.shuns(task, host))?;
        let (needs, time) = (&declared.demand(task).needs, self.known_time(task, host));
        let at_a_stretch = time.filter(|_| !needs.may_move).unwrap_or_default();
        Some(BatchBacklog::of(count, PilotSize::of_task(run.width, needs.memory, at_a_stretch), time))
    }

    /// The task should take longer than one of the host's batch jobs, and cannot go on in the next.
    pub(super) fn outlasts(&self, task: TaskId, host: HostId) -> bool {
        let limit = self.pool.get(host).and_then(|capacity| capacity.longest);
        limit.is_some_and(|limit| self.known_time(task, host) > Some(limit))
            && !self.workload.demand(task).needs.may_move
    }
}
