//! From a host's history to the queue that stands for its owners.

use gleaner_collectors::Usage;

use crate::domain::{Owners, Sample, Seconds, ServiceTime};
use crate::predict::BUSIEST;

/// Assumed of a shared machine about which nothing is known.
const USUAL_UTILIZATION: f64 = 0.15;
const USUAL_JOB: Seconds = Seconds::MINUTE;
/// History of this length counts as one independent look at a host's level of load.
const ONE_LOOK: Seconds = Seconds(600.0);
/// Fewer jobs than this say too little about their lengths.
const ENOUGH_JOBS: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Model {
    /// M/G/1 whose utilization leans towards the present, and is as uncertain as history is short.
    #[default]
    Auto,
    /// Stationary M/G/1 fitted to the last day, taken as exact.
    Mg1,
}

impl Model {
    pub(crate) const ALL: [Self; 2] = [Self::Auto, Self::Mg1];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Mg1 => "mg1",
        }
    }
}

/// Guests on some of a machine's cores feel only the load that the other cores cannot absorb.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crowding {
    pub(crate) cores: u32,
    pub(crate) guests: u32,
}

impl Crowding {
    pub(crate) fn felt(self, busy: f64) -> f64 {
        (1.0 - f64::from(self.cores) * (1.0 - busy) / f64::from(self.guests)).clamp(0.0, 1.0)
    }

    /// The mean load that guests would have felt, if there are samples.
    pub(crate) fn felt_over(self, samples: &[Sample]) -> Option<f64> {
        let seconds: f64 = samples.iter().map(|sample| sample.usage.seconds).sum();
        let lost: f64 = samples.iter().map(|sample| self.felt(sample.usage.utilization()) * sample.usage.seconds).sum();
        (seconds > 0.0).then(|| lost / seconds)
    }
}

pub(crate) struct Fit {
    pub(crate) owners: Owners,
    /// The deviation of the true utilization round the fitted one.
    pub(crate) doubt: f64,
}

/// The samples that end within `span` of the last one.
pub(crate) fn latest(samples: &[Sample], span: Seconds) -> &[Sample] {
    let Some(last) = samples.last() else { return samples };
    &samples[samples.partition_point(|sample| sample.end <= last.end - span)..]
}

pub(crate) fn total(samples: &[Sample]) -> Usage {
    let mut total = Usage::default();
    samples.iter().for_each(|sample| total += sample.usage);
    total
}

pub(crate) fn fit(history: &[Sample], busy_since_boot: Option<f64>, crowding: Crowding, model: Model) -> Fit {
    let day = latest(history, Seconds::DAY);
    let long_run = busy_since_boot.map_or(USUAL_UTILIZATION, |busy| crowding.felt(busy));
    let mean = crowding.felt_over(day).unwrap_or(long_run);
    let service = service_time(day, mean, crowding);
    if model == Model::Mg1 {
        return Fit { owners: Owners { utilization: mean.min(BUSIEST), service }, doubt: 0.0 };
    }
    let present = crowding.felt_over(latest(day, Seconds::MINUTE)).unwrap_or(long_run);
    let seen = (2.0 * mean + present) / 3.0;
    // The counters since boot, and what is usual, are worth half a look each; a probe is worth two.
    let looks = 2.0 + total(day).seconds / ONE_LOOK.0;
    let utilization = ((seen * looks + (long_run + USUAL_UTILIZATION) / 2.0) / (looks + 1.0)).min(BUSIEST);
    Fit { owners: Owners { utilization, service }, doubt: (utilization * (1.0 - utilization) / (looks + 1.0)).sqrt() }
}

