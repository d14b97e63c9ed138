//! Files of past load. [`load_recordings`] tells them apart by what they hold: `sadf -d`, Ganglia's XML, or a CSV
//! `trace`. `swf` reads a batch system's log.

mod spacing;
pub mod swf;
pub(crate) mod trace;

use std::path::Path;

use gleaner_collectors::monitoring::ganglia;
use gleaner_collectors::monitoring::sadf::{self, Cause, Flaw};
use gleaner_model::{History, LoadRecording, LoadSource};
use jiff::tz::TimeZone;
pub use trace::FORMULA_MARKS;

use crate::source::Rules;
use crate::text::{self, Charset};
use crate::{Position, Problem, Problems, quantity};

const SADF_ADVICE: &str = "give what `sadf -d` prints for sysstat's file, with its header";

/// Reads one host's history from a CSV file with `time` and `busy`.
pub fn load_trace(file: &Path, zone: &TimeZone) -> Result<History, Problems> {
    let name = file.display().to_string();
    let mut problems = Problems::default();
    let text = problems.record(text::read(file, &name, Charset::Declared));
    let recordings = text.and_then(|text| trace::parse(&text, &name, zone, Rules::CURRENT, &mut problems));
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let history = recordings.and_then(|recordings| problems.record(trace::pick(recordings, &[stem], &name)));
    history.filter(|_| problems.errors.is_empty()).ok_or(problems)
}

/// Reads a file of any hosts' history. `-` is standard input. `None` if the file is other XML, and so a sweep.
pub fn load_recordings(file: &Path, zone: &TimeZone) -> Result<Option<LoadSource>, Problems> {
    let (path, name) = if file == Path::new("-") {
        (Path::new("/dev/stdin"), "standard input".into())
    } else {
        (file, file.display().to_string())
    };
    let mut problems = Problems::default();
    let text = text::read(path, &name, Charset::Declared).map_err(|problem| match problem.position {
        Some(_) => problem.suggest(format!("save it as UTF-8, or {SADF_ADVICE}")),
        None => problem,
    });
    let recordings = match problems.record(text) {
        Some(text) if ganglia::recognizes(&text) => problems.record(from_ganglia(&text, &name)),
        Some(text) if text.trim_start().starts_with('<') => return Ok(None),
        Some(text) if sadf::recognizes(&text) => problems.record(from_sadf(&text, &name, zone)),
        Some(text) => trace::parse(&text, &name, zone, Rules::CURRENT, &mut problems),
        None => None,
    };
    let recordings = recordings.filter(|_| problems.errors.is_empty()).ok_or(problems)?;
    Ok(Some(LoadSource::File { name, recordings }))
}

pub(crate) fn from_sadf(text: &str, name: &str, zone: &TimeZone) -> Result<Vec<LoadRecording>, Problem> {
    let position = |line| Position::of_line(name, line);
    if !sadf::recognizes(text) && !text.trim().is_empty() {
        return Err(position(1).problem("this is not the output of `sadf -d`").suggest(SADF_ADVICE));
    }
    let series = sadf::parse(text, |time| quantity::moment(&time.replace(',', "."), zone).map(|moment| moment.0));
    let series = series.map_err(|Flaw { line, cause }| match cause {
        Cause::Time(problem) => problem.at(&position(line as u32)),
        Cause::Other(cause) => position(line as u32).problem(cause).suggest("run `sadf -d` again, or remove the row"),
    })?;
    Ok(series.into_iter().map(LoadRecording::from).collect())
}

fn from_ganglia(text: &str, name: &str) -> Result<Vec<LoadRecording>, Problem> {
    let series = ganglia::parse(text, None).map_err(|failure| Problem::new(format!("{name} {failure}")))?;
    Ok(series.into_iter().map(LoadRecording::from).collect())
}
