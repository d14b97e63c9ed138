//! The distribution of a finishing time, as a table.

use gleaner_model::{Probability, Seconds};

/// The table ends where this share of the chance of any delay is left, or inversion turns to noise.
const TAIL: f64 = 1e-7;
const NOISE: f64 = 1e-10;
/// Pieces are split until a straight line is this close, times the root of the chance still left.
const TOLERANCE: f64 = 4e-4;
const MOST_SPLITS: u32 = 18;

/// A distribution function: rising times, each with the chance of having finished by then. It is linear between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Distribution {
    points: Vec<(f64, f64)>,
    mean: Seconds,
    deviation: Seconds,
}

impl Distribution {
    pub fn certain(time: Seconds) -> Self {
        Self::of_points(vec![(time.0, 1.0)])
    }

    pub fn of_samples(mut samples: Vec<Seconds>) -> Self {
        samples.sort();
        let last = samples.len().saturating_sub(1).max(1) as f64;
        let points = samples.iter().enumerate().map(|(rank, time)| (time.0, rank as f64 / last));
        Self::of_points(points.chain([(samples.last().map_or(0.0, |time| time.0), 1.0)]).collect())
    }

    /// Tabulates a survival function that is 1 before `earliest` and changes over about `scale`.
    pub(super) fn of_survival(earliest: Seconds, scale: Seconds, survival: impl Fn(Seconds) -> f64) -> Self {
        let point = |time: f64| (time, survival(Seconds(time)));
        let mut left = point(earliest.0);
        let mut done = vec![left];
        let mut width = (scale.0 / 4.0).max(earliest.0 * 1e-12);
        let delayed = left.1;
        let tail = (left.1 * TAIL).max(NOISE);
        for _ in 0..200 {
            if left.1 < tail {
                break;
            }
            let mut pending = vec![(point(left.0 + width), 0)];
            while let Some((right, splits)) = pending.pop() {
                let middle = point((left.0 + right.0) / 2.0);
                let error = (middle.1 - (left.1 + right.1) / 2.0).abs();
                if error > TOLERANCE * (left.1 * delayed).sqrt() + tail / 10.0 && splits < MOST_SPLITS {
                    pending.extend([(right, splits + 1), (middle, splits + 1)]);
                } else {
                    done.extend([middle, right]);
                    left = right;
                }
            }
            width *= 1.3;
        }
        // Inversion leaves ripples, and a table must never fall.
        let rising = done.into_iter().scan(0.0, |highest: &mut f64, (time, survival)| {
            *highest = highest.max(1.0 - survival);
            Some((time, *highest))
        });
        Self::of_points(rising.chain([(left.0, 1.0)]).collect())
    }

    fn of_points(points: Vec<(f64, f64)>) -> Self {
        // Moments about the first time, so that a narrow peak far from zero loses no digits.
        let origin = points[0].0;
        let mut first = 0.0;
        let mut second = 0.0;
        for pair in points.windows(2) {
            let from = pair[0].0 - origin;
            let to = pair[1].0 - origin;
            let chance = pair[1].1 - pair[0].1;
            first += chance * (from + to) / 2.0;
            second += chance * (from * from + from * to + to * to) / 3.0;
        }
        Self { points, mean: Seconds(origin + first), deviation: Seconds((second - first * first).max(0.0).sqrt()) }
    }

    /// Replaces the table's moments, for when they are known in closed form.
    pub(super) fn with_moments(self, mean: Seconds, deviation: Seconds) -> Self {
        Self { mean, deviation, ..self }
    }

    /// The distribution with each time changed by `stretch`, which must never fall.
    pub fn stretched(&self, stretch: impl Fn(Seconds) -> Seconds) -> Self {
        Self::of_points(self.points.iter().map(|&(time, chance)| (stretch(Seconds(time)).0, chance)).collect())
    }

    /// The distribution of the later of two independent times.
    pub fn later_of(&self, other: &Self) -> Self {
        let earliest = self.points[0].0.max(other.points[0].0);
        let times = self.points.iter().chain(&other.points).map(|&(time, _)| Seconds(time));
        let mut times = Vec::from_iter(times.filter(|time| time.0 >= earliest));
        times.sort();
        let point = |time: Seconds| (time.0, self.chance_by(time).value() * other.chance_by(time).value());
        Self::of_points([(earliest, 0.0)].into_iter().chain(times.into_iter().map(point)).collect())
    }

    pub fn mean(&self) -> Seconds {
        self.mean
    }

    pub fn deviation(&self) -> Seconds {
        self.deviation
    }

    pub fn quantile(&self, level: Probability) -> Seconds {
        let next = self.points.partition_point(|&(_, chance)| chance < level.value());
        Seconds(self.between(next, level.value(), |(time, chance)| (chance, time)))
    }

    pub fn chance_by(&self, time: Seconds) -> Probability {
        let next = self.points.partition_point(|&(point, _)| point <= time.0);
        Probability::new(if next == 0 { 0.0 } else { self.between(next, time.0, |point| point) })
    }

    /// Interpolates at `x` on the piece that ends at point `next`, with points seen as `(x, y)`.
    fn between(&self, next: usize, x: f64, view: fn((f64, f64)) -> (f64, f64)) -> f64 {
        let from = view(self.points[next.saturating_sub(1)]);
        let to = view(self.points[next.min(self.points.len() - 1)]);
        if to.0 > from.0 { from.1 + (to.1 - from.1) * (x - from.0) / (to.0 - from.0) } else { to.1 }
    }
}
