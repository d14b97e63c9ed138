//! `gleaner backtest`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use gleaner_model::{History, Seconds, Zone};
use gleaner_report::{self as report, Clock};
use gleaner_scheduler::forecast::backtest::{self, BacktestOptions};
use gleaner_service::now;
use gleaner_spec::{self as spec, Problem};
use serde_json::json;

use crate::args::values;
use crate::context::{self, Context, open_store};
use crate::exit::{CommandError, CommandResult};
use crate::terminal::{self, ChartDestination};

const ALL_HISTORY: Seconds = Seconds(3650.0 * Seconds::DAY.0);
/// Fewer forecasts than this would give figures that mean nothing.
const FEWEST_CASES: usize = 10;
const MOST_NAMES_SUGGESTED: usize = 10;

#[derive(Args)]
pub(crate) struct BacktestArgs {
    /// CSV files with `time` and `busy`, folders of them, or hosts used so far [default: all of those hosts]
    #[arg(value_name = "SOURCE", value_parser = values::path())]
    pub(crate) sources: Vec<PathBuf>,
    /// Tasks' times on an idle host [default: three that suit the history's length]
    #[arg(long, value_name = "TIME,TIME", value_delimiter = ',', value_parser = length)]
    work: Vec<Seconds>,
    /// Let each forecast see only this much history
    #[arg(long, value_name = "TIME", value_parser = length)]
    history: Option<Seconds>,
    /// Also write the calibration chart to this file
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub(crate) svg: Option<PathBuf>,
    /// For the choice of moments and pools, and for the forecasts
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn length(text: &str) -> Result<Seconds, String> {
    let length = values::duration(text)?;
    if length >= Seconds(1.0) { Ok(length) } else { Err("give at least 1s".into()) }
}

pub(crate) fn backtest(args: &BacktestArgs, context: Context) -> CommandResult {
    let chart = ChartDestination::of(args.svg.clone(), context.output)?;
    let clock = Clock { now: now(), zone: context::zone() };
    let first_forecasts = if args.sources.is_empty() { open_store()?.costs().first_forecasts()? } else { Vec::new() };
    let (names, histories): (Vec<String>, Vec<History>) = read_histories(&args.sources)?.into_iter().unzip();
    let settings = BacktestOptions {
        lengths: args.work.clone(),
        memory: args.history,
        zone: Zone(clock.zone.clone()),
        seed: args.seed,
    };
    let tested = backtest::backtest(&histories, &settings);

    let is_enough = tested.hosts.cases() >= FEWEST_CASES;
    let shortest_work = tested.lengths.iter().min().copied().unwrap_or_default();
    let mut untested = Vec::new();
    for ((name, history), &cases) in names.iter().zip(&histories).zip(&tested.cases) {
        if cases == 0 || !is_enough {
            untested.push(too_little_history(name, history, shortest_work));
        }
    }
    if !is_enough && first_forecasts.is_empty() {
        return Err(CommandError::bad_input(untested));
    }
    terminal::warn(&untested);

    let tested = is_enough.then_some(&tested);
    let svg = match tested {
        Some(tested) => chart.deliver(|| report::backtest::svg(tested))?,
        None => None,
    };
    let text = || {
        let parts = [
            tested.map(report::backtest::text).unwrap_or_default(),
            report::first_forecasts::text(&first_forecasts, &clock),
        ];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
    };
    let json = || {
        let mut document = match tested {
            Some(tested) => report::backtest::json(tested, &names, clock.now),
            None => report::document(clock.now, json!({ "hosts": [], "work": [], "single": null, "pools": null })),
        };
        document["runs"] = report::first_forecasts::json(&first_forecasts, &clock);
        document
    };
    context.output.show(|| svg.unwrap_or_else(text), json)
}

fn too_little_history(name: &str, history: &History, work: Seconds) -> Problem {
    let watched = Seconds(history.samples.iter().map(|sample| sample.usage.seconds).sum());
    let samples = report::count(history.samples.len(), "sample");
    Problem::new(format!("{name} has too little history ({watched} in {samples}) to test work of {work}"))
        .suggest("bring in more with `gleaner history import`, or choose a shorter --work")
}

/// Each history with its name. A source that is no file or folder names a stored host.
fn read_histories(sources: &[PathBuf]) -> Result<Vec<(String, History)>, CommandError> {
    let (paths, hosts): (Vec<&PathBuf>, Vec<&PathBuf>) = sources.iter().partition(|source| source.exists());
    let mut files = Vec::new();
    let mut problems = Vec::new();
    for path in paths {
        match traces_in(path) {
            Ok(traces) => files.extend(traces),
            Err(problem) => problems.push(problem),
        }
    }
    files.sort();
    files.dedup();
    let mut found = Vec::new();
    for file in files {
        match spec::load_trace(&file, &context::zone()) {
            Ok(history) => found.push((file.display().to_string(), history)),
            Err(all) => problems.extend(all.errors.iter().cloned()),
        }
    }
    if sources.is_empty() || !hosts.is_empty() {
        found.extend(stored_histories(&hosts, &mut problems)?);
    }
    if found.is_empty() && problems.is_empty() {
        let problem = Problem::new("no host has any history yet");
        problems.push(problem.suggest("name a CSV file or a folder of them, or use `gleaner history import`"));
    }
    if problems.is_empty() { Ok(found) } else { Err(CommandError::bad_input(problems)) }
}

pub(crate) fn traces_in(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries =
        fs::read_dir(path).map_err(|error| Problem::new(format!("cannot read {}: {error}", path.display())))?;
    let files = entries.flatten().map(|entry| entry.path()).filter(|file| has_extension(file, "csv") && !file.is_dir());
    let files: Vec<PathBuf> = files.collect();
    if files.is_empty() {
        let problem = Problem::new(format!("{} has no .csv files", path.display()));
        return Err(
            problem.suggest("name the folder that holds the traces, or write one with `gleaner history export`")
        );
    }
    Ok(files)
}

/// The histories of the hosts that are named, or of all if none is. Unknown names are added to `problems`.
fn stored_histories(names: &[&PathBuf], problems: &mut Vec<Problem>) -> Result<Vec<(String, History)>, CommandError> {
    let store = open_store()?;
    let known = store.hosts().known()?;
    let choices: Vec<&str> = known.iter().take(MOST_NAMES_SUGGESTED).map(|known| known.host.name.as_str()).collect();
    for name in names.iter().filter(|name| !known.iter().any(|known| name.as_os_str() == &*known.host.name)) {
        let problem = Problem::new(format!("there is no file, folder or known host `{}`", name.display()));
        problems.push(if choices.is_empty() {
            problem.suggest("no host has been used yet")
        } else {
            problem.suggest(format!("known hosts include {}", choices.join(", ")))
        });
    }
    let is_wanted = |host: &str| names.is_empty() || names.iter().any(|name| name.as_os_str() == host);
    let wanted = known.into_iter().filter(|known| is_wanted(&known.host.name));
    wanted.map(|known| Ok((known.host.name, store.history().of(known.key, ALL_HISTORY)?))).collect()
}

fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
