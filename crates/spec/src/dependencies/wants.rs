//! What a growing sweep's tasks ask for by name, as tasks that are not known yet may come to give it.

use std::collections::BTreeMap;

use gleaner_model::{FileRef, TaskId};

use crate::Position;

#[derive(Default)]
pub(crate) struct Wants {
    /// The tasks that read each file, folder or glob, by its absolute path.
    pub(crate) files: BTreeMap<FileRef, Vec<TaskId>>,
    /// The names in `after`.
    pub(crate) names: BTreeMap<String, WantedName>,
    pub(crate) lacks: Vec<Lack>,
}

#[derive(Default)]
pub(crate) struct WantedName {
    pub(crate) tasks: Vec<TaskId>,
    /// Whether a known task has it as its id.
    pub(crate) is_an_id: bool,
}

/// Something that a task names, and that no known task gives.
pub(crate) struct Lack {
    pub(crate) task: TaskId,
    pub(crate) missing: Missing,
    pub(crate) position: Position,
}

pub(crate) enum Missing {
    /// An input that does not exist, by its absolute path and as the task names it.
    File(FileRef, FileRef),
    /// One that exists, but may be what an earlier run has left.
    Writer(FileRef, FileRef),
    /// A name in `after`.
    Name(String),
}

impl Wants {
    pub(super) fn add_files(&mut self, files: impl IntoIterator<Item = FileRef>, task: TaskId) {
        for file in files {
            self.files.entry(file).or_default().push(task);
        }
    }

    pub(super) fn add_name(&mut self, name: &str, is_an_id: bool, task: TaskId) {
        let wanted = self.names.entry(name.into()).or_default();
        wanted.tasks.push(task);
        wanted.is_an_id = is_an_id;
    }
}
