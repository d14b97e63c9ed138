//! Divisible loads. A *split* is a task whose work is cut into *chunks* as it runs, with an attempt for each chunk.
//!
//! Positions in a split are counted in *units*: the bytes of a file, or the numbers of a range.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Seconds;

/// What a task divides.
#[derive(Clone, Debug, PartialEq)]
pub enum Split {
    /// The task's standard input.
    Input(RecordFormat),
    /// The whole numbers from `first` to `last`.
    Numbers { first: i64, last: i64 },
}

/// How a file is made of records.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordFormat {
    pub boundary: RecordBoundary,
    /// The lines at the top of the file that every chunk begins with.
    pub header_lines: u32,
    /// The lines at the top of each chunk's output that are kept only once. With `None`, those are what the program
    /// prints for the header alone.
    pub output_header_lines: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecordBoundary {
    /// Neither the user nor the file's name has said. A record is a line, unless [the text](RecordFormat::for_text) is
    /// of sequences.
    Unstated,
    /// Each record has so many lines.
    Lines(u32),
    /// A record begins at each line that begins with this text.
    Start(String),
    /// A record is a line, with those that a quoted field in it goes on to.
    CsvRows,
}

/// What the scheduler has to know of a split before its extent is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Division {
    /// The stated time that each chunk takes besides that of its records.
    pub startup: Option<Seconds>,
    /// The most units in a chunk, unless one record has more.
    pub largest: Option<u64>,
    /// The fixed timeout, which is for each chunk.
    pub timeout: Option<Seconds>,
}

/// A place between two records, with the units and the records that come before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cut {
    pub offset: u64,
    pub record: u64,
}

/// The records between two cuts. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Chunk {
    pub start: Cut,
    pub end: Cut,
    /// The edition and the size of the [`Extent`] which the chunk was cut from.
    pub edition: u64,
    pub of_units: u64,
}

/// All of a split's work, and where it can be cut.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    /// For a file, the possible cuts from its start to its end. A range of numbers can be cut anywhere.
    cuts: Option<Arc<[Cut]>>,
    end: Cut,
    /// This changes whenever the split begins again, as after an edit, so that no earlier chunk is taken for one of its own.
    edition: u64,
}

impl Split {
    /// The text that stands for the split in its task's identity. This is a stored format.
    pub(crate) fn identity(&self) -> String {
        let Self::Input(RecordFormat { boundary, header_lines, output_header_lines }) = self else {
            return "numbers".into();
        };
        let output_header = output_header_lines.map(|lines| lines.to_string()).unwrap_or_default();
        match boundary {
            RecordBoundary::Unstated => format!("{header_lines} {output_header} unstated"),
            RecordBoundary::Lines(lines) => format!("{header_lines} {output_header} lines {lines}"),
            RecordBoundary::Start(text) => format!("{header_lines} {output_header} start {text}"),
            RecordBoundary::CsvRows => format!("{header_lines} {output_header} csv"),
        }
    }

    /// What the split's records are called, in the plural.
    pub fn noun(&self) -> &'static str {
        if matches!(self, Self::Numbers { .. }) { "numbers" } else { "records" }
    }

    /// The first and the last of the chunk's numbers, or of its records, which count from 1. `None` if it has none.
    pub fn bounds_of(&self, chunk: Chunk) -> Option<(i64, i64)> {
        let origin = if let Self::Numbers { first, .. } = self { *first } else { 1 };
        let nth = |record| origin.wrapping_add_unsigned(record);
        (chunk.records() > 0).then(|| (nth(chunk.start.record), nth(chunk.end.record - 1)))
    }

    /// The chunk in words, such as "records 101 to 250".
    pub fn describe(&self, chunk: Chunk) -> String {
        match self.bounds_of(chunk) {
            Some((first, last)) if first == last => format!("{} {first}", self.noun().trim_end_matches('s')),
            Some((first, last)) => format!("{} {first} to {last}", self.noun()),
            None if matches!(self, Self::Input(RecordFormat { header_lines: 1.., .. })) => "the header alone".into(),
            None => "no records".into(),
        }
    }
}

impl Chunk {
    pub fn size(self) -> u64 {
        self.end.offset - self.start.offset
    }

    /// The part of its split that the chunk is, from 0 to 1.
    pub fn share(self) -> f64 {
        self.size() as f64 / self.of_units.max(1) as f64
    }

