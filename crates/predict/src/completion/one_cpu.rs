//! The exact distribution of the time that one CPU takes to give a guest its idle seconds, by numerical inversion of
//! its Laplace transform.

use std::f64::consts::PI;

use gleaner_model::Seconds;
use num_complex::Complex64;
use statrs::function::factorial::ln_factorial;

use super::OwnerQueue;

/// Inversion has an aliasing error of `exp(-DAMPING)`, and magnifies rounding by `exp(DAMPING/2)`.
const DAMPING: f64 = 16.0;
/// The series' last partial sums are averaged with binomial weights (Euler summation).
const AVERAGED: usize = 16;
const TERMS: usize = 24;
/// Jobs of nearly one length make the distribution bumpy, which takes more terms to resolve.
const TERMS_WHEN_BUMPY: usize = 240;
/// Delays are sums of positive jumps, so under `exp(-k²/2)` of them lie `k` deviations below the mean.
const NEVER_BELOW: f64 = 5.5;
/// Inverting from this many deviations below the mean keeps a narrow peak from looking like a step.
const ORIGIN_BELOW: f64 = 9.0;
const MOST_STEPS: u64 = 20_000;

pub(super) struct CompletionTime {
    queue: OwnerQueue,
    idle: f64,
    mean_delay: f64,
    deviation: f64,
    /// With jobs of one length: that length, and the chance that more than 0, 1, 2... are served.
    steps: Option<(f64, Vec<f64>)>,
}

impl CompletionTime {
    pub(super) fn new(queue: OwnerQueue, idle: Seconds) -> Self {
        let mean_delay = (queue.mean(idle) - idle).0;
        let deviation = queue.deviation(idle).0;
        let steps = queue.constant_service().filter(|_| deviation > 0.0);
        let steps = steps.and_then(|length| Some((length, borel_tanner(queue.arrival_rate(), idle.0, length)?)));
        Self { queue, idle: idle.0, mean_delay, deviation, steps }
    }

    /// The time before which the chance of finishing is too small to count.
    pub(super) fn earliest(&self) -> Seconds {
        Seconds(self.idle + (self.mean_delay - NEVER_BELOW * self.deviation).max(0.0))
    }

    /// The chance that the work is not done by `time`.
    pub(super) fn survival(&self, time: Seconds) -> f64 {
        let delay = time.0 - self.idle;
        if time < self.earliest() {
            1.0
        } else if self.deviation == 0.0 {
            0.0
        } else if let Some((length, more_than)) = &self.steps {
            more_than.get((delay / length + 1e-9) as usize).copied().unwrap_or(0.0)
        } else if delay <= 1e-12 * self.idle {
            -(-self.queue.arrival_rate() * self.idle).exp_m1()
        } else {
            self.invert(delay).clamp(0.0, 1.0)
        }
    }

    /// Abate and Whitt's Euler method, on the transform of the delay's survival function.
    fn invert(&self, delay: f64) -> f64 {
        let origin = (self.mean_delay - ORIGIN_BELOW * self.deviation).max(0.0);
        let time = delay - origin;
        let is_bumpy = self.queue.service_deviation() < self.queue.service_mean() * 0.2;
        let terms = if is_bumpy { TERMS_WHEN_BUMPY } else { TERMS };

        let mut phi = Complex64::ZERO;
        let mut sum = 0.0;
        let mut average = 0.0;
        let mut weight = 0.5_f64.powi(AVERAGED as i32);
        for k in 0..=terms + AVERAGED {
            let s = Complex64::new(DAMPING / 2.0, PI * k as f64) / time;
            phi = self.queue.delay_exponent(s, phi);
            let term = (1.0 - (s * origin - phi * self.idle).exp()).fdiv(s).re;
            sum += if k == 0 {
                term / 2.0
            } else if k % 2 == 0 {
                term
            } else {
                -term
            };
            if let Some(index) = k.checked_sub(terms) {
                average += weight * sum;
                weight *= (AVERAGED - index) as f64 / (index + 1) as f64;
            }
        }
        (DAMPING / 2.0).exp() / time * average
    }
}

/// The Borel-Tanner law: `n` jobs are served with chance `(w/t) Poisson(n; λt)`, at `t = w + nS`.
/// `None` if there are so many steps that the distribution is as good as smooth.
fn borel_tanner(rate: f64, idle: f64, length: f64) -> Option<Vec<f64>> {
    let mut more_than = Vec::new();
    let mut left = 1.0;
    for jobs in 0..MOST_STEPS {
        let time = idle + jobs as f64 * length;
        left -= idle / time * (jobs as f64 * (rate * time).ln() - rate * time - ln_factorial(jobs)).exp();
        if left < 1e-9 {
            return Some(more_than);
        }
        more_than.push(left);
    }
    None
}
