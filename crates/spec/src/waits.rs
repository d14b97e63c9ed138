//! From what each task waits for to gates. Many tasks that wait for one group, folder or glob share a gate.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{FileRef, GateId, Graph, TaskId};

/// Fewer tasks are waited for one by one.
const SHARED_FROM: usize = 8;

/// What stands for a set of tasks.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Name(String),
    File(FileRef),
}

#[derive(Default)]
pub(super) struct Waits {
    pub(super) graph: Graph,
    shared: BTreeMap<Key, GateId>,
    /// Of the task at hand.
    own: BTreeSet<TaskId>,
    /// The tasks on both sides of all gates.
    pub(super) size: usize,
}

impl Waits {
    /// Makes `task` wait for the tasks that `find` gives for `key`, and says whether there are any. A task that writes
    /// into a folder which it reads does not wait for itself.
    pub(super) fn add(&mut self, task: TaskId, key: Key, find: impl FnOnce() -> BTreeSet<TaskId>) -> bool {
        let is_exempt =
            |graph: &Graph, gate: GateId| matches!(key, Key::File(_)) && graph.held_by(task).contains(&gate);
        if let Some(&gate) = self.shared.get(&key).filter(|&&gate| !is_exempt(&self.graph, gate)) {
            self.graph.wait_at(task, gate);
            return true;
        }
        let mut earlier = find();
        let is_own = matches!(key, Key::File(_)) && earlier.remove(&task) || earlier.len() < SHARED_FROM;
        let is_any = !earlier.is_empty();
        self.size += earlier.len();
        if is_own {
            self.own.extend(earlier);
        } else {
            let gate = self.graph.add_gate(earlier.into_iter().collect());
            self.shared.insert(key, gate);
            self.graph.wait_at(task, gate);
        }
        is_any
    }

    /// After the last `add` for the task.
    pub(super) fn close(&mut self, task: TaskId) {
        self.graph.wait_for(task, std::mem::take(&mut self.own).into_iter().collect());
    }
}
