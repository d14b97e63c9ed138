//! One future of a host: what followed an analogue, varied as the future may differ from any past.

use gleaner_model::Seconds;
use rand::{RngExt, SeedableRng};

use super::adjustment::{Shifts, band};
use super::days::EarlierDays;
use super::library::ANALOGUES;
use super::lifetime::life;
use super::{Analogue, Analogues};
use crate::Random;
use crate::load::grid::CELLS_A_DAY;
use crate::load::prior::chance_below;

/// A step's length as a share of the time from now: up to the horizon, up to `OVERRUN` horizons, and after that.
const FINE: f64 = 0.25;
const COARSE: f64 = 0.5;
const COARSEST: f64 = 1.5;
const OVERRUN: f64 = 3.0;
/// No step is shorter than a cell, or than this share of the horizon.
const FINEST: f64 = 0.06;
/// Steps go on for this many horizons, within these numbers of cells, and always for `OVERRUN` horizons.
const HORIZONS: f64 = 30.0;
const FEWEST_CELLS: f64 = 500.0;
const MOST_CELLS: f64 = 2000.0;
const MOST_STEPS: usize = 200;

/// History holds few busy spells, and the next may be longer or shorter than any. So an analogue is replayed at
/// another pace, whose logarithm has this deviation.
const PACE_SPREAD: f64 = 0.6;
/// A state that has lasted longer than the analogue's also ends more slowly, by this power of the ratio of their ages.
const AGE_POWER: f64 = 0.4;
/// The pace returns to normal over about this many cells, so that later days keep their shape.
const PACE_LASTS: f64 = 288.0;
/// The coming days may be busier or quieter than any so far. So busy spells are stretched and quiet ones shrunk, or
/// the reverse, by a factor whose logarithm has this deviation.
const DUTY_SPREAD: f64 = 0.8;
/// The mean of that logarithm. Without it, more than half of all pools' work of days ends after the median.
const DUTY_MEAN: f64 = 0.2;
/// That takes time to show: half of it is there after so many cells.
const DUTY_TAKES: f64 = 24.0;
/// A load counts as a spell in full if it is further from the mean than the host's deviation and this much.
const SPELL_MARGIN: f64 = 0.05;
/// Levels wander too: by this many of the host's deviations, half of whose variance is reached in so many cells.
const DRIFT: f64 = 0.15;
const DRIFT_TAKES: f64 = 100.0;
/// The chances of a splice are this many cells apart, or this share of the time so far.
const SPLICE_EVERY: f64 = 48.0;
const SPLICE_SHARE: f64 = 0.25;

/// The chance behind one future: standard normal scores, which hosts that move together have in common.
#[derive(Clone, Copy, Debug)]
pub(in crate::load) struct NormalScores {
    /// The higher this is, the busier the host.
    pub(in crate::load) load: f64,
    /// The higher this is, the longer its spells last.
    pub(in crate::load) pace: f64,
    /// The higher this is, the longer its habits hold.
    pub(in crate::load) habit: f64,
    /// The seed for the choice of earlier days, which is the same for all hosts of a pool.
    pub(in crate::load) days_seed: u64,
}

/// One drawn future of a host's load.
pub(in crate::load) struct DrawnFuture {
    /// Each step's end, counted from now, and its load.
    pub(in crate::load) steps: Vec<(Seconds, f64)>,
    /// The load after the last step.
    pub(in crate::load) beyond: f64,
}

/// A future that is being drawn, and the place in history that it has reached.
pub(super) struct Replay<'a> {
    analogues: &'a Analogues,
    scores: NormalScores,
    pace: f64,
    /// The factor by which a busy spell is stretched. A quiet one is shrunk by as much.
    busy_stretching: f64,
    /// When the present state ends, where no analogue shows that.
    state_end: f64,
    time: f64,
    position: f64,
    /// What to add to the load, in bands that count from `began`.
    shifts: &'a Shifts,
    began: f64,
    /// What to add instead until `state_end`, if the analogue was in another state than the present.
    novelty: Option<f64>,
    /// The first analogue, for as long as the replay stays in the state that it shares with the present.
    anchor: Option<&'a Analogue>,
}

impl<'a> Replay<'a> {
    pub(super) fn new(analogues: &'a Analogues, first: &'a Analogue, scores: NormalScores) -> Self {
        // A host that keeps to the clock is replayed on time.
        let freedom = (1.0 - 2.0 * analogues.library.cycles.daily).max(0.0);
        let younger = ((first.age + 2.0) / (analogues.present.age + 2.0)).ln();
        Self {
            analogues,
            scores,
            pace: (freedom * (AGE_POWER * younger - PACE_SPREAD * scores.pace)).exp(),
            busy_stretching: (freedom * (DUTY_MEAN + DUTY_SPREAD * scores.load)).exp(),
            state_end: life(analogues.present.age, chance_below(scores.pace)),
            time: 0.0,
            position: first.position,
            shifts: &first.shifts,
            began: 0.0,
            novelty: first.novelty,
            anchor: Some(first),
        }
    }

