//! The state machine between several sweeps' engines and hosts that may be out of reach: who holds which attempt, and
//! what to tell them.
//!
//! A driver does this, and passes the time to each call that needs it:
//!
//! 1. It reports what happens through the `handle_*` methods. Those for sweeps and workers are in `events.rs`, and those
//!    for one attempt are in `attempts.rs`. `splits.rs` has those for tasks that are cut into chunks.
//! 2. It calls [`Dispatcher::handle_tick`] a few times a second while there is work.
//! 3. After each batch of events, and at [`Dispatcher::poll_timeout`], it calls [`Dispatcher::poll`]. It stores all that
//!    the [`Command`]s imply in one transaction, and only then tells hosts. So a host never holds what a restarted
//!    service would not know of.
//!
//! The dispatcher's state is a `Cluster`, whose parts are in `cluster/`. Its decisions are in `decide/`, and only read
//! the cluster. This file has the round in which free slots are given out, and what others may see.

mod attempts;
mod cluster;
mod decide;
mod events;
mod splits;

use std::collections::{BTreeMap, BTreeSet};

pub use attempts::Collected;
pub(crate) use cluster::MOST_UNCOLLECTED;
use cluster::{ActiveSweep, Assignments, Binding, Cluster, Reach, Worker, ids};
pub use cluster::{Assignment, BackfillHead, Grant, Identify, Locality, Stage, SweepDefinition, Trust, WorkerId};
use decide::availability::{self, Earmarks, FreeSlots};
use decide::leases::{self, LeasePlanner};
use decide::prefetch::{self, Prefetch, StandbyChanges};
pub use decide::projection::{Newcomer, NewcomerHost};
use decide::{preemption, projection};
pub use events::StoredAssignment;
use gleaner_model::{
    AttemptEnd, AttemptId, Chunk, EndReason, GpuAllocator, GpuSet, HostId, Instruction, MatchTable, ProgramId,
    Resource, ResourceUsage, Seconds, SweepId, TaskId, Urgency,
};
use gleaner_predict::Pool;

use crate::engine::Engine;
use crate::fairshare::{FairShare, Projection, SharedCpus, SlotDemand};
use crate::forecast::{Overheads, RunningForecast, guess_demand};
use crate::leases::HeldTask;
use crate::tasks::{TaskSnapshot, TaskStates};

/// How many standby assignments one tick may issue, and how many it may look at.
const STANDBY_ISSUED_A_TICK: usize = 1024;
const STANDBY_SEEN_A_TICK: usize = 4000;

/// What the dispatcher has its driver do.
#[derive(Clone, Debug)]
pub enum Command {
    /// Store the assignment and its grant, put its inputs on its host, and then call `handle_staged`.
    Stage(AttemptId),
    /// An assignment that is being staged is wanted at once.
    Hurry(AttemptId),
    /// Give the agent the attempt's order.
    Send(AttemptId, Urgency),
    Tell(WorkerId, Instruction),
    /// Bring back what the attempt made, and then call `handle_collected`.
    Collect(AttemptId),
    /// Store the attempt's end. After that its agent may forget it. The attempt may have had no `Stage`.
    Close(AttemptId, Assignment, AttemptEnd),
    /// Store that the attempt no longer holds its grant.
    Release(AttemptId),
    /// Find out the split's extent and what is finished of it, and then call `handle_split`.
    SetUpSplit(SweepId, TaskId),
    /// Put a chunk of the split on the host, where an attempt will soon want it. Nothing is lost if that fails.
    SendAhead(SweepId, TaskId, HostId, Chunk),
    /// The sweep's trust in the host has changed.
    TrustChanged(SweepId, HostId),
    /// Store that none of the sweep's attempts has a longer lease than this, for `handle_stored_assignments`.
    StoreLease(SweepId, Seconds),
    /// Store the states of the sweep's tasks, which have changed by something other than an attempt's end. The snapshot
    /// includes every end that was closed before it, and none that is closed after it.
    StoreTasks(SweepId, TaskSnapshot),
}

