//! The messages between the service and an agent. Paths in them are absolute paths on the host.
//!
//! An agent writes [`GREETING`], and then frames of [`AgentOutput`]. The service writes frames of [`ToAgent`].

mod error;
mod frame;
mod order;
mod pilots;
mod report;
mod request;

pub use error::{RemoteError, RemoteErrorKind};
pub use frame::{Frame, MOST_DATA};
use gleaner_collectors::{Machine, Usage};
use gleaner_model::{
    AttemptId, BatchQueue, Bytes, GpuGrant, GpuSet, Instruction, Phase, Platform, Seconds, SweepId, Urgency,
};
pub use order::{Input, InputSource, Order, TimeLimit, Timeouts, VISIBLE_GPUS};
pub use pilots::{PilotDemand, PilotStatus};
pub use report::{AttemptReport, EntryKind, Excerpt, Exit, OutputEntry, ProducedFiles};
pub use request::{CachedFile, Request, SweepSetup};
use serde::{Deserialize, Serialize};

use crate::Activity;

/// An agent's first line. The number goes up in each release that changes the messages.
pub const GREETING: &str = "gleaner agent, protocol 6";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ToAgent {
    /// A request, with a number that its [`FromAgent::Answer`] repeats.
    Call(u64, Request),
    /// Shows that the service is still there. Any message renews the agent's lease.
    Heartbeat,
    Configure(WorkerConfig),
    /// The work that waits for a batch host. Other hosts ignore it.
    Demand(PilotDemand),
    Queue(Box<Order>, Urgency),
    Instruct(Instruction),
    /// Replaces the timeouts in the order of an attempt that is queued or running, as the user has changed its
    /// timeout, or its prediction has changed.
    Limit(AttemptId, Timeouts),
    /// The attempt's end is in the store, so the agent can drop its result and its folder.
    Forget(AttemptId, Option<KeptFolder>),
    /// The service's store has been deleted, so nobody will come for results. The agent drops all that it holds, and ends.
    Dismiss,
}

/// The limits within which an agent works. Each one replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerConfig {
    /// The slots that all sweeps together may fill.
    pub slots: u32,
    /// The slots of the other hosts in use that are this same machine.
    #[serde(default)]
    pub other_slots: u32,
    /// The GPUs that some sweep may use, which is none while no sweep asks for any.
    pub gpus: GpuSet,
    /// The agent ends its tasks and itself if it hears nothing for this long.
    pub lease: Seconds,
    /// When guests are not welcome, counted from now and in order. Clocks differ, so these are not times of day.
    pub closed: Vec<(Seconds, Seconds)>,
    /// Memory that guests must leave available, if the user said.
    pub reserve: Option<Bytes>,
    /// With a batch queue, this machine is a login host, and `slots` is the most CPUs to hold in that queue.
    pub batch: Option<Box<BatchQueue>>,
    /// `slots` limits only what is asked of the batch queue, and never to less than a job's least charge. Whatever jobs
    /// are granted is used.
    #[serde(default)]
    pub takes_grants: bool,
}

/// Where an attempt's folder is to stay, and the paths in it that are not worth keeping.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptFolder {
    pub to: String,
    pub without: Vec<String>,
}

/// One frame from an agent.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every frame is a message, and none is kept")]
pub enum AgentOutput {
    Message(FromAgent),
    /// A failure that belongs to no request or attempt. An agent has no log, so the transport puts it in the service's.
    Warning(RemoteError),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// The first message of a connection. Each attempt that the agent holds follows in a message of its own.
    Hello(Hello),
    Held(Box<HeldAttempt>),
    /// What happened at one instant, as when one attempt ends and the next begins.
    Updates(Vec<(AttemptId, AttemptUpdate)>),
    /// How far the running attempts have come. It is sent just before `Load`.
    Progress(Vec<AttemptProgress>),
    /// What owners did since the previous `Load`.
    Load(Usage),
    /// Why no attempt starts for now, or `None` once they do again.
    Unavailable(Option<Unavailability>),
    /// The state of the pilot jobs, which a batch host sends in place of `Load`.
    Pilots(PilotStatus),
    /// Those of the configured GPUs that no owner is using. It follows a new [`WorkerConfig`], and any change.
    Gpus(GpuSet),
    /// The GPUs that a running attempt has. It is sent when the attempt begins, and again after a new [`WorkerConfig`].
    GpuGrant(AttemptId, GpuGrant),
    /// Nothing runs any more of an attempt that was to be discarded.
    Discarded(AttemptId),
    /// The attempt has the lease that the renewal of this number gave it.
    Renewed(AttemptId, u32),
    /// The answer to the [`ToAgent::Call`] of this number. Each [`Request`] says what the lines hold.
    Answer(u64, Result<Vec<String>, RemoteError>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AttemptUpdate {
    Began,
    /// The attempt was taken out of the queue before it began.
    Dropped,
    Ended(Box<AttemptReport>),
}

impl AttemptUpdate {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Began => Phase::Running,
            Self::Dropped => Phase::Dropped,
            Self::Ended(report) => Phase::Ended(report.end_reason()),
        }
    }
}

/// An attempt that an agent already had when a connection began.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldAttempt {
    pub order: Order,
    pub phase: Phase,
    /// The time since the attempt began, or zero if it has not.
    pub ran: Seconds,
    pub report: Option<AttemptReport>,
}

/// Why a host starts no attempt for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unavailability {
    /// Words that complete "the host takes no work because".
    pub reason: String,
    /// The host's hours or its load foretell this, so plans can go on counting on the host.
    pub is_scheduled: bool,
    /// An owner has sent guests away, which counts as an outage of the host.
    pub is_requested: bool,
}

impl Unavailability {
    pub const OUT_OF_HOURS: &str = "it is outside its available hours";
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AttemptProgress {
    pub attempt: AttemptId,
    pub ran: Seconds,
    /// The part of `ran` in which the attempt is known to have waited for a CPU, or was paused.
    pub yielded: Seconds,
    /// The attempt is paused just now, to make way for an owner.
    pub is_yielding: bool,
    pub activity: Activity,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub machine: Machine,
    pub platform: Platform,
    /// Whether `Load` messages will follow.
    pub measures_load: bool,
    /// What the user should know, such as ways in which guests here could still hold up an owner.
    pub warnings: Vec<String>,
    /// The same for what is too common to be said in every sweep, and is left to `host doctor`.
    pub minor_warnings: Vec<String>,
    pub unavailability: Option<Unavailability>,
    /// The time since the host was started, if an agent tells it.
    pub uptime: Option<Seconds>,
    /// The part of `uptime` for which the host was suspended.
    #[serde(default)]
    pub time_asleep: Seconds,
    /// The sweeps that have a folder on the host.
    pub sweeps: Vec<SweepId>,
    /// How many messages with a [`HeldAttempt`] follow.
    pub held_attempts: usize,
}

impl Hello {
    /// The greeting of a host that holds nothing, and does not measure its load.
    pub fn new(machine: Machine, platform: Platform) -> Self {
        Self {
            machine,
            platform,
            measures_load: false,
            warnings: Vec::new(),
            minor_warnings: Vec::new(),
            unavailability: None,
            uptime: None,
            time_asleep: Seconds::ZERO,
            sweeps: Vec::new(),
            held_attempts: 0,
        }
    }
}
