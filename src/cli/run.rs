//! `gleaner run`, `gleaner submit` and `gleaner wait`. The first is the other two in one.

use std::io;

use clap::Args;
use gleaner_api::documents::{Accepted, Counts, Selection, Submission, Summary, SweepState, SweepStatus, count};
use gleaner_model::Seconds;
use gleaner_report::prediction::{self, Form};
use gleaner_report::{self as report, printable};
use gleaner_spec::Problem;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::Submit;
use super::client::Client;
use super::flags::{Input, Planning};
use super::follow::follow;
use super::output::{self, Output, Refusal, Status, to_stderr};
use super::progress::Display;
use super::replay::replay;
use super::steer::pick;
use super::{origin, study};

#[derive(Args)]
pub(super) struct Wait {
    /// Its name or number; by default the latest
    sweep: Option<String>,
    /// Give up after this long, with status 3. The sweep goes on
    #[arg(long, value_name = "TIME", value_parser = super::values::positive_duration)]
    timeout: Option<Seconds>,
}

pub(super) fn submission(input: &Input, planning: &Planning) -> Result<Submission, Refusal> {
    Ok(planning.fill(Submission { sweep: origin(&input.hosts.files, input.command_line())?, ..Submission::default() }))
}

impl Submit {
    fn submission(&self) -> Result<Submission, Refusal> {
        Ok(Submission {
            name: self.name.clone(),
            rerun: self.rerun,
            rerun_changed: self.changes.decision(),
            force: self.force,
            pilot: self.pilot.map(|count| count as u32),
            notify: self.notify.clone(),
            webhook: self.webhook.clone(),
            sharing: self.terms.change(),
            ..submission(&self.input, &self.planning)?
        })
    }
}

async fn accept(client: &Client, submission: &Submission) -> Result<Accepted, Refusal> {
    let accepted: Accepted = client.post(&["sweeps"], submission).await?;
    output::warn(Vec::from_iter(accepted.warnings.iter().map(Problem::from)).iter());
    Ok(accepted)
}

pub(super) async fn submit(arguments: Submit, output: Output) -> Result<Status, Refusal> {
    let (submission, client) = (arguments.submission()?, Client::new()?);
    let accepted = accept(&client, &submission).await?;
    accepted.notes.iter().for_each(|note| to_stderr(&printable(&format!("{note}\n"))));
    let (SweepStatus { name, counts, .. }, verb) =
        (&accepted.sweep, if accepted.joined { "Joined" } else { "Submitted" });
    to_stderr(&printable(&format!(
        "{verb} {name}, with {} to do. `gleaner status {name}` shows how it goes.\n",
        count(counts.waiting + counts.running, "task")
    )));
    output.show(|| format!("{name}\n"), || &accepted)?;
    Ok(Status::Done)
}

pub(super) async fn run(arguments: Submit, output: Output) -> Result<Status, Refusal> {
    let submission = arguments.submission()?;
    let (summary, postponed) = carry_out(submission.clone(), output).await?;
    let mut document = serde_json::json!(summary);
    if status(&summary) == Status::Done && !postponed.is_empty() {
        let (study, clock) = study::after_pilot(submission.sweep, &postponed, &arguments.planning, None).await?;
        let scheme = study.scheme()?;
        to_stderr(&format!("\n{}", prediction::forecast(&study, &scheme, None, &clock, Form::Text(0))));
        if output.is_json {
            document["forecast"] =
                serde_json::from_str(&prediction::forecast(&study, &scheme, None, &clock, Form::Json))
                    .unwrap_or_default();
        }
    }
    output.show(String::new, || document)?;
    Ok(status(&summary))
}

/// Runs the sweep, shows it as it goes, and sums it up on stderr. Also gives the ids of the tasks that a pilot has left.
pub(super) async fn carry_out(mut submission: Submission, output: Output) -> Result<(Summary, Vec<String>), Refusal> {
    // A deadline is for the whole sweep.
    if submission.pilot.is_some() {
        (submission.deadline, submission.frugal) = (None, false);
    }
    let client = Client::new()?;
    let carried_out = attend(&client, Submission { attended: true, ..submission }, output).await;
    client.shut_down(true).await;
    carried_out
}

