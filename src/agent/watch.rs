//! The agent's clockwork: sampling owners, timeouts and the lease.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gleaner_collectors::{Meter, Pace, Snapshot, Usage};
use rustix::time::{ClockId, clock_gettime};

use super::Outbox;
use super::guests::Guests;
use crate::domain::Seconds;
use crate::protocol::{Frame, FromAgent};

/// Samples are added up until they cover this many seconds, and then sent.
const REPORT_AFTER: f64 = 1.5;
/// Samples closer than this are mostly rounding.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
const FIRST_LEASE: Duration = Duration::from_secs(600);

pub(super) enum Nudge {
    /// An attempt with a timeout has started.
    Deadline,
    Lease(Seconds),
    End,
}

/// Returns when the agent should end.
pub(super) fn run(first: Option<Snapshot>, guests: &Arc<Guests>, outbox: &Outbox, nudges: &Receiver<Nudge>) {
    let mut sampler =
        first.map(|first| Sampler { meter: Meter::new(&first), pace: Pace::default(), unsent: Usage::default() });
    let mut lease_end = Instant::now() + FIRST_LEASE;
    let mut last_sample = Instant::now();
    let mut interval = 2 * SHORTEST_WAIT;
    loop {
        // A timeout is judged on a fresh sample, which may show that the task was only yielding.
        let due = guests
            .next_deadline()
            .into_iter()
            .fold(last_sample + interval, Instant::min)
            .max(last_sample + SHORTEST_WAIT);
        if due <= Instant::now() {
            interval = sampler.as_mut().map_or(Seconds::HOUR.duration(), |sampler| sampler.sample(guests, outbox));
            last_sample = Instant::now();
            guests.stop_overdue();
            continue;
        }
        match nudges.recv_timeout(due.min(lease_end).saturating_duration_since(Instant::now())) {
            Ok(Nudge::End) => return,
            Ok(Nudge::Lease(lease)) => lease_end = Instant::now() + lease.duration(),
            Err(_) if lease_end <= Instant::now() => return,
            Ok(Nudge::Deadline) | Err(_) => {}
        }
    }
}

struct Sampler {
    meter: Meter,
    pace: Pace,
    unsent: Usage,
}

impl Sampler {
    /// Returns the time until the next sample.
    fn sample(&mut self, guests: &Guests, outbox: &Outbox) -> Duration {
        let began = thread_time();
        let Ok(snapshot) = Snapshot::take() else { return Duration::from_secs(1) };
        let usage = self.meter.advance(&snapshot);
        guests.follow(&snapshot, &usage);
        guests.reap_orphans(&snapshot);
        self.unsent += usage;
        // While the submitter is not reading, the sums just grow.
        let report = || {
            [FromAgent::Strides(guests.strides()), FromAgent::Load(self.unsent)]
                .map(|message| Frame::encode(&message, &[]))
        };
        if self.unsent.seconds >= REPORT_AFTER && outbox.0.try_send(report().concat()).is_ok() {
            self.unsent = Usage::default();
        }
        self.pace.after(&usage, snapshot.cores, thread_time().saturating_sub(began))
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
