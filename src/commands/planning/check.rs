//! `gleaner check`.

use clap::Args;
use gleaner_report as report;
use gleaner_service::{check_split_files, no_tasks, now};
use gleaner_spec::Recipe;

use crate::args::SweepArgs;
use crate::context::Context;
use crate::exit::CommandResult;
use crate::terminal;

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// Print the graph of tasks in Graphviz's language
    #[arg(long)]
    dot: bool,
    #[command(flatten)]
    pub(crate) sweep: SweepArgs,
}

pub(crate) fn check(args: &CheckArgs, context: Context) -> CommandResult {
    if args.sweep.hosts.files.is_empty() && args.sweep.command_line().is_empty() {
        return Err(no_tasks().into());
    }
    let sweep = args.sweep.load()?;
    terminal::warn(sweep.notes.obstacles.iter());
    check_split_files(&sweep, sweep.splits())?;
    let environments = Recipe::check_all(&sweep);
    terminal::warn(environments.warnings.iter());
    if !environments.errors.is_empty() {
        return Err(environments.into());
    }
    let dot = args.dot.then(|| report::dot::text(&sweep));
    let text = || dot.clone().unwrap_or_else(|| report::check::text(&sweep));
    context.output.show(text, || report::check::json(&sweep, dot.as_deref(), usize::MAX, now()))
}
