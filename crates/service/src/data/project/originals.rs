//! The files that tasks were given in a project and have replaced. They are kept in the state folder for good: for the
//! user, who has no other copy, and for the same tasks to begin with if they run again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use gleaner_home::private_folder;
use gleaner_protocol::{hash_of, move_atomically};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{archive, short_hash};

/// The folder in which a project's originals are, each at its path in the project. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Originals(PathBuf);

/// What a task that ran in a project was given at the paths that it then wrote. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Overwritten {
    pub(crate) originals: Originals,
    /// By the path from the project's folder.
    pub(crate) given: BTreeMap<String, GivenFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GivenFile {
    pub(crate) short_hash: String,
    pub(crate) was_read: bool,
}

impl Originals {
    pub(crate) fn of(home: &Path, base: &Path) -> Self {
        Self(archive::folder_of(home, base).join("replaced"))
    }

    pub(crate) fn path_of(&self, path: &str) -> PathBuf {
        self.0.join(path)
    }

    /// Makes a copy of `file` the original of `path`.
    fn keep(&self, path: &str, file: &Path) -> io::Result<()> {
        let original = self.path_of(path);
        let folder = original.parent().unwrap_or(&self.0);
        private_folder(folder)?;
        let copy = NamedTempFile::new_in(folder)?;
        fs::copy(file, copy.path())?;
        copy.as_file().set_modified(fs::metadata(file)?.modified()?)?;
        // The file itself is about to go.
        copy.as_file().sync_all()?;
        self.retire(path)?;
        copy.persist(&original)?;
        File::open(folder)?.sync_all()
    }

    /// Gives the original of `path`, if there is one, a numbered name. Tasks then no longer get it.
    fn retire(&self, path: &str) -> io::Result<()> {
        if !self.path_of(path).is_file() {
            return Ok(());
        }
        let mut names = (1..).map(|number| self.path_of(&format!("{path}.~{number}~")));
        names.find(|name| !name.exists()).map_or(Ok(()), |name| fs::rename(self.path_of(path), name))
    }

    /// Puts the original of `path` back in the project, if there is one, as no task writes that file any more.
    pub(crate) fn restore(&self, path: &str, base: &Path) -> io::Result<()> {
        if self.path_of(path).is_file() {
            move_atomically(&self.path_of(path), &base.join(path))?;
        }
        self.retire(path)
    }
}

impl Overwritten {
    /// Whether `file` is just what the task was given at `path`, and so has not been edited since.
    pub(crate) fn is_as_given(&self, path: &str, file: &Path) -> bool {
        let has_hash = |given: &GivenFile| hash_of(file).is_ok_and(|hash| short_hash(&hash) == given.short_hash);
        self.given.get(path).is_some_and(has_hash)
    }

    /// Comes before the task's file takes the place of `target`. The file that the task was given there is kept, unless it
    /// `is_an_output` of some task and was not read. Says whether a file was kept just now.
    pub(crate) fn make_way(&self, path: &str, target: &Path, is_an_output: bool) -> io::Result<bool> {
        if self.is_as_given(path, &self.originals.path_of(path)) {
            return Ok(false);
        }
        let is_wanted = !is_an_output || self.given.get(path).is_some_and(|given| given.was_read);
        if is_wanted && self.is_as_given(path, target) {
            return self.originals.keep(path, target).map(|()| true);
        }
        self.originals.retire(path).map(|()| false)
    }
}
