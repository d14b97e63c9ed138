//! A program's own cutoff, which shows as a crowd of tasks at the longest time.

use std::f64::consts::TAU;

use super::{Row, choose};
use crate::Random;
use crate::completion::lognormal::above;

/// The longest tasks are tried as a crowd within each of these distances, in logarithms, from the very longest.
const WIDTHS: [f64; 3] = [0.025, 0.08, 0.25];
/// A crowd's deviation as a share of its width.
const DEVIATION_A_WIDTH: f64 = 0.4;
/// The prior odds on a cutoff of any one width and scale, for each unit of the logarithm of time.
const ODDS_A_UNIT: f64 = 0.02;
/// The chance that a task goes on past its program's cutoff, as by hanging.
const CHANCE_OF_OVERRUN: f64 = 0.003;

/// What a program counts when it decides to give up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::costs) enum CeilingScale {
    /// Steps, so the cutoff comes sooner on a fast host.
    Work,
    /// Seconds, which are the same on any host.
    Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::costs) struct Ceiling {
    pub(in crate::costs) scale: CeilingScale,
    /// The logarithm of the work or the seconds, and its deviation from task to task.
    pub(in crate::costs) height: f64,
    pub(in crate::costs) deviation: f64,
}

/// Finished tasks that may all have ended at a ceiling.
struct Crowd {
    ceiling: Ceiling,
    /// The tasks' rows, in rising order.
    rows: Vec<usize>,
    /// The logarithm of the prior odds on this ceiling, times the density of those tasks' times under it.
    log_odds: f64,
}

/// The chain's choice among the crowds, or of no ceiling.
pub(super) struct CeilingSearch {
    crowds: Vec<Crowd>,
    chosen: Option<usize>,
    is_cut_off: Vec<bool>,
}

impl CeilingSearch {
    pub(super) fn new(rows: &[Row]) -> Self {
        let scales = [CeilingScale::Work, CeilingScale::Seconds];
        let crowds = scales.into_iter().flat_map(|scale| WIDTHS.map(|width| Crowd::within(width, scale, rows)));
        Self { crowds: crowds.flatten().collect(), chosen: None, is_cut_off: vec![false; rows.len()] }
    }

    pub(super) fn ceiling(&self) -> Option<Ceiling> {
        self.chosen.map(|chosen| self.crowds[chosen].ceiling)
    }

    pub(super) fn has_cut_off(&self, row: usize) -> bool {
        self.is_cut_off[row]
    }

    /// Chooses again. `log_hazard` says of a row how likely its task was to end just there, had nothing cut it off.
    pub(super) fn update(&mut self, log_hazard: impl Fn(usize) -> f64, random: &mut Random) {
        let mut hazards = vec![None; self.is_cut_off.len()];
        let mut log_odds = Vec::with_capacity(self.crowds.len() + 1);
        for crowd in &self.crowds {
            let by_chance: f64 =
                crowd.rows.iter().map(|&row| *hazards[row].get_or_insert_with(|| log_hazard(row))).sum();
            log_odds.push(crowd.log_odds - by_chance);
        }
        log_odds.push(0.0);
        let best = log_odds.iter().copied().fold(0.0, f64::max);
        let chosen = choose(&Vec::from_iter(log_odds.iter().map(|odds| (odds - best).exp())), random);
        self.chosen = (chosen < self.crowds.len()).then_some(chosen);
        self.is_cut_off.fill(false);
        for &row in self.crowds.get(chosen).into_iter().flat_map(|crowd| &crowd.rows) {
            self.is_cut_off[row] = true;
        }
    }
}

impl Crowd {
    /// The finished tasks that are within `width` of the longest. `None` if that is all of them, as then they
    /// simply take the same time.
    fn within(width: f64, scale: CeilingScale, rows: &[Row]) -> Option<Self> {
        let value = |row: &Row| if scale == CeilingScale::Work { row.work } else { row.seconds };
        let longest = rows.iter().filter(|row| !row.is_censored).map(value).reduce(f64::max)?;
        let is_in = |row: &Row| !row.is_censored && value(row) > longest - width;
        let members = Vec::from_iter((0..rows.len()).filter(|&row| is_in(&rows[row])));
        if members.len() == rows.iter().filter(|row| !row.is_censored).count() {
            return None;
        }
        let count = members.len() as f64;
        let height = members.iter().map(|&row| value(&rows[row])).sum::<f64>() / count;
        let deviation = width * DEVIATION_A_WIDTH;
        let squares: f64 = members.iter().map(|&row| ((value(&rows[row]) - height) / deviation).powi(2)).sum();
        // The height is summed out, which costs one task's worth of the crowd's density.
        let log_density = -squares / 2.0 - (count - 1.0) * (deviation * TAU.sqrt()).ln() - count.ln() / 2.0;
        // A task that is still going at that height speaks against it.
        let goes_on = |row: &Row| above((value(row) - height) / deviation).max(CHANCE_OF_OVERRUN).ln();
        let log_going_on: f64 = rows.iter().filter(|row| row.is_censored).map(goes_on).sum();
        let log_odds = ODDS_A_UNIT.ln() + log_density + log_going_on;
        Some(Self { ceiling: Ceiling { scale, height, deviation }, rows: members, log_odds })
    }
}
