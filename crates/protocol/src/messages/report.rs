//! What a host reports of an attempt that has ended.

use std::fmt;
use std::fs::Metadata;

use gleaner_model::{Bytes, EndReason, ProvenanceEntry, ResourceUsage, Seconds};
use serde::{Deserialize, Serialize};

use crate::{FileStatus, SnapshotReads, TimeLimit};

/// What a shell exits with when it cannot find a command.
const COMMAND_NOT_FOUND: i32 = 127;

/// An agent keeps this in `result.json`, where a later version must be able to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptReport {
    pub exit: Exit,
    pub elapsed: Seconds,
    /// How long the report has waited on the host to be sent.
    pub age: Seconds,
    pub cpu: Option<Seconds>,
    /// For how long the attempt was paused or waited for a CPU, if it ran long enough to be sampled.
    #[serde(rename = "held")]
    pub yielded: Option<Seconds>,
    pub peak_memory: Option<Bytes>,
    #[serde(rename = "harvest")]
    pub produced: ProducedFiles,
    pub stdout: Excerpt,
    pub stderr: Excerpt,
    /// The state of those of the order's subjects that were there when the attempt began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<ProvenanceEntry>,
    /// What the user should hear even after a success, such as which of the task's processes were ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    /// A shell gives 128 + n for a child that the signal n killed, and a host with no agent reports every signal so.
    Code(i32),
    /// An agent saw this signal kill the task's first process.
    Signal(i32),
    TimedOut,
    /// The attempt reached the limit that a timeout such as `5x` came to.
    Overran(TimeLimit),
    /// The service asked for the attempt to be stopped.
    Stopped,
    /// The attempt had to leave, for this reason and through no fault of its own.
    Evicted(String),
    /// The task cannot run on this host, for this reason.
    Refused(String),
    /// The host's copy of an input is damaged or gone, as this sentence says. Neither the task nor the host is to blame,
    /// and the task can run once the input has been sent again.
    DamagedInput(String),
    /// The disk or quota that holds this folder was full while the task wrote, so its files may have been cut short.
    DiskFull(String),
    /// What the task wrote is not whole, for this reason and whatever its exit code.
    Incomplete(String),
}

/// The end of what a task printed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub text: String,
    /// The text is not all that was printed, or the bytes were not text.
    pub is_partial: bool,
    /// The length of all that was printed, in bytes.
    pub length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProducedFiles {
    pub outputs: Vec<OutputEntry>,
    /// The files of the task's checkpoint.
    pub saved: Vec<OutputEntry>,
    /// Declared outputs that are not there.
    pub missing: Vec<String>,
    /// The first few files that the task wrote without declaring them.
    pub strays: Vec<String>,
    /// All that a task in a project wrote there besides its declared outputs. None of that is a stray.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_project: Vec<OutputEntry>,
    /// What it read there, if the host could tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads: Option<SnapshotReads>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputEntry {
    pub path: String,
    pub kind: EntryKind,
    /// Only its owner has any access to it on the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EntryKind {
    Folder,
    File {
        size: Bytes,
        executable: bool,
        /// The file's modification time, in nanoseconds since the epoch, if it is known.
        #[serde(default)]
        modified: Option<i64>,
    },
}

impl EntryKind {
    pub fn of_file(metadata: &Metadata) -> Self {
        FileStatus::of(metadata).kind()
    }
}

impl Excerpt {
    pub const LONGEST: u64 = 64 << 10;

    /// `bytes` are the last `LONGEST + 1` of a stream of that length, or all of them if there are fewer.
    pub fn of_tail(bytes: &[u8], length: u64) -> Self {
        let is_partial = bytes.len() as u64 > Self::LONGEST || str::from_utf8(bytes).is_err();
        Self { text: String::from_utf8_lossy(bytes).into_owned(), is_partial, length }
    }
}

impl AttemptReport {
    /// The report of an attempt that never ran.
    pub fn unstarted(exit: Exit) -> Self {
        Self {
            exit,
            elapsed: Seconds::ZERO,
            age: Seconds::ZERO,
            cpu: None,
            yielded: None,
            peak_memory: None,
            produced: ProducedFiles::default(),
            stdout: Excerpt::default(),
            stderr: Excerpt::default(),
            observed: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn end_reason(&self) -> EndReason {
        match self.exit {
            Exit::Code(0) if self.produced.missing.is_empty() => EndReason::Succeeded,
            Exit::Code(COMMAND_NOT_FOUND) | Exit::Refused(_) => EndReason::Refused,
            Exit::Code(_) | Exit::Signal(_) | Exit::DiskFull(_) | Exit::Incomplete(_) => EndReason::Failed,
            Exit::TimedOut | Exit::Overran(_) => EndReason::Failed,
            Exit::Stopped | Exit::DamagedInput(_) => EndReason::Lost,
            Exit::Evicted(_) if self.produced.saved.is_empty() => EndReason::Evicted,
            Exit::Evicted(_) => EndReason::Checkpointed,
        }
    }

    /// Why the attempt gave no result, if it gave none.
    pub fn fault(&self) -> Option<String> {
        match &self.exit {
            Exit::Code(0) => {
                self.produced.missing.first().map(|missing| format!("it did not write its output `{missing}`"))
            }
            exit => Some(exit.to_string()),
        }
    }

    /// What the attempt would have taken without owners. `spare` is the share of a CPU that they are leaving, which has
    /// to do where nothing better was measured.
    pub fn resource_usage(&self, cpus: u32, spare: f64) -> ResourceUsage {
        let Some(cpu) = self.cpu else { return ResourceUsage { idle: self.elapsed * spare, waiting: Seconds::ZERO } };
        let computing = (cpu * (1.0 / f64::from(cpus))).min(self.elapsed);
        let yielded = self.yielded.unwrap_or(computing * (1.0 / spare - 1.0));
        let waiting = (self.elapsed - yielded - computing).max(Seconds::ZERO);
        ResourceUsage { idle: computing + waiting, waiting }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exit code {code}"),
            Self::Signal(number) => match signal_hook::low_level::signal_name(*number) {
                Some(name) => write!(out, "killed by signal {number} ({name})"),
                None => write!(out, "killed by signal {number}"),
            },
            Self::TimedOut => write!(out, "timed out"),
            Self::Overran(TimeLimit { time, basis }) => write!(out, "timed out after {time}, {basis}"),
            Self::Stopped => write!(out, "stopped"),
            Self::Evicted(reason) => write!(out, "evicted, as {reason}"),
            Self::Refused(reason) | Self::DamagedInput(reason) | Self::Incomplete(reason) => write!(out, "{reason}"),
            Self::DiskFull(folder) => write!(out, "the disk or the quota that holds {folder} is full"),
        }
    }
}
