//! Putting fetched outputs in place, so that each appears whole or not at all, and replaces all of its earlier result.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use gleaner_model::{FileRef, Moment, SweepId, Task, normalize};
use gleaner_protocol::{OutputEntry, hash_of, move_atomically};
use gleaner_store::{Digest, FileStamp, OutputFile, PublishStage, Store, StoreError, SweepRecord};
use gleaner_transport::RequestError;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::data::flush::flush;
use crate::data::project::clashes::Clashes;
use crate::data::project::originals::Overwritten;
use crate::provenance::{is_in_place, may_replace};
use crate::submit::identity::Identities;

/// Held from looking for a path's other writers until the store lists the new one, so that two results cannot both find
/// it free.
static CLAIMING_PATHS: Mutex<()> = Mutex::new(());
/// Every task of a project may make one folder, or write one file alike. It is on record for only so many of them, as each
/// result is compared with all of its paths' records.
const MOST_SHARERS: usize = 16;

/// A result's outputs on their way into place. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PendingOutputs {
    pub(crate) task: Digest,
    /// The task's folder.
    pub(crate) base: PathBuf,
    /// What the task declares, by absolute path.
    pub(crate) outputs: Vec<FileRef>,
    /// Where the outputs have been fetched to.
    pub(crate) folder: PathBuf,
    /// Each declared file or folder, or match of a glob: its name in that folder, and where it belongs.
    pub(crate) pieces: Vec<(String, PathBuf)>,
    /// Every file and folder of the result, with those that stay on its host.
    pub(crate) files: Vec<OutputFile>,
    /// Present if the task ran in a project. What it wrote there without declaring it is then among the pieces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) overwritten: Option<Overwritten>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PublishError {
    #[error("{0} is in the way, and gleaner did not write it as it is; move it away, or add --force")]
    Foreign(PathBuf),
    #[error(
        "its output {0} is also the output of another task, in this sweep or in one that ran beside it; give each task a name of its own, with its parameters in it"
    )]
    Overlap(String),
    #[error("the folder {0} is gone; move it back, or run the same command in its new place")]
    FolderGone(PathBuf),
    #[error("cannot write {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// This is the other task's record of the file.
    #[error("another task has written {} too, and differently", .0.stamp.path)]
    Clash(Box<OutputFile>),
}

impl PublishError {
    pub(crate) fn is_disk_full(&self) -> bool {
        match self {
            Self::Io(_, error) => matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded),
            Self::Store(error) => error.is_disk_full(),
            Self::Foreign(_) | Self::Overlap(_) | Self::Clash(_) | Self::FolderGone(_) => false,
        }
    }
}

