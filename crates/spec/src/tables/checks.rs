//! Rows and cells that spreadsheets put in a table, and that would make a wrong task if they were taken as values.

use super::{CommentMark, Table, TableRow};
use crate::Problem;
use crate::xml::Element;
use crate::xml::placeholder::mentions;

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
const UNITS: &str = "% s ms us µs ns sec min h d m km cm mm um µm nm g kg mg ug µg l ml mol k °c hz khz mhz ghz pa kpa \
                     bar v mv w kw j kj ev n kb mb gb deg rad eur usd € $ pcs units";
/// Spreadsheets group digits with these, and nobody types them between values.
const DIGIT_SEPARATORS: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Refuses the first row that is a comment, a second header, units or totals, or that has its thousands marked.
pub(crate) fn check(table: &Table) -> Result<(), Problem> {
    let has_decimal_commas = table.rows.iter().any(|row| cells(table, row).any(|cell| table.with_point(cell) != cell));
    for row in &table.rows {
        if row.may_be_comment {
            let problem =
                table.position(row).problem(format!("`{}` may begin a comment or a row of values", row.cell(0)));
            return Err(problem.suggest(
                "put a space after the `#` of a comment, or double quotes round a value that begins with `#`",
            ));
        }
        if table.header.width() > 1 && cells(table, row).eq(cells(table, &table.header)) {
            return Err(table.position(row).problem("this row repeats the header").suggest("remove it"));
        }
        let is_grouped =
            |cell: &&str| has_groups(cell, &DIGIT_SEPARATORS) || has_decimal_commas && has_groups(cell, &['.']);
        if let Some(cell) = cells(table, row).find(is_grouped) {
            let problem = table.position(row).problem(format!("`{cell}` seems to have its thousands marked"));
            return Err(problem.suggest("write numbers with no such marks, and with one kind of decimal mark"));
        }
    }
    let advice = "remove it, or put `# ` before it; if it holds values, move it to another line of the table";
    if let [first, rest @ ..] = &table.rows[..]
        && holds_units(table, first, rest)
    {
        return Err(table.position(first).problem("this row holds units, and not values").suggest(advice));
    }
    if let [rest @ .., last] = &table.rows[..]
        && holds_totals(table, last, rest)
    {
        return Err(table.position(last).problem("this row holds totals, and not values").suggest(advice));
    }
    Ok(())
}

/// numpy writes a header as `# a,b`. Skipping that as a comment would make the first row the header, and lose its task.
pub(crate) fn check_header(table: &Table, text: &str, sweep: &Element) -> Result<(), Problem> {
    let mut position = table.position(&table.header);
    position.line = position.line.saturating_sub(1);
    let above = text.lines().take(position.line as usize).last().unwrap_or_default();
    if CommentMark::of(above) != Some(CommentMark::Certain) {
        return Ok(());
    }
    let elements = sweep.descendants();
    let is_used = |name: &str| {
        let mut attributes = elements.iter().flat_map(|element| &element.attributes);
        attributes.any(|it| mentions(&it.value.to_lowercase(), &name.trim().to_lowercase()))
    };
    let names = Vec::from_iter(above.trim_start_matches(['#', ' ']).split([',', ';', '\t']));
    if names.len() == table.header.width()
        && names.into_iter().any(is_used)
        && !cells(table, &table.header).any(is_used)
    {
        return Err(position
            .problem("this comment seems to be the table's header")
            .suggest("remove the `#` before it"));
    }
    Ok(())
}

fn cells<'a>(table: &Table, row: &'a TableRow) -> impl Iterator<Item = &'a str> + use<'a> {
    (0..table.header.width()).map(|column| row.cell(column))
}

