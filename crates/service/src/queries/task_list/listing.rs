//! What takes a pass over a whole sweep, remembered from one page of results to the next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use gleaner_api::documents::Selection;
use gleaner_model::TaskId;
use gleaner_spec::Sweep;
use gleaner_store::Digest;

use crate::queries::results::PagedTable;
use crate::submit::identity::Identities;
use crate::{ServiceError, TaskList};

/// The tasks of one sweep that one selection picks.
pub(crate) struct Listing {
    sweep: Weak<Sweep>,
    selection: Selection,
    pub(crate) tasks: Vec<TaskId>,
    identities: OnceLock<Identities>,
}

impl Listing {
    pub(crate) fn identity(&self, list: &TaskList, task: TaskId) -> Digest {
        self.identities.get_or_init(|| Identities::new(list.sweep.clone())).of(task)
    }
}

/// The listing that was last asked for, which all requests share.
#[derive(Clone, Default)]
pub(crate) struct LatestListing {
    listing: Arc<Mutex<Option<Arc<Listing>>>>,
    /// The ordinal of the task that was last looked for by name.
    last_found: Arc<AtomicUsize>,
    table: PagedTable,
}

impl LatestListing {
    pub(crate) fn table(&self) -> &PagedTable {
        &self.table
    }

    pub(crate) fn last_found(&self) -> usize {
        self.last_found.load(Ordering::Relaxed)
    }

    pub(crate) fn set_last_found(&self, ordinal: usize) {
        self.last_found.store(ordinal, Ordering::Relaxed);
    }

    /// The latest listing if it is of that sweep and selection, or else a new one.
    pub(crate) fn of(&self, list: &TaskList, selection: Selection) -> Result<Arc<Listing>, ServiceError> {
        let mut latest = self.listing.lock().unwrap_or_else(PoisonError::into_inner);
        let sweep = Arc::downgrade(&list.sweep);
        if let Some(same) = latest.as_ref().filter(|known| known.sweep.ptr_eq(&sweep) && known.selection == selection) {
            return Ok(same.clone());
        }
        let listing = Listing { sweep, tasks: list.select(&selection)?, selection, identities: OnceLock::new() };
        Ok(latest.insert(listing.into()).clone())
    }
}
