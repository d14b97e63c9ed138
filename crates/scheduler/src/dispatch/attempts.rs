//! An attempt's way from being assigned to being closed.
//!
//! [`Dispatcher::assign`] issues an assignment, and the `handle_*` methods here take it through its stages. After each,
//! `follow_up` does whatever the assignment's stage and its task's state call for. An assignment is closed in one of
//! three ways: `succeed` if its outputs are in place, `conclude` if it ended without them, and `abandon` if nothing came
//! of it.

use gleaner_model::{
    AttemptEnd, AttemptId, EndReason, GpuGrant, HostId, Instruction, Phase, ResourceUsage, Seconds, SweepId, TaskId,
    Urgency, Work,
};

use super::cluster::{Binding, Reach, ids};
use super::decide::{leases, prefetch};
use super::{Assignment, Command, Dispatcher, Grant, Stage, WorkerId};
use crate::tasks::TaskState;

const COLLECT_AGAIN_AFTER: Seconds = Seconds(2.0);

/// What came of a [`Command::Collect`].
#[derive(Clone, Copy, Debug)]
pub enum Collected {
    /// The outputs are in place.
    Published {
        usage: Option<ResourceUsage>,
        elapsed: Seconds,
    },
    /// The output of the attempt's chunk has been dealt with, and its task has other chunks left.
    Chunk {
        usage: Option<ResourceUsage>,
    },
    /// The checkpoint is kept, and holds this much work.
    Saved(Work),
    Failed,
    /// The connection broke or a disk is full, so it is to be tried again.
    Later,
}

/// Assigning and sending.
impl Dispatcher {
    /// Issues the assignment. If that id is on standby already, it only gets the new urgency and binding.
    pub(super) fn assign(&mut self, id: AttemptId, assignment: Assignment) {
        if self.assignment(id).is_some() {
            return self.requeue(id, assignment.urgency, assignment.binding);
        }
        self.put(id, assignment);
        if let Some(grant) = self.cluster.grant_for(&assignment) {
            self.cluster.grants.add(id, grant);
        }
        self.commands.push(Command::Stage(id));
    }

    fn requeue(&mut self, id: AttemptId, urgency: Urgency, binding: Binding) {
        let change = |assignment: &mut Assignment| *assignment = Assignment { urgency, binding, ..*assignment };
        let Some(assignment) = self.update(id, change) else { return };
        if assignment.is_sent() {
            self.tell(assignment.worker, Instruction::Requeue(id, urgency));
        } else if urgency < Urgency::IfAlone {
            self.commands.push(Command::Hurry(id));
        }
    }

    /// A task that was sent ahead must not wait behind one that turned out long, so it goes back on standby.
    pub(super) fn take_back_if_stuck(&mut self, id: AttemptId, now: Seconds) {
        let Some(&assignment) = self.assignment(id).filter(|it| prefetch::is_stuck(&self.cluster, it, now)) else {
            return;
        };
        if let Some(host) =
            self.cluster.sweeps.get_mut(&assignment.sweep).and_then(|sweep| sweep.host_mut(assignment.host))
        {
            host.forget_pace();
        }
        self.requeue(id, Urgency::IfAlone, Binding::Unbound);
        self.unbind(id, &assignment, EndReason::Lost, now);
    }

    /// The attempt's inputs are on its host, or could not be put there for that reason.
    pub fn handle_staged(&mut self, id: AttemptId, staged: Result<(), EndReason>, now: Seconds) {
        let Some(&Assignment { sweep, task, host, stage: Stage::Staging, .. }) = self.assignment(id) else { return };
        if let Err(reason) = staged {
            return self.end(id, reason, now);
        }
        if let Some(engine) = self.planned_engine_mut(sweep) {
            engine.handle_staged(task, host);
        }
        self.update(id, |assignment| assignment.stage = Stage::Staged);
        self.send_if_clear(id, now);
    }

