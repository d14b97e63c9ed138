//! Records a host's load, its outages and its waits in a batch queue, in memory and in the store.
//!
//! Losing some of that is no reason to stop work, so once a recorder is open its failures are only logged.

use gleaner_collectors::{Machine, Usage};
use gleaner_model::{Access, History, Host, Moment, Outage, Sample, Seconds};
use gleaner_predict::{BatchWaits, Measured};
use gleaner_protocol::PilotStatus;
use gleaner_store::{HostKey, KnownHost, Store, StoreError};
use gleaner_transport::Connection;
use tracing::warn;

use crate::now;
use crate::workers::outage_recorder::restart;

/// Samples are stored added up to about this length.
const STORED_SPAN: Seconds = Seconds::MINUTE;
/// The time for starting a process and noticing its end, apart from the network.
const SPAWN_TIME: Seconds = Seconds(0.002);
/// A host that has been away for longer is not counted on until it is back.
const LONGEST_ABSENCE: Seconds = Seconds(7.0 * Seconds::DAY.0);

pub(crate) struct LoadRecorder {
    pub(crate) key: HostKey,
    pub(crate) measured: Measured,
    /// The host's name, for the log.
    name: String,
    /// How many samples at the start of the history are in the store.
    stored: usize,
}

impl LoadRecorder {
    /// Stores what the host has said of itself, and loads its history.
    pub(crate) fn open(host: &Host, connection: &Connection, store: &Store) -> Result<Self, StoreError> {
        let mut machine = connection.hello.machine;
        let launch = connection.round_trip + SPAWN_TIME;
        if host.batch.is_some() {
            // The login host's speed stands in until a node has been measured.
            let speed = store.hosts().known_speed(host)?.unwrap_or(machine.speed);
            let cores = host.cpus.unwrap_or(1);
            machine = Machine { cores, usable_cpus: cores, memory: None, speed, busy_since_boot: None };
        }
        machine.speed = store.hosts().settled_speed(host, machine.speed)?;
        let platform = connection.hello.platform.clone();
        let key = store.hosts().record_contact(host, &machine, &platform, launch, now())?;
        let history = store.history().of(key, History::RECALLED)?;
        let batch_waits = BatchWaits { waits: store.waits().of(key)?, ..BatchWaits::default() };
        let last_seen = history.samples.last().map(|last| last.end);
        let mut recorder = Self::new(key, host, Measured { machine, platform, history, launch, batch_waits });
        if let Some(outage) = last_seen.zip(booted(host, connection)).and_then(|(seen, booted)| restart(seen, booted)) {
            recorder.add_outage(outage, store);
        }
        Ok(recorder)
    }

    /// The recorder of a host that is not connected, with what was measured at its last contact, if there has been one.
    pub(crate) fn recall(host: &Host, store: &Store) -> Option<Self> {
        let recall = || -> Result<_, StoreError> {
            let Some(KnownHost { key, measured, .. }) = store.hosts().contacted(host)? else { return Ok(None) };
            Ok(Some(Self::new(
                key,
                host,
                Measured { history: store.history().of(key, History::RECALLED)?, ..measured },
            )))
        };
        recall().inspect_err(|error| warn!(host = host.name, %error, "cannot read a host's history")).ok()?
    }

    fn new(key: HostKey, host: &Host, measured: Measured) -> Self {
        Self { key, name: host.name.clone(), stored: measured.history.samples.len(), measured }
    }

    /// Whether a host that cannot be used now has gone off before, and has been up lately.
    pub(crate) fn is_expected_back(&self) -> bool {
        let History { samples, outages } = &self.measured.history;
        !outages.is_empty() && samples.last().is_some_and(|last| now() - last.end < LONGEST_ABSENCE)
    }

