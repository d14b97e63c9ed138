//! The dimensions of a sweep: `<param>`, `<zip>`, `<table>`, `<match>` and `<sample>`. Start at [`read_axes`].
//!
//! `param`, `table`, `pattern` and `sample` read those elements into the `column`s of an [`Axis`]. `range` and
//! `value_list` parse values as they are typed, and `row_range` makes a range for each row. `gather` joins the rows
//! that one task stands for. `value_source` finds the tasks that write a parameter's files, and `late` reads
//! such a parameter.

mod column;
pub(crate) mod gather;
pub(crate) mod late;
mod param;
mod pattern;
mod range;
mod row_range;
pub(crate) mod sample;
mod table;
pub(crate) mod value_list;
pub(crate) mod value_source;

use std::sync::Arc;

pub(crate) use column::{Cell, Column, LIST_SEPARATOR};
use gleaner_model::Task;
use late::SweepSite;
pub(crate) use param::search;

use crate::xml::Element;
use crate::xml::placeholder::is_name_letter;
use crate::xml::reader::Reader;
use crate::{Problem, Problems};

/// Parameters that take their values in step. Its columns are equally long.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    columns: Vec<Arc<Column>>,
}

/// A parameter as one `<task>` has it.
#[derive(Clone, Debug)]
pub(crate) struct Param {
    column: Arc<Column>,
    /// The index of its axis among the task's.
    axis: usize,
}

impl Param {
    #[cfg(test)]
    pub(crate) fn example(name: &str) -> Self {
        let values = column::ColumnValues::List(Vec::new());
        Self { column: Column::new(name.into(), &crate::Position::whole("test"), values).into(), axis: 0 }
    }

    pub(crate) fn name(&self) -> &str {
        self.column.name()
    }

    pub(crate) fn axis(&self) -> usize {
        self.axis
    }

    /// Whether each task has a list of its values, with [`LIST_SEPARATOR`] between them.
    pub(crate) fn is_gathered(&self) -> bool {
        self.column.is_gathered()
    }

    /// Whether the two are the very same parameter, with the same rows.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.column, &other.column)
    }

    /// The value, if there is just one.
    pub(crate) fn only_value(&self) -> Option<String> {
        (self.column.len() == 1).then(|| self.column.value(0))
    }

    pub(crate) fn counts_as_empty(&self, value: &str) -> bool {
        self.column.counts_as_empty(value)
    }

    /// The first cell that holds the value, if the parameter is a table's column.
    pub(crate) fn cell(&self, value: &str) -> Option<Cell<'_>> {
        self.column.cell(value)
    }

    pub(crate) fn blank_among_files(&self) -> Option<Cell<'_>> {
        self.column.blank_among_files()
    }
}

/// The axes of the tasks in a `<sweep>`: the `outer` ones, and its own.
pub(crate) fn read_axes(site: &mut SweepSite, outer: Vec<Arc<Axis>>, reader: &mut Reader) -> Vec<Arc<Axis>> {
    let sweep = site.sweep;
    let mut axes = outer;
    // A range may take its ends from a table that stands after it.
    let (row_ranges, others): (Vec<_>, Vec<_>) = sweep.children.iter().partition(|child| row_range::is_one(child));
    axes.extend(others.into_iter().filter_map(|child| Axis::read(child, site, reader)).map(Arc::new));
    for element in row_ranges {
        row_range::join(element, &mut axes, reader);
    }
    axes
}

/// The axes with only their rows at that point of their cross product.
pub(crate) fn at_point(axes: &[Arc<Axis>], mut point: u64) -> Vec<Arc<Axis>> {
    let mut picked = Vec::new();
    for axis in axes.iter().rev() {
        let row = Arc::from([(point % axis.len()) as u32]);
        point /= axis.len();
        picked.push(Axis::of(axis.columns.iter().map(|column| column.picked(&row))).into());
    }
    picked.reverse();
    picked
}

