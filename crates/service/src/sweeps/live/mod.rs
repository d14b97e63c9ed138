//! One live sweep: its record, its present version, its phase, and what holds it back.
//!
//! `planning` takes it to its first plan and keeps its forecast fresh; `ending` takes it from its last task to its end.
//! `stopping` cuts it short if its tasks fail, and `growth` has it grow.

mod ending;
mod growth;
mod planning;
mod stopping;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use gleaner_model::{AttemptId, Bytes, HostId, ResourceUsage, SweepId, TaskId};
use gleaner_predict::{PlacedTask, RunOutcome};
use gleaner_scheduler::dispatch::{Dispatcher, Trust, WorkerId};
use gleaner_scheduler::forecast::{Coverage, ExpectedGrowth, Overheads};
use gleaner_scheduler::tasks::TaskStates;
use gleaner_spec::Sweep;
use gleaner_store::{Digest, Flaws, Store, SweepRecord};
use tracing::{debug, info, warn};

pub(crate) use self::ending::EndingStep;
use self::growth::GrowthState;
use crate::attempts::Attempts;
use crate::context::Context;
use crate::failures::early_stop::EarlyStop;
use crate::splits::LiveSplits;
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::{FolderState, advice_for, await_folder};
use crate::sweeps::forecasts::Forecaster;
use crate::sweeps::hosts::SweepHosts;
use crate::sweeps::likely_growth::{GrowingForecaster, beyond_open_tasks};
use crate::sweeps::observations::Observations;
use crate::sweeps::profiles::CostRecorder;
use crate::sweeps::watch::AttemptWatch;
use crate::workers::Workers;

/// How far one version of a sweep has come. Each new version begins at `Starting`.
enum SweepPhase {
    /// There is no plan yet, as the sweep waits for its hosts or for another sweep.
    Starting,
    /// The version's first plan is being made on another thread.
    Planning,
    Running,
    /// No task is left to run, and the final check of the results is under way.
    /// With `has_fault`, the sweep was to end with tasks open, so the check only puts parked results in place.
    Checking {
        has_fault: bool,
    },
    /// The final check has found these flaws.
    Checked {
        flaws: Flaws,
        has_fault: bool,
    },
    /// The dispatcher has let go of the sweep, with its tasks in these states, and the hosts are tidying up.
    Ending(TaskStates),
}

impl SweepPhase {
    fn name(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Planning => "planning",
            Self::Running => "running",
            Self::Checking { .. } => "checking",
            Self::Checked { .. } => "checked",
            Self::Ending(_) => "ending",
        }
    }
}

/// How a version follows the one before it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Succession {
    /// The user may have changed anything, so the sweep is watched afresh.
    Revision,
    /// Findings have added tasks, and all that has been seen of the others still holds.
    Growth,
}

/// Why a sweep has to end with tasks open.
#[derive(Clone)]
pub(crate) struct Fault {
    reason: String,
    /// The fault lies with what the user gave, which decides the command's exit code.
    is_bad_input: bool,
}

impl Fault {
    pub(crate) fn new(reason: String) -> Self {
        Self { reason, is_bad_input: false }
    }

    pub(crate) fn bad_input(reason: String) -> Self {
        Self { reason, is_bad_input: true }
    }

    pub(crate) fn into_stored(self) -> (String, bool) {
        (self.reason, self.is_bad_input)
    }
}

pub(crate) struct LiveSweep {
    record: SweepRecord,
    version: Arc<SweepVersion>,
    phase: SweepPhase,
    /// A new version is being prepared. This one goes on meanwhile, in whatever phase, but must not end.
    is_being_revised: bool,
    /// The searches for attempts with outdated inputs that are under way. The plan waits for them, since the failures
    /// that have come meanwhile are counted once it is made.
    searches_for_outdated: u32,
    fault: Option<Fault>,
    hosts: SweepHosts,
    forecaster: Forecaster,
    costs: CostRecorder,
    /// The attempts that were under way when their script was edited. They say nothing of what it does now.
    of_old_scripts: BTreeSet<AttemptId>,
    observations: Observations,
    watch: AttemptWatch,
    early_stop: EarlyStop,
    growth: GrowthState,
    succession: Succession,
    splits: LiveSplits,
    /// When a first plan could first have been made.
    first_host_ready: Option<Instant>,
    /// The attempts whose outputs have nowhere to go, each with why. The sweep is held while there are any.
    blocked_outputs: BTreeMap<AttemptId, String>,
    /// Where the sweep last found its folders. It is held unless they are in place.
    folder_state: FolderState,
    /// Suppliers that run again, after readers may have been given their earlier outputs.
    rerun_suppliers: BTreeSet<TaskId>,
    /// What the final check found changed, each time that it had tasks run again.
    extra_rounds: Vec<Option<String>>,
    has_reported_parking: bool,
    has_reported_fence: bool,
}

