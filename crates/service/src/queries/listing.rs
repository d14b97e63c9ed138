//! What takes a pass over a whole sweep, remembered from one page of results to the next.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use gleaner_api::documents::Selection;
use gleaner_model::TaskId;
use gleaner_spec::Sweep;
use gleaner_store::Digest;

use crate::submit::identity::Identities;
use crate::{ServiceError, TaskList};

pub(crate) struct Listing {
    sweep: Weak<Sweep>,
    selection: Selection,
    pub(crate) tasks: Vec<TaskId>,
    identities: OnceLock<Identities>,
}

impl Listing {
    pub(crate) fn identity(&self, roll: &TaskList, task: TaskId) -> Digest {
        self.identities.get_or_init(|| Identities::new(roll.sweep.clone())).of(task)
    }
}

#[derive(Clone, Default)]
pub(crate) struct LatestListing {
    listing: Arc<Mutex<Option<Arc<Listing>>>>,
    /// The position of the task that was last looked for by name.
    pub(crate) last_found: Arc<AtomicUsize>,
}

impl LatestListing {
    pub(crate) fn of(&self, roll: &TaskList, selection: Selection) -> Result<Arc<Listing>, ServiceError> {
        let (mut latest, sweep) =
            (self.listing.lock().unwrap_or_else(PoisonError::into_inner), Arc::downgrade(&roll.sweep));
        if let Some(same) = latest.as_ref().filter(|known| known.sweep.ptr_eq(&sweep) && known.selection == selection) {
            return Ok(same.clone());
        }
        let listing = Listing { sweep, tasks: roll.select(&selection)?, selection, identities: OnceLock::new() };
        Ok(latest.insert(listing.into()).clone())
    }
}
