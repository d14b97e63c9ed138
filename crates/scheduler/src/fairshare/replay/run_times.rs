//! Predicting a job's run time from those that its user has finished.

use std::collections::{BTreeMap, VecDeque};

use gleaner_model::Seconds;

use super::machine::JobRequest;
use crate::fairshare::BackfillJob;

const REMEMBERED: usize = 32;
/// An earlier job counts this much less for each that has ended since, if it asked for another time, and if it had
/// another width.
const OLDER: f64 = 0.8;
const OTHER_LIMIT: f64 = 0.2;
const OTHER_WIDTH: f64 = 0.5;

/// Each user's latest jobs, newest first.
#[derive(Default)]
pub(super) struct RunTimePredictor(BTreeMap<i64, VecDeque<(JobRequest, Seconds)>>);

/// How long one job may take.
pub(super) struct RunTimeEstimate {
    /// The job as it is predicted before it starts.
    pub(super) fresh: BackfillJob,
    /// The run times of the user's earlier jobs, rising, with their weights.
    times: Vec<(Seconds, f64)>,
}

impl RunTimePredictor {
    pub(super) fn learn(&mut self, request: JobRequest, ran: Seconds) {
        let past = self.0.entry(request.user).or_default();
        past.push_front((request, ran));
        past.truncate(REMEMBERED);
    }

    pub(super) fn estimate(&self, JobRequest { submitted, user, width, limit }: JobRequest) -> RunTimeEstimate {
        let weigh = |((earlier, ran), age): (&(JobRequest, Seconds), i32)| {
            let unless = |is_same: bool, weight: f64| if is_same { 1.0 } else { weight };
            let likeness = unless(earlier.limit == limit, OTHER_LIMIT) * unless(earlier.width == width, OTHER_WIDTH);
            (limit.unwrap_or(*ran).min(*ran), OLDER.powi(age) * likeness)
        };
        let mut times = Vec::from_iter(self.0.get(&user).into_iter().flatten().zip(0..).map(weigh));
        times.sort_by_key(|&(time, _)| time);
        RunTimeEstimate {
            fresh: BackfillJob { width, since: submitted, predicted: median(&times).or(limit), limit },
            times,
        }
    }
}

impl RunTimeEstimate {
    /// What is left of the job while it runs. One that has outlasted all like it should last as long again.
    pub(super) fn left(&self, since: Seconds, now: Seconds) -> BackfillJob {
        let ran = now - since;
        let longer = &self.times[self.times.partition_point(|&(time, _)| time <= ran)..];
        let limit = self.fresh.limit.map(|limit| limit - ran);
        let predicted = match median(longer) {
            Some(time) => Some(time - ran),
            None if self.times.is_empty() && limit.is_some() => limit,
            None => Some(limit.unwrap_or(ran).min(ran)),
        };
        BackfillJob { since, predicted, limit, ..self.fresh }
    }
}

/// The weighted median. Many jobs fail at once, and a mean would fall between those and the rest.
fn median(times: &[(Seconds, f64)]) -> Option<Seconds> {
    let mut left = times.iter().map(|&(_, weight)| weight).sum::<f64>() / 2.0;
    let is_past_half = |&&(_, weight): &&(Seconds, f64)| {
        left -= weight;
        left <= 0.0
    };
    times.iter().find(is_past_half).map(|&(time, _)| time)
}
