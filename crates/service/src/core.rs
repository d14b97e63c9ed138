//! The service's state, and its loop: handle what has happened, store what follows, and only then tell hosts.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gleaner_model::{AttemptId, Moment, Seconds, SweepId};
use gleaner_protocol::{Request, ToAgent};
use gleaner_scheduler::dispatch::{Dispatcher, WorkerId};
use gleaner_spec::{ImportedHosts, Sweep};
use gleaner_store::{Digest, ReservationRecord, StoreError, WriteBatch};
use gleaner_transport::Connection;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::attempts::checkpoints::Saved;
use crate::attempts::records::Underway;
use crate::lifetime::ServiceMode;
use crate::sweeps::live::Live;
use crate::workers::stations::Station;
use crate::{Job, Service, ServiceError, now};

const TICK: Duration = Duration::from_millis(200);
const IDLE_TICK: Duration = Duration::from_secs(1);

pub(crate) struct Core {
    pub(crate) service: Service,
    pub(crate) tenure: ServiceMode,
    /// It begins the names of this store's agents and folders on hosts.
    pub(crate) identity: String,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) sweeps: BTreeMap<SweepId, Live>,
    pub(crate) stations: BTreeMap<WorkerId, Station>,
    /// By session: stations that no sweep has named since the restart, and that may hold counted resources.
    pub(crate) absentees: BTreeMap<String, (WorkerId, String)>,
    /// One for each station, and for each that is still hanging up.
    pub(crate) keepers: JoinSet<()>,
    pub(crate) attempts: BTreeMap<AttemptId, Underway>,
    /// By task.
    pub(crate) checkpoints: BTreeMap<Digest, Saved>,
    pub(crate) pool: Vec<ImportedHosts>,
    pub(crate) drained: BTreeSet<String>,
    /// In order of time.
    pub(crate) bookings: Vec<ReservationRecord>,
    /// Rises whenever a sweep's terms, an account or a reservation changes.
    pub(crate) terms_changed: u64,
    pub(crate) usage_saved: Seconds,
    /// The sweep that was last looked at after its end.
    pub(crate) recalled: Option<(SweepId, Arc<Sweep>)>,
    pub(crate) batch: WriteBatch,
    /// Sent once the batch is stored.
    pub(crate) outbox: Vec<(Arc<Connection>, ToAgent)>,
    /// Folders that can go once it is.
    pub(crate) obsolete: Vec<PathBuf>,
    pub(crate) obsolete_on_hosts: Vec<(Arc<Connection>, Vec<String>)>,
    /// Why the batch cannot be stored.
    pub(crate) trouble: Option<String>,
    /// How many attempts have ended in each way since the service began.
    pub(crate) ended: BTreeMap<String, u64>,
    pub(crate) next_station: u32,
    pub(crate) next_call: i64,
    pub(crate) idle_since: Instant,
    /// When the dispatcher's clock began, and its last reading.
    pub(crate) origin: Moment,
    clock: Cell<Seconds>,
    changes: watch::Sender<()>,
}

impl Core {
    pub(crate) fn new(service: Service, tenure: ServiceMode, changes: watch::Sender<()>) -> Result<Self, StoreError> {
        let (store, origin) = (&service.store, now());
        // A power cut can take the last tickets with it while hosts hold them, so numbers follow the clock too.
        let first_attempt = (store.attempts().last_id()? + 1).max((origin.0 * 1e5) as u64);
        let (sweeps, stations, attempts, batch, outbox, ended) = Default::default();
        Ok(Self {
            identity: store.sweeps().identity()?,
            dispatcher: Dispatcher::new(first_attempt),
            pool: store.pool().hosts()?,
            drained: store.pool().drained()?,
            bookings: store.sharing().reservations()?,
            terms_changed: 0,
            usage_saved: Seconds::ZERO,
            absentees: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
            keepers: JoinSet::new(),
            recalled: None,
            obsolete: Vec::new(),
            obsolete_on_hosts: Vec::new(),
            trouble: None,
            next_station: 0,
            next_call: first_attempt.cast_signed(),
            idle_since: Instant::now(),
            clock: Cell::default(),
            service,
            tenure,
            sweeps,
            stations,
            attempts,
            batch,
            outbox,
            ended,
            origin,
            changes,
        })
    }

    /// It goes on while a laptop sleeps, as hosts do, but never backwards.
    pub(crate) fn clock(&self) -> Seconds {
        self.clock.set(self.clock.get().max(now() - self.origin));
        self.clock.get()
    }

    /// Returns when the service is to stop.
    pub(crate) async fn work(&mut self, jobs: &mut mpsc::UnboundedReceiver<Job>) {
        let (stopping, mut next_tick) = (self.service.stopping.clone(), Instant::now());
        while !stopping.is_cancelled() {
            let review = self
                .dispatcher
                .poll_timeout()
                .map(|due| Instant::now() + (due - self.clock()).duration().max(TICK / 20));
            let wake = review.map_or(next_tick, |review| review.min(next_tick));
            let mut job =
                stopping.run_until_cancelled(timeout_at(wake, jobs.recv())).await.and_then(Result::ok).flatten();
            while let Some(next) = job {
                next(self);
                job = jobs.try_recv().ok();
            }
            if !self.sweeps.is_empty() {
                next_tick = next_tick.min(Instant::now() + TICK);
            }
            if Instant::now() >= next_tick {
                self.tick();
                next_tick = Instant::now() + if self.sweeps.is_empty() { IDLE_TICK } else { TICK };
            }
            self.settle();
        }
    }

    fn tick(&mut self) {
        self.dispatcher.handle_tick(self.clock());
        self.tend_stations();
        self.tend_bookings();
        self.tend_usage();
        for sweep in Vec::from_iter(self.sweeps.keys().copied()) {
            self.tend_members(sweep);
            self.tend_outlook(sweep);
        }
        self.commit();
        self.leave_if_idle();
        self.changes.send_replace(());
    }

    /// Carries out all that follows from what has happened.
    pub(crate) fn settle(&mut self) {
        self.obey();
        for sweep in Vec::from_iter(self.sweeps.keys().copied()) {
            self.plan_if_ready(sweep);
            self.end_if_over(sweep);
        }
        // A full disk is tried again only at each tick.
        if self.trouble.is_none() {
            self.commit();
        }
    }

    fn commit(&mut self) {
        if !self.batch.is_empty() {
            let waiting = |error| format!("nothing more starts until it can be recorded: {error}");
            let trouble = self.service.store.commit(&mut self.batch).err().map(waiting);
            if std::mem::replace(&mut self.trouble, trouble).is_some() && self.trouble.is_none() {
                self.release_waiting();
            }
            self.changes.send_replace(());
        }
        if self.trouble.is_none() {
            self.outbox.drain(..).for_each(|(connection, message)| connection.executor.tell(message));
            self.obsolete.drain(..).for_each(|folder| self.service.discard(folder));
            for (connection, paths) in self.obsolete_on_hosts.drain(..) {
                let presence = self.service.presence();
                tokio::spawn(async move { (connection.executor.ask(Request::Remove(paths)).await, presence) });
            }
        }
    }

    pub(crate) fn check_store(&self) -> Result<(), ServiceError> {
        self.trouble.clone().map_or(Ok(()), |trouble| Err(ServiceError::Unstored(trouble)))
    }

    /// For whoever follows the sweep.
    pub(crate) fn note(&mut self, sweep: SweepId, text: String) {
        self.batch.sweeps().note(sweep, now(), text);
    }
}