impl LiveSweep {
    /// `workers` has one for each of the version's hosts, or none. `previous` is the same sweep in its last version.
    pub(crate) fn new(
        record: SweepRecord,
        version: Arc<SweepVersion>,
        workers: &[WorkerId],
        previous: Option<Self>,
        succession: Succession,
        cx: &Context,
    ) -> Self {
        let mut live = Self {
            hosts: SweepHosts::new(&record, version.clone(), workers, previous.as_ref().map(Self::hosts)),
            costs: CostRecorder::new(&version.sweep.workload),
            of_old_scripts: BTreeSet::new(),
            observations: version.recalled.clone(),
            watch: AttemptWatch::default(),
            early_stop: EarlyStop::default(),
            growth: GrowthState::default(),
            succession,
            splits: LiveSplits::default(),
            record,
            version,
            phase: SweepPhase::Starting,
            is_being_revised: false,
            searches_for_outdated: 0,
            fault: None,
            forecaster: Forecaster::default(),
            first_host_ready: None,
            blocked_outputs: BTreeMap::new(),
            folder_state: FolderState::InPlace,
            rerun_suppliers: BTreeSet::new(),
            extra_rounds: Vec::new(),
            has_reported_parking: false,
            has_reported_fence: false,
        };
        if let Some(mut previous) = previous {
            previous.save_costs(cx.store());
            let is_old =
                |id, task| previous.runs_old_script(id) || live.version.has_edited_script(task, &previous.version);
            let sent = cx.dispatcher.assignments_of(previous.id()).filter(|(_, assignment)| assignment.is_sent());
            live.of_old_scripts = sent.filter(|&(id, it)| is_old(id, it.task)).map(|(id, _)| id).collect();
            live.searches_for_outdated = previous.searches_for_outdated;
            live.extra_rounds = previous.extra_rounds;
            // Each split is set up again, which is quick while its file is still in use.
            live.splits = previous.splits;
            live.blocked_outputs = previous.blocked_outputs;
            live.growth = previous.growth;
            if succession == Succession::Growth {
                live.hosts.keep_admissions(previous.hosts);
                live.forecaster = previous.forecaster;
                live.first_host_ready = previous.first_host_ready;
                live.rerun_suppliers = previous.rerun_suppliers;
                live.has_reported_parking = previous.has_reported_parking;
                live.has_reported_fence = previous.has_reported_fence;
            } else {
                live.growth.forget_obstacles();
            }
        }
        live
    }

    pub(crate) fn id(&self) -> SweepId {
        self.record.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.record.name
    }

    pub(crate) fn record(&self) -> &SweepRecord {
        &self.record
    }

    /// The only way to change the record, so that no change goes unstored.
    pub(crate) fn update_record(&mut self, cx: &mut Context, change: impl FnOnce(&mut SweepRecord)) {
        change(&mut self.record);
        cx.journal.writes().sweeps().put(&self.record);
    }

    pub(crate) fn version(&self) -> &Arc<SweepVersion> {
        &self.version
    }

    pub(crate) fn sweep(&self) -> &Arc<Sweep> {
        &self.version.sweep
    }

    pub(crate) fn hosts(&self) -> &SweepHosts {
        &self.hosts
    }

    /// `None` once the sweep is ending, after which nothing that its hosts do matters to it.
    pub(crate) fn active_hosts(&mut self) -> Option<&mut SweepHosts> {
        if self.is_ending() { None } else { Some(&mut self.hosts) }
    }

    pub(crate) fn forecaster(&self) -> &Forecaster {
        &self.forecaster
    }

    pub(crate) fn observations(&self) -> &Observations {
        &self.observations
    }

    pub(crate) fn observations_mut(&mut self) -> &mut Observations {
        &mut self.observations
    }

    pub(crate) fn splits(&self) -> &LiveSplits {
        &self.splits
    }

    pub(crate) fn splits_mut(&mut self) -> &mut LiveSplits {
        &mut self.splits
    }

    pub(crate) fn watch(&self) -> &AttemptWatch {
        &self.watch
    }

    /// What the sweep's forecast has to allow for, while its tasks are in these states.
    pub(crate) fn overheads(&self, states: &TaskStates) -> Overheads {
        let observed = self.observations.overheads(self.hosts.storage(), self.version.unplanned_inputs(states));
        let left_out = beyond_open_tasks(self.sweep(), states).filter(|_| !self.record.settings.is_pilot);
        let growth = ExpectedGrowth { coverage: Coverage { left_out, guessed: None }, ..ExpectedGrowth::default() };
        Overheads { usage_so_far: self.watch.usage_so_far(), straggler: self.watch.straggler(), growth, ..observed }
    }

