//! One future of a host: an analogue, replayed with some variation until habits change.
//!
//! Times here are in cells, and count from the last sample.

use gleaner_model::Seconds;
use rand::RngExt;

use super::analogues::{Analogue, Analogues, life};
use super::carry;
use super::grid::CELLS_A_DAY;
use super::guess::chance_below;
use super::memory::ANALOGUES;
use crate::Random;

/// A step is this share of the time from now: up to the horizon, and after it.
const FINE: f64 = 0.2;
const COARSE: f64 = 0.5;
/// Steps go on for this many horizons, and at least this many cells.
const HORIZONS: f64 = 30.0;
const FEWEST_CELLS: f64 = 500.0;
const MOST_STEPS: usize = 200;

/// History holds few busy spells, and the next may be longer or shorter than any. So an analogue is replayed at
/// another pace, whose logarithm has this deviation. A host that keeps to the clock is replayed on time.
const PACE_SPREAD: f64 = 0.7;
/// The pace returns to normal over about this many cells, so that later days keep their shape.
const PACE_LASTS: f64 = 288.0;
/// Levels wander too: by this many of the host's deviations, half of whose variance is reached in so many cells.
const DRIFT: f64 = 0.1;
const DRIFT_TAKES: f64 = 48.0;

/// Standard normal scores, which hosts that move together have in common.
#[derive(Clone, Copy, Debug)]
pub(super) struct Luck {
    /// Higher is busier.
    pub(super) load: f64,
    /// Higher makes things take longer.
    pub(super) pace: f64,
}

pub(super) struct Future {
    /// Each step's end, counted from now, and its load.
    pub(super) steps: Vec<(Seconds, f64)>,
    pub(super) beyond: f64,
}

pub(super) fn draw(
    analogues: &Analogues,
    first: &Analogue,
    luck: Luck,
    horizon: Seconds,
    random: &mut Random,
) -> Future {
    let (memory, grid) = (&analogues.memory, &analogues.memory.grid);
    let (now, horizon) = analogues.stretch(horizon);
    let habits_end = life(analogues.reach(), random.random());
    let state_end = life(analogues.present.age, chance_below(luck.pace));
    let end = habits_end.min(now + (HORIZONS * (horizon - now)).max(FEWEST_CELLS));
    let spread = PACE_SPREAD * (1.0 - 2.0 * memory.cycles.daily).max(0.0);
    let pace = (-spread * luck.pace).exp();
    let replayed = |time: f64| time + (pace - 1.0) * time * PACE_LASTS / (PACE_LASTS + time);

    let mut steps = Vec::with_capacity(64);
    let (mut analogue, mut began, mut position, mut time) = (first, 0.0, first.position, 0.0);
    for _ in 0..MOST_STEPS {
        if time >= end {
            break;
        }
        let length = ((time - now) * if time < horizon { FINE } else { COARSE }).max(1.0);
        let mut next = if time < now { now } else { time + length }.min(end);
        let novelty = analogue.novelty.filter(|_| time < state_end);
        if novelty.is_some() {
            next = next.min(state_end);
        }
        let wanted = (replayed(next) - replayed(time)).max(1e-6);
        let taken = wanted.min(grid.len() as f64 - position);
        if taken < wanted {
            next = time + (next - time) * taken / wanted;
        }
        let load = (grid.sum_to(position + taken) - grid.sum_to(position)) / taken;
        let drift = DRIFT * memory.deviation * luck.load * (time / (time + DRIFT_TAKES)).sqrt();
        let load = match novelty {
            Some(novelty) => load + novelty,
            None => memory.shifted(load, analogue.shifts[carry::band(time - began)] + drift),
        };
        if next > now.max(time) + 1e-6 {
            steps.push((grid.cell * (next - now), load.clamp(0.0, 1.0)));
        }
        (time, position) = (next, position + taken);
        // History has caught up with the present, whose future is again any of its analogues.
        if position > grid.len() as f64 - 1e-3 {
            analogue = &analogues.all[random.random_range(0..ANALOGUES)];
            let early = if grid.keeps_time { analogues.unlearned } else { 0.0 };
            (began, position) = (time, (analogue.position - early).max(0.0));
            // A state that has no precedent is its own analogue, and would never end.
            if time > state_end && analogues.is_unprecedented {
                let day = if grid.keeps_time { CELLS_A_DAY as f64 } else { analogues.present.age };
                position = Some(position - day).filter(|&earlier| earlier >= 0.0).unwrap_or(position);
            }
        }
    }
    Future { steps, beyond: if time >= habits_end { analogues.guess.level(luck.load) } else { memory.mean } }
}
