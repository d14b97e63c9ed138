//! Load over equal steps of time.

use gleaner_model::{Moment, Seconds, Span};

#[derive(Clone)]
pub(crate) struct Series {
    pub(crate) start: Moment,
    pub(crate) step: Seconds,
    sums: Vec<StepSum>,
}

/// What has been added for one step.
#[derive(Clone, Copy, Default)]
struct StepSum {
    seconds: f64,
    /// The same seconds, each times its load.
    load_seconds: f64,
}

impl Series {
    /// An empty series over `span`. Steps begin at multiples of their length, so that they stay put as time passes. The
    /// last one holds `now`.
    pub(crate) fn until(now: Moment, span: Seconds, points: u32) -> Self {
        let step = span.0 / f64::from(points);
        let start = Moment(((now.0 / step).floor() + 1.0) * step - span.0);
        Self { start, step: Seconds(step), sums: vec![StepSum::default(); points as usize] }
    }

    pub(crate) fn add(&mut self, span: Span, load: f64) {
        let [from, to] = [span.start, span.end].map(|moment| (moment - self.start) / self.step);
        for (index, sum) in self.sums.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            let covered = (to.min(index as f64 + 1.0) - from.max(index as f64)).max(0.0) * self.step.0;
            sum.seconds += covered;
            sum.load_seconds += covered * load;
        }
    }

    /// Each step's mean, for loads whose spans do not overlap. Time that none covers is unknown.
    pub(crate) fn means(&self) -> Vec<Option<f32>> {
        self.sums.iter().map(|sum| (sum.seconds > 0.0).then(|| share(sum.load_seconds / sum.seconds))).collect()
    }

    /// Each step's total, for loads that add up, as a share of `whole`. Time that none covers is idle.
    pub(crate) fn totals(&self, now: Moment, whole: f64) -> Vec<f32> {
        self.sums
            .iter()
            .enumerate()
            .map(|(index, sum)| share(sum.load_seconds / self.passed(index, now) / whole))
            .collect()
    }

    /// The share of each step that is covered, for spans that do not overlap.
    pub(crate) fn coverage(&self, now: Moment) -> Vec<f32> {
        self.sums.iter().enumerate().map(|(index, sum)| share(sum.seconds / self.passed(index, now))).collect()
    }

    /// The seconds of a step that lie before `now`.
    fn passed(&self, index: usize, now: Moment) -> f64 {
        ((now - self.start).0 - index as f64 * self.step.0).min(self.step.0).max(1e-3)
    }
}

/// The value between 0 and 1, to three places.
fn share(value: f64) -> f32 {
    (value.clamp(0.0, 1.0) * 1e3).round() as f32 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_shared_among_the_steps_that_it_covers() {
        let mut series = Series::until(Moment(135.0), Seconds(40.0), 4);
        for (start, end, load) in [(50.0, 105.0, 0.5), (105.0, 110.0, 1.0), (125.0, 135.0, 0.5), (10.0, 20.0, 1.0)] {
            series.add(Span { start: Moment(start), end: Moment(end) }, load);
        }
        assert_eq!(series.means(), [Some(0.75), None, Some(0.5), Some(0.5)]);
        assert_eq!(series.totals(Moment(135.0), 2.0), [0.375, 0.0, 0.125, 0.25]);
        assert_eq!(series.coverage(Moment(135.0)), [1.0, 0.0, 0.5, 1.0]);
    }
}
