//! Messages between the login host and a pilot job, as lines of JSON in files in the job's folder.
//!
//! It relies only on what NFS promises: that a file which is opened shows what was written before it was last closed.
//! So each file has one writer, is opened anew each time, and exists before its reader looks for it, as a name that was
//! missing once is remembered as missing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{AttemptId, Seconds};
use gleaner_protocol::{AttemptProgress, AttemptReport, Order, RemoteError, SweepSetup, Timeouts};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::dialects::JobGrant;
use crate::diagnostics::warn;
use crate::files::close;

/// Each side writes at least this often.
pub(super) const HEARTBEAT_INTERVAL: Seconds = Seconds(5.0);
/// A reader looks again after this share of the time since anything happened, which is little beside a task's time.
const POLL_DIVISOR: u32 = 8;
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_millis(1);
pub(super) const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A file of this length is followed by another, so that what has been read can be removed.
const LONGEST_FILE: u64 = 1 << 20;
/// The line that sends the reader on to the next file.
const END_OF_FILE: &[u8] = b"over\n";
/// What the names of the files with orders begin with.
pub(super) const ORDERS: &str = "orders";
/// The file that a pilot makes once all its tasks have ended. Any agent finds that, wherever the last had read up to.
pub(super) const LEFT: &str = "left";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToPilot {
    Admit(Arc<SweepSetup>),
    /// Comes before the start of an attempt whose files are transferred, with paths that the node must have for it.
    Expect(AttemptId, Vec<String>),
    Start(Arc<Order>),
    Stop(AttemptId),
    Evict(AttemptId),
    Limit(AttemptId, Timeouts),
    Heartbeat,
    Leave,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromPilot {
    Hello {
        speed: f64,
        grant: JobGrant,
    },
    Progress(Vec<AttemptProgress>),
    Ended(AttemptId, Box<AttemptReport>),
    /// The pilot's last message, with what keeps it from running tasks if that is why it leaves.
    Leaving(Option<String>),
    /// A failure in the job that belongs to no attempt, to be passed on to the service's log.
    Warning(RemoteError),
}

/// A way to the files in a job's folder, by their names.
pub(super) trait JobFolder: Send + Sync {
    /// Makes an empty file, and fails if there is one already.
    fn create(&self, name: &str) -> io::Result<()>;
    fn read_from(&self, name: &str, offset: u64) -> io::Result<Vec<u8>>;
    fn write_at(&self, name: &str, offset: u64, data: &[u8]) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A job's folder on a disk that this machine has.
impl JobFolder for PathBuf {
    fn create(&self, name: &str) -> io::Result<()> {
        File::create_new(self.join(name)).map(drop)
    }

    fn read_from(&self, name: &str, offset: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.join(name))?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write_at(&self, name: &str, offset: u64, data: &[u8]) -> io::Result<()> {
        let file = File::options().write(true).open(self.join(name))?;
        file.write_all_at(data, offset)?;
        // NFS reports a full disk only when the file is closed.
        close(file)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.join(name))
    }
}

/// One side's end of the exchange with one job.
pub(super) struct Mailbox<Out, In> {
    folder: Arc<dyn JobFolder>,
    outgoing: MailFile,
    incoming: MailFile,
    unsent: Vec<u8>,
    last_activity: Instant,
    last_poll: Instant,
    messages: PhantomData<(Out, In)>,
}

/// One direction's place in its numbered files.
struct MailFile {
    stem: &'static str,
    number: u32,
    offset: u64,
}

impl MailFile {
    fn name(&self, later: u32) -> String {
        format!("{}.{}", self.stem, self.number + later)
    }

    fn advance(&mut self) {
        self.number += 1;
        self.offset = 0;
    }
}

impl Mailbox<ToPilot, FromPilot> {
    pub(super) fn of_login_host(folder: &Path) -> Self {
        Self::new(Arc::new(folder.to_owned()), ORDERS, "reports")
    }

    pub(super) fn create(&self) -> io::Result<()> {
        self.folder.create(&self.outgoing.name(0))?;
        self.folder.create(&self.incoming.name(0))
    }
}

impl Mailbox<FromPilot, ToPilot> {
    pub(super) fn of_pilot(folder: Arc<dyn JobFolder>) -> Self {
        Self::new(folder, "reports", ORDERS)
    }

    pub(super) fn mark_left(&self) -> io::Result<()> {
        self.folder.create(LEFT)
    }
}

impl<Out: Serialize, In: DeserializeOwned> Mailbox<Out, In> {
    fn new(folder: Arc<dyn JobFolder>, outgoing: &'static str, incoming: &'static str) -> Self {
        let first_file = |stem| MailFile { stem, number: 0, offset: 0 };
        let now = Instant::now();
        Self {
            folder,
            outgoing: first_file(outgoing),
            incoming: first_file(incoming),
            unsent: Vec::new(),
            last_activity: now,
            last_poll: now,
            messages: PhantomData,
        }
    }

    /// Writes the messages. What cannot be written, as on a full disk, goes with the next call.
    pub(super) fn send(&mut self, messages: impl IntoIterator<Item = Out>) -> io::Result<()> {
        for message in messages {
            self.unsent.extend(serde_json::to_vec(&message)?.into_iter().chain([b'\n']));
        }
        if self.unsent.is_empty() {
            return Ok(());
        }
        let end = self.outgoing.offset + self.unsent.len() as u64;
        // A call that failed may have made the next file.
        let is_full = end >= LONGEST_FILE
            && self
                .folder
                .create(&self.outgoing.name(1))
                .err()
                .is_none_or(|error| error.kind() == ErrorKind::AlreadyExists);
        let data = [&self.unsent[..], if is_full { END_OF_FILE } else { &[] }].concat();
        self.folder.write_at(&self.outgoing.name(0), self.outgoing.offset, &data)?;
        self.unsent.clear();
        self.outgoing.offset = end;
        if is_full {
            self.outgoing.advance();
        }
        Ok(())
    }

    pub(super) fn receive(&mut self) -> io::Result<Vec<In>> {
        self.last_poll = Instant::now();
        let bytes = self.folder.read_from(&self.incoming.name(0), self.incoming.offset)?;
        let mut messages = Vec::new();
        // Pages can arrive out of order, and those that have not yet read as zeros.
        let is_whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').take_while(is_whole) {
            if line == END_OF_FILE {
                // A file that stays goes with the job's folder.
                self.folder.remove(&self.incoming.name(0)).ok();
                self.incoming.advance();
                // If the next file cannot be read yet, the next call tries again, and reports it.
                messages.extend(self.receive().unwrap_or_default());
                break;
            }
            self.incoming.offset += line.len() as u64;
            match serde_json::from_slice(line) {
                Ok(message) => messages.push(message),
                // The parser's error may quote the line, which can hold a task's variables.
                Err(_) => warn(RemoteError::other(format!(
                    "skipped a damaged line of a pilot job's {}",
                    self.incoming.name(0)
                ))),
            }
        }
        Ok(messages)
    }

    /// Notes that something has happened that may soon be answered, so that polls come sooner.
    pub(super) fn note_activity(&mut self) {
        self.last_activity = Instant::now();
    }

    /// The time until it is worth calling `receive` again.
    pub(super) fn time_until_poll(&self) -> Duration {
        let quiet = self.last_poll.saturating_duration_since(self.last_activity);
        (quiet / POLL_DIVISOR)
            .clamp(SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL)
            .saturating_sub(self.last_poll.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_once_and_whole_across_gaps_and_files() {
        let folder = tempfile::tempdir().unwrap();
        Mailbox::of_login_host(folder.path()).create().unwrap();
        let [mut writer, mut reader] = [("orders", "reports"), ("reports", "orders")].map(|(outgoing, incoming)| {
            Mailbox::<String, String>::new(Arc::new(folder.path().to_owned()), outgoing, incoming)
        });

        fs::write(folder.path().join("orders.0"), b"\"a\0\0\0\n\"b\"\n\"c").unwrap();
        assert!(reader.receive().unwrap().is_empty());
        let messages = Vec::from_iter((0..30).map(|number| format!("{number}\nover\n").repeat(10_000)));
        for message in &messages {
            writer.send([message.clone()]).unwrap();
        }
        assert!(reader.receive().unwrap() == messages);
        assert!(reader.receive().unwrap().is_empty());
        assert!(!folder.path().join("orders.0").exists());
    }
}
