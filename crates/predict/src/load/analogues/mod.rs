//! Predictor `auto`, the method of analogues: what followed the past moments most like the present, taken as the
//! possible futures.
//!
//! Start with [`Analogues`]. `library` holds a host's past moments and finds the nearest by their `state` and by the
//! host's `cycles`. `adjustment` corrects for what still differs. `replay` draws a future from an analogue and from
//! earlier `days`, until the `lifetime` of the host's habits is over. Times here are in cells of the grid, and count
//! from the last sample.

mod adjustment;
mod cycles;
mod days;
mod library;
mod lifetime;
mod replay;
mod state;

use std::sync::Arc;

use adjustment::{BANDS, Shifts};
use days::EarlierDays;
use gleaner_model::{Moment, Sample, Seconds, ServiceTime};
pub(super) use library::AnalogueLibrary;
use library::{ANALOGUES, PastMoment};
use lifetime::share_lasting;
pub(super) use replay::NormalScores;
use replay::{DrawnFuture, Replay};
use state::{LONGEST_WINDOW, LoadState, state_threshold};

use super::pool::LoadChanges;
use super::prior::{LevelPrior, chance_below};
use super::{ForecastBasis, latest};
use crate::Random;

/// A host's habits have an even chance of lasting this many times as long as it has been watched.
const REACH: f64 = 1.5;
/// While the present state lasts, so does its difference from the analogue's level. Half is left after so many cells.
const LEVEL_LASTS: f64 = 200.0;
/// A cycle of this strength is worth naming.
const CLEAR_CYCLE: f64 = 0.2;

/// A past moment that is like the present.
#[derive(Clone, Copy, Debug)]
struct Analogue {
    position: f64,
    /// Its load, and for how long that had been about the same.
    load: f64,
    age: f64,
    /// The mean load to expect once its future runs out of history.
    afterwards: f64,
    /// What to add to the load that followed it.
    shifts: Shifts,
    /// If it was in another state than the present, what to add instead for as long as the present state lasts.
    novelty: Option<f64>,
}

impl Analogue {
    /// Whether this analogue was in the present state, and still is at a `later` load, on a host of that deviation.
    fn keeps_state(&self, later: f64, deviation: f64) -> bool {
        self.novelty.is_none() && (later - self.load).abs() < state_threshold(deviation)
    }

    /// The `shifted` form of such a `later` load, drawn towards the present level. The regression alone would let that
    /// level fade too soon, since it is also fitted to moments whose state ended.
    fn anchored(&self, later: f64, shifted: f64, time: f64) -> f64 {
        shifted + (later + self.shifts[0] - shifted) * LEVEL_LASTS / (LEVEL_LASTS + time)
    }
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
    /// The load once the host's habits no longer hold.
    prior: LevelPrior,
}

/// What is worked out once for the drawing of many futures. Planning needs none of it.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranking {
    /// For each band of the future, the analogues from the lightest to the busiest until about then.
    by_band: Vec<[u8; ANALOGUES]>,
    days: EarlierDays,
}

impl Analogues {
    pub(super) fn find(library: &Arc<AnalogueLibrary>, history: &[Sample], long_run: f64, now: Moment) -> Option<Self> {
        let last = history.last()?.end;
        let cell = library.grid.cell();
        let present = library.present(history);
        let last_minute = library.crowding.felt_over(latest(history, Seconds::MINUTE)).unwrap_or(library.mean);
        let lately_from = library.grid.len().saturating_sub(LONGEST_WINDOW);
        let carried = library.adjustment.of(present.means);
        let analogue = |past: &PastMoment| Analogue {
            position: past.position,
            load: past.load,
            age: past.age,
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
            prior: LevelPrior::new(library.mean, last_minute, long_run, library.crowding),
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

    /// The mean load once the host's habits no longer hold.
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
        let days = EarlierDays::of(&self.library, &self.present, self.unlearned);
        Ranking { by_band: BANDS.iter().map(ranked).collect(), days }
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
        let first = &self.all[usize::from(ranking.by_band[adjustment::band(horizon / self.cell())][rank])];
        Replay::new(self, first, scores).run(&ranking.days, horizon, random)
    }

    /// The median time until the host's habits change.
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
            let mut adjusted = self.library.shifted(load, shift);
            if analogue.keeps_state(load, self.library.deviation) {
                adjusted = analogue.anchored(load, adjusted, from.midpoint(to));
            }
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

    /// The expected share of the time until `horizon` for which the host's habits hold.
    pub(super) fn share_held(&self, horizon: Seconds) -> f64 {
        let (from, to) = self.stretch(horizon);
        share_lasting(self.reach(), from, to)
    }

    /// The stretch of cells from now until `horizon`. It is never empty or endless.
    fn stretch(&self, horizon: Seconds) -> (f64, f64) {
        (self.now, self.now + (horizon / self.library.grid.cell()).clamp(1e-3, 1e9))
    }
}

fn mean(values: [f64; ANALOGUES]) -> f64 {
    values.iter().sum::<f64>() / ANALOGUES as f64
}
