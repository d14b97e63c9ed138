//! The distribution of an owner job's length.

use num_complex::Complex64;
use rand::RngExt;
use rand_distr::{Distribution, Gamma, Poisson};

use super::pareto::Pareto;
use crate::Random;

/// In a sum of Pareto jobs, about this many of the longest are drawn one by one.
const DRAWN_SINGLY: f64 = 12.0;

#[derive(Clone, Copy, Debug)]
pub(super) enum JobLength {
    Constant(f64),
    Gamma { shape: f64, scale: f64 },
    Pareto(Pareto),
}

impl JobLength {
    /// `E[S]` and `E[S²]`.
    pub(super) fn moments(&self) -> (f64, f64) {
        match *self {
            Self::Constant(length) => (length, length * length),
            Self::Gamma { shape, scale } => (shape * scale, shape * (shape + 1.0) * scale * scale),
            Self::Pareto(pareto) => (pareto.moment(1), pareto.moment(2)),
        }
    }

    /// `1 - E[exp(-zS)]`, without the cancellation that subtracting would bring for small `z`.
    pub(super) fn transform_complement(&self, z: Complex64) -> Complex64 {
        match *self {
            Self::Constant(length) => -exp_m1(-z * length),
            Self::Gamma { shape, scale } => -exp_m1(-shape * ln_1p(z * scale)),
            Self::Pareto(pareto) => pareto.transform_complement(z),
        }
    }

    /// Draws a job, with a chance in proportion to its length.
    pub(super) fn draw_by_length(&self, random: &mut Random) -> f64 {
        match *self {
            Self::Constant(length) => length,
            Self::Gamma { shape, scale } => gamma(shape + 1.0, scale, random),
            // At a shape of exactly zero the formula divides by it.
            Self::Pareto(pareto) => {
                Pareto { shape: pareto.shape - 1.0 + 1e-7, ..pareto }.exceeded_with(random.random())
            }
        }
    }

    /// The total length of a Poisson number of jobs.
    pub(super) fn draw_total(&self, expected_jobs: f64, random: &mut Random) -> f64 {
        match *self {
            Self::Constant(length) => length * poisson(expected_jobs, random),
            Self::Gamma { shape, scale } => gamma(shape * poisson(expected_jobs, random), scale, random),
            Self::Pareto(pareto) => {
                let tail = (DRAWN_SINGLY / expected_jobs).min(1.0);
                let long_jobs = 0..poisson(expected_jobs * tail, random) as u32;
                let long: f64 = long_jobs.map(|_| pareto.exceeded_with(tail * random.random::<f64>())).sum();
                if tail > 0.999 {
                    return long;
                }
                // The many short jobs have no heavy tail, so their sum is as good as Gamma.
                let short = Pareto { max: pareto.exceeded_with(tail), ..pareto };
                let scale = short.moment(2) / short.moment(1);
                long + gamma(expected_jobs * (1.0 - tail) * short.moment(1) / scale, scale, random)
            }
        }
    }
}

fn poisson(mean: f64, random: &mut Random) -> f64 {
    Poisson::new(mean).map_or(mean, |poisson| poisson.sample(random))
}

fn gamma(shape: f64, scale: f64, random: &mut Random) -> f64 {
    Gamma::new(shape, scale).map_or(0.0, |gamma| gamma.sample(random))
}

fn exp_m1(z: Complex64) -> Complex64 {
    let (sin, cos) = (z.im / 2.0).sin_cos();
    let growth = z.re.exp_m1();
    let versine = 2.0 * sin * sin;
    Complex64::new(growth * (1.0 - versine) - versine, (growth + 1.0) * 2.0 * sin * cos)
}

fn ln_1p(z: Complex64) -> Complex64 {
    Complex64::new((2.0 * z.re + z.norm_sqr()).ln_1p() / 2.0, z.im.atan2(1.0 + z.re))
}
