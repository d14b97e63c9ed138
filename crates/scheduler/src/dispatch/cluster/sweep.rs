//! One sweep that is not over: its engine, and what the dispatcher knows of its hosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, HostMatch, MatchTable, Seconds, TaskId, Workload};
use gleaner_predict::{Capacity, Costs};

use super::grants::fence_name;
use super::{TrackRecord, Trust, WorkerId};
use crate::engine::{Engine, EngineSetup, SchedulerConfig};
use crate::tasks::{NewHostIds, TaskRevision, TaskStates};

/// The weight of the latest task in a host's pace.
const PACE_WEIGHT: f64 = 0.2;

/// Gives each task of a sweep a name that the same task has in every sweep.
pub type Identify = Arc<dyn Fn(TaskId) -> String + Send + Sync>;

/// One version of a sweep, as the dispatcher needs it.
pub struct SweepDefinition {
    pub workload: Arc<Workload>,
    /// What earlier runs have shown of the tasks' costs.
    pub costs: Costs,
    pub config: SchedulerConfig,
    /// The worker of each host. No two are the same.
    pub workers: Vec<WorkerId>,
    pub identify: Identify,
}

pub(in crate::dispatch) struct ActiveSweep {
    engine: Engine,
    /// The workload's table, with what contact with the hosts has shown since.
    matches: MatchTable,
    hosts: Vec<SweepHost>,
    identify: Identify,
    is_paused: bool,
    /// A host has joined that the plan has no work for.
    has_new_host: bool,
    /// The tasks that the engine is holding back for a fence, each with that fence's name.
    fenced: BTreeMap<TaskId, String>,
    /// The longest lease that the store knows any of the sweep's attempts to have.
    stored_lease: Seconds,
}

/// One host of one sweep.
pub(in crate::dispatch) struct SweepHost {
    worker: WorkerId,
    /// What the sweep can expect of the host, or `None` while it is not to be used.
    capacity: Option<Capacity>,
    /// How long the host's latest tasks took.
    pace: Option<Seconds>,
    record: TrackRecord,
}

impl SweepDefinition {
    fn engine_setup(&self) -> EngineSetup {
        let Self { workload, costs, config, workers, .. } = self;
        EngineSetup { workload: workload.clone(), hosts: workers.len(), costs: costs.clone(), config: *config }
    }
}

impl SweepHost {
    fn new(worker: WorkerId) -> Self {
        Self { worker, capacity: None, pace: None, record: TrackRecord::default() }
    }

    pub fn worker(&self) -> WorkerId {
        self.worker
    }

    pub fn capacity(&self) -> Option<Capacity> {
        self.capacity
    }

    pub fn pace(&self) -> Option<Seconds> {
        self.pace
    }

    pub fn trust(&self) -> Trust {
        self.record.trust()
    }

    /// The tasks that have failed on the host since its last success.
    pub fn streak(&self) -> &[TaskId] {
        self.record.streak()
    }

    pub fn record_mut(&mut self) -> &mut TrackRecord {
        &mut self.record
    }

    pub(crate) fn set_capacity(&mut self, capacity: Option<Capacity>) {
        self.capacity = capacity;
    }

    pub(crate) fn note_success(&mut self, elapsed: Seconds) {
        self.pace = Some(self.pace.map_or(elapsed, |old| old + (elapsed - old) * PACE_WEIGHT));
    }

    pub(crate) fn forget_pace(&mut self) {
        self.pace = None;
    }
}

impl ActiveSweep {
    pub fn new(definition: SweepDefinition, states: TaskStates, now: Seconds) -> Self {
        Self {
            engine: Engine::unplanned(definition.engine_setup(), states, now),
            matches: definition.workload.matches.clone(),
            hosts: definition.workers.into_iter().map(SweepHost::new).collect(),
            identify: definition.identify,
            is_paused: false,
            has_new_host: false,
            fenced: BTreeMap::new(),
            stored_lease: Seconds::ZERO,
        }
    }

    /// The id that each of the sweep's hosts has among those workers, if it is there.
    pub(crate) fn hosts_among(&self, workers: &[WorkerId]) -> Vec<Option<HostId>> {
        let ids = BTreeMap::from_iter(workers.iter().enumerate().map(|(host, &worker)| (worker, HostId::new(host))));
        self.hosts.iter().map(|host| ids.get(&host.worker).copied()).collect()
    }

