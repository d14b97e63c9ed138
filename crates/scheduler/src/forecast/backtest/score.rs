//! Forecasts against outcomes.

use std::iter::Sum;

use gleaner_model::{Probability, Seconds};
use gleaner_predict::Distribution;

/// The stated chances whose truth is checked.
pub const LEVELS: [f64; 13] = [0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99];
const LOSS_LEVELS: [Probability; 3] = [Probability::P10, Probability::P50, Probability::P90];
/// Times within this share of each other are the same time.
const TOLERANCE: f64 = 1e-3;

/// How good a predictor's forecasts were.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Score {
    pub cases: usize,
    loss: f64,
    /// How many outcomes lay from p10 to p90.
    held: usize,
    /// The error of each median, as a share of the outcome.
    errors: Vec<f64>,
    /// For each outcome, the chance that was given of finishing sooner.
    chances: Vec<f64>,
}

/// The mean pinball loss of p10, p50 and p90 on the logarithm of time.
pub fn pinball_loss(quantiles: [Seconds; 3], outcome: Seconds) -> f64 {
    let loss = |(level, quantile): (Probability, Seconds)| {
        let error = (outcome / quantile).ln();
        (level.value() * error).max((level.value() - 1.0) * error)
    };
    LOSS_LEVELS.into_iter().zip(quantiles).map(loss).sum::<f64>() / LOSS_LEVELS.len() as f64
}

impl Score {
    /// Scores one forecast. `tie_break` is uniform from 0 to 1. It places an outcome that was given a chance of its
    /// own, as on an idle host.
    pub fn add(&mut self, forecast: &Distribution, outcome: Seconds, tie_break: f64) {
        let soon = outcome * (1.0 - TOLERANCE);
        let late = outcome * (1.0 + TOLERANCE);
        let before = forecast.chance_by(soon).value();
        let by = forecast.chance_by(late).value();
        self.cases += 1;
        self.loss += pinball_loss(LOSS_LEVELS.map(|level| forecast.quantile(level)), outcome);
        self.held +=
            usize::from(forecast.quantile(Probability::P10) <= late && soon <= forecast.quantile(Probability::P90));
        self.errors.push((forecast.quantile(Probability::P50) / outcome - 1.0).abs());
        self.chances.push(before + (by - before) * tie_break);
    }

    /// The mean pinball loss of p10, p50 and p90 on the logarithm of time, times 100.
    pub fn loss(&self) -> f64 {
        100.0 * self.per_case(self.loss)
    }

    /// The loss as a share of the baseline's, unless that is as good as none.
    pub fn ratio_to(&self, baseline: &Self) -> Option<f64> {
        (baseline.per_case(baseline.loss) > TOLERANCE / 10.0).then(|| self.loss() / baseline.loss())
    }

    /// The share of outcomes from p10 to p90.
    pub fn coverage(&self) -> f64 {
        self.per_case(self.held as f64)
    }

    pub fn median_error(&self) -> f64 {
        let mut errors = self.errors.clone();
        errors.sort_by(f64::total_cmp);
        errors.get(errors.len() / 2).copied().unwrap_or_default()
    }

    /// The share of outcomes that came by the time that was given this chance.
    pub fn observed(&self, stated: f64) -> f64 {
        self.per_case(self.chances.iter().filter(|&&chance| chance <= stated).count() as f64)
    }

    fn per_case(&self, sum: f64) -> f64 {
        sum / self.cases.max(1) as f64
    }
}

impl<'a> Sum<&'a Self> for Score {
    fn sum<I: Iterator<Item = &'a Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |mut sum, score| {
            sum.cases += score.cases;
            sum.loss += score.loss;
            sum.held += score.held;
            sum.errors.extend(&score.errors);
            sum.chances.extend(&score.chances);
            sum
        })
    }
}
