//! `gleaner forecast` and `gleaner plan`. Those of files are made here, and those of a live sweep by the service. So is
//! the forecast of files while some sweep is live, as only the service knows what that leaves of the hosts.

use std::path::PathBuf;

use clap::Args;
use gleaner_api::client::{Client, PredictionOptions};
use gleaner_api::documents::{DeadlineChance, Message, Submission};
use gleaner_model::Probability;
use gleaner_report::prediction::{self, Form};
use gleaner_report::{Clock, printable};
use gleaner_service::{SweepPreview, no_tasks, now};
use gleaner_spec::Problem;
use gleaner_store::{Store, SweepRecord};
use serde_json::{Value, json};

use super::preview;
use crate::args::values::{self, chance, pilot_size};
use crate::args::{PlanningArgs, PredictionArgs, ReuseArgs};
use crate::context::{Context, existing_store, typed_words, zone_name};
use crate::exit::{CommandError, CommandResult};
use crate::terminal::{self, ChartDestination, Output, columns, print_result};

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
    pub(crate) prediction: PredictionArgs,
}

#[derive(Args)]
pub(crate) struct PlanArgs {
    /// Also write the Gantt chart to this file; with no name, print it instead of the text
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", value_parser = values::path())]
    pub(crate) svg: Option<PathBuf>,
    /// First run this many tasks, spread over the parameters, and plan the rest from what they took
    #[arg(long, value_name = "N", value_parser = pilot_size())]
    pilot: Option<u32>,
    #[command(flatten)]
    reuse: ReuseArgs,
    #[command(flatten)]
    pub(crate) prediction: PredictionArgs,
}

/// A forecast for people and for programs.
pub(crate) struct ShownForecast {
    pub(crate) text: String,
    pub(crate) document: Value,
}

pub(crate) async fn forecast(args: ForecastArgs, context: Context) -> CommandResult {
    let ForecastArgs { pilot, reuse, prediction, .. } = &args;
    let confidence = args.confidence.or(args.what_if.then_some(Probability::P90));
    if let Some(sweep) = live_sweep(prediction, *pilot, *reuse)? {
        let options = live_options(prediction, form(context.output), confidence);
        return print_result(&context.client()?.forecast(&sweep, &options).await?);
    }
    let is_about_now = prediction.at.is_none();
    let service = if is_about_now { busy_service(context).await? } else { None };
    let mut shown = match service {
        Some(_) if pilot.is_some() => {
            let submission = Submission { pilot: *pilot, ..preview::submission(prediction, *reuse)? };
            let postponed = preview::run_pilot(submission.clone(), context).await?;
            after_pilot(submission, &postponed, &prediction.planning, confidence, context).await?
        }
        Some(client) => ShownForecast::ask(&client, &preview::submission(prediction, *reuse)?, confidence).await?,
        None => {
            let (mut preview, clock) = preview::of_arguments(prediction, *pilot, *reuse, context).await?;
            if is_about_now {
                preview::count_caches(&mut preview).await?;
            }
            ShownForecast::make(&preview, confidence, &clock)?
        }
    };
    if pilot.is_none() {
        shown.offer_pilot();
    }
    context.output.show(|| shown.text.clone(), || &shown.document)
}

/// The forecast of the tasks that the submission's pilot has postponed, which are given by their ids.
pub(crate) async fn after_pilot(
    submission: Submission,
    postponed: &[String],
    planning: &PlanningArgs,
    confidence: Option<Probability>,
    context: Context,
) -> Result<ShownForecast, CommandError> {
    if let Some(client) = busy_service(context).await? {
        // The pilot has given up the results that --rerun was to replace, so what it has left is what is not done.
        return ShownForecast::ask(&client, &Submission { pilot: None, rerun: false, ..submission }, confidence).await;
    }
    let (mut preview, clock) = preview::after_pilot(submission.sweep, postponed, planning, None).await?;
    preview::count_caches(&mut preview).await?;
    ShownForecast::make(&preview, confidence, &clock)
}

