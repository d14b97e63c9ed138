//! A connected host's load, on its way into its history.

use gleaner_collectors::{Machine, Usage};
use gleaner_model::{History, Host, Sample, Seconds};
use gleaner_predict::{BatchWaits, Measured};
use gleaner_protocol::PilotStatus;
use gleaner_store::{HostKey, Store, StoreError};
use gleaner_transport::Connection;

use crate::now;

/// Samples are stored added up to about this length.
const STORED_SPAN: Seconds = Seconds::MINUTE;
/// Starting a process and noticing its end, apart from the network.
const SPAWN_TIME: Seconds = Seconds(0.002);

pub(crate) struct Logbook {
    pub(crate) key: HostKey,
    pub(crate) measured: Measured,
    /// How many samples at the start of the history are in the store.
    stored: usize,
}

impl Logbook {
    pub(crate) fn open(host: &Host, connection: &Connection, store: &Store) -> Result<Self, StoreError> {
        let (mut machine, launch) = (connection.hello.machine, connection.round_trip + SPAWN_TIME);
        if host.batch.is_some() {
            // The login host's speed stands in until a node has been measured.
            let (cores, speed) = (host.cpus.unwrap_or(1), store.hosts().known_speed(host)?.unwrap_or(machine.speed));
            machine = Machine { cores, usable_cpus: cores, memory: None, speed, busy_since_boot: None };
        }
        machine.speed = store.hosts().settled_speed(host, machine.speed)?;
        let platform = connection.hello.platform.clone();
        let key = store.hosts().meet(host, &machine, &platform, launch, now())?;
        let history = store.history().of(key, History::RECALLED)?;
        let queueing = BatchWaits { waits: store.waits().of(key)?, ..BatchWaits::default() };
        Ok(Self { key, stored: history.0.len(), measured: Measured { machine, platform, history, launch, queueing } })
    }

    /// Takes in the waits of a batch host's jobs, and the speed of their nodes. Losing those is no reason to stop work.
    pub(crate) fn note_fleet(&mut self, host: &Host, status: &PilotStatus, granted: f64, store: &Store) {
        let Measured { machine, platform, launch, queueing, .. } = &mut self.measured;
        (queueing.waited, queueing.granted) = (status.waited, granted);
        if !status.waits.is_empty() {
            store.waits().add(self.key, &status.waits).ok();
            queueing.waits = store.waits().of(self.key).unwrap_or_default();
            machine.speed =
                status.speed.and_then(|speed| store.hosts().settled_speed(host, speed).ok()).unwrap_or(machine.speed);
            store.hosts().meet(host, machine, platform, *launch, now()).ok();
        }
    }

    pub(crate) fn add(&mut self, usage: Usage, store: &Store) {
        let history = &mut self.measured.history.0;
        // The clock may have been set back, and a history must stay in order.
        let end = history.last().map(|last| last.end).filter(|&last| last > now()).unwrap_or_else(now);
        history.push(Sample { end, usage });
        if history[self.stored..].iter().map(|sample| sample.usage.seconds).sum::<f64>() >= STORED_SPAN.0 {
            self.save(store);
        }
    }

    pub(crate) fn save(&mut self, store: &Store) {
        let history = &mut self.measured.history.0;
        let Some(end) = history[self.stored..].last().map(|last| last.end) else { return };
        let mut usage = Usage::default();
        history.drain(self.stored..).for_each(|sample| usage += sample.usage);
        history.push(Sample { end, usage });
        // Thinned as in the store, so that a service of weeks holds no more than a new one would load.
        self.measured.history =
            History::thinned(history.drain(..).filter(|sample| end - sample.end < History::RECALLED), end);
        self.stored = self.measured.history.0.len();
        // Losing a minute of history is no reason to stop work.
        store.history().add_sample(self.key, &Sample { end, usage }).ok();
    }

    /// Takes in what other monitoring has added to the store.
    pub(crate) fn reread(&mut self, store: &Store) {
        self.save(store);
        if let Ok(history) = store.history().of(self.key, History::RECALLED) {
            (self.stored, self.measured.history) = (history.0.len(), history);
        }
    }
}
