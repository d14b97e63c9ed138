//! `gleaner run`, `gleaner submit` and `gleaner wait`. The first is the other two in one.

use std::io;

use clap::Args;
use gleaner_api::client::Client;
use gleaner_api::documents::{
    Accepted, Counts, Selection, Submission, Summary, SweepState, SweepStatus, TaskState, count,
};
use gleaner_model::Seconds;
use gleaner_remote::{FetchMode, Fetched};
use gleaner_report as report;
use gleaner_spec::Problem;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::dry_run::dry_run;
use super::fetch::submitted_elsewhere;
use super::sharing::SharingArgs;
use crate::args::values::{self, pilot_size};
use crate::args::{ChangeArgs, DefaultSweep, FailureArgs, PlanningArgs, RerunArgs, SweepArgs, resolve_sweep};
use crate::commands::planning::forecast;
use crate::context::Context;
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::remote::relayed::{self, MirroredSweep, check_fetched};
use crate::terminal::{self, FollowStyle, Follower, Output, say, to_stderr};

#[derive(Args)]
pub(crate) struct RunArgs {
    /// Leave the sweep running in the service, as `submit` does
    #[arg(long)]
    detach: bool,
    /// Print what tasks print in the order of the sweep, and not as they end
    #[arg(long, short, conflicts_with = "detach")]
    keep_order: bool,
    /// Begin each line that a task prints with its parameters' values and a tab
    #[arg(long, conflicts_with = "detach")]
    tag: bool,
    #[command(flatten)]
    pub(crate) submit: SubmitArgs,
}

#[derive(Args)]
pub(crate) struct SubmitArgs {
    /// What to call the sweep. If a live one has this name, the tasks are added to it
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Shell text to run when the sweep ends or its deadline comes into doubt
    #[arg(long, value_name = "TEXT")]
    notify: Option<String>,
    /// A URL to post JSON to on those occasions
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// Print the commands that would run, and say why; run nothing
    #[arg(long, alias = "dryrun")]
    dry_run: bool,
    /// Show no progress and no summary, but only what goes wrong
    #[arg(long, short)]
    pub(crate) quiet: bool,
    #[command(flatten)]
    pub(crate) rerun: RerunArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    /// Let outputs replace the files that are in their way now, even if gleaner did not write them
    #[arg(long)]
    pub(crate) force: bool,
    /// Run only this many tasks, spread over the parameters, and forecast the rest from what they took
    #[arg(long, value_name = "N", value_parser = pilot_size())]
    pilot: Option<u32>,
    #[command(flatten)]
    failures: FailureArgs,
    #[command(flatten)]
    sharing: SharingArgs,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    pub(crate) sweep: SweepArgs,
}

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// Its name or number; by default the latest
    sweep: Option<String>,
    /// Give up after this long, with status 3. The sweep goes on
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    timeout: Option<Seconds>,
    /// Show no progress and no summary, but only what goes wrong
    #[arg(long, short)]
    pub(crate) quiet: bool,
}

impl SubmitArgs {
    fn submission(&mut self) -> Result<Submission, CommandError> {
        let rerun = self.rerun.selection(&mut self.sweep.hosts.files);
        if rerun == Some(Selection::default()) && self.changes.rerun_changed() == Some(false) {
            let problem = Problem::new("--rerun runs every task again, so there is nothing to --keep");
            return Err(problem.suggest("leave one out, or select tasks, as in --rerun --where x=1").into());
        }
        Ok(Submission {
            name: self.name.clone(),
            rerun: rerun.is_some(),
            rerun_only: rerun.unwrap_or_default(),
            rerun_changed: self.changes.rerun_changed(),
            force: self.force,
            pilot: self.pilot,
            max_fails: self.failures.max_fails,
            notify: self.notify.clone(),
            webhook: self.webhook.clone(),
            sharing: self.sharing.change(),
            ..self.planning.submission(&self.sweep)?
        })
    }
}

pub(crate) async fn run(args: RunArgs, context: Context) -> CommandResult {
    let RunArgs { detach, keep_order, tag, submit: mut args } = args;
    if detach {
        return submit(args, context).await;
    }
    let submission = args.submission()?;
    let style = FollowStyle { is_quiet: args.quiet, keeps_order: keep_order, tags_lines: tag };
    if args.dry_run {
        return dry_run(&submission, style, context).await;
    }
    let EndedRun { summary, postponed } = run_in_style(submission.clone(), style, context).await?;
    let status = exit_status(&summary);
    let mut document = serde_json::json!(summary);
    if status == ExitStatus::Done && !postponed.is_empty() {
        let rest = forecast::after_pilot(submission, &postponed, &args.planning, None, context).await?;
        to_stderr(&format!("\n{}", rest.text));
        document["forecast"] = rest.document;
    }
    context.output.show(String::new, || document)?;
    Ok(status)
}