impl ShownForecast {
    fn make(preview: &SweepPreview, confidence: Option<Probability>, clock: &Clock) -> Result<Self, CommandError> {
        let full = prediction::forecast(preview, &preview.plan()?, confidence, clock, Form::Full);
        Self::of_full(serde_json::from_str(&full).map_err(CommandError::could_not_run)?)
    }

    async fn ask(
        client: &Client,
        submission: &Submission,
        confidence: Option<Probability>,
    ) -> Result<Self, CommandError> {
        Self::of_full(client.preview(submission, &options(Form::Full, confidence)).await?)
    }

    /// Takes a document of the form `Full` apart, and prints its warnings.
    fn of_full(mut document: Value) -> Result<Self, CommandError> {
        let mut take = |name| document.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default();
        let text = serde_json::from_value(take("text")).map_err(CommandError::could_not_run)?;
        let warnings: Vec<Message> = serde_json::from_value(take("warnings")).map_err(CommandError::could_not_run)?;
        terminal::warn(&Vec::from_iter(warnings.iter().map(Problem::from)));
        Ok(Self { text, document })
    }

    /// Adds this same command with `--pilot`, if a pilot run is all that the forecast lacks.
    fn offer_pilot(&mut self) {
        let Some(tasks) = self.document["pilot"].as_u64() else { return };
        let mut words = typed_words();
        let Some(subcommand) = words.iter().skip(1).position(|word| word == "forecast") else { return };
        // At the end, the flag could be taken for an argument of the tasks' command.
        words.splice(subcommand + 2..subcommand + 2, ["--pilot".into(), tasks.to_string()]);
        let Ok(command) = shlex::try_join(words.iter().map(String::as_str)) else { return };
        self.text += &printable(&format!("\nThis finds out, and keeps those tasks' results:\n\n  {command}\n"));
        self.document["command"] = json!(command);
    }
}

/// The service, if it is running some sweep. A forecast does not start one, as that would take its sweeps up again.
async fn busy_service(context: Context) -> Result<Option<Client>, CommandError> {
    let Some(store) = existing_store()? else { return Ok(None) };
    let live = store.sweeps().list(0)?;
    if live.is_empty() {
        return Ok(None);
    }
    let client = context.client()?;
    if client.is_running().await {
        return Ok(Some(client));
    }
    let problem = Problem::new(format!("this does not count {}, as the service is stopped", names(&live)));
    terminal::warn([&problem.suggest("`gleaner status` starts it")]);
    Ok(None)
}

fn names(sweeps: &[SweepRecord]) -> String {
    Vec::from_iter(sweeps.iter().map(|sweep| sweep.name.as_str())).join(", ")
}

pub(crate) async fn plan(args: PlanArgs, context: Context) -> CommandResult {
    let wants_chart = args.svg.is_some();
    let chart = ChartDestination::of(args.svg, context.output)?;
    let form = form(context.output);
    if let Some(sweep) = live_sweep(&args.prediction, args.pilot, args.reuse)? {
        let client = context.client()?;
        let options = |form| live_options(&args.prediction, form, None);
        let svg = if wants_chart { client.plan(&sweep, &options(Form::Svg)).await? } else { String::new() };
        let plan = client.plan(&sweep, &options(form)).await?;
        return print_result(&chart.deliver(|| svg)?.unwrap_or(plan));
    }
    let (mut preview, mut clock) = preview::of_arguments(&args.prediction, args.pilot, args.reuse, context).await?;
    // An empty plan would show nothing, and a finished sweep is often planned to see how it would go on other hosts.
    let mut reuse = args.reuse;
    if preview.model.workload.is_empty() {
        terminal::warn([&Problem::new("every task is done already, so this is for running them again with --rerun")]);
        reuse.rerun = true;
        (preview, clock) = preview::of_arguments(&args.prediction, None, reuse, context).await?;
    }
    if args.prediction.at.is_none() {
        preview::count_caches(&mut preview).await?;
    }
    let planned = preview.plan()?;
    // The plan is of the sweep alone, but its deadline's chance must be the forecast's, which counts the live sweeps.
    let needs_chance = preview.deadline().is_some() && args.prediction.at.is_none();
    let mut chance_among_others: Option<Option<DeadlineChance>> = None;
    if needs_chance && let Some(client) = busy_service(context).await? {
        // A pilot has given up the results that --rerun was to replace, so what it has left is what is not done.
        let rerun = reuse.rerun && (args.pilot.is_none() || !args.reuse.rerun);
        let submission = preview::submission(&args.prediction, ReuseArgs { rerun, ..reuse })?;
        let mut forecast = client.preview(&submission, &options(Form::Json, None)).await?;
        chance_among_others =
            Some(serde_json::from_value(forecast["chance"].take()).map_err(CommandError::could_not_run)?);
    }
    let render = |form| match &chance_among_others {
        Some(chance) => prediction::plan_with_chance(&preview, &planned, || chance.clone(), &clock, form),
        None => prediction::plan(&preview, &planned, &clock, form),
    };
    print_result(&chart.deliver(|| render(Form::Svg))?.unwrap_or_else(|| render(form)))
}

