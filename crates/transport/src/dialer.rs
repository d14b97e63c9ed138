//! Opening a session: a shell, and then an agent if one can run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_collectors::{Machine, busy_since_boot};
use gleaner_model::{Access, Environment, Host, Platform, Seconds, normalize};
use gleaner_protocol::Hello;
use gleaner_protocol::shell::{call, quote};
use tokio::sync::watch;
use tracing::debug;

use crate::agent::{AgentInstaller, read_hello};
use crate::connection::{Handshake, SessionPaths};
use crate::launch::Launcher;
use crate::shell::Shell;
use crate::ssh::Gateways;
use crate::{ConnectError, Connection, Inbox, Retryability};

/// Long enough to upload the agent over a slow line.
const HANDSHAKE_TIME: Duration = Duration::from_secs(300);

/// Opens connections, and holds what they all share.
pub struct Dialer {
    /// The folder that stands in for a host's cache folder when the host is this machine.
    local_folder: PathBuf,
    installer: AgentInstaller,
    gateways: Arc<Gateways>,
    refusals_cleared: watch::Sender<()>,
}

impl Dialer {
    /// `home` is the state folder.
    pub fn new(home: &Path) -> Self {
        Self {
            local_folder: home.join("local"),
            installer: AgentInstaller::default(),
            gateways: Gateways::new(home).into(),
            refusals_cleared: watch::Sender::default(),
        }
    }

    /// Lets the gateways that hold back this host be tried again, for all hosts behind them. Says whether there were any.
    pub fn clear_refusals(&self, host: &str) -> io::Result<bool> {
        let was_held_back = self.gateways.clear_refusals(host)?;
        self.refusals_cleared.send_if_modified(|()| was_held_back);
        Ok(was_held_back)
    }

    /// A receiver that sees a change whenever a gateway may be tried again.
    pub fn refusals_cleared(&self) -> watch::Receiver<()> {
        self.refusals_cleared.subscribe()
    }

    /// Opens a session with the host. One of the same name finds the same agent, if that is still at work.
    pub async fn connect(
        &self,
        host: &Host,
        session: &str,
        environment: Arc<Environment>,
    ) -> Result<(Connection, Inbox), ConnectError> {
        debug!(host = %host.name, "connecting");
        let began = Instant::now();
        let connected = self.open(host, session, environment).await;
        match &connected {
            Ok((connection, _)) => {
                debug!(host = %host.name, has_agent = connection.has_agent(), took = ?began.elapsed(), "connected");
            }
            Err(error) => debug!(host = %host.name, %error, retryability = ?error.retryability, "cannot connect"),
        }
        connected
    }

    async fn open(
        &self,
        host: &Host,
        session: &str,
        environment: Arc<Environment>,
    ) -> Result<(Connection, Inbox), ConnectError> {
        let launcher = Launcher::new(host, environment, &self.gateways);
        let began = Instant::now();
        let mut shell = Shell::open(&launcher).await?;
        let login = Seconds::from(began.elapsed());
        let handshake = match tokio::time::timeout(HANDSHAKE_TIME, self.handshake(&mut shell, host, session)).await {
            Ok(Ok(handshake)) => handshake,
            Ok(Err(error)) => return Err(shell.fail(&error).await),
            Err(_) => {
                let reason =
                    format!("starting the agent took over {HANDSHAKE_TIME:?}; the host or its disk may be overloaded");
                return Err(ConnectError::new(reason, Retryability::Passing));
            }
        };
        if let Some(reason) = &handshake.no_agent {
            // Plain `sh` would run the tasks on the login host.
            if host.batch.is_some() {
                return Err(ConnectError {
                    reason: format!("a batch host needs an agent, and none can run there: {reason}"),
                    fix: Some("build gleaner for that machine, and name it in the host's `agent`".into()),
                    retryability: Retryability::Lasting,
                });
            }
            debug!(host = %host.name, reason, "no agent can run there, so plain sh is used");
        }
        Ok(Connection::over(shell, launcher, handshake, login).await)
    }

    async fn handshake(&self, shell: &mut Shell, host: &Host, session: &str) -> io::Result<Handshake> {
        let mut needs_tickets = false;
        if host.access == Access::Local {
            shell.say(&format!("cache={}", quote(&self.local_folder.to_string_lossy()))).await?;
        } else if host.batch.is_none() {
            // A batch host's folder has to be one that its nodes see.
            shell.say(&call("choose_cache", [session])).await?;
            needs_tickets = shell.line().await? == "tickets";
        }
        let no_agent = self.installer.ensure_installed(shell, host).await?.err();
        let function = if no_agent.is_none() { "serve" } else { "hold" };
        shell.say(&format!("{}; {function}", call("name_session", [session]))).await?;
        let home = normalize(Path::new(&shell.line().await?)).display().to_string();
        let paths = SessionPaths { home, cache: shell.line().await?, name: shell.line().await? };
        let (mut hello, held) = match no_agent {
            None => read_hello(shell, &host.name).await?,
            Some(_) => (read_shell_hello(shell).await?, Vec::new()),
        };
        if needs_tickets {
            hello.warnings.push(format!(
                "its home folder needs a Kerberos ticket, which may end before the tasks do; gleaner's files are in {}, and \
                 tasks should get theirs from --project, --input and --environment",
                paths.cache
            ));
        }
        if host.batch.is_some() {
            // No guest will run on this machine, so its load, its owners and its GPUs do not matter.
            hello.measures_load = false;
            hello.warnings.clear();
            hello.platform.gpus.clear();
        }
        Ok(Handshake { paths, hello, held, no_agent })
    }
}

/// Reads what `hold` in `host.sh` prints of a host with no agent.
async fn read_shell_hello(shell: &mut Shell) -> io::Result<Hello> {
    let cores = shell.line().await?.parse().unwrap_or(1).max(1);
    let machine = Machine {
        cores,
        usable_cpus: cores,
        memory: None,
        speed: 1.0,
        busy_since_boot: busy_since_boot(&shell.line().await?),
    };
    let system = shell.line().await?;
    let (os, arch) = system.split_once(' ').unwrap_or_default();
    let machine_id = Some(shell.line().await?).filter(|id| !id.is_empty());
    let platform = Platform { os: os.into(), arch: arch.into(), machine_id, ..Platform::default() };
    Ok(Hello::new(machine, platform))
}
