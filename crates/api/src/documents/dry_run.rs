//! What a submission would do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Head, Message};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DryRun {
    #[serde(flatten)]
    pub head: Head,
    /// The live sweep that it would join.
    pub joins: Option<String>,
    /// The live sweep that it would wait for, as that has some of the same tasks. They may be done by then.
    pub waits_for: Option<String>,
    /// How many tasks would run.
    pub task_count: usize,
    /// How many have a result that would be reused.
    pub done: usize,
    /// How many a pilot would leave for later.
    pub postponed: usize,
    /// What only a run can tell, as it depends on the results of these tasks.
    #[serde(default)]
    pub undecided: Option<String>,
    pub hosts: Vec<String>,
    /// The first million of those that would run, in the order of the sweep's files.
    pub tasks: Vec<PlannedTask>,
    /// What a real run would stop at until it is decided. The tasks are those that would run if it were allowed.
    pub obstacle: Option<Message>,
    pub warnings: Vec<Message>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PlannedTask {
    pub id: String,
    /// Its id, with its parameters where that does not show them.
    pub label: String,
    /// What `--tag` puts before its lines.
    pub tag: String,
    pub params: BTreeMap<String, String>,
    pub argv: Vec<String>,
    /// Shell text that does what the task does, with its parameters' values in place.
    pub command: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub why: String,
    /// It has had a result, which no longer counts.
    pub outdated: bool,
}
