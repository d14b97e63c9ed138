//! How a log's jobs fared.

use gleaner_model::{BatchLog, LoggedJob, Seconds};
use serde::Serialize;

/// A job counts as having run at least this long in its slowdown, and in its expansion factor.
const SLOWDOWN_BOUND: Seconds = Seconds(10.0);
const EXPANSION_BOUND: Seconds = Seconds(1.0);

/// The usual measures of a batch schedule. Users' programs rely on these names.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Score {
    pub jobs: usize,
    pub processors: u32,
    pub mean_wait: Seconds,
    pub max_wait: Seconds,
    pub mean_response: Seconds,
    /// The mean response time, weighted by each job's processors times its run time.
    pub weighted_response_time: Seconds,
    pub mean_bounded_slowdown: f64,
    pub expansion_factor: f64,
    /// The time from the first submission to the last end.
    pub makespan: Seconds,
    pub utilization: f64,
}

impl Score {
    pub fn of(log: &BatchLog, starts: &[Seconds]) -> Self {
        let waits = || log.jobs.iter().zip(starts).map(|(job, &start)| (job, start - job.submitted));
        let sum = |term: fn(&LoggedJob, Seconds) -> f64| waits().map(|(job, wait)| term(job, wait)).sum::<f64>();
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let mean = |term| ratio(sum(term), log.jobs.len() as f64);
        let area = sum(|job, _| f64::from(job.width) * job.ran.0);
        let last = waits().map(|(job, wait)| job.submitted + wait + job.ran).max().unwrap_or_default();
        let makespan = last - log.jobs.first().map_or(last, |first| first.submitted);
        Self {
            jobs: log.jobs.len(),
            processors: log.processors,
            mean_wait: Seconds(mean(|_, wait| wait.0)),
            max_wait: waits().map(|(_, wait)| wait).max().unwrap_or_default(),
            mean_response: Seconds(mean(|job, wait| (wait + job.ran).0)),
            weighted_response_time: Seconds(ratio(
                sum(|job, wait| f64::from(job.width) * job.ran.0 * (wait + job.ran).0),
                area,
            )),
            mean_bounded_slowdown: mean(|job, wait| ((wait + job.ran) / job.ran.max(SLOWDOWN_BOUND)).max(1.0)),
            expansion_factor: mean(|job, wait| 1.0 + wait / job.ran.max(EXPANSION_BOUND)),
            makespan,
            utilization: ratio(area, f64::from(log.processors) * makespan.0),
        }
    }
}
