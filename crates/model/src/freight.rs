//! The files that tasks need moved.

use std::sync::Arc;

use super::{Bytes, DiskId, FileId, Seconds, Storage, TaskId};

/// Empty unless some file has a size, or stays where it was made.
#[derive(Clone, Debug, Default)]
pub struct FileGraph {
    /// By id.
    pub files: Arc<[DataFile]>,
    /// By task, up to the last that has any.
    pub task_files: Vec<TaskFiles>,
    /// An input that is nowhere and that no task here makes is the submitter's once its reader is ready.
    pub storage: Storage,
    /// No task is to run a second time in place of a transfer.
    pub bars_duplicates: bool,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    /// Absolute. It may name a folder or a glob.
    pub path: String,
    pub size: Bytes,
    /// The task that makes it is not done until the submitter has it.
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
    pub way: Direction,
    pub disk: DiskId,
}

/// As the submitter sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Fetch,
    Send,
}

impl Transfer {
    pub fn source(self) -> Option<DiskId> {
        (self.way == Direction::Fetch).then_some(self.disk)
    }

    pub fn target(self) -> Option<DiskId> {
        (self.way == Direction::Send).then_some(self.disk)
    }
}

impl FileGraph {
    pub fn file(&self, file: FileId) -> &DataFile {
        &self.files[file.index()]
    }

    pub fn inputs(&self, task: TaskId) -> &[FileId] {
        self.task_files.get(task.index()).map_or(&[], |luggage| &luggage.inputs)
    }

    pub fn outputs(&self, task: TaskId) -> &[FileId] {
        self.task_files.get(task.index()).map_or(&[], |luggage| &luggage.outputs)
    }

    pub fn downloads(&self, task: TaskId) -> impl Iterator<Item = FileId> {
        self.outputs(task).iter().copied().filter(|&file| self.file(file).is_downloaded)
    }

    /// By file.
    pub fn makers(&self) -> Vec<Option<TaskId>> {
        let mut makers = vec![None; self.files.len()];
        for (task, luggage) in self.task_files.iter().enumerate() {
            luggage.outputs.iter().for_each(|file| makers[file.index()] = Some(TaskId::new(task)));
        }
        makers
    }

    /// If not, a plan need not think of files.
    pub fn takes_time(&self) -> bool {
        !self.files.is_empty() && self.storage.links.iter().any(|link| link.takes_time())
    }

    /// No link is busy for longer than this, as a file crosses each at most once.
    pub fn most_time(&self) -> Seconds {
        let all = self.files.iter().map(|file| file.size).sum();
        let links = self.storage.links.iter().filter(|_| !self.files.is_empty());
        links.map(|link| link.time_for(all) + link.latency * self.files.len() as f64).max().unwrap_or_default()
    }

    /// Only `tasks`, numbered anew.
    pub(super) fn subset(&self, tasks: &[TaskId]) -> Self {
        let luggage = tasks.iter().map_while(|task| self.task_files.get(task.index()).cloned()).collect();
        Self {
            files: self.files.clone(),
            task_files: luggage,
            storage: self.storage.clone(),
            bars_duplicates: self.bars_duplicates,
        }
    }
}
