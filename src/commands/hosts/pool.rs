//! `gleaner host add`, `remove`, `drain` and `enable`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use gleaner_api::client::Client;
use gleaner_api::documents::{Drain, HostState, HostsToAdd};
use gleaner_report::{printable, sweeps};
use gleaner_spec::CommandLine;

use crate::args::origin;
use crate::context::Context;
use crate::exit::CommandResult;
use crate::terminal::Output;

/// How long `host add` waits to say how the new hosts have answered.
const TIME_TO_CONNECT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub(crate) struct AddHostsArgs {
    /// XML files, or ssh servers or aliases, or `local`; 4/NAME gives it 4 slots
    #[arg(value_name = "HOST", value_delimiter = ',', required_unless_present = "more")]
    hosts: Vec<String>,
    #[arg(long = "hosts", value_name = "A,B", value_delimiter = ',', hide = true)]
    more: Vec<String>,
    /// An ssh config file, as with ssh -F
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<String>,
    /// Shell text that prepares the environment on each
    #[arg(long, value_name = "TEXT")]
    setup: Option<String>,
    /// Give them to this live sweep alone
    #[arg(long, value_name = "NAME")]
    sweep: Option<String>,
}

pub(crate) async fn add(args: AddHostsArgs, context: Context) -> CommandResult {
    let AddHostsArgs { hosts: words, more, ssh_config, setup, sweep } = args;
    let is_file = |word: &String| word.to_lowercase().ends_with(".xml") || Path::new(word).is_file();
    let (files, mut hosts): (Vec<_>, Vec<_>) = words.into_iter().partition(is_file);
    hosts.extend(more);
    let files = Vec::from_iter(files.into_iter().map(PathBuf::from));
    let hosts = origin(&files, CommandLine { hosts, ssh_config, setup, ..CommandLine::default() })?;

    let client = context.client()?;
    let began = Instant::now();
    let mut list = client.add_hosts(&HostsToAdd { hosts, sweep }).await?;
    while list.hosts.iter().any(|host| host.state == HostState::Connecting) && began.elapsed() < TIME_TO_CONNECT {
        tokio::time::sleep(POLL_INTERVAL).await;
        list = client.hosts().await?;
    }
    context.output.show(|| sweeps::hosts(&list.hosts), || &list)
}

pub(crate) async fn remove(names: &[String], context: Context) -> CommandResult {
    let client = context.client()?;
    let mut text = String::new();
    for name in names {
        let hosts = client.remove_host(name).await?.hosts;
        let is_in_use = hosts.iter().any(|host| host.goes_by(name) && !host.sweeps.is_empty());
        let caveat = if is_in_use { " Live sweeps keep it, unless it is drained." } else { "" };
        text += &format!("{name} has left the pool.{caveat}\n");
    }
    show_change(&client, &text, context.output).await
}

pub(crate) async fn drain(names: &[String], now: bool, context: Context) -> CommandResult {
    let client = context.client()?;
    let mut text = String::new();
    for name in names {
        let hosts = client.drain(name, &Drain { now }).await?.hosts;
        let is_busy = hosts.iter().any(|host| host.goes_by(name) && host.running > 0);
        let caveat = if is_busy && !now { " What runs there will finish; --now moves it." } else { "" };
        text += &format!("{name} gets no new work.{caveat}\n");
    }
    show_change(&client, &text, context.output).await
}

pub(crate) async fn enable(names: &[String], context: Context) -> CommandResult {
    let client = context.client()?;
    let mut text = String::new();
    for name in names {
        client.enable(name).await?;
        text += &format!("{name} is enabled, and will be tried again; `gleaner host list` shows how it stands.\n");
    }
    show_change(&client, &text, context.output).await
}

/// Prints `text`, or as JSON the hosts as they now are.
async fn show_change(client: &Client, text: &str, output: Output) -> CommandResult {
    let list = client.hosts().await?;
    output.show(|| printable(text), || &list)
}
