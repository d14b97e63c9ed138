//! Measured owner load and outages. The older a history's samples are, the more coarsely they are kept.

use gleaner_collectors::Usage;

use super::{Outage, Span};
use crate::{Moment, Seconds};

/// Up to each age, the length that samples are added up to. Anything older is dropped.
const RESOLUTIONS: [(Seconds, Seconds); 3] =
    [(days(2.0), Seconds::MINUTE), (days(42.0), Seconds(300.0)), (History::KEPT, Seconds::HOUR)];

const fn days(count: f64) -> Seconds {
    Seconds(count * Seconds::DAY.0)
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
    /// A time shorter than this is lost in the precision of a `Moment`.
    const SHORTEST: Seconds = Seconds(1e-3);

    pub fn span(&self) -> Span {
        Span { start: self.end - Seconds(self.usage.seconds), end: self.end }
    }

    /// A sample with the same load, during `span`.
    pub fn over(&self, span: Span) -> Self {
        let Usage { busy, jobs, job_seconds, job_squares, withheld, .. } = self.usage;
        let seconds = span.length().0;
        let scale = if self.usage.seconds > 0.0 { seconds / self.usage.seconds } else { 0.0 };
        let [busy, jobs, job_seconds, job_squares, withheld] =
            [busy, jobs, job_seconds, job_squares, withheld].map(|sum| sum * scale);
        Self { end: span.end, usage: Usage { seconds, busy, jobs, job_seconds, job_squares, withheld } }
    }

    /// The sample's parts that lie outside all of `covered`, without slivers. `covered` must be in order of time.
    pub fn outside(&self, covered: &[Span]) -> impl Iterator<Item = Self> + use<'_> {
        let sliver = (self.span().length() * 0.5).clamp(Self::SHORTEST, Self::JITTER);
        self.span().without(covered).into_iter().filter(move |part| part.length() > sliver).map(|part| self.over(part))
    }
}

/// What was seen of a host. Time that no sample and no outage covers is unknown: neither idle nor down.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// In order of time.
    pub samples: Vec<Sample>,
    /// In order of time, and apart from each other. A host that is closed still has samples meanwhile.
    pub outages: Vec<Outage>,
}

impl From<Vec<Sample>> for History {
    fn from(samples: Vec<Sample>) -> Self {
        Self { samples, outages: Vec::new() }
    }
}

impl History {
    /// The samples known at `now`. Every decision looks at history through this.
    pub fn until(&self, now: Moment) -> &[Sample] {
        &self.samples[..self.samples.partition_point(|sample| sample.end <= now)]
    }

    /// The parts of outages that lie within `span`, in order.
    pub fn outages_within(&self, span: Span) -> impl DoubleEndedIterator<Item = Outage> {
        let first = self.outages.partition_point(|outage| outage.span.end <= span.start);
        let later = &self.outages[first..];
        let touched = &later[..later.partition_point(|outage| outage.span.start < span.end)];
        touched.iter().filter_map(move |&outage| Some(Outage { span: outage.span.within(span)?, ..outage }))
    }

    /// The samples' parts that lie in no outage.
    pub fn usable_samples(&self) -> Vec<Sample> {
        let outages = Vec::from_iter(self.outages.iter().map(|outage| outage.span));
        let mut usable = Vec::with_capacity(self.samples.len());
        for sample in &self.samples {
            match self.outages_within(sample.span()).next() {
                Some(_) => usable.extend(sample.outside(&outages)),
                None => usable.push(*sample),
            }
        }
        usable
    }

    /// The time from the first thing that was seen to the last. `None` if the history is empty.
    pub fn extent(&self) -> Option<Span> {
        let samples = [self.samples.first(), self.samples.last()].into_iter().flatten().map(Sample::span);
        let outages = [self.outages.first(), self.outages.last()].into_iter().flatten().map(|outage| outage.span);
        samples.chain(outages).reduce(Span::hull)
    }

    /// How far back load prediction looks.
    pub const RECALLED: Seconds = days(35.0);
    /// How far back samples are stored.
    pub const KEPT: Seconds = days(400.0);

    /// Each period before `newest` with the length that its samples are kept at, the latest period first.
    pub fn resolutions(newest: Moment) -> [(Span, Seconds); 3] {
        let mut start = newest;
        RESOLUTIONS.map(|(age, resolution)| {
            let end = std::mem::replace(&mut start, newest - age);
            (Span { start, end }, resolution)
        })
    }

    /// Joins neighbours that end in the same minute, five minutes or hour, but never across a gap.
    pub fn thinned(samples: impl IntoIterator<Item = Sample>, newest: Moment) -> Self {
        let slot = |sample: &Sample| {
            let (_, resolution) = RESOLUTIONS.iter().find(|(age, _)| newest - sample.end < *age)?;
            Some((*resolution, (sample.end.0 / resolution.0).ceil()))
        };
        let mut thinned: Vec<Sample> = Vec::new();
        for sample in samples.into_iter().filter(|sample| slot(sample).is_some()) {
            match thinned.last_mut() {
                Some(last) if slot(last) == slot(&sample) && sample.span().start - last.end <= Sample::JITTER => {
                    let both = Span { start: last.span().start, end: sample.end };
                    last.usage += sample.usage;
                    *last = last.over(both);
                }
                _ => thinned.push(sample),
            }
        }
        thinned.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(ends: impl IntoIterator<Item = u32>) -> Vec<Sample> {
        let usage = |minute| Usage { seconds: 60.0, busy: f64::from(minute % 2) * 60.0, jobs: 1.0, ..Usage::default() };
        ends.into_iter().map(|minute| Sample { end: Moment(f64::from(minute) * 60.0), usage: usage(minute) }).collect()
    }

    #[test]
    fn years_of_minutes_become_a_bounded_history_with_the_same_sums() {
        let newest = Moment(days(500.0).0);
        let history = History::thinned(minutes(1..=500 * 1440), newest);
        assert_eq!(history.samples.len(), 2 * 1440 + 40 * 288 + 358 * 24);
        let sum = |field: fn(&Usage) -> f64| history.samples.iter().map(|sample| field(&sample.usage)).sum::<f64>();
        assert_eq!(
            [sum(|u| u.seconds), sum(|u| u.busy), sum(|u| u.jobs)],
            [days(400.0).0, days(200.0).0, 400.0 * 1440.0]
        );
        assert_eq!(History::thinned(history.samples.clone(), newest), history);
    }

    #[test]
    fn a_gap_stays_unknown() {
        let history = History::thinned(minutes((1..=20).chain(22..=60)), Moment(days(100.0).0));
        let spans =
            Vec::from_iter(history.samples.iter().map(|sample| (sample.span().start.0 / 60.0, sample.end.0 / 60.0)));
        assert_eq!(spans, [(0.0, 20.0), (21.0, 60.0)]);
    }
}
