//! Making a new version of a sweep, which is how it is submitted, added to, retried and given hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use gleaner_api::documents::{Message, Selection, SweepStatus};
use gleaner_model::{Environment, Moment, Numbering, TaskId};
use gleaner_scheduler::tasks::{Reopening, TaskRevision, TaskState, TaskStates};
use gleaner_spec::{Problem, Recipe, SweepSource, TaskOverride};
use gleaner_store::{Digest, Store, StoreError, SweepRecord};
use gleaner_transport::Dialer;
use serde::Serialize;

use crate::attempts::checkpoints::SavedCheckpoint;
use crate::data::inputs::{InputSnapshot, SweepInputs};
use crate::data::outgrown::{note_on_outgrown, remember_grown};
use crate::data::parking;
use crate::data::project::take_projects;
use crate::data::publish::Publisher;
use crate::data::scratch::Scratch;
use crate::data::set_aside::set_aside;
use crate::environments::take_environments;
use crate::events::{ClientRequest, Event};
use crate::provenance::{
    CheckContext, HostInspector, Purpose, RemainingWork, RerunPolicy, UnfinishedWork, allow_replacing, review,
};
use crate::queries::View;
use crate::queries::task_list::select_some;
use crate::splits::setup::{check_split_files, follow_review};
use crate::submit::growth::take_inputs_ahead;
use crate::submit::pilot;
use crate::submit::unfolding::Unfolding;
use crate::submit::version::{LoadedSweep, SweepVersion};
use crate::sweeps::folders::{git_commit, move_results};
use crate::sweeps::live::{LiveSweep, Succession};
use crate::sweeps::profiles::ProgramVersions;
use crate::{Service, ServiceError, blocking};

/// A copy of a sweep as it was a moment ago, to revise it or to compare another with it away from the loop.
#[derive(Clone)]
pub(crate) struct SweepCopy {
    pub(crate) record: SweepRecord,
    pub(crate) loaded: LoadedSweep,
    pub(crate) states: TaskStates,
    /// `None` if the sweep is over.
    pub(crate) inputs: Option<Arc<SweepInputs>>,
    pub(crate) program_versions: Arc<ProgramVersions>,
    /// The attempts of open tasks that have begun.
    pub(crate) running: Vec<UnfinishedWork>,
}

impl SweepCopy {
    /// Copies each live sweep that has not begun to end.
    pub(crate) fn of_all(view: &View) -> Vec<Self> {
        view.sweeps.iter().filter_map(|live| Self::of(live, view)).collect()
    }

    fn of(live: &LiveSweep, view: &View) -> Option<Self> {
        let states = view.dispatcher.tasks(live.id())?.clone();
        let assignments = view.dispatcher.assignments_of(live.id());
        let begun = assignments.filter(|(_, it)| it.has_begun() && states.is_open(it.task));
        let running = begun.filter_map(|(id, assignment)| {
            let provenance = view.attempts.get(id)?.order()?.provenance.clone()?;
            Some(UnfinishedWork { task: assignment.task, host: live.hosts().name(assignment.host).into(), provenance })
        });
        Some(Self {
            record: live.record().clone(),
            loaded: live.version().loaded(),
            inputs: Some(live.version().inputs.clone()),
            program_versions: live.version().program_versions.clone(),
            running: running.collect(),
            states,
        })
    }
}

/// Why a sweep gets a new version.
#[derive(Clone)]
pub(crate) enum Intent {
    /// A submission, which may take the place of a live sweep.
    Run(RerunPolicy),
    /// More tasks for a live sweep. Those that it has given up stay so.
    Add(RerunPolicy),
    /// These tasks, sorted by id, get another try. So do those that the sweep's files have gained, all with the
    /// present inputs.
    Retry { chosen: Vec<TaskId>, policy: RerunPolicy, max_fails: Option<u32> },
    /// The sweep that this one waited for is over, or its own final check has found tasks to run again.
    Release,
    /// Findings have been made, which add tasks or decide on some.
    Grow,
    /// The sweep's folder is back, or has been moved from the first path to the second.
    Follow(Option<(PathBuf, PathBuf)>),
    /// Only the hosts change.
    Hosts,
    /// Only settings change that no result depends on.
    Set(NewSettings),
}