impl From<PublishError> for RequestError {
    fn from(error: PublishError) -> Self {
        if error.is_disk_full() { Self::DiskFull(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}

fn unwritable(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> PublishError {
    move |error| PublishError::Io(path.as_ref().into(), error)
}

impl PendingOutputs {
    pub(crate) fn new(identity: Digest, task: &Task, folder: PathBuf) -> Self {
        let outputs = task.outputs.iter().map(|output| output.under(&task.base)).collect();
        Self {
            task: identity,
            base: task.base.to_path_buf(),
            outputs,
            folder,
            pieces: Vec::new(),
            files: Vec::new(),
            overwritten: None,
        }
    }

    /// Lists and hashes what has been fetched for the pieces.
    pub(crate) fn list_files(&mut self) -> io::Result<()> {
        for (name, target) in &self.pieces {
            let fetched = self.folder.join(name);
            for entry in WalkDir::new(&fetched) {
                let entry = entry?;
                let inside = entry.path().strip_prefix(&fetched).unwrap_or(Path::new(""));
                let path = PathBuf::from_iter(target.components().chain(inside.components()));
                self.files.push(self.record(&path, entry.path(), target)?);
            }
        }
        Ok(())
    }

    /// Lists and hashes what a task that ran in place has written for the output at `target`.
    pub(crate) fn list_in_place(&mut self, entries: &[OutputEntry], target: &Path) -> io::Result<()> {
        for path in entries.iter().map(|entry| normalize(&self.base.join(&entry.path))) {
            self.files.push(self.record(&path, &path, target)?);
        }
        Ok(())
    }

    /// The record for the file that belongs at `path` and is now at `found`. It is part of the piece at `target`.
    fn record(&self, path: &Path, found: &Path, target: &Path) -> io::Result<OutputFile> {
        let metadata = fs::metadata(found)?;
        let output = self.outputs.iter().find(|output| output.covers(&target.to_string_lossy()));
        Ok(OutputFile {
            stamp: FileStamp::new(path.display().to_string(), &metadata),
            task: self.task,
            content: metadata.is_file().then(|| hash_of(found)).transpose()?,
            changed: None,
            output: output.map(|output| output.path.clone()),
            stage: PublishStage::Published,
        })
    }

    /// The file's path in the task's project, if the task wrote it there without declaring it.
    fn in_project<'a>(&self, file: &'a OutputFile) -> Option<(&Overwritten, &'a str)> {
        let overwritten = self.overwritten.as_ref().filter(|_| file.is_undeclared())?;
        Some((overwritten, Path::new(&file.stamp.path).strip_prefix(&self.base).ok()?.to_str()?))
    }

    fn local_files(&self) -> impl Iterator<Item = &OutputFile> {
        self.files.iter().filter(|file| file.stamp.is_local())
    }

    /// Where the file that belongs at `path` has been fetched to.
    pub(crate) fn fetched(&self, path: &str) -> Option<PathBuf> {
        // In a project, a folder's piece comes before those of its files.
        self.pieces.iter().rev().find_map(|(name, target)| {
            let inside = Path::new(path).strip_prefix(target).ok()?;
            Some(PathBuf::from_iter(self.folder.join(name).components().chain(inside.components())))
        })
    }
}

/// A result that is in place.
pub(crate) struct Published {
    /// All of its files, as they are now.
    pub(crate) files: Vec<OutputFile>,
    /// The files of its project that it has replaced by different ones, each with where it is kept.
    pub(crate) originals: Vec<(String, PathBuf)>,
}

/// What has to go before a result is put in place.
#[derive(Default)]
struct Removals {
    paths: BTreeSet<PathBuf>,
    /// Those of the paths that are left of replaced results. Their records go too.
    forgotten: Vec<String>,
    /// As in `Published`.
    originals: Vec<(String, PathBuf)>,
}

/// Puts one sweep's outputs in place.
#[derive(Clone)]
pub(crate) struct Publisher {
    pub(crate) sweep: SweepId,
    /// The tasks of this sweep and of the others that are at work. Their outputs must not be replaced.
    live: Vec<Arc<Identities>>,
    /// A result with a higher id came while this sweep was at work.
    results_as_of: i64,
    /// When the sweep was last given --force.
    forced: Option<Moment>,
    /// The sweep's tasks that fail for a file which another task has written too.
    clashes: Arc<Clashes>,
    pub(crate) store: Arc<Store>,
}

impl Publisher {
    pub(crate) fn new(record: &SweepRecord, live: Vec<Arc<Identities>>, store: Arc<Store>) -> Self {
        let forced = record.settings.forced;
        Self { sweep: record.id, live, results_as_of: record.results_as_of, forced, clashes: Arc::default(), store }
    }

    pub(crate) fn with_clashes(self, clashes: Arc<Clashes>) -> Self {
        Self { clashes, ..self }
    }

    /// Puts a result's outputs in place. Nothing is put in place unless everything may be. If this fails half way, it can
    /// be called again.
    pub(crate) fn publish(&self, pending: &PendingOutputs) -> Result<Published, PublishError> {
        let claiming = CLAIMING_PATHS.lock().unwrap_or_else(PoisonError::into_inner);
        let Removals { paths, forgotten, originals } = self.claim(pending)?;
        // In a project, a task that clashes with this one copies this one's file, and so must find it in its place.
        let claiming = pending.overwritten.is_some().then_some(claiming);
        // What is inside a folder goes before it.
        for path in paths.iter().rev() {
            // A folder stays if the user keeps something in it.
            if fs::remove_dir(path).is_err() && fs::symlink_metadata(path).is_ok_and(|found| !found.is_dir()) {
                fs::remove_file(path).map_err(unwritable(path))?;
            }
        }
        if let Some(Overwritten { originals, .. }) = &pending.overwritten {
            for path in forgotten.iter().filter_map(|path| Path::new(path).strip_prefix(&pending.base).ok()?.to_str()) {
                originals.restore(path, &pending.base).map_err(unwritable(pending.base.join(path)))?;
            }
        }
        if !forgotten.is_empty() {
            self.store.outputs().forget(&Vec::from_iter(forgotten.iter().map(String::as_str)))?;
        }
        for (name, target) in &pending.pieces {
            let fetched = pending.folder.join(name);
            if fetched.exists() {
                place(&fetched, target).map_err(unwritable(target))?;
            }
        }
        drop(claiming);
        flush(pending.local_files().map(|file| Path::new(&file.stamp.path)), &pending.base)
            .map_err(unwritable(&pending.base))?;
        // Some file systems round times, so what counts from now on is what is there.
        let mut files = Vec::new();
        for file in &pending.files {
            if pending.in_project(file).is_none() || self.sharers_of(file)? < MOST_SHARERS {
                files.push(file.clone());
            }
        }
        for file in files.iter_mut().filter(|file| file.stamp.is_local()) {
            let found = fs::metadata(&file.stamp.path).map_err(unwritable(&file.stamp.path))?;
            *file = file.restamped(&found);
        }
        Ok(Published { files, originals })
    }

    /// Checks that the result may take all of its paths, and tells the store that it will. No file is touched yet. Hold
    /// `CLAIMING_PATHS`.
    fn claim(&self, pending: &PendingOutputs) -> Result<Removals, PublishError> {
        let mut replaced = self.earlier_writers(pending)?;
        let mut removals = Removals::default();
        for file in pending.local_files().filter(|file| !self.may_replace_in_project(file, pending)) {
            self.find_obstacles(file, &mut removals.paths)?;
        }
        for path in &removals.paths {
            replaced.extend(self.store.outputs().at_path(&path.to_string_lossy())?.iter().map(|old| old.task));
        }
        // What is left of the results that this one replaces would pass for part of it.
        let new = BTreeSet::from_iter(pending.local_files().map(|file| &file.stamp.path));
        let is_covered = |path: &String| pending.outputs.iter().any(|output| output.covers(path));
        for task in replaced.iter().chain([&pending.task]) {
            for old in self.store.outputs().of_task(task)?.into_iter().map(|old| old.stamp.path) {
                if !new.contains(&old) && is_covered(&old) {
                    self.check_replaceable(old.as_ref(), None)?;
                    removals.paths.insert(PathBuf::from(&old));
                    removals.forgotten.push(old);
                }
            }
        }
        if pending.overwritten.is_some() {
            self.make_way_in_project(pending, &mut removals)?;
        }
        // A parked result is current already, and is published again after a crash.
        if self.store.outputs().is_parked(&pending.task)? {
            replaced.remove(&pending.task);
        } else {
            replaced.insert(pending.task);
        }
        self.store.outputs().will_write(&Vec::from_iter(pending.local_files().cloned()), &replaced)?;
        Ok(removals)
    }

    /// Whether the task has written the file in its project, and what is in its place is just what the task was given, or
    /// has been there since --force.
    fn may_replace_in_project(&self, file: &OutputFile, pending: &PendingOutputs) -> bool {
        let target = Path::new(&file.stamp.path);
        let Some((overwritten, path)) = pending.in_project(file).filter(|_| !file.is_folder()) else { return false };
        let Some(found) = fs::metadata(target).ok().filter(fs::Metadata::is_file) else { return false };
        let changed = Moment(found.ctime() as f64 + found.ctime_nsec() as f64 * 1e-9);
        self.forced.is_some_and(|forced| changed <= forced) || overwritten.is_as_given(path, target)
    }

    /// Keeps the files of the project that the result replaces, and adds to `removals` those that the task wrote last time
    /// and has not written now.
    fn make_way_in_project(&self, pending: &PendingOutputs, removals: &mut Removals) -> Result<(), PublishError> {
        let outputs = self.store.outputs();
        for file in pending.local_files().filter(|file| !file.is_folder()) {
            let Some((overwritten, path)) = pending.in_project(file) else { continue };
            let target = Path::new(&file.stamp.path);
            let is_an_output =
                overwritten.given.contains_key(path) && outputs.at_path(&file.stamp.path)?.iter().any(is_in_place);
            let original = overwritten.originals.path_of(path);
            let is_kept = overwritten.make_way(path, target, is_an_output).map_err(unwritable(&original))?;
            if is_kept && hash_of(&original).ok() != file.content {
                removals.originals.push((path.into(), original));
            }
        }
        let new = BTreeSet::from_iter(pending.local_files().map(|file| &file.stamp.path));
        for old in outputs.of_task(&pending.task)? {
            if !old.is_undeclared()
                || new.contains(&old.stamp.path)
                || old.stage == PublishStage::Kept
                || !is_in_place(&old)
            {
                continue;
            }
            let mut is_shared = false;
            for other in outputs.at_path(&old.stamp.path)?.iter().filter(|other| other.task != pending.task) {
                is_shared |=
                    other.stage == PublishStage::Arriving || self.store.results().current(&other.task)?.is_some();
            }
            if !is_shared {
                removals.paths.insert(PathBuf::from(&old.stamp.path));
                removals.forgotten.push(old.stamp.path);
            }
        }
        Ok(())
    }

    /// How many other tasks that are at work have published the same file.
    fn sharers_of(&self, file: &OutputFile) -> Result<usize, StoreError> {
        let is_sharer = |other: &&OutputFile| {
            other.task != file.task
                && other.content == file.content
                && other.stage == PublishStage::Published
                && self.live.iter().any(|sweep| sweep.contains(&other.task))
        };
        Ok(self.store.outputs().at_path(&file.stamp.path)?.iter().filter(is_sharer).count())
    }

    /// Whether the task that has this record is at work beside this sweep, or was.
    fn is_concurrent(&self, writer: &Digest) -> Result<bool, StoreError> {
        let result = self.store.results().current(writer)?;
        let is_newer = result.is_some_and(|it| it.id > self.results_as_of && it.sweep != Some(self.sweep));
        Ok(is_newer || self.live.iter().any(|sweep| sweep.contains(writer)))
    }

    /// The other tasks that wrote something else where this one has written in its project. Their results are replaced,
    /// unless they belong beside this one.
    fn earlier_writers_in_project(&self, pending: &PendingOutputs) -> Result<BTreeSet<Digest>, PublishError> {
        let mut writers = BTreeSet::new();
        for file in pending.local_files().filter(|file| pending.in_project(file).is_some()) {
            let others = self.store.outputs().at_path(&file.stamp.path)?;
            for old in others.into_iter().filter(|old| old.task != pending.task && old.content != file.content) {
                // A task that is to run again no longer stands by what it wrote before.
                let stands = || {
                    Ok::<_, StoreError>(
                        self.clashes.has(&old.task) || self.store.results().current(&old.task)?.is_some(),
                    )
                };
                if self.is_concurrent(&old.task)?
                    && (old.stage == PublishStage::Arriving || stands()? && is_in_place(&old))
                {
                    return Err(PublishError::Clash(old.into()));
                }
                writers.insert(old.task);
            }
        }
        Ok(writers)
    }

    /// The other tasks whose results this one replaces: they wrote one of its paths, or the same glob or folder.
    fn earlier_writers(&self, pending: &PendingOutputs) -> Result<BTreeSet<Digest>, PublishError> {
        let mut writers = BTreeMap::new();
        for file in pending.local_files().filter(|file| pending.in_project(file).is_none()) {
            writers.extend(
                self.store.outputs().at_path(&file.stamp.path)?.into_iter().map(|old| (old.task, old.stamp.path)),
            );
        }
        for output in &pending.outputs {
            // An output that now stays on its host may have been downloaded before.
            if pending.files.iter().any(|file| !file.stamp.is_local() && file.output.as_ref() == Some(&output.path)) {
                writers.extend(
                    self.store.outputs().at_path(&output.path)?.into_iter().map(|old| (old.task, old.stamp.path)),
                );
            }
            for writer in self.store.outputs().writers_of(&output.path)? {
                writers.entry(writer).or_insert_with(|| output.path.clone());
            }
        }
        writers.remove(&pending.task);
        for (writer, path) in &writers {
            // Only globs can meet without a submission seeing it.
            if self.is_concurrent(writer)? {
                return Err(PublishError::Overlap(path.clone()));
            }
        }
        Ok(writers.into_keys().chain(self.earlier_writers_in_project(pending)?).collect())
    }

    /// Adds what has to go before the file or folder can take its place: a folder where a file is to be, or the
    /// reverse.
    fn find_obstacles(&self, file: &OutputFile, obstacles: &mut BTreeSet<PathBuf>) -> Result<(), PublishError> {
        let target = Path::new(&file.stamp.path);
        let Some(nearest) = target.ancestors().find(|path| fs::symlink_metadata(path).is_ok()) else { return Ok(()) };
        match (nearest.is_dir(), nearest == target && !file.is_folder()) {
            // A folder is where one is needed.
            (true, false) => {}
            // A file replaces a file.
            (false, true) => self.check_replaceable(target, file.content.as_ref())?,
            _ if nearest.is_dir() && nearest.is_symlink() => return Err(PublishError::Foreign(nearest.into())),
            _ => {
                for entry in WalkDir::new(nearest).follow_root_links(false) {
                    let path = entry.map_err(|error| unwritable(nearest)(error.into()))?.into_path();
                    self.check_replaceable(&path, None)?;
                    obstacles.insert(path);
                }
            }
        }
        Ok(())
    }

    /// Refuses if what is at `path` is the user's. `hash` is that of the file which is to take its place.
    fn check_replaceable(&self, path: &Path, hash: Option<&String>) -> Result<(), PublishError> {
        let is_replaceable = match fs::metadata(path) {
            Ok(found) if found.is_dir() => true,
            // A task that ran in place on this machine has written the very file.
            Ok(found) => {
                may_replace(path, &found, self.sweep, &self.store)?
                    || found.is_file() && hash.is_some_and(|hash| hash_of(path).is_ok_and(|own| own == *hash))
            }
            Err(_) => self.forced.is_some() || !path.is_symlink(),
        };
        if is_replaceable { Ok(()) } else { Err(PublishError::Foreign(path.into())) }
    }
}

/// Moves a file or folder by one rename, unless a folder is there already, which is then filled file by file.
pub(crate) fn place(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() && to.is_dir() {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            place(&entry.path(), &to.join(entry.file_name()))?;
        }
        return Ok(());
    }
    // An empty folder in the way holds nothing to lose. Anything else stays, and the rename says if it matters.
    fs::remove_dir(to).ok();
    move_atomically(from, to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_stays_one_with_its_message() {
        let failure = |code| RequestError::from(PublishError::Io("out".into(), io::Error::from_raw_os_error(code)));
        for code in [libc::ENOSPC, libc::EDQUOT] {
            assert!(
                matches!(failure(code), RequestError::DiskFull(message) if message.starts_with("cannot write out: "))
            );
        }
        assert!(matches!(failure(libc::EACCES), RequestError::Failed(_)));
    }
}
