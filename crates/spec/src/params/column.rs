//! One parameter with all its values, and where they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use gleaner_model::{Parameter, Values};

use super::range::DecimalRange;
use crate::Position;
use crate::growth::shape::ANY_VALUE;

/// Stands between the values of a gathered parameter. No input holds a NUL.
pub(crate) const LIST_SEPARATOR: &str = "\0";

#[derive(Debug)]
pub(crate) struct Column {
    name: String,
    position: Position,
    values: ColumnValues,
    /// Whether a range takes an end or its step from it.
    bounds_a_range: bool,
    /// Whether `:opt` takes 0 for no value, as it is for the round before the first.
    is_optional_at_zero: bool,
}

#[derive(Debug)]
pub(super) enum ColumnValues {
    List(Vec<String>),
    Range(DecimalRange),
    /// What a name in a `<match>` stood for in each file.
    Matched(Vec<String>),
    /// The matches of a late glob, with its shape.
    Paths(Vec<String>, String),
    Cells(Cells),
    /// There are none yet. They will have this shape.
    Unknown(String),
    /// Another column's values in these rows.
    Picked(Arc<Column>, Arc<[u32]>),
    /// For each group of another column's rows, the list of its values there.
    Gathered(Arc<Column>, Arc<[Vec<u32>]>),
}

/// A column of a table.
#[derive(Debug)]
pub(super) struct Cells {
    values: Vec<String>,
    /// The column's number in the table, from 1.
    number: u32,
    /// The line of each row.
    lines: Arc<[u32]>,
    /// The line on which each value first stands. Only messages need it.
    first_lines: OnceLock<BTreeMap<String, u32>>,
}

impl Cells {
    pub(super) fn new(values: Vec<String>, number: u32, lines: Arc<[u32]>) -> Self {
        Self { values, number, lines, first_lines: OnceLock::new() }
    }
}

/// Where a value stands in a table.
pub(crate) struct Cell<'a> {
    /// Its column counts cells, not letters.
    pub(crate) position: Position,
    name: &'a str,
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "from line {} of {}, column `{}`", self.position.line, self.position.source, self.name)
    }
}

impl Column {
    pub(super) fn new(name: String, position: &Position, values: ColumnValues) -> Self {
        Self { name, position: position.clone(), values, bounds_a_range: false, is_optional_at_zero: false }
    }

    pub(crate) fn of_one(name: &str, value: String, position: &Position) -> Self {
        Self::new(name.into(), position, ColumnValues::List(vec![value]))
    }

    pub(crate) fn unknown(name: &str, shape: &str, position: &Position) -> Self {
        Self::new(name.into(), position, ColumnValues::Unknown(shape.into()))
    }

    pub(crate) fn into_optional_at_zero(self) -> Self {
        Self { is_optional_at_zero: true, ..self }
    }

    /// Whether `:opt` takes its word away for this value.
    pub(super) fn counts_as_empty(&self, value: &str) -> bool {
        value.is_empty() || self.is_optional_at_zero && value == "0"
    }

    /// The value that all rows have, or else the shape of the values.
    pub(crate) fn stand_in(&self) -> String {
        if self.len() == 1 { self.value(0) } else { self.shape() }
    }

    /// What any value of the parameter is like.
    pub(crate) fn shape(&self) -> String {
        match self.original() {
            ColumnValues::Unknown(shape) | ColumnValues::Paths(_, shape) => shape.clone(),
            _ => ANY_VALUE.into(),
        }
    }

    /// The same parameter with only the values in these rows, which may repeat.
    pub(super) fn picked(self: &Arc<Self>, rows: &Arc<[u32]>) -> Self {
        let picked = Self::new(self.name.clone(), &self.position, ColumnValues::Picked(self.clone(), rows.clone()));
        Self { bounds_a_range: self.bounds_a_range, is_optional_at_zero: self.is_optional_at_zero, ..picked }
    }

    /// The same column, marked as one that a range takes an end or its step from.
    pub(super) fn into_bound(self) -> Self {
        Self { bounds_a_range: true, ..self }
    }

