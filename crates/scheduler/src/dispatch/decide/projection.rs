//! What a sweep's forecast needs to know of the other sweeps, limits and reservations that slow it down.

use std::collections::BTreeMap;

use gleaner_model::{Seconds, SweepId};

use crate::dispatch::cluster::{ActiveSweep, Cluster, Worker, WorkerId};
use crate::fairshare::{Contender, HostShare, Projection, SlotDemand};

/// The other sweeps that want the worker's slots.
pub(in crate::dispatch) fn rivals(
    cluster: &Cluster,
    sweep: SweepId,
    worker: WorkerId,
) -> impl Iterator<Item = SweepId> {
    let users = cluster.workers.get(worker).into_iter().flat_map(Worker::users);
    let at_work = users.filter(move |&(other, host)| {
        other != sweep
            && !cluster.is_paused(other)
            && cluster.host(other, host).is_some_and(|it| it.capacity().is_some())
    });
    at_work.map(|(other, _)| other)
}

/// `None` if there is no rival, limit or reservation to slow the sweep. `demand` is each sweep's by its latest forecast.
pub(in crate::dispatch) fn projection(
    cluster: &Cluster,
    sweep: SweepId,
    demand: impl Fn(SweepId) -> Option<SlotDemand>,
    now: Seconds,
) -> Option<Projection> {
    let is_contested = |id| {
        cluster.workers.get(id).is_some_and(|worker| cluster.next_barred_period(sweep, worker, now).is_some())
            || rivals(cluster, sweep, id).next().is_some()
    };
    let mut workers = cluster.sweeps.get(&sweep)?.hosts().map(|(_, host)| host.worker());
    if !cluster.fair_share.is_limited(sweep) && !workers.any(is_contested) {
        return None;
    }
    let machines = BTreeMap::from_iter(cluster.workers.all().map(|(id, _)| id).zip(0..));
    let at_work = cluster.sweeps.iter().filter(|&(&id, other)| id == sweep || !other.is_paused());
    let contenders = at_work.map(|(&id, other)| {
        let hosts = host_shares(cluster, id, other, &machines, now);
        (id, Contender { demand: demand(id), turnover: turnover(cluster, id, now), hosts })
    });
    Some(Projection {
        shares: cluster.fair_share.clone(),
        now,
        machines: cluster.workers.all().map(|(_, worker)| worker.slots()).collect(),
        contenders: contenders.collect(),
    })
}

/// The mean time that the sweep's running tasks have left.
fn turnover(cluster: &Cluster, sweep: SweepId, now: Seconds) -> Seconds {
    let holding = cluster.assignments.of_sweep(sweep).filter(|(_, assignment)| assignment.holds_slots());
    let times =
        Vec::from_iter(holding.filter_map(|(id, assignment)| cluster.running_job(id, assignment, now)?.predicted));
    times.iter().copied().sum::<Seconds>() * (times.len().max(1) as f64).recip()
}

/// The sweep's hold on each host that it uses, with those that fewest sweeps use first.
fn host_shares(
    cluster: &Cluster,
    id: SweepId,
    sweep: &ActiveSweep,
    machines: &BTreeMap<WorkerId, usize>,
    now: Seconds,
) -> Vec<HostShare> {
    let shares = sweep.hosts().filter_map(|(host, used)| {
        let capacity = cluster.usable(id, host).filter(|_| !sweep.engine().is_spared(host))?;
        let worker = cluster.workers.get(used.worker())?;
        let own = cluster.assignments.active_at(used.worker()).filter(|(_, it)| it.sweep == id && it.holds_slots());
        let share = HostShare {
            machine: *machines.get(&used.worker())?,
            slots: capacity.slots,
            held: own.map(|(_, assignment)| assignment.slots).sum(),
            barred: cluster.barred_periods(id, worker, now).map(|(from, until)| (from - now, until - now)).collect(),
        };
        Some((worker.users().count(), share))
    });
    let mut shares = Vec::from_iter(shares);
    shares.sort_by_key(|&(users, _)| users);
    shares.into_iter().map(|(_, share)| share).collect()
}
