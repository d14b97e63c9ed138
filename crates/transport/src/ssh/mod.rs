//! The system's `ssh` and `scp`, run so that they never prompt and leave the user's own connections alone.
//!
//! Start reading at [`SshClient::command`]. `route` finds the jump hosts on the way to a server, and `gateways` tries each
//! of them once for all the hosts behind it. Only [`log_in`] lets ssh prompt.

mod credentials;
mod gateways;
mod masters;
mod proxy;
mod refusals;
mod route;
mod turns;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use gateways::Gateways;
use gleaner_model::{Environment, Ssh};
use gleaner_protocol::shell::{quote, stderr_summary};
use route::Route;
use tokio::sync::OnceCell;

use super::launch::Login;
use super::{ConnectError, Retryability};

/// The options of every ssh that runs for gleaner, also at jump hosts. Host-key checking stays as the user has it.
const OPTIONS: [&str; 12] = [
    "BatchMode=yes",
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

/// A login's turn at a server lasts this long at most, and at a gateway longer by a few of its own logins.
const LONGEST_TURN: Duration = Duration::from_secs(5);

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
    pub(super) async fn command(&self, program: &str) -> Result<Login, ConnectError> {
        let asked = Instant::now();
        let find = || Route::find(&self.ssh, self.environment.clone(), self.gateways.folder());
        let route = self.route.get_or_try_init(find).await?;
        let mut servers = Vec::new();
        for gateway in route.gateways().await? {
            let login_time = self.gateways.admit(&gateway, &self.names, asked).await?;
            servers.push((gateway.server(), LONGEST_TURN + 3 * login_time));
        }
        servers.push((route.server(), LONGEST_TURN));
        let mut turns = Vec::new();
        for (server, longest) in servers {
            turns.push(self.gateways.turns().take(server, longest).await);
        }
        Ok(Login { command: route.command(program), time_limit: route.time_limit(0), _turns: turns })
    }

    pub(super) fn explain(&self, stderr: &str) -> ConnectError {
        let Ssh { server, account, port, config } = &self.ssh;
        let options = [
            config.as_ref().map(|config| format!("-F {} ", config.display())),
            port.map(|port| format!("-p {port} ")),
            account.as_ref().map(|account| format!("{account}@")),
        ];
        let mut error = explain(stderr, &(options.into_iter().flatten().collect::<String>() + server));
        if let Some(fix) = error.fix.as_mut().filter(|_| is_refusal(stderr)) {
            *fix += &other_ways_in(stderr, self.names.first().unwrap_or(server), config.as_deref());
        }
        error
    }
}

/// Lets the user log in at their terminal, to the server and to each jump host on the way that has no master, and keeps
/// those connections for all later logins. `name` is what they called it, and `home` is the state folder.
pub async fn log_in(ssh: &Ssh, name: &str, environment: Arc<Environment>, home: &Path) -> Result<(), ConnectError> {
    Route::find(ssh, environment, Gateways::new(home).folder()).await?.open_masters(name).await
}

/// Ends the connections that `log_in` has opened on the way to the server, and says whether there were any.
pub async fn log_out(ssh: &Ssh, environment: Arc<Environment>, home: &Path) -> Result<bool, ConnectError> {
    Route::find(ssh, environment, Gateways::new(home).folder()).await?.close_masters().await
}

/// The config file that `log_in` had for a server or a jump host of that name.
pub fn config_of_login(name: &str, home: &Path) -> Option<String> {
    masters::MasterStore::new(Gateways::new(home).folder()).config_of(name)
}

/// Removes a file, which another process may have done first.
fn remove(file: &Path) -> io::Result<()> {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// What else could get the user in, by the methods that a server's refusal lists.
fn other_ways_in(refusal: &str, name: &str, config: Option<&Path>) -> String {
    let mut advice = String::new();
    if refusal.contains("gssapi") {
        advice += &format!("; if your Kerberos ticket has ended, run `kinit` and then `gleaner host enable {name}`");
    }
    if refusal.contains("password") || refusal.contains("keyboard-interactive") {
        let flag =
            config.map(|config| format!(" --ssh-config {}", quote(&config.to_string_lossy()))).unwrap_or_default();
        advice +=
            &format!("; if it asks for a password or a code, `gleaner host login {name}{flag}` lets you answer once");
    }
    advice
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
