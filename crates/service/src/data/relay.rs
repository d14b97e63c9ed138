//! Fetching an intermediate file, on its way to another disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::Seconds;
use gleaner_protocol::hash_of;
use gleaner_transport::RequestError;
use tokio::fs;

use crate::data::host_cache::{Hitch, Piece};
use crate::data::intermediates::Intermediate;
use crate::submit::version::SweepVersion;
use crate::{Service, blocking};

/// A disk that is out of reach for this long, or for its host's lease, counts as lost.
const PATIENCE: Seconds = Seconds(15.0);
const PAUSE: Duration = Duration::from_millis(250);
const FULL_DISK_PAUSE: Duration = Duration::from_secs(5);

impl Service {
    /// Makes sure that this machine has the piece.
    pub(crate) async fn relay(&self, piece: &Piece, edition: &SweepVersion) -> Result<(), Hitch> {
        let Some((whole, remote)) = &piece.remote else { return Ok(()) };
        let _turn = self.turns.take(piece.local.display().to_string()).await;
        let lease = edition.sweep.hosts.iter().find(|host| host.name == whole.host).and_then(|host| host.lease);
        let (patience, mut last_seen) =
            (lease.map_or(PATIENCE, |lease| lease.min(PATIENCE)).duration(), Instant::now());
        let mut has_complained = false;
        while !piece.local.exists() {
            match self.fetch(piece, whole, remote, edition).await {
                Ok(true) => last_seen = Instant::now(),
                Ok(false) if last_seen.elapsed() < patience => {}
                // The disk is this machine's, so neither host is to blame.
                Err(trouble) if trouble.is_full_disk() => {
                    let (sweep, text) =
                        (edition.id, format!("Waiting for room here to pass on {}: {trouble}", whole.path));
                    if !std::mem::replace(&mut has_complained, true) {
                        self.post(move |core| core.note(sweep, text));
                    }
                    tokio::time::sleep(FULL_DISK_PAUSE).await;
                    last_seen = Instant::now();
                }
                Ok(false) | Err(_) => return Err(Hitch::Gone(whole.clone())),
            }
            if !piece.local.exists() {
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    /// Whether its disk could be reached. What arrives before a break is kept for the next try.
    async fn fetch(
        &self,
        piece: &Piece,
        whole: &Arc<Intermediate>,
        remote: &str,
        edition: &SweepVersion,
    ) -> Result<bool, RequestError> {
        let (sweep, file, part) = (edition.id, whole.clone(), piece.local.with_extension("part"));
        let Ok(Some(holder)) = self.call(move |core| Ok(core.holder(sweep, &file))).await else { return Ok(false) };
        let failed = |error: std::io::Error| RequestError::Failed(error.to_string());
        fs::create_dir_all(edition.scratch.relayed(whole.attempt)).await.map_err(failed)?;
        match holder.get(remote, &part, piece.size).await {
            Err(RequestError::Lost) => return Ok(true),
            fetched => fetched?,
        }
        let fetched = part.clone();
        if blocking(move || hash_of(&fetched)).await.map_err(failed)? != piece.hash {
            return Err(RequestError::Failed(format!("{remote} has changed since it was made")));
        }
        fs::rename(part, &piece.local).await.map(|()| true).map_err(failed)
    }
}
