//! What users say about who goes first. These are stored formats.

use serde::{Deserialize, Serialize};

use crate::domain::{Seconds, SweepId};

/// Of a sweep or an account.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quota {
    pub(crate) share: f64,
    /// The most slots that it may hold at once.
    pub(crate) limit: Option<u32>,
}

impl Default for Quota {
    fn default() -> Self {
        Self { share: 1.0, limit: None }
    }
}

/// Of a sweep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) priority: i32,
    pub(crate) quota: Quota,
    pub(crate) account: Option<String>,
    /// If it is urgent, what becomes of the tasks whose slots it takes.
    pub(crate) preemption: Option<Preemption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Preemption {
    Suspend,
    Evict,
}

/// For a period, a host is one sweep's or one account's, or with neither nobody's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reservation<Time = Seconds> {
    pub(crate) from: Time,
    pub(crate) until: Time,
    pub(crate) sweep: Option<SweepId>,
    pub(crate) account: Option<String>,
}

impl<Time> Reservation<Time> {
    pub(crate) fn bars(&self, sweep: SweepId, terms: &Terms) -> bool {
        self.sweep != Some(sweep) && (self.account.is_none() || self.account != terms.account)
    }
}
