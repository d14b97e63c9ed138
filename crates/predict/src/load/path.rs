//! One way that a host's load runs over time: as a trace recorded it, or as a prediction draws it.

use std::sync::Arc;

use gleaner_model::Seconds;

use super::WallClock;
use crate::{DrawnOutages, OwnerQueue, Random};

/// A guest on a saturated host still gets a sliver, and the formulas need utilization below 1.
pub const MAX_UTILIZATION: f64 = 0.98;

/// The owners' share of a guest's CPU, as a step function. Times count from the start of the path.
#[derive(Clone, Debug)]
pub struct LoadPath {
    /// Each step's end, and the spare seconds up to then. The first knot is where the path begins.
    knots: Vec<(f64, f64)>,
    /// The load after the last step, for ever.
    beyond: f64,
    /// The jobs that make up the load, where they make it vary within a step.
    jobs: Option<OwnerQueue>,
    /// When the host is open, as a path whose spare seconds are the open ones. The knots' times count only those.
    hours: Option<Arc<LoadPath>>,
    /// The times outside `hours` in which the host is off, and so loses its guests.
    outages: Option<DrawnOutages>,
}

impl LoadPath {
    /// A path of `steps`, each given as its end and its load from 0 to 1. The ends must rise.
    pub fn new(steps: impl IntoIterator<Item = (Seconds, f64)>, beyond: f64, jobs: Option<OwnerQueue>) -> Self {
        let knots = steps.into_iter().scan((0.0, 0.0), |(time, spare), (end, load)| {
            *spare += (end.0 - *time) * (1.0 - load);
            *time = end.0;
            Some((*time, *spare))
        });
        Self {
            knots: [(0.0, 0.0)].into_iter().chain(knots).collect(),
            beyond: beyond.min(MAX_UTILIZATION),
            jobs,
            hours: None,
            outages: None,
        }
    }

    /// The path of a stationary queue.
    pub fn steady(queue: OwnerQueue) -> Self {
        Self { knots: vec![(0.0, 0.0)], beyond: queue.utilization(), jobs: Some(queue), hours: None, outages: None }
    }

    /// The same load on a host that does no work outside those hours.
    pub fn within(mut self, hours: Option<Arc<Self>>) -> Self {
        let Some(open) = &hours else { return self };
        self.knots = self.knots_within(open);
        self.hours = hours;
        self
    }

    /// The same load on a host that also has those outages.
    pub(crate) fn interrupted(mut self, outages: DrawnOutages) -> Self {
        let mut open = outages.uptime().within(self.hours.take());
        // The knots of both paths count only the time within the earlier hours.
        let earlier_hours = open.hours.take();
        self.knots = self.knots_within(&open);
        Self { hours: Some(Self { hours: earlier_hours, ..open }.into()), outages: Some(outages), ..self }
    }

    /// The path of a load that keeps to that clock, given the path if the clock were never changed.
    pub(super) fn by_the_clock(self, clock: Option<WallClock>) -> Self {
        let Some(clock) = clock else { return self };
        Self { knots: self.knots_at(|end| clock.time_to_advance(end)), ..self }
    }

    /// The knots, with only the time counted in which a host is `open`.
    fn knots_within(&self, open: &Self) -> Vec<(f64, f64)> {
        self.knots_at(|end| open.spare_by(end))
    }

    /// The knots of the same loads, with each step's end moved. A step that is left with no time is dropped.
    fn knots_at(&self, moved: impl Fn(Seconds) -> Seconds) -> Vec<(f64, f64)> {
        let mut knots = vec![(0.0, 0.0)];
        for next in 1..self.knots.len() {
            let end = moved(Seconds(self.knots[next].0)).0;
            let (from, spare) = knots[knots.len() - 1];
            if end > from {
                knots.push((end, spare + (end - from) * self.share_before(next)));
            }
        }
        knots
    }

    pub fn outages(&self) -> Option<&DrawnOutages> {
        self.outages.as_ref()
    }

    pub fn hours(&self) -> Option<&Arc<Self>> {
        self.hours.as_ref()
    }

    /// For how long the host has been open by `time`.
    pub fn open_by(&self, time: Seconds) -> Seconds {
        self.hours.as_ref().map_or(time, |hours| hours.spare_by(time))
    }

    fn when_open_for(&self, open: Seconds) -> Seconds {
        self.hours.as_ref().map_or(open, |hours| hours.end(Seconds::ZERO, open))
    }

    /// The ends of the steps after `time`.
    pub(crate) fn step_ends_after(&self, time: Seconds) -> impl Iterator<Item = Seconds> {
        self.knots.iter().map(|&(end, _)| Seconds(end)).filter(move |&end| end > time)
    }

