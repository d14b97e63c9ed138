//! One session with a host: a workspace there, and a worker to use it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gleaner_collectors::{Machine, Usage, busy_since_boot};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::agent_binary::Binaries;
use super::agent_link::{AgentLink, read_frame};
use super::launch::{self, Launch};
use super::plain::{LACKS, Plain};
use super::shell::{Shell, call, entropy};
use super::{Fault, Outlook, Transfer, Trouble, Worker};
use crate::domain::{Access, Bytes, Host, Seconds, normalize};
use crate::protocol::{FromAgent, GREETING, Hello};

/// Room for uploading the agent over a slow line, and for a slow `setup`.
const HANDSHAKE_TIME: Duration = Duration::from_secs(300);
/// Below this, a second login costs more than it saves.
const BULK_FROM: Bytes = Bytes(4 << 20);

/// What the connections of one run share.
pub(crate) struct Dialer {
    run: String,
    /// Stands in for the cache folder on this machine.
    local_folder: PathBuf,
    binaries: Binaries,
}

pub(crate) struct Connection {
    pub(crate) worker: Arc<dyn Worker>,
    pub(crate) workspace: Workspace,
    pub(crate) hello: Hello,
    /// Why there is no agent, and what the host lacks for that.
    pub(crate) fallback: Option<String>,
    pub(crate) round_trip: Seconds,
    bulk: Option<Box<dyn Transfer>>,
    bulk_is_broken: AtomicBool,
    closing: CancellationToken,
}

/// Owner usage as it is measured. It runs dry when the session ends, and `end` then says why.
pub(crate) struct Loads {
    pub(crate) usage: mpsc::UnboundedReceiver<Usage>,
    pub(crate) end: JoinHandle<Fault>,
}

/// Absolute paths on the host.
#[derive(Clone, Debug)]
pub(crate) struct Workspace {
    pub(crate) home: String,
    /// Where the user keeps files on this disk.
    pub(crate) datadir: Option<String>,
    /// gleaner's own folder on this disk.
    pub(crate) root: String,
    /// The same for all hosts that share this run's files.
    pub(crate) disk: String,
    /// This run's inputs, each under its hash.
    pub(crate) inputs: String,
    /// Removed when the session ends.
    pub(crate) session: String,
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
            Ok(Ok((workspace, hello, no_agent))) => {
                Ok(join(shell, host, launch, workspace, hello, no_agent, login).await)
            }
            Ok(Err(_)) => Err(shell.fault().await),
            Err(_) => Err(Fault::new(
                format!("starting the agent and `setup` took over {HANDSHAKE_TIME:?}"),
                Outlook::Passing,
            )),
        }
    }

    async fn handshake(&self, shell: &mut Shell, host: &Host) -> io::Result<(Workspace, Hello, Option<String>)> {
        if host.access == Access::Local {
            shell.say(&format!("cache={}", call("", [self.local_folder.to_string_lossy()]).trim_start())).await?;
        }
        let no_agent = self.binaries.provide(shell, host).await?.err();
        let workspace = self.open_workspace(shell, host).await?;
        shell
            .say(&call(if no_agent.is_none() { "serve" } else { "hold" }, [host.setup.as_deref().unwrap_or_default()]))
            .await?;
        let hello = if no_agent.is_none() { agents_hello(shell).await? } else { shells_hello(shell).await? };
        Ok((workspace, hello, no_agent))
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

/// Hands the shell's streams to a worker.
async fn join(
    shell: Shell,
    host: &Host,
    launch: Arc<dyn Launch>,
    workspace: Workspace,
    hello: Hello,
    no_agent: Option<String>,
    login: Seconds,
) -> (Connection, Loads) {
    let Shell { input, mut output, process } = shell;
    let (sender, usage) = mpsc::unbounded_channel();
    let closing = CancellationToken::new();
    let (worker, end, round_trip): (Arc<dyn Worker>, _, _) = if no_agent.is_none() {
        let lease = host.lease.unwrap_or(Seconds::DAY);
        let (link, carry) = AgentLink::new(input, output, sender, lease, closing.clone());
        let end = tokio::spawn(async {
            carry.await;
            process.finish().await.1
        });
        let began = Instant::now();
        link.renew(lease).await.ok();
        (link, end, began.elapsed().into())
    } else {
        let closing = closing.clone();
        let end = tokio::spawn(async move {
            closing.run_until_cancelled(tokio::io::copy(&mut output, &mut tokio::io::sink())).await;
            drop((input, sender));
            process.finish().await.1
        });
        (
            Arc::new(Plain::new(launch.clone(), host.setup.clone().unwrap_or_default(), workspace.home.clone())),
            end,
            login,
        )
    };
    let fallback = no_agent.map(|reason| format!("no agent can run there ({reason}), so plain sh is used: {LACKS}"));
    let bulk = launch.bulk_transfer();
    (
        Connection {
            worker,
            workspace,
            hello,
            fallback,
            round_trip,
            bulk,
            bulk_is_broken: AtomicBool::new(false),
            closing,
        },
        Loads { usage, end },
    )
}

impl Connection {
    /// Ends the session, and with it every guest and the workspace.
    pub(crate) fn close(&self) {
        self.closing.cancel();
    }

    pub(crate) async fn put(&self, local: &Path, remote: &str, size: Bytes) -> Result<(), Trouble> {
        self.transfer(size, |way| way.put(local, remote)).await
    }

    pub(crate) async fn get(&self, remote: &str, local: &Path, size: Bytes) -> Result<(), Trouble> {
        self.transfer(size, |way| way.get(remote, local)).await
    }

    /// A chatty login script breaks scp, so the session takes over whatever that fails to move.
    async fn transfer<'a, F>(&'a self, size: Bytes, send: impl Fn(&'a dyn Transfer) -> F) -> Result<(), Trouble>
    where
        F: Future<Output = Result<(), Trouble>>,
    {
        if let Some(bulk) =
            self.bulk.as_deref().filter(|_| size >= BULK_FROM && !self.bulk_is_broken.load(Ordering::Relaxed))
        {
            if self.closing.run_until_cancelled(send(bulk)).await.ok_or(Trouble::Lost)?.is_ok() {
                return Ok(());
            }
            self.bulk_is_broken.store(true, Ordering::Relaxed);
        }
        send(self.worker.as_ref()).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
