//! The agent's clockwork: sampling owners, the steward's rounds, timeouts and the lease.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gleaner_collectors::{Meter, Pace, Snapshot, Usage};
use gleaner_protocol::FromAgent;

use super::clock::thread_time;
use super::house::{AWAY, House};
use super::line::Outgoing;
use super::memory::shed_code;
use super::steward::Steward;

/// Samples are added up until they cover this many seconds, and then sent.
const REPORT_AFTER: f64 = 1.5;
/// Samples closer than this are mostly rounding.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// Where nothing can be measured, the service still has to hear that the agent is alive.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);
/// After this long without guests, sampling takes at most one part in so many of a CPU, however load changes.
const IDLE_AFTER: Duration = Duration::from_secs(20);
const IDLE_THRIFT: u32 = 1500;
/// The service takes a host whose last sample is much older for one that is not being watched.
const LONGEST_IDLE_WAIT: Duration = Duration::from_secs(15);
/// Whoever tells the agent to end will not wait much longer.
const LAST_CHECKPOINTS: Duration = Duration::from_secs(20);

pub(super) enum Nudge {
    /// Something has changed that may bring the next thing to do nearer.
    Look,
    /// The steward is to make a round at once.
    Round,
}

/// Why the agent ends, and the most time that tasks have for their checkpoints.
pub(super) struct Farewell {
    pub(super) reason: &'static str,
    pub(super) time: Duration,
}

/// Returns when the agent should end.
pub(super) fn run(
    first: Option<Snapshot>,
    mut steward: Steward,
    house: &Arc<House>,
    nudges: &Receiver<Nudge>,
) -> Farewell {
    let mut sampler = first.map(|first| Sampler {
        meter: Meter::new(&first),
        pace: Pace::default(),
        unsent: Usage::default(),
        last_busy: Some(Instant::now()),
    });
    let mut last_sample = Instant::now();
    let mut interval = 2 * SHORTEST_WAIT;
    let mut next_round = Instant::now();
    while let Some(next_look) = look(house) {
        if next_round <= Instant::now() {
            next_round = Instant::now() + steward.make_round(house);
        }
        // A timeout is judged on a fresh sample, which may show that the task was only yielding.
        let due = house
            .guests
            .next_deadline()
            .into_iter()
            .fold(last_sample + interval, Instant::min)
            .max(last_sample + SHORTEST_WAIT);
        if due > Instant::now() {
            let wait = due.min(next_look).min(next_round).saturating_duration_since(Instant::now());
            if let Ok(Nudge::Round) = nudges.recv_timeout(wait) {
                next_round = Instant::now();
            }
            continue;
        }
        sampler.take_if(|_| house.state().foreman.is_some());
        interval = match &mut sampler {
            Some(sampler) => sampler.sample(house),
            None => {
                house.state().send(Outgoing::Message(FromAgent::Strides(Vec::new())));
                SIGN_OF_LIFE
            }
        };
        last_sample = Instant::now();
        house.guests.stop_overdue();
    }
    // No guest may be found stopped once the steward's guard has gone.
    house.guests.confine(None, &[], &mut None);
    let mut state = house.state();
    match state.silence() >= state.terms.0.lease {
        true => Farewell { reason: "the host's lease ran out", time: Duration::MAX },
        false => Farewell { reason: "the host's agent was told to end", time: LAST_CHECKPOINTS },
    }
}

/// Does what the service's silence calls for. Gives the time to look again, or `None` if the agent should end.
fn look(house: &Arc<House>) -> Option<Instant> {
    let mut state = house.state();
    let (silence, lease) = (state.silence(), state.terms.0.lease);
    let is_deserted = state.line.is_none() && state.connections > 0 && !state.has_work();
    state.is_ending |= is_deserted || lease <= silence;
    house.start_due(&mut state);
    house.spool(&mut state);
    let until_away = AWAY.checked_sub(state.heard.elapsed()).unwrap_or(AWAY);
    let next_lease = state.docket.shortest_lease().map_or(lease, |shortest| shortest.min(lease));
    (!state.is_ending).then(|| Instant::now() + until_away.min((next_lease - silence).duration()))
}

struct Sampler {
    meter: Meter,
    pace: Pace,
    unsent: Usage,
    /// When there last were guests. `None` once the agent is idle.
    last_busy: Option<Instant>,
}

impl Sampler {
    /// Returns the time until the next sample.
    fn sample(&mut self, house: &House) -> Duration {
        let began = thread_time();
        let Ok(snapshot) = Snapshot::take() else { return Duration::from_secs(1) };
        let usage = self.meter.advance(&snapshot);
        house.guests.follow(&snapshot, &usage);
        house.guests.reap_orphans(&snapshot);
        self.unsent += usage;
        // While the service is not reading, the sums just grow.
        let state = house.state();
        if self.unsent.seconds >= REPORT_AFTER
            && !state.is_alone()
            && state.line.as_ref().is_some_and(|line| line.outbox.is_clear())
        {
            state.send(Outgoing::Message(FromAgent::Strides(house.guests.strides())));
            state.send(Outgoing::Message(FromAgent::Load(std::mem::take(&mut self.unsent))));
        }
        drop(state);
        let cost = thread_time().saturating_sub(began);
        if !house.guests.is_empty() {
            self.last_busy = Some(Instant::now());
        } else if self.last_busy.take_if(|busy| busy.elapsed() > IDLE_AFTER).is_some() {
            shed_code();
        }
        let wait = self.pace.after(&usage, snapshot.cores, cost);
        if self.last_busy.is_some() { wait } else { wait.max((cost * IDLE_THRIFT).min(LONGEST_IDLE_WAIT)) }
    }
}
