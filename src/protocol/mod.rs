//! The messages between the submitter and an agent. Paths in them are absolute paths on the host.

mod frame;
mod order;

use gleaner_collectors::{Machine, Usage};
use serde::{Deserialize, Serialize};

pub(crate) use frame::{Frame, MOST_DATA};
pub(crate) use order::{Entry, Excerpt, Exit, Input, Kind, Order, Report, Source};

use crate::domain::{AttemptId, Seconds};

/// An agent's first line. The number changes with any change to the messages.
pub(crate) const GREETING: &str = "gleaner agent, protocol 2";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// Repeated in the answer.
    pub(crate) id: u64,
    pub(crate) request: Request,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The agent ends its tasks and itself if it hears nothing more for this long.
    Renew(Seconds),
    /// Answered with those of the programs that the host lacks.
    Find(Vec<String>),
    /// Answered when the attempt has ended.
    Run(Box<Order>),
    Stop(AttemptId),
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
    Move {
        from: String,
        to: String,
        replace: bool,
    },
    Remove(Vec<String>),
    /// Removes paths inside the folder, but not those that lead out of it through a link.
    Prune {
        folder: String,
        paths: Vec<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromAgent {
    /// Comes once, first.
    Hello(Hello),
    /// How far the attempts have come. It is sent just before `Load`.
    Strides(Vec<Stride>),
    /// What owners did since the previous one.
    Load(Usage),
    Answer(u64, Result<Answer, String>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stride {
    pub(crate) attempt: AttemptId,
    pub(crate) ran: Seconds,
    /// The part of that in which it waited for a CPU.
    pub(crate) held: Seconds,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Missing(Vec<String>),
    Ended(Box<Report>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) machine: Machine,
    /// Whether `Load` messages will follow.
    pub(crate) measures: bool,
    /// Ways in which guests here could still hold up an owner.
    pub(crate) discourtesies: Vec<String>,
}
