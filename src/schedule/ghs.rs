//! The Grid Harvest Service's heuristic.

use super::score::Exposure;
use super::search::Search;
use super::{Conduct, Policy, Situation, Steps};
use crate::domain::Plan;

pub(super) const POLICY: Policy = Policy {
    name: "ghs",
    summary: "a fixed mean-time plan, on the set of hosts that a heuristic search finds best",
    conduct: Conduct::Fixed,
    plan: |situation, budget| Ok(plan(situation, Exposure::WholeQueue, budget)),
};

pub(super) fn plan(situation: &Situation, exposure: Exposure, budget: Steps) -> Plan {
    let mut search = Search::new(situation, exposure);
    // Whether an owner's job matters depends on how long tasks are, so without times every host is used.
    if situation.costs.cover(situation.workload) {
        search.climb(budget);
    }
    search.finish()
}
