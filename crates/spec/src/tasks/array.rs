//! The tasks that one `<task>` stands for. They are kept as a form and its axes, never as a list.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use gleaner_model::{Grid, Parameter, Task, Values};

use super::form::{self, TaskForm};
use super::input_sizes::{InputSizes, SizeColumn};
use super::{split, usage};
use crate::Problems;
use crate::growth::lineage::Lineage;
use crate::growth::shape::ANY_NAME;
use crate::params::{self, Axis, Column, Param, gather};
use crate::source::Document;
use crate::xml::Element;
use crate::xml::placeholder::mentions;
use crate::xml::reader::{Reader, Scope, find};

const MOST_TASKS: u64 = 20_000_000;
/// With more different sets of inputs than this, their sizes are not looked up.
const MOST_SIZES: u64 = 100_000;
/// An array with more tasks than this has enough of its own to learn their cost from.
const MOST_LISTED: usize = 1000;

/// One task for each point in the cross product of the axes. The last axis changes fastest.
///
/// A task's *index* counts from the start of the sweep, and its *point* from the start of the cross product.
#[derive(Debug)]
pub(crate) struct TaskArray {
    /// The index of the array's first task.
    first: usize,
    len: usize,
    axes: Vec<Arc<Axis>>,
    form: TaskForm,
    /// As in [`Document`].
    is_foreign: bool,
    addition: Option<usize>,
    /// The points that the array has tasks for, unless that is all of them.
    points: Option<Vec<u32>>,
    unused_columns: Vec<String>,
    /// The unused columns that give the cost. They say nothing more about it, and would give a hidden one away.
    cost_columns: Vec<String>,
    lineage: Arc<Lineage>,
    /// The element's index among its siblings.
    step: usize,
    numbers: Numbers,
}

/// How an array's tasks are numbered in the names that are made up for them. No number changes as the sweep grows.
#[derive(Debug)]
pub(super) enum Numbers {
    /// They go on from the tasks before, less so many of those that depend on findings.
    Running { grown_before: usize },
    /// They count from 1, after this prefix.
    Grown(String),
}

/// What follows the `#` in a name.
pub(super) struct TaskNumber<'a>(&'a str, usize);

impl fmt::Display for TaskNumber<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.0, self.1)
    }
}

/// What the elements round a `<task>` give to it.
pub(super) struct ArraySite<'a> {
    pub(super) document: &'a Document,
    /// The `<env>` elements that apply, outermost first.
    pub(super) envs: Vec<&'a Element>,
    pub(super) axes: &'a [Arc<Axis>],
    pub(super) params: &'a Arc<[Param]>,
    pub(super) lineage: Arc<Lineage>,
    pub(super) step: usize,
    pub(super) numbers: Numbers,
    pub(super) line_name: Option<String>,
    /// The index that the first task gets.
    pub(super) first: usize,
}

impl TaskArray {
    /// Reads the `<task>` that `scope` begins with.
    pub(super) fn read(scope: &Scope, site: ArraySite, reader: &mut Reader) -> Self {
        let ArraySite { document, envs, lineage, step, numbers, line_name, first, .. } = site;
        let may_gather = !site.axes.is_empty() && reader.lookups.rules().are_extended();
        let gathered =
            may_gather.then(|| gather::axes_for(&usage::texts(scope, &envs), site.axes, &mut reader.problems));
        let (mut params, mut axes) = match gathered.flatten() {
            Some(axes) => (params::of_axes(&axes), axes),
            None => (site.params.clone(), site.axes.to_vec()),
        };
        if let Some(bounds) = split::bounds_axis(scope) {
            axes.push(bounds);
            params = params::of_axes(&axes);
            params::check_names(&params, &mut reader.problems);
        }
        let form = TaskForm::read(scope, &envs, params, &document.base, line_name, reader);
        let mut len = axes.iter().fold(1, |len: u64, axis| len.saturating_mul(axis.len()));
        if len > MOST_TASKS - first as u64 {
            let sizes = Vec::from_iter(
                axes.iter().filter_map(|axis| Some(format!("`{}` has {}", axis.columns().first()?.name(), axis.len()))),
            );
            let problem =
                scope[0].position.problem(format!("this makes more than {MOST_TASKS} tasks: {}", sizes.join(", ")));
            reader.problems.error(problem.suggest("use fewer values, or let each task do several"));
            len = 0;
        }
        let unused_columns = unused_columns(&axes, scope, &envs);
        let cost = find(scope, "cost").map_or("", |attribute| attribute.value.as_str());
        Self {
            first,
            len: if lineage.has_no_tasks() { 0 } else { len as usize },
            axes,
            form,
            is_foreign: document.is_foreign,
            addition: document.addition,
            points: None,
            cost_columns: unused_columns.iter().filter(|name| mentions(cost, name)).cloned().collect(),
            unused_columns,
            lineage,
            step,
            numbers,
        }
    }

