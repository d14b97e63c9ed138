//! How files pass from task to task.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::{FileRef, GateId, Graph, TaskId};

/// Which inputs are other tasks' outputs, and whose. All paths here are absolute.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileFlow {
    /// Each reader waits here for the tasks whose outputs it reads.
    suppliers: Graph,
    /// The inputs that some task writes.
    products: BTreeSet<FileRef>,
}

impl FileFlow {
    pub(super) fn new(suppliers: Graph, products: BTreeSet<FileRef>) -> Self {
        Self { suppliers, products }
    }

    /// The same flow among tasks with other ids.
    pub(crate) fn with_ids(&self, id_of: impl Fn(TaskId) -> TaskId) -> Self {
        Self { suppliers: self.suppliers.with_ids(|task| Some(id_of(task))), products: self.products.clone() }
    }

    pub(crate) fn suppliers(&self) -> &Graph {
        &self.suppliers
    }

    pub(crate) fn is_product(&self, input: &FileRef) -> bool {
        self.products.contains(input)
    }

    /// Whether some task reads all of the output at `path`.
    pub(crate) fn is_read_whole(&self, path: &str) -> bool {
        let mut holders = Path::new(path).ancestors().filter_map(Path::to_str);
        if holders.any(|holder| self.products.contains(&FileRef::literal(holder))) {
            return true;
        }
        // A glob that covers the path begins as the path does, up to its first wildcard.
        for prefix in (0..=path.len()).filter_map(|length| path.get(..length)) {
            for wildcard in ['*', '?', '['] {
                let start = format!("{prefix}{wildcard}");
                let later = self.products.range(FileRef::literal(&start)..);
                let mut candidates = later.take_while(|input| input.path.starts_with(&start));
                if candidates.any(|input| input.is_glob && input.covers(path)) {
                    return true;
                }
            }
        }
        false
    }

    /// Those of the task's suppliers whose readers are all done.
    pub(crate) fn spent_suppliers(&self, id: TaskId, is_done: impl Fn(TaskId) -> bool) -> BTreeSet<TaskId> {
        let graph = &self.suppliers;
        let mut known = BTreeMap::new();
        // A gate's last readers are the likeliest not to be done, so they are asked first.
        let mut are_readers_done = |gate: GateId| {
            *known.entry(gate).or_insert_with(|| graph.gate(gate).later.iter().rev().all(|&reader| is_done(reader)))
        };
        let mut spent = BTreeSet::new();
        for &gate in graph.awaited_by(id) {
            if !are_readers_done(gate) {
                continue;
            }
            for &supplier in &graph.gate(gate).earlier {
                if graph.held_by(supplier).iter().all(|&held| are_readers_done(held)) {
                    spent.insert(supplier);
                }
            }
        }
        spent
    }
}
