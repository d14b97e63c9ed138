//! One login tries a gateway for all the hosts behind it, so that a missing key makes one failure in its log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use gleaner_model::Credential;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tracing::debug;

use super::refusals::{LoginRefusal, RefusalStore};
use super::route::Gateway;
use super::turns::LoginTurns;
use super::{credentials, explain, is_refusal, other_ways_in};
use crate::{ConnectError, Retryability};

/// Logins that are wanted this soon after a gateway has let one in go ahead without another probe.
const TRUSTED: Duration = Duration::from_secs(3);
const MOST_STDERR: u64 = 1 << 16;

/// How the latest probe of a gateway ended.
struct ProbeRecord {
    at: Instant,
    /// How long the login took, if it succeeded.
    result: Result<Duration, ConnectError>,
}

/// The latest probe of one gateway. Whoever holds the lock is making a new one.
type SharedProbe = Arc<tokio::sync::Mutex<Option<ProbeRecord>>>;

/// A gateway, with the ssh agent and the Kerberos tickets to try there. Sweeps from different logins have different ones.
type ProbeKey = (String, [Option<String>; Credential::ALL.len()]);

pub(crate) struct Gateways {
    folder: PathBuf,
    refusals: RefusalStore,
    probes: Mutex<BTreeMap<ProbeKey, SharedProbe>>,
    turns: LoginTurns,
}

impl Gateways {
    /// `home` is the state folder.
    pub(crate) fn new(home: &Path) -> Self {
        let folder = home.join("ssh");
        Self {
            refusals: RefusalStore::new(folder.join("gateways")),
            folder,
            probes: Mutex::default(),
            turns: LoginTurns::default(),
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn turns(&self) -> &LoginTurns {
        &self.turns
    }

    /// Lets the gateways that hold back this host be tried again. Says whether there were any.
    pub(crate) fn clear_refusals(&self, host: &str) -> io::Result<bool> {
        self.refusals.forget(host)
    }

    /// Returns once a login may pass through the gateway, with the time that the last one there took. It is for the host with these names, and was wanted at `asked`.
    pub(super) async fn admit(
        &self,
        gateway: &Gateway<'_>,
        names: &[String],
        asked: Instant,
    ) -> Result<Duration, ConnectError> {
        let places = Credential::ALL.map(|credential| gateway.environment().get(credential.variable()).cloned());
        let key = (gateway.identity().to_owned(), places);
        let shared = self.probes.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let mut latest = shared.lock().await;
        match &*latest {
            Some(ProbeRecord { at, result: Ok(took) }) if asked < *at + TRUSTED => return Ok(*took),
            Some(ProbeRecord { at, result: Err(failure) }) if asked < *at => return Err(failure.clone()),
            _ => {}
        }
        // A refusal that could not be remembered would be repeated for every host, so all that wait share this failure.
        let unwritable = |error| ConnectError::cannot_write(&self.folder, &error);
        let credentials = credentials::digest(gateway).await;
        let lock = self.refusals.lock(gateway.identity(), credentials).await.map_err(unwritable)?;
        let mut refusal = match lock.refusal() {
            Some(refusal) => refusal,
            None => match probe(gateway).await {
                Probed::Refused(reason) => {
                    debug!(host = names.first(), gateway = gateway.name(), reason, "a gateway refused a login");
                    LoginRefusal { at: SystemTime::now(), reason, hosts: [].into() }
                }
                Probed::Other(result) => {
                    *latest = Some(ProbeRecord { at: Instant::now(), result: result.clone() });
                    return result;
                }
            },
        };
        let failure = held_back(gateway, &refusal, names);
        if names.iter().any(|name| !refusal.hosts.contains(name)) {
            refusal.hosts.extend(names.iter().cloned());
            if let Err(error) = lock.record(&refusal) {
                let failure = ConnectError {
                    retryability: Retryability::Lasting,
                    fix: Some(unwritable(error).reason),
                    ..failure
                };
                *latest = Some(ProbeRecord { at: Instant::now(), result: Err(failure.clone()) });
                return Err(failure);
            }
        }
        Err(failure)
    }
}

fn held_back(gateway: &Gateway, refusal: &LoginRefusal, names: &[String]) -> ConnectError {
    let (which, key) = match gateway.is_opaque() {
        true => ("the jump host in its ProxyCommand".to_owned(), "install a key there".to_owned()),
        false => (format!("its jump host {}", gateway.name()), format!("run `ssh-copy-id {}`", gateway.target())),
    };
    let name = names.first().map_or("HOST", String::as_str);
    ConnectError {
        reason: format!("{which} refused a login, so no host behind it is tried for an hour: {}", refusal.reason),
        fix: Some(format!(
            "gleaner never prompts; load a key with `ssh-add`, or {key} and then `gleaner host enable {name}`{}",
            other_ways_in(&refusal.reason, name, gateway.config())
        )),
        retryability: Retryability::HeldBack,
    }
}

enum Probed {
    /// The gateway refused the login, and this is what ssh said.
    Refused(String),
    Other(Result<Duration, ConnectError>),
}

async fn probe(gateway: &Gateway<'_>) -> Probed {
    let began = Instant::now();
    let stderr = match tokio::time::timeout(gateway.time_limit(), try_login(gateway)).await {
        Ok(Ok(None)) => return Probed::Other(Ok(began.elapsed())),
        Ok(Ok(Some(stderr))) => stderr,
        Ok(Err(error)) => format!("cannot run `ssh`: {error}"),
        Err(_) => format!("the login timed out after {:?}", gateway.time_limit()),
    };
    // An ssh whose proxy was refused never hears from its own server.
    let has_lost_its_proxy = stderr.contains("_exchange_identification") || stderr.contains("closed by UNKNOWN");
    let refused = stderr.lines().find(|line| is_refusal(line)).filter(|_| !gateway.is_opaque() || has_lost_its_proxy);
    if let Some(line) = refused {
        return Probed::Refused(line.trim().into());
    }
    if gateway.is_opaque() {
        // The trouble may be that one host's alone, so each finds out for itself.
        return Probed::Other(Ok(Duration::ZERO));
    }
    let failure = explain(&stderr, &gateway.target());
    let reason = format!("at its jump host {}: {}", gateway.name(), failure.reason);
    Probed::Other(Err(ConnectError { reason, ..failure }))
}

/// Logs in to the gateway. Gives `None` if that succeeded, or else what ssh printed.
async fn try_login(gateway: &Gateway<'_>) -> io::Result<Option<String>> {
    let mut command = gateway.probe();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn()?;
    let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut lines = BufReader::new(stderr.take(MOST_STDERR)).split(b'\n');
    let mut printed = String::new();
    while let Some(line) = lines.next_segment().await? {
        if line.starts_with(b"Authenticated to ") {
            return Ok(None);
        }
        printed += &String::from_utf8_lossy(&line);
        printed.push('\n');
    }
    Ok(if child.wait().await?.success() { None } else { Some(printed) })
}
