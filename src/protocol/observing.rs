//! Looking at what a task depends on, on the machine where it runs: programs, files and variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use rustix::fs::Access;
use walkdir::WalkDir;

use super::hashing::{FileVersion, content_of};
use crate::domain::{FileRef, Meanwhile, Observation, Part, Subject, is_cache};

/// A larger file is known by its size and time, as reading it could take longer than the task.
const LARGEST_FILE_HASHED: u64 = 16 << 20;
const LARGEST_PROGRAM_HASHED: u64 = 1 << 30;
/// What a look through a resident folder found serves attempts for this many times as long as the look took.
const REUSE_OF_A_WALK: u32 = 100;

static WALKS: Mutex<BTreeMap<PathBuf, (Instant, Observation)>> = Mutex::new(BTreeMap::new());

/// Gives the value of a variable as the host's tasks have it.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// What an attempt's subjects were when it began, each with the versions of its files.
pub(crate) struct Watch(Vec<(Part, Vec<FileVersion>)>);

impl Watch {
    pub(crate) fn begin(subjects: &[Subject], variables: Variables) -> Self {
        let look = |subject: &Subject| {
            let found = match subject {
                Subject::Resident(path) => recent_walk(expand(path, variables).into()).map(|seen| (seen, Vec::new())),
                _ => look_at(subject, variables),
            };
            let (seen, versions) = found.or_else(|| subject.counts_if_absent().then(Default::default))?;
            Some((Part { subject: subject.clone(), seen }, versions))
        };
        Self(subjects.iter().filter_map(look).collect())
    }

    /// The parts of the attempt's provenance, now that it has ended.
    pub(crate) fn end(self, variables: Variables) -> Vec<Part> {
        let mut parts = Vec::new();
        for (mut part, before) in self.0 {
            let now = match &part.subject {
                Subject::File(path) => {
                    Vec::from_iter(data_file(expand(path, variables).as_ref()).as_ref().map(FileVersion::of))
                }
                Subject::Matches(_) => look_at(&part.subject, variables).map(|(_, now)| now).unwrap_or_default(),
                _ => Vec::new(),
            };
            // A file whose mode was set, or that was written again with the same bytes, has not changed.
            let differs = || !observe(&part.subject, variables).unwrap_or_default().is_same_as(&part.seen);
            if part.is_the_users_program() && differs() {
                part.seen.meanwhile = Meanwhile::Rewritten;
            } else if now != before && differs() {
                let is_written =
                    now.is_empty() || before.iter().all(|file| now.contains(file)) || is_added_to(&part, &before, &now);
                part.seen.meanwhile = if is_written { Meanwhile::Written } else { Meanwhile::Rewritten };
            }
            parts.push(part);
        }
        parts
    }
}

/// Whether the one file that the part is about has grown at its end, as a log does, or is an SQLite database.
fn is_added_to(part: &Part, before: &[FileVersion], now: &[FileVersion]) -> bool {
    let (Subject::File(_), Some(path), [before], [now]) = (&part.subject, &part.seen.path, before, now) else {
        return false;
    };
    let Ok(file) = File::open(path) else { return false };
    let mut start = [0; 16];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    if part.is_source() || start[..length].starts_with(b"#!") {
        return false;
    }
    let has_its_old_start = || match blake3::Hash::from_hex(&part.seen.state) {
        Ok(hash) => {
            blake3::Hasher::new().update_reader((&file).take(before.size())).is_ok_and(|own| own.finalize() == hash)
        }
        Err(_) => true,
    };
    start == *b"SQLite format 3\0" || now.has_grown_from(*before) && has_its_old_start()
}

/// An empty file holds nothing to depend on, and is mostly a lock or a signal.
fn data_file(path: &Path) -> Option<Metadata> {
    fs::metadata(path).ok().filter(|found| found.is_file() && found.len() > 0 && holds_data(path))
}

/// `None` if there is no such program or file.
pub(crate) fn observe(subject: &Subject, variables: Variables) -> Option<Observation> {
    look_at(subject, variables).map(|(seen, _)| seen)
}

/// Looks where a shell would, with `search` as its `PATH`.
pub(crate) fn find_program(name: &str, cwd: &Path, search: Option<OsString>) -> Option<PathBuf> {
    if let Some(rest) = name.strip_prefix("~/") {
        return Some(std::env::home_dir()?.join(rest)).filter(|path| path.is_file());
    }
    if name.contains('/') {
        return Some(cwd.join(name)).filter(|path| path.is_file());
    }
    let search = search.unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut candidates = std::env::split_paths(&search).map(|folder| cwd.join(folder).join(name));
    candidates.find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}

