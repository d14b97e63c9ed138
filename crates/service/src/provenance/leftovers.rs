//! Telling the user of files that an input covers and that its task is not given, as other sweeps left them there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gleaner_model::{FileRef, TaskId};

use super::causes::some_of;
use super::examination::Examiner;
use crate::data::gather::Reader;
use crate::data::inputs::sendable;

/// So many `<task>` elements are looked at, as one example is enough.
const MOST_READERS: usize = 100;

/// A sentence about the first of the tasks that has any. `tasks` are sorted.
pub(super) fn leftovers(examiner: Examiner, tasks: &[TaskId]) -> Option<String> {
    let sweep = &examiner.loaded.sweep;
    // The tasks that one `<task>` stands for are alike in this, so the first of each speaks for the others.
    let first_in = |run: std::ops::Range<usize>| {
        tasks.get(tasks.partition_point(|id| id.index() < run.start)).filter(|id| run.contains(&id.index()))
    };
    let readers = sweep.runs().filter_map(first_in).filter(|&&id| !sweep.supply().awaited_by(id).is_empty());
    for &id in readers.take(MOST_READERS) {
        let names = left_for(examiner, id);
        if !names.is_empty() {
            let (label, names) = (sweep.task(id).label(), some_of(names.into_iter()));
            return Some(format!(
                "{label} is not given {names}, which no task of this sweep writes; it gets such a file only as an input of its own"
            ));
        }
    }
    None
}

fn left_for(Examiner { loaded, store, inputs, .. }: Examiner, id: TaskId) -> Vec<String> {
    let (sweep, task) = (&loaded.sweep, &loaded.sweep.task(id));
    let reader = Reader { loaded, store, inputs, id, task };
    let mut names = Vec::new();
    for input in sendable(sweep, task).filter(|input| sweep.is_product(task, input)) {
        names.extend(reader.gather(input).iter().flat_map(|gathered| gathered.leftovers.clone()));
    }
    if names.is_empty() {
        return names;
    }
    // What a supplier is about to replace is no leftover.
    let mut plain = BTreeSet::new();
    let mut globs = Vec::new();
    for supplier in sweep.suppliers(id).iter().map(|&supplier| sweep.task(supplier)) {
        for output in supplier.outputs.iter().map(|output| output.under(&supplier.base)) {
            if output.is_glob { globs.push(output) } else { _ = plain.insert(PathBuf::from(output.path)) }
        }
    }
    names.retain(|name| {
        let path = FileRef::literal(name).under(&task.base).path;
        !std::path::Path::new(&path).ancestors().any(|holder| plain.contains(holder))
            && !globs.iter().any(|glob| glob.covers(&path))
    });
    names
}
