//! The pending parts that will add tasks, what each waits for, and which known tasks may depend on their tasks.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{FileRef, Graph, Task, TaskId};

use super::late_sources::{Feeds, may_feed};
use super::lineage::{Origin, Round};
use super::ordering::expanders_from;
use super::part::{PendingPart, Question};
use super::shape::{Reach, Shape};
use crate::dependencies::Wants;
use crate::sweep::Description;
use crate::tasks::array::TaskArray;
use crate::tasks::generated::Expansion;

/// What holds a part, which therefore is not over until the part is.
struct Holders {
    round: Option<Round>,
    /// The task that expands to the part, or to its tasks.
    expander: Option<TaskId>,
}

pub(super) struct PendingParts<'a> {
    sweep: &'a Description,
    graph: &'a Graph,
    pub(super) parts: Vec<PendingPart>,
    holders: Vec<Holders>,
    pub(super) by_origin: BTreeMap<Origin, usize>,
    /// The arrays that have no tasks, each with its stand-in.
    pub(super) stand_ins: Vec<(&'a TaskArray, Task)>,
    /// The known tasks that may need tasks which are not, each with the parts that those would come from.
    pub(super) dependants: BTreeMap<TaskId, BTreeSet<usize>>,
}

impl<'a> PendingParts<'a> {
    pub(super) fn of(sweep: &'a Description, feeds: &Feeds, wants: &Wants, graph: &'a Graph) -> Self {
        let empty = sweep.tasks.arrays().iter().filter(|array| array.lineage().has_no_tasks());
        let mut pending = Self {
            sweep,
            graph,
            parts: Vec::new(),
            holders: Vec::new(),
            by_origin: BTreeMap::new(),
            stand_ins: empty.map(|array| (array, array.stand_in())).collect(),
            dependants: BTreeMap::new(),
        };
        pending.list(feeds);
        pending.wait_for_inner_parts();
        pending.wait_for_unknown_writers();
        pending.find_dependants(wants);
        pending
    }

    fn add(&mut self, part: PendingPart, holders: Holders) -> usize {
        self.parts.push(part);
        self.holders.push(holders);
        self.parts.len() - 1
    }

    fn list(&mut self, feeds: &Feeds) {
        let Description { value_sources, tasks, .. } = self.sweep;
        for (index, source) in value_sources.iter().enumerate() {
            let Some((key, question)) = source.pending() else { continue };
            let writers = feeds.get(&index).into_iter().flatten().copied().collect();
            let holders = Holders { round: source.round(), expander: source.expander() };
            let added = self.add(PendingPart::of(key, source.position(), question.clone(), writers), holders);
            self.by_origin.insert(Origin::Source(index), added);
        }
        for (index, repeat) in tasks.repeats().iter().enumerate().filter(|(_, repeat)| !repeat.is_over) {
            let question = Question::NextRound {
                round: repeat.rounds,
                most: repeat.most,
                has_until: repeat.until.is_some(),
                until: None,
                sides: repeat.sides.clone(),
            };
            let last = tasks.arrays()[repeat.last_round.clone()].iter().flat_map(TaskArray::indexes);
            let pending = PendingPart::of(&repeat.key, &repeat.position, question, last.map(TaskId::new).collect());
            let added = self.add(pending, Holders { round: None, expander: repeat.expander });
            self.by_origin.insert(Origin::Repeat(index), added);
        }
        for Expansion { key, task, file, .. } in tasks.pending_expansions() {
            let question = Question::Expansion(*task, file.clone());
            let pending = PendingPart::of(key, tasks.form(*task).position(), question, vec![*task]);
            self.add(pending, Holders { round: None, expander: Some(*task) });
        }
    }

    /// A round is over only with the parts in it, and a task only with all that it expands to.
    fn wait_for_inner_parts(&mut self) {
        let tasks = &self.sweep.tasks;
        let mut inside = BTreeMap::<TaskId, Vec<usize>>::new();
        for (index, holders) in self.holders.iter().enumerate() {
            for expander in expanders_from(holders.expander, tasks) {
                inside.entry(expander).or_default().push(index);
            }
            if let Some(&outer) = holders.round.and_then(|round| self.by_origin.get(&Origin::Repeat(round.repeat))) {
                self.parts[outer].awaited_parts.push(index);
            }
        }
        let mut offspring = BTreeMap::<TaskId, Vec<TaskId>>::new();
        for array in tasks.arrays() {
            for expander in expanders_from(array.lineage().expander, tasks) {
                offspring.entry(expander).or_default().extend(array.indexes().map(TaskId::new));
            }
        }
        for (part, holders) in self.parts.iter_mut().zip(&self.holders) {
            let own = BTreeSet::from_iter(expanders_from(holders.expander, tasks));
            let others = Vec::from_iter(part.awaited.iter().copied().filter(|task| !own.contains(task)));
            part.awaited_parts.extend(others.iter().filter_map(|task| inside.get(task)).flatten());
            part.awaited.extend(others.iter().filter_map(|task| offspring.get(task)).flatten());
        }
        let mut passed = BTreeSet::new();
        for (expander, parts) in &inside {
            for &gate in self.graph.held_by(*expander) {
                let is_outside = |task: &&TaskId| expanders_from(Some(**task), tasks).all(|own| own != *expander);
                let later = &self.graph.gate(gate).later;
                // One part is enough to defer the many that wait for a group of such tasks.
                if passed.insert(gate) || later.len() == 1 {
                    for &task in later.iter().filter(is_outside) {
                        self.dependants.entry(task).or_default().extend(parts.first());
                    }
                }
            }
        }
    }

