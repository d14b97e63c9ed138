//! How closely a host keeps to the clock and the calendar.

use crate::load::grid::{CELLS_AN_HOUR, Grid};

/// The strength of each cycle, from 0 for no sign of it to 1 for one that repeats exactly.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cycles {
    /// How much better an hour is told by the same hour yesterday than by those six hours before and after that.
    pub(super) daily: f64,
    /// How much better an hour is told by the same hour last week than by the same hour some days ago.
    pub(super) weekly: f64,
}

impl Cycles {
    pub(super) fn of(grid: &Grid) -> Self {
        if !grid.keeps_time() {
            return Self::default();
        }
        let starts = (0..grid.len()).step_by(CELLS_AN_HOUR);
        let hours: Vec<Option<f64>> = starts.map(|start| grid.known_mean(start, start + CELLS_AN_HOUR)).collect();
        Self { daily: strength(&hours, 24, 6), weekly: strength(&hours, 7 * 24, 2 * 24) }
    }
}

/// The share of the error that is saved by looking back by `period` hours, and not by `off` more or fewer.
fn strength(hours: &[Option<f64>], period: usize, off: usize) -> f64 {
    let errors = |hour: usize| {
        let error = |lag: usize| Some((hours[hour]? - hours[hour.checked_sub(lag)?]?).abs());
        let sooner = error(period - off)?;
        Some((error(period)?, (sooner + error(period + off).unwrap_or(sooner)) / 2.0))
    };
    let errors: Vec<(f64, f64)> = (period..hours.len()).filter_map(errors).collect();
    let (at, beside) = errors.iter().fold((0.0, 0.0), |sums, (at, beside)| (sums.0 + at, sums.1 + beside));
    // One repeat may be chance.
    let trust = errors.len() as f64 / (errors.len() + period / 2) as f64;
    if beside > 1e-6 { trust * (1.0 - at / beside).max(0.0) } else { 0.0 }
}
