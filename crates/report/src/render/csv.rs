//! CSV that is safe to open in a spreadsheet.

use gleaner_spec::FORMULA_MARKS;

use crate::printable;

/// One cell, quoted if it needs to be. What could be taken for a formula gets a `'` before it.
pub(crate) fn cell(text: &str) -> String {
    let text = printable(text);
    let is_number = text.parse::<f64>().is_ok() && text.contains(|letter: char| letter.is_ascii_digit());
    let is_marked = text.starts_with(FORMULA_MARKS) || text.trim_start().starts_with(FORMULA_MARKS);
    let text = if is_marked && !is_number { format!("'{text}") } else { text };
    if text.contains([',', ';', '"', '\n', '\t']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

pub(crate) fn line(cells: &[String]) -> String {
    Vec::from_iter(cells.iter().map(|text| cell(text))).join(",") + "\n"
}