pub(crate) async fn submit(mut args: SubmitArgs, context: Context) -> CommandResult {
    let submission = args.submission()?;
    if args.dry_run {
        return dry_run(&submission, FollowStyle { is_quiet: args.quiet, ..FollowStyle::default() }, context).await;
    }
    let accepted = submit_and_warn(&context.client()?, &submission).await?;
    let SweepStatus { name, counts, .. } = &accepted.sweep;
    let verb = if accepted.joined { "Joined" } else { "Submitted" };
    let to_do = count(counts.waiting + counts.running, "task");
    if !args.quiet {
        for note in &accepted.notes {
            say(note);
        }
        let and_fetch = relayed::get().map(|_| format!(", and `gleaner fetch {name}` brings its outputs"));
        say(&format!(
            "{verb} {name}, with {to_do} to do. `gleaner status {name}` shows how it goes{}.",
            and_fetch.unwrap_or_default()
        ));
    }
    context.output.show(|| format!("{name}\n"), || &accepted)
}

pub(crate) async fn wait(WaitArgs { sweep, timeout, quiet }: WaitArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let mut follower =
        Follower::new(&client, context.output, FollowStyle { is_quiet: quiet, ..FollowStyle::default() });
    let sweep = resolve_sweep(&client, sweep, DefaultSweep::Latest).await?;
    let timeout = timeout.unwrap_or(Seconds(f64::MAX));
    let mirrored = MirroredSweep::of(&sweep)?;
    if mirrored.is_none() && relayed::get().is_some() {
        terminal::warn([&submitted_elsewhere(&client.sweep(&sweep).await?)]);
    }
    let following = tokio::time::timeout(timeout.duration(), follower.wait(&sweep));
    let followed = MirroredSweep::fetch_while(mirrored.as_ref(), following).await;
    // This clears the bar.
    drop(follower);
    followed.map_err(|_| {
        CommandError::could_not_run(format!(
            "the sweep is not over after {timeout}; it goes on, and `gleaner wait {sweep}` waits again"
        ))
    })??;
    let fetched = match &mirrored {
        Some(mirrored) => mirrored.fetch(FetchMode::AfterWaiting).await?,
        None => Fetched::default(),
    };
    let summary = client.summary(&sweep).await?;
    show_summary(&summary, mirrored.as_ref(), quiet).await?;
    check_fetched(&fetched, &summary.name)?;
    context.output.show(String::new, || &summary)?;
    // A submitted sweep is of its inputs as they were then, and its outputs are the user's once they are there.
    Ok(match exit_status(&summary) {
        ExitStatus::OutOfDate if !summary.mixed => ExitStatus::Done,
        ExitStatus::Interrupted if summary.state == SweepState::Done => ExitStatus::Done,
        status => status,
    })
}

pub(crate) struct EndedRun {
    pub(crate) summary: Summary,
    /// The ids of the tasks that a pilot has left for later.
    pub(crate) postponed: Vec<String>,
}

/// Runs the sweep, shows it as it goes, and sums it up on standard error. A service that has no other work then stops.
pub(crate) async fn run_to_end(submission: Submission, context: Context) -> Result<EndedRun, CommandError> {
    run_in_style(submission, FollowStyle::default(), context).await
}

async fn run_in_style(
    mut submission: Submission,
    style: FollowStyle,
    context: Context,
) -> Result<EndedRun, CommandError> {
    submission.attended = true;
    // A deadline is for the whole sweep, and not for its pilot.
    if submission.pilot.is_some() {
        submission.deadline = None;
        submission.frugal = false;
    }
    let client = context.client()?;
    let ended = submit_and_follow(&client, &submission, context.output, style).await;
    client.shut_down_if_idle().await;
    ended
}

async fn submit_and_follow(
    client: &Client,
    submission: &Submission,
    output: Output,
    style: FollowStyle,
) -> Result<EndedRun, CommandError> {
    let mut follower = Follower::new(client, output, style);
    let interrupt = on_interrupt(follower.announcer()).map_err(CommandError::could_not_run)?;
    let accepted = submit_and_warn(client, submission).await?;
    let sweep = accepted.sweep.number.to_string();
    let Counts { reused, waiting, .. } = accepted.sweep.counts;
    if accepted.joined {
        follower.say(&format!("Joining {}, which is under way", accepted.sweep.name));
    } else if reused > 0 && waiting > 0 {
        follower.say(&format!("{} done already, {waiting} to run now", count(reused, "task")));
    }
    // This ends only if it fails. A cancelled sweep is followed to its end like any other.
    let cancel_on_interrupt = async {
        interrupt.cancelled().await;
        client.cancel(&sweep, &Selection::default()).await?;
        std::future::pending().await
    };
    let mirrored = MirroredSweep::of(&sweep)?;
    let following = MirroredSweep::fetch_while(mirrored.as_ref(), follower.relay(&sweep));
    tokio::select! { followed = following => followed, failed = cancel_on_interrupt => failed }?;
    // A reused result can turn out to need running again, so it is printed only now.
    if !interrupt.is_cancelled() || style.keeps_order {
        follower.relay_rest(&sweep).await?;
    }
    let (printed_twice, written) = follower.finish();
    let mut summary = client.summary(&sweep).await?;
    let fetched = match &mirrored {
        Some(mirrored) => fetch_and_check(client, mirrored, submission, &mut summary).await?,
        None => Fetched::default(),
    };
    show_summary(&summary, mirrored.as_ref(), style.is_quiet).await?;
    check_fetched(&fetched, &summary.name)?;
    if let Some(task) = printed_twice.filter(|_| summary.changes.is_none()) {
        let changes =
            format!("{task} ran again, so what it printed first is out of date; run again to print only what is valid");
        say(&format!("{changes}."));
        summary.changes = Some(changes);
    }
    if let Err(error) = written {
        let reason = format!("what the tasks printed could not be written: {error}; `gleaner logs` prints it again");
        return Err(CommandError::could_not_run(reason));
    }
    let mut postponed = Vec::new();
    if summary.postponed > 0 {
        let page = client.tasks(&sweep, &Selection::default(), &[TaskState::Postponed]).await?;
        postponed.extend(page.tasks.into_iter().map(|task| task.id));
    }
    Ok(EndedRun { summary, postponed })
}

