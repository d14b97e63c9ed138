//! A sweep in columns, for drawing. `at` is when it was submitted, and a task is its position in the sweep.

use std::collections::BTreeMap;

use gleaner_model::{Probability, Seconds};
use gleaner_predict::Distribution;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::rows::{Stages, TaskColumns};
use super::{AttemptState, Head, SweepStatus, TaskStatus};

/// What has run where, and when the rest should end.
#[derive(Debug, Serialize, ToSchema)]
pub struct Timeline {
    #[serde(flatten)]
    pub head: Head,
    /// When this changes, so may tasks' positions and the layout, and both have to be read afresh.
    pub revision: i64,
    /// Give this as `after`, to get only the attempts that have ended since.
    pub next: i64,
    /// Some have already.
    pub more: bool,
    /// The names that this document's attempts refer to by position.
    pub hosts: Vec<String>,
    pub ended: AttemptColumns,
    /// All of them, whatever `after` is. They end at the present.
    pub running: AttemptColumns,
    /// The latest, or the first once the sweep is over.
    pub forecast: Option<Curve>,
}

/// Lists of one length, named as the fields of an attempt are.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct AttemptColumns {
    pub task: Vec<usize>,
    pub host: Vec<usize>,
    pub slots: Vec<u32>,
    pub outcome: Vec<AttemptState>,
    pub copy: Vec<bool>,
    pub assigned: Vec<f64>,
    pub start: Vec<f64>,
    pub end: Vec<f64>,
    pub collected: Vec<f64>,
    pub yielded: Vec<f64>,
    /// For each attempt that did a chunk of a divisible load: its place in the lists, and the part of the load that it did.
    pub chunks: Vec<(usize, f64)>,
}

/// The distribution of a sweep's end.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Curve {
    pub made: f64,
    /// 101 times, from p0 to p100. The outer two are really p0.1 and p99.9.
    pub percentiles: Vec<f64>,
}

impl Curve {
    /// The distribution counts from `made`.
    pub fn of(distribution: &Distribution, made: Seconds) -> Self {
        let level = |percent: u32| Probability::new((f64::from(percent) / 100.0).clamp(0.001, 0.999));
        let percentiles = (0..=100).map(|percent| (made + distribution.quantile(level(percent))).0).collect();
        Self { made: made.0, percentiles }
    }
}

/// What stays the same during one revision of a timeline.
#[derive(Debug, Serialize, ToSchema)]
pub struct Layout {
    #[serde(flatten)]
    pub head: Head,
    pub revision: i64,
    pub plan: Option<FirstPlan>,
    pub parameters: Vec<ParameterRun>,
    /// Some tasks wait for others, so it has stages.
    pub workflow: bool,
}

/// The first plan that was made for the tasks, with a list for each field of its bars.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FirstPlan {
    /// `start` and `end` count from this.
    pub made: f64,
    /// Costs had no unit, so its times are only in proportion.
    pub relative: bool,
    /// Empty if no task waits for another.
    pub critical_path: Vec<usize>,
    pub hosts: Vec<String>,
    pub task: Vec<usize>,
    pub host: Vec<usize>,
    pub slot: Vec<u32>,
    pub slots: Vec<u32>,
    pub start: Vec<f64>,
    pub end: Vec<f64>,
}

/// A parameter of `count` tasks from `first` on. They go round `values`, with `stride` neighbours to each.
#[derive(Debug, Serialize, ToSchema)]
pub struct ParameterRun {
    pub name: String,
    pub first: usize,
    pub count: usize,
    pub stride: u32,
    pub values: Vec<f64>,
    /// If it is not a number, `values` are positions in this.
    pub labels: Option<Vec<String>>,
}

/// All that a report shows. Only the report's own code reads it.
#[derive(Serialize)]
pub struct ReportData {
    pub status: SweepStatus,
    pub summary: super::Summary,
    pub timeline: Timeline,
    pub layout: Layout,
    pub tasks: TaskColumns,
    pub stages: Stages,
    /// For a pilot that is over, the forecast of the tasks that it has left, if one can be made.
    pub rest: Option<serde_json::Value>,
    /// The first failed tasks by position, with the ends of their standard output and error.
    pub failed: BTreeMap<usize, (TaskStatus, String, String)>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DashboardWanted {
    /// On loopback. By default, one that it is on already, or any that is free.
    pub port: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Dashboard {
    #[serde(flatten)]
    pub head: Head,
    pub port: u16,
    /// It holds a key that does all that the token does, until the service stops.
    pub url: String,
}
