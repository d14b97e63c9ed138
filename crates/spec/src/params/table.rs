//! `<table>`: a parameter for each column of a CSV file, and a task for each row.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::column::{Cells, Column, ColumnValues};
use super::param_name;
use crate::Problems;
use crate::source::Rules;
use crate::tables::{Table, checks};
use crate::xml::Element;
use crate::xml::placeholder::{is_name_letter, names_in};
use crate::xml::reader::Reader;

pub(super) fn read(element: &Element, sweep: &Element, base: &Path, reader: &mut Reader) -> Option<Vec<Column>> {
    let (text, file) = reader.named_file(element, "file", base)?;
    let is_late = reader.late_values.is_some();
    if is_late && text.trim().is_empty() {
        return None;
    }
    let rules = reader.lookups.rules();
    let problems = &mut reader.problems;
    let table = problems.record(Table::parse(&text, &file, rules))?;
    if rules.are_strict() {
        problems.record(checks::check(&table));
        problems.record(checks::check_header(&table, &text, sweep));
    }
    let position = table.position(&table.header);
    if table.rows.is_empty() && !is_late {
        problems.error(position.problem("the table has a header and no rows").suggest("add a row for each task"));
    }
    warn_of_doubtful_rows(&table, problems);

    let lines: Arc<[u32]> = table.rows.iter().map(|row| table.position(row).line).collect();
    let mut columns = Vec::new();
    // A first column with no name holds the row numbers that R and pandas write.
    let first = usize::from(table.header.cell(0).is_empty());
    for column in first..table.header.width() {
        let words = table.header.cell(column).split(|letter| !is_name_letter(letter)).filter(|word| !word.is_empty());
        let name = param_name(&Vec::from_iter(words).join("_")).map_err(|problem| problem.at(&position));
        let Some(name) = problems.record(name) else { continue };
        let values = table.rows.iter().map(|row| table.with_point(row.cell(column)).into_owned()).collect();
        let cells = Cells::new(values, column as u32 + 1, lines.clone());
        columns.push(Column::new(as_used(name, &table, sweep, rules), &position, ColumnValues::Cells(cells)));
    }
    Some(columns)
}

fn warn_of_doubtful_rows(table: &Table, problems: &mut Problems) {
    if let Some(position) = table.odd_row().map(|row| table.position(row))
        && !problems.errors.has_any_on(&position)
    {
        let problem = position.problem("this row looks like units or a total, but it makes a task like any other");
        problems.warn(problem.suggest("remove it if it is not meant"));
    }
    if let Some((row, cell)) = table.row_with_comma() {
        let problem = table.position(row).problem(format!("`{cell}` is passed on with its comma"));
        problems.warn(problem.suggest("if it is one number, write it like 1234.5"));
    }
}

/// A column's name as the sweep spells it in `{name}`, as a header may have its capitals elsewhere. The header's
/// spelling stays if the sweep has several, or if another parameter's name differs from it only in capitals.
fn as_used(name: String, table: &Table, sweep: &Element, rules: Rules) -> String {
    let is_like = |other: &str| other.to_lowercase() == name.to_lowercase();
    let elements = sweep.descendants();
    let mut spellings = BTreeSet::new();
    for text in elements.iter().flat_map(|element| &element.attributes).map(|attribute| &attribute.value) {
        for (before, after) in text.split('{').zip(text.split('{').skip(1)) {
            if !before.ends_with('$')
                && let Some((used, _)) = after.split_once('}')
                && is_like(used)
            {
                spellings.insert(used);
            }
        }
        if rules.are_extended() {
            let is_modified = |used: &&str| is_like(used) && text.contains(&format!("{{{used}:"));
            spellings.extend(names_in(text).map(|(used, _)| used).filter(is_modified));
        }
    }
    let params = elements.iter().filter(|element| element.name == "param").filter_map(|param| param.attribute("name"));
    let headers = (0..table.header.width()).map(|column| table.header.cell(column));
    let namesakes = headers.chain(params.map(|name| name.value.as_str())).filter(|other| is_like(other)).count();
    match spellings.first() {
        Some(&only) if spellings.len() == 1 && namesakes <= 1 => only.into(),
        _ => name,
    }
}
