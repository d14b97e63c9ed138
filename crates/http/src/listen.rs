//! Runs the service behind its Unix socket and, if asked, a TCP port.
//!
//! The service's loop and its connections to hosts run on the caller's thread. HTTP is served on a second one, so that
//! a slow commit or a long replanning does not keep clients waiting.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::middleware::from_fn_with_state;
use gleaner_home::this_machine;
use gleaner_service::{Service, ServiceError, ServiceMode};
use gleaner_store::Store;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::runtime::{self, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::dashboard::DashboardPorts;
use super::guard::{Guard, check_access, hold_service_open};
use super::listeners::{OwnUserListener, record_credentials, serve_tcp};
use super::{StatePaths, router};

/// How long to wait for the lock. The service that has it may be waiting for hosts to tidy up.
const TIME_TO_GET_LOCK: Duration = Duration::from_secs(40);
/// How long the requests that are under way get once the service has stopped.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub struct Tcp {
    pub address: SocketAddr,
    /// The names that clients may call the service by, besides `localhost` and addresses.
    pub names: Vec<String>,
}

/// Serves until it is shut down or signalled. `announce` is given the TCP address once all is ready.
pub async fn serve(
    paths: &StatePaths,
    mode: ServiceMode,
    tcp: Option<Tcp>,
    announce: impl FnOnce(Option<SocketAddr>),
) -> Result<(), ServiceError> {
    let in_home = |error| ServiceError::Folder(paths.home.clone(), error);
    let mut terminate = signal(SignalKind::terminate()).map_err(in_home)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(in_home)?;
    let tcp = match tcp {
        Some(Tcp { address, names }) => {
            let unusable = |error| ServiceError::Folder(address.to_string().into(), error);
            let listener = TcpListener::bind(address).await.and_then(TcpListener::into_std).map_err(unusable)?;
            Some((listener, Arc::new(Guard::new(&paths.token().map_err(in_home)?, names))))
        }
        None => None,
    };
    let Some(lock) = take_lock(paths, mode).await.map_err(in_home)? else { return Ok(()) };
    let (service, service_loop) = Service::start(Store::open(&paths.home)?, mode).await?;
    let address = tcp.as_ref().map(|(listener, _)| listener.local_addr()).transpose().map_err(in_home)?;
    let servers = start_servers(&service, &paths.socket, tcp).map_err(in_home)?;
    announce(address);

    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => info!("SIGTERM has come, so the service stops"),
            _ = interrupt.recv() => info!("SIGINT has come, so the service stops"),
        }
        service.stopping.cancel();
    });
    service_loop.await;
    if timeout(TIME_TO_ANSWER, futures_util::future::join_all(servers)).await.is_err() {
        debug!("some requests were still under way when the service ended");
    }
    remove_socket(&paths.socket);
    // Clients take the lock's release for the end of the process.
    std::mem::forget(lock);
    Ok(())
}

/// Starts the thread that serves HTTP, which lasts as long as the process.
fn start_http_thread() -> io::Result<Handle> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Returns a task for each listener, which ends once the service is stopping and its requests have been answered.
fn start_servers(
    service: &Service,
    socket: &Path,
    tcp: Option<(std::net::TcpListener, Arc<Guard>)>,
) -> io::Result<Vec<JoinHandle<io::Result<()>>>> {
    let http_thread = start_http_thread()?;
    // A listener or a task belongs to the runtime that is current when it is made.
    let _current = http_thread.enter();
    remove_socket(socket);
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, PermissionsExt::from_mode(0o600))?;

    let routes = router(service.clone()).layer(from_fn_with_state(service.clone(), hold_service_open));
    let local_routes = routes
        .clone()
        .layer(from_fn_with_state(service.clone(), record_credentials))
        .layer(DashboardPorts::serving(routes.clone()));
    let local = axum::serve(OwnUserListener(listener), local_routes)
        .with_graceful_shutdown(service.stopping.clone().cancelled_owned());
    let mut servers = vec![tokio::spawn(local.into_future())];
    if let Some((listener, guard)) = tcp {
        let routes = routes.layer(from_fn_with_state(guard, check_access));
        servers.push(tokio::spawn(serve_tcp(TcpListener::from_std(listener)?, routes, service.stopping.clone())));
    }
    Ok(servers)
}

fn remove_socket(socket: &Path) {
    if let Err(error) = fs::remove_file(socket)
        && error.kind() != ErrorKind::NotFound
    {
        warn!(socket = %socket.display(), %error, "cannot remove the service's socket");
    }
}

/// Takes the service's lock. `None` if a service on demand finds another running. One that is to stand takes over from
/// one on demand.
async fn take_lock(paths: &StatePaths, mode: ServiceMode) -> io::Result<Option<File>> {
    let began = Instant::now();
    loop {
        if let Some(lock) = paths.try_lock(mode == ServiceMode::OnDemand)? {
            return Ok(Some(lock));
        }
        let answers = UnixStream::connect(&paths.socket).await.is_ok();
        match paths.lock_holder()? {
            Some(other) if other.machine != this_machine() => {
                return Err(io::Error::other(format!(
                    "its service runs on {}; use gleaner there, or set GLEANER_HOME to a local folder",
                    other.machine
                )));
            }
            Some(_) if answers && mode == ServiceMode::OnDemand => return Ok(None),
            Some(other) if answers && other.on_demand => {
                if let Some(pid) = Pid::from_raw(other.pid.cast_signed())
                    && let Err(error) = kill_process(pid, Signal::TERM)
                {
                    debug!(pid = other.pid, %error, "cannot signal the service that runs on demand");
                }
            }
            Some(other) if answers || began.elapsed() > TIME_TO_GET_LOCK => {
                return Err(io::Error::other(format!(
                    "its service is running already, as process {}; `gleaner shutdown` stops that",
                    other.pid
                )));
            }
            _ if began.elapsed() > TIME_TO_GET_LOCK => {
                return Err(io::Error::other(
                    "something else has the service's lock, service.lock; end that, or set GLEANER_HOME to another folder",
                ));
            }
            _ => {}
        }
        sleep(Duration::from_millis(10)).await;
    }
}
