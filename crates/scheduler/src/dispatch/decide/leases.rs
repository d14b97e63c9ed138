//! Which lease each attempt has, by the rule in [`crate::leases`], and when that is renewed.
//!
//! The agent ends or drops an attempt whose lease has run out, so after that the task can go to another host.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Renewal, Seconds, SweepId};

use crate::dispatch::cluster::{Assignment, Cluster, Lease, Locality, Worker, WorkerId};
use crate::leases::{self, HEADROOM};

/// A lease is shortened only when it is too long by this factor.
const TOO_LONG: f64 = 1.3;
/// A worker's leases are reviewed this often, and later by this much for each of its assignments.
const REVIEW_EVERY: Seconds = Seconds(1.0);
const REVIEW_DELAY_AN_ASSIGNMENT: Seconds = Seconds(0.002);
const REVIEW_STORED_EVERY: Seconds = Seconds(10.0);
/// When a batch host's login machine goes away, its pilot jobs go on for up to this long.
const TIME_FOR_PILOTS: Seconds = Seconds(330.0);
const UNKNOWN: Seconds = Seconds(f64::INFINITY);

#[derive(Default)]
pub(in crate::dispatch) struct LeasePlanner {
    by_worker: BTreeMap<WorkerId, WorkerLeases>,
    /// When to see whether the leases that the store knows of could be shorter.
    next_stored_review: Seconds,
}

#[derive(Clone, Copy, Default)]
struct WorkerLeases {
    /// About how long the worker would need for all that it holds.
    queue_time: Seconds,
    next_review: Seconds,
}

/// How long an attempt should still take once it runs, and the share of its host's slots that it takes meanwhile.
struct TimeNeeded {
    time: Seconds,
    share_of_host: f64,
}

impl LeasePlanner {
    /// The lease for an assignment that is about to be sent.
    pub(crate) fn first_lease(
        &mut self,
        cluster: &Cluster,
        id: AttemptId,
        assignment: &Assignment,
        now: Seconds,
    ) -> Lease {
        let TimeNeeded { time, share_of_host } = TimeNeeded::of(cluster, id, assignment, now);
        let leases = self.by_worker.entry(assignment.worker).or_default();
        let wait = if assignment.is_standby() { leases.queue_time } else { Seconds::ZERO };
        leases.queue_time += time * share_of_host;
        Lease::first(length(cluster, assignment, wait + time, HEADROOM))
    }

    /// Has the next review include a worker that has just connected.
    pub(crate) fn review_soon(&mut self, worker: WorkerId, now: Seconds) {
        self.by_worker.entry(worker).or_default().next_review = now;
    }

    /// The new leases for those attempts whose present one no longer suits them.
    pub(crate) fn renewals(&mut self, cluster: &Cluster, now: Seconds) -> Vec<(AttemptId, Renewal)> {
        let mut renewals = Vec::new();
        for (worker, _) in cluster.workers.all().filter(|(_, worker)| worker.has_agent()) {
            let leases = self.by_worker.entry(worker).or_default();
            if leases.next_review > now {
                continue;
            }
            *leases = WorkerLeases { queue_time: Seconds::ZERO, next_review: now + REVIEW_EVERY };
            for (id, assignment) in cluster.assignments.all_at(worker) {
                leases.next_review += REVIEW_DELAY_AN_ASSIGNMENT;
                if !assignment.may_be_running() {
                    continue;
                }
                let TimeNeeded { time, share_of_host } = TimeNeeded::of(cluster, id, assignment, now);
                let end = if assignment.holds_slots() { time } else { leases.queue_time + time };
                leases.queue_time += time * share_of_host;
                let suitable = length(cluster, assignment, end, 1.0)..=length(cluster, assignment, end, TOO_LONG);
                // A sweep that is being planned knows no times for the moment, and its leases stand meanwhile.
                if cluster.planned_engine(assignment.sweep).is_some() && !suitable.contains(&assignment.lease.told()) {
                    renewals.push((id, assignment.lease.renewal(length(cluster, assignment, end, HEADROOM))));
                }
            }
        }
        renewals
    }

    /// The sweeps whose longest lease is now much shorter than the store knows, each with that lease.
    pub(crate) fn shorter_stored_leases(&mut self, cluster: &Cluster, now: Seconds) -> Vec<(SweepId, Seconds)> {
        if now < self.next_stored_review {
            return Vec::new();
        }
        self.next_stored_review = now + REVIEW_STORED_EVERY;
        let shorter = cluster.sweeps.iter().filter_map(|(&id, sweep)| {
            let waiting =
                cluster.assignments.of_sweep(id).filter(|(_, assignment)| waits_for_lease(cluster, assignment));
            let longest = waiting.map(|(_, assignment)| assignment.lease.longest()).max().unwrap_or_default();
            (sweep.stored_lease() > longest * TOO_LONG).then_some((id, longest))
        });
        shorter.collect()
    }
}

impl TimeNeeded {
    fn of(cluster: &Cluster, id: AttemptId, assignment: &Assignment, now: Seconds) -> Self {
        if locality(cluster, assignment) == Locality::Local {
            return Self { time: UNKNOWN, share_of_host: 1.0 };
        }
        let Assignment { sweep, task, host, slots, .. } = *assignment;
        let time = cluster.planned_engine(sweep).and_then(|engine| engine.time_allowed(Some(id), task, host, now));
        let of_host = cluster.host(sweep, host).and_then(|host| host.capacity()).map_or(1, |capacity| capacity.slots);
        Self { time: time.unwrap_or(UNKNOWN), share_of_host: f64::from(slots.max(1)) / f64::from(of_host.max(1)) }
    }
}

/// The lease for an attempt that should be over after `end`.
fn length(cluster: &Cluster, assignment: &Assignment, end: Seconds, headroom: f64) -> Seconds {
    let longest = cluster.workers.get(assignment.worker).map(Worker::lease).unwrap_or_default();
    // A short lease can cost work, so an attempt has one only where that could free its task for another host.
    let has_other_host = cluster.sweeps.get(&assignment.sweep).is_some_and(|sweep| sweep.hosts().len() > 1);
    if has_other_host && waits_for_lease(cluster, assignment) {
        leases::length(end, headroom, longest)
    } else {
        longest
    }
}

/// Whether the task would have to wait for the assignment's lease, were its worker out of reach.
pub(in crate::dispatch) fn waits_for_lease(cluster: &Cluster, assignment: &Assignment) -> bool {
    locality(cluster, assignment) != Locality::Local && !cluster.may_copy(assignment) && !assignment.is_written_off()
}

/// The longest that the attempt's processes can outlast the agent's last contact with the service.
pub(in crate::dispatch) fn time_alone(cluster: &Cluster, assignment: &Assignment) -> Seconds {
    let own = assignment.lease.longest();
    let lease = match cluster.workers.get(assignment.worker) {
        Some(worker) if worker.locality() == Locality::Local => own.max(worker.lease()),
        Some(worker) if worker.locality() == Locality::Batch => own + TIME_FOR_PILOTS,
        _ => own,
    };
    lease + leases::time_to_end(cluster.needs(assignment))
}

fn locality(cluster: &Cluster, assignment: &Assignment) -> Locality {
    cluster.workers.get(assignment.worker).map(Worker::locality).unwrap_or_default()
}
