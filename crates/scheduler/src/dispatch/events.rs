//! What the dispatcher is told of sweeps and of workers: they come, change and go.

use std::collections::BTreeMap;

use gleaner_model::{
    AttemptId, Attributes, Bytes, Chunk, Direction, EndReason, FileId, GpuSet, Gpus, HostId, Instruction, Link, Phase,
    Plan, Seconds, SweepId, TaskId, Transfer, Urgency, Work,
};
use gleaner_predict::Capacity;

use super::cluster::{ActiveSweep, Binding, Lease, Reach, ids};
use super::{Assignment, Command, Dispatcher, Grant, Locality, Stage, SweepDefinition, Trust, WorkerId};
use crate::engine::{PlanReply, PlanRequest};
use crate::fairshare::{FairShare, Quota, Reservation, SharePolicy};
use crate::policies::TooManyHosts;
use crate::tasks::{TaskRevision, TaskStates};

/// Tasks that may be copied wait this long for their host. A laptop that wakes needs a moment to find the network.
const GRACE: Seconds = Seconds(15.0);

/// An assignment that was stored and never closed.
#[derive(Clone, Copy, Debug)]
pub struct StoredAssignment {
    pub id: AttemptId,
    pub task: TaskId,
    pub chunk: Option<Chunk>,
    pub host: HostId,
    pub slots: u32,
}

/// Sweeps come and go.
impl Dispatcher {
    /// Takes in a sweep that is new here. After a restart its states are those that [`TaskStates::recover`] gives.
    /// Nothing of it starts until it has a plan.
    pub fn handle_sweep(&mut self, id: SweepId, definition: SweepDefinition, states: TaskStates, now: Seconds) {
        if self.fair_share().position(id).is_none() {
            self.handle_share_policy(id, SharePolicy::default(), Seconds::ZERO, now);
        }
        self.cluster.workers.set_users(id, &definition.workers);
        self.cluster.sweeps.insert(id, ActiveSweep::new(definition, states, now));
        self.unstored.insert(id);
    }

    /// The cache on the host's disk holds these inputs, so they take no time to send.
    pub fn handle_cached(&mut self, id: SweepId, host: HostId, files: &[FileId], now: Seconds) {
        let Some(engine) = self.engine_mut(id) else { return };
        for &file in files {
            let transfer = Transfer { file, direction: Direction::Send, disk: engine.storage().disk(host) };
            engine.handle_transfer(transfer, true, now);
        }
    }

    /// After a restart: the sweep's assignments that hosts may still hold. Their agents will say what became of them.
    /// `longest_lease` is what the sweep's latest `StoreLease` said, and otherwise the workers' leases must be known.
    pub fn handle_stored_assignments(
        &mut self,
        sweep: SweepId,
        stored: impl IntoIterator<Item = StoredAssignment>,
        longest_lease: Option<Seconds>,
        now: Seconds,
    ) {
        for StoredAssignment { id, task, chunk, host, slots } in stored {
            let has_task = self.tasks(sweep).is_some_and(|tasks| tasks.has(task));
            let Some(worker) = self.cluster.host(sweep, host).map(|host| host.worker()).filter(|_| has_task) else {
                continue;
            };
            self.cluster.workers.entry(worker).presume_contact(now);
            let assignment = Assignment {
                stage: Stage::Queued,
                chunk,
                slots,
                is_urgent: self.cluster.is_urgent(sweep),
                lease: Lease::at_most(longest_lease.unwrap_or(self.cluster.workers.entry(worker).lease())),
                ..Assignment::new(sweep, task, host, worker, now)
            };
            self.put(id, assignment);
            // No other host may be given these records, even before this one has said what became of them.
            self.adopt_chunk(id, now);
            self.follow_up(id, now);
        }
        // The hosts may not have heard of a pause.
        if self.cluster.is_paused(sweep) {
            self.recall_sweep(sweep, now);
        }
    }

    /// After a restart: a grant that was stored and never released.
    pub fn handle_stored_grant(&mut self, id: AttemptId, grant: Grant, now: Seconds) {
        self.cluster.workers.entry(grant.worker).presume_contact(now);
        self.cluster.grants.add(id, grant);
    }

