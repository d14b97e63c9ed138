//! Telling which globs, tables and files of lines are *late*: written by tasks of the sweep that do not depend on them.
//!
//! That shows only once the sweep has been read, so it is then read again with those sources left pending.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Graph, Task, TaskFolder, TaskId};

use super::lineage::Origin;
use super::shape::{Reach, Shape};
use crate::Problems;
use crate::dependencies::DependencyBuilder;
use crate::params::value_source::{Feed, ValueSource};
use crate::source::{RecordedLookups, Rules};
use crate::sweep::Description;
use crate::tasks::array::TaskArray;

/// The tasks that write each source, by its index.
pub(crate) type Feeds = BTreeMap<usize, Feed>;

/// Nothing says which files such a task writes, so only `after` can tell that a source comes from it.
fn may_write_anything(array: &TaskArray) -> bool {
    array.form().expands().is_some() || array.form().folder() != TaskFolder::Own
}

/// The tasks whose outputs reach each source, and those that its `<sweep>` is `after` and that may write anything.
pub(crate) fn feeds(sweep: &Description, dependencies: &DependencyBuilder, lookups: &mut RecordedLookups) -> Feeds {
    let mut feeds = dependencies.feeds(lookups);
    for (index, source) in sweep.value_sources.iter().enumerate() {
        let named =
            source.after().iter().flat_map(|name| dependencies.named_from(name, source.round(), &sweep.tasks).0);
        let is_writer = |task: &TaskId| {
            let array = sweep.tasks.array(*task);
            may_write_anything(array) && !array.lineage().sources.contains(&index)
        };
        let writers = Vec::from_iter(named.filter(is_writer));
        if !writers.is_empty() {
            feeds.entry(index).or_default().extend(writers);
        }
    }
    feeds
}

/// Whether the tasks that this `stand_in` of the array stands for may write the source.
pub(super) fn may_feed(array: &TaskArray, stand_in: &Task, (index, source): (usize, &ValueSource)) -> bool {
    let lineage = array.lineage();
    let is_in_later_round = |origin: &Origin| source.round().is_some_and(|it| *origin == Origin::Repeat(it.repeat));
    if lineage.is_void || lineage.sources.contains(&index) || lineage.unknown_until.iter().any(is_in_later_round) {
        return false;
    }
    let file = Shape::of_file(source.file());
    let mut outputs = stand_in.outputs.iter().map(|output| Shape::of_file(&output.under(&stand_in.base)));
    let is_named = |name: &String| {
        let mut own = stand_in.groups.iter().chain(stand_in.is_named.then_some(&stand_in.name));
        own.any(|own| Shape::of_name(own).may_equal(&Shape::of_name(name), Reach::Wide))
    };
    outputs.any(|output| output.may_meet(&file, Reach::Narrow))
        || may_write_anything(array) && source.after().iter().any(is_named)
}

/// The sources that have turned out to be late, by their indexes. One that its own tasks lead to is refused.
pub(crate) fn newly_late(
    sweep: &Description,
    feeds: &Feeds,
    graph: &Graph,
    rules: Rules,
    problems: &mut Problems,
) -> Vec<usize> {
    let unknown = sweep.tasks.arrays().iter().filter(|array| !array.lineage().unknown_until.is_empty());
    let stand_ins = Vec::from_iter(unknown.map(|array| (array, array.stand_in())));
    let mut late = Vec::new();
    for (index, source) in sweep.value_sources.iter().enumerate() {
        let unknown_writers =
            stand_ins.iter().filter(|(array, it)| !source.is_late() && may_feed(array, it, (index, source)));
        let unknown_writers = Vec::from_iter(unknown_writers.map(|(array, _)| array));
        let feed = feeds.get(&index);
        if feed.is_none() && unknown_writers.is_empty() {
            continue;
        }
        // The tasks of a late source wait for its writers, so a cycle through other tasks is reported as any other.
        let users = sweep.tasks.arrays().iter().filter(|array| array.lineage().sources.contains(&index));
        let users = users.flat_map(TaskArray::indexes).map(TaskId::new).collect();
        let dependants = if source.is_late() { users } else { with_later(users, graph) };
        let is_dependent = |feed: &Feed| feed.iter().any(|writer| dependants.contains(writer));
        let comes_from_dependants = |origin: &Origin| match *origin {
            Origin::Source(other) => feeds.get(&other).is_some_and(is_dependent),
            Origin::Repeat(repeat) => sweep.tasks.tasks_of_repeat(repeat).any(|task| dependants.contains(&task)),
        };
        let may_be_late = source.may_be_late() && rules.are_extended();
        match feed {
            Some(feed) if is_dependent(feed) || !may_be_late => {
                source.refuse(feed, &dependants, &sweep.tasks, problems)
            }
            _ if source.is_late() || !may_be_late => {}
            Some(_) => late.push(index),
            None if unknown_writers.iter().all(|it| it.lineage().unknown_until.iter().any(comes_from_dependants)) => {}
            None => late.push(index),
        }
    }
    late
}

/// The tasks, and all that wait for them.
fn with_later(mut tasks: BTreeSet<TaskId>, graph: &Graph) -> BTreeSet<TaskId> {
    let mut passed = BTreeSet::new();
    let mut next = Vec::from_iter(tasks.iter().copied());
    while let Some(task) = next.pop() {
        for &gate in graph.held_by(task).iter().filter(|&&gate| passed.insert(gate)) {
            next.extend(graph.gate(gate).later.iter().filter(|&&later| tasks.insert(later)));
        }
    }
    tasks
}
