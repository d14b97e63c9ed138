//! The files that an attempt needs on its host's disk, and how each gets there just once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use gleaner_model::Bytes;
use gleaner_protocol::CachedFile;
use gleaner_store::Digest;
use gleaner_transport::{Connection, RequestError, Workspace};
use tokio::sync::OwnedMutexGuard;

use crate::Service;
use crate::data::intermediates::Intermediate;
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::Whereabouts;

/// By their names among the sweep's inputs on a disk.
pub(crate) type Cargo = BTreeMap<String, Piece>;

pub(crate) struct Piece {
    pub(crate) hash: String,
    pub(crate) size: Bytes,
    /// It is no attempt's work, so other sweeps may want it too.
    pub(crate) is_lasting: bool,
    /// Where it is here, or will be once it has been fetched.
    pub(crate) local: PathBuf,
    /// If a task has left it on a host: what it is part of, and its path there.
    pub(crate) remote: Option<(Arc<Intermediate>, String)>,
}

/// Why a piece did not arrive.
pub(crate) enum Hitch {
    Trouble(RequestError),
    Gone(Arc<Intermediate>),
    /// What this task wrote here has been removed, and is told in these words.
    Removed(Digest, String),
    /// The sweep's folder is not in its place.
    Folder(Whereabouts),
}

impl From<RequestError> for Hitch {
    fn from(trouble: RequestError) -> Self {
        Self::Trouble(trouble)
    }
}

/// The names of the pieces that each disk is known to hold for a sweep.
#[derive(Default)]
pub(crate) struct Pins(Mutex<BTreeMap<String, BTreeSet<String>>>);

impl Pins {
    pub(crate) fn has(&self, disk: &str, name: &str) -> bool {
        self.disks().get(disk).is_some_and(|names| names.contains(name))
    }

    /// Each is looked for again, and checked, when it is next needed.
    pub(crate) fn doubt(&self, disk: &str) {
        self.disks().remove(disk);
    }

    fn disks(&self) -> MutexGuard<'_, BTreeMap<String, BTreeSet<String>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whoever needs a file somewhere first moves it, and the others wait, whichever sweep they are of.
#[derive(Default)]
pub(crate) struct Turns(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub(crate) async fn take(&self, destination: String) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&destination).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(destination, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}

impl Service {
    pub(crate) async fn send(
        &self,
        (name, piece): (String, Piece),
        edition: &SweepVersion,
        connection: &Connection,
        to: &Workspace,
    ) -> Result<(), Hitch> {
        let _turn = self.turns.take(format!("{}:{}", to.disk, piece.hash)).await;
        if edition.pins.has(&to.disk, &name) {
            return Ok(());
        }
        let (entry, lasts) = (
            format!("{}/{}", to.cache, piece.hash),
            piece.is_lasting && to.limit.is_none_or(|limit| piece.size < limit),
        );
        let parcel = CachedFile {
            pin: format!("{}/{name}", to.inputs),
            // Another submitter may be sending the same file.
            part: format!("{entry}.{}.part", edition.run.split('-').next().unwrap_or_default()),
            entry: lasts.then_some(entry),
            origin: None,
            sum: piece.hash.clone(),
        };
        let near = piece.remote.as_ref().filter(|(whole, _)| whole.disk == to.disk && connection.has_agent());
        let origin = near.map(|(_, path)| path.clone());
        if origin.is_none() || connection.claim(&CachedFile { origin, ..parcel.clone() }).await?.is_some() {
            self.relay(&piece, edition).await?;
            connection.put(&piece.local, parcel, piece.size, to).await?;
        }
        edition.pins.disks().entry(to.disk.clone()).or_default().insert(name);
        Ok(())
    }
}