    /// Sends the attempt's order, unless another host might yet start its task unasked, or may be running a task that
    /// allows no copies. Every order passes through here, whatever the engine or its policy takes to be so.
    fn send_if_clear(&mut self, id: AttemptId, now: Seconds) {
        let Some(&assignment) = self.assignment(id).filter(|assignment| assignment.stage == Stage::Staged) else {
            return;
        };
        let may_copy = self.cluster.may_copy(&assignment);
        let is_in_the_way = |(other_id, other): (AttemptId, &Assignment)| {
            other_id != id
                && other.chunk.is_none()
                && (other.could_start_unseen() || !may_copy && other.may_be_running() && !other.is_written_off())
        };
        if self.assignments_for(assignment.sweep, assignment.task).any(is_in_the_way)
            || self.cluster.fence_on(assignment.sweep, assignment.task).is_some()
        {
            return;
        }
        let lease = self.leases.first_lease(&self.cluster, id, &assignment, now);
        self.update(id, |assignment| *assignment = Assignment { stage: Stage::Queued, lease, ..*assignment });
        self.commands.push(Command::Send(id, assignment.urgency));
    }

    /// Sends the orders for the same task that this assignment was holding up.
    pub(super) fn send_those_held_up(&mut self, assignment: &Assignment, now: Seconds) {
        for other in ids(self.assignments_for(assignment.sweep, assignment.task)) {
            self.send_if_clear(other, now);
        }
    }
}

/// What agents report.
impl Dispatcher {
    /// Reports may come late or twice, so none takes an attempt backwards.
    pub fn handle_phase(&mut self, id: AttemptId, phase: Phase, now: Seconds) {
        match (self.assignment(id).map(|assignment| assignment.stage), phase) {
            (Some(Stage::Queued), Phase::Running) => self.advance(id, Stage::Running, now),
            (Some(Stage::Queued), Phase::Dropped) => {
                self.release_grant(id);
                self.abandon(id, now);
            }
            (Some(Stage::Queued | Stage::Running), Phase::Ended(reason)) => self.end(id, reason, now),
            _ => {}
        }
    }

    /// The attempt had been running for `ran`, and would have come as far in `done` on an idle host.
    pub fn handle_progress(&mut self, id: AttemptId, done: Seconds, ran: Seconds, now: Seconds) {
        if let Some(engine) =
            self.assignment(id).map(|assignment| assignment.sweep).and_then(|sweep| self.engine_mut(sweep))
        {
            engine.handle_progress(id, done, ran, now);
        }
    }

    pub fn handle_gpu_grant(&mut self, id: AttemptId, grant: GpuGrant) {
        self.update(id, |assignment| assignment.gpu_grant = Some(grant));
    }

    /// The agent has taken in the renewal of that number.
    pub fn handle_renewed(&mut self, id: AttemptId, serial: u32) {
        self.update(id, |assignment| assignment.lease.note_confirmed(serial));
    }

    /// The agent was told to discard the attempt, and no process of it is left.
    pub fn handle_discarded(&mut self, id: AttemptId) {
        if self.assignment(id).is_none() {
            self.release_grant(id);
        }
    }

    fn end(&mut self, id: AttemptId, reason: EndReason, now: Seconds) {
        self.release_grant(id);
        self.advance(id, Stage::Ended(reason), now);
    }

    fn advance(&mut self, id: AttemptId, stage: Stage, now: Seconds) {
        if let Some(assignment) = self.update(id, |assignment| assignment.stage = stage) {
            self.cluster.workers.entry(assignment.worker).note_turnover(now);
            self.follow_up(id, now);
        }
    }
}

