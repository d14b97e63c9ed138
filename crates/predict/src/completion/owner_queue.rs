//! The M/G/1 queue of one CPU's owners, and the delay that it causes a guest.
//!
//! A guest that needs `w` idle seconds is delayed by Poisson(λw) busy periods.

use gleaner_model::{OwnerLoad, Seconds, ServiceTime};
use num_complex::Complex64;
use rand::RngExt;

use super::Lognormal;
use super::pareto::Pareto;
use super::service_time::JobLength;
use crate::{MAX_UTILIZATION, Random};

/// Where no jobs were measured, all variation is in the doubt, and the queue's jobs are too short to add any.
pub(crate) const UNSEEN_JOBS: ServiceTime = ServiceTime::Gamma { mean: Seconds(0.01), deviation: Seconds(0.01) };

/// The owners of one CPU: jobs that arrive as a Poisson process, and preempt any guest.
#[derive(Clone, Copy, Debug)]
pub struct OwnerQueue {
    utilization: f64,
    rate: f64,
    service: JobLength,
    /// `E[S]` and `E[S²]` of the service time, kept because they are slow to work out.
    moments: (f64, f64),
}

impl OwnerQueue {
    pub fn new(owners: OwnerLoad) -> Self {
        let service = match owners.service {
            ServiceTime::Gamma { mean, deviation } if deviation.0 < 1e-4 * mean.0 => JobLength::Constant(mean.0),
            ServiceTime::Gamma { mean, deviation } => {
                JobLength::Gamma { shape: (mean / deviation).powi(2), scale: deviation.0.powi(2) / mean.0 }
            }
            ServiceTime::Pareto { shape, min, max } => JobLength::Pareto(Pareto { shape, min: min.0, max: max.0 }),
        };
        let rate = if owners.utilization > 0.0 { owners.utilization / service.moments().0 } else { 0.0 };
        Self { utilization: owners.utilization, rate, service, moments: service.moments() }
    }

    /// The same kind of jobs, arriving more or less often.
    pub fn at_utilization(&self, utilization: f64) -> Self {
        Self { utilization, rate: utilization / self.moments.0, ..*self }
    }

    pub fn utilization(&self) -> f64 {
        self.utilization
    }

    /// False if the jobs only stand in for a load of which nothing else is known.
    pub fn has_measured_jobs(&self) -> bool {
        self.moments != Self::new(OwnerLoad { utilization: 0.0, service: UNSEEN_JOBS }).moments
    }

    /// Jobs a second.
    pub fn arrival_rate(&self) -> f64 {
        self.rate
    }

    pub fn service_mean(&self) -> Seconds {
        Seconds(self.moments.0)
    }

    pub fn service_deviation(&self) -> Seconds {
        let (mean, square) = self.moments;
        Seconds((square - mean * mean).max(0.0).sqrt())
    }

    pub(super) fn constant_service(&self) -> Option<f64> {
        if let JobLength::Constant(length) = self.service { Some(length) } else { None }
    }

    /// The mean time to get `idle` seconds of the CPU.
    pub fn mean(&self, idle: Seconds) -> Seconds {
        idle * (1.0 / (1.0 - self.utilization))
    }

    /// The standard deviation of the time to get `idle` seconds of the CPU.
    pub fn deviation(&self, idle: Seconds) -> Seconds {
        Seconds((self.rate * idle.0 * self.moments.1 / (1.0 - self.utilization).powi(3)).sqrt())
    }

    /// The mean of a busy period, and of its square.
    fn busy_moments(&self) -> (f64, f64) {
        (self.moments.0 / (1.0 - self.utilization), self.moments.1 / (1.0 - self.utilization).powi(3))
    }

    /// One spell in which owners keep the CPU, by its first two moments.
    pub fn busy_period(&self) -> Lognormal {
        let (mean, square) = self.busy_moments();
        Lognormal::with_moments(mean, (square - mean * mean).max(0.0).sqrt())
    }

    /// The queue as a guest feels it who leaves any busy period after `longest`.
    pub fn cut_short(&self, longest: Seconds) -> Self {
        let (mean, square) = self.busy_moments();
        if self.rate == 0.0 || longest.0 <= 0.0 || square < 0.1 * mean * longest.0 {
            return *self;
        }
        let mean = (mean - self.busy_period().excess(longest.0)).max(1e-9 * longest.0);
        let spare = 1.0 / (1.0 + self.rate * mean);
        let (mean, square) = (mean * spare, square.min(mean * longest.0) * spare.powi(3));
        let service =
            ServiceTime::Gamma { mean: Seconds(mean), deviation: Seconds((square - mean * mean).max(0.0).sqrt()) };
        Self::new(OwnerLoad { utilization: 1.0 - spare, service })
    }

    /// Draws the time to get `idle` seconds of the CPU. The jobs that arrive during some time bring
    /// more time, in which more arrive, until none do.
    pub fn draw(&self, idle: Seconds, random: &mut Random) -> Seconds {
        let mut total = 0.0;
        let mut generation = idle.0;
        // Near full utilization generations shrink very slowly, so the far ones count at their mean.
        for _ in 0..2000 {
            total += generation;
            generation = self.service.draw_total(self.rate * generation, random);
            if generation == 0.0 {
                break;
            }
        }
        Seconds(total) + self.mean(Seconds(generation))
    }

    /// Draws the owners' work that is waiting at a random time. By Pollaczek and Khinchine it is a geometric
    /// number of what is left of a job that is met at random.
    pub fn draw_backlog(&self, random: &mut Random) -> Seconds {
        let mut backlog = 0.0;
        while random.random::<f64>() < self.utilization.min(MAX_UTILIZATION) {
            backlog += random.random::<f64>() * self.service.draw_by_length(random);
        }
        Seconds(backlog)
    }

    /// `φ(s)` such that the delay has the Laplace transform `exp(-wφ(s))`. It solves the busy period's
    /// equation `φ = λ(1 - E[exp(-(s+φ)S)])` by secants from `guess`.
    pub(super) fn delay_exponent(&self, s: Complex64, guess: Complex64) -> Complex64 {
        let residual = |phi: Complex64| self.rate * self.service.transform_complement(s + phi) - phi;
        let mut before = guess;
        let mut residual_before = residual(guess);
        let mut phi = before + residual_before;
        for _ in 0..200 {
            let here = residual(phi);
            let secant = phi - here * (phi - before).fdiv(here - residual_before);
            before = phi;
            residual_before = here;
            // Plain iteration is slow but always converges, and the root has no negative real part.
            phi = if secant.is_finite() && secant.re >= 0.0 { secant } else { phi + here };
            if here.norm_sqr() <= 1e-22 * phi.norm_sqr() {
                break;
            }
        }
        phi
    }
}
