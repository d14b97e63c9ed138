//! The state machine that schedules one sweep. Real runs, simulations and forecasts all drive this same engine.
//!
//! A driver does this, and passes the time to each call that needs it:
//!
//! 1. It makes the engine with [`Engine::new`]. A service that has no hosts yet calls [`Engine::unplanned`], and later
//!    [`Engine::request_plan`] and [`Engine::handle_plan`]. It does the last two again after [`Engine::revise`].
//! 2. It reports what happens through the `handle_*` methods, which are in `events.rs`.
//! 3. After each batch of events, and at [`Engine::poll_timeout`], it calls the `poll_*` methods until they give
//!    `None`. Those are in `polling.rs`.
//!
//! The engine's state is a `Schedule`, whose parts are in `schedule/`. Its decisions are in `decide/`, and only read the
//! schedule. The methods of [`Engine`] connect the two. This file has the life cycle, the queueing that events and polls
//! share, and what others may see. `splitting.rs` has the same for tasks that are cut into chunks.

mod agenda;
mod decide;
mod events;
mod polling;
mod schedule;
mod splitting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use agenda::{Agenda, StepBudget};
use decide::batch_backlog::BacklogSurvey;
use decide::deadline::{DeadlineWatch, hosts_by_merit};
pub(crate) use decide::migration::TIME_TO_MOVE;
use decide::planning::{self, PlanningProblem};
use decide::stealing::WorkStealing;
use decide::{next_task, placement};
use gleaner_model::{
    AttemptId, Bar, BatchBacklog, Bytes, HostId, HostSelection, Plan, Probability, ProgramId, Seconds, Storage, TaskId,
    Transfer, Work, Workload,
};
use gleaner_predict::{CostSource, Costs, Peers, PlacedTask, Pool};
use polling::ReviewOutcome;
pub(crate) use schedule::CHUNKS_A_SLOT;
pub use schedule::{Attempt, SplitSetup};
use schedule::{Duplicate, Schedule, Slot, slots_of};

use crate::fairshare::{AvailableSlots, BackfillJob};
use crate::policies::{ExecutionMode, PlanningInput, Policy, Steps, TooManyHosts};
use crate::tasks::{NewHostIds, Tally, TaskState, TaskStates, TaskTable};

/// How a sweep is to be scheduled.
#[derive(Clone, Copy, Debug)]
pub struct SchedulerConfig {
    pub policy: Policy,
    /// The steps that the search for the first plan may take.
    pub budget: Steps,
    pub seed: u64,
    /// The deadline on the engine's clock.
    pub deadline: Option<Seconds>,
    /// Use as few hosts as the deadline allows.
    pub is_frugal: bool,
}

/// A task's time on an idle host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PredictedTime {
    pub mean: Seconds,
    /// The time that only about one such task in a hundred exceeds. It is never below the mean.
    pub longest_likely: Seconds,
}

/// What an engine is made from, for one version of a sweep.
#[derive(Clone, Debug)]
pub struct EngineSetup {
    pub workload: Arc<Workload>,
    /// The number of the sweep's hosts.
    pub hosts: usize,
    /// What earlier runs have shown of the tasks' costs.
    pub costs: Costs,
    pub config: SchedulerConfig,
}

#[derive(Clone, Debug)]
pub struct Engine {
    schedule: Schedule,
    planning: Planning,
    agenda: Agenda,
    budget: StepBudget,
    deadline: DeadlineWatch,
    stealing: WorkStealing,
    last_review: ReviewOutcome,
    /// The most memory that each program was seen to use. It counts like memory that the program's tasks declare.
    peak_memory: BTreeMap<ProgramId, Bytes>,
}

/// Until the engine has a plan, it follows attempts but queues and starts no task.
#[derive(Clone, Debug)]
enum Planning {
    Needed,
    /// The request and its reply share this token, by which a reply to any other request is known.
    Requested(Arc<()>),
    Done,
}