    /// Replays history until the host's habits change, in detail until about `horizon`.
    pub(super) fn run(mut self, days: &'a EarlierDays, horizon: Seconds, random: &mut Random) -> DrawnFuture {
        let analogues = self.analogues;
        let library = &analogues.library;
        let (now, horizon) = analogues.stretch(horizon);
        let habits_end = life(analogues.reach(), chance_below(self.scores.habit));
        let overrun = now + OVERRUN * (horizon - now);
        let end = habits_end.min(overrun.max(now + (HORIZONS * (horizon - now)).clamp(FEWEST_CELLS, MOST_CELLS)));
        let shortest = (FINEST * (horizon - now)).max(1.0);
        let mut common = Random::seed_from_u64(self.scores.days_seed);
        let mut next_splice = SPLICE_EVERY * common.random::<f64>();

        let mut steps = Vec::with_capacity(32);
        for _ in 0..MOST_STEPS {
            let from = self.time;
            if from >= end {
                break;
            }
            let share = match from {
                _ if from < horizon => FINE,
                _ if from < overrun => COARSE,
                _ => COARSEST,
            };
            let length = ((from - now) * share).max(shortest);
            let load = if from < now { self.step(now - from, now.min(end)) } else { self.step(length, end) };
            if self.time > now.max(from) + 1e-6 {
                steps.push((library.grid.cell() * (self.time - now), load.clamp(0.0, 1.0)));
            }
            if self.position > library.grid.len() as f64 - 1e-3 {
                self.begin_again(random);
            } else if self.time >= next_splice && from < overrun {
                self.splice(days, &mut common);
                next_splice = self.time + SPLICE_EVERY.max(SPLICE_SHARE * self.time);
            }
        }
        let beyond = if self.time >= habits_end { analogues.prior.level(self.scores.load) } else { library.mean };
        DrawnFuture { steps, beyond }
    }

    /// Goes on for about `length`, but not past `limit` or the end of history, and gives the load of that step.
    fn step(&mut self, length: f64, limit: f64) -> f64 {
        let library = &self.analogues.library;
        let grid = &library.grid;
        self.novelty = self.novelty.filter(|_| self.time < self.state_end);
        let limit = if self.novelty.is_some() { limit.min(self.state_end) } else { limit };
        let length = length.min(limit - self.time);

        let wanted = (self.paced(self.time + length) - self.paced(self.time)).max(1e-6);
        let taken = wanted.min(grid.len() as f64 - self.position);
        let past = (grid.sum_to(self.position + taken) - grid.sum_to(self.position)) / taken;
        self.anchor = self.anchor.filter(|anchor| anchor.keeps_state(past, library.deviation));
        let load = self.adjusted(past);

        // A step that is cut short at the limit must end there exactly, or ever shorter ones would follow it.
        let is_last = taken == wanted && length == limit - self.time;
        let end = self.time + length * (taken / wanted) * self.stretching(past);
        self.time = if is_last { limit } else { end.min(limit) };
        self.position += taken;
        load
    }

    /// How much history is replayed by `time`, before spells are stretched.
    fn paced(&self, time: f64) -> f64 {
        time + (self.pace - 1.0) * time * PACE_LASTS / (PACE_LASTS + time)
    }

    /// The factor by which a spell of that past load is stretched.
    fn stretching(&self, load: f64) -> f64 {
        let library = &self.analogues.library;
        let busier = (load - library.mean) / (library.deviation + SPELL_MARGIN);
        let in_full = if busier > 0.0 { self.busy_stretching } else { 1.0 / self.busy_stretching };
        1.0 + (in_full - 1.0) * busier.abs().min(1.0) * self.time / (self.time + DUTY_TAKES)
    }

    /// The load that stands for a past one at the present step.
    fn adjusted(&self, past: f64) -> f64 {
        if let Some(novelty) = self.novelty {
            return past + novelty;
        }
        let library = &self.analogues.library;
        let drift = DRIFT * library.deviation * self.scores.load * (self.time / (self.time + DRIFT_TAKES)).sqrt();
        let shifted = library.shifted(past, self.shifts[band(self.time - self.began)] + drift);
        self.anchor.map_or(shifted, |anchor| anchor.anchored(past, shifted, self.time))
    }

    /// Goes on with the same time of an earlier day, if one is found that fits.
    fn splice(&mut self, days: &'a EarlierDays, common: &mut Random) {
        let day = days.splice(&self.analogues.library, self.position, self.time, common);
        if let Some(day) = day.filter(|_| self.novelty.is_none()) {
            self.position = day.position + self.time;
            self.shifts = &day.shifts;
            self.began = 0.0;
        }
    }

    /// History has caught up with the present, whose future is again that of any of its analogues.
    fn begin_again(&mut self, random: &mut Random) {
        let analogues = self.analogues;
        let keeps_time = analogues.library.grid.keeps_time();
        let analogue = &analogues.all[random.random_range(0..ANALOGUES)];
        self.position = (analogue.position - if keeps_time { analogues.unlearned } else { 0.0 }).max(0.0);
        // A state that has no precedent is its own analogue, and would never end.
        if self.time > self.state_end && analogues.is_unprecedented {
            let day = if keeps_time { CELLS_A_DAY as f64 } else { analogues.present.age };
            if self.position >= day {
                self.position -= day;
            }
        }
        self.shifts = &analogue.shifts;
        self.began = self.time;
        self.novelty = analogue.novelty;
        self.anchor = None;
    }
}
