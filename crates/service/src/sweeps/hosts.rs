//! The hosts as one sweep has them. A host is *admitted* once the sweep's folder, `setup` and environments are
//! ready there, and *in use* while the dispatcher has an estimate of its capacity.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_api::documents::{HostState, count};
use gleaner_model::{
    Access, AttemptId, Attributes, Bytes, FileId, HostId, Link, Moment, Platform, Seconds, Storage, SweepId,
    TaskFolder, TaskId, Work,
};
use gleaner_predict::{CapacityEstimate, CapacityEstimator, Presence, SharedMachines};
use gleaner_scheduler::dispatch::{Dispatcher, Trust, WorkerId};
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_store::{Store, SweepRecord};
use gleaner_transport::{Connection, RequestError, Workspace};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{debug, info, warn};

use crate::context::Context;
use crate::data::cached_inputs::list_cache;
use crate::data::in_place::check_sharing;
use crate::data::intermediates::Intermediate;
use crate::data::links::MeasuredLinks;
use crate::data::project::sending::NEEDS_AN_AGENT;
use crate::environments::{BuildWatch, BuiltEnvironments, EnvironmentBuilder};
use crate::events::{Event, SweepEvent};
use crate::submit::version::SweepVersion;
use crate::sweeps::matching::gpu_lists;
use crate::workers::Workers;
use crate::workers::batch_hosts::{objection_to_transfer, transfers_files};
use crate::{Strategy, now};

const LONGEST_SETUP: Seconds = Seconds(300.0);
const ADMIT_AGAIN_AFTER: Seconds = Seconds(60.0);
const ADMIT_AGAIN_WITHOUT_PROGRAMS: Seconds = Seconds(600.0);
/// Less work than this would be over before a better plan had made up for the wait for a measurement of load.
const WORTH_A_PROBE: Work = Work(15.0);
const HOW_TO_INSTALL: &str =
    "install it, put it on the PATH in `setup`, or send it along by giving a relative path such as ./sim";

pub(crate) struct SweepHosts {
    sweep_name: String,
    version: Arc<SweepVersion>,
    /// The plan depends on load, so a host is not used before that has been measured.
    needs_load: bool,
    /// Indexed by `HostId`. Empty for a sweep that had nothing to do from the start.
    hosts: Vec<HostUse>,
    /// For each task that counts as done, by its id, the host that did it last.
    done_on: Vec<Option<HostId>>,
    machines: SharedMachines,
    /// The hosts that the user has been told are the same machine as another.
    reported_as_shared: BTreeSet<HostId>,
    links: MeasuredLinks,
}

/// One sweep's use of one host.
pub(crate) struct HostUse {
    worker: WorkerId,
    admission: Admission,
    /// The values of `CUDA_VISIBLE_DEVICES` that hold for the sweep there, once it has been admitted.
    gpu_lists: Vec<String>,
    /// The builds of the sweep's environments there, once it has been admitted.
    environments: Arc<BuiltEnvironments>,
    estimator: CapacityEstimator,
    /// Present while the host is in use.
    estimate: Option<CapacityEstimate>,
    /// Present while the host is in an outage, and is expected back.
    estimate_on_return: Option<CapacityEstimate>,
    /// Present while the host is in use, and other sweeps work on its machine under other names. It leaves them out,
    /// as a forecast counts them for just as long as they last.
    alone: Option<Box<(CapacityEstimator, CapacityEstimate)>>,
    was_used: bool,
    /// The state that the user was last told keeps the host out of use.
    reported_state: Option<HostState>,
    tasks_done: usize,
    /// The records or numbers in the chunks that it has finished.
    records_done: u64,
}

enum Admission {
    Pending,
    /// To drop the guard stops the watching of a build, but not the build.
    UnderWay {
        watch: BuildWatch,
        _guard: DropGuard,
        /// The version that it was begun for, which the sweep may have grown from since.
        version: Arc<SweepVersion>,
    },
    Granted(Arc<Workspace>),
    Refused {
        reason: String,
        retry_at: Moment,
    },
}

