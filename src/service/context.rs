//! What all attempts of a run share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use super::RunError;
use super::inputs::Inputs;
use super::reuse::{Redo, identities, what_is_left};
use super::scratch::Scratch;
use crate::actuators::Dialer;
use crate::domain::TaskId;
use crate::spec::Sweep;
use crate::store::{Digest, Store};

/// For one attempt.
pub(super) const TRANSFERS_AT_ONCE: usize = 16;
/// Slots are not refilled while this many attempts wait to be fetched, so that hosts' disks do not fill.
const COLLECTIONS_AT_ONCE: usize = 64;

pub(super) struct Context {
    pub(super) sweep: Arc<Sweep>,
    pub(super) store: Store,
    pub(super) dialer: Dialer,
    /// The tasks that this run has to do. The engine knows each by its position here.
    pub(super) left: Vec<TaskId>,
    pub(super) identities: Vec<Digest>,
    pub(super) scratch: Scratch,
    pub(super) inputs: Inputs,
    pub(super) force: bool,
    pub(super) stop: CancellationToken,
    pub(super) traffic: Traffic,
}

impl Context {
    /// Finds what is left to do, and snapshots its inputs.
    pub(super) fn submit(sweep: Arc<Sweep>, store: Store, redo: Redo) -> Result<Self, RunError> {
        let identities = identities(&sweep);
        let name = blake3::Hash::from(identities.first().copied().unwrap_or_default()).to_hex();
        let scratch = Scratch::claim(store.home(), &name[..16])?;
        let left = what_is_left(&sweep, &identities, &store, redo)?;
        let inputs = Inputs::snapshotted(scratch.snapshots(), scratch.held());
        for &id in &left {
            let task = sweep.task(id);
            let is_ready = |input: &&_| {
                !sweep.is_product(&task, input) && sweep.custody(&task, input).is_none_or(|file| file.transfer)
            };
            for input in task.inputs.iter().filter(is_ready) {
                inputs.find(&task, input).map_err(|reason| RunError::Input(vec![sweep.place(id).problem(reason)]))?;
            }
        }
        // If this run is cut short, the next must not go back to results that the user has given up.
        store.forget(&Vec::from_iter(left.iter().map(|id| identities[id.index()])))?;
        let traffic = Traffic { sent: Mutex::default(), collections: Semaphore::new(COLLECTIONS_AT_ONCE) };
        let dialer = Dialer::new(store.home());
        Ok(Self {
            sweep,
            store,
            dialer,
            left,
            identities,
            scratch,
            inputs,
            force: redo.force,
            stop: CancellationToken::new(),
            traffic,
        })
    }

    /// Tasks that were not run because their inputs would be made as before, when they were not.
    pub(super) fn outdated(&self) -> Result<Vec<TaskId>, RunError> {
        let (inputs, mut outdated) = (Inputs::hashed(), Vec::new());
        let ran = |task: &TaskId| self.left.binary_search(task).is_ok();
        for id in self.sweep.workload.tasks().filter(|id| !ran(id) && self.sweep.suppliers(*id).iter().any(ran)) {
            let before = self.store.result(&self.identities[id.index()])?;
            outdated.extend((inputs.digest(&self.sweep, &self.sweep.task(id)).ok() != before).then_some(id));
        }
        Ok(outdated)
    }
}

type Sending = Arc<OnceCell<()>>;

pub(super) struct Traffic {
    sent: Mutex<BTreeMap<(String, String), Sending>>,
    pub(super) collections: Semaphore,
}

impl Traffic {
    /// Whoever needs a file on a disk first sends it, and the others wait.
    pub(super) fn sending(&self, disk: &str, hash: &str) -> Sending {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner).entry((disk.into(), hash.into())).or_default().clone()
    }
}
