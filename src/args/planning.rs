//! The flags that say how to plan a sweep, and which of its finished tasks to reuse.

use clap::Args;
use gleaner_api::documents::Submission;
use gleaner_model::{Moment, Seconds};
use gleaner_predict::Predictor;
use gleaner_scheduler::policies::{POLICIES, Policy};
use gleaner_service::Strategy;
use gleaner_spec::{Problem, deadline};

use super::SweepArgs;
use super::values::{duration, models, policies};
use crate::context;
use crate::exit::CommandError;
use crate::remote::relayed;

#[derive(Args)]
pub(crate) struct PredictionArgs {
    /// Take this as now, such as 17:00, 'fri 17:00', 2027-01-15T17:00 or Unix seconds
    #[arg(long, value_name = "TIME")]
    pub(crate) at: Option<String>,
    #[command(flatten)]
    pub(crate) planning: PlanningArgs,
    #[command(flatten)]
    pub(crate) sweep: SweepArgs,
}

#[derive(Args)]
pub(crate) struct PlanningArgs {
    /// Aim to finish by then, and give the chance: 8h, 17:00, 'fri 17:00' or ISO 8601
    #[arg(long, value_name = "WHEN")]
    pub(crate) deadline: Option<String>,
    /// Use as few hosts as the deadline allows, and more only if it comes into doubt
    #[arg(long, requires = "deadline")]
    frugal: bool,
    /// How tasks are given to hosts; auto by default
    #[arg(long, value_name = "NAME", value_parser = policies())]
    pub(crate) policy: Option<Policy>,
    /// How owners' load is predicted; auto by default
    #[arg(long, value_name = "NAME", value_parser = models())]
    model: Option<Predictor>,
    /// About how long to search for the best plan; 0.5s by default
    #[arg(long, value_name = "TIME", value_parser = duration)]
    budget: Option<Seconds>,
    /// For simulations and randomized searches
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl PlanningArgs {
    pub(crate) fn strategy(&self, now: Moment) -> Result<Strategy, Problem> {
        let time_left = self.deadline.as_deref().map(|text| deadline::parse(text, now, &context::zone()));
        Ok(Strategy {
            policy: self.policy.unwrap_or(POLICIES[0]),
            model: self.model.unwrap_or_default(),
            budget: self.budget.unwrap_or(Strategy::DEFAULT_BUDGET),
            seed: self.seed.unwrap_or_default(),
            deadline: time_left.transpose()?.map(|time_left| now + time_left),
            is_frugal: self.frugal,
        })
    }

    /// A submission of `sweep` with these flags, and defaults for the rest.
    pub(crate) fn submission(&self, sweep: &SweepArgs) -> Result<Submission, CommandError> {
        Ok(Submission {
            sweep: sweep.origin()?,
            policy: self.policy.map(|policy| policy.name.into()),
            model: self.model.map(|model| model.name().into()),
            budget: self.budget.map(|budget| budget.0),
            seed: self.seed,
            deadline: self.deadline.clone(),
            zone: relayed::get().and_then(|relayed| relayed.invocation.zone.clone()),
            frugal: self.frugal,
            ..Submission::default()
        })
    }

    pub(crate) fn has_more_than_a_deadline(&self) -> bool {
        self.frugal || self.policy.is_some() || self.model.is_some() || self.budget.is_some() || self.seed.is_some()
    }
}

/// What becomes of finished tasks if their inputs, programs, `setup` or variables have changed.
#[derive(Args, Clone, Copy, Default)]
pub(crate) struct ChangeArgs {
    /// Run finished tasks again if what they ran with has changed
    #[arg(long, conflicts_with = "keep")]
    rerun_changed: bool,
    /// Keep finished tasks' results although what they ran with has changed. This is remembered
    #[arg(long)]
    keep: bool,
}

impl ChangeArgs {
    /// Whether finished tasks that are out of date run again. `None` if the user has not said.
    pub(crate) fn rerun_changed(self) -> Option<bool> {
        (self.rerun_changed || self.keep).then_some(self.rerun_changed)
    }
}

/// Which finished tasks a forecast or a plan leaves out.
#[derive(Args, Clone, Copy, Default)]
pub(crate) struct ReuseArgs {
    /// Count every task, even those that are done
    #[arg(long, conflicts_with = "keep")]
    pub(crate) rerun: bool,
    #[command(flatten)]
    pub(crate) changes: ChangeArgs,
}
