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
mod report;
mod scripts;
pub(crate) mod shell;
mod walking;

use gleaner_collectors::{Machine, Usage};
use serde::{Deserialize, Serialize};

pub(crate) use baseline::Baseline;
pub(crate) use files::{bring, hash_of};
pub(crate) use fleet::{Demand, FleetStatus};
pub(crate) use frame::{Frame, MOST_DATA};
pub(crate) use hashing::{FileVersion, content_of};
pub(crate) use leftovers::{Leftovers, Look};
pub(crate) use listing::{FileStatus, Listing, nanoseconds};
pub(crate) use modules::{MOST_SCRIPT_BYTES, ModuleSearch};
pub(crate) use observing::{Watch, find_program, observe};
pub(crate) use order::{Input, Order, Source, VISIBLE_GPUS};
pub(crate) use parcel::{Parcel, SPOILED};
pub(crate) use report::{Entry, Excerpt, Exit, Harvest, Kind, Report};

use crate::dispatch::{Instruction, Phase, Urgency};
use crate::domain::{AttemptId, BatchQueue, Bytes, GpuGrant, GpuSet, Platform, Seconds, Subject, SweepId};
use crate::spec::Environment;

/// An agent's first line. The number changes with any change to the messages.
pub(crate) const GREETING: &str = "gleaner agent, protocol 5";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToAgent {
    /// The number is repeated in the answer.
    Call(u64, Request),
    /// The service is still there.
    Pulse,
    Terms(Terms),
    /// Only for a batch host.
    Demand(Demand),
    Queue(Box<Order>, Urgency),
    Instruct(Instruction),
    /// The attempt's end is on record, so it and its folder can go.
    Forget(AttemptId, Option<Keep>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// For all sweeps together.
    pub(crate) slots: u32,
    /// The GPUs that some sweep may use, which is none while no sweep asks for any.
    pub(crate) gpus: GpuSet,
    /// The agent ends its tasks and itself if it hears nothing for this long.
    pub(crate) lease: Seconds,
    /// When guests are not welcome, counted from now and in order. Clocks differ, so these are not times of day.
    pub(crate) closed: Vec<(Seconds, Seconds)>,
    /// Memory that guests must leave available, if the user said.
    pub(crate) reserve: Option<Bytes>,
    /// With one, this machine is a login host, and `slots` is the most CPUs to hold in that queue.
    pub(crate) batch: Option<Box<BatchQueue>>,
}

/// Where an attempt's folder is to stay, and the paths in it that are not worth keeping.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keep {
    pub(crate) to: String,
    pub(crate) without: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Runs shell text, which may call the functions in `host.sh`. Answered with the lines that it prints.
    Execute(String),
    /// Answered with those of the programs that the host lacks.
    Admit(Admission),
    /// Answered with each subject's `Option<Observation>` as JSON. If the sweep has not been admitted, its `setup` is
    /// run for this alone.
    Inspect(Admission, Vec<Subject>),
    /// Answered with the `CUDA_VISIBLE_DEVICES` that an admitted sweep's `setup` leaves, or with no line if it is unset.
    VisibleGpus(SweepId),
    /// Ends all that is left of the sweep, and removes its folder.
    Release(SweepId),
    /// Pins a sound copy, if the disk has one. If not, it is answered with the length of the part.
    Claim(Parcel),
    /// Makes the part the disk's copy. If it is not sound, it is removed, and the answer is its new length.
    Seal(Parcel),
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
pub(crate) struct Admission {
    pub(crate) sweep: SweepId,
    /// It holds their folders, each under its number.
    pub(crate) folder: String,
    pub(crate) setup: Option<String>,
    /// In place of the login's.
    pub(crate) environment: Option<Environment>,
    pub(crate) programs: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromAgent {
    /// Comes once, first, followed by a `Holding` for each attempt.
    Hello(Hello),
    Holding(Box<Holding>),
    /// What happened at one instant, as when one attempt ends and the next begins.
    Notices(Vec<(AttemptId, Notice)>),
    /// How far the attempts have come. It is sent just before `Load`.
    Strides(Vec<Stride>),
    /// What owners did since the previous one.
    Load(Usage),
    /// Why no attempt starts for now, or `None` once they do again.
    Closure(Option<Closure>),
    /// A batch host sends this in place of `Load`.
    Fleet(FleetStatus),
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
pub(crate) enum Notice {
    Began,
    Dropped,
    Ended(Box<Report>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) order: Order,
    pub(crate) phase: Phase,
    /// For how long, if it is running.
    pub(crate) ran: Seconds,
    pub(crate) report: Option<Report>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Closure {
    /// It completes "the host takes no work because".
    pub(crate) reason: String,
    /// Its hours or its load foretell this, so plans can go on counting on the host.
    pub(crate) is_scheduled: bool,
}

impl Closure {
    pub(crate) const OUT_OF_HOURS: &str = "it is outside its available hours";
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stride {
    pub(crate) attempt: AttemptId,
    pub(crate) ran: Seconds,
    /// The part of `ran` in which the attempt is known to have waited for a CPU, or was paused.
    pub(crate) held: Seconds,
    /// It is stopped just now, to make way for an owner.
    pub(crate) is_yielding: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) machine: Machine,
    pub(crate) platform: Platform,
    /// Whether `Load` messages will follow.
    pub(crate) measures: bool,
    /// What the user should know, such as ways in which guests here could still hold up an owner.
    pub(crate) discourtesies: Vec<String>,
    pub(crate) closure: Option<Closure>,
    /// Those that have a folder here.
    pub(crate) sweeps: Vec<SweepId>,
    pub(crate) holdings: usize,
}

impl Notice {
    pub(crate) fn phase(&self) -> Phase {
        match self {
            Self::Began => Phase::Running,
            Self::Dropped => Phase::Dropped,
            Self::Ended(report) => Phase::Ended(report.verdict()),
        }
    }
}
