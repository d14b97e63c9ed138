//! The list scheduler's input: in which order to place tasks, where, and which files not to replicate.

use std::collections::BTreeSet;

use gleaner_model::{Bar, DiskId, FileId, HostId, TaskId};

#[derive(Clone)]
pub(crate) struct PriorityList {
    /// Each task's rank. Of the ready tasks of one priority, the one with the lowest rank is placed next.
    pub(super) ranks: Vec<f64>,
    /// Where each task should go.
    pub(super) affinities: Vec<Affinity>,
    /// Readers of the file keep off the disk, so that it needs no replica.
    pub(super) bans: BTreeSet<(FileId, DiskId)>,
    /// A task goes where it starts first, and not where it ends first.
    pub(crate) is_eager: bool,
    /// A task may run again beside its reader, where that beats the transfer.
    pub(super) duplicates: bool,
}

/// Where a task should go. It gives way if the task cannot run there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Affinity {
    Anywhere,
    Disk(DiskId),
    Host(HostId),
}

impl PriorityList {
    /// The list of `order`, which has every task, with no affinities.
    pub(crate) fn in_order(order: &[TaskId]) -> Self {
        let mut ranks = vec![0.0; order.len()];
        for (rank, task) in order.iter().enumerate() {
            ranks[task.index()] = rank as f64;
        }
        let affinities = vec![Affinity::Anywhere; order.len()];
        Self { ranks, affinities, bans: BTreeSet::new(), is_eager: false, duplicates: false }
    }

    /// Places those tasks in that order on those hosts, and any others last.
    pub(super) fn repeating(tasks: usize, placed: &[(TaskId, HostId)]) -> Self {
        let mut list = Self::in_order(&Vec::from_iter((0..tasks).map(TaskId::new)));
        for (rank, &(task, host)) in placed.iter().enumerate() {
            list.ranks[task.index()] = rank as f64 - tasks as f64;
            list.affinities[task.index()] = Affinity::Host(host);
        }
        list
    }

    /// Ranks the tasks in the order of `bars`. Duplicates do not count.
    pub(super) fn rank_as(&mut self, bars: &[Bar]) {
        for (rank, bar) in bars.iter().enumerate().rev() {
            self.ranks[bar.task.index()] = rank as f64;
        }
    }

    /// Binds each task to the host of its first bar.
    pub(super) fn bind_to_hosts(&mut self, bars: &[Bar]) {
        for bar in bars.iter().rev() {
            self.affinities[bar.task.index()] = Affinity::Host(bar.host);
        }
    }

    pub(super) fn anywhere(mut self) -> Self {
        self.affinities.fill(Affinity::Anywhere);
        self
    }
}
