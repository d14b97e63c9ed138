//! What came of each task. In these documents, `at` is when the sweep was submitted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Head, TaskState};

/// A task's values by name. They stay JSON text, so that numbers keep every digit.
pub type Values = BTreeMap<String, Box<RawValue>>;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ResultPage {
    #[serde(flatten)]
    pub head: Head,
    /// How many match.
    pub total: usize,
    /// The `offset` of the next page, if there is one.
    pub next: Option<usize>,
    /// The names of these tasks' parameters, in the order of the sweep.
    pub param_names: Vec<String>,
    /// If any value was asked for, up to 1,000 names of those that these tasks have.
    pub value_names: BTreeSet<String>,
    pub results: Vec<TaskResult>,
}

/// A task, and the attempt that settled it. For a reused task, that was in an earlier sweep. Of a running attempt
/// there are only its host and its start.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskResult {
    pub task: String,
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
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProvenancePart {
    /// `input`, `copy`, `setup`, `program`, `file` or `variable`.
    pub kind: String,
    /// As the task names it.
    pub name: String,
    /// Where the host found it.
    pub path: Option<String>,
    /// A hash, or a size and a time. For a variable that was not set, it is empty.
    pub state: String,
}

impl ResultPage {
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

    /// Adds the page that follows this one.
    pub(crate) fn append(&mut self, page: Self) {
        for name in &page.param_names {
            self.add_param_name(name);
        }
        self.value_names.extend(page.value_names);
        self.results.extend(page.results);
        self.total = page.total;
        self.next = page.next;
    }
}
