//! A snapshot of a project as a host keeps it.
//!
//! A snapshot is a folder that is named by the hash of its [`SnapshotListing`]. It lies beside the project's other
//! snapshots, with which it shares unchanged files by hard links, and is never written once it is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::is_cache;
use serde::{Deserialize, Serialize};

/// A folder with one of these in it is a virtual environment or one of conda's, which works only where it was made.
const MARKS_OF_AN_ENVIRONMENT: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
const REPOSITORIES: [&str; 4] = [".git", ".hg", ".svn", ".jj"];

/// What a snapshot holds, by paths from the project's folder.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SnapshotListing {
    pub files: BTreeMap<String, SnapshotFile>,
    pub folders: BTreeSet<String>,
    /// The folders in which the host is to note what a task reads. The project's own is the empty path.
    pub watched: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotFile {
    pub hash: String,
    pub size: u64,
    pub executable: bool,
    /// The modification time, in nanoseconds since the epoch.
    pub modified: Option<i64>,
}

/// The paths for putting a snapshot together on a host's disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assembly {
    pub snapshot: String,
    /// Where the listing and the files that the disk lacks arrive, each under its hash.
    pub arrivals: String,
    /// A second name for the snapshot's listing, in the sweep's folder. It keeps the snapshot from being evicted.
    pub pin: String,
}

/// What a task was seen to read in a snapshot's watched folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SnapshotReads {
    pub files: BTreeSet<String>,
    /// The folders that it listed.
    pub folders: BTreeSet<String>,
}

/// Whether this file or folder is one that tools keep for themselves. It is neither sent with a project nor brought
/// back.
pub fn belongs_to_tools(path: &Path, is_folder: bool) -> bool {
    let Some(name) = path.file_name() else { return false };
    let text = name.to_string_lossy();
    is_cache(name.as_ref())
        || REPOSITORIES.contains(&&*text)
        || text.starts_with(".gleaner-")
        || is_folder && MARKS_OF_AN_ENVIRONMENT.iter().any(|mark| path.join(mark).exists())
}