    /// Goes on with the sweep's next version, or takes the sweep in if it is not here. Attempts that have begun go on,
    /// and the others are recalled, as their inputs may have changed. Nothing starts until the sweep has a new plan.
    ///
    /// Commands name hosts and tasks of the present version, so all must have been polled before.
    pub fn handle_revision(&mut self, id: SweepId, definition: SweepDefinition, revision: TaskRevision, now: Seconds) {
        let Some(sweep) = self.cluster.sweeps.get(&id) else {
            return self.handle_sweep(id, definition, revision.into_states(), now);
        };
        let hosts = sweep.hosts_among(&definition.workers);
        self.recall_sweep(id, now);
        self.cluster.workers.drop_backfill_heads(id);

        let mut kept = Vec::new();
        for attempt in ids(self.assignments_of(id)) {
            let Some(old) = self.take(attempt) else { continue };
            match hosts[old.host.index()].filter(|_| revision.states().has(old.task)) {
                Some(host) => kept.push((attempt, Assignment { host, ..old })),
                None => {
                    // The attempt goes on until its agent has heard, and its task must wait for that.
                    self.leave_fence(attempt, &old);
                    self.tell(old.worker, Instruction::Discard(attempt));
                    self.wind_up_grant(attempt, &old);
                    self.commands.push(Command::Close(attempt, old, EndReason::Dropped.into()));
                }
            }
        }

        self.cluster.workers.set_users(id, &definition.workers);
        if let Some(sweep) = self.cluster.sweeps.get_mut(&id) {
            sweep.revise(definition, revision, &hosts, now);
            for (_, held) in kept.iter().filter(|(_, assignment)| assignment.binding == Binding::Held) {
                sweep.engine_mut().handle_hold(held.task);
            }
        }
        for (attempt, assignment) in kept {
            self.put(attempt, assignment);
        }
        self.unstored.insert(id);
    }

    /// Asks for the sweep's plan, with the hosts that it has now. `None` unless the sweep [needs one](Self::needs_plan).
    pub fn request_plan(&mut self, id: SweepId, now: Seconds) -> Option<PlanRequest> {
        let pool = Some(self.pool(id)).filter(|_| self.needs_plan(id))?;
        let sweep = self.cluster.sweeps.get_mut(&id)?;
        sweep.show_host_matches(now);
        Some(sweep.engine_mut().request_plan(pool, now))
    }

    /// Has the sweep go on with that plan, and returns it. `None` if the sweep was revised or removed meanwhile.
    pub fn handle_plan(&mut self, id: SweepId, reply: PlanReply, now: Seconds) -> Option<Result<Plan, TooManyHosts>> {
        let sweep = self.cluster.sweeps.get_mut(&id)?;
        let plan = sweep.engine_mut().handle_plan(reply)?;
        if plan.is_ok() {
            sweep.show_host_matches(now);
            for host in Vec::from_iter(sweep.hosts().map(|(host, _)| host)) {
                self.show_host(id, host, now);
            }
            // Attempts that have begun come first, as they decide what becomes of the others.
            let mut attempts = Vec::from_iter(self.assignments_of(id).map(|(id, it)| (!it.has_begun(), id)));
            attempts.sort();
            for (_, attempt) in attempts {
                self.follow_up(attempt, now);
            }
        }
        Some(plan)
    }

    /// Closes the sweep's assignments, whatever has become of them.
    pub fn abandon_all(&mut self, sweep: SweepId, now: Seconds) {
        for id in ids(self.assignments_of(sweep)) {
            self.abandon(id, now);
        }
    }

    /// Returns the final states of the sweep's tasks. The sweep must have no assignments.
    pub fn remove_sweep(&mut self, id: SweepId) -> Option<TaskStates> {
        self.cluster.fair_share.leave(id);
        self.cluster.workers.drop_backfill_heads(id);
        self.cluster.workers.set_users(id, &[]);
        self.cluster.assignments.forget_sweep(id);
        self.cluster.sweeps.remove(&id).map(ActiveSweep::into_states)
    }
}

/// What users do to sweeps.
impl Dispatcher {
    /// A paused sweep starts nothing. What runs goes on.
    pub fn handle_pause(&mut self, id: SweepId, is_paused: bool, now: Seconds) {
        if let Some(sweep) = self.cluster.sweeps.get_mut(&id) {
            sweep.set_paused(is_paused);
        }
        if is_paused {
            self.recall_sweep(id, now);
        }
    }

