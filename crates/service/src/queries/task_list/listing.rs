//! What takes a pass over a whole sweep, remembered from one page of results to the next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use gleaner_api::documents::Selection;
use gleaner_model::TaskId;
use gleaner_spec::Sweep;
use gleaner_store::Digest;

use super::outline::Outline;
use super::search::SearchIndex;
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

/// What is worked out from a sweep's tasks alone, once it is first needed.
struct Catalogue {
    sweep: Weak<Sweep>,
    outline: OnceLock<Arc<Outline>>,
    search_index: OnceLock<Arc<SearchIndex>>,
}

/// The listing that was last asked for, which all requests share.
#[derive(Clone, Default)]
pub(crate) struct LatestListing {
    listing: Arc<Mutex<Option<Arc<Listing>>>>,
    /// The ordinal of the task that was last looked for by name.
    last_found: Arc<AtomicUsize>,
    table: PagedTable,
    /// Those of the sweeps that are still in memory, as several can be watched at once.
    catalogues: Arc<Mutex<Vec<Arc<Catalogue>>>>,
}

impl LatestListing {
    pub(crate) fn table(&self) -> &PagedTable {
        &self.table
    }

    pub(crate) fn outline(&self, sweep: &Arc<Sweep>) -> Arc<Outline> {
        self.catalogue(sweep).outline.get_or_init(|| Outline::of(sweep).into()).clone()
    }

    pub(crate) fn search_index(&self, sweep: &Arc<Sweep>) -> Arc<SearchIndex> {
        self.catalogue(sweep).search_index.get_or_init(|| SearchIndex::of(sweep).into()).clone()
    }

    fn catalogue(&self, sweep: &Arc<Sweep>) -> Arc<Catalogue> {
        let sweep = Arc::downgrade(sweep);
        let mut catalogues = self.catalogues.lock().unwrap_or_else(PoisonError::into_inner);
        catalogues.retain(|known| known.sweep.strong_count() > 0);
        if let Some(same) = catalogues.iter().find(|known| known.sweep.ptr_eq(&sweep)) {
            return same.clone();
        }
        let catalogue = Arc::new(Catalogue { sweep, outline: OnceLock::new(), search_index: OnceLock::new() });
        catalogues.push(catalogue.clone());
        catalogue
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
