//! Predictor `auto`, the method of analogues: what followed the past moments most like the present, taken as the
//! possible futures.
//!
//! Start with [`Analogues`]. `library` holds a host's past moments and finds the nearest by their `state` and by the
//! host's `cycles`. `adjustment` corrects for what still differs. Times here are in cells of the grid, and count from
//! the last sample.

mod adjustment;
mod cycles;
mod library;
mod state;

use std::sync::Arc;

use adjustment::{BANDS, Shifts};
use gleaner_model::{Moment, Sample, Seconds, ServiceTime};
pub(super) use library::AnalogueLibrary;
use library::{ANALOGUES, PastMoment};
use rand::RngExt;
use state::{LONGEST_WINDOW, LoadState, state_threshold};

use super::grid::CELLS_A_DAY;
use super::pool::LoadChanges;
use super::prior::{LevelPrior, chance_below};
use super::{ForecastBasis, latest};
use crate::Random;

/// A host's pattern of load has an even chance of lasting this many times as long as it has been watched.
const REACH: f64 = 3.0;
/// A cycle of this strength is worth naming.
const CLEAR_CYCLE: f64 = 0.2;

/// A step's length as a share of the time from now: up to the horizon, and after it.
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
pub(super) struct NormalScores {
    /// The higher this is, the busier the host.
    pub(super) load: f64,
    /// The higher this is, the longer its spells last.
    pub(super) pace: f64,
}

/// One drawn future of a host's load.
pub(super) struct DrawnFuture {
    /// Each step's end, counted from now, and its load.
    pub(super) steps: Vec<(Seconds, f64)>,
    /// The load after the last step.
    pub(super) beyond: f64,
}

/// A past moment that is like the present.
#[derive(Clone, Copy, Debug)]
struct Analogue {
    position: f64,
    /// The mean load to expect once its future runs out of history.
    afterwards: f64,
    /// What to add to the load that followed it.
    shifts: Shifts,
    /// If it was in another state than the present, what to add instead for as long as the present state lasts.
    novelty: Option<f64>,
}

/// The equally likely analogues of one host's present.
#[derive(Debug)]
pub(super) struct Analogues {
    library: Arc<AnalogueLibrary>,
    all: [Analogue; ANALOGUES],
    present: LoadState,
    /// Whether nearly all analogues lie in the present state itself, which is not the usual one.
    is_unprecedented: bool,
    /// The present time.
    now: f64,
    /// How far the last sample is past the end of the library.
    unlearned: f64,
    /// The load once the host's pattern no longer holds.
    prior: LevelPrior,
}

/// For each band of the future, the analogues from the lightest to the busiest until about then.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranking(Vec<[u8; ANALOGUES]>);

impl Analogues {
    pub(super) fn find(library: &Arc<AnalogueLibrary>, history: &[Sample], long_run: f64, now: Moment) -> Option<Self> {
        let last = history.last()?.end;
        let cell = library.grid.cell();
        let present = library.present(history);
        let last_minute = library.crowding.felt_over(latest(history, Seconds::MINUTE)).unwrap_or(library.mean);
        let lately_from = library.grid.len().saturating_sub(LONGEST_WINDOW);
        let carried = library.adjustment.of(&present);
        let analogue = |past: &PastMoment| Analogue {
            position: past.position,
            afterwards: library.grid.mean((past.position as usize).min(lately_from), library.grid.len()),
            shifts: std::array::from_fn(|band| carried[band] - past.carried[band]),
            novelty: Some(present.load() - past.load)
                .filter(|difference| difference.abs() > state_threshold(library.deviation)),
        };
        let all = library.nearest(&present, last).map(analogue);
        let earlier = all.iter().filter(|analogue| analogue.position < library.grid.len() as f64 - present.age).count();
        Some(Self {
            library: Arc::clone(library),
            all,
            is_unprecedented: earlier < ANALOGUES / 16
                && (present.load() - library.mean).abs() > state_threshold(library.deviation),
            present,
            now: ((now - last) / cell).clamp(0.0, 1e9),
            unlearned: ((last - library.grid.end()) / cell).max(0.0),
            prior: LevelPrior::new(library.mean, last_minute, cell * library.watched, long_run),
        })
    }