/// What is `None` here stays as it is.
#[derive(Clone, Default)]
pub(crate) struct NewSettings {
    pub(crate) deadline: Option<Option<Moment>>,
    pub(crate) max_fails: Option<u32>,
    pub(crate) overrides: Vec<TaskOverride>,
    /// Sentences that say what has changed.
    pub(crate) notes: Vec<String>,
}

impl Intent {
    /// What the user has just said of earlier results. `None` if no submission or retry is behind this.
    fn policy(&self) -> Option<RerunPolicy> {
        match *self {
            Self::Run(policy) | Self::Add(policy) | Self::Retry { policy, .. } => Some(policy),
            Self::Release | Self::Grow | Self::Follow(_) | Self::Hosts | Self::Set(_) => None,
        }
    }

    fn reopening(&self) -> Reopening<'_> {
        match self {
            Self::Run(_) | Self::Add(RerunPolicy { everything: true, .. }) => Reopening::All,
            Self::Add(_) => Reopening::Postponed,
            Self::Retry { chosen, .. } => Reopening::Chosen(chosen),
            Self::Release | Self::Grow | Self::Follow(_) | Self::Hosts | Self::Set(_) => Reopening::None,
        }
    }
}

/// A draft of a sweep's next version.
pub(crate) struct Revision {
    pub(crate) record: SweepRecord,
    pub(crate) source: SweepSource,
    pub(crate) environment: Environment,
    /// The tasks get their ids only when the revision is prepared.
    pub(crate) loaded: LoadedSweep,
    /// `None` for a new sweep.
    pub(crate) former: Option<SweepCopy>,
    pub(crate) intent: Intent,
    /// The tasks that are to run whatever results they have.
    pub(crate) rerun_only: Option<Selection>,
    /// What the user is to be told of the revision.
    pub(crate) notes: Vec<String>,
}

/// The tasks that are to run whatever results they have.
struct ChosenTasks {
    known: Vec<TaskId>,
    /// Those that the sweep may come to have again as it grows.
    pending: Vec<Digest>,
}

fn to_json(value: &impl Serialize) -> Result<String, Problem> {
    serde_json::to_string(value).map_err(|error| Problem::new(format!("the sweep cannot be stored: {error}")))
}

/// A sweep's tasks, sorted by identity, to find those that it has in common with other sweeps.
pub(crate) struct TaskIndex(Vec<(Digest, TaskId)>);

impl TaskIndex {
    /// The index is left empty, which saves hashing every task, unless the sweep could have some of the others' tasks.
    pub(crate) fn of<'a>(loaded: &LoadedSweep, others: impl IntoIterator<Item = &'a SweepCopy>) -> Self {
        let families = loaded.sweep.families();
        if others.into_iter().all(|other| other.loaded.sweep.families().is_disjoint(&families)) {
            return Self(Vec::new());
        }
        Self::all_of(loaded)
    }

    pub(crate) fn all_of(loaded: &LoadedSweep) -> Self {
        let mut tasks = Vec::from_iter(loaded.identities.all().iter().copied().zip(loaded.sweep.workload.tasks()));
        tasks.sort_unstable();
        Self(tasks)
    }

    pub(crate) fn find(&self, identity: &Digest) -> Option<TaskId> {
        self.0.binary_search_by_key(&identity, |(identity, _)| identity).ok().map(|found| self.0[found].1)
    }

    /// Whether this sweep has that task of the other sweep.
    pub(crate) fn has(&self, other: &LoadedSweep, task: TaskId) -> bool {
        self.own_id(other, task).is_some()
    }

    /// This sweep's id for that task of the other sweep, if it has it.
    pub(crate) fn own_id(&self, other: &LoadedSweep, task: TaskId) -> Option<TaskId> {
        if self.0.is_empty() { None } else { self.find(&other.identities.of(task)) }
    }

    /// How many of the other sweep's open tasks this one has too.
    pub(crate) fn shared_open(&self, other: &SweepCopy) -> usize {
        if self.0.is_empty() { 0 } else { other.states.open().filter(|&task| self.has_hashed(other, task)).count() }
    }

    /// Whether this sweep has all that the other has not finished, so that taking its place hides no failure.
    pub(crate) fn covers(&self, other: &SweepCopy) -> bool {
        let sweep = &other.loaded.sweep;
        let is_unfinished = |state: TaskState| state.is_open() || state.is_given_up() || state == TaskState::Deferred;
        let awaited = sweep.pending_parts().iter().flat_map(|part| sweep.awaited_by(part));
        let mut unfinished = other.states.tasks_where(is_unfinished).chain(awaited);
        (other.states.open_count() > 0 || !sweep.pending_parts().is_empty())
            && !self.0.is_empty()
            && unfinished.all(|task| self.has_hashed(other, task))
    }

    /// The same as `has`, for going through many of the other sweep's tasks.
    fn has_hashed(&self, other: &SweepCopy, task: TaskId) -> bool {
        self.find(&other.loaded.identities.all()[other.loaded.sweep.workload.ordinal(task)]).is_some()
    }

    /// A sweep that is at work on some of this one's tasks.
    pub(crate) fn rival<'a>(&self, mut others: impl Iterator<Item = &'a SweepCopy>) -> Option<&'a SweepCopy> {
        others.find(|other| other.record.behind.is_none() && self.shared_open(other) > 0)
    }
}