    /// `None` unless the sweep has yet to grow.
    pub(crate) fn growing_forecaster(&self, cx: &Context) -> Option<GrowingForecaster> {
        let will_grow = !self.sweep().pending_parts().is_empty() && !self.record.settings.is_pilot;
        will_grow.then(|| GrowingForecaster { version: self.version.clone(), store: cx.store().clone() })
    }

    /// The states of the tasks, which the dispatcher has until the sweep is ending.
    pub(crate) fn states<'a>(&'a self, dispatcher: &'a Dispatcher) -> Option<&'a TaskStates> {
        match &self.phase {
            SweepPhase::Ending(states) => Some(states),
            _ => dispatcher.tasks(self.id()),
        }
    }

    pub(crate) fn is_ending(&self) -> bool {
        matches!(self.phase, SweepPhase::Ending(_))
    }

    fn enter(&mut self, phase: SweepPhase) {
        debug!(sweep = %self.name(), from = self.phase.name(), to = phase.name(), "phase changed");
        self.phase = phase;
    }

    /// Keeps the sweep from ending until `end_revision`. Returns false if it has begun to end.
    pub(crate) fn begin_revision(&mut self) -> bool {
        self.is_being_revised = !self.is_ending();
        self.is_being_revised
    }

    pub(crate) fn end_revision(&mut self) {
        self.is_being_revised = false;
    }

    pub(crate) fn begin_search_for_outdated(&mut self) {
        self.searches_for_outdated += 1;
    }

    pub(crate) fn end_search_for_outdated(&mut self) {
        self.searches_for_outdated = self.searches_for_outdated.saturating_sub(1);
    }

    /// Whether the sweep is to start nothing for now.
    pub(crate) fn is_held(&self) -> bool {
        self.record.is_paused
            || self.record.behind.is_some()
            || !self.blocked_outputs.is_empty()
            || self.folder_state != FolderState::InPlace
    }

    /// Tells the dispatcher whether the sweep is held.
    pub(crate) fn apply_holds(&self, cx: &mut Context) {
        cx.dispatcher.handle_pause(self.id(), self.is_held(), cx.clock());
    }

    /// Why some attempt's outputs have nowhere to go, if that is so.
    pub(crate) fn output_blockage(&self) -> Option<&String> {
        self.blocked_outputs.values().next()
    }

    /// Holds the sweep while an attempt's outputs have nowhere to go. They wait on their host.
    pub(crate) fn block_outputs(&mut self, attempt: AttemptId, reason: String, cx: &mut Context) {
        let is_first = self.blocked_outputs.is_empty();
        self.blocked_outputs.insert(attempt, reason.clone());
        if is_first {
            warn!(sweep = %self.name(), %reason, "sweep paused until outputs can be put in place");
            self.apply_holds(cx);
            cx.journal.note(self.id(), format!("Paused, as {reason}"));
        }
    }

    pub(crate) fn unblock_outputs(&mut self, attempt: AttemptId, cx: &mut Context) {
        if self.blocked_outputs.remove(&attempt).is_some() && self.blocked_outputs.is_empty() {
            info!(sweep = %self.name(), "outputs can be put in place again");
            self.apply_holds(cx);
            cx.journal.note(self.id(), "Outputs can be put in place again".into());
        }
    }

    pub(crate) fn folder_state(&self) -> &FolderState {
        &self.folder_state
    }

    /// If a folder is newly out of place, holds the sweep until it has followed that folder or that is back.
    pub(crate) fn look_for_folder(&mut self, found: FolderState, cx: &mut Context) {
        if self.is_ending() || found == FolderState::InPlace || self.folder_state != FolderState::InPlace {
            return;
        }
        info!(sweep = %self.name(), ?found, "sweep paused, as its folder is not in place");
        self.folder_state = found;
        self.apply_holds(cx);
        if let FolderState::Gone(folder) = &self.folder_state {
            cx.journal.note(self.id(), format!("Paused: {}", advice_for(folder)));
        }
        tokio::spawn(await_folder(cx.service.clone(), self.id()));
    }

    /// Notes where a folder has gone that the sweep is about to follow. Only a new version counts as in place again.
    pub(crate) fn note_folder_away(&mut self, found: FolderState) {
        if found != FolderState::InPlace {
            self.folder_state = found;
        }
    }

