//! The prior on a host's level of load: for a host just met, or beyond the reach of its history. The level is
//! probit-normal, so that it lies between 0 and 1.

use std::f64::consts::SQRT_2;

use gleaner_model::{Sample, Seconds};
use statrs::function::erf::erfc_inv;

use super::mg1::USUAL_UTILIZATION;
use super::{CoreSharing, latest, total};
use crate::MAX_UTILIZATION;
use crate::completion::lognormal::above;

/// History of this length counts as one independent look at a host's level of load.
const ONE_LOOK: Seconds = Seconds(600.0);
/// How widely the level is spread. At 1, a mean of a half makes all levels equally likely.
const SPREAD: f64 = 1.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct LevelPrior {
    pub(super) mean: f64,
    /// The normal score of the median level.
    centre: f64,
}

impl LevelPrior {
    /// The prior from the mean and the last of the loads seen in `watched`, and from the load since boot.
    pub(super) fn new(mean: f64, present: f64, watched: Seconds, long_run: f64) -> Self {
        let seen = (2.0 * mean + present) / 3.0;
        // The counters since boot, and what is usual, are worth half a look each; a probe is worth two.
        let looks = 2.0 + watched / ONE_LOOK;
        let mean = (seen + ((long_run + USUAL_UTILIZATION) / 2.0 - seen) / (looks + 1.0)).clamp(1e-6, MAX_UTILIZATION);
        Self { mean, centre: -SQRT_2 * erfc_inv(2.0 * mean) * SPREAD.hypot(1.0) }
    }

    pub(super) fn from_probe(history: &[Sample], long_run: f64, crowding: CoreSharing) -> Self {
        let felt = |span| crowding.felt_over(latest(history, span)).unwrap_or(long_run);
        let watched = Seconds(total(latest(history, Seconds::DAY)).seconds);
        Self::new(felt(Seconds::DAY), felt(Seconds::MINUTE), watched, long_run)
    }

    /// The level at a normal score.
    pub(super) fn level(self, score: f64) -> f64 {
        chance_below(self.centre + SPREAD * score).min(MAX_UTILIZATION)
    }

    /// The level's standard deviation, by three-point Gauss-Hermite quadrature.
    pub(super) fn deviation(self) -> f64 {
        let far = 3_f64.sqrt();
        let square = |score| (self.level(score) - self.mean).powi(2);
        ((square(-far) + 4.0 * square(0.0) + square(far)) / 6.0).sqrt()
    }
}

/// The standard normal distribution function.
pub(super) fn chance_below(score: f64) -> f64 {
    above(-score)
}
