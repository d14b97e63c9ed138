//! Builds a sweep's [`FileGraph`]: numbers its files and disks, and notes which task reads and writes which.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gleaner_model::{Bytes, DataFile, DiskId, FileGraph, FileId, FileRef, Seconds, Storage, Task, TaskFiles, TaskId};
use walkdir::WalkDir;

use crate::Sweep;

/// An input that many read, and that more tasks than this write, counts as one file which the submitter puts together.
const MOST_SHARED_PARTS: usize = 64;

pub(crate) fn build(sweep: &Sweep) -> FileGraph {
    let mut builder = FileGraphBuilder::new(sweep);
    let with_files = || sweep.workload.tasks().filter(|&id| sweep.names_files(id));
    // A task may read the output of a later one, so all outputs come first.
    for id in with_files() {
        builder.add_outputs(id, &sweep.task(id));
    }
    for id in with_files() {
        builder.add_inputs(id, &sweep.task(id));
    }
    let FileGraphBuilder { files, task_files, storage, .. } = builder;
    FileGraph { files: files.into(), task_files, storage, bars_duplicates: false }
}

struct FileGraphBuilder<'a> {
    sweep: &'a Sweep,
    /// The disks that hosts name, by name.
    disks: BTreeMap<&'a str, DiskId>,
    files: Vec<DataFile>,
    task_files: Vec<TaskFiles>,
    storage: Storage,
    /// The file of each output, by absolute path.
    outputs: BTreeMap<FileRef, FileId>,
    /// The files that each input stands for, by absolute path.
    inputs: BTreeMap<FileRef, Vec<FileId>>,
}

impl<'a> FileGraphBuilder<'a> {
    fn new(sweep: &'a Sweep) -> Self {
        let mut disks = BTreeMap::new();
        let mut storage = Storage::default();
        for host in &sweep.hosts {
            let next = DiskId::new(storage.links.len());
            let disk = host.disk.as_ref().map_or(next, |disk| *disks.entry(disk.name.as_str()).or_insert(next));
            if disk == next {
                storage.links.push(host.disk.as_ref().map(|disk| disk.link).unwrap_or_default());
            }
            storage.disks.push(disk);
        }
        Self {
            sweep,
            disks,
            files: Vec::new(),
            task_files: Vec::new(),
            storage,
            outputs: BTreeMap::new(),
            inputs: BTreeMap::new(),
        }
    }

    fn add(&mut self, file: DataFile) -> FileId {
        self.files.push(file);
        FileId::new(self.files.len() - 1)
    }

    fn files_of(&mut self, id: TaskId) -> &mut TaskFiles {
        self.task_files.resize_with(self.task_files.len().max(id.index() + 1), TaskFiles::default);
        &mut self.task_files[id.index()]
    }

    /// The size that `<files>` gives, or else the one that the file has here. `None` if that is zero.
    fn size(&self, task: &Task, file: &FileRef) -> Option<Bytes> {
        let stated = self.sweep.placement(task, file).and_then(|placement| placement.size);
        let size = stated.unwrap_or_else(|| size_on_disk(&file.under(&task.base)));
        (size.0 > 0).then_some(size)
    }

    fn add_outputs(&mut self, id: TaskId, task: &Task) {
        for output in &task.outputs {
            let placement = self.sweep.placement(task, output);
            let is_downloaded = placement.is_none_or(|placement| placement.download);
            if !is_downloaded && placement.is_some_and(|placement| !placement.transfer) {
                continue;
            }
            let size = match self.size(task, output) {
                Some(size) => size,
                // An output that stays remote counts even with no size, as it can be lost.
                None if !is_downloaded => Bytes(0),
                None => continue,
            };
            let whole = output.under(&task.base);
            let file = self.add(DataFile { path: whole.path.clone(), size, is_downloaded });
            self.outputs.insert(whole, file);
            self.files_of(id).outputs.push(file);
        }
    }

