//! Finds where a file's records begin, from its bytes in pieces of any size. Memory does not grow with the file.

use super::{Cut, Extent, RecordBoundary, RecordFormat};

/// With more possible cuts than this, they are thinned out. What is left is fine enough for a pool of thousands of slots.
const MOST_CUTS: usize = 1 << 18;

pub struct RecordScanner {
    format: RecordFormat,
    cuts: Vec<Cut>,
    /// The least distance between two cuts, in bytes.
    spacing: u64,
    /// The bytes, lines and records that come before the present line.
    offset: u64,
    lines: u64,
    records: u64,
    header_length: u64,
    line: Line,
    context: Context,
}

/// What has been seen of the present line.
#[derive(Default)]
struct Line {
    length: u64,
    /// As many of its first bytes as a record's start has.
    head: Vec<u8>,
    /// The bytes at its end that are a carriage return or a newline.
    ending: u64,
}

/// What the lines so far mean for the next.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Plain,
    /// A FASTQ record has had so many letters of its sequence.
    Sequence(u64),
    /// It lacks so many letters of its qualities, any of which can be `@`.
    Qualities(u64),
    /// Where the present line of a CSV file has come to, and whether it began inside quotes.
    Csv(CsvPlace, bool),
}

#[derive(Clone, Copy, PartialEq)]
enum CsvPlace {
    StartOfField,
    Unquoted,
    Quoted,
    AfterQuote,
}

/// A file that has been scanned to its end.
pub struct ScannedFile {
    pub extent: Extent,
    /// The bytes at its start that are its header.
    pub header_length: u64,
}

impl RecordFormat {
    /// The format of a file whose text begins so. FASTA and FASTQ go by many names. To take other text for one of them
    /// does no harm, as it is still cut only between lines.
    pub fn for_text(&self, start: &[u8]) -> Self {
        let lines = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).split(|&byte| byte == b'\n');
        let mut initials = lines.skip(self.header_lines as usize).filter_map(|line| line.trim_ascii().first());
        let boundary = match (&self.boundary, initials.next(), initials.nth(1)) {
            (RecordBoundary::Unstated, Some(b'>'), _) => RecordBoundary::Start(">".into()),
            (RecordBoundary::Unstated, Some(b'@'), Some(b'+')) => RecordBoundary::Start("@".into()),
            (boundary, ..) => boundary.clone(),
        };
        Self { boundary, ..self.clone() }
    }
}