    /// Ends attempts, with a checkpoint where they can give one. Their tasks run again.
    pub fn handle_evict(&mut self, is_chosen: impl Fn(&Assignment) -> bool, now: Seconds) {
        let chosen = ids(self.cluster.assignments.all().filter(|(_, assignment)| is_chosen(assignment)));
        self.ask_all(chosen, Instruction::Evict, now);
    }

    /// These attempts have other inputs than their tasks have now. They and their copies are evicted, and use no try even
    /// if they fail first. Call it before the revised sweep has its plan, as no failure is counted until then.
    pub fn handle_outdated(&mut self, attempts: &[AttemptId], now: Seconds) {
        for &id in attempts {
            let Some(&Assignment { sweep, task, .. }) = self.assignment(id) else { continue };
            for id in ids(self.assignments_for(sweep, task)) {
                self.update(id, |assignment| assignment.is_outdated = true);
                self.ask(id, Instruction::Evict, now);
            }
        }
    }

    /// Gives up those of the tasks that are open.
    pub fn handle_cancel(&mut self, sweep: SweepId, tasks: Vec<TaskId>, now: Seconds) {
        let Some(engine) = self.engine_mut(sweep) else { return };
        engine.handle_cancel(tasks, now);
        self.unstored.insert(sweep);
        for id in ids(self.assignments_of(sweep)) {
            self.follow_up(id, now);
        }
    }

    /// Has those of the tasks that are ready start before the sweep's others. A new plan undoes that.
    pub fn handle_hurry(&mut self, sweep: SweepId, tasks: &[TaskId], now: Seconds) {
        if let Some(engine) = self.planned_engine_mut(sweep) {
            engine.handle_hurry(tasks, now);
        }
    }

    /// Sets how the sweep shares hosts, at any time until it is removed. `usage` is what a sweep that is new here has
    /// had before.
    pub fn handle_share_policy(&mut self, sweep: SweepId, policy: SharePolicy, usage: Seconds, now: Seconds) {
        if self.fair_share().position(sweep).is_some_and(|position| position.policy == policy) {
            return;
        }
        self.change_fair_share(|fair_share| fair_share.enter(sweep, policy, usage), now);
        for host in self.cluster.workers.drop_backfill_heads(sweep) {
            if let Some(engine) = self.engine_mut(sweep) {
                engine.handle_backfill_head(host, None);
            }
        }
        self.cluster.workers.mark_all_changed();
        // Agents would start what they hold under the old policy.
        self.recall_sweep(sweep, now);
    }

    /// Opens an account, or changes it. `usage` is what an account that is new here has had before.
    pub fn handle_account(&mut self, name: String, quota: Quota, usage: Seconds, now: Seconds) {
        self.change_fair_share(|fair_share| fair_share.open_account(name, quota, usage), now);
        // Agents know of no limit, so a sweep that has one may have nothing queued ahead.
        let all = self.cluster.assignments.all();
        let ahead = ids(all.filter(|(_, it)| !it.holds_slots() && self.fair_share().is_limited(it.sweep)));
        self.ask_all(ahead, Instruction::Recall, now);
    }

    pub fn change_fair_share(&mut self, change: impl FnOnce(&mut FairShare), now: Seconds) {
        self.charge_accounts(now);
        change(&mut self.cluster.fair_share);
    }

    fn recall_sweep(&mut self, sweep: SweepId, now: Seconds) {
        self.ask_all(ids(self.assignments_of(sweep)), Instruction::Recall, now);
    }
}

/// What is found out about a sweep's hosts, files and programs.
impl Dispatcher {
    /// What the sweep can expect of the host, or `None` while it is not to be used.
    pub fn handle_host(&mut self, sweep: SweepId, host: HostId, capacity: Option<Capacity>, now: Seconds) {
        if let Some(used) = self.cluster.sweeps.get_mut(&sweep).and_then(|sweep| sweep.host_mut(host)) {
            used.set_capacity(capacity);
            self.show_host(sweep, host, now);
        }
    }