/// All that is needed to make an engine's plan. That takes time, so a service does it on another thread.
#[derive(Debug)]
pub struct PlanRequest {
    token: Arc<()>,
    problem: PlanningProblem,
    costs: Costs,
    config: SchedulerConfig,
    now: Seconds,
}

/// The answer to a [`PlanRequest`].
#[derive(Debug)]
pub struct PlanReply {
    token: Arc<()>,
    plan: Result<Plan, TooManyHosts>,
    /// The plan's times count from this.
    made: Seconds,
}

impl PlanRequest {
    pub fn solve(self) -> PlanReply {
        let plan = self.problem.solve(&self.costs, &self.config, self.config.budget);
        PlanReply { token: self.token, plan, made: self.now }
    }
}

/// The life cycle.
impl Engine {
    /// An engine for a sweep in which nothing has happened yet, with its first plan. The plan's times count from `now`.
    pub fn new(
        workload: Arc<Workload>,
        pool: Pool,
        costs: Costs,
        config: SchedulerConfig,
        now: Seconds,
    ) -> Result<(Self, Plan), TooManyHosts> {
        let states = TaskStates::all_open(&workload);
        let mut engine = Self::unplanned(EngineSetup { workload, hosts: pool.0.len(), costs, config }, states, now);
        let mut plan = engine.request_plan(pool, now).solve().plan?;
        if engine.planning_input().pool.has_hours() {
            plan.lower_bound =
                PlanningProblem::first(&engine.schedule, now).lower_bound(&plan, &engine.schedule.costs, &config);
        }
        engine.adopt_first(&plan, now);
        Ok((engine, plan))
    }

    /// An engine with no usable host and no plan yet.
    pub(crate) fn unplanned(setup: EngineSetup, states: TaskStates, now: Seconds) -> Self {
        Self {
            agenda: Agenda::new(setup.config.policy.mode, 0, now),
            schedule: Schedule::new(setup, states, now),
            planning: Planning::Needed,
            budget: StepBudget::default(),
            deadline: DeadlineWatch::new(now),
            stealing: WorkStealing::default(),
            last_review: ReviewOutcome::default(),
            peak_memory: BTreeMap::new(),
        }
    }

    /// Gives an unplanned engine its hosts. They must not be changed until the reply has been handled.
    pub fn request_plan(&mut self, pool: Pool, now: Seconds) -> PlanRequest {
        debug_assert!(!self.is_planned());
        let token = Arc::new(());
        self.planning = Planning::Requested(token.clone());
        self.schedule.polled = now;
        self.schedule.hosts.reset(pool, now);
        for host in (0..self.schedule.hosts.pool().0.len()).map(HostId::new) {
            self.renew_slots(host, slots_of(self.schedule.hosts.capacity(host).copied()));
        }
        // Only now are the hosts' GPUs known, so only now can the attempts that are running be given theirs.
        let Schedule { attempts, resources, workload, .. } = &mut self.schedule;
        for attempt in attempts.all().filter(|attempt| !attempt.has_exited) {
            resources.give_back(workload, attempt.id);
            resources.take(workload, attempt.id, attempt.task, attempt.host);
        }
        self.agenda = Agenda::new(self.mode(), planning::end_of_exploration(&self.schedule), now);
        self.deadline = DeadlineWatch::new(now);
        self.apply_peak_memory(now);
        let horizon = self.schedule.horizon();
        self.schedule.hosts.average_over(horizon);
        self.check_deadline(now);
        PlanRequest {
            token,
            problem: PlanningProblem::first(&self.schedule, now),
            costs: self.schedule.costs.clone(),
            config: self.schedule.config,
            now,
        }
    }

