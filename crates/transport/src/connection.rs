//! One session with a host: an executor there, and a workspace for each sweep.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use gleaner_model::{Access, Bytes, Environment, Host, Link, Observation, Seconds, Subject, SweepId, normalize};
use gleaner_protocol::shell::call;
use gleaner_protocol::{CachedFile, FromAgent, HeldAttempt, Hello, Request, SweepSetup};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::agent::AgentLink;
use crate::launch::Launcher;
use crate::plain::{LIMITATIONS, PlainExecutor};
use crate::shell::{Shell, entropy};
use crate::silence::SessionEnd;
use crate::transfer::Transfers;
use crate::{ConnectError, Executor, RequestError, Retryability};

/// An open session with a host. Dropping it ends the session.
pub struct Connection {
    pub executor: Arc<dyn Executor>,
    pub hello: Hello,
    /// Why there is no agent, and what the host lacks for that.
    pub fallback: Option<String>,
    pub round_trip: Seconds,
    paths: SessionPaths,
    transfers: Transfers,
    closing: CancellationToken,
}

/// What the host says unasked. `messages` runs dry when the session ends, and `end` then says why.
pub struct Inbox {
    /// The attempts that the agent held when the session began.
    pub held: Vec<HeldAttempt>,
    pub messages: mpsc::UnboundedReceiver<FromAgent>,
    pub end: JoinHandle<ConnectError>,
}

/// Where a session is on its host.
pub(crate) struct SessionPaths {
    pub(crate) home: String,
    /// gleaner's cache folder on the host.
    pub(crate) cache: String,
    /// The name of the session's folders, which includes the machine's.
    pub(crate) name: String,
}

/// A sweep's folders on a host, by absolute paths.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub home: String,
    /// Where the user keeps files on this disk.
    pub datadir: Option<String>,
    /// gleaner's own folder on this disk.
    pub root: String,
    /// A name for the disk, which is the same for all hosts that share its files.
    pub disk: String,
    /// The cache of all sweeps' inputs, each under its hash, and how much it may take if the usual limit does not hold.
    pub cache: String,
    pub limit: Option<Bytes>,
    /// The folder of this sweep's inputs, each under its hash.
    pub inputs: String,
    /// The folder of the sweep's attempts on this host.
    pub session: String,
}

/// What was settled while the session was still a conversation with `sh`.
pub(crate) struct Handshake {
    pub(crate) paths: SessionPaths,
    pub(crate) hello: Hello,
    pub(crate) held: Vec<HeldAttempt>,
    /// Why no agent can run on the host, if none can.
    pub(crate) no_agent: Option<String>,
}

impl Connection {
    /// Hands the shell's streams to an executor. `login` is how long the shell took to open.
    pub(crate) async fn over(shell: Shell, launcher: Launcher, handshake: Handshake, login: Seconds) -> (Self, Inbox) {
        let Handshake { paths, hello, held, no_agent } = handshake;
        let host = launcher.host().to_owned();
        let has_agent = no_agent.is_none();
        let bulk = launcher.bulk_transfer();
        let (input, output, process) = shell.into_parts();
        let (inbox, messages) = mpsc::unbounded_channel();
        let closing = CancellationToken::new();
        let (executor, session): (Arc<dyn Executor>, _) = if has_agent {
            let (link, carry) = AgentLink::new(host.clone(), input, output, inbox, closing.clone());
            (link, tokio::spawn(carry))
        } else {
            let (plain, hold) = PlainExecutor::new(input, output, launcher, paths.home.clone(), inbox, closing.clone());
            (plain, tokio::spawn(hold))
        };
        let transfers = Transfers::new(host.clone(), executor.clone(), has_agent, bulk, closing.clone());
        let end = tokio::spawn(async move {
            match session.await {
                Ok(SessionEnd::Closed) => {}
                // The shell would not hear that its input is closed, so it is killed as it is dropped.
                Ok(SessionEnd::Silent(time)) => {
                    let reason = format!("it has said nothing for {}", Seconds::from(time));
                    return ConnectError::new(reason, Retryability::Passing);
                }
                Err(error) => warn!(%host, %error, "the task that carried the session failed"),
            }
            let (code, why) = process.finish().await;
            debug!(%host, code, reason = why.reason, "the session ended");
            why
        });
        // A request that does nothing measures the round trip. Through plain `sh`, each request costs a login.
        let began = Instant::now();
        let is_measured = has_agent && executor.ask(Request::Remove(Vec::new())).await.is_ok();
        let round_trip = if is_measured { began.elapsed().into() } else { login };
        let fallback =
            no_agent.map(|reason| format!("no agent can run there ({reason}), so plain sh is used: {LIMITATIONS}"));
        let connection = Self { executor, hello, fallback, round_trip, paths, transfers, closing };
        (connection, Inbox { held, messages, end })
    }

