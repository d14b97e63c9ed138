//! Looking through the folders that a task depends on, and remembering looks that are too slow to repeat for each attempt.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use gleaner_model::{ChangeDuringRun, FileRef, Observation, is_cache, is_of_the_system};
use walkdir::WalkDir;

use super::hashing::FileVersion;

/// What a look through a folder found serves attempts for this many times as long as the look took.
const REUSE_OF_A_WALK: u32 = 100;
/// A folder with more entries is not looked through before and after each attempt.
const LARGEST_FOLDER_WATCHED: usize = 1000;
const STICKY: u32 = 0o1000;

static WALKS: RecentLooks<Observation> = RecentLooks::new();
/// What became of each large folder under a recent attempt. Attempts that end soon after are taken to be alike.
static CHANGES: RecentLooks<ChangeDuringRun> = RecentLooks::new();

/// What was found in each folder, with the time until which it serves.
struct RecentLooks<T>(Mutex<BTreeMap<PathBuf, (Instant, T)>>);

impl<T: Clone> RecentLooks<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get_or(&self, root: &Path, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let mut looks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let began = Instant::now();
        looks.retain(|_, (until, _)| *until > began);
        if let Some((_, found)) = looks.get(root) {
            return Some(found.clone());
        }
        let found = look()?;
        looks.insert(root.into(), (Instant::now() + began.elapsed() * REUSE_OF_A_WALK, found.clone()));
        Some(found)
    }

    fn forget(&self, root: &Path) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(root);
    }
}

/// A data set of a million files cannot be looked through for each task. An old look errs on the safe side: the
/// result then counts as made from the older data.
pub(super) fn recent_walk(root: &Path) -> Option<Observation> {
    if root.is_dir() { WALKS.get_or(root, || walk(root)) } else { walk(root) }
}

/// A folder that an argument names, as it is now. Tasks that run again because of this must not be given an older look.
pub(super) fn inspect_folder(root: &Path) -> Option<Observation> {
    data_folder(root)?;
    WALKS.forget(root);
    CHANGES.forget(root);
    walk(root)
}

/// A folder that an argument names, with its own version, followed by those of its files unless it is a large one.
pub(super) fn watch_folder(root: &Path) -> Option<(Observation, Vec<FileVersion>)> {
    let own = FileVersion::of(&data_folder(root)?);
    let (seen, files) = small_listing(root).or_else(|| Some((recent_walk(root)?, Vec::new())))?;
    Some((seen, [vec![own], files].concat()))
}

/// How a folder changed while an attempt ran. Files that were added or have grown count as the tasks' own writing.
/// `seen` and `before` are from `watch_folder`.
pub(super) fn folder_change_during_run(root: &Path, seen: &Observation, before: &[FileVersion]) -> ChangeDuringRun {
    let Some(folder) = data_folder(root) else { return ChangeDuringRun::Written };
    let Some((seen_now, now)) = small_listing(root) else {
        if before.first() != Some(&FileVersion::of(&folder)) {
            return ChangeDuringRun::Written;
        }
        let look =
            || Some(if walk(root)?.is_same_as(seen) { ChangeDuringRun::Unchanged } else { ChangeDuringRun::Rewritten });
        return CHANGES.get_or(root, look).unwrap_or_default();
    };
    let remains = |old: &FileVersion| now.iter().any(|file| file == old || file.has_grown_from(*old));
    if seen_now.is_same_as(seen) {
        ChangeDuringRun::Unchanged
    } else if before.iter().skip(1).all(remains) {
        ChangeDuringRun::Written
    } else {
        ChangeDuringRun::Rewritten
    }
}

/// The folder's metadata, if it counts as data. One that everybody writes, such as `/tmp`, changes by itself.
fn data_folder(path: &Path) -> Option<Metadata> {
    let is_data = |found: &Metadata| found.is_dir() && found.mode() & STICKY == 0 && !is_of_the_system(path);
    fs::metadata(path).ok().filter(|found| is_data(found) && holds_data(path))
}

/// The folder's state and its files' versions, or `None` if the folder is a large one.
fn small_listing(root: &Path) -> Option<(Observation, Vec<FileVersion>)> {
    let paths = Vec::from_iter(entries(root).take(LARGEST_FOLDER_WATCHED + 1));
    (paths.len() <= LARGEST_FOLDER_WATCHED).then(|| folder_listing(root, paths.into_iter()))
}

/// The kernel's own files change by themselves, and a relative path would depend on who looks.
pub(super) fn holds_data(path: &Path) -> bool {
    let is_the_kernels = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
    path.is_absolute() && (!is_the_kernels || path.starts_with("/dev/shm"))
}

pub(super) fn size_and_time(file: &Metadata) -> String {
    format!("{} bytes at {}.{:09}", file.len(), file.mtime(), file.mtime_nsec())
}

/// The names, sizes and times of those of the paths that are files. `None` if none is.
pub(super) fn listing(name: &str, paths: impl Iterator<Item = PathBuf>) -> Option<(Observation, Vec<FileVersion>)> {
    let mut hasher = blake3::Hasher::new();
    let mut versions = Vec::new();
    // Names count from here on, so that the state outlasts a move of the folder.
    let pattern = FileRef { path: name.into(), is_glob: true };
    for path in paths {
        if let Some(file) = fs::metadata(&path).ok().filter(Metadata::is_file) {
            let inside = path.strip_prefix(pattern.root()).unwrap_or(&path);
            hasher.update(format!("{}\0{}\0", inside.display(), size_and_time(&file)).as_bytes());
            versions.push(FileVersion::of(&file));
        }
    }
    let seen = Observation { path: Some(name.into()), ..Observation::of(hasher.finalize().to_string()) };
    (!versions.is_empty()).then_some((seen, versions))
}

pub(super) fn walk(root: &Path) -> Option<Observation> {
    let metadata = fs::metadata(root).ok()?;
    let name = root.display().to_string();
    if !metadata.is_dir() {
        return Some(Observation { path: Some(name), ..Observation::of(size_and_time(&metadata)) });
    }
    Some(folder_listing(root, entries(root)).0)
}

fn entries(root: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(root).follow_links(true).into_iter();
    let entries = entries.filter_entry(move |entry| !entry.path().strip_prefix(root).is_ok_and(is_cache));
    entries.flatten().map(walkdir::DirEntry::into_path)
}

fn folder_listing(root: &Path, entries: impl Iterator<Item = PathBuf>) -> (Observation, Vec<FileVersion>) {
    let name = root.display().to_string();
    let mut paths = Vec::from_iter(entries);
    paths.sort();
    listing(&name, paths.into_iter())
        .unwrap_or_else(|| (Observation { path: Some(name), ..Observation::of("empty") }, Vec::new()))
}