    /// Takes up the plan, and returns it. `None` if the sweep was revised, or another plan requested, meanwhile.
    pub fn handle_plan(&mut self, reply: PlanReply) -> Option<Result<Plan, TooManyHosts>> {
        if !matches!(&self.planning, Planning::Requested(token) if Arc::ptr_eq(token, &reply.token)) {
            return None;
        }
        match &reply.plan {
            Ok(plan) => self.adopt_first(plan, reply.made),
            Err(_) => self.planning = Planning::Needed,
        }
        Some(reply.plan)
    }

    fn adopt_first(&mut self, plan: &Plan, now: Seconds) {
        self.planning = Planning::Done;
        let hinders = |host: &usize| matches!(plan.selections[*host], HostSelection::Hinders { .. });
        self.schedule.hosts.set_unreliable((0..plan.selections.len()).filter(hinders).map(HostId::new).collect());
        self.adopt(plan, now);
    }

    /// Goes on with the sweep's next version, which may have more tasks and hosts. The engine keeps its attempts, and
    /// starts nothing until it has a plan for the new version.
    ///
    /// It forgets the attempts whose task or host is gone, the checkpoints, and which tasks were held. It also forgets
    /// which hosts lack a program and how much memory one took, as the user may have mended either meanwhile.
    pub(crate) fn revise(&mut self, setup: EngineSetup, states: TaskStates, hosts: &NewHostIds, now: Seconds) {
        let old = std::mem::replace(&mut self.schedule, Schedule::new(setup, states, now));
        self.planning = Planning::Needed;
        self.stealing.forget_ranking();
        self.last_review = ReviewOutcome::default();
        self.peak_memory.clear();

        self.schedule.attempts = old.attempts;
        self.schedule.attempts.carry_over(self.schedule.tasks.states(), hosts);
        self.schedule.attempts.rank_first();
        let mut attempts = Vec::from_iter(self.attempts().copied());
        attempts.sort_by_key(|attempt| attempt.is_cancelled);
        for Attempt { id, task, is_cancelled, .. } in attempts {
            let Schedule { tasks, attempts, .. } = &mut self.schedule;
            match tasks.state(task) {
                TaskState::Running if is_cancelled => {}
                TaskState::Ready | TaskState::Running => {
                    // A cancelled task that is retried waits for its old attempt, which may be saving a checkpoint.
                    attempts.reinstate(id);
                    tasks.start(task);
                }
                // The task is no longer wanted, or one of its inputs is being made again.
                _ => attempts.cancel(id),
            }
        }
    }

    /// For a copy that is to be forecast: goes on with another workload on the same hosts, and plans it at once.
    pub(crate) fn take_on(
        &mut self,
        workload: Arc<Workload>,
        costs: Costs,
        states: TaskStates,
        now: Seconds,
    ) -> Result<(), TooManyHosts> {
        let pool = self.schedule.hosts.pool().clone();
        let hosts = Vec::from_iter((0..pool.0.len()).map(|host| Some(HostId::new(host))));
        let config = SchedulerConfig { budget: Steps(0), ..self.schedule.config };
        self.revise(EngineSetup { workload, hosts: hosts.len(), costs, config }, states, &hosts, now);
        let reply = self.request_plan(pool, now).solve();
        self.handle_plan(reply).transpose().map(drop)
    }

    /// A copy of the engine as if it had its hosts to itself: with no task held, no slot taken and no limit. A forecast
    /// can replay that. The `displaced` attempts may be stopped for other sweeps, and so do not count as stalled.
    pub(crate) fn left_alone(&self, displaced: impl Iterator<Item = AttemptId>, now: Seconds) -> Self {
        let mut engine = self.clone();
        for id in displaced {
            engine.schedule.attempts.forget_stall(id);
        }
        engine.handle_allowance(u32::MAX);
        for host in (0..self.schedule.hosts.pool().0.len()).map(HostId::new) {
            engine.handle_backfill_head(host, None);
            engine.handle_available_slots(host, AvailableSlots::of(u32::MAX), now);
        }
        engine.schedule.resources.forget_outside();
        if self.states().count(TaskState::Held) > 0 {
            engine.handle_release(self.states().tasks(TaskState::Held).collect(), now);
        }
        engine
    }

