//! What the state folder keeps of a project from run to run: the hash of each file, and a copy of it. So a run reads and
//! copies only the files that have changed. All of it can be made again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gleaner_home::private_folder;
use gleaner_protocol::{EntryKind, FileStatus, FileVersion, hash_of};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::debug;

use crate::data::scratch::{entries_of, remove_folder};
use crate::sweeps::folders::mark_of;

const INDEX: &str = "index.json";
const COPIES: &str = "copies";
/// The copies of a project that has not been run for this long are removed.
const LONGEST_UNUSED: Duration = Duration::from_secs(14 * 24 * 3600);
/// So many bytes at a file's start tell its `Contents`.
const GLIMPSE: u64 = 512;

/// What a file's first bytes say of it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Contents {
    /// The file is empty, or was when it was first seen.
    Empty,
    PrivateKey,
    /// What gleaner has printed: a table of results, or a run's first lines.
    Printed,
    Other,
}

#[derive(Clone, Serialize, Deserialize)]
struct KnownFile {
    status: FileStatus,
    hash: String,
    contents: Contents,
}

pub(super) struct Archive<'a> {
    folder: PathBuf,
    /// What is known of each file, by its full path.
    index: BTreeMap<PathBuf, KnownFile>,
    /// The files that have been taken since the archive was opened.
    taken: BTreeSet<PathBuf>,
    /// The sweep's folder for copies of its inputs, if it wants any.
    snapshots: Option<&'a Path>,
}

/// A name for the project in `base`, which stays the same when the folder is moved.
pub(super) fn key_of(base: &Path) -> String {
    let identity = mark_of(base).map_or_else(|| base.display().to_string(), |mark| format!("{mark:?}"));
    blake3::hash(identity.as_bytes()).to_hex()[..16].into()
}

/// The project's folder in the state folder.
pub(super) fn folder_of(home: &Path, base: &Path) -> PathBuf {
    home.join("projects").join(key_of(base))
}

/// Removes the copies of all projects. Live sweeps have names of their own for those that they use.
pub(crate) fn remove_copies(home: &Path) {
    for project in entries_of(&home.join("projects")) {
        remove_folder(&project.join(COPIES));
    }
}

impl<'a> Archive<'a> {
    pub(super) fn open(home: &Path, base: &Path, snapshots: Option<&'a Path>) -> io::Result<Self> {
        let folder = folder_of(home, base);
        if snapshots.is_some() {
            private_folder(&folder.join(COPIES))?;
        }
        // Without an index, each file is read again.
        let index = fs::read(folder.join(INDEX)).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Ok(Self { folder, index: index.unwrap_or_default(), taken: BTreeSet::new(), snapshots })
    }

    /// The file's hash, kind and contents. The sweep gets a copy if it wants one. `found` is the file's, from a moment ago.
    pub(super) fn take(&mut self, file: &Path, found: Metadata) -> io::Result<(String, EntryKind, Contents)> {
        let status = FileStatus::of(&found);
        let version = FileVersion::of(&found);
        let known = self.index.remove(file);
        let was_empty = known.as_ref().is_some_and(|known| known.contents == Contents::Empty);
        let known = known.filter(|known| known.status == status);
        // A file that is being written may change again within one tick of the clock, and so unseen.
        let is_settled = known.is_some() || version.is_settled();
        let mut known = match known {
            Some(known) => known,
            None => KnownFile { status, hash: hash_of(file)?, contents: contents_of(file)? },
        };
        if was_empty && known.contents == Contents::Other {
            known.contents = Contents::Empty;
        }
        let is_steady = || fs::metadata(file).is_ok_and(|now| is_settled && FileVersion::of(&now) == version);
        if let Some(snapshots) = self.snapshots {
            let copies = self.folder.join(COPIES);
            if !is_steady() || !fs::metadata(copies.join(&known.hash)).is_ok_and(|copy| copy.len() == status.size) {
                let mut copy = NamedTempFile::new_in(&copies)?;
                known.status.size = io::copy(&mut File::open(file)?, copy.as_file_mut())?;
                if !is_steady() {
                    known.hash = hash_of(copy.path())?;
                }
                copy.persist(copies.join(&known.hash))?;
            }
            let [copy, own] = [&copies, snapshots].map(|folder| folder.join(&known.hash));
            if !own.exists() {
                fs::hard_link(&copy, &own).or_else(|_| fs::copy(&copy, &own).map(drop))?;
            }
        }
        let taken = (known.hash.clone(), known.status.kind(), known.contents);
        if !is_steady() {
            // No file has this status, so this one is read again next time.
            known.status = FileStatus::default();
        }
        self.index.insert(file.into(), known);
        self.taken.insert(file.into());
        Ok(taken)
    }

    /// Stores the index, and lets go of all but what was taken and the project's other `files`.
    pub(super) fn close(mut self, files: impl Iterator<Item = PathBuf>) -> io::Result<()> {
        self.taken.extend(files);
        self.index.retain(|path, _| self.taken.contains(path));
        if let Err(error) = self.store_index() {
            debug!(folder = %self.folder.display(), %error, "cannot store the hashes of a project's files");
        }
        // Only submissions make copies, and those take turns.
        if self.snapshots.is_none() {
            return Ok(());
        }
        let hashes = BTreeSet::from_iter(self.index.values().map(|known| Path::new(&known.hash).as_os_str()));
        for copy in entries_of(&self.folder.join(COPIES)) {
            if copy.file_name().is_some_and(|name| !hashes.contains(name)) {
                fs::remove_file(copy)?;
            }
        }
        for project in entries_of(self.folder.parent().unwrap_or(&self.folder)) {
            let last_run = fs::metadata(project.join(INDEX)).and_then(|index| index.modified());
            if last_run.is_ok_and(|time| time.elapsed().is_ok_and(|unused| unused > LONGEST_UNUSED)) {
                remove_folder(&project.join(COPIES));
            }
        }
        Ok(())
    }

    fn store_index(&self) -> io::Result<()> {
        private_folder(&self.folder)?;
        let new = NamedTempFile::new_in(&self.folder)?;
        fs::write(new.path(), serde_json::to_vec(&self.index)?)?;
        new.persist(self.folder.join(INDEX))?;
        Ok(())
    }
}

pub(super) fn contents_of(file: &Path) -> io::Result<Contents> {
    let mut start = Vec::new();
    File::open(file)?.take(GLIMPSE).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let first_line = start.lines().next().unwrap_or_default();
    let headings = Vec::from_iter(first_line.split([',', ' ', '\t']).filter(|word| !word.is_empty()));
    let has = |name: &str| headings.iter().any(|heading| heading.eq_ignore_ascii_case(name));
    let is_a_message = first_line.starts_with("Running ") || first_line.split(": ").any(|part| part == "warning");
    Ok(if start.is_empty() {
        Contents::Empty
    } else if first_line.starts_with("-----BEGIN ") && first_line.contains("PRIVATE KEY") {
        Contents::PrivateKey
    } else if has("task") && has("outcome") && has("elapsed") || is_a_message {
        Contents::Printed
    } else {
        Contents::Other
    })
}