/// Keeping the engine in step.
impl Dispatcher {
    /// Takes an assignment as far as it can go for now. It does no harm to call this again.
    pub(super) fn follow_up(&mut self, id: AttemptId, now: Seconds) {
        let Some(&assignment) = self.assignment(id) else { return };
        let state = self.cluster.task_state(&assignment);
        let reach = self.cluster.workers.entry(assignment.worker).reach();
        let is_connected = matches!(reach, Reach::Connected { .. });
        if state.is_open() {
            match assignment.stage {
                _ if assignment.is_written_off() && !is_connected => {}
                Stage::Queued if assignment.binding == Binding::Unbound && !is_connected => {
                    self.hold(id, &assignment, now)
                }
                Stage::Staging | Stage::Staged | Stage::Queued => {}
                Stage::Running | Stage::Collecting(_) => {
                    self.show_to_engine(id, &assignment, now);
                }
                Stage::Ended(reason) => {
                    if self.show_to_engine(id, &assignment, now) {
                        self.conclude(id, reason, now);
                    }
                }
            }
            return;
        }
        let is_cancelled = state == TaskState::Cancelled;
        if is_cancelled {
            self.fence_while_open(id, &assignment);
        }
        match assignment.stage {
            Stage::Collecting(_) => {}
            // An attempt that ends just as its task is cancelled still counts, and a cancelled one's checkpoint is kept.
            Stage::Ended(reason) if is_cancelled && is_connected && assignment.has_files_to_collect() => {
                self.collect(id, reason)
            }
            Stage::Queued | Stage::Running if is_connected => self.dismiss(id, now),
            // A service that has just started has yet to hear what its hosts have done.
            _ if is_cancelled && assignment.is_sent() && matches!(reach, Reach::Expected | Reach::SaidToBeGone) => {}
            _ => self.abandon(id, now),
        }
    }

    fn follow_up_on(&mut self, sweep: SweepId, task: TaskId, now: Seconds) {
        for id in ids(self.assignments_for(sweep, task)) {
            self.follow_up(id, now);
        }
    }

    /// Lets the engine know of an attempt that has begun, whether or not it asked for it. Returns false if the engine
    /// has no plan yet, or no use for the attempt.
    fn show_to_engine(&mut self, id: AttemptId, assignment: &Assignment, now: Seconds) -> bool {
        let Some(engine) = self.engine(assignment.sweep) else { return false };
        let is_contender =
            assignment.chunk.is_some() || engine.contenders_of(assignment.task).any(|attempt| attempt.id == id);
        if assignment.has_result() {
            self.drop_unsent(assignment, now);
        }
        // An attempt that succeeded before it could be stopped has to keep its task from running again.
        let is_known = assignment.binding == Binding::Started && (is_contender || !assignment.has_result());
        if !is_known && !self.bind(id, assignment, now) {
            return false;
        }
        if let Some(engine) = self.engine_mut(assignment.sweep) {
            engine.handle_begin(id, now);
            if assignment.stage != Stage::Running {
                engine.handle_exit(id);
            }
        }
        true
    }

    /// Makes the assignment one of its engine's attempts, or else gets rid of it and returns false.
    fn bind(&mut self, id: AttemptId, assignment: &Assignment, now: Seconds) -> bool {
        let Assignment { sweep, task, host, .. } = *assignment;
        self.drop_unsent(assignment, now);
        // An attempt that comes back after it was written off yields to its successor, unless it has the result.
        let may_join = assignment.has_result() || self.cluster.may_copy(assignment) && !assignment.is_written_off();
        if assignment.has_result() && self.adopt_chunk(id, now) {
            return true;
        }
        let Some(engine) = self.engine_mut(sweep) else { return false };
        engine.handle_end(id, EndReason::Lost, now);
        let is_welcome = may_join || engine.contenders_of(task).next().is_none();
        if is_welcome && assignment.chunk.is_none() && engine.handle_start(id, task, host, now) {
            self.update(id, |assignment| assignment.binding = Binding::Started);
            let others = self.assignments_for(sweep, task);
            let spare = ids(others.filter(|(_, other)| matches!(other.binding, Binding::Unbound | Binding::Held)));
            self.ask_all(spare, Instruction::Recall, now);
            return true;
        }
        if assignment.stage == Stage::Running {
            self.ask(id, Instruction::Stop, now);
        } else {
            self.abandon(id, now);
        }
        false
    }

