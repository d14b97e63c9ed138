//! Real runs' first forecasts, beside what happened.

use gleaner_model::Seconds;
use gleaner_store::FirstForecast;
use serde_json::{Value, json};

use super::text::table;
use super::{Clock, count};

const RUNS_SHOWN: usize = 10;
const LONGEST_COMMAND: usize = 32;

/// The error of p50 as a share of the outcome, if the run finished.
fn error(promise: &FirstForecast) -> Option<f64> {
    Some(promise.quantiles[1] / promise.elapsed?.max(Seconds(1e-9)) - 1.0)
}

pub fn text(promises: &[FirstForecast], clock: &Clock) -> String {
    if promises.is_empty() {
        return String::new();
    }
    let rows = promises[promises.len().saturating_sub(RUNS_SHOWN)..].iter().map(|promise| {
        let began = clock.at(promise.began - clock.now, Seconds::DAY * 7.0);
        let command = console::truncate_str(&promise.command, LONGEST_COMMAND, "…").into();
        let took = promise.elapsed.map_or_else(|| "unfinished".into(), |elapsed| elapsed.to_string());
        let error = error(promise).map(|error| format!("{:+.0}%", error * 100.0));
        let quantiles = promise.quantiles.map(|time| time.to_string());
        [began, command, promise.tasks.to_string()].into_iter().chain(quantiles).chain([took]).chain(error).collect()
    });
    let mut errors = Vec::from_iter(promises.iter().filter_map(error).map(f64::abs));
    errors.sort_by(f64::total_cmp);
    let is_held = |promise: &&FirstForecast| {
        promise.elapsed.is_some_and(|elapsed| (promise.quantiles[0]..=promise.quantiles[2]).contains(&elapsed))
    };
    let summary = errors.get(errors.len() / 2).map(|median| {
        let (held, runs) = (promises.iter().filter(is_held).count(), count(errors.len(), "finished run"));
        format!("Of {runs}, {held} ended within p10..p90. The median error of p50 is {:.0}%.\n", median * 100.0)
    });
    let header = ["began", "command", "tasks", "p10", "p50", "p90", "took", "error"];
    format!("First forecasts of real runs\n{}{}", table(&header, rows), summary.unwrap_or_default())
}

pub fn json(promises: &[FirstForecast], clock: &Clock) -> Value {
    let runs = promises.iter().map(|FirstForecast { began, command, tasks, made, quantiles: [p10, p50, p90], elapsed }| {
        json!({ "began": *began - clock.now, "command": command, "tasks": tasks, "made": made, "p10": p10, "p50": p50, "p90": p90, "elapsed": elapsed })
    });
    runs.collect()
}
