//! A host's load history, from CSV with `time` and `busy`.

use gleaner_collectors::Usage;
use jiff::tz::TimeZone;

use super::sheet::{Row, Sheet};
use super::{Problem, Problems, quantity};
use crate::domain::{History, Moment, Sample};

/// A gap of more than this many usual spacings is time that nobody watched.
const LONG_GAP: f64 = 3.0;
/// The usual spacing is the median of this many gaps on either side.
const NEIGHBOURS: usize = 5;
/// The time that a lone row is taken to cover, in seconds.
const LONE_ROW: f64 = 300.0;
const MOST_ERRORS: usize = 10;

pub(super) fn parse(text: &str, name: &str, zone: &TimeZone, problems: &mut Problems) -> Option<History> {
    let sheet = problems.keep(Sheet::parse(text, name))?;
    let (time, busy) = (problems.keep(column(&sheet, "time")), problems.keep(column(&sheet, "busy")));
    let (time, busy) = (time?, busy?);
    let unit = if sheet.header.cell(busy).contains('%') { "%" } else { "" };
    let read = |row: &Row| -> Result<(Moment, f64), Problem> {
        let share = sheet.with_point(row.cell(busy));
        let share = if share.ends_with('%') { share } else { share + unit };
        Ok((quantity::moment(&sheet.with_point(row.cell(time)), zone)?, quantity::share(&share)?))
    };

    let (mut points, mut errors) = (Vec::with_capacity(sheet.rows.len()), 0);
    let is_missing =
        |row: &Row| ["", "nan", "na", "n/a", "null"].iter().any(|word| row.cell(busy).eq_ignore_ascii_case(word));
    for row in sheet.rows.iter().filter(|row| !is_missing(row)) {
        match problems.keep(read(row).map_err(|problem| problem.at(&sheet.place(row)))) {
            Some(point) => points.push(point),
            None if errors + 1 == MOST_ERRORS => return None,
            None => errors += 1,
        }
    }
    if points.is_empty() && errors == 0 {
        problems
            .errors
            .add(sheet.place(&sheet.header).problem("the trace has no rows").suggest("add some, or remove <trace>"));
    }
    points.sort_by(|one, other| one.0.0.total_cmp(&other.0.0));
    Some(history(&points))
}

fn column(sheet: &Sheet, name: &str) -> Result<usize, Problem> {
    let is_named = |&column: &usize| {
        let first_word = sheet.header.cell(column).split([' ', '(', '[', '%']).next().unwrap_or_default();
        first_word.eq_ignore_ascii_case(name) || (name == "time" && first_word.eq_ignore_ascii_case("timestamp"))
    };
    (0..sheet.header.width()).find(is_named).ok_or_else(|| {
        sheet
            .place(&sheet.header)
            .problem(format!("the trace has no `{name}` column"))
            .suggest("begin with the line time,busy")
    })
}

/// Rows with one time are averaged.
fn history(points: &[(Moment, f64)]) -> History {
    let mean = |rows: &[(Moment, f64)]| (rows[0].0, rows.iter().map(|row| row.1).sum::<f64>() / rows.len() as f64);
    let points: Vec<(Moment, f64)> = points.chunk_by(|one, other| one.0 == other.0).map(mean).collect();
    let gaps: Vec<f64> = points.windows(2).map(|pair| (pair[1].0 - pair[0].0).0).collect();
    let samples = points.iter().enumerate().map(|(index, &(end, busy))| {
        let mut near = gaps[index.saturating_sub(NEIGHBOURS)..(index + NEIGHBOURS).min(gaps.len())].to_vec();
        near.sort_by(f64::total_cmp);
        let usual = near.get(near.len().saturating_sub(1) / 2).copied().unwrap_or(LONE_ROW);
        let gap = index.checked_sub(1).map(|before| gaps[before]);
        let seconds = gap.filter(|&gap| gap <= LONG_GAP * usual).unwrap_or(usual);
        Sample { end, usage: Usage { seconds, busy: busy * seconds, ..Usage::default() } }
    });
    History(samples.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Vec<(f64, f64, f64)> {
        let history = parse(text, "t.csv", &TimeZone::UTC, &mut Problems::default()).unwrap();
        history.0.iter().map(|sample| (sample.end.0, sample.usage.seconds, sample.usage.utilization())).collect()
    }

    #[test]
    fn a_row_covers_the_interval_before_it_but_not_a_long_gap() {
        let expected = [(60.0, 60.0, 0.5), (120.0, 60.0, 0.25), (180.0, 60.0, 0.0), (9000.0, 60.0, 1.0)];
        assert_eq!(rows("time,busy\n60,0.5\n120,0.25\n180,0\n9000,1\n"), expected);
        assert_eq!(rows("Busy (%);Time\n100;9000\n25,0;120\n;150\n50;1970-01-01T00:01:00Z\n0;180"), expected);
    }

    #[test]
    fn a_bare_percentage_is_refused_with_its_line() {
        let mut problems = Problems::default();
        parse("time,busy\n60,0.5\n120,45\n", "t.csv", &TimeZone::UTC, &mut problems);
        assert_eq!(problems.errors.iter().next().unwrap().place.as_ref().unwrap().line, 3);
    }
}
