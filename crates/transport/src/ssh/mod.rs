//! The system's `ssh` and `scp`, run so that they never prompt and leave the user's own connections alone.
//!
//! Start reading at [`SshClient::command`]. `route` finds the jump hosts on the way to a server, and `gateways` tries each
//! of them once for all the hosts behind it.

mod credentials;
mod gateways;
mod proxy;
mod refusals;
mod route;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub(super) use gateways::Gateways;
use gleaner_model::{Environment, Ssh};
use gleaner_protocol::shell::stderr_summary;
use route::Route;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::{ConnectError, Retryability};

/// The options of every ssh that runs for gleaner, also at jump hosts. Host-key checking stays as the user has it.
const OPTIONS: [&str; 13] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=8",
    // The user's terminals would ride on a master of gleaner's, and end with it. One of theirs is still used.
    "ControlMaster=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    // Faults are told apart by ssh's messages.
    "LogLevel=INFO",
];

/// One server, as reached with one environment.
pub(super) struct SshClient {
    ssh: Ssh,
    /// The names of the host that the client serves, by which `host enable` lifts a refusal.
    names: Vec<String>,
    environment: Arc<Environment>,
    gateways: Arc<Gateways>,
    route: OnceCell<Route>,
}

impl SshClient {
    pub(super) fn new(ssh: Ssh, names: Vec<String>, environment: Arc<Environment>, gateways: Arc<Gateways>) -> Self {
        Self { ssh, names, environment, gateways, route: OnceCell::new() }
    }

    pub(super) fn server(&self) -> &str {
        &self.ssh.server
    }

    /// `ssh` or `scp` with its options, once the gateways on the way are known to let the user in.
    pub(super) async fn command(&self, program: &str) -> Result<Command, ConnectError> {
        let asked = Instant::now();
        let find = || Route::find(&self.ssh, self.environment.clone(), self.gateways.folder());
        let route = self.route.get_or_try_init(find).await?;
        for gateway in route.gateways().await {
            self.gateways.admit(&gateway, &self.names, asked).await?;
        }
        Ok(route.command(program))
    }

    pub(super) fn explain(&self, stderr: &str) -> ConnectError {
        let Ssh { server, account, port, config } = &self.ssh;
        let options = [
            config.as_ref().map(|config| format!("-F {} ", config.display())),
            port.map(|port| format!("-p {port} ")),
            account.as_ref().map(|account| format!("{account}@")),
        ];
        explain(stderr, &(options.into_iter().flatten().collect::<String>() + server))
    }
}

fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn is_refusal(stderr: &str) -> bool {
    stderr.contains("Permission denied (") || stderr.contains("Too many authentication failures")
}

/// What went wrong, from what ssh printed, as its exit code is 255 for every failure. `target` is what the user would
/// type after `ssh` to get there.
fn explain(stderr: &str, target: &str) -> ConnectError {
    let said = |words: &str| stderr.contains(words);
    let (retryability, fix) = if said("IDENTIFICATION HAS CHANGED") {
        (
            Retryability::Lasting,
            Some(format!("its host key has changed; run `ssh {target}` for details, and ask its administrator")),
        )
    } else if said("Host key verification failed") {
        (Retryability::Lasting, Some(format!("run `ssh {target}` once, to check and accept its host key")))
    } else if is_refusal(stderr) {
        (
            Retryability::Lasting,
            Some(format!(
                "gleaner never prompts; set up a key with `ssh-copy-id {target}`, or load one with `ssh-add`"
            )),
        )
    } else if said("Could not resolve hostname") {
        (Retryability::Passing, Some("check the name, or the alias in your ssh config".into()))
    } else if said("Connection refused") || said("timed out") || said("No route to host") {
        (Retryability::Passing, Some(format!("check that the host is up, and that `ssh {target}` works")))
    } else if said("kex_exchange_identification") || said("Connection reset") {
        (Retryability::Momentary, None)
    } else {
        (Retryability::Passing, None)
    };
    ConnectError { reason: stderr_summary(stderr), fix, retryability }
}