    /// For an engine that is replayed many times: it makes no plan for learned costs, keeps its present doubt in costs, and
    /// each event pays for less thought.
    pub fn hurry(&mut self, steps_an_event: u64) {
        self.agenda.never_plan_for_costs();
        self.deadline.settle_doubt(&self.schedule);
        self.schedule.config.budget = Steps(0);
        self.budget.limit(steps_an_event);
    }

    pub(crate) fn into_states(self) -> TaskStates {
        self.schedule.tasks.into_states()
    }
}

/// How ready tasks are put in queues and taken out again, which both events and polls lead to.
impl Engine {
    /// Queues tasks for their planned slots, or anew if those are gone.
    fn queue_as_planned(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        if tasks.is_empty() {
            return;
        }
        let mut without_slot = Vec::new();
        for task in self.admit(tasks, now) {
            match placement::planned_slot(&self.schedule, task) {
                Some(slot) => self.enqueue(task, slot),
                None => without_slot.push(task),
            }
        }
        self.queue_anew(without_slot, now);
    }

    /// Queues each task where it should end first.
    fn queue_anew(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        let tasks = self.admit(tasks, now);
        if tasks.is_empty() {
            return;
        }
        self.schedule.timetable.depart();
        for &task in &tasks {
            self.unbook(task);
            self.call_up_host_for(task);
        }
        if self.schedule.has_one_queue() {
            for task in tasks {
                self.prepare_start(task);
                let has_host = self.schedule.hosts.usable().any(|host| self.schedule.may_use(task, host));
                let Schedule { queues, workload, .. } = &mut self.schedule;
                if has_host {
                    queues.push_shared(task, &workload.demand(task).needs)
                } else {
                    queues.push_unplaceable(task)
                }
            }
            return self.wake_all();
        }
        for (task, slot) in placement::earliest_finish(&self.schedule, tasks, now) {
            if let Some(slot) = slot {
                self.enqueue(task, slot);
            } else {
                self.prepare_start(task);
                self.schedule.queues.push_unplaceable(task);
            }
        }
    }

    /// Requeues open tasks that are in no queue, and returns those that are now to be queued. A task that lacks a lost
    /// output has to wait, and the maker of that output comes in its place.
    fn admit(&mut self, mut tasks: Vec<TaskId>, now: Seconds) -> Vec<TaskId> {
        let mut next = 0;
        while next < tasks.len() && !self.schedule.lost_outputs.is_empty() {
            for maker in BTreeSet::from_iter(self.schedule.makers_to_redo(tasks[next])) {
                self.redo(maker, now);
                tasks.push(maker);
            }
            next += 1;
        }
        for &task in &tasks {
            let effects = self.schedule.tasks.requeue(task);
            if !effects.blocked.is_empty() {
                self.follow_giving_up(effects, now);
            }
        }
        tasks.retain(|&task| self.is_planned() && self.tasks().state(task) == TaskState::Ready);
        // A split waits in no queue, and takes whatever slots are free.
        if tasks.extract_if(.., |task| self.schedule.is_split(*task)).count() > 0 {
            self.wake_all();
        }
        tasks
    }

    fn enqueue(&mut self, task: TaskId, slot: Slot) {
        self.prepare_start(task);
        self.schedule.queues.push(task, slot);
        self.stealing.forget_ranking();
        self.agenda.wake([slot.host]);
        self.agenda.note_news();
    }

    /// The task's inputs exist, so it can start, and so can its duplicates.
    fn prepare_start(&mut self, task: TaskId) {
        let Schedule { workload, transfers, duplicates, .. } = &mut self.schedule;
        transfers.presume_present(workload.file_graph.inputs(task));
        if !duplicates.is_empty() {
            self.agenda.wake(duplicates.of(task).map(|duplicate| duplicate.slot.host));
        }
    }

