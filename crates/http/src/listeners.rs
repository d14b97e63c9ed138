//! Which connections are accepted: on the Unix socket only this user's, and over TCP a limited number at once.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::Listener;
use gleaner_api::SSH_AGENT_HEADER;
use gleaner_service::Service;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Anybody can connect, and must not use up the files that the service may have open.
const MOST_CONNECTIONS: usize = 128;

/// Lets in only this user, whatever the socket's mode was when it was made.
pub(super) struct OwnUserListener(pub(super) UnixListener);

impl Listener for OwnUserListener {
    type Io = UnixStream;
    type Addr = ();

    async fn accept(&mut self) -> (UnixStream, ()) {
        loop {
            let (stream, _) = Listener::accept(&mut self.0).await;
            match stream.peer_cred() {
                Ok(peer) if peer.uid() == rustix::process::geteuid().as_raw() => return (stream, ()),
                Ok(peer) => tracing::warn!(uid = peer.uid(), "refused a connection from another user"),
                Err(error) => tracing::debug!(%error, "refused a connection whose user is not known"),
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Tells the service of the ssh agent that a command on this machine has named.
pub(super) async fn record_ssh_agent(State(service): State<Service>, request: Request, next: Next) -> Response {
    if let Some(socket) = request.headers().get(SSH_AGENT_HEADER).and_then(|socket| socket.to_str().ok()) {
        service.note_ssh_agent(socket);
    }
    next.run(request).await
}

/// Accepts a limited number of connections at once. The others wait their turn.
pub(super) struct LimitedListener {
    listener: TcpListener,
    permits: Arc<Semaphore>,
}

/// A connection that holds one of its listener's permits until it is dropped.
pub(super) struct CountedStream {
    stream: TcpStream,
    _permit: Option<OwnedSemaphorePermit>,
}

impl LimitedListener {
    pub(super) fn new(listener: TcpListener) -> Self {
        Self { listener, permits: Semaphore::new(MOST_CONNECTIONS).into() }
    }
}

impl Listener for LimitedListener {
    type Io = CountedStream;
    type Addr = ();

    async fn accept(&mut self) -> (CountedStream, ()) {
        // This fails only for a semaphore that is closed, and nothing closes this one.
        let _permit = self.permits.clone().acquire_owned().await.ok();
        (CountedStream { stream: Listener::accept(&mut self.listener).await.0, _permit }, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for CountedStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for CountedStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
