//! `gleaner run`.

use std::io;
use std::sync::Arc;

use jiff::tz::TimeZone;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::Run;
use super::output::{self, Output, Refusal, Status, to_stderr};
use super::progress::Display;
use super::study::{Study, strategy};
use super::{load_tasks, open_store};
use crate::report::{self, Clock};
use crate::service::{self, Redo, RunError, Strategy, Summary};
use crate::spec::{Problem, Sweep};

pub(super) async fn run(arguments: Run, output: Output) -> Result<Status, Refusal> {
    let clock = || Clock { now: service::now(), zone: TimeZone::system() };
    let (began, strategy) = (service::now(), strategy(&arguments.planning, &clock())?);
    let sweep = Arc::new(load_tasks(&arguments.input)?);
    let changed = (arguments.rerun_changed || arguments.keep).then_some(arguments.rerun_changed);
    let redo = Redo { everything: arguments.rerun, changed, force: arguments.force, pilot: arguments.pilot };
    let summary = carry_out(&sweep, strategy, redo, output).await?;
    let mut document = report::run::json(&sweep, &summary, began);
    if status(&summary) == Status::Done && !summary.postponed.is_empty() {
        let study = Study::of(sweep, Some(summary.postponed.clone()), &arguments.planning, clock).await?;
        let scheme = study.scheme()?;
        let (planned, forecast) = (study.planned(&scheme), study.forecast(&scheme));
        to_stderr(&format!("\n{}", report::forecast::text(&planned, &forecast, study.deadline(), &study.clock)));
        document["forecast"] = report::forecast::json(&planned, &forecast, study.deadline(), &study.clock);
    }
    output.show(String::new, || document)?;
    Ok(status(&summary))
}

/// Runs the sweep, shows it as it goes, and sums it up on stderr.
pub(super) async fn carry_out(
    sweep: &Arc<Sweep>,
    mut strategy: Strategy,
    redo: Redo,
    output: Output,
) -> Result<Summary, Refusal> {
    if !sweep.notes.obstacles.is_empty() {
        return Err(Refusal::bad_input(sweep.notes.obstacles.iter().cloned()));
    }
    // A deadline is for the whole sweep.
    if redo.pilot.is_some() {
        (strategy.deadline, strategy.is_frugal) = (None, false);
    }
    let store = open_store()?;
    output::warn(service::monitoring::consult(sweep, &store).await.iter());
    let interrupt = on_interrupt().map_err(Refusal::could_not_run)?;
    let mut display = Display::new(sweep, output, TimeZone::system(), strategy.deadline);
    let result = service::run(sweep.clone(), store, strategy, redo, &interrupt, &mut |news| display.show(news)).await;
    let printed = display.finish();
    let summary = result.map_err(|error| match error {
        RunError::Input(problems) => Refusal::bad_input(problems),
        RunError::Policy(error) => Refusal::bad_input([Problem::new(error.to_string())]),
        RunError::NoHost(ref reasons) => Refusal::could_not_run(format!("{error}: {}", reasons.join("; "))),
        error => Refusal::could_not_run(error),
    })?;
    to_stderr(&report::run::text(sweep, &summary));
    printed.map_err(|error| {
        Refusal::could_not_run(format!("what the tasks printed could not be written: {error}; --rerun prints it again"))
    })?;
    Ok(summary)
}

pub(super) fn status(summary: &Summary) -> Status {
    match summary.tally {
        _ if summary.was_interrupted => Status::Interrupted,
        tally if tally.failed > 0 => Status::TaskFailed,
        tally if tally.left > 0 => Status::CouldNotRun,
        _ => Status::Done,
    }
}

/// The first signal winds the run down. A second ends it at once, and agents then tidy up by themselves.
fn on_interrupt() -> io::Result<CancellationToken> {
    let interrupt = CancellationToken::new();
    // SIGHUP is left alone, so that `nohup` works.
    let (mut keyboard, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = interrupt.clone();
    tokio::spawn(async move {
        tokio::select! { _ = keyboard.recv() => {} _ = terminate.recv() => {} }
        token.cancel();
        keyboard.recv().await;
        std::process::exit(Status::Interrupted as i32);
    });
    Ok(interrupt)
}