pub struct Dispatcher {
    cluster: Cluster,
    leases: LeasePlanner,
    /// The commands that have yet to be polled.
    commands: Vec<Command>,
    /// The sweeps that need a `StoreTasks`.
    unstored: BTreeSet<SweepId>,
    /// The worker at which the last tick stopped refilling standby queues.
    last_refilled: WorkerId,
}

/// Rounds and ticks.
impl Dispatcher {
    /// No attempt has had an id as high as `first_attempt`.
    pub fn new(first_attempt: u64) -> Self {
        Self {
            cluster: Cluster { assignments: Assignments::new(first_attempt), ..Cluster::default() },
            leases: LeasePlanner::default(),
            commands: Vec::new(),
            unstored: BTreeSet::new(),
            last_refilled: WorkerId(0),
        }
    }

    /// Gives out free slots, and returns all that is to be done.
    pub fn poll(&mut self, now: Seconds) -> Vec<Command> {
        let changed = self.take_turns(now);
        for sweep in self.sweep_ids() {
            self.end_unwanted_attempts(sweep, now);
            self.pass_on_split_requests(sweep);
        }
        for worker in changed {
            self.send_ahead(worker, now);
        }
        let mut commands = std::mem::take(&mut self.commands);
        // An assignment can be closed before its commands are polled.
        commands.retain(|command| match *command {
            Command::Stage(id) | Command::Hurry(id) | Command::Send(id, _) | Command::Collect(id) => {
                self.assignment(id).is_some()
            }
            _ => true,
        });
        for sweep in std::mem::take(&mut self.unstored) {
            commands.extend(self.tasks(sweep).map(|tasks| Command::StoreTasks(sweep, tasks.snapshot())));
        }
        commands
    }

    /// When to poll again even if nothing happens.
    pub fn poll_timeout(&self) -> Option<Seconds> {
        let working = self.cluster.sweeps.values().filter(|sweep| sweep.is_working());
        working.filter_map(|sweep| sweep.engine().poll_timeout()).min()
    }

    /// Does all that depends on the passing of time.
    pub fn handle_tick(&mut self, now: Seconds) {
        self.cluster.workers.mark_all_changed();
        for sweep in self.sweep_ids() {
            for host in self.cluster.sweeps[&sweep].hosts_to_pardon(now) {
                self.handle_pardon(sweep, host, now);
            }
        }
        self.ask_all(preemption::barred_attempts(&self.cluster, now), Instruction::Evict, now);
        self.collect_again(now);
        let lapsed = self.grants().filter(|(_, grant)| self.lapse(grant).is_some_and(|lapse| lapse <= now));
        for id in Vec::from_iter(lapsed.map(|(id, _)| id)) {
            self.release_grant(id);
        }
        self.lift_fences(now);
        self.renew_leases(now);
        for sweep in self.cluster.sweeps.values_mut() {
            sweep.plan_for_new_hosts(now);
        }
        self.refill_queues(now);
    }

    /// Asks the sweep that is first in the fair-share order for an attempt, until no sweep has any. Returns the workers
    /// that have changed.
    fn take_turns(&mut self, now: Seconds) -> BTreeSet<WorkerId> {
        self.charge_accounts(now);
        self.cluster.workers.notice_reservations(now);
        let working = self.cluster.sweeps.iter().filter(|(_, sweep)| sweep.is_working());
        let mut in_line = Vec::from_iter(working.map(|(&id, _)| id));
        let mut changed = BTreeSet::new();
        let mut earmarks = Earmarks::new();
        loop {
            changed.extend(self.cluster.workers.changed());
            self.show_supplies();
            while let Some(worker) = self.cluster.workers.pop_changed() {
                self.show_available_slots(worker, now);
            }
            let Some(sweep) = self.cluster.fair_share.first(&in_line) else { return changed };
            if self.start_next(sweep, availability::allowance(&self.cluster, sweep, &earmarks), now) {
                let Cluster { fair_share, workers, assignments, .. } = &mut self.cluster;
                let has_head =
                    |other| workers.all().flat_map(|(_, it)| it.backfill_heads()).any(|it| it.sweep == other);
                let is_waiting = |other| in_line.contains(&other) || earmarks.contains_key(&other) || has_head(other);
                fair_share.serve(sweep, assignments.slots_held(sweep).into(), is_waiting);
            } else if !self.keep_slots_for_wide_tasks(sweep, &changed, now) {
                // A sweep for which slots are now kept has another turn, to fill the gap until its wide task fits.
                in_line.retain(|&other| other != sweep);
                earmarks.extend(availability::earmark(&self.cluster, sweep).map(|width| (sweep, width)));
            }
        }
    }

