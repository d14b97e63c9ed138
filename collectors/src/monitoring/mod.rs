//! Load that other monitoring has recorded. As for the agent, a CPU that waits for I/O is free.
//!
//! [`ganglia`], [`prometheus`] and [`sadf`] each turn one system's format into [`Reading`]s. `client` asks the
//! `servers`, and [`candidates`] finds a host among the names that they use.

#[cfg(feature = "network")]
mod client;
pub mod ganglia;
mod naming;
pub mod prometheus;
pub mod sadf;
mod servers;
#[cfg(feature = "network")]
mod trust;

#[cfg(feature = "network")]
pub use client::{Session, describe_failure, http_client};
pub use naming::{Instance, candidates};
pub use servers::{Credentials, Gmond, Prometheus};

use crate::Usage;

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

/// A time in which a machine was not running, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Downtime {
    pub start: f64,
    pub end: f64,
}

impl Downtime {
    /// A longer silence before a restart may as well be one of the monitoring. This is enough for a long weekend.
    pub const LONGEST: f64 = 5.0 * 86400.0;
}

/// What a source holds of one machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub instance: Instance,
    pub readings: Vec<Reading>,
    pub downtimes: Vec<Downtime>,
}

/// Why a source gave nothing. Each reads as the end of a sentence that begins with the source's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MonitoringError {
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
