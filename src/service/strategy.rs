//! How a sweep is predicted and planned.

use crate::domain::{Moment, Seconds};
use crate::engine::Tactics;
use crate::predict::Model;
use crate::schedule::{POLICIES, Policy, Steps};
use crate::store::Settings;

/// About what the planner does in a second on a host of speed 1.
const STEPS_A_SECOND: f64 = 3e7;

#[derive(Clone, Copy)]
pub(crate) struct Strategy {
    pub(crate) policy: Policy,
    pub(crate) model: Model,
    pub(crate) budget: Seconds,
    pub(crate) seed: u64,
    pub(crate) deadline: Option<Moment>,
    pub(crate) is_frugal: bool,
}

impl Strategy {
    pub(crate) const USUAL_BUDGET: Seconds = Seconds(0.5);

    pub(super) fn of(settings: &Settings) -> Self {
        let policy = POLICIES.into_iter().find(|policy| policy.name == settings.policy).unwrap_or(POLICIES[0]);
        let model = Model::ALL.into_iter().find(|model| model.name() == settings.model).unwrap_or_default();
        let &Settings { budget, seed, deadline, is_frugal, .. } = settings;
        Self { policy, model, budget, seed, deadline, is_frugal }
    }

    /// For an engine whose clock begins at `origin`.
    pub(crate) fn tactics(self, origin: Moment) -> Tactics {
        let Self { policy, budget, seed, deadline, is_frugal, .. } = self;
        let budget = Steps((budget.0 * STEPS_A_SECOND) as u64);
        Tactics { policy, budget, seed, deadline: deadline.map(|deadline| deadline - origin), is_frugal }
    }
}
