//! The default policy. Waiting work moves to idle slots, so a host's owners put only its last task at
//! risk, and more hosts are worth using than under a fixed plan.

use gleaner_model::Plan;

use super::ghs;
use crate::policies::bound::Bound;
use crate::policies::graph::{self, ListScheduler};
use crate::policies::host_set::{Exposure, HostSetSearch};
use crate::policies::optimizer::optimize;
use crate::policies::placement::PlanningContext;
use crate::policies::{ExecutionMode, PlanningInput, Policy, SearchBudget, Steps};

/// The most steps spent on choosing hosts. It is not a share of the budget, so that a longer search only continues a
/// shorter one.
const MOST_STEPS_ON_SETS: u64 = 8_000_000;
/// With more tasks than this that wait only for GPUs or counted resources, no search is made.
const MOST_TASKS_SEARCHED_FOR_RESOURCES: usize = 1000;

pub(super) const POLICY: Policy = Policy {
    name: "auto",
    summary: "an optimized mean-time plan; work moves, restarts or is copied as hosts depart from their forecasts",
    mode: ExecutionMode::Adaptive,
    plan: |input, budget| Ok(plan(input, budget)),
};

fn plan(input: &PlanningInput, budget: SearchBudget) -> Plan {
    let context = PlanningContext::of(input);
    let demands = input.workload.demands();
    let is_independent = !input.workload.has_waits();
    let has_host_costs = demands.iter().any(|demand| !demand.needs.host_costs.is_empty());
    let has_one_priority = demands.windows(2).all(|pair| pair[0].needs.priority == pair[1].needs.priority);
    let is_certain = input.pool.usable().all(|(_, host)| host.is_certain());
    // The optimizer may gather urgent tasks on one slot, which only per-host costs gain enough to justify.
    let optimizes = is_independent && (has_host_costs || has_one_priority);
    // No owner can hold up a task that may be copied or restarted.
    let can_escape = demands.iter().all(|demand| demand.needs.can_escape());
    // Each of many tasks that only take turns at GPUs or resources matters too little for a search.
    let only_take_turns = input.workload.len() > MOST_TASKS_SEARCHED_FOR_RESOURCES
        && input.workload.matches.uses_consumables()
        && !input.workload.has_dependencies()
        && !input.workload.file_graph.takes_time();
    let choice = if can_escape
        || only_take_turns
        || !is_independent && is_certain
        || optimizes && (has_host_costs || is_certain)
    {
        // Here a smaller set would win only by the partition's faults, and the optimizer would miss its hosts.
        HostSetSearch::new(&context, Exposure::LastTask).finish()
    } else {
        ghs::choose(&context, Exposure::LastTask, Steps(budget.steps.0.min(MOST_STEPS_ON_SETS)))
    };
    let bound = Bound::of(&context, context.suitable(), budget.steps);
    if !is_independent && !only_take_turns {
        // Costs with no unit are too rough a guess to search on.
        let steps =
            if input.costs.are_timed_for(input.workload) { budget.steps.0.saturating_sub(choice.steps) } else { 0 };
        let budget = SearchBudget { steps: Steps(steps), ..budget };
        let best = graph::best(&ListScheduler::new(&context, &choice.hosts), choice.bars.clone(), bound.time, budget);
        let better = (best != choice.bars).then_some(best);
        return choice.plan(&context, &bound, better);
    }
    if !optimizes {
        return choice.plan(&context, &bound, None);
    }
    // The optimizer needs the prices of the chosen hosts alone.
    let narrower = (choice.hosts != context.suitable()).then(|| Bound::of(&context, &choice.hosts, budget.steps));
    let guide = narrower.as_ref().unwrap_or(&bound);
    let steps = Steps(budget.steps.0.saturating_sub(choice.steps + guide.steps));
    let better = optimize(&context, &choice.hosts, &choice.bars, guide, SearchBudget { steps, ..budget });
    choice.plan(&context, &bound, better)
}
