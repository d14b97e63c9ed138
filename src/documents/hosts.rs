//! The hosts that the service watches.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Head;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum HostState {
    Connecting,
    Connected,
    /// It starts nothing for now: outside its hours, at its owner's wish, or for want of memory or disk space.
    Closed,
    Drained,
    /// Tasks fail there that succeed elsewhere, or that is being checked.
    Quarantined,
    /// It is out of reach, and may be working on, as its lease still runs.
    Disconnected,
    /// Its lease has run out, or it was never reached.
    Lost,
    /// It cannot run this sweep.
    Unusable,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostStatus {
    pub(crate) id: String,
    pub(crate) state: HostState,
    /// Why it is out of use.
    pub(crate) problem: Option<String>,
    /// It came from `host add`.
    pub(crate) pooled: bool,
    /// The live sweeps that may use it.
    pub(crate) sweeps: Vec<String>,
    pub(crate) slots: u32,
    pub(crate) running: usize,
    /// Those of the running attempts that are stopped for an owner.
    pub(crate) yielding: usize,
    /// Attempts that its agent holds and has not begun.
    pub(crate) queued: usize,
    pub(crate) cores: Option<u32>,
    pub(crate) speed: Option<f64>,
    /// Bytes.
    pub(crate) memory: Option<u64>,
    /// The owners' share of the whole machine in the latest sample.
    pub(crate) busy: Option<f64>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostList {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) hosts: Vec<HostStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Cleaned {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// Those that had anything.
    pub(crate) hosts: Vec<CleanedHost>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CleanedHost {
    pub(crate) id: String,
    /// How many sweeps' folders went.
    pub(crate) runs: Option<usize>,
    pub(crate) problem: Option<String>,
}