/// A version that is ready for the loop to install.
pub(crate) struct Prepared {
    pub(crate) record: SweepRecord,
    pub(crate) version: SweepVersion,
    pub(crate) tasks: TaskRevision,
    pub(crate) left: RemainingWork,
    /// The source, the environment and the snapshot of the inputs, as JSON.
    pub(crate) description: [String; 3],
    /// Attempts that run on other inputs than this version's are to begin again.
    pub(crate) evicts_outdated: bool,
    pub(crate) has_new_inputs: bool,
    /// Some task of the former version is no longer at its ordinal.
    pub(crate) have_tasks_moved: bool,
    pub(crate) succession: Succession,
    /// What the log calls this revision.
    pub(crate) headline: &'static str,
}

/// How a sweep stands with its new version, and what the user is to be told of that.
pub(crate) struct Installed {
    pub(crate) status: SweepStatus,
    pub(crate) notes: Vec<String>,
}

/// Prepares and installs a revision. `None` if the live sweep that it revises has ended. Hold the revision lock.
pub(crate) async fn revise(service: &Service, revision: Revision) -> Result<Option<Installed>, ServiceError> {
    let id = revision.record.id;
    if let Some(former) = &revision.former {
        if former.inputs.is_none() {
            // The folder that the sweep had before its end may still be going.
            service.folders_removed().await;
        } else if !service.request(|reply| ClientRequest::BeginRevision(id, reply)).await? {
            return Ok(None);
        }
    }
    let store = service.store.clone();
    let dialer = service.dialer().clone();
    let installed = match blocking(move || revision.prepare(&store, dialer)).await {
        Ok(prepared) => service.request(|reply| ClientRequest::Install(prepared.into(), reply)).await,
        Err(error) => Err(error),
    };
    service.post(Event::RevisionEnded(id));
    installed
}

