//! Getting outputs onto the disk before the store calls them done. Results that end together are flushed together,
//! so that a journal is committed once for all of them, and a folder is flushed once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};

/// One caller's paths, and where it waits for the outcome.
struct FlushRequest {
    paths: Vec<PathBuf>,
    reply: mpsc::Sender<io::Result<()>>,
}

/// The requests that the next group is made of.
static WAITING: Mutex<Vec<FlushRequest>> = Mutex::new(Vec::new());
/// Held by the thread that flushes a group.
static TURN: Mutex<()> = Mutex::new(());

/// Returns once these files and folders are on the disk, with the names that lead to them from `top`.
pub fn flush<'a>(paths: impl IntoIterator<Item = &'a Path>, top: &Path) -> io::Result<()> {
    let mut all = Vec::new();
    for path in paths {
        let folders = path.ancestors().skip(2).take_while(|folder| folder.starts_with(top));
        all.extend(path.ancestors().take(2).chain(folders).map(Path::to_path_buf));
    }
    all.sort();
    all.dedup();
    let (reply, replied) = mpsc::channel();
    WAITING.lock().unwrap_or_else(PoisonError::into_inner).push(FlushRequest { paths: all, reply });
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // The thread before may have taken this request into its group.
    if let Ok(outcome) = replied.try_recv() {
        return outcome;
    }
    flush_group(std::mem::take(&mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner)));
    replied.try_recv().unwrap_or_else(|_| Err(io::Error::other("it could not be flushed")))
}

fn flush_group(requests: Vec<FlushRequest>) {
    let mut failures = BTreeMap::from_iter(requests.iter().flat_map(|request| &request.paths).map(|path| (path, None)));
    for path in failures.keys() {
        start_writing(path);
    }
    // A file comes before the folder that names it.
    for (path, failure) in failures.iter_mut().rev() {
        *failure = File::open(path).and_then(|file| file.sync_all()).err().filter(is_a_loss);
    }
    for FlushRequest { paths, reply } in &requests {
        let failure = paths.iter().find_map(|path| failures[path].as_ref());
        // The caller keeps its end until it has the reply, so sending cannot fail.
        reply.send(failure.map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))).ok();
    }
}

/// Some file systems cannot flush a folder, and a drop box cannot be opened. Neither says that data was lost.
fn is_a_loss(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
    !matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied | NotFound)
}

/// Starts to write the file out, and leaves any error for the flush to find. Once all files of a group are on their
/// way, the first flush commits the journal for the rest too.
#[cfg(target_os = "linux")]
fn start_writing(path: &Path) {
    use std::os::fd::AsRawFd;
    if let Ok(file) = File::open(path) {
        // SAFETY: the descriptor is open for the whole call, which takes no pointer.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writing(_: &Path) {}
