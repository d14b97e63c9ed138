//! How a sweep is predicted and planned.

use gleaner_model::{Moment, Seconds};
use gleaner_predict::Predictor;
use gleaner_scheduler::engine::SchedulerConfig;
use gleaner_scheduler::policies::{POLICIES, Policy, Steps};
use gleaner_store::SweepSettings;

/// About what the planner does in a second on a host of speed 1.
const STEPS_A_SECOND: f64 = 3e7;

/// A sweep's stored settings, with the names of its policy and its model looked up.
#[derive(Clone, Copy)]
pub struct Strategy {
    pub policy: Policy,
    pub model: Predictor,
    /// How long the planner may search. It is turned into a number of steps, so that plans can be repeated.
    pub budget: Seconds,
    pub seed: u64,
    pub deadline: Option<Moment>,
    pub is_frugal: bool,
}

impl Strategy {
    pub const DEFAULT_BUDGET: Seconds = Seconds(0.5);

    pub(crate) fn of(settings: &SweepSettings) -> Self {
        let policy = POLICIES.into_iter().find(|policy| policy.name == settings.policy).unwrap_or(POLICIES[0]);
        let model = Predictor::ALL.into_iter().find(|model| model.name() == settings.model).unwrap_or_default();
        let &SweepSettings { budget, seed, deadline, is_frugal, .. } = settings;
        Self { policy, model, budget, seed, deadline, is_frugal }
    }

    /// The configuration for an engine whose clock begins at `origin`.
    pub fn scheduler_config(self, origin: Moment) -> SchedulerConfig {
        let Self { policy, budget, seed, deadline, is_frugal, .. } = self;
        let budget = Steps((budget.0 * STEPS_A_SECOND) as u64);
        SchedulerConfig { policy, budget, seed, deadline: deadline.map(|deadline| deadline - origin), is_frugal }
    }
}
