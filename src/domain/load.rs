//! Owner load: as a queue, and as it was seen.

use gleaner_collectors::Usage;

use super::{Moment, Seconds};

/// The owner jobs of one CPU: an M/G/1 queue that pre-empts guests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Owners {
    /// From 0 to below 1.
    pub(crate) utilization: f64,
    pub(crate) service: ServiceTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ServiceTime {
    /// Constant when the deviation is zero.
    Gamma { mean: Seconds, deviation: Seconds },
    /// Bounded Pareto; `min` is below `max`.
    Pareto { shape: f64, min: Seconds, max: Seconds },
}

impl Owners {
    pub(crate) const NONE: Self =
        Self { utilization: 0.0, service: ServiceTime::Gamma { mean: Seconds(1.0), deviation: Seconds::ZERO } };
}

/// Owner usage during the interval that ends at `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sample {
    pub(crate) end: Moment,
    pub(crate) usage: Usage,
}

/// Samples in order of time. Time that no sample covers is unknown, not idle.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History(pub(crate) Vec<Sample>);

impl History {
    /// The samples known at `now`. Every decision looks at history through this.
    pub(crate) fn until(&self, now: Moment) -> &[Sample] {
        &self.0[..self.0.partition_point(|sample| sample.end <= now)]
    }
}
