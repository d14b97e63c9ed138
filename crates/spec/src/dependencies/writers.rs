//! An index of outputs, which finds the tasks that write a file, a folder or a glob without a look at each output.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_model::{FileRef, TaskId};

use crate::growth::shape::may_be_folder;

/// The tasks that write each output. Paths are absolute, as tasks from several files can share them.
#[derive(Default)]
pub(crate) struct Writers {
    /// The writer of each output that is no glob.
    literals: BTreeMap<String, TaskId>,
    /// The further writers of such an output, of which conditions are to leave only one.
    alternatives: BTreeMap<String, Vec<TaskId>>,
    /// The outputs that are globs, with their writers, by the text before the first wildcard.
    globs: BTreeMap<String, Vec<(FileRef, TaskId)>>,
}

impl Writers {
    pub(crate) fn insert(&mut self, output: FileRef, writer: TaskId) {
        if output.is_glob {
            self.globs.entry(output.fixed_start().into()).or_default().push((output, writer));
        } else if let Some(other) = self.literals.insert(output.path.clone(), writer).filter(|&it| it != writer) {
            self.alternatives.entry(output.path).or_default().push(other);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.literals.is_empty() && self.globs.is_empty()
    }

    /// Whether an output that is no glob has this very path.
    pub(super) fn has_literal(&self, path: &str) -> bool {
        self.literals.contains_key(path)
    }

    /// Whether an output that is no glob has this very path, or lies inside it.
    pub(super) fn has_output_at(&self, path: &str) -> bool {
        self.literals.contains_key(path) || with_prefix(&self.literals, &format!("{path}/")).next().is_some()
    }

    /// Whether a glob output could match something inside that folder, or something that this other glob matches.
    pub(super) fn has_glob_that_may_meet(&self, file: &FileRef) -> bool {
        if self.globs.is_empty() {
            return false;
        }
        let start = file.fixed_start();
        let shorter = (0..=start.len()).filter_map(|length| self.globs.get(start.get(..length)?));
        let longer = with_prefix(&self.globs, start).map(|(_, globs)| globs);
        let fixed_end = |glob: &FileRef| glob.path.rsplit(['*', '?', ']']).next().unwrap_or_default().to_owned();
        shorter.chain(longer).flatten().any(|(glob, _)| {
            if !file.is_glob {
                return glob.reaches_into(&file.path) && Path::new(&file.path).is_dir();
            }
            let [own, other] = [glob, file].map(fixed_end);
            let depth = |glob: &FileRef| glob.path.matches('/').count();
            depth(glob) == depth(file) && (own.ends_with(&other) || other.ends_with(&own))
        })
    }

    /// The tasks that write `file`, something inside it, or a folder that holds it.
    pub(crate) fn of(&self, file: &FileRef) -> Vec<TaskId> {
        let root = file.root();
        let with_others = |(path, writer): (&String, &TaskId)| {
            [*writer].into_iter().chain(self.alternatives.get(path).cloned().unwrap_or_default())
        };
        let holders = Path::new(root).ancestors().filter_map(|folder| self.literals.get_key_value(folder.to_str()?));
        let mut writers = Vec::from_iter(holders.flat_map(with_others));

        let prefix = if file.is_glob { file.fixed_start().to_owned() } else { format!("{root}/") };
        for (path, writer) in with_prefix(&self.literals, &prefix) {
            if file.covers(path) || may_be_folder(path) && file.reaches_into(path) {
                writers.extend(with_others((path, writer)));
            }
        }

        if !self.globs.is_empty() {
            let start = file.fixed_start();
            let shorter = (0..=start.len()).filter_map(|length| self.globs.get(start.get(..length)?));
            let longer = with_prefix(&self.globs, &prefix).map(|(_, globs)| globs);
            for (glob, writer) in shorter.chain(longer).flatten() {
                if glob == file || glob.covers(&file.path) || file.covers(&glob.path) {
                    writers.push(*writer);
                }
            }
        }
        writers
    }
}

fn with_prefix<'a, T>(paths: &'a BTreeMap<String, T>, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a T)> {
    paths.range(prefix.to_owned()..).take_while(move |(path, _)| path.starts_with(prefix))
}
