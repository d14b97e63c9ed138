//! `gleaner run`.

use std::io;
use std::sync::Arc;

use jiff::tz::TimeZone;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::Run;
use super::output::{Output, Refusal, Status, to_stderr};
use super::progress::Display;
use super::{deadline, load_tasks, open_store};
use crate::report::{self, Clock};
use crate::service::{self, Redo, RunError};
use crate::spec::Problem;

pub(super) async fn run(arguments: Run, output: Output) -> Result<Status, Refusal> {
    let clock = Clock { now: service::now(), zone: TimeZone::system() };
    let deadline = arguments.planning.deadline.as_deref().map(|text| deadline::parse(text, &clock)).transpose();
    let deadline = deadline.map_err(|problem| Refusal::bad_input([problem]))?.map(|deadline| clock.now + deadline);
    let sweep = Arc::new(load_tasks(&arguments.input)?);
    if !sweep.notes.obstacles.is_empty() {
        return Err(Refusal::bad_input(sweep.notes.obstacles.iter().cloned()));
    }
    let changed = (arguments.rerun_changed || arguments.keep).then_some(arguments.rerun_changed);
    let redo = Redo { everything: arguments.rerun, changed, force: arguments.force };
    let (store, interrupt) = (open_store()?, on_interrupt().map_err(Refusal::could_not_run)?);

    let mut display = Display::new(&sweep, output, clock.zone.clone(), deadline);
    let result = service::run(sweep.clone(), store, arguments.planning.strategy(), redo, &interrupt, &mut |news| {
        display.show(news)
    })
    .await;
    let printed = display.finish();
    let summary = result.map_err(|error| match error {
        RunError::Input(problems) => Refusal::bad_input(problems),
        RunError::Policy(error) => Refusal::bad_input([Problem::new(error.to_string())]),
        RunError::NoHost(ref reasons) => Refusal::could_not_run(format!("{error}: {}", reasons.join("; "))),
        error => Refusal::could_not_run(error),
    })?;
    to_stderr(&report::run::text(&sweep, &summary));
    printed.map_err(|error| {
        Refusal::could_not_run(format!("what the tasks printed could not be written: {error}; --rerun prints it again"))
    })?;
    output.show(String::new, || report::run::json(&sweep, &summary, clock.now))?;
    Ok(match summary.tally {
        _ if summary.was_interrupted => Status::Interrupted,
        tally if tally.failed > 0 => Status::TaskFailed,
        tally if tally.left > 0 => Status::CouldNotRun,
        _ => Status::Done,
    })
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