    /// Tells a planned engine of the host, as far as that is connected and trusted.
    pub(super) fn show_host(&mut self, id: SweepId, host: HostId, now: Seconds) {
        let capacity = self.cluster.usable(id, host);
        let Some(sweep) = self.cluster.sweeps.get_mut(&id).filter(|sweep| sweep.engine().is_planned()) else { return };
        let Some(worker) = sweep.host(host).map(|host| host.worker()) else { return };
        let is_lost = sweep.show_host(host, capacity, now);
        if self.cluster.workers.change(worker).is_connected() && is_lost {
            let there = ids(self.assignments_of(id).filter(|(_, assignment)| assignment.host == host));
            self.ask_all(there, Instruction::Recall, now);
        }
    }

    /// Has the sweep trust the host again.
    pub fn handle_pardon(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        let used = self.cluster.sweeps.get_mut(&sweep).and_then(|sweep| sweep.host_mut(host));
        if let Some(used) = used.filter(|used| used.trust() != Trust::Trusted) {
            used.record_mut().pardon();
            self.show_trust(sweep, host, now);
        }
    }

    pub(super) fn show_trust(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        self.show_host(sweep, host, now);
        self.commands.push(Command::TrustChanged(sweep, host));
    }

    /// What contact with the host has shown.
    pub fn handle_attributes(&mut self, id: SweepId, host: HostId, attributes: &Attributes, now: Seconds) {
        let Some(sweep) = self.cluster.sweeps.get_mut(&id) else { return };
        let Some(host_match) = sweep.matches().match_host(attributes) else { return };
        let gpus = host_match.gpus;
        // An order that is queued there may allow a GPU that the sweep no longer may use.
        if sweep.set_host_match(host, host_match, now).gpus | gpus != gpus {
            let there = self.assignments_of(id).filter(|(_, it)| it.host == host);
            self.ask_all(
                ids(there.filter(|(_, it)| self.cluster.gpus_needed(it) != Gpus::NONE)),
                Instruction::Recall,
                now,
            );
        }
    }

    /// The task has a checkpoint from an earlier attempt, which holds this much work.
    pub fn handle_checkpoint(&mut self, sweep: SweepId, task: TaskId, saved: Work) {
        if let Some(engine) = self.engine_mut(sweep) {
            engine.handle_checkpoint(task, saved);
        }
    }

    /// A reader cannot get what the task made, so that runs again. Returns false unless the task was finished.
    pub fn handle_missing_output(&mut self, sweep: SweepId, task: TaskId, now: Seconds) -> bool {
        let Some(engine) = self.engine_mut(sweep) else { return false };
        if !engine.handle_missing_output(task, now) {
            return false;
        }
        let readers = Vec::from_iter(engine.tasks().workload().after(task).iter().copied());
        let theirs = ids(readers.into_iter().flat_map(|reader| self.assignments_for(sweep, reader)));
        self.ask_all(theirs, Instruction::Recall, now);
        self.unstored.insert(sweep);
        true
    }

    /// The most memory that the attempt held.
    pub fn handle_memory(&mut self, assignment: &Assignment, peak: Bytes, now: Seconds) {
        let program = self.cluster.needs(assignment).map(|needs| needs.program);
        if let Some((program, engine)) = program.zip(self.engine_mut(assignment.sweep)) {
            engine.handle_memory(program, peak, now);
        }
    }

    /// The attempt was ended by its task's fixed timeout.
    pub fn handle_timeout(&mut self, assignment: &Assignment, now: Seconds) {
        let has_task = self.cluster.needs(assignment).is_some();
        if let Some(engine) = self.engine_mut(assignment.sweep).filter(|_| has_task) {
            engine.handle_timeout(assignment.task, assignment.host, now);
        }
    }

    /// The link to the host's disk has been measured.
    pub fn handle_link(&mut self, sweep: SweepId, host: HostId, link: Link) {
        if let Some(engine) = self.engine_mut(sweep) {
            engine.handle_link(host, link);
        }
    }

    /// The host turns out to be on the other's disk.
    pub fn handle_disk(&mut self, sweep: SweepId, host: HostId, other: HostId, now: Seconds) {
        if let Some(engine) = self.planned_engine_mut(sweep) {
            engine.handle_disk(host, other, now);
        }
    }
}