    /// Brings the fair-share accounts up to date.
    fn charge_accounts(&mut self, now: Seconds) {
        let Cluster { fair_share, sweeps, assignments, .. } = &mut self.cluster;
        fair_share.advance(now);
        for (&id, sweep) in sweeps {
            fair_share.hold(id, assignments.slots_held(id).into(), !sweep.is_working());
        }
    }

    /// Tells the engines what is left of the counted resources, and of the GPUs of the workers that have changed.
    fn show_supplies(&mut self) {
        if !self.cluster.grants.take_news() && self.cluster.workers.changed().next().is_none() {
            return;
        }
        let rationed =
            self.cluster.sweeps.iter().filter(|(_, it)| it.matches().uses_consumables() && it.engine().is_planned());
        for id in Vec::from_iter(rationed.map(|(&id, _)| id)) {
            let cluster = &self.cluster;
            let left = |resource: &Resource| i64::from(resource.count) - cluster.grants.total(&resource.name);
            let counts = cluster.sweeps[&id].matches().resources.iter().map(left).collect();
            let gpus = cluster.workers.changed().filter_map(|worker| {
                Some((cluster.workers.get(worker)?.host_in(id)?, availability::gpus_left(cluster, worker)))
            });
            let gpus = gpus.collect();
            if let Some(engine) = self.engine_mut(id) {
                engine.handle_supply(gpus, counts);
            }
        }
    }

    /// Tells the engine of each sweep that uses the worker what it may start there.
    fn show_available_slots(&mut self, id: WorkerId, now: Seconds) {
        let usual = self.free_slots(id, false, now);
        let worker = self.cluster.workers.entry(id);
        if usual.count > 0 {
            worker.note_turnover(now);
        }
        let mut urgent = None;
        for (sweep, host) in Vec::from_iter(worker.users()) {
            let is_urgent = self.cluster.is_urgent(sweep);
            let free = if is_urgent { *urgent.get_or_insert_with(|| self.free_slots(id, true, now)) } else { usual };
            let available =
                self.cluster.workers.get(id).map(|worker| free.available_to(&self.cluster, sweep, worker, now));
            if let Some(((available, until), engine)) = available.zip(self.planned_engine_mut(sweep)) {
                engine.handle_available_slots(host, available, until);
            }
        }
    }

    /// Counts the worker's free slots. It also stops keeping them for a wide task that could no longer use them.
    fn free_slots(&mut self, id: WorkerId, is_urgent: bool, now: Seconds) -> FreeSlots {
        let mut head = self.cluster.workers.entry(id).take_backfill_head(is_urgent);
        if let Some(BackfillHead { sweep, host, .. }) = head {
            head = head.filter(|head| availability::lacks_only_slots(&self.cluster, head, id, now));
            if let Some(engine) = self.engine_mut(sweep) {
                engine.handle_backfill_head(host, head.map(|head| head.task));
            }
        }
        let free = FreeSlots::count(&self.cluster, id, is_urgent, head.as_mut(), now);
        if let Some(head) = head {
            self.cluster.workers.entry(id).set_backfill_head(is_urgent, head);
        }
        free
    }