/// What a host reports once a sweep's folder and `setup` are ready there.
pub(crate) struct Admitted {
    workspace: Workspace,
    missing_programs: Vec<String>,
    gpu_lists: Vec<String>,
    /// The inputs that its disk's cache holds.
    pub(crate) cached: Vec<FileId>,
    /// The builds of the sweep's environments, or why one has failed.
    environments: Result<BuiltEnvironments, String>,
}

/// Which hosts that are out of use are worth waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    /// Those that are connecting, or being admitted or measured.
    Brief,
    /// Also those that are closed or in quarantine.
    Long,
}

impl HostUse {
    pub(crate) fn worker(&self) -> WorkerId {
        self.worker
    }

    pub(crate) fn workspace(&self) -> Option<&Arc<Workspace>> {
        if let Admission::Granted(workspace) = &self.admission { Some(workspace) } else { None }
    }

    pub(crate) fn environments(&self) -> &Arc<BuiltEnvironments> {
        &self.environments
    }

    /// What the host is at, while it builds one of the sweep's environments.
    fn build_progress(&self) -> Option<String> {
        if let Admission::UnderWay { watch, .. } = &self.admission { watch.progress() } else { None }
    }

    pub(crate) fn estimate(&self) -> Option<&CapacityEstimate> {
        self.estimate.as_ref()
    }

    /// What a forecast takes in place of the engine's estimate: that of a host which is expected back, or that of one
    /// which other sweeps do not crowd.
    pub(crate) fn estimate_for_forecasts_only(&self) -> Option<&CapacityEstimate> {
        match self.estimate {
            Some(_) => self.alone.as_deref().map(|(_, estimate)| estimate),
            None => self.estimate_on_return.as_ref(),
        }
    }

    /// The estimate of a host that is in use or is expected back.
    pub(crate) fn estimate_to_forecast(&self) -> Option<&CapacityEstimate> {
        self.estimate_for_forecasts_only().or(self.estimate())
    }

    pub(crate) fn was_used(&self) -> bool {
        self.was_used
    }

    pub(crate) fn tasks_done(&self) -> usize {
        self.tasks_done
    }

    pub(crate) fn records_done(&self) -> u64 {
        self.records_done
    }
}

impl SweepHosts {
    /// `previous` are the hosts of the sweep's last version, so that the user is not told the same news again.
    pub(super) fn new(
        record: &SweepRecord,
        version: Arc<SweepVersion>,
        workers: &[WorkerId],
        previous: Option<&Self>,
    ) -> Self {
        let strategy = Strategy::of(&record.settings);
        let hosts = workers.iter().map(|&worker| {
            let before = previous.and_then(|previous| previous.hosts.iter().find(|host| host.worker == worker));
            HostUse {
                worker,
                admission: Admission::Pending,
                gpu_lists: Vec::new(),
                environments: Arc::default(),
                estimator: CapacityEstimator::new(version.most_cpus, strategy.model),
                estimate: None,
                estimate_on_return: None,
                alone: None,
                was_used: before.is_some_and(|before| before.was_used),
                reported_state: before.and_then(|before| before.reported_state),
                tasks_done: 0,
                records_done: 0,
            }
        });
        Self {
            sweep_name: record.name.clone(),
            needs_load: is_worth_a_probe(&version) || !strategy.policy.mode.uses_late_hosts(),
            hosts: hosts.collect(),
            done_on: Vec::new(),
            machines: SharedMachines::default(),
            reported_as_shared: BTreeSet::new(),
            links: version.links.clone(),
            version,
        }
    }

