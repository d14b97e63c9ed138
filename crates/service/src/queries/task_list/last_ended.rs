//! The sweep that last ended or was looked at after its end. It stays loaded, as loading one again can take seconds.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gleaner_model::{Moment, SweepId};
use gleaner_spec::Sweep;
use gleaner_store::SweepRecord;

#[derive(Default)]
pub(crate) struct LastEnded(Mutex<Option<EndedSweep>>);

struct EndedSweep {
    id: SweepId,
    /// A sweep that is retried ends again, perhaps with other tasks.
    ended: Moment,
    sweep: Arc<Sweep>,
}

impl LastEnded {
    pub(crate) fn get(&self, record: &SweepRecord) -> Option<Arc<Sweep>> {
        let ended = record.end.as_ref()?.at;
        self.lock().as_ref().filter(|last| last.id == record.id && last.ended == ended).map(|last| last.sweep.clone())
    }

    /// Does nothing for a sweep that is not over.
    pub(crate) fn keep(&self, record: &SweepRecord, sweep: Arc<Sweep>) {
        if let Some(end) = &record.end {
            *self.lock() = Some(EndedSweep { id: record.id, ended: end.at, sweep });
        }
    }

    /// Frees the sweep's memory, if it is the one that is kept.
    pub(crate) fn release(&self, id: SweepId) {
        self.lock().take_if(|last| last.id == id);
    }

    fn lock(&self) -> MutexGuard<'_, Option<EndedSweep>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