    /// Takes the task out of its queue, if it is in one, and returns the slot that it waited for.
    fn dequeue(&mut self, task: TaskId) -> Option<Slot> {
        let slot = self.schedule.queues.remove(task, &self.schedule.workload.demand(task).needs)?;
        self.schedule.queues.forget_slot(task);
        Some(slot)
    }

    /// Frees the slots that the timetable kept for the task.
    fn unbook(&mut self, task: TaskId) {
        self.agenda.wake(self.schedule.timetable.unbook(self.schedule.queues.rank(task)));
    }

    fn forget_duplicate(&mut self, duplicate: Duplicate) {
        self.schedule.duplicates.remove(duplicate);
        self.agenda.wake(self.schedule.timetable.unbook(duplicate.rank));
    }

    /// Drops all duplicates that have not begun. Their readers get transfers instead.
    fn drop_duplicates(&mut self, now: Seconds) {
        self.cancel_duplicates();
        self.request_all_transfers(now);
    }

    fn cancel_duplicates(&mut self) {
        for duplicate in Vec::from_iter(self.schedule.duplicates.all()) {
            self.forget_duplicate(duplicate);
        }
        let staging = self.attempts().filter(|attempt| attempt.is_duplicate && !attempt.has_begun);
        for id in Vec::from_iter(staging.map(|attempt| attempt.id)) {
            self.cancel(id);
        }
    }
}

/// What others may see.
impl Engine {
    pub fn is_planned(&self) -> bool {
        matches!(self.planning, Planning::Done)
    }

    /// Whether the engine has no plan, and has not asked for one.
    pub fn needs_plan(&self) -> bool {
        matches!(self.planning, Planning::Needed)
    }

    pub fn tasks(&self) -> &TaskTable {
        &self.schedule.tasks
    }

    pub fn states(&self) -> &TaskStates {
        self.schedule.tasks.states()
    }

    pub fn tally(&self) -> Tally {
        self.states().tally()
    }

    /// The tasks that are running or may yet run.
    pub fn unfinished(&self) -> impl Iterator<Item = TaskId> {
        self.schedule.open_tasks()
    }