    /// For a version that has only grown from that of `previous`, and so has the same hosts. They stay admitted unless the
    /// new tasks need more of them, or `setup` would run again at each step, and a slow host would never be ready.
    pub(super) fn keep_admissions(&mut self, previous: Self) {
        let needs = |version: &SweepVersion| {
            let sweep = &version.sweep;
            let tasks = sweep.tasks_by_environment().into_iter().map(|id| sweep.task(id));
            let environments = BTreeSet::from_iter(tasks.map(|task| (task.base, task.environment)));
            let kinds = [TaskFolder::Project, TaskFolder::InPlace].map(|kind| sweep.are_all_folders(kind));
            (environments, kinds, sweep.folders_of_kind(TaskFolder::InPlace), objection_to_transfer(sweep))
        };
        if needs(&self.version) != needs(&previous.version) {
            return;
        }
        let has_same_programs = self.version.programs == previous.version.programs;
        self.reported_as_shared = previous.reported_as_shared;
        for (host, before) in self.hosts.iter_mut().zip(previous.hosts) {
            if has_same_programs || !matches!(before.admission, Admission::Refused { .. }) {
                host.admission = before.admission;
                host.gpu_lists = before.gpu_lists;
                host.environments = before.environments;
            }
        }
    }

    /// Has a new version admitted on the host, unless it has kept the last one's admission.
    pub(crate) fn take_up(&mut self, id: HostId, workers: &Workers, cx: &mut Context) {
        if self.get(id).is_some_and(|host| matches!(host.admission, Admission::Pending)) {
            self.admit(id, workers, cx);
        } else if let Some(attributes) = self.attributes(id, workers) {
            cx.dispatcher.handle_attributes(self.version.id, id, &attributes, cx.clock());
        }
    }

    /// Whether the host's admission was begun for that version, and is still awaited.
    pub(crate) fn is_admitting(&self, id: HostId, begun_for: &Arc<SweepVersion>) -> bool {
        let admission = self.get(id).map(|host| &host.admission);
        matches!(admission, Some(Admission::UnderWay { version, .. }) if Arc::ptr_eq(version, begun_for))
    }

