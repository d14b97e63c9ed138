//! The files that tasks need moved.

use std::sync::Arc;

use super::{Bytes, DiskId, FileId, Seconds, Storage, TaskId};

/// Empty unless some file has a size, or stays where it was made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Freight {
    /// By id.
    pub(crate) files: Arc<[File]>,
    /// By task, up to the last that has any.
    pub(crate) luggage: Vec<Luggage>,
    /// An input that is nowhere and that no task here makes is the submitter's once its reader is ready.
    pub(crate) storage: Storage,
    /// No task is to run a second time in place of a transfer.
    pub(crate) bars_duplicates: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct File {
    /// Absolute. It may name a folder or a glob.
    pub(crate) path: String,
    pub(crate) size: Bytes,
    /// The task that makes it is not done until the submitter has it.
    pub(crate) is_downloaded: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Luggage {
    pub(crate) inputs: Vec<FileId>,
    pub(crate) outputs: Vec<FileId>,
}

/// One file over one disk's link. From disk to disk takes two, by way of the submitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Transfer {
    pub(crate) file: FileId,
    pub(crate) way: Way,
    pub(crate) disk: DiskId,
}

/// As the submitter sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Way {
    Fetch,
    Send,
}

impl Transfer {
    pub(crate) fn source(self) -> Option<DiskId> {
        (self.way == Way::Fetch).then_some(self.disk)
    }

    pub(crate) fn target(self) -> Option<DiskId> {
        (self.way == Way::Send).then_some(self.disk)
    }
}

impl Freight {
    pub(crate) fn file(&self, file: FileId) -> &File {
        &self.files[file.index()]
    }

    pub(crate) fn inputs(&self, task: TaskId) -> &[FileId] {
        self.luggage.get(task.index()).map_or(&[], |luggage| &luggage.inputs)
    }

    pub(crate) fn outputs(&self, task: TaskId) -> &[FileId] {
        self.luggage.get(task.index()).map_or(&[], |luggage| &luggage.outputs)
    }

    pub(crate) fn downloads(&self, task: TaskId) -> impl Iterator<Item = FileId> {
        self.outputs(task).iter().copied().filter(|&file| self.file(file).is_downloaded)
    }

    /// By file.
    pub(crate) fn makers(&self) -> Vec<Option<TaskId>> {
        let mut makers = vec![None; self.files.len()];
        for (task, luggage) in self.luggage.iter().enumerate() {
            luggage.outputs.iter().for_each(|file| makers[file.index()] = Some(TaskId::new(task)));
        }
        makers
    }

    /// If not, a plan need not think of files.
    pub(crate) fn takes_time(&self) -> bool {
        !self.files.is_empty() && self.storage.links.iter().any(|link| link.takes_time())
    }

    /// No link is busy for longer than this, as a file crosses each at most once.
    pub(crate) fn most_time(&self) -> Seconds {
        let all = self.files.iter().map(|file| file.size).sum();
        let links = self.storage.links.iter().filter(|_| !self.files.is_empty());
        links.map(|link| link.time_for(all) + link.latency * self.files.len() as f64).max().unwrap_or_default()
    }

    /// Only `tasks`, numbered anew.
    pub(super) fn subset(&self, tasks: &[TaskId]) -> Self {
        let luggage = tasks.iter().map_while(|task| self.luggage.get(task.index()).cloned()).collect();
        Self {
            files: self.files.clone(),
            luggage,
            storage: self.storage.clone(),
            bars_duplicates: self.bars_duplicates,
        }
    }
}