    fn add_inputs(&mut self, id: TaskId, task: &Task) {
        let mut files = Vec::new();
        // No host gets the whole of a file that is divided.
        let whole_inputs = task.inputs.iter().filter(|file| task.split_file() != Some(&file.path));
        for input in whole_inputs.filter(|file| self.sweep.placement(task, file).is_none_or(|file| file.transfer)) {
            let whole = input.under(&task.base);
            let found = match (self.outputs.get(&whole), self.inputs.get(&whole)) {
                (Some(&output), _) => vec![output],
                (_, Some(known)) => known.clone(),
                _ if self.sweep.is_product(task, input) => self.add_product(id, task, input),
                _ => Vec::from_iter(self.add_given(task, input)),
            };
            files.extend(&found);
            self.inputs.entry(whole).or_insert(found);
        }
        files.sort();
        files.dedup();
        if !files.is_empty() {
            self.files_of(id).inputs = files;
        }
    }

    /// Adds an input that no task writes. The submitter has it from the start, as does each disk with a `<copy>`.
    fn add_given(&mut self, task: &Task, input: &FileRef) -> Option<FileId> {
        let size = self.size(task, input)?;
        let file = self.add(DataFile { path: input.under(&task.base).path, size, is_downloaded: false });
        if let Some(placement) = self.sweep.placement(task, input) {
            for &disk in placement.copies.iter().filter_map(|(disk, _)| self.disks.get(disk.as_str())) {
                self.storage.put(file, Some(disk), Seconds::ZERO);
            }
        }
        self.storage.put(file, None, Seconds::ZERO);
        Some(file)
    }

    /// The files of an input that tasks write, but that is not just one task's output.
    fn add_product(&mut self, id: TaskId, task: &Task, input: &FileRef) -> Vec<FileId> {
        let whole = input.under(&task.base);
        let suppliers = self.sweep.supplier_graph();
        let mut parts: Vec<FileId> = Vec::new();
        let mut is_shared = false;
        for gate in suppliers.awaited_by(id).iter().map(|&gate| suppliers.gate(gate)) {
            let made =
                gate.earlier.iter().filter_map(|maker| self.task_files.get(maker.index())).flat_map(|it| &it.outputs);
            let count = parts.len();
            parts.extend(made.filter(|&&output| self.overlaps(output, &whole)));
            is_shared |= gate.later.len() > 1 && parts.len() - count > MOST_SHARED_PARTS;
        }
        let size = if parts.is_empty() {
            self.size(task, input)
        } else if is_shared {
            Some(parts.iter().map(|part| self.files[part.index()].size).sum())
        } else {
            return parts;
        };
        for part in parts {
            self.files[part.index()].is_downloaded = true;
        }
        Vec::from_iter(size.map(|size| self.add(DataFile { path: whole.path, size, is_downloaded: false })))
    }

    /// Whether the output is a part of the input, or holds it.
    fn overlaps(&self, output: FileId, input: &FileRef) -> bool {
        let path = &self.files[output.index()].path;
        let as_glob = FileRef { path: path.clone(), is_glob: true };
        input.covers(path)
            || FileRef::literal(path).covers(input.root())
            || self.outputs.contains_key(&as_glob) && as_glob.covers(&input.path)
    }
}

/// The bytes in a file, a folder or a glob's matches. This is only an estimate for plans, so what is missing or cannot
/// be read counts as empty.
fn size_on_disk(file: &FileRef) -> Bytes {
    let paths = if file.is_glob {
        Vec::from_iter(glob::glob_with(&file.path, FileRef::GLOBBING).into_iter().flatten().flatten())
    } else {
        vec![PathBuf::from(&file.path)]
    };
    let entries = paths.into_iter().flat_map(|path| WalkDir::new(path).follow_links(true)).flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|file| file.is_file());
    Bytes(files.map(|file| file.len()).sum())
}