    fn parts_of(&self, array: &TaskArray) -> Vec<usize> {
        array.lineage().unknown_until.iter().filter_map(|origin| self.by_origin.get(origin).copied()).collect()
    }

    fn wait_for_unknown_writers(&mut self) {
        for (index, source) in self.sweep.value_sources.iter().enumerate() {
            let Some(&own) = self.by_origin.get(&Origin::Source(index)) else { continue };
            let writers = self.stand_ins.iter().filter(|(array, task)| may_feed(array, task, (index, source)));
            for other in BTreeSet::from_iter(writers.flat_map(|(array, _)| self.parts_of(array))) {
                if !self.upstream_of(other).1.contains(&own) {
                    self.parts[own].awaited_parts.push(other);
                }
            }
        }
    }

    fn find_dependants(&mut self, wants: &Wants) {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (file, tasks) in &wants.files {
            let shape = Shape::of_file(file);
            files.entry(shape.fixed_start().to_owned()).or_default().push((shape, tasks));
        }
        for index in 0..self.stand_ins.len() {
            let (array, stand_in) = &self.stand_ins[index];
            let mut readers = BTreeSet::<TaskId>::new();
            for output in stand_in.outputs.iter().map(|output| Shape::of_file(&output.under(&stand_in.base))) {
                let start = output.fixed_start();
                let shorter = (0..start.len()).filter_map(|length| files.get(start.get(..length)?));
                let longer = files.range(start.to_owned()..).take_while(|(path, _)| path.starts_with(start));
                let near = shorter.chain(longer.map(|(_, near)| near)).flatten();
                readers.extend(near.filter(|(file, _)| file.may_meet(&output, Reach::Wide)).flat_map(|it| it.1));
            }
            for (name, wanted) in &wants.names {
                if may_be_called(stand_in, name, wanted.is_an_id) {
                    readers.extend(&wanted.tasks);
                }
            }
            for part in self.parts_of(array).into_iter().filter(|_| !readers.is_empty()) {
                // A likeness of shapes must not make a part wait for itself.
                let (earlier, _) = self.upstream_of(part);
                for &reader in readers.difference(&earlier) {
                    self.dependants.entry(reader).or_default().insert(part);
                }
            }
        }
    }

    /// The tasks and the parts that a part waits for, directly or not, with the part itself.
    fn upstream_of(&self, part: usize) -> (BTreeSet<TaskId>, BTreeSet<usize>) {
        let mut tasks = BTreeSet::new();
        let mut parts = BTreeSet::new();
        let mut gates = BTreeSet::new();
        let mut next_parts = vec![part];
        let mut next_tasks = Vec::<TaskId>::new();
        while !next_parts.is_empty() || !next_tasks.is_empty() {
            if let Some(part) = next_parts.pop().filter(|&part| parts.insert(part)) {
                next_parts.extend(&self.parts[part].awaited_parts);
                next_tasks.extend(&self.parts[part].awaited);
            }
            if let Some(task) = next_tasks.pop().filter(|&task| tasks.insert(task)) {
                next_parts.extend(self.dependants.get(&task).into_iter().flatten());
                let new_gates = self.graph.awaited_by(task).iter().filter(|&&gate| gates.insert(gate));
                next_tasks.extend(new_gates.flat_map(|&gate| &self.graph.gate(gate).earlier));
            }
        }
        (tasks, parts)
    }

    /// The arrays without tasks that would have written the file, which is named by its absolute path.
    pub(super) fn would_write(&self, file: &FileRef, reach: Reach) -> impl Iterator<Item = &'a TaskArray> {
        let file = Shape::of_file(file);
        let writes = move |task: &Task| {
            task.outputs.iter().any(|output| Shape::of_file(&output.under(&task.base)).may_meet(&file, reach))
        };
        self.stand_ins.iter().filter(move |(_, task)| writes(task)).map(|&(array, _)| array)
    }
}

/// Whether `after` may mean the stand-in's tasks by that name. An id is only one task's, so that `is_taken` matters.
pub(super) fn may_be_called(stand_in: &Task, name: &str, is_taken: bool) -> bool {
    let mut own = stand_in.groups.iter().chain((stand_in.is_named && !is_taken).then_some(&stand_in.name));
    own.any(|own| Shape::of_name(own).may_equal(&Shape::of_name(name), Reach::Wide))
}
