//! Measures the owners' load and the guests' progress, and reports both to the service.

use std::time::{Duration, Instant};

use gleaner_collectors::{Meter, SamplingInterval, Snapshot, Usage};
use gleaner_protocol::FromAgent;

use super::{LONGEST_BETWEEN_SAMPLES, rest_for_owners};
use crate::agent::Agent;
use crate::diagnostics::warn_of;
use crate::platform::clock::thread_time;
use crate::platform::memory::release_code_pages;

/// Samples are added up until they cover this many seconds, and then sent.
const REPORT_AFTER: f64 = 1.5;
/// After this long without guests, sampling takes at most one part in so many of a CPU, however load changes.
const IDLE_AFTER: Duration = Duration::from_secs(20);
const IDLE_CPU_SHARE_DIVISOR: u32 = 1500;
/// The service takes a host whose last sample is much older for one that is not being watched.
const LONGEST_IDLE_INTERVAL: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct LoadSampler {
    meter: Meter,
    pace: SamplingInterval,
    unsent: Usage,
    /// When there last were guests. `None` once the agent is idle.
    last_busy: Option<Instant>,
}

impl LoadSampler {
    pub(crate) fn new(first: &Snapshot) -> Self {
        Self {
            meter: Meter::new(first),
            pace: SamplingInterval::default(),
            unsent: Usage::default(),
            last_busy: Some(Instant::now()),
        }
    }

    /// Takes a sample, and returns the time until the next. Guests have been kept to `cpu_limit` CPUs, if to any.
    pub(crate) fn sample(&mut self, agent: &Agent, cpu_limit: Option<u32>) -> Duration {
        let began = thread_time();
        let snapshot = match Snapshot::take() {
            Ok(snapshot) => snapshot,
            Err(error) => {
                warn_of("cannot sample the host's load", &error);
                return RETRY_INTERVAL;
            }
        };
        let guests = agent.guests();
        let usage = self.meter.advance(&snapshot);
        let other_slots = agent.state().config().0.other_slots;
        guests.sample(&snapshot, &usage, other_slots);
        guests.reap_orphans(&snapshot);
        self.unsent +=
            usage.with_guests_kept_to(cpu_limit.map_or(1.0, |cpus| f64::from(cpus) / f64::from(snapshot.cores.max(1))));
        // While the service is not reading, the sums just grow.
        let state = agent.state();
        if self.unsent.seconds >= REPORT_AFTER && state.link().is_keeping_up() {
            state.link().send(FromAgent::Progress(guests.progress()));
            state.link().send(FromAgent::Load(std::mem::take(&mut self.unsent)));
        }
        drop(state);
        let cost = thread_time().saturating_sub(began);
        if !guests.is_empty() {
            self.last_busy = Some(Instant::now());
        } else if self.last_busy.is_some_and(|busy| busy.elapsed() > IDLE_AFTER) {
            self.last_busy = None;
            release_code_pages();
        }
        let rest = rest_for_owners(cpu_limit, cost).min(LONGEST_BETWEEN_SAMPLES);
        let interval = self.pace.after(&usage, snapshot.cores, cost).max(rest);
        if self.last_busy.is_some() {
            return interval;
        }
        interval.max((cost * IDLE_CPU_SHARE_DIVISOR).min(LONGEST_IDLE_INTERVAL))
    }
}