fn service_time(day: &[Sample], utilization: f64, crowding: Crowding) -> ServiceTime {
    let usage = total(day);
    if let Some((mean, deviation)) =
        usage.service_time().filter(|_| usage.jobs * f64::from(crowding.cores) >= ENOUGH_JOBS)
    {
        return ServiceTime::Gamma { mean: Seconds(mean), deviation: Seconds(deviation) };
    }
    // Jobs are not visible in a utilization series, so choose exponential ones that give its variance:
    // work arrives with variance λE[S²] = 2ρE[S] a second.
    let fitted =
        variance_rate(day, crowding).filter(|_| utilization > 0.0).map(|rate| Seconds(rate / (2.0 * utilization)));
    let mean = fitted.map_or(USUAL_JOB, |mean| mean.max(Seconds(1e-3)));
    ServiceTime::Gamma { mean, deviation: mean }
}

/// The variance of the owners' work over a long stretch, for each second of it.
fn variance_rate(samples: &[Sample], crowding: Crowding) -> Option<f64> {
    let block = (total(samples).seconds / 8.0).min(Seconds::HOUR.0);
    let blocks =
        samples.chunk_by(|one, next| ((one.end.0 - 1e-3) / block).floor() == ((next.end.0 - 1e-3) / block).floor());
    let blocks: Vec<(f64, f64)> =
        blocks.filter_map(|block| Some((total(block).seconds, crowding.felt_over(block)?))).collect();
    let mean = crowding.felt_over(samples).filter(|_| blocks.len() >= 4 && block >= 10.0)?;
    Some(blocks.iter().map(|(seconds, load)| seconds * (load - mean).powi(2)).sum::<f64>() / (blocks.len() - 1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Moment;
    use crate::predict::Queue;

    const ALONE: Crowding = Crowding { cores: 1, guests: 1 };

    fn series(seconds: f64, loads: impl IntoIterator<Item = f64>) -> Vec<Sample> {
        let sample = |(index, busy)| Sample {
            end: Moment(seconds * (index + 1) as f64),
            usage: Usage { seconds, busy: busy * seconds, ..Usage::default() },
        };
        loads.into_iter().enumerate().map(sample).collect()
    }

    #[test]
    fn a_series_gives_the_last_days_mean_and_its_variance() {
        let loads = (0..48).map(|hour| if hour < 24 { 0.9 } else { 0.2 + 0.2 * f64::from(hour % 2) });
        let queue = Queue::new(fit(&series(3600.0, loads), None, ALONE, Model::Mg1).owners);
        assert!((queue.utilization() - 0.3).abs() < 1e-9);
        let variance_rate = queue.deviation(Seconds(1.0)).0.powi(2) * 0.7_f64.powi(3);
        assert!((variance_rate - 0.01 * 3600.0 * 24.0 / 23.0).abs() < 1e-6);
    }

    #[test]
    fn measured_jobs_give_the_service_time() {
        let usage = Usage { seconds: 100.0, busy: 20.0, jobs: 10.0, job_seconds: 20.0, job_squares: 50.0 };
        let queue = Queue::new(fit(&[Sample { end: Moment(100.0), usage }], None, ALONE, Model::Mg1).owners);
        assert!((queue.arrival_rate() - 0.1).abs() < 1e-9);
        assert_eq!(queue.service_deviation(), Seconds(1.0));
    }

    #[test]
    fn spare_cores_absorb_load() {
        let utilization =
            |guests| fit(&series(60.0, [0.5]), None, Crowding { cores: 8, guests }, Model::Mg1).owners.utilization;
        assert_eq!([4, 8, 16].map(utilization), [0.0, 0.5, 0.75]);
    }

    #[test]
    fn a_probe_is_wide_and_heeds_the_boot_counters_and_a_day_is_narrow() {
        let probe = |since_boot| fit(&series(1.0, [0.0, 0.0]), Some(since_boot), ALONE, Model::Auto);
        assert!(probe(0.0).doubt > 0.08);
        assert!(probe(0.8).owners.utilization > probe(0.0).owners.utilization + 0.1);
        assert!(fit(&series(60.0, [0.0; 1440]), Some(0.0), ALONE, Model::Auto).doubt < 0.01);
    }
}