    /// Adds an outage, unless the host's load is not measured. Then nothing shows when the host is up, and its outages
    /// alone would say that it never is.
    pub(crate) fn add_outage(&mut self, outage: Outage, store: &Store) {
        if self.measured.history.samples.is_empty() {
            return;
        }
        // The stored samples must reach up to the outage, or its start would pass for unseen.
        self.save(store);
        let outages = &mut self.measured.history.outages;
        *outages = Outage::thinned(outages.drain(..).chain([outage]), outage.span.end);
        if let Err(error) = store.history().add_outage(self.key, outage) {
            warn!(host = self.name, %error, "cannot store a host's outage");
        }
    }

    /// Takes in the waits of a batch host's pilot jobs, and the speed of their nodes. `granted` is the share that the
    /// jobs have of the CPUs that are wanted.
    pub(crate) fn note_pilots(&mut self, host: &Host, status: &PilotStatus, granted: f64, store: &Store) {
        let Measured { machine, platform, launch, batch_waits, .. } = &mut self.measured;
        batch_waits.waited = status.waited;
        batch_waits.granted = granted;
        batch_waits.most_cpus = batch_waits.most_cpus.max(status.cpus);
        if status.waits.is_empty() {
            return;
        }
        let log = |error: StoreError| warn!(host = host.name, %error, "cannot record a batch host's waits or speed");
        store.waits().add(self.key, &status.waits).unwrap_or_else(log);
        batch_waits.waits = store.waits().of(self.key).map_err(log).unwrap_or_default();
        if let Some(speed) = status.speed {
            machine.speed = store.hosts().settled_speed(host, speed).map_err(log).unwrap_or(machine.speed);
        }
        if let Err(error) = store.hosts().record_contact(host, machine, platform, *launch, now()) {
            log(error);
        }
    }

    /// Adds a sample that has just ended.
    pub(crate) fn add(&mut self, usage: Usage, store: &Store) {
        let history = &mut self.measured.history.samples;
        // The clock may have been set back, and a history must stay in order.
        let end = history.last().map(|last| last.end).filter(|&last| last > now()).unwrap_or_else(now);
        history.push(Sample { end, usage });
        if history[self.stored..].iter().map(|sample| sample.usage.seconds).sum::<f64>() >= STORED_SPAN.0 {
            self.save(store);
        }
    }

    /// Stores the samples at once if the last that the store has of the host is an outage, lest it pass for down.
    pub(crate) fn save_if_back(&mut self, store: &Store) {
        let History { samples, outages } = &self.measured.history;
        let stored = samples[..self.stored].last();
        if stored.zip(outages.last()).is_some_and(|(sample, outage)| sample.end <= outage.span.end) {
            self.save(store);
        }
    }

    /// Stores the samples that have come since the last time, as one.
    pub(crate) fn save(&mut self, store: &Store) {
        let history = &mut self.measured.history.samples;
        let Some(end) = history[self.stored..].last().map(|last| last.end) else { return };
        let mut usage = Usage::default();
        for sample in history.drain(self.stored..) {
            usage += sample.usage;
        }
        history.push(Sample { end, usage });
        // Thinned as in the store, so that a service of weeks holds no more than a new one would load.
        *history =
            History::thinned(history.drain(..).filter(|sample| end - sample.end < History::RECALLED), end).samples;
        self.stored = self.measured.history.samples.len();
        if let Err(error) = store.history().add_sample(self.key, &Sample { end, usage }) {
            warn!(host = self.name, %error, "cannot store a host's load");
        }
    }

    /// Takes in what other monitoring has added to the store.
    pub(crate) fn reread(&mut self, store: &Store) {
        self.save(store);
        match store.history().of(self.key, History::RECALLED) {
            Ok(history) => {
                self.stored = history.samples.len();
                self.measured.history = history;
            }
            Err(error) => warn!(host = self.name, %error, "cannot read a host's history"),
        }
    }
}

/// When the host was last started. `None` for the submitter, whose own rest is time in which nobody was looking.
pub(super) fn booted(host: &Host, connection: &Connection) -> Option<Moment> {
    Some(now() - connection.hello.uptime.filter(|_| host.access != Access::Local)?)
}
