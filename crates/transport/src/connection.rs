//! One session with a host: a worker there, and a workspace for each sweep.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gleaner_model::{Access, Bytes, Environment, Host, Observation, Seconds, Subject, SweepId, normalize};
use gleaner_protocol::shell::call;
use gleaner_protocol::{FromAgent, HeldAttempt, Hello, Request, SweepSetup};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::agent_link::AgentLink;
use super::launch::Launcher;
use super::meter::Meter;
use super::plain::{LACKS, Plain};
use super::shell::{Shell, entropy};
use super::{ConnectError, Executor, RequestError, Transfer};

pub struct Connection {
    pub executor: Arc<dyn Executor>,
    pub hello: Hello,
    /// Why there is no agent, and what the host lacks for that.
    pub fallback: Option<String>,
    pub round_trip: Seconds,
    address: Address,
    pub(super) bulk: Option<Box<dyn Transfer>>,
    pub(super) bulk_is_broken: AtomicBool,
    pub(super) meter: Mutex<Meter>,
    pub(super) closing: CancellationToken,
}

/// What the host says unasked. `messages` runs dry when the session ends, and `end` then says why.
pub struct Inbox {
    /// What its agent held when the session began.
    pub holdings: Vec<HeldAttempt>,
    pub messages: mpsc::UnboundedReceiver<FromAgent>,
    pub end: JoinHandle<ConnectError>,
}

/// Where a session is on its host.
pub(super) struct Address {
    pub(super) home: String,
    pub(super) cache: String,
    pub(super) name: String,
}

/// A sweep's folders on a host, by absolute paths.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub home: String,
    /// Where the user keeps files on this disk.
    pub datadir: Option<String>,
    /// gleaner's own folder on this disk.
    pub root: String,
    /// The same for all hosts that share its files.
    pub disk: String,
    /// Inputs of any sweep, each under its hash, and how much they may take if the usual does not hold.
    pub cache: String,
    pub limit: Option<Bytes>,
    /// The sweep's inputs, each under its hash.
    pub inputs: String,
    /// Holds its attempts on this host.
    pub session: String,
}

/// What was settled while the session was still a conversation with `sh`.
pub(super) struct Handshake {
    pub(super) address: Address,
    pub(super) hello: Hello,
    pub(super) holdings: Vec<HeldAttempt>,
    /// Why no agent can run there, if none can.
    pub(super) no_agent: Option<String>,
}

impl Connection {
    /// Hands the shell's streams to a worker. `login` is how long the shell took to open.
    pub(super) async fn over(shell: Shell, launch: Launcher, handshake: Handshake, login: Seconds) -> (Self, Inbox) {
        let Handshake { address, hello, holdings, no_agent } = handshake;
        let Shell { input, output, process } = shell;
        let ((inbox, messages), closing) = (mpsc::unbounded_channel(), CancellationToken::new());
        let (worker, carry): (Arc<dyn Executor>, _) = if no_agent.is_none() {
            let (link, carry) = AgentLink::new(input, output, inbox, closing.clone());
            (link, tokio::spawn(carry))
        } else {
            let (plain, hold) = Plain::new(input, output, launch.clone(), address.home.clone(), inbox, closing.clone());
            (plain, tokio::spawn(hold))
        };
        let end = tokio::spawn(async {
            carry.await.ok();
            process.finish().await.1
        });
        let (began, mut round_trip) = (Instant::now(), login);
        if no_agent.is_none() && worker.ask(Request::Remove(Vec::new())).await.is_ok() {
            round_trip = began.elapsed().into();
        }
        let fallback =
            no_agent.map(|reason| format!("no agent can run there ({reason}), so plain sh is used: {LACKS}"));
        let (bulk, bulk_is_broken) = (launch.bulk_transfer(), AtomicBool::new(false));
        (
            Self {
                executor: worker,
                hello,
                fallback,
                round_trip,
                address,
                bulk,
                bulk_is_broken,
                meter: Mutex::default(),
                closing,
            },
            Inbox { holdings, messages, end },
        )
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
        let Address { home, cache, name } = &self.address;
        let datadir = host.disk.as_ref().and_then(|disk| disk.datadir.as_deref()).unwrap_or_default();
        // This machine has the originals.
        let usual = (host.access == Access::Local).then_some(Bytes(0));
        let limit = host.disk.as_ref().and_then(|disk| disk.cache).or(usual);
        let script =
            call("open_workspace", [datadir, run, name, cache, &format!("{:016x}", entropy()), &as_word(limit)]);
        let lines = self.executor.ask(Request::Execute(script)).await?;
        let [datadir, root, disk] = <[String; 3]>::try_from(lines)
            .map_err(|_| RequestError::Failed("its folders have no usable names".into()))?;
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
        // On this machine, tasks see what the user's own shell had.
        let environment = (host.access == Access::Local).then(|| environment.clone());
        let admission =
            SweepSetup { sweep, folder: workspace.session.clone(), setup: host.setup.clone(), environment, programs };
        Ok((workspace, self.executor.ask(Request::Admit(admission)).await?))
    }

    /// How the sweep's tasks would find each subject on this host. `None` is a program or file that is not there.
    pub async fn inspect(
        &self,
        sweep: SweepId,
        host: &Host,
        environment: &Environment,
        subjects: Vec<Subject>,
    ) -> Result<Vec<Option<Observation>>, RequestError> {
        let environment = (host.access == Access::Local).then(|| environment.clone());
        let admission =
            SweepSetup { sweep, folder: String::new(), setup: host.setup.clone(), environment, programs: Vec::new() };
        let count = subjects.len();
        let lines = self.executor.ask(Request::Inspect(admission, subjects)).await?;
        let observations = lines.iter().map(|line| serde_json::from_str(line).ok()).collect::<Option<Vec<_>>>();
        observations
            .filter(|all| all.len() == count)
            .ok_or_else(|| RequestError::Failed("its answer is garbled".into()))
    }

    pub fn home(&self) -> &str {
        &self.address.home
    }

    /// Ends the session. An agent that has work goes on with it.
    pub fn close(&self) {
        self.closing.cancel();
    }

    pub fn has_agent(&self) -> bool {
        self.fallback.is_none()
    }
}

impl Workspace {
    /// As `host.sh` takes it.
    pub(super) fn limit_as_word(&self) -> String {
        as_word(self.limit)
    }
}

fn as_word(limit: Option<Bytes>) -> String {
    limit.map(|limit| limit.0.to_string()).unwrap_or_default()
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
