//! A task's `rank` attribute chooses among hosts that have room. It never makes a task wait.

use std::sync::Arc;

use gleaner_model::{HostId, HostSelection, Needs, Plan, TaskId, Workload};
use gleaner_predict::Pool;

use crate::engine::schedule::Schedule;
use crate::policies::{PlanningInput, TooManyHosts};

/// The host where a task that is about to start on `host` had better do so.
pub(in crate::engine) fn preferred_host(schedule: &Schedule, task: TaskId, host: HostId) -> HostId {
    let has_rank = schedule.workload.requirements(task).is_some_and(|requirements| requirements.rank.is_some());
    let Some(requirements) = schedule.needs(task).requirements.filter(|_| has_rank) else { return host };
    let rank = |host| schedule.workload.matches.rank(requirements, host);
    // Where each slot has a queue, a slot that has work of its own is not free.
    let has_room = |host| (schedule.has_one_queue() || schedule.is_idle(host)) && schedule.could_start(task, host);
    let mut best = host;
    for other in schedule.hosts.usable() {
        if rank(other) > rank(best) && !schedule.attempts.has_contender_on(task, other) && has_room(other) {
            best = other;
        }
    }
    best
}

/// Has the `planner` plan with each task kept to its best-ranked hosts, where that makes none wait.
pub(super) fn plan_by_rank(
    input: &PlanningInput,
    planner: impl FnOnce(&PlanningInput) -> Result<Plan, TooManyHosts>,
) -> Result<Plan, TooManyHosts> {
    let PlanningInput { workload, pool, running, .. } = *input;
    let Some(narrowed) = on_best_hosts(workload, pool, running.len()) else { return planner(input) };
    let mut plan = planner(&PlanningInput { workload: &narrowed, ..*input })?;
    for (host, selection) in plan.selections.iter_mut().enumerate().filter(|(_, it)| **it == HostSelection::Unsuitable)
    {
        if workload.tasks().any(|task| input.run(task, HostId::new(host)).is_some()) {
            *selection = HostSelection::Outranked;
        }
    }
    Ok(plan)
}

/// The workload with each task kept to its best hosts, as far as those can start all the tasks at once. `None` if
/// that changes nothing. `taken` is how many slots are in use.
fn on_best_hosts(workload: &Workload, pool: &Pool, taken: usize) -> Option<Workload> {
    let has_rank = workload.matches.requirements.iter().any(|requirements| requirements.rank.is_some());
    if !has_rank || workload.len() + taken > pool.slots() {
        return None;
    }
    let narrow = |needs: &Needs| {
        let requirements = needs.requirements?;
        let places = pool.usable().filter(|&(host, _)| workload.allows(needs, host)).filter_map(|(host, capacity)| {
            let places = workload.tasks_that_fit_gpus(needs, host).min(capacity.slots / capacity.width(needs)?);
            Some((workload.matches.rank(requirements, host)?, places as usize))
        });
        let mut places = Vec::from_iter(places);
        places.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut room = 0;
        let enough = places.into_iter().find(|&(_, places)| {
            room += places;
            room >= workload.len() + taken
        });
        let least = enough.map_or(f64::MIN, |(rank, _)| rank);
        let is_best = |&host: &HostId| needs.allows(host) && workload.matches.rank(requirements, host) >= Some(least);
        let hosts = Some((0..pool.0.len()).map(HostId::new).filter(is_best).collect());
        Some(Arc::new(Needs { hosts, ..needs.clone() }))
    };
    let mut narrowed = workload.clone();
    let mut tasks = workload.tasks();
    for alike in workload.demands().chunk_by(|one, next| Arc::ptr_eq(&one.needs, &next.needs)) {
        let needs = narrow(&alike[0].needs).unwrap_or_else(|| alike[0].needs.clone());
        for task in tasks.by_ref().take(alike.len()) {
            narrowed.set_needs(task, needs.clone());
        }
    }
    Some(narrowed)
}
