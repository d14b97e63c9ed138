//! One session with a host: a workspace there, and a worker to use it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use gleaner_collectors::Usage;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::agent_link::AgentLink;
use super::launch::Launch;
use super::plain::{LACKS, Plain};
use super::shell::Shell;
use super::{Fault, Transfer, Trouble, Worker};
use crate::domain::{Bytes, Host, Seconds};
use crate::protocol::Hello;

/// Below this, a second login costs more than it saves.
const BULK_FROM: Bytes = Bytes(4 << 20);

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

/// What was settled while the session was still a conversation with `sh`.
pub(super) struct Handshake {
    pub(super) workspace: Workspace,
    pub(super) hello: Hello,
    /// Why no agent can run there, if none can.
    pub(super) no_agent: Option<String>,
}

impl Connection {
    /// Hands the shell's streams to a worker. `login` is how long the shell took to open.
    pub(super) async fn over(
        shell: Shell,
        host: &Host,
        launch: Arc<dyn Launch>,
        handshake: Handshake,
        login: Seconds,
    ) -> (Self, Loads) {
        let Handshake { workspace, hello, no_agent } = handshake;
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
        let fallback =
            no_agent.map(|reason| format!("no agent can run there ({reason}), so plain sh is used: {LACKS}"));
        let bulk = launch.bulk_transfer();
        (
            Self {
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
