//! Numbers a sweep's files and disks, and notes which task reads and writes which.

use std::collections::BTreeMap;

use gleaner_model::{Bytes, DataFile, DiskId, FileGraph, FileId, FileRef, Seconds, Storage, Task, TaskFiles, TaskId};

use super::Sweep;

/// An input that many read, and that more tasks than this write, counts as one file which the submitter puts together.
const MOST_SHARED_PARTS: usize = 64;

pub(super) fn pack(sweep: &Sweep) -> FileGraph {
    let mut packer = Packer::new(sweep);
    let with_files = || sweep.workload.tasks().filter(|&id| sweep.names_files(id));
    with_files().for_each(|id| packer.add_outputs(id, &sweep.task(id)));
    with_files().for_each(|id| packer.add_inputs(id, &sweep.task(id)));
    FileGraph {
        files: packer.files.into(),
        task_files: packer.luggage,
        storage: packer.storage,
        bars_duplicates: false,
    }
}

struct Packer<'a> {
    sweep: &'a Sweep,
    disks: BTreeMap<&'a str, DiskId>,
    files: Vec<DataFile>,
    luggage: Vec<TaskFiles>,
    storage: Storage,
    /// By absolute path.
    outputs: BTreeMap<FileRef, FileId>,
    inputs: BTreeMap<FileRef, Vec<FileId>>,
}

impl<'a> Packer<'a> {
    fn new(sweep: &'a Sweep) -> Self {
        let (mut disks, mut storage) = (BTreeMap::new(), Storage::default());
        for host in &sweep.hosts {
            let next = DiskId::new(storage.links.len());
            let disk = host.disk.as_ref().map_or(next, |disk| *disks.entry(disk.name.as_str()).or_insert(next));
            storage.links.extend((disk == next).then(|| host.disk.as_ref().map(|disk| disk.link).unwrap_or_default()));
            storage.disks.push(disk);
        }
        let (files, luggage, outputs, inputs) = Default::default();
        Self { sweep, disks, files, luggage, storage, outputs, inputs }
    }

    fn add(&mut self, file: DataFile) -> FileId {
        self.files.push(file);
        FileId::new(self.files.len() - 1)
    }

    fn luggage(&mut self, id: TaskId) -> &mut TaskFiles {
        self.luggage.resize_with(self.luggage.len().max(id.index() + 1), TaskFiles::default);
        &mut self.luggage[id.index()]
    }

    /// One that stays remote counts even with no size, as it can be lost.
    fn add_outputs(&mut self, id: TaskId, task: &Task) {
        for output in &task.outputs {
            let (is_downloaded, is_moved) =
                self.sweep.custody(task, output).map_or((true, true), |it| (it.download, it.transfer));
            let size = self.sweep.size(task, output).or((!is_downloaded).then_some(Bytes(0)));
            if let Some(size) = size.filter(|_| is_downloaded || is_moved) {
                let whole = output.under(&task.base);
                let file = self.add(DataFile { path: whole.path.clone(), size, is_downloaded });
                self.outputs.insert(whole, file);
                self.luggage(id).outputs.push(file);
            }
        }
    }

    fn add_inputs(&mut self, id: TaskId, task: &Task) {
        let mut files = Vec::new();
        for input in task.inputs.iter().filter(|file| self.sweep.custody(task, file).is_none_or(|file| file.transfer)) {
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
            self.luggage(id).inputs = files;
        }
    }

    fn add_given(&mut self, task: &Task, input: &FileRef) -> Option<FileId> {
        let size = self.sweep.size(task, input)?;
        let file = self.add(DataFile { path: input.under(&task.base).path, size, is_downloaded: false });
        let copies = self.sweep.custody(task, input).into_iter().flat_map(|custody| &custody.copies);
        for spot in copies.filter_map(|(disk, _)| self.disks.get(disk.as_str())).map(|&disk| Some(disk)).chain([None]) {
            self.storage.put(file, spot, Seconds::ZERO);
        }
        Some(file)
    }

    /// For an input that is not just one task's output.
    fn add_product(&mut self, id: TaskId, task: &Task, input: &FileRef) -> Vec<FileId> {
        let (whole, suppliers) = (input.under(&task.base), &self.sweep.flow.suppliers);
        let (mut parts, mut is_shared) = (Vec::new(), false);
        for gate in suppliers.awaited_by(id).iter().map(|&gate| suppliers.gate(gate)) {
            let made =
                gate.earlier.iter().filter_map(|maker| self.luggage.get(maker.index())).flat_map(|it| &it.outputs);
            let count = parts.len();
            parts.extend(made.filter(|file| {
                let path = &self.files[file.index()].path;
                let as_glob = FileRef { path: path.clone(), is_glob: true };
                whole.covers(path)
                    || FileRef::literal(path).covers(whole.root())
                    || self.outputs.contains_key(&as_glob) && as_glob.covers(&whole.path)
            }));
            is_shared |= gate.later.len() > 1 && parts.len() - count > MOST_SHARED_PARTS;
        }
        let size = match (parts.is_empty(), is_shared) {
            (true, _) => self.sweep.size(task, input),
            (_, true) => Some(parts.iter().map(|part: &FileId| self.files[part.index()].size).sum()),
            _ => return parts,
        };
        parts.iter().for_each(|part| self.files[part.index()].is_downloaded = true);
        Vec::from_iter(size.map(|size| self.add(DataFile { path: whole.path, size, is_downloaded: false })))
    }
}
