//! Running the service behind its Unix socket and, if asked, a TCP port.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::middleware::from_fn_with_state;
use gleaner_home::this_machine;
use gleaner_service::{Service, ServiceError, ServiceMode};
use gleaner_store::Store;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::dashboard::Ports;
use super::doors::{Private, Turnstile, note_login};
use super::guard::{Guard, admit, attend};
use super::{StatePaths, router};

/// The one before may be waiting for hosts to tidy up.
const TIME_TO_MOVE_IN: Duration = Duration::from_secs(40);
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub struct Tcp {
    pub address: SocketAddr,
    /// Those that clients may call the service by, besides `localhost` and addresses.
    pub names: Vec<String>,
}

/// Serves until it is shut down or signalled. `announce` is given the TCP address once all is ready.
pub async fn serve(
    quarters: &StatePaths,
    tenure: ServiceMode,
    tcp: Option<Tcp>,
    announce: impl FnOnce(Option<SocketAddr>),
) -> Result<(), ServiceError> {
    let in_home = |error| ServiceError::Folder(quarters.home.clone(), error);
    let (mut terminate, mut keyboard) =
        (signal(SignalKind::terminate()).map_err(in_home)?, signal(SignalKind::interrupt()).map_err(in_home)?);
    let tcp = match tcp {
        Some(Tcp { address, names }) => {
            let listener = TcpListener::bind(address)
                .await
                .map_err(|error| ServiceError::Folder(address.to_string().into(), error))?;
            Some((listener, Arc::new(Guard::new(&quarters.token().map_err(in_home)?, names))))
        }
        None => None,
    };
    let Some(lock) = move_in(quarters, tenure).await.map_err(in_home)? else { return Ok(()) };
    let (service, work) = Service::start(Store::open(&quarters.home)?, tenure).await?;
    fs::remove_file(&quarters.socket).ok();
    let socket = UnixListener::bind(&quarters.socket).map_err(in_home)?;
    fs::set_permissions(&quarters.socket, PermissionsExt::from_mode(0o600)).map_err(in_home)?;
    announce(tcp.as_ref().and_then(|(listener, _)| listener.local_addr().ok()));

    let (routes, stopping) =
        (router(service.clone()).layer(from_fn_with_state(service.clone(), attend)), service.stopping.clone());
    let local = axum::serve(
        Private(socket),
        routes.clone().layer(from_fn_with_state(service, note_login)).layer(Ports::serving(routes.clone())),
    )
    .with_graceful_shutdown(stopping.clone().cancelled_owned());
    let mut servers = vec![tokio::spawn(local.into_future())];
    if let Some((listener, guard)) = tcp {
        let remote = axum::serve(Turnstile::new(listener), routes.layer(from_fn_with_state(guard, admit)))
            .with_graceful_shutdown(stopping.clone().cancelled_owned());
        servers.push(tokio::spawn(remote.into_future()));
    }
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {} _ = keyboard.recv() => {} }
        stopping.cancel();
    });
    work.await;
    timeout(TIME_TO_ANSWER, futures_util::future::join_all(servers)).await.ok();
    fs::remove_file(&quarters.socket).ok();
    // Clients take the lock's release for the end of the process.
    std::mem::forget(lock);
    Ok(())
}

/// Takes the lock. A service on demand gives way to any other, and one that is to stand takes over from it.
async fn move_in(quarters: &StatePaths, tenure: ServiceMode) -> io::Result<Option<File>> {
    let began = Instant::now();
    loop {
        if let Some(lock) = quarters.claim(tenure == ServiceMode::OnDemand)? {
            return Ok(Some(lock));
        }
        let answers = UnixStream::connect(&quarters.socket).await.is_ok();
        match quarters.lock_holder()? {
            Some(other) if other.machine != this_machine() => {
                return Err(io::Error::other(format!(
                    "its service runs on {}; use gleaner there, or set GLEANER_HOME to a local folder",
                    other.machine
                )));
            }
            Some(_) if answers && tenure == ServiceMode::OnDemand => return Ok(None),
            Some(other) if answers && other.on_demand => {
                rustix::process::Pid::from_raw(other.pid.cast_signed())
                    .map(|pid| rustix::process::kill_process(pid, rustix::process::Signal::TERM));
            }
            Some(other) if answers || began.elapsed() > TIME_TO_MOVE_IN => {
                return Err(io::Error::other(format!("its service is running already, as process {}", other.pid)));
            }
            _ if began.elapsed() > TIME_TO_MOVE_IN => {
                return Err(io::Error::other("something else has the service's lock"));
            }
            _ => {}
        }
        sleep(Duration::from_millis(10)).await;
    }
}
