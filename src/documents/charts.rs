//! A sweep in columns, for drawing. `at` is when it was submitted, and a task is its position in the sweep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AttemptState, Head, SweepStatus, TaskStatus};
use crate::domain::{Probability, Seconds};
use crate::predict::Distribution;

/// What has run where, and when the rest should end.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Timeline {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// When this changes, so may tasks' positions and the layout, and both have to be read afresh.
    pub(crate) revision: i64,
    /// Give this as `after`, to get only the attempts that have ended since.
    pub(crate) next: i64,
    /// Some have already.
    pub(crate) more: bool,
    /// The names that this document's attempts refer to by position.
    pub(crate) hosts: Vec<String>,
    pub(crate) ended: AttemptColumns,
    /// All of them, whatever `after` is. They end at the present.
    pub(crate) running: AttemptColumns,
    /// The latest, or the first once the sweep is over.
    pub(crate) forecast: Option<Curve>,
}

/// Lists of one length, named as the fields of an attempt are.
#[derive(Debug, Default, Serialize, ToSchema)]
pub(crate) struct AttemptColumns {
    pub(crate) task: Vec<usize>,
    pub(crate) host: Vec<usize>,
    pub(crate) slots: Vec<u32>,
    pub(crate) outcome: Vec<AttemptState>,
    pub(crate) copy: Vec<bool>,
    pub(crate) assigned: Vec<f64>,
    pub(crate) start: Vec<f64>,
    pub(crate) end: Vec<f64>,
    pub(crate) collected: Vec<f64>,
    pub(crate) yielded: Vec<f64>,
}

/// The distribution of a sweep's end.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Curve {
    pub(crate) made: f64,
    /// 101 times, from p0 to p100. The outer two are really p0.1 and p99.9.
    pub(crate) percentiles: Vec<f64>,
}

impl Curve {
    /// The distribution counts from `made`.
    pub(crate) fn of(distribution: &Distribution, made: Seconds) -> Self {
        let level = |percent: u32| Probability::new((f64::from(percent) / 100.0).clamp(0.001, 0.999));
        let percentiles = (0..=100).map(|percent| (made + distribution.quantile(level(percent))).0).collect();
        Self { made: made.0, percentiles }
    }
}

/// What stays the same during one revision of a timeline.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Layout {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) revision: i64,
    pub(crate) plan: Option<FirstPlan>,
    pub(crate) parameters: Vec<ParameterRun>,
}

/// The first plan that was made for the tasks, with a list for each field of its bars.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct FirstPlan {
    /// `start` and `end` count from this.
    pub(crate) made: f64,
    /// Costs had no unit, so its times are only in proportion.
    pub(crate) relative: bool,
    /// Empty if no task waits for another.
    pub(crate) critical_path: Vec<usize>,
    pub(crate) hosts: Vec<String>,
    pub(crate) task: Vec<usize>,
    pub(crate) host: Vec<usize>,
    pub(crate) slot: Vec<u32>,
    pub(crate) slots: Vec<u32>,
    pub(crate) start: Vec<f64>,
    pub(crate) end: Vec<f64>,
}

/// A parameter of `count` tasks from `first` on. They go round `values`, with `stride` neighbours to each.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct ParameterRun {
    pub(crate) name: String,
    pub(crate) first: usize,
    pub(crate) count: usize,
    pub(crate) stride: u32,
    pub(crate) values: Vec<f64>,
    /// If it is not a number, `values` are positions in this.
    pub(crate) labels: Option<Vec<String>>,
}

/// All that a report shows. Only the report's own code reads it.
#[derive(Serialize)]
pub(crate) struct Dossier {
    pub(crate) status: SweepStatus,
    pub(crate) summary: super::Summary,
    pub(crate) timeline: Timeline,
    pub(crate) layout: Layout,
    pub(crate) labels: Vec<String>,
    /// The first failed tasks by position, with the ends of their standard output and error.
    pub(crate) failed: BTreeMap<usize, (TaskStatus, String, String)>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DashboardWanted {
    /// On loopback. By default, one that it is on already, or any that is free.
    pub(crate) port: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Dashboard {
    #[serde(flatten)]
    pub(crate) head: Head,
    pub(crate) port: u16,
    /// It holds a key that does all that the token does, until the service stops.
    pub(crate) url: String,
}