    pub(crate) fn get(&self, id: HostId) -> Option<&HostUse> {
        self.hosts.get(id.index())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (HostId, &HostUse)> {
        self.hosts.iter().enumerate().map(|(index, host)| (HostId::new(index), host))
    }

    /// What the sweep calls a host.
    pub(crate) fn name(&self, id: HostId) -> &str {
        self.version.sweep.hosts.get(id.index()).map_or("", |host| &host.name)
    }

    /// Reads which hosts have been used, and which of the tasks that are done in these `states` each has done.
    pub(crate) fn recall_work(&mut self, states: &TaskStates, store: &Store) {
        let mut successes = store.attempts().successes(self.version.id).unwrap_or_else(|error| {
            warn!(sweep = %self.sweep_name, %error, "cannot read how many tasks each host has done");
            BTreeMap::new()
        });
        // A failure to read has been logged just above.
        let records =
            self.version.sweep.splits().next().and_then(|_| store.attempts().records_done(self.version.id).ok());
        for id in (0..self.hosts.len()).map(HostId::new) {
            self.count_records_done(records.as_ref().and_then(|it| it.get(self.name(id))).copied().unwrap_or(0), id);
            let Some(tasks) = successes.remove(self.name(id)) else { continue };
            self.hosts[id.index()].was_used = true;
            for task in tasks.into_iter().filter(|&task| states.of(task) == TaskState::Done) {
                self.count_task_done(task, id);
            }
        }
    }

    pub(crate) fn count_records_done(&mut self, records: u64, id: HostId) {
        if let Some(host) = self.hosts.get_mut(id.index()) {
            host.records_done = host.records_done.saturating_add(records);
        }
    }

    /// A task that is done again counts only for the host that did it last.
    pub(crate) fn count_task_done(&mut self, task: TaskId, id: HostId) {
        let Some(host) = self.hosts.get_mut(id.index()) else { return };
        host.tasks_done += 1;
        self.done_on.resize(self.done_on.len().max(task.index() + 1), None);
        if let Some(earlier) = self.done_on[task.index()].replace(id) {
            self.hosts[earlier.index()].tasks_done -= 1;
        }
    }

    /// Begins to make the sweep's folder on a host, run its `setup`, look for its programs and build its environments,
    /// if it is connected.
    pub(crate) fn admit(&mut self, id: HostId, workers: &Workers, cx: &Context) {
        let Some(host) = self.hosts.get_mut(id.index()) else { return };
        let Some(worker) = workers.get(host.worker) else { return };
        let Some(connection) = worker.connection().cloned() else { return };
        let watch = BuildWatch::default();
        watch.set_closed(worker.state(workers.is_drained(worker), cx).0 != HostState::Connected);
        let abandoned = CancellationToken::new();
        host.admission = Admission::UnderWay {
            watch: watch.clone(),
            _guard: abandoned.clone().drop_guard(),
            version: self.version.clone(),
        };
        let key = worker.key();
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move {
            let mut result = tokio::time::timeout(LONGEST_SETUP.duration(), set_up(&version, id, &connection))
                .await
                .unwrap_or_else(|_| {
                    Err(RequestError::Failed(format!(
                        "its `setup` took over {LONGEST_SETUP}; does it wait for input? Do slow installs beforehand"
                    )))
                });
            if let Ok(Admitted { workspace, environments, .. }) = &mut result
                && version.sweep.has_environments()
            {
                let builder = EnvironmentBuilder {
                    service: &service,
                    version: &version,
                    host: id,
                    key,
                    connection: &connection,
                    workspace,
                    watch: &watch,
                };
                match abandoned.run_until_cancelled(builder.build_all()).await {
                    None => return,
                    Some(Err(RequestError::Lost)) => result = Err(RequestError::Lost),
                    Some(built) => *environments = built.map_err(|error| error.to_string()),
                }
            }
            // A plain shell can fail to log in again while its first login lasts.
            if matches!(result, Err(RequestError::Lost)) {
                connection.close();
            }
            service.post(Event::sweep(version, SweepEvent::Admitted { host: id, connection, result }));
        });
    }

    pub(super) fn finish_admission(
        &mut self,
        id: HostId,
        result: Result<Admitted, RequestError>,
        workers: &Workers,
        cx: &mut Context,
    ) {
        let (programs, are_all_used) = &self.version.programs;
        let refused = |reason, pause| Admission::Refused { reason, retry_at: now() + pause };
        match result {
            Err(error) => self.hosts[id.index()].admission = refused(error.to_string(), ADMIT_AGAIN_AFTER),
            Ok(Admitted { missing_programs: missing, .. }) if *are_all_used && missing.len() == programs.len() => {
                let reason = format!("{} ({HOW_TO_INSTALL})", not_installed(&missing));
                self.hosts[id.index()].admission = refused(reason, ADMIT_AGAIN_WITHOUT_PROGRAMS);
            }
            Ok(Admitted { environments: Err(reason), .. }) => {
                self.hosts[id.index()].admission = refused(reason, ADMIT_AGAIN_WITHOUT_PROGRAMS);
            }
            Ok(admitted) => self.grant(id, admitted, workers, cx),
        }
        self.report_shared_disks(cx);
        if let Some(attributes) = self.attributes(id, workers) {
            cx.dispatcher.handle_attributes(self.version.id, id, &attributes, cx.clock());
        }
    }

