//! Hosts' load history, from CSV with `time` and `busy`.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_collectors::monitoring::candidates;
use gleaner_model::{History, LoadRecording};
use jiff::tz::TimeZone;

use super::spacing::{self, TraceRow};
use crate::source::Rules;
use crate::tables::{Table, TableRow, with_point};
use crate::values::dates::{self, DateOrder};
use crate::values::moment::moment_in_order;
use crate::{Position, Problem, Problems, quantity};

const MOST_ERRORS: usize = 10;
/// What `busy` says in a row in which the host could not be used.
const DOWN: &str = "down";
/// A spreadsheet takes a cell that begins with one of these for a formula, unless a `'` comes first.
pub const FORMULA_MARKS: [char; 6] = ['=', '+', '-', '@', '\t', '\''];

/// One recording for each host in the file, with its samples in order.
pub(crate) fn parse(
    text: &str,
    name: &str,
    zone: &TimeZone,
    rules: Rules,
    problems: &mut Problems,
) -> Option<Vec<LoadRecording>> {
    let mut table = problems.record(Table::parse(text, name, rules))?;
    // No time and no share begins with `#`, so here such a row can only be a comment.
    table.rows.retain(|row| !row.may_be_comment);
    let columns = TraceColumns::of(&table, problems)?;
    let mut hosts = BTreeMap::<Option<&str>, Vec<TraceRow>>::new();
    let mut errors = 0;
    for row in table.rows.iter().filter(|row| !is_missing(row.cell(columns.busy))) {
        match problems.record(columns.read(row, zone).map_err(|problem| problem.at(&table.position(row)))) {
            Some((host, point)) => hosts.entry(host).or_default().push(point),
            None if errors + 1 == MOST_ERRORS => return None,
            None => errors += 1,
        }
    }
    if hosts.is_empty() && errors == 0 {
        let problem = table.position(&table.header).problem("the trace has no rows");
        problems.error(problem.suggest("add some, or leave the file out"));
    }
    if hosts.values().any(|points| are_spreadsheet_days(points)) {
        let problem = table.position(&table.rows[0]).problem("these times look like a spreadsheet's day numbers");
        problems.error(problem.suggest("format the column as a date and time, and save it again"));
    }
    let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
    let recording = |(host, points): (Option<&str>, _)| LoadRecording {
        is_named: host.is_some(),
        ..LoadRecording::of(host.unwrap_or(&stem), spacing::history(points))
    };
    (!hosts.is_empty()).then(|| hosts.into_iter().map(recording).collect())
}

/// The file's only history, or else that of the host with one of these names.
pub(crate) fn pick(mut recordings: Vec<LoadRecording>, names: &[String], file: &str) -> Result<History, Problem> {
    let instances = Vec::from_iter(recordings.iter().map(|recording| &recording.instance));
    let fits = if instances.len() == 1 { vec![0] } else { candidates(names, &instances) };
    let [index] = fits[..] else {
        let name = names.first().map_or("", String::as_str);
        let problem = Position::whole(file).problem(format!("it holds several hosts, and not exactly one `{name}`"));
        return Err(problem.suggest_among(name, instances.iter().map(|instance| instance.name.as_str())));
    };
    let LoadRecording { samples, outages, .. } = recordings.swap_remove(index);
    Ok(History { samples, outages })
}

/// Whether the times are a spreadsheet's day numbers. As seconds, they would be several samples a second, all on the
/// first day of 1970.
fn are_spreadsheet_days(points: &[TraceRow]) -> bool {
    let is_close = |pair: &[TraceRow]| (pair[1].end - pair[0].end).0.abs() < 0.5;
    points.iter().all(|point| (30_000.0..80_000.0).contains(&point.end.0))
        && points.iter().any(|point| point.end.0.fract() != 0.0)
        && points.windows(2).filter(|pair| is_close(pair)).count() * 2 >= points.len()
}

