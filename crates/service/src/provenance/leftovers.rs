//! Telling the user of files that an input covers and that its task is not given, as other sweeps left them there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, TaskId};

use super::causes::some_of;
use super::checker::CheckContext;
use crate::data::inputs::sendable;

/// How many `<task>` elements are looked at. One example is enough.
const MOST_READERS: usize = 100;

/// A sentence about the first of the tasks that is not given such a file. `tasks` are in the order of the sweep's files.
pub(super) fn leftovers(context: CheckContext, tasks: &[TaskId]) -> Option<String> {
    let sweep = &context.loaded.sweep;
    // The tasks that one `<task>` stands for are alike in this, so the first of each speaks for the others.
    let first_in = |run: std::ops::Range<usize>| {
        let ordinal = |&id: &TaskId| sweep.workload.ordinal(id);
        tasks.get(tasks.partition_point(|id| ordinal(id) < run.start)).filter(|id| run.contains(&ordinal(id)))
    };
    let readers =
        sweep.task_ranges().filter_map(first_in).filter(|&&id| !sweep.supplier_graph().awaited_by(id).is_empty());
    for &id in readers.take(MOST_READERS) {
        let names = left_for(context, id);
        if !names.is_empty() {
            let label = sweep.task(id).label();
            let names = some_of(names.into_iter());
            return Some(format!(
                "{label} is not given {names}, which no task of this sweep writes; it gets such a file only as an input of its own"
            ));
        }
    }
    None
}

/// The leftovers among the files that the task's inputs cover.
fn left_for(context: CheckContext, id: TaskId) -> Vec<String> {
    let sweep = &context.loaded.sweep;
    let task = &sweep.task(id);
    let task_inputs = context.inputs_of(id, task);
    let mut names = Vec::new();
    for input in sendable(sweep, task).filter(|input| sweep.is_product(task, input)) {
        // An input that cannot be gathered is reported when its task is about to run.
        if let Ok(gathered) = task_inputs.gather(input) {
            names.extend_from_slice(&gathered.leftovers);
        }
    }
    if names.is_empty() {
        return names;
    }
    // What a supplier is about to replace is no leftover.
    let mut plain = BTreeSet::new();
    let mut globs = Vec::new();
    for supplier in sweep.suppliers(id).iter().map(|&supplier| sweep.task(supplier)) {
        for output in supplier.outputs.iter().map(|output| output.under(&supplier.base)) {
            if output.is_glob {
                globs.push(output);
            } else {
                plain.insert(PathBuf::from(output.path));
            }
        }
    }
    names.retain(|name| {
        let path = FileRef::literal(name).under(&task.base).path;
        !Path::new(&path).ancestors().any(|holder| plain.contains(holder))
            && !globs.iter().any(|glob| glob.covers(&path))
    });
    names
}
