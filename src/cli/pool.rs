//! `gleaner host add`, `remove`, `drain` and `enable`.

use std::time::{Duration, Instant};

use gleaner_api::documents::{Drain, HostList, HostState, HostsToAdd};
use gleaner_report::{printable, sweeps};
use gleaner_spec::CommandLine;
use reqwest::Method;

use super::args::HostsToChange;
use super::client::Client;
use super::origin;
use super::output::{Output, Refusal, Status};

/// How long `host add` waits to say how the new hosts have answered.
const TIME_TO_CONNECT: Duration = Duration::from_secs(15);

pub(super) async fn add(
    HostsToChange { hosts, more, ssh_config, setup, sweep }: HostsToChange,
    output: Output,
) -> Result<Status, Refusal> {
    let (files, mut hosts): (Vec<_>, Vec<_>) = hosts
        .into_iter()
        .partition(|word| word.to_lowercase().ends_with(".xml") || std::path::Path::new(word).is_file());
    hosts.extend(more);
    let origin = origin(
        &Vec::from_iter(files.into_iter().map(Into::into)),
        CommandLine { hosts, ssh_config, setup, ..CommandLine::default() },
    )?;
    let (client, began) = (Client::new()?, Instant::now());
    let mut list: HostList = client.post(&["hosts"], &HostsToAdd { hosts: origin, sweep }).await?;
    while list.hosts.iter().any(|host| host.state == HostState::Connecting) && began.elapsed() < TIME_TO_CONNECT {
        tokio::time::sleep(Duration::from_millis(50)).await;
        list = client.get(&["hosts"], &[]).await?;
    }
    output.show(|| sweeps::hosts(&list.hosts), || &list).map(|()| Status::Done)
}

/// `verb` is `remove`, `drain` or `enable`.
pub(super) async fn change(names: Vec<String>, verb: &str, now: bool, output: Output) -> Result<Status, Refusal> {
    let (client, mut text) = (Client::new()?, String::new());
    for name in &names {
        let list: HostList = match verb {
            "remove" => client.fetch(client.request(Method::DELETE, &["hosts", name])).await?,
            _ => client.post(&["hosts", name, verb], &Drain { now }).await?,
        };
        let host = list.hosts.iter().find(|host| host.id == *name);
        text += &match (verb, host.map_or(0, |host| host.running), host.is_some_and(|host| !host.sweeps.is_empty())) {
            ("remove", _, true) => format!("{name} has left the pool. Live sweeps keep it, unless it is drained.\n"),
            ("remove", ..) => format!("{name} has left the pool.\n"),
            ("drain", 1.., _) if !now => {
                format!("{name} gets no new work. What runs there will finish; --now moves it.\n")
            }
            ("drain", ..) => format!("{name} gets no new work.\n"),
            _ => format!("{name} can be used again.\n"),
        };
    }
    let list: HostList = client.get(&["hosts"], &[]).await?;
    output.show(|| printable(&text), || &list).map(|()| Status::Done)
}
