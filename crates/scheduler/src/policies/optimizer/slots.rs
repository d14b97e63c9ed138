//! A plan of independent tasks, each one slot wide, as a set of tasks for each slot.

use std::ops::Range;

use gleaner_model::{Bar, Seconds, TaskId};

use crate::policies::placement::{EtcMatrix, Timeline};

pub(super) struct SlotLoads<'a> {
    etc: &'a EtcMatrix<'a>,
    all: Vec<SlotLoad>,
    /// The positions in `all` of the slots of each column's host.
    of_host: Vec<Range<usize>>,
    /// For each task, its slot and its position among that slot's tasks.
    positions: Vec<(usize, usize)>,
}

/// One slot and its tasks. Only `SlotLoads` changes it.
pub(super) struct SlotLoad {
    /// The host's column in the matrix.
    pub(super) column: usize,
    /// When the task that is already running in the slot ends.
    opens: f64,
    pub(super) end: f64,
    pub(super) tasks: Vec<TaskId>,
}

impl SlotLoad {
    /// What the slot contributes to the makespan: nothing if it has only a task that is already running.
    pub(super) fn finish(&self) -> f64 {
        if self.tasks.is_empty() { 0.0 } else { self.end }
    }
}

impl<'a> SlotLoads<'a> {
    pub(super) fn of(etc: &'a EtcMatrix<'a>, empty: &Timeline, bars: &[Bar]) -> Self {
        let positions = vec![(0, 0); bars.iter().map(|bar| bar.task.index() + 1).max().unwrap_or(0)];
        let mut slots = Self { etc, all: Vec::new(), of_host: Vec::new(), positions };
        for (column, &host) in etc.hosts().iter().enumerate() {
            let first = slots.all.len();
            slots.all.extend(empty.slots(host).iter().map(|free| SlotLoad {
                column,
                opens: free.0,
                end: free.0,
                tasks: Vec::new(),
            }));
            slots.of_host.push(first..slots.all.len());
        }
        for bar in bars {
            let column = etc.hosts().partition_point(|&host| host < bar.host);
            slots.push(bar.task, slots.of_host[column].start + bar.slot as usize);
        }
        slots
    }

    pub(super) fn etc(&self) -> &'a EtcMatrix<'a> {
        self.etc
    }

    pub(super) fn all(&self) -> &[SlotLoad] {
        &self.all
    }

    /// The positions in `all` of the slots of the host in that column.
    pub(super) fn of_host(&self, column: usize) -> Range<usize> {
        self.of_host[column].clone()
    }

    /// For each task, its slot and its position among that slot's tasks.
    pub(super) fn positions(&self) -> &[(usize, usize)] {
        &self.positions
    }

    /// Moves the task to slot `to`.
    pub(super) fn shift(&mut self, task: TaskId, to: usize) {
        let (from, position) = self.positions[task.index()];
        let slot = &mut self.all[from];
        slot.tasks.swap_remove(position);
        slot.end -= self.etc.time(task, slot.column);
        if let Some(filler) = slot.tasks.get(position) {
            self.positions[filler.index()].1 = position;
        }
        self.push(task, to);
    }

    fn push(&mut self, task: TaskId, to: usize) {
        let slot = &mut self.all[to];
        self.positions[task.index()] = (to, slot.tasks.len());
        slot.tasks.push(task);
        slot.end += self.etc.time(task, slot.column);
    }

    /// The plan that `positions` stands for, with each slot's tasks in the given order.
    pub(super) fn bars(&self, positions: &[(usize, usize)], order: &[TaskId]) -> Vec<Bar> {
        let mut ends = Vec::from_iter(self.all.iter().map(|slot| Seconds(slot.opens)));
        let bar = |&task: &TaskId| {
            let (slot, _) = positions[task.index()];
            let column = self.all[slot].column;
            let start = ends[slot];
            ends[slot] += Seconds(self.etc.time(task, column));
            let on_host = (slot - self.of_host[column].start) as u32;
            Bar { task, host: self.etc.hosts()[column], slot: on_host, width: 1, start, end: ends[slot] }
        };
        order.iter().map(bar).collect()
    }
}