    fn grant(&mut self, id: HostId, admitted: Admitted, workers: &Workers, cx: &mut Context) {
        let Admitted { workspace, missing_programs, gpu_lists, cached, environments } = admitted;
        let environments = environments.unwrap_or_default();
        self.report_other_packages(id, &environments, cx);
        cx.dispatcher.handle_cached(self.version.id, id, &cached, cx.clock());
        let name = &self.version.sweep.hosts[id.index()].name;
        let host = &mut self.hosts[id.index()];
        debug!(sweep = %self.sweep_name, host = %name, "sweep admitted");
        // The sweep's folder may have gone while no host of that disk was connected.
        self.version.pins.doubt(&workspace.disk);
        if let Some(key) = workers.get(host.worker).and_then(|worker| worker.key())
            && workspace.limit != Some(Bytes(0))
        {
            cx.journal.writes().hosts().keep(key, workspace.cache.clone());
        }
        if let Some(connection) = workers.connection(host.worker).filter(|_| !host.was_used) {
            let error = (!missing_programs.is_empty()).then(|| not_installed(&missing_programs));
            for warning in connection.fallback.iter().chain(&connection.hello.warnings).chain(&error) {
                cx.journal.note(self.version.id, format!("{name}: {warning}"));
            }
        }
        host.gpu_lists = gpu_lists;
        host.environments = environments.into();
        host.admission = Admission::Granted(workspace.into());
    }

    /// Tells the user if a host's builds have other versions of packages than those of the first host that has any.
    fn report_other_packages(&self, id: HostId, environments: &BuiltEnvironments, cx: &mut Context) {
        let first = self.iter().find(|(other, host)| *other != id && host.workspace().is_some());
        let Some((other, host)) = first.filter(|_| !self.hosts[id.index()].was_used) else { return };
        for (environment, [here, there]) in environments.differences(&host.environments) {
            let note = format!(
                "{}: its build of {environment} has {here}, and that on {} has {there}; pin the versions that matter",
                self.name(id),
                self.name(other)
            );
            cx.journal.note(self.version.id, note);
        }
    }

    pub(super) fn forget_admission(&mut self, id: HostId) {
        if let Some(host) = self.hosts.get_mut(id.index()) {
            host.admission = Admission::Pending;
            host.estimate = None;
        }
    }

    /// Tries again at once, if the host has refused the sweep.
    pub(crate) fn retry_admission(&mut self, id: HostId, workers: &Workers, cx: &Context) {
        if self.get(id).is_some_and(|host| matches!(host.admission, Admission::Refused { .. })) {
            self.admit(id, workers, cx);
        }
    }

    pub(crate) fn retry_admissions_if_due(&mut self, workers: &Workers, cx: &Context) {
        for index in 0..self.hosts.len() {
            if matches!(self.hosts[index].admission, Admission::Refused { retry_at, .. } if retry_at <= now()) {
                self.admit(HostId::new(index), workers, cx);
            }
        }
    }

    /// Tells the dispatcher what a host can do now, and the user if it has gone out of use or come back.
    pub(crate) fn refresh(&mut self, id: HostId, workers: &Workers, cx: &mut Context) {
        let Some((state, problem)) = self.state(id, workers, cx) else { return };
        let description = &self.version.sweep.hosts[id.index()];
        let host = &mut self.hosts[id.index()];
        let Some(worker) = workers.get(host.worker) else { return };
        if let Admission::UnderWay { watch, .. } = &host.admission {
            watch.set_closed(matches!(state, HostState::Closed | HostState::Drained));
        }
        let is_usable = host.workspace().is_some()
            && worker.can_be_planned_for()
            && !matches!(state, HostState::Unusable | HostState::Drained)
            && !(self.needs_load && worker.awaits_load() && !description.is_described());
        let affected = self.machines.note(id, description, worker.measured().filter(|_| is_usable));
        let own = self.machines.other_slots(id);
        // Most workers have their machine to themselves, and need not look at all others.
        let of_others =
            if worker.other_slots() > own { workers.slots_beside(host.worker, self.version.id, cx) } else { 0 };
        host.estimator.set_other_slots(own.saturating_add(of_others));
        host.estimate = is_usable.then(|| host.estimator.estimate(description, worker.measured(), now()));
        let before = host.alone.take();
        host.alone = (is_usable && of_others > 0).then(|| {
            let mut estimator = before.map_or_else(|| host.estimator.clone(), |before| before.0);
            estimator.set_other_slots(own);
            let estimate = estimator.estimate(description, worker.measured(), now());
            Box::new((estimator, estimate))
        });
        let away =
            worker.measured_before_outage().filter(|_| !matches!(state, HostState::Unusable | HostState::Drained));
        let returning = away.map(|it| host.estimator.estimate_as(description, Some(it), Some(Presence::Down), now()));
        host.estimate_on_return = returning.filter(|estimate| estimate.capacity.outlook().is_some());
        let capacity = host.estimate.as_ref().map(|estimate| estimate.capacity);
        cx.dispatcher.handle_host(self.version.id, id, capacity, cx.clock());
        self.report_change(id, state, problem, cx);
        if let Some(measured) = worker.measured().filter(|_| !affected.is_empty()) {
            self.report_shared_machine(id, measured.machine.cores, cx);
        }
        for other in affected {
            self.refresh(other, workers, cx);
        }
    }

