//! When the last of several independent CPUs finishes: the product of their distributions.

use gleaner_model::Seconds;
use statrs::function::gamma::gamma_lr;

use super::one_cpu::CompletionTime;
use super::{Distribution, OwnerQueue};

/// Points at which the quick estimate looks at each share of work.
const GRID: i32 = 32;

/// A fixed amount of work on each of `copies` CPUs.
#[derive(Clone, Copy, Debug)]
pub struct WorkShare {
    pub queue: OwnerQueue,
    /// Time that owners cannot lengthen.
    pub fixed: Seconds,
    /// Time on an idle CPU.
    pub idle: Seconds,
    /// The deviation of the queue's utilization, where that is only an estimate.
    pub doubt: f64,
    pub copies: u32,
}

impl WorkShare {
    /// The search steps that `quick_mean_makespan` is charged for each share.
    pub const QUICK_STEPS: u64 = 16 * GRID as u64;

    fn mean(&self) -> Seconds {
        self.fixed + self.queue.mean(self.idle)
    }

    pub fn deviation(&self) -> Seconds {
        let from_doubt = self.queue.mean(self.idle) * (self.doubt / (1.0 - self.queue.utilization()));
        Seconds(self.queue.deviation(self.idle).0.hypot(from_doubt.0))
    }

    /// The exact distribution of the latest end. It takes no account of `doubt`.
    pub fn makespan(shares: &[Self]) -> Distribution {
        let times: Vec<CompletionTime> =
            shares.iter().map(|share| CompletionTime::new(share.queue, share.idle)).collect();
        let earliest = shares
            .iter()
            .zip(&times)
            .map(|(share, completion)| share.fixed + completion.earliest())
            .max()
            .unwrap_or_default();
        let scale = shares.iter().map(Self::deviation).max().unwrap_or_default();
        if scale == Seconds::ZERO {
            return Distribution::certain(earliest);
        }
        let distribution = Distribution::of_survival(earliest, scale, |time| {
            // The latest floor is `earliest` itself, which subtracting can miss by a rounding error.
            let finished = shares.iter().zip(&times).map(|(share, completion)| {
                (1.0 - completion.survival((time - share.fixed).max(completion.earliest()))).powi(share.copies as i32)
            });
            1.0 - finished.product::<f64>()
        });
        match shares {
            [only] if only.copies == 1 => distribution.with_moments(only.mean(), only.deviation()),
            _ => distribution,
        }
    }

