//! What takes a pass over a whole sweep, remembered from one page of results to the next.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use gleaner_api::documents::Selection;
use gleaner_model::TaskId;
use gleaner_spec::Sweep;
use gleaner_store::Digest;

use super::identity::Identities;
use super::{ServiceError, TaskList};

pub(super) struct Listing {
    sweep: Weak<Sweep>,
    selection: Selection,
    pub(super) tasks: Vec<TaskId>,
    identities: OnceLock<Identities>,
}

impl Listing {
    pub(super) fn identity(&self, roll: &TaskList, task: TaskId) -> Digest {
        self.identities.get_or_init(|| Identities::new(roll.sweep.clone())).of(task)
    }
}

#[derive(Clone, Default)]
pub(super) struct LatestListing {
    listing: Arc<Mutex<Option<Arc<Listing>>>>,
    /// The position of the task that was last looked for by name.
    pub(super) last_found: Arc<AtomicUsize>,
}

impl LatestListing {
    pub(super) fn of(&self, roll: &TaskList, selection: Selection) -> Result<Arc<Listing>, ServiceError> {
        let (mut latest, sweep) =
            (self.listing.lock().unwrap_or_else(PoisonError::into_inner), Arc::downgrade(&roll.sweep));
        if let Some(same) = latest.as_ref().filter(|known| known.sweep.ptr_eq(&sweep) && known.selection == selection) {
            return Ok(same.clone());
        }
        let listing = Listing { sweep, tasks: roll.select(&selection)?, selection, identities: OnceLock::new() };
        Ok(latest.insert(listing.into()).clone())
    }
}