    pub(crate) fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    /// Whether the array is small, and its like comes again in each round or from each task that expands.
    pub(super) fn is_one_of_many(&self) -> bool {
        let Lineage { round, follows, expander, .. } = *self.lineage;
        (round.is_some() || follows.is_some() || expander.is_some()) && self.len <= MOST_LISTED
    }

    pub(super) fn number(&self, index: usize) -> TaskNumber<'_> {
        match &self.numbers {
            Numbers::Running { grown_before } => TaskNumber("", index - grown_before + 1),
            Numbers::Grown(prefix) => TaskNumber(prefix, self.point(index) as usize + 1),
        }
    }

    /// What names the array in every version of a growing sweep, as its index does not.
    pub(crate) fn key(&self) -> String {
        format!("{}/{}", self.lineage.key, self.step)
    }

    /// The key among the sweep's findings of that `attribute` of the task at this index.
    pub(crate) fn key_of(&self, index: usize, attribute: &str) -> String {
        format!("{}/{attribute} {}", self.key(), self.point(index))
    }

    /// What all of the array's tasks are like, with a mark wherever they differ or are not known.
    pub(crate) fn stand_in(&self) -> Task {
        self.form.fill(ANY_NAME, &self.stand_in_values(), &mut Problems::default())
    }

    /// The same with a mark for every parameter.
    pub(crate) fn for_any_values(&self) -> Task {
        let shapes = self.axes.iter().flat_map(|axis| axis.columns()).map(|column| column.shape());
        self.form.fill(ANY_NAME, &Vec::from_iter(shapes), &mut Problems::default())
    }

    pub(crate) fn stand_in_values(&self) -> Vec<String> {
        self.axes.iter().flat_map(|axis| axis.columns()).map(|column| column.stand_in()).collect()
    }

    pub(crate) fn indexes(&self) -> Range<usize> {
        self.first..self.first + self.len
    }

    pub(crate) fn form(&self) -> &TaskForm {
        &self.form
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.is_foreign
    }

    pub(super) fn addition(&self) -> Option<usize> {
        self.addition
    }

    pub(crate) fn unused_columns(&self) -> &[String] {
        &self.unused_columns
    }

    pub(crate) fn bounds_a_range(&self, name: &str) -> bool {
        self.axes.iter().flat_map(|axis| axis.columns()).any(|column| column.name() == name && column.bounds_a_range())
    }

    pub(super) fn start_at(&mut self, first: usize) {
        self.first = first;
    }

    pub(super) fn keep_only(&mut self, points: Vec<u32>) {
        if points.len() < self.len {
            self.len = points.len();
            self.points = Some(points);
        }
    }

    /// The task at this index. Its problems are dropped, as expansion fills in every task once and reports them.
    pub(crate) fn task(&self, index: usize) -> Task {
        self.task_within(index, None)
    }

    /// The same, with those `bounds` in place of its own if it divides a range.
    pub(super) fn task_within(&self, index: usize, bounds: Option<(i64, i64)>) -> Task {
        let values = self.values(index);
        let within = bounds.map(|_| self.form.with_bounds(&values, bounds));
        self.form.fill(self.number(index), within.as_deref().unwrap_or(&values), &mut Problems::default())
    }

    /// The point of the task at this index.
    pub(super) fn point(&self, index: usize) -> u64 {
        let offset = index - self.first;
        self.points.as_ref().map_or(offset as u64, |points| points[offset].into())
    }

    /// Each axis, with the number of neighbouring points that share one of its values. An empty array has none.
    fn strides(&self) -> impl Iterator<Item = (&Axis, u64)> {
        let mut stride = match self.points {
            Some(_) => self.axes.iter().map(|axis| axis.len()).product(),
            None => self.len as u64,
        };
        let axes = if stride == 0 { &[] } else { self.axes.as_slice() };
        axes.iter().map(move |axis| {
            stride /= axis.len();
            (&**axis, stride)
        })
    }

    /// The parameters' values for the task at this index.
    pub(crate) fn values(&self, index: usize) -> Vec<String> {
        self.values_at(self.point(index))
    }

    fn values_at(&self, point: u64) -> Vec<String> {
        let mut values = Vec::new();
        for (axis, stride) in self.strides() {
            let row = point / stride % axis.len();
            values.extend(axis.columns().iter().map(|column| column.value(row)));
        }
        if self.form.is_split() { self.form.with_bounds(&values, None).into_owned() } else { values }
    }

    /// A function from a task's index to that of the first task which is the same to the checks and to a scheduler.
    /// Only that one has to be filled in, which is what makes a sweep of millions of tasks quick to read.
    pub(super) fn first_alike(&self) -> impl Fn(usize) -> usize {
        // The stride and the length of each axis that has a parameter which matters.
        let mut relevant = Vec::new();
        let mut first_param = 0;
        for (axis, stride) in self.strides() {
            let mut params = first_param..first_param + axis.columns().len();
            first_param = params.end;
            if params.any(|param| self.form.is_relevant(param)) {
                relevant.push((stride as usize, axis.len() as usize));
            }
        }
        let is_each_unique = self.form.may_have_dependencies() || self.points.is_some() || self.lineage.is_grown;
        move |index| {
            if is_each_unique {
                return index;
            }
            let point = index - self.first;
            self.first + relevant.iter().map(|(stride, length)| point / stride % length * stride).sum::<usize>()
        }
    }

    /// The tasks, with `number` in place of each parameter that has only numbers. Most that are then alike come once.
    pub(crate) fn tasks_with_numbers_as(&self, number: &str) -> impl Iterator<Item = Task> {
        let mut is_numeric = Vec::new();
        // The stride and the length of each axis that has nothing but numbers.
        let mut numeric_axes = Vec::new();
        for (axis, stride) in self.strides() {
            let has_only_numbers = |column: &Arc<Column>| {
                matches!(column.parameter(1).values, Values::Steps { .. })
                    || (0..axis.len()).all(|row| column.value(row).parse::<f64>().is_ok_and(f64::is_finite))
            };
            let columns = Vec::from_iter(axis.columns().iter().map(has_only_numbers));
            if self.points.is_none() && !columns.contains(&false) {
                numeric_axes.push((stride, axis.len()));
            }
            is_numeric.extend(columns);
        }
        let is_first = move |&index: &usize| {
            numeric_axes.iter().all(|&(stride, length)| (self.point(index) / stride).is_multiple_of(length))
        };
        self.indexes().filter(is_first).map(move |index| {
            let mut values = self.values(index);
            for (value, _) in values.iter_mut().zip(&is_numeric).filter(|&(_, &is_numeric)| is_numeric) {
                *value = number.into();
            }
            self.form.fill(index, &values, &mut Problems::default())
        })
    }

    /// Whether two of the tasks may have the same values for all their parameters.
    pub(crate) fn may_repeat_values(&self) -> bool {
        self.axes.iter().any(|axis| axis.columns().iter().all(|column| column.has_repeats()))
    }

    /// The parameters as cost prediction takes them. `None` if the array has no parameters, or its cross product no
    /// points.
    pub(super) fn grid(&self, sizes: &mut InputSizes) -> Option<Arc<Grid>> {
        let mut parameters = Vec::new();
        for (axis, stride) in self.strides() {
            let telling =
                axis.columns().iter().filter(|column| !self.cost_columns.iter().any(|it| it == column.name()));
            parameters.extend(telling.map(|column| column.parameter(stride as u32)));
        }
        if parameters.is_empty() {
            return None;
        }
        parameters.splice(..0, self.size_parameter(sizes));
        Some(Arc::new(Grid(parameters)))
    }

    /// The size of each task's inputs. Only the axes that choose files are gone through.
    fn size_parameter(&self, sizes: &mut InputSizes) -> Option<Parameter> {
        let mut files_at = |point: u64| {
            let task = self.form.fill(self.first, &self.values_at(point), &mut Problems::default());
            sizes.of(&task, task.argv.get(1..).filter(|_| !task.is_shell).unwrap_or_default())
        };
        let first = files_at(0);
        let mut chooses_files = |&(axis, stride): &(&Axis, u64)| {
            [axis.len() / 2, axis.len() - 1].into_iter().any(|row| files_at(row * stride) != first)
        };
        let axes = Vec::from_iter(self.strides().filter(|axis| chooses_files(axis)));
        let (outermost, outer_stride) = *axes.first()?;
        let (_, stride) = *axes.last()?;
        let count = Some(outermost.len() * outer_stride / stride).filter(|&count| count <= MOST_SIZES)?;
        let mut column = SizeColumn::default();
        for value in 0..count {
            column.push(files_at(value * stride));
        }
        column.into_parameter(stride as u32)
    }
}

/// The columns of tables that cannot change what the task gives, such as a sheet's notes.
fn unused_columns(axes: &[Arc<Axis>], scope: &Scope, envs: &[&Element]) -> Vec<String> {
    let columns = axes.iter().flat_map(|axis| axis.columns()).filter(|it| it.is_of_a_table() && !it.is_gathered());
    columns
        .map(|column| column.name())
        .filter(|name| !form::affects_result(name, scope, envs))
        .map(String::from)
        .collect()
}
