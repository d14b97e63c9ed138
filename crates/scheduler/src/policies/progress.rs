//! When a search should stop. Its path never depends on its budget, so a larger one cannot give a worse plan.

use gleaner_model::Seconds;

use crate::policies::Steps;

/// A plan this close to the bound is as good as any.
const CLOSE_ENOUGH: f64 = 5e-4;
/// A gain of less than this is kept, but is no reason to go on.
const WORTHWHILE: f64 = 5e-5;
/// A search gives up when it has taken this many times the steps of its last gain, besides its patience.
const STAGNATION: u64 = 6;

/// The steps that a search has taken, and what it has gained with them.
pub(super) struct SearchProgress {
    /// The shortest makespan so far.
    best: f64,
    /// The lower bound on the makespan.
    bound: f64,
    budget: u64,
    /// The steps that may bring no gain at the start.
    patience: u64,
    steps: u64,
    /// The makespan and the steps at the last worthwhile gain.
    gain: (f64, u64),
}

impl SearchProgress {
    pub(super) fn new(makespan: Seconds, bound: Seconds, budget: Steps, patience: Steps) -> Self {
        let best = makespan.0;
        let bound = bound.0;
        Self { best, bound, budget: budget.0, patience: patience.0, steps: 0, gain: (best, 0) }
    }

    pub(super) fn best(&self) -> f64 {
        self.best
    }

    pub(super) fn bound(&self) -> f64 {
        self.bound
    }

    /// Whether steps are left, gains are recent, and the best plan is still short of the bound.
    pub(super) fn should_continue(&self) -> bool {
        let is_stagnant = self.steps > self.patience.saturating_add(STAGNATION * self.gain.1);
        self.steps < self.budget
            && !is_stagnant
            && self.best.is_normal()
            && self.best > self.bound * (1.0 + CLOSE_ENOUGH)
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
