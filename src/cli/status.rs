//! `gleaner status` and `gleaner why`.

use clap::Args;
use jiff::tz::TimeZone;

use super::client::Client;
use super::output::{Output, Refusal, Status};
use super::steer::{Target, query};
use crate::documents::{Head, SweepList, SweepStatus, TaskPage, TaskStatus, Why};
use crate::report::{printable, sweeps};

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
}

pub(super) async fn status(
    Arguments { target, lists_tasks, state, all }: Arguments,
    output: Output,
) -> Result<Status, Refusal> {
    let (client, zone, lists_tasks) = (Client::new()?, TimeZone::system(), lists_tasks || !state.is_empty());
    if target.sweep.is_none() && !target.selects() && !lists_tasks {
        let list: SweepList =
            client.get(&["sweeps"], &[("over", (if all { u32::MAX } else { 10 }).to_string())]).await?;
        return output.show(|| sweeps::list(&list, &zone), || &list).map(|()| Status::Done);
    }
    let (sweep, selection) = target.resolve(&client, false).await?;
    let conditions =
        Vec::from_iter(query(selection).into_iter().chain(state.into_iter().map(|state| ("state", state))));
    if conditions.is_empty() && !lists_tasks {
        let status: SweepStatus = client.get(&["sweeps", &sweep], &[]).await?;
        output.show(|| sweeps::detail(&status, &zone), || &status)?;
    } else {
        let (head, tasks) = tasks(&client, &sweep, conditions).await?;
        let page = TaskPage { head, total: tasks.len(), next: None, tasks };
        output.show(|| sweeps::tasks(&page.tasks), || &page)?;
    }
    Ok(Status::Done)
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
