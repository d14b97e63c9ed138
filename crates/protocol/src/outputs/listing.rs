//! What a host finds where an attempt writes.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use gleaner_model::Bytes;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::EntryKind;

pub(super) const NANOSECONDS: i64 = 1_000_000_000;

/// Files and folders by their full paths. A link counts as what it points to.
pub type Listing = BTreeMap<String, FileStatus>;

/// The part of `stat` that tells whether a file has been written. Times are in nanoseconds since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileStatus {
    pub device: u64,
    pub inode: u64,
    pub mode: u32,
    pub links: u64,
    pub size: u64,
    pub modified: Option<i64>,
    pub changed: Option<i64>,
    /// If the path is a symbolic link, the time at which the link itself last changed.
    pub link_changed: Option<i64>,
}

/// A time as nanoseconds since the epoch, or `None` outside the years 1678 to 2262.
pub fn nanoseconds(seconds: i64, fraction: i64) -> Option<i64> {
    seconds.checked_mul(NANOSECONDS)?.checked_add(fraction)
}

impl FileStatus {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            mode: metadata.mode(),
            links: metadata.nlink(),
            size: metadata.len(),
            modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
            link_changed: None,
        }
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    pub fn is_folder(&self) -> bool {
        self.file_type() == FileType::Directory
    }

    /// Whether the group and others have no access at all.
    pub fn is_private(&self) -> bool {
        self.mode & 0o077 == 0
    }

    pub fn kind(&self) -> EntryKind {
        if self.is_folder() {
            return EntryKind::Folder;
        }
        EntryKind::File { size: Bytes(self.size), executable: self.mode & 0o100 != 0, modified: self.modified }
    }

    /// Whether the file has been written since it had the status `before`. `cp -p` can write a file and leave only its
    /// change time different. `chmod` and `ln` change that time too, and write nothing. Devices are not compared, as
    /// each host numbers a shared disk in its own way.
    pub fn is_written_since(&self, before: &Self) -> bool {
        let has_same_attributes = self.mode == before.mode && self.links == before.links;
        self.inode != before.inode
            || self.size != before.size
            || self.modified != before.modified
            || (self.changed != before.changed && has_same_attributes)
    }
}
