//! Virtual sweeps that grow: once a task has its result, it adds tasks, and frees or skips those that were deferred for it.

use std::collections::BTreeSet;

use gleaner_predict::Random;
use rand::prelude::*;

use super::driver::sweep_id;
use super::revisions::Edit;
use super::sweep::{Sweep, Task};
use super::world::World;
use crate::tasks::{TaskState, TaskStates};

/// What follows from a task's result.
#[derive(Clone, Debug, Default)]
pub(super) struct Expansion {
    added: Vec<Task>,
    /// The numbers of the tasks that are deferred until then, each with whether it is then skipped.
    deferred: Vec<(usize, bool)>,
}

impl Expansion {
    pub(super) fn defers(&self, number: usize) -> bool {
        self.deferred.iter().any(|&(own, _)| own == number)
    }
}

impl Sweep {
    /// The states that a new sweep would begin with.
    pub(super) fn first_states(&self) -> TaskStates {
        let pending = self.order.iter().filter_map(|&number| self.tasks[number].expansion.as_ref());
        let mut deferred = BTreeSet::from_iter(pending.flat_map(|it| &it.deferred).map(|&(number, _)| number));
        for number in self.workload.in_order().into_iter().map(|task| self.number(task)) {
            if self.tasks[number].after.iter().any(|first| deferred.contains(first)) {
                deferred.insert(number);
            }
        }
        TaskStates::of_each(&self.workload, |task| match &self.tasks[self.number(task)] {
            Task { is_recorded: true, .. } => TaskState::Reused,
            Task { is_skipped: true, .. } => TaskState::Skipped,
            _ if deferred.contains(&self.number(task)) => TaskState::Deferred,
            _ => TaskState::Waiting,
        })
    }

    /// Takes up the expansions of the tasks with these numbers.
    pub(super) fn grow(&mut self, numbers: &[usize]) {
        for &number in numbers {
            let Expansion { added, deferred } = self.tasks[number].expansion.take().unwrap();
            let new = self.tasks.len()..self.tasks.len() + added.len();
            self.order.splice(..0, new.clone());
            self.tasks.extend(added.into_iter().map(|task| Task { after: vec![number], ..task }));
            for (later, is_skipped) in deferred {
                self.tasks[later].is_skipped = is_skipped;
                self.tasks[later].after.extend(new.clone());
            }
        }
    }

    /// The numbers of the tasks that have a result in those states, and whose expansions have yet to be taken up.
    pub(super) fn due_to_expand(&self, states: &TaskStates) -> Vec<usize> {
        let done = states.tasks_where(TaskState::has_result).map(|task| self.number(task));
        done.filter(|&number| self.tasks[number].expansion.is_some()).collect()
    }
}

impl World {
    /// Has some tasks expand, to tasks that may expand in turn.
    pub(super) fn add_growth(&mut self) {
        let random = &mut self.random;
        for sweep in &mut self.sweeps {
            let count = sweep.tasks.len();
            let models = sweep.tasks.clone();
            let like_some = |random: &mut Random| {
                let some = (0..random.random_range(0..5)).map(|_| models.choose(random).unwrap());
                Vec::from_iter(some.map(|model| Task { after: Vec::new(), ..model.clone() }))
            };
            let mut undecided = BTreeSet::from_iter(0..count);
            for number in (0..count).step_by(5) {
                let mut added = like_some(random);
                if let Some(inner) = added.first_mut() {
                    inner.expansion = Some(Expansion { added: like_some(random), deferred: Vec::new() });
                }
                let later = (number + 1..count).filter(|later| random.random_bool(0.1) && undecided.remove(later));
                let deferred = Vec::from_iter(later.map(|later| (later, later % 3 == 0)));
                for &(later, _) in &deferred {
                    let after = &mut sweep.tasks[later].after;
                    after.extend((!after.contains(&number)).then_some(number));
                }
                sweep.tasks[number].expansion = Some(Expansion { added, deferred });
            }
            sweep.expand();
            sweep.store_snapshot(sweep.first_states().snapshot());
        }
    }

    /// Begins a step of the sweep's growth, if one is due and no revision is under way.
    pub(super) fn grow_if_due(&mut self, index: usize) {
        let Some(states) = self.dispatcher().tasks(sweep_id(index)).cloned() else { return };
        let due = self.sweeps[index].due_to_expand(&states);
        if !due.is_empty() && !self.service().revising.contains_key(&index) {
            self.prepare(index, Edit::Grow(due));
        }
    }
}
