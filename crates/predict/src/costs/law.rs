//! The distribution of one task's cost: lognormal modes, cut off at a limit.

use super::sampler::{MODES, Mode};
use crate::Lognormal;

/// A task that has outrun all that was believed is taken to need this share of its overrun again.
const OVERDUE_SHARE: f64 = 0.4;
/// A limit that is this many deviations above a mode makes no difference to it.
const OUT_OF_REACH: f64 = 5.0;

/// Quantiles are found to within this share.
const PRECISION: f64 = 0.01;

/// The distribution of a task's work or time.
#[derive(Clone, Copy, Debug)]
pub(super) struct CostLaw {
    /// The modes of the logarithm.
    modes: [Mode; MODES],
    /// No cost is greater.
    limit: f64,
}

impl CostLaw {
    pub(super) fn new(modes: [Mode; MODES], limit: f64) -> Self {
        Self { modes, limit }
    }

    pub(super) fn lognormal(Lognormal { mean, spread }: Lognormal) -> Self {
        let mut modes = [Mode::default(); MODES];
        modes[0] = Mode { share: 1.0, centre: mean.ln() - spread * spread / 2.0, deviation: spread };
        Self { modes, limit: f64::INFINITY }
    }

    /// The law with every cost multiplied by `factor`.
    pub(super) fn times(self, factor: f64) -> Self {
        let modes = self.modes.map(|mode| Mode { centre: mode.centre + factor.ln(), ..mode });
        Self { modes, limit: self.limit * factor }
    }

    pub(super) fn at_most(self, limit: f64) -> Self {
        Self { limit: self.limit.min(limit), ..self }
    }

    /// Each mode that has any tasks, with its share.
    fn lognormals(&self) -> impl Iterator<Item = (f64, Lognormal)> {
        self.modes.iter().filter(|mode| mode.share > 0.0).map(|&Mode { share, centre, deviation }| {
            (share, Lognormal { mean: (centre + deviation * deviation / 2.0).exp(), spread: deviation })
        })
    }

    pub(super) fn mean(&self) -> f64 {
        self.moment(1.0)
    }

    /// The mean of the cost to that power.
    fn moment(&self, power: f64) -> f64 {
        let log_limit = self.limit.ln();
        let of_mode = |&Mode { share, centre, deviation }: &Mode| {
            let unlimited = (power * centre + (power * deviation).powi(2) / 2.0).exp();
            if log_limit >= centre + deviation * (power * deviation + OUT_OF_REACH) {
                return share * unlimited;
            }
            let raised = Lognormal { mean: unlimited, spread: power * deviation };
            share * raised.mean_up_to(self.limit.powf(power))
        };
        self.modes.iter().filter(|mode| mode.share > 0.0).map(of_mode).sum()
    }

    /// The variance over the square of the mean.
    pub(super) fn relative_variance(&self) -> f64 {
        (self.moment(2.0) / self.mean().powi(2) - 1.0).max(0.0)
    }

    fn chance_above(&self, bound: f64) -> f64 {
        self.lognormals().map(|(share, mode)| share * mode.chance_above(bound)).sum()
    }

    /// The cost to expect of a task that has had `done` without ending.
    pub(super) fn mean_above(&self, done: f64) -> f64 {
        let overdue = done + (done - self.mean()).max(0.0) * OVERDUE_SHARE;
        if done >= self.limit {
            return done + (done - self.limit) * OVERDUE_SHARE;
        }
        let chance = self.chance_above(done);
        if chance < 1e-9 {
            return overdue.min(self.limit);
        }
        let excess = |(share, mode): (f64, Lognormal)| share * (mode.mean_up_to(self.limit) - mode.mean_up_to(done));
        (done + self.lognormals().map(excess).sum::<f64>() / chance).max(overdue).min(self.limit)
    }

    /// The cost that is exceeded with that chance, which is less than a half, given that it is above `done`.
    pub(super) fn exceeded_with(&self, chance: f64, done: f64) -> f64 {
        let chance = chance * self.chance_above(done);
        let used = || self.modes.iter().filter(|mode| mode.share > 0.0);
        let mut low = used().map(|mode| mode.centre).fold(f64::INFINITY, f64::min);
        let mut high = used().map(|mode| mode.centre + OUT_OF_REACH * mode.deviation).fold(low, f64::max);
        if self.chance_above(self.limit) <= chance {
            while high - low > PRECISION {
                let middle = low.midpoint(high);
                if self.chance_above(middle.exp()) > chance {
                    low = middle;
                } else {
                    high = middle;
                }
            }
        }
        high.exp().min(self.limit).max(done)
    }
}
