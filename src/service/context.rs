//! What all attempts of a run share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use super::inputs::Inputs;
use super::reuse::{Redo, identities, what_is_left};
use super::scratch::Scratch;
use super::{RunError, pilot};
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
    /// Those that a pilot leaves for later.
    pub(super) postponed: Vec<TaskId>,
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
        let (mut left, mut postponed) = (what_is_left(&sweep, &identities, &store, redo)?, Vec::new());
        if let Some(pilot) = redo.pilot.map(|count| pilot::choose(&sweep.workload, &left, count)) {
            (left, postponed) = left.into_iter().partition(|task| pilot.binary_search(task).is_ok());
        }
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
        let traffic = Traffic {
            sent: Mutex::default(),
            results: Mutex::default(),
            collections: Semaphore::new(COLLECTIONS_AT_ONCE),
        };
        let dialer = Dialer::new(store.home());
        Ok(Self {
            sweep,
            store,
            dialer,
            left,
            postponed,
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
    results: Mutex<BTreeMap<TaskId, Weak<OnceCell<()>>>>,
    pub(super) collections: Semaphore,
}

impl Traffic {
    /// What the attempts of a task share, so that only the first to succeed brings its result back.
    pub(super) fn result(&self, task: TaskId) -> Arc<OnceCell<()>> {
        let mut results = self.results.lock().unwrap_or_else(PoisonError::into_inner);
        if results.len().is_power_of_two() {
            results.retain(|_, result| result.strong_count() > 0);
        }
        results.get(&task).and_then(Weak::upgrade).unwrap_or_else(|| {
            let result = Arc::default();
            results.insert(task, Arc::downgrade(&result));
            result
        })
    }

    /// Whoever needs a file on a disk first sends it, and the others wait.
    pub(super) fn sending(&self, disk: &str, hash: &str) -> Sending {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner).entry((disk.into(), hash.into())).or_default().clone()
    }
}