impl Revision {
    /// Does all the slow work: looks which results are still valid, and takes copies of the inputs.
    fn prepare(mut self, store: &Arc<Store>, dialer: Arc<Dialer>) -> Result<Prepared, ServiceError> {
        let id = self.record.id;
        let headline = self.headline();
        self.number_tasks();
        let chosen = self.keep_to_valid_findings(store, &dialer)?;
        let have_tasks_moved = self.have_tasks_moved();
        let before = self.former.as_ref().map(|former| former.states.clone()).unwrap_or_default();
        let scratch = Scratch::of(store.home(), id);
        let mut left = RemainingWork::default();
        let kept = self.kept_inputs(store, &mut left.renamed)?;
        let has_new_inputs = kept.is_none();
        if has_new_inputs {
            let problems = Recipe::check_all(&self.loaded.sweep);
            if !problems.errors.is_empty() {
                return Err(problems.into());
            }
            self.notes.extend(problems.warnings.iter().map(|warning| Message::from(warning).message));
            self.record.commit = git_commit(self.record.folder.as_ref());
        }
        let inputs = SweepInputs::snapshotted(&scratch, kept.unwrap_or_default());
        if self.former.is_none() {
            store.outputs().forbid_replacing(id)?;
        }
        if self.intent.policy().is_some_and(|policy| policy.force) {
            allow_replacing(&self.loaded.sweep, id, None, store)?;
        } else if let (Intent::Grow, forced @ Some(_)) = (&self.intent, self.record.settings.forced) {
            allow_replacing(&self.loaded.sweep, id, forced, store)?;
        }
        let publisher =
            Publisher::new(&SweepRecord { results_as_of: i64::MAX, ..self.record.clone() }, Vec::new(), store.clone());
        let mut tasks = match self.review_policy() {
            // The results are reviewed once the sweep that this one waits for is over.
            Some(_) if self.record.behind.is_some() => {
                TaskRevision::new(before, self.first_states(|_| TaskState::Waiting))
            }
            Some(policy) => {
                let purpose = match self.intent {
                    Intent::Grow => Purpose::Growth(&publisher, &before),
                    _ => Purpose::Run(&publisher),
                };
                left = self.review(purpose, policy, &chosen.known, &inputs.as_hashed(), store, dialer)?;
                left.given_up.extend(chosen.pending);
                let is_new = |task: &TaskId| has_new_inputs || before.of(*task) != TaskState::Skipped;
                left.notes.extend(set_aside(&self.loaded, self.loaded.sweep.skipped().filter(is_new), id, store)?);
                self.task_revision(before, &left.tasks, policy)
            }
            None => {
                parking::publish_parked_with_reasons(&self.loaded, before.tasks(TaskState::Done), &publisher)?;
                TaskRevision::new(before.clone(), before)
            }
        };
        if self.former.as_ref().is_some_and(|former| former.inputs.is_some()) {
            tasks.withdraw(self.tasks_with(&left.given_up));
        }
        let states = tasks.states();
        if !matches!(self.intent, Intent::Hosts | Intent::Set(_)) {
            self.record.results_as_of = store.results().latest_id()?;
        }
        if matches!(self.intent, Intent::Run(_) | Intent::Retry { .. }) {
            self.record.excused_failures = states.count(TaskState::Failed);
        }
        left.notes.splice(..0, std::mem::take(&mut self.notes));
        scratch.make()?;
        if states.open_count() > 0 {
            take_environments(&self.loaded.sweep, &inputs, store)?;
        }
        if has_new_inputs {
            check_split_files(&self.loaded.sweep, states.open())?;
        }
        let about_projects = take_projects(&self.loaded, states.open(), &inputs, store)?;
        left.notes.extend(about_projects.into_iter().filter(|_| has_new_inputs));
        if has_new_inputs && !self.loaded.sweep.pending_parts().is_empty() {
            take_inputs_ahead(&self.loaded.sweep, &inputs, store)?;
        }
        self.record.unknown = self.loaded.sweep.unknown();
        let former = self.former.as_ref().filter(|_| matches!(self.intent, Intent::Grow)).map(|it| &it.loaded.sweep);
        remember_grown(&self.loaded, former.map_or(0, |sweep| sweep.workload.id_count()), store)?;
        let is_newly_whole = has_new_inputs || former.is_some_and(|sweep| sweep.unknown().is_some());
        if self.loaded.sweep.may_grow() && self.record.unknown.is_none() && is_newly_whole {
            left.notes.extend(note_on_outgrown(&self.loaded, store)?);
        }
        let succession = if matches!(self.intent, Intent::Grow) { Succession::Growth } else { Succession::Revision };
        let snapshot = inputs.take_all(&self.loaded, states.open(), store)?;
        follow_review(&self.loaded, &left, store)?;
        let description = [to_json(&self.source)?, to_json(&self.environment)?, to_json(&snapshot)?];
        let kept = self.former.filter(|_| !has_new_inputs).map(|former| former.program_versions).unwrap_or_default();
        Ok(Prepared {
            version: SweepVersion::new(
                &self.record,
                self.loaded,
                states,
                inputs.into(),
                &kept,
                self.environment,
                store,
            )?,
            record: SweepRecord { tasks: states.task_count(), ..self.record },
            evicts_outdated: self.intent.policy().is_some_and(|policy| policy.changed != Some(false)),
            tasks,
            left,
            description,
            has_new_inputs,
            have_tasks_moved,
            succession,
            headline,
        })
    }

