//! `<tasks>`, `<sweep>` and `<task>`.
//!
//! Each `<task>` is read into a [`TaskForm`] (start there), whose attributes have holes for parameters. An `array` is
//! a form with the values of those parameters, and the [`TaskSet`] is all of a sweep's arrays. `expansion` fills in
//! every task once to check it. After that, a task is made again whenever it is asked for. Costs are learned from a
//! task's parameters or, if it is `listed` on its own, its arguments, and from its `input_sizes`. A file of `commands`
//! gives a form for each line. `walk` goes through the elements, with each round of a `repeat`, and through the XML that
//! tasks have `generated`.

pub(crate) mod array;
mod checkpoint;
mod commands;
pub(crate) mod expansion;
pub(crate) mod fields;
mod folder;
pub(crate) mod form;
pub(crate) mod generated;
mod input_sizes;
mod listed;
mod program;
pub(crate) mod repeat;
mod shell;
mod split;
mod usage;
mod walk;

use std::collections::BTreeSet;

use array::TaskArray;
use form::TaskForm;
use generated::Expansion;
use gleaner_model::{Task, TaskId};
pub use program::Program;
pub(crate) use program::SCRIPT_EXTENSIONS;
use repeat::Repeat;
pub use shell::command_line_of;
use walk::TaskWalk;

use crate::files::names::ExistingNames;
use crate::quantity;
use crate::source::Document;
use crate::xml::reader::Reader;

/// All of a sweep's tasks. A `TaskId` is an index that runs on from one array to the next.
#[derive(Debug)]
pub(crate) struct TaskSet {
    arrays: Vec<TaskArray>,
    repeats: Vec<Repeat>,
    pending_expansions: Vec<Expansion>,
    existing_names: ExistingNames,
    max_fails: Option<u32>,
}

impl TaskSet {
    pub(crate) fn read(documents: &[Document], reader: &mut Reader) -> Self {
        let mut walk = TaskWalk::default();
        for document in documents {
            walk.read_document(document, None, reader);
        }
        Self::leave_out_known(&mut walk.arrays);
        walk.read_expansions(reader);
        let TaskWalk { arrays, repeats, pending_expansions, .. } = walk;
        let mut max_fails = None;
        for section in documents.iter().flat_map(|document| document.root.children_named("tasks")) {
            max_fails = reader.optional(&[section], "max-fails", quantity::max_fails).or(max_fails);
        }
        Self { arrays, repeats, pending_expansions, existing_names: ExistingNames::default(), max_fails }
    }

    /// Leaves out those of the tasks added to a live sweep that it has already, so that each runs once.
    fn leave_out_known(arrays: &mut [TaskArray]) {
        let added = arrays.iter().filter(|array| array.addition().is_some());
        let families = BTreeSet::from_iter(added.map(|array| array.form().family()));
        if families.is_empty() {
            return;
        }
        // A command that one submission gives twice is meant to run twice, so only earlier submissions count.
        let mut earlier = BTreeSet::new();
        let mut first = 0;
        for submission in arrays.chunk_by_mut(|one, next| one.addition() == next.addition()) {
            let mut own = Vec::new();
            for array in submission {
                if families.contains(&array.form().family()) {
                    let mut points = Vec::new();
                    for (point, index) in (0..).zip(array.indexes()) {
                        let identity = array.task(index).identity();
                        if !earlier.contains(&identity) {
                            own.push(identity);
                            points.push(point);
                        }
                    }
                    array.keep_only(points);
                }
                array.start_at(first);
                first = array.indexes().end;
            }
            earlier.extend(own);
        }
    }

    pub(crate) fn task(&self, id: TaskId) -> Task {
        self.task_within(id, None)
    }

    /// The task, with those `bounds` in place of its own if it divides a range.
    pub(crate) fn task_within(&self, id: TaskId, bounds: Option<(i64, i64)>) -> Task {
        let mut task = self.array(id).task_within(id.index(), bounds);
        self.existing_names.apply_to(&mut task);
        task
    }

    /// The array that holds the task.
    pub(crate) fn array(&self, id: TaskId) -> &TaskArray {
        &self.arrays[self.array_index(id)]
    }

    pub(crate) fn array_index(&self, id: TaskId) -> usize {
        self.arrays.partition_point(|array| array.indexes().end <= id.index())
    }

    pub(crate) fn form(&self, id: TaskId) -> &TaskForm {
        self.array(id).form()
    }

    /// The last that a `<tasks>` gives.
    pub(crate) fn max_fails(&self) -> Option<u32> {
        self.max_fails
    }

    pub(crate) fn arrays(&self) -> &[TaskArray] {
        &self.arrays
    }

    pub(crate) fn repeats(&self) -> &[Repeat] {
        &self.repeats
    }

    /// The tasks of all known rounds of the repeat at that index.
    pub(crate) fn tasks_of_repeat(&self, repeat: usize) -> impl Iterator<Item = TaskId> {
        self.arrays[self.repeats[repeat].arrays.clone()].iter().flat_map(TaskArray::indexes).map(TaskId::new)
    }

    pub(crate) fn pending_expansions(&self) -> &[Expansion] {
        &self.pending_expansions
    }

    /// Whether some tasks depend on results to exist, or to run.
    pub(crate) fn may_grow(&self) -> bool {
        let has_part = |form: &TaskForm| form.condition().is_some() || form.expands().is_some();
        self.arrays.iter().any(|array| array.lineage().is_grown || has_part(array.form()))
    }

    pub(crate) fn forms(&self) -> impl Iterator<Item = &TaskForm> {
        self.arrays.iter().map(TaskArray::form)
    }

    fn set_existing_names(&mut self, names: ExistingNames) {
        self.existing_names = names;
    }
}
