//! What agents are sent before they have a slot for it: a few short tasks to start at once, and many on *standby*, to
//! run if the service goes away.

use std::collections::BTreeSet;

use gleaner_model::{AttemptId, HostId, Seconds, SweepId, TaskId};

use crate::dispatch::cluster::{Assignment, Binding, Cluster, Stage, Worker, WorkerId, ids};
use crate::leases::{STANDBY_A_HOST, STANDBY_A_SLOT};

/// Tasks are sent ahead when a launch would be more than this share of their time.
const LAUNCH_SHARE: f64 = 0.02;
/// Enough are sent to last two launches and this time, which the service may need to get round to it.
const LAG: Seconds = Seconds(0.12);
const MOST_AHEAD_A_SLOT: f64 = 512.0;
/// None are sent ahead this close to a reservation.
const NOT_BEFORE_RESERVATION: Seconds = Seconds::MINUTE;
/// Tasks that were sent ahead are taken back when nothing has begun for this long, on top of two tasks' time.
const STUCK_AFTER: Seconds = Seconds(1.0);

const STANDBY_IN_ALL: usize = 50_000;
/// How many standby assignments one tick may issue for one host.
const ISSUED_A_HOST: usize = 256;
/// Plans change back and forth, so a standby task that is now meant for another host is left for this long.
const STALE_AFTER: Seconds = Seconds(3.0);

/// Short tasks that a host is to start as soon as it has a slot, without a round trip.
pub(in crate::dispatch) struct Prefetch {
    pub sweep: SweepId,
    pub host: HostId,
    pub tasks: Vec<TaskId>,
}

/// How a host's standby queue differs from the start of what the plan has for it.
pub(in crate::dispatch) struct StandbyChanges {
    pub stale: Vec<AttemptId>,
    pub lacking: Vec<TaskId>,
}

/// The tasks to send ahead to a worker that one sweep has to itself. Several sweeps have to take turns instead.
pub(in crate::dispatch) fn tasks_to_send_ahead(cluster: &Cluster, id: WorkerId, now: Seconds) -> Option<Prefetch> {
    let worker = cluster.workers.get(id).filter(|worker| worker.is_connected() && !worker.is_closed())?;
    let mut users = worker.users().filter(|&(sweep, _)| !cluster.is_paused(sweep));
    let (sweep, host) = users.next()?;
    if users.next().is_some() || time_to_work_alone(cluster, sweep, worker, now) <= NOT_BEFORE_RESERVATION {
        return None;
    }
    let engine = cluster.planned_engine(sweep)?;
    let pace = cluster.host(sweep, host)?.pace()?;
    let capacity = engine.planning_input().pool.get(host).filter(|capacity| capacity.launch > pace * LAUNCH_SHARE)?;
    let wanted =
        ((capacity.launch * 2.0 + LAG) / pace).ceil().min(MOST_AHEAD_A_SLOT) as usize * capacity.slots as usize;
    let ahead = cluster.assignments.active_at(id).filter(|(_, it)| it.binding == Binding::Held).count();
    if 2 * ahead > wanted || cluster.is_backed_up(id) {
        return None;
    }
    let is_free = |&task: &TaskId| {
        !engine.tasks().workload().uses_consumables(task)
            && cluster.fence_on(sweep, task).is_none()
            && cluster.assignments.of_task(sweep, task).all(|(_, other)| is_reusable_on(other, host))
    };
    let tasks = engine.next_up(host).take(4 * wanted).filter(is_free).take(wanted - ahead).collect();
    Some(Prefetch { sweep, host, tasks })
}

/// Whether the assignment is on standby on that host, so that it need only be made more urgent.
pub(in crate::dispatch) fn is_reusable_on(assignment: &Assignment, host: HostId) -> bool {
    assignment.host == host && assignment.binding == Binding::Unbound && assignment.instruction.is_none()
}

/// Whether an assignment that was sent ahead is waiting behind a task that turned out long.
pub(in crate::dispatch) fn is_stuck(cluster: &Cluster, assignment: &Assignment, now: Seconds) -> bool {
    let Some((worker, host)) =
        cluster.workers.get(assignment.worker).zip(cluster.host(assignment.sweep, assignment.host))
    else {
        return false;
    };
    assignment.binding == Binding::Held
        && !assignment.has_begun()
        && now - worker.last_turnover() > STUCK_AFTER + host.pace().unwrap_or_default() * 2.0
}

/// The most standby assignments that each of so many workers may have.
pub(in crate::dispatch) fn standby_limit(workers: usize) -> usize {
    STANDBY_A_HOST.min(STANDBY_IN_ALL / workers.max(1))
}

/// What makes the host's standby queue the start of what the plan has for it, with at most `most` tasks.
pub(in crate::dispatch) fn standby_changes(
    cluster: &Cluster,
    sweep: SweepId,
    host: HostId,
    most: usize,
    now: Seconds,
) -> Option<StandbyChanges> {
    let engine = cluster.planned_engine(sweep).filter(|_| !cluster.is_paused(sweep))?;
    let id = cluster.host(sweep, host)?.worker();
    let worker = cluster.workers.get(id)?;
    let slots = engine.planning_input().pool.get(host).map_or(0, |capacity| capacity.slots as usize);
    let mut time_left = worker.lease().min(time_to_work_alone(cluster, sweep, worker, now)) * slots as f64;
    let is_within_lease = |&task: &TaskId| {
        let had_time = time_left > Seconds::ZERO;
        time_left -= engine.known_time(task, host).unwrap_or_default();
        had_time
    };
    // Hosts that work alone could not agree on who has a counted resource.
    let next_up = engine.next_up(host).take(most.min(STANDBY_A_SLOT * slots));
    let wanted = next_up.filter(|&task| !engine.tasks().workload().uses_resources(task)).take_while(is_within_lease);
    let wanted = Vec::from_iter(wanted);

    let own = || cluster.assignments.standby_at(id).filter(|(_, assignment)| assignment.sweep == sweep);
    let is_staging = own().any(|(_, assignment)| assignment.stage == Stage::Staging);
    let is_lacking = |&task: &TaskId| {
        cluster.assignments.of_task(sweep, task).all(|(_, other)| other.is_written_off())
            && cluster.fence_on(sweep, task).is_none()
    };
    let lacking = wanted.iter().copied().filter(is_lacking).take(if is_staging { 0 } else { ISSUED_A_HOST }).collect();
    let wanted = BTreeSet::from_iter(wanted);
    let stale = ids(own().filter(|(_, it)| now - it.since > STALE_AFTER && !wanted.contains(&it.task)));
    Some(StandbyChanges { stale, lacking })
}

/// For how long the worker may start the sweep's tasks unasked. Its agent knows of no limit and no reservation.
fn time_to_work_alone(cluster: &Cluster, sweep: SweepId, worker: &Worker, now: Seconds) -> Seconds {
    if cluster.fair_share.is_limited(sweep) {
        return Seconds::ZERO;
    }
    let barred = cluster.next_barred_period(sweep, worker, now);
    barred.map_or(Seconds(f64::INFINITY), |(from, _)| (from - now).max(Seconds::ZERO))
}
