//! How much of a difference in recent load carries into the future, on one host.
//!
//! No past moment is exactly like the present, so what followed it is shifted by this much.

use nalgebra::{SMatrix, SVector};

use super::state::{LoadState, WINDOWS, WindowMeans};
use crate::load::grid::{CELLS_A_DAY, Grid};

/// The future is cut into bands that begin this many cells ahead. The last has no end.
pub(super) const BANDS: [usize; 6] = [0, 2, 6, 18, 54, 162];
/// The windows overlap, so their effects are told apart only with some shrinking.
const RIDGE: f64 = 0.15;
/// A daily cycle of this strength is taken out in full.
const FULL_CYCLE: f64 = 0.33;

type Means = SVector<f64, { WINDOWS.len() }>;
/// A change of load for each band.
pub(super) type Shifts = [f64; BANDS.len()];

/// The ridge regression of each band's load on the windows' means.
#[derive(Debug)]
pub(super) struct Adjustment(SMatrix<f64, { WINDOWS.len() }, { BANDS.len() }>);

impl Adjustment {
    /// Fits the regression. Each moment is a position before the end of the grid, and the state there, latest first.
    /// `daily` is the strength of the host's daily cycle.
    pub(super) fn fit(grid: &Grid, mean: f64, daily: f64, moments: &[(usize, LoadState)]) -> Self {
        let row = |(position, state): &(usize, LoadState)| {
            let ahead = SVector::from(BANDS.map(|start| {
                let end = (position + (3 * start).max(BANDS[1])).min(grid.len());
                grid.mean((position + start).min(end - 1), end) - mean
            }));
            (Means::from(state.means).add_scalar(-mean), ahead)
        };
        let rows = Vec::from_iter(moments.iter().map(row));
        // Analogues have the cycle in them already, so what counts is how a difference from the day before carries on.
        let of_day_before = (daily / FULL_CYCLE).min(1.0);
        let mut squares = SMatrix::<f64, { WINDOWS.len() }, { WINDOWS.len() }>::zeros();
        let mut products = SMatrix::zeros();
        let mut earlier = moments.iter().map(|(position, _)| position + CELLS_A_DAY).zip(&rows).peekable();
        for ((position, _), row) in moments.iter().zip(&rows) {
            while earlier.next_if(|(day_after, _)| day_after > position).is_some() {}
            let day_before = earlier.peek().filter(|(day_after, _)| day_after == position).map_or(row, |(_, row)| row);
            let behind = row.0 - day_before.0 * of_day_before;
            let ahead = row.1 - day_before.1 * of_day_before;
            squares += behind * behind.transpose();
            products += behind * ahead.transpose();
        }
        squares += SMatrix::identity() * (RIDGE * squares[(0, 0)] + 1e-9);
        Self(squares.cholesky().map_or_else(SMatrix::zeros, |factor| factor.solve(&products)))
    }

    /// What a state with those means adds to the load in each band. Only differences between states have meaning.
    pub(super) fn of(&self, means: WindowMeans) -> Shifts {
        self.0.tr_mul(&Means::from(means)).into()
    }
}

/// The band of a time so many cells ahead.
pub(super) fn band(ahead: f64) -> usize {
    BANDS[1..].iter().filter(|&&start| ahead >= start as f64).count()
}

/// Each band's share of a stretch of cells.
pub(super) fn shares(from: f64, to: f64) -> Shifts {
    std::array::from_fn(|band| {
        let end = BANDS.get(band + 1).map_or(to, |&end| to.min(end as f64));
        (end - from.max(BANDS[band] as f64)).max(0.0) / (to - from)
    })
}