    fn report_shared_machine(&mut self, id: HostId, cores: u32, cx: &mut Context) {
        if let Some(other) = self.machines.crowded_by(id, cores)
            && self.reported_as_shared.insert(id)
        {
            self.reported_as_shared.insert(other);
            cx.journal.note(self.version.id, same_machine([other, id].map(|host| self.name(host)), cores));
        }
    }

    fn report_change(&mut self, id: HostId, state: HostState, problem: Option<String>, cx: &mut Context) {
        let sweep = &self.sweep_name;
        let name = &self.version.sweep.hosts[id.index()].name;
        let host = &mut self.hosts[id.index()];
        let was_used = host.was_used;
        host.was_used |= host.estimate.is_some();
        match (problem, &host.estimate) {
            // The builder tells its own news.
            _ if state == HostState::Building => {}
            (Some(problem), _) => {
                let is_reconnecting =
                    host.reported_state == Some(HostState::Disconnected) && state == HostState::Connecting;
                if host.reported_state == Some(state) || is_reconnecting {
                    return;
                }
                host.reported_state = Some(state);
                let is_out_of_reach = matches!(state, HostState::Disconnected | HostState::Lost);
                let news = if is_out_of_reach && was_used { "host lost" } else { "host out of use" };
                // A refusal quotes `setup` and what it printed, either of which may hold a secret.
                let is_refused = matches!(host.admission, Admission::Refused { .. });
                let cause =
                    if is_refused { "the sweep's folder, `setup` or environment failed there" } else { &problem };
                info!(%sweep, host = %name, %state, cause, "{news}");
                let is_left_out = !was_used && (is_out_of_reach || state == HostState::Unusable);
                let headline = if is_left_out { "left out".into() } else { state.to_string() };
                cx.journal.note(self.version.id, format!("{name}: {headline}: {problem}"));
            }
            (None, Some(estimate)) => {
                if !was_used || host.reported_state.is_some() {
                    info!(%sweep, host = %name, slots = estimate.capacity.slots, "host joined");
                }
                if host.reported_state.take().is_some() {
                    let news = if was_used { "in use again" } else { "in use after all" };
                    cx.journal.note(self.version.id, format!("{name}: {news}"));
                }
            }
            (None, None) => {}
        }
    }

    /// A host's state for this sweep, with why it is out of use, if it is.
    pub(crate) fn state(&self, id: HostId, workers: &Workers, cx: &Context) -> Option<(HostState, Option<String>)> {
        let host = self.get(id)?;
        let worker = workers.get(host.worker)?;
        let (state, problem) = worker.state(workers.is_drained(worker), cx);
        let quarantined = |reason: String| (HostState::Quarantined, Some(reason));
        Some(match (state, &host.admission, cx.dispatcher.trust(self.version.id, id)) {
            (HostState::Connected | HostState::Closed, Admission::Refused { reason, .. }, _) => {
                (HostState::Unusable, Some(reason.clone()))
            }
            (HostState::Connected, ..) if host.build_progress().is_some() => {
                (HostState::Building, host.build_progress())
            }
            (HostState::Connected, _, Trust::Quarantined { until }) => quarantined(format!(
                "tasks failed there that succeed elsewhere, so it rests for {}; `gleaner host enable` ends that",
                until - cx.clock()
            )),
            (HostState::Connected, ..) if host.estimate.is_none() && host.reported_state.is_none() => {
                (HostState::Connecting, None)
            }
            _ => (state, problem),
        })
    }

