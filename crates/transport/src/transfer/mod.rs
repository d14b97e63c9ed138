//! Moves files to and from a host so that they arrive sound: a transfer goes on from where it broke off, and is checked
//! at the end. Small files go through the session, and large ones by a [`BulkTransfer`] where there is one.

mod bulk;
mod meter;

use std::io::SeekFrom;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub(crate) use bulk::{BulkTransfer, LocalCopy, Scp};
use gleaner_model::Bytes;
use gleaner_protocol::shell::call;
use gleaner_protocol::{CachedFile, MOST_DATA, Request, hash_of};
use meter::BandwidthMeter;
use tokio::fs::{self, File};
use tokio::io::AsyncSeekExt;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::connection::limit_as_word;
use crate::error::local_error;
use crate::{Executor, RequestError, Workspace};

/// Below this size, a second login costs more than it saves, and a transfer's time says little of the link.
const BULK_FROM: Bytes = Bytes(4 << 20);
/// The first try may have gone on from a bad part.
const TRIES: usize = 2;

/// The file transfers of one connection.
pub(crate) struct Transfers {
    host: String,
    executor: Arc<dyn Executor>,
    /// An agent checks files by their hashes, and plain `sh` with `cksum`.
    has_agent: bool,
    bulk: Option<Box<dyn BulkTransfer>>,
    bulk_is_broken: AtomicBool,
    meter: Mutex<BandwidthMeter>,
    closing: CancellationToken,
}

impl Transfers {
    pub(crate) fn new(
        host: String,
        executor: Arc<dyn Executor>,
        has_agent: bool,
        bulk: Option<Box<dyn BulkTransfer>>,
        closing: CancellationToken,
    ) -> Self {
        Self {
            host,
            executor,
            has_agent,
            bulk,
            bulk_is_broken: AtomicBool::new(false),
            meter: Mutex::default(),
            closing,
        }
    }

    pub(crate) async fn claim(&self, file: &CachedFile) -> Result<Option<u64>, RequestError> {
        let answer = self.executor.ask(Request::Claim(file.clone())).await?;
        // If the length cannot be read, the file is sent from its start.
        Ok(answer.first().map(|length| length.parse().unwrap_or(0)))
    }

    pub(crate) async fn put(
        &self,
        local: &Path,
        mut file: CachedFile,
        size: Bytes,
        to: &Workspace,
    ) -> Result<(), RequestError> {
        if !self.has_agent {
            file.sum = cksum(local).await?;
        }
        for _ in 0..TRIES {
            let Some(mut arrived) = self.claim(&file).await? else { return Ok(()) };
            if size >= BULK_FROM {
                let room = [to.cache.clone(), limit_as_word(to.limit), size.0.to_string()];
                self.executor.ask(Request::Execute(call("trim_cache", room))).await?;
            }
            let began = Instant::now();
            let lacking = size.0.saturating_sub(arrived);
            if arrived > 0 || !self.try_in_bulk(size, |bulk| bulk.put(local, &file.part)).await? {
                if size >= BULK_FROM {
                    arrived = self.claim(&file).await?.unwrap_or(0);
                }
                if arrived == 0 || arrived < size.0 {
                    self.executor.put(local, &file.part, arrived).await?;
                }
            }
            self.measure(lacking, began);
            debug!(host = %self.host, path = file.pin, bytes = lacking, took = ?began.elapsed(), "sent a file");
            if self.executor.ask(Request::Seal(file.clone())).await?.is_empty() {
                return Ok(());
            }
            debug!(host = %self.host, path = file.pin, "a file arrived damaged on the host");
        }
        Err(RequestError::Failed(format!(
            "{} keeps arriving damaged, in {TRIES} tries; check the host's disk",
            file.pin
        )))
    }

