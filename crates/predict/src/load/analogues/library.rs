//! A library of a host's past moments, and the nearest-neighbour search for those most like the present.

use gleaner_model::{Moment, Sample, Seconds, ServiceTime};

use super::adjustment::{Adjustment, Shifts};
use super::cycles::Cycles;
use super::state::{COORDINATES, LONGEST_WINDOW, LoadState};
use crate::load::grid::{CELLS_A_DAY, Grid};
use crate::load::pool::LoadChanges;
use crate::load::{CoreSharing, grid, latest, mg1};

/// A moment's number fits in this many bits.
const INDEX_BITS: u32 = 11;
/// Moments are this many cells apart. Each divides an hour, so that jobs that run by the clock line up.
const STRIDES: [usize; 5] = [1, 2, 3, 4, 6];
const ENOUGH_MOMENTS: usize = 1000;
/// Analogues come from this share of all moments, and mostly from the very nearest.
const NEAR_SHARE: f64 = 0.1;
/// A short history has at least this many near moments, since those of one spell say much the same.
const ENOUGH_NEAR: usize = 128;
/// A moment that is this much further than the nearest is no analogue, so regular hosts get sharp predictions.
const MARGIN: f64 = 4.0;
const FEWEST_NEAR: usize = 16;
pub(super) const ANALOGUES: usize = 64;

/// What an hour's difference in the time of day counts for, on any host and on top of that for a full daily cycle.
/// Chance alone gives a weak cycle, so strengths are squared.
const HOUR_WEIGHT: f64 = 0.2;
const DAILY_WEIGHT: f64 = 4.0;
const MOST_HOURS: f32 = 6.0;
/// What another day of the week counts for, on any host and on top of that for a full weekly cycle.
const DAY_WEIGHT: f64 = 0.1;
const WEEKLY_WEIGHT: f64 = 8.0;
/// What the logarithm of a moment's age in days counts for.
const RECENCY_WEIGHT: f64 = 0.25;

/// One past moment: its position in the grid, its load and its age, and what its state adds to the load that follows.
#[derive(Clone, Copy, Debug)]
pub(super) struct PastMoment {
    pub(super) position: f64,
    pub(super) load: f64,
    pub(super) age: f64,
    pub(super) carried: Shifts,
}

/// All that `auto` learns from a history. It never changes once it is made.
#[derive(Debug)]
pub(crate) struct AnalogueLibrary {
    pub(super) crowding: CoreSharing,
    pub(super) grid: Grid,
    /// How many cells were watched, and the mean and deviation of their load.
    pub(super) watched: f64,
    pub(super) mean: f64,
    pub(super) deviation: f64,
    pub(super) cycles: Cycles,
    pub(super) adjustment: Adjustment,
    pub(super) changes: LoadChanges,
    pub(super) jobs: Option<ServiceTime>,
    moments: Vec<PastMoment>,
    /// The moments' figures in columns, which are quick to search.
    coordinates: [Vec<f32>; COORDINATES],
    days_ago: Vec<f32>,
    staleness: Vec<f32>,
}

impl AnalogueLibrary {
    /// Learns from `history`. `None` if there is too little of it.
    pub(crate) fn of(history: &[Sample], crowding: CoreSharing, now: Moment) -> Option<Self> {
        let grid = Grid::of(history, crowding)?;
        let watched = grid.known().count();
        let mean = grid.known().sum::<f64>() / watched as f64;
        let deviation = (grid.known().map(|load| (load - mean).powi(2)).sum::<f64>() / watched as f64).sqrt();
        let stride = STRIDES.into_iter().rfind(|stride| watched / stride >= ENOUGH_MOMENTS).unwrap_or(1);
        let positions = (1..=grid.len()).rev().step_by(stride).skip(1).filter(|position| grid.is_known(position - 1));
        let states =
            positions.map(|position| (position, LoadState::after(&grid.loads()[..position], grid.sums(), deviation)));
        let states: Vec<(usize, LoadState)> = states.take(1 << INDEX_BITS).collect();
        let cycles = Cycles::of(&grid);
        let adjustment = Adjustment::fit(&grid, mean, cycles.daily, &states);
        let points: Vec<_> = states.iter().map(|(_, state)| state.coordinates(deviation)).collect();
        let days_ago: Vec<f32> = states.iter().map(|(at, _)| (grid.len() - at) as f32 / CELLS_A_DAY as f32).collect();
        let past = |(at, state): &(usize, LoadState)| PastMoment {
            position: *at as f64,
            load: state.load(),
            age: state.age,
            carried: adjustment.of(state.means),
        };
        (!states.is_empty()).then_some(Self {
            moments: states.iter().map(past).collect(),
            coordinates: std::array::from_fn(|axis| points.iter().map(|point| point[axis]).collect()),
            staleness: days_ago.iter().map(|days| RECENCY_WEIGHT as f32 * days.ln_1p()).collect(),
            days_ago,
            cycles,
            changes: LoadChanges::of(&grid, now),
            jobs: mg1::measured_jobs(latest(history, Seconds::DAY), crowding),
            watched: watched as f64,
            crowding,
            grid,
            mean,
            deviation,
            adjustment,
        })
    }

