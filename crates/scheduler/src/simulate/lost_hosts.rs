//! What a simulated host takes with it when it goes out of reach: the tasks that wait for their leases, and the
//! checkpoints that nobody could collect.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{HostId, Seconds, TaskId, Work};

use super::{Event, SimulatedAttempt, SimulatedOutcome, Simulation};
use crate::leases::{self, HeldTask, STANDBY_A_HOST, STANDBY_A_SLOT};
use crate::tasks::TaskState;

#[derive(Default)]
pub(super) struct LostHosts {
    /// Each held task's host, and when its lease is over.
    held: BTreeMap<TaskId, (HostId, Seconds)>,
    checkpoints: BTreeMap<TaskId, UncollectedCheckpoint>,
}

/// A checkpoint on a host that is off. It counts if the host is back before its task has begun elsewhere.
pub(super) struct UncollectedCheckpoint {
    pub(super) saved: Work,
    /// The attempt that saved it and that attempt's work, which are logged once it is known what they were worth.
    pub(super) attempt: SimulatedAttempt,
    pub(super) work: Work,
}

impl Simulation<'_> {
    /// The tasks that the host would keep from others if it went out of reach now: those that run there, and those that
    /// the dispatcher would have put on standby. Tasks that may be copied wait only seconds, which are left out.
    pub(super) fn tasks_leased_to(&self, host: HostId) -> Vec<HeldTask> {
        let input = self.engine.planning_input();
        let Some(capacity) = input.pool.get(host).filter(|_| self.machines.len() > 1) else { return Vec::new() };
        let running = self.engine.contending().filter(|attempt| attempt.host == host && !attempt.has_exited);
        let standby = self.engine.next_up(host).take(STANDBY_A_HOST.min(STANDBY_A_SLOT * capacity.slots as usize));
        let mut time_left = capacity.lease * f64::from(capacity.slots);
        let standby = standby.filter(|&task| !input.workload.uses_resources(task)).take_while(|&task| {
            let had_time = time_left > Seconds::ZERO;
            time_left -= self.engine.known_time(task, host).unwrap_or_default();
            had_time
        });
        let mut queue_time = Seconds::ZERO;
        let mut held = Vec::new();
        for (attempt, task) in running.map(|it| (Some(it.id), it.task)).chain(standby.map(|task| (None, task))) {
            let time = self.engine.time_allowed(attempt, task, host, self.origin + self.now).unwrap_or(capacity.lease);
            let end = if attempt.is_some() { time } else { queue_time + time };
            queue_time += time * (f64::from(self.engine.width(task, host)) / f64::from(capacity.slots));
            let needs = &input.workload.demand(task).needs;
            if !needs.may_copy {
                held.push(HeldTask { task, host, wait: leases::wait(needs, end, capacity.lease) });
            }
        }
        held
    }

    /// Keeps those of the tasks that are ready from all hosts, unless their own is up.
    pub(super) fn hold(&mut self, tasks: &[HeldTask]) {
        for &HeldTask { task, host, wait } in tasks {
            let is_away = self.machines[host.index()].as_ref().is_none_or(|machine| machine.is_down);
            if is_away && self.engine.tasks().state(task) == TaskState::Ready {
                self.engine.handle_hold(task);
                self.lost_hosts.held.insert(task, (host, self.now + wait));
                self.agenda.push(Reverse((self.now + wait, Event::LeaseEnd(task))));
            }
        }
    }

    /// The tasks that wait for a host now.
    pub fn held_tasks(&self) -> Vec<HeldTask> {
        let held = self.lost_hosts.held.iter();
        held.map(|(&task, &(host, until))| HeldTask { task, host, wait: until - self.now }).collect()
    }

    /// The lease that was to end at `time` is over, unless its host has come back meanwhile.
    pub(super) fn end_lease(&mut self, task: TaskId, time: Seconds) {
        if self.lost_hosts.held.get(&task).is_some_and(|&(_, until)| until == time) {
            self.lost_hosts.held.remove(&task);
            self.engine.handle_release(vec![task], self.origin + self.now);
        }
    }

    pub(super) fn leave_checkpoint(&mut self, checkpoint: UncollectedCheckpoint) {
        self.lost_hosts.checkpoints.insert(checkpoint.attempt.task, checkpoint);
    }

    /// The task begins without the checkpoint that a host which is off has, if there is one.
    pub(super) fn give_up_checkpoint(&mut self, task: TaskId) {
        if let Some(UncollectedCheckpoint { attempt, work, .. }) = self.lost_hosts.checkpoints.remove(&task) {
            self.log.note(SimulatedAttempt { outcome: SimulatedOutcome::Lost, ..attempt }, work, self.now);
        }
    }

    /// The host is back, so its checkpoints are collected and its tasks are free.
    pub(super) fn regain_host(&mut self, host: HostId) {
        let LostHosts { held, checkpoints } = &mut self.lost_hosts;
        for (task, checkpoint) in checkpoints.extract_if(.., |_, checkpoint| checkpoint.attempt.host == host) {
            self.engine.handle_checkpoint(task, checkpoint.saved);
            let attempt = SimulatedAttempt { outcome: SimulatedOutcome::Moved, ..checkpoint.attempt };
            self.log.note(attempt, checkpoint.work, self.now);
        }
        let free = held.extract_if(.., |_, &mut (holder, _)| holder == host).map(|(task, _)| task).collect();
        self.engine.handle_release(free, self.origin + self.now);
    }
}
