//! Noting which of a project's files a task reads and which folders it lists, with inotify.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use gleaner_protocol::SnapshotReads;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, retry_on_intr};

const NO_WATCH: i32 = -1;
/// Events are left to gather for this long, so that a task which opens files all the time wakes the agent seldom. The
/// kernel keeps 16,384 by default.
const GATHERING: Duration = Duration::from_millis(5);

/// For each watch, the names that were closed there, each with how it had been open. The folder itself has no name.
type Closings = BTreeSet<(i32, String, Access)>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Listed,
    Read,
    Writable,
}

pub(super) struct ReadWatch {
    inotify: Arc<OwnedFd>,
    folders: Vec<WatchedFolder>,
    /// A write to the pipe has the collecting thread send what it has, or `None` if some events were lost.
    collector: Option<(PipeWriter, Receiver<Option<Closings>>)>,
    /// That thread holds on to `inotify` until this is dropped, which happens last.
    keep_open: Option<Sender<()>>,
}

struct WatchedFolder {
    /// The path from the working folder.
    name: String,
    path: CString,
    watch: AtomicI32,
}

impl ReadWatch {
    /// `None` if there is nothing to watch, or if the user may have no more inotify instances.
    pub(super) fn new(cwd: &Path, names: Vec<String>) -> Option<Self> {
        if names.is_empty() {
            return None;
        }
        let folder = |name: String| {
            let path = CString::new(cwd.join(&name).as_os_str().as_bytes()).ok()?;
            Some(WatchedFolder { name, path, watch: NO_WATCH.into() })
        };
        Some(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?.into(),
            folders: names.into_iter().map(folder).collect::<Option<_>>()?,
            collector: None,
            keep_open: None,
        })
    }

    /// This neither allocates nor locks. The process that calls it shares the agent's memory and the inotify instance.
    pub(super) fn add_folders(&self) {
        for WatchedFolder { path, watch, .. } in &self.folders {
            let added = inotify::add_watch(&self.inotify, path.as_c_str(), WatchFlags::CLOSE | WatchFlags::ONLYDIR);
            watch.store(added.unwrap_or(NO_WATCH), Ordering::SeqCst);
        }
    }

    /// If no thread can be started, what was read stays unknown.
    pub(super) fn start_collecting(&mut self) {
        let Ok((stopped, stop)) = io::pipe() else { return };
        let (sender, receiver) = mpsc::channel();
        let inotify = self.inotify.clone();
        let (keep_open, released) = mpsc::channel::<()>();
        let work = move || {
            sender.send(collect(&inotify, &stopped)).ok();
            // To close an instance takes the kernel many milliseconds, which this thread has to spare.
            released.recv().ok();
        };
        if thread::Builder::new().spawn(work).is_ok() {
            self.collector = Some((stop, receiver));
            self.keep_open = Some(keep_open);
        }
    }

    /// What was read and listed, and the files that were open for writing. `None` if some of that was missed.
    pub(super) fn finish(mut self) -> Option<(SnapshotReads, BTreeSet<String>)> {
        let (mut stop, collected) = self.collector.take()?;
        // A child that another thread is starting may have the pipe open too, so closing it would not do.
        stop.write_all(b"\n").ok()?;
        let closings = collected.recv().ok()??;
        let names = BTreeMap::from_iter(self.folders.iter().map(|it| (it.watch.load(Ordering::SeqCst), &it.name)));
        if names.contains_key(&NO_WATCH) {
            return None;
        }
        let mut reads = SnapshotReads::default();
        let mut writable = BTreeSet::new();
        for (watch, name, access) in closings {
            let Some(folder) = names.get(&watch) else { continue };
            let path = format!("{folder}/{name}").trim_matches('/').to_owned();
            match access {
                Access::Listed => reads.folders.insert(path),
                Access::Read => reads.files.insert(path),
                Access::Writable => writable.insert(path),
            };
        }
        Some((reads, writable))
    }
}

/// Reads events until `stopped` can be read. `None` if some were lost.
fn collect(inotify: &OwnedFd, stopped: &PipeReader) -> Option<Closings> {
    let mut closings = Closings::new();
    let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    loop {
        retry_on_intr(|| poll(&mut [PollFd::new(inotify, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)], None))
            .ok()?;
        let pause = GATHERING.try_into().ok();
        let is_last = retry_on_intr(|| poll(&mut [PollFd::new(stopped, PollFlags::IN)], pause.as_ref())).ok()? > 0;
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                Err(_) => return None,
            };
            let access = match event.events() {
                flags if flags.contains(ReadFlags::QUEUE_OVERFLOW) => return None,
                flags if flags.contains(ReadFlags::CLOSE_NOWRITE | ReadFlags::ISDIR) => Access::Listed,
                flags if flags.contains(ReadFlags::CLOSE_NOWRITE) => Access::Read,
                flags if flags.contains(ReadFlags::CLOSE_WRITE) => Access::Writable,
                _ => continue,
            };
            let name = event.file_name().map(|name| name.to_string_lossy().into_owned());
            closings.insert((event.wd(), name.unwrap_or_default(), access));
        }
        if is_last {
            return Some(closings);
        }
    }
}
