//! Bayesian linear regression with censored observations and an effect for each host.
//!
//! The prior variance of each group of terms is learned too (automatic relevance determination, by MacKay's fixed-point
//! updates), so a parameter that does not matter, such as a seed, drops out.

use std::collections::BTreeMap;

use gleaner_model::HostId;
use nalgebra::{DMatrix, DVector};

use super::features::TermGroup;
use crate::completion::lognormal::hazard;

const ROUNDS: usize = 15;
/// The prior on the noise counts as this many observations.
const NOISE_WEIGHT: f64 = 1.0;
/// The prior on a group's variance counts as this much of one of its terms.
const GROUP_WEIGHT: f64 = 0.02;
/// How far a host's speed for one program is expected to be from its speed in the benchmark.
const HOST_DEVIATION: f64 = 0.1;

pub(super) struct RegressionRow<'a> {
    pub(super) terms: &'a [f64],
    pub(super) host: Option<HostId>,
    pub(super) value: f64,
    /// Whether the true value is only known to be greater than `value`.
    pub(super) is_censored: bool,
}

pub(super) struct Prior {
    /// The mean of the first term's weight. The others' are zero.
    pub(super) level: f64,
    /// Terms whose deviation is never taken to be less than is stated.
    pub(super) firm: Vec<TermGroup>,
    pub(super) groups: Vec<TermGroup>,
    pub(super) noise: f64,
}

/// The posterior: the weights' mean and covariance, each host's effect, and the noise.
#[derive(Clone, Debug)]
pub(super) struct Regression {
    pub(super) weights: DVector<f64>,
    pub(super) covariance: DMatrix<f64>,
    pub(super) hosts: BTreeMap<HostId, f64>,
    /// The deviation of what the terms do not explain, and the degrees of freedom that it rests on.
    pub(super) noise: f64,
    pub(super) freedom: f64,
}

impl Regression {
    /// Fits `terms` weights to the rows. `None` if the numbers are too extreme to solve for.
    pub(super) fn fit(rows: &[RegressionRow], terms: usize, prior: &Prior) -> Option<Self> {
        let design = DMatrix::from_fn(terms, rows.len(), |term, row| rows[row].terms[term]);
        let mut finished = DMatrix::zeros(terms, terms);
        for (column, _) in design.column_iter().zip(rows).filter(|(_, row)| !row.is_censored) {
            finished.ger(1.0, &column, &column, 1.0);
        }
        let mut mean = DVector::zeros(terms);
        mean[0] = prior.level;
        let mut variances = DVector::zeros(terms);
        for group in prior.firm.iter().chain(&prior.groups) {
            variances.rows_range_mut(group.terms.clone()).fill(group.deviation.powi(2));
        }
        let weights = mean.clone();
        let covariance = DMatrix::zeros(terms, terms);
        let mut fit = Self { weights, covariance, hosts: BTreeMap::new(), noise: prior.noise, freedom: 0.0 };
        let mut host_variance = HOST_DEVIATION.powi(2);

        for round in 0..ROUNDS {
            let precision = fit.noise.powi(-2);
            let mut gram = finished.clone();
            let mut pull = DVector::zeros(terms);
            for (column, row) in design.column_iter().zip(rows) {
                // At first nothing says where a censored value lies, but its bound does better than the prior.
                let (weight, target) = if round == 0 && rows.iter().any(|row| !row.is_censored) {
                    (f64::from(!row.is_censored), row.value)
                } else {
                    fit.pseudo_observation(row)
                };
                if row.is_censored {
                    gram.ger(weight, &column, &column, 1.0);
                }
                pull.axpy(weight * (target - fit.host_effect(row.host)), &column, 1.0);
            }
            let prior_precision = DMatrix::from_diagonal(&variances.map(f64::recip));
            fit.covariance = (gram * precision + &prior_precision).cholesky()?.inverse();
            fit.weights = &fit.covariance * (pull * precision + prior_precision * &mean);

            // How far the data, and not the prior, decide each weight: from 0 to 1.
            let decided = DVector::from_fn(terms, |term, _| 1.0 - fit.covariance[(term, term)] / variances[term]);
            let used = decided.sum() + fit.fit_hosts(rows, &mut host_variance);
            fit.fit_noise(rows, used, prior.noise);
            for (group, is_firm) in
                prior.firm.iter().map(|group| (group, true)).chain(prior.groups.iter().map(|group| (group, false)))
            {
                let terms = group.terms.clone();
                let assumed = group.deviation.powi(2);
                let size = (fit.weights.rows_range(terms.clone()) - mean.rows_range(terms.clone())).norm_squared();
                let learned =
                    (size + GROUP_WEIGHT * assumed) / (decided.rows_range(terms.clone()).sum().max(0.0) + GROUP_WEIGHT);
                variances.rows_range_mut(terms).fill(if is_firm { learned.max(assumed) } else { learned });
            }
        }
        (fit.weights.iter().all(|weight| weight.is_finite()) && fit.noise.is_finite()).then_some(fit)
    }

