//! The agent's one connection to the service, and for how long the service has been silent, which counts against leases.

use std::time::{Duration, Instant};

use gleaner_model::{AttemptId, Seconds};
use gleaner_protocol::FromAgent;

use crate::platform::clock::uptime;
use crate::session::{AttachedService, Outbox, Outgoing, PendingUpdate};

/// A service that has been silent for this long counts as away.
const AWAY_AFTER: Duration = Duration::from_secs(3);
/// After this machine has been suspended, the service has this long to show that it is still there.
const TIME_TO_WAKE: Seconds = Seconds(5.0);
/// The two clocks are read one after the other, so a smaller difference is no sign of a suspension.
const NOTICEABLE: Seconds = Seconds(1.0);

pub(crate) struct ServiceLink {
    connection: Option<(Outbox, AttachedService)>,
    /// How many connections there have been, which is the number of the latest.
    connection_number: u64,
    /// When the service was last heard, by the clock that stops while this machine is suspended.
    heard: Instant,
    /// When the service was last heard, by the clock that goes on.
    heard_at_uptime: Seconds,
    suspension: Suspension,
}

impl ServiceLink {
    pub(super) fn new() -> Self {
        Self {
            connection: None,
            connection_number: 0,
            heard: Instant::now(),
            heard_at_uptime: uptime(),
            suspension: Suspension::default(),
        }
    }

    /// Replaces any earlier connection, and gives the new one's number. This is no sign of life, as the service may
    /// never hear what is sent.
    pub(super) fn connect(&mut self, outbox: Outbox, mut client: AttachedService) -> u64 {
        client.confirm();
        self.disconnect();
        self.connection = Some((outbox, client));
        self.connection_number += 1;
        self.connection_number
    }

    pub(super) fn disconnect(&mut self) {
        if let Some((_, client)) = self.connection.take() {
            client.release();
        }
    }

    pub(crate) fn connection_number(&self) -> u64 {
        self.connection_number
    }

    /// The outbox of the connection with this number, unless it has ended or been replaced.
    pub(crate) fn outbox_of(&self, number: u64) -> Option<&Outbox> {
        self.outbox().filter(|_| number == self.connection_number)
    }

    fn outbox(&self) -> Option<&Outbox> {
        self.connection.as_ref().map(|(outbox, _)| outbox)
    }

    /// Whether there has been a connection, and is none now.
    pub(super) fn has_hung_up(&self) -> bool {
        self.connection.is_none() && self.connection_number > 0
    }

    /// Sends a message. With no connection it is dropped, as the next connection is told all that the agent holds.
    pub(crate) fn send(&self, message: FromAgent) {
        if let Some(outbox) = self.outbox() {
            outbox.send(Outgoing::Message(message));
        }
    }

    /// Sends the updates in one message, if there are any. If it `may_wait`, later ones can join it in one write.
    pub(crate) fn send_updates(&self, updates: Vec<(AttemptId, PendingUpdate)>, may_wait: bool) {
        if let Some(outbox) = self.outbox()
            && !updates.is_empty()
        {
            outbox.send_updates(updates, may_wait);
        }
    }

    pub(super) fn note_contact(&mut self) {
        self.heard = Instant::now();
        self.heard_at_uptime = uptime();
    }

    pub(crate) fn is_away(&self) -> bool {
        self.connection.is_none() || self.heard.elapsed() >= AWAY_AFTER
    }

    /// Whether the service is there, and reads what it is sent.
    pub(crate) fn is_keeping_up(&self) -> bool {
        !self.is_away() && self.outbox().is_some_and(|outbox| !outbox.is_backed_up())
    }

    /// When to look again whether the service is away.
    pub(super) fn time_until_away(&self) -> Duration {
        AWAY_AFTER.checked_sub(self.heard.elapsed()).unwrap_or(AWAY_AFTER)
    }

    /// The silence that counts against leases.
    pub(super) fn silence(&mut self) -> Seconds {
        self.suspension.silence(self.heard.elapsed().into(), uptime() - self.heard_at_uptime)
    }

    /// Whether this machine has just woken and has yet to hear from the service, so that leases may have run out.
    pub(super) fn are_leases_in_doubt(&self) -> bool {
        self.suspension.has_just_ended()
    }

    #[cfg(test)]
    pub(super) fn pretend_silence(&mut self, length: Duration) {
        self.heard = Instant::now().checked_sub(length).unwrap();
        self.heard_at_uptime = uptime() - length.into();
    }
}

/// For how long this machine has been suspended since the service was last heard, and when that was last seen to grow.
#[derive(Default)]
struct Suspension {
    length: Seconds,
    woke: Option<Instant>,
}

impl Suspension {
    /// The silence to count, when it has lasted for `whole`, of which this machine was `awake` for a part.
    ///
    /// Time in which this machine was suspended counts, as the service's clock went on. But the service may have slept
    /// too, as on one laptop, so that time counts only if it stays silent after waking.
    fn silence(&mut self, awake: Seconds, whole: Seconds) -> Seconds {
        if whole - awake > self.length + NOTICEABLE {
            self.woke = Some(Instant::now());
        }
        self.length = whole - awake;
        if self.has_just_ended() { awake } else { whole }
    }

    fn has_just_ended(&self) -> bool {
        self.length > NOTICEABLE && self.woke.is_some_and(|woke| woke.elapsed() < TIME_TO_WAKE.duration())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_spent_suspended_counts_only_if_the_service_stays_silent_after_waking() {
        let mut suspension = Suspension::default();
        assert_eq!(suspension.silence(Seconds(2.0), Seconds(2.0)), Seconds(2.0));
        assert_eq!(suspension.silence(Seconds(3.0), Seconds::HOUR), Seconds(3.0));
        suspension.woke = Instant::now().checked_sub(TIME_TO_WAKE.duration());
        assert_eq!(suspension.silence(Seconds(8.0), Seconds(3605.0)), Seconds(3605.0));
    }
}