/// What workers offer.
impl Dispatcher {
    /// What the worker may take from all sweeps together, and for how long it works on without a connection.
    pub fn handle_worker_config(&mut self, id: WorkerId, slots: u32, lease: Seconds) {
        let worker = self.cluster.workers.change(id);
        worker.set_slots(slots);
        worker.set_lease(lease);
        // A shorter lease may never reach the agent, and one that does comes with the end of the closed assignments.
        for attempt in self.cluster.grants.at(id) {
            if self.assignment(attempt).is_some() {
                self.cluster.grants.lengthen_lease(attempt, lease);
            }
        }
    }

    pub fn handle_locality(&mut self, id: WorkerId, locality: Locality) {
        self.cluster.workers.entry(id).set_locality(locality);
    }

    pub fn handle_reservations(&mut self, id: WorkerId, reservations: Vec<Reservation>) {
        self.cluster.workers.set_reservations(id, reservations);
    }

    /// A batch host's slots come and go with its pilot jobs. What was sent for those that have gone is taken back.
    pub fn handle_slots(&mut self, id: WorkerId, slots: u32, now: Seconds) {
        if slots < self.cluster.workers.change(id).set_slots(slots) {
            self.ask_all(ids(self.active_at(id)), Instruction::Recall, now);
        }
    }

    /// While a worker is closed it starts nothing, and keeps only what is on standby.
    pub fn handle_closed(&mut self, id: WorkerId, is_closed: bool, now: Seconds) {
        self.cluster.workers.change(id).set_closed(is_closed);
        if is_closed {
            self.ask_all(ids(self.active_at(id)), Instruction::Recall, now);
        }
    }

    /// These of the worker's GPUs are for guests just now.
    pub fn handle_gpus(&mut self, id: WorkerId, gpus: GpuSet, now: Seconds) {
        let before = self.cluster.workers.change(id).set_gpus(gpus);
        let has_lost_one = |assignment: &Assignment| {
            let had = before & self.allowed_gpus(assignment);
            self.cluster.gpus_needed(assignment) != Gpus::NONE && had & gpus != had
        };
        self.ask_all(
            ids(self.active_at(id).filter(|(_, assignment)| has_lost_one(assignment))),
            Instruction::Recall,
            now,
        );
    }
}

/// Workers come and go. One that is out of reach keeps its tasks for a while, as it may be working on them.
impl Dispatcher {
    /// `inventory` is all that the worker's agent holds. With `works_alone`, its attempts outlast a broken connection.
    pub fn handle_connect(
        &mut self,
        id: WorkerId,
        inventory: &BTreeMap<AttemptId, Phase>,
        works_alone: bool,
        now: Seconds,
    ) {
        self.cluster.workers.change(id).connect(works_alone, now);
        self.leases.review_soon(id, now);
        for attempt in self.cluster.grants.at(id) {
            if !matches!(inventory.get(&attempt), Some(Phase::Queued(_) | Phase::Running)) {
                self.release_grant(attempt);
            }
        }
        for &attempt in inventory.keys() {
            if self.assignment(attempt).is_none_or(|assignment| assignment.worker != id) {
                self.tell(id, Instruction::Discard(attempt));
            }
        }
        for attempt in ids(self.cluster.assignments.all_at(id)) {
            let Some(assignment) = self.update(attempt, |it| it.lease.forget_unconfirmed()) else { continue };
            match inventory.get(&attempt) {
                phase if assignment.is_collecting() => {
                    self.update(attempt, |assignment| assignment.is_gone = phase.is_none());
                }
                None | Some(Phase::Dropped) => self.abandon(attempt, now),
                Some(&Phase::Queued(urgency)) => self.find_still_queued(attempt, assignment, urgency, now),
                Some(&phase) => {
                    if let Some(instruction) = assignment.instruction {
                        self.tell(id, instruction);
                    }
                    self.handle_phase(attempt, phase, now);
                    self.follow_up(attempt, now);
                }
            }
        }
    }

