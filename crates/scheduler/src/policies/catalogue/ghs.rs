//! The Grid Harvest Service's heuristic (Sun and Wu).

use gleaner_model::Plan;

use crate::policies::bound::Bound;
use crate::policies::graph::{ListScheduler, Schedule, grouped};
use crate::policies::host_set::{Exposure, HostChoice, HostSetSearch};
use crate::policies::placement::PlanningContext;
use crate::policies::{ExecutionMode, Policy, SearchBudget, Steps};

pub(super) const POLICY: Policy = Policy {
    name: "ghs",
    summary: "a fixed mean-time plan, on the set of hosts that a heuristic search finds best",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| {
        let context = PlanningContext::of(input);
        Ok(plan(&context, choose(&context, Exposure::WholeQueue, budget.steps), budget))
    },
};

/// The plan on the chosen hosts. Tasks that share an input are grouped, unless the plain partition ends sooner.
pub(super) fn plan(context: &PlanningContext, choice: HostChoice, budget: SearchBudget) -> Plan {
    let mut better = None;
    if context.input().workload.file_graph.takes_time()
        && let Some((_, schedule)) = grouped(&ListScheduler::new(context, &choice.hosts))
        && schedule.sort_key() <= Schedule::of(context.input(), choice.bars.clone()).sort_key()
    {
        better = Some(schedule.bars);
    }
    choice.plan(context, &Bound::quick(context, budget), better)
}

/// Searches for the set of hosts with the shortest expected makespan.
pub(super) fn choose(context: &PlanningContext, exposure: Exposure, budget: Steps) -> HostChoice {
    let mut search = HostSetSearch::new(context, exposure);
    // Whether an owner's job matters depends on how long tasks are, so without times every host is used.
    if context.input().costs.are_timed_for(context.input().workload) {
        search.climb(budget);
    }
    search.finish()
}