    /// Returns whether any of those workers has begun to keep slots for a task of the sweep.
    fn keep_slots_for_wide_tasks(&mut self, sweep: SweepId, workers: &BTreeSet<WorkerId>, now: Seconds) -> bool {
        let is_urgent = self.cluster.is_urgent(sweep);
        let mut has_begun = false;
        for &id in workers {
            if let Some(head) = availability::new_backfill_head(&self.cluster, sweep, id, now) {
                self.cluster.workers.change(id).set_backfill_head(is_urgent, head);
                has_begun = true;
            }
        }
        has_begun
    }

    /// Has the sweep's engine start one attempt of at most `widest` slots. Returns false if it has none.
    fn start_next(&mut self, id: SweepId, widest: u32, now: Seconds) -> bool {
        let Cluster { sweeps, assignments, .. } = &mut self.cluster;
        let Some(sweep) = sweeps.get_mut(&id) else { return false };
        // An assignment that is on standby on the right host need only be made urgent. Counted resources, though, are
        // granted only with a new one.
        let standby = |task, host| {
            let mut own = assignments.of_task(id, task);
            own.find(|(_, it)| it.could_start_unseen() && prefetch::is_reusable_on(it, host)).map(|(id, _)| id)
        };
        let workload = sweep.engine().tasks().workload().clone();
        let id_for = |task, host| {
            standby(task, host).filter(|_| !workload.uses_resources(task)).unwrap_or(assignments.unused_id())
        };
        sweep.engine_mut().handle_allowance(widest);
        let Some(attempt) = sweep.engine_mut().poll_start_as(now, id_for) else { return false };

        if let Some(fence) = self.cluster.fence_on(id, attempt.task) {
            if let Some(sweep) = self.cluster.sweeps.get_mut(&id) {
                sweep.engine_mut().handle_end(attempt.id, EndReason::Lost, now);
                sweep.hold_for_fence(attempt.task, fence);
            }
        } else if let Some(assignment) = self.cluster.new_assignment(id, attempt.task, attempt.host, now) {
            let chunk = attempt.chunk;
            self.assign(
                attempt.id,
                Assignment { urgency: Urgency::Now, binding: Binding::Started, chunk, ..assignment },
            );
            let others = self.cluster.assignments.of_task(id, attempt.task);
            self.ask_all(ids(others.filter(|(_, other)| other.could_start_unseen())), Instruction::Recall, now);
            self.ask_all(preemption::victims_of(&self.cluster, id, assignment.worker, now), Instruction::Evict, now);
        }
        true
    }

    /// Passes on the engine's requests for attempts to end.
    fn end_unwanted_attempts(&mut self, sweep: SweepId, now: Seconds) {
        while let Some(engine) = self.engine_mut(sweep) {
            if let Some(id) = engine.poll_cancel() {
                self.dismiss(id, now);
            } else if let Some(id) = engine.poll_evict() {
                self.ask(id, Instruction::Evict, now);
            } else {
                return;
            }
        }
    }

    /// Sends the worker short tasks to start as soon as it has a slot.
    fn send_ahead(&mut self, worker: WorkerId, now: Seconds) {
        let Some(Prefetch { sweep, host, tasks }) = prefetch::tasks_to_send_ahead(&self.cluster, worker, now) else {
            return;
        };
        for task in tasks {
            let Some(assignment) = self.cluster.new_assignment(sweep, task, host, now) else { return };
            if let Some(engine) = self.engine_mut(sweep) {
                engine.handle_hold(task);
            }
            let assignments = &self.cluster.assignments;
            let id = assignments.of_task(sweep, task).next().map_or(assignments.unused_id(), |(standby, _)| standby);
            self.assign(id, Assignment { urgency: Urgency::Next, binding: Binding::Held, ..assignment });
        }
    }

