//! The service's end of an agent's session: many calls at once over one pair of pipes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use gleaner_protocol::{Frame, FromAgent, MOST_DATA, Request, ToAgent};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::transfer::{local_trouble, read_from, write_from};
use super::{Executor, RequestError};

const PULSE: Duration = Duration::from_secs(1);
/// A host that says nothing during this many has hung. Unlike time, pulses stand still while the service does.
const UNANSWERED_PULSES: u32 = 90;

type Reply = Result<(Vec<String>, Vec<u8>), RequestError>;

pub(super) struct AgentLink {
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    next_id: AtomicU64,
    /// `None` once the session has ended.
    waiting: Mutex<Option<BTreeMap<u64, oneshot::Sender<Reply>>>>,
}

pub(super) async fn read_frame(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame<FromAgent>> {
    let mut head = [0; 8];
    input.read_exact(&mut head).await?;
    let mut body = vec![0; Frame::<FromAgent>::body_length(head)?];
    input.read_exact(&mut body).await?;
    Frame::decode(head, body)
}

impl AgentLink {
    /// The link, and the work that carries its messages until the session breaks or `closing` is cancelled.
    pub(super) fn new(
        mut to_agent: impl AsyncWrite + Unpin,
        mut from_agent: impl AsyncRead + Unpin,
        inbox: mpsc::UnboundedSender<FromAgent>,
        closing: CancellationToken,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (outgoing, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
        let link = Arc::new(Self { outgoing, next_id: AtomicU64::new(0), waiting: Mutex::new(Some(BTreeMap::new())) });
        let own = link.clone();
        let carry = async move {
            let unanswered = AtomicU32::new(0);
            let write = async {
                let mut batch = Vec::new();
                while frames.recv_many(&mut batch, 256).await > 0 && to_agent.write_all(&batch.concat()).await.is_ok() {
                    batch.clear();
                }
            };
            let read = async {
                while let Ok(frame) = read_frame(&mut from_agent).await {
                    unanswered.store(0, Ordering::Relaxed);
                    own.deliver(frame, &inbox);
                }
            };
            let pulse = async {
                while unanswered.fetch_add(1, Ordering::Relaxed) < UNANSWERED_PULSES {
                    tokio::time::sleep(PULSE).await;
                    own.tell(ToAgent::Pulse);
                }
            };
            tokio::select! { biased; () = write => {} () = read => {} () = pulse => {} () = closing.cancelled() => {} }
            own.waiting().take();
        };
        (link, carry)
    }

    fn waiting(&self) -> MutexGuard<'_, Option<BTreeMap<u64, oneshot::Sender<Reply>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn deliver(&self, frame: Frame<FromAgent>, inbox: &mpsc::UnboundedSender<FromAgent>) {
        let FromAgent::Answer(id, answer) = frame.message else { return drop(inbox.send(frame.message)) };
        if let Some(caller) = self.waiting().as_mut().and_then(|waiting| waiting.remove(&id)) {
            caller.send(answer.map(|answer| (answer, frame.data)).map_err(RequestError::Failed)).ok();
        }
    }

    async fn call(&self, request: Request, data: &[u8]) -> Reply {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (caller, reply) = oneshot::channel();
        self.waiting().as_mut().ok_or(RequestError::Lost)?.insert(id, caller);
        self.outgoing.send(Frame::encode(&ToAgent::Call(id, request), data)).map_err(|_| RequestError::Lost)?;
        reply.await.unwrap_or(Err(RequestError::Lost))
    }
}

#[async_trait]
impl Executor for AgentLink {
    async fn put(&self, local: &Path, remote: &str, offset: u64) -> Result<(), RequestError> {
        let mut file = read_from(local, offset).await?;
        for offset in (offset..).step_by(MOST_DATA) {
            let mut piece = Vec::new();
            (&mut file).take(MOST_DATA as u64).read_to_end(&mut piece).await.map_err(local_trouble(local))?;
            self.call(Request::Write { path: remote.into(), offset }, &piece).await?;
            if piece.len() < MOST_DATA {
                break;
            }
        }
        Ok(())
    }

    async fn get(&self, remote: &str, local: &Path, offset: u64) -> Result<(), RequestError> {
        let mut file = write_from(local, offset).await?;
        for offset in (offset..).step_by(MOST_DATA) {
            let piece = self.read(remote, offset).await?;
            file.write_all(&piece).await.map_err(local_trouble(local))?;
            if piece.len() < MOST_DATA {
                break;
            }
        }
        file.flush().await.map_err(local_trouble(local))
    }

    fn tell(&self, message: ToAgent) {
        self.outgoing.send(Frame::encode(&message, &[])).ok();
    }

    async fn ask(&self, request: Request) -> Result<Vec<String>, RequestError> {
        Ok(self.call(request, &[]).await?.0)
    }

    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, RequestError> {
        Ok(self.call(Request::Read { path: path.into(), offset }, &[]).await?.1)
    }
}
