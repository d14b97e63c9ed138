//! `gleaner backtest`.

use std::fs;
use std::path::{Path, PathBuf};

use gleaner_model::{History, Seconds};
use gleaner_report::{self as report, Clock};
use gleaner_scheduler::forecast::backtest::{Settings, backtest};
use gleaner_service::now;
use gleaner_spec::{self as spec, Problem};
use jiff::tz::TimeZone;
use serde_json::json;

use super::chart::Chart;
use super::output::{self, Output, Refusal, Status};
use super::{open_store, values};

const ALL_HISTORY: Seconds = Seconds(3650.0 * Seconds::DAY.0);
/// Fewer forecasts than this would give figures that mean nothing.
const FEWEST_CASES: usize = 10;
const MOST_NAMES_SUGGESTED: usize = 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// CSV files with `time` and `busy`, folders of them, or hosts used so far [default: all of those hosts]
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Tasks' times on an idle host [default: three that suit the history's length]
    #[arg(long, value_name = "TIME,TIME", value_delimiter = ',', value_parser = length)]
    work: Vec<Seconds>,
    /// Let each forecast see only this much history
    #[arg(long, value_name = "TIME", value_parser = length)]
    history: Option<Seconds>,
    /// Also write the calibration chart to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// For the choice of moments and pools, and for the forecasts
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn length(text: &str) -> Result<Seconds, String> {
    let length = values::duration(text)?;
    if length >= Seconds(1.0) { Ok(length) } else { Err("give at least 1s".into()) }
}

pub(super) fn run(arguments: &Arguments, output: Output) -> Result<Status, Refusal> {
    let chart = Chart::of(arguments.svg.clone(), output)?;
    let clock = Clock { now: now(), zone: TimeZone::system() };
    let promises = match arguments.sources.is_empty() {
        true => open_store()?.costs().first_forecasts().map_err(Refusal::could_not_run)?,
        false => Vec::new(),
    };
    let (names, histories): (Vec<String>, Vec<History>) = read(&arguments.sources)?.into_iter().unzip();
    let settings = Settings { lengths: arguments.work.clone(), memory: arguments.history, seed: arguments.seed };
    let backtest = backtest(&histories, &settings);

    let too_little = |(name, history): (&String, &History)| {
        let watched = Seconds(history.0.iter().map(|sample| sample.usage.seconds).sum());
        let shortest = backtest.lengths.iter().min().copied().unwrap_or_default();
        let samples = report::count(history.0.len(), "sample");
        Problem::new(format!("{name} has too little history ({watched} in {samples}) to test work of {shortest}"))
            .suggest("bring in more with `gleaner history import`, or choose a shorter --work")
    };
    let problems = names.iter().zip(&histories).map(too_little);
    let is_enough = backtest.hosts.cases() >= FEWEST_CASES;
    if !is_enough && promises.is_empty() {
        return Err(Refusal::bad_input(problems));
    }
    let unused =
        problems.zip(&backtest.cases).filter_map(|(problem, &cases)| (cases == 0 || !is_enough).then_some(problem));
    output::warn(Vec::from_iter(unused).iter());

    let backtest = Some(&backtest).filter(|_| is_enough);
    let svg = backtest.map(|backtest| chart.deliver(|| report::backtest::svg(backtest))).transpose()?.flatten();
    let text = || {
        let parts =
            [backtest.map(report::backtest::text).unwrap_or_default(), report::promises::text(&promises, &clock)];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
    };
    let json = || {
        let untested =
            || report::document(clock.now, json!({ "hosts": [], "work": [], "single": null, "pools": null }));
        let mut document =
            backtest.map_or_else(untested, |backtest| report::backtest::json(backtest, &names, clock.now));
        document["runs"] = report::promises::json(&promises, &clock);
        document
    };
    output.show(|| svg.unwrap_or_else(text), json)?;
    Ok(Status::Done)
}

/// Each history with its name. A source that is no file or folder names a stored host.
fn read(sources: &[PathBuf]) -> Result<Vec<(String, History)>, Refusal> {
    let (paths, hosts): (Vec<&PathBuf>, Vec<&PathBuf>) = sources.iter().partition(|source| source.exists());
    let (mut files, mut found, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        traces_in(path).map_or_else(|problem| problems.push(problem), |traces| files.extend(traces));
    }
    files.sort();
    files.dedup();
    for file in files {
        match spec::load_trace(&file, &TimeZone::system()) {
            Ok(history) => found.push((file.display().to_string(), history)),
            Err(all) => problems.extend(all.errors.iter().cloned()),
        }
    }
    if sources.is_empty() || !hosts.is_empty() {
        found.extend(stored(&hosts, &mut problems)?);
    }
    if found.is_empty() && problems.is_empty() {
        let problem = Problem::new("no host has any history yet");
        problems.push(problem.suggest("name a CSV file or a folder of them, or use `gleaner history import`"));
    }
    if problems.is_empty() { Ok(found) } else { Err(Refusal::bad_input(problems)) }
}

fn traces_in(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries =
        fs::read_dir(path).map_err(|error| Problem::new(format!("cannot read {}: {error}", path.display())))?;
    let files = entries.flatten().map(|entry| entry.path()).filter(|file| has_extension(file, "csv") && !file.is_dir());
    let files: Vec<PathBuf> = files.collect();
    if files.is_empty() { Err(Problem::new(format!("{} has no .csv files", path.display()))) } else { Ok(files) }
}

/// The hosts of those names, or all if there are no names.
fn stored(names: &[&PathBuf], problems: &mut Vec<Problem>) -> Result<Vec<(String, History)>, Refusal> {
    let store = open_store()?;
    let known = store.hosts().known().map_err(Refusal::could_not_run)?;
    let choices: Vec<&str> = known.iter().take(MOST_NAMES_SUGGESTED).map(|known| known.host.name.as_str()).collect();
    for name in names.iter().filter(|name| !known.iter().any(|known| name.as_os_str() == &*known.host.name)) {
        let problem = Problem::new(format!("there is no file, folder or known host `{}`", name.display()));
        problems.push(match choices.is_empty() {
            true => problem.suggest("no host has been used yet"),
            false => problem.suggest(format!("known hosts include {}", choices.join(", "))),
        });
    }
    let is_wanted = |host: &str| names.is_empty() || names.iter().any(|name| name.as_os_str() == host);
    let wanted = known.into_iter().filter(|known| is_wanted(&known.host.name));
    wanted
        .map(|known| Ok((known.host.name, store.history().of(known.key, ALL_HISTORY).map_err(Refusal::could_not_run)?)))
        .collect()
}

fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
