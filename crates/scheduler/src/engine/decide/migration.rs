//! Migration: when it pays for a task that saves checkpoints to go on elsewhere.

use gleaner_model::{AttemptId, HostId, Seconds};

use crate::engine::schedule::{Attempt, Estimate, Schedule};

/// The time for saving, fetching, sending and loading a checkpoint, beyond two launches.
pub(crate) const TIME_TO_MOVE: Seconds = Seconds(3.0);
/// The task must end sooner by this share, so that noise does not send it to and fro.
const LEAST_SHARE_GAINED: f64 = 0.1;

pub(in crate::engine) fn may_move(schedule: &Schedule, attempt: &Attempt) -> bool {
    schedule.needs(attempt.task).may_move && attempt.has_begun && !attempt.has_exited && !attempt.is_leaving
}

/// For each idle host, the running attempt that would gain most by moving there, if any would.
pub(in crate::engine) fn attempts_to_move(schedule: &Schedule, now: Seconds) -> Vec<AttemptId> {
    let mut movable = Vec::from_iter(schedule.attempts.contending().filter(|attempt| may_move(schedule, attempt)));
    // A task on its way needs one of the idle hosts, and which one is not settled.
    if movable.is_empty() || schedule.attempts.contending().any(|attempt| attempt.is_leaving) {
        return Vec::new();
    }
    let mut moving = Vec::new();
    for host in schedule.idle_hosts() {
        let gains = movable.iter().filter_map(|attempt| Some((gain(schedule, attempt, host, now)?, attempt.id)));
        if let Some((_, id)) = gains.max() {
            movable.retain(|attempt| attempt.id != id);
            moving.push(id);
        }
    }
    moving
}

/// How much sooner the task would end on that host. `None` unless moving pays.
fn gain(schedule: &Schedule, attempt: &Attempt, to: HostId, now: Seconds) -> Option<Seconds> {
    if to == attempt.host || !schedule.could_start(attempt.task, to) {
        return None;
    }
    let here = schedule.hosts.capacity(attempt.host)?;
    let there = schedule.hosts.capacity(to)?;
    let demand = schedule.workload.demand(attempt.task);
    let costs = &schedule.costs;
    let scale = costs.idle_time(demand, to, there).0 / costs.idle_time(demand, attempt.host, here).0.max(1e-9);
    let idle = schedule.remainder(attempt, here, now).idle * scale;
    let moved = Estimate::of(idle, costs.waiting(&demand.needs, there), there).mean
        + schedule.soonest_free(to, now)?
        + here.launch
        + there.launch
        + TIME_TO_MOVE;
    let staying = schedule.time_left(attempt, now).mean;
    Some(staying - moved).filter(|&gain| gain > staying * LEAST_SHARE_GAINED)
}
