//! The service's end of an agent's session: many calls at once over one pair of pipes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use gleaner_protocol::{AgentOutput, Frame, FromAgent, GREETING, HeldAttempt, Hello, MOST_DATA, Request, ToAgent};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::error::local_error;
use crate::shell::Shell;
use crate::silence::{SessionEnd, Silence};
use crate::transfer::{read_from, write_from};
use crate::{Executor, RequestError};

/// An agent speaks every five seconds at least. It works on through a new connection, so little is lost by giving up early.
const MOST_UNANSWERED_HEARTBEATS: u32 = 20;

type Reply = Result<(Vec<String>, Vec<u8>), RequestError>;

pub(crate) struct AgentLink {
    host: String,
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    next_id: AtomicU64,
    /// Where each unanswered call waits, by its number. `None` once the session has ended.
    waiting: Mutex<Option<BTreeMap<u64, oneshot::Sender<Reply>>>>,
}

/// Reads what an agent says first: its greeting, and the attempts that it holds.
pub(crate) async fn read_hello(shell: &mut Shell, host: &str) -> io::Result<(Hello, Vec<HeldAttempt>)> {
    while shell.line().await? != GREETING {}
    let FromAgent::Hello(hello) = read_message(shell.output(), host).await?.message else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut held = Vec::new();
    while held.len() < hello.held_attempts {
        let FromAgent::Held(attempt) = read_message(shell.output(), host).await?.message else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        held.push(*attempt);
    }
    Ok((hello, held))
}

/// Reads the agent's next message, and logs the warnings that come before it.
async fn read_message(input: &mut (impl AsyncRead + Unpin), host: &str) -> io::Result<Frame<FromAgent>> {
    loop {
        let mut head = [0; 8];
        input.read_exact(&mut head).await?;
        let mut body = vec![0; Frame::<AgentOutput>::body_length(head)?];
        input.read_exact(&mut body).await?;
        let Frame { message, data } = Frame::decode(head, body)?;
        match message {
            AgentOutput::Message(message) => return Ok(Frame { message, data }),
            AgentOutput::Warning(error) => warn!(%host, kind = ?error.kind, "the agent reports: {error}"),
        }
    }
}

impl AgentLink {
    /// Gives the link, and the work that carries its messages until the session breaks or `closing` is cancelled.
    pub(crate) fn new(
        host: String,
        mut to_agent: impl AsyncWrite + Unpin,
        from_agent: impl AsyncRead + Unpin,
        inbox: mpsc::UnboundedSender<FromAgent>,
        closing: CancellationToken,
    ) -> (Arc<Self>, impl Future<Output = SessionEnd>) {
        let (outgoing, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
        let waiting = Mutex::new(Some(BTreeMap::new()));
        let link = Arc::new(Self { host, outgoing, next_id: AtomicU64::new(0), waiting });
        let own = link.clone();
        let carry = async move {
            let host = own.host.as_str();
            let silence = Silence::default();
            let mut from_agent = silence.listening_to(from_agent);
            let write = async {
                let mut batch = Vec::new();
                while frames.recv_many(&mut batch, 256).await > 0 {
                    if let Err(error) = to_agent.write_all(&batch.concat()).await {
                        return debug!(%host, %error, "cannot write to the agent");
                    }
                    batch.clear();
                }
            };
            let read = async {
                loop {
                    match read_message(&mut from_agent, host).await {
                        Ok(frame) => own.deliver(frame, &inbox),
                        Err(error) => return debug!(%host, %error, "cannot read from the agent"),
                    }
                }
            };
            let end = tokio::select! {
                biased;
                () = write => SessionEnd::Closed,
                () = read => SessionEnd::Closed,
                end = silence.outlasts(MOST_UNANSWERED_HEARTBEATS, || own.tell(ToAgent::Heartbeat)) => end,
                () = closing.cancelled() => SessionEnd::Closed,
            };
            *own.waiting() = None;
            end
        };
        (link, carry)
    }

    fn waiting(&self) -> MutexGuard<'_, Option<BTreeMap<u64, oneshot::Sender<Reply>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives an answer to its caller, and any other message to the inbox. Either may have stopped listening, and then
    /// has no use for it.
    fn deliver(&self, frame: Frame<FromAgent>, inbox: &mpsc::UnboundedSender<FromAgent>) {
        let FromAgent::Answer(id, answer) = frame.message else {
            inbox.send(frame.message).ok();
            return;
        };
        if let Some(caller) = self.waiting().as_mut().and_then(|waiting| waiting.remove(&id)) {
            caller.send(answer.map(|lines| (lines, frame.data)).map_err(RequestError::from)).ok();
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
            (&mut file).take(MOST_DATA as u64).read_to_end(&mut piece).await.map_err(local_error(local))?;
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
            file.write_all(&piece).await.map_err(local_error(local))?;
            if piece.len() < MOST_DATA {
                break;
            }
        }
        file.flush().await.map_err(local_error(local))
    }

    fn tell(&self, message: ToAgent) {
        // This fails only once the session has ended, which the inbox shows.
        self.outgoing.send(Frame::encode(&message, &[])).ok();
    }

    async fn ask(&self, request: Request) -> Result<Vec<String>, RequestError> {
        Ok(self.call(request, &[]).await?.0)
    }

    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, RequestError> {
        Ok(self.call(Request::Read { path: path.into(), offset }, &[]).await?.1)
    }
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::RemoteError;

    use super::*;

    #[tokio::test]
    async fn an_answer_keeps_its_kind_and_a_warning_stays_out_of_the_inbox() {
        let (mut agent, service) = tokio::io::duplex(1 << 16);
        let (from_agent, to_agent) = tokio::io::split(service);
        let (inbox, mut messages) = mpsc::unbounded_channel();
        let (link, carry) = AgentLink::new("h1".into(), to_agent, from_agent, inbox, CancellationToken::new());
        tokio::spawn(carry);
        let error = |kind: io::ErrorKind| RemoteError::io("/a", &io::Error::new(kind, "Datenträger voll"));
        let answer = |id, kind| AgentOutput::Message(FromAgent::Answer(id, Err(error(kind))));
        let serve = async {
            agent.read_u8().await.unwrap();
            let warning = AgentOutput::Warning(error(io::ErrorKind::Other));
            for output in [warning, answer(0, io::ErrorKind::StorageFull), answer(1, io::ErrorKind::NotFound)] {
                agent.write_all(&Frame::encode(&output, &[])).await.unwrap();
            }
        };
        let (full, missing, ()) = tokio::join!(biased; link.read("/a", 0), link.read("/a", 0), serve);
        assert!(matches!((full, missing), (Err(RequestError::DiskFull(_)), Err(RequestError::Failed(_)))));
        assert!(messages.try_recv().is_err());
    }
}
