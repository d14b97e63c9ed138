//! CSV as spreadsheets and people write it: commas, semicolons or tabs, blank rows, a title above. Start at
//! [`Table::parse`]. `checks` refuses rows that would make a wrong task.

pub(crate) mod checks;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{Cursor, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

use csv::{ReaderBuilder, StringRecord};

use crate::source::Rules;
use crate::{Position, Problem};

/// The delimiter and the header are chosen by looking this far.
const ROWS_SAMPLED: usize = 50;

pub(crate) struct Table {
    /// The start of the file.
    source: Position,
    delimiter: u8,
    pub(crate) header: TableRow,
    pub(crate) rows: Vec<TableRow>,
}

pub(crate) struct TableRow {
    line: u32,
    /// The cells of all rows, which are far too many to allocate one by one.
    all: Rc<StringRecord>,
    /// Which of `all` are this row's.
    cells: Range<usize>,
    /// Whether the row begins as `#B` does, outside quotes: a row that was commented out, or a value such as a colour.
    pub(crate) may_be_comment: bool,
}

/// How sure it is that a line which begins with `#` is a comment.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CommentMark {
    /// A space, another `#` or nothing follows.
    Certain,
    Doubtful,
}

impl CommentMark {
    pub(crate) fn of(line: &str) -> Option<Self> {
        match line.trim_start_matches(' ').strip_prefix('#')?.chars().next() {
            None | Some(' ' | '#') => Some(Self::Certain),
            Some(_) => Some(Self::Doubtful),
        }
    }
}

impl TableRow {
    pub(crate) fn cell(&self, column: usize) -> &str {
        self.cells.clone().nth(column).and_then(|index| self.all.get(index)).unwrap_or_default()
    }

    /// The number of cells up to the last that holds anything.
    pub(crate) fn width(&self) -> usize {
        (0..self.cells.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |last| last + 1)
    }
}

impl Table {
    pub(crate) fn parse(text: &str, name: &str, rules: Rules) -> Result<Self, Problem> {
        let source = Position::of_line(name, 1);
        let sample = |delimiter| rows(text, delimiter, ROWS_SAMPLED, rules);
        // A decimal comma splits data rows but not the header, so the right delimiter is the one that
        // gives the most rows as wide as the header.
        let agreement = |&delimiter: &u8| {
            let rows = sample(delimiter);
            let header = rows.get(header_index(&rows)).filter(|header| header.width() > 1 && is_wordy(header));
            header.map_or(0, |header| rows.iter().filter(|row| row.cells.len() == header.cells.len()).count())
        };
        let delimiter = [b'\t', b';', b','].into_iter().max_by_key(agreement).unwrap_or(b',');
        let mut all = rows(text, delimiter, usize::MAX, rules);
        all.drain(..header_index(&all[..all.len().min(ROWS_SAMPLED)]));
        let mut all = all.into_iter();
        let header = all.next().ok_or_else(|| source.problem("the table is empty").suggest("add a header and rows"))?;
        let width = header.width();
        let is_ragged = |row: &TableRow| row.width() > width || row.cells.len() < width;
        // What begins with `#` and does not fit the table is no row of it.
        let rows = all.filter(|row| !(row.may_be_comment && is_ragged(row))).collect();
        let table = Self { source, delimiter, header, rows };

        if let Some(row) = table.rows.last().filter(|row| rules.are_strict() && has_open_quote(row, text)) {
            let problem =
                table.position(row).problem("a quote in this row is never closed, and takes in the rows after it");
            return Err(problem.suggest("close it; inside quotes, write \"\" for a quote"));
        }
        if let Some(row) = table.rows.iter().find(|row| is_ragged(row)) {
            let problem = table
                .position(row)
                .problem(format!("this row has {} columns, and the header {width}", row.cells.len()));
            let number = format!("{}.{}", row.cell(0), row.cell(1));
            return Err(problem.suggest(match (width, row.cells.len(), number.parse::<f64>()) {
                (1, 2, Ok(_)) => format!("if that is one number with a decimal comma, write it like {number}"),
                _ => "give each row every column, and put quotes round a cell that holds the delimiter".into(),
            }));
        }
        Ok(table)
    }

