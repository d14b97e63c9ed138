//! `gleaner forecast` and `gleaner plan`. Those of files are made here, and those of a live sweep by the service.

use std::env;
use std::path::PathBuf;

use clap::Args;
use gleaner_api::client::PredictionOptions;
use gleaner_model::Probability;
use gleaner_report::prediction::{self, Form};
use gleaner_spec::Problem;

use super::preview;
use crate::args::values::{chance, pilot_size};
use crate::args::{PredictionArgs, ReuseArgs};
use crate::context::{Context, existing_store};
use crate::exit::{CommandError, CommandResult};
use crate::terminal::{ChartDestination, Output, columns, print_result};

#[derive(Args)]
pub(crate) struct ForecastArgs {
    /// First run this many tasks, spread over the parameters, and forecast the rest from what they took
    #[arg(long, value_name = "N", value_parser = pilot_size())]
    pilot: Option<u32>,
    /// Also give the fewest hosts that meet the deadline, what one more would buy, and the best time to start
    #[arg(long)]
    what_if: bool,
    /// How sure those answers are to be; 90% by default. It implies --what-if
    #[arg(long, value_name = "CHANCE", value_parser = chance)]
    confidence: Option<Probability>,
    #[command(flatten)]
    reuse: ReuseArgs,
    #[command(flatten)]
    prediction: PredictionArgs,
}

#[derive(Args)]
pub(crate) struct PlanArgs {
    /// Also write the Gantt chart to this file; with no name, print it instead of the text
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    svg: Option<PathBuf>,
    /// First run this many tasks, spread over the parameters, and plan the rest from what they took
    #[arg(long, value_name = "N", value_parser = pilot_size())]
    pilot: Option<u32>,
    #[command(flatten)]
    reuse: ReuseArgs,
    #[command(flatten)]
    prediction: PredictionArgs,
}

pub(crate) async fn forecast(args: ForecastArgs, context: Context) -> CommandResult {
    let confidence = args.confidence.or(args.what_if.then_some(Probability::P90));
    let form = form(context.output);
    if let Some(sweep) = named_sweep(&args.prediction, args.pilot)? {
        let options = live_options(&args.prediction, form, confidence);
        return print_result(&context.client()?.forecast(&sweep, &options).await?);
    }
    let (preview, clock) = preview::of_arguments(&args.prediction, args.pilot, args.reuse, context).await?;
    print_result(&prediction::forecast(&preview, &preview.plan()?, confidence, &clock, form))
}

pub(crate) async fn plan(args: PlanArgs, context: Context) -> CommandResult {
    let wants_chart = args.svg.is_some();
    let chart = ChartDestination::of(args.svg, context.output)?;
    let form = form(context.output);
    if let Some(sweep) = named_sweep(&args.prediction, args.pilot)? {
        let client = context.client()?;
        let options = |form| live_options(&args.prediction, form, None);
        let svg = if wants_chart { client.plan(&sweep, &options(Form::Svg)).await? } else { String::new() };
        let plan = client.plan(&sweep, &options(form)).await?;
        return print_result(&chart.deliver(|| svg)?.unwrap_or(plan));
    }
    let (preview, clock) = preview::of_arguments(&args.prediction, args.pilot, args.reuse, context).await?;
    let planned = preview.plan()?;
    let render = |form| prediction::plan(&preview, &planned, &clock, form);
    print_result(&chart.deliver(|| render(Form::Svg))?.unwrap_or_else(|| render(form)))
}

fn form(output: Output) -> Form {
    if output.is_json { Form::Json } else { Form::Text(columns()) }
}

/// The number of the submitted sweep that the one argument names, unless that argument is a file.
fn named_sweep(args: &PredictionArgs, pilot: Option<u32>) -> Result<Option<String>, CommandError> {
    let [word] = &args.sweep.hosts.files[..] else { return Ok(None) };
    if !args.sweep.command_line().is_empty() || (word.exists() && !word.is_dir()) {
        return Ok(None);
    }
    let (Some(name), Some(store)) = (word.to_str(), existing_store()?) else { return Ok(None) };
    let Some(record) = store.sweeps().find(Some(name))? else { return Ok(None) };
    if args.at.is_some() || pilot.is_some() || args.planning.has_more_than_a_deadline() {
        let problem = Problem::new("a live sweep is planned as it was submitted");
        return Err(problem.suggest("leave out all flags but --deadline, or name its files").into());
    }
    Ok(Some(record.id.0.to_string()))
}

fn live_options(args: &PredictionArgs, form: Form, confidence: Option<Probability>) -> PredictionOptions<'_> {
    PredictionOptions {
        format: match form {
            Form::Json => "json",
            Form::Text(_) => "text",
            Form::Svg => "svg",
        },
        columns: columns(),
        zone: env::var("TZ").ok(),
        deadline: args.planning.deadline.as_deref(),
        confidence: confidence.map(Probability::value),
    }
}