    /// Why a host is out of use, if it is.
    pub(crate) fn problem(&self, id: HostId, workers: &Workers, cx: &Context) -> Option<String> {
        self.state(id, workers, cx)?.1
    }

    /// What the first host is at that is building an environment.
    pub(crate) fn build_progress(&self) -> Option<String> {
        self.iter().find_map(|(id, host)| Some(format!("{} is {}", self.name(id), host.build_progress()?)))
    }

    /// Whether the sweep has reason to wait for a host that it cannot use now.
    pub(crate) fn awaits_some(&self, patience: Patience, workers: &Workers, cx: &Context) -> bool {
        self.iter().any(|(id, host)| match self.state(id, workers, cx) {
            Some((HostState::Connecting | HostState::Building, _)) => true,
            Some((HostState::Connected, _)) => {
                // A suspect is not shown as out of use, since most often the tasks are to blame.
                let is_suspect = matches!(cx.dispatcher.trust(self.version.id, id), Trust::Suspect(_));
                host.estimate.is_none() || is_suspect && patience == Patience::Long
            }
            Some((HostState::Closed | HostState::Quarantined, _)) => patience == Patience::Long,
            Some((HostState::Disconnected | HostState::Lost, _)) => {
                workers.get(host.worker).is_some_and(|worker| worker.is_awaited())
            }
            _ => false,
        })
    }

    /// What tasks' requirements are matched against. `None` unless the host is connected.
    pub(crate) fn attributes(&self, id: HostId, workers: &Workers) -> Option<Attributes> {
        let host = self.get(id)?;
        let measured = workers.get(host.worker)?.measured()?;
        let platform = Platform { gpu_lists: host.gpu_lists.clone(), ..measured.platform.clone() };
        Some(Attributes::of(&self.version.sweep.hosts[id.index()], Some((&measured.machine, &platform))))
    }

    /// The other sweeps that want slots of these hosts.
    pub(crate) fn rivals(&self, dispatcher: &Dispatcher) -> BTreeSet<SweepId> {
        self.hosts.iter().flat_map(|host| dispatcher.rivals(self.version.id, host.worker)).collect()
    }

    /// The same, and those that work on these hosts' machines under other names.
    pub(crate) fn rivals_for_cpus(&self, workers: &Workers, dispatcher: &Dispatcher) -> BTreeSet<SweepId> {
        let own = BTreeSet::from_iter(self.hosts.iter().map(|host| host.worker));
        let machines = workers.by_machine().into_values().filter(|all| all.iter().any(|worker| own.contains(worker)));
        let all = machines.flatten().chain(own.iter().copied());
        all.flat_map(|worker| dispatcher.rivals(self.version.id, worker)).collect()
    }

    /// Tells the engine which hosts have turned out to share a disk.
    pub(super) fn report_shared_disks(&self, cx: &mut Context) {
        if !cx.dispatcher.engine(self.version.id).is_some_and(|engine| engine.do_files_take_time()) {
            return;
        }
        let mut first_on_disk = BTreeMap::new();
        for (id, host) in self.iter() {
            if let Some(workspace) = host.workspace() {
                let first = *first_on_disk.entry(&workspace.disk).or_insert(id);
                cx.dispatcher.handle_disk(self.version.id, id, first, cx.clock());
            }
        }
    }

