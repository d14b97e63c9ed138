//! One host's load from now on, under any model.

use std::sync::Arc;

use gleaner_model::{OwnerLoad, Seconds, ServiceTime};
use rand::RngExt;
use rand_distr::{Beta, Distribution};

use super::analogues::Analogues;
use super::carry::{self, BANDS};
use super::future::{self, Luck};
use super::guess::{Guess, chance_below};
use super::memory::ANALOGUES;
use super::together::Swings;
use crate::{BUSIEST, LoadPath, OwnerQueue, Random};

/// Where no jobs were measured, all variation is in the doubt, and the queue's jobs are too short to add any.
const UNSEEN_JOBS: ServiceTime = ServiceTime::Gamma { mean: Seconds(0.01), deviation: Seconds(0.01) };
/// No prediction from history is ever certain.
pub(super) const LEAST_DOUBT: f64 = 1e-4;
/// A cycle of this strength is worth naming.
const CLEAR_CYCLE: f64 = 0.2;

/// What a prospect rests on.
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
    /// Model `mg1`.
    LastDay,
    /// Model `nws`.
    BestPerformer,
}

/// A host's load from now on, as guests will feel it.
#[derive(Clone, Debug)]
pub struct LoadForecast {
    law: Law,
    basis: ForecastBasis,
    /// When the host is open, if not always. `load` and `queue` are of its owners alone.
    hours: Option<Arc<LoadPath>>,
    /// Where those hours are only typical, as behind a batch queue: those that may come, all equally likely.
    openings: Vec<Arc<LoadPath>>,
}

#[derive(Clone, Debug)]
enum Law {
    Exact(OwnerQueue),
    /// A level that lasts, with a Beta distribution of that deviation round the queue's.
    Level {
        queue: OwnerQueue,
        doubt: f64,
        has_jobs: bool,
    },
    Guessed(OwnerQueue, Guess),
    Analogues(Arc<Analogues>),
}

/// For each band, a prospect's analogues from the lightest to the busiest until about then.
#[derive(Clone, Debug)]
pub(super) struct Ranking(Vec<[u8; ANALOGUES]>);

impl LoadForecast {
    pub fn declared(owners: OwnerLoad) -> Self {
        Self::exact(owners, ForecastBasis::Declared)
    }

    /// No owners, but a queue to wait in.
    pub(crate) fn queued((typical, openings): (LoadPath, Vec<LoadPath>)) -> Self {
        let idle = Self::declared(OwnerLoad { utilization: 0.0, service: UNSEEN_JOBS });
        Self { hours: Some(typical.into()), openings: openings.into_iter().map(Arc::new).collect(), ..idle }
    }

    pub(super) fn exact(owners: OwnerLoad, basis: ForecastBasis) -> Self {
        Self { law: Law::Exact(OwnerQueue::new(owners)), basis, hours: None, openings: Vec::new() }
    }

    pub(super) fn level(utilization: f64, doubt: f64, jobs: Option<ServiceTime>, basis: ForecastBasis) -> Self {
        let queue = OwnerQueue::new(OwnerLoad { utilization, service: jobs.unwrap_or(UNSEEN_JOBS) });
        Self { law: Law::Level { queue, doubt, has_jobs: jobs.is_some() }, basis, hours: None, openings: Vec::new() }
    }

    pub(super) fn guessed(guess: Guess, service: ServiceTime, basis: ForecastBasis) -> Self {
        Self {
            law: Law::Guessed(OwnerQueue::new(OwnerLoad { utilization: guess.mean, service }), guess),
            basis,
            hours: None,
            openings: Vec::new(),
        }
    }

    pub(super) fn by_analogy(analogues: Analogues) -> Self {
        let memory = &analogues.memory;
        let basis = match memory.cycles {
            cycles if cycles.weekly > CLEAR_CYCLE => ForecastBasis::WeeklyCycle,
            cycles if cycles.daily > CLEAR_CYCLE => ForecastBasis::DailyCycle,
            _ if memory.grid.cell * memory.watched < Seconds::DAY * 2.0 => ForecastBasis::ShortHistory,
            _ => ForecastBasis::History,
        };
        Self { law: Law::Analogues(Arc::new(analogues)), basis, hours: None, openings: Vec::new() }
    }

    pub(crate) fn within(self, hours: Option<LoadPath>) -> Self {
        Self { hours: hours.map(Arc::new).or(self.hours), ..self }
    }

    pub(crate) fn hours(&self) -> Option<&Arc<LoadPath>> {
        self.hours.as_ref()
    }

    pub(super) fn draw_hours(&self, random: &mut Random) -> Option<Arc<LoadPath>> {
        let drawn = (!self.openings.is_empty()).then(|| &self.openings[random.random_range(0..self.openings.len())]);
        drawn.or(self.hours()).cloned()
    }

    pub fn basis(&self) -> ForecastBasis {
        self.basis
    }

