//! What a sweep's forecast needs to know of the other sweeps, limits and reservations that slow it down.

use std::collections::BTreeMap;

use gleaner_model::{Seconds, SweepId};

use crate::dispatch::cluster::{ActiveSweep, Cluster, Worker, WorkerId};
use crate::fairshare::{Contender, HostShare, Projection, SharePolicy, SharedCpus, SlotDemand};

/// A sweep as it would be if it were submitted now.
pub struct Newcomer {
    /// The id of the live sweep whose place it would take, or else one that no sweep has.
    pub id: SweepId,
    pub policy: SharePolicy,
    pub hosts: Vec<NewcomerHost>,
    /// The sweep whose end it would wait for, as that has some of its tasks.
    pub behind: Option<SweepId>,
}

pub struct NewcomerHost {
    /// The host's worker, if there is one already.
    pub worker: Option<WorkerId>,
    /// The slots that the sweep could use there.
    pub slots: u32,
    /// The position of the host's machine among the shared ones, if workers are at work there.
    pub machine: Option<usize>,
}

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
    shared: &[SharedCpus<WorkerId>],
    now: Seconds,
) -> Option<Projection> {
    let is_contested = |id| {
        cluster.workers.get(id).is_some_and(|worker| cluster.next_barred_period(sweep, worker, now).is_some())
            || rivals(cluster, sweep, id).next().is_some()
    };
    let mut workers = cluster.sweeps.get(&sweep)?.hosts().map(|(_, host)| host.worker());
    let is_used = |&id: &WorkerId| cluster.workers.get(id).is_some_and(|worker| worker.host_in(sweep).is_some());
    let is_crowded = shared.iter().any(|cpus| cpus.hosts.iter().any(is_used) && has_rivals_on(cluster, sweep, cpus));
    (is_crowded || cluster.fair_share.is_limited(sweep) || workers.any(is_contested))
        .then(|| of_all(cluster, sweep, demand, shared, now))
}

fn has_rivals_on(cluster: &Cluster, sweep: SweepId, cpus: &SharedCpus<WorkerId>) -> bool {
    cpus.hosts.iter().any(|&worker| rivals(cluster, sweep, worker).next().is_some())
}

/// The same for a sweep that is not submitted.
pub(in crate::dispatch) fn with_newcomer(
    cluster: &Cluster,
    newcomer: &Newcomer,
    demand: impl Fn(SweepId) -> Option<SlotDemand>,
    shared: &[SharedCpus<WorkerId>],
    now: Seconds,
) -> Option<Projection> {
    let &Newcomer { id, behind, .. } = newcomer;
    let machines = machine_numbers(cluster);
    let mut projection = of_all(cluster, id, &demand, shared, now);
    // A paused sweep is not projected, so the wait for it is what it would take if it went on now.
    let paused = behind.filter(|other| !projection.contenders.contains_key(other));
    let wait = paused.and_then(demand).map_or(Seconds::ZERO, |demand| demand.median_time());
    projection.shares.enter(id, newcomer.policy.clone(), Seconds::ZERO);
    let former = projection.contenders.remove(&id);
    let held = BTreeMap::from_iter(former.iter().flat_map(|it| &it.hosts).map(|host| (host.machine, host.held)));
    let mut is_hindered = behind.is_some() || projection.shares.is_limited(id);
    let mut hosts = Vec::new();
    for &NewcomerHost { worker, slots, machine: shared_machine } in &newcomer.hosts {
        let machine = worker.and_then(|worker| machines.get(&worker).copied()).unwrap_or_else(|| {
            projection.machines.push(0);
            projection.machines.len() - 1
        });
        projection.machines[machine] = projection.machines[machine].max(slots);
        if let Some(position) = shared_machine {
            let hosts = &mut projection.shared_cpus[position].hosts;
            if let Err(place) = hosts.binary_search(&machine) {
                hosts.insert(place, machine);
            }
            is_hindered = is_hindered || has_rivals_on(cluster, id, &shared[position]);
        }
        let reservations = worker.and_then(|it| cluster.workers.get(it)).into_iter().flat_map(Worker::reservations);
        let barring = reservations.filter(|it| it.until > now && it.bars(id, &newcomer.policy));
        let mut barred = Vec::from_iter(barring.map(|it| (it.from - now, it.until - now)));
        barred.extend((wait > Seconds::ZERO).then_some((Seconds::ZERO, wait)));
        let rivals = worker.map_or(0, |worker| rivals(cluster, id, worker).count());
        is_hindered |= rivals > 0 || !barred.is_empty();
        hosts.push((rivals, HostShare { machine, slots, held: held.get(&machine).copied().unwrap_or(0), barred }));
    }
    hosts.sort_by_key(|&(rivals, _)| rivals);
    let hosts = hosts.into_iter().map(|(_, share)| share).collect();
    let turnover = former.map_or(Seconds::ZERO, |former| former.turnover);
    projection.contenders.insert(id, Contender { demand: None, behind, turnover, hosts });
    is_hindered.then_some(projection)
}

fn machine_numbers(cluster: &Cluster) -> BTreeMap<WorkerId, usize> {
    cluster.workers.all().map(|(id, _)| id).zip(0..).collect()
}

/// The projection of the sweeps that are at work, and of `sweep` even if it is paused.
fn of_all(
    cluster: &Cluster,
    sweep: SweepId,
    demand: impl Fn(SweepId) -> Option<SlotDemand>,
    shared: &[SharedCpus<WorkerId>],
    now: Seconds,
) -> Projection {
    let machines = machine_numbers(cluster);
    let at_work = cluster.sweeps.iter().filter(|&(&id, other)| id == sweep || !other.is_paused());
    let contenders = at_work.map(|(&id, other)| {
        let hosts = host_shares(cluster, id, other, &machines, now);
        (id, Contender { demand: demand(id), behind: None, turnover: turnover(cluster, id, now), hosts })
    });
    let shared_cpus = shared.iter().map(|SharedCpus { hosts, spare }| SharedCpus {
        hosts: hosts.iter().filter_map(|worker| machines.get(worker).copied()).collect(),
        spare: *spare,
    });
    Projection {
        shared_cpus: shared_cpus.collect(),
        shares: cluster.fair_share.clone(),
        now,
        machines: cluster.workers.all().map(|(_, worker)| worker.slots()).collect(),
        contenders: contenders.collect(),
    }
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
