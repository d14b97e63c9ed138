//! `gleaner pause`, `resume`, `cancel` and `retry`.

use clap::Args;
use gleaner_api::documents::{Pause, Retry, Selection, SweepStatus};
use gleaner_report::sweeps;

use crate::args::{ChangeArgs, DefaultSweep, FailureArgs, SelectionArgs, resolve_sweep};
use crate::context::{self, Context};
use crate::exit::CommandResult;
use crate::remote::relayed::MirroredSweep;
use crate::terminal::{FollowStyle, Follower, Output, say};

#[derive(Args)]
pub(crate) struct PauseArgs {
    /// Its name or number; by default the one that is live
    sweep: Option<String>,
    /// Also end its running tasks, with a checkpoint where they can give one
    #[arg(long)]
    now: bool,
}

#[derive(Args)]
pub(crate) struct RetryArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    /// Let outputs replace the files that are in their way now, even if gleaner did not write them
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    failures: FailureArgs,
}

pub(crate) async fn pause(PauseArgs { sweep, now }: PauseArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let sweep = resolve_sweep(&client, sweep, DefaultSweep::OnlyLive).await?;
    show_headline(&client.pause(&sweep, &Pause { now }).await?, context.output)
}

pub(crate) async fn resume(sweep: Option<String>, context: Context) -> CommandResult {
    let client = context.client()?;
    let sweep = resolve_sweep(&client, sweep, DefaultSweep::OnlyLive).await?;
    show_headline(&client.resume(&sweep).await?, context.output)
}

/// Cancelling a whole sweep waits until it has ended.
pub(crate) async fn cancel(args: SelectionArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let (sweep, selection) = args.resolve(&client, DefaultSweep::OnlyLive).await?;
    client.cancel(&sweep, &selection).await?;
    if selection == Selection::default() {
        Follower::new(&client, context.output, FollowStyle::default()).wait(&sweep).await?;
    }
    show_headline(&client.sweep(&sweep).await?, context.output)
}

pub(crate) async fn retry(args: RetryArgs, context: Context) -> CommandResult {
    let RetryArgs { selection, changes, force, failures: FailureArgs { max_fails } } = args;
    let client = context.client()?;
    let (sweep, select) = selection.resolve(&client, DefaultSweep::Latest).await?;
    if let Some(mirrored) = MirroredSweep::of(&sweep)? {
        mirrored.send().await?;
    }
    let request = Retry { select, environment: None, rerun_changed: changes.rerun_changed(), force, max_fails };
    let accepted = client.retry(&sweep, &request).await?;
    for note in &accepted.notes {
        say(note);
    }
    context.output.show(|| sweeps::headline(&accepted.sweep, &context::zone()), || &accepted)
}

fn show_headline(status: &SweepStatus, output: Output) -> CommandResult {
    output.show(|| sweeps::headline(status, &context::zone()), || status)
}
