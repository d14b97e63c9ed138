//! The dependencies that come from growth: tasks wait for those whose results have made them.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{GateId, Graph, TaskFolder, TaskId};

use super::late_sources::Feeds;
use super::lineage::Round;
use crate::sweep::Description;
use crate::tasks::TaskSet;

/// Adds those dependencies to the graph of `all`. In a project, a task also finds what the tasks that it waits for have
/// written, so there they are its `suppliers` too.
pub(crate) fn add_to(all: &mut Graph, suppliers: &mut Graph, sweep: &Description, feeds: &Feeds) {
    let tasks = &sweep.tasks;
    add_for(all, sweep, feeds, &|_| true);
    add_for(suppliers, sweep, feeds, &|task| tasks.form(task).folder() == TaskFolder::Project);
}

fn add_for(graph: &mut Graph, sweep: &Description, feeds: &Feeds, is_wanted: &dyn Fn(TaskId) -> bool) {
    let tasks = &sweep.tasks;
    let mut rounds = BTreeMap::<Round, Vec<TaskId>>::new();
    let mut of_sources = BTreeMap::<usize, Vec<TaskId>>::new();
    let mut after_rounds = BTreeMap::<Round, Vec<TaskId>>::new();
    let mut offspring = BTreeMap::<TaskId, Vec<TaskId>>::new();
    for array in tasks.arrays().iter().filter(|array| array.lineage().is_grown) {
        let lineage = array.lineage();
        let own = || array.indexes().map(TaskId::new);
        for &source in lineage.sources.iter().filter(|&&source| sweep.value_sources[source].is_late()) {
            of_sources.entry(source).or_default().extend(own());
        }
        if let Some(round) = lineage.round {
            rounds.entry(round).or_default().extend(own());
            after_rounds.entry(Round { number: round.number - 1, ..round }).or_default().extend(own());
        }
        if let Some(repeat) = lineage.follows {
            after_rounds.entry(Round { repeat, number: tasks.repeats()[repeat].rounds }).or_default().extend(own());
        }
        for expander in expanders_from(lineage.expander, tasks) {
            offspring.entry(expander).or_default().extend(own());
        }
    }
    let wait = |graph: &mut Graph, later: &[TaskId], earlier: Vec<TaskId>| {
        let mut later = later.iter().copied().filter(|&task| is_wanted(task)).peekable();
        if !earlier.is_empty() && later.peek().is_some() {
            let gate = graph.add_gate(earlier);
            later.for_each(|task| graph.wait_at(task, gate));
        }
    };
    for (source, users) in &of_sources {
        let is_user = |task: &TaskId| tasks.array(*task).lineage().sources.contains(source);
        let writers = feeds.get(source).into_iter().flatten();
        wait(graph, users, writers.copied().filter(|task| !is_user(task)).collect());
    }
    for (round, later) in &after_rounds {
        wait(graph, later, rounds.get(round).cloned().unwrap_or_default());
    }
    // Whatever waits for a task waits for the tasks that it expands to, unless it is one of them.
    let gates = BTreeSet::<GateId>::from_iter(offspring.keys().flat_map(|&task| graph.held_by(task)).copied());
    for gate in gates {
        let gate = graph.gate(gate);
        let earlier =
            BTreeSet::from_iter(gate.earlier.iter().filter_map(|task| offspring.get(task)).flatten().copied());
        let later = Vec::from_iter(gate.later.iter().copied().filter(|task| !earlier.contains(task)));
        wait(graph, &later, earlier.into_iter().collect());
    }
    for (&expander, own) in &offspring {
        wait(graph, own, vec![expander]);
    }
}

/// The task, the one that has expanded to it, and so on.
pub(super) fn expanders_from(task: Option<TaskId>, tasks: &TaskSet) -> impl Iterator<Item = TaskId> {
    std::iter::successors(task, |&task| tasks.array(task).lineage().expander)
}
