//! The time zone by whose clock a host's owners live.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Moment, Seconds, Span};

/// A time zone, which is UTC by default.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone(pub TimeZone);

/// A moment at which clocks are put forward, or with a negative `by`, back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockChange {
    pub at: Moment,
    pub by: Seconds,
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl Zone {
    /// How far the zone's clock is ahead of UTC at that moment.
    pub fn offset(&self, moment: Moment) -> Seconds {
        Seconds(timestamp(moment).map_or(0.0, |stamp| self.0.to_offset(stamp).seconds().into()))
    }

    /// The changes of the clock after the span's start and up to its end, in order.
    pub fn changes(&self, span: Span) -> impl Iterator<Item = ClockChange> {
        let transitions = timestamp(span.start).into_iter().flat_map(|start| self.0.following(start));
        let moments = transitions.map(|transition| Moment(transition.timestamp().as_second() as f64));
        moments
            .take_while(move |&at| at <= span.end)
            .map(|at| ClockChange { at, by: self.offset(at) - self.offset(at - Seconds(1.0)) })
            .filter(|change| change.by != Seconds::ZERO)
    }
}

/// `None` beyond the calendar's range.
fn timestamp(moment: Moment) -> Option<Timestamp> {
    Timestamp::from_second(moment.0.floor() as i64).ok()
}