    /// Keeps the task from other hosts, as a disconnected agent may start it at any time now.
    fn hold(&mut self, id: AttemptId, assignment: &Assignment, now: Seconds) {
        self.drop_unsent(assignment, now);
        if let Some(engine) = self.planned_engine_mut(assignment.sweep) {
            engine.handle_hold(assignment.task);
            self.update(id, |assignment| assignment.binding = Binding::Held);
        }
    }

    /// Tells the engine that an assignment no longer has the binding that it `had`: its attempt is over for that reason,
    /// or it no longer holds its task. Returns the attempt's end, if the engine had it as an attempt.
    pub(super) fn unbind(
        &mut self,
        id: AttemptId,
        had: &Assignment,
        reason: EndReason,
        now: Seconds,
    ) -> Option<AttemptEnd> {
        // After a restart, several hosts that have yet to answer may hold one task.
        let is_still_held = self.assignments_for(had.sweep, had.task).any(|(_, other)| other.binding == Binding::Held);
        let engine = self.engine_mut(had.sweep)?;
        let end = engine.handle_end(id, reason, now);
        if had.binding == Binding::Held {
            engine.handle_release(vec![had.task], now);
        }
        if is_still_held {
            engine.handle_hold(had.task);
        }
        end
    }

    /// Closes the task's assignments that no agent has yet, but for those of chunks, which do other work.
    fn drop_unsent(&mut self, &Assignment { sweep, task, .. }: &Assignment, now: Seconds) {
        for other in
            ids(self.assignments_for(sweep, task).filter(|(_, other)| !other.is_sent() && other.chunk.is_none()))
        {
            self.abandon(other, now);
        }
    }
}

/// Collecting and closing.
impl Dispatcher {
    pub fn handle_collected(&mut self, id: AttemptId, collected: Collected, now: Seconds) {
        let Some(&assignment @ Assignment { stage: Stage::Collecting(reason), .. }) = self.assignment(id) else {
            return;
        };
        self.update(id, |assignment| {
            *assignment = Assignment { stage: Stage::Ended(reason), since: now, ..*assignment }
        });
        match collected {
            Collected::Published { usage, elapsed } => self.succeed(id, usage, elapsed, now),
            Collected::Chunk { usage } => self.close_chunk(id, usage, now),
            Collected::Later if assignment.is_gone => self.abandon(id, now),
            Collected::Later if self.cluster.workers.is_connected(assignment.worker) => return,
            Collected::Later => {}
            Collected::Failed if reason == EndReason::Succeeded => self.end(id, EndReason::Failed, now),
            Collected::Failed => self.end(id, EndReason::Evicted, now),
            Collected::Saved(work) => {
                self.handle_checkpoint(assignment.sweep, assignment.task, work);
                self.update(id, |assignment| assignment.has_saved = true);
                self.end(id, EndReason::Checkpointed, now);
            }
        }
        self.follow_up_on(assignment.sweep, assignment.task, now);
    }

    /// A task's attempts are collected one at a time, so only one can be published. Chunks need not wait for each other.
    fn collect(&mut self, id: AttemptId, reason: EndReason) {
        let Some(&Assignment { sweep, task, worker, .. }) = self.assignment(id) else { return };
        if self.cluster.workers.is_connected(worker)
            && !self.assignments_for(sweep, task).any(|(_, it)| it.is_collecting() && it.chunk.is_none())
        {
            self.update(id, |assignment| assignment.stage = Stage::Collecting(reason));
            self.commands.push(Command::Collect(id));
        }
    }

    /// Goes on with the attempts that ended a while ago and are still not closed.
    pub(super) fn collect_again(&mut self, now: Seconds) {
        let active = self.cluster.workers.all().flat_map(|(worker, _)| self.active_at(worker));
        let is_due = |it: &Assignment| matches!(it.stage, Stage::Ended(_)) && now - it.since > COLLECT_AGAIN_AFTER;
        for id in ids(active.filter(|(_, assignment)| is_due(assignment))) {
            self.follow_up(id, now);
            // With every host drained there is no plan to wait for.
            if let Some(&Assignment { sweep, stage: Stage::Ended(EndReason::Succeeded), .. }) = self.assignment(id)
                && self.engine(sweep).is_none()
                && self.pool(sweep).slots() == 0
            {
                self.collect(id, EndReason::Succeeded);
            }
        }
    }

