//! A connected host, whose load flows into its history.

use std::sync::Arc;

use gleaner_collectors::Usage;

use super::now;
use crate::actuators::{Connection, Dialer, Fault, Loads, Outlook};
use crate::domain::{History, Host, Sample, Seconds};
use crate::predict::Measured;
use crate::store::{HostKey, Store};

/// Samples are stored added up to about this length.
const STORED_SPAN: Seconds = Seconds::MINUTE;
/// Starting a process and noticing its end, apart from the network.
const SPAWN_TIME: Seconds = Seconds(0.002);

pub(super) struct Contact<'a> {
    pub(super) connection: Arc<Connection>,
    pub(super) key: HostKey,
    pub(super) measured: Measured,
    store: &'a Store,
    loads: Loads,
    /// How many samples at the start of the history are in the store.
    stored: usize,
}

impl<'a> Contact<'a> {
    pub(super) async fn open(host: &Host, dialer: &Dialer, store: &'a Store) -> Result<Self, Fault> {
        if let Some(reason) = &host.unusable {
            return Err(Fault::new(reason, Outlook::Lasting));
        }
        let (connection, loads) = dialer.connect(host).await?;
        let (mut machine, launch) = (connection.hello.machine, connection.round_trip + SPAWN_TIME);
        let mut meet = || {
            machine.speed = store.settled_speed(host, machine.speed)?;
            let key = store.meet(host, &machine, launch, now())?;
            store.history(key, History::RECALLED).map(|history| (key, history))
        };
        let (key, history) = meet().map_err(|error| Fault::new(error.to_string(), Outlook::Lasting))?;
        let stored = history.0.len();
        Ok(Self {
            connection: Arc::new(connection),
            key,
            measured: Measured { machine, history, launch },
            store,
            loads,
            stored,
        })
    }

    /// Waits for the next sample. False if the session has ended.
    pub(super) async fn listen(&mut self) -> bool {
        let Some(usage) = self.loads.usage.recv().await else { return false };
        let history = &mut self.measured.history.0;
        // The clock may have been set back, and a history must stay in order.
        let end = history.last().map(|last| last.end).filter(|&last| last > now()).unwrap_or_else(now);
        history.push(Sample { end, usage });
        if history[self.stored..].iter().map(|sample| sample.usage.seconds).sum::<f64>() >= STORED_SPAN.0 {
            self.save();
        }
        true
    }

    /// Waits for so many samples, where the host gives any. False if the session has ended.
    pub(super) async fn probe(&mut self, samples: usize) -> bool {
        let samples = if self.connection.hello.measures { samples } else { 0 };
        for _ in 0..samples {
            if !self.listen().await {
                return false;
            }
        }
        true
    }

    fn save(&mut self) {
        let history = &mut self.measured.history.0;
        let Some(end) = history[self.stored..].last().map(|last| last.end) else { return };
        let mut usage = Usage::default();
        history.drain(self.stored..).for_each(|sample| usage += sample.usage);
        history.push(Sample { end, usage });
        // Thinned as in the store, so that a run of days holds no more than a new one would load.
        self.measured.history =
            History::thinned(history.drain(..).filter(|sample| end - sample.end < History::RECALLED), end);
        self.stored = self.measured.history.0.len();
        // Losing a minute of history is no reason to stop work. A store that stays broken fails results too.
        self.store.add_sample(self.key, &Sample { end, usage }).ok();
    }

    /// Ends the session, waits until the host has tidied up, and says why it ended if not for this.
    pub(super) async fn close(mut self) -> Fault {
        self.save();
        self.connection.close();
        self.loads.end.await.unwrap_or_else(|error| Fault::new(error.to_string(), Outlook::Passing))
    }
}
