//! Who goes first where sweeps share hosts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Head;

/// In place of an account's name.
pub(crate) const NO_ACCOUNT: &str = "none";

/// Whether a sweep takes slots that others' tasks hold, and what becomes of those.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum Urgent {
    No,
    Suspend,
    Evict,
}

/// What is not given stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SharingChange {
    /// The highest goes first. It is 0 at first.
    #[schema(minimum = -1000, maximum = 1000)]
    pub(crate) priority: Option<i32>,
    /// Sweeps of one priority get slots in proportion to this. It is 1 at first.
    #[schema(minimum = 0.001, maximum = 1000000)]
    pub(crate) share: Option<f64>,
    /// The most slots that it may hold at once. 0 lifts the limit.
    pub(crate) limit: Option<u32>,
    /// `none` takes it out of its account.
    pub(crate) account: Option<String>,
    pub(crate) urgent: Option<Urgent>,
}

/// What is not given stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AccountChange {
    /// For all its sweeps together. It is 1 at first.
    #[schema(minimum = 0.001, maximum = 1000000)]
    pub(crate) share: Option<f64>,
    /// The most slots that they may hold at once. 0 lifts the limit.
    pub(crate) limit: Option<u32>,
}

/// With neither a sweep nor an account, the host is kept free of all sweeps.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reserve {
    /// Such as `2h`, `fri 9:00`, ISO 8601 or Unix seconds. By default, now.
    pub(crate) from: Option<String>,
    /// The same. A duration or a time of day counts from `from`.
    #[schema(required)]
    pub(crate) until: String,
    /// A live one.
    pub(crate) sweep: Option<String>,
    pub(crate) account: Option<String>,
}

/// A sweep's terms, and what it has had on them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Sharing {
    pub(crate) priority: i32,
    /// The same, as waiting has raised it.
    pub(crate) risen_priority: i32,
    pub(crate) share: f64,
    /// Its share counts this many times, for its deadline's sake.
    pub(crate) deadline_factor: f64,
    pub(crate) limit: Option<u32>,
    pub(crate) account: Option<String>,
    pub(crate) urgent: Urgent,
    /// Those that it holds.
    pub(crate) slots: u32,
    /// Slot-seconds, which count half as much with each day.
    pub(crate) usage: f64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Queue {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// The live ones: the urgent first, and then by priority.
    pub(crate) sweeps: Vec<QueuedSweep>,
    pub(crate) accounts: Vec<Account>,
    /// In order of time.
    pub(crate) reservations: Vec<HostReservation>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct QueuedSweep {
    pub(crate) number: i64,
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) sharing: Sharing,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) share: f64,
    pub(crate) limit: Option<u32>,
    /// Those that its sweeps hold.
    pub(crate) slots: u32,
    /// Slot-seconds, which count half as much with each day.
    pub(crate) usage: f64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostReservation {
    pub(crate) host: String,
    pub(crate) from: f64,
    pub(crate) until: f64,
    pub(crate) sweep: Option<String>,
    pub(crate) account: Option<String>,
}