    /// Takes back tasks that were sent ahead in vain, and refills standby queues as far as one tick can afford.
    fn refill_queues(&mut self, now: Seconds) {
        let in_use =
            self.cluster.workers.all().filter(|(_, worker)| worker.is_connected() && worker.users().next().is_some());
        let mut workers = Vec::from_iter(in_use.map(|(id, _)| id));
        for &worker in &workers {
            for id in ids(self.cluster.assignments.active_at(worker)) {
                self.take_back_if_stuck(id, now);
            }
        }
        let turn = workers.partition_point(|&id| id <= self.last_refilled);
        workers.rotate_left(turn);
        let limit = prefetch::standby_limit(workers.len());
        let mut issued = 0;
        let mut seen = 0;
        for id in workers {
            let Some(worker) = self.cluster.workers.get(id).filter(|worker| worker.has_agent()) else { continue };
            if issued >= STANDBY_ISSUED_A_TICK || seen >= STANDBY_SEEN_A_TICK {
                return;
            }
            let users = Vec::from_iter(worker.users());
            let before = self.cluster.assignments.len();
            for &(sweep, host) in &users {
                self.refill_standby(sweep, host, limit / users.len(), now);
            }
            issued += self.cluster.assignments.len().saturating_sub(before);
            seen += self.standby_at(id);
            self.last_refilled = id;
        }
    }

    fn refill_standby(&mut self, sweep: SweepId, host: HostId, most: usize, now: Seconds) {
        let Some(StandbyChanges { stale, lacking }) = prefetch::standby_changes(&self.cluster, sweep, host, most, now)
        else {
            return;
        };
        self.ask_all(stale, Instruction::Recall, now);
        for task in lacking {
            if let Some(assignment) = self.cluster.new_assignment(sweep, task, host, now) {
                self.assign(self.cluster.assignments.unused_id(), assignment);
            }
        }
    }

    fn sweep_ids(&self) -> Vec<SweepId> {
        self.cluster.sweeps.keys().copied().collect()
    }

    fn engine_mut(&mut self, sweep: SweepId) -> Option<&mut Engine> {
        self.cluster.sweeps.get_mut(&sweep).map(ActiveSweep::engine_mut)
    }

    fn planned_engine_mut(&mut self, sweep: SweepId) -> Option<&mut Engine> {
        self.engine_mut(sweep).filter(|engine| engine.is_planned())
    }
}

/// What others may see of sweeps.
impl Dispatcher {
    /// The states of the sweep's tasks. `None` if the sweep is not here.
    pub fn tasks(&self, sweep: SweepId) -> Option<&TaskStates> {
        Some(self.cluster.sweeps.get(&sweep)?.engine().states())
    }

    /// The sweep's engine, if it has a plan.
    pub fn engine(&self, sweep: SweepId) -> Option<&Engine> {
        self.cluster.planned_engine(sweep)
    }

    /// Whether the sweep has open tasks and a usable host, and neither has a plan nor waits for one.
    pub fn needs_plan(&self, sweep: SweepId) -> bool {
        let engine = self.cluster.sweeps.get(&sweep).map(ActiveSweep::engine);
        engine.is_some_and(|engine| engine.needs_plan() && engine.tally().left > 0) && self.pool(sweep).slots() > 0
    }

    /// Whether nothing of the sweep is left to run, to stop or to collect.
    pub fn is_over(&self, sweep: SweepId) -> bool {
        self.tasks(sweep).is_some_and(|tasks| tasks.open_count() == 0) && self.assignments_of(sweep).next().is_none()
    }

    /// Whether some of the sweep's attempts may yet come to something.
    pub fn has_hope(&self, sweep: SweepId, now: Seconds) -> bool {
        let is_lost = |it: &Assignment| it.is_written_off() && self.lease_end(it.worker).is_some_and(|end| end <= now);
        self.assignments_of(sweep).any(|(_, assignment)| !is_lost(assignment))
    }

    /// The capacity of each of the sweep's hosts that is connected and trusted.
    pub fn pool(&self, sweep: SweepId) -> Pool {
        self.cluster.pool(sweep)
    }

    /// Which requirements the sweep's hosts meet, by all that they have shown so far.
    pub fn matches(&self, sweep: SweepId) -> Option<&MatchTable> {
        self.cluster.sweeps.get(&sweep).map(ActiveSweep::matches)
    }

