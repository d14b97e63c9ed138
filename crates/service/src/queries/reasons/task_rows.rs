//! The list of tasks that the dashboard and the report show: found by words, state and stage, each with its reason.

use std::collections::{BTreeMap, HashMap};

use gleaner_api::documents::charts::Timeline;
use gleaner_api::documents::rows::{TaskColumns, TaskReason, TaskRow, TaskRows};
use gleaner_api::documents::{AttemptState, TaskState};
use gleaner_model::{SweepId, TaskId};
use gleaner_spec::Problem;

use super::task_reasons::{TaskExplainer, explain_success, holding_up, plain_reason};
use super::why::explain_tasks;
use crate::queries::task_list;
use crate::queries::task_list::search::keywords;
use crate::{Service, ServiceError, TaskList, blocking};

/// A task has to match each part that is given.
pub struct RowFilter {
    /// Words that are all in its label, parameters or groups.
    pub search: String,
    /// Any of these.
    pub states: Vec<TaskState>,
    pub stage: Option<usize>,
    /// Its id.
    pub task: Option<String>,
    /// The id of a task that it holds up.
    pub holding_up: Option<String>,
}

pub async fn task_rows(
    service: &Service,
    sweep: SweepId,
    filter: RowFilter,
    (offset, limit): (usize, usize),
) -> Result<TaskRows, ServiceError> {
    let list = task_list(service, sweep).await?;
    let (list, matches) = blocking(move || filter.apply(&list).map(|matches| (list, matches))).await?;
    let shown = Vec::from_iter(matches.iter().copied().skip(offset).take(limit));
    let (list, reasons) = explain_tasks(service, list, shown.clone()).await?;
    blocking(move || {
        let rows = shown.into_iter().zip(reasons).map(|(task, reason)| row(&list, task, reason.unwrap_or_default()));
        Ok(TaskRows { head: list.head(), total: matches.len(), rows: rows.collect::<Result<_, _>>()? })
    })
    .await
}

impl RowFilter {
    fn apply(&self, list: &TaskList) -> Result<Vec<TaskId>, ServiceError> {
        let workload = &list.sweep.workload;
        let mut tasks = match &self.holding_up {
            Some(name) => holding_up(list, list.find(name)?),
            None => workload.tasks().collect(),
        };
        if let Some(name) = &self.task {
            let wanted = list.find(name)?;
            tasks.retain(|&task| task == wanted);
        }
        if !self.states.is_empty() {
            tasks.retain(|&task| self.states.contains(&list.state(task)));
        }
        if let Some(stage) = self.stage {
            let outline = list.listing.outline(&list.sweep);
            if stage >= outline.stage_count() {
                let problem = format!("the sweep has {} stages, and so no stage {stage}", outline.stage_count());
                return Err(Problem::new(problem).suggest("they are counted from 0").into());
            }
            tasks.retain(|&task| usize::from(outline.stage_by_ordinal()[workload.ordinal(task)]) == stage);
        }
        if !self.search.trim().is_empty() {
            let is_found = list.listing.search_index(&list.sweep).matches(&self.search);
            tasks.retain(|&task| is_found[workload.ordinal(task)]);
        }
        Ok(tasks)
    }
}

fn row(list: &TaskList, id: TaskId, reason: TaskReason) -> Result<TaskRow, ServiceError> {
    let task = list.task(id)?;
    // No one chunk tells where a split ran, or for how long.
    let attempt = task.telling_attempt().filter(|it| it.chunk.is_none() || task.state == TaskState::Failed);
    Ok(TaskRow {
        keywords: keywords(&list.sweep.task(id)),
        state: task.state,
        attempts: task.attempts.len(),
        host: attempt.map(|attempt| attempt.host.clone()),
        elapsed: attempt.map(|attempt| attempt.elapsed),
        reason,
        id: task.id,
        label: task.label,
    })
}

/// Every task, for a report. `of_loop` has the reasons of those open tasks that the loop was asked about.
pub(in crate::queries) fn task_columns(
    list: &TaskList,
    timeline: &Timeline,
    mut of_loop: BTreeMap<TaskId, TaskReason>,
) -> Result<TaskColumns, ServiceError> {
    let workload = &list.sweep.workload;
    // The timeline has every success already, which spares a look into the store for each task.
    let ended = &timeline.ended;
    let successes = (0..ended.task.len()).filter(|&at| ended.outcome[at] == AttemptState::Done);
    let hosts: HashMap<_, _> = successes.map(|at| (ended.task[at], &timeline.hosts[ended.host[at]])).collect();
    let mut explainer = TaskExplainer::new(list);
    let mut numbers = HashMap::new();
    let stage = list.listing.outline(&list.sweep).stage_by_ordinal().to_vec();
    let mut columns = TaskColumns { stage, ..TaskColumns::default() };
    for (ordinal, id) in workload.tasks().enumerate() {
        let reason = match (list.state(id), hosts.get(&ordinal)) {
            (TaskState::Done, Some(host)) if !list.sweep.is_split(id) => plain_reason(explain_success(host)),
            _ => explainer.explain(id)?.or_else(|| of_loop.remove(&id)).unwrap_or_default(),
        };
        let number = *numbers.entry(reason).or_insert_with_key(|reason| {
            columns.reasons.push(reason.clone());
            columns.reasons.len() - 1
        });
        let task = list.sweep.task(id);
        let label = task.label();
        columns.reason.push(number);
        columns.state.push(list.state(id));
        columns.keywords.push(keywords(&task));
        columns.id.push(Some(task.name).filter(|name| *name != label));
        columns.label.push(label);
    }
    Ok(columns)
}
