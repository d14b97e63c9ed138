//! Predictor `nws`, after the Network Weather Service: of several simple predictors, the one that has best told each
//! next value lately.

use gleaner_model::{Sample, Seconds, ServiceTime};

use super::forecast::LEAST_DOUBT;
use super::grid::Grid;
use super::{CoreSharing, ForecastBasis, LoadForecast, grid, latest, mg1};
use crate::MAX_UTILIZATION;

/// Predictors see this many cells, and are judged on as many.
const RECENT: usize = 144;

#[derive(Clone, Copy, Debug, PartialEq)]
enum SimplePredictor {
    /// The mean of so many of the last values. One is the last value, and `RECENT` the running mean.
    Mean(usize),
    Median(usize),
    /// Exponential smoothing, with this weight on the newest value.
    Smoothed(f64),
}

const PREDICTORS: [SimplePredictor; 10] = [
    SimplePredictor::Mean(1),
    SimplePredictor::Mean(5),
    SimplePredictor::Mean(20),
    SimplePredictor::Mean(RECENT),
    SimplePredictor::Median(5),
    SimplePredictor::Median(21),
    SimplePredictor::Smoothed(0.05),
    SimplePredictor::Smoothed(0.2),
    SimplePredictor::Smoothed(0.5),
    SimplePredictor::Smoothed(0.75),
];

impl SimplePredictor {
    /// The next value after `loads`, which is not empty.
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

/// The simple predictor that has done best on one host.
#[derive(Clone, Copy, Debug)]
pub(super) struct BestPredictor {
    predictor: SimplePredictor,
    /// The predictor's root mean squared error.
    error: f64,
    cell: Seconds,
    crowding: CoreSharing,
    jobs: Option<ServiceTime>,
}

impl BestPredictor {
    /// Tries every simple predictor on `history`. `None` if there is too little of it.
    pub(super) fn best(history: &[Sample], crowding: CoreSharing) -> Option<Self> {
        let grid = Grid::of(history, crowding)?;
        let loads: Vec<f64> = grid.known().collect();
        let judged = loads.len().saturating_sub(RECENT).max(1)..loads.len();
        let scored = PREDICTORS.map(|predictor| {
            let squares = judged.clone().map(|next| (loads[next] - predictor.predict(&loads[..next])).powi(2));
            (predictor, (squares.sum::<f64>() / judged.len() as f64).sqrt())
        });
        let (predictor, error) = scored.into_iter().min_by(|one, other| one.1.total_cmp(&other.1))?;
        let jobs = mg1::measured_jobs(latest(history, Seconds::DAY), crowding);
        Some(Self { predictor, error, cell: grid.cell(), crowding, jobs })
    }

    pub(super) fn forecast(&self, history: &[Sample]) -> Option<LoadForecast> {
        let loads: Vec<f64> = grid::cells(history, self.crowding, self.cell, RECENT).into_iter().flatten().collect();
        if loads.is_empty() {
            return None;
        }
        let utilization = self.predictor.predict(&loads).clamp(LEAST_DOUBT, MAX_UTILIZATION);
        // No level between 0 and 1 can vary by as much as the root.
        let doubt = self.error.min(0.9 * (utilization * (1.0 - utilization)).sqrt()).max(LEAST_DOUBT);
        Some(LoadForecast::level(utilization, doubt, self.jobs, ForecastBasis::BestPerformer))
    }
}