/// Brings the outputs to the client. The service's last look at the results saw only the mirror, so they are judged again
/// if the user has changed a file meanwhile.
async fn fetch_and_check(
    client: &Client,
    mirrored: &MirroredSweep,
    submission: &Submission,
    summary: &mut Summary,
) -> Result<Fetched, CommandError> {
    let fetched = mirrored.fetch(FetchMode::AfterRunning).await?;
    if exit_status(summary) != ExitStatus::Done || !fetched.in_the_way.is_empty() {
        return Ok(fetched);
    }
    let judge_again = async {
        if !mirrored.send_again().await? {
            return Ok(Vec::new());
        }
        let as_it_stands = Submission { sweep: submission.sweep.clone(), ..Submission::default() };
        Ok::<_, CommandError>(client.dry_run(&as_it_stands).await?.tasks)
    };
    match judge_again.await {
        Ok(mut tasks) => {
            tasks.retain(|task| task.outdated);
            summary.changes = tasks.first().map(|task| task.why.clone());
            summary.outdated = tasks.into_iter().map(|task| task.id).collect();
        }
        // An input has gone, or the sweep's files are being edited.
        Err(error) if error.status == ExitStatus::BadInput => {
            summary.changes = error.problems.into_iter().next().map(|problem| problem.message);
            let done = client
                .tasks(&summary.number.to_string(), &Selection::default(), &[TaskState::Done, TaskState::Reused])
                .await?;
            summary.outdated = done.tasks.into_iter().map(|task| task.id).collect();
        }
        Err(error) => return Err(error),
    }
    Ok(fetched)
}

async fn submit_and_warn(client: &Client, submission: &Submission) -> Result<Accepted, CommandError> {
    let accepted = client.submit(submission).await?;
    terminal::warn(&Vec::from_iter(accepted.warnings.iter().map(Problem::from)));
    Ok(accepted)
}

/// Prints how the sweep went on standard error. One that never got as far as a task is an error instead. If it
/// `is_quiet`, nothing is printed of a sweep that went well.
async fn show_summary(summary: &Summary, mirrored: Option<&MirroredSweep>, is_quiet: bool) -> Result<(), CommandError> {
    if let Some(reason) = &summary.reason {
        if summary.bad_input {
            return Err(Problem::new(reason).into());
        }
        if summary.done + summary.failed == 0 && summary.hosts.iter().all(|host| host.problem.is_some()) {
            return Err(CommandError::could_not_run(reason));
        }
    }
    if !is_quiet || exit_status(summary) != ExitStatus::Done || !summary.undeclared.is_empty() {
        to_stderr(&report::run::text(summary));
    }
    if let Some(mirrored) = mirrored {
        mirrored.tell_of_unsent(&summary.failures).await?;
    }
    Ok(())
}

pub(crate) fn exit_status(summary: &Summary) -> ExitStatus {
    match summary.state {
        SweepState::Cancelled => ExitStatus::Interrupted,
        SweepState::Failed => ExitStatus::TaskFailed,
        SweepState::Done if summary.changes.is_some() => ExitStatus::OutOfDate,
        // The outputs of a cancelled task are missing, or old.
        SweepState::Done if summary.interrupted > 0 => ExitStatus::Interrupted,
        SweepState::Done => ExitStatus::Done,
        _ => ExitStatus::CouldNotRun,
    }
}

/// The first signal cancels the token. A second Ctrl-C leaves at once, and the service sees to the rest.
fn on_interrupt(announce: impl Fn(&str) + Send + 'static) -> io::Result<CancellationToken> {
    // SIGHUP is left alone, so a sweep goes on when its terminal closes.
    let mut keyboard = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let interrupt = CancellationToken::new();
    let token = interrupt.clone();
    tokio::spawn(async move {
        tokio::select! { _ = keyboard.recv() => {} _ = terminate.recv() => {} }
        announce("Stopping the tasks; Ctrl-C again leaves without waiting");
        token.cancel();
        keyboard.recv().await;
        std::process::exit(ExitStatus::Interrupted as i32);
    });
    Ok(interrupt)
}
