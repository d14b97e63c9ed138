//! What each sweep may start on a worker, given other sweeps, limits, reservations and wide tasks that wait for slots.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{AttemptId, GpuAllocator, GpuSet, Seconds, SweepId};

use crate::dispatch::cluster::{Assignment, BackfillHead, Cluster, Worker, WorkerId};
use crate::fairshare::{AvailableSlots, BackfillReservation};

/// The sweeps that have had their turn, and are waiting for a wide task to fit their account's limit, with its width.
pub(in crate::dispatch) type Earmarks = BTreeMap<SweepId, u32>;

/// A worker's slots as the urgent sweeps see them, or as the others do. To the urgent ones, the others' slots are free.
#[derive(Clone, Copy)]
pub(in crate::dispatch) struct FreeSlots {
    pub count: u32,
    /// What is available to all but the sweep whose wide task now fits.
    for_others: AvailableSlots,
    /// The sweep whose wide task now fits the slots that were kept for it.
    due: Option<SweepId>,
}

impl FreeSlots {
    fn all(count: u32) -> Self {
        Self { count, for_others: AvailableSlots::of(count), due: None }
    }

    /// With a `head`, other tasks may start only if they will not delay it.
    pub fn count(
        cluster: &Cluster,
        id: WorkerId,
        is_urgent: bool,
        head: Option<&mut BackfillHead>,
        now: Seconds,
    ) -> Self {
        let takers = || {
            let active = cluster.assignments.active_at(id);
            active.filter(move |(_, assignment)| assignment.needs_slots() && (assignment.is_urgent || !is_urgent))
        };
        let open = cluster.workers.get(id).filter(|worker| !worker.is_closed() && !cluster.is_backed_up(id));
        let count = open.map_or(0, |worker| worker.slots().saturating_sub(takers().map(|(_, it)| it.slots).sum()));
        let Some(head) = head else { return Self::all(count) };
        let job = |(id, assignment): (AttemptId, &Assignment)| cluster.running_job(id, assignment, now);
        Self {
            count,
            for_others: head.reservation.available_slots(count, &Vec::from_iter(takers().filter_map(job)), now),
            due: (count >= head.reservation.width()).then_some(head.sweep),
        }
    }

    /// What the sweep may take of them, and when the slots beyond that are expected.
    pub(crate) fn available_to(
        self,
        cluster: &Cluster,
        sweep: SweepId,
        worker: &Worker,
        now: Seconds,
    ) -> (AvailableSlots, Seconds) {
        let available = if self.due == Some(sweep) { AvailableSlots::of(self.count) } else { self.for_others };
        // What has lasted so long may well last as long again.
        let until = now + (now - worker.last_turnover());
        match cluster.next_barred_period(sweep, worker, now) {
            Some((from, end)) if from <= now => (AvailableSlots::of(0), end),
            Some((from, _)) => (available.closing(from - now), until),
            None => (available, until),
        }
    }
}

/// For a sweep that has had its turn and started nothing: a wide task of its that the worker is to keep slots for.
pub(in crate::dispatch) fn new_backfill_head(
    cluster: &Cluster,
    sweep: SweepId,
    id: WorkerId,
    now: Seconds,
) -> Option<BackfillHead> {
    let engine = cluster.planned_engine(sweep)?;
    let worker = cluster.workers.get(id).filter(|worker| !worker.has_backfill_head(cluster.is_urgent(sweep)))?;
    // Whose turn it is has no meaning until there is a slot to give.
    let host = worker.host_in(sweep).filter(|&host| engine.has_available_slots(host))?;
    let task = engine.wide_task_held_up(host)?;
    // Tasks that began earlier in this round have not passed the head.
    let reservation = BackfillReservation::new(engine.backfill_job(task, host, now), Seconds(now.0.next_up()));
    Some(BackfillHead { sweep, task, host, reservation }).filter(|head| lacks_only_slots(cluster, head, id, now))
}

/// Whether nothing but the lack of slots keeps the head's task from starting on the worker.
pub(in crate::dispatch) fn lacks_only_slots(
    cluster: &Cluster,
    head: &BackfillHead,
    id: WorkerId,
    now: Seconds,
) -> bool {
    let BackfillHead { sweep, task, host, reservation } = *head;
    let Some((engine, worker)) = cluster.planned_engine(sweep).zip(cluster.workers.get(id)) else { return false };
    if cluster.is_paused(sweep) || !engine.lacks_only_slots(task, host) {
        return false;
    }
    let job = engine.backfill_job(task, host, now);
    let (when_empty, _) = FreeSlots::all(worker.slots()).available_to(cluster, sweep, worker, now);
    when_empty.admits(job) && job.width <= cluster.fair_share.widest(sweep) && job.width == reservation.width()
}

/// The width of the task that the sweep keeps room for within its account's limit. Otherwise the account's other sweeps
/// could keep it at that limit, and a wide task from ever starting.
pub(in crate::dispatch) fn earmark(cluster: &Cluster, id: SweepId) -> Option<u32> {
    let [own, account] = cluster.fair_share.allowances(id);
    let sweep = cluster.sweeps.get(&id).filter(|_| account.is_finite())?;
    let engine = cluster.planned_engine(id)?;
    let widths = sweep.hosts().filter_map(|(host, used)| {
        let head = cluster.workers.get(used.worker())?.backfill_heads().find(|head| head.sweep == id);
        let task = head.map(|head| head.task).or_else(|| engine.wide_task_held_up(host))?;
        Some(engine.width(task, host))
    });
    widths.filter(|&width| cluster.assignments.slots_held(id) == 0 || f64::from(width) <= own).max()
}

/// The most slots that the sweep's limits, and the earmarks of its account, allow one more task.
pub(in crate::dispatch) fn allowance(cluster: &Cluster, sweep: SweepId, earmarks: &Earmarks) -> u32 {
    let fair_share = &cluster.fair_share;
    let account = |sweep| fair_share.position(sweep).map(|position| &position.policy.account);
    let earmarked = earmarks.iter().filter(|&(&other, _)| account(other) == account(sweep));
    let left = earmarked.map(|(_, &width)| (fair_share.allowances(sweep)[1] - f64::from(width)) as u32);
    left.fold(fair_share.widest(sweep), u32::min)
}

/// What the worker's assignments leave of its GPUs, if those that have none yet are packed tightly. Only the agent
/// grants GPUs by index, so that it can do so alone. Here its grants are only followed.
pub(in crate::dispatch) fn gpus_left(cluster: &Cluster, id: WorkerId) -> GpuAllocator {
    let mut left = GpuAllocator::of(cluster.workers.get(id).map(Worker::gpus).unwrap_or_default());
    let mut asked = Vec::new();
    for (_, assignment) in cluster.assignments.active_at(id).filter(|(_, assignment)| assignment.needs_slots()) {
        match assignment.gpu_grant {
            Some(grant) => left.record(grant),
            None => asked.push((cluster.gpus_needed(assignment), cluster.allowed_gpus(assignment))),
        }
    }
    asked.sort_by_key(|&(gpus, allowed)| (allowed.count(), Reverse(gpus)));
    // An assignment that finds no room is next for any GPU that it may use.
    let mut awaited = GpuSet::default();
    for (gpus, allowed) in asked {
        if left.take(gpus, allowed).is_none() {
            awaited = awaited | allowed;
        }
    }
    left.set_open(left.open().indexes().filter(|&index| !awaited.contains(index)).collect());
    left
}
