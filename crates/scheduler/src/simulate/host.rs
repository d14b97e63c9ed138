//! One virtual host: its true load, and what the engine is told of it.

use std::ops::Range;

use gleaner_model::Seconds;
use gleaner_predict::{Capacity, LoadForecast, LoadPath, OutageKind, Presence, Random};
use rand::SeedableRng;

use super::cpu_path::CpuPath;
use super::trace_replay::TraceReplay;

/// The engine is told a host's load over this much of the past.
const RECENT: Seconds = Seconds::MINUTE;
/// A drawn host's outlook is renewed this long after the host should have gone off, and at least every `OUTLOOK_LASTS`.
const OVERDUE: Seconds = Seconds(1800.0);
const OUTLOOK_LASTS: Seconds = Seconds(6.0 * 3600.0);
/// Its expected hours are slow to work out, so they are kept for this long.
const HOURS_LAST: Seconds = Seconds(2.0 * 3600.0);

pub(super) struct VirtualHost<'a> {
    /// The capacity that the engine was last told.
    pub(super) capacity: Capacity,
    /// The load forecast from what the host's trace has said since the start, if it has one.
    pub(super) forecast: Option<LoadForecast>,
    /// Whether the host is off, or has failed, or both.
    pub(super) is_down: bool,
    /// Whether the host is in an outage of its trace or its drawn path.
    pub(super) is_off: bool,
    /// Whether the host is in one of the world's [`Failures`](super::Failures).
    pub(super) has_failed: bool,
    /// When the expected hours in `capacity` were worked out, if that was done during the simulation.
    hours_made: Option<Seconds>,
    /// The CPUs that guests are using.
    pub(super) guests: u32,
    pub(super) load: Load<'a>,
}

pub(super) enum Load<'a> {
    /// The host's mean load, and what is drawn from it for each slot if owners' jobs make it vary.
    Drawn(LoadPath, Vec<CpuPath>),
    Recorded(Box<TraceReplay<'a>>),
}

impl<'a> VirtualHost<'a> {
    /// The owners' jobs are drawn in pieces of `grain` idle seconds.
    pub(super) fn drawn(capacity: Capacity, path: LoadPath, grain: Seconds, seeds: &mut Random) -> Self {
        let paths = (0..capacity.slots)
            .filter(|_| path.has_jobs())
            .map(|_| CpuPath::new(grain, Random::from_rng(seeds)))
            .collect();
        Self::new(capacity, Load::Drawn(path, paths))
    }

    pub(super) fn recorded(capacity: Capacity, recording: TraceReplay<'a>) -> Self {
        Self::new(capacity, Load::Recorded(Box::new(recording)))
    }

    fn new(capacity: Capacity, load: Load<'a>) -> Self {
        Self {
            capacity,
            forecast: None,
            is_down: false,
            is_off: false,
            has_failed: false,
            hours_made: None,
            guests: 0,
            load,
        }
    }

    pub(super) fn has_trace(&self) -> bool {
        matches!(self.load, Load::Recorded(_))
    }

    /// The first outage that ends after `now`.
    pub(super) fn next_outage(&self, now: Seconds) -> Option<Range<Seconds>> {
        match &self.load {
            Load::Recorded(recording) => recording.next_outage(now),
            Load::Drawn(path, _) => path.outages()?.next(now).cloned(),
        }
    }

    /// How a host that is down has gone off.
    pub(super) fn outage_kind(&self, now: Seconds) -> OutageKind {
        let kind = match &self.load {
            Load::Recorded(recording) => recording.next_outage_kind(now),
            Load::Drawn(path, _) => path.outages().and_then(|outages| outages.next_kind(now)),
        };
        kind.filter(|_| !self.has_failed).unwrap_or(OutageKind::Crash)
    }