    pub(crate) fn bounds_a_range(&self) -> bool {
        self.bounds_a_range
    }

    /// The same parameter with a list of values for each group of rows.
    pub(super) fn gathered(self: &Arc<Self>, groups: &Arc<[Vec<u32>]>) -> Self {
        Self::new(self.name.clone(), &self.position, ColumnValues::Gathered(self.clone(), groups.clone()))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    /// The values as they were read.
    fn original(&self) -> &ColumnValues {
        match &self.values {
            ColumnValues::Picked(column, _) | ColumnValues::Gathered(column, _) => column.original(),
            values => values,
        }
    }

    pub(crate) fn is_of_a_table(&self) -> bool {
        matches!(self.original(), ColumnValues::Cells(_))
    }

    pub(super) fn is_of_a_pattern(&self) -> bool {
        matches!(self.original(), ColumnValues::Matched(_))
    }

    pub(crate) fn is_gathered(&self) -> bool {
        matches!(self.values, ColumnValues::Gathered(..))
    }

    pub(super) fn cell(&self, value: &str) -> Option<Cell<'_>> {
        let ColumnValues::Cells(cells) = self.original() else { return None };
        // Of equal keys the last one stays, so the rows go in from the end.
        let index = || cells.values.iter().cloned().zip(cells.lines.iter().copied()).rev().collect();
        let line = *cells.first_lines.get_or_init(index).get(value)?;
        Some(Cell { position: Position { line, column: cells.number, ..self.position.clone() }, name: &self.name })
    }

    /// The first blank cell, if the column's other cells look like the names of files.
    pub(super) fn blank_among_files(&self) -> Option<Cell<'_>> {
        let ColumnValues::Cells(Cells { values, .. }) = self.original() else { return None };
        let is_name =
            |value: &String| value.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
        let has_both = values.iter().any(String::is_empty) && values.iter().any(is_name);
        if has_both && values.iter().all(|value| value.is_empty() || is_name(value)) { self.cell("") } else { None }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.values {
            ColumnValues::List(values)
            | ColumnValues::Matched(values)
            | ColumnValues::Paths(values, _)
            | ColumnValues::Cells(Cells { values, .. }) => values.len() as u64,
            ColumnValues::Unknown(_) => 0,
            ColumnValues::Range(range) => range.len(),
            ColumnValues::Picked(_, rows) => rows.len() as u64,
            ColumnValues::Gathered(_, groups) => groups.len() as u64,
        }
    }

    pub(crate) fn value(&self, row: u64) -> String {
        match &self.values {
            ColumnValues::List(values)
            | ColumnValues::Matched(values)
            | ColumnValues::Paths(values, _)
            | ColumnValues::Cells(Cells { values, .. }) => values[row as usize].clone(),
            ColumnValues::Unknown(shape) => shape.clone(),
            ColumnValues::Range(range) => range.value(row),
            ColumnValues::Picked(column, rows) => column.value(rows[row as usize].into()),
            ColumnValues::Gathered(column, groups) => {
                Vec::from_iter(groups[row as usize].iter().map(|&row| column.value(row.into()))).join(LIST_SEPARATOR)
            }
        }
    }

    fn all_values(&self) -> impl Iterator<Item = String> {
        (0..self.len()).map(|row| self.value(row))
    }

    pub(crate) fn has_repeats(&self) -> bool {
        let mut seen = BTreeSet::new();
        !matches!(self.values, ColumnValues::Range(_)) && self.all_values().any(|value| !seen.insert(value))
    }

    /// The column as cost prediction takes it. `stride` is how many neighbouring tasks share each value.
    pub(crate) fn parameter(&self, stride: u32) -> Parameter {
        let values = match &self.values {
            ColumnValues::Range(range) => range.values(),
            // A gather's cost goes by how much it gathers.
            ColumnValues::Gathered(_, groups) => Values::Numbers(groups.iter().map(|rows| rows.len() as f64).collect()),
            _ => Values::of(&Vec::from_iter(self.all_values())),
        };
        Parameter { name: self.name.clone(), stride, values }
    }
}
