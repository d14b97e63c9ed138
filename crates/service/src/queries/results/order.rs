//! Sorting rows by their columns.

use std::cmp::Ordering;

use gleaner_api::documents::{ResultPage, TaskResult};
use gleaner_spec::Problem;
use serde_json::value::RawValue;

/// What a row has in one column. Numbers come before texts.
#[derive(Debug, PartialEq, PartialOrd)]
pub(super) enum Cell {
    /// It is never NaN.
    Number(f64),
    Text(String),
}

impl Cell {
    /// `None` for a blank and for NaN, which have no place in an order.
    pub(super) fn of_text(text: &str) -> Option<Self> {
        match number_in(text) {
            Some(number) => (!number.is_nan()).then_some(Self::Number(number)),
            None => (!text.is_empty()).then(|| Self::Text(text.into())),
        }
    }

    pub(super) fn of_value(value: &RawValue) -> Option<Self> {
        Self::of_text(&text_of(value))
    }
}

/// A string without its quotes, nothing for `null`, and the rest as it was written.
pub(super) fn text_of(value: &RawValue) -> String {
    serde_json::from_str(value.get()).map_or_else(|_| value.get().into(), Option::unwrap_or_default)
}

/// The number that the text is. JSON has no form for some that tasks print, such as `.5`, `NaN` and `92%`.
pub(super) fn number_in(text: &str) -> Option<f64> {
    text.strip_suffix('%').unwrap_or(text).trim().parse().ok()
}

type OwnColumn = fn(&TaskResult) -> Option<Cell>;

/// gleaner's own columns, as every table has them.
const OWN_COLUMNS: [(&str, OwnColumn); 9] = [
    ("task", |row| Cell::of_text(&row.task)),
    ("outcome", |row| Some(Cell::Text(row.outcome.to_string()))),
    ("host", |row| row.host.clone().map(Cell::Text)),
    ("started", |row| row.start.map(Cell::Number)),
    ("elapsed", |row| row.elapsed.map(Cell::Number)),
    ("cpu", |row| row.cpu.map(Cell::Number)),
    ("peak_memory", |row| Some(Cell::Number(row.peak_memory? as f64))),
    ("exit_code", |row| Some(Cell::Number(row.exit_code?.into()))),
    ("version", |row| row.version.clone().map(Cell::Text)),
];
/// The columns that only some tables have, and that give way to a value of their name.
const EXTRA_COLUMNS: [(&str, OwnColumn); 2] = [
    ("sweep", |row| Some(Cell::Number(row.sweep as f64))),
    ("tasks", |row| Some(Cell::Number(row.mean.as_ref()?.tasks as f64))),
];

enum Column<'a> {
    Parameter(&'a str),
    Own(OwnColumn),
    Value(&'a str),
    Deviation(&'a str),
}

/// One name of `--sort`.
pub(super) struct SortKey<'a> {
    name: &'a str,
    is_descending: bool,
}

impl<'a> SortKey<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        Self { name: text.strip_prefix(['-', '+']).unwrap_or(text), is_descending: text.starts_with('-') }
    }

    /// The values that may have to be read for this key.
    pub(super) fn value_names(&self) -> [&'a str; 3] {
        let name = self.name;
        [name, name.strip_prefix("value.").unwrap_or(name), name.strip_suffix(".sd").unwrap_or(name)]
    }

    /// The column that has this heading. As in a table, a parameter comes first, and a value last.
    fn column(&self, page: &ResultPage) -> Option<Column<'a>> {
        let [name, without_prefix, without_suffix] = self.value_names();
        let own_name = name.strip_prefix("gleaner.").unwrap_or(name);
        let own =
            |columns: &[(&str, OwnColumn)]| columns.iter().find(|it| it.0 == own_name).map(|it| Column::Own(it.1));
        let has_value = |name: &&str| page.results.iter().any(|row| row.values.contains_key(*name));
        let has_means = page.results.iter().any(|row| row.mean.is_some());
        if page.param_names.iter().any(|param| param == name) {
            return Some(Column::Parameter(name));
        }
        own(&OWN_COLUMNS)
            .or_else(|| [name, without_prefix].into_iter().find(has_value).map(Column::Value))
            .or_else(|| Some(without_suffix).filter(|name| has_means && has_value(name)).map(Column::Deviation))
            .or_else(|| own(&EXTRA_COLUMNS))
    }
}

impl Column<'_> {
    fn cell(&self, row: &TaskResult) -> Option<Cell> {
        match *self {
            Self::Parameter(name) => Cell::of_text(row.params.get(name)?),
            Self::Own(cell) => cell(row),
            Self::Value(name) => Cell::of_value(row.values.get(name)?),
            Self::Deviation(name) => row.mean.as_ref()?.deviations.get(name).copied().map(Cell::Number),
        }
    }
}

/// Sorts the rows. In either direction, those that lack a key come last, and a value of a task that has not succeeded
/// comes after those of all that have. Ties keep their order.
pub(super) fn sort(page: &mut ResultPage, keys: &[SortKey]) -> Result<(), Problem> {
    let mut columns = Vec::new();
    for key in keys {
        match key.column(page) {
            Some(column) => columns.push((column, key.is_descending)),
            // The value may be yet to come.
            None if !page.results.iter().any(TaskResult::has_result) => {}
            None => return Err(no_such_column(key.name, page)),
        }
    }
    let place = |row: &TaskResult, column: &Column| {
        let cell = column.cell(row);
        let is_doubtful = matches!(column, Column::Value(_)) && !row.has_result();
        ((cell.is_none(), is_doubtful, matches!(cell, Some(Cell::Text(_)))), cell)
    };
    let with_places = |row| (Vec::from_iter(columns.iter().map(|(column, _)| place(&row, column))), row);
    let mut rows = Vec::from_iter(page.results.drain(..).map(with_places));
    rows.sort_by(|(one, _), (other, _)| {
        let mut order = Ordering::Equal;
        for (((one_rank, one), (other_rank, other)), (_, is_descending)) in one.iter().zip(other).zip(&columns) {
            let ascending = one.partial_cmp(other).unwrap_or(Ordering::Equal);
            order =
                order.then(one_rank.cmp(other_rank)).then(if *is_descending { ascending.reverse() } else { ascending });
        }
        order
    });
    page.results.extend(rows.into_iter().map(|(_, row)| row));
    Ok(())
}

fn no_such_column(name: &str, page: &ResultPage) -> Problem {
    let known = page.value_names.iter().chain(&page.param_names).map(String::as_str);
    let problem = Problem::new(format!("there is no parameter, column or value `{name}` to sort by"));
    problem.suggest_among(name, known.chain(["elapsed", "cpu", "peak_memory"]))
}
