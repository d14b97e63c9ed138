//! The Grid Harvest Service's heuristic (Sun and Wu).

use super::bound::Bound;
use super::choice::Choice;
use super::score::Exposure;
use super::search::Search;
use super::survey::Survey;
use super::{Conduct, Policy, Steps};

pub(super) const POLICY: Policy = Policy {
    name: "ghs",
    summary: "a fixed mean-time plan, on the set of hosts that a heuristic search finds best",
    conduct: Conduct::Fixed,
    plan: |situation, effort| {
        let survey = Survey::of(situation);
        Ok(choose(&survey, Exposure::WholeQueue, effort.steps).plan(&survey, &Bound::beside(&survey, effort), None))
    },
};

pub(super) fn choose(survey: &Survey, exposure: Exposure, budget: Steps) -> Choice {
    let mut search = Search::new(survey, exposure);
    // Whether an owner's job matters depends on how long tasks are, so without times every host is used.
    if survey.situation.costs.cover(survey.situation.workload) {
        search.climb(budget);
    }
    search.finish()
}
