//! Making a growing sweep's findings from its tasks' results, for as long as that leads to more. Start at [`Unfolding`].
//!
//! A submission unfolds as far as the store's results go, so that it can be compared with live sweeps. Its review then
//! shows which of those results hold, and it is unfolded again from those alone. A live sweep goes on from its findings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{Environment, FileRef, TaskFolder, TaskId};
use gleaner_spec::{Evidence, Finding, PartKind, PendingPart, Problem, Sweep, SweepSource, TaskValues};
use gleaner_store::{Digest, PublishStage, ResultVersion, Store, StoreError};

use crate::data::outgrown::has_current_file;
use crate::queries::results::rows::read_in_place;
use crate::queries::values::ResultValues;
use crate::submit::version::LoadedSweep;

/// So many of the errors in a file that a task has written are given as its failure.
const MOST_ERRORS_TOLD: usize = 5;

pub(crate) struct Unfolding<'a> {
    pub(crate) source: &'a mut SweepSource,
    pub(crate) environment: &'a Environment,
    pub(crate) store: &'a Store,
    /// Whether a task whose `expands` has errors is to fail. Otherwise its part stays pending, for the run to find that.
    pub(crate) fails_tasks: bool,
    pub(crate) outcome: UnfoldingOutcome,
}

#[derive(Default)]
pub(crate) struct UnfoldingOutcome {
    /// The keys of the parts whose findings have been made.
    pub(crate) found: Vec<String>,
    /// The parts whose findings cannot be made or used, by their keys, each with why.
    pub(crate) stuck: BTreeMap<String, Problem>,
    /// What the user is to be told of the findings.
    pub(crate) news: Vec<String>,
}

/// A finding that has yet to be tried on its sweep.
struct Candidate {
    part: PendingPart,
    finding: Finding,
    news: Option<String>,
}

/// The sweep with all that earlier results tell of it, whether or not those still hold.
pub(crate) fn unfold_from_store(
    source: &mut SweepSource,
    loaded: LoadedSweep,
    environment: &Environment,
    store: &Store,
) -> Result<LoadedSweep, StoreError> {
    Unfolding::new(source, environment, store).unfold(loaded, |task| Ok(store.results().current(task)?.is_some()))
}

/// The same for a sweep that is only to be looked at.
pub fn as_last_run(
    source: &mut SweepSource,
    sweep: Sweep,
    environment: &Environment,
    store: &Store,
) -> Result<Sweep, StoreError> {
    let LoadedSweep { sweep, identities } =
        unfold_from_store(source, LoadedSweep::of(sweep.into()), environment, store)?;
    drop(identities);
    Ok(Arc::unwrap_or_clone(sweep))
}

impl<'a> Unfolding<'a> {
    pub(crate) fn new(source: &'a mut SweepSource, environment: &'a Environment, store: &'a Store) -> Self {
        Self { source, environment, store, fails_tasks: false, outcome: UnfoldingOutcome::default() }
    }

    /// `loaded` is the sweep as the source gives it now. Findings are made only from tasks that `is_done` holds for.
    pub(crate) fn unfold(
        &mut self,
        mut loaded: LoadedSweep,
        is_done: impl Fn(&Digest) -> Result<bool, StoreError>,
    ) -> Result<LoadedSweep, StoreError> {
        loop {
            let mut failure = None;
            let due = loaded.sweep.due_parts(|task| {
                is_done(&loaded.identities.of(task)).map_err(|error| failure = Some(error)).unwrap_or(false)
            });
            if let Some(error) = failure {
                return Err(error);
            }
            let mut candidates = Vec::new();
            for part in due {
                if self.outcome.stuck.contains_key(part.key()) {
                    continue;
                }
                match find(&loaded, part, self.store)? {
                    Ok((finding, news)) => candidates.push(Candidate { part: part.clone(), finding, news }),
                    Err(problem) if part.kind() == PartKind::Expansion && self.fails_tasks => {
                        let finding = Finding::Faulty(problem.in_one_line());
                        candidates.push(Candidate { part: part.clone(), finding, news: None });
                    }
                    Err(problem) => drop(self.outcome.stuck.insert(part.key().into(), problem)),
                }
            }
            match self.take_up(&candidates) {
                Some(sweep) => loaded = LoadedSweep::of(sweep.into()),
                None => return Ok(loaded),
            }
        }
    }

    /// Records those of the findings with which the sweep has no new problem. Gives the sweep, if it has changed.
    fn take_up(&mut self, candidates: &[Candidate]) -> Option<Sweep> {
        if candidates.is_empty() {
            return None;
        }
        let mut trial = self.source.clone();
        for Candidate { part, finding, .. } in candidates {
            trial.record(part.key(), finding.clone());
        }
        let problems = match trial.load(self.environment) {
            Ok(sweep) => {
                let obstacles = self.new_obstacles(&sweep);
                if obstacles.is_empty() {
                    *self.source = trial;
                    self.outcome.found.extend(candidates.iter().map(|it| it.part.key().to_owned()));
                    self.outcome.news.extend(candidates.iter().filter_map(|it| it.news.clone()));
                    return Some(sweep);
                }
                obstacles
            }
            Err(problems) => problems.errors.iter().cloned().collect(),
        };
        let [Candidate { part, .. }] = candidates else {
            let (first, second) = candidates.split_at(candidates.len() / 2);
            let with_first = self.take_up(first);
            return self.take_up(second).or(with_first);
        };
        let is_in_its_file = |problem: &&Problem| problem.position.as_ref().is_some_and(|it| part.is_source_of(it));
        let own =
            Vec::from_iter(problems.iter().filter(is_in_its_file).take(MOST_ERRORS_TOLD).map(Problem::in_one_line));
        if self.fails_tasks && !own.is_empty() {
            return self.take_up(&[Candidate {
                part: part.clone(),
                finding: Finding::Faulty(own.join("; ")),
                news: None,
            }]);
        }
        self.outcome.stuck.extend(problems.into_iter().next().map(|problem| (part.key().into(), problem)));
        None
    }

