//! All that the dispatcher knows: sweeps, workers, assignments and grants.
//!
//! Each part keeps its own state behind private fields. [`Cluster`] holds them side by side, and answers the questions
//! that need several. Only the [`Dispatcher`](super::Dispatcher) changes it.

mod assignments;
mod grants;
mod lease;
mod quarantine;
mod sweep;
mod workers;

use std::collections::BTreeMap;

pub use assignments::{Assignment, Stage};
pub(super) use assignments::{Assignments, Binding, ids};
use gleaner_model::{AttemptId, GpuSet, Gpus, HostId, Needs, Seconds, SweepId, TaskId};
use gleaner_predict::{Capacity, Pool};
pub use grants::Grant;
pub(super) use grants::Grants;
pub(super) use lease::Lease;
use quarantine::TrackRecord;
pub use quarantine::Trust;
pub(super) use sweep::{ActiveSweep, SweepHost};
pub use sweep::{Identify, SweepDefinition};
pub use workers::{BackfillHead, Locality, WorkerId};
pub(super) use workers::{Reach, Worker, Workers};

use crate::engine::Engine;
use crate::fairshare::{BackfillJob, FairShare};
use crate::tasks::TaskState;

/// Slots are not refilled while this many attempts wait to be collected, so that the host's disk does not fill.
pub(crate) const MOST_UNCOLLECTED: usize = 128;
/// When its lease has ended, an agent still lets its tasks save their checkpoints.
const TIME_TO_SAVE: Seconds = Seconds(60.0);

#[derive(Default)]
pub(super) struct Cluster {
    pub sweeps: BTreeMap<SweepId, ActiveSweep>,
    pub workers: Workers,
    pub assignments: Assignments,
    pub grants: Grants,
    pub fair_share: FairShare,
}

impl Cluster {
    /// The sweep's engine, if it has a plan.
    pub(crate) fn planned_engine(&self, sweep: SweepId) -> Option<&Engine> {
        self.sweeps.get(&sweep).map(ActiveSweep::engine).filter(|engine| engine.is_planned())
    }

    pub fn host(&self, sweep: SweepId, host: HostId) -> Option<&SweepHost> {
        self.sweeps.get(&sweep)?.host(host)
    }

    /// What the sweep can expect of the host, as long as that is connected and trusted.
    pub fn usable(&self, sweep: SweepId, host: HostId) -> Option<Capacity> {
        let host = self.host(sweep, host)?;
        host.capacity().filter(|_| host.trust() == Trust::Trusted && self.workers.is_connected(host.worker()))
    }

    pub fn pool(&self, sweep: SweepId) -> Pool {
        let hosts = self.sweeps.get(&sweep).into_iter().flat_map(ActiveSweep::hosts);
        Pool(hosts.map(|(host, _)| self.usable(sweep, host)).collect())
    }

    /// Whether the sweep may take the slots of others.
    pub fn is_urgent(&self, sweep: SweepId) -> bool {
        self.fair_share.position(sweep).is_some_and(|position| position.policy.preemption.is_some())
    }

    pub fn is_paused(&self, sweep: SweepId) -> bool {
        self.sweeps.get(&sweep).is_none_or(ActiveSweep::is_paused)
    }

    pub(crate) fn task_state(&self, assignment: &Assignment) -> TaskState {
        let sweep = self.sweeps.get(&assignment.sweep);
        sweep.map_or(TaskState::Cancelled, |sweep| sweep.engine().tasks().state(assignment.task))
    }

    pub fn needs(&self, assignment: &Assignment) -> Option<&Needs> {
        Some(&self.sweeps.get(&assignment.sweep)?.workload().demand(assignment.task).needs)
    }

    pub fn may_copy(&self, assignment: &Assignment) -> bool {
        self.needs(assignment).is_some_and(|needs| needs.may_copy)
    }

    pub(crate) fn gpus_needed(&self, assignment: &Assignment) -> Gpus {
        self.sweeps.get(&assignment.sweep).map_or(Gpus::NONE, |sweep| sweep.workload().gpus(assignment.task))
    }

