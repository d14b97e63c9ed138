//! The bounded Pareto distribution: density proportional to `x^(-shape-1)` from `min` to `max`.

use num_complex::Complex64;

/// Below this `|z·x|` the power series is accurate, and above it the continued fraction is quick.
const SERIES_LIMIT: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Pareto {
    pub(super) shape: f64,
    pub(super) min: f64,
    pub(super) max: f64,
}

impl Pareto {
    pub(super) fn moment(&self, order: i32) -> f64 {
        self.min.powi(order) * power_integral(f64::from(order) - self.shape, self.max / self.min) / self.mass()
    }

    /// The value exceeded with probability `tail`.
    pub(super) fn exceeded_with(&self, tail: f64) -> f64 {
        let beyond_max = (self.min / self.max).powf(self.shape);
        self.min * (beyond_max + tail * (1.0 - beyond_max)).powf(-1.0 / self.shape)
    }

    /// `1 - E[exp(-zS)]`, without the cancellation that subtracting would bring for small `z`.
    pub(super) fn transform_complement(&self, z: Complex64) -> Complex64 {
        // In units of `min`, this is the integral of (1 - exp(-zx)) x^(-shape-1) from 1 to `top`.
        let z = z * self.min;
        let top = self.max / self.min;
        let split = (SERIES_LIMIT / z.norm()).clamp(1.0, top);
        let mut sum = Complex64::ZERO;
        if split > 1.0 {
            // Written round `split`, so that no power overflows.
            let mut term = Complex64::from(-split.powf(-self.shape));
            for order in 1..60 {
                term *= -z * split / f64::from(order);
                let part = term * power_integral(self.shape - f64::from(order), split);
                sum += part;
                if part.norm_sqr() < 1e-32 * sum.norm_sqr() {
                    break;
                }
            }
        }
        if split < top {
            let beyond =
                |x: f64| (1.0 / self.shape - exponential_integral(self.shape + 1.0, z * x)) * x.powf(-self.shape);
            sum += beyond(split) - beyond(top);
        }
        sum / self.mass()
    }

    fn mass(&self) -> f64 {
        power_integral(-self.shape, self.max / self.min)
    }
}

/// The integral of `x^(power-1)` from 1 to `top`.
fn power_integral(power: f64, top: f64) -> f64 {
    if power == 0.0 { top.ln() } else { (power * top.ln()).exp_m1() / power }
}

/// The integral of `exp(-zx) x^(-order)` from 1 up, by its continued fraction, from the far end.
fn exponential_integral(order: f64, z: Complex64) -> Complex64 {
    if z.re > 40.0 {
        return Complex64::ZERO;
    }
    let depth = 6 + (200.0 / z.norm()) as u32;
    let tail = (1..=depth)
        .rev()
        .map(f64::from)
        .fold(Complex64::ZERO, |tail, level| level * (order + level - 1.0) / (z + order + 2.0 * level - tail));
    (-z).exp() / (z + order - tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transform_and_moments_match_quadrature() {
        for shape in [0.5, 1.0, 1.1, 2.0] {
            let pareto = Pareto { shape, min: 2.0, max: 300.0 };
            let steps = 400_000;
            let values = (0..steps).map(|step| pareto.exceeded_with((f64::from(step) + 0.5) / f64::from(steps)));
            let mean = values.clone().sum::<f64>() / f64::from(steps);
            assert!((pareto.moment(1) / mean - 1.0).abs() < 1e-5, "shape {shape}");
            for z in [Complex64::new(1e-4, 1e-3), Complex64::new(0.01, 0.2), Complex64::new(0.5, 3.0)] {
                let expected = values.clone().map(|x| 1.0 - (-z * x).exp()).sum::<Complex64>() / f64::from(steps);
                assert!((pareto.transform_complement(z) / expected - 1.0).norm() < 1e-5, "shape {shape} at {z}");
            }
        }
    }
}