    /// The obstacles that the sweep would not have without its latest findings. An input that has been removed since it
    /// was submitted is none, as the sweep has a copy.
    fn new_obstacles(&self, sweep: &Sweep) -> Vec<Problem> {
        if sweep.notes.obstacles.is_empty() {
            return Vec::new();
        }
        let before = self.source.clone().load(self.environment).map(|sweep| sweep.notes.obstacles).unwrap_or_default();
        sweep.notes.obstacles.iter().filter(|problem| before.iter().all(|old| old != *problem)).cloned().collect()
    }
}

/// The finding of a part that is due, or why it cannot be made.
fn find(
    loaded: &LoadedSweep,
    part: &PendingPart,
    store: &Store,
) -> Result<Result<(Finding, Option<String>), Problem>, StoreError> {
    let sweep = &loaded.sweep;
    let awaited = Vec::from_iter(sweep.awaited_by(part).filter(|&task| sweep.skip_reason(task).is_none()));
    if matches!(part.kind(), PartKind::Values | PartKind::Expansion) && store.outputs().has_parked()? {
        for &task in &awaited {
            if store.outputs().is_parked(&loaded.identities.of(task))? {
                let label = sweep.task(task).label();
                let problem = part.position.problem(format!("the outputs of {label} wait in the state folder"));
                return Ok(Err(problem.suggest("make way for them, and run again")));
            }
        }
    }
    // The evidence has no way to pass on an error of the store, so that waits here.
    let failure = RefCell::new(None);
    let values_of = |task| values_of(loaded, task, store).map_err(|error| failure.replace(Some(error))).ok();
    let keep_current = |glob: &FileRef, matches| {
        let kept = keep_current(loaded, &awaited, glob, matches, store).map_err(|error| failure.replace(Some(error)));
        kept.unwrap_or(Ok(Vec::new()))
    };
    let has_current_file = |input: &FileRef| {
        has_current_file(loaded, input, store).map_err(|error| failure.replace(Some(error))).unwrap_or(true)
    };
    let found = sweep.find(
        part,
        &Evidence { values_of: &values_of, keep_current: &keep_current, has_current_file: &has_current_file },
    );
    failure.into_inner().map_or(Ok(found), Err)
}

/// The values of the task's latest result, as `results` shows them.
fn values_of(loaded: &LoadedSweep, task: TaskId, store: &Store) -> Result<TaskValues, StoreError> {
    let identity = loaded.identities.of(task);
    let Some(result) = store.runs().past_result(&identity, ResultVersion::AsOf(i64::MAX))? else {
        return Ok(TaskValues::new());
    };
    let values: ResultValues = match result.values.and_then(|json| serde_json::from_str(&json).ok()) {
        Some(stored) => stored,
        None => read_in_place(&loaded.sweep.task(task), &identity, &result.run, store)?,
    };
    let as_text = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    Ok(values.merged().values.into_iter().map(|(name, json)| (name, as_text(json.get()))).collect())
}

/// Those of the glob's `matches` that a run from nothing would have: what the `awaited` tasks wrote, and the user's own
/// files outside those tasks' outputs. This is the rule by which a task gets an input that others write.
fn keep_current(
    loaded: &LoadedSweep,
    awaited: &[TaskId],
    glob: &FileRef,
    mut matches: Vec<PathBuf>,
    store: &Store,
) -> Result<Result<Vec<PathBuf>, Problem>, StoreError> {
    let writers = BTreeSet::from_iter(awaited.iter().map(|&task| loaded.identities.of(task)));
    let mut written = store.outputs().with_prefix(glob.fixed_start())?;
    written.retain(|file| glob.covers(&file.stamp.path));
    let (supplied, others): (Vec<_>, Vec<_>) =
        written.iter().partition(|file| file.stage != PublishStage::Arriving && writers.contains(&file.task));
    if let Some(gone) = supplied.iter().find(|file| !Path::new(&file.stamp.path).exists()) {
        let problem = Problem::new(format!("{} has been removed since it was written", gone.stamp.path));
        return Ok(Err(problem.suggest("run again, to have it made anew")));
    }
    // A sweep that is only `after` tasks in a project may be meant for what an earlier sweep has written there.
    let is_in_a_project = |task: &TaskId| loaded.sweep.folder_kind(*task) != TaskFolder::Own;
    if supplied.is_empty() && awaited.iter().any(is_in_a_project) {
        return Ok(Ok(matches));
    }
    let with_folders = |paths: Vec<&str>| {
        BTreeSet::from_iter(paths.into_iter().flat_map(|it| Path::new(it).ancestors()).map(PathBuf::from))
    };
    let [supplied, others] =
        [supplied, others].map(|files| with_folders(files.iter().map(|it| &*it.stamp.path).collect()));
    let tasks = awaited.iter().map(|&task| loaded.sweep.task(task));
    let declared =
        Vec::from_iter(tasks.flat_map(|task| Vec::from_iter(task.outputs.iter().map(|it| it.under(&task.base)))));
    matches.retain(|path| {
        supplied.contains(path)
            || !others.contains(path) && !declared.iter().any(|output| output.covers(&path.to_string_lossy()))
    });
    Ok(Ok(matches))
}
