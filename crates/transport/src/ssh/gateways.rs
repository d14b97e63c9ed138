//! One login tries a gateway for all the hosts behind it, so that a missing key makes one failure in its log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::refusals::{Refusal, Refusals};
use super::route::Gateway;
use super::{credentials, explain, is_refusal};
use crate::{ConnectError, Retryability};

/// Logins that are wanted this soon after a gateway has let one in go ahead without another probe.
const TRUSTED: Duration = Duration::from_secs(3);
const PROBE_TIME: Duration = Duration::from_secs(45);
const MOST_STDERR: u64 = 1 << 16;

/// How the latest probe of a gateway ended.
struct RunVerdict {
    at: Instant,
    result: Result<(), ConnectError>,
}

/// Whoever holds the lock is finding out.
type SharedVerdict = Arc<tokio::sync::Mutex<Option<RunVerdict>>>;

pub(crate) struct Gateways {
    folder: PathBuf,
    refusals: Refusals,
    /// By gateway and by ssh agent, since sweeps from different logins have different keys.
    verdicts: Mutex<BTreeMap<(String, Option<String>), SharedVerdict>>,
}

impl Gateways {
    /// `home` is the state folder.
    pub(crate) fn new(home: &Path) -> Self {
        let folder = home.join("ssh");
        Self { refusals: Refusals(folder.join("gateways")), folder, verdicts: Mutex::default() }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Lets the gateways that hold back this host be tried again. Says whether there were any.
    pub(crate) fn pardon(&self, host: &str) -> io::Result<bool> {
        self.refusals.forget(host)
    }

    /// Returns once a login may pass through the gateway. It is for the host with these names, and was wanted at `asked`.
    pub(super) async fn admit(
        &self,
        gateway: &Gateway<'_>,
        names: &[String],
        asked: Instant,
    ) -> Result<(), ConnectError> {
        let key = (gateway.identity.clone(), gateway.route.environment.get("SSH_AUTH_SOCK").cloned());
        let shared = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let mut verdict = shared.lock().await;
        match &*verdict {
            Some(RunVerdict { at, result: Ok(()) }) if asked < *at + TRUSTED => return Ok(()),
            Some(RunVerdict { at, result: Err(fault) }) if asked < *at => return Err(fault.clone()),
            _ => {}
        }
        // A refusal that could not be remembered would be repeated for every host, so all that wait share this fault.
        let unwritable = |error| {
            ConnectError::new(format!("cannot write to {}: {error}", self.folder.display()), Retryability::Passing)
        };
        let credentials = credentials::digest(gateway).await;
        let turn = self.refusals.turn(&gateway.identity, credentials).await.map_err(unwritable)?;
        let mut refusal = match turn.refusal() {
            Some(refusal) => refusal,
            None => match probe(gateway).await {
                Probed::Refused(reason) => Refusal { at: SystemTime::now(), reason, hosts: [].into() },
                Probed::Other(result) => {
                    *verdict = Some(RunVerdict { at: Instant::now(), result: result.clone() });
                    return result;
                }
            },
        };
        let fault = held_back(gateway, &refusal, names);
        if names.iter().any(|name| !refusal.hosts.contains(name)) {
            refusal.hosts.extend(names.iter().cloned());
            if let Err(error) = turn.record(&refusal) {
                let fault =
                    ConnectError { retryability: Retryability::Lasting, fix: Some(unwritable(error).reason), ..fault };
                *verdict = Some(RunVerdict { at: Instant::now(), result: Err(fault.clone()) });
                return Err(fault);
            }
        }
        Err(fault)
    }
}

fn held_back(gateway: &Gateway, refusal: &Refusal, names: &[String]) -> ConnectError {
    let (which, key) = match gateway.is_opaque {
        true => ("the jump host in its ProxyCommand".to_owned(), "install a key there".to_owned()),
        false => (
            format!("its jump host {}", gateway.hop().invocation.destination),
            format!("run `ssh-copy-id {}`", gateway.target()),
        ),
    };
    let name = names.first().map_or("HOST", String::as_str);
    ConnectError {
        reason: format!("{which} refused a login, so no host behind it is tried for an hour: {}", refusal.reason),
        fix: Some(format!(
            "gleaner never prompts; load a key with `ssh-add`, or {key} and then `gleaner host enable {name}`"
        )),
        retryability: Retryability::HeldBack,
    }
}

enum Probed {
    /// With what ssh said.
    Refused(String),
    Other(Result<(), ConnectError>),
}

async fn probe(gateway: &Gateway<'_>) -> Probed {
    let stderr = match tokio::time::timeout(PROBE_TIME, try_login(gateway)).await {
        Ok(Ok(None)) => return Probed::Other(Ok(())),
        Ok(Ok(Some(stderr))) => stderr,
        Ok(Err(error)) => format!("cannot run `ssh`: {error}"),
        Err(_) => format!("the login timed out after {PROBE_TIME:?}"),
    };
    // An ssh whose proxy was refused never hears from its own server.
    let has_lost_its_proxy = stderr.contains("_exchange_identification") || stderr.contains("closed by UNKNOWN");
    let refused = stderr.lines().find(|line| is_refusal(line)).filter(|_| !gateway.is_opaque || has_lost_its_proxy);
    if let Some(line) = refused {
        return Probed::Refused(line.trim().into());
    }
    if gateway.is_opaque {
        // The trouble may be that one host's alone, so each finds out for itself.
        return Probed::Other(Ok(()));
    }
    let fault = explain(&stderr, &gateway.target());
    let reason = format!("at its jump host {}: {}", gateway.hop().invocation.destination, fault.reason);
    Probed::Other(Err(ConnectError { reason, ..fault }))
}

/// `None` if the login succeeded, or else what ssh printed.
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
