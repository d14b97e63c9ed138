//! What users say about who goes first. These are stored formats.

use gleaner_model::{Seconds, SweepId};
use serde::{Deserialize, Serialize};

/// The share and the limit of a sweep or an account.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub share: f64,
    /// The most slots that it may hold at once.
    pub limit: Option<u32>,
}

impl Default for Quota {
    fn default() -> Self {
        Self { share: 1.0, limit: None }
    }
}

/// How one sweep competes for slots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharePolicy {
    pub priority: i32,
    pub quota: Quota,
    pub account: Option<String>,
    /// If the sweep is urgent, what becomes of the tasks whose slots it takes.
    pub preemption: Option<Preemption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Preemption {
    Suspend,
    Evict,
}

/// For a period, a host is one sweep's or one account's, or with neither nobody's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation<Time = Seconds> {
    pub from: Time,
    pub until: Time,
    pub sweep: Option<SweepId>,
    pub account: Option<String>,
}

impl<Time> Reservation<Time> {
    /// Whether the reservation keeps that sweep off the host.
    pub fn bars(&self, sweep: SweepId, terms: &SharePolicy) -> bool {
        self.sweep != Some(sweep) && (self.account.is_none() || self.account != terms.account)
    }
}
