//! A checked sweep. Tasks are made on demand, so its size hardly depends on what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{FilePlacement, FileRef, GateId, Graph, Host, Neighbours, Task, TaskId, Workload};

use super::block::Block;
use super::lookups::Lookup;
use super::names::ExistingNames;
use super::{Position, Problems};

#[derive(Debug)]
pub struct Sweep {
    pub hosts: Vec<Host>,
    pub workload: Arc<Workload>,
    /// Warnings and obstacles; there are no errors.
    pub notes: Problems,
    pub(super) blocks: Vec<Block>,
    pub(super) custody: BTreeMap<String, FilePlacement>,
    has_remote_files: bool,
    pub(super) flow: Flow,
    pub(super) lookups: Vec<Lookup>,
    pub(super) existing_names: ExistingNames,
}

/// How files pass from task to task.
#[derive(Debug, Default)]
pub(super) struct Flow {
    pub(super) suppliers: Graph,
    /// Inputs that some task writes, by absolute path.
    pub(super) products: BTreeSet<FileRef>,
}

impl Sweep {
    pub(super) fn new(
        hosts: Vec<Host>,
        custody: BTreeMap<String, FilePlacement>,
        blocks: Vec<Block>,
        lookups: Vec<Lookup>,
    ) -> Self {
        let (workload, notes, flow) = Default::default();
        let has_remote_files = custody.values().any(|file| !file.download && file.transfer);
        Self {
            hosts,
            workload,
            notes,
            blocks,
            custody,
            has_remote_files,
            flow,
            lookups,
            existing_names: ExistingNames::default(),
        }
    }

    pub fn task(&self, id: TaskId) -> Task {
        let block = self.block(id);
        // Every task was filled in once while checking, so there is nothing new to report.
        let mut task = block.form.fill(id.index(), &block.values(id.index()), &mut Problems::default());
        self.existing_names.apply_to(&mut task);
        task
    }

    pub fn name(&self, id: TaskId) -> String {
        self.task(id).name
    }

    pub fn place(&self, id: TaskId) -> &Position {
        &self.block(id).form.place
    }

    /// False only if it has no input and no output.
    pub fn names_files(&self, id: TaskId) -> bool {
        self.block(id).form.names_files()
    }

    /// False only if it has none.
    pub fn has_inputs(&self, id: TaskId) -> bool {
        self.block(id).form.has_inputs()
    }

    /// False only if it has none.
    pub fn has_outputs(&self, id: TaskId) -> bool {
        self.block(id).form.has_outputs()
    }

    pub fn has_checkpoints(&self) -> bool {
        self.blocks.iter().any(|block| block.form.checkpoint.is_some())
    }

    /// Tasks of different families are never the same task. This is a stored format.
    pub fn families(&self) -> BTreeSet<String> {
        self.blocks.iter().map(|block| block.form.family()).collect()
    }

    /// The folders that its tasks' paths are relative to.
    pub fn folders(&self) -> BTreeSet<Arc<Path>> {
        self.blocks.iter().filter(|block| !block.is_foreign).map(|block| block.form.base.clone()).collect()
    }

    /// Whether it has a `<file>`.
    pub fn describes_files(&self) -> bool {
        !self.custody.is_empty()
    }

    /// Whether this output, by its absolute path, stays on a host only until its last reader is done.
    pub fn is_temporary(&self, path: &str) -> bool {
        let is_passed_on = |file: &FilePlacement| !file.download && file.transfer && file.copies.is_empty();
        self.custody.get(path).is_some_and(is_passed_on) && self.is_read_whole(path)
    }

    /// False only if no two tasks are alike in all but their positions.
    pub fn may_repeat_a_task(&self) -> bool {
        let nameless =
            Vec::from_iter(self.blocks.iter().filter(|block| block.form.id.is_none() && !block.form.has_outputs()));
        nameless.len() > 1 || nameless.iter().any(|block| block.may_repeat_values())
    }

    /// What `<files>` says about one of a task's files.
    pub fn custody(&self, task: &Task, file: &FileRef) -> Option<&FilePlacement> {
        if self.custody.is_empty() { None } else { self.custody.get(&file.under(&task.base).path) }
    }

    /// The tasks whose outputs this one reads.
    pub fn suppliers(&self, id: TaskId) -> Neighbours<'_> {
        self.flow.suppliers.before(id)
    }

    /// The same for all tasks, by gates.
    pub fn supply(&self) -> &Graph {
        &self.flow.suppliers
    }

    /// Whether another task writes this input, or a part of it.
    pub fn is_product(&self, task: &Task, input: &FileRef) -> bool {
        self.flow.products.contains(&input.under(&task.base))
    }

    /// Whether `<files>` has any that is not downloaded, and that may go to its readers.
    pub fn keeps_files_remote(&self) -> bool {
        self.has_remote_files
    }

    /// Whether some task reads all of this output, by its absolute path.
    fn is_read_whole(&self, path: &str) -> bool {
        let (products, mut holders) = (&self.flow.products, Path::new(path).ancestors().filter_map(Path::to_str));
        // A glob that covers it begins as it does, up to the first wildcard.
        let leads = (0..=path.len()).filter_map(|length| path.get(..length));
        let mut globs =
            leads.flat_map(|lead| ['*', '?', '['].map(|wildcard| format!("{lead}{wildcard}"))).flat_map(|start| {
                products.range(FileRef::literal(&start)..).take_while(move |input| input.path.starts_with(&start))
            });
        holders.any(|holder| products.contains(&FileRef::literal(holder)))
            || globs.any(|input| input.is_glob && input.covers(path))
    }

    /// Those of the task's suppliers whose readers are all done.
    pub fn spent_suppliers(&self, id: TaskId, is_done: impl Fn(TaskId) -> bool) -> BTreeSet<TaskId> {
        let (graph, mut known) = (&self.flow.suppliers, BTreeMap::new());
        // The last are the likeliest to be left.
        let mut is_passed = |gate: &GateId| {
            *known.entry(*gate).or_insert_with(|| graph.gate(*gate).later.iter().rev().all(|&it| is_done(it)))
        };
        let passed = Vec::from_iter(graph.awaited_by(id).iter().filter(|gate| is_passed(gate)));
        let makers = passed.into_iter().flat_map(|&gate| &graph.gate(gate).earlier).copied();
        makers.filter(|&maker| graph.held_by(maker).iter().all(&mut is_passed)).collect()
    }

    /// The positions of the tasks that each `<task>` stands for, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.blocks.iter().map(|block| block.first..block.first + block.len)
    }

    pub(super) fn block(&self, id: TaskId) -> &Block {
        &self.blocks[self.blocks.partition_point(|block| block.first + block.len <= id.index())]
    }
}
