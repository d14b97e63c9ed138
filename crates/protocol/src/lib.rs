//! The messages between the service and an agent. Paths in them are absolute paths on the host.

mod baseline;
mod files;
mod fleet;
mod frame;
mod hashing;
mod leftovers;
mod listing;
mod modules;
mod observing;
mod order;
mod parcel;
mod queue;
mod report;
mod scripts;
pub mod shell;
mod walking;

pub use baseline::Baseline;
pub use files::{bring, hash_of};
pub use fleet::{PilotDemand, PilotStatus};
pub use frame::{Frame, MOST_DATA};
use gleaner_collectors::{Machine, Usage};
use gleaner_model::{
    AttemptId, BatchQueue, Bytes, Environment, GpuGrant, GpuSet, Instruction, Phase, Platform, Seconds, Subject,
    SweepId, Urgency,
};
pub use hashing::{FileVersion, content_of};
pub use leftovers::{LeftoverScan, Leftovers};
pub use listing::{FileStatus, Listing, nanoseconds};
pub use modules::{MOST_SCRIPT_BYTES, ModuleSearch};
pub use observing::{SubjectWatch, find_program, observe};
pub use order::{Input, InputSource, Order, VISIBLE_GPUS};
pub use parcel::{CachedFile, SPOILED};
pub use queue::{AgentQueue, Claim};
pub use report::{AttemptReport, EntryKind, Excerpt, Exit, OutputEntry, ProducedFiles};
use serde::{Deserialize, Serialize};

/// An agent's first line. The number changes with any change to the messages.
pub const GREETING: &str = "gleaner agent, protocol 5";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ToAgent {
    /// The number is repeated in the answer.
    Call(u64, Request),
    /// The service is still there.
    Pulse,
    Terms(WorkerConfig),
    /// Only for a batch host.
    Demand(PilotDemand),
    Queue(Box<Order>, Urgency),
    Instruct(Instruction),
    /// The attempt's end is on record, so it and its folder can go.
    Forget(AttemptId, Option<KeptFolder>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerConfig {
    /// For all sweeps together.
    pub slots: u32,
    /// The GPUs that some sweep may use, which is none while no sweep asks for any.
    pub gpus: GpuSet,
    /// The agent ends its tasks and itself if it hears nothing for this long.
    pub lease: Seconds,
    /// When guests are not welcome, counted from now and in order. Clocks differ, so these are not times of day.
    pub closed: Vec<(Seconds, Seconds)>,
    /// Memory that guests must leave available, if the user said.
    pub reserve: Option<Bytes>,
    /// With one, this machine is a login host, and `slots` is the most CPUs to hold in that queue.
    pub batch: Option<Box<BatchQueue>>,
}

/// Where an attempt's folder is to stay, and the paths in it that are not worth keeping.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptFolder {
    pub to: String,
    pub without: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Runs shell text, which may call the functions in `host.sh`. Answered with the lines that it prints.
    Execute(String),
    /// Answered with those of the programs that the host lacks.
    Admit(SweepSetup),
    /// Answered with each subject's `Option<Observation>` as JSON. If the sweep has not been admitted, its `setup` is
    /// run for this alone.
    Inspect(SweepSetup, Vec<Subject>),
    /// Answered with the `CUDA_VISIBLE_DEVICES` that an admitted sweep's `setup` leaves, or with no line if it is unset.
    VisibleGpus(SweepId),
    /// Ends all that is left of the sweep, and removes its folder.
    Release(SweepId),
    /// Pins a sound copy, if the disk has one. If not, it is answered with the length of the part.
    Claim(CachedFile),
    /// Makes the part the disk's copy. If it is not sound, it is removed, and the answer is its new length.
    Seal(CachedFile),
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
    /// It counts as done if `from` is gone and `to` is there.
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
    /// It holds their folders, each under its number.
    pub folder: String,
    pub setup: Option<String>,
    /// In place of the login's.
    pub environment: Option<Environment>,
    pub programs: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// Comes once, first, followed by a `Holding` for each attempt.
    Hello(Hello),
    Holding(Box<HeldAttempt>),
    /// What happened at one instant, as when one attempt ends and the next begins.
    Notices(Vec<(AttemptId, AttemptUpdate)>),
    /// How far the attempts have come. It is sent just before `Load`.
    Strides(Vec<AttemptProgress>),
    /// What owners did since the previous one.
    Load(Usage),
    /// Why no attempt starts for now, or `None` once they do again.
    Closure(Option<Unavailability>),
    /// A batch host sends this in place of `Load`.
    Fleet(PilotStatus),
    /// Those of the GPUs in the terms that no owner is using. It follows new terms, and any change.
    Gpus(GpuSet),
    /// The GPUs that a running attempt has. It is sent when the attempt begins, and again after new terms.
    GpuGrant(AttemptId, GpuGrant),
    /// Nothing runs any more of an attempt that was to be discarded.
    Discarded(AttemptId),
    /// The attempt has the lease that the renewal of this number gave it.
    Renewed(AttemptId, u32),
    Answer(u64, Result<Vec<String>, String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AttemptUpdate {
    Began,
    Dropped,
    Ended(Box<AttemptReport>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HeldAttempt {
    pub order: Order,
    pub phase: Phase,
    /// For how long, if it is running.
    pub ran: Seconds,
    pub report: Option<AttemptReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unavailability {
    /// It completes "the host takes no work because".
    pub reason: String,
    /// Its hours or its load foretell this, so plans can go on counting on the host.
    pub is_scheduled: bool,
}

impl Unavailability {
    pub const OUT_OF_HOURS: &str = "it is outside its available hours";
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AttemptProgress {
    pub attempt: AttemptId,
    pub ran: Seconds,
    /// The part of `ran` in which the attempt is known to have waited for a CPU, or was paused.
    pub held: Seconds,
    /// It is stopped just now, to make way for an owner.
    pub is_yielding: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub machine: Machine,
    pub platform: Platform,
    /// Whether `Load` messages will follow.
    pub measures: bool,
    /// What the user should know, such as ways in which guests here could still hold up an owner.
    pub discourtesies: Vec<String>,
    pub closure: Option<Unavailability>,
    /// Those that have a folder here.
    pub sweeps: Vec<SweepId>,
    pub holdings: usize,
}

impl AttemptUpdate {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Began => Phase::Running,
            Self::Dropped => Phase::Dropped,
            Self::Ended(report) => Phase::Ended(report.verdict()),
        }
    }
}
