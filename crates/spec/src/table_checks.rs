//! Rows and cells that spreadsheets put in a table, and that would make a wrong task if they were taken as values.

use super::Problem;
use super::sheet::{Remark, Row, Sheet};
use super::xml::Element;

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
const UNITS: &str = "% s ms us µs ns sec min h d m km cm mm um µm nm g kg mg ug µg l ml mol k °c hz khz mhz ghz pa kpa \
                     bar v mv w kw j kj ev n kb mb gb deg rad eur usd € $ pcs units";
/// Spreadsheets group digits with these, and nobody types them between values.
const DIGIT_SEPARATORS: [char; 2] = ['\u{a0}', '\u{202f}'];

pub(super) fn check(sheet: &Sheet) -> Result<(), Problem> {
    let has_decimal_commas = sheet.rows.iter().any(|row| cells(sheet, row).any(|cell| sheet.with_point(cell) != cell));
    for row in &sheet.rows {
        if row.may_be_comment {
            let problem = sheet.place(row).problem(format!("`{}` may begin a comment or a row of values", row.cell(0)));
            return Err(problem.suggest(
                "put a space after the `#` of a comment, or double quotes round a value that begins with `#`",
            ));
        }
        if sheet.header.width() > 1 && cells(sheet, row).eq(cells(sheet, &sheet.header)) {
            return Err(sheet.place(row).problem("this row repeats the header").suggest("remove it"));
        }
        let is_grouped =
            |cell: &&str| has_groups(cell, &DIGIT_SEPARATORS) || has_decimal_commas && has_groups(cell, &['.']);
        if let Some(cell) = cells(sheet, row).find(is_grouped) {
            let problem = sheet.place(row).problem(format!("`{cell}` seems to have its thousands marked"));
            return Err(problem.suggest("write numbers with no such marks, and with one kind of decimal mark"));
        }
    }
    let advice = "remove it, or put `# ` before it; if it holds values, move it to another line of the table";
    if let [first, rest @ ..] = &sheet.rows[..]
        && holds_units(sheet, first, rest)
    {
        return Err(sheet.place(first).problem("this row holds units, and not values").suggest(advice));
    }
    if let [rest @ .., last] = &sheet.rows[..]
        && holds_totals(sheet, last, rest)
    {
        return Err(sheet.place(last).problem("this row holds totals, and not values").suggest(advice));
    }
    Ok(())
}

/// numpy writes a header as `# a,b`. Skipping that as a comment would make the first row the header, and lose its task.
pub(super) fn check_header(sheet: &Sheet, text: &str, sweep: &Element) -> Result<(), Problem> {
    let mut place = sheet.place(&sheet.header);
    place.line = place.line.saturating_sub(1);
    let above = text.lines().take(place.line as usize).last().unwrap_or_default();
    if Remark::of(above) != Some(Remark::Certain) {
        return Ok(());
    }
    let elements = sweep.descendants();
    let is_used = |name: &str| {
        let hole = format!("{{{}}}", name.trim().to_lowercase());
        elements.iter().flat_map(|element| &element.attributes).any(|it| it.value.to_lowercase().contains(&hole))
    };
    let names = Vec::from_iter(above.trim_start_matches(['#', ' ']).split([',', ';', '\t']));
    if names.len() == sheet.header.width()
        && names.into_iter().any(is_used)
        && !cells(sheet, &sheet.header).any(is_used)
    {
        return Err(place.problem("this comment seems to be the table's header").suggest("remove the `#` before it"));
    }
    Ok(())
}

fn cells<'a>(sheet: &Sheet, row: &'a Row) -> impl Iterator<Item = &'a str> + use<'a> {
    (0..sheet.header.width()).map(|column| row.cell(column))
}

/// As in `1.200` or `12.345.678,9`, where the mark is a point.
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
fn numbers(sheet: &Sheet, rows: &[Row], column: usize) -> Option<Vec<f64>> {
    let numbers: Option<Vec<f64>> = rows.iter().map(|row| sheet.with_point(row.cell(column)).parse().ok()).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

/// It has no number, and a unit above some column of numbers. A word such as `auto` there is a value.
fn holds_units(sheet: &Sheet, row: &Row, rest: &[Row]) -> bool {
    let is_unit = |cell: &str| {
        let is_enclosed = cell.starts_with(['(', '[']) && cell.ends_with([')', ']']) && cell.len() > 2;
        let first = cell.split('/').next().unwrap_or_default().to_lowercase();
        is_enclosed && !cell.contains(',') || UNITS.split_whitespace().any(|unit| unit == first)
    };
    // A dash is the unit of a pure number, but beside a label it is a value that is left out.
    let is_all_dashes = sheet.header.width() > 1 && cells(sheet, row).all(|cell| ["", "-"].contains(&cell));
    cells(sheet, row).all(|cell| sheet.with_point(cell).parse::<f64>().is_err())
        && (0..sheet.header.width())
            .any(|column| (is_all_dashes || is_unit(row.cell(column))) && numbers(sheet, rest, column).is_some())
}

/// It is called a total, and some column adds up to it. `sum` may also be the name of an operation.
fn holds_totals(sheet: &Sheet, row: &Row, rest: &[Row]) -> bool {
    let is_label = |cell: &str| TOTALS.iter().any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word));
    let adds_up = |column| match (numbers(sheet, rest, column), sheet.with_point(row.cell(column)).parse::<f64>()) {
        (Some(numbers), Ok(total)) => total != 0.0 && (numbers.iter().sum::<f64>() / total - 1.0).abs() < 1e-6,
        _ => false,
    };
    rest.len() > 1 && cells(sheet, row).any(is_label) && (0..sheet.header.width()).any(adds_up)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rules;

    fn checked(text: &str) -> Result<(), Problem> {
        check(&Sheet::parse(text, "t.csv", Rules::CURRENT).unwrap())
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
            assert!(problem.place.unwrap().line == line && problem.message.contains(cause), "{text}");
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
