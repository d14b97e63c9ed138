//! A set of paths and globs that says quickly whether it covers a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::FileRef;

/// Files, folders and globs, of which there may be a million.
#[derive(Default)]
pub(super) struct PathSet {
    plain: BTreeSet<String>,
    /// The globs, by their text before the first wildcard.
    globs: BTreeMap<String, BTreeSet<FileRef>>,
}

impl PathSet {
    /// Whether the set has this very path.
    pub(super) fn has(&self, path: &str) -> bool {
        self.plain.contains(path)
    }

    pub(super) fn covers(&self, path: &str) -> bool {
        let starts = (0..=path.len()).filter(|_| !self.globs.is_empty()).filter_map(|length| path.get(..length));
        Path::new(path).ancestors().filter_map(Path::to_str).any(|holder| self.has(holder))
            || starts.filter_map(|start| self.globs.get(start)).flatten().any(|glob| glob.covers(path))
    }
}

impl Extend<FileRef> for PathSet {
    fn extend<T: IntoIterator<Item = FileRef>>(&mut self, files: T) {
        for file in files {
            if file.is_glob {
                self.globs.entry(file.fixed_start().into()).or_default().insert(file);
            } else {
                self.plain.insert(file.path);
            }
        }
    }
}

impl FromIterator<FileRef> for PathSet {
    fn from_iter<T: IntoIterator<Item = FileRef>>(files: T) -> Self {
        let mut set = Self::default();
        set.extend(files);
        set
    }
}