    pub fn trust(&self, sweep: SweepId, host: HostId) -> Trust {
        self.cluster.host(sweep, host).map_or(Trust::Trusted, |host| host.trust())
    }

    /// The tasks whose failures may yet be laid on their hosts, and that would then run again.
    pub fn failures_in_doubt(&self, sweep: SweepId) -> impl Iterator<Item = TaskId> {
        let hosts = self.cluster.sweeps.get(&sweep).into_iter().flat_map(ActiveSweep::hosts);
        hosts.flat_map(|(_, host)| host.streak().iter().copied())
    }

    pub fn fair_share(&self) -> &FairShare {
        &self.cluster.fair_share
    }

    /// The other sweeps that want the worker's slots.
    pub fn rivals(&self, sweep: SweepId, worker: WorkerId) -> impl Iterator<Item = SweepId> {
        projection::rivals(&self.cluster, sweep, worker)
    }

    /// What the sweep's forecast is made from. `demand` is each sweep's by its latest forecast, and `shared` has the
    /// workers that are one machine.
    pub fn running_forecast(
        &self,
        sweep: SweepId,
        demand: impl Fn(SweepId) -> Option<SlotDemand>,
        shared: &[SharedCpus<WorkerId>],
        now: Seconds,
    ) -> Option<RunningForecast> {
        let is_displacing = |other: &Assignment| other.is_urgent && other.sweep != sweep && other.has_begun();
        let taken = self.cluster.workers.all().filter(|&(id, _)| self.active_at(id).any(|(_, it)| is_displacing(it)));
        let displaced = taken.flat_map(|(worker, _)| self.active_at(worker)).map(|(id, _)| id);
        let engine = self.engine(sweep)?.left_alone(displaced, now);
        Some(RunningForecast {
            sweep,
            engine,
            projection: projection::projection(&self.cluster, sweep, demand, shared, now),
            overheads: Overheads { held: self.held_tasks(sweep, now), ..Overheads::default() },
            now,
        })
    }

    /// The demand of a sweep of which no forecast has been made yet. `usage_so_far` is as in [`Overheads`].
    pub fn guess_demand(
        &self,
        sweep: SweepId,
        usage_so_far: &BTreeMap<ProgramId, ResourceUsage>,
        now: Seconds,
    ) -> Option<SlotDemand> {
        Some(guess_demand(self.cluster.sweeps.get(&sweep)?.engine(), usage_so_far, now))
    }

    /// The sweep's tasks that wait for the leases of workers which a try to connect has not reached.
    fn held_tasks(&self, sweep: SweepId, now: Seconds) -> Vec<HeldTask> {
        let waiting = self.assignments_of(sweep).filter(|(_, it)| leases::waits_for_lease(&self.cluster, it));
        let leased = waiting.map(|(_, it)| (it.task, (it.worker, self.held_until(it))));
        let fenced = self.fenced(sweep).filter_map(|task| Some((task, self.fenced_by(sweep, task)?)));
        let held = leased.chain(fenced).filter_map(|(task, (worker, until))| {
            let worker = self.cluster.workers.get(worker).filter(|worker| worker.reach() == Reach::Unreachable)?;
            let held = HeldTask { task, host: worker.host_in(sweep)?, wait: until? - now };
            (held.wait > Seconds::ZERO && self.tasks(sweep)?.is_open(task)).then_some(held)
        });
        held.collect()
    }

    /// What would slow a sweep that is not submitted, if anything. `demand` and `shared` are as for `running_forecast`.
    pub fn projection_for(
        &self,
        newcomer: &Newcomer,
        demand: impl Fn(SweepId) -> Option<SlotDemand>,
        shared: &[SharedCpus<WorkerId>],
        now: Seconds,
    ) -> Option<Projection> {
        projection::with_newcomer(&self.cluster, newcomer, demand, shared, now)
    }

    /// The sweep's tasks that would have started but for a fence.
    pub fn fenced(&self, sweep: SweepId) -> impl Iterator<Item = TaskId> {
        self.cluster.sweeps.get(&sweep).into_iter().flat_map(ActiveSweep::fenced)
    }

