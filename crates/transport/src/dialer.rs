//! Opening a session: a shell, and then an agent if one can run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_collectors::{Machine, busy_since_boot};
use gleaner_model::{Access, Environment, Host, Platform, Seconds, normalize};
use gleaner_protocol::shell::call;
use gleaner_protocol::{FromAgent, GREETING, HeldAttempt, Hello};
use tokio::sync::watch;

use super::agent_binary::Binaries;
use super::agent_link::read_frame;
use super::connection::{Address, Handshake};
use super::launch::Launcher;
use super::shell::Shell;
use super::ssh::Gateways;
use super::{ConnectError, Connection, Inbox, Retryability};

/// Room for uploading the agent over a slow line.
const HANDSHAKE_TIME: Duration = Duration::from_secs(300);

/// What all connections share.
pub struct Dialer {
    /// Stands in for the cache folder on this machine.
    local_folder: PathBuf,
    binaries: Binaries,
    gateways: Arc<Gateways>,
    pardons: watch::Sender<()>,
}

impl Dialer {
    /// `home` is the state folder.
    pub fn new(home: &Path) -> Self {
        Self {
            local_folder: home.join("local"),
            binaries: Binaries::default(),
            gateways: Gateways::new(home).into(),
            pardons: watch::Sender::default(),
        }
    }

    /// Lets the gateways that hold back this host be tried again, for all hosts behind them. Says whether there were any.
    pub fn pardon(&self, host: &str) -> io::Result<bool> {
        let was_held_back = self.gateways.pardon(host)?;
        self.pardons.send_if_modified(|()| was_held_back);
        Ok(was_held_back)
    }

    /// Changes whenever a gateway may be tried again.
    pub fn pardons(&self) -> watch::Receiver<()> {
        self.pardons.subscribe()
    }

    /// A session of the same name finds the same agent, if that is still at work.
    pub async fn connect(
        &self,
        host: &Host,
        session: &str,
        environment: Arc<Environment>,
    ) -> Result<(Connection, Inbox), ConnectError> {
        let launch = Launcher::new(host, environment, &self.gateways);
        let began = Instant::now();
        let mut shell = Shell::open(&launch).await?;
        let login = Seconds::from(began.elapsed());
        match tokio::time::timeout(HANDSHAKE_TIME, self.handshake(&mut shell, host, session)).await {
            // Plain `sh` would run the tasks on the login host.
            Ok(Ok(Handshake { no_agent: Some(reason), .. })) if host.batch.is_some() => Err(ConnectError {
                reason: format!("a batch host needs an agent, and none can run there: {reason}"),
                fix: Some("build gleaner for that machine, and name it in the host's `agent`".into()),
                retryability: Retryability::Lasting,
            }),
            Ok(Ok(handshake)) => Ok(Connection::over(shell, launch, handshake, login).await),
            Ok(Err(_)) => Err(shell.fault().await),
            Err(_) => Err(ConnectError::new(
                format!("starting the agent took over {HANDSHAKE_TIME:?}"),
                Retryability::Passing,
            )),
        }
    }

    async fn handshake(&self, shell: &mut Shell, host: &Host, session: &str) -> io::Result<Handshake> {
        if host.access == Access::Local {
            shell.say(&format!("cache={}", call("", [self.local_folder.to_string_lossy()]).trim_start())).await?;
        }
        let no_agent = self.binaries.provide(shell, host).await?.err();
        shell
            .say(&format!("{}; {}", call("name_session", [session]), if no_agent.is_none() { "serve" } else { "hold" }))
            .await?;
        let home = normalize(Path::new(&shell.line().await?)).display().to_string();
        let address = Address { home, cache: shell.line().await?, name: shell.line().await? };
        let (mut hello, holdings) =
            if no_agent.is_none() { agents_hello(shell).await? } else { (shells_hello(shell).await?, Vec::new()) };
        if host.batch.is_some() {
            // No guest will run on this machine, so its load, its owners and its GPUs do not matter.
            (hello.measures, hello.discourtesies, hello.platform.gpus) = (false, Vec::new(), Vec::new());
        }
        Ok(Handshake { address, hello, holdings, no_agent })
    }
}

async fn agents_hello(shell: &mut Shell) -> io::Result<(Hello, Vec<HeldAttempt>)> {
    while shell.line().await? != GREETING {}
    let FromAgent::Hello(hello) = read_frame(&mut shell.output).await?.message else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut holdings = Vec::new();
    while holdings.len() < hello.holdings {
        let FromAgent::Holding(holding) = read_frame(&mut shell.output).await?.message else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        holdings.push(*holding);
    }
    Ok((hello, holdings))
}

async fn shells_hello(shell: &mut Shell) -> io::Result<Hello> {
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
    let platform = Platform { os: os.into(), arch: arch.into(), ..Platform::default() };
    Ok(Hello {
        machine,
        platform,
        measures: false,
        discourtesies: Vec::new(),
        closure: None,
        sweeps: Vec::new(),
        holdings: 0,
    })
}
