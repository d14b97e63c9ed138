//! Which connections are accepted: on the Unix socket only this user's, and over TCP a limited number at once.

use std::io;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::Listener;
use gleaner_api::credential_header;
use gleaner_model::Credential;
use gleaner_service::Service;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Anybody can connect, and must not use up the files that the service may have open.
const MOST_CONNECTIONS: usize = 128;
/// Without this limit, anybody who can reach the port could take every connection by sending nothing.
const TIME_FOR_HEADERS: Duration = Duration::from_secs(15);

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

/// Tells the service of the credentials that a command on this machine has named.
pub(super) async fn record_credentials(State(service): State<Service>, request: Request, next: Next) -> Response {
    for credential in Credential::ALL {
        if let Some(place) = request.headers().get(credential_header(credential)).and_then(|place| place.to_str().ok())
        {
            service.note_credential(credential, place);
        }
    }
    next.run(request).await
}

/// Serves a limited number of connections at once, while the others wait their turn. Once the service is `stopping`, this
/// returns when the requests that are under way have been answered.
pub(super) async fn serve_tcp(
    mut listener: TcpListener,
    routes: Router,
    stopping: CancellationToken,
) -> io::Result<()> {
    let mut connections = JoinSet::new();
    while !stopping.is_cancelled() {
        tokio::select! {
            (stream, _) = Listener::accept(&mut listener), if connections.len() < MOST_CONNECTIONS => {
                connections.spawn(serve_connection(stream, routes.clone(), stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            () = stopping.cancelled() => {}
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
    Ok(())
}

async fn serve_connection(stream: TcpStream, routes: Router, stopping: CancellationToken) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(TIME_FOR_HEADERS);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    let served = match stopping.run_until_cancelled(connection.as_mut()).await {
        Some(served) => served,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = served {
        tracing::trace!(%error, "a connection ended badly");
    }
}
