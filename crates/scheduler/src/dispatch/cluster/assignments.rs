//! The attempts that hosts hold or are about to, from when each is issued until its end is stored.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, Chunk, EndReason, GpuGrant, HostId, Instruction, Seconds, SweepId, TaskId, Urgency};

use super::{Lease, WorkerId};

/// One attempt as the dispatcher follows it. It has the attempt's id.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub sweep: SweepId,
    pub task: TaskId,
    /// The part of its task that the attempt does, if that is a split.
    pub chunk: Option<Chunk>,
    pub host: HostId,
    pub worker: WorkerId,
    /// The task's width on that host.
    pub slots: u32,
    pub stage: Stage,
    pub urgency: Urgency,
    /// The sweep was urgent when the attempt was issued, so the attempt may take the slots of others.
    pub is_urgent: bool,
    /// When the attempt was issued, or when its collection was last put off.
    pub(in crate::dispatch) since: Seconds,
    pub(in crate::dispatch) binding: Binding,
    /// What the agent was last asked to do with the attempt. It is asked again after a break in the connection.
    pub(in crate::dispatch) instruction: Option<Instruction>,
    /// The agent was found not to have the attempt while its files were being collected.
    pub(in crate::dispatch) is_gone: bool,
    /// The checkpoint that the attempt saved has been collected.
    pub(in crate::dispatch) has_saved: bool,
    /// The task has other inputs by now, so a failure of the attempt says nothing about it.
    pub(in crate::dispatch) is_outdated: bool,
    pub(in crate::dispatch) lease: Lease,
    /// The GPUs that the agent has given the attempt, once it has said so.
    pub(in crate::dispatch) gpu_grant: Option<GpuGrant>,
}

/// How far an assignment has come. It goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The inputs are being put on the host.
    Staging,
    /// The inputs are there. The order is held back until any other host has let go of the task.
    Staged,
    /// The agent has been sent the order.
    Queued,
    Running,
    Ended(EndReason),
    /// The outputs or the checkpoint are being fetched.
    Collecting(EndReason),
}

/// What the sweep's engine knows of an assignment, and so whether it can give the task to another host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::dispatch) enum Binding {
    /// The engine knows nothing of the assignment. Recall it before its task is sent to another host.
    Unbound,
    /// The engine holds the task back, as the agent may start it without being told.
    Held,
    /// The assignment is one of the engine's attempts.
    Started,
    /// The host has been away for too long, and the task is free for others. A result would still be welcome.
    WrittenOff,
}

#[derive(Default)]
pub(in crate::dispatch) struct Assignments {
    by_id: BTreeMap<AttemptId, Assignment>,
    by_sweep: BTreeMap<SweepId, SweepIndex>,
    by_worker: BTreeMap<WorkerId, WorkerIndex>,
    unused_id: u64,
}

#[derive(Default)]
struct SweepIndex {
    by_task: BTreeSet<(TaskId, AttemptId)>,
    slots_held: u32,
}

#[derive(Default)]
struct WorkerIndex {
    /// The assignments that start only if the service goes away.
    standby: BTreeSet<AttemptId>,
    active: BTreeSet<AttemptId>,
}

impl Assignment {
    /// A standby assignment for one slot, whose inputs have yet to be staged.
    pub(in crate::dispatch) fn new(sweep: SweepId, task: TaskId, host: HostId, worker: WorkerId, now: Seconds) -> Self {
        Self {
            sweep,
            task,
            chunk: None,
            host,
            worker,
            slots: 1,
            stage: Stage::Staging,
            urgency: Urgency::IfAlone,
            is_urgent: false,
            since: now,
            binding: Binding::Unbound,
            instruction: None,
            is_gone: false,
            has_saved: false,
            is_outdated: false,
            lease: Lease::default(),
            gpu_grant: None,
        }
    }

    /// Whether the agent has been sent the order.
    pub fn is_sent(&self) -> bool {
        !matches!(self.stage, Stage::Staging | Stage::Staged)
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Staging | Stage::Staged | Stage::Queued)
    }

    pub fn is_written_off(&self) -> bool {
        self.binding == Binding::WrittenOff
    }

    /// Whether the attempt has been asked to save its checkpoint, if it has one, and to end.
    pub fn is_leaving(&self) -> bool {
        matches!(self.instruction, Some(Instruction::Evict(_)))
    }

    /// Whether the sweep is charged for the attempt's slots.
    pub fn holds_slots(&self) -> bool {
        !self.is_written_off() && (self.stage == Stage::Running || !self.has_begun() && self.urgency == Urgency::Now)
    }

    /// The lease that goes with the order.
    pub fn lease(&self) -> Seconds {
        self.lease.told()
    }

    /// Whether the agent has the attempt, and may be running it as far as the service has heard.
    pub(in crate::dispatch) fn may_be_running(&self) -> bool {
        matches!(self.stage, Stage::Queued | Stage::Running)
    }

    pub(in crate::dispatch) fn has_result(&self) -> bool {
        matches!(self.stage, Stage::Ended(EndReason::Succeeded) | Stage::Collecting(EndReason::Succeeded))
    }

    pub(in crate::dispatch) fn has_files_to_collect(&self) -> bool {
        matches!(self.stage, Stage::Ended(reason) if reason.has_files_to_collect() && !self.has_saved)
    }

    pub(in crate::dispatch) fn is_collecting(&self) -> bool {
        matches!(self.stage, Stage::Collecting(_))
    }

    /// Whether the agent might start the attempt, though the engine takes its task to be free.
    pub(in crate::dispatch) fn could_start_unseen(&self) -> bool {
        self.binding == Binding::Unbound && !self.has_begun()
    }

    /// Whether the attempt's process runs, or has yet to.
    pub(in crate::dispatch) fn needs_slots(&self) -> bool {
        !self.has_begun() || self.stage == Stage::Running
    }

    pub(in crate::dispatch) fn is_standby(&self) -> bool {
        self.urgency == Urgency::IfAlone && !self.has_begun()
    }
}

