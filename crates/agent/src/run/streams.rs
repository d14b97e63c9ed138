//! A task's standard output and error, which pass through pipes on the way to their files.
//!
//! A task that had the files themselves would empty them by opening `/dev/stdout`, and could ignore a write that fails.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use gleaner_protocol::{Baseline, Exit, Order, RemoteErrorKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::files::close;
use crate::files::disk::full_disk_exit;

/// The capacity of a pipe on Linux.
const CHUNK: usize = 64 << 10;
/// The soft limit on descriptors is looked at once so many are in use. It is 256 on macOS, and mostly 1,024 on Linux.
const MANY_DESCRIPTORS: u64 = 128;

/// The agent's own limit on the size of a file. To write past it would kill the agent.
static OWN_SIZE_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Fsize).current);

pub(super) struct Streams {
    /// Standard output, and then standard error unless the two share a file.
    streams: Vec<Stream>,
    size_limit: u64,
    /// Why a file lacks some of what the task wrote to it.
    fault: Option<Exit>,
}

struct Stream {
    /// The pipe from the task, or `None` once all its writers have closed it.
    pipe: Option<PipeReader>,
    path: String,
    file: File,
    length: u64,
}

impl Streams {
    /// So many calls of `pump` empty a pipe that its writer has enlarged to 1M, which is the most that Linux allows by default.
    pub(super) const ROUNDS_TO_EMPTY: usize = (1 << 20) / CHUNK + 1;

    /// Opens the files and the pipes. Also gives the task's standard input, output and error, which are to be dropped
    /// once it has them. `size_limit` is the one that `setup` has put on its files.
    pub(super) fn open(order: &Order, baseline: &Baseline, size_limit: Option<u64>) -> io::Result<(Self, [File; 3])> {
        let stdin = File::open(order.stdin.as_ref().map_or_else(|| "/dev/null".into(), |path| order.locate(path)))?;
        let mut streams = Vec::new();
        let mut open = |path: String| {
            let file = File::options().create(true).append(true).open(&path)?;
            let mut length = file.metadata()?.len();
            // ext4 writes a file out at once if it was truncated, so an empty one is not.
            if length > 0 && !baseline.appends_to(order, &path) {
                file.set_len(0)?;
                length = 0;
            }
            let (reader, writer) = io::pipe()?;
            streams.push(Stream { pipe: Some(reader), path, file, length });
            io::Result::Ok(File::from(OwnedFd::from(writer)))
        };
        let stdout = open(order.stdout_file())?;
        let stderr =
            if order.stderr_file() == order.stdout_file() { stdout.try_clone()? } else { open(order.stderr_file())? };
        make_room_beyond(stderr.as_fd());
        let size_limit = size_limit.into_iter().chain(*OWN_SIZE_LIMIT).min().unwrap_or(u64::MAX);
        Ok((Self { streams, size_limit, fault: None }, [stdin, stdout, stderr]))
    }

    pub(super) fn are_closed(&self) -> bool {
        self.streams.iter().all(|stream| stream.pipe.is_none())
    }

    pub(super) fn is_stdout_open(&self) -> bool {
        self.streams[0].pipe.is_some()
    }

    pub(super) fn fault(&self) -> Option<&Exit> {
        self.fault.as_ref()
    }

    /// The device and inode of each pipe that is still open.
    pub(super) fn pipes(&self) -> Vec<(u64, u64)> {
        let identify = |pipe: &PipeReader| File::from(pipe.as_fd().try_clone_to_owned()?).metadata();
        let open = self.streams.iter().filter_map(|stream| identify(stream.pipe.as_ref()?).ok());
        open.map(|pipe| (pipe.dev(), pipe.ino())).collect()
    }

    /// Waits for up to `timeout` until a pipe or `other` is ready, and copies what the pipes hold. Says whether `other` is.
    pub(super) fn pump(&mut self, other: Option<BorrowedFd>, timeout: Duration) -> bool {
        if other.is_none() && self.are_closed() {
            thread::sleep(timeout);
            return false;
        }
        let pipe = |index: usize| Some(self.streams.get(index)?.pipe.as_ref()?.as_fd());
        // `poll` passes over a negative descriptor.
        let mut polled = [pipe(0), pipe(1), other].map(|descriptor| libc::pollfd {
            fd: descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd()),
            events: libc::POLLIN,
            revents: 0,
        });
        let milliseconds = timeout.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX);
        // SAFETY: the pointer and the length are those of `polled`. A call that fails leaves all `revents` at zero.
        unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as _, milliseconds) };
        for (stream, polled) in self.streams.iter_mut().zip(polled) {
            if polled.revents & libc::POLLIN == 0 {
                if polled.revents != 0 {
                    stream.pipe = None;
                }
            } else if let Err(error) = stream.copy(self.size_limit) {
                self.fault.get_or_insert_with(|| fault_of(&stream.path, &error));
            }
        }
        polled[2].revents != 0
    }

    /// Closes the files, and says why they are not whole, if they are not.
    pub(super) fn finish(self) -> Option<Exit> {
        let mut fault = self.fault;
        for Stream { path, file, .. } in self.streams {
            if let Err(error) = close(file) {
                fault.get_or_insert_with(|| fault_of(&path, &error));
            }
        }
        fault
    }
}

impl Stream {
    /// Copies one chunk to the file. The pipe must be ready, so that reading it does not block.
    fn copy(&mut self, size_limit: u64) -> io::Result<()> {
        let Some(pipe) = &mut self.pipe else { return Ok(()) };
        let mut chunk = [0; CHUNK];
        let count = pipe.read(&mut chunk)?;
        if count == 0 {
            self.pipe = None;
            return Ok(());
        }
        self.length += count as u64;
        if self.length > size_limit {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.file.write_all(&chunk[..count])
    }
}

fn fault_of(path: &str, error: &io::Error) -> Exit {
    match Path::new(path).parent() {
        Some(folder) if RemoteErrorKind::from(error.kind()) == RemoteErrorKind::DiskFull => full_disk_exit(folder),
        _ => Exit::Incomplete(format!("cannot write what it printed to {path}: {error}")),
    }
}

/// Each running task takes five of the agent's descriptors, so a large machine needs more than the usual soft limit.
fn make_room_beyond(newest: BorrowedFd) {
    let used = u64::from(newest.as_raw_fd().unsigned_abs());
    if used < MANY_DESCRIPTORS {
        return;
    }
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current <= 2 * used) {
        let current = Some(maximum.unwrap_or(u64::MAX).min(4 * used));
        // At worst, a later task is refused for want of a descriptor.
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
    }
}
