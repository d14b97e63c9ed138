//! Fetching an intermediate file, on its way to another disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Seconds, SweepId};
use gleaner_protocol::hash_of;
use gleaner_transport::{Connection, RequestError};
use tokio::fs;
use tokio::time::sleep;
use tracing::warn;

use crate::data::host_cache::{FileToSend, SendError};
use crate::data::intermediates::Intermediate;
use crate::events::Event;
use crate::submit::version::SweepVersion;
use crate::{Service, blocking};

/// A disk that is out of reach for this long, or for its host's lease, counts as lost.
const PATIENCE: Seconds = Seconds(15.0);
const PAUSE: Duration = Duration::from_millis(250);
const FULL_DISK_PAUSE: Duration = Duration::from_secs(5);

/// Makes sure that this machine has a file, which a task may have left on a host.
pub(crate) async fn fetch_if_remote(
    service: &Service,
    file: &FileToSend,
    version: &SweepVersion,
) -> Result<(), SendError> {
    let Some((whole, remote_path)) = &file.remote else { return Ok(()) };
    let _lock = service.transfer_locks().lock(file.local.display().to_string()).await;
    let lease = version.sweep.hosts.iter().find(|host| host.name == whole.host).and_then(|host| host.lease);
    let patience = lease.map_or(PATIENCE, |lease| lease.min(PATIENCE)).duration();
    let mut last_seen = Instant::now();
    let mut has_reported_full_disk = false;
    while !file.local.exists() {
        let Some(holder) = holder_of(service, version.id, whole.clone()).await else {
            if last_seen.elapsed() >= patience {
                return Err(SendError::Unreachable(whole.clone()));
            }
            sleep(PAUSE).await;
            continue;
        };
        match fetch(&holder, remote_path, file, version.scratch.relayed(whole.attempt)).await {
            Ok(()) => {}
            Err(RequestError::Lost) => sleep(PAUSE).await,
            // The disk is this machine's, so neither host is to blame.
            Err(RequestError::DiskFull(reason)) => {
                if !has_reported_full_disk {
                    has_reported_full_disk = true;
                    let text = format!("Waiting for room here to pass on {}: {reason}", whole.path);
                    warn!("{text}");
                    service.post(Event::Note(version.id, text));
                }
                sleep(FULL_DISK_PAUSE).await;
            }
            Err(error) => {
                warn!(host = %whole.host, file = %whole.path, %error, "cannot fetch an intermediate file");
                return Err(SendError::Unreachable(whole.clone()));
            }
        }
        last_seen = Instant::now();
    }
    Ok(())
}

/// `None` if no host with the file's disk is connected, which includes a service that is stopping.
async fn holder_of(service: &Service, sweep: SweepId, file: Arc<Intermediate>) -> Option<Arc<Connection>> {
    service.query(move |view| view.sweeps.get(sweep)?.hosts().holder_of(&file, view.workers)).await.ok()?
}

/// What arrives before a break is kept in `folder` for the next try.
async fn fetch(holder: &Connection, remote_path: &str, file: &FileToSend, folder: PathBuf) -> Result<(), RequestError> {
    let part = file.local.with_extension("part");
    fs::create_dir_all(folder).await?;
    holder.get(remote_path, &part, file.size).await?;
    let fetched = part.clone();
    if blocking(move || hash_of(&fetched)).await? != file.hash {
        return Err(RequestError::Failed(format!("{remote_path} has changed since it was made")));
    }
    Ok(fs::rename(part, &file.local).await?)
}
