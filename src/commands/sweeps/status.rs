//! `gleaner status` and `gleaner why`.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gleaner_api::client::Client;
use gleaner_api::documents::{Selection, TaskState};
use gleaner_model::Seconds;
use gleaner_report::{printable, sweeps};

use super::watch::watch;
use crate::args::values::positive_duration;
use crate::args::{DefaultSweep, SelectionArgs};
use crate::context::{self, Context};
use crate::exit::{CommandError, CommandResult};
use crate::terminal::{Output, print_result};

/// How many of the sweeps that are over are listed without `--all`.
const LATEST_SWEEPS: u32 = 10;

#[derive(Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// List its tasks
    #[arg(long = "tasks")]
    lists_tasks: bool,
    /// List only the tasks in this state
    #[arg(long, value_name = "STATE", value_parser = task_states())]
    state: Vec<TaskState>,
    /// List every sweep, and not only the live ones and the latest ten
    #[arg(long, conflicts_with = "sweep")]
    all: bool,
    /// Keep showing it until the sweep ends, or with none named, until all have
    #[arg(long, short)]
    watch: bool,
    /// How often; by default 1s on a terminal, and 10s elsewhere
    #[arg(long, value_name = "TIME", requires = "watch", value_parser = positive_duration)]
    interval: Option<Seconds>,
}

fn task_states() -> impl TypedValueParser<Value = TaskState> {
    let names = ["waiting", "running", "done", "reused", "failed", "blocked", "cancelled", "postponed", "skipped"];
    PossibleValuesParser::new(names).try_map(|name| name.parse::<TaskState>())
}

/// What `status` has been asked to show.
pub(super) enum StatusView {
    /// The live sweeps, and the latest `over` of those that have ended.
    Sweeps {
        over: u32,
    },
    Sweep(String),
    Tasks {
        sweep: String,
        selection: Selection,
        states: Vec<TaskState>,
    },
}

pub(crate) async fn status(args: StatusArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let lists_tasks = args.lists_tasks || !args.state.is_empty();
    let view = if args.selection.is_empty() && !lists_tasks {
        StatusView::Sweeps { over: if args.all { u32::MAX } else { LATEST_SWEEPS } }
    } else {
        let (sweep, selection) = args.selection.resolve(&client, DefaultSweep::Latest).await?;
        if lists_tasks || selection != Selection::default() {
            StatusView::Tasks { sweep, selection, states: args.state }
        } else {
            StatusView::Sweep(sweep)
        }
    };
    if args.watch {
        watch(&client, &view, args.interval, context.output).await
    } else {
        print_result(&view.render(&client, context.output).await?)
    }
}

impl StatusView {
    pub(super) async fn render(&self, client: &Client, output: Output) -> Result<String, CommandError> {
        let zone = context::zone();
        match self {
            Self::Sweeps { over } => {
                let list = client.sweeps(*over).await?;
                output.render(|| sweeps::list(&list, &zone), || &list)
            }
            Self::Sweep(sweep) => {
                let status = client.sweep(sweep).await?;
                output.render(|| sweeps::detail(&status, &zone), || &status)
            }
            Self::Tasks { sweep, selection, states } => {
                let page = client.tasks(sweep, selection, states).await?;
                output.render(|| sweeps::tasks(&page.tasks), || &page)
            }
        }
    }

    /// Whether every sweep in the view has ended.
    pub(super) async fn is_over(&self, client: &Client) -> Result<bool, CommandError> {
        Ok(match self {
            Self::Sweeps { .. } => client.sweeps(0).await?.sweeps.iter().all(|sweep| sweep.ended.is_some()),
            Self::Sweep(sweep) | Self::Tasks { sweep, .. } => client.sweep(sweep).await?.ended.is_some(),
        })
    }
}

pub(crate) async fn why(args: SelectionArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let (sweep, selection) = args.resolve(&client, DefaultSweep::Latest).await?;
    let why = client.why(&sweep, &selection).await?;
    context.output.show(|| printable(&(why.reasons.join("\n") + "\n")), || &why)
}
