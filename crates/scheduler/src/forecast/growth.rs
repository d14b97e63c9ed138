//! What a forecast makes of the tasks that a sweep has yet to grow by.

use gleaner_model::{Probability, Seconds, TaskId};
use gleaner_predict::Distribution;

use super::demand::slot_time;
use crate::engine::Engine;

/// So many quantiles stand for a distribution while it is widened.
const QUANTILES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct ExpectedGrowth {
    pub coverage: Coverage,
    /// The engine's tasks that are only guessed.
    pub guessed: Vec<TaskId>,
    /// For equally likely futures, how many times as many such tasks there are.
    pub scales: Vec<f64>,
}

/// How much of a growing sweep a forecast is for, in words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// The tasks that it does not count.
    pub left_out: Option<String>,
    /// The tasks that it counts by a guess, with what that rests on.
    pub guessed: Option<String>,
}

impl ExpectedGrowth {
    /// Adds the doubt in the number of guessed tasks. They are taken to make up as much of the time as of the work.
    pub(super) fn widen(&self, distribution: Distribution, engine: &Engine, now: Seconds) -> Distribution {
        let guessed = self.guessed.iter().copied().filter(|&task| engine.states().is_open(task));
        let share = slot_time(engine, guessed, now) / slot_time(engine, engine.unfinished(), now);
        if self.scales.iter().all(|&scale| scale == 1.0) || !share.is_normal() {
            return distribution;
        }
        let times =
            (0..QUANTILES).map(|at| distribution.quantile(Probability::new((at as f64 + 0.5) / QUANTILES as f64)));
        let scaled = times.flat_map(|time| self.scales.iter().map(move |scale| time * (1.0 + share * (scale - 1.0))));
        Distribution::of_samples(scaled.collect())
    }
}
