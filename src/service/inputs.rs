//! The submitter's side of inputs: finding, hashing and snapshotting them, once each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::scratch::Scratch;
use crate::domain::{FileRef, Task, TaskId};
use crate::protocol::{Kind, hash_of};
use crate::spec::{Problem, Sweep};
use crate::store::{Digest, Store};

/// A file or folder among a task's inputs. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Item {
    /// Relative to the task's folder.
    pub(super) path: String,
    pub(super) kind: Kind,
    /// Empty for a folder.
    pub(super) hash: String,
}

/// A folder, an input, and the task's own outputs inside that input. A task with such outputs looks
/// before they exist, so what it finds is of no use to those that wait for them.
type Search = (Arc<Path>, FileRef, Vec<FileRef>);
type Found = Arc<[Item]>;
/// What the inputs were when they were taken.
pub(super) type Snapshot = Vec<(Search, Found)>;

pub(super) struct Inputs {
    /// Where to keep a copy of each file, if one is wanted.
    snapshots: Option<PathBuf>,
    held: Option<PathBuf>,
    found: Mutex<BTreeMap<Search, Found>>,
}

impl Inputs {
    pub(super) fn hashed() -> Self {
        Self { snapshots: None, held: None, found: Mutex::default() }
    }

    pub(super) fn snapshotted(scratch: &Scratch, taken: Snapshot) -> Self {
        Self {
            snapshots: Some(scratch.snapshots()),
            held: Some(scratch.held()),
            found: Mutex::new(taken.into_iter().collect()),
        }
    }

    /// Copies those inputs of the tasks that no task makes, and gives all that it has.
    pub(super) fn take_all(&self, sweep: &Sweep, tasks: impl Iterator<Item = TaskId>) -> Result<Snapshot, Problem> {
        for id in tasks.filter(|&id| sweep.has_inputs(id)) {
            let task = sweep.task(id);
            let is_ready = |input: &&_| {
                !sweep.is_product(&task, input) && sweep.custody(&task, input).is_none_or(|file| file.transfer)
            };
            for input in task.inputs.iter().filter(is_ready) {
                self.find(&task, input).map_err(|reason| sweep.place(id).problem(reason))?;
            }
        }
        Ok(self.found.lock().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect())
    }

    /// What `input` named when it was first asked for.
    pub(super) fn find(&self, task: &Task, input: &FileRef) -> Result<Found, String> {
        let mut known = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        let is_inside = |output: &&FileRef| {
            input.covers(&output.path) || output.is_glob && Path::new(output.root()).starts_with(input.root())
        };
        let key = (task.base.clone(), input.clone(), task.outputs.iter().filter(is_inside).cloned().collect());
        if let Some(found) = known.get(&key) {
            return Ok(found.clone());
        }
        let held = self.held.iter().map(|held| held_path(held, &task.base));
        let mut items = BTreeMap::new();
        for base in [task.base.to_path_buf()].into_iter().chain(held) {
            for (path, file) in
                files_of(input, &base).map_err(|error| format!("cannot read the input `{}`: {error}", input.path))?
            {
                let item =
                    self.take(&path, &file).map_err(|error| format!("cannot read the input `{path}`: {error}"))?;
                items.extend(item.map(|item| (path, item)));
            }
        }
        Ok(known.entry(key).or_insert(items.into_values().collect()).clone())
    }

    /// The file has been made again, so it has to be looked for again.
    pub(super) fn forget(&self, path: &Path) {
        let is_apart = |(base, input, _): &Search| {
            let input = input.under(base);
            !input.covers(&path.to_string_lossy()) && !Path::new(input.root()).starts_with(path)
        };
        self.found.lock().unwrap_or_else(PoisonError::into_inner).retain(|search, _| is_apart(search));
    }

    /// `None` for a socket or the like.
    fn take(&self, path: &str, file: &Path) -> io::Result<Option<Item>> {
        let metadata = fs::metadata(file)?;
        if !metadata.is_file() {
            return Ok(metadata.is_dir().then(|| Item { path: path.into(), kind: Kind::Folder, hash: String::new() }));
        }
        let hash = match &self.snapshots {
            None => hash_of(file)?,
            Some(snapshots) => {
                // The copy is what gets hashed, as the original can change meanwhile.
                let mut copy = tempfile::NamedTempFile::new_in(snapshots)?;
                io::copy(&mut File::open(file)?, copy.as_file_mut())?;
                let hash = hash_of(copy.path())?;
                copy.persist(snapshots.join(&hash))?;
                hash
            }
        };
        let kind = Kind::of_file(&metadata);
        Ok(Some(Item { path: path.into(), kind, hash }))
    }

    /// A hash of the names and contents of the task's inputs. Those that tasks left on hosts count as they were last made.
    pub(super) fn digest(&self, sweep: &Sweep, task: &Task, store: &Store) -> Result<Digest, String> {
        let mut hasher = blake3::Hasher::new();
        for input in task.inputs.iter().filter(|input| sweep.custody(task, input).is_none_or(|file| file.transfer)) {
            let found = self.find(task, input)?;
            let is_kept_here =
                |item: &&Item| sweep.custody(task, &FileRef::literal(&item.path)).is_none_or(|file| file.download);
            for item in not_outputs(&found, task).filter(|item| item.kind != Kind::Folder).filter(is_kept_here) {
                hasher.update(item.path.as_bytes()).update(b"\0").update(item.hash.as_bytes());
            }
            if sweep.keeps_files_remote() && sweep.is_product(task, input) {
                let (whole, root) = (input.under(&task.base), FileRef::literal(input.root()).under(&task.base).path);
                let is_read = |path: &str| {
                    (whole.covers(path) || whole.reaches_into(path) || Path::new(&root).starts_with(path))
                        && !task.outputs.iter().any(|output| output.under(&task.base).covers(path))
                };
                for (path, hash) in store.fingerprints_at(&root).map_err(|error| error.to_string())? {
                    is_read(&path).then(|| hasher.update(path.as_bytes()).update(b"\0").update(&hash));
                }
            }
        }
        Ok(hasher.finalize().into())
    }
}

/// A task may write into a folder that it reads, but its own earlier result is no input.
pub(super) fn not_outputs<'a>(items: &'a [Item], task: &'a Task) -> impl Iterator<Item = &'a Item> {
    items.iter().filter(|item| !task.outputs.iter().any(|output| output.covers(&item.path)))
}

/// Where `path`, which is absolute, is mirrored under `held`.
pub(super) fn held_path(held: &Path, path: &Path) -> PathBuf {
    held.join(path.strip_prefix("/").unwrap_or(path))
}

/// Everything that exists of `file`, each by its path from `base` and by its full path.
pub(super) fn files_of(file: &FileRef, base: &Path) -> io::Result<Vec<(String, PathBuf)>> {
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
