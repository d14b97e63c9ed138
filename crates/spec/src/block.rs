//! `<tasks>` and `<sweep>`: runs of tasks that are kept as a form and its axes, never as a list.

use std::sync::Arc;

use gleaner_model::{Grid, Task};

use super::Document;
use super::axis::{Axis, Column};
use super::reader::{Reader, Scope};
use super::task_form::TaskForm;

pub(super) const MOST_TASKS: u64 = 20_000_000;

/// One task for each point in the cross product of the axes. The last axis changes fastest.
#[derive(Debug)]
pub(super) struct Block {
    pub(super) first: usize,
    pub(super) len: usize,
    axes: Vec<Arc<Axis>>,
    pub(super) form: TaskForm,
    pub(super) is_foreign: bool,
    /// Which of the commands gave it, if that added to a live sweep.
    pub(super) addition: Option<usize>,
    /// The points that it has tasks for, unless that is all of them.
    points: Option<Vec<u32>>,
    pub(super) unused_columns: Vec<String>,
}

impl Block {
    pub(super) fn keep_only(&mut self, points: Vec<u32>) {
        if points.len() < self.len {
            (self.len, self.points) = (points.len(), Some(points));
        }
    }

    /// The point in the cross product of the task at this position in the sweep.
    pub(super) fn point(&self, position: usize) -> u64 {
        let index = position - self.first;
        self.points.as_ref().map_or(index as u64, |points| points[index].into())
    }

    /// How many points the cross product has.
    fn size(&self) -> u64 {
        if self.points.is_some() { self.axes.iter().map(|axis| axis.len()).product() } else { self.len as u64 }
    }

    /// The parameters' values for the task at this position in the sweep.
    pub(super) fn values(&self, position: usize) -> Vec<String> {
        let mut stride = self.size();
        let mut values = Vec::new();
        for axis in &self.axes {
            stride /= axis.len();
            let index = self.point(position) / stride % axis.len();
            values.extend(axis.columns.iter().map(|column| column.value(index)));
        }
        values
    }

    /// Gives for each point of the grid the first whose task is the same to the checks and to a scheduler.
    pub(super) fn first_alike(&self) -> impl Fn(u64) -> u64 {
        let (mut stride, mut param, mut heeded) = (self.size(), 0, Vec::new());
        for axis in self.axes.iter().filter(|_| self.len > 0) {
            stride /= axis.len();
            let params = param..param + axis.columns.len();
            param = params.end;
            heeded.extend(params.into_iter().any(|param| self.form.heeds(param)).then_some((stride, axis.len())));
        }
        let stands_alone = self.form.has_links() || self.points.is_some();
        move |point| match stands_alone {
            true => point,
            false => heeded.iter().map(|(stride, length)| point / stride % length * stride).sum(),
        }
    }

    pub(super) fn may_repeat_values(&self) -> bool {
        self.axes.iter().any(|axis| axis.columns.iter().all(Column::has_repeats))
    }

    /// `None` if it has no parameters, or no tasks.
    pub(super) fn grid(&self) -> Option<Arc<Grid>> {
        let mut stride = Some(self.size()).filter(|&len| len > 0 && !self.axes.is_empty())?;
        let mut parameters = Vec::new();
        for axis in &self.axes {
            stride /= axis.len();
            parameters.extend(axis.columns.iter().map(|column| column.parameter(stride as u32)));
        }
        Some(Arc::new(Grid(parameters)))
    }
}

pub(super) fn read(documents: &[Document], reader: &mut Reader) -> Vec<Block> {
    let mut blocks = Vec::new();
    for document in documents {
        for tasks in document.root.children_named("tasks") {
            read_group(&[tasks], Vec::new(), document, &mut blocks, reader);
        }
    }
    blocks
}

fn read_group(
    scope: &Scope,
    mut axes: Vec<Arc<Axis>>,
    document: &Document,
    blocks: &mut Vec<Block>,
    reader: &mut Reader,
) {
    let (group, base) = (scope[0], &document.base);
    if group.name == "sweep" {
        axes.extend(group.children.iter().filter_map(|child| Axis::read(child, group, base, reader)).map(Arc::new));
        if !group.children.iter().any(|child| child.name == "task" || child.name == "sweep") {
            reader
                .problems
                .errors
                .add(group.place.problem("<sweep> has no <task>").suggest("put the <task> inside it"));
        }
    }
    let params = names(&axes, reader);
    for child in &group.children {
        let inner = [&[child], scope].concat();
        if child.name == "sweep" {
            read_group(&inner, axes.clone(), document, blocks, reader);
        } else if child.name == "task" {
            let form = TaskForm::read(&inner, params.clone(), base, reader);
            let first = blocks.last().map_or(0, |last| last.first + last.len);
            let mut len = axes.iter().fold(1, |len: u64, axis| len.saturating_mul(axis.len()));
            if len > MOST_TASKS - first as u64 {
                let problem = child.place.problem(format!("this makes more than {MOST_TASKS} tasks"));
                reader.problems.errors.add(problem.suggest("check the ranges, or let each task do several values"));
                len = 0;
            }
            blocks.push(Block {
                first,
                len: len as usize,
                axes: axes.clone(),
                form,
                is_foreign: document.is_foreign,
                addition: document.addition,
                points: None,
                unused_columns: super::columns::unused(&axes, &inner),
            });
        }
    }
}

fn names(axes: &[Arc<Axis>], reader: &mut Reader) -> Arc<[String]> {
    let columns: Vec<&Column> = axes.iter().flat_map(|axis| &axis.columns).collect();
    let variables: Vec<String> = columns.iter().map(|column| Task::variable_for(&column.name)).collect();
    for (index, column) in columns.iter().enumerate() {
        if let Some(earlier) = variables[..index].iter().position(|variable| *variable == variables[index]) {
            let Column { name, place, .. } = columns[earlier];
            let problem =
                column.place.problem(format!("the parameter `{}` repeats `{name}` from {place}", column.name));
            reader.problems.errors.add(problem.suggest("rename one"));
        }
    }
    columns.iter().map(|column| column.name.clone()).collect()
}
