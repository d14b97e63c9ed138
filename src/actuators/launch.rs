//! Ways to get a POSIX shell on a host.

use std::sync::Arc;

use tokio::process::Command;

use super::transfer::{Copy, Scp};
use super::{Fault, Outlook, Transfer};
use crate::domain::{Access, Host, Ssh};
use crate::protocol::shell::last_words;
use crate::spec::Environment;

pub(super) trait Launch: Send + Sync {
    /// A command that runs `sh` on the host, reading commands from its standard input.
    fn shell(&self) -> Command;

    /// A quicker way than the session to move large files, if there is one.
    fn bulk_transfer(&self, _: Arc<Environment>) -> Option<Box<dyn Transfer>> {
        None
    }

    /// What went wrong, from what the command printed on stderr.
    fn explain(&self, stderr: &str) -> Fault {
        Fault::new(last_words(stderr), Outlook::Passing)
    }
}

/// A way in, with the environment of the user who named the host, which has their keys and their `PATH`.
#[derive(Clone)]
pub(super) struct Launcher {
    pub(super) way: Arc<dyn Launch>,
    environment: Arc<Environment>,
}

impl Launcher {
    pub(super) fn new(host: &Host, environment: Arc<Environment>) -> Self {
        Self { way: for_host(host), environment }
    }

    pub(super) fn shell(&self) -> Command {
        in_environment(self.way.shell(), &self.environment)
    }

    pub(super) fn bulk_transfer(&self) -> Option<Box<dyn Transfer>> {
        self.way.bulk_transfer(self.environment.clone())
    }
}

/// What the command sets itself still holds.
pub(super) fn in_environment(mut command: Command, environment: &Environment) -> Command {
    let own = Vec::from_iter(
        command.as_std().get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
    );
    command.env_clear().envs(environment).envs(own);
    command
}

fn for_host(host: &Host) -> Arc<dyn Launch> {
    match &host.access {
        Access::Local => Arc::new(Local),
        Access::Command { prefix } => Arc::new(Prefix(prefix.clone())),
        Access::Ssh(login) => {
            let scp = host.disk.as_ref().and_then(|disk| disk.scp.clone());
            // A disk that names this host's own server is reached with the host's account and port.
            let files = scp
                .filter(|scp| *scp != Ssh { server: login.server.clone(), ..Ssh::default() })
                .unwrap_or_else(|| login.clone());
            Arc::new(Secure {
                login: login.clone(),
                files: Ssh { config: files.config.or_else(|| login.config.clone()), ..files },
            })
        }
    }
}

struct Local;

impl Launch for Local {
    fn shell(&self) -> Command {
        Command::new("sh")
    }

    fn bulk_transfer(&self, _: Arc<Environment>) -> Option<Box<dyn Transfer>> {
        Some(Box::new(Copy))
    }
}

/// The user's own actuator, such as `kubectl exec -i pod --`. Never empty.
struct Prefix(Vec<String>);

impl Launch for Prefix {
    fn shell(&self) -> Command {
        let mut command = Command::new(self.0.first().map_or("env", String::as_str));
        command.args(self.0.iter().skip(1)).arg("sh");
        command
    }
}

struct Secure {
    login: Ssh,
    files: Ssh,
}

/// `ssh` or `scp`, set never to prompt. Host-key checking stays as the user has it.
pub(super) fn openssh(program: &str, ssh: &Ssh) -> Command {
    let mut command = Command::new(program);
    if let Some(config) = &ssh.config {
        command.arg("-F").arg(config);
    }
    let fixed = [
        "BatchMode=yes",
        "ConnectTimeout=10",
        "ServerAliveInterval=15",
        "ServerAliveCountMax=8",
        "ClearAllForwardings=yes",
    ];
    let given =
        [ssh.account.as_ref().map(|account| format!("User={account}")), ssh.port.map(|port| format!("Port={port}"))];
    for option in fixed.map(String::from).into_iter().chain(given.into_iter().flatten()) {
        command.arg("-o").arg(option);
    }
    // A jump host's ssh does not get the options above, but it does get the environment.
    command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
    command
}

impl Launch for Secure {
    fn shell(&self) -> Command {
        // The remote command is one word, which every login shell reads alike.
        let mut command = openssh("ssh", &self.login);
        command.args(["-T", "-o", "RemoteCommand=none", "--", &self.login.server, "sh"]);
        command
    }

    fn bulk_transfer(&self, environment: Arc<Environment>) -> Option<Box<dyn Transfer>> {
        Some(Box::new(Scp(self.files.clone(), environment)))
    }

    fn explain(&self, stderr: &str) -> Fault {
        let Ssh { server, account, port, config } = &self.login;
        let options = [
            config.as_ref().map(|config| format!("-F {} ", config.display())),
            port.map(|port| format!("-p {port} ")),
            account.as_ref().map(|account| format!("{account}@")),
        ];
        let target = options.into_iter().flatten().collect::<String>() + server;
        let said = |words: &str| stderr.contains(words);
        let (outlook, fix) = if said("IDENTIFICATION HAS CHANGED") {
            (
                Outlook::Lasting,
                Some(format!("its host key has changed; run `ssh {target}` for details, and ask its administrator")),
            )
        } else if said("Host key verification failed") {
            (Outlook::Lasting, Some(format!("run `ssh {target}` once, to check and accept its host key")))
        } else if said("Permission denied (") || said("Too many authentication failures") {
            (
                Outlook::Lasting,
                Some(format!(
                    "gleaner never prompts; set up a key with `ssh-copy-id {target}`, or load one with `ssh-add`"
                )),
            )
        } else if said("Could not resolve hostname") {
            (Outlook::Passing, Some("check the name, or the alias in your ssh config".into()))
        } else if said("Connection refused") || said("timed out") || said("No route to host") {
            (Outlook::Passing, Some(format!("check that the host is up, and that `ssh {target}` works")))
        } else if said("kex_exchange_identification") || said("Connection reset") {
            (Outlook::Momentary, None)
        } else {
            (Outlook::Passing, None)
        };
        Fault { reason: last_words(stderr), fix, outlook }
    }
}