    /// Gives a drawn host the expected hours that it would have now, if it were up. Returns false if it has none.
    pub(super) fn renew_hours(&mut self, now: Seconds) -> bool {
        self.hours_made = None;
        self.renew_outlook(now).is_some()
    }

    /// Whether the host is off, and its capacity says when it should be back.
    pub(super) fn is_expected_back(&self) -> bool {
        self.is_off && !self.has_failed && self.capacity.outlook().is_some()
    }

    /// Gives a drawn host that is up the outlook that it would have now. Returns when that is next worth doing: soon
    /// after the host is expected to go off, as it may stay on. `None` if there is nothing more to expect.
    pub(super) fn renew_outlook(&mut self, now: Seconds) -> Option<Seconds> {
        let Load::Drawn(path, _) = &self.load else { return None };
        let outages = path.outages()?;
        if self.hours_made.is_some_and(|made| now - made < HOURS_LAST) {
            self.capacity = outages.outlook_at(now, self.capacity);
        } else {
            self.capacity = outages.capacity_at(now, self.capacity);
            self.hours_made = Some(now);
        }
        let safe_time = self.capacity.outlook()?.safe_time(Seconds::ZERO);
        Some(now + (safe_time + OVERDUE).min(OUTLOOK_LASTS))
    }

    /// A slot's path, good for `idle` seconds of work from `start`.
    fn path(&mut self, slot: u32, start: Seconds, idle: Seconds) -> &LoadPath {
        match &mut self.load {
            Load::Recorded(recording) => recording.path(self.guests),
            Load::Drawn(mean, paths) => match paths.get_mut(slot as usize) {
                Some(path) => {
                    path.cover(mean, start, idle);
                    &path.drawn
                }
                None => mean,
            },
        }
    }

    /// When a guest that begins at `start` has had `idle` seconds of the slot. The past is forgotten.
    pub(super) fn end(&mut self, slot: u32, start: Seconds, idle: Seconds) -> Seconds {
        if let Load::Drawn(_, paths) = &mut self.load
            && let Some(path) = paths.get_mut(slot as usize)
        {
            path.drawn.forget_before(start - RECENT);
        }
        self.path(slot, start, idle).end(start, idle)
    }

    pub(super) fn spare(&mut self, slot: u32, from: Seconds, until: Seconds) -> Seconds {
        let path = self.path(slot, until, Seconds::ZERO);
        path.spare_by(until) - path.spare_by(from)
    }

    /// Whether a guest's pace depends on how many others there are.
    pub(super) fn is_crowdable(&self) -> bool {
        self.has_trace() && self.capacity.slots > 1
    }

    /// While a trace goes on, all that is known of its host comes with its rows.
    pub(super) fn next_row(&self, now: Seconds) -> Option<Seconds> {
        if let Load::Recorded(recording) = &self.load { recording.next_row(now) } else { None }
    }

    /// Brings `capacity` up to date.
    pub(super) fn observe(&mut self, now: Seconds) {
        if let Load::Recorded(recording) = &mut self.load {
            let estimate = recording.estimate(now, if self.is_off { Presence::Down } else { Presence::Up });
            self.capacity = estimate.capacity;
            self.forecast = Some(estimate.load_forecast);
        } else if now > Seconds::ZERO {
            self.renew_outlook(now);
            let (from, slots) = ((now - RECENT).max(Seconds::ZERO), self.capacity.slots);
            let spare: Seconds = (0..slots).map(|slot| self.spare(slot, from, now)).sum();
            let present = (1.0 - spare / ((now - from) * f64::from(slots))).clamp(0.0, 1.0);
            let (trend, usual) = (self.capacity.trend, self.capacity.queue.utilization());
            let trend = trend.map(|trend| match self.path(0, now, Seconds::ZERO).hours() {
                Some(hours) => trend.after_observing_within(hours, from..now, present),
                None => trend.after_observing(present, usual),
            });
            self.capacity = Capacity { present: Some(present), trend, ..self.capacity };
        }
    }
}
