//! A program's fitted cost model, in the scheduler's own terms: tasks, hosts and seconds.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gleaner_model::{HostId, Seconds, Speed, TaskDemand, Work};

use super::features::{Features, Subject};
use super::law::CostLaw;
use super::posterior::{Posterior, Query};
use super::sampler::{CeilingScale, Row};
use super::summary::{Summary, mean_and_variance};
use super::{CostBelief, PlacedTask};
use crate::Random;

/// The mean costs of so many points are remembered, as plans ask for each many times.
const POINTS_REMEMBERED: usize = 1 << 16;
/// Where a figure needs every task under every sample, so many of each stand for all.
const ROWS_COMPARED: usize = 32;
const SAMPLES_COMPARED: usize = 48;

/// How a program's time depends on where it runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// The share of its time at speed 1 that a task spends waiting.
    pub(super) waiting: f64,
}

impl Pace {
    /// The time for a unit of work. The part that needs no CPU is no shorter on a faster one.
    pub(super) fn seconds_at(self, speed: Speed) -> f64 {
        (1.0 - self.waiting) / speed.0 + self.waiting
    }
}

#[derive(Debug)]
pub(super) struct CostModel {
    features: Arc<Features>,
    posterior: Posterior,
    summary: Summary,
    pace: Pace,
    /// What has to be added to the logarithm of a stated cost to give that of the median work that was expected.
    to_median: f64,
    /// The logarithm of the seconds that a unit of work has taken on a typical host.
    usual_slowness: f64,
    /// The ratio of the program's time on each host to what the host's speed would say.
    slowness: BTreeMap<HostId, f64>,
    /// The stated and the mean cost of each point that has been asked about.
    remembered: Vec<OnceLock<(Work, Work)>>,
}

impl CostModel {
    /// `rows` are those that the posterior was fitted to.
    pub(super) fn new(features: Arc<Features>, posterior: Posterior, rows: &[Row], pace: Pace, to_median: f64) -> Self {
        let seen = rows.iter().step_by(rows.len().div_ceil(ROWS_COMPARED)).map(|row| Query {
            subject: Subject { host: None, ..row.subject },
            expected: row.expected,
            slowness: row.seconds - row.work,
            done: f64::NEG_INFINITY,
        });
        let summary = Summary::of(&posterior, &Vec::from_iter(seen));
        let mut slowness = BTreeMap::new();
        for host in rows.iter().filter_map(|row| row.subject.host) {
            slowness.entry(host).or_insert_with(|| summary.slowness(&posterior, host));
        }
        Self {
            usual_slowness: mean_and_variance(rows.iter().map(|row| row.seconds - row.work)).0,
            remembered: vec![OnceLock::new(); features.points().min(POINTS_REMEMBERED)],
            features,
            posterior,
            summary,
            pace,
            to_median,
            slowness,
        }
    }

    pub(super) fn pace(&self) -> Pace {
        self.pace
    }

