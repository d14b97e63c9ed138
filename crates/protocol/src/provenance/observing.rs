//! Looking at what a task depends on, on the machine where it runs: programs, files and variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gleaner_model::{ChangeDuringRun, FileRef, Observation, ProvenanceEntry, Subject};
use rustix::fs::Access;

use super::folders::{
    folder_change_during_run, holds_data, inspect_folder, listing, recent_walk, size_and_time, walk, watch_folder,
};
use super::hashing::{FileVersion, content_of};
use super::scripts::with_modules;

/// A larger file is known by its size and time, as reading it could take longer than the task.
pub(super) const LARGEST_FILE_HASHED: u64 = 16 << 20;
const LARGEST_PROGRAM_HASHED: u64 = 1 << 30;

/// Gives the value of a variable as the host's tasks have it.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// What an attempt's subjects were when it began, each with the versions of its files.
pub struct SubjectWatch(Vec<(ProvenanceEntry, Vec<FileVersion>)>);

impl SubjectWatch {
    pub fn begin(subjects: &[Subject], variables: Variables) -> Self {
        let look = |subject: &Subject| {
            let found = match subject {
                Subject::Resident(path) => recent_walk(expand(path, variables).as_ref()).map(|seen| (seen, Vec::new())),
                Subject::Folder(path) => watch_folder(expand(path, variables).as_ref()),
                _ => look_at(subject, variables),
            };
            let (seen, versions) = found.or_else(|| subject.counts_if_absent().then(Default::default))?;
            Some((ProvenanceEntry { subject: subject.clone(), seen }, versions))
        };
        Self(subjects.iter().filter_map(look).collect())
    }

    /// The parts of the attempt's provenance, now that it has ended.
    pub fn end(self, variables: Variables) -> Vec<ProvenanceEntry> {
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
            if let Subject::Folder(path) = &part.subject {
                part.seen.meanwhile = folder_change_during_run(expand(path, variables).as_ref(), &part.seen, &before);
            } else if (part.is_the_users_program() || !part.seen.modules.is_empty()) && differs() {
                part.seen.meanwhile = ChangeDuringRun::Rewritten;
            } else if now != before && differs() {
                let is_written =
                    now.is_empty() || before.iter().all(|file| now.contains(file)) || is_added_to(&part, &before, &now);
                part.seen.meanwhile = if is_written { ChangeDuringRun::Written } else { ChangeDuringRun::Rewritten };
            }
            parts.push(part);
        }
        parts
    }
}

/// Whether the one file that the part is about has grown at its end, as a log does, or is an SQLite database.
fn is_added_to(part: &ProvenanceEntry, before: &[FileVersion], now: &[FileVersion]) -> bool {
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

/// The subject's state now, or `None` if there is no such program or file.
pub fn observe(subject: &Subject, variables: Variables) -> Option<Observation> {
    look_at(subject, variables).map(|(seen, _)| seen)
}

/// Finds a program where a shell would, with `search` as its `PATH`.
pub fn find_program(name: &str, cwd: &Path, search: Option<OsString>) -> Option<PathBuf> {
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

/// As `observe`, and also gives the versions of the files that a task might write.
fn look_at(subject: &Subject, variables: Variables) -> Option<(Observation, Vec<FileVersion>)> {
    match subject {
        Subject::Variable(name) => {
            let value = variables(name).map(|value| Observation::of_secret(value.as_encoded_bytes()));
            Some((value.unwrap_or_default(), Vec::new()))
        }
        Subject::Program { name, search } => {
            let search = search.as_ref().map(|search| expand(search, variables).into()).or_else(|| variables("PATH"));
            let path = find_program(&expand(name, variables), Path::new("/"), search)?;
            let seen = file(&path, &fs::metadata(&path).ok()?, LARGEST_PROGRAM_HASHED);
            Some((with_modules(&path, seen), Vec::new()))
        }
        Subject::File(path) => {
            let path = PathBuf::from(expand(path, variables));
            let metadata = data_file(&path)?;
            let seen = file(&path, &metadata, LARGEST_FILE_HASHED);
            Some((with_modules(&path, seen), vec![FileVersion::of(&metadata)]))
        }
        Subject::Folder(path) => Some((inspect_folder(expand(path, variables).as_ref())?, Vec::new())),
        Subject::Matches(pattern) => {
            let value_of = |name: &str| glob::Pattern::escape(&variables(name).unwrap_or_default().to_string_lossy());
            let pattern = Subject::expand(pattern, str::to_owned, value_of);
            let paths = glob::glob_with(&pattern, FileRef::GLOBBING).ok().filter(|_| holds_data(pattern.as_ref()))?;
            listing(&pattern, paths.flatten())
        }
        Subject::Resident(path) => Some((walk(expand(path, variables).as_ref())?, Vec::new())),
        Subject::Input(_) | Subject::Location(_) | Subject::Setup | Subject::Environment | Subject::Column(_) => None,
        Subject::Project | Subject::ProjectIncidentals | Subject::ProjectReads => None,
    }
}

fn expand(text: &str, variables: Variables) -> String {
    Subject::expand(text, str::to_owned, |name| variables(name).unwrap_or_default().to_string_lossy().into_owned())
}

pub(super) fn file(path: &Path, metadata: &Metadata, largest_hashed: u64) -> Observation {
    let content = if metadata.len() <= largest_hashed { content_of(path, metadata).ok() } else { None };
    Observation {
        state: content.map_or_else(|| size_and_time(metadata), |content| content.hash.to_string()),
        path: Some(path.display().to_string()),
        meanwhile: ChangeDuringRun::Unchanged,
        reads_parameters: content.is_some_and(|content| content.reads_parameters),
        modules: BTreeMap::new(),
        is_nodes_own: false,
    }
}
