//! Starting tasks round a wide one that slots are being kept for.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use super::lane::SlotQueue;
use super::{Engine, State};
use crate::fairshare::BackfillJob;
use crate::policies::ExecutionMode;

/// A line of the shared queue is judged by this many tasks from its short end.
const GLANCE: usize = 8;

impl Engine {
    /// It may start no task that is wider, on any host.
    pub fn handle_allowance(&mut self, widest: u32) {
        if widest > std::mem::replace(&mut self.allowance, widest) {
            self.stir_all();
        }
    }

    /// The task goes first on the host, as soon as it fits.
    pub fn handle_promise(&mut self, host: HostId, task: Option<TaskId>) {
        match task {
            Some(task) => _ = self.promised.insert(host, task),
            None => _ = self.promised.remove(&host),
        }
    }

    /// The task that is next on the host, if it needs several slots and lacks some.
    pub fn held_up(&self, host: HostId) -> Option<TaskId> {
        self.next_in_line(host).filter(|&task| self.width(task, host) > self.free_slots(host).max(1))
    }

    /// The task lacks nothing there but slots, and is not meant for another host.
    pub fn awaits(&self, task: TaskId, host: HostId) -> bool {
        let progress = self.tasks[task.index()];
        progress.state == State::Ready
            && progress.seat.is_none_or(|seat| seat.host == host)
            && self.run(task, host).is_some()
            && self.is_supplied(task, host)
    }

    /// The task as a queue sees it, were it to start now.
    pub fn job(&self, task: TaskId, host: HostId, now: Seconds) -> BackfillJob {
        let run = self.run(task, host).filter(|_| self.knows_cost(task));
        let predicted = run.map(|run| run.mean + self.wait_for_inputs(task, host));
        BackfillJob { width: self.width(task, host), since: now, predicted, limit: None }
    }

    /// What is left of an attempt. Owners can hold it up for any time, so not even its timeout is a limit.
    pub fn job_left(&self, id: AttemptId, now: Seconds) -> Option<BackfillJob> {
        let attempt = self.attempts.get(&id)?;
        let predicted = self.knows_cost(attempt.task).then(|| self.time_left(attempt, now).mean);
        Some(BackfillJob {
            width: self.width(attempt.task, attempt.host),
            since: attempt.started,
            predicted,
            limit: None,
        })
    }

    pub(super) fn knows_cost(&self, task: TaskId) -> bool {
        self.costs.source(&self.workload.demand(task).needs).is_some()
    }

    /// All that it takes there is free, and it is over before its slots are needed.
    pub(super) fn has_room_for(&self, task: TaskId, host: HostId) -> bool {
        let room = &self.rooms[host.index()];
        self.width(task, host) <= self.free_slots(host)
            && self.is_supplied(task, host)
            && (!room.is_conditional() || room.admits(self.job(task, host, self.attention.now)))
    }

    /// The task of its own that the host is to start now.
    pub(super) fn next_to_start(&self, host: HostId) -> Option<TaskId> {
        let (promised, next) =
            (self.promised.get(&host).filter(|&&task| self.awaits(task, host)), self.next_in_line(host));
        let due = promised.copied().into_iter().chain(next).find(|&task| self.has_room_for(task, host));
        // A wide task is not passed until it has a promise.
        let may_pass = || {
            let is_too_long = next.is_some_and(|task| self.width(task, host) <= self.free_slots(host));
            self.rooms[host.index()].is_promised() || is_too_long
        };
        due.or_else(|| (self.mode() != ExecutionMode::Fixed && may_pass()).then(|| self.filler(host))?)
    }

    /// The shortest task in sight that has room.
    fn filler(&self, host: HostId) -> Option<TaskId> {
        let lines = self.shared.lines(|task| self.width(task, host) <= self.free_slots(host));
        let shared = lines.flat_map(|line| line.iter().rev().take(GLANCE)).map(|&(_, task)| task);
        let waiting = self.lanes[host.index()].iter().flat_map(SlotQueue::glance).chain(shared);
        let fitting = waiting.filter(|&task| self.has_room_for(task, host) && !self.shuns(task, host));
        fitting.filter_map(|task| Some((self.run(task, host)?.mean, task))).min().map(|(_, task)| task)
    }
}