    pub fn records(self) -> u64 {
        self.end.record - self.start.record
    }

    pub fn span(self) -> Range<Cut> {
        self.start..self.end
    }

    pub fn overlaps(self, span: &Range<Cut>) -> bool {
        self.start < span.end && span.start < self.end
    }
}

impl Extent {
    /// So many numbers, of which there is at least one.
    pub fn of_numbers(count: u64) -> Self {
        Self { cuts: None, end: Cut { offset: count.max(1), record: count.max(1) }, edition: 0 }
    }

    /// A file with these cuts after its start, in order, of which the last is its end. A file with no records still has
    /// one chunk, as one process would run once on it.
    pub fn of_file(cuts: impl IntoIterator<Item = Cut>) -> Self {
        let mut all = vec![Cut::default()];
        all.extend(cuts.into_iter().filter(|cut| cut.offset > 0));
        if all.len() == 1 {
            all.push(Cut { offset: 1, record: 0 });
        }
        Self { end: all[all.len() - 1], cuts: Some(all.into()), edition: 0 }
    }

    pub fn with_edition(self, edition: u64) -> Self {
        Self { edition, ..self }
    }

    pub fn whole(&self) -> Chunk {
        self.chunk(Cut::default()..self.end)
    }

    pub fn chunk(&self, span: Range<Cut>) -> Chunk {
        Chunk { start: span.start, end: span.end, edition: self.edition, of_units: self.end.offset }
    }

    pub fn has(&self, chunk: Chunk) -> bool {
        chunk.edition == self.edition && chunk.end <= self.end
    }

    /// Whether the units are bytes, which have to be sent.
    pub fn is_file(&self) -> bool {
        self.cuts.is_some()
    }

    /// The largest chunk of at most `size` units at the start of the span, or else the smallest there is. A piece with no
    /// records, which is a file's header, is a chunk of its own.
    pub fn cut(&self, span: &Range<Cut>, size: u64) -> Chunk {
        let wanted = span.start.offset.saturating_add(size.max(1));
        let end = match &self.cuts {
            None => Cut { offset: wanted, record: wanted },
            Some(cuts) => {
                let next = cuts.partition_point(|cut| *cut <= span.start).min(cuts.len() - 1);
                let fitting = cuts.partition_point(|cut| cut.offset <= wanted) - 1;
                cuts[if cuts[next].record == span.start.record { next } else { next.max(fitting) }]
            }
        };
        self.chunk(span.start..end.min(span.end))
    }
}

/// The spans in order, with those that meet or overlap joined.
pub fn merge_spans(spans: impl IntoIterator<Item = Range<Cut>>) -> Vec<Range<Cut>> {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let meets = next.start <= last.end;
        if meets {
            last.end = last.end.max(next.end);
        }
        meets
    });
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(offset: u64, record: u64) -> Cut {
        Cut { offset, record }
    }

    #[test]
    fn a_file_is_cut_only_between_records_and_its_header_goes_alone() {
        let extent = Extent::of_file([cut(5, 0), cut(15, 1), cut(115, 2), cut(120, 3)]);
        let end = |from, size| extent.cut(&(from..cut(120, 3)), size).end;
        assert_eq!(end(cut(0, 0), 1000), cut(5, 0));
        assert_eq!([1, 109, 110, 1000].map(|size| end(cut(5, 0), size).record), [1, 1, 2, 3]);
        assert_eq!(extent.cut(&(cut(5, 0)..cut(115, 2)), u64::MAX).end, cut(115, 2));
    }

    #[test]
    fn chunks_are_named_by_their_records_or_numbers() {
        let numbers = Split::Numbers { first: -2, last: i64::MAX };
        let extent = Extent::of_numbers(10);
        let describe = |size| numbers.describe(extent.cut(&(cut(1, 1)..cut(10, 10)), size));
        assert_eq!([1, 99].map(describe), ["number -1", "numbers -1 to 7"]);
        let lines = RecordFormat { boundary: RecordBoundary::Lines(1), header_lines: 0, output_header_lines: None };
        assert_eq!(Split::Input(lines.clone()).describe(Extent::of_file([cut(9, 3)]).whole()), "records 1 to 3");
        assert_eq!(Split::Input(lines).describe(Extent::of_file([cut(0, 0)]).whole()), "no records");
    }
}