    /// Stores what transfers have shown of the link to a remote host, and tells the engine.
    pub(crate) fn report_link(&mut self, id: HostId, workers: &Workers, cx: &mut Context) {
        let (Some(description), Some(host)) = (self.version.sweep.hosts.get(id.index()), self.get(id)) else { return };
        if description.access != Access::Local
            && let Some(measured) = workers.connection(host.worker).and_then(|connection| connection.measured_link())
        {
            let declared = description.disk.as_ref().map_or_else(Link::default, |disk| disk.link);
            cx.journal.writes().intermediates().link(&description.access, measured);
            cx.dispatcher.handle_link(self.version.id, id, declared.or(measured));
            self.links.note(id, measured);
        }
    }

    /// The hosts' disks, and their links as they were last measured.
    pub(crate) fn storage(&self) -> Storage {
        self.links.storage(&self.version.sweep)
    }

    /// A connection to the disk that has an intermediate file.
    pub(crate) fn holder_of(&self, file: &Intermediate, workers: &Workers) -> Option<Arc<Connection>> {
        let has_it = |(id, host): &(HostId, &HostUse)| {
            self.name(*id) == file.host || host.workspace().is_some_and(|workspace| workspace.disk == file.disk)
        };
        self.iter().filter(has_it).find_map(|(_, host)| workers.connection(host.worker)).cloned()
    }

    /// Removes the copies of what these attempts made from among the sweep's inputs, on every disk.
    pub(crate) fn remove_copies(&self, makers: &[AttemptId], workers: &Workers, cx: &mut Context) {
        if makers.is_empty() {
            return;
        }
        for host in &self.hosts {
            if let (Some(workspace), Some(connection)) = (host.workspace(), workers.connection(host.worker)) {
                let folders = makers.iter().map(|maker| format!("{}/{}", workspace.inputs, maker.0));
                cx.journal.remove_on_host_after_commit(connection.clone(), folders.collect());
            }
        }
    }
}

async fn set_up(version: &SweepVersion, host: HostId, connection: &Connection) -> Result<Admitted, RequestError> {
    let SweepVersion { id, folder_name: run, environment, programs: (programs, _), .. } = version;
    let description = &version.sweep.hosts[host.index()];
    if version.sweep.are_all_folders(TaskFolder::Project) && !connection.has_agent() {
        return Err(RequestError::Failed(NEEDS_AN_AGENT.into()));
    }
    if version.sweep.are_all_folders(TaskFolder::InPlace) {
        for folder in version.sweep.folders_of_kind(TaskFolder::InPlace) {
            check_sharing(connection, &folder).await?;
        }
    }
    let (workspace, missing_programs) =
        connection.admit((*id, run), description, environment, programs.clone()).await?;
    if transfers_files(description, connection).await?
        && let Some(objection) = objection_to_transfer(&version.sweep)
    {
        return Err(RequestError::Failed(objection));
    }
    let gpu_lists = gpu_lists(connection, *id, description, environment).await?;
    let listing = if version.plans_inputs() { list_cache(connection, &workspace).await? } else { Vec::new() };
    let environments = Ok(BuiltEnvironments::default());
    Ok(Admitted { cached: version.inputs_among(&listing), workspace, missing_programs, gpu_lists, environments })
}

/// Tells the user of two hosts that have more slots than their one machine has CPUs.
pub(crate) fn same_machine([one, other]: [&str; 2], cores: u32) -> String {
    let cpus = count(cores as usize, "CPU");
    format!("{one} and {other} are the same machine, so their tasks share its {cpus}; the forecast allows for that")
}

fn not_installed(programs: &[String]) -> String {
    format!("`{}` {} not installed there", programs.join("`, `"), if programs.len() == 1 { "is" } else { "are" })
}

fn is_worth_a_probe(SweepVersion { sweep, costs, .. }: &SweepVersion) -> bool {
    let work = || sweep.workload.demands().iter().map(|demand| costs.work(demand)).sum::<Work>();
    costs.are_timed_for(&sweep.workload) && work() >= WORTH_A_PROBE
}
