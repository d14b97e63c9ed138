//! A simulated attempt's life: its inputs are sent, it runs, and its outputs come back.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{
    AttemptId, EndReason, FileId, HostId, Needs, ProgramId, ResourceUsage, Seconds, Speed, TaskId, Transfer, Work,
};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::lost_hosts::UncollectedCheckpoint;
use super::process::{Process, Step};
use super::{Event, SimulatedAttempt, SimulatedOutcome, Simulation};
use crate::engine::{Attempt, Engine, TIME_TO_MOVE};

/// Which attempts fail by their task's own fault, in one simulation. By default none does.
#[derive(Default)]
pub(crate) struct TaskFailures {
    odds: BTreeMap<ProgramId, FailureOdds>,
    seed: u64,
}

/// How one program's attempts fail.
pub(crate) struct FailureOdds {
    /// The chances that a task's first try fails, and that each later one does.
    pub(crate) first_try: f64,
    pub(crate) retry: f64,
    /// What a failed attempt takes.
    pub(crate) computing: Work,
    pub(crate) waiting: Seconds,
    /// An attempt that has come this far does not fail any more.
    pub(crate) safe_after: Seconds,
}

impl TaskFailures {
    pub(crate) fn new(odds: BTreeMap<ProgramId, FailureOdds>, seed: u64) -> Self {
        Self { odds, seed }
    }

    /// What the attempt takes until it fails, if it does. It has had `done` already. The draw is one for each try of a
    /// task, so a copy or a restart does not escape a failure.
    fn draw(&self, attempt: &Attempt, done: Seconds, speed: Speed, engine: &Engine) -> Option<ResourceUsage> {
        let odds = self.odds.get(&engine.planning_input().workload.demand(attempt.task).needs.program)?;
        let failures = engine.states().failures(attempt.task);
        let number = u64::from(failures) << 32 | attempt.task.index() as u64;
        let chance = if failures == 0 { odds.first_try } else { odds.retry };
        let may_fail =
            done <= odds.safe_after && !attempt.has_exited && !attempt.is_duplicate && attempt.chunk.is_none();
        let fails = may_fail && Random::seed_from_u64(self.seed ^ number).random::<f64>() < chance;
        let idle = (odds.computing / speed + odds.waiting).max(done).max(attempt.head_start);
        fails.then_some(ResourceUsage { idle, waiting: odds.waiting })
    }
}

