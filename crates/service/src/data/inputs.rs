//! The submitter's side of inputs: finding, hashing and snapshotting them, once each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gleaner_model::{Bytes, FileRef, Task, TaskFolder, TaskId, normalize};
use gleaner_protocol::{EntryKind, FileVersion, content_of, hash_of};
use gleaner_spec::{Problem, Sweep};
use gleaner_store::Store;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::data::gather::GatheredInput;
use crate::data::outgrown::outgrown_in;
use crate::data::project::Project;
use crate::data::scratch::Scratch;
use crate::data::virtual_environments;
use crate::provenance::problem_of;
use crate::submit::version::LoadedSweep;

/// A file or folder among a task's inputs. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InputEntry {
    /// The path from the task's folder.
    pub(crate) path: String,
    pub(crate) kind: EntryKind,
    /// The hash of the file's contents, which is empty for a folder.
    pub(crate) hash: String,
}

/// What decides which files an input names: a folder, the input, and the task's own outputs inside it. A task with such
/// outputs looks before they exist, so what it finds is of no use to those that wait for them.
pub(crate) type InputKey = (Arc<Path>, FileRef, Vec<FileRef>);
/// The files and folders that an input names, sorted by path.
pub(crate) type InputEntries = Arc<[InputEntry]>;
/// What the inputs were when they were taken. This is a stored format.
pub(crate) type InputSnapshot = Vec<(InputKey, InputEntries)>;