    /// What this revision would leave to do, with the state that each task would begin in. It changes nothing.
    pub(super) fn rehearse(
        &mut self,
        store: &Store,
        dialer: Arc<Dialer>,
    ) -> Result<(RemainingWork, TaskStates), ServiceError> {
        self.number_tasks();
        let chosen = self.keep_to_valid_findings(store, &dialer)?;
        let policy = self.intent.policy().unwrap_or_default();
        let inputs = SweepInputs::hashed();
        let mut left = self.review(Purpose::DryRun(self.record.id), policy, &chosen.known, &inputs, store, dialer)?;
        let before = self.former.as_ref().map(|former| former.states.clone()).unwrap_or_default();
        let states = self.task_revision(before, &left.tasks, policy).into_states();
        // A run is refused if an environment, a project or an input cannot be read.
        if states.open_count() > 0 {
            take_environments(&self.loaded.sweep, &inputs, store)?;
        }
        check_split_files(&self.loaded.sweep, states.open())?;
        left.notes.extend(take_projects(&self.loaded, states.open(), &inputs, store)?);
        inputs.take_all(&self.loaded, states.open(), store)?;
        Ok((left, states))
    }

    /// Makes the findings anew from just the results that still hold, as the draft has been unfolded from any that the
    /// store has. Gives the tasks that are to run whatever results they have.
    fn keep_to_valid_findings(&mut self, store: &Store, dialer: &Arc<Dialer>) -> Result<ChosenTasks, ServiceError> {
        let chosen =
            self.rerun_only.as_ref().map(|selection| select_some(&self.loaded.sweep, selection)).transpose()?;
        let mut chosen = ChosenTasks { known: chosen.unwrap_or_default(), pending: Vec::new() };
        let has_findings = !self.source.findings().is_empty() && !matches!(self.intent, Intent::Grow);
        let Some(policy) = self.review_policy().filter(|_| has_findings && self.record.behind.is_none()) else {
            return Ok(chosen);
        };
        let kept =
            self.former.as_ref().filter(|_| matches!(self.intent, Intent::Release)).and_then(|it| it.inputs.as_ref());
        let inputs = kept.map_or_else(SweepInputs::hashed, |inputs| inputs.as_hashed());
        let left = self.review(Purpose::Forecast, policy, &chosen.known, &inputs, store, dialer.clone())?.tasks;
        if left.is_empty() {
            return Ok(chosen);
        }
        let drafted = self.loaded.clone();
        let identities_of =
            |tasks: &[TaskId]| BTreeSet::from_iter(tasks.iter().map(|&task| drafted.identities.of(task)));
        let invalid = identities_of(&left);
        self.source.forget_findings();
        let known = LoadedSweep::of(self.source.load(&self.environment)?.into());
        let is_valid = |task: &Digest| {
            Ok(drafted.identities.contains(task) && !invalid.contains(task) && store.results().current(task)?.is_some())
        };
        self.loaded = Unfolding::new(&mut self.source, &self.environment, store).unfold(known, is_valid)?;
        self.number_tasks();

        let index = TaskIndex::all_of(&self.loaded);
        let asked_for = identities_of(if policy.everything { &left } else { &chosen.known });
        chosen.known.clear();
        for task in asked_for {
            match index.find(&task).filter(|&id| self.loaded.sweep.deferred_by(id).is_none()) {
                Some(id) => chosen.known.push(id),
                None => chosen.pending.push(task),
            }
        }
        Ok(chosen)
    }

