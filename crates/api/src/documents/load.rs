//! Hosts' load over time.

use serde::Serialize;
use utoipa::ToSchema;

use super::Head;

#[derive(Debug, Serialize, ToSchema)]
pub struct LoadList {
    #[serde(flatten)]
    pub head: Head,
    /// When the first point of each series begins, and how long each lasts.
    pub start: f64,
    pub step: f64,
    pub hosts: Vec<HostLoad>,
    /// The first forecasts of the latest sweeps, oldest first.
    pub forecasts: Vec<PastForecast>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct HostLoad {
    pub id: String,
    /// `null` if it is known only from imported history.
    pub cores: Option<u32>,
    pub drained: bool,
    /// The end of its latest sample.
    pub sampled: Option<f64>,
    /// The end of its latest sample or outage.
    pub recorded: Option<f64>,
    pub fit: Option<Fit>,
    /// The owners' share of the whole machine, or `null` where it was not watched.
    pub owners: Vec<Option<f32>>,
    /// The share of each step that samples cover.
    pub watched: Vec<f32>,
    /// The share of each step in which it was seen to be of no use. What neither this nor `watched` covers is unknown.
    pub outages: Vec<f32>,
    /// The share of its cores that guests held, less the time that they yielded.
    pub guests: Vec<f32>,
}

/// The owners of one CPU as an M/G/1 queue, fitted to the last day of history unless it is declared.
#[derive(Debug, Serialize, ToSchema)]
pub struct Fit {
    pub declared: bool,
    pub utilization: f64,
    /// Jobs a second.
    pub arrival_rate: f64,
    pub service_mean: f64,
    pub service_deviation: f64,
}

/// A forecast beside what happened. Its other times count from `began`.
#[derive(Debug, Serialize, ToSchema)]
pub struct PastForecast {
    pub began: f64,
    pub command: String,
    pub tasks: u32,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    /// `null` unless every task succeeded.
    pub elapsed: Option<f64>,
}
