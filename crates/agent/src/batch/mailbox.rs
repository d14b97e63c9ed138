//! Messages between the login host and a pilot job, as lines of JSON in files on the disk that they share.
//!
//! It relies only on what NFS promises: that a file which is opened shows what was written before it was last closed.
//! So each file has one writer, is opened anew each time, and exists before its reader looks for it, as a name that was
//! missing once is remembered as missing.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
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

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToPilot {
    Admit(Arc<SweepSetup>),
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

/// One side's end of the exchange with one job.
pub(super) struct Mailbox<Out, In> {
    outgoing: MailFile,
    incoming: MailFile,
    unsent: Vec<u8>,
    last_activity: Instant,
    last_poll: Instant,
    messages: PhantomData<(Out, In)>,
}

/// One direction's place in its numbered files.
struct MailFile {
    stem: PathBuf,
    number: u32,
    offset: u64,
}

impl MailFile {
    fn path(&self, later: u32) -> PathBuf {
        self.stem.with_extension((self.number + later).to_string())
    }

    fn advance(&mut self) {
        self.number += 1;
        self.offset = 0;
    }
}

impl Mailbox<ToPilot, FromPilot> {
    pub(super) fn of_login_host(folder: &Path) -> Self {
        Self::new(folder, "orders", "reports")
    }

    pub(super) fn create(&self) -> io::Result<()> {
        File::create(self.outgoing.path(0))?;
        File::create(self.incoming.path(0))?;
        Ok(())
    }
}

impl Mailbox<FromPilot, ToPilot> {
    pub(super) fn of_pilot(folder: &Path) -> Self {
        Self::new(folder, "reports", "orders")
    }
}

impl<Out: Serialize, In: DeserializeOwned> Mailbox<Out, In> {
    fn new(folder: &Path, outgoing: &str, incoming: &str) -> Self {
        let first_file = |name| MailFile { stem: folder.join(name), number: 0, offset: 0 };
        let now = Instant::now();
        Self {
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
        let is_full = end >= LONGEST_FILE && File::create(self.outgoing.path(1)).is_ok();
        let file = File::options().write(true).open(self.outgoing.path(0))?;
        file.write_all_at(&[&self.unsent[..], if is_full { END_OF_FILE } else { &[] }].concat(), self.outgoing.offset)?;
        // NFS reports a full disk only when the file is closed.
        close(file)?;
        self.unsent.clear();
        self.outgoing.offset = end;
        if is_full {
            self.outgoing.advance();
        }
        Ok(())
    }

    pub(super) fn receive(&mut self) -> io::Result<Vec<In>> {
        self.last_poll = Instant::now();
        let mut file = File::open(self.incoming.path(0))?;
        let mut bytes = Vec::new();
        let mut messages = Vec::new();
        file.seek(SeekFrom::Start(self.incoming.offset))?;
        file.read_to_end(&mut bytes)?;
        // Pages can arrive out of order, and those that have not yet read as zeros.
        let is_whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').take_while(is_whole) {
            if line == END_OF_FILE {
                // A file that stays goes with the job's folder.
                fs::remove_file(self.incoming.path(0)).ok();
                self.incoming.advance();
                // If the next file cannot be read yet, the next call tries again, and reports it.
                messages.extend(self.receive().unwrap_or_default());
                break;
            }
            self.incoming.offset += line.len() as u64;
            match serde_json::from_slice(line) {
                Ok(message) => messages.push(message),
                // The parser's error may quote the line, which can hold a task's variables.
                Err(_) => {
                    warn(RemoteError::other(format!("skipped a damaged line of {}", self.incoming.path(0).display())))
                }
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
        let [mut writer, mut reader] = [("orders", "reports"), ("reports", "orders")]
            .map(|(outgoing, incoming)| Mailbox::<String, String>::new(folder.path(), outgoing, incoming));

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