impl Assignments {
    /// No attempt has had an id as high as `first_id`.
    pub fn new(first_id: u64) -> Self {
        Self { unused_id: first_id, ..Self::default() }
    }

    pub fn get(&self, id: AttemptId) -> Option<&Assignment> {
        self.by_id.get(&id)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn all(&self) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.by_id.iter().map(|(&id, assignment)| (id, assignment))
    }

    /// In order of task.
    pub fn of_sweep(&self, sweep: SweepId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.look_up(self.by_sweep.get(&sweep).into_iter().flat_map(|index| &index.by_task).map(|&(_, id)| id))
    }

    pub fn of_task(&self, sweep: SweepId, task: TaskId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        let own = (task, AttemptId(0))..=(task, AttemptId(u64::MAX));
        let ids = self.by_sweep.get(&sweep).into_iter().flat_map(move |index| index.by_task.range(own.clone()));
        self.look_up(ids.map(|&(_, id)| id))
    }

    /// The worker's assignments, but for those on standby.
    pub fn active_at(&self, worker: WorkerId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.look_up(self.by_worker.get(&worker).into_iter().flat_map(|index| &index.active).copied())
    }

    pub fn standby_at(&self, worker: WorkerId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.look_up(self.by_worker.get(&worker).into_iter().flat_map(|index| &index.standby).copied())
    }

    pub(crate) fn standby_count(&self, worker: WorkerId) -> usize {
        self.by_worker.get(&worker).map_or(0, |index| index.standby.len())
    }

    /// In the order in which the worker would run them alone.
    pub(crate) fn all_at(&self, worker: WorkerId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.active_at(worker).chain(self.standby_at(worker))
    }

    /// The slots that the sweep is charged for.
    pub(crate) fn slots_held(&self, sweep: SweepId) -> u32 {
        self.by_sweep.get(&sweep).map_or(0, |index| index.slots_held)
    }

    /// The id for the next attempt that is issued.
    pub(crate) fn unused_id(&self) -> AttemptId {
        AttemptId(self.unused_id)
    }

    pub fn insert(&mut self, id: AttemptId, assignment: Assignment) {
        let of_sweep = self.by_sweep.entry(assignment.sweep).or_default();
        of_sweep.by_task.insert((assignment.task, id));
        if assignment.holds_slots() {
            of_sweep.slots_held += assignment.slots;
        }
        self.by_worker.entry(assignment.worker).or_default().set_for(&assignment).insert(id);
        self.by_id.insert(id, assignment);
        self.unused_id = self.unused_id.max(id.0 + 1);
    }

    pub fn remove(&mut self, id: AttemptId) -> Option<Assignment> {
        let assignment = self.by_id.remove(&id)?;
        let of_sweep = self.by_sweep.entry(assignment.sweep).or_default();
        of_sweep.by_task.remove(&(assignment.task, id));
        if assignment.holds_slots() {
            of_sweep.slots_held -= assignment.slots;
        }
        self.by_worker.entry(assignment.worker).or_default().set_for(&assignment).remove(&id);
        Some(assignment)
    }

    /// The sweep must have no assignments left.
    pub fn forget_sweep(&mut self, sweep: SweepId) {
        self.by_sweep.remove(&sweep);
    }

    fn look_up(&self, ids: impl Iterator<Item = AttemptId>) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        ids.filter_map(|id| Some((id, self.by_id.get(&id)?)))
    }
}

impl WorkerIndex {
    fn set_for(&mut self, assignment: &Assignment) -> &mut BTreeSet<AttemptId> {
        if assignment.is_standby() { &mut self.standby } else { &mut self.active }
    }
}

/// The ids of those assignments, collected so that the assignments can then be changed.
pub(in crate::dispatch) fn ids<'a>(assignments: impl Iterator<Item = (AttemptId, &'a Assignment)>) -> Vec<AttemptId> {
    assignments.map(|(id, _)| id).collect()
}