    fn review(
        &self,
        purpose: Purpose,
        policy: RerunPolicy,
        chosen: &[TaskId],
        inputs: &SweepInputs,
        store: &Store,
        dialer: Arc<Dialer>,
    ) -> Result<RemainingWork, ServiceError> {
        let sweep = &self.loaded.sweep;
        let inspector =
            HostInspector { environment: self.environment.clone().into(), admitted: None, dialer: Some(dialer) };
        let check_context = CheckContext { loaded: &self.loaded, store, inputs, inspector: &inspector };
        // Growth changes no input of an attempt that is under way.
        let running =
            self.former.iter().filter(|_| !matches!(self.intent, Intent::Grow)).flat_map(|former| &former.running);
        let running = Vec::from_iter(running.filter(|work| sweep.workload.has(work.task)).cloned());
        let mut renamed = Vec::new();
        let saved = self.checkpoints(store, &mut renamed)?;
        let reviewed = review(check_context, purpose, policy, chosen, (&running, &saved));
        if reviewed.is_err() {
            // A project that cannot be taken makes its results look changed, but no decision about those would help.
            take_projects(&self.loaded, sweep.workload.tasks(), inputs, store)?;
        }
        let mut left = reviewed?;
        left.renamed.extend(renamed);
        Ok(left)
    }

