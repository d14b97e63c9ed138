//! `gleaner status` and `gleaner why`.

use clap::Args;
use gleaner_api::documents::{Head, SweepList, SweepStatus, TaskPage, TaskStatus, Why};
use gleaner_model::Seconds;
use gleaner_report::{printable, sweeps};
use jiff::tz::TimeZone;

use super::client::Client;
use super::output::{Output, Refusal, Status};
use super::steer::{Target, query};
use super::values::positive_duration;
use super::watch::watch;

const STATES: [&str; 8] = ["waiting", "running", "done", "reused", "failed", "blocked", "cancelled", "postponed"];

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: Target,
    /// List its tasks
    #[arg(long = "tasks")]
    lists_tasks: bool,
    /// List only the tasks in this state
    #[arg(long, value_name = "STATE", value_parser = STATES)]
    state: Vec<String>,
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

pub(super) enum View {
    /// The live ones, and so many that are over.
    Sweeps(u32),
    Sweep(String),
    Tasks(String, Vec<(&'static str, String)>),
}

pub(super) async fn status(arguments: Arguments, output: Output) -> Result<Status, Refusal> {
    let Arguments { target, lists_tasks, state, all, watch: watches, interval } = arguments;
    let (client, lists_tasks) = (Client::new()?, lists_tasks || !state.is_empty());
    let view = if target.sweep.is_none() && !target.selects() && !lists_tasks {
        View::Sweeps(if all { u32::MAX } else { 10 })
    } else {
        let (sweep, selection) = target.resolve(&client, false).await?;
        let conditions =
            Vec::from_iter(query(selection).into_iter().chain(state.into_iter().map(|state| ("state", state))));
        if conditions.is_empty() && !lists_tasks { View::Sweep(sweep) } else { View::Tasks(sweep, conditions) }
    };
    if watches {
        watch(&client, &view, interval, output).await
    } else {
        output.print(view.render(&client, output).await?)
    }
}

impl View {
    pub(super) async fn render(&self, client: &Client, output: Output) -> Result<String, Refusal> {
        let zone = TimeZone::system();
        match self {
            Self::Sweeps(over) => {
                let list: SweepList = client.get(&["sweeps"], &[("over", over.to_string())]).await?;
                output.render(|| sweeps::list(&list, &zone), || &list)
            }
            Self::Sweep(sweep) => {
                let status: SweepStatus = client.get(&["sweeps", sweep], &[]).await?;
                output.render(|| sweeps::detail(&status, &zone), || &status)
            }
            Self::Tasks(sweep, conditions) => {
                let (head, tasks) = tasks(client, sweep, conditions.clone()).await?;
                let page = TaskPage { head, total: tasks.len(), next: None, tasks };
                output.render(|| sweeps::tasks(&page.tasks), || &page)
            }
        }
    }

    pub(super) async fn is_over(&self, client: &Client) -> Result<bool, Refusal> {
        let sweeps = match self {
            Self::Sweeps(_) => client.get::<SweepList>(&["sweeps"], &[("over", "0".into())]).await?.sweeps,
            Self::Sweep(sweep) | Self::Tasks(sweep, _) => vec![client.get(&["sweeps", sweep], &[]).await?],
        };
        Ok(sweeps.iter().all(|sweep| sweep.ended.is_some()))
    }
}

/// Every page.
pub(super) async fn tasks(
    client: &Client,
    sweep: &str,
    conditions: Vec<(&str, String)>,
) -> Result<(Head, Vec<TaskStatus>), Refusal> {
    let (mut tasks, mut offset) = (Vec::new(), 0);
    loop {
        let paging = [("offset", offset.to_string()), ("limit", "10000".into())];
        let page: TaskPage = client.get(&["sweeps", sweep, "tasks"], &[&conditions[..], &paging].concat()).await?;
        tasks.extend(page.tasks);
        let Some(next) = page.next else { return Ok((page.head, tasks)) };
        offset = next;
    }
}

pub(super) async fn why(target: Target, output: Output) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let (sweep, selection) = target.resolve(&client, false).await?;
    let why: Why = client.get(&["sweeps", &sweep, "why"], &query(selection)).await?;
    output.show(|| printable(&(why.reasons.join("\n") + "\n")), || &why).map(|()| Status::Done)
}
