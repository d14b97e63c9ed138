//! Owner load: as a queue, and as it was seen.

mod source;
mod span;
mod thinning;

use gleaner_collectors::Usage;
pub use source::{LoadRecording, LoadSource, Monitor};
pub use span::Span;

use super::{Moment, Seconds};

/// The owner jobs of one CPU: an M/G/1 queue that pre-empts guests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OwnerLoad {
    /// From 0 to below 1.
    pub utilization: f64,
    pub service: ServiceTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceTime {
    /// Constant when the deviation is zero.
    Gamma { mean: Seconds, deviation: Seconds },
    /// Bounded Pareto; `min` is below `max`.
    Pareto { shape: f64, min: Seconds, max: Seconds },
}

impl OwnerLoad {
    pub const NONE: Self =
        Self { utilization: 0.0, service: ServiceTime::Gamma { mean: Seconds(1.0), deviation: Seconds::ZERO } };
}

/// Owner usage during the interval that ends at `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub end: Moment,
    pub usage: Usage,
}

impl Sample {
    /// A gap this short comes from clocks and rounding.
    const JITTER: Seconds = Seconds(2.0);
    /// Less than this is lost in the precision of a moment.
    const SHORTEST: Seconds = Seconds(1e-3);

    pub fn span(&self) -> Span {
        Span { start: self.end - Seconds(self.usage.seconds), end: self.end }
    }

    /// The same load during another time.
    pub fn over(&self, span: Span) -> Self {
        let (Usage { busy, jobs, job_seconds, job_squares, .. }, seconds) = (self.usage, span.length().0);
        let scale = if self.usage.seconds > 0.0 { seconds / self.usage.seconds } else { 0.0 };
        let [busy, jobs, job_seconds, job_squares] = [busy, jobs, job_seconds, job_squares].map(|sum| sum * scale);
        Self { end: span.end, usage: Usage { seconds, busy, jobs, job_seconds, job_squares } }
    }

    /// Its parts that none of `covered` covers, without slivers. Those are in order of time.
    pub fn outside(&self, covered: &[Span]) -> impl Iterator<Item = Self> + use<'_> {
        let sliver = (self.span().length() * 0.5).clamp(Self::SHORTEST, Self::JITTER);
        self.span().without(covered).into_iter().filter(move |part| part.length() > sliver).map(|part| self.over(part))
    }
}

/// Samples in order of time. Time that no sample covers is unknown, not idle.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(pub Vec<Sample>);

impl History {
    /// The samples known at `now`. Every decision looks at history through this.
    pub fn until(&self, now: Moment) -> &[Sample] {
        &self.0[..self.0.partition_point(|sample| sample.end <= now)]
    }
}