    /// The expected mean load from now until `horizon`.
    pub fn load(&self, horizon: Seconds) -> f64 {
        match &self.law {
            Law::Exact(queue) | Law::Level { queue, .. } | Law::Guessed(queue, _) => queue.utilization(),
            Law::Analogues(analogues) => analogues.load(horizon).min(BUSIEST),
        }
    }

    /// The deviation of that mean load, apart from what `queue`'s jobs add. Zero only if `queue` is the whole law.
    pub fn doubt(&self, horizon: Seconds) -> f64 {
        match &self.law {
            Law::Exact(_) if self.hours.is_some() => LEAST_DOUBT,
            Law::Exact(_) => 0.0,
            Law::Level { doubt, .. } => *doubt,
            Law::Guessed(_, guess) => guess.deviation(),
            Law::Analogues(analogues) => {
                // The analogues hold the jobs' variation too, as far as cells show it.
                let by_jobs = analogues.memory.jobs.map_or(0.0, |_| {
                    let queue = self.queue(horizon);
                    let square = queue.service_mean().0.powi(2) + queue.service_deviation().0.powi(2);
                    queue.arrival_rate() * square / horizon.max(analogues.memory.grid.cell).0
                });
                let variance = analogues.variance(horizon);
                let by_jobs = (by_jobs * analogues.share_held(horizon)).min(variance / 2.0);
                (variance - by_jobs).sqrt().max(LEAST_DOUBT)
            }
        }
    }

    /// The M/G/1 queue that stands for the owners until `horizon`.
    pub fn queue(&self, horizon: Seconds) -> OwnerQueue {
        match &self.law {
            Law::Exact(queue) | Law::Level { queue, .. } | Law::Guessed(queue, _) => *queue,
            Law::Analogues(analogues) => {
                let service = analogues.memory.jobs.unwrap_or(UNSEEN_JOBS);
                OwnerQueue::new(OwnerLoad { utilization: self.load(horizon), service })
            }
        }
    }

    pub(super) fn swings(&self) -> Option<&Swings> {
        if let Law::Analogues(analogues) = &self.law { Some(&analogues.memory.swings) } else { None }
    }

    pub(super) fn ranking(&self) -> Ranking {
        let Law::Analogues(analogues) = &self.law else { return Ranking(Vec::new()) };
        let ranked = |start: &usize| {
            let loads = analogues.loads(analogues.memory.grid.cell * (2 * start).max(1) as f64);
            let mut order = std::array::from_fn(|index| index as u8);
            order.sort_by(|&one, &other| loads[usize::from(one)].total_cmp(&loads[usize::from(other)]));
            order
        };
        Ranking(BANDS.iter().map(ranked).collect())
    }

    /// `ranking` is this prospect's own.
    pub(super) fn draw(
        &self,
        ranking: &Ranking,
        luck: impl FnOnce(&mut Random) -> Luck,
        horizon: Seconds,
        random: &mut Random,
    ) -> LoadPath {
        match &self.law {
            Law::Exact(queue) => LoadPath::steady(*queue),
            Law::Level { queue, doubt, has_jobs } => {
                let mean = queue.utilization();
                let weight = mean * (1.0 - mean) / doubt.powi(2) - 1.0;
                let level = Beta::new(mean * weight, (1.0 - mean) * weight).map_or(mean, |beta| beta.sample(random));
                LoadPath::new([], level, has_jobs.then_some(*queue))
            }
            Law::Guessed(queue, guess) => LoadPath::steady(queue.at_utilization(guess.level(luck(random).load))),
            Law::Analogues(analogues) => {
                let (luck, cell) = (luck(random), analogues.memory.grid.cell);
                let rank = ((chance_below(luck.load) * ANALOGUES as f64) as usize).min(ANALOGUES - 1);
                let first = &analogues.all[usize::from(ranking.0[carry::band(horizon / cell)][rank])];
                let future = future::draw(analogues, first, luck, horizon, random);
                let stepped = future.steps.last().map_or(Seconds::ZERO, |step| step.0);
                let jobs = analogues.memory.jobs.map(|jobs| {
                    let service = shortened(jobs, share_unseen(cell, stepped, horizon));
                    OwnerQueue::new(OwnerLoad { utilization: analogues.guess.mean, service })
                });
                LoadPath::new(future.steps, future.beyond, jobs)
            }
        }
    }
}

/// The share of the jobs' variance until `horizon` that steps do not hold: what is within a cell, or after the last.
fn share_unseen(cell: Seconds, stepped: Seconds, horizon: Seconds) -> f64 {
    (1.0 - stepped.min(horizon) / (cell + horizon)).clamp(1e-3, 1.0)
}

/// At one utilization, the variance that jobs cause is in proportion to their length.
fn shortened(jobs: ServiceTime, share: f64) -> ServiceTime {
    match jobs {
        ServiceTime::Gamma { mean, deviation } => {
            ServiceTime::Gamma { mean: mean * share, deviation: deviation * share }
        }
        ServiceTime::Pareto { shape, min, max } => ServiceTime::Pareto { shape, min: min * share, max: max * share },
    }
}