    /// The first parked result of a sweep is reported at once, and all are when it ends.
    pub(crate) fn note_parked(&mut self, task: TaskId, reason: &str, cx: &mut Context) {
        if !self.has_reported_parking {
            self.has_reported_parking = true;
            warn!(sweep = %self.name(), task = %self.sweep().name(task), reason, "outputs wait in the state folder");
            let label = self.sweep().task(task).label();
            cx.journal.note(self.id(), format!("The outputs of {label} wait in the state folder: {reason}"));
        }
        self.look_for_folder(self.version.folders.state(), cx);
    }

    /// Tells whoever follows the sweep that a task waits for an earlier attempt of its own, as that can take long.
    pub(crate) fn report_fence_once(&mut self, sentence: String, cx: &mut Context) {
        if !self.has_reported_fence {
            self.has_reported_fence = true;
            info!(sweep = %self.name(), "a task waits for an earlier attempt that may still be running");
            cx.journal.note(self.id(), sentence);
        }
    }

    /// Runs a supplier again, as `reader` cannot get what it made. Returns false if `maker` is no supplier of `reader`.
    pub(crate) fn rerun_supplier(&mut self, reader: TaskId, maker: &Digest, reason: &str, cx: &mut Context) -> bool {
        let suppliers = self.version.sweep.suppliers(reader);
        let Some(&supplier) = suppliers.iter().find(|&&it| self.version.identities.of(it) == *maker) else {
            return false;
        };
        if cx.dispatcher.handle_missing_output(self.id(), supplier, cx.clock()) {
            let label = self.sweep().task(supplier).label();
            info!(sweep = %self.name(), task = %self.sweep().name(supplier), reason, "a finished task runs again");
            cx.journal.writes().results().withdraw(vec![*maker]);
            cx.journal.note(self.id(), format!("Running {label} again, as {reason}"));
        }
        self.rerun_suppliers.insert(supplier);
        true
    }

    /// Makes the readers of a supplier that has run again look at its new outputs.
    pub(crate) fn note_published(&mut self, task: TaskId) {
        if self.rerun_suppliers.remove(&task) {
            self.version.inputs.forget_products();
            self.growth.doubt_findings();
        }
    }

    /// The dispatcher's trust in a host has changed.
    pub(crate) fn note_trust(&mut self, host: HostId, workers: &Workers, cx: &mut Context) {
        if matches!(cx.dispatcher.trust(self.id(), host), Trust::Quarantined { .. }) {
            self.observations.forget_host(host);
        }
        if let Some(hosts) = self.active_hosts() {
            hosts.refresh(host, workers, cx);
        }
    }

    /// Keeps the attempts' limits up to date, and looks for those that hang.
    pub(crate) fn watch_attempts(&mut self, attempts: &mut Attempts, workers: &Workers, cx: &mut Context) {
        for task in self.watch.review_if_due(self.record.id, attempts, workers, cx) {
            info!(sweep = %self.name(), task = %self.sweep().name(task), "a task may hang");
        }
    }

    pub(crate) fn note_outputs(&mut self, task: TaskId, size: Bytes) {
        self.observations.note_outputs(self.version.sweep.workload.demand(task).needs.program, size);
    }

    pub(crate) fn runs_old_script(&self, attempt: AttemptId) -> bool {
        self.of_old_scripts.contains(&attempt)
    }

    /// Notes what a chunk of the split took. Only the whole split goes into its program's profile.
    pub(crate) fn note_chunk(&mut self, task: TaskId, usage: ResourceUsage) {
        self.watch.note_finished(self.version.sweep.workload.demand(task).needs.program, usage.idle);
    }

    /// Records what a task took on a host that is in use, for the forecasts of later sweeps.
    pub(crate) fn record_cost(&mut self, task: TaskId, host: HostId, usage: ResourceUsage) {
        self.watch.note_finished(self.version.sweep.workload.demand(task).needs.program, usage.idle);
        self.record_in_profile(task, host, usage, RunOutcome::Finished);
    }

    /// The same for any outcome. A profile without the tasks that timed out would lack all the longest.
    pub(crate) fn record_in_profile(&mut self, task: TaskId, host: HostId, usage: ResourceUsage, outcome: RunOutcome) {
        if let Some(estimate) = self.hosts.get(host).and_then(|host| host.estimate()) {
            let sweep = &self.version.sweep;
            let placed = PlacedTask { demand: sweep.workload.demand(task), host, capacity: &estimate.capacity };
            self.costs.note(sweep, task, placed, usage, outcome);
        }
    }

    pub(crate) fn save_costs(&mut self, store: &Store) {
        self.costs.save(&self.version.program_versions, store);
    }
}