impl RecordScanner {
    pub fn new(format: RecordFormat) -> Self {
        let is_csv = format.boundary == RecordBoundary::CsvRows;
        let context = if is_csv { Context::Csv(CsvPlace::StartOfField, false) } else { Context::Plain };
        let line = Line::default();
        Self { format, cuts: Vec::new(), spacing: 1, offset: 0, lines: 0, records: 0, header_length: 0, line, context }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', bytes) {
            self.extend_line(&bytes[start..=newline]);
            self.end_line();
            start = newline + 1;
        }
        self.extend_line(&bytes[start..]);
    }

    pub fn finish(mut self) -> ScannedFile {
        if self.line.length > 0 {
            self.end_line();
        }
        // The header runs alone where that is to show what the program prints for it.
        let runs_alone = self.format.output_header_lines.is_none() && self.records > 0;
        let header = runs_alone.then_some(Cut { offset: self.header_length, record: 0 });
        let end = Cut { offset: self.offset, record: self.records };
        let extent = Extent::of_file(header.into_iter().chain(self.cuts).chain([end]));
        ScannedFile { extent, header_length: self.header_length }
    }

    fn extend_line(&mut self, bytes: &[u8]) {
        let line = &mut self.line;
        line.length += bytes.len() as u64;
        if let RecordBoundary::Start(start) = &self.format.boundary {
            line.head.extend_from_slice(&bytes[..bytes.len().min(start.len() - line.head.len())]);
            let ending = bytes.iter().rev().take_while(|&&byte| byte == b'\r' || byte == b'\n').count();
            line.ending = ending as u64 + if ending == bytes.len() { line.ending } else { 0 };
        } else if let Context::Csv(place, _) = &mut self.context {
            *place = bytes.iter().fold(*place, |place, &byte| place.after(byte));
        }
    }

    fn end_line(&mut self) {
        let begins_record = self.begins_record();
        let end = self.offset + self.line.length;
        // A header's cell may have a line break too.
        let goes_on_with_header =
            self.format.boundary == RecordBoundary::CsvRows && self.records == 0 && !begins_record;
        if self.lines < u64::from(self.format.header_lines) || goes_on_with_header {
            self.header_length = end;
        } else if self.records == 0 {
            // Whatever comes before the first record's start goes with that record.
            self.records = 1;
        } else if begins_record {
            self.add_cut(Cut { offset: self.offset, record: self.records });
            self.records += 1;
        }
        self.offset = end;
        self.lines += 1;
        self.line.length = 0;
        self.line.ending = 0;
        self.line.head.clear();
    }

    /// Whether the line that has just ended begins a record. This moves the context on to the next line.
    fn begins_record(&mut self) -> bool {
        let Line { length, head, ending } = &self.line;
        let letters = length - ending;
        let (begins, context) = match (&self.format.boundary, self.context) {
            (RecordBoundary::Unstated, context) => (true, context),
            (RecordBoundary::Lines(lines), context) => {
                let in_body = self.lines.saturating_sub(self.format.header_lines.into());
                (in_body.is_multiple_of(u64::from(*lines)), context)
            }
            (_, Context::Csv(place, was_quoted)) => (!was_quoted, Context::Csv(place, place == CsvPlace::Quoted)),
            (_, Context::Qualities(lacking)) if letters < lacking => (false, Context::Qualities(lacking - letters)),
            (_, Context::Qualities(_)) => (false, Context::Plain),
            (RecordBoundary::Start(start), _) if head == start.as_bytes() => {
                (true, if start.starts_with('@') { Context::Sequence(0) } else { Context::Plain })
            }
            (_, Context::Sequence(so_far)) if head.starts_with(b"+") => (false, Context::Qualities(so_far)),
            (_, Context::Sequence(so_far)) => (false, Context::Sequence(so_far + letters)),
            (_, Context::Plain) => (false, Context::Plain),
        };
        self.context = context;
        begins
    }

    fn add_cut(&mut self, cut: Cut) {
        if self.cuts.last().is_some_and(|last| cut.offset - last.offset < self.spacing) {
            return;
        }
        self.cuts.push(cut);
        if self.cuts.len() == MOST_CUTS {
            self.spacing = (2 * self.spacing).max(2 * cut.offset / MOST_CUTS as u64);
            self.cuts.dedup_by(|next, kept| next.offset - kept.offset < self.spacing);
        }
    }
}

