//! What the service makes of a sweep's figures. The terminal and the dashboard both show these words as they are.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Standing {
    /// It leaves some of its tasks for later.
    pub pilot: bool,
    /// `null` without a deadline.
    pub verdict: Option<DeadlineVerdict>,
    /// Sentences on what its state, its counts and its forecast do not show.
    pub notices: Vec<String>,
    /// The notices and the verdict in a few words each, for a list of sweeps.
    pub remarks: Vec<String>,
    pub offers: Offers,
    /// The time from its submission to its end, as first forecast. `null` unless it has run all that it was to run.
    pub first_forecast: Option<FirstForecast>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeadlineOutcome {
    /// The deadline is ahead, and the sweep may meet it.
    Open,
    /// The deadline is ahead, but the sweep cannot meet it unless tasks are retried.
    Lost,
    /// The deadline has passed, and the sweep is not over.
    Overdue,
    Met,
    Missed,
    /// The sweep is a pilot, or was cancelled before its deadline.
    Void,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadlineVerdict {
    pub outcome: DeadlineOutcome,
    /// Such as `82%`, `overdue` or `missed`.
    pub word: String,
    /// Such as `missed its deadline`.
    pub clause: String,
    /// With the reason.
    pub sentence: String,
}

/// What can be done to a sweep as it stands.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Offers {
    pub pause: bool,
    pub resume: bool,
    pub cancel: bool,
    /// The number of tasks that a retry gives another try.
    pub retry: usize,
    /// Its failures have stopped it, and would stop a retry too unless that has another `max_fails`.
    pub stopped: bool,
    /// The number of results that were out of date at its end. A retry runs them again or keeps them.
    pub outdated: usize,
    /// The number of results that wait in the state folder. A retry puts them in place.
    pub parked: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct FirstForecast {
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
}