    /// Closes an attempt whose outputs are in place.
    fn succeed(&mut self, id: AttemptId, usage: Option<ResourceUsage>, elapsed: Seconds, now: Seconds) {
        let Some(assignment @ Assignment { task, host, .. }) = self.take(id) else { return };
        self.commands.push(Command::Close(id, assignment, EndReason::Succeeded.into()));
        let Some(sweep) = self.cluster.sweeps.get_mut(&assignment.sweep) else { return };
        let engine = sweep.engine_mut();
        let was_open = engine.states().is_open(task);
        if assignment.binding != Binding::Started && assignment.chunk.is_none() {
            engine.handle_start(id, task, host, now);
        }
        engine.handle_success(id, usage, now);
        if engine.tasks().state(task) != TaskState::Done {
            engine.handle_result(task, now);
        }
        let suspects = sweep.suspects(task, host);
        let Some(used) = sweep.host_mut(host) else { return };
        used.note_success(elapsed);
        // A quarantine would run failed tasks again, perhaps of a sweep that was cancelled.
        if was_open {
            used.record_mut().note_success();
            for suspect in suspects {
                self.quarantine(assignment.sweep, suspect, now);
            }
        }
    }

    /// Goes on with an attempt of an open task that has ended for that reason.
    fn conclude(&mut self, id: AttemptId, reason: EndReason, now: Seconds) {
        if self.assignment(id).is_some_and(Assignment::has_files_to_collect) {
            return self.collect(id, reason);
        }
        if reason == EndReason::Lost {
            return self.abandon(id, now);
        }
        let Some(assignment) = self.take(id) else { return };
        let reason = if assignment.is_outdated && reason.uses_retry() { EndReason::Evicted } else { reason };
        let end = self.unbind(id, &assignment, reason, now).unwrap_or(EndReason::Superseded.into());
        self.commands.push(Command::Close(id, assignment, end));
        // The engine itself tells a broken host from a broken chunk.
        if end.reason.counts_against_host() && assignment.chunk.is_none() {
            self.count_against_host(&assignment, now);
        }
        self.follow_up_on(assignment.sweep, assignment.task, now);
        self.send_those_held_up(&assignment, now);
    }

    /// Closes an assignment that gives no result, and that its task is not to blame for.
    pub(super) fn abandon(&mut self, id: AttemptId, now: Seconds) {
        let Some(assignment) = self.take(id) else { return };
        self.unbind(id, &assignment, EndReason::Lost, now);
        // A fence holds up a whole task, which is too much for one chunk of a split that goes on.
        let is_one_of_many = assignment.chunk.is_some() && self.cluster.task_state(&assignment).is_open();
        if !self.cluster.workers.is_connected(assignment.worker) && !is_one_of_many {
            self.leave_fence(id, &assignment);
        }
        self.wind_up_grant(id, &assignment);
        if assignment.is_sent() {
            self.cluster.workers.entry(assignment.worker).note_closed_attempt();
        }
        let state = self.cluster.task_state(&assignment);
        let was_stopped = matches!(assignment.instruction, Some(Instruction::Stop(_)));
        let reason = match state {
            _ if !assignment.has_begun() => EndReason::Dropped,
            _ if state.is_open() && !was_stopped => EndReason::Lost,
            _ if state.is_open() || state == TaskState::Done => EndReason::Superseded,
            _ => EndReason::Cancelled,
        };
        self.commands.push(Command::Close(id, assignment, reason.into()));
        self.send_those_held_up(&assignment, now);
    }