    /// The length of a cell.
    pub(super) fn cell(&self) -> Seconds {
        self.library.grid.cell()
    }

    /// The owners' job lengths, if they were measured.
    pub(super) fn jobs(&self) -> Option<ServiceTime> {
        self.library.jobs
    }

    pub(super) fn changes(&self) -> &LoadChanges {
        &self.library.changes
    }

    /// The mean load once the host's pattern no longer holds.
    pub(super) fn long_run_load(&self) -> f64 {
        self.prior.mean
    }

    pub(super) fn basis(&self) -> ForecastBasis {
        let library = &self.library;
        match library.cycles {
            cycles if cycles.weekly > CLEAR_CYCLE => ForecastBasis::WeeklyCycle,
            cycles if cycles.daily > CLEAR_CYCLE => ForecastBasis::DailyCycle,
            _ if library.grid.cell() * library.watched < Seconds::DAY * 2.0 => ForecastBasis::ShortHistory,
            _ => ForecastBasis::History,
        }
    }

    pub(super) fn ranking(&self) -> Ranking {
        let ranked = |start: &usize| {
            let loads = self.loads(self.cell() * (2 * start).max(1) as f64);
            let mut order = std::array::from_fn(|index| index as u8);
            order.sort_by(|&one, &other| loads[usize::from(one)].total_cmp(&loads[usize::from(other)]));
            order
        };
        Ranking(BANDS.iter().map(ranked).collect())
    }

    /// One future, from the analogue whose place in `ranking`, which must be this set's own, matches `scores`.
    pub(super) fn draw(
        &self,
        ranking: &Ranking,
        scores: NormalScores,
        horizon: Seconds,
        random: &mut Random,
    ) -> DrawnFuture {
        let rank = ((chance_below(scores.load) * ANALOGUES as f64) as usize).min(ANALOGUES - 1);
        let first = &self.all[usize::from(ranking.0[adjustment::band(horizon / self.cell())][rank])];
        self.replay(first, scores, horizon, random)
    }

    /// The median time until the host's pattern changes.
    fn reach(&self) -> f64 {
        REACH * self.library.watched
    }

    /// Each analogue's mean load from now until `horizon`.
    fn loads(&self, horizon: Seconds) -> [f64; ANALOGUES] {
        let grid = &self.library.grid;
        let (from, to) = self.stretch(horizon);
        let shares = adjustment::shares(from, to);
        let lasting = share_lasting(self.present.age, from, to);
        let end = grid.len() as f64;
        self.all.each_ref().map(|analogue| {
            let sum_to = |time: f64| {
                let position = analogue.position + time;
                grid.sum_to(position.min(end)) + (position - end).max(0.0) * analogue.afterwards
            };
            // The analogue's future catches up with the present, whose state may last.
            let caught_up = if self.is_unprecedented { (end - analogue.position).clamp(from, to) } else { to };
            let lasts =
                if caught_up < to { (to - caught_up) * share_lasting(self.present.age, caught_up, to) } else { 0.0 };
            let load = (sum_to(to) - sum_to(from) + lasts * (self.present.load() - analogue.afterwards)) / (to - from);
            let shift: f64 = analogue.shifts.iter().zip(shares).map(|(shift, share)| shift * share).sum();
            let adjusted = self.library.shifted(load, shift);
            (adjusted + analogue.novelty.map_or(0.0, |novelty| lasting * (load + novelty - adjusted))).clamp(0.0, 1.0)
        })
    }

    /// The expected mean load from now until `horizon`.
    pub(super) fn load(&self, horizon: Seconds) -> f64 {
        let held = self.share_held(horizon);
        held * mean(self.loads(horizon)) + (1.0 - held) * self.prior.mean
    }