    /// An agent that has just connected has the attempt in its queue, with that urgency.
    fn find_still_queued(&mut self, id: AttemptId, before: Assignment, urgency: Urgency, now: Seconds) {
        let mut assignment = before;
        if assignment.binding == Binding::Held {
            assignment.binding = Binding::Unbound;
            assignment.urgency = Urgency::IfAlone;
        }
        // A written-off attempt may have its result by the time that the agent hears, so it is not just discarded. And an
        // attempt must neither be on standby with counted resources, nor start without them.
        let has_resources = self.grant(id).is_some() || self.cluster.uses_resources(before.sweep, before.task);
        if assignment.is_written_off() || assignment.binding == Binding::Unbound && has_resources {
            assignment.instruction.get_or_insert(Instruction::Recall(id));
        }
        self.update(id, |old| *old = assignment);
        if before.binding == Binding::Held {
            self.unbind(id, &before, EndReason::Lost, now);
        }
        if let Some(instruction) = assignment.instruction {
            self.tell(assignment.worker, instruction);
        } else if assignment.urgency != urgency {
            self.tell(assignment.worker, Instruction::Requeue(id, assignment.urgency));
        }
        self.follow_up(id, now);
    }

    pub fn handle_disconnect(&mut self, id: WorkerId, now: Seconds) {
        let worker = self.cluster.workers.entry(id);
        let Some(works_alone) = worker.disconnect(now) else { return };
        let users = Vec::from_iter(worker.users());
        if !works_alone {
            self.handle_nothing_runs(id);
        }
        for attempt in ids(self.cluster.assignments.all_at(id)) {
            match self.assignment(attempt).map(|assignment| assignment.stage) {
                Some(Stage::Collecting(_)) => {
                    self.update(attempt, |assignment| assignment.is_gone = !works_alone);
                }
                Some(Stage::Queued | Stage::Running | Stage::Ended(_)) if works_alone => self.follow_up(attempt, now),
                // Without an agent, the queue was the service's own, so this attempt never reached the host.
                Some(Stage::Queued) => {
                    self.update(attempt, |assignment| assignment.stage = Stage::Staged);
                    self.abandon(attempt, now);
                }
                _ => self.abandon(attempt, now),
            }
        }
        for (sweep, host) in users {
            self.handle_host(sweep, host, None, now);
        }
    }

    /// Another try to reach the worker has failed. Only that makes it give up tasks, so a result that can be had is
    /// never lost.
    pub fn handle_unreachable(&mut self, id: WorkerId, now: Seconds) {
        let worker = self.cluster.workers.entry(id);
        let is_gone = worker.note_unreachable();
        if is_gone || worker.silent_since().is_some_and(|since| now - since >= GRACE.min(worker.lease())) {
            self.write_off(id, is_gone, now);
        }
        for attempt in ids(self.cluster.assignments.all_at(id)) {
            self.follow_up(attempt, now);
        }
    }

    /// Lets other hosts have the tasks that a disconnected worker holds, if they may be copied or their leases are over.
    ///
    /// With `is_gone`, the user says that nothing runs there. That frees all of them, once a try to reach the worker has
    /// failed.
    pub fn write_off(&mut self, id: WorkerId, is_gone: bool, now: Seconds) {
        let worker = self.cluster.workers.entry(id);
        if worker.is_connected() {
            return;
        }
        if is_gone {
            worker.note_said_to_be_gone();
        }
        let is_gone = is_gone && worker.reach() == Reach::Unreachable;
        for attempt in ids(self.cluster.assignments.all_at(id)) {
            let Some(&assignment) = self.assignment(attempt) else { continue };
            let has_lapsed = self.held_until(&assignment).is_some_and(|end| end <= now);
            let is_free = is_gone || has_lapsed || self.cluster.may_copy(&assignment);
            if is_free && !assignment.is_written_off() && !assignment.is_collecting() {
                self.update(attempt, |assignment| assignment.binding = Binding::WrittenOff);
                self.unbind(attempt, &assignment, EndReason::Lost, now);
                self.send_those_held_up(&assignment, now);
            }
        }
    }

    /// Nothing runs on the disconnected worker any more, as its tasks end with the connection or the user says so.
    pub fn handle_nothing_runs(&mut self, id: WorkerId) {
        if !self.cluster.workers.is_connected(id) {
            for attempt in self.cluster.grants.at(id) {
                self.release_grant(attempt);
            }
        }
    }
}
