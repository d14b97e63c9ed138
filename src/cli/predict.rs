//! `gleaner forecast` and `gleaner plan`, of files or of a live sweep.

use std::path::PathBuf;

use gleaner_model::Probability;
use gleaner_report::prediction::{self, Form};
use gleaner_spec::Problem;
use reqwest::Method;

use super::args::{Forecast, Reuse};
use super::chart::Chart;
use super::client::Client;
use super::flags::Predict;
use super::output::{Output, Refusal, Status, columns};
use super::{existing_store, study};

impl Output {
    fn form(self) -> Form {
        if self.is_json { Form::Json } else { Form::Text(columns()) }
    }
}

/// The sweep that the one argument names, unless that is a file.
fn named_sweep(Predict { input, at, planning }: &Predict, pilot: Option<usize>) -> Result<Option<String>, Refusal> {
    let ([word], true) = (&input.hosts.files[..], input.command_line().is_empty()) else { return Ok(None) };
    let store = if word.exists() && !word.is_dir() { None } else { existing_store()? };
    let record = store
        .map(|store| store.sweeps().find(word.to_str().or(Some(""))))
        .transpose()
        .map_err(Refusal::could_not_run)?
        .flatten();
    if record.is_some() && (at.is_some() || pilot.is_some() || planning.has_more_than_a_deadline()) {
        return Err(Refusal::bad_input([Problem::new("a live sweep is planned as it was submitted")
            .suggest("leave out all flags but --deadline, or name its files")]));
    }
    Ok(record.map(|record| record.id.0.to_string()))
}

async fn ask(
    sweep: &str,
    what: &str,
    arguments: &Predict,
    form: Form,
    confidence: Option<Probability>,
) -> Result<String, Refusal> {
    let format = match form {
        Form::Json => "json",
        Form::Text(_) => "text",
        Form::Svg => "svg",
    };
    let query = [
        ("format", Some(format.into())),
        ("columns", Some(columns().to_string())),
        ("zone", std::env::var("TZ").ok()),
        ("deadline", arguments.planning.deadline.clone()),
        ("confidence", confidence.map(|confidence| confidence.value().to_string())),
    ];
    let (client, query) =
        (Client::new()?, Vec::from_iter(query.into_iter().filter_map(|(name, value)| Some((name, value?)))));
    Ok(String::from_utf8_lossy(
        &client.bytes(client.request(Method::GET, &["sweeps", sweep, what]).query(&query)).await?,
    )
    .into_owned())
}

pub(super) async fn forecast(
    Forecast { pilot, what_if, confidence, reuse, predict }: Forecast,
    output: Output,
) -> Result<Status, Refusal> {
    let confidence = confidence.or(what_if.then_some(Probability::P90));
    let shown = match named_sweep(&predict, pilot)? {
        Some(sweep) => ask(&sweep, "forecast", &predict, output.form(), confidence).await?,
        None => {
            let (study, clock) = study::make(&predict, pilot, reuse).await?;
            prediction::forecast(&study, &study.scheme()?, confidence, &clock, output.form())
        }
    };
    output.print(shown)
}

pub(super) async fn plan(
    arguments: Predict,
    svg: Option<PathBuf>,
    pilot: Option<usize>,
    reuse: Reuse,
    output: Output,
) -> Result<Status, Refusal> {
    let (wants_chart, chart) = (svg.is_some(), Chart::of(svg, output)?);
    if let Some(sweep) = named_sweep(&arguments, pilot)? {
        let svg = if wants_chart { ask(&sweep, "plan", &arguments, Form::Svg, None).await? } else { String::new() };
        let shown = ask(&sweep, "plan", &arguments, output.form(), None).await?;
        return output.print(chart.deliver(|| svg)?.unwrap_or(shown));
    }
    let (study, clock) = study::make(&arguments, pilot, reuse).await?;
    let scheme = study.scheme()?;
    let svg = chart.deliver(|| prediction::plan(&study, &scheme, &clock, Form::Svg))?;
    output.print(svg.unwrap_or_else(|| prediction::plan(&study, &scheme, &clock, output.form())))
}
