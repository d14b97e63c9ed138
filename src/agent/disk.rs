//! Full disks: noticing them, and telling a task that met one from a task that makes one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::files::remove;
use crate::domain::Bytes;
use crate::protocol::{Exit, Order};

/// A disk with fewer bytes left than the first is full until it has the second, or a quarter of its size.
const FULL: u64 = 1 << 20;
const ROOMY: u64 = 32 << 20;
/// A task fails once it has been there so often when the disk filled: having written much itself, or at all.
const MOST_FILLS: u32 = 3;
const MOST_MEETINGS: u32 = 20;

#[derive(Default)]
pub(super) struct Disks {
    /// A folder on the one that is full.
    pub(super) full: Option<PathBuf>,
    pub(super) is_being_checked: bool,
    /// Fills and meetings, by task.
    strikes: BTreeMap<u64, (u32, u32)>,
}

impl Disks {
    /// How an attempt ends that failed on a full disk, after writing so much.
    pub(super) fn blame(&mut self, order: &Order, folder: PathBuf, written: Bytes) -> Exit {
        let (fills, meetings) = self.strikes.entry(order.task_key()).or_default();
        (*fills, *meetings) = (*fills + u32::from(written.0 > FULL), *meetings + 1);
        let exit = if *fills >= MOST_FILLS || *meetings >= MOST_MEETINGS {
            let reason = format!("the disk filled each of the {meetings} times that it ran; it had written {written}");
            self.strikes.remove(&order.task_key());
            Exit::Refused(reason)
        } else {
            Exit::Evicted(complaint(&folder))
        };
        self.full = Some(folder);
        exit
    }
}

pub(super) fn complaint(folder: &Path) -> String {
    format!("the disk or the quota that holds {} is full", folder.display())
}

/// The folder, of those that the attempt writes in, whose disk is full.
pub(super) fn full_for(order: &Order) -> Option<PathBuf> {
    let folders = Path::new(&order.folder).parent().into_iter().chain(order.is_in_place().then(|| order.cwd.as_ref()));
    folders.map(PathBuf::from).find(|folder| is_full(folder) || refuses_a_file(folder))
}

/// Frees what a failed attempt took, as keeping it would keep the disk full. Gives how much that was.
pub(super) fn clear(order: &Order) -> Bytes {
    let size = |root: &String| -> u64 {
        let files = WalkDir::new(root).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        files.map(|file| file.len()).sum()
    };
    let in_place = order.search_roots().into_iter().filter(|_| order.is_in_place());
    let written = in_place.chain([order.folder.clone()]).map(|root| size(&root)).sum();
    let parts = fs::read_dir(&order.folder).into_iter().flatten().flatten();
    let large = parts.filter(|part| part.metadata().is_ok_and(|found| found.is_dir() || found.len() > FULL / 16));
    large.for_each(|part| drop(remove(&part.path())));
    Bytes(written)
}

pub(super) fn is_full(folder: &Path) -> bool {
    !has_left(folder, FULL)
}

pub(super) fn has_room(folder: &Path) -> bool {
    has_left(folder, ROOMY) && !refuses_a_file(folder)
}

/// True too if it cannot be told.
fn has_left(folder: &Path, bytes: u64) -> bool {
    folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok()).is_none_or(|disk| {
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        free >= bytes.min(all / 4) && (disk.f_files == 0 || disk.f_favail > 0)
    })
}

/// A quota shows only in this way, and over NFS only once the data is sent.
fn refuses_a_file(folder: &Path) -> bool {
    let write = |mut file: File| file.write_all(&[1; 4096]).and_then(|()| file.sync_data());
    let written = tempfile::tempfile_in(folder).and_then(write);
    written.is_err_and(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