    pub(crate) fn position(&self, row: &TableRow) -> Position {
        Position { line: row.line, ..self.source.clone() }
    }

    /// A first row with words where all others have numbers, or a last row that says "total".
    pub(crate) fn odd_row(&self) -> Option<&TableRow> {
        let (first, rest) = self.rows.split_first().filter(|(_, rest)| rest.len() > 1)?;
        let is_number = |row: &TableRow, column| self.with_point(row.cell(column)).parse::<f64>().is_ok();
        let is_unit = |column| {
            !first.cell(column).is_empty() && !is_number(first, column) && rest.iter().all(|row| is_number(row, column))
        };
        let is_total = |row: &&TableRow| ["total", "sum"].iter().any(|word| row.cell(0).eq_ignore_ascii_case(word));
        (0..self.header.width()).any(is_unit).then_some(first).or(rest.last().filter(is_total))
    }

    /// The cell with a decimal point for its decimal comma, if the delimiter is the semicolon that spreadsheets then
    /// use. Elsewhere `1,2` may be a list.
    pub(crate) fn with_point<'a>(&self, cell: &'a str) -> Cow<'a, str> {
        if self.delimiter == b';' { with_point(cell) } else { cell.into() }
    }

    /// A row with a cell that is like a number, but that keeps a comma.
    pub(crate) fn row_with_comma(&self) -> Option<(&TableRow, &str)> {
        let is_doubtful = |cell: &&str| {
            let digits = cell.replace([',', '.', ' ', '\u{a0}', '\u{202f}'], "");
            self.with_point(cell).contains(',') && cell.matches(',').count() == 1 && digits.parse::<i64>().is_ok()
        };
        let cells = |row| {
            (0..self.header.width()).map(move |column| TableRow::cell(row, column)).filter(|cell| cell.contains(','))
        };
        self.rows.iter().find_map(|row| Some((row, cells(row).find(is_doubtful)?)))
    }
}

/// The cell with a decimal point, if it is a number with a decimal comma.
pub(crate) fn with_point(cell: &str) -> Cow<'_, str> {
    if cell.contains(',') {
        let pointed = cell.replacen(',', ".", 1);
        if pointed.trim_end_matches(['%', ' ']).parse::<f64>().is_ok() {
            return pointed.into();
        }
    }
    cell.into()
}

/// Up to `most` rows that are neither blank nor certainly comments.
fn rows(text: &str, delimiter: u8, most: usize, rules: Rules) -> Vec<TableRow> {
    let mut reader =
        ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(Cursor::new(text));
    let mut record = StringRecord::new();
    let mut all = StringRecord::new();
    let mut rows = Vec::new();
    // The text is valid and in memory, and rows may differ in length, so reading cannot fail.
    while rows.len() < most && reader.read_record(&mut record).unwrap_or(false) {
        if record.as_slice().trim_start().is_empty() {
            continue;
        }
        // A record's position is that of the blank lines before it.
        let (line, byte) = record.position().map_or((1, 0), |start| (start.line(), start.byte()));
        let blank = text.bytes().skip(byte as usize).take_while(|&byte| byte == b'\n').count();
        let line = line + blank as u64;
        let start = byte as usize + blank;
        let written = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
        let comment = CommentMark::of(written).filter(|_| rules.are_strict());
        if comment == Some(CommentMark::Certain) {
            // A quote in a comment must not take in the rows after it.
            let mut next = csv::Position::new();
            next.set_byte((start + written.len()) as u64).set_line(line);
            if reader.seek_raw(SeekFrom::Start(next.byte()), next).is_err() {
                break;
            }
            continue;
        }
        rows.push((line as u32, all.len()..all.len() + record.len(), comment.is_some()));
        all.extend(record.iter().map(str::trim));
    }
    let all = Rc::new(all);
    rows.into_iter()
        .map(|(line, cells, may_be_comment)| TableRow { line, all: all.clone(), cells, may_be_comment })
        .collect()
}

