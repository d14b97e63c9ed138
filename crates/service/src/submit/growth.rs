//! One step in a live sweep's growth: the findings that are due are made, and a new version gets the tasks that they give.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_api::documents::count;
use gleaner_model::{FileRef, SweepId, TaskFolder};
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Description, Store, StoreError};
use serde::de::IgnoredAny;

use crate::data::inputs::SweepInputs;
use crate::provenance::refuse_shared_outputs;
use crate::submit::revision::{Intent, Revision, SweepCopy, TaskIndex, revise};
use crate::submit::unfolding::Unfolding;
use crate::submit::version::LoadedSweep;
use crate::{Service, ServiceError, blocking};

/// What a step is to do.
pub(crate) struct GrowthRequest {
    /// The parts that an earlier step could not get on with, by their keys, each with why.
    pub(crate) stuck: BTreeMap<String, Problem>,
    /// A task has run again that findings may rest on, so all are made anew.
    pub(crate) starts_afresh: bool,
}

/// How a step has ended.
pub(crate) enum GrowthOutcome {
    /// All parts that were due have been dealt with. These are stuck.
    Done(BTreeMap<String, Problem>),
    /// It has to be tried again later, for this reason.
    Later(String),
}

/// Hold the revision lock.
pub(crate) async fn grow(
    service: &Service,
    id: SweepId,
    request: GrowthRequest,
) -> Result<GrowthOutcome, ServiceError> {
    let mut others = service.query(SweepCopy::of_all).await?;
    let Some(index) = others.iter().position(|live| live.record.id == id) else {
        return Ok(GrowthOutcome::Done(request.stuck));
    };
    let former = others.remove(index);
    // Findings are made from what the store has of the tasks that are done.
    service.committed().await;
    let store = service.store.clone();
    let Draft { revision, found, mut stuck } = blocking(move || draft(former, request, &store)).await?;
    let Some(revision) = revision else { return Ok(GrowthOutcome::Done(stuck)) };

    let tasks = TaskIndex::of(&revision.loaded, &others);
    if let Some(rival) = tasks.rival(others.iter()) {
        return Ok(GrowthOutcome::Later(format!("the sweep {} is running some of its new tasks", rival.record.name)));
    }
    let shared = others.iter().try_for_each(|other| refuse_shared_outputs(&revision.loaded.sweep, &tasks, other));
    let refusal = match if shared.is_ok() { revise(service, revision).await.map(drop) } else { shared } {
        Ok(()) => None,
        Err(ServiceError::Input(problems)) => problems.into_iter().next(),
        Err(ServiceError::Conflict(problem)) => Some(problem),
        Err(error) => return Err(error),
    };
    stuck.extend(found.into_iter().filter_map(|key| Some((key, refusal.clone()?))));
    Ok(GrowthOutcome::Done(stuck))
}

struct Draft {
    /// `None` if nothing has been found.
    revision: Option<Revision>,
    found: Vec<String>,
    stuck: BTreeMap<String, Problem>,
}

fn draft(former: SweepCopy, request: GrowthRequest, store: &Store) -> Result<Draft, ServiceError> {
    let Description::<IgnoredAny> { mut source, environment, .. } = store.sweeps().description(former.record.id)?;
    let findings = source.findings().clone();
    let mut loaded = former.loaded.clone();
    if request.starts_afresh {
        source.forget_findings();
        loaded = LoadedSweep::of(source.load(&environment)?.into());
    }
    let known = TaskIndex::all_of(&former.loaded);
    let mut unfolding = Unfolding { fails_tasks: true, ..Unfolding::new(&mut source, &environment, store) };
    unfolding.outcome.stuck = request.stuck;
    let loaded =
        unfolding.unfold(loaded, |task| Ok(known.find(task).is_some_and(|id| former.states.of(id).has_result())))?;
    let outcome = unfolding.outcome;
    let mut revision = None;
    if !source.findings().agree_with(&findings) {
        if loaded.sweep.pending_parts().is_empty() {
            store.growth().remember(&loaded.sweep.files, source.findings())?;
        }
        let mut notes = outcome.news;
        let new_warnings = loaded
            .sweep
            .notes
            .warnings
            .iter()
            .filter(|it| former.loaded.sweep.notes.warnings.iter().all(|old| old != *it));
        notes.extend(new_warnings.map(Problem::in_one_line));
        notes.extend(note_on_tasks(&loaded.sweep, &former.loaded.sweep));
        let empty = loaded.sweep.empty_sources().iter().filter(|it| !former.loaded.sweep.empty_sources().contains(it));
        notes.extend(empty.map(|source| format!("`{source}` gives no values, and so no tasks")));
        let record = former.record.clone();
        let former = Some(former);
        revision = Some(Revision {
            record,
            source,
            environment,
            loaded,
            former,
            intent: Intent::Grow,
            rerun_only: None,
            notes,
        });
    }
    Ok(Draft { revision, found: outcome.found, stuck: outcome.stuck })
}

fn note_on_tasks(sweep: &Sweep, former: &Sweep) -> Option<String> {
    let added = sweep.workload.len().checked_sub(former.workload.len()).filter(|&added| added > 0)?;
    Some(format!("The sweep has grown by {}", count(added, "task")))
}

/// Takes copies of the user's files that tasks will need which cannot run yet, so that an edit does not disturb those
/// either. What cannot be read is reported once its task is to run.
pub(super) fn take_inputs_ahead(sweep: &Sweep, inputs: &SweepInputs, store: &Store) -> Result<(), StoreError> {
    let deferred = sweep.workload.tasks().filter(|&task| sweep.deferred_by(task).is_some() && sweep.has_inputs(task));
    let deferred = deferred.map(|task| (sweep.task(task), &[][..]));
    let unknown = sweep.stand_ins().iter().map(|stand_in| (stand_in.task.clone(), &stand_in.named[..]));
    for (task, named) in deferred.chain(unknown).filter(|(task, _)| task.folder == TaskFolder::Own) {
        for input in task.inputs.iter().chain(named.iter().filter(|_| task.wd.is_none())).filter(|it| !it.is_glob) {
            let FileRef { path, .. } = input.under(&task.base);
            let is_the_users = Path::new(&path).is_file() && store.outputs().at_path(&path)?.is_empty();
            if is_the_users
                && sweep.placement(&task, input).is_none()
                && let Err(error) = inputs.find(&task, input, |_| true)
            {
                tracing::debug!(task = task.name, %error, "cannot take an input ahead");
            }
        }
    }
    Ok(())
}