impl CsvPlace {
    /// As in RFC 4180, a quote opens a field only at its start. The fields may be parted by commas, semicolons, tabs or bars.
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Quoted, b'"') => Self::AfterQuote,
            (Self::Quoted, _) | (Self::StartOfField | Self::AfterQuote, b'"') => Self::Quoted,
            (_, b',' | b';' | b'\t' | b'|' | b'\n') => Self::StartOfField,
            _ => Self::Unquoted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(boundary: RecordBoundary, header_lines: u32) -> RecordFormat {
        RecordFormat { boundary, header_lines, output_header_lines: None }
    }

    /// The smallest chunks of the text, which must be the same however its bytes arrive.
    fn pieces<'a>(text: &'a str, format: &RecordFormat) -> Vec<&'a str> {
        let scan = |size: usize| {
            let mut scanner = RecordScanner::new(format.clone());
            text.as_bytes().chunks(size).for_each(|bytes| scanner.feed(bytes));
            scanner.finish().extent
        };
        let extent = scan(usize::MAX);
        assert!([1, 2, 3, 7].into_iter().all(|size| scan(size) == extent), "{text:?}");
        let mut rest = extent.whole().span();
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let end = extent.cut(&rest, 1).end;
            pieces.push(&text[rest.start.offset as usize..text.len().min(end.offset as usize)]);
            rest.start = end;
        }
        pieces
    }

    #[test]
    fn lines_and_groups_of_lines_are_whole_whatever_ends_them() {
        let lines = |count| format(RecordBoundary::Lines(count), 0);
        assert_eq!(pieces("a\r\n\r\nbc", &lines(1)), ["a\r\n", "\r\n", "bc"]);
        assert_eq!(pieces("1\n2\n3\n4\n5\n", &lines(2)), ["1\n2\n", "3\n4\n", "5\n"]);
        assert_eq!(pieces("", &lines(1)), [""]);
    }

    #[test]
    fn a_header_is_no_record_and_goes_alone_unless_its_output_is_stated() {
        let with_header = format(RecordBoundary::Lines(2), 1);
        assert_eq!(pieces("h\n1\n2\n3\n4\n", &with_header), ["h\n", "1\n2\n", "3\n4\n"]);
        assert_eq!(pieces("h\n", &with_header), ["h\n"]);
        let stated = RecordFormat { output_header_lines: Some(1), ..with_header };
        assert_eq!(pieces("h\n1\n2\n3\n4\n", &stated), ["h\n1\n2\n", "3\n4\n"]);
    }

    #[test]
    fn a_record_begins_only_where_a_line_does() {
        let fasta = format(RecordBoundary::Start(">>".into()), 0);
        assert_eq!(pieces(">>a\nA>>C\n>\n>>b\n>>", &fasta), [">>a\nA>>C\n>\n", ">>b\n", ">>"]);
    }

    #[test]
    fn fastq_qualities_that_begin_with_an_at_sign_begin_no_record() {
        let records = ["@a\nACGT\n+\n@III\n", "@b\r\nAC\r\nGT\r\n+b\r\n@I\r\n@I\r\n", "@empty\n\n+\n\n", "@c\nA\n+\n@"];
        assert_eq!(pieces(&records.concat(), &format(RecordBoundary::Start("@".into()), 0)), records);
    }

    #[test]
    fn a_csv_row_goes_on_through_a_quoted_line_break() {
        let rows = ["a,\"b\n\"\"c\"\"\n\",d\n", "5\" disk,x\n", "\"\",\"\n\"\r\n", "last"];
        assert_eq!(pieces(&rows.concat(), &format(RecordBoundary::CsvRows, 0)), rows);
    }

    #[test]
    fn a_quoted_line_break_ends_neither_a_header_nor_a_row_with_bars() {
        let rows = ["id|\"weight\n(kg)\"\n", "1|\"a\nb\"\n", "2|c\n"];
        assert_eq!(pieces(&rows.concat(), &format(RecordBoundary::CsvRows, 1)), rows);
    }

    #[test]
    fn sequences_are_known_by_their_text_unless_records_are_stated() {
        for (text, stated, expected) in [
            ("\r\n>a\nAC\n", RecordBoundary::Unstated, RecordBoundary::Start(">".into())),
            ("@a\nAC\n+\nII\n", RecordBoundary::Unstated, RecordBoundary::Start("@".into())),
            ("@ann\n@bob\n@cy\n", RecordBoundary::Unstated, RecordBoundary::Unstated),
            (">a\nAC\n", RecordBoundary::Lines(1), RecordBoundary::Lines(1)),
        ] {
            assert_eq!(format(stated, 0).for_text(text.as_bytes()).boundary, expected, "{text:?}");
        }
    }

    #[test]
    fn many_records_leave_few_cuts_that_are_evenly_spread_and_rightly_numbered() {
        let mut scanner = RecordScanner::new(format(RecordBoundary::Lines(1), 0));
        let block = "123456789\n".repeat(1000);
        (0..1000).for_each(|_| scanner.feed(block.as_bytes()));
        assert!((MOST_CUTS / 4..MOST_CUTS).contains(&scanner.cuts.len()));
        assert!(scanner.cuts.iter().all(|cut| cut.offset == 10 * cut.record));
        assert!(scanner.cuts.windows(2).all(|pair| pair[1].offset - pair[0].offset <= 200));
        assert_eq!(scanner.finish().extent.whole().records(), 1_000_000);
    }
}
