//! `gleaner host add`, `remove`, `drain` and `enable`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use gleaner_api::client::Client;
use gleaner_api::documents::{Drain, HostState, HostsToAdd};
use gleaner_report::{printable, sweeps};
use gleaner_spec::CommandLine;

use crate::args::origin;
use crate::args::values::as_typed;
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
    #[arg(from_global)]
    ssh_config: Option<String>,
    /// Shell text that prepares the environment on each
    #[arg(long, value_name = "TEXT")]
    setup: Option<String>,
    /// Give them to this live sweep alone
    #[arg(long, value_name = "NAME")]
    sweep: Option<String>,
}

impl AddHostsArgs {
    pub(crate) fn files_and_flags(&self) -> (Vec<PathBuf>, CommandLine) {
        let is_file = |word: &String| word.to_lowercase().ends_with(".xml") || as_typed(word.into()).is_file();
        let (files, mut hosts): (Vec<_>, Vec<_>) = self.hosts.iter().cloned().partition(is_file);
        hosts.extend(self.more.iter().cloned());
        let ssh_config = self.ssh_config.clone().filter(|_| !hosts.is_empty());
        let flags = CommandLine { hosts, ssh_config, setup: self.setup.clone(), ..CommandLine::default() };
        (files.into_iter().map(|file| as_typed(file.into())).collect(), flags)
    }
}

pub(crate) async fn add(args: AddHostsArgs, context: Context) -> CommandResult {
    let (files, flags) = args.files_and_flags();
    let hosts = origin(&files, flags)?;

    let client = context.client()?;
    let began = Instant::now();
    let mut list = client.add_hosts(&HostsToAdd { hosts, sweep: args.sweep }).await?;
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
