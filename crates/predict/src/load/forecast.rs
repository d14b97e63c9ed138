//! One host's load from now on, under any predictor.

use std::sync::Arc;

use gleaner_model::{OwnerLoad, Seconds, ServiceTime};
use rand::RngExt;
use rand_distr::{Beta, Distribution};

use super::WallClock;
use super::analogues::{Analogues, NormalScores, Ranking};
use super::pool::LoadChanges;
use super::prior::LevelPrior;
use crate::availability::OutageForecast;
use crate::completion::UNSEEN_JOBS;
use crate::{Availability, LoadPath, MAX_UTILIZATION, Observed, OwnerQueue, Random};

/// No prediction from history is ever certain.
pub(super) const LEAST_DOUBT: f64 = 1e-4;

/// What a load forecast rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ForecastBasis {
    Declared,
    /// What is usual, and the counters since boot if there are any.
    Nothing,
    /// A few samples.
    Probe,
    /// Similar moments in too little history to show a cycle.
    ShortHistory,
    /// Similar moments in history that shows no clear cycle.
    History,
    DailyCycle,
    WeeklyCycle,
    /// The last day's mean and jobs, under predictor `mg1`.
    LastDay,
    /// The best simple predictor, under `nws`.
    BestPerformer,
}

/// A host's load from now on, as guests will feel it.
#[derive(Clone, Debug)]
pub struct LoadForecast {
    distribution: LoadDistribution,
    basis: ForecastBasis,
    /// When the host is open, if not always. `load` and `queue` are of its owners alone.
    hours: Option<Arc<LoadPath>>,
    /// Where those hours are only typical, as behind a batch queue: those that may come, all equally likely.
    openings: Vec<Arc<LoadPath>>,
    /// When the host will be off, if it ever has been. `load` and `queue` are of the time in which it is not.
    outages: Option<Arc<OutageForecast>>,
    /// The clock that `distribution` keeps to, if that is going to be changed.
    clock: Option<WallClock>,
}

/// The distribution of the future load.
#[derive(Clone, Debug)]
enum LoadDistribution {
    /// A stationary queue that is known exactly.
    Exact(OwnerQueue),
    /// A level that lasts, with a Beta distribution of that deviation round the queue's.
    Level {
        queue: OwnerQueue,
        doubt: f64,
        has_jobs: bool,
    },
    /// A level that lasts, drawn from the prior.
    Prior(OwnerQueue, LevelPrior),
    Analogues(Arc<Analogues>),
}

impl LoadForecast {
    /// The load that a sweep file states.
    pub fn declared(owners: OwnerLoad) -> Self {
        Self::exact(owners, ForecastBasis::Declared)
    }

    /// A batch host: it has no owners, but a queue to wait in.
    pub(crate) fn queued((typical, openings): (LoadPath, Vec<LoadPath>)) -> Self {
        let idle = Self::declared(OwnerLoad { utilization: 0.0, service: UNSEEN_JOBS });
        Self { hours: Some(typical.into()), openings: openings.into_iter().map(Arc::new).collect(), ..idle }
    }

    fn always_open(distribution: LoadDistribution, basis: ForecastBasis) -> Self {
        Self { distribution, basis, hours: None, openings: Vec::new(), outages: None, clock: None }
    }

    pub(super) fn exact(owners: OwnerLoad, basis: ForecastBasis) -> Self {
        Self::always_open(LoadDistribution::Exact(OwnerQueue::new(owners)), basis)
    }

    pub(super) fn level(utilization: f64, doubt: f64, jobs: Option<ServiceTime>, basis: ForecastBasis) -> Self {
        let queue = OwnerQueue::new(OwnerLoad { utilization, service: jobs.unwrap_or(UNSEEN_JOBS) });
        Self::always_open(LoadDistribution::Level { queue, doubt, has_jobs: jobs.is_some() }, basis)
    }

    pub(super) fn from_prior(prior: LevelPrior, service: ServiceTime, basis: ForecastBasis) -> Self {
        let queue = OwnerQueue::new(OwnerLoad { utilization: prior.mean, service });
        Self::always_open(LoadDistribution::Prior(queue, prior), basis)
    }

    pub(super) fn by_analogy(analogues: Analogues) -> Self {
        let basis = analogues.basis();
        Self::always_open(LoadDistribution::Analogues(Arc::new(analogues)), basis)
    }

    pub(crate) fn within(self, hours: Option<LoadPath>) -> Self {
        Self { hours: hours.map(Arc::new).or(self.hours), ..self }
    }

    pub(super) fn by_the_clock(self, clock: WallClock) -> Self {
        Self { clock: clock.will_change().then_some(clock), ..self }
    }

    /// The forecast for a host that also goes off, as was `learned` from what was `observed`.
    pub fn with_outages(self, learned: Option<Arc<Availability>>, observed: &Observed) -> Self {
        let outages = learned.map(|learned| OutageForecast::new(learned, observed, self.hours.clone()).into());
        Self { outages, ..self }
    }

    pub(crate) fn outages(&self) -> Option<&Arc<OutageForecast>> {
        self.outages.as_ref()
    }

    pub(crate) fn hours(&self) -> Option<&Arc<LoadPath>> {
        self.hours.as_ref()
    }

