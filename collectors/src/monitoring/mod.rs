//! Load that other monitoring has recorded. As for the agent, a CPU that waits for I/O is free.

pub mod ganglia;
#[cfg(feature = "network")]
mod gmond;
mod naming;
pub mod prometheus;
#[cfg(feature = "network")]
mod prometheus_client;
pub mod sadf;

#[cfg(feature = "network")]
pub use gmond::Gmond;
pub use naming::{Instance, candidates};
#[cfg(feature = "network")]
pub use prometheus_client::{Credentials, Prometheus, Session, http_client};

use crate::Usage;

/// The most bytes that are read of one answer. Ganglia describes a host in about 15K.
#[cfg(feature = "network")]
const LARGEST_ANSWER: usize = 64 << 20;

/// Usage during the interval that ends at `end`, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub end: f64,
    pub usage: Usage,
}

impl Reading {
    /// `free` is a share of the whole machine, which rounding may have taken a little out of range.
    fn new(end: f64, seconds: f64, free: f64) -> Self {
        Self { end, usage: Usage { seconds, busy: (1.0 - free).clamp(0.0, 1.0) * seconds, ..Usage::default() } }
    }
}

/// What a source holds of one machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub instance: Instance,
    pub readings: Vec<Reading>,
}

/// Why a source gave nothing. Each reads as the end of a sentence that begins with the source's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("wants other credentials: {0}")]
    Unauthorized(String),
    #[error("refused the query: {0}")]
    Refused(String),
    #[error("gave something unexpected: {0}")]
    Garbled(String),
    #[error("sent more than {0}M")]
    TooLarge(usize),
}