    pub(crate) async fn get(&self, remote: &str, local: &Path, size: Bytes) -> Result<(), RequestError> {
        let length = async || fs::metadata(local).await.map_or(0, |file| file.len());
        for _ in 0..TRIES {
            let began = Instant::now();
            let before = length().await;
            if before > 0 || !self.try_in_bulk(size, |bulk| bulk.get(remote, local)).await? {
                self.executor.get(remote, local, length().await).await?;
            }
            let whole = length().await;
            let bytes = whole.saturating_sub(before);
            self.measure(bytes, began);
            debug!(host = %self.host, path = remote, bytes, took = ?began.elapsed(), "fetched a file");
            // What came in one piece has been checked by the connection.
            if before == 0 && whole <= MOST_DATA as u64 {
                return Ok(());
            }
            let (theirs, ours) =
                tokio::try_join!(self.executor.ask(Request::Sums(vec![remote.into()])), self.checksum(local))?;
            if theirs == [ours] {
                return Ok(());
            }
            debug!(host = %self.host, path = remote, "a file arrived damaged from the host");
            fs::remove_file(local).await.map_err(local_error(local))?;
        }
        Err(RequestError::Failed(format!(
            "{remote} keeps arriving damaged, in {TRIES} tries; is something still writing it?"
        )))
    }

    /// The bytes in a second, if a large file has been moved since the last call.
    pub(crate) fn take_bandwidth(&self) -> Option<Bytes> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn measure(&self, bytes: u64, began: Instant) {
        if bytes >= BULK_FROM.0 {
            self.meter.lock().unwrap_or_else(PoisonError::into_inner).note(bytes, began, Instant::now());
        }
    }

    /// Says whether the file was moved. A chatty login script breaks scp, so after one failure the session takes over.
    async fn try_in_bulk<'a, F>(
        &'a self,
        size: Bytes,
        send: impl Fn(&'a dyn BulkTransfer) -> F,
    ) -> Result<bool, RequestError>
    where
        F: Future<Output = Result<(), RequestError>>,
    {
        let is_worthwhile = size >= BULK_FROM && !self.bulk_is_broken.load(Ordering::Relaxed);
        let Some(bulk) = self.bulk.as_deref().filter(|_| is_worthwhile) else { return Ok(false) };
        let result = self.closing.run_until_cancelled(send(bulk)).await.ok_or(RequestError::Lost)?;
        if let Err(error) = &result {
            debug!(host = %self.host, %error, "a bulk transfer failed, so files go through the session from now on");
            self.bulk_is_broken.store(true, Ordering::Relaxed);
        }
        Ok(result.is_ok())
    }

    /// A local file's checksum, of the kind that the host gives.
    async fn checksum(&self, local: &Path) -> Result<String, RequestError> {
        if !self.has_agent {
            return cksum(local).await;
        }
        let path = local.to_owned();
        let hashed = tokio::task::spawn_blocking(move || hash_of(&path)).await;
        hashed.map_err(|_| RequestError::Lost)?.map_err(local_error(local))
    }
}

/// The one checksum that every host has.
async fn cksum(local: &Path) -> Result<String, RequestError> {
    let file = read_from(local, 0).await?.into_std().await;
    let printed = Command::new("cksum").stdin(file).kill_on_drop(true).output().await;
    Ok(String::from_utf8_lossy(&printed.map_err(local_error(Path::new("cksum")))?.stdout).trim_end().into())
}

/// Opens a local file to be read from `offset` on.
pub(crate) async fn read_from(path: &Path, offset: u64) -> Result<File, RequestError> {
    let mut file = File::open(path).await.map_err(local_error(path))?;
    file.seek(SeekFrom::Start(offset)).await.map_err(local_error(path))?;
    Ok(file)
}

/// Opens a local file to be written from `offset` on, which is its length or else zero.
pub(crate) async fn write_from(path: &Path, offset: u64) -> Result<File, RequestError> {
    let file = if offset == 0 { File::create(path).await } else { File::options().append(true).open(path).await };
    file.map_err(local_error(path))
}