    /// The variance of the mean load until `horizon`.
    pub(super) fn variance(&self, horizon: Seconds) -> f64 {
        let loads = self.loads(horizon);
        let held = self.share_held(horizon);
        let centre = mean(loads);
        let prior_variance = self.prior.deviation().powi(2) + held * (centre - self.prior.mean).powi(2);
        held * mean(loads.map(|load| (load - centre).powi(2))) + (1.0 - held) * prior_variance
    }

    /// The expected share of the time until `horizon` for which the host's pattern holds.
    pub(super) fn share_held(&self, horizon: Seconds) -> f64 {
        let (from, to) = self.stretch(horizon);
        share_lasting(self.reach(), from, to)
    }

    /// The stretch of cells from now until `horizon`. It is never empty or endless.
    fn stretch(&self, horizon: Seconds) -> (f64, f64) {
        (self.now, self.now + (horizon / self.library.grid.cell()).clamp(1e-3, 1e9))
    }

    /// Replays an analogue with some variation in pace and level, until the host's pattern changes.
    fn replay(&self, first: &Analogue, scores: NormalScores, horizon: Seconds, random: &mut Random) -> DrawnFuture {
        let library = &self.library;
        let grid = &self.library.grid;
        let (now, horizon) = self.stretch(horizon);
        let pattern_end = life(self.reach(), random.random());
        let state_end = life(self.present.age, chance_below(scores.pace));
        let end = pattern_end.min(now + (HORIZONS * (horizon - now)).max(FEWEST_CELLS));
        let spread = PACE_SPREAD * (1.0 - 2.0 * library.cycles.daily).max(0.0);
        let pace = (-spread * scores.pace).exp();
        let replayed = |time: f64| time + (pace - 1.0) * time * PACE_LASTS / (PACE_LASTS + time);

        let mut steps = Vec::with_capacity(64);
        let mut analogue = first;
        let mut began = 0.0;
        let mut position = first.position;
        let mut time = 0.0;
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
            let drift = DRIFT * library.deviation * scores.load * (time / (time + DRIFT_TAKES)).sqrt();
            let load = match novelty {
                Some(novelty) => load + novelty,
                None => library.shifted(load, analogue.shifts[adjustment::band(time - began)] + drift),
            };
            if next > now.max(time) + 1e-6 {
                steps.push((grid.cell() * (next - now), load.clamp(0.0, 1.0)));
            }
            time = next;
            position += taken;
            // History has caught up with the present, whose future is again any of its self.
            if position > grid.len() as f64 - 1e-3 {
                analogue = &self.all[random.random_range(0..ANALOGUES)];
                let early = if grid.keeps_time() { self.unlearned } else { 0.0 };
                began = time;
                position = (analogue.position - early).max(0.0);
                // A state that has no precedent is its own analogue, and would never end.
                if time > state_end && self.is_unprecedented {
                    let day = if grid.keeps_time() { CELLS_A_DAY as f64 } else { self.present.age };
                    position = Some(position - day).filter(|&earlier| earlier >= 0.0).unwrap_or(position);
                }
            }
        }
        DrawnFuture { steps, beyond: if time >= pattern_end { self.prior.level(scores.load) } else { library.mean } }
    }
}

fn mean(values: [f64; ANALOGUES]) -> f64 {
    values.iter().sum::<f64>() / ANALOGUES as f64
}

/// How long something lasts, if all that is known is its `median` life: it outlasts `t` with chance
/// `1 / (1 + √(t / median))`, so it may well end at once or last very long. `chance` is uniform from 0 to 1.
fn life(median: f64, chance: f64) -> f64 {
    median * (chance / (1.0 - chance)).powi(2)
}

/// The expected share of the stretch from `from` to `to` that is lived through, by the distribution of `life`.
fn share_lasting(median: f64, from: f64, to: f64) -> f64 {
    let first = (from / median).sqrt();
    let last = (to / median).sqrt();
    let width = (to - from) / median / (first + last);
    (2.0 * (1.0 - (width / (1.0 + first)).ln_1p() / width) / (first + last)).clamp(0.0, 1.0)
}
