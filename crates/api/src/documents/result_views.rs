//! Results in the shapes that the dashboard reads: in columns, as what has changed, and one at a time with its files.
//!
//! In these documents, `at` is when the sweep was submitted, and a task's position counts from 0 in the sweep's order.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;

use super::{Head, TaskResult, TaskState};

/// Enough to tell which rows of a table of results have to be read again.
#[derive(Debug, Serialize, ToSchema)]
pub struct ResultChanges {
    #[serde(flatten)]
    pub head: Head,
    /// When it changes, tasks may have moved, and every row has to be read again.
    pub revision: i64,
    /// The `after` of the next request.
    pub next: i64,
    /// Every task's state, in order.
    pub outcomes: Vec<OutcomeRun>,
    /// The positions of the tasks of which an attempt has ended since `after`.
    pub ended: BTreeSet<usize>,
}

/// Consecutive tasks in one state.
#[derive(Debug, Serialize, ToSchema)]
pub struct OutcomeRun {
    pub outcome: TaskState,
    pub count: usize,
}

/// Some rows of `results`, with a list for each column. Parameters and values are text, so that they keep every digit.
#[derive(Debug, Serialize, ToSchema)]
pub struct ResultColumns {
    #[serde(flatten)]
    pub head: Head,
    /// Each row's task.
    pub positions: Vec<usize>,
    /// `task`, `outcome`, `host`, `version` and `unread`, and the `command` as it was written, with its `folder`.
    pub texts: Vec<TextColumn>,
    /// `start`, `elapsed`, `cpu`, `peak_memory` and `exit_code`.
    pub figures: BTreeMap<String, Vec<Option<f64>>>,
    pub params: Vec<TextColumn>,
    /// Those asked for that any of these rows has.
    pub values: Vec<TextColumn>,
    /// Up to 1,000 names of the values that these rows have.
    pub value_names: BTreeSet<String>,
    /// With `shared_values`, those that `gleaner results` shows when none is named.
    pub shared_values: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TextColumn {
    pub name: String,
    /// Each text once.
    pub texts: Vec<String>,
    /// For each row, 0 if it has nothing here, or else which of `texts` it has, counted from 1.
    pub codes: Vec<u32>,
}

/// One task's row of `results`, its values and its files.
#[derive(Debug, Serialize, ToSchema)]
pub struct ResultDetail {
    #[serde(flatten)]
    pub head: Head,
    /// Its `values` are left out.
    pub result: TaskResult,
    /// Every value as text, so that it keeps every digit.
    pub values: BTreeMap<String, String>,
    /// A later sweep has replaced this result, so its files are gone.
    pub superseded: bool,
    /// How many files the result has. `outputs` lists the first 500.
    pub output_count: usize,
    pub outputs: Vec<RecordedOutput>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RecordedOutput {
    /// Relative to the task's folder if it is in there, or `disk:path` if it stays on a host.
    pub path: String,
    /// Bytes, as it was written. It is `null` for a file that stays on a host.
    pub size: Option<u64>,
    /// Why it cannot be fetched.
    pub problem: Option<String>,
}

/// What a report holds of a sweep's results. Only the report's own code reads it.
#[derive(Serialize)]
pub struct SavedResults {
    pub changes: ResultChanges,
    pub pages: Vec<ResultColumns>,
    /// The first tasks that have succeeded, by their labels.
    pub details: BTreeMap<String, ResultDetail>,
}