fn is_missing(cell: &str) -> bool {
    ["", "nan", "na", "n/a", "null"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The indexes of a trace's columns, and how their cells are written.
struct TraceColumns {
    time: usize,
    order: Option<DateOrder>,
    busy: usize,
    is_percent: bool,
    host: Option<usize>,
    interval: Option<usize>,
    jobs: Option<[usize; 3]>,
}

impl TraceColumns {
    fn of(table: &Table, problems: &mut Problems) -> Option<Self> {
        let find = |names: &[&str]| {
            (0..table.header.width()).find(|&column| {
                let first_word = table.header.cell(column).split([' ', '(', '[', '%']).next().unwrap_or_default();
                names.iter().any(|name| first_word.eq_ignore_ascii_case(name))
            })
        };
        let mut require = |names: &[&str]| {
            let problem = || table.position(&table.header).problem(format!("the trace has no `{}` column", names[0]));
            problems.record(find(names).ok_or_else(|| problem().suggest("begin with the line time,busy")))
        };
        let time = require(&["time", "timestamp"]);
        let busy = require(&["busy"]);
        let (time, busy) = (time?, busy?);
        let jobs = || Some([find(&["jobs"])?, find(&["job_seconds"])?, find(&["job_squares"])?]);
        Some(Self {
            time,
            order: dates::order_of(table.rows.iter().map(|row| row.cell(time))),
            busy,
            is_percent: table.header.cell(busy).contains('%'),
            host: find(&["host", "hostname"]),
            interval: find(&["interval"]),
            jobs: jobs(),
        })
    }

    fn read<'a>(&self, row: &'a TableRow, zone: &TimeZone) -> Result<(Option<&'a str>, TraceRow), Problem> {
        let cell = |column| with_point(row.cell(column));
        let given = |column| Some(cell(column)).filter(|cell| !is_missing(cell));
        let end = moment_in_order(&cell(self.time), zone, self.order)?;
        let busy = self.read_busy(&cell(self.busy))?;
        let interval = self.interval.and_then(given).map(|cell| quantity::interval(&cell)).transpose()?;
        let mut jobs = [0.0; 3];
        for (sum, column) in jobs.iter_mut().zip(self.jobs.into_iter().flatten()) {
            *sum = given(column).map_or(Ok(0.0), |cell| quantity::sum(&cell))?;
        }
        let host = self.host.map(|column| host_name(row.cell(column))).transpose()?;
        Ok((host, TraceRow { end, busy, interval, jobs }))
    }

    /// The owners' share, or `None` for a host that was down.
    fn read_busy(&self, cell: &str) -> Result<Option<f64>, Problem> {
        if cell.eq_ignore_ascii_case(DOWN) {
            return Ok(None);
        }
        if cell.chars().all(char::is_alphabetic) {
            let problem = Problem::new(format!("`{cell}` is not a share, and not `{DOWN}`"));
            return Err(problem.suggest(format!("give 0 to 1, or `{DOWN}` for a host that could not be used")));
        }
        let lacks_unit = self.is_percent && !cell.ends_with('%');
        if lacks_unit { quantity::share(&format!("{cell}%")) } else { quantity::share(cell) }.map(Some)
    }
}

fn host_name(cell: &str) -> Result<&str, Problem> {
    if cell.is_empty() {
        return Err(Problem::new("this row names no host").suggest("fill in the `host` column, or remove it"));
    }
    Ok(cell.strip_prefix('\'').filter(|name| name.starts_with(FORMULA_MARKS)).unwrap_or(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_of(host: &str, text: &str) -> Result<Vec<(f64, f64, f64)>, Problem> {
        let recordings = parse(text, "t.csv", &TimeZone::UTC, Rules::CURRENT, &mut Problems::default()).unwrap();
        let history = pick(recordings, &[host.into()], "t.csv")?;
        Ok(history
            .samples
            .iter()
            .map(|sample| (sample.end.0, sample.usage.seconds, sample.usage.utilization()))
            .collect())
    }

    #[test]
    fn a_row_covers_the_interval_before_it_but_not_a_long_gap() {
        let rows = |text| rows_of("any", text).unwrap();
        let expected = [(60.0, 60.0, 0.5), (120.0, 60.0, 0.25), (180.0, 60.0, 0.0), (9000.0, 60.0, 1.0)];
        assert_eq!(rows("time,busy\n60,0.5\n120,0.25\n180,0\n9000,1\n"), expected);
        assert_eq!(rows("time,busy\n60,0.5\n#90,1\n120,0.25\n# a reboot\n180,0\n9000,1\n"), expected);
        assert_eq!(rows("time,busy\n60,0\n60,1\n120,0.25\n180,0\n9000,1\n"), expected);
        assert_eq!(rows("Busy (%);Time\n100;9000\n25,0;120\n;150\n50;1970-01-01T00:01:00Z\n0;180"), expected);
    }

    #[test]
    fn rows_that_say_down_are_outages_and_no_load_and_a_gap_stays_unknown() {
        let text = "time,busy %\n60,50\n120,down\n180, DOWN \n240,25\n300,Down\n9000,down\n9060,0\n";
        assert_eq!(rows_of("any", text).unwrap(), [(60.0, 60.0, 0.5), (240.0, 60.0, 0.25), (9060.0, 60.0, 0.0)]);
        let recordings = parse(text, "t.csv", &TimeZone::UTC, Rules::CURRENT, &mut Problems::default()).unwrap();
        let outages = recordings[0].outages.iter().map(|outage| (outage.span.start.0, outage.span.end.0));
        assert_eq!(Vec::from_iter(outages), [(60.0, 180.0), (240.0, 300.0), (8940.0, 9000.0)]);
    }

    #[test]
    fn hosts_and_intervals_are_heeded() {
        let text = "host,time,busy,interval\na.lab,60,1,10\n'=b,60,0.5,1m\na.lab,120,0,600\n";
        assert_eq!(rows_of("a", text).unwrap(), [(60.0, 10.0, 1.0), (120.0, 60.0, 0.0)]);
        assert_eq!(rows_of("=b", text).unwrap(), [(60.0, 60.0, 0.5)]);
        assert!(rows_of("c", text).unwrap_err().message.contains("several hosts"));
    }

    #[test]
    fn one_date_settles_the_order_of_all() {
        let iso = rows_of("any", "time,busy\n2024-01-12 23:00,0.5\n2024-01-13 00:00,0.25").unwrap();
        for text in [
            "time\tbusy\n12/01/2024 23:00\t0,5\n13/01/2024 00:00\t0,25",
            "time,busy\n1/12/2024 11:00 PM,\"0,5\"\n1/13/2024 12:00 AM,25%",
        ] {
            assert_eq!(rows_of("any", text).unwrap(), iso);
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (rows, line, cause) in [
            ("60,0.5\n120,45", 3, "not a share"),
            ("60,0.5\n120,off", 3, "not `down`"),
            ("01/02/2024 10:00,0\n01/02/2024 11:00,0", 2, "its day or its month"),
            ("13/01/2024,0\n01/14/2024,0", 3, "another order"),
            ("45304.25,0\n45304.2917,0", 2, "spreadsheet"),
        ] {
            let mut problems = Problems::default();
            parse(&format!("time,busy\n{rows}"), "t.csv", &TimeZone::UTC, Rules::CURRENT, &mut problems);
            let first = problems.errors.iter().next().unwrap();
            assert!(first.position.as_ref().unwrap().line == line && first.message.contains(cause), "{first:?}");
        }
    }
}