/// Attempts.
impl Simulation<'_> {
    /// For an attempt that the engine had started before the simulation began.
    pub(super) fn take_over(&mut self, attempt: Attempt) {
        if attempt.is_cancelled || self.machines[attempt.host.index()].is_none() {
            self.engine.handle_end(attempt.id, EndReason::Lost, self.origin);
        } else if attempt.has_exited {
            self.stage(attempt, Some(self.engine.progress(&attempt, self.origin)));
            self.begin(attempt.id);
            self.exit(attempt.id);
        } else {
            let is_under_way = attempt.has_begun || self.engine.first_missing(&attempt, 0).is_none();
            self.stage(attempt, is_under_way.then(|| self.engine.progress(&attempt, self.origin).max(Seconds(1e-9))));
            if attempt.is_leaving {
                self.evict(attempt.id);
            }
        }
    }

    /// Takes up an attempt. `done` is the idle seconds that it has done, if it is under way already.
    pub(super) fn stage(&mut self, attempt: Attempt, done: Option<Seconds>) {
        let Attempt { id, task, host, head_start, .. } = attempt;
        self.give_up_checkpoint(task);
        let Some(machine) = &self.machines[host.index()] else {
            self.engine.handle_end(id, EndReason::Lost, self.origin + self.now);
            return;
        };
        let so_far = done.unwrap_or_default();
        let failure = self.world.task_failures.draw(&attempt, so_far, machine.capacity.speed, &self.engine);
        let took = match attempt.chunk {
            Some(chunk) => {
                let whole = self.engine.split(task).map_or(chunk, |split| split.extent.whole());
                self.truth.chunk_took(task, (chunk, whole), host, &machine.capacity, so_far)
            }
            None => failure.unwrap_or_else(|| self.truth.took(task, host, &machine.capacity, so_far)),
        };
        let Needs { cpus, timeout, .. } = *self.engine.planning_input().workload.demand(task).needs;
        // A forecast has to count a timeout's retries, and what it blocks. In `simulate`, no task fails.
        let times_out = self.world.detail.is_none() && !attempt.has_exited && timeout.is_some_and(|it| took.idle >= it);
        let fails = failure.is_some() || times_out;
        let never = Seconds(f64::INFINITY);
        let mark = (done.unwrap_or(head_start).min(took.idle), self.now);
        self.processes.insert(
            id,
            Process { attempt, cpus, took, fails, step: Step::Staging, supplied: 0, began: never, due: never, mark },
        );
        match done {
            Some(_) => self.begin_after(id, self.engine.stall(&attempt, self.origin)),
            None => self.go_on(id),
        }
    }

    /// Starts the attempt's process, now that its inputs are there.
    pub(super) fn launch(&mut self, id: AttemptId) {
        self.waiting.remove(&id);
        let Some(Attempt { task, host, head_start, chunk, .. }) =
            self.processes.get(&id).map(|process| process.attempt)
        else {
            return;
        };
        let launch = self.machines[host.index()].as_ref().map_or(Seconds::ZERO, |machine| machine.capacity.launch);
        let launch = launch + chunk.map_or(Seconds::ZERO, |chunk| self.wait_for_chunk(task, host, chunk));
        self.begin_after(id, if head_start > Seconds::ZERO { launch + TIME_TO_MOVE } else { launch });
    }

    fn begin_after(&mut self, id: AttemptId, delay: Seconds) {
        let began = self.now + delay;
        if let Some(process) = self.processes.get_mut(&id) {
            process.began = began;
            process.due = began;
            process.mark.1 = began;
        }
        if began > self.now { self.agenda.push(Reverse((began, Event::Due(id)))) } else { self.begin(id) }
    }

    pub(super) fn begin(&mut self, id: AttemptId) {
        self.engine.handle_begin(id, self.origin + self.now);
        self.change_step(id, Step::Running);
    }

    pub(super) fn exit(&mut self, id: AttemptId) {
        if self.processes.get(&id).is_some_and(|process| process.fails) {
            return self.end(id, EndReason::Failed);
        }
        self.change_step(id, Step::Fetching(self.now));
        self.engine.handle_outputs(id, self.origin + self.now);
        self.engine.handle_exit(id);
        self.go_on(id);
        self.wake();
    }

    /// Ends an attempt whose task is to run elsewhere, from its checkpoint if it can.
    pub(super) fn evict(&mut self, id: AttemptId) {
        let Some(process) = self.processes.get(&id) else { return };
        let may_move = self.engine.planning_input().workload.demand(process.attempt.task).needs.may_move;
        self.end(id, if may_move { EndReason::Checkpointed } else { EndReason::Evicted });
    }

    pub(super) fn end(&mut self, id: AttemptId, reason: EndReason) {
        if reason == EndReason::Checkpointed
            && let Some((task, saved)) = self.checkpoint_of(id)
        {
            self.engine.handle_checkpoint(task, saved);
        }
        if let Some((attempt, work)) = self.close(id, reason) {
            self.log.note(attempt, work, self.now);
        }
    }

    /// Ends an attempt that saves a checkpoint as its host is shut down.
    pub(super) fn end_leaving_checkpoint(&mut self, id: AttemptId) {
        if let Some((_, saved)) = self.checkpoint_of(id)
            && let Some((attempt, work)) = self.close(id, EndReason::Lost)
        {
            self.leave_checkpoint(UncollectedCheckpoint { saved, attempt, work });
        }
    }

    /// The attempt's task, and the work that it would save now.
    fn checkpoint_of(&mut self, id: AttemptId) -> Option<(TaskId, Work)> {
        let process = self.processes.get(&id)?;
        let machine = self.machines[process.attempt.host.index()].as_mut()?;
        Some((process.attempt.task, Work(process.done_by(machine, self.now).0 * machine.capacity.speed.0)))
    }

    /// Removes the attempt's process and tells the engine. Returns the attempt for the log, with its work.
    fn close(&mut self, id: AttemptId, reason: EndReason) -> Option<(SimulatedAttempt, Work)> {
        let process = self.processes.get(&id)?;
        let machine = self.machines[process.attempt.host.index()].as_mut()?;
        let Attempt { task, host, slot, head_start, is_duplicate, chunk, .. } = process.attempt;
        let work = process.work(machine, self.now);
        let start = process.began.min(self.now);
        let end = if let Step::Fetching(exited) = process.step { exited } else { self.now };
        let idle = (process.took.idle - head_start).max(Seconds::ZERO);
        // Chunks are sized by what earlier ones took, so even a quick replay has to learn from them.
        let usage = (self.world.detail.is_some() || chunk.is_some()).then_some(ResourceUsage { idle, ..process.took });
        self.change_step(id, Step::Staging);
        self.processes.remove(&id);
        self.waiting.remove(&id);
        let now = self.origin + self.now;
        let outcome = match reason {
            EndReason::Succeeded => match self.engine.handle_success(id, usage, now) {
                _ if is_duplicate => SimulatedOutcome::Duplicate,
                end => end.map_or(reason, |end| end.reason).into(),
            },
            // The attempt's work is wasted, but it is no loss of a host's, and it may be the sweep's last.
            EndReason::Failed => {
                self.engine.handle_end(id, reason, now);
                self.log.makespan = self.now;
                SimulatedOutcome::Cancelled
            }
            _ => {
                self.engine.handle_end(id, reason, now);
                reason.into()
            }
        };
        Some((SimulatedAttempt { task, chunk, host, slot, start, end, outcome }, work))
    }
}

