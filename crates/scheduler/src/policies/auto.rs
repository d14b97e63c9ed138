//! The default policy. Waiting work moves to idle slots, so a host's owners put only its last task at
//! risk, and more hosts are worth using than under a fixed plan.

use gleaner_model::Plan;

use super::bound::Bound;
use super::graph::{self, Lister};
use super::optimizer::optimize;
use super::score::Exposure;
use super::search::Search;
use super::survey::Survey;
use super::{ExecutionMode, PlanningInput, Policy, SearchBudget, Steps, ghs};

/// Not a share of the budget, so that a longer search only continues a shorter one.
const MOST_STEPS_ON_SETS: u64 = 8_000_000;
const MOST_RATIONED_SEARCHED: usize = 1000;

pub(super) const POLICY: Policy = Policy {
    name: "auto",
    summary: "an optimized mean-time plan; work moves, restarts or is copied as hosts depart from their forecasts",
    mode: ExecutionMode::Adaptive,
    plan: |situation, effort| Ok(plan(situation, effort)),
};

fn plan(situation: &PlanningInput, effort: SearchBudget) -> Plan {
    let survey = Survey::of(situation);
    let demands = situation.workload.demands();
    let is_independent = !situation.workload.has_waits();
    let has_host_costs = demands.iter().any(|demand| !demand.needs.host_costs.is_empty());
    let has_one_priority = demands.windows(2).all(|pair| pair[0].needs.priority == pair[1].needs.priority);
    let is_certain = situation.pool.usable().all(|(_, host)| host.is_certain());
    // The optimizer may gather urgent tasks on one slot, which only per-host costs gain enough to justify.
    let optimizes = is_independent && (has_host_costs || has_one_priority);
    // No owner can hold up a task that may be copied or restarted.
    let can_escape = demands.iter().all(|demand| demand.needs.can_escape());
    // Each of many tasks that only take turns at GPUs or resources matters too little for a search.
    let only_take_turns = situation.workload.len() > MOST_RATIONED_SEARCHED
        && situation.workload.matches.is_rationed()
        && !situation.workload.has_dependencies()
        && !situation.workload.file_graph.takes_time();
    let choice = if can_escape
        || only_take_turns
        || !is_independent && is_certain
        || optimizes && (has_host_costs || is_certain)
    {
        // Here a smaller set would win only by the partition's faults, and the optimizer would miss its hosts.
        Search::new(&survey, Exposure::LastTask).finish()
    } else {
        ghs::choose(&survey, Exposure::LastTask, Steps(effort.steps.0.min(MOST_STEPS_ON_SETS)))
    };
    let bound = Bound::of(&survey, &survey.suitable, effort.steps);
    if !is_independent && !only_take_turns {
        // Costs with no unit are too rough a guess to search on.
        let steps =
            if situation.costs.cover(situation.workload) { effort.steps.0.saturating_sub(choice.steps) } else { 0 };
        let effort = SearchBudget { steps: Steps(steps), ..effort };
        let best = graph::best(&Lister::new(&survey, &choice.hosts), choice.bars.clone(), bound.time, effort);
        let better = (best != choice.bars).then_some(best);
        return choice.plan(&survey, &bound, better);
    }
    if !optimizes {
        return choice.plan(&survey, &bound, None);
    }
    let narrower = (choice.hosts != survey.suitable).then(|| Bound::of(&survey, &choice.hosts, effort.steps));
    let guide = narrower.as_ref().unwrap_or(&bound);
    let steps = Steps(effort.steps.0.saturating_sub(choice.steps + guide.steps));
    let better = optimize(&survey, &choice.hosts, &choice.bars, guide, SearchBudget { steps, ..effort });
    choice.plan(&survey, &bound, better)
}