    /// The worker of the earlier attempt that the task is waiting for, and when that attempt will have ended if the
    /// worker is out of reach and stays so.
    pub fn fenced_by(&self, sweep: SweepId, task: TaskId) -> Option<(WorkerId, Option<Seconds>)> {
        let fence = self.cluster.fence_on(sweep, task)?;
        if let Some((_, grant)) = self.grants().find(|(_, grant)| grant.counts.iter().any(|(name, _)| *name == fence)) {
            return Some((grant.worker, self.lapse(grant)));
        }
        let (id, _) = self.cluster.grants.open_fences().find(|&(_, name)| name == fence)?;
        Some((self.assignment(id)?.worker, None))
    }
}

/// What others may see of assignments, grants and workers.
impl Dispatcher {
    pub fn assignment(&self, id: AttemptId) -> Option<&Assignment> {
        self.cluster.assignments.get(id)
    }

    pub fn assignments_of(&self, sweep: SweepId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.cluster.assignments.of_sweep(sweep)
    }

    pub fn assignments_for(&self, sweep: SweepId, task: TaskId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.cluster.assignments.of_task(sweep, task)
    }

    /// The worker's assignments, but for those on standby.
    pub fn active_at(&self, worker: WorkerId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.cluster.assignments.active_at(worker)
    }

    /// The number of the worker's assignments that are on standby.
    pub fn standby_at(&self, worker: WorkerId) -> usize {
        self.cluster.assignments.standby_count(worker)
    }

    /// From when the attempt cannot be running, if its worker stays out of reach. `None` while that is connected.
    pub fn held_until(&self, assignment: &Assignment) -> Option<Seconds> {
        Some(
            self.cluster.workers.get(assignment.worker)?.silent_since()?
                + leases::time_alone(&self.cluster, assignment),
        )
    }

    /// The GPUs that the agent may grant the attempt.
    pub fn allowed_gpus(&self, assignment: &Assignment) -> GpuSet {
        self.cluster.allowed_gpus(assignment)
    }

    pub fn grant(&self, id: AttemptId) -> Option<&Grant> {
        self.cluster.grants.get(id)
    }

    pub fn grants(&self) -> impl Iterator<Item = (AttemptId, &Grant)> {
        self.cluster.grants.all()
    }

    /// How much of the resource is granted to all sweeps together.
    pub fn granted(&self, resource: &str) -> i64 {
        self.cluster.grants.total(resource)
    }

    /// When the grant's agent will have ended its attempt, if the agent stays out of reach.
    pub fn lapse(&self, grant: &Grant) -> Option<Seconds> {
        self.cluster.lapse(grant)
    }

    /// When the lease of a disconnected worker ends.
    pub fn lease_end(&self, id: WorkerId) -> Option<Seconds> {
        let worker = self.cluster.workers.get(id)?;
        Some(worker.silent_since()? + worker.lease())
    }

    /// Whether the worker has to be reached again, to be told of what it need no longer do.
    pub fn has_strays(&self, id: WorkerId, now: Seconds) -> bool {
        self.cluster.workers.get(id).is_some_and(Worker::has_strays) && self.lease_end(id) > Some(now)
            || self.grants().any(|(_, grant)| grant.worker == id)
    }

    /// The worker's GPUs that no owner is using.
    pub fn gpus_at(&self, id: WorkerId) -> GpuSet {
        self.cluster.workers.get(id).map(Worker::gpus).unwrap_or_default()
    }

    /// What the worker's assignments leave of its GPUs.
    pub fn gpus_left(&self, id: WorkerId) -> GpuAllocator {
        availability::gpus_left(&self.cluster, id)
    }

    /// The wide tasks that the worker's slots are being kept for.
    pub fn backfill_heads_at(&self, id: WorkerId) -> impl Iterator<Item = &BackfillHead> {
        self.cluster.workers.get(id).into_iter().flat_map(Worker::backfill_heads)
    }
}

#[cfg(test)]
mod tests;
