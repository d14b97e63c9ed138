//! Ways to get a POSIX shell on a host.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use gleaner_model::{Access, Environment, Host, Ssh};
use gleaner_protocol::shell::stderr_summary;
use tokio::process::Command;
use tokio_util::sync::DropGuard;

use super::ssh::{Gateways, SshClient};
use super::transfer::{BulkTransfer, LocalCopy, Scp};
use super::{ConnectError, Retryability};

/// The time from a server's first answer until its shell has started.
pub(super) const LOGIN_TIME: Duration = Duration::from_secs(45);

/// A command that logs in to a host. It has its turn at each server on the way until this is dropped.
pub(super) struct Login {
    pub(super) command: Command,
    pub(super) time_limit: Duration,
    pub(super) _turns: Vec<DropGuard>,
}

impl From<Command> for Login {
    fn from(command: Command) -> Self {
        Self { command, time_limit: LOGIN_TIME, _turns: Vec::new() }
    }
}

#[async_trait]
trait AccessMethod: Send + Sync {
    /// A command that runs `sh` on the host, reading commands from its standard input.
    async fn shell(&self) -> Result<Login, ConnectError>;

    /// A quicker method than the session to move large files, if there is one.
    fn bulk_transfer(&self) -> Option<Box<dyn BulkTransfer>> {
        None
    }

    /// What went wrong, from what the command printed on stderr.
    fn explain(&self, stderr: &str) -> ConnectError {
        ConnectError::new(stderr_summary(stderr), Retryability::Passing)
    }
}

/// Starts shells on one host. It has the environment of the user who named the host, with their keys and their `PATH`.
#[derive(Clone)]
pub(super) struct Launcher {
    host: Arc<str>,
    method: Arc<dyn AccessMethod>,
    environment: Arc<Environment>,
}

impl Launcher {
    pub(super) fn new(host: &Host, environment: Arc<Environment>, gateways: &Arc<Gateways>) -> Self {
        Self { host: host.name.as_str().into(), method: for_host(host, &environment, gateways), environment }
    }

    /// The host's name, for the log.
    pub(super) fn host(&self) -> &str {
        &self.host
    }

    pub(super) fn explain(&self, stderr: &str) -> ConnectError {
        self.method.explain(stderr)
    }

    pub(super) async fn shell(&self) -> Result<Login, ConnectError> {
        let login = self.method.shell().await?;
        Ok(Login { command: in_environment(login.command, &self.environment), ..login })
    }

    pub(super) fn bulk_transfer(&self) -> Option<Box<dyn BulkTransfer>> {
        self.method.bulk_transfer()
    }
}

/// Gives the command this environment alone, but for the variables that it sets itself.
pub(super) fn in_environment(mut command: Command, environment: &Environment) -> Command {
    let own = Vec::from_iter(
        command.as_std().get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
    );
    command.env_clear().envs(environment).envs(own);
    command
}

fn for_host(host: &Host, environment: &Arc<Environment>, gateways: &Arc<Gateways>) -> Arc<dyn AccessMethod> {
    match &host.access {
        Access::Local => Arc::new(Local),
        Access::Command { prefix } => Arc::new(CommandPrefix(prefix.clone())),
        Access::Ssh(login) => {
            let scp = host.disk.as_ref().and_then(|disk| disk.scp.clone());
            // A disk that names this host's own server is reached with the host's account and port.
            let files = scp
                .filter(|scp| *scp != Ssh { server: login.server.clone(), ..Ssh::default() })
                .unwrap_or_else(|| login.clone());
            let files = Ssh { config: files.config.or_else(|| login.config.clone()), ..files };
            let client = |ssh| SshClient::new(ssh, host.names(), environment.clone(), gateways.clone());
            Arc::new(OverSsh { login: client(login.clone()), files: client(files).into() })
        }
    }
}

struct Local;

#[async_trait]
impl AccessMethod for Local {
    async fn shell(&self) -> Result<Login, ConnectError> {
        Ok(Command::new("sh").into())
    }

    fn bulk_transfer(&self) -> Option<Box<dyn BulkTransfer>> {
        Some(Box::new(LocalCopy))
    }
}

/// The user's own command, such as `kubectl exec -i pod --`, to which `sh` is added. It is never empty.
struct CommandPrefix(Vec<String>);

#[async_trait]
impl AccessMethod for CommandPrefix {
    async fn shell(&self) -> Result<Login, ConnectError> {
        let mut command = Command::new(self.0.first().map_or("env", String::as_str));
        command.args(self.0.iter().skip(1)).arg("sh");
        Ok(command.into())
    }
}

struct OverSsh {
    login: SshClient,
    files: Arc<SshClient>,
}

#[async_trait]
impl AccessMethod for OverSsh {
    async fn shell(&self) -> Result<Login, ConnectError> {
        // The remote command is one word, which every login shell reads alike.
        let mut login = self.login.command("ssh").await?;
        login.command.args(["-T", "--", self.login.server(), "sh"]);
        Ok(login)
    }

    fn bulk_transfer(&self) -> Option<Box<dyn BulkTransfer>> {
        Some(Box::new(Scp::new(self.files.clone())))
    }

    fn explain(&self, stderr: &str) -> ConnectError {
        self.login.explain(stderr)
    }
}
