//! All that the list scheduler is told: in which order to place tasks, where, and which files not to replicate.

use std::collections::BTreeSet;

use gleaner_model::{Bar, DiskId, FileId, HostId, TaskId};

#[derive(Clone)]
pub(in crate::policies) struct Recipe {
    /// By task. Of the ready tasks of one priority, the one with the lowest turn is placed next.
    pub(super) turns: Vec<f64>,
    pub(super) places: Vec<Place>,
    /// Readers of the file keep off the disk, so that it needs no replica.
    pub(super) bans: BTreeSet<(FileId, DiskId)>,
    /// A task goes where it starts first, and not where it ends first.
    pub(in crate::policies) is_eager: bool,
    /// A task may run again beside its reader, where that beats the transfer.
    pub(super) duplicates: bool,
}

/// A wish, which gives way if the task cannot run there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Anywhere,
    Disk(DiskId),
    Host(HostId),
}

impl Recipe {
    /// `order` has every task.
    pub(in crate::policies) fn in_order(order: &[TaskId]) -> Self {
        let mut turns = vec![0.0; order.len()];
        order.iter().enumerate().for_each(|(turn, task)| turns[task.index()] = turn as f64);
        let places = vec![Place::Anywhere; order.len()];
        Self { turns, places, bans: BTreeSet::new(), is_eager: false, duplicates: false }
    }

    /// Places those tasks in that order on those hosts, and any others last.
    pub(super) fn repeating(tasks: usize, placed: &[(TaskId, HostId)]) -> Self {
        let mut recipe = Self::in_order(&Vec::from_iter((0..tasks).map(TaskId::new)));
        for (turn, &(task, host)) in placed.iter().enumerate() {
            (recipe.turns[task.index()], recipe.places[task.index()]) = (turn as f64 - tasks as f64, Place::Host(host));
        }
        recipe
    }

    pub(super) fn take_turns(&mut self, bars: &[Bar]) {
        bars.iter().enumerate().rev().for_each(|(turn, bar)| self.turns[bar.task.index()] = turn as f64);
    }

    pub(super) fn take_hosts(&mut self, bars: &[Bar]) {
        bars.iter().rev().for_each(|bar| self.places[bar.task.index()] = Place::Host(bar.host));
    }

    pub(super) fn anywhere(mut self) -> Self {
        self.places.fill(Place::Anywhere);
        self
    }
}
