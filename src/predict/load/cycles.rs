//! How closely a host keeps to the clock and the calendar.

use super::grid::{CELLS_A_DAY, Grid};

pub(super) const CELLS_AN_HOUR: usize = CELLS_A_DAY / 24;

/// Each is from 0, for no sign of that cycle, to 1 for one that repeats exactly.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cycles {
    /// How much better an hour is told by the same hour yesterday than by those six hours before and after that.
    pub(super) daily: f64,
    /// How much better it is told by the same hour last week than by the same hour some days ago.
    pub(super) weekly: f64,
}

impl Cycles {
    pub(super) fn of(grid: &Grid) -> Self {
        if !grid.keeps_time {
            return Self::default();
        }
        let starts = (0..grid.len()).step_by(CELLS_AN_HOUR);
        let hours: Vec<Option<f64>> = starts.map(|start| grid.known_mean(start, start + CELLS_AN_HOUR)).collect();
        let strength = |period: usize, off: usize| {
            let [at, before, after] = [period, period - off, period + off].map(|lag| change(&hours, lag));
            let beside = (before? + after.or(before)?) / 2.0;
            (beside > 1e-6).then_some((1.0 - at? / beside).max(0.0))
        };
        Self { daily: strength(24, 6).unwrap_or(0.0), weekly: strength(7 * 24, 2 * 24).unwrap_or(0.0) }
    }
}

/// The mean difference between hours that are `lag` apart, if there is a day's worth of such pairs.
fn change(hours: &[Option<f64>], lag: usize) -> Option<f64> {
    let changes = hours.iter().zip(hours.get(lag..)?).filter_map(|(&one, &other)| Some((one? - other?).abs()));
    let (count, sum) = changes.fold((0.0, 0.0), |(count, sum), change| (count + 1.0, sum + change));
    (count >= 24.0).then(|| sum / count)
}