    /// Makes the sweep's folders, which are called `run` on every host, and runs the host's `setup`.
    /// Also gives those of the programs that the host lacks.
    pub async fn admit(
        &self,
        (sweep, run): (SweepId, &str),
        host: &Host,
        environment: &Environment,
        programs: Vec<String>,
    ) -> Result<(Workspace, Vec<String>), RequestError> {
        let SessionPaths { home, cache, name } = &self.paths;
        let datadir = host.disk.as_ref().and_then(|disk| disk.datadir.as_deref()).unwrap_or_default();
        // This machine has the original inputs, so by default it keeps no copies.
        let usual = (host.access == Access::Local).then_some(Bytes(0));
        let limit = host.disk.as_ref().and_then(|disk| disk.cache).or(usual);
        let script =
            call("open_workspace", [datadir, run, name, cache, &format!("{:016x}", entropy()), &limit_as_word(limit)]);
        let lines = self.executor.ask(Request::Execute(script)).await?;
        let [datadir, root, disk] = <[String; 3]>::try_from(lines).map_err(|_| {
            RequestError::Failed(
                "its folders have no usable names; give it a `disk` whose `datadir` has no line break".into(),
            )
        })?;
        let [datadir, root] = [datadir, root].map(|path| normalize(Path::new(&path)).display().to_string());
        let workspace = Workspace {
            home: home.clone(),
            datadir: (!datadir.is_empty()).then_some(datadir),
            // One disk can be mounted at different places, which its marker sees through.
            disk,
            cache: format!("{root}/cache"),
            limit,
            inputs: format!("{root}/work/{run}/inputs"),
            session: format!("{root}/work/{run}/sessions/{name}"),
            root,
        };
        let setup = SweepSetup { folder: workspace.session.clone(), programs, ..bare_setup(sweep, host, environment) };
        Ok((workspace, self.executor.ask(Request::Admit(setup)).await?))
    }

    /// How the sweep's tasks would find each subject on this host. `None` is a program or file that is not there.
    pub async fn inspect(
        &self,
        sweep: SweepId,
        host: &Host,
        environment: &Environment,
        subjects: Vec<Subject>,
    ) -> Result<Vec<Option<Observation>>, RequestError> {
        let setup = bare_setup(sweep, host, environment);
        let count = subjects.len();
        let lines = self.executor.ask(Request::Inspect(setup, subjects)).await?;
        let observations = lines.iter().map(|line| serde_json::from_str(line).ok()).collect::<Option<Vec<_>>>();
        observations
            .filter(|all| all.len() == count)
            .ok_or_else(|| RequestError::Failed("its answer about the tasks' files is garbled; does its `setup` or a login script print after it has ended?".into()))
    }

    /// Runs a command after the host's `setup`, with the variables that tasks get there. Gives the lines that it prints.
    pub async fn run_after_setup(
        &self,
        host: &Host,
        environment: &Environment,
        command: Vec<String>,
    ) -> Result<Vec<String>, RequestError> {
        self.executor.ask(Request::RunAfterSetup(bare_setup(SweepId::default(), host, environment), command)).await
    }

    /// Pins the file if the host's disk has it. If not, this gives how many of its bytes have arrived.
    pub async fn claim(&self, file: &CachedFile) -> Result<Option<u64>, RequestError> {
        self.transfers.claim(file).await
    }

    /// Sends what the host's disk lacks of a file. `file.sum` is its hash.
    pub async fn put(&self, local: &Path, file: CachedFile, size: Bytes, to: &Workspace) -> Result<(), RequestError> {
        self.transfers.put(local, file, size, to).await
    }

    /// Fetches a file. What is at `local` already is taken for its start.
    pub async fn get(&self, remote: &str, local: &Path, size: Bytes) -> Result<(), RequestError> {
        self.transfers.get(remote, local, size).await
    }

    /// The link to the host as the transfers since the last call found it, if there were large ones.
    pub fn measured_link(&self) -> Option<Link> {
        let bandwidth = self.transfers.take_bandwidth()?;
        Some(Link { bandwidth: Some(bandwidth), latency: self.round_trip, ..Link::default() })
    }

    /// The user's home folder on the host.
    pub fn home(&self) -> &str {
        &self.paths.home
    }

    /// Ends the session. An agent that has work goes on with it.
    pub fn close(&self) {
        self.closing.cancel();
    }

    pub fn has_agent(&self) -> bool {
        self.fallback.is_none()
    }
}

/// A sweep's `setup` and variables on the host, with no folder and no programs.
fn bare_setup(sweep: SweepId, host: &Host, environment: &Environment) -> SweepSetup {
    // On this machine, tasks see what the user's own shell had.
    let environment = (host.access == Access::Local).then(|| environment.clone());
    SweepSetup { sweep, folder: String::new(), setup: host.setup.clone(), environment, programs: Vec::new() }
}

/// The limit of a cache as `host.sh` takes it, which is empty for the usual one.
pub(crate) fn limit_as_word(limit: Option<Bytes>) -> String {
    limit.map(|limit| limit.0.to_string()).unwrap_or_default()
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
