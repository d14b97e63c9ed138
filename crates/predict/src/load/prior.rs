//! The prior on a host's level of load: for a host just met, or beyond the reach of its history. The level is
//! probit-normal, so that it lies between 1 and the load that guests cause each other.

use std::f64::consts::SQRT_2;

use gleaner_model::{Sample, Seconds};
use statrs::function::erf::erfc_inv;

use super::mg1::USUAL_UTILIZATION;
use super::{CoreSharing, latest};
use crate::MAX_UTILIZATION;
use crate::completion::lognormal::above;

/// The weight of the counters since boot and of what is usual, against what was seen. A longer history does not lessen
/// it: the prior is for when that history no longer holds, and a host that was saturated is then likely to be less so.
const USUAL_WEIGHT: f64 = 1.0 / 3.0;
/// How widely the level is spread, on a host just met and on one whose habits have changed. At 1, a mean of a half
/// makes all levels equally likely.
const PROBE_SPREAD: f64 = 1.0;
const CHANGE_SPREAD: f64 = 0.8;

#[derive(Clone, Copy, Debug)]
pub(super) struct LevelPrior {
    pub(super) mean: f64,
    /// The load with no owners, which is above 0 where guests outnumber cores.
    least: f64,
    /// The normal score of the median level.
    centre: f64,
    spread: f64,
}

impl LevelPrior {
    /// The prior from the mean and the last of the loads that were seen, and from the load since boot.
    pub(super) fn new(mean: f64, present: f64, long_run: f64, crowding: CoreSharing) -> Self {
        Self::with_spread([mean, present, long_run], crowding, CHANGE_SPREAD)
    }

    fn with_spread(loads: [f64; 3], crowding: CoreSharing, spread: f64) -> Self {
        let least = crowding.felt(0.0).min(MAX_UTILIZATION);
        let [mean, present, long_run] = loads.map(|load| ((load - least) / (1.0 - least)).max(0.0));
        let seen = (2.0 * mean + present) / 3.0;
        let mean = (seen + ((long_run + USUAL_UTILIZATION) / 2.0 - seen) * USUAL_WEIGHT).clamp(1e-6, MAX_UTILIZATION);
        let centre = -SQRT_2 * erfc_inv(2.0 * mean) * spread.hypot(1.0);
        Self { mean: (least + (1.0 - least) * mean).min(MAX_UTILIZATION), least, centre, spread }
    }

    pub(super) fn from_probe(history: &[Sample], long_run: f64, crowding: CoreSharing) -> Self {
        let felt = |span| crowding.felt_over(latest(history, span)).unwrap_or(long_run);
        Self::with_spread([felt(Seconds::DAY), felt(Seconds::MINUTE), long_run], crowding, PROBE_SPREAD)
    }

    /// The level at a normal score.
    pub(super) fn level(self, score: f64) -> f64 {
        (self.least + (1.0 - self.least) * chance_below(self.centre + self.spread * score)).min(MAX_UTILIZATION)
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