/// With the versions of the files that a task might write.
fn look_at(subject: &Subject, variables: Variables) -> Option<(Observation, Vec<FileVersion>)> {
    match subject {
        Subject::Variable(name) => {
            let value = variables(name).map(|value| Observation::of_secret(value.as_encoded_bytes()));
            Some((value.unwrap_or_default(), Vec::new()))
        }
        Subject::Program { name, search } => {
            let search = search.as_ref().map(|search| expand(search, variables).into()).or_else(|| variables("PATH"));
            let path = find_program(&expand(name, variables), Path::new("/"), search)?;
            Some((file(&path, &fs::metadata(&path).ok()?, LARGEST_PROGRAM_HASHED), Vec::new()))
        }
        Subject::File(path) => {
            let path = PathBuf::from(expand(path, variables));
            let metadata = data_file(&path)?;
            Some((file(&path, &metadata, LARGEST_FILE_HASHED), vec![FileVersion::of(&metadata)]))
        }
        Subject::Matches(pattern) => {
            let value_of = |name: &str| glob::Pattern::escape(&variables(name).unwrap_or_default().to_string_lossy());
            let pattern = Subject::expand(pattern, str::to_owned, value_of);
            let paths = glob::glob_with(&pattern, FileRef::GLOBBING).ok().filter(|_| holds_data(pattern.as_ref()))?;
            listing(&pattern, paths.flatten())
        }
        Subject::Resident(path) => Some((walk(expand(path, variables).as_ref())?, Vec::new())),
        Subject::Input(_) | Subject::Location(_) | Subject::Setup | Subject::Column(_) => None,
    }
}

fn expand(text: &str, variables: Variables) -> String {
    Subject::expand(text, str::to_owned, |name| variables(name).unwrap_or_default().to_string_lossy().into_owned())
}

/// The kernel's own files change by themselves, and a relative path would depend on who looks.
fn holds_data(path: &Path) -> bool {
    let is_the_kernels = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
    path.is_absolute() && (!is_the_kernels || path.starts_with("/dev/shm"))
}

fn file(path: &Path, metadata: &Metadata, largest_hashed: u64) -> Observation {
    let content = if metadata.len() <= largest_hashed { content_of(path, metadata).ok() } else { None };
    Observation {
        state: content.map_or_else(|| size_and_time(metadata), |content| content.hash.to_string()),
        path: Some(path.display().to_string()),
        meanwhile: Meanwhile::Unchanged,
        reads_parameters: content.is_some_and(|content| content.reads_parameters),
    }
}

fn size_and_time(file: &Metadata) -> String {
    format!("{} bytes at {}.{:09}", file.len(), file.mtime(), file.mtime_nsec())
}

/// The names, sizes and times of those of the paths that are files. `None` if none is.
fn listing(name: &str, paths: impl Iterator<Item = PathBuf>) -> Option<(Observation, Vec<FileVersion>)> {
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

fn walk(root: &Path) -> Option<Observation> {
    let metadata = fs::metadata(root).ok()?;
    let name = root.display().to_string();
    if !metadata.is_dir() {
        return Some(Observation { path: Some(name), ..Observation::of(size_and_time(&metadata)) });
    }
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| !entry.path().strip_prefix(root).is_ok_and(is_cache));
    let found = listing(&name, entries.flatten().map(walkdir::DirEntry::into_path));
    Some(found.map_or_else(|| Observation { path: Some(name), ..Observation::of("empty") }, |(seen, _)| seen))
}

/// A data set of a million files cannot be looked through for each task. An old look errs on the safe side: the
/// result then counts as made from the older data.
fn recent_walk(root: PathBuf) -> Option<Observation> {
    if !root.is_dir() {
        return walk(&root);
    }
    let mut walks = WALKS.lock().unwrap_or_else(PoisonError::into_inner);
    let began = Instant::now();
    walks.retain(|_, (until, _)| *until > began);
    if let Some((_, seen)) = walks.get(&root) {
        return Some(seen.clone());
    }
    let seen = walk(&root)?;
    walks.insert(root, (Instant::now() + began.elapsed() * REUSE_OF_A_WALK, seen.clone()));
    Some(seen)
}
