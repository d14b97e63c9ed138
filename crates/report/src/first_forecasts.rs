//! Real runs' first forecasts, beside what happened.

use gleaner_model::Seconds;
use gleaner_predict::median;
use gleaner_store::FirstForecast;
use serde_json::{Value, json};

use crate::render::text::table;
use crate::{Clock, count};

const RUNS_SHOWN: usize = 10;
const LONGEST_COMMAND: usize = 32;

/// The error of p50 as a share of the outcome, if the run finished.
fn error(forecast: &FirstForecast) -> Option<f64> {
    Some(forecast.quantiles[1] / forecast.elapsed?.max(Seconds(1e-9)) - 1.0)
}

pub fn text(forecasts: &[FirstForecast], clock: &Clock) -> String {
    if forecasts.is_empty() {
        return String::new();
    }
    let rows = forecasts[forecasts.len().saturating_sub(RUNS_SHOWN)..].iter().map(|forecast| {
        let began = clock.at(forecast.began - clock.now, Seconds::DAY * 7.0);
        let command = console::truncate_str(&forecast.command, LONGEST_COMMAND, "…").into();
        let took = forecast.elapsed.map_or_else(|| "unfinished".into(), |elapsed| elapsed.to_string());
        let error = error(forecast).map(|error| format!("{:+.0}%", error * 100.0));
        let quantiles = forecast.quantiles.map(|time| time.to_string());
        [began, command, forecast.tasks.to_string()].into_iter().chain(quantiles).chain([took]).chain(error).collect()
    });
    let errors = Vec::from_iter(forecasts.iter().filter_map(error).map(f64::abs));
    let is_held = |forecast: &&FirstForecast| {
        forecast.elapsed.is_some_and(|elapsed| (forecast.quantiles[0]..=forecast.quantiles[2]).contains(&elapsed))
    };
    let summary = median(errors.iter().copied()).map(|median| {
        let held = forecasts.iter().filter(is_held).count();
        let runs = count(errors.len(), "finished run");
        format!("Of {runs}, {held} ended within p10..p90. The median error of p50 is {:.0}%.\n", median * 100.0)
    });
    let header = ["began", "command", "tasks", "p10", "p50", "p90", "took", "error"];
    format!("First forecasts of real runs\n{}{}", table(&header, rows), summary.unwrap_or_default())
}

pub fn json(forecasts: &[FirstForecast], clock: &Clock) -> Value {
    let runs = forecasts.iter().map(|FirstForecast { began, command, tasks, made, quantiles: [p10, p50, p90], elapsed }| {
        json!({ "began": *began - clock.now, "command": command, "tasks": tasks, "made": made, "p10": p10, "p50": p50, "p90": p90, "elapsed": elapsed })
    });
    runs.collect()
}
