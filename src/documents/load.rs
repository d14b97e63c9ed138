//! Hosts' load over time.

use serde::Serialize;
use utoipa::ToSchema;

use super::Head;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct LoadList {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// When the first point of each series begins, and how long each lasts.
    pub(crate) start: f64,
    pub(crate) step: f64,
    pub(crate) hosts: Vec<HostLoad>,
    /// The first forecasts of the latest sweeps, oldest first.
    pub(crate) forecasts: Vec<PastForecast>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct HostLoad {
    pub(crate) id: String,
    /// `null` if it is known only from imported history.
    pub(crate) cores: Option<u32>,
    pub(crate) drained: bool,
    /// The end of its latest sample.
    pub(crate) sampled: Option<f64>,
    pub(crate) fit: Option<Fit>,
    /// The owners' share of the whole machine, or `null` where it was not watched.
    pub(crate) owners: Vec<Option<f32>>,
    /// The share of its cores that guests held, less the time that they yielded.
    pub(crate) guests: Vec<f32>,
}

/// The owners of one CPU as an M/G/1 queue, fitted to the last day of history unless it is declared.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Fit {
    pub(crate) declared: bool,
    pub(crate) utilization: f64,
    /// Jobs a second.
    pub(crate) arrival_rate: f64,
    pub(crate) service_mean: f64,
    pub(crate) service_deviation: f64,
}

/// A forecast beside what happened. Its other times count from `began`.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct PastForecast {
    pub(crate) began: f64,
    pub(crate) command: String,
    pub(crate) tasks: u32,
    pub(crate) p10: f64,
    pub(crate) p50: f64,
    pub(crate) p90: f64,
    /// `null` unless every task succeeded.
    pub(crate) elapsed: Option<f64>,
}