impl Axis {
    pub(crate) fn of(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().map(Arc::new).collect() }
    }

    /// An axis that gives each of those parameters one value.
    pub(crate) fn of_one_row<'a>(cells: impl Iterator<Item = (&'a str, String)>, position: &crate::Position) -> Self {
        Self::of(cells.map(|(name, value)| Column::new(name.into(), position, column::ColumnValues::List(vec![value]))))
    }

    /// Reads a child of a `<sweep>`. `None` if that is no axis. A faulty axis keeps its names and has no values, so that
    /// its tasks can still be checked.
    fn read(element: &Element, site: &mut SweepSite, reader: &mut Reader) -> Option<Self> {
        let SweepSite { sweep, base, .. } = *site;
        Some(match element.name.as_str() {
            "param" => late::read(element, site, reader, |reader| Vec::from_iter(param::read(element, base, reader))),
            "table" => late::read(element, site, reader, |reader| {
                table::read(element, sweep, base, reader).unwrap_or_default()
            }),
            "match" => {
                late::read(element, site, reader, |reader| pattern::read(element, base, reader).unwrap_or_default())
            }
            "sample" => Self::of(sample::read(element, reader)),
            "zip" => zip(element, site, reader),
            _ => return None,
        })
    }

    pub(crate) fn columns(&self) -> &[Arc<Column>] {
        &self.columns
    }

    pub(crate) fn len(&self) -> u64 {
        self.columns.iter().map(|column| column.len()).min().unwrap_or(0)
    }
}

fn zip(element: &Element, site: &mut SweepSite, reader: &mut Reader) -> Axis {
    let members = element.children.iter().filter_map(|child| Axis::read(child, site, reader));
    let columns = Vec::from_iter(members.flat_map(|axis| axis.columns));
    let lengths: Vec<u64> = columns.iter().map(|column| column.len()).filter(|&length| length > 0).collect();
    if element.children.is_empty() {
        reader.problems.error(element.position.problem("<zip> is empty").suggest("put <param> elements inside it"));
    } else if lengths.windows(2).any(|pair| pair[0] != pair[1]) {
        let lengths: Vec<String> =
            columns.iter().map(|column| format!("`{}` has {}", column.name(), column.len())).collect();
        let problem = element.position.problem(format!("zipped parameters differ in length: {}", lengths.join(", ")));
        reader.problems.error(problem.suggest("give each the same number of values"));
    }
    Axis { columns }
}

/// The axes' parameters, in the order of a task's values.
pub(crate) fn of_axes(axes: &[Arc<Axis>]) -> Arc<[Param]> {
    let mut params = Vec::new();
    for (index, axis) in axes.iter().enumerate() {
        params.extend(axis.columns.iter().map(|column| Param { column: column.clone(), axis: index }));
    }
    params.into()
}

/// Refuses two parameters that would share an environment variable.
pub(crate) fn check_names(params: &[Param], problems: &mut Problems) {
    let variables: Vec<String> = params.iter().map(|param| Task::variable_for(param.name())).collect();
    for (index, Param { column, .. }) in params.iter().enumerate() {
        if let Some(earlier) = variables[..index].iter().position(|variable| *variable == variables[index]) {
            let earlier = &params[earlier].column;
            let message =
                format!("the parameter `{}` repeats `{}` from {}", column.name(), earlier.name(), earlier.position());
            problems.error(column.position().problem(message).suggest(if column.is_of_a_pattern() {
                "give each name to one pattern; a task's other files can then be named with it, as inputs"
            } else if earlier.name() == column.name() && earlier.position().is_flag() && !column.is_of_a_table() {
                "give all its values at once, with commas between them, or rename one"
            } else {
                "rename one"
            }));
        }
    }
}

fn param_name(name: &str) -> Result<String, Problem> {
    if name.starts_with(|first: char| first.is_alphabetic() || first == '_') && name.chars().all(is_name_letter) {
        return Ok(name.into());
    }
    Err(Problem::new(format!("`{name}` cannot name a parameter"))
        .suggest("begin with a letter, then use letters, digits and _"))
}