    /// The spare share after the last step.
    pub(crate) fn usual_share(&self) -> f64 {
        1.0 - self.beyond
    }

    /// Adds a step of that much open time, in which owners leave `spare` seconds.
    pub fn push(&mut self, length: Seconds, spare: Seconds) {
        let (end, before) = self.knots[self.knots.len() - 1];
        if end + length.0 > end {
            self.knots.push((end + length.0, before + spare.0));
        }
    }

    /// Frees the steps before `time`. The path must not be asked about earlier times again.
    pub fn forget_before(&mut self, time: Seconds) {
        let time = self.open_by(time);
        let past = self.knots.partition_point(|&(end, _)| end <= time.0).saturating_sub(1);
        if 2 * past > self.knots.len() {
            self.knots.drain(..past);
        }
    }

    /// The same path, with times counted from `delay`.
    pub fn after(mut self, delay: Seconds) -> Self {
        if delay > Seconds::ZERO {
            let before = self.spare_by(delay).0;
            let open = self.open_by(delay);
            self.hours = self.hours.map(|hours| Arc::unwrap_or_clone(hours).after(delay).into());
            self.outages = self.outages.map(|outages| outages.after(delay));
            let later =
                self.knots.iter().filter(|(end, _)| *end > open.0).map(|(end, spare)| (end - open.0, spare - before));
            self.knots = [(0.0, 0.0)].into_iter().chain(later).collect();
        }
        self
    }

    /// When the last step ends.
    pub fn extent(&self) -> Seconds {
        self.when_open_for(Seconds(self.knots[self.knots.len() - 1].0))
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs.is_some_and(|jobs| jobs.utilization() > 0.0)
    }

    /// The seconds of a CPU that owners leave up to `time`, on average over their jobs.
    pub fn spare_by(&self, time: Seconds) -> Seconds {
        let time = self.open_by(time);
        let next = self.knots.partition_point(|&(end, _)| end <= time.0).max(1);
        Seconds(self.knots[next - 1].1 + (time.0 - self.knots[next - 1].0) * self.share_before(next))
    }

    /// When a guest that begins at `start` has had `idle` seconds of a CPU, on average over the jobs.
    pub fn end(&self, start: Seconds, idle: Seconds) -> Seconds {
        let goal = (self.spare_by(start) + idle).0;
        let next = self.knots.partition_point(|&(_, spare)| spare < goal);
        let Some(&(from, spare)) = next.checked_sub(1).map(|last| &self.knots[last]) else { return start };
        self.when_open_for(Seconds(from + (goal - spare) / self.share_before(next))).max(start)
    }

    /// Like `end`, but with the owners' jobs drawn: an M/G/1 queue at the mean load of that stretch.
    pub fn draw_end(&self, start: Seconds, idle: Seconds, random: &mut Random) -> Seconds {
        let end = self.end(start, idle);
        let load = 1.0 - idle / (self.open_by(end) - self.open_by(start));
        match self.jobs.filter(|_| load > 1e-12) {
            Some(jobs) => self.when_open_for(self.open_by(start) + jobs.at_utilization(load).draw(idle, random)),
            None => end,
        }
    }

    /// Draws the jobs' work that a guest finds ahead of it at `time`, long after the start.
    pub fn draw_backlog(&self, time: Seconds, random: &mut Random) -> Seconds {
        let time = self.open_by(time);
        let load = 1.0 - self.share_before(self.knots.partition_point(|&(end, _)| end <= time.0).max(1));
        self.jobs
            .filter(|_| load > 0.0)
            .map_or(Seconds::ZERO, |jobs| jobs.at_utilization(load).draw_backlog(random).min(time))
    }

    /// The spare share in the step that ends at that knot.
    fn share_before(&self, knot: usize) -> f64 {
        let (from, spare) = self.knots[knot - 1];
        self.knots.get(knot).map_or(1.0 - self.beyond, |(end, later)| (later - spare) / (end - from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_waits_out_a_saturated_step_and_goes_on_past_the_last() {
        let path = LoadPath::new([(Seconds(10.0), 0.5), (Seconds(20.0), 1.0), (Seconds(30.0), 0.0)], 0.75, None);
        let ends =
            [(0.0, 5.0), (4.0, 4.0), (12.0, 0.0), (25.0, 6.0)].map(|(at, idle)| path.end(Seconds(at), Seconds(idle)).0);
        assert_eq!(ends, [10.0, 21.0, 12.0, 34.0]);
        assert_eq!(path.spare_by(Seconds(34.0)), Seconds(16.0));
    }
}
