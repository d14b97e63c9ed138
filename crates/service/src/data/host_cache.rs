//! The files that an attempt needs on its host's disk, and how each gets there just once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use gleaner_model::Bytes;
use gleaner_protocol::CachedFile;
use gleaner_transport::{Connection, RequestError, Workspace};
use tokio::sync::OwnedMutexGuard;

use crate::Service;
use crate::data::intermediates::Intermediate;
use crate::data::relay::fetch_if_remote;
use crate::submit::version::SweepVersion;

/// The files that an attempt needs, by their names among the sweep's inputs on a disk.
pub(crate) type FilesToSend = BTreeMap<String, FileToSend>;

pub(crate) struct FileToSend {
    pub(crate) hash: String,
    pub(crate) size: Bytes,
    /// The file is no attempt's work, so other sweeps may want it too.
    pub(crate) is_lasting: bool,
    /// Where the file is on this machine, or will be once it has been fetched.
    pub(crate) local: PathBuf,
    /// If a task has left the file on a host: what it is part of, and its path there.
    pub(crate) remote: Option<(Arc<Intermediate>, String)>,
}

/// Why a file did not arrive on a host.
pub(crate) enum SendError {
    Request(RequestError),
    /// The file cannot be had from the host where a task left it.
    Unreachable(Arc<Intermediate>),
}

impl From<RequestError> for SendError {
    fn from(error: RequestError) -> Self {
        Self::Request(error)
    }
}

/// The names of the files that each disk is known to hold for a sweep.
#[derive(Default)]
pub(crate) struct Pins {
    by_disk: Mutex<BTreeMap<String, BTreeSet<String>>>,
    /// The bytes of the lasting files that have reached some disk.
    placed: AtomicU64,
}

impl Pins {
    pub(crate) fn placed(&self) -> Bytes {
        Bytes(self.placed.load(Ordering::Relaxed))
    }

    /// `lasting` is how much of the sweep's lasting files the name stands for.
    pub(crate) fn add(&self, disk: &str, name: String, lasting: Bytes) {
        let mut disks = self.disks();
        if disks.values().all(|names| !names.contains(&name)) {
            self.placed.fetch_add(lasting.0, Ordering::Relaxed);
        }
        disks.entry(disk.into()).or_default().insert(name);
    }

    pub(crate) fn has(&self, disk: &str, name: &str) -> bool {
        self.disks().get(disk).is_some_and(|names| names.contains(name))
    }

    pub(crate) fn remove(&self, disk: &str, name: &str) {
        if let Some(names) = self.disks().get_mut(disk) {
            names.remove(name);
        }
    }

    /// Has each file on a disk looked for again, and checked, when it is next needed.
    pub(crate) fn doubt(&self, disk: &str) {
        self.disks().remove(disk);
    }

    fn disks(&self) -> MutexGuard<'_, BTreeMap<String, BTreeSet<String>>> {
        self.by_disk.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A lock for each destination. Whoever first needs a file somewhere moves it, and the others wait, whatever their sweep.
#[derive(Default)]
pub(crate) struct TransferLocks(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl TransferLocks {
    pub(crate) async fn lock(&self, destination: String) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&destination).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(destination, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

/// Puts a file among the sweep's inputs on a host's disk, under `name`, unless it is there already.
pub(crate) async fn send_file(
    service: &Service,
    (name, file): (String, FileToSend),
    version: &SweepVersion,
    connection: &Connection,
    to: &Workspace,
) -> Result<(), SendError> {
    let _lock = service.transfer_locks().lock(format!("{}:{}", to.disk, file.hash)).await;
    if version.pins.has(&to.disk, &name) {
        return Ok(());
    }
    let entry = format!("{}/{}", to.cache, file.hash);
    let is_worth_caching = file.is_lasting && to.limit.is_none_or(|limit| file.size < limit);
    let cached = CachedFile {
        pin: format!("{}/{name}", to.inputs),
        // Another submitter may be sending the same file.
        part: format!("{entry}.{}.part", version.folder_name.split('-').next().unwrap_or_default()),
        entry: is_worth_caching.then_some(entry),
        origin: None,
        sum: file.hash.clone(),
    };
    // An agent can take a file that a task has left on the same disk, with no transfer.
    let is_taken_in_place = match &file.remote {
        Some((whole, path)) if whole.disk == to.disk && connection.has_agent() => {
            connection.claim(&CachedFile { origin: Some(path.clone()), ..cached.clone() }).await?.is_none()
        }
        _ => false,
    };
    if !is_taken_in_place {
        fetch_if_remote(service, &file, version).await?;
        connection.put(&file.local, cached, file.size, to).await?;
    }
    version.pins.add(&to.disk, name, if file.is_lasting { file.size } else { Bytes(0) });
    Ok(())
}
