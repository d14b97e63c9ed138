//! From what each task waits for to gates. Many tasks that wait for one group, folder or glob share a gate.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{FileRef, GateId, Graph, TaskId};

use crate::growth::lineage::Round;

/// A set of fewer tasks than this gets no shared gate, and its tasks are waited for one by one.
const SHARED_FROM: usize = 8;

/// What stands for a set of tasks: an id or a group in `after`, or an input.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WaitKey {
    /// A name means other tasks in each round of a repeat.
    Name(String, Option<Round>),
    File(FileRef),
}

/// Takes one task at a time: [`Self::add`] for each thing that it waits for, and then [`Self::finish_task`].
#[derive(Default)]
pub(super) struct GateBuilder {
    graph: Graph,
    shared: BTreeMap<WaitKey, GateId>,
    /// The tasks that the task at hand will wait for at a gate of its own.
    own: BTreeSet<TaskId>,
    size: usize,
}

impl GateBuilder {
    /// Makes `task` wait for the tasks that `find` gives for `key`, and says whether there are any. A task that writes
    /// into a folder which it reads does not wait for itself.
    pub(super) fn add(&mut self, task: TaskId, key: WaitKey, find: impl FnOnce() -> BTreeSet<TaskId>) -> bool {
        let is_file = matches!(key, WaitKey::File(_));
        if let Some(&gate) = self.shared.get(&key)
            && !(is_file && self.graph.held_by(task).contains(&gate))
        {
            self.graph.wait_at(task, gate);
            return true;
        }
        let mut earlier = find();
        let reads_own_output = is_file && earlier.remove(&task);
        let is_any = !earlier.is_empty();
        self.size += earlier.len();
        if reads_own_output || earlier.len() < SHARED_FROM {
            self.own.extend(earlier);
        } else {
            let gate = self.graph.add_gate(earlier.into_iter().collect());
            self.shared.insert(key, gate);
            self.graph.wait_at(task, gate);
        }
        is_any
    }

    pub(super) fn finish_task(&mut self, task: TaskId) {
        self.graph.wait_for(task, std::mem::take(&mut self.own).into_iter().collect());
    }

    /// How many dependencies there are so far, with those of a shared gate counted once.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn into_graph(self) -> Graph {
        self.graph
    }
}