    /// The task has failed. That clears any other host that it had cast suspicion on, and may cast some on this one.
    fn count_against_host(&mut self, &Assignment { sweep: id, task, host, .. }: &Assignment, now: Seconds) {
        for suspect in self.cluster.sweeps.get(&id).map(|sweep| sweep.suspects(task, host)).unwrap_or_default() {
            self.handle_pardon(id, suspect, now);
        }
        let before = self.trust(id, host);
        let Some(sweep) = self.cluster.sweeps.get_mut(&id) else { return };
        let failed = sweep.note_failure(task, host);
        if self.trust(id, host) != before {
            self.show_trust(id, host, now);
        }
        self.pardon_tasks(id, failed, now);
    }

    fn quarantine(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        if let Some(used) = self.cluster.sweeps.get_mut(&sweep).and_then(|sweep| sweep.host_mut(host)) {
            let failed = used.record_mut().quarantine(now);
            self.show_trust(sweep, host, now);
            self.pardon_tasks(sweep, failed, now);
        }
    }

    /// Gives those of the tasks that have failed one more try.
    fn pardon_tasks(&mut self, sweep: SweepId, tasks: Vec<TaskId>, now: Seconds) {
        for task in tasks {
            if let Some(engine) = self.engine_mut(sweep) {
                engine.handle_pardon(task, now);
                self.unstored.insert(sweep);
            }
        }
    }
}

/// Instructions to agents.
impl Dispatcher {
    /// Asks the attempt's agent for that. An assignment that no agent has yet is just closed.
    pub(super) fn ask(&mut self, id: AttemptId, instruction: fn(AttemptId) -> Instruction, now: Seconds) {
        let Some(&assignment) = self.assignment(id) else { return };
        if !assignment.is_sent() {
            return self.abandon(id, now);
        }
        let instruction = instruction(id);
        let is_news = match (assignment.instruction, instruction) {
            (earlier, Instruction::Recall(_)) => earlier.is_none() && !assignment.has_begun(),
            (Some(Instruction::Stop(_)), _) => false,
            (earlier, _) => earlier != Some(instruction),
        };
        if is_news && assignment.may_be_running() {
            self.update(id, |assignment| assignment.instruction = Some(instruction));
            self.tell(assignment.worker, instruction);
        }
    }

    pub(super) fn ask_all(&mut self, ids: Vec<AttemptId>, instruction: fn(AttemptId) -> Instruction, now: Seconds) {
        for id in ids {
            self.ask(id, instruction, now);
        }
    }

    /// Ends an attempt that its task no longer needs. A cancelled task may run again, so it saves its checkpoint first.
    pub(super) fn dismiss(&mut self, id: AttemptId, now: Seconds) {
        let saves = self.assignment(id).is_some_and(|assignment| {
            self.cluster.task_state(assignment) == TaskState::Cancelled
                && self.cluster.needs(assignment).is_some_and(|needs| needs.checkpoint_grace.is_some())
        });
        self.ask(id, if saves { Instruction::Evict } else { Instruction::Stop }, now);
    }

    /// A worker that is not connected is told what still matters when it is back.
    pub(super) fn tell(&mut self, worker: WorkerId, instruction: Instruction) {
        if self.cluster.workers.is_connected(worker) {
            self.commands.push(Command::Tell(worker, instruction));
        }
    }
}

/// Grants, fences and leases.
impl Dispatcher {
    pub(super) fn release_grant(&mut self, id: AttemptId) {
        if self.cluster.grants.release(id) {
            self.commands.push(Command::Release(id));
        }
    }

    /// The assignment is being closed. If its agent may yet run it, the grant lasts until that says it no longer does.
    pub(super) fn wind_up_grant(&mut self, id: AttemptId, assignment: &Assignment) {
        if assignment.may_be_running() && self.grant(id).is_some() {
            self.tell(assignment.worker, Instruction::Discard(id));
        } else {
            self.release_grant(id);
        }
    }

    /// For an assignment that is being closed without word from its agent. Its sweep must not have been revised yet.
    pub(super) fn leave_fence(&mut self, id: AttemptId, assignment: &Assignment) {
        if assignment.may_be_running()
            && !assignment.is_written_off()
            && !self.cluster.may_copy(assignment)
            && let Some(name) = self.cluster.sweeps.get(&assignment.sweep).and_then(|it| it.fence_name(assignment.task))
        {
            let lease = leases::time_alone(&self.cluster, assignment);
            self.cluster.grants.add(id, Grant { worker: assignment.worker, counts: vec![(name, 1)], lease });
        }
    }