    fn headline(&self) -> &'static str {
        match self.intent {
            Intent::Run(_) if self.former.is_some() => "sweep submitted again",
            Intent::Run(_) => "sweep submitted",
            Intent::Add(_) => "tasks added",
            Intent::Retry { .. } => "sweep retried",
            Intent::Release => "results reviewed again",
            Intent::Grow => "sweep has grown",
            Intent::Follow(_) => "sweep has found its folder",
            Intent::Hosts => "hosts added",
            Intent::Set(_) => "settings changed",
        }
    }

    /// Gives the tasks their ids, and then the overrides that still hold for them.
    fn number_tasks(&mut self) {
        self.loaded = self.loaded.numbered(self.numbering());
        if let Some(former) = self.former.as_ref().filter(|_| self.intent.policy().is_some()) {
            let after_edit = |it: &TaskOverride| it.after_edit(&former.loaded.sweep, &self.loaded.sweep);
            self.record.overrides = self.record.overrides.iter().filter_map(after_edit).collect();
        }
        if let (Some(former), Intent::Grow) = (&self.former, &self.intent) {
            let added = former.loaded.sweep.workload.id_count()..self.loaded.sweep.workload.id_count();
            self.record.overrides = self.record.overrides.iter().map(|it| it.after_growth(added.clone())).collect();
        }
        self.loaded = self.loaded.overridden(&self.record.overrides);
    }

    /// A task keeps the id that the former version has for its identity.
    fn numbering(&self) -> Numbering {
        let Some(former) = &self.former else { return Numbering::default() };
        let old = &former.loaded.sweep.workload;
        // In a moved folder the same tasks have other identities.
        if matches!(self.intent, Intent::Follow(_)) {
            return old.numbering().clone();
        }
        let known = TaskIndex::all_of(&former.loaded);
        Numbering::next(self.loaded.identities.all().iter().map(|identity| known.find(identity)), old.id_count())
    }

    fn have_tasks_moved(&self) -> bool {
        let Some(former) = &self.former else { return false };
        let old = &former.loaded.sweep.workload;
        !old.tasks().eq(self.loaded.sweep.workload.tasks().take(old.len()))
    }

    /// The former version's inputs, unless this is a submission or a retry, which take them anew. Tasks that get other
    /// identities in a moved folder are added to `renamed`.
    fn kept_inputs(
        &self,
        store: &Store,
        renamed: &mut Vec<(Digest, Digest)>,
    ) -> Result<Option<InputSnapshot>, StoreError> {
        Ok(match (&self.former, &self.intent) {
            (Some(former), Intent::Follow(Some((from, to)))) => {
                Some(move_results(former, &self.loaded, (from, to), store, renamed)?)
            }
            (Some(former), Intent::Release | Intent::Grow | Intent::Hosts | Intent::Set(_) | Intent::Follow(None)) => {
                former.inputs.as_ref().map(|inputs| inputs.snapshot())
            }
            _ => None,
        })
    }

    /// `None` if the sweep's results are not to be looked at again.
    fn review_policy(&self) -> Option<RerunPolicy> {
        let settings = &self.record.settings;
        match self.intent {
            Intent::Release => Some(RerunPolicy {
                changed: settings.rerun_changed,
                force: settings.forced.is_some(),
                ..RerunPolicy::default()
            }),
            // Nobody can be asked in the midst of a run, and a task follows what it has come from.
            Intent::Grow => Some(RerunPolicy {
                everything: settings.reruns_all,
                changed: settings.rerun_changed.or(Some(true)),
                force: settings.forced.is_some(),
                pilot: None,
            }),
            _ => self.intent.policy(),
        }
    }

    /// The tasks' checkpoints, as far as their provenance is known. Those that were saved before an unused column was
    /// edited are added to `renamed`.
    fn checkpoints(
        &self,
        store: &Store,
        renamed: &mut Vec<(Digest, Digest)>,
    ) -> Result<Vec<UnfinishedWork>, ServiceError> {
        let LoadedSweep { sweep, identities } = &self.loaded;
        let mut saved =
            if sweep.has_checkpoints() { store.sweeps().checkpoints::<SavedCheckpoint>()? } else { BTreeMap::new() };
        let strays = saved.iter().filter(|(task, _)| !identities.contains(task));
        let mut strays = BTreeMap::from_iter(strays.map(|(&task, saved)| (saved.bare_task.unwrap_or(task), task)));
        let mut found = Vec::new();
        for task in sweep.workload.tasks() {
            if saved.is_empty() {
                break;
            }
            let mut identity = identities.of(task);
            if !saved.contains_key(&identity)
                && let Some(earlier) = strays.remove(&identities.bare(task).unwrap_or(identity))
            {
                renamed.push((earlier, identity));
                identity = earlier;
            }
            if let Some(SavedCheckpoint { provenance: Some(provenance), host, .. }) = saved.remove(&identity) {
                found.push(UnfinishedWork { task, host, provenance });
            }
        }
        Ok(found)
    }

    /// The state that each task begins the new version in. `left` are the tasks that have no valid result.
    fn task_revision(&self, before: TaskStates, left: &[TaskId], policy: RerunPolicy) -> TaskRevision {
        let sweep = &self.loaded.sweep;
        let workload = &sweep.workload;
        let mut found = vec![TaskState::Reused; workload.id_count()];
        for task in left {
            found[task.index()] = if policy.pilot.is_some() { TaskState::Postponed } else { TaskState::Waiting };
        }
        if let Some(count) = policy.pilot {
            for task in pilot::choose(workload, left, count) {
                found[task.index()] = TaskState::Waiting;
            }
        }
        // A task whose command was corrected is a new one, but a retry of other tasks knows it by its name.
        let mut by_name = BTreeMap::new();
        let drops_tasks = |former: &SweepCopy| former.loaded.sweep.workload.tasks().any(|task| !workload.has(task));
        if matches!(self.intent, Intent::Retry { .. }) && self.former.as_ref().is_some_and(drops_tasks) {
            by_name.extend(left.iter().map(|&task| (sweep.name(task), task)));
        }
        let namesake = |old| {
            let former = self.former.as_ref().filter(|_| !by_name.is_empty())?;
            by_name.get(&former.loaded.sweep.name(old)).copied()
        };
        let found = self.first_states(|task| found[task.index()]);
        TaskRevision::carrying_over(before, found, self.intent.reopening(), namesake, workload)
    }

    /// The states that a new sweep would begin with. `state_of` has those of the tasks that findings leave free to run.
    fn first_states(&self, state_of: impl Fn(TaskId) -> TaskState) -> TaskStates {
        let sweep = &self.loaded.sweep;
        TaskStates::of_each(&sweep.workload, |task| match sweep.deferred_by(task) {
            Some(_) if self.record.settings.is_pilot => TaskState::Postponed,
            Some(_) => TaskState::Deferred,
            None if sweep.skip_reason(task).is_some() => TaskState::Skipped,
            None => state_of(task),
        })
    }

    /// The tasks that have those identities.
    fn tasks_with(&self, identities: &[Digest]) -> Vec<TaskId> {
        if identities.is_empty() {
            return Vec::new();
        }
        let wanted = BTreeSet::from_iter(identities);
        let all = self.loaded.sweep.workload.tasks().zip(self.loaded.identities.all());
        all.filter(|(_, identity)| wanted.contains(identity)).map(|(task, _)| task).collect()
    }
}