/// Transfers, and the disks that are lost with their hosts.
impl Simulation<'_> {
    pub(super) fn carry(&mut self, transfer: Transfer) {
        let size = self.engine.planning_input().workload.file_graph.file(transfer.file).size;
        let link = self.engine.storage().link(transfer.disk);
        self.log.moved.0 = self.log.moved.0.saturating_add(size.0);
        let end = self.now + link.time_for(size);
        self.agenda
            .extend([(end, Event::Carried(transfer)), (end + link.latency, Event::Arrival(transfer))].map(Reverse));
    }

    /// For the transfers that the engine had started before the simulation began.
    pub(super) fn take_over_transfers(&mut self) {
        for (transfer, arrival) in self.engine.transfers() {
            let arrival = (arrival - self.origin).max(self.now);
            let end = (arrival - self.engine.storage().link(transfer.disk).latency).max(self.now);
            self.agenda.extend([(end, Event::Carried(transfer)), (arrival, Event::Arrival(transfer))].map(Reverse));
        }
    }

    /// Lets the processes that wait for files go on, if they have them now.
    pub(super) fn wake(&mut self) {
        for id in Vec::from_iter(self.waiting.iter().copied()) {
            self.go_on(id);
        }
    }

    pub(super) fn go_on(&mut self, id: AttemptId) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let missing = self.engine.first_missing(&process.attempt, process.supplied);
        process.supplied = missing.unwrap_or(usize::MAX);
        match process.step {
            Step::Staging if missing.is_none() => self.launch(id),
            Step::Fetching(_) if self.engine.has_delivered(&process.attempt) => self.end(id, EndReason::Succeeded),
            _ => {
                self.waiting.insert(id);
            }
        }
    }

    /// What tasks made on the host's disk is gone once all of that disk's hosts are down.
    pub(super) fn lose_disk_of(&mut self, host: HostId) {
        let (storage, file_graph) = (self.engine.storage(), &self.engine.planning_input().workload.file_graph);
        let Some(&disk) = storage.disks.get(host.index()) else { return };
        if self
            .machines
            .iter()
            .zip(&storage.disks)
            .all(|(machine, &it)| it != disk || machine.as_ref().is_none_or(|machine| machine.is_down))
        {
            let made = file_graph.task_files.iter().flat_map(|files| &files.outputs).copied();
            let gone: Vec<FileId> = made.filter(|&file| storage.has(file, Some(disk))).collect();
            for file in gone {
                self.engine.handle_file_gone(file, disk, self.origin + self.now);
            }
        }
    }
}
