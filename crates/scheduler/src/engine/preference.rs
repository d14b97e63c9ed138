//! `rank` chooses among hosts that have room. It never makes a task wait.

use std::sync::Arc;

use gleaner_model::{HostId, HostSelection, Needs, Plan, TaskId, Workload};
use gleaner_predict::Pool;

use super::Engine;
use crate::policies::{PlanningInput, TooManyHosts};

impl Engine {
    /// Where a task that is about to start on `host` had better do so.
    pub(super) fn preferred_to(&self, host: HostId, task: TaskId) -> HostId {
        let has_rank = self.workload.wish(task).is_some_and(|wish| wish.rank.is_some());
        let Some(wish) = self.workload.demand(task).needs.wish.filter(|_| has_rank) else { return host };
        let rank = |host| self.workload.matches.rank(wish, host);
        // With lanes, a slot that has work of its own is not free.
        let has_room =
            |host| (self.has_one_queue() || self.is_at_leisure(host)) && self.estimate(task, host, 1.0).is_some();
        let is_new = |host| self.contenders_of(task).all(|attempt| attempt.host != host);
        let is_better = |other, best| rank(other) > rank(best) && is_new(other) && has_room(other);
        let better = |best, other| if is_better(other, best) { other } else { best };
        self.pool.usable().map(|(other, _)| other).fold(host, better)
    }
}

pub(super) fn plan_by_rank(
    situation: &PlanningInput,
    planner: impl FnOnce(&PlanningInput) -> Result<Plan, TooManyHosts>,
) -> Result<Plan, TooManyHosts> {
    let PlanningInput { workload, pool, running, .. } = *situation;
    let Some(narrowed) = on_best_hosts(workload, pool, running.len()) else { return planner(situation) };
    let mut plan = planner(&PlanningInput { workload: &narrowed, ..*situation })?;
    for (host, verdict) in plan.selections.iter_mut().enumerate().filter(|(_, it)| **it == HostSelection::Unsuitable) {
        if workload.tasks().any(|task| situation.run(task, HostId::new(host)).is_some()) {
            *verdict = HostSelection::Outranked;
        }
    }
    Ok(plan)
}

/// The workload with each wish kept to its best hosts, as far as those can start all the tasks at once. `None` if
/// that changes nothing. `taken` is how many slots are in use.
fn on_best_hosts(workload: &Workload, pool: &Pool, taken: usize) -> Option<Workload> {
    let has_rank = workload.matches.wishes.iter().any(|wish| wish.rank.is_some());
    if !has_rank || workload.len() + taken > pool.slots() {
        return None;
    }
    let narrow = |needs: &Needs| {
        let wish = needs.wish?;
        let places = pool.usable().filter(|&(host, _)| workload.allows(needs, host)).filter_map(|(host, capacity)| {
            let places = workload.gpu_places(needs, host).min(capacity.slots / capacity.width(needs)?);
            Some((workload.matches.rank(wish, host)?, places as usize))
        });
        let mut places = Vec::from_iter(places);
        places.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut room = 0;
        let enough = places.into_iter().find(|&(_, places)| {
            room += places;
            room >= workload.len() + taken
        });
        let least = enough.map_or(f64::MIN, |(rank, _)| rank);
        let is_best = |&host: &HostId| needs.allows(host) && workload.matches.rank(wish, host) >= Some(least);
        let hosts = Some((0..pool.0.len()).map(HostId::new).filter(is_best).collect());
        Some(Arc::new(Needs { hosts, ..needs.clone() }))
    };
    let (mut narrowed, mut tasks) = (workload.clone(), workload.tasks());
    for alike in workload.demands().chunk_by(|one, next| Arc::ptr_eq(&one.needs, &next.needs)) {
        let needs = narrow(&alike[0].needs).unwrap_or_else(|| alike[0].needs.clone());
        tasks.by_ref().take(alike.len()).for_each(|task| narrowed.set_needs(task, needs.clone()));
    }
    Some(narrowed)
}