    /// `load` plus `shift`. Shifts fade towards either end, so that an idle host stays idle and a saturated one
    /// saturated.
    pub(super) fn shifted(&self, load: f64, shift: f64) -> f64 {
        load + shift * (load.min(1.0 - load) / (self.deviation + 1e-9)).clamp(0.0, 1.0)
    }

    /// The state at the end of `history`.
    pub(super) fn present(&self, history: &[Sample]) -> LoadState {
        // A fifth of a cell shows a change soon, and still evens out single jobs.
        let load = self.crowding.felt_over(latest(history, self.grid.cell() * 0.2)).unwrap_or(self.mean);
        let cells = grid::cells(history, self.crowding, self.grid.cell(), LONGEST_WINDOW.min(self.grid.len()));
        let mut loads: Vec<f64> = cells.iter().map(|cell| cell.unwrap_or((load + self.mean) / 2.0)).collect();
        loads.pop();
        loads.push(load);
        LoadState::after(&loads, &grid::running_sums(&loads), self.deviation)
    }

    /// Equally likely analogues of a state at a time. The nearest moments appear several times.
    pub(super) fn nearest(&self, state: &LoadState, time: Moment) -> [&PastMoment; ANALOGUES] {
        let mut distances = self.staleness.clone();
        for (column, here) in self.coordinates.iter().zip(state.coordinates(self.deviation)) {
            for (distance, there) in distances.iter_mut().zip(column) {
                *distance += (there - here).abs();
            }
        }
        if self.grid.keeps_time() {
            self.add_calendar(&mut distances, time);
        }
        // Positive floats sort as their bits do, and the lowest bits can be spared for the moment's number.
        let key = |(distance, index): (&f32, u32)| distance.to_bits() >> INDEX_BITS << INDEX_BITS | index;
        let mut keys: Vec<u32> = distances.iter().zip(0..1 << INDEX_BITS).map(key).collect();
        let near = ((keys.len() as f64 * NEAR_SHARE) as usize).max(ENOUGH_NEAR).min(keys.len());
        keys.select_nth_unstable(near - 1);
        keys[..near].sort_unstable();
        let furthest = (f32::from_bits(keys[0]) + MARGIN as f32).to_bits();
        let near = keys[..near].partition_point(|&key| key <= furthest).max(FEWEST_NEAR).min(near);
        std::array::from_fn(|index| {
            let rank = ((index as f64 + 0.5) / ANALOGUES as f64).powi(2) * near as f64;
            &self.moments[(keys[rank as usize] % (1 << INDEX_BITS)) as usize]
        })
    }

    /// Adds to each moment's distance for its difference from `time` in the hour of the day and the day of the week.
    fn add_calendar(&self, distances: &mut [f32], time: Moment) {
        let later = ((time - self.grid.end()) / Seconds::DAY).rem_euclid(7.0) as f32;
        let for_hour = (HOUR_WEIGHT + DAILY_WEIGHT * self.cycles.daily.powi(2)) as f32;
        let for_day = (DAY_WEIGHT + WEEKLY_WEIGHT * self.cycles.weekly.powi(2)) as f32;
        let off_whole = |turns: f32| (turns - ((turns + 0.5) as i32) as f32).abs();
        for (distance, days_ago) in distances.iter_mut().zip(&self.days_ago) {
            let days = days_ago + later;
            *distance +=
                for_hour * (24.0 * off_whole(days)).min(MOST_HOURS) + for_day * (7.0 * off_whole(days / 7.0)).min(1.0);
        }
    }
}
