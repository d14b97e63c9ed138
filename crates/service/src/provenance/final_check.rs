//! The last look at a sweep's results, as things can change while it runs.

use gleaner_model::{Observation, Provenance, Subject, TaskFolder, TaskId};
use gleaner_scheduler::tasks::TaskStates;
use gleaner_store::{Flaws, StoreError};
use tracing::debug;

use super::RerunPolicy;
use super::causes::Causes;
use super::checker::{CheckContext, ResultChecker};
use super::comparison::{DifferenceKind, describe, differing};
use super::project::keep_to_changes;
use crate::data::inputs::{SweepInputs, sendable};
use crate::environments::environment_part;

/// Says which results of the sweep's finished tasks are out of date, and why.
///
/// `context` has the inputs as they were submitted. `rerun_changed` is what the user said of changes. The check
/// `is_a_repeat` if an earlier one has had tasks run again.
pub(crate) fn final_check(
    context: CheckContext,
    states: &TaskStates,
    rerun_changed: Option<bool>,
    is_a_repeat: bool,
) -> Result<Flaws, StoreError> {
    let loaded = context.loaded;
    let sweep = &loaded.sweep;
    let mut tasks = sweep.workload.in_order();
    tasks.retain(|&id| states.of(id).has_result());
    let checker = ResultChecker::new(context, &tasks, &[])?;
    if is_a_repeat {
        checker.learn_from_a_repeat()?;
    }
    let latest = SweepInputs::hashed();
    let mut causes = Causes::default();
    let mut flaws = Flaws::default();
    for id in tasks {
        let mut clauses = Vec::new();
        match checker.check_result(id, RerunPolicy { changed: rerun_changed, ..RerunPolicy::default() })? {
            None => {
                clauses.push("another command has withdrawn its result".into());
                flaws.is_mixed = true;
            }
            Some(mut check) => {
                // A later task may well have made or removed a file that an earlier one names, and a host may have gone
                // since.
                check.differences.retain(|it| !matches!(it.kind, DifferenceKind::Presence | DifferenceKind::Unknown));
                let has_other_inputs = check
                    .differences
                    .iter()
                    .all(|it| matches!(it.kind, DifferenceKind::Input | DifferenceKind::Product));
                if rerun_changed == Some(false) && has_other_inputs && !check.differences.is_empty() {
                    checker.keep(id, &check)?;
                    check.differences.clear();
                }
                flaws.is_mixed |= check.differences.iter().any(|it| it.kind != DifferenceKind::Output);
                clauses.extend(check.differences.into_iter().map(|it| it.clause).chain(check.loss));
            }
        }
        if clauses.is_empty() && sweep.has_inputs(id) {
            clauses = edited_inputs(context, &latest, id)?;
        }
        if clauses.is_empty() && sweep.folder_kind(id) == TaskFolder::Project {
            clauses = edited_project(context, &latest, id)?;
        }
        if clauses.is_empty() && sweep.has_environment(id) {
            clauses = edited_environment(context, &latest, id)?;
        }
        if !clauses.is_empty() {
            causes.add(clauses);
            flaws.outdated.push(sweep.name(id));
        }
    }

    Ok(Flaws { changes: causes.text(), ..flaws })
}

/// How the task's inputs differ now from those that were submitted.
fn edited_inputs(context: CheckContext, latest: &SweepInputs, id: TaskId) -> Result<Vec<String>, StoreError> {
    let sweep = &context.loaded.sweep;
    let task = sweep.task(id);
    let mut clauses = Vec::new();
    for input in sendable(sweep, &task) {
        // An input that cannot be read has no state, and so is told as one that has gone.
        let state_in = |inputs| {
            let state = CheckContext { inputs, ..context }.inputs_of(id, &task).state(input);
            state
                .inspect_err(|error| debug!(task = task.name, %error, "an input has no state"))
                .ok()
                .map(Observation::of)
        };
        let [then, now] = [context.inputs, latest].map(state_in);
        if then != now {
            let subject = Subject::Input(input.path.clone());
            let differences = describe(&subject, (then.as_ref(), now.as_ref()), None, context.store)?;
            clauses.extend(differences.into_iter().map(|it| it.clause));
        }
    }
    Ok(clauses)
}

/// How the task's project differs now from the one that was submitted, as far as that counts for its result.
fn edited_project(context: CheckContext, latest: &SweepInputs, id: TaskId) -> Result<Vec<String>, StoreError> {
    let results = context.store.results();
    let Some(hash) = results.current(&context.loaded.identities.of(id))?.and_then(|result| result.provenance) else {
        return Ok(Vec::new());
    };
    let recorded = results.provenance(&hash)?;
    let task = context.loaded.sweep.task(id);
    let parts_in = |inputs| {
        let mut parts = Provenance::default();
        keep_to_changes(&CheckContext { inputs, ..context }.inputs_of(id, &task), &recorded, &mut parts).map(|()| parts)
    };
    let (then, now) = match [context.inputs, latest].map(parts_in) {
        [Ok(then), Ok(now)] => (then, now),
        [Err(error), _] | [_, Err(error)] => return Ok(vec![error.to_string()]),
    };
    let mut clauses = Vec::new();
    for subject in differing(&then, None, &now) {
        let differences = describe(subject, (then.of(subject), now.of(subject)), None, context.store)?;
        clauses.extend(differences.into_iter().map(|it| it.clause));
    }
    Ok(clauses)
}

/// How the task's environment differs now from the one that was submitted.
fn edited_environment(context: CheckContext, latest: &SweepInputs, id: TaskId) -> Result<Vec<String>, StoreError> {
    let task = context.loaded.sweep.task(id);
    let part_in = |inputs| environment_part(&CheckContext { inputs, ..context }.inputs_of(id, &task));
    match [context.inputs, latest].map(part_in) {
        [Ok(Some(then)), Ok(Some(now))] if then != now => {
            let differences = describe(&then.subject, (Some(&then.seen), Some(&now.seen)), None, context.store)?;
            Ok(differences.into_iter().map(|it| it.clause).collect())
        }
        [Err(error), _] | [_, Err(error)] => Ok(vec![error.to_string()]),
        _ => Ok(Vec::new()),
    }
}
