//! One row for the tasks that differ only in some parameters, such as a seed.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::{Mean, ResultPage, TaskResult, TaskState, Values};
use gleaner_spec::Problem;
use serde_json::value::{RawValue, to_raw_value};

use super::order::{number_in, text_of};

/// Replaces the rows by their means `over` those parameters. `commands` has each row's command as it was written, as
/// the steps of a pipeline may well have the same parameters and values.
pub(super) fn take(page: &mut ResultPage, commands: &[impl Ord], over: &[String]) -> Result<(), Problem> {
    if let Some(name) = over.iter().find(|name| !page.results.is_empty() && !page.param_names.contains(name)) {
        let problem = Problem::new(format!("there is no parameter `{name}` to take a mean over"));
        return Err(problem.suggest_among(name, page.param_names.iter().map(String::as_str)));
    }
    page.param_names.retain(|name| !over.contains(name));
    let mut groups: Vec<Vec<TaskResult>> = Vec::new();
    let mut positions = BTreeMap::new();
    for (index, (mut row, command)) in page.results.drain(..).zip(commands).enumerate() {
        let had = row.params.len();
        row.params.retain(|name, _| !over.contains(name));
        let stands_alone = (row.params.len() == had).then_some(index);
        let position = *positions.entry((command, row.params.clone(), stands_alone)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(row);
    }
    page.results.extend(groups.iter().map(|group| mean_of(group)));
    Ok(())
}

/// The row for a group, which is not empty. Only its tasks that have succeeded count.
fn mean_of(group: &[TaskResult]) -> TaskResult {
    let (counted, left_out): (Vec<_>, Vec<_>) = group.iter().partition(|row| row.has_result());
    let figure = |of: fn(&TaskResult) -> Option<f64>| mean(&Vec::from_iter(counted.iter().filter_map(|row| of(row))));
    let common = |of: fn(&TaskResult) -> Option<&String>| {
        let first = of(counted.first()?)?;
        counted.iter().all(|row| of(row) == Some(first)).then(|| first.clone())
    };
    let mut values = Values::new();
    let mut deviations = BTreeMap::new();
    for name in BTreeSet::from_iter(counted.iter().flat_map(|row| row.values.keys())) {
        let all = Vec::from_iter(counted.iter().filter_map(|row| row.values.get(name)).filter(|it| it.get() != "null"));
        let numbers = Option::<Vec<f64>>::from_iter(all.iter().map(|value| number_in(&text_of(value))));
        let is_constant = all.iter().all(|value| value.get() == all[0].get());
        let value =
            if is_constant { all.first().copied().cloned() } else { numbers.as_deref().and_then(mean).map(as_json) };
        values.extend(value.map(|value| (name.clone(), value)));
        deviations.extend(numbers.as_deref().and_then(deviation).map(|deviation| (name.clone(), rounded(deviation))));
    }
    TaskResult {
        task: group[0].task.clone(),
        sweep: group.iter().map(|row| row.sweep).max().unwrap_or_default(),
        params: group[0].params.clone(),
        outcome: left_out.first().map_or(TaskState::Done, |row| row.outcome),
        host: common(|row| row.host.as_ref()),
        start: counted.iter().filter_map(|row| row.start).reduce(f64::min),
        elapsed: figure(|row| row.elapsed),
        cpu: figure(|row| row.cpu),
        peak_memory: figure(|row| Some(row.peak_memory? as f64)).map(|bytes| bytes as u64),
        exit_code: None,
        reason: left_out.iter().find_map(|row| row.reason.clone()),
        version: common(|row| row.version.as_ref()),
        commit: common(|row| row.commit.as_ref()),
        provenance: Vec::new(),
        values,
        unread: counted.iter().find_map(|row| row.unread.clone()),
        mean: Some(Mean { tasks: counted.len(), left_out: left_out.len(), deviations }),
    }
}

fn mean(numbers: &[f64]) -> Option<f64> {
    (!numbers.is_empty()).then(|| numbers.iter().sum::<f64>() / numbers.len() as f64)
}

/// The sample's standard deviation, if it is a finite number.
fn deviation(numbers: &[f64]) -> Option<f64> {
    let mean = mean(numbers)?;
    let squares: f64 = numbers.iter().map(|number| (number - mean).powi(2)).sum();
    Some((squares / (numbers.len() - 1) as f64).sqrt()).filter(|deviation| deviation.is_finite())
}

/// The number without the last digits, which only show how the sum was rounded.
fn rounded(number: f64) -> f64 {
    format!("{number:.13e}").parse().unwrap_or(number)
}

fn as_json(number: f64) -> Box<RawValue> {
    let json = match number {
        f64::INFINITY => to_raw_value("Infinity"),
        f64::NEG_INFINITY => to_raw_value("-Infinity"),
        _ if number.is_nan() => to_raw_value("NaN"),
        _ => to_raw_value(&rounded(number)),
    };
    json.unwrap_or_default()
}
