//! Finished tasks whose output is gone. Such a task runs again only if and when an open task needs that output.

use std::collections::BTreeSet;

use gleaner_model::{GateId, Storage, TaskId, Workload};

/// Each task is listed under every gate that it holds, so that a reader finds it from its own gates.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct LostOutputs(BTreeSet<(GateId, TaskId)>);

impl LostOutputs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, workload: &Workload, maker: TaskId) {
        self.0.extend(workload.graph.held_by(maker).iter().map(|&gate| (gate, maker)));
    }

    pub fn remove(&mut self, workload: &Workload, maker: TaskId) {
        for &gate in workload.graph.held_by(maker) {
            self.0.remove(&(gate, maker));
        }
    }

    /// The tasks that have to run again before the reader can.
    pub(crate) fn needed_by(
        &self,
        workload: &Workload,
        storage: &Storage,
        reader: TaskId,
    ) -> impl Iterator<Item = TaskId> {
        let at = |&gate| self.0.range((gate, TaskId::default())..).take_while(move |(other, _)| *other == gate);
        let makers = workload.graph.awaited_by(reader).iter().flat_map(at).map(|&(_, maker)| maker);
        makers.filter(move |&maker| reads_lost_output(workload, storage, reader, maker))
    }
}

/// Whether the reader needs an output of `maker` that is gone. If it is not known which is gone, any may be.
pub(in crate::engine) fn reads_lost_output(
    workload: &Workload,
    storage: &Storage,
    reader: TaskId,
    maker: TaskId,
) -> bool {
    let files = &workload.file_graph;
    let mut gone = files.outputs(maker).iter().filter(|&&file| storage.source(file).is_none()).peekable();
    gone.peek().is_none() || gone.any(|file| files.inputs(reader).binary_search(file).is_ok())
}
