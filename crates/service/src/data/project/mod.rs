//! Projects: folders that tasks get whole, and whose files come back without being declared.
//!
//! | Step | File |
//! |---|---|
//! | Which of the folder's files belong to the project | `selection` |
//! | Which of those a sweep's tasks are given, and in what role | `snapshot` |
//! | Which of the files that tasks wrote are among them | `task_outputs` |
//! | Which earlier commands those tasks take the place of | `steps`, with `purposes` and `scripts` |
//! | What scripts and programs do with files, as far as their text shows | `mentions` |
//! | The hashes and copies that are kept from run to run | `archive` |
//! | Getting a snapshot to a host's disk | `sending` |
//! | Putting in place what tasks wrote, without losing a file of the user's | `originals` |
//! | Two tasks that write one file differently | `clashes` |
//!
//! Whether a project has changed for a result is decided in `provenance/project.rs`.

pub(crate) mod archive;
pub(crate) mod clashes;
pub(crate) mod mentions;
pub(crate) mod originals;
mod path_set;
mod purposes;
mod scripts;
mod selection;
pub(crate) mod sending;
mod snapshot;
pub(crate) mod steps;
mod task_outputs;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use gleaner_api::documents::count;
use gleaner_model::{Bytes, FileRef, TaskFolder, TaskId, code_ending};
use gleaner_protocol::{EntryKind, SnapshotFile, SnapshotListing};
use gleaner_spec::Problem;
use gleaner_store::Store;
pub(super) use snapshot::files_for_mirror;

use super::inputs::{InputEntries, InputEntry, InputKey, SweepInputs};
use crate::provenance::ProjectComparisons;
use crate::submit::version::LoadedSweep;

/// From this size on, the user is told how large the project is.
const WORTH_A_NOTE: Bytes = Bytes(100 << 20);
/// Listings of thousands of files are stored for each state of a project, so they have only the start of each hash.
const SHORT_HASH: usize = 20;
/// A project with up to this many folders has all of them watched.
const MOST_WATCHED: usize = 100;

/// What a change of one of a project's files means for results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Every task depends on the file. The other two roles are *incidental*: only a task that reads or names the file does.
    Essential,
    /// The file is another sweep's output, or data that commands name.
    Data,
    /// The file is one that people and gleaner keep beside their work, such as a log, a table of results or the sweep's XML.
    Paperwork,
}

impl Role {
    const ALL: [Self; 3] = [Self::Essential, Self::Data, Self::Paperwork];

    /// The key under which a sweep's inputs hold the files that have this role. No input can have its path. This is a
    /// stored format.
    fn key(self, base: &Arc<Path>) -> InputKey {
        let name = match self {
            Self::Essential => "\0project",
            Self::Data => "\0project data",
            Self::Paperwork => "\0project paperwork",
        };
        (base.clone(), FileRef::literal(name), Vec::new())
    }
}

/// A project as one version of a sweep has it. All paths are from its folder.
pub(crate) struct Project {
    files: BTreeMap<String, (Role, SnapshotFile)>,
    folders: BTreeSet<String>,
    /// Those of the files that hosts get only in chunks.
    divided: BTreeSet<String>,
    /// What the user is to be told of the files that were left out just now.
    omissions: Vec<String>,
    /// The listing for hosts as JSON, and its hash, which is the snapshot's name.
    listing: OnceLock<(Vec<u8>, String)>,
    comparisons: ProjectComparisons,
}

impl Project {
    /// The project in `base`, as it was when the sweep first asked for it.
    pub(crate) fn of(
        base: &Arc<Path>,
        loaded: &LoadedSweep,
        inputs: &SweepInputs,
        store: &Store,
    ) -> io::Result<Arc<Self>> {
        let take = || {
            let divided = loaded.sweep.files_only_divided_in(base);
            let stored = Role::ALL.map(|role| inputs.found.get(&role.key(base)));
            if let [Some(essential), Some(data), Some(paperwork)] = stored {
                return Ok(Self::new([essential, data, paperwork], divided, Vec::new()).into());
            }
            let taken = snapshot::take(base, loaded, inputs.snapshots().as_deref(), store)?;
            let entries = Role::ALL.map(|role| {
                let own = taken.entries.iter().filter(|(its_role, _)| *its_role == role);
                InputEntries::from_iter(own.map(|(_, entry)| entry.clone()))
            });
            for (role, entries) in Role::ALL.into_iter().zip(&entries) {
                inputs.found.insert(role.key(base), entries.clone());
            }
            io::Result::Ok(Self::new(entries, divided, taken.omissions).into())
        };
        // A failure is remembered too, or the folder would be gone through again for each task.
        let remembered = || io::Result::Ok(take().map_err(|error| (error.kind(), error.to_string())));
        let project = inputs.projects.get_or_try_insert(Role::Essential.key(base), remembered)?;
        project.map_err(|(kind, message)| io::Error::new(kind, message))
    }

    /// `entries` has those of each role.
    fn new(entries: [InputEntries; 3], divided: BTreeSet<String>, omissions: Vec<String>) -> Self {
        let mut files = BTreeMap::new();
        let mut folders = BTreeSet::new();
        for (role, entries) in Role::ALL.into_iter().zip(entries) {
            for InputEntry { path, kind, hash } in entries.iter().cloned() {
                if let EntryKind::File { size, executable, modified } = kind {
                    files.insert(path, (role, SnapshotFile { hash, size: size.0, executable, modified }));
                } else {
                    folders.insert(path);
                }
            }
        }
        Self {
            files,
            folders,
            divided,
            omissions,
            listing: OnceLock::new(),
            comparisons: ProjectComparisons::default(),
        }
    }

