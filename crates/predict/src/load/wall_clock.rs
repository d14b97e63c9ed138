//! Owners live by the clock on the wall, which jumps when summer time begins and ends.
//!
//! Predictors know nothing of that. They get history as if the clock had always been set as it is now, and their
//! futures are moved by the next change.

use std::borrow::Cow;

use gleaner_model::{History, Moment, Sample, Seconds, Span, Zone};

/// A change of the clock that is further off is left out.
const FURTHEST_CHANGE: Seconds = Seconds(60.0 * Seconds::DAY.0);

/// A host's wall clock from now on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WallClock {
    /// What the clock shows now, in seconds since 1970 began in its zone.
    now: f64,
    /// The time until the clock is next changed, and by how much it is put forward then.
    change: Option<(Seconds, Seconds)>,
}

impl WallClock {
    pub(crate) fn new(zone: &Zone, now: Moment) -> Self {
        let change = zone.changes(Span { start: now, end: now + FURTHEST_CHANGE }).next();
        Self { now: (now + zone.offset(now)).0, change: change.map(|change| (change.at - now, change.by)) }
    }

    pub(super) fn will_change(&self) -> bool {
        self.change.is_some()
    }

    /// What the clock shows after that time.
    pub(crate) fn reading(&self, time: Seconds) -> f64 {
        self.now + time.0 + self.change.filter(|&(after, _)| time >= after).map_or(0.0, |(_, by)| by.0)
    }

    /// The time until the clock first shows that reading, or jumps past it.
    pub(crate) fn time_until(&self, reading: f64) -> Seconds {
        self.time_to_advance(Seconds(reading - self.now))
    }

    /// The time until the clock is so much further on.
    pub(super) fn time_to_advance(&self, advance: Seconds) -> Seconds {
        match self.change {
            Some((after, by)) if advance > after => (advance - by).max(after),
            _ => advance,
        }
    }
}

/// The samples at the moments that would have had their times of day, had the clock always been set as it is at `now`.
/// The hour that came twice in autumn is kept once.
pub(super) fn as_the_clock_is_now<'a>(samples: &'a [Sample], zone: &Zone, now: Moment) -> Cow<'a, [Sample]> {
    let Some(last) = samples.last() else { return samples.into() };
    let recalled = &samples[samples.partition_point(|sample| sample.end <= last.end - History::RECALLED)..];
    let first = recalled.first().map_or(last.end, |first| first.end);
    let mut changes = zone.changes(Span { start: first - Seconds(1.0), end: now }).peekable();
    if changes.peek().is_none() {
        return samples.into();
    }
    let mut shift = zone.offset(first - Seconds(1.0)) - zone.offset(now);
    let mut shifted: Vec<Sample> = Vec::with_capacity(recalled.len());
    for sample in recalled {
        while let Some(change) = changes.next_if(|change| change.at < sample.end) {
            shift += change.by;
        }
        let end = sample.end + shift;
        while shifted.pop_if(|earlier| earlier.end >= end).is_some() {}
        if end <= now {
            shifted.push(Sample { end, ..*sample });
        }
    }
    shifted.into()
}
