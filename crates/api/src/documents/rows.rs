//! A sweep's tasks in brief, with what each waits for, and the stages that they form.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Counts, Head, TaskState};

#[derive(Debug, Serialize, ToSchema)]
pub struct TaskRows {
    #[serde(flatten)]
    pub head: Head,
    /// How many match.
    pub total: usize,
    pub rows: Vec<TaskRow>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TaskRow {
    pub id: String,
    pub label: String,
    /// Its groups, and the parameters that its label does not show.
    pub keywords: String,
    pub state: TaskState,
    pub attempts: usize,
    /// These two are of the attempt that gave the task its state, or else of its last.
    pub host: Option<String>,
    pub elapsed: Option<f64>,
    pub reason: TaskReason,
}

/// Why a task is where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, ToSchema)]
pub struct TaskReason {
    /// What `why` says after the task's label.
    pub clauses: Vec<String>,
    /// The tasks that the clauses name.
    pub named: Vec<NamedTask>,
    /// How many of the tasks that it needs hold it up.
    pub held_up_by: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, ToSchema)]
pub struct NamedTask {
    pub id: String,
    pub label: String,
}

/// A workflow in outline. It is empty if no task waits for another.
#[derive(Debug, Serialize, ToSchema)]
pub struct Stages {
    #[serde(flatten)]
    pub head: Head,
    /// In the order in which their first tasks can run.
    pub stages: Vec<Stage>,
}

/// The tasks of one `<task>`, or tasks that are listed one by one and are alike.
#[derive(Debug, Serialize, ToSchema)]
pub struct Stage {
    pub name: String,
    /// The positions of the stages that some of its tasks wait for. Its own can be among them.
    pub after: Vec<usize>,
    #[serde(flatten)]
    pub counts: Counts,
}

/// What a report needs to list every task, by position. Only the report's own code reads it.
#[derive(Default, Serialize)]
pub struct TaskColumns {
    /// `None` where it is the label.
    pub id: Vec<Option<String>>,
    pub label: Vec<String>,
    pub keywords: Vec<String>,
    pub state: Vec<TaskState>,
    /// Empty if there are no stages.
    pub stage: Vec<u8>,
    /// Positions in `reasons`, which many tasks share.
    pub reason: Vec<usize>,
    pub reasons: Vec<TaskReason>,
}
