//! When a search should stop. Its course never depends on its budget, so a larger one cannot give a worse plan.

use gleaner_model::Seconds;

use super::Steps;

/// A plan this close to the bound is as good as any.
const HAIR: f64 = 5e-4;
/// A gain of less than this is kept, but is no reason to go on.
const WORTHWHILE: f64 = 5e-5;
/// A search gives up when it has taken this many times the steps of its last gain, besides its patience.
const STAGNATION: u64 = 6;

pub(super) struct Progress {
    /// The shortest makespan so far.
    pub(super) best: f64,
    pub(super) bound: f64,
    budget: u64,
    patience: u64,
    steps: u64,
    /// The makespan and the steps at the last worthwhile gain.
    gain: (f64, u64),
}

impl Progress {
    pub(super) fn new(makespan: Seconds, bound: Seconds, budget: Steps, patience: Steps) -> Self {
        let (best, bound) = (makespan.0, bound.0);
        Self { best, bound, budget: budget.0, patience: patience.0, steps: 0, gain: (best, 0) }
    }

    pub(super) fn goes_on(&self) -> bool {
        let is_stagnant = self.steps > self.patience.saturating_add(STAGNATION * self.gain.1);
        self.steps < self.budget && !is_stagnant && self.best.is_normal() && self.best > self.bound * (1.0 + HAIR)
    }

    pub(super) fn spend(&mut self, steps: u64) {
        self.steps += steps;
    }

    pub(super) fn is_best(&self, makespan: f64) -> bool {
        // Below this, a gain is only rounding.
        makespan < self.best * (1.0 - 1e-9)
    }

    /// Notes that makespan, and says whether it is the best yet.
    pub(super) fn record(&mut self, makespan: f64) -> bool {
        if makespan < self.gain.0 * (1.0 - WORTHWHILE) {
            self.gain = (makespan, self.steps);
        }
        let is_best = self.is_best(makespan);
        if is_best {
            self.best = makespan;
        }
        is_best
    }
}
