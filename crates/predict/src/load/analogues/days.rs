//! The present time of day on each earlier day. A future may be spliced onto one of these, where their loads meet.
//!
//! An analogue says most about how the present state ends, and less with every hour after that. The clock says more
//! by then. Splices also make many futures out of the few that a history holds.

use rand::RngExt;

use super::adjustment::Shifts;
use super::library::AnalogueLibrary;
use super::state::{LoadState, scale, state_threshold, window_means};
use crate::Random;
use crate::load::grid::{CELLS_A_DAY, CELLS_AN_HOUR};

/// How many days are tried at each chance of a splice.
const TRIES: usize = 2;
/// With fewer days than this, splices are rarer, since all futures would end up on the same one or two.
const ENOUGH_DAYS: usize = 7;
/// What another day of the week counts for against a full weekly cycle, in the host's deviations.
const WEEKLY_WEIGHT: f64 = 20.0;
/// What a deviation's difference in the last day's mean load counts for. It is little, as a busy day says little about
/// the days after next.
const LOAD_WEIGHT: f64 = 0.3;

/// A moment that is a whole number of days before the last sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct EarlierDay {
    pub(super) position: f64,
    /// What to add to the load that followed it.
    pub(super) shifts: Shifts,
    /// From 0 to 1: how like the present it is, in the last day's mean load and in the day of the week.
    likeness: f64,
}

/// The earlier days of one host, latest first.
#[derive(Clone, Debug, Default)]
pub(super) struct EarlierDays(Vec<EarlierDay>);

impl EarlierDays {
    /// `unlearned` is how far the last sample is past the end of the library.
    pub(super) fn of(library: &AnalogueLibrary, present: &LoadState, unlearned: f64) -> Self {
        let grid = &library.grid;
        if !grid.keeps_time() {
            return Self::default();
        }
        let day = CELLS_A_DAY as f64;
        let carried = library.adjustment.of(present.means);
        let earlier_day = |learned_days_ago: usize| {
            let position = grid.len() as f64 + unlearned % day - day * learned_days_ago as f64;
            (position >= 1.0).then(|| {
                let means = window_means(&grid.sums()[..=position as usize]);
                let carried_then = library.adjustment.of(means);
                let is_same_weekday = ((unlearned / day).floor() + learned_days_ago as f64) % 7.0 == 0.0;
                let for_weekday = if is_same_weekday { 0.0 } else { WEEKLY_WEIGHT * library.cycles.weekly.powi(2) };
                let for_load = (means[means.len() - 1] - present.day_mean()).abs() / scale(library.deviation);
                let shifts = std::array::from_fn(|band| carried[band] - carried_then[band]);
                EarlierDay { position, shifts, likeness: (-for_weekday - LOAD_WEIGHT * for_load).exp() }
            })
        };
        Self((1..).map_while(earlier_day).collect())
    }

    /// A day on which to go on, for a future that has reached `position` at `time`.
    ///
    /// It always takes as many numbers from `common`. So hosts that share those try the same days, and replay them
    /// together.
    pub(super) fn splice(
        &self,
        library: &AnalogueLibrary,
        position: f64,
        time: f64,
        common: &mut Random,
    ) -> Option<&EarlierDay> {
        let grid = &library.grid;
        let last = grid.len() as f64 - 1.0;
        let unfinished = &self.0[self.0.partition_point(|day| day.position + time >= last)..];
        let mean_to = |position: f64, cells: usize| {
            let end = (position as usize + 1).min(grid.len());
            grid.mean(end.saturating_sub(cells), end)
        };
        let meets = |day: &EarlierDay| {
            let gap = |cells| (mean_to(day.position + time, cells) - mean_to(position, cells)).abs();
            gap(1).max(gap(CELLS_AN_HOUR)) < state_threshold(library.deviation) / 2.0
        };
        let tries: [(f64, f64); TRIES] = common.random();
        tries.into_iter().find_map(|(choice, likeness)| {
            let day = unfinished.get((choice * unfinished.len().max(ENOUGH_DAYS) as f64) as usize)?;
            (day.likeness > likeness && meets(day)).then_some(day)
        })
    }
}
