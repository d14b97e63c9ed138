//! The load that a host's owners put on it: as a queueing model ([`OwnerLoad`]), and as it was measured ([`History`]).

mod history;
mod outage;
mod source;
mod span;

pub use history::{History, Sample};
pub use outage::{Outage, OutageCause};
pub use source::{LoadRecording, LoadSource, Monitor};
pub use span::Span;

use crate::Seconds;

/// The owner jobs of one CPU: an M/G/1 queue that pre-empts guests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OwnerLoad {
    /// The share of time in which owners run, from 0 to below 1.
    pub utilization: f64,
    pub service: ServiceTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceTime {
    /// Gamma distributed, or constant when the deviation is zero.
    Gamma { mean: Seconds, deviation: Seconds },
    /// Bounded Pareto; `min` is below `max`.
    Pareto { shape: f64, min: Seconds, max: Seconds },
}

impl OwnerLoad {
    pub const NONE: Self =
        Self { utilization: 0.0, service: ServiceTime::Gamma { mean: Seconds(1.0), deviation: Seconds::ZERO } };
}