    /// Each file's path, role and short hash.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&String, Role, &str)> {
        self.files.iter().map(|(path, (role, file))| (path, *role, short_hash(&file.hash)))
    }

    /// The same for the files that an input would cover.
    pub(crate) fn files_of<'a>(&'a self, input: &'a FileRef) -> impl Iterator<Item = (&'a String, Role, &'a str)> {
        let start = input.fixed_start();
        let near = self.files.range(start.to_owned()..).take_while(move |(path, _)| path.starts_with(start));
        near.filter(|(path, _)| input.covers(path)).map(|(path, (role, file))| (path, *role, short_hash(&file.hash)))
    }

    pub(crate) fn file(&self, path: &str) -> Option<&SnapshotFile> {
        self.files.get(path).map(|(_, file)| file)
    }

    pub(crate) fn role_of(&self, path: &str) -> Option<Role> {
        self.files.get(path).map(|&(role, _)| role)
    }

    pub(crate) fn has_folder(&self, path: &str) -> bool {
        path.is_empty() || self.folders.contains(path)
    }

    /// The files of code that the project has.
    pub(crate) fn code(&self) -> impl Iterator<Item = &String> {
        self.files.keys().filter(|path| code_ending(path.as_ref()).is_some())
    }

    pub(crate) fn comparisons(&self) -> &ProjectComparisons {
        &self.comparisons
    }

    fn files_to_send(&self) -> impl Iterator<Item = (&String, &SnapshotFile)> {
        self.files.iter().filter(|(path, _)| !self.divided.contains(*path)).map(|(path, (_, file))| (path, file))
    }

    fn size(&self) -> Bytes {
        self.files_to_send().map(|(_, file)| Bytes(file.size)).sum()
    }

    /// The listing for hosts as JSON, and its hash.
    fn listing(&self) -> &(Vec<u8>, String) {
        self.listing.get_or_init(|| {
            let listing = SnapshotListing {
                files: self.files_to_send().map(|(path, file)| (path.clone(), file.clone())).collect(),
                folders: self.folders.clone(),
                watched: self.watched_folders(),
            };
            // Strings and numbers always serialize.
            let text = serde_json::to_vec(&listing).unwrap_or_default();
            let name = blake3::hash(&text).to_string();
            (text, name)
        })
    }

    /// The folders in which hosts note what tasks read. A watch costs each task some microseconds, so a large project
    /// has them only where there are incidental files or code.
    fn watched_folders(&self) -> BTreeSet<String> {
        let is_of_interest = |&(path, role, _): &(&String, Role, &str)| {
            self.folders.len() <= MOST_WATCHED || role != Role::Essential || code_ending(path.as_ref()).is_some()
        };
        let holders = self.files().filter(is_of_interest).flat_map(|(path, ..)| Path::new(path).ancestors().skip(1));
        holders.map(|folder| folder.display().to_string()).collect()
    }

    /// A sentence on the size of a large project, which may hold more than the user thinks.
    fn size_note(&self) -> Option<String> {
        let size = Some(self.size()).filter(|&size| size >= WORTH_A_NOTE)?;
        let (name, part) = largest_part(self.files_to_send().map(|(path, file)| (path, file.size)))?;
        let files = count(self.files.len(), "file");
        Some(format!(
            "The project is {size} in {files}, with {part} in `{name}`; a disk is sent only what it lacks, and \
             .gleanerignore leaves files out"
        ))
    }
}

pub(crate) fn short_hash(hash: &str) -> &str {
    hash.get(..SHORT_HASH).unwrap_or(hash)
}

/// The entry of the project's own folder that holds most of these files' bytes, and how many that is.
fn largest_part<'a>(sizes: impl Iterator<Item = (&'a String, u64)>) -> Option<(&'a str, Bytes)> {
    let mut parts = BTreeMap::<&str, u64>::new();
    for (path, size) in sizes {
        *parts.entry(path.split('/').next()?).or_default() += size;
    }
    parts.into_iter().max_by_key(|&(_, size)| size).map(|(name, size)| (name, Bytes(size)))
}

/// Takes a snapshot of each project that those tasks run in. Gives what the user is to be told of them.
pub(crate) fn take_projects(
    loaded: &LoadedSweep,
    tasks: impl Iterator<Item = TaskId>,
    inputs: &SweepInputs,
    store: &Store,
) -> Result<Vec<String>, Problem> {
    let sweep = &loaded.sweep;
    let mut left = sweep.folders_of_kind(TaskFolder::Project);
    let mut notes = Vec::new();
    for id in tasks.filter(|&id| sweep.folder_kind(id) == TaskFolder::Project) {
        let base = sweep.task(id).base;
        if left.remove(&base) {
            let project = Project::of(&base, loaded, inputs, store).map_err(|error| Problem::new(error.to_string()))?;
            notes.extend(project.size_note().into_iter().chain(project.omissions.clone()));
        }
        if left.is_empty() {
            break;
        }
    }
    Ok(notes)
}