/// Whether the cell is a number with its thousands marked, as in `1.200` or `12.345.678,9` where the mark is a point.
fn has_groups(cell: &str, marks: &[char]) -> bool {
    let whole = cell.trim_start_matches('-').split(',').next().unwrap_or_default();
    let Some((first, rest)) = whole.split_once(marks) else { return false };
    let is_digits = |group: &str| group.bytes().all(|digit| digit.is_ascii_digit());
    // After groups of spaces there may be a decimal point.
    let rest = if marks.contains(&'.') { rest } else { rest.split('.').next().unwrap_or_default() };
    (1..=3).contains(&first.len())
        && is_digits(first)
        && !first.starts_with('0')
        && rest.split(marks).all(|group| group.len() == 3 && is_digits(group))
}

/// The column's numbers, if those rows are some and hold nothing else there.
fn numbers(table: &Table, rows: &[TableRow], column: usize) -> Option<Vec<f64>> {
    let numbers: Option<Vec<f64>> = rows.iter().map(|row| table.with_point(row.cell(column)).parse().ok()).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

/// Whether the row has no number, and a unit above some column of numbers. A word such as `auto` there is a value.
fn holds_units(table: &Table, row: &TableRow, rest: &[TableRow]) -> bool {
    let is_unit = |cell: &str| {
        let is_enclosed = cell.starts_with(['(', '[']) && cell.ends_with([')', ']']) && cell.len() > 2;
        let first = cell.split('/').next().unwrap_or_default().to_lowercase();
        is_enclosed && !cell.contains(',') || UNITS.split_whitespace().any(|unit| unit == first)
    };
    // A dash is the unit of a pure number, but beside a label it is a value that is left out.
    let is_all_dashes = table.header.width() > 1 && cells(table, row).all(|cell| ["", "-"].contains(&cell));
    cells(table, row).all(|cell| table.with_point(cell).parse::<f64>().is_err())
        && (0..table.header.width())
            .any(|column| (is_all_dashes || is_unit(row.cell(column))) && numbers(table, rest, column).is_some())
}

/// Whether the row is called a total, and some column adds up to it. `sum` may also be the name of an operation.
fn holds_totals(table: &Table, row: &TableRow, rest: &[TableRow]) -> bool {
    let is_label = |cell: &str| TOTALS.iter().any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word));
    let adds_up = |column| match (numbers(table, rest, column), table.with_point(row.cell(column)).parse::<f64>()) {
        (Some(numbers), Ok(total)) => total != 0.0 && (numbers.iter().sum::<f64>() / total - 1.0).abs() < 1e-6,
        _ => false,
    };
    rest.len() > 1 && cells(table, row).any(is_label) && (0..table.header.width()).any(adds_up)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Rules;

    fn checked(text: &str) -> Result<(), Problem> {
        check(&Table::parse(text, "t.csv", Rules::CURRENT).unwrap())
    }

    #[test]
    fn what_a_spreadsheet_added_is_refused_with_its_line() {
        for (text, line, cause) in [
            ("a,b\n,mg/l\nx,1\ny,2", 2, "units"),
            ("a,b\n-,[cells]\nx,1", 2, "units"),
            ("a,b\n,-\nx,1", 2, "units"),
            ("a;b\nx;0,1\ny;0,2\nTotal;0,3", 4, "totals"),
            ("a,b\nx,1\na,b\ny,2", 3, "header"),
            ("a,b\nx,1\u{a0}200.5", 2, "thousands"),
            ("a;b\n0,5;7\n1,5;1.200", 3, "thousands"),
        ] {
            let problem = checked(text).unwrap_err();
            assert!(problem.position.unwrap().line == line && problem.message.contains(cause), "{text}");
        }
    }

    #[test]
    fn values_that_are_only_like_those_pass() {
        for text in
            ["a,b\nx,auto\ny,1\nz,2", "op,n\nmax,1\nmin,1\nsum,1", "a;b\nx;1.200", "a;b\n0,5;0.125", "a,b\nx,1 200"]
        {
            assert_eq!(checked(text), Ok(()), "{text}");
        }
    }
}
