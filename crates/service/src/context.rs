//! What every part of the loop works with: the dispatcher, the journal, the clock and a handle for background tasks.

use std::cell::Cell;
use std::sync::Arc;

use gleaner_model::{Moment, Seconds};
use gleaner_scheduler::dispatch::Dispatcher;
use gleaner_store::Store;

use crate::journal::Journal;
use crate::{Service, now};

pub(crate) struct Context {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) journal: Journal,
    pub(crate) service: Service,
    clock_origin: Moment,
    last_reading: Cell<Seconds>,
}

impl Context {
    pub(crate) fn new(service: Service, first_attempt: u64) -> Self {
        Self {
            dispatcher: Dispatcher::new(first_attempt),
            journal: Journal::default(),
            service,
            clock_origin: now(),
            last_reading: Cell::default(),
        }
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.service.store
    }

    /// The dispatcher's time. It goes on while a laptop sleeps, as hosts do, but never backwards.
    pub(crate) fn clock(&self) -> Seconds {
        self.last_reading.set(self.last_reading.get().max(now() - self.clock_origin));
        self.last_reading.get()
    }

    /// The moment at which `clock` was zero.
    pub(crate) fn clock_origin(&self) -> Moment {
        self.clock_origin
    }
}
