//! `gleaner set`.

use clap::Args;
use gleaner_api::documents::{Selection, SettingsChange, SharingChange};
use gleaner_report::{printable, sharing};
use gleaner_spec::Problem;

use super::sharing::SharingArgs;
use crate::args::{DefaultSweep, FailureArgs, SelectionArgs};
use crate::context::{Context, zone_name};
use crate::exit::CommandResult;
use crate::terminal;

const HEADING: &str = "For its tasks, or those that are selected";

#[derive(Args)]
#[command(mut_args(SelectionArgs::of_the_live_sweep))]
#[command(mut_arg("priority", |arg| arg.help(
    "Free slots go to the highest; 0 by default. If tasks are selected, it is theirs within the sweep"
)))]
pub(crate) struct SetArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Aim to finish by then: 8h from now, 17:00, 'fri 17:00', ISO 8601 or `none`
    #[arg(long, value_name = "WHEN")]
    deadline: Option<String>,
    #[command(flatten)]
    failures: FailureArgs,
    /// End an attempt that takes longer, even one that is running: 2h, 5x or `none`
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    timeout: Option<String>,
    /// How many more attempts a failing task gets, counting those that it has had
    #[arg(long, value_name = "N", help_heading = HEADING)]
    retries: Option<u32>,
    /// The memory that each task needs, such as 8G
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    memory: Option<String>,
    #[command(flatten)]
    sharing: SharingArgs,
}

pub(crate) async fn set(args: SetArgs, context: Context) -> CommandResult {
    let SetArgs { selection, deadline, failures, timeout, retries, memory, sharing } = args;
    let mut terms = sharing.change();
    let mut settings = SettingsChange {
        deadline,
        max_fails: failures.max_fails,
        timeout,
        retries,
        memory,
        ..SettingsChange::default()
    };
    if terms == SharingChange::default() && settings == SettingsChange::default() {
        let advice = "give --deadline, --max-fails, --timeout, --retries, --memory, --priority, --share, --limit, \
                      --account or --urgent";
        return Err(Problem::new("there is nothing to change").suggest(advice).into());
    }
    let client = context.client()?;
    let (sweep, selection) = selection.resolve(&client, DefaultSweep::OnlyLive).await?;
    if selection != Selection::default() {
        settings.priority = terms.priority.take();
        settings.select = selection;
    }

    let mut lines = Vec::new();
    let mut status = None;
    if settings != SettingsChange::default() {
        let accepted = client.change_settings(&sweep, &SettingsChange { zone: zone_name(), ..settings }).await?;
        terminal::warn(&Vec::from_iter(accepted.warnings.iter().map(Problem::from)));
        lines = accepted.notes;
        status = Some(accepted.sweep);
    }
    if terms != SharingChange::default() {
        let changed = client.change_sharing(&sweep, &terms).await?;
        lines.push(format!("{} has {}", changed.name, sharing::share_policy(&changed.sharing)));
        status = Some(changed);
    }
    context.output.show(|| printable(&(lines.join(".\n") + ".\n")), || &status)
}
