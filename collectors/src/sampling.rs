//! When to sample next: quickly while load changes, and rarely while it does not.

use std::time::Duration;

use crate::usage::Usage;

const QUICKEST: f64 = 0.1;
const SLOWEST: f64 = 5.0;
const SLOWING: f64 = 1.1;
/// A change of this many busy CPUs from one sample to the next is more than rounding.
const CHANGE: f64 = 0.25;
/// The most of one CPU that sampling may take, while load changes and once it has settled.
const BUSY_COST: f64 = 0.02;
const CALM_COST: f64 = 0.001;

pub struct SamplingInterval {
    interval: f64,
    busy_cpus: f64,
}

impl Default for SamplingInterval {
    fn default() -> Self {
        Self { interval: QUICKEST, busy_cpus: 0.0 }
    }
}

impl SamplingInterval {
    /// The wait after a sample that found `usage` on `cores` CPUs and took `cost` of CPU time.
    pub fn after(&mut self, usage: &Usage, cores: u32, cost: Duration) -> Duration {
        let busy_cpus = usage.utilization() * f64::from(cores);
        // Rounding errors of many CPUs add up as a square root.
        let changed = (busy_cpus - self.busy_cpus).abs() > CHANGE * (f64::from(cores) / 2.0).sqrt();
        let wanted = if changed { QUICKEST } else { self.interval * SLOWING };
        let cost = cost.as_secs_f64();
        self.interval = wanted.min(SLOWEST.max(cost / CALM_COST)).max(cost / BUSY_COST);
        self.busy_cpus = busy_cpus;
        Duration::from_secs_f64(self.interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(loads: &[f64], cost: Duration) -> Vec<f64> {
        let mut pace = SamplingInterval::default();
        let usage = |busy| Usage { seconds: 1.0, busy, ..Usage::default() };
        loads.iter().map(|&busy| pace.after(&usage(busy), 2, cost).as_secs_f64()).collect()
    }

    #[test]
    fn steady_load_slows_sampling_and_a_change_quickens_it() {
        let loads = [vec![0.5; 80], vec![0.0]].concat();
        let waits = waits(&loads, Duration::from_millis(1));
        assert_eq!(waits[79..], [SLOWEST, QUICKEST]);
    }

    #[test]
    fn a_machine_with_many_processes_is_sampled_less_often() {
        let cost = Duration::from_millis(40);
        assert_eq!(waits(&[1.0, 0.0], cost), [2.0, 2.0]);
        assert_eq!(waits(&[0.0; 80], cost).last(), Some(&40.0));
    }
}