    pub(super) fn draw_hours(&self, random: &mut Random) -> Option<Arc<LoadPath>> {
        if self.openings.is_empty() {
            return self.hours.clone();
        }
        Some(Arc::clone(&self.openings[random.random_range(0..self.openings.len())]))
    }

    pub fn basis(&self) -> ForecastBasis {
        self.basis
    }

    /// The expected mean load from now until `horizon`.
    pub fn load(&self, horizon: Seconds) -> f64 {
        match &self.distribution {
            LoadDistribution::Exact(queue)
            | LoadDistribution::Level { queue, .. }
            | LoadDistribution::Prior(queue, _) => queue.utilization(),
            LoadDistribution::Analogues(analogues) => analogues.load(horizon).min(MAX_UTILIZATION),
        }
    }

    /// The deviation of the mean load until `horizon`, apart from what `queue`'s jobs add. Zero only if `queue` is the
    /// whole distribution.
    pub fn doubt(&self, horizon: Seconds) -> f64 {
        match &self.distribution {
            LoadDistribution::Exact(_) if self.hours.is_some() || self.outages.is_some() => LEAST_DOUBT,
            LoadDistribution::Exact(_) => 0.0,
            LoadDistribution::Level { doubt, .. } => *doubt,
            LoadDistribution::Prior(_, prior) => prior.deviation(),
            LoadDistribution::Analogues(analogues) => {
                // The analogues hold the jobs' variation too, as far as cells show it.
                let by_jobs = analogues.jobs().map_or(0.0, |_| {
                    let queue = self.queue(horizon);
                    let square = queue.service_mean().0.powi(2) + queue.service_deviation().0.powi(2);
                    queue.arrival_rate() * square / horizon.max(analogues.cell()).0
                });
                let variance = analogues.variance(horizon);
                let by_jobs = (by_jobs * analogues.share_held(horizon)).min(variance / 2.0);
                (variance - by_jobs).sqrt().max(LEAST_DOUBT)
            }
        }
    }

    /// The M/G/1 queue that stands for the owners until `horizon`.
    pub fn queue(&self, horizon: Seconds) -> OwnerQueue {
        match &self.distribution {
            LoadDistribution::Exact(queue)
            | LoadDistribution::Level { queue, .. }
            | LoadDistribution::Prior(queue, _) => *queue,
            LoadDistribution::Analogues(analogues) => {
                let service = analogues.jobs().unwrap_or(UNSEEN_JOBS);
                OwnerQueue::new(OwnerLoad { utilization: self.load(horizon), service })
            }
        }
    }

    pub(super) fn changes(&self) -> Option<&LoadChanges> {
        if let LoadDistribution::Analogues(analogues) = &self.distribution { Some(analogues.changes()) } else { None }
    }

    pub(super) fn ranking(&self) -> Ranking {
        if let LoadDistribution::Analogues(analogues) = &self.distribution {
            analogues.ranking()
        } else {
            Ranking::default()
        }
    }

    /// Draws one path, in detail until about `horizon`. `ranking` must be this forecast's own.
    pub(super) fn draw(
        &self,
        ranking: &Ranking,
        scores: impl FnOnce(&mut Random) -> NormalScores,
        horizon: Seconds,
        random: &mut Random,
    ) -> LoadPath {
        match &self.distribution {
            LoadDistribution::Exact(queue) => LoadPath::steady(*queue),
            LoadDistribution::Level { queue, doubt, has_jobs } => {
                let mean = queue.utilization();
                let weight = mean * (1.0 - mean) / doubt.powi(2) - 1.0;
                let level = Beta::new(mean * weight, (1.0 - mean) * weight).map_or(mean, |beta| beta.sample(random));
                LoadPath::new([], level, has_jobs.then_some(*queue))
            }
            LoadDistribution::Prior(queue, prior) => {
                LoadPath::steady(queue.at_utilization(prior.level(scores(random).load)))
            }
            LoadDistribution::Analogues(analogues) => {
                let cell = analogues.cell();
                let future = analogues.draw(ranking, scores(random), horizon, random);
                let stepped = future.steps.last().map_or(Seconds::ZERO, |step| step.0);
                let jobs = analogues.jobs().map(|jobs| {
                    let service = shortened(jobs, share_unseen(cell, stepped, horizon));
                    OwnerQueue::new(OwnerLoad { utilization: analogues.long_run_load(), service })
                });
                LoadPath::new(future.steps, future.beyond, jobs).by_the_clock(self.clock)
            }
        }
    }
}

/// The share of the jobs' variance until `horizon` that steps do not hold: what is within a cell, or after the last.
fn share_unseen(cell: Seconds, stepped: Seconds, horizon: Seconds) -> f64 {
    (1.0 - stepped.min(horizon) / (cell + horizon)).clamp(1e-3, 1.0)
}

/// The jobs with `share` of their variance. At one utilization, the variance that jobs cause is in proportion to their
/// length.
fn shortened(jobs: ServiceTime, share: f64) -> ServiceTime {
    match jobs {
        ServiceTime::Gamma { mean, deviation } => {
            ServiceTime::Gamma { mean: mean * share, deviation: deviation * share }
        }
        ServiceTime::Pareto { shape, min, max } => ServiceTime::Pareto { shape, min: min * share, max: max * share },
    }
}