    /// The workload, the hosts and the costs, as the engine now knows them.
    pub fn planning_input(&self) -> PlanningInput<'_> {
        self.schedule.planning_input()
    }

    pub fn mode(&self) -> ExecutionMode {
        self.schedule.mode()
    }

    pub(crate) fn is_adaptive(&self) -> bool {
        self.schedule.is_adaptive()
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.schedule.config.deadline
    }

    pub(crate) fn steps_spent(&self) -> u64 {
        self.budget.spent()
    }

    pub fn knows_costs(&self) -> bool {
        self.schedule.knows_all_costs()
    }

    /// About how long the open tasks will take, which is the time over which load matters.
    pub fn horizon(&self) -> Seconds {
        self.schedule.horizon()
    }

    /// Whether nothing more will happen unless a host joins.
    pub fn is_at_rest(&self) -> bool {
        self.schedule.attempts.contender_count() == 0
            && self.states().count(TaskState::Held) == 0
            && !self.schedule.queues.has_waiting_work()
            && self.splits_under_way().all(|(_, has_host)| !has_host)
    }

    /// How the sweep would go on from now, running tasks first.
    pub(crate) fn plan_ahead(&self, now: Seconds) -> Result<Plan, TooManyHosts> {
        let Schedule { costs, config, transfers, .. } = &self.schedule;
        let problem = PlanningProblem::of_the_rest(&self.schedule, now);
        let mut plan = problem.solve(costs, config, config.budget)?;
        plan.lower_bound = problem.lower_bound(&plan, costs, config);
        let running = Vec::from_iter(planning::running_bars(&self.schedule, &transfers.storage_ahead(now), now));
        // The policy was shown only the tasks that have yet to begin, so its reasons allow for no others.
        let given_more = BTreeSet::from_iter(plan.bars.iter().chain(&plan.duplicates).map(|bar| bar.host));
        let busy = BTreeSet::from_iter(running.iter().map(|bar| bar.host));
        for (host, selection) in (0..).map(HostId::new).zip(&mut plan.selections) {
            let suits = |bar: &Bar| self.schedule.can_run(bar.task, host);
            if busy.contains(&host) && !given_more.contains(&host) {
                *selection = HostSelection::Running;
            } else if *selection == HostSelection::Unsuitable && running.iter().any(suits) {
                *selection = HostSelection::Unused;
            }
        }
        plan.bars.splice(..0, running);
        Ok(plan)
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.schedule.attempts.all()
    }

    /// The attempts that may still give their task its result.
    pub(crate) fn contending(&self) -> impl Iterator<Item = &Attempt> {
        self.schedule.attempts.contending()
    }

    pub(crate) fn contenders_of(&self, task: TaskId) -> impl Iterator<Item = &Attempt> {
        self.schedule.attempts.contenders_of(task)
    }

    /// How much longer the attempt is expected to be stalled.
    pub fn stall(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        self.schedule.stall(attempt, now)
    }

    /// The idle seconds that the attempt has done, as far as they say anything about its task's cost.
    pub fn progress(&self, attempt: &Attempt, now: Seconds) -> Seconds {
        self.schedule.progress(attempt, now)
    }

    /// The mean work that an open task still needs.
    pub(crate) fn work_left(&self, task: TaskId, now: Seconds) -> Work {
        self.schedule.work_left(task, now)
    }

    /// The number of slots that the task takes on the host.
    pub fn width(&self, task: TaskId, host: HostId) -> u32 {
        self.schedule.width(task, host)
    }

    /// The idle seconds of the task on the host, if its cost has a scale.
    pub fn known_time(&self, task: TaskId, host: HostId) -> Option<Seconds> {
        self.schedule.known_time(task, host)
    }

    /// How long the task should take on the idle host. `None` unless a cost was stated or learned for its own program.
    pub fn predicted_time(&self, task: TaskId, host: HostId) -> Option<PredictedTime> {
        let Schedule { workload, costs, hosts, .. } = &self.schedule;
        let demand = workload.demand(task);
        costs.source(&demand.needs).filter(|source| !matches!(source, CostSource::Others))?;
        let capacity = hosts.capacity(host)?;
        let mean = costs.idle_time(demand, host, capacity);
        let placed = PlacedTask { demand, host, capacity };
        let rare = costs.time_exceeded_with(placed, Seconds::ZERO, Probability::new(0.01));
        Some(PredictedTime { mean, longest_likely: rare.max(mean) })
    }

    /// What the task's time on the idle host is compared with, to tell whether it hangs.
    pub fn peers(&self, task: TaskId, host: HostId) -> Option<Peers> {
        let Schedule { workload, costs, hosts, .. } = &self.schedule;
        costs.peers(PlacedTask { demand: workload.demand(task), host, capacity: hosts.capacity(host)? })
    }

    /// The time to allow the task, or what is left of that if the attempt has started. `None` unless its cost is known.
    pub(crate) fn time_allowed(
        &self,
        id: Option<AttemptId>,
        task: TaskId,
        host: HostId,
        now: Seconds,
    ) -> Option<Seconds> {
        self.schedule.time_allowed(task, host, id.and_then(|id| self.schedule.attempts.get(id)), now)
    }

    /// Whether a frugal sweep does without the host.
    pub fn is_spared(&self, host: HostId) -> bool {
        self.schedule.hosts.is_spared(host)
    }

    /// The usable hosts, with those that would add most over that time first.
    pub(crate) fn hosts_by_merit(&self, horizon: Seconds) -> Vec<HostId> {
        hosts_by_merit(self.schedule.hosts.pool(), horizon)
    }

    /// Each slot's host, the task that it runs, and the ready tasks that it will run, in order.
    pub(crate) fn slot_queues(&self) -> impl Iterator<Item = (HostId, Option<TaskId>, impl Iterator<Item = TaskId>)> {
        let Schedule { slots, attempts, queues, .. } = &self.schedule;
        let task = |id| attempts.get(id).map(|attempt| attempt.task);
        slots.all().map(move |(slot, usage)| (slot.host, usage.attempt.and_then(task), queues.of(slot).tasks()))
    }

    /// The ready tasks that no connected host can run.
    pub fn unplaceable(&self) -> impl Iterator<Item = TaskId> {
        let splits = self.splits_under_way().filter(|(_, has_host)| !has_host).map(|(task, _)| task);
        self.schedule.queues.unplaceable().chain(splits)
    }

    /// Ready tasks in about the order in which the host will start them.
    pub fn next_up(&self, host: HostId) -> Box<dyn Iterator<Item = TaskId> + '_> {
        next_task::next_up(&self.schedule, host)
    }

    /// The work that a batch host could take on with more slots, if those come after `wait`.
    pub fn backlog_for(&self, host: HostId, wait: Seconds) -> BatchBacklog {
        BacklogSurvey { schedule: &self.schedule, host, wait }.backlog()
    }

    /// Whether other sweeps leave this one any slot on the host.
    pub(crate) fn has_available_slots(&self, host: HostId) -> bool {
        self.schedule.slots.available_on(host).slots > 0
    }

    /// The task that is next on the host, if it needs several slots and lacks some.
    pub(crate) fn wide_task_held_up(&self, host: HostId) -> Option<TaskId> {
        next_task::wide_task_held_up(&self.schedule, host)
    }

    pub(crate) fn lacks_only_slots(&self, task: TaskId, host: HostId) -> bool {
        next_task::lacks_only_slots(&self.schedule, task, host)
    }

    /// The task as backfilling sees it, were it to start now.
    pub(crate) fn backfill_job(&self, task: TaskId, host: HostId, now: Seconds) -> BackfillJob {
        self.schedule.backfill_job(task, host, now)
    }

    /// What is left of an attempt. Owners can hold it up for any time, so not even its timeout is a limit.
    pub(crate) fn running_job(&self, id: AttemptId, now: Seconds) -> Option<BackfillJob> {
        let attempt = self.schedule.attempts.get(id)?;
        let predicted = self.schedule.knows_cost(attempt.task).then(|| self.schedule.time_left(attempt, now).mean);
        Some(BackfillJob {
            width: self.width(attempt.task, attempt.host),
            since: attempt.started,
            predicted,
            limit: None,
        })
    }

    /// Where files are.
    pub fn storage(&self) -> &Storage {
        self.schedule.transfers.storage()
    }

    pub fn do_files_take_time(&self) -> bool {
        self.schedule.transfers.take_time()
    }

    /// The transfers that are under way, each with the time at which it should arrive.
    pub(crate) fn transfers(&self) -> Vec<(Transfer, Seconds)> {
        self.schedule.transfers.under_way().collect()
    }

    /// The position among the attempt's inputs of the first that is not on its disk, of those `from` there on.
    pub(crate) fn first_missing(&self, attempt: &Attempt, from: usize) -> Option<usize> {
        let inputs = self.schedule.workload.file_graph.inputs(attempt.task);
        (from..inputs.len()).find(|&input| !self.storage().has(inputs[input], Some(self.storage().disk(attempt.host))))
    }

    /// Whether the submitter has all of the attempt's outputs that are downloaded.
    pub(crate) fn has_delivered(&self, attempt: &Attempt) -> bool {
        let mut downloads = self.schedule.workload.file_graph.downloads(attempt.task);
        attempt.is_duplicate || attempt.chunk.is_some() || downloads.all(|file| self.storage().has(file, None))
    }
}

#[cfg(test)]
mod tests;
