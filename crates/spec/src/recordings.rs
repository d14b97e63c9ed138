//! Files of load history, told apart by what they hold: `sadf -d`, Ganglia's XML, or CSV.

use std::path::Path;

use gleaner_collectors::monitoring::ganglia;
use gleaner_collectors::monitoring::sadf::{self, Cause, Flaw};
use gleaner_model::{LoadRecording, LoadSource};
use jiff::tz::TimeZone;

use super::source::Rules;
use super::text::Charset;
use super::{Position, Problem, Problems, quantity, text, trace};

const SADF_ADVICE: &str = "give what `sadf -d` prints for sysstat's file, with its header";

/// `-` is standard input. `None` if the file is other XML, and so a sweep.
pub fn load_recordings(file: &Path, zone: &TimeZone) -> Result<Option<LoadSource>, Problems> {
    let (path, name) = match file == Path::new("-") {
        true => (Path::new("/dev/stdin"), "standard input".into()),
        false => (file, file.display().to_string()),
    };
    let mut problems = Problems::default();
    let text = text::read(path, &name, Charset::Declared).map_err(|problem| match problem.place {
        Some(_) => problem.suggest(format!("save it as UTF-8, or {SADF_ADVICE}")),
        None => problem,
    });
    let recordings = match problems.keep(text) {
        Some(text) if ganglia::recognizes(&text) => problems.keep(from_ganglia(&text, &name)),
        Some(text) if text.trim_start().starts_with('<') => return Ok(None),
        Some(text) if sadf::recognizes(&text) => problems.keep(from_sadf(&text, &name, zone)),
        Some(text) => trace::parse(&text, &name, zone, Rules::CURRENT, &mut problems),
        None => None,
    };
    let recordings = recordings.filter(|_| problems.errors.is_empty()).ok_or(problems)?;
    Ok(Some(LoadSource::File { name, recordings }))
}

pub(super) fn from_sadf(text: &str, name: &str, zone: &TimeZone) -> Result<Vec<LoadRecording>, Problem> {
    let place = |line| Position { line, column: 1, ..Position::whole(name) };
    if !sadf::recognizes(text) && !text.trim().is_empty() {
        return Err(place(1).problem("this is not the output of `sadf -d`").suggest(SADF_ADVICE));
    }
    let series = sadf::parse(text, |time| quantity::moment(&time.replace(',', "."), zone).map(|moment| moment.0));
    let series = series.map_err(|Flaw { line, cause }| match cause {
        Cause::Time(problem) => problem.at(&place(line as u32)),
        Cause::Other(cause) => place(line as u32).problem(cause).suggest("run `sadf -d` again, or remove the row"),
    })?;
    Ok(series.into_iter().map(LoadRecording::from).collect())
}

fn from_ganglia(text: &str, name: &str) -> Result<Vec<LoadRecording>, Problem> {
    let series = ganglia::parse(text, None).map_err(|failure| Problem::new(format!("{name} {failure}")))?;
    Ok(series.into_iter().map(LoadRecording::from).collect())
}
