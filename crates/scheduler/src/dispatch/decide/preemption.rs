//! Which attempts have to leave a worker, for an urgent sweep or for a reservation.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, Instruction, Seconds, SweepId};

use crate::dispatch::cluster::{Assignment, Cluster, WorkerId, ids};
use crate::fairshare::Preemption;

/// The attempts to evict now that an urgent sweep has been given slots on the worker. Under the usual terms there are
/// none, as an agent suspends what no longer fits by itself.
pub(in crate::dispatch) fn victims_of(cluster: &Cluster, sweep: SweepId, id: WorkerId, now: Seconds) -> Vec<AttemptId> {
    let preemption = cluster.fair_share.position(sweep).and_then(|position| position.policy.preemption);
    let Some((preemption, worker)) = preemption.zip(cluster.workers.get(id)) else { return Vec::new() };
    if !worker.is_connected() || preemption != Preemption::Evict && worker.has_agent() {
        return Vec::new();
    }
    let is_staying = |assignment: &Assignment| {
        assignment.needs_slots()
            && !matches!(assignment.instruction, Some(Instruction::Evict(_) | Instruction::Stop(_)))
    };
    let mut staying = Vec::from_iter(cluster.assignments.active_at(id).filter(|(_, it)| is_staying(it)));
    let mut taken: u32 = staying.iter().map(|(_, assignment)| assignment.slots).sum();
    // Those go first that matter least, and then those that lose least.
    staying.retain(|(_, assignment)| !assignment.is_urgent);
    staying.sort_by_cached_key(|&(id, assignment)| {
        let priority = cluster.fair_share.position(assignment.sweep).map(|position| position.policy.priority);
        let saves = cluster.needs(assignment).map(|needs| needs.may_move);
        let started = cluster.running_job(id, assignment, now).map(|job| job.since);
        (assignment.has_begun(), priority, Reverse(saves), Reverse(started))
    });
    let mut victims = Vec::new();
    for (id, assignment) in staying {
        if taken <= worker.slots() {
            break;
        }
        taken -= assignment.slots;
        victims.push(id);
    }
    victims
}

/// The attempts on workers where a reservation has begun that is not for their sweep.
pub(in crate::dispatch) fn barred_attempts(cluster: &Cluster, now: Seconds) -> Vec<AttemptId> {
    let reserved = cluster.workers.all().filter(|(_, worker)| !worker.reservations().is_empty());
    ids(reserved.flat_map(|(id, worker)| {
        let is_barred =
            move |sweep| cluster.next_barred_period(sweep, worker, now).is_some_and(|(from, _)| from <= now);
        cluster.assignments.all_at(id).filter(move |(_, assignment)| is_barred(assignment.sweep))
    }))
}