    /// The mean of the latest end, with each delay taken as Gamma with the right two moments. That is
    /// poor for quantiles of heavy tails, but quick, and good enough to rank sets of hosts.
    pub fn quick_mean_makespan(shares: &[Self]) -> Seconds {
        struct Delay {
            floor: f64,
            mean: f64,
            deviation: f64,
            copies: i32,
        }
        let delays = shares.iter().map(|share| {
            let floor = share.fixed + share.idle;
            Delay {
                floor: floor.0,
                mean: (share.mean() - floor).0,
                deviation: share.deviation().0,
                copies: share.copies as i32,
            }
        });
        let mut delays: Vec<Delay> = delays.collect();
        let from =
            delays.iter().map(|delay| delay.floor + (delay.mean - 4.0 * delay.deviation).max(0.0)).fold(0.0, f64::max);
        delays.retain(|delay| delay.mean > 0.0 && delay.deviation > 0.0);
        let reach =
            |delay: &Delay| delay.floor + delay.mean + 10.0 * delay.deviation * (delay.deviation / delay.mean).max(1.0);
        let span = delays.iter().map(reach).fold(from, f64::max) - from;
        let unfinished = |time: f64| {
            let finished = delays.iter().map(|delay| {
                let z = (time - delay.floor - delay.mean) / delay.deviation;
                // Past this shape a Gamma is as good as normal, and only slower to compute.
                let shape = (delay.mean / delay.deviation).powi(2).clamp(1e-9, 400.0);
                let x = shape + z * shape.sqrt();
                if x > 0.0 && x.is_finite() { gamma_lr(shape, x).powi(delay.copies) } else { 0.0 }
            });
            1.0 - finished.product::<f64>()
        };
        // Cubic spacing puts most points near the start, where the function changes fastest.
        let area = (0..GRID)
            .map(|step| (f64::from(step) + 0.5) / f64::from(GRID))
            .map(|u| 3.0 * u * u * unfinished(from + span * u.powi(3)));
        Seconds(from + span * area.sum::<f64>() / f64::from(GRID))
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::{OwnerLoad, Probability, ServiceTime};
    use rand::{RngExt, SeedableRng};
    use rand_distr::{Distribution as _, Exp, Gamma};

    use super::*;
    use crate::Random;

    fn gamma(utilization: f64, mean: f64, deviation: f64) -> OwnerLoad {
        OwnerLoad { utilization, service: ServiceTime::Gamma { mean: Seconds(mean), deviation: Seconds(deviation) } }
    }

    fn pareto(utilization: f64) -> OwnerLoad {
        OwnerLoad { utilization, service: ServiceTime::Pareto { shape: 1.3, min: Seconds(1.0), max: Seconds(500.0) } }
    }

    fn share(owners: OwnerLoad, idle: f64) -> WorkShare {
        WorkShare { queue: OwnerQueue::new(owners), fixed: Seconds::ZERO, idle: Seconds(idle), doubt: 0.0, copies: 1 }
    }

    /// Job by job, sharing nothing with the code under test but the arrival rate.
    fn simulate(owners: OwnerLoad, idle: f64, random: &mut Random) -> Seconds {
        let gaps = Exp::new(OwnerQueue::new(owners).arrival_rate()).unwrap();
        let mut end = idle;
        let mut arrival = gaps.sample(random);
        while arrival < end {
            end += match owners.service {
                ServiceTime::Gamma { mean, deviation } => {
                    Gamma::new((mean / deviation).powi(2), deviation.0.powi(2) / mean.0)
                        .ok()
                        .filter(|_| deviation.0 > 0.0)
                        .map_or(mean.0, |gamma| gamma.sample(random))
                }
                ServiceTime::Pareto { shape, min, max } => {
                    std::iter::repeat_with(|| min.0 * random.random::<f64>().powf(-1.0 / shape))
                        .find(|&x| x <= max.0)
                        .unwrap()
                }
            };
            arrival += gaps.sample(random);
        }
        Seconds(end)
    }

    /// The largest gap between two distribution functions, off the lattice of constant jobs.
    fn distance(one: &Distribution, other: &Distribution) -> f64 {
        let times = (1..20).map(|step| one.quantile(Probability::new(f64::from(step) / 20.0)) * 1.001);
        times.map(|time| (one.chance_by(time).value() - other.chance_by(time).value()).abs()).fold(0.0, f64::max)
    }

    #[test]
    fn the_law_and_the_sampler_match_a_simulated_queue() {
        let random = &mut Random::seed_from_u64(1);
        let cases = [
            (gamma(0.3, 20.0, 20.0), 200.0),
            (gamma(0.2, 50.0, 200.0), 100.0),
            (gamma(0.85, 10.0, 3.0), 50.0),
            (gamma(0.4, 30.0, 0.0), 100.0),
            (gamma(0.4, 30.0, 1.5), 100.0),
            (gamma(0.5, 2.0, 2.0), 600.0),
            (pareto(0.4), 20.0),
            (pareto(0.4), 600.0),
        ];
        for (owners, idle) in cases {
            let simulated = Distribution::of_samples((0..20_000).map(|_| simulate(owners, idle, random)).collect());
            let drawn = Distribution::of_samples(
                (0..20_000).map(|_| OwnerQueue::new(owners).draw(Seconds(idle), random)).collect(),
            );
            let exact = WorkShare::makespan(&[share(owners, idle)]);
            assert!(distance(&exact, &simulated) < 0.012, "law of {owners:?}");
            assert!(distance(&exact, &drawn) < 0.012, "sampler of {owners:?}");
        }
    }

    #[test]
    fn the_table_has_the_closed_form_moments_at_every_scale() {
        for owners in [
            gamma(0.3, 60.0, 60.0),
            gamma(0.95, 0.1, 0.5),
            gamma(0.01, 500.0, 900.0),
            gamma(0.5, 5.0, 0.0),
            pareto(0.6),
        ] {
            for idle in [1.0, 300.0, 1e5, 1e8] {
                // A second, empty share makes the moments come from the table.
                let alone = share(owners, idle);
                let table = WorkShare::makespan(&[alone, share(OwnerLoad::NONE, 0.0)]);
                assert!((table.mean() / alone.mean() - 1.0).abs() < 0.003, "mean of {owners:?} for {idle}");
                assert!(
                    (table.deviation() / alone.deviation() - 1.0).abs() < 0.02,
                    "deviation of {owners:?} for {idle}"
                );
            }
        }
    }

    #[test]
    fn an_undisturbed_run_has_its_own_chance() {
        let completion =
            WorkShare::makespan(&[WorkShare { fixed: Seconds(0.1), ..share(gamma(0.2, 100.0, 100.0), 60.0) }]);
        assert_eq!(completion.quantile(Probability::P50), Seconds(60.1));
        assert_eq!(completion.chance_by(Seconds(60.0)).value(), 0.0);
        assert!((completion.chance_by(Seconds(60.1)).value() - (-0.002_f64 * 60.0).exp()).abs() < 1e-9);
    }

    #[test]
    fn several_cpus_multiply_and_the_quick_mean_is_near() {
        let shares = [WorkShare { copies: 3, ..share(gamma(0.3, 60.0, 60.0), 600.0) }, share(pareto(0.4), 500.0)];
        let chance = |shares: &[WorkShare]| WorkShare::makespan(shares).chance_by(Seconds(1000.0)).value();
        let product = chance(&[WorkShare { copies: 1, ..shares[0] }]).powi(3) * chance(&shares[1..]);
        assert!((chance(&shares) - product).abs() < 1e-3);
        assert!((WorkShare::quick_mean_makespan(&shares) / WorkShare::makespan(&shares).mean() - 1.0).abs() < 0.01);
    }
}
