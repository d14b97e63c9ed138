//! What followed the past moments most like the present, and the mean load that they point to.
//!
//! Times here are in cells, and count from the last sample.

use std::sync::Arc;

use gleaner_model::{Moment, Sample, Seconds};

use super::carry::{self, Shifts};
use super::guess::Guess;
use super::latest;
use super::memory::{ANALOGUES, Memory, Past};
use super::state::{LONGEST_WINDOW, State, another_state};

/// A host's habits have an even chance of lasting this many times as long as they have been watched.
const REACH: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Analogue {
    pub(super) position: f64,
    /// The mean load to expect once its future runs out of history.
    afterwards: f64,
    /// What to add to the load that followed it.
    pub(super) shifts: Shifts,
    /// If it was in another state than the present, what to add instead for as long as the present state lasts.
    pub(super) novelty: Option<f64>,
}

#[derive(Debug)]
pub(super) struct Analogues {
    pub(super) memory: Arc<Memory>,
    pub(super) all: [Analogue; ANALOGUES],
    pub(super) present: State,
    /// Nearly all of them lie in the present state itself, which is not the usual one.
    pub(super) is_unprecedented: bool,
    /// The time that is now.
    pub(super) now: f64,
    /// How far the last sample is past the end of memory.
    pub(super) unlearned: f64,
    /// The load once habits no longer hold.
    pub(super) guess: Guess,
}

impl Analogues {
    pub(super) fn find(memory: &Arc<Memory>, history: &[Sample], long_run: f64, now: Moment) -> Option<Self> {
        let (last, cell) = (history.last()?.end, memory.grid.cell);
        let present = memory.present(history);
        let last_minute = memory.crowding.felt_over(latest(history, Seconds::MINUTE)).unwrap_or(memory.mean);
        let lately_from = memory.grid.len().saturating_sub(LONGEST_WINDOW);
        let carried = memory.carry.of(&present);
        let analogue = |past: &Past| Analogue {
            position: past.position,
            afterwards: memory.grid.mean((past.position as usize).min(lately_from), memory.grid.len()),
            shifts: std::array::from_fn(|band| carried[band] - past.carried[band]),
            novelty: Some(present.load() - past.load)
                .filter(|difference| difference.abs() > another_state(memory.deviation)),
        };
        let all = memory.nearest(&present, last).map(analogue);
        let earlier = all.iter().filter(|analogue| analogue.position < memory.grid.len() as f64 - present.age).count();
        Some(Self {
            memory: Arc::clone(memory),
            all,
            is_unprecedented: earlier < ANALOGUES / 16
                && (present.load() - memory.mean).abs() > another_state(memory.deviation),
            present,
            now: ((now - last) / cell).clamp(0.0, 1e9),
            unlearned: ((last - memory.grid.end) / cell).max(0.0),
            guess: Guess::new(memory.mean, last_minute, cell * memory.watched, long_run),
        })
    }

    /// The median time until habits change.
    pub(super) fn reach(&self) -> f64 {
        REACH * self.memory.watched
    }

    /// Each analogue's mean load from now until `horizon`.
    pub(super) fn loads(&self, horizon: Seconds) -> [f64; ANALOGUES] {
        let (grid, (from, to)) = (&self.memory.grid, self.stretch(horizon));
        let (shares, lasting) = (carry::shares(from, to), share_lasting(self.present.age, from, to));
        let end = grid.len() as f64;
        self.all.each_ref().map(|analogue| {
            let sum_to = |time: f64| {
                let position = analogue.position + time;
                grid.sum_to(position.min(end)) + (position - end).max(0.0) * analogue.afterwards
            };
            // Its future catches up with the present, whose state may last.
            let caught_up = if self.is_unprecedented { (end - analogue.position).clamp(from, to) } else { to };
            let lasts =
                if caught_up < to { (to - caught_up) * share_lasting(self.present.age, caught_up, to) } else { 0.0 };
            let load = (sum_to(to) - sum_to(from) + lasts * (self.present.load() - analogue.afterwards)) / (to - from);
            let shift: f64 = analogue.shifts.iter().zip(shares).map(|(shift, share)| shift * share).sum();
            let adjusted = self.memory.shifted(load, shift);
            (adjusted + analogue.novelty.map_or(0.0, |novelty| lasting * (load + novelty - adjusted))).clamp(0.0, 1.0)
        })
    }

    /// The expected mean load from now until `horizon`.
    pub(super) fn load(&self, horizon: Seconds) -> f64 {
        let held = self.share_held(horizon);
        held * mean(self.loads(horizon)) + (1.0 - held) * self.guess.mean
    }

    /// The variance of that mean load.
    pub(super) fn variance(&self, horizon: Seconds) -> f64 {
        let (loads, held) = (self.loads(horizon), self.share_held(horizon));
        let centre = mean(loads);
        let guessed = self.guess.deviation().powi(2) + held * (centre - self.guess.mean).powi(2);
        held * mean(loads.map(|load| (load - centre).powi(2))) + (1.0 - held) * guessed
    }

    /// The expected share of the time until `horizon` for which habits hold.
    pub(super) fn share_held(&self, horizon: Seconds) -> f64 {
        let (from, to) = self.stretch(horizon);
        share_lasting(self.reach(), from, to)
    }

    /// From now until `horizon`. It is never empty or endless.
    pub(super) fn stretch(&self, horizon: Seconds) -> (f64, f64) {
        (self.now, self.now + (horizon / self.memory.grid.cell).clamp(1e-3, 1e9))
    }
}

fn mean(values: [f64; ANALOGUES]) -> f64 {
    values.iter().sum::<f64>() / ANALOGUES as f64
}

/// How long something lasts, if all that is known is its `median` life: it outlasts `t` with chance
/// `1 / (1 + √(t / median))`, so it may well end at once or last very long. `chance` is uniform from 0 to 1.
pub(super) fn life(median: f64, chance: f64) -> f64 {
    median * (chance / (1.0 - chance)).powi(2)
}

/// The expected share of a stretch that such a thing lives through.
fn share_lasting(median: f64, from: f64, to: f64) -> f64 {
    let (first, last) = ((from / median).sqrt(), (to / median).sqrt());
    let width = (to - from) / median / (first + last);
    (2.0 * (1.0 - (width / (1.0 + first)).ln_1p() / width) / (first + last)).clamp(0.0, 1.0)
}
