//! Opening a session: a shell, then an agent if one can run, then a workspace.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gleaner_collectors::{Machine, busy_since_boot};

use super::agent_binary::Binaries;
use super::agent_link::read_frame;
use super::connection::Handshake;
use super::shell::{Shell, call, entropy};
use super::{Connection, Fault, Loads, Outlook, Workspace, launch};
use crate::domain::{Access, Host, Seconds, normalize};
use crate::protocol::{FromAgent, GREETING, Hello};

/// Room for uploading the agent over a slow line, and for a slow `setup`.
const HANDSHAKE_TIME: Duration = Duration::from_secs(300);

/// What the connections of one run share.
pub(crate) struct Dialer {
    run: String,
    /// Stands in for the cache folder on this machine.
    local_folder: PathBuf,
    binaries: Binaries,
}

impl Dialer {
    /// `home` is the state folder.
    pub(crate) fn new(home: &Path) -> Self {
        let run = format!("{}-{:06x}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), entropy() >> 40);
        Self { run, local_folder: home.join("local"), binaries: Binaries::default() }
    }

    /// The name of this run's folders on hosts.
    pub(crate) fn run(&self) -> &str {
        &self.run
    }

    pub(crate) async fn connect(&self, host: &Host) -> Result<(Connection, Loads), Fault> {
        let launch = launch::for_host(host);
        let began = Instant::now();
        let mut shell = Shell::open(&launch).await?;
        let login = Seconds::from(began.elapsed());
        match tokio::time::timeout(HANDSHAKE_TIME, self.handshake(&mut shell, host)).await {
            Ok(Ok(handshake)) => Ok(Connection::over(shell, host, launch, handshake, login).await),
            Ok(Err(_)) => Err(shell.fault().await),
            Err(_) => Err(Fault::new(
                format!("starting the agent and `setup` took over {HANDSHAKE_TIME:?}"),
                Outlook::Passing,
            )),
        }
    }

    async fn handshake(&self, shell: &mut Shell, host: &Host) -> io::Result<Handshake> {
        if host.access == Access::Local {
            shell.say(&format!("cache={}", call("", [self.local_folder.to_string_lossy()]).trim_start())).await?;
        }
        let no_agent = self.binaries.provide(shell, host).await?.err();
        let workspace = self.open_workspace(shell, host).await?;
        shell
            .say(&call(if no_agent.is_none() { "serve" } else { "hold" }, [host.setup.as_deref().unwrap_or_default()]))
            .await?;
        let hello = if no_agent.is_none() { agents_hello(shell).await? } else { shells_hello(shell).await? };
        Ok(Handshake { workspace, hello, no_agent })
    }

    async fn open_workspace(&self, shell: &mut Shell, host: &Host) -> io::Result<Workspace> {
        let name = format!("{:016x}", entropy());
        let datadir = host.disk.as_ref().and_then(|disk| disk.datadir.as_deref());
        shell.say(&call("open_workspace", [datadir.unwrap_or_default(), &self.run, &name])).await?;
        let tidy = |path: String| normalize(Path::new(&path)).display().to_string();
        let (home, datadir, root) = (tidy(shell.line().await?), tidy(shell.line().await?), tidy(shell.line().await?));
        let run = format!("{root}/work/{}", self.run);
        Ok(Workspace {
            home,
            datadir: (!datadir.is_empty()).then_some(datadir),
            // One disk can be mounted at different places, which its marker sees through.
            disk: shell.line().await?,
            inputs: format!("{run}/inputs"),
            session: format!("{run}/sessions/{name}"),
            root,
        })
    }
}

async fn agents_hello(shell: &mut Shell) -> io::Result<Hello> {
    while shell.line().await? != GREETING {}
    match read_frame(&mut shell.output).await?.message {
        FromAgent::Hello(hello) => Ok(hello),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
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
    Ok(Hello { machine, measures: false, discourtesies: Vec::new() })
}
