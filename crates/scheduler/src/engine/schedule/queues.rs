//! Where ready tasks wait: in the queue of the slot that the plan gave them, or in one queue that all slots share.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Bytes, HostId, Needs, RequirementsId, TaskId};

use super::Slot;

/// A long queue is judged by this many tasks from each end.
const SAMPLE_FROM_EACH_END: usize = 8;

/// Ready tasks, in order of their *rank*, which is their position in the latest plan.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct TaskQueue(BTreeSet<(u32, TaskId)>);

/// All that decides which hosts a task fits.
type Fit = (u32, Bytes, Option<Vec<HostId>>, Option<RequirementsId>);

#[derive(Clone, Copy, Debug)]
struct Placement {
    rank: u32,
    /// The slot in whose queue the task waits, or will once it is ready.
    slot: Option<Slot>,
    is_queued: bool,
}

const UNPLACED: Placement = Placement { rank: u32::MAX, slot: None, is_queued: false };

#[derive(Clone, Debug)]
pub(in crate::engine) struct ReadyQueues {
    /// The placement of each task. It is empty until a task has one, as a sweep can wait long for its first plan.
    placements: Vec<Placement>,
    id_count: usize,
    /// The queue of each slot of each host.
    by_slot: Vec<Vec<TaskQueue>>,
    /// The shared queue has a line for each way of fitting hosts, so that a host can pass over a whole line at once.
    shared: BTreeMap<Fit, TaskQueue>,
    /// Ready tasks that no connected host can run.
    unplaceable: BTreeSet<TaskId>,
}

impl TaskQueue {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each task with its rank.
    pub fn ranked(&self) -> impl DoubleEndedIterator<Item = (u32, TaskId)> {
        self.0.iter().copied()
    }

    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = TaskId> {
        self.0.iter().map(|&(_, task)| task)
    }

    /// All of a short queue, or both ends of a long one.
    pub fn sample(&self) -> impl Iterator<Item = TaskId> {
        let from_back = self.len().saturating_sub(SAMPLE_FROM_EACH_END).min(SAMPLE_FROM_EACH_END);
        self.tasks().take(SAMPLE_FROM_EACH_END).chain(self.tasks().rev().take(from_back))
    }
}

fn fit(needs: &Needs) -> Fit {
    (needs.cpus, needs.memory, needs.hosts.clone(), needs.requirements)
}

impl ReadyQueues {
    /// With no task queued, and no slots on any of the hosts yet.
    pub fn new(id_count: usize, hosts: usize) -> Self {
        Self {
            placements: Vec::new(),
            id_count,
            by_slot: vec![Vec::new(); hosts],
            shared: BTreeMap::new(),
            unplaceable: BTreeSet::new(),
        }
    }

    pub fn rank(&self, task: TaskId) -> u32 {
        self.placement(task).rank
    }

    /// The slot that the task waits for, or is planned for.
    pub fn slot(&self, task: TaskId) -> Option<Slot> {
        self.placement(task).slot
    }

    pub fn of(&self, slot: Slot) -> &TaskQueue {
        &self.by_slot[slot.host.index()][slot.index as usize]
    }

    pub fn on(&self, host: HostId) -> &[TaskQueue] {
        &self.by_slot[host.index()]
    }

    /// The lines of the shared queue whose first task is wanted. The other tasks of a line fit the same hosts.
    pub(crate) fn shared_lines(&self, is_wanted: impl Fn(TaskId) -> bool) -> impl Iterator<Item = &TaskQueue> {
        self.shared.values().filter(move |line| line.tasks().next().is_some_and(&is_wanted))
    }

    pub(crate) fn is_shared_empty(&self) -> bool {
        self.shared.is_empty()
    }

    pub fn unplaceable(&self) -> impl Iterator<Item = TaskId> {
        self.unplaceable.iter().copied()
    }

    /// Whether any task waits for a slot that exists.
    pub(crate) fn has_waiting_work(&self) -> bool {
        !self.shared.is_empty() || self.by_slot.iter().flatten().any(|queue| !queue.is_empty())
    }

    /// Says where a task that is in no queue goes once it is ready.
    pub fn plan(&mut self, task: TaskId, rank: u32, slot: Option<Slot>) {
        debug_assert!(!self.placement(task).is_queued);
        self.placements_mut()[task.index()] = Placement { rank, slot, is_queued: false };
    }

    /// Gives all tasks the rank 0, before a new plan ranks those that have not begun. No task may be queued.
    pub(crate) fn forget_ranks(&mut self) {
        for placement in self.placements_mut() {
            placement.rank = 0;
        }
    }

    pub fn push(&mut self, task: TaskId, slot: Slot) {
        let rank = self.mark_queued(task, Some(slot));
        self.by_slot[slot.host.index()][slot.index as usize].0.insert((rank, task));
    }

    pub(crate) fn push_shared(&mut self, task: TaskId, needs: &Needs) {
        let rank = self.mark_queued(task, None);
        self.shared.entry(fit(needs)).or_default().0.insert((rank, task));
    }

    pub(crate) fn push_unplaceable(&mut self, task: TaskId) {
        self.mark_queued(task, None);
        self.unplaceable.insert(task);
    }

    /// Takes the task out of its queue, if it is in one, and returns the slot that it waited for. The task stays
    /// planned for that slot.
    pub fn remove(&mut self, task: TaskId, needs: &Needs) -> Option<Slot> {
        let placement = self.placements.get_mut(task.index())?;
        if !std::mem::take(&mut placement.is_queued) {
            return None;
        }
        let entry = (placement.rank, task);
        if let Some(slot) = placement.slot {
            self.by_slot[slot.host.index()][slot.index as usize].0.remove(&entry);
        } else if !self.unplaceable.remove(&task)
            && let Some(line) = self.shared.get_mut(&fit(needs))
        {
            line.0.remove(&entry);
            if line.is_empty() {
                self.shared.remove(&fit(needs));
            }
        }
        placement.slot
    }

    pub(crate) fn forget_slot(&mut self, task: TaskId) {
        self.placements_mut()[task.index()].slot = None;
    }

    /// Gives the host so many empty queues, and returns the tasks that were in its old ones.
    pub fn resize(&mut self, host: HostId, slots: usize) -> Vec<TaskId> {
        let old = std::mem::replace(&mut self.by_slot[host.index()], vec![TaskQueue::default(); slots]);
        let displaced = Vec::from_iter(old.iter().flat_map(TaskQueue::tasks));
        for task in &displaced {
            let placement = &mut self.placements_mut()[task.index()];
            placement.slot = None;
            placement.is_queued = false;
        }
        displaced
    }

    fn placement(&self, task: TaskId) -> &Placement {
        self.placements.get(task.index()).unwrap_or(&UNPLACED)
    }

    fn placements_mut(&mut self) -> &mut [Placement] {
        if self.placements.is_empty() {
            self.placements = vec![UNPLACED; self.id_count];
        }
        &mut self.placements
    }

    /// Returns the task's rank.
    fn mark_queued(&mut self, task: TaskId, slot: Option<Slot>) -> u32 {
        let placement = &mut self.placements_mut()[task.index()];
        debug_assert!(!placement.is_queued, "a task is queued twice");
        placement.slot = slot;
        placement.is_queued = true;
        placement.rank
    }
}
