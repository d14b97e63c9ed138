//! Who goes first where sweeps share hosts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Head;

/// Given in place of an account's name, this takes a sweep out of its account.
pub const NO_ACCOUNT: &str = "none";

/// Whether a sweep takes slots that others' tasks hold, and what becomes of those.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Urgent {
    No,
    Suspend,
    Evict,
}

/// What is not given stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SharingChange {
    /// The highest goes first. It is 0 at first.
    #[schema(minimum = -1000, maximum = 1000)]
    pub priority: Option<i32>,
    /// Sweeps of one priority get slots in proportion to this. It is 1 at first.
    #[schema(minimum = 0.001, maximum = 1000000)]
    pub share: Option<f64>,
    /// The most slots that it may hold at once. 0 lifts the limit.
    pub limit: Option<u32>,
    /// `none` takes it out of its account.
    pub account: Option<String>,
    pub urgent: Option<Urgent>,
}

/// What is not given stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountChange {
    /// For all its sweeps together. It is 1 at first.
    #[schema(minimum = 0.001, maximum = 1000000)]
    pub share: Option<f64>,
    /// The most slots that they may hold at once. 0 lifts the limit.
    pub limit: Option<u32>,
}

/// With neither a sweep nor an account, the host is kept free of all sweeps.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reserve {
    /// Such as `2h`, `fri 9:00`, ISO 8601 or Unix seconds. By default, now.
    pub from: Option<String>,
    /// The same. A duration or a time of day counts from `from`.
    #[schema(required)]
    pub until: String,
    /// A live one.
    pub sweep: Option<String>,
    pub account: Option<String>,
}

/// A sweep's terms, and what it has had on them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sharing {
    pub priority: i32,
    /// The same, as waiting has raised it.
    pub risen_priority: i32,
    pub share: f64,
    /// Its share counts this many times, for its deadline's sake.
    pub deadline_factor: f64,
    pub limit: Option<u32>,
    pub account: Option<String>,
    pub urgent: Urgent,
    /// Those that it holds.
    pub slots: u32,
    /// Slot-seconds, which count half as much with each day.
    pub usage: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    #[serde(flatten)]
    pub head: Head,
    /// The live ones: the urgent first, and then by priority.
    pub sweeps: Vec<QueuedSweep>,
    pub accounts: Vec<Account>,
    /// In order of time.
    pub reservations: Vec<HostReservation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuedSweep {
    pub number: i64,
    pub name: String,
    #[serde(flatten)]
    pub sharing: Sharing,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub name: String,
    pub share: f64,
    pub limit: Option<u32>,
    /// Those that its sweeps hold.
    pub slots: u32,
    /// Slot-seconds, which count half as much with each day.
    pub usage: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostReservation {
    pub host: String,
    pub from: f64,
    pub until: f64,
    pub sweep: Option<String>,
    pub account: Option<String>,
}
