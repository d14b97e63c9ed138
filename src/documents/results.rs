//! What came of each task. In these documents, `at` is when the sweep was submitted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Head, TaskState};

/// They stay JSON text, so that numbers keep every digit.
pub(crate) type Values = BTreeMap<String, Box<RawValue>>;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ResultPage {
    #[serde(flatten)]
    pub(crate) head: Head,
    /// How many match.
    pub(crate) total: usize,
    /// The `offset` of the next page, if there is one.
    pub(crate) next: Option<usize>,
    /// The names of these tasks' parameters, in the order of the sweep.
    pub(crate) param_names: Vec<String>,
    /// If any value was asked for, up to 1,000 names of those that these tasks have.
    pub(crate) value_names: BTreeSet<String>,
    pub(crate) results: Vec<TaskResult>,
}

/// A task, and the attempt that settled it or is running. For a reused task, that was in an earlier sweep.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskResult {
    pub(crate) task: String,
    pub(crate) params: BTreeMap<String, String>,
    pub(crate) outcome: TaskState,
    pub(crate) host: Option<String>,
    pub(crate) start: Option<f64>,
    /// Seconds from its start to its exit.
    pub(crate) elapsed: Option<f64>,
    /// Seconds of CPU time.
    pub(crate) cpu: Option<f64>,
    /// Bytes.
    pub(crate) peak_memory: Option<u64>,
    pub(crate) exit_code: Option<i32>,
    /// Why it did not succeed.
    pub(crate) reason: Option<String>,
    /// A short name that all results with one provenance share.
    pub(crate) version: Option<String>,
    /// The git commit that the sweep's folder was at when the task's inputs were taken.
    pub(crate) commit: Option<String>,
    /// What the result was made from.
    pub(crate) provenance: Vec<ProvenancePart>,
    /// Those asked for that it has. Numbers that JSON lacks are the strings `NaN`, `Infinity` and `-Infinity`.
    #[schema(value_type = BTreeMap<String, serde_json::Value>)]
    pub(crate) values: Values,
    /// Why some of its output was not searched for values.
    pub(crate) unread: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ProvenancePart {
    /// `input`, `copy`, `setup`, `program`, `file` or `variable`.
    pub(crate) kind: String,
    /// As the task names it.
    pub(crate) name: String,
    /// Where the host found it.
    pub(crate) path: Option<String>,
    /// A hash, or a size and a time. For a variable that was not set, it is empty.
    pub(crate) state: String,
}

impl ResultPage {
    pub(crate) const MOST_VALUES: usize = 1000;

    /// Whether asking for `asked` gives the value `name`: it is that, or lies within it.
    pub(crate) fn covers(asked: &str, name: &str) -> bool {
        name.strip_prefix(asked).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub(crate) fn note_param(&mut self, name: &String) {
        if !self.param_names.contains(name) {
            self.param_names.push(name.clone());
        }
    }
}
