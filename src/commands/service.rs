//! `gleaner serve` and `gleaner shutdown`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use clap::Args;
use gleaner_api::documents::count;
use gleaner_home::StatePaths;
use gleaner_http::{self as http, Tcp};
use gleaner_service::ServiceMode;
use gleaner_spec::Problem;
use serde_json::json;

use super::block_on;
use crate::context::{Context, state_paths};
use crate::exit::{CommandResult, ExitStatus};
use crate::logging::Logging;
use crate::terminal::{Output, document, to_stderr};

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// Also listen on TCP, where a token is needed: a port on loopback, or ADDRESS:PORT
    #[arg(long, visible_alias = "tcp", value_name = "PORT", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Let --listen name an address that other machines can reach. The traffic is not encrypted
    #[arg(long, requires = "listen")]
    allow_remote: bool,
    /// A name that clients may call the service by, besides localhost and addresses
    #[arg(long, value_name = "NAME", requires = "listen")]
    allow_host: Vec<String>,
    /// Leave the terminal, and end when there is nothing to do
    #[arg(long, hide = true, conflicts_with = "listen")]
    pub(crate) on_demand: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.to_socket_addrs().ok().and_then(Iterator::min).ok_or("write it like 8642 or 127.0.0.1:8642")
}

pub(super) fn serve(args: ServeArgs, context: Context) -> CommandResult {
    let ServeArgs { listen, allow_remote, allow_host, on_demand } = args;
    let logging = Logging::from_environment(context.verbosity)?;
    if let Some(address) = listen.filter(|address| !address.ip().is_loopback() && !allow_remote) {
        let problem =
            Problem::new(format!("other machines can reach {address}, and the token would travel in the clear"));
        return Err(problem
            .suggest("listen on loopback behind an ssh tunnel or a TLS proxy, or add --allow-remote")
            .into());
    }
    if on_demand {
        detach();
    }
    let paths = state_paths()?;
    let mode = if on_demand {
        logging.start_in_background_service(paths.log());
        ServiceMode::OnDemand
    } else {
        logging.start_in_foreground_service(paths.log());
        ServiceMode::Persistent
    };
    let tcp = listen.map(|address| Tcp { address, names: allow_host });
    block_on(async {
        let pid = std::process::id();
        let mut has_started = false;
        let on_ready = |address: Option<SocketAddr>| {
            has_started = true;
            if let Err(error) = paths.record_program() {
                tracing::warn!(%error, "cannot record which program the service is");
            }
            let tcp = address.map(tracing::field::display);
            tracing::info!(version = env!("CARGO_PKG_VERSION"), pid, on_demand, tcp, "service started");
            if !on_demand {
                announce(&paths, address, context.output);
            }
        };
        let served = http::serve(&paths, mode, tcp, on_ready).await;
        match &served {
            Err(error) => tracing::error!(%error, "service could not start"),
            Ok(()) if has_started => tracing::info!(pid, "service stopped"),
            Ok(()) => tracing::debug!("another service is running, so this one gives way"),
        }
        served?;
        Ok(ExitStatus::Done)
    })
}

fn announce(paths: &StatePaths, address: Option<SocketAddr>, output: Output) {
    let socket = paths.socket.display().to_string();
    let url = address.map(|address| format!("http://{address}"));
    to_stderr(&format!("Serving on {socket}\n"));
    if let Some(url) = &url {
        to_stderr(&format!("Serving on {url}, with the token in {}\n", paths.token_file().display()));
    }
    if let Err(error) = output.show(String::new, || document(json!({ "socket": socket, "url": url }))) {
        tracing::warn!(problems = ?error.problems, "cannot print where the service listens");
    }
}

/// Leaves the session of the command that started this service, and closes the files inherited from it. Otherwise a
/// pipe of that command's would stay open for as long as the service runs, and its reader would wait.
fn detach() {
    // This fails only for the leader of a process group, and a process that a command has just started is none.
    rustix::process::setsid().ok();
    let Ok(entries) = fs::read_dir("/dev/fd") else { return };
    let descriptors: Vec<i32> =
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process has opened a file that is still open.
        unsafe { libc::close(descriptor) };
    }
}

pub(super) async fn shutdown(context: Context) -> CommandResult {
    let client = context.client()?;
    let live = if client.is_running().await { client.sweeps(0).await?.sweeps.len() } else { 0 };
    let text = match client.shut_down().await {
        false => "The service is not running.\n".into(),
        true if live == 0 => "The service has stopped.\n".into(),
        true => format!(
            "The service has stopped, with {} unfinished. Hosts go on with what they hold, and any command starts it again.\n",
            count(live, "sweep")
        ),
    };
    context.output.show(|| text, || document(json!({ "unfinished": live })))
}
