//! What the service can ask of a host and wait for.

use gleaner_model::{Environment, Subject, SweepId};
use serde::{Deserialize, Serialize};

use crate::Assembly;
use crate::shell::call;

/// An answer is a list of lines. It is empty unless the request says otherwise.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Runs shell text, which may call the functions in `host.sh`. Answered with the lines that it prints.
    Execute(String),
    /// Runs a program with its arguments, after the sweep's `setup` and with its variables, and is answered likewise.
    RunAfterSetup(SweepSetup, Vec<String>),
    /// Prepares the host for a sweep's attempts. Answered with those of its programs that the host lacks.
    Admit(SweepSetup),
    /// Answered with each subject's `Option<Observation>` as JSON. If the sweep has not been admitted, its `setup` is
    /// run for this alone.
    Inspect(SweepSetup, Vec<Subject>),
    /// Answered with the `CUDA_VISIBLE_DEVICES` that an admitted sweep's `setup` leaves, or with no line if it is unset.
    VisibleGpus(SweepId),
    /// Answered with a line if this is the login host of nodes that do not share its disk. A sweep is admitted first.
    TransfersFiles,
    /// Ends all that is left of the sweep, and removes its folder.
    Release(SweepId),
    /// Pins a sound copy of the file, if the disk has one. If not, it is answered with the length of the part.
    Claim(CachedFile),
    /// Makes the part the disk's copy. If the part is not sound, it is removed, and the answer is its new length.
    Seal(CachedFile),
    /// Makes a project's snapshot whole. If it cannot yet be, it is answered with the hashes of the files that are lacking.
    Assemble(Assembly),
    /// Splits a pack into files beside it, which have those hashes and sizes and are named by their hashes.
    Unpack {
        pack: String,
        files: Vec<(String, u64)>,
    },
    /// Answered with each file's hash or, where there is no agent, with what `cksum` says of it.
    Sums(Vec<String>),
    /// Writes the frame's data. Offset 0 begins a new file.
    Write {
        path: String,
        offset: u64,
    },
    /// Answered with up to `MOST_DATA` bytes as the frame's data.
    Read {
        path: String,
        offset: u64,
    },
    /// Moves a file or folder. The move counts as done if `from` is gone and `to` is there.
    Move {
        from: String,
        to: String,
        replace: bool,
    },
    Remove(Vec<String>),
}

/// What a sweep's attempts have in common on a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepSetup {
    pub sweep: SweepId,
    /// The folder that holds the attempts' folders, each under its number.
    pub folder: String,
    /// The host's `setup` text.
    pub setup: Option<String>,
    /// The variables that tasks get in place of the login's.
    pub environment: Option<Environment>,
    /// The programs that the host is to look for.
    pub programs: Vec<String>,
}

impl SweepSetup {
    /// The shell text that runs a command after the `setup`.
    pub fn script_for(&self, command: &[String]) -> String {
        let words = command.iter().map(String::as_str);
        call("after_setup", [self.setup.as_deref().unwrap_or_default()].into_iter().chain(words))
    }
}

/// The paths of one input on its way to a host's disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CachedFile {
    /// The file's path in the sweep's folder. That is a second name for the cache's entry, which eviction therefore
    /// cannot take.
    pub pin: String,
    /// The file's path in the cache, if it is to outlast the sweep.
    pub entry: Option<String>,
    /// Where a task left the file, if that was on this disk.
    pub origin: Option<String>,
    /// Where the file is gathered until it is whole.
    pub part: String,
    /// What [`Request::Sums`] has to give for the file.
    pub sum: String,
}
