//! The Grid Harvest Service's heuristic (Sun and Wu).

use gleaner_model::Plan;

use super::bound::Bound;
use super::choice::Choice;
use super::graph::{Draft, Lister, grouped};
use super::score::Exposure;
use super::search::Search;
use super::survey::Survey;
use super::{ExecutionMode, Policy, SearchBudget, Steps};

pub(super) const POLICY: Policy = Policy {
    name: "ghs",
    summary: "a fixed mean-time plan, on the set of hosts that a heuristic search finds best",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| {
        let survey = Survey::of(situation);
        Ok(plan(&survey, choose(&survey, Exposure::WholeQueue, effort.steps), effort))
    },
};

/// Tasks that share an input are grouped, unless the plain partition ends sooner.
pub(super) fn plan(survey: &Survey, choice: Choice, effort: SearchBudget) -> Plan {
    let has_transfers = survey.situation.workload.file_graph.takes_time();
    let grouped = has_transfers.then(|| grouped(&Lister::new(survey, &choice.hosts))).flatten();
    let better =
        grouped.filter(|(_, draft)| draft.standing() <= Draft::of(&survey.situation, choice.bars.clone()).standing());
    choice.plan(survey, &Bound::beside(survey, effort), better.map(|(_, draft)| draft.bars))
}

pub(super) fn choose(survey: &Survey, exposure: Exposure, budget: Steps) -> Choice {
    let mut search = Search::new(survey, exposure);
    // Whether an owner's job matters depends on how long tasks are, so without times every host is used.
    if survey.situation.costs.cover(survey.situation.workload) {
        search.climb(budget);
    }
    search.finish()
}