fn form(output: Output) -> Form {
    if output.is_json { Form::Json } else { Form::Text(columns()) }
}

/// The number of the submitted sweep that is meant, unless the arguments describe a sweep themselves.
fn live_sweep(args: &PredictionArgs, pilot: Option<u32>, reuse: ReuseArgs) -> Result<Option<String>, CommandError> {
    if !args.sweep.command_line().is_empty() {
        return Ok(None);
    }
    let record = match &args.sweep.hosts.files[..] {
        [] => only_live_sweep(existing_store()?.as_ref())?,
        [word] if !word.exists() || word.is_dir() => {
            let (Some(name), Some(store)) = (word.to_str(), existing_store()?) else { return Ok(None) };
            let Some(record) = named_sweep(name, &store)? else { return Ok(None) };
            record
        }
        _ => return Ok(None),
    };
    let changes_reuse = reuse.rerun || reuse.changes.rerun_changed().is_some();
    if args.at.is_some() || pilot.is_some() || changes_reuse || args.planning.has_more_than_a_deadline() {
        let problem = Problem::new("a live sweep is planned as it was submitted");
        return Err(problem.suggest("leave out all flags but --deadline, or name its files").into());
    }
    Ok(Some(record.id.0.to_string()))
}

fn only_live_sweep(store: Option<&Store>) -> Result<SweepRecord, CommandError> {
    let mut live = store.map(|store| store.sweeps().list(0)).transpose()?.unwrap_or_default();
    if live.len() > 1 {
        return Err(Problem::new("several sweeps are live").suggest(format!("name one of {}", names(&live))).into());
    }
    if let Some(record) = live.pop() {
        return Ok(record);
    }
    let latest = store.map(|store| store.sweeps().find(None)).transpose()?.flatten();
    let ended = latest.and_then(|record| Some(format!("; {} ended {} ago", record.name, now() - record.end?.at)));
    let message = format!("no sweep is live, and no tasks are given{}", ended.unwrap_or_default());
    Err(Problem { message, ..no_tasks() }.into())
}

/// `None` if the word is to be taken for a file.
fn named_sweep(name: &str, store: &Store) -> Result<Option<SweepRecord>, CommandError> {
    let record = store.sweeps().find(Some(name))?;
    let live = store.sweeps().list(0)?;
    if record.is_none() && !name.contains(['.', '/']) && !live.is_empty() {
        let problem = Problem::new(format!("there is no sweep and no file `{name}`"));
        return Err(problem.suggest_among(name, live.iter().map(|sweep| sweep.name.as_str())).into());
    }
    Ok(record)
}

fn live_options(args: &PredictionArgs, form: Form, confidence: Option<Probability>) -> PredictionOptions<'_> {
    PredictionOptions { deadline: args.planning.deadline.as_deref(), ..options(form, confidence) }
}

fn options(form: Form, confidence: Option<Probability>) -> PredictionOptions<'static> {
    PredictionOptions {
        format: match form {
            Form::Json => "json",
            Form::Full => "full",
            Form::Text(_) => "text",
            Form::Svg => "svg",
        },
        columns: columns(),
        zone: zone_name(),
        deadline: None,
        confidence: confidence.map(Probability::value),
    }
}