    /// The GPUs that the agent may grant the attempt.
    pub fn allowed_gpus(&self, assignment: &Assignment) -> GpuSet {
        let requirements = self.needs(assignment).and_then(|needs| needs.requirements);
        match self.sweeps.get(&assignment.sweep).zip(requirements) {
            Some((sweep, requirements)) => sweep.matches().allowed_gpus(requirements, assignment.host),
            None => GpuSet::default(),
        }
    }

    pub fn uses_resources(&self, sweep: SweepId, task: TaskId) -> bool {
        self.sweeps.get(&sweep).is_some_and(|sweep| sweep.workload().uses_resources(task))
    }

    /// The counted resources that a new assignment is to hold, if its task uses any.
    pub(crate) fn grant_for(&self, assignment: &Assignment) -> Option<Grant> {
        let workload = self.sweeps.get(&assignment.sweep)?.workload();
        let uses = workload
            .requirements(assignment.task)
            .map(|requirements| &requirements.uses)
            .filter(|uses| !uses.is_empty())?;
        let counts = uses.iter().map(|&(resource, count)| (workload.matches.resources[resource].name.clone(), count));
        let lease = self.workers.get(assignment.worker)?.lease();
        Some(Grant { worker: assignment.worker, counts: counts.collect(), lease })
    }

    /// When the grant's agent will have ended its attempt, if the agent stays out of reach.
    pub fn lapse(&self, grant: &Grant) -> Option<Seconds> {
        Some(self.workers.get(grant.worker)?.silent_since()? + grant.lease + TIME_TO_SAVE)
    }

    /// The name of the fence that holds the task back, if one does.
    pub(crate) fn fence_on(&self, sweep: SweepId, task: TaskId) -> Option<String> {
        // Naming a task is slow, and fences are rare.
        if !self.grants.has_fences() {
            return None;
        }
        self.sweeps.get(&sweep)?.fence_name(task).filter(|name| self.grants.total(name) > 0)
    }

    /// A standby assignment of the task to the host. `None` unless the sweep has a plan.
    pub(crate) fn new_assignment(
        &self,
        sweep: SweepId,
        task: TaskId,
        host: HostId,
        now: Seconds,
    ) -> Option<Assignment> {
        Some(Assignment {
            slots: self.planned_engine(sweep)?.width(task, host),
            is_urgent: self.is_urgent(sweep),
            ..Assignment::new(sweep, task, host, self.host(sweep, host)?.worker(), now)
        })
    }

    /// What is left of the attempt, as backfilling sees it. `None` unless its engine follows it.
    pub(crate) fn running_job(&self, id: AttemptId, assignment: &Assignment, now: Seconds) -> Option<BackfillJob> {
        Some(BackfillJob { width: assignment.slots, ..self.planned_engine(assignment.sweep)?.running_job(id, now)? })
    }

    /// Whether so many of the worker's attempts wait to be collected that it should start no more.
    pub fn is_backed_up(&self, worker: WorkerId) -> bool {
        self.assignments.active_at(worker).filter(|(_, assignment)| !assignment.needs_slots()).count()
            >= MOST_UNCOLLECTED
    }

    /// The periods that are not over in which the worker is reserved for others than this sweep.
    pub(crate) fn barred_periods(
        &self,
        sweep: SweepId,
        worker: &Worker,
        now: Seconds,
    ) -> impl Iterator<Item = (Seconds, Seconds)> {
        let position = self.fair_share.position(sweep);
        let barring = worker.reservations().iter().filter(move |reservation| {
            reservation.until > now && position.is_none_or(|position| reservation.bars(sweep, &position.policy))
        });
        barring.map(|reservation| (reservation.from, reservation.until))
    }

    pub(crate) fn next_barred_period(
        &self,
        sweep: SweepId,
        worker: &Worker,
        now: Seconds,
    ) -> Option<(Seconds, Seconds)> {
        if worker.reservations().is_empty() { None } else { self.barred_periods(sweep, worker, now).min() }
    }
}
