//! `gleaner pause`, `resume`, `cancel`, `retry` and `clean`, and how commands name a sweep and its tasks.

use clap::Args;
use gleaner_api::documents::{Accepted, Clean, Cleaned, Pause, Retry, Selection, SweepList, SweepStatus, count};
use gleaner_report::{printable, sweeps};
use gleaner_service::own_environment;
use gleaner_spec::Problem;
use jiff::tz::TimeZone;
use reqwest::Method;

use super::client::Client;
use super::follow::follow;
use super::output::{Output, Refusal, Status, to_stderr};
use super::progress::Display;

/// A sweep, and some of its tasks.
#[derive(Args)]
pub(super) struct Target {
    /// Its name or number; by default the latest
    pub(super) sweep: Option<String>,
    /// Only the tasks with these ids
    #[arg(value_name = "TASK")]
    tasks: Vec<String>,
    /// Only the tasks with this value; several for one name are alternatives
    #[arg(long = "where", value_name = "NAME=VALUE")]
    conditions: Vec<String>,
    /// Only the tasks in this group
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
}

impl Target {
    pub(super) fn selects(&self) -> bool {
        !(self.tasks.is_empty() && self.conditions.is_empty() && self.group.is_empty())
    }

    /// The sweep's number, and the selection. A first word that names a task of the usual sweep is taken as that.
    pub(super) async fn resolve(self, client: &Client, must_be_sure: bool) -> Result<(String, Selection), Refusal> {
        let mut selection = Selection { tasks: self.tasks, r#where: self.conditions, groups: self.group };
        let (unknown, first) = match (pick(client, self.sweep.clone(), must_be_sure).await, self.sweep) {
            (Err(unknown), Some(first)) if unknown.status == Status::BadInput => (unknown, first),
            (picked, _) => return Ok((picked?, selection)),
        };
        let Ok(usual) = pick(client, None, must_be_sure).await else { return Err(unknown) };
        client.bytes(client.request(Method::GET, &["sweeps", &usual, "tasks", &first])).await.map_err(|_| unknown)?;
        selection.tasks.insert(0, first);
        Ok((usual, selection))
    }
}

pub(super) fn query(Selection { tasks, r#where, groups }: Selection) -> Vec<(&'static str, String)> {
    let pairs = [("task", tasks), ("where", r#where), ("group", groups)];
    pairs.into_iter().flat_map(|(name, values)| values.into_iter().map(move |value| (name, value))).collect()
}

/// The number of the sweep that is named, or else of the latest. With `must_be_sure`, it does not guess among live ones.
pub(super) async fn pick(client: &Client, name: Option<String>, must_be_sure: bool) -> Result<String, Refusal> {
    if let Some(name) = name {
        return Ok(client.get::<SweepStatus>(&["sweeps", &name], &[]).await?.number.to_string());
    }
    let sweeps = client.get::<SweepList>(&["sweeps"], &[("over", "1".into())]).await?.sweeps;
    let live = Vec::from_iter(sweeps.iter().filter(|sweep| sweep.ended.is_none() && must_be_sure));
    let problem = match (&live[..], sweeps.last()) {
        (&[only], _) | (&[], Some(only)) => return Ok(only.number.to_string()),
        (_, None) => Problem::new("there is no sweep yet").suggest("`gleaner submit` or `gleaner run` begins one"),
        _ => Problem::new("several sweeps are live").suggest(format!(
            "name one of {}",
            Vec::from_iter(live.iter().map(|sweep| sweep.name.as_str())).join(", ")
        )),
    };
    Err(Refusal::bad_input([problem]))
}

fn show(status: &SweepStatus, output: Output) -> Result<Status, Refusal> {
    output.show(|| sweeps::headline(status, &TimeZone::system()), || status).map(|()| Status::Done)
}

pub(super) async fn pause(sweep: Option<String>, verb: &str, now: bool, output: Output) -> Result<Status, Refusal> {
    let client = Client::new()?;
    show(&client.post(&["sweeps", &pick(&client, sweep, true).await?, verb], &Pause { now }).await?, output)
}

pub(super) async fn cancel(target: Target, output: Output) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let (sweep, selection) = target.resolve(&client, true).await?;
    client.post::<SweepStatus>(&["sweeps", &sweep, "cancel"], &selection).await?;
    if selection == Selection::default() {
        follow(&client, &sweep, false, &mut Display::new(output)).await?;
    }
    show(&client.get(&["sweeps", &sweep], &[]).await?, output)
}

pub(super) async fn retry(
    target: Target,
    rerun_changed: Option<bool>,
    force: bool,
    output: Output,
) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let (sweep, select) = target.resolve(&client, false).await?;
    let retry = Retry { select, environment: None, rerun_changed, force };
    let accepted: Accepted = client.post(&["sweeps", &sweep, "retry"], &retry).await?;
    accepted.notes.iter().for_each(|note| to_stderr(&printable(&format!("{note}\n"))));
    output.show(|| sweeps::headline(&accepted.sweep, &TimeZone::system()), || &accepted).map(|()| Status::Done)
}

pub(super) async fn clean(
    sweep: Option<String>,
    forget: bool,
    cache: bool,
    logs: bool,
    output: Output,
) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let cleaned: Cleaned = client
        .post(&["clean"], &Clean { sweep: sweep.clone(), cache, logs, environment: Some(own_environment()) })
        .await?;
    let is_clean = cleaned.hosts.iter().all(|host| host.problem.is_none());
    if let Some(sweep) = sweep.as_ref().filter(|_| forget && is_clean) {
        client.send(client.request(Method::DELETE, &["sweeps", sweep])).await?;
    }
    client.shut_down(true).await;
    let of = sweep.map(|sweep| format!(" of {sweep}")).unwrap_or_default();
    let mut here = printable(&format!("Removed any long logs and checkpoints{of} that are no longer needed.\n"));
    if let undone @ 1.. = cleaned.hosts.iter().map(|host| host.undone).sum() {
        here += &format!(
            "The kept folders held all that {} made, so the next run does that work again.\n",
            count(undone, "task")
        );
    }
    let also = if cache { ", and its cache" } else { "" };
    let lines = cleaned.hosts.iter().map(|host| match &host.problem {
        None => printable(&format!("{}: removed what {} kept{also}\n", host.id, count(host.runs.unwrap_or(0), "run"))),
        Some(reason) => printable(&format!("{}: not cleaned: {reason}\n", host.id)),
    });
    output.show(|| lines.chain([here]).collect(), || &cleaned)?;
    Ok(if is_clean { Status::Done } else { Status::CouldNotRun })
}