/// Something for each search, which is worked out once.
pub(super) struct Memo<T>(Mutex<BTreeMap<InputKey, T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    pub(super) fn get(&self, key: &InputKey) -> Option<T> {
        self.lock().get(key).cloned()
    }

    pub(super) fn insert(&self, key: InputKey, value: T) {
        self.lock().insert(key, value);
    }

    /// Other threads wait while `make` runs, so that all tasks get the same value. An error is not remembered.
    pub(super) fn get_or_try_insert<E>(&self, key: InputKey, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut known = self.lock();
        if let Some(value) = known.get(&key) {
            return Ok(value.clone());
        }
        Ok(known.entry(key).or_insert(make()?).clone())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<InputKey, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A sweep's inputs, each as it was when it was first asked for.
pub(crate) struct SweepInputs {
    /// The sweep's folders, if a copy of each file is to be kept there.
    scratch: Option<Scratch>,
    /// The user's own files.
    pub(super) found: Memo<InputEntries>,
    /// For inputs that tasks write, those files together with the user's.
    pub(super) gathered: Memo<Arc<GatheredInput>>,
    /// The state of each input that has many files.
    pub(super) states: Memo<String>,
    /// Each project, whose files are also in `found`, or why it cannot be had.
    pub(super) projects: Memo<Result<Arc<Project>, (io::ErrorKind, String)>>,
}

pub(super) fn input_key(task: &Task, input: &FileRef) -> InputKey {
    let is_inside = |output: &&FileRef| {
        input.covers(&output.path) || output.is_glob && Path::new(output.root()).starts_with(input.root())
    };
    (task.base.clone(), input.clone(), task.outputs.iter().filter(is_inside).cloned().collect())
}

impl SweepInputs {
    /// Files as they are now, of which no copies are made.
    pub(crate) fn hashed() -> Self {
        Self::of(None, Vec::new())
    }

    /// Files as they were `taken`, and others as they are when they are asked for. Each is copied into the scratch
    /// folder.
    pub(crate) fn snapshotted(scratch: &Scratch, taken: InputSnapshot) -> Self {
        Self::of(Some(scratch.clone()), taken)
    }

    /// The user's files as this has found them so far, and the others as they are now. It makes no copies.
    pub(crate) fn as_hashed(&self) -> Self {
        Self::of(None, self.snapshot())
    }

    fn of(scratch: Option<Scratch>, taken: InputSnapshot) -> Self {
        let found = Memo(Mutex::new(taken.into_iter().collect()));
        Self { scratch, found, gathered: Memo::default(), states: Memo::default(), projects: Memo::default() }
    }

    pub(crate) fn snapshot(&self) -> InputSnapshot {
        self.found.lock().clone().into_iter().collect()
    }

    /// Where the copies are, if this makes any.
    pub(super) fn snapshots(&self) -> Option<PathBuf> {
        self.scratch.as_ref().map(Scratch::snapshots)
    }

    /// Where outputs that are not downloaded wait for their readers, if this makes copies for tasks.
    pub(crate) fn stash(&self) -> Option<PathBuf> {
        self.scratch.as_ref().map(Scratch::stash)
    }

    /// Copies those inputs of the tasks that no task makes, and gives all that it has.
    pub(crate) fn take_all(
        &self,
        loaded: &LoadedSweep,
        tasks: impl Iterator<Item = TaskId>,
        store: &Store,
    ) -> Result<InputSnapshot, Problem> {
        self.take_each(&loaded.sweep, tasks, |task, input| self.find_given(task, input, loaded, store))
    }

    /// The same with every file that is there, which will do for an estimate of their size.
    pub(super) fn take_unfiltered(
        &self,
        sweep: &Sweep,
        tasks: impl Iterator<Item = TaskId>,
    ) -> Result<InputSnapshot, Problem> {
        self.take_each(sweep, tasks, |task, input| self.find(task, input, |_| true))
    }

    fn take_each(
        &self,
        sweep: &Sweep,
        tasks: impl Iterator<Item = TaskId>,
        find: impl Fn(&Task, &FileRef) -> io::Result<InputEntries>,
    ) -> Result<InputSnapshot, Problem> {
        let mut previous = None;
        for id in tasks.filter(|&id| sweep.has_inputs(id)) {
            if previous.replace(id).is_some_and(|before| sweep.has_inputs_of(id, before)) {
                continue;
            }
            let task = sweep.task(id);
            for input in sendable(sweep, &task).filter(|input| !sweep.is_product(&task, input)) {
                find(&task, input).map_err(|error| problem_of(sweep, id, None, error.to_string()))?;
            }
        }
        Ok(self.snapshot())
    }

    /// The files of an input that none of the sweep's tasks declares. In a project, a folder or glob does not bring back what
    /// the snapshot is without because tasks wrote it: their own earlier work, or that of a command which they correct.
    pub(super) fn find_given(
        &self,
        task: &Task,
        input: &FileRef,
        loaded: &LoadedSweep,
        store: &Store,
    ) -> io::Result<InputEntries> {
        if task.folder != TaskFolder::Project {
            return self.entries_or(input_key(task, input), || {
                let outgrown = outgrown_in(loaded, &input.under(&task.base), store).map_err(io::Error::other)?;
                self.take_from(input, &task.base, |file| !outgrown.contains(file)).map(InputEntries::from)
            });
        }
        let project = Project::of(&task.base, loaded, self, store)?;
        self.entries_or(input_key(task, input), || {
            let start = normalize(&task.base.join(input.fixed_start()));
            let written = store.outputs().with_prefix(&start.to_string_lossy()).map_err(io::Error::other)?;
            let written = written.iter().filter(|file| file.is_undeclared() && !file.is_folder());
            let paths = written.filter_map(|file| Path::new(&file.stamp.path).strip_prefix(&task.base).ok()?.to_str());
            let withheld = paths.filter(|&path| path != input.path && project.file(path).is_none());
            let withheld = BTreeSet::from_iter(withheld.map(|path| task.base.join(path)));
            self.take_from(input, &task.base, |file| !withheld.contains(file)).map(InputEntries::from)
        })
    }

    /// What `input` named when it was first asked for, as far as `is_wanted` held of their full paths.
    pub(crate) fn find(
        &self,
        task: &Task,
        input: &FileRef,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<InputEntries> {
        self.found.get_or_try_insert(input_key(task, input), || {
            self.take_from(input, &task.base, is_wanted).map(InputEntries::from)
        })
    }

    /// The entries that are kept under the key. `take` gives them when they are first asked for.
    pub(crate) fn entries_or<E>(
        &self,
        key: InputKey,
        take: impl FnOnce() -> Result<InputEntries, E>,
    ) -> Result<InputEntries, E> {
        self.found.get_or_try_insert(key, take)
    }

    /// The same for the state of those entries.
    pub(crate) fn state_or<E>(&self, key: InputKey, work_out: impl FnOnce() -> Result<String, E>) -> Result<String, E> {
        self.states.get_or_try_insert(key, work_out)
    }

    /// As `take`, for a file that hosts are given with this text in place of its own.
    pub(crate) fn take_text(&self, path: &str, text: &str) -> io::Result<InputEntry> {
        let hash = blake3::hash(text.as_bytes()).to_string();
        if let Some(snapshots) = self.snapshots() {
            let mut copy = tempfile::NamedTempFile::new_in(&snapshots)?;
            io::Write::write_all(&mut copy, text.as_bytes())?;
            copy.persist(snapshots.join(&hash))?;
        }
        let kind = EntryKind::File { size: Bytes(text.len() as u64), executable: false, modified: None };
        Ok(InputEntry { path: path.into(), kind, hash })
    }

    /// What `input` names from `base` just now, sorted by path.
    pub(crate) fn take_from(
        &self,
        input: &FileRef,
        base: &Path,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<Vec<InputEntry>> {
        let mut files = files_of(input, base).map_err(|error| unreadable(&input.path, error))?;
        files.sort();
        let mut items = Vec::new();
        for (path, file) in files.into_iter().filter(|(_, file)| is_wanted(file)) {
            items.extend(self.take(&path, &file).map_err(|error| unreadable(&path, error))?);
        }
        Ok(items)
    }

    /// Forgets what tasks have written, for when some task's outputs have been made again.
    pub(crate) fn forget_products(&self) {
        self.gathered.lock().clear();
        self.states.lock().clear();
    }

    /// Hashes the `file`, and copies it if copies are kept. A task knows it by `path`. Gives `None` for a socket or the
    /// like.
    pub(crate) fn take(&self, path: &str, file: &Path) -> io::Result<Option<InputEntry>> {
        let metadata = fs::metadata(file)?;
        if !metadata.is_file() {
            return Ok(metadata.is_dir().then(|| InputEntry {
                path: path.into(),
                kind: EntryKind::Folder,
                hash: String::new(),
            }));
        }
        let mut hash = content_of(file, &metadata)?.hash.to_string();
        if let Some(snapshots) = self.snapshots() {
            let mut copy = tempfile::NamedTempFile::new_in(&snapshots)?;
            io::copy(&mut File::open(file)?, copy.as_file_mut())?;
            let version = FileVersion::of(&metadata);
            // The original can change while it is read.
            if !version.is_settled() || version != FileVersion::of(&fs::metadata(file)?) {
                hash = hash_of(copy.path())?;
            }
            copy.persist(snapshots.join(&hash))?;
        }
        Ok(Some(InputEntry { path: path.into(), kind: EntryKind::of_file(&metadata), hash }))
    }
}

/// Names the input in the error, whose kind stays: a copy may have failed for a full disk.
pub(super) fn unreadable(path: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read the input `{path}`: {error}"))
}

/// The task's inputs that go from here to a host which has no copy of them.
pub(crate) fn sendable<'a>(sweep: &'a Sweep, task: &'a Task) -> impl Iterator<Item = &'a FileRef> {
    task.inputs.iter().filter(|input| {
        task.folder != TaskFolder::InPlace
            && sweep.placement(task, input).is_none_or(|file| file.transfer)
            && virtual_environments::holding(sweep, task, &input.path).is_none()
    })
}

/// The items that are not the task's outputs. A task may write into a folder that it reads, but
/// its own earlier result is no input.
pub(crate) fn not_outputs<'a>(items: &'a [InputEntry], task: &'a Task) -> impl Iterator<Item = &'a InputEntry> {
    items.iter().filter(|item| !task.outputs.iter().any(|output| output.covers(&item.path)))
}

/// Where `path`, which is absolute, is mirrored under `stash`.
pub(crate) fn stashed_path(stash: &Path, path: &Path) -> PathBuf {
    stash.join(path.strip_prefix("/").unwrap_or(path))
}

/// Everything that exists of `file`, each by its path from `base` and by its full path.
pub(crate) fn files_of(file: &FileRef, base: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let root = PathBuf::from(FileRef::literal(file.root()).under(base).path);
    if !root.exists() {
        return Ok(Vec::new());
    }
    let name = |path: &Path| {
        let inside = path.strip_prefix(&root).unwrap_or(path);
        Some(Path::new(file.root()).join(inside).to_str()?.trim_end_matches('/').to_owned())
    };
    // Below a glob's depth, only what it has matched is worth entering.
    let depth = if file.path.contains("**") {
        usize::MAX
    } else {
        file.path[file.root().len()..].trim_matches('/').split('/').count()
    };
    let is_worth_entering =
        |entry: &walkdir::DirEntry| entry.depth() < depth || name(entry.path()).is_none_or(|path| file.covers(&path));
    let mut files = Vec::new();
    for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_worth_entering) {
        let full = match entry {
            Ok(entry) => entry.into_path(),
            Err(error) if error.path().and_then(name).is_some_and(|path| !file.covers(&path)) => continue,
            // Editors leave links to nowhere as locks.
            Err(error) if error.path().is_some_and(|path| path.is_symlink() && !path.exists()) => continue,
            Err(error) => {
                let cause = error.io_error().map_or_else(|| "its links form a loop".into(), io::Error::to_string);
                return Err(io::Error::other(format!("{}: {cause}", error.path().unwrap_or(&root).display())));
            }
        };
        let path =
            name(&full).ok_or_else(|| io::Error::other(format!("the name of {} is not UTF-8", full.display())))?;
        if file.covers(&path) {
            files.push((path, full));
        }
    }
    Ok(files)
}
