//! `gleaner serve` and `gleaner shutdown`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use clap::Args;
use gleaner_api::documents::{SweepList, count};
use gleaner_home::StatePaths;
use gleaner_http::{self as http, Tcp};
use gleaner_report as report;
use gleaner_service::{ServiceMode, now};
use gleaner_spec::Problem;
use serde_json::json;

use super::client::Client;
use super::output::{Output, Refusal, Status, to_stderr};
use super::{block_on, state_folder};
use crate::logging::Logging;

#[derive(Args)]
pub(super) struct Arguments {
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
    on_demand: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.trim_start_matches(':').parse::<u16>().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|| text.to_socket_addrs().ok()?.min())
        .ok_or_else(|| "write it like 8642 or 127.0.0.1:8642".into())
}

pub(super) fn serve(arguments: Arguments, logging: Logging, output: Output) -> Result<Status, Refusal> {
    let Arguments { listen, allow_remote, allow_host, on_demand } = arguments;
    if let Some(address) = listen.filter(|address| !address.ip().is_loopback() && !allow_remote) {
        let problem =
            Problem::new(format!("other machines can reach {address}, and the token would travel in the clear"));
        return Err(Refusal::bad_input([
            problem.suggest("listen on loopback behind an ssh tunnel or a TLS proxy, or add --allow-remote")
        ]));
    }
    if on_demand {
        leave_the_terminal();
    }
    let quarters = StatePaths::of(&state_folder()?).map_err(Refusal::could_not_run)?;
    if on_demand {
        logging.start_in_background_service(quarters.log());
    } else {
        logging.start_in_foreground_service(quarters.log());
    }
    let announce = |address: Option<SocketAddr>| {
        let (url, token) = (address.map(|address| format!("http://{address}")), quarters.token_file());
        to_stderr(&format!("Serving on {}\n", quarters.socket.display()));
        url.iter().for_each(|url| to_stderr(&format!("Serving on {url}, with the token in {}\n", token.display())));
        output
            .show(String::new, || {
                report::document(now(), json!({ "socket": quarters.socket.display().to_string(), "url": url }))
            })
            .ok();
    };
    let (tenure, tcp) = (
        if on_demand { ServiceMode::OnDemand } else { ServiceMode::Standing },
        listen.map(|address| Tcp { address, names: allow_host }),
    );
    block_on(async {
        let mut has_started = false;
        let served = http::serve(&quarters, tenure, tcp, |address| {
            has_started = true;
            let version = env!("CARGO_PKG_VERSION");
            let tcp = address.map(tracing::field::display);
            tracing::info!(version, pid = std::process::id(), on_demand, tcp, "service started");
            if !on_demand {
                announce(address)
            }
        })
        .await;
        match &served {
            Err(error) => tracing::error!(%error, "service could not start"),
            Ok(()) if has_started => tracing::info!(pid = std::process::id(), "service stopped"),
            Ok(()) => tracing::debug!("another service is running, so this one gives way"),
        }
        served?;
        Ok(Status::Done)
    })
}

/// A pipe that the first command had open would stay open for as long as the service runs, and its reader would wait.
fn leave_the_terminal() {
    rustix::process::setsid().ok();
    let open = std::fs::read_dir("/dev/fd")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in Vec::<i32>::from_iter(open).into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process has opened a file that is still open.
        unsafe { libc::close(descriptor) };
    }
}

pub(super) async fn shutdown(output: Output) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let live = if client.is_running().await {
        client.get::<SweepList>(&["sweeps"], &[("over", "0".into())]).await?.sweeps.len()
    } else {
        0
    };
    let text = match client.shut_down(false).await {
        false => "The service is not running.\n".into(),
        true if live == 0 => "The service has stopped.\n".into(),
        true => format!(
            "The service has stopped, with {} unfinished. Hosts go on with what they hold, and any command starts it again.\n",
            count(live, "sweep")
        ),
    };
    output.show(|| text, || report::document(now(), json!({ "unfinished": live })))?;
    Ok(Status::Done)
}
