//! A generated owner: Poisson arrivals of jobs that burn Gamma-distributed CPU time.

use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rustix::time::{ClockId, clock_gettime};
use statrs::distribution::{ContinuousCDF, Exp, Gamma};

#[derive(Clone, Copy)]
pub struct Owner {
    /// Jobs a second, on the whole machine.
    pub rate: f64,
    pub mean: f64,
    pub deviation: f64,
    /// One process serves every job in turn. Otherwise each job is a process.
    pub is_server: bool,
}

impl Owner {
    /// Gaps and lengths are evenly spaced quantiles in random order, so that even a short stretch has
    /// the stated parameters.
    pub fn work_for(self, seconds: f64) {
        let (jobs, random) = ((self.rate * seconds) as u32, &mut rand_pcg::Pcg64Mcg::seed_from_u64(1));
        let mut shuffled = |quantile: &dyn Fn(f64) -> f64| {
            let mut values: Vec<f64> =
                (0..jobs).map(|job| quantile((f64::from(job) + 0.5) / f64::from(jobs))).collect();
            values.shuffle(random);
            values
        };
        let service = Gamma::new((self.mean / self.deviation).powi(2), self.mean / self.deviation.powi(2)).unwrap();
        let gaps = shuffled(&|level| Exp::new(self.rate).unwrap().inverse_cdf(level));
        let lengths = shuffled(&|level| service.inverse_cdf(level));

        let (mut arrival, mut running) = (Instant::now(), Vec::<Child>::new());
        for (gap, length) in gaps.into_iter().zip(lengths) {
            arrival += Duration::from_secs_f64(gap);
            thread::sleep(arrival.saturating_duration_since(Instant::now()));
            if self.is_server {
                burn(length);
            } else {
                running.push(
                    Command::new(std::env::current_exe().unwrap()).args(["burn", &length.to_string()]).spawn().unwrap(),
                );
                running.retain_mut(|job| job.try_wait().unwrap().is_none());
            }
        }
        running.iter_mut().for_each(|job| _ = job.wait());
    }
}

pub fn burn(seconds: f64) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap().as_secs_f64();
    let began = used();
    while used() - began < seconds {
        std::hint::black_box((0..20_000_u64).map(std::hint::black_box).sum::<u64>());
    }
}
