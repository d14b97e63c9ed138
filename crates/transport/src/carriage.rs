//! Moving a file so that it arrives sound: it goes on from where it broke off, and is checked at the end.

use std::path::Path;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Instant;

use gleaner_model::{Bytes, Link};
use gleaner_protocol::shell::call;
use gleaner_protocol::{CachedFile, MOST_DATA, Request, hash_of};
use tokio::fs;
use tokio::process::Command;

use super::transfer::{local_trouble, read_from};
use super::{Connection, RequestError, Transfer, Workspace};

/// Below this, a second login costs more than it saves, and a transfer's time says little of the link.
const BULK_FROM: Bytes = Bytes(4 << 20);
/// The first may have gone on from a bad part.
const TRIES: usize = 2;

impl Connection {
    /// Pins the parcel if the disk has it. If not, it gives how much of it has arrived.
    pub async fn claim(&self, parcel: &CachedFile) -> Result<Option<u64>, RequestError> {
        let answer = self.executor.ask(Request::Claim(parcel.clone())).await?;
        Ok(answer.first().map(|length| length.parse().unwrap_or(0)))
    }

    /// Sends what the disk lacks of the file. The parcel's sum is its hash.
    pub async fn put(
        &self,
        local: &Path,
        mut parcel: CachedFile,
        size: Bytes,
        to: &Workspace,
    ) -> Result<(), RequestError> {
        if !self.has_agent() {
            parcel.sum = cksum(local).await?;
        }
        for _ in 0..TRIES {
            let Some(mut arrived) = self.claim(&parcel).await? else { return Ok(()) };
            if size >= BULK_FROM {
                let room = [to.cache.clone(), to.limit_as_word(), size.0.to_string()];
                self.executor.ask(Request::Execute(call("trim_cache", room))).await?;
            }
            let (began, lacking) = (Instant::now(), size.0.saturating_sub(arrived));
            if arrived > 0 || !self.in_bulk(size, |way| way.put(local, &parcel.part)).await? {
                if size >= BULK_FROM {
                    arrived = self.claim(&parcel).await?.unwrap_or(0);
                }
                if arrived == 0 || arrived < size.0 {
                    self.executor.put(local, &parcel.part, arrived).await?;
                }
            }
            self.note(lacking, began);
            if self.executor.ask(Request::Seal(parcel.clone())).await?.is_empty() {
                return Ok(());
            }
        }
        Err(RequestError::Failed(format!("{} keeps arriving damaged", parcel.pin)))
    }

    /// What is at `local` already is taken for the start of the file.
    pub async fn get(&self, remote: &str, local: &Path, size: Bytes) -> Result<(), RequestError> {
        let length = async || fs::metadata(local).await.map_or(0, |file| file.len());
        for _ in 0..TRIES {
            let (began, before) = (Instant::now(), length().await);
            if before > 0 || !self.in_bulk(size, |way| way.get(remote, local)).await? {
                self.executor.get(remote, local, length().await).await?;
            }
            let whole = length().await;
            self.note(whole.saturating_sub(before), began);
            // What came in one piece has been checked by the connection.
            if before == 0 && whole <= MOST_DATA as u64 {
                return Ok(());
            }
            let (theirs, ours) =
                tokio::try_join!(self.executor.ask(Request::Sums(vec![remote.into()])), self.sum(local))?;
            if theirs == [ours] {
                return Ok(());
            }
            fs::remove_file(local).await.map_err(local_trouble(local))?;
        }
        Err(RequestError::Failed(format!("{remote} keeps arriving damaged")))
    }

    /// As the transfers since the last call found it.
    pub fn measured_link(&self) -> Option<Link> {
        let bandwidth = self.meter.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        Some(Link { bandwidth: Some(bandwidth), latency: self.round_trip, ..Link::default() })
    }

    fn note(&self, bytes: u64, began: Instant) {
        if bytes >= BULK_FROM.0 {
            self.meter.lock().unwrap_or_else(PoisonError::into_inner).note(bytes, began, Instant::now());
        }
    }

    /// Whether the file was moved. A chatty login script breaks scp, so the session takes over whatever that fails to move.
    async fn in_bulk<'a, F>(&'a self, size: Bytes, send: impl Fn(&'a dyn Transfer) -> F) -> Result<bool, RequestError>
    where
        F: Future<Output = Result<(), RequestError>>,
    {
        let is_fit = size >= BULK_FROM && !self.bulk_is_broken.load(Ordering::Relaxed);
        let Some(bulk) = self.bulk.as_deref().filter(|_| is_fit) else { return Ok(false) };
        let is_moved = self.closing.run_until_cancelled(send(bulk)).await.ok_or(RequestError::Lost)?.is_ok();
        self.bulk_is_broken.fetch_or(!is_moved, Ordering::Relaxed);
        Ok(is_moved)
    }

    /// Of the kind that the host gives.
    async fn sum(&self, local: &Path) -> Result<String, RequestError> {
        if !self.has_agent() {
            return cksum(local).await;
        }
        let path = local.to_owned();
        let hashed = tokio::task::spawn_blocking(move || hash_of(&path)).await;
        hashed.map_err(|_| RequestError::Lost)?.map_err(local_trouble(local))
    }
}

/// The one checksum that every host has.
async fn cksum(local: &Path) -> Result<String, RequestError> {
    let file = read_from(local, 0).await?.into_std().await;
    let printed = Command::new("cksum").stdin(file).kill_on_drop(true).output().await;
    Ok(String::from_utf8_lossy(&printed.map_err(local_trouble(Path::new("cksum")))?.stdout).trim_end().into())
}
