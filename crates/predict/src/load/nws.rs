//! Model `nws`: of several simple predictors, the one that has best told each next value lately.

use gleaner_model::{Sample, Seconds, ServiceTime};

use super::grid::{self, Grid};
use super::prospect::LEAST_DOUBT;
use super::{Crowding, ForecastBasis, LoadForecast, latest, stationary};
use crate::BUSIEST;

/// Predictors see this many cells, and are judged on as many.
const RECENT: usize = 144;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Predictor {
    /// Of so many of the last values. One is the last value, and `RECENT` the running mean.
    Mean(usize),
    Median(usize),
    /// Exponential, with this weight on the newest value.
    Smoothed(f64),
}

const PREDICTORS: [Predictor; 10] = [
    Predictor::Mean(1),
    Predictor::Mean(5),
    Predictor::Mean(20),
    Predictor::Mean(RECENT),
    Predictor::Median(5),
    Predictor::Median(21),
    Predictor::Smoothed(0.05),
    Predictor::Smoothed(0.2),
    Predictor::Smoothed(0.5),
    Predictor::Smoothed(0.75),
];

impl Predictor {
    /// `loads` is not empty.
    fn predict(self, loads: &[f64]) -> f64 {
        let last = |count: usize| &loads[loads.len().saturating_sub(count)..];
        match self {
            Self::Mean(count) => last(count).iter().sum::<f64>() / last(count).len() as f64,
            Self::Median(count) => {
                let mut sorted = last(count).to_vec();
                sorted.sort_by(f64::total_cmp);
                sorted[sorted.len() / 2]
            }
            Self::Smoothed(gain) => {
                last(RECENT).iter().fold(last(RECENT)[0], |level, load| level + gain * (load - level))
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Performer {
    predictor: Predictor,
    /// The root of its mean squared error.
    error: f64,
    cell: Seconds,
    crowding: Crowding,
    jobs: Option<ServiceTime>,
}

impl Performer {
    /// `None` if there is too little history.
    pub(super) fn best(history: &[Sample], crowding: Crowding) -> Option<Self> {
        let grid = Grid::of(history, crowding)?;
        let loads: Vec<f64> = grid.known().collect();
        let judged = loads.len().saturating_sub(RECENT).max(1)..loads.len();
        let scored = PREDICTORS.map(|predictor| {
            let squares = judged.clone().map(|next| (loads[next] - predictor.predict(&loads[..next])).powi(2));
            (predictor, (squares.sum::<f64>() / judged.len() as f64).sqrt())
        });
        let (predictor, error) = scored.into_iter().min_by(|one, other| one.1.total_cmp(&other.1))?;
        let jobs = stationary::measured_jobs(latest(history, Seconds::DAY), crowding);
        Some(Self { predictor, error, cell: grid.cell, crowding, jobs })
    }

    pub(super) fn prospect(&self, history: &[Sample]) -> Option<LoadForecast> {
        let loads: Vec<f64> = grid::cells(history, self.crowding, self.cell, RECENT).into_iter().flatten().collect();
        let utilization = (!loads.is_empty()).then(|| self.predictor.predict(&loads))?.clamp(LEAST_DOUBT, BUSIEST);
        // No level between 0 and 1 can vary by as much as the root.
        let doubt = self.error.min(0.9 * (utilization * (1.0 - utilization)).sqrt()).max(LEAST_DOUBT);
        Some(LoadForecast::level(utilization, doubt, self.jobs, ForecastBasis::BestPerformer))
    }
}
