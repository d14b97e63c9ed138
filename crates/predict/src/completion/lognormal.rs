//! A positive quantity of which only the mean and the spread are known.

use std::f64::consts::{PI, SQRT_2};

use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};
use statrs::function::erf::erfc;

use crate::Random;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lognormal {
    pub mean: f64,
    /// The standard deviation of the logarithm.
    pub spread: f64,
}

impl Lognormal {
    /// A factor of mean 1.
    pub fn factor(spread: f64) -> Self {
        Self { mean: 1.0, spread }
    }

    pub fn with_moments(mean: f64, deviation: f64) -> Self {
        Self { mean, spread: if mean > 0.0 { (deviation / mean).powi(2).ln_1p().sqrt() } else { 0.0 } }
    }

    pub fn deviation(self) -> f64 {
        self.mean * self.spread.powi(2).exp_m1().sqrt()
    }

    /// The mean of `count` independent draws, as the lognormal with the same two moments (Fenton and Wilkinson).
    pub fn averaged(self, count: f64) -> Self {
        Self::with_moments(self.mean, self.deviation() / count.max(1.0).sqrt())
    }

    pub fn chance_above(self, bound: f64) -> f64 {
        if self.spread == 0.0 || bound <= 0.0 { f64::from(self.mean > bound) } else { above(self.score(bound)) }
    }

    /// The mean excess over `bound`, which counts as zero below it.
    pub fn excess(self, bound: f64) -> f64 {
        if self.spread == 0.0 || bound <= 0.0 {
            return (self.mean - bound).max(0.0);
        }
        (self.mean * above(self.score(bound) - self.spread) - bound * above(self.score(bound))).max(0.0)
    }

    /// The mean of the value or `limit`, whichever is less.
    pub fn mean_up_to(self, limit: f64) -> f64 {
        if self.spread == 0.0 || limit <= 0.0 || self.mean <= 0.0 || limit.is_infinite() {
            return self.mean.min(limit);
        }
        self.mean * above(self.spread - self.score(limit)) + limit * above(self.score(limit))
    }

    /// The mean, given that the value is above `bound`.
    pub fn mean_above(self, bound: f64) -> f64 {
        if self.spread == 0.0 || bound <= 0.0 || self.mean <= 0.0 {
            return self.mean.max(bound);
        }
        match self.score(bound) {
            score if score < 0.0 => self.mean * above(score - self.spread) / above(score),
            score => bound * hazard(score) / hazard(score - self.spread),
        }
    }

    pub fn draw(self, random: &mut Random) -> f64 {
        if self.spread == 0.0 { self.mean } else { self.at(random.sample(StandardNormal)) }
    }

    /// A draw, given that it is above `bound`.
    pub fn draw_above(self, bound: f64, random: &mut Random) -> f64 {
        if self.spread == 0.0 || self.mean <= 0.0 {
            return self.mean.max(bound);
        }
        self.at(score_above(self.score(bound.max(0.0)), random)).max(bound)
    }

    fn at(self, score: f64) -> f64 {
        self.mean * (self.spread * (score - self.spread / 2.0)).exp()
    }

    fn score(self, value: f64) -> f64 {
        (value / self.mean).ln() / self.spread + self.spread / 2.0
    }
}

/// The chance that a standard normal is above `score`.
pub(crate) fn above(score: f64) -> f64 {
    erfc(score / SQRT_2) / 2.0
}

/// A draw of a standard normal, given that it is above `bound`.
pub(crate) fn score_above(bound: f64, random: &mut Random) -> f64 {
    // Robert's method: below the mean, plain draws soon succeed, and above it those of a shifted exponential do.
    let rate = (bound + bound.hypot(2.0)) / 2.0;
    loop {
        if bound < 0.3 {
            let score: f64 = random.sample(StandardNormal);
            if score > bound {
                return score;
            }
        } else {
            let score = bound + random.sample::<f64, _>(Exp1) / rate;
            if !score.is_finite() || 2.0 * random.sample::<f64, _>(Exp1) >= (score - rate).powi(2) {
                return score;
            }
        }
    }
}

/// The mean of a standard normal, given that it is above `score`.
fn hazard(score: f64) -> f64 {
    // Further out, the density and the chance both round to zero.
    if score > 25.0 { score + 1.0 / score } else { (-score * score / 2.0).exp() / (2.0 * PI).sqrt() / above(score) }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_formulas_match_draws() {
        let law = Lognormal::with_moments(10.0, 6.0);
        let random = &mut Random::seed_from_u64(1);
        let mut mean = |draw: &dyn Fn(&mut Random) -> f64| (0..40_000).map(|_| draw(random)).sum::<f64>() / 40_000.0;
        for bound in [4.0, 15.0] {
            let pairs = [
                (law.chance_above(bound), mean(&|random| f64::from(law.draw(random) > bound))),
                (law.excess(bound), mean(&|random| (law.draw(random) - bound).max(0.0))),
                (law.mean_up_to(bound), mean(&|random| law.draw(random).min(bound))),
                (law.mean_above(bound), mean(&|random| law.draw_above(bound, random))),
            ];
            assert!(pairs.iter().all(|(exact, drawn)| (drawn / exact - 1.0).abs() < 0.04), "{pairs:?}");
        }
    }
}
