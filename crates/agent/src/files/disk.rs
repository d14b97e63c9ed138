//! Full disks: noticing them, and telling a task that met one from a task that makes one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use gleaner_model::Bytes;
use gleaner_protocol::{Baseline, Exit, Order, RemoteErrorKind};
use rustix::fs::StatVfsMountFlags;
use walkdir::WalkDir;

use super::{close, remove_or_warn};

/// A disk with fewer bytes left than the first is full until it has the second, or a quarter of its size.
const FULL: u64 = 1 << 20;
const ROOMY: u64 = 32 << 20;
/// A task fails once it has been there so often when the disk filled: having written much itself, or at all.
const MOST_FILLS: u32 = 3;
const MOST_MEETINGS: u32 = 20;
/// A running task's disks are looked at before they can have filled at this many bytes a second, within the two times.
const FASTEST_WRITING: f64 = 2e9;
const SOONEST_LOOK: Duration = Duration::from_millis(1);
const LATEST_LOOK: Duration = Duration::from_secs(5);
/// The first look comes after this long, so that the shortest tasks cost only the one at their end.
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// The pause between looks at a disk that is full, for a task that has not written to it since.
const LOOK_WHILE_FULL: Duration = Duration::from_millis(500);
/// A file's time can lag behind this machine's clock by so much, as it may be rounded and come from a file server.
const CLOCK_SLACK: Duration = Duration::from_secs(3);
/// Trying a quota costs a write. That is spared a task that declares no files and has run for less than this.
const WORTH_A_TRIAL: Duration = Duration::from_secs(1);
const TRIAL_SIZE: usize = 64 << 10;

/// When each disk, by its device number, was last found full for any attempt.
static LAST_FULL: Mutex<BTreeMap<u64, SystemTime>> = Mutex::new(BTreeMap::new());

/// Which disk keeps attempts from starting, and which tasks were running when one filled.
#[derive(Default)]
pub(crate) struct DiskState {
    /// A folder on the disk that is full.
    full: Option<PathBuf>,
    is_being_checked: bool,
    /// What is held against each task, by its `Order::task_key`.
    strikes: BTreeMap<u64, Strikes>,
}

#[derive(Default)]
struct Strikes {
    /// How often the task has met a full disk.
    meetings: u32,
    /// How often it had written much itself by then.
    fills: u32,
}

/// A look at the disks that is under way. It is made without the agent's lock, as a file server can hang.
pub(crate) struct DiskCheck {
    was_full: Option<PathBuf>,
    is_full: Option<PathBuf>,
}

impl DiskCheck {
    /// Finds whether the full disk has room again, and whether that of any of the `folders` has filled.
    pub(crate) fn run(&mut self, folders: Vec<PathBuf>) {
        let still_full = self.was_full.clone().filter(|folder| !has_room(folder));
        self.is_full = still_full.or_else(|| folders.into_iter().find(|folder| is_full(folder)));
    }
}

impl DiskState {
    pub(crate) fn is_full(&self) -> bool {
        self.full.is_some()
    }

    /// Why the host takes no work, if it is for a full disk.
    pub(crate) fn shortage(&self) -> Option<String> {
        self.full.as_deref().map(|folder| full_disk_exit(folder).to_string())
    }

    /// Gives `None` while an earlier check is still under way.
    pub(crate) fn begin_check(&mut self) -> Option<DiskCheck> {
        if self.is_being_checked {
            return None;
        }
        self.is_being_checked = true;
        Some(DiskCheck { was_full: self.full.clone(), is_full: None })
    }

    /// What an attempt has found meanwhile is newer than the check, and stands.
    pub(crate) fn end_check(&mut self, check: DiskCheck) {
        self.is_being_checked = false;
        if self.full == check.was_full {
            self.full = check.is_full;
        }
    }

    /// How an attempt ends that failed on a full disk, after writing so much. No attempt starts until there is room.
    pub(crate) fn exit_after_full_disk(&mut self, order: &Order, folder: PathBuf, written: Bytes) -> Exit {
        let Strikes { meetings, fills } = self.strikes.entry(order.task_key()).or_default();
        *meetings += 1;
        *fills += u32::from(written.0 > FULL);
        let exit = if *fills >= MOST_FILLS || *meetings >= MOST_MEETINGS {
            let reason = format!("the disk filled each of the {meetings} times that it ran; it had written {written}");
            self.strikes.remove(&order.task_key());
            Exit::Refused(reason)
        } else {
            Exit::Evicted(full_disk_exit(&folder).to_string())
        };
        self.full = Some(folder);
        exit
    }
}

/// Tells whether a disk was full while a task wrote to it. Many programs ignore a write that fails and exit with 0, and the
/// disk may have room again by then.
pub(crate) struct DiskWatch<'a> {
    order: &'a Order,
    began: Instant,
    next_look: Instant,
    /// When the disks were last known to have room.
    roomy_at: SystemTime,
}

impl<'a> DiskWatch<'a> {
    pub(crate) fn new(order: &'a Order) -> Self {
        let began = Instant::now();
        Self { order, began, next_look: began + FIRST_LOOK, roomy_at: SystemTime::now() }
    }

    pub(crate) fn time_to_next_look(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }

    /// Gives the task's exit if a disk has been full since the previous look, and the task has written meanwhile.
    pub(crate) fn look_if_due(&mut self) -> Option<Exit> {
        if Instant::now() < self.next_look {
            return None;
        }
        let now = SystemTime::now();
        let mut least_room = Some(u64::MAX);
        let mut exit = None;
        for folder in written_folders(self.order) {
            let room = room_beyond(&folder, FULL);
            if room.is_none() {
                note_full(&folder);
            }
            least_room = least_room.min(room);
            exit = exit.or_else(|| self.met_full_disk(&folder));
        }
        let mut pause = LOOK_WHILE_FULL;
        if let Some(room) = least_room {
            self.roomy_at = now;
            pause = Duration::from_secs_f64(room as f64 / FASTEST_WRITING).clamp(SOONEST_LOOK, LATEST_LOOK);
        }
        self.next_look = Instant::now() + pause;
        exit
    }

    /// As `look_if_due`, for a task that has ended. A disk that is full now counts even if no file shows a write, as the
    /// task may have failed to make one.
    pub(crate) fn last_look(&mut self) -> Option<Exit> {
        let tries_quota = self.order.writes_files() || self.began.elapsed() >= WORTH_A_TRIAL;
        written_folders(self.order).into_iter().find_map(|folder| {
            if is_full(&folder) || (tries_quota && refuses_a_file(&folder)) {
                note_full(&folder);
                return Some(full_disk_exit(&folder));
            }
            self.met_full_disk(&folder)
        })
    }

    /// The task's exit, if the folder's disk has been full since it last had room and the task has written meanwhile. A
    /// write sets its file's time even if it then fails, so a task whose files are all older has lost nothing.
    fn met_full_disk(&self, folder: &Path) -> Option<Exit> {
        let last_full = LAST_FULL.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if last_full.is_empty() || *last_full.get(&fs::metadata(folder).ok()?.dev())? < self.roomy_at {
            return None;
        }
        let roots = self.order.search_roots().into_iter().chain(Baseline::roots(self.order));
        let files = roots.flat_map(WalkDir::new).flatten().filter_map(|entry| entry.metadata().ok());
        let has_written = files.filter_map(|file| file.modified().ok()).any(|time| time + CLOCK_SLACK >= self.roomy_at);
        has_written.then(|| full_disk_exit(folder))
    }
}

/// Folders on each disk that the attempt is known to write to: its sweep's, and those of its outputs in a `wd`.
fn written_folders(order: &Order) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::from_iter(Path::new(&order.folder).parent().map(PathBuf::from));
    for root in Baseline::roots(order) {
        folders.extend(Path::new(&root).ancestors().find(|path| path.is_dir()).map(PathBuf::from));
    }
    folders
}

/// Lets the watches of other attempts know that the folder's disk is full now.
pub(crate) fn note_full(folder: &Path) {
    if let Ok(metadata) = fs::metadata(folder) {
        LAST_FULL.lock().unwrap_or_else(PoisonError::into_inner).insert(metadata.dev(), SystemTime::now());
    }
}

pub(crate) fn full_disk_exit(folder: &Path) -> Exit {
    Exit::DiskFull(folder.display().to_string())
}

/// The folder, of those that the attempt writes in, whose disk is full.
pub(crate) fn full_folder_of(order: &Order) -> Option<PathBuf> {
    let mut folders = Vec::from_iter(Path::new(&order.folder).parent());
    if order.is_in_place() {
        folders.push(order.cwd.as_ref());
    }
    folders.into_iter().map(PathBuf::from).find(|folder| is_full(folder) || refuses_a_file(folder))
}

/// Frees what a failed attempt took, as keeping it would keep the disk full. Gives how much that was.
pub(crate) fn free_space_of(order: &Order) -> Bytes {
    let size = |root: &String| -> u64 {
        let files = WalkDir::new(root).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        files.map(|file| file.len()).sum()
    };
    let in_place = order.search_roots().into_iter().filter(|_| order.is_in_place());
    let written = in_place.chain([order.folder.clone()]).map(|root| size(&root)).sum();
    let parts = fs::read_dir(&order.folder).into_iter().flatten().flatten();
    let large = parts.filter(|part| part.metadata().is_ok_and(|found| found.is_dir() || found.len() > FULL / 16));
    for part in large {
        remove_or_warn(&part.path());
    }
    Bytes(written)
}

fn is_full(folder: &Path) -> bool {
    room_beyond(folder, FULL).is_none()
}

fn has_room(folder: &Path) -> bool {
    room_beyond(folder, ROOMY).is_some() && !refuses_a_file(folder)
}

/// The bytes that the folder's disk has left beyond `reserve`, or `None` if it has less, or no inode. There is no end of room
/// where it cannot be told, and on a read-only disk, which reports none.
fn room_beyond(folder: &Path, reserve: u64) -> Option<u64> {
    let disk = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    let Some(disk) = disk.filter(|disk| disk.f_blocks > 0 && !disk.f_flag.contains(StatVfsMountFlags::RDONLY)) else {
        return Some(u64::MAX);
    };
    let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    free.checked_sub(reserve.min(all / 4)).filter(|_| disk.f_files == 0 || disk.f_favail > 0)
}

/// Whether a trial write fails for want of room. A quota shows only in this way.
fn refuses_a_file(folder: &Path) -> bool {
    let write = |mut file: File| file.write_all(&[1; TRIAL_SIZE]).and_then(|()| close(file));
    tempfile::tempfile_in(folder)
        .and_then(write)
        .is_err_and(|error| RemoteErrorKind::from(error.kind()) == RemoteErrorKind::DiskFull)
}