    /// Goes on with the sweep's next version. What is known of its tasks and hosts is kept.
    pub fn revise(&mut self, definition: SweepDefinition, revision: TaskRevision, hosts: &NewHostIds, now: Seconds) {
        let states = revision.catch_up(self.engine.states(), hosts);
        self.engine.revise(definition.engine_setup(), states, hosts, now);
        let mut known = BTreeMap::from_iter(self.hosts.drain(..).map(|host| (host.worker, host)));
        for worker in definition.workers {
            let mut host = known.remove(&worker).unwrap_or_else(|| SweepHost::new(worker));
            host.record.forget_dropped(self.engine.states());
            self.hosts.push(host);
        }
        self.matches = definition.workload.matches.clone();
        self.identify = definition.identify;
        self.has_new_host = false;
        self.fenced.clear();
        self.stored_lease = Seconds::ZERO;
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub fn into_states(self) -> TaskStates {
        self.engine.into_states()
    }

    /// The workload as it was declared.
    pub fn workload(&self) -> &Workload {
        self.engine.tasks().workload()
    }

    pub fn matches(&self) -> &MatchTable {
        &self.matches
    }

    pub fn host(&self, host: HostId) -> Option<&SweepHost> {
        self.hosts.get(host.index())
    }

    pub(crate) fn host_mut(&mut self, host: HostId) -> Option<&mut SweepHost> {
        self.hosts.get_mut(host.index())
    }

    pub fn hosts(&self) -> impl ExactSizeIterator<Item = (HostId, &SweepHost)> {
        self.hosts.iter().enumerate().map(|(index, host)| (HostId::new(index), host))
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether the sweep may start attempts.
    pub(crate) fn is_working(&self) -> bool {
        self.engine.is_planned() && !self.is_paused
    }

    pub(crate) fn stored_lease(&self) -> Seconds {
        self.stored_lease
    }

    /// The name of the task's fence. `None` for a task that need never wait: it may run twice at once, and saves no
    /// checkpoint.
    pub(crate) fn fence_name(&self, task: TaskId) -> Option<String> {
        let needs = &self.workload().demand(task).needs;
        (!needs.may_copy || needs.checkpoint_grace.is_some()).then(|| fence_name(&(self.identify)(task)))
    }

    pub fn fenced(&self) -> impl Iterator<Item = TaskId> {
        self.fenced.keys().copied()
    }

    pub(crate) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub(crate) fn set_stored_lease(&mut self, lease: Seconds) {
        self.stored_lease = lease;
    }

    /// Returns what the host was known to meet before.
    pub(crate) fn set_host_match(&mut self, host: HostId, host_match: Arc<HostMatch>, now: Seconds) -> Arc<HostMatch> {
        // An engine that is waiting for its plan must keep the hosts that it asked with.
        if self.engine.is_planned() {
            self.engine.handle_host_match(host, &host_match, now);
        }
        std::mem::replace(&mut self.matches.hosts[host.index()], host_match)
    }

    pub(crate) fn show_host_matches(&mut self, now: Seconds) {
        for (host, host_match) in self.matches.hosts.iter().enumerate().take(self.hosts.len()) {
            self.engine.handle_host_match(HostId::new(host), host_match, now);
        }
    }

    /// Tells a planned engine what it can expect of the host. Returns whether the engine has lost the host by that.
    pub(crate) fn show_host(&mut self, host: HostId, capacity: Option<Capacity>, now: Seconds) -> bool {
        let was_usable = self.engine.planning_input().pool.get(host).is_some();
        self.engine.handle_host(host, capacity, now);
        self.has_new_host |= capacity.is_some() && !was_usable;
        was_usable && capacity.is_none()
    }

    /// Has the engine plan for the hosts that have joined, unless it is too soon for that.
    pub(crate) fn plan_for_new_hosts(&mut self, now: Seconds) {
        if self.has_new_host && self.engine.is_planned() {
            self.has_new_host = !self.engine.plan_for_new_hosts(now);
        }
    }

    /// Counts the task's failure against the host. Returns the failed tasks that are to run again.
    pub fn note_failure(&mut self, task: TaskId, host: HostId) -> Vec<TaskId> {
        let input = self.engine.planning_input();
        let has_other_host = || input.pool.usable().any(|(other, _)| other != host && input.run(task, other).is_some());
        self.hosts[host.index()].record.note_failure(task, has_other_host)
    }

    /// The hosts, other than `elsewhere`, that are under suspicion until the task has been tried on another.
    pub(crate) fn suspects(&self, task: TaskId, elsewhere: HostId) -> Vec<HostId> {
        let suspects = self.hosts().filter(|&(id, host)| id != elsewhere && host.trust() == Trust::Suspect(task));
        suspects.map(|(id, _)| id).collect()
    }

    /// The hosts that are due a pardon. Distrust ends with its term, or when it holds up the whole sweep.
    pub(crate) fn hosts_to_pardon(&self, now: Seconds) -> Vec<HostId> {
        let is_due = |trust| match trust {
            Trust::Trusted => false,
            Trust::Suspect(probe) if !self.engine.states().is_open(probe) => true,
            Trust::Quarantined { until } if until <= now => true,
            _ => self.engine.is_planned() && self.engine.is_at_rest(),
        };
        self.hosts().filter(|(_, host)| is_due(host.trust())).map(|(id, _)| id).collect()
    }

    /// Holds the ready task back until that fence ends.
    pub(crate) fn hold_for_fence(&mut self, task: TaskId, fence: String) {
        self.engine.handle_hold(task);
        self.fenced.insert(task, fence);
    }

    /// Returns the tasks whose fences have ended. The engine still holds them.
    pub(crate) fn take_unfenced(&mut self, has_ended: impl Fn(&str) -> bool) -> Vec<TaskId> {
        self.fenced.extract_if(.., |_, fence| has_ended(fence)).map(|(task, _)| task).collect()
    }
}
