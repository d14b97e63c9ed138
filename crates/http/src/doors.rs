//! Who gets a connection at all.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::Listener;
use gleaner_service::Service;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// In it a command names its ssh agent.
pub const SSH_AGENT_HEADER: &str = "gleaner-ssh-agent";
/// Anybody can connect, and must not use up the files that the service may have open.
const MOST_CONNECTIONS: usize = 128;

/// Lets in only this user, whatever the socket's mode was when it was made.
pub(super) struct Private(pub(super) UnixListener);

impl Listener for Private {
    type Io = UnixStream;
    type Addr = ();

    async fn accept(&mut self) -> (UnixStream, ()) {
        loop {
            let (stream, _) = Listener::accept(&mut self.0).await;
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
                return (stream, ());
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) async fn note_login(State(service): State<Service>, request: Request, next: Next) -> Response {
    let socket = request.headers().get(SSH_AGENT_HEADER).and_then(|socket| socket.to_str().ok());
    socket.into_iter().for_each(|socket| service.take_note_of_login(socket));
    next.run(request).await
}

/// Lets in a limited number at once. The others wait their turn.
pub(super) struct Turnstile(TcpListener, Arc<Semaphore>);

pub(super) struct Counted {
    stream: TcpStream,
    _place: Option<OwnedSemaphorePermit>,
}

impl Turnstile {
    pub(super) fn new(listener: TcpListener) -> Self {
        Self(listener, Semaphore::new(MOST_CONNECTIONS).into())
    }
}

impl Listener for Turnstile {
    type Io = Counted;
    type Addr = ();

    async fn accept(&mut self) -> (Counted, ()) {
        let _place = self.1.clone().acquire_owned().await.ok();
        (Counted { stream: Listener::accept(&mut self.0).await.0, _place }, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Counted {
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
