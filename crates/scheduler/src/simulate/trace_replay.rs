//! A host whose load and outages are played back from its trace.

use std::cell::OnceCell;
use std::ops::Range;

use gleaner_model::{History, Host, Moment, Outage, OutageCause, Sample, Seconds, Span};
use gleaner_predict::{
    CapacityEstimate, CapacityEstimator, CoreSharing, LoadPath, OutageKind, Presence, latest, open_time,
};

/// Rows that are no further apart follow each other.
const ROUNDING: Seconds = Seconds(1e-3);

#[derive(Clone)]
pub struct TraceReplay<'a> {
    host: &'a Host,
    trace: &'a History,
    /// What the virtual clock's zero is in the trace.
    start: Moment,
    estimator: CapacityEstimator,
    crowding: CoreSharing,
    /// The load as one guest feels it, two guests do, and so on.
    paths: Vec<OnceCell<LoadPath>>,
}

impl<'a> TraceReplay<'a> {
    /// `None` unless the host has a trace that goes on after `start`.
    pub fn of(host: &'a Host, estimator: CapacityEstimator, start: Moment) -> Option<Self> {
        let trace = host.trace.as_ref().filter(|trace| trace.extent().is_some_and(|extent| extent.end > start))?;
        let (slots, crowding) = estimator.core_sharing(host, None);
        Some(Self { host, trace, start, estimator, crowding, paths: vec![OnceCell::new(); slots as usize] })
    }

    /// Where the trace says nothing, the load is the mean of the day before.
    pub(super) fn path(&self, guests: u32) -> &LoadPath {
        let guests = guests.clamp(1, self.paths.len() as u32);
        self.paths[guests as usize - 1].get_or_init(|| {
            let (crowding, samples) = (CoreSharing { guests, ..self.crowding }, &self.trace.samples);
            let usual = |seen: usize| {
                crowding.felt_over(latest(&samples[..seen.max(1).min(samples.len())], Seconds::DAY)).unwrap_or(0.0)
            };
            let (mut steps, mut covered) = (Vec::new(), Seconds::ZERO);
            for (index, sample) in samples.iter().enumerate().skip(self.trace.until(self.start).len()) {
                steps.extend(self.gap_before(sample, covered).map(|end| (end, usual(index))));
                covered = sample.end - self.start;
                steps.push((covered, crowding.felt(sample.usage.utilization())));
            }
            let hours = self.host.hours.as_ref().and_then(|hours| open_time(hours, self.start));
            LoadPath::new(steps, usual(samples.len()), None).within(hours.map(Into::into))
        })
    }

    /// Where a sample begins, if that is well after `covered`.
    fn gap_before(&self, sample: &Sample, covered: Seconds) -> Option<Seconds> {
        Some(sample.end - self.start - Seconds(sample.usage.seconds)).filter(|&begins| begins > covered + ROUNDING)
    }

    /// The first time at which the trace says nothing.
    pub(super) fn covers_until(&self) -> Seconds {
        let samples = self.trace.samples.iter().map(Sample::span);
        let mut rows = Vec::from_iter(samples.chain(self.trace.outages.iter().map(|outage| outage.span)));
        rows.sort_by(|one, other| one.start.0.total_cmp(&other.start.0));
        let stretches = Span::joined(rows, ROUNDING);
        let first = stretches.iter().find(|stretch| stretch.end > self.start && stretch.start <= self.start + ROUNDING);
        first.map_or(Seconds::ZERO, |first| first.end - self.start)
    }

    /// The first outage that ends after `now`.
    pub(super) fn next_outage(&self, now: Seconds) -> Option<Range<Seconds>> {
        let Span { start, end } = self.outage_after(now)?.span;
        Some(start - self.start..end - self.start)
    }

    /// The kind of that outage. A trace cannot show a crash, so its host is taken to be shut down in order.
    pub(super) fn next_outage_kind(&self, now: Seconds) -> Option<OutageKind> {
        let is_closure = self.outage_after(now)?.cause == OutageCause::Closed;
        Some(if is_closure { OutageKind::Closure } else { OutageKind::Shutdown })
    }

    fn outage_after(&self, now: Seconds) -> Option<&Outage> {
        let outages = &self.trace.outages;
        outages.get(outages.partition_point(|it| it.span.end - self.start <= now))
    }

    /// When the first row after `now` ends.
    pub(super) fn next_row(&self, now: Seconds) -> Option<Seconds> {
        let seen = self.trace.samples.partition_point(|sample| sample.end - self.start <= now);
        self.trace.samples.get(seen).map(|sample| sample.end - self.start)
    }

    /// What the rows up to the one that ends at `now` say of the host.
    pub(super) fn estimate(&mut self, now: Seconds, presence: Presence) -> CapacityEstimate {
        let seen = &self.trace.samples[..self.trace.samples.partition_point(|sample| sample.end - self.start <= now)];
        let moment = seen.last().map_or(self.start, |last| last.end);
        // What is expected of a host that goes off depends on the time of day, even while it has no rows.
        let moment = if self.trace.outages.is_empty() { moment } else { Moment(moment.0.max((self.start + now).0)) };
        let present = self.crowding.felt_over(&seen[seen.len().saturating_sub(1)..]);
        let mut estimate = self.estimator.estimate_as(self.host, None, Some(presence), moment);
        estimate.capacity.present = present;
        estimate
    }
}
