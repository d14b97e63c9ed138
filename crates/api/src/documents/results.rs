//! What came of each task. In these documents, `at` is when the sweep was submitted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Head, TaskState};

/// A task's values by name. They stay JSON text, so that numbers keep every digit.
pub type Values = BTreeMap<String, Box<RawValue>>;

/// Which values a table of results has, and how its rows are joined and ordered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResultQuery {
    pub values: Vec<String>,
    pub all_values: bool,
    /// Also the values that most tasks have.
    pub shared_values: bool,
    /// The rows of every sweep of the name.
    pub all: bool,
    /// Parameters. Tasks that differ only in these get one row.
    pub mean_over: Vec<String>,
    /// Columns, each with a `-` before it to sort downwards.
    pub sort: Vec<String>,
    pub top: Option<usize>,
}

impl ResultQuery {
    /// Whether a page depends on the tasks of other pages.
    pub fn needs_every_row(&self) -> bool {
        self.all || !self.mean_over.is_empty() || !self.sort.is_empty() || self.top.is_some()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResultPage {
    #[serde(flatten)]
    pub head: Head,
    /// The sweeps that the rows are from, oldest first. `at` is that of the last.
    pub sweeps: Vec<ShownSweep>,
    /// How many rows all pages have.
    pub total: usize,
    /// The `offset` of the next page, if there is one.
    pub next: Option<usize>,
    /// The names of these tasks' parameters, in the order of the sweep.
    pub param_names: Vec<String>,
    /// If any value was asked for, up to 1,000 names of those that these tasks have.
    pub value_names: BTreeSet<String>,
    /// With `all`, `mean_over`, `sort` or `top`: the inputs and environments that differ from one row to another, and
    /// `the command` if joined sweeps differ in that.
    pub mixed: BTreeSet<String>,
    pub results: Vec<TaskResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ShownSweep {
    pub number: i64,
    pub name: String,
    pub folder: String,
}

/// A task, and the attempt that settled it. For a reused task, that was in an earlier sweep. Of a running attempt
/// there are only its host and its start.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskResult {
    pub task: String,
    /// The number of its sweep.
    pub sweep: i64,
    pub params: BTreeMap<String, String>,
    pub outcome: TaskState,
    pub host: Option<String>,
    pub start: Option<f64>,
    /// Seconds from its start to its exit.
    pub elapsed: Option<f64>,
    /// Seconds of CPU time.
    pub cpu: Option<f64>,
    /// Bytes.
    pub peak_memory: Option<u64>,
    pub exit_code: Option<i32>,
    /// Why it did not succeed.
    pub reason: Option<String>,
    /// A short name that all results with one provenance share.
    pub version: Option<String>,
    /// The git commit that the sweep's folder was at when the task's inputs were taken.
    pub commit: Option<String>,
    /// What the result was made from.
    pub provenance: Vec<ProvenancePart>,
    /// Those asked for that it has. Numbers that JSON lacks are the strings `NaN`, `Infinity` and `-Infinity`.
    #[schema(value_type = BTreeMap<String, serde_json::Value>)]
    pub values: Values,
    /// Why some of its output was not searched for values.
    pub unread: Option<String>,
    /// Present if the row stands for several tasks. Its figures and values are then their means, `task` is the first
    /// of them, and `outcome` is that of the first that has not succeeded.
    pub mean: Option<Mean>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Mean {
    /// How many tasks have succeeded, and so count.
    pub tasks: usize,
    /// How many have not.
    pub left_out: usize,
    /// The sample standard deviation of each value that two or more of them have as a finite number.
    pub deviations: BTreeMap<String, f64>,
}

impl TaskResult {
    /// Whether its values are those of tasks that have succeeded.
    pub fn has_result(&self) -> bool {
        let has_succeeded = matches!(self.outcome, TaskState::Done | TaskState::Reused);
        self.mean.as_ref().map_or(has_succeeded, |mean| mean.tasks > 0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProvenancePart {
    /// `input`, `copy`, `project`, `environment`, `setup`, `program`, `file` or `variable`.
    pub kind: String,
    /// As the task names it.
    pub name: String,
    /// Where the host found it.
    pub path: Option<String>,
    /// A hash, or a size and a time. For a variable that was not set, it is empty.
    pub state: String,
}

impl ResultPage {
    pub const MIXED_COMMAND: &str = "the command";
    pub const MOST_VALUES: usize = 1000;

    /// Whether asking for `asked` gives the value `name`: it is that, or lies within it.
    pub fn covers(asked: &str, name: &str) -> bool {
        name.strip_prefix(asked).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub fn add_param_name(&mut self, name: &String) {
        if !self.param_names.contains(name) {
            self.param_names.push(name.clone());
        }
    }

    /// Adds the names of the other page's parameters and values.
    pub fn add_names_of(&mut self, page: &Self) {
        for name in &page.param_names {
            self.add_param_name(name);
        }
        self.value_names.extend(page.value_names.iter().cloned());
    }

    /// Adds the page that follows this one.
    pub(crate) fn append(&mut self, page: Self) {
        self.add_names_of(&page);
        self.results.extend(page.results);
        self.total = page.total;
        self.next = page.next;
    }
}
