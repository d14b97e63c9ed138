//! The files that tasks read and write, as a scheduler sees them: their sizes, and the transfers that they need.

use std::sync::Arc;

use super::{Bytes, DiskId, FileId, Seconds, Storage, TaskId};

/// Which task reads and writes which file. The graph is empty unless some file has a size, or stays where it was made.
#[derive(Clone, Debug, Default)]
pub struct FileGraph {
    /// The files, indexed by `FileId`.
    pub files: Arc<[DataFile]>,
    /// Each task's files, indexed by `TaskId`, up to the last task that has any.
    pub task_files: Vec<TaskFiles>,
    /// Where each file is. An input that is nowhere and that no task here makes is the submitter's once its reader is
    /// ready.
    pub storage: Storage,
    /// Whether it is forbidden to run a task a second time in place of a transfer.
    pub bars_duplicates: bool,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    /// The absolute path, which may name a folder or a glob.
    pub path: String,
    pub size: Bytes,
    /// Whether the submitter must have the file before the task that makes it is done.
    pub is_downloaded: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskFiles {
    pub inputs: Vec<FileId>,
    pub outputs: Vec<FileId>,
}

/// One file over one disk's link. From disk to disk takes two, by way of the submitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfer {
    pub file: FileId,
    pub direction: Direction,
    pub disk: DiskId,
}

/// The direction of a transfer, as the submitter sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Fetch,
    Send,
}

impl Transfer {
    pub fn source(self) -> Option<DiskId> {
        (self.direction == Direction::Fetch).then_some(self.disk)
    }

    pub fn target(self) -> Option<DiskId> {
        (self.direction == Direction::Send).then_some(self.disk)
    }
}

impl FileGraph {
    pub fn file(&self, file: FileId) -> &DataFile {
        &self.files[file.index()]
    }

    pub fn inputs(&self, task: TaskId) -> &[FileId] {
        self.task_files.get(task.index()).map_or(&[], |files| &files.inputs)
    }

    pub fn outputs(&self, task: TaskId) -> &[FileId] {
        self.task_files.get(task.index()).map_or(&[], |files| &files.outputs)
    }

    pub fn downloads(&self, task: TaskId) -> impl Iterator<Item = FileId> {
        self.outputs(task).iter().copied().filter(|&file| self.file(file).is_downloaded)
    }

    /// The task that writes each file, indexed by `FileId`.
    pub fn producers(&self) -> Vec<Option<TaskId>> {
        let mut producers = vec![None; self.files.len()];
        for (task, files) in self.task_files.iter().enumerate() {
            for file in &files.outputs {
                producers[file.index()] = Some(TaskId::new(task));
            }
        }
        producers
    }

    /// Whether any transfer can take time. If none can, a plan need not think of files.
    pub fn takes_time(&self) -> bool {
        !self.files.is_empty() && self.storage.links.iter().any(|link| link.takes_time())
    }

    /// The longest that any link can be busy, as a file crosses each link at most once.
    pub fn most_time(&self) -> Seconds {
        let all = self.files.iter().map(|file| file.size).sum();
        let links = self.storage.links.iter().filter(|_| !self.files.is_empty());
        links.map(|link| link.time_for(all) + link.latency * self.files.len() as f64).max().unwrap_or_default()
    }

    /// The same files for tasks with other ids. A task that gets no id is left out.
    pub(super) fn with_ids(&self, id_of: impl Fn(TaskId) -> Option<TaskId>) -> Self {
        let mut task_files = Vec::new();
        for (old, files) in self.task_files.iter().enumerate().filter(|(_, files)| **files != TaskFiles::default()) {
            if let Some(task) = id_of(TaskId::new(old)) {
                task_files.resize_with(task_files.len().max(task.index() + 1), TaskFiles::default);
                task_files[task.index()] = files.clone();
            }
        }
        Self {
            files: self.files.clone(),
            task_files,
            storage: self.storage.clone(),
            bars_duplicates: self.bars_duplicates,
        }
    }
}