/// Whether a quote is never closed. Only the last row of a text can have such a quote, as it runs to the end.
fn has_open_quote(last: &TableRow, text: &str) -> bool {
    let spans_lines = (0..last.cells.len()).any(|column| last.cell(column).contains('\n'));
    let quotes = || text.lines().skip(last.line as usize - 1).map(|line| line.matches('"').count()).sum::<usize>();
    spans_lines && quotes() % 2 == 1
}

/// The index of the header, after any comments and titles. Titles are leading rows with one cell, above a table that is
/// wider.
fn header_index(rows: &[TableRow]) -> usize {
    // A header may begin with `#`, as in `#sample,rate`, but then it is as wide as the rows.
    let plain_width = rows.iter().filter(|row| !row.may_be_comment).map(TableRow::width).max();
    let is_comment = |row: &TableRow| {
        let is_misfit = row.may_be_comment && plain_width.is_some_and(|width| width != row.width());
        is_misfit || row.cell(0).starts_with("# ") || row.cell(0).starts_with("sep=")
    };
    let first = rows.iter().take_while(|row| is_comment(row)).count();
    let occurrences = |width: usize| rows[first..].iter().filter(|row| row.width() == width).count();
    let usual = rows[first..].iter().map(TableRow::width).max_by_key(|&width| (occurrences(width), Reverse(width)));
    let titles = rows[first..].iter().take_while(|row| row.width() == 1 && usual > Some(1)).count();
    // If what follows is data, the lone cell was the header, and the rows are too wide for it.
    if rows.get(first + titles).is_some_and(is_wordy) { first + titles } else { first }
}

/// Whether the row holds no number.
fn is_wordy(row: &TableRow) -> bool {
    (0..row.cells.len()).all(|column| row.cell(column).parse::<f64>().is_err())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(text: &str) -> Vec<[String; 2]> {
        let table = Table::parse(text, "t.csv", Rules::CURRENT).unwrap();
        let rows = std::iter::once(&table.header).chain(&table.rows);
        rows.map(|row| [0, 1].map(|column| table.with_point(row.cell(column)).into_owned())).collect()
    }

    #[test]
    fn spreadsheet_habits_give_the_same_cells() {
        let plain = cells("a,b\n1.5,x\n2.5,y\n");
        for text in [
            "a;b\n1,5;x\n2,5;y",
            "sep=;\na;b\n1.5;x\n2.5;y",
            "a\tb\n1.5\tx\n2.5\ty\n",
            "My runs,\n,\na, b\n1.5, x\n\n\"2.5\",\"y\"\n,\n",
            "# made by hand, on Monday\na,b,\n1.5,x,\n2.5,y,\n",
            "#by hand\n#version=2\na,b\n1.5,x\n  # 2,z\n#\n#later, perhaps, 3\n## a,\"b\n2.5,y\n# end",
        ] {
            assert_eq!(cells(text), plain, "{text}");
        }
    }

    #[test]
    fn units_and_totals_are_noticed() {
        let odd_line = |text| Table::parse(text, "t.csv", Rules::CURRENT).unwrap().odd_row().map(|row| row.line);
        let tables = ["a,b\n,kg\nx,1\ny,2", "a,b\nx,1\ny,2\nTotal,3", "a,b\nx,1\ny,2\nz,3"];
        assert_eq!(tables.map(odd_line), [Some(2), Some(4), None]);
    }

    #[test]
    fn a_quote_that_is_never_closed_is_named() {
        let problem = Table::parse("a,b\n1,x\n2,\"y\n3,z\n", "t.csv", Rules::CURRENT).err().unwrap();
        assert!(problem.position.unwrap().line == 3 && problem.message.contains("never closed"));
        assert_eq!(cells("a,b\n2,\"y\nz\"\n")[1][1], "y\nz");
    }

    #[test]
    fn a_ragged_row_is_named() {
        for (text, position) in
            [("a,b\n1,2\n\n3\n", "t.csv:4:1"), ("a,b\n1,2,3\n4,5\n", "t.csv:2:1"), ("rate\n0,1\n0,2\n", "t.csv:2:1")]
        {
            assert_eq!(
                Table::parse(text, "t.csv", Rules::CURRENT).err().unwrap().position.unwrap().to_string(),
                position
            );
        }
    }
}
