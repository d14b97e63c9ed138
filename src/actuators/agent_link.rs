//! The submitter's end of an agent's session: many calls at once over one pair of pipes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use gleaner_collectors::Usage;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::transfer::local_trouble;
use super::{Transfer, Trouble, Worker};
use crate::domain::Seconds;
use crate::protocol::{Answer, Call, Frame, FromAgent, MOST_DATA, Order, Report, Request, Stride};

type Reply = Result<(Answer, Vec<u8>), Trouble>;

pub(super) struct AgentLink {
    outgoing: mpsc::Sender<Vec<u8>>,
    next_id: AtomicU64,
    /// `None` once the session has ended.
    waiting: Mutex<Option<BTreeMap<u64, oneshot::Sender<Reply>>>>,
    strides: Mutex<Vec<Stride>>,
}

pub(super) async fn read_frame(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame<FromAgent>> {
    let mut head = [0; 8];
    input.read_exact(&mut head).await?;
    let mut body = vec![0; Frame::<FromAgent>::body_length(head)?];
    input.read_exact(&mut body).await?;
    Frame::decode(head, body)
}

impl AgentLink {
    /// The link, and the work that carries its calls until the session breaks or `closing` is cancelled.
    pub(super) fn new(
        mut to_agent: impl AsyncWrite + Unpin,
        mut from_agent: impl AsyncRead + Unpin,
        loads: mpsc::UnboundedSender<Usage>,
        lease: Seconds,
        closing: CancellationToken,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (outgoing, mut frames) = mpsc::channel::<Vec<u8>>(4);
        let link = Arc::new(Self {
            outgoing,
            next_id: AtomicU64::new(0),
            waiting: Mutex::new(Some(BTreeMap::new())),
            strides: Mutex::default(),
        });
        let carry = {
            let link = link.clone();
            async move {
                let write = async {
                    while let Some(frame) = frames.recv().await
                        && to_agent.write_all(&frame).await.is_ok()
                    {}
                };
                let read = async {
                    while let Ok(frame) = read_frame(&mut from_agent).await {
                        link.deliver(frame, &loads);
                    }
                };
                let renew = async {
                    while link.renew(lease).await.is_ok() {
                        tokio::time::sleep((lease * 0.25).min(Seconds::HOUR).duration()).await;
                    }
                };
                tokio::select! { () = write => {} () = read => {} () = renew => {} () = closing.cancelled() => {} }
                link.waiting().take();
            }
        };
        (link, carry)
    }

    fn waiting(&self) -> MutexGuard<'_, Option<BTreeMap<u64, oneshot::Sender<Reply>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn deliver(&self, frame: Frame<FromAgent>, loads: &mpsc::UnboundedSender<Usage>) {
        match frame.message {
            FromAgent::Strides(strides) => *self.strides.lock().unwrap_or_else(PoisonError::into_inner) = strides,
            FromAgent::Load(usage) => drop(loads.send(usage)),
            FromAgent::Answer(id, answer) => {
                if let Some(caller) = self.waiting().as_mut().and_then(|waiting| waiting.remove(&id)) {
                    caller.send(answer.map(|answer| (answer, frame.data)).map_err(Trouble::Failed)).ok();
                }
            }
            FromAgent::Hello(_) => {}
        }
    }

    /// Sends a request. Requests arrive in the order in which this returns.
    async fn send(&self, request: Request, data: &[u8]) -> Result<impl Future<Output = Reply> + use<>, Trouble> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (caller, reply) = oneshot::channel();
        self.waiting().as_mut().ok_or(Trouble::Lost)?.insert(id, caller);
        self.outgoing.send(Frame::encode(&Call { id, request }, data)).await.map_err(|_| Trouble::Lost)?;
        Ok(async { reply.await.unwrap_or(Err(Trouble::Lost)) })
    }

    async fn call(&self, request: Request, data: &[u8]) -> Reply {
        self.send(request, data).await?.await
    }

    pub(super) async fn renew(&self, lease: Seconds) -> Result<(), Trouble> {
        self.call(Request::Renew(lease), &[]).await.map(drop)
    }
}

#[async_trait]
impl Transfer for AgentLink {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), Trouble> {
        let mut file = File::open(local).await.map_err(local_trouble(local))?;
        for offset in (0..).step_by(MOST_DATA) {
            let mut piece = Vec::new();
            (&mut file).take(MOST_DATA as u64).read_to_end(&mut piece).await.map_err(local_trouble(local))?;
            self.call(Request::Write { path: remote.into(), offset }, &piece).await?;
            if piece.len() < MOST_DATA {
                break;
            }
        }
        Ok(())
    }

    async fn get(&self, remote: &str, local: &Path) -> Result<(), Trouble> {
        let mut file = File::create(local).await.map_err(local_trouble(local))?;
        for offset in (0..).step_by(MOST_DATA) {
            let (_, piece) = self.call(Request::Read { path: remote.into(), offset }, &[]).await?;
            file.write_all(&piece).await.map_err(local_trouble(local))?;
            if piece.len() < MOST_DATA {
                break;
            }
        }
        file.flush().await.map_err(local_trouble(local))
    }
}

#[async_trait]
impl Worker for AgentLink {
    async fn missing(&self, programs: Vec<String>) -> Result<Vec<String>, Trouble> {
        match self.call(Request::Find(programs), &[]).await?.0 {
            Answer::Missing(programs) => Ok(programs),
            _ => Err(Trouble::Lost),
        }
    }

    async fn run(&self, order: &Order, stop: &CancellationToken) -> Result<Report, Trouble> {
        let mut ended = std::pin::pin!(self.send(Request::Run(Box::new(order.clone())), &[]).await?);
        let reply = match stop.run_until_cancelled(&mut ended).await {
            Some(reply) => reply,
            None => self.call(Request::Stop(order.attempt), &[]).await.and(ended.await),
        };
        match reply?.0 {
            Answer::Ended(report) => Ok(*report),
            _ => Err(Trouble::Lost),
        }
    }

    fn strides(&self) -> Vec<Stride> {
        std::mem::take(&mut self.strides.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn rename(&self, from: &str, to: &str, replace: bool) -> Result<(), Trouble> {
        self.call(Request::Move { from: from.into(), to: to.into(), replace }, &[]).await.map(drop)
    }

    async fn prune(&self, folder: &str, paths: Vec<String>) -> Result<(), Trouble> {
        self.call(Request::Prune { folder: folder.into(), paths }, &[]).await.map(drop)
    }

    async fn remove(&self, paths: Vec<String>) -> Result<(), Trouble> {
        self.call(Request::Remove(paths), &[]).await.map(drop)
    }
}
