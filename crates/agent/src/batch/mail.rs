//! Letters between the login host and a glidein, as lines of JSON in files on the disk that they share.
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
use gleaner_protocol::{AttemptProgress, AttemptReport, Order, SweepSetup};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Each side writes at least this often.
pub(super) const PULSE: Seconds = Seconds(5.0);
/// A reader looks again after this share of the time since anything happened, which is little beside a task's time.
const REST_SHARE: u32 = 8;
const SHORTEST_REST: Duration = Duration::from_millis(1);
pub(super) const LONGEST_REST: Duration = Duration::from_millis(500);
/// A file of this length is followed by another, so that what has been read can be removed.
const LONGEST_FILE: u64 = 1 << 20;
const TURN_OVER: &[u8] = b"over\n";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToGlidein {
    Admit(Arc<SweepSetup>),
    Start(Arc<Order>),
    Stop(AttemptId),
    Evict(AttemptId),
    Pulse,
    Leave,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromGlidein {
    Hello {
        speed: f64,
    },
    Strides(Vec<AttemptProgress>),
    Ended(AttemptId, Box<AttemptReport>),
    /// With what keeps it from running tasks, if that is why it leaves.
    Farewell(Option<String>),
}

pub(super) struct Mailbox<Out, In> {
    outgoing: Place,
    incoming: Place,
    unsent: Vec<u8>,
    stirred: Instant,
    looked: Instant,
    letters: PhantomData<(Out, In)>,
}

struct Place {
    stem: PathBuf,
    file: u32,
    offset: u64,
}

impl Place {
    fn path(&self, later: u32) -> PathBuf {
        self.stem.with_extension((self.file + later).to_string())
    }

    fn turn_over(&mut self) {
        (self.file, self.offset) = (self.file + 1, 0);
    }
}

impl Mailbox<ToGlidein, FromGlidein> {
    pub(super) fn of_login_host(folder: &Path) -> Self {
        Self::new(folder, "orders", "reports")
    }

    pub(super) fn create(&self) -> io::Result<()> {
        [&self.outgoing, &self.incoming].into_iter().try_for_each(|place| File::create(place.path(0)).map(drop))
    }
}

impl Mailbox<FromGlidein, ToGlidein> {
    pub(super) fn of_glidein(folder: &Path) -> Self {
        Self::new(folder, "reports", "orders")
    }
}

impl<Out: Serialize, In: DeserializeOwned> Mailbox<Out, In> {
    fn new(folder: &Path, outgoing: &str, incoming: &str) -> Self {
        let ([outgoing, incoming], now) =
            ([outgoing, incoming].map(|name| Place { stem: folder.join(name), file: 0, offset: 0 }), Instant::now());
        Self { outgoing, incoming, unsent: Vec::new(), stirred: now, looked: now, letters: PhantomData }
    }

    /// What cannot be written, as on a full disk, goes with the next call.
    pub(super) fn send(&mut self, letters: impl IntoIterator<Item = Out>) -> io::Result<()> {
        for letter in letters {
            self.unsent.extend(serde_json::to_vec(&letter)?.into_iter().chain([b'\n']));
        }
        if self.unsent.is_empty() {
            return Ok(());
        }
        let end = self.outgoing.offset + self.unsent.len() as u64;
        let is_full = end >= LONGEST_FILE && File::create(self.outgoing.path(1)).is_ok();
        let file = File::options().write(true).open(self.outgoing.path(0))?;
        file.write_all_at(&[&self.unsent[..], if is_full { TURN_OVER } else { &[] }].concat(), self.outgoing.offset)?;
        // NFS reports a full disk only when the file is closed.
        close(file)?;
        self.unsent.clear();
        self.outgoing.offset = end;
        if is_full {
            self.outgoing.turn_over();
        }
        Ok(())
    }

    pub(super) fn receive(&mut self) -> io::Result<Vec<In>> {
        self.looked = Instant::now();
        let (mut file, mut bytes, mut letters) = (File::open(self.incoming.path(0))?, Vec::new(), Vec::new());
        file.seek(SeekFrom::Start(self.incoming.offset))?;
        file.read_to_end(&mut bytes)?;
        // Pages can arrive out of order, and those that have not yet read as zeros.
        let is_whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').take_while(is_whole) {
            if line == TURN_OVER {
                fs::remove_file(self.incoming.path(0)).ok();
                self.incoming.turn_over();
                letters.extend(self.receive().unwrap_or_default());
                break;
            }
            self.incoming.offset += line.len() as u64;
            letters.extend(serde_json::from_slice(line).ok());
        }
        Ok(letters)
    }

    /// Something has happened that may soon be answered.
    pub(super) fn stir(&mut self) {
        self.stirred = Instant::now();
    }

    /// The time until it is worth looking again.
    pub(super) fn rest(&self) -> Duration {
        let quiet = self.looked.saturating_duration_since(self.stirred);
        (quiet / REST_SHARE).clamp(SHORTEST_REST, LONGEST_REST).saturating_sub(self.looked.elapsed())
    }
}

fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is this file's own, and is not used again.
    let status = unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_arrive_once_and_whole_across_gaps_and_files() {
        let folder = tempfile::tempdir().unwrap();
        Mailbox::of_login_host(folder.path()).create().unwrap();
        let [mut writer, mut reader] = [("orders", "reports"), ("reports", "orders")]
            .map(|(outgoing, incoming)| Mailbox::<String, String>::new(folder.path(), outgoing, incoming));

        fs::write(folder.path().join("orders.0"), b"\"a\0\0\0\n\"b\"\n\"c").unwrap();
        assert!(reader.receive().unwrap().is_empty());
        let letters = Vec::from_iter((0..30).map(|number| format!("{number}\nover\n").repeat(10_000)));
        letters.iter().for_each(|letter| writer.send([letter.clone()]).unwrap());
        assert!(reader.receive().unwrap() == letters);
        assert!(reader.receive().unwrap().is_empty());
        assert!(!folder.path().join("orders.0").exists());
    }
}
