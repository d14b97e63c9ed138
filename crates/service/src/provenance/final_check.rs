//! The last look at a sweep's results, as things can change while it runs.

use gleaner_model::{Subject, TaskId};
use gleaner_scheduler::dispatch::{Standing, Standings};
use gleaner_store::{Flaws, StoreError};

use super::RerunPolicy;
use super::causes::Causes;
use super::comparison::Kind;
use super::examination::{Examination, Examiner};
use crate::data::gather::Reader;
use crate::data::inputs::{Inputs, sendable};

/// `examiner` has the inputs as they were submitted. `rerun_changed` is what the user said of changes. The
/// check `is_a_repeat` if an earlier one has had tasks run again.
pub(crate) fn final_check(
    examiner: Examiner,
    standings: &Standings,
    rerun_changed: Option<bool>,
    is_a_repeat: bool,
) -> Result<Flaws, StoreError> {
    let loaded = examiner.loaded;
    let sweep = &loaded.sweep;
    let mut tasks = sweep.workload.in_order();
    tasks.retain(|&id| matches!(standings.of(id), Standing::Done | Standing::Reused));
    let examination = Examination::of(examiner, &tasks, &[])?;
    if is_a_repeat {
        examination.side_files.learn_from_a_repeat(examiner.store)?;
    }
    let latest = Inputs::hashed();
    let mut causes = Causes::default();
    let mut flaws = Flaws::default();
    for id in tasks {
        let mut clauses = Vec::new();
        match examination.result(id, RerunPolicy { changed: rerun_changed, ..RerunPolicy::default() })? {
            None => {
                clauses.push("another command has withdrawn its result".into());
                flaws.is_mixed = true;
            }
            Some(mut finding) => {
                // A later task may well have made or removed a file that an earlier one names, and a host may have gone since.
                finding.differences.retain(|it| !matches!(it.kind, Kind::Presence | Kind::Unknown));
                let has_other_inputs =
                    finding.differences.iter().all(|it| matches!(it.kind, Kind::Input | Kind::Product));
                if rerun_changed == Some(false) && has_other_inputs && !finding.differences.is_empty() {
                    examination.keep(id, &finding)?;
                    finding.differences.clear();
                }
                flaws.is_mixed |= finding.differences.iter().any(|it| it.kind != Kind::Output);
                clauses.extend(finding.differences.into_iter().map(|it| it.clause).chain(finding.loss));
            }
        }
        if clauses.is_empty() && sweep.has_inputs(id) {
            clauses = edited_inputs(examiner, &latest, id)?;
        }
        if !clauses.is_empty() {
            causes.add(clauses);
            flaws.outdated.push(sweep.name(id));
        }
    }

    Ok(Flaws { changes: causes.text(), ..flaws })
}

/// How the task's inputs differ now from those that were submitted.
fn edited_inputs(
    Examiner { loaded, store, inputs, .. }: Examiner,
    latest: &Inputs,
    id: TaskId,
) -> Result<Vec<String>, StoreError> {
    let task = loaded.sweep.task(id);
    let mut clauses = Vec::new();
    for input in sendable(&loaded.sweep, &task) {
        let [then, now] = [inputs, latest].map(|inputs| {
            Reader { loaded, store, inputs, id, task: &task }.state(input).ok().map(gleaner_model::Observation::of)
        });
        if then != now {
            let differences = super::comparison::describe(
                &Subject::Input(input.path.clone()),
                (then.as_ref(), now.as_ref()),
                None,
                store,
            )?;
            clauses.extend(differences.into_iter().map(|it| it.clause));
        }
    }
    Ok(clauses)
}