    /// For an open assignment of a cancelled task. Another sweep must wait until it has ended and its checkpoint is kept.
    fn fence_while_open(&mut self, id: AttemptId, assignment: &Assignment) {
        if assignment.is_sent()
            && !self.cluster.grants.has_open_fence(id)
            && let Some(name) = self.cluster.sweeps.get(&assignment.sweep).and_then(|it| it.fence_name(assignment.task))
        {
            self.cluster.grants.add_open_fence(id, name);
        }
    }

    /// Lets the tasks go whose fences have ended.
    pub(super) fn lift_fences(&mut self, now: Seconds) {
        let is_needed = |id| self.assignment(id).is_some_and(|it| self.cluster.task_state(it) == TaskState::Cancelled);
        let needless = Vec::from_iter(self.cluster.grants.open_fences().map(|(id, _)| id).filter(|&id| !is_needed(id)));
        for id in needless {
            self.cluster.grants.remove_open_fence(id);
        }
        if !self.cluster.grants.take_ended_fence() {
            return;
        }
        for (&id, sweep) in &mut self.cluster.sweeps {
            let mut free = sweep.take_unfenced(|fence| self.cluster.grants.total(fence) == 0);
            free.retain(|&task| self.cluster.assignments.of_task(id, task).all(|(_, it)| it.binding != Binding::Held));
            sweep.engine_mut().handle_release(free, now);
        }
        for id in ids(self.cluster.assignments.all()) {
            self.send_if_clear(id, now);
        }
    }

    pub(super) fn renew_leases(&mut self, now: Seconds) {
        for (id, renewal) in self.leases.renewals(&self.cluster, now) {
            if let Some(assignment) = self.update(id, |assignment| assignment.lease.note_sent(renewal)) {
                self.tell(assignment.worker, Instruction::Renew(id, renewal));
            }
        }
        for (sweep, lease) in self.leases.shorter_stored_leases(&self.cluster, now) {
            self.store_lease(sweep, lease);
        }
    }

    fn store_lease(&mut self, id: SweepId, lease: Seconds) {
        if let Some(sweep) = self.cluster.sweeps.get_mut(&id) {
            sweep.set_stored_lease(lease);
        }
        // A batch of standby assignments has ever longer leases, of which only the last matters.
        self.commands.retain(|command| !matches!(command, Command::StoreLease(other, _) if *other == id));
        self.commands.push(Command::StoreLease(id, lease));
    }
}

/// Every change to an assignment goes through these.
impl Dispatcher {
    pub(super) fn put(&mut self, id: AttemptId, assignment: Assignment) {
        self.cluster.assignments.insert(id, assignment);
        self.cluster.workers.mark_changed(assignment.worker);
        // A restarted service knows only the longest of each sweep's leases, so that is stored before any passes it.
        let lease = assignment.lease.longest();
        let is_longest = self.cluster.sweeps.get(&assignment.sweep).is_some_and(|sweep| lease > sweep.stored_lease());
        if is_longest && leases::waits_for_lease(&self.cluster, &assignment) {
            self.store_lease(assignment.sweep, lease);
        }
    }

    pub(super) fn take(&mut self, id: AttemptId) -> Option<Assignment> {
        let assignment = self.cluster.assignments.remove(id)?;
        self.cluster.workers.mark_changed(assignment.worker);
        Some(assignment)
    }

    /// Returns the assignment as it is after the change, if it exists.
    pub(super) fn update(&mut self, id: AttemptId, change: impl FnOnce(&mut Assignment)) -> Option<Assignment> {
        let mut assignment = self.cluster.assignments.remove(id)?;
        change(&mut assignment);
        self.put(id, assignment);
        Some(assignment)
    }
}
