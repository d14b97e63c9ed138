//! The dimensions of a sweep: `<param>`, `<zip>` and `<table>`. Start at [`Axis::read`].
//!
//! `param` and `table` read those elements. `range` and `value_list` parse values as they are typed, and `value_source`
//! refuses values that come from a file which a task writes.

mod param;
mod range;
mod table;
pub(crate) mod value_list;
pub(crate) mod value_source;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Parameter, Task, Values};
use range::DecimalRange;

use crate::xml::Element;
use crate::xml::reader::Reader;
use crate::xml::template::is_name_letter;
use crate::{Position, Problem, Problems};

/// Parameters that take their values in step. Its columns are equally long.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    columns: Vec<Column>,
}

/// One parameter with all its values.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    name: String,
    position: Position,
    is_of_a_table: bool,
    values: ColumnValues,
}

#[derive(Clone, Debug)]
enum ColumnValues {
    List(Vec<String>),
    Range(DecimalRange),
}

impl Column {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_of_a_table(&self) -> bool {
        self.is_of_a_table
    }

    fn len(&self) -> u64 {
        match &self.values {
            ColumnValues::List(values) => values.len() as u64,
            ColumnValues::Range(range) => range.len(),
        }
    }

    pub(crate) fn has_repeats(&self) -> bool {
        matches!(&self.values, ColumnValues::List(values) if BTreeSet::from_iter(values).len() < values.len())
    }

    /// The column as cost prediction takes it. `stride` is how many neighbouring tasks share each value.
    pub(crate) fn parameter(&self, stride: u32) -> Parameter {
        let values = match &self.values {
            ColumnValues::List(values) => Values::of(values),
            ColumnValues::Range(range) => range.values(),
        };
        Parameter { name: self.name.clone(), stride, values }
    }

    pub(crate) fn value(&self, index: u64) -> String {
        match &self.values {
            ColumnValues::List(values) => values[index as usize].clone(),
            ColumnValues::Range(range) => range.value(index),
        }
    }
}

impl Axis {
    /// Reads a child of `sweep`. `None` if that is no axis. A faulty axis keeps its names and has no values, so that
    /// its tasks can still be checked.
    pub(crate) fn read(element: &Element, sweep: &Element, base: &Path, reader: &mut Reader) -> Option<Self> {
        let columns = match element.name.as_str() {
            "param" => Vec::from_iter(param::read(element, base, reader)),
            "table" => table::read(element, sweep, base, reader).unwrap_or_default(),
            "zip" => zip(element, sweep, base, reader),
            _ => return None,
        };
        Some(Self { columns })
    }

    pub(crate) fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub(crate) fn len(&self) -> u64 {
        self.columns.iter().map(Column::len).min().unwrap_or(0)
    }
}

fn zip(element: &Element, sweep: &Element, base: &Path, reader: &mut Reader) -> Vec<Column> {
    let members = element.children.iter().filter_map(|child| Axis::read(child, sweep, base, reader));
    let columns: Vec<Column> = members.flat_map(|axis| axis.columns).collect();
    let lengths: Vec<u64> = columns.iter().map(Column::len).filter(|&length| length > 0).collect();
    if element.children.is_empty() {
        reader.problems.error(element.position.problem("<zip> is empty").suggest("put <param> elements inside it"));
    } else if lengths.windows(2).any(|pair| pair[0] != pair[1]) {
        let lengths: Vec<String> =
            columns.iter().map(|column| format!("`{}` has {}", column.name, column.len())).collect();
        let problem = element.position.problem(format!("zipped parameters differ in length: {}", lengths.join(", ")));
        reader.problems.error(problem.suggest("give each the same number of values"));
    }
    columns
}

/// The names of the axes' parameters. Two that would share an environment variable are an error.
pub(crate) fn names(axes: &[Arc<Axis>], problems: &mut Problems) -> Arc<[String]> {
    let columns: Vec<&Column> = axes.iter().flat_map(|axis| &axis.columns).collect();
    let variables: Vec<String> = columns.iter().map(|column| Task::variable_for(&column.name)).collect();
    for (index, column) in columns.iter().enumerate() {
        if let Some(earlier) = variables[..index].iter().position(|variable| *variable == variables[index]) {
            let Column { name, position, .. } = columns[earlier];
            let message = format!("the parameter `{}` repeats `{name}` from {position}", column.name);
            problems.error(column.position.problem(message).suggest("rename one"));
        }
    }
    columns.iter().map(|column| column.name.clone()).collect()
}

fn param_name(name: &str) -> Result<String, Problem> {
    if name.starts_with(|first: char| first.is_alphabetic() || first == '_') && name.chars().all(is_name_letter) {
        return Ok(name.into());
    }
    Err(Problem::new(format!("`{name}` cannot name a parameter"))
        .suggest("begin with a letter, then use letters, digits and _"))
}