async fn attend(client: &Client, submission: Submission, output: Output) -> Result<(Summary, Vec<String>), Refusal> {
    let mut display = Display::new(output);
    let interrupt = on_interrupt(display.bar()).map_err(Refusal::could_not_run)?;
    let Accepted { sweep: SweepStatus { number, name, counts, .. }, joined, .. } = accept(client, &submission).await?;
    let (sweep, Counts { reused, waiting, .. }) = (number.to_string(), counts);
    if joined {
        display.say(&format!("Joining {name}, which is under way"));
    } else if reused > 0 && waiting > 0 {
        display.say(&format!("{} done already, {waiting} to run now", count(reused, "task")));
    }
    let cancel = async {
        interrupt.cancelled().await;
        client.post::<SweepStatus>(&["sweeps", &sweep, "cancel"], &Selection::default()).await?;
        std::future::pending().await
    };
    tokio::select! { followed = follow(client, &sweep, true, &mut display) => followed, refused = cancel => refused }?;
    // A reused result can turn out to need running again, so it is printed only now.
    if !interrupt.is_cancelled() {
        replay(client, &sweep, &mut display).await?;
    }
    let repeated = display.repeated();
    let printed = display.finish();
    let mut summary = sum_up(client, &sweep).await?;
    if let Some(task) = repeated.filter(|_| summary.changes.is_none()) {
        let changes =
            format!("{task} ran again, so what it printed first is out of date; run again to print only what is valid");
        to_stderr(&printable(&format!("{changes}.\n")));
        summary.changes = Some(changes);
    }
    printed.map_err(|error| {
        Refusal::could_not_run(format!(
            "what the tasks printed could not be written: {error}; `gleaner logs` prints it again"
        ))
    })?;
    let postponed = if summary.postponed > 0 {
        super::status::tasks(client, &sweep, vec![("state", "postponed".into())]).await?.1
    } else {
        Vec::new()
    };
    Ok((summary, postponed.into_iter().map(|task| task.id).collect()))
}

/// A sweep that never got as far as a task is an error.
async fn sum_up(client: &Client, sweep: &str) -> Result<Summary, Refusal> {
    let summary: Summary = client.get(&["sweeps", sweep, "summary"], &[]).await?;
    match &summary.reason {
        Some(reason) if summary.bad_input => return Err(Refusal::bad_input([Problem::new(reason)])),
        Some(reason)
            if summary.done + summary.failed == 0 && summary.hosts.iter().all(|host| host.problem.is_some()) =>
        {
            return Err(Refusal::could_not_run(reason));
        }
        _ => to_stderr(&report::run::text(&summary)),
    }
    Ok(summary)
}

pub(super) async fn wait(Wait { sweep, timeout }: Wait, output: Output) -> Result<Status, Refusal> {
    let (client, mut display) = (Client::new()?, Display::new(output));
    let sweep = pick(&client, sweep, false).await?;
    let patience = timeout.unwrap_or(Seconds(f64::MAX));
    let followed = tokio::time::timeout(patience.duration(), follow(&client, &sweep, false, &mut display)).await;
    display.finish().ok();
    followed.map_err(|_| Refusal::could_not_run(format!("the sweep is not over after {patience}")))??;
    let summary = sum_up(&client, &sweep).await?;
    output.show(String::new, || &summary)?;
    // A submitted sweep is of its inputs as they were then, and its outputs are the user's once they are there.
    Ok(match status(&summary) {
        Status::OutOfDate if !summary.mixed => Status::Done,
        Status::Interrupted if summary.state == SweepState::Done => Status::Done,
        status => status,
    })
}

pub(super) fn status(summary: &Summary) -> Status {
    match summary.state {
        SweepState::Cancelled => Status::Interrupted,
        SweepState::Failed => Status::TaskFailed,
        SweepState::Done if summary.changes.is_some() => Status::OutOfDate,
        // The outputs of a cancelled task are missing, or old.
        SweepState::Done if summary.interrupted > 0 => Status::Interrupted,
        SweepState::Done => Status::Done,
        _ => Status::CouldNotRun,
    }
}

/// The first signal cancels the sweep. A second leaves at once, and the service sees to the rest.
fn on_interrupt(bar: ProgressBar) -> io::Result<CancellationToken> {
    let interrupt = CancellationToken::new();
    // SIGHUP is left alone, so a sweep goes on when its terminal closes.
    let (mut keyboard, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = interrupt.clone();
    tokio::spawn(async move {
        tokio::select! { _ = keyboard.recv() => {} _ = terminate.recv() => {} }
        bar.suspend(|| to_stderr("Stopping the tasks; Ctrl-C again leaves without waiting\n"));
        token.cancel();
        keyboard.recv().await;
        std::process::exit(Status::Interrupted as i32);
    });
    Ok(interrupt)
}
