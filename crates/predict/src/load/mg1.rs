//! Predictor `mg1`: the stationary M/G/1 queue that fits the last day.

use gleaner_model::{OwnerLoad, Sample, Seconds, ServiceTime};

use super::{CoreSharing, latest, total};
use crate::MAX_UTILIZATION;

/// The utilization and the job length that are assumed of a shared machine about which nothing is known.
pub(super) const USUAL_UTILIZATION: f64 = 0.15;
const USUAL_JOB: Seconds = Seconds::MINUTE;
/// Fewer jobs than this say too little about their lengths.
const ENOUGH_JOBS: f64 = 5.0;

pub(super) fn fit(history: &[Sample], busy_since_boot: Option<f64>, crowding: CoreSharing) -> OwnerLoad {
    let day = latest(history, Seconds::DAY);
    let mean = crowding.felt_over(day).unwrap_or_else(|| long_run(busy_since_boot, crowding));
    let service = measured_jobs(day, crowding).unwrap_or_else(|| fitted_jobs(day, mean, crowding));
    OwnerLoad { utilization: mean.min(MAX_UTILIZATION), service }
}

/// The load to expect with no samples.
pub(super) fn long_run(busy_since_boot: Option<f64>, crowding: CoreSharing) -> f64 {
    busy_since_boot.map_or(USUAL_UTILIZATION.max(crowding.felt(USUAL_UTILIZATION)), |busy| crowding.felt(busy))
}

/// The owners' job lengths, if the samples saw enough jobs.
pub(super) fn measured_jobs(samples: &[Sample], crowding: CoreSharing) -> Option<ServiceTime> {
    let usage = total(samples);
    let (mean, deviation) = usage.service_time().filter(|_| usage.jobs * f64::from(crowding.cores) >= ENOUGH_JOBS)?;
    Some(ServiceTime::Gamma { mean: Seconds(mean), deviation: Seconds(deviation) })
}

/// Jobs are not visible in a utilization series, so choose exponential ones that give its variance:
/// work arrives with variance λE[S²] = 2ρE[S] a second.
fn fitted_jobs(day: &[Sample], utilization: f64, crowding: CoreSharing) -> ServiceTime {
    let fitted =
        variance_rate(day, crowding).filter(|_| utilization > 0.0).map(|rate| Seconds(rate / (2.0 * utilization)));
    let mean = fitted.map_or(USUAL_JOB, |mean| mean.max(Seconds(1e-3)));
    ServiceTime::Gamma { mean, deviation: mean }
}

/// The variance of the owners' work over a long stretch, for each second of it.
fn variance_rate(samples: &[Sample], crowding: CoreSharing) -> Option<f64> {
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
    use gleaner_collectors::Usage;
    use gleaner_model::Moment;

    use super::super::tests::{ALONE, series};
    use super::*;
    use crate::OwnerQueue;

    #[test]
    fn a_series_gives_the_last_days_mean_and_its_variance() {
        let loads = (0..48).map(|hour| if hour < 24 { 0.9 } else { 0.2 + 0.2 * f64::from(hour % 2) });
        let queue = OwnerQueue::new(fit(&series(3600.0, loads), None, ALONE));
        assert!((queue.utilization() - 0.3).abs() < 1e-9);
        let variance_rate = queue.deviation(Seconds(1.0)).0.powi(2) * 0.7_f64.powi(3);
        assert!((variance_rate - 0.01 * 3600.0 * 24.0 / 23.0).abs() < 1e-6);
    }

    #[test]
    fn measured_jobs_give_the_service_time() {
        let usage =
            Usage { seconds: 100.0, busy: 20.0, jobs: 10.0, job_seconds: 20.0, job_squares: 50.0, withheld: 0.0 };
        let queue = OwnerQueue::new(fit(&[Sample { end: Moment(100.0), usage }], None, ALONE));
        assert!((queue.arrival_rate() - 0.1).abs() < 1e-9);
        assert_eq!(queue.service_deviation(), Seconds(1.0));
    }

    #[test]
    fn spare_cores_absorb_load() {
        let utilization = |guests| fit(&series(60.0, [0.5]), None, CoreSharing { cores: 8, guests }).utilization;
        assert_eq!([4, 8, 16].map(utilization), [0.0, 0.5, 0.75]);
    }
}