    /// The task at that point and with that stated cost, before it has begun on a typical host.
    fn query(&self, point: u32, stated: Work) -> Query<'_> {
        let expected = stated.0.max(1e-300).ln() + self.to_median;
        Query {
            subject: self.features.subject(point),
            expected,
            slowness: self.usual_slowness,
            done: f64::NEG_INFINITY,
        }
    }

    fn slowness_of(&self, host: HostId) -> f64 {
        self.slowness.get(&host).copied().unwrap_or(1.0)
    }

    /// The task after `done` idle seconds on its host, and the seconds that a unit of work takes there.
    fn query_on(&self, task: PlacedTask, done: Seconds) -> (Query<'_>, f64) {
        let (stated, speed) = task.stated();
        let seconds = self.pace.seconds_at(speed);
        let query = self.query(task.demand.point, stated * self.slowness_of(task.host));
        (Query { slowness: seconds.ln(), done: (done.0 / seconds).ln(), ..query }, seconds)
    }

    /// The most work that the task's timeout leaves it on a typical host.
    fn within_timeout(&self, demand: &TaskDemand, law: CostLaw) -> CostLaw {
        demand.needs.timeout.map_or(law, |timeout| law.at_most(timeout.0 / self.usual_slowness.exp()))
    }

    fn law(&self, demand: &TaskDemand, stated: Work) -> CostLaw {
        self.within_timeout(demand, self.summary.law(&self.posterior, &self.query(demand.point, stated)))
    }

    /// The mean work of the task, if it was stated to cost that much.
    pub(super) fn work(&self, demand: &TaskDemand, stated: Work) -> Work {
        if stated.0 == 0.0 {
            return stated;
        }
        let mean = || Work(self.law(demand, stated).mean());
        let remembered = self.remembered.get(demand.point as usize).map(|known| known.get_or_init(|| (stated, mean())));
        remembered.filter(|(known_for, _)| *known_for == stated).map_or_else(mean, |&(_, work)| work)
    }

    /// The task's mean time on its host if that were idle.
    pub(super) fn idle_time(&self, task: PlacedTask) -> Seconds {
        let (stated, speed) = task.stated();
        let seconds = self.pace.seconds_at(speed);
        let cutoff = self.summary.ceiling().map(|ceiling| match ceiling.scale {
            CeilingScale::Work => Seconds(ceiling.height.exp() * seconds),
            CeilingScale::Seconds => Seconds(ceiling.height.exp()),
        });
        let time = Seconds(self.work(task.demand, stated).0 * seconds * self.slowness_of(task.host));
        cutoff.into_iter().chain(task.demand.needs.timeout).fold(time, Seconds::min)
    }

    /// The law of the task's idle time on its host. Only its limit allows for the time that is `done`.
    pub(super) fn time_law(&self, task: PlacedTask, done: Seconds) -> CostLaw {
        let (query, seconds) = self.query_on(task, done);
        self.summary.law(&self.posterior, &query).times(seconds)
    }

    /// The deviation of the logarithm of the task's cost, were that lognormal with the same mean and variance.
    pub(super) fn spread(&self, demand: &TaskDemand) -> f64 {
        self.law(demand, demand.cost).relative_variance().ln_1p().sqrt()
    }

    /// The uncertainty in the cost of those tasks, taken together.
    pub(super) fn belief(&self, demands: &[&TaskDemand]) -> CostBelief {
        let samples = self.posterior.samples().len();
        let compared = (0..samples).step_by(samples.div_ceil(SAMPLES_COMPARED));
        let queries = Vec::from_iter(demands.iter().map(|&demand| (demand, self.query(demand.point, demand.cost))));
        let total = |sample: usize| -> f64 {
            let mean = |(demand, query): &(&TaskDemand, Query)| {
                self.within_timeout(demand, self.posterior.law(sample, query)).mean()
            };
            queries.iter().map(mean).sum()
        };
        let mut logs = Vec::from_iter(compared.map(|sample| total(sample).max(1e-300).ln()));
        logs.sort_by(f64::total_cmp);
        let (_, shared) = mean_and_variance(logs.iter().copied());

        let mut planned = 1e-300;
        let mut squares = 1e-300;
        let mut variance = 0.0;
        for demand in demands {
            let law = self.law(demand, demand.cost);
            let mean = law.mean();
            planned += mean;
            squares += mean * mean;
            variance += law.relative_variance() * mean * mean;
        }
        CostBelief {
            spread: ((variance / squares).ln_1p() - shared).max(0.0).sqrt(),
            doubt: shared.sqrt(),
            bias: logs[logs.len() / 2] + shared / 2.0 - f64::ln(planned),
        }
    }

    /// Draws the task's idle time on its host, given that it is more than `done`.
    pub(super) fn draw(&self, task: PlacedTask, done: Seconds, future: u64, random: &mut Random) -> Seconds {
        let (query, seconds) = self.query_on(task, done);
        Seconds(self.posterior.draw(&query, future, random).exp() * seconds)
    }
}