    pub(super) fn host_effect(&self, host: Option<HostId>) -> f64 {
        host.and_then(|host| self.hosts.get(&host)).copied().unwrap_or(0.0)
    }

    pub(super) fn predict(&self, row: &RegressionRow) -> f64 {
        self.weights.iter().zip(row.terms).map(|(weight, term)| weight * term).sum::<f64>() + self.host_effect(row.host)
    }

    /// The weight and the value of a plain observation that pulls as this row does: a step of Newton's method.
    fn pseudo_observation(&self, row: &RegressionRow) -> (f64, f64) {
        if !row.is_censored {
            return (1.0, row.value);
        }
        let expected = self.predict(row);
        let bound = (row.value - expected) / self.noise;
        let weight = (hazard(bound) * (hazard(bound) - bound)).clamp(1e-12, 1.0);
        (weight, expected + self.noise * hazard(bound) / weight)
    }

    /// Fits each host's effect and their variance. Returns the degrees of freedom that the effects use.
    fn fit_hosts(&mut self, rows: &[RegressionRow], variance: &mut f64) -> f64 {
        let mut tallies: BTreeMap<HostId, (f64, f64)> = BTreeMap::new();
        for (row, host) in rows.iter().filter_map(|row| Some((row, row.host?))) {
            let (weight, target) = self.pseudo_observation(row);
            let (count, sum) = tallies.entry(host).or_default();
            *count += weight;
            *sum += weight * (target - self.predict(row) + self.host_effect(row.host));
        }
        let shrinkage = self.noise.powi(2) / *variance;
        self.hosts = tallies.iter().map(|(&host, (count, sum))| (host, sum / (count + shrinkage))).collect();
        // What all hosts share belongs to the constant.
        let shared = self.hosts.values().sum::<f64>() / tallies.len().max(1) as f64;
        for effect in self.hosts.values_mut() {
            *effect -= shared;
        }
        self.weights[0] += shared;
        let used: f64 = tallies.values().map(|(count, _)| count / (count + shrinkage)).sum();
        let used = used * (1.0 - 1.0 / tallies.len().max(1) as f64);
        *variance =
            (self.hosts.values().map(|effect| effect * effect).sum::<f64>() + HOST_DEVIATION.powi(2)) / (used + 1.0);
        used
    }

    fn fit_noise(&mut self, rows: &[RegressionRow], used: f64, assumed: f64) {
        let mut squares = 0.0;
        let mut count = 0.0;
        for row in rows {
            let residual = (row.value - self.predict(row)) / self.noise;
            let (square, weight) = match residual * hazard(residual) {
                _ if !row.is_censored => (residual * residual, 1.0),
                // A bound below the mean speaks for less noise, and one above it for more.
                pull => (pull.max(0.0), (-pull).max(0.0)),
            };
            squares += square * self.noise.powi(2);
            count += weight;
        }
        self.freedom = (count - used).max(0.0) + NOISE_WEIGHT;
        self.noise = ((squares + NOISE_WEIGHT * assumed.powi(2)) / self.freedom).sqrt();
    }
}
