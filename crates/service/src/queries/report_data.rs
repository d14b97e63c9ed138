//! How a sweep went: the summary that ends a run, and the dossier, which is all that a report shows.

use std::collections::BTreeMap;

use gleaner_api::documents::charts::ReportData;
use gleaner_api::documents::{Summary, SweepStatus, Trouble};
use gleaner_model::EndReason;
use gleaner_scheduler::tasks::TaskState;
use gleaner_store::{AttemptFilter, AttemptRow, SweepRecord};

use super::reasons::task_rows::task_columns;
use super::reasons::why::explain_tasks;
use super::{stages, status, task_list, timeline};
use crate::failures::FailureCause;
use crate::{Service, ServiceError, TaskList, blocking};

const STDERR_LINES_KEPT: usize = 10;
const MOST_STDERR_BYTES: usize = 4096;
/// A report has to be small enough to send.
const MOST_LOGS: usize = 200;
/// The loop is asked about so many of a live sweep's tasks.
const MOST_OPEN_EXPLAINED: usize = 1000;

pub async fn summary(service: &Service, record: SweepRecord) -> Result<Summary, ServiceError> {
    let status = status(service, record.clone()).await?;
    let list = task_list(service, record.id).await?;
    blocking(move || summarise(&list, status)).await
}

pub async fn report_data(service: &Service, record: SweepRecord) -> Result<ReportData, ServiceError> {
    let status = status(service, record.clone()).await?;
    let timeline = timeline(service, record.clone(), 0).await?;
    let list = task_list(service, record.id).await?;
    let can_run = |state| matches!(state, TaskState::Ready | TaskState::Held | TaskState::Running);
    let open = Vec::from_iter(list.states.tasks_where(can_run).take(MOST_OPEN_EXPLAINED));
    let (list, reasons) = explain_tasks(service, list, open.clone()).await?;
    let of_loop = open.into_iter().zip(reasons).filter_map(|(task, reason)| Some((task, reason?))).collect();
    blocking(move || {
        let with_logs = |task| -> Result<_, ServiceError> {
            let rows = list.store.attempts().list(list.record.id, AttemptFilter::Of(task))?;
            let last = rows.into_iter().rfind(|row| row.end.was_last_try);
            let (stdout, stderr) = last.map(|row| (row.stdout.text, row.stderr.text)).unwrap_or_default();
            Ok((list.sweep.workload.ordinal(task), (list.task(task)?, stdout, stderr)))
        };
        let failed = list.sweep.workload.sorted(list.states.tasks(TaskState::Failed));
        Ok(ReportData {
            summary: summarise(&list, status.clone())?,
            status,
            tasks: task_columns(&list, &timeline, of_loop)?,
            stages: stages(&list),
            rest: None,
            timeline,
            layout: list.layout()?,
            failed: failed.into_iter().take(MOST_LOGS).map(with_logs).collect::<Result<_, _>>()?,
        })
    })
    .await
}

fn summarise(list: &TaskList, status: SweepStatus) -> Result<Summary, ServiceError> {
    let record = &list.record;
    let counts = status.counts;
    let rows = list.store.attempts().list(record.id, AttemptFilter::Troubled)?;
    let promised = |level: usize| record.promise.map(|(_, quantiles)| (quantiles[level] - record.submitted).0);
    let flaws = record.end.as_ref().map(|end| end.flaws.clone()).unwrap_or_default();
    Ok(Summary {
        head: list.head(),
        number: status.number,
        name: status.name,
        state: status.state,
        reason: status.reason,
        bad_input: record
            .end
            .as_ref()
            .and_then(|end| end.fault.as_ref())
            .is_some_and(|&(_, is_bad_input)| is_bad_input),
        stopped: record.stopped.is_some(),
        done: counts.done,
        reused: counts.reused,
        failed: counts.failed,
        blocked: counts.blocked + if record.end.is_some() { counts.waiting } else { 0 },
        interrupted: counts.cancelled,
        postponed: counts.postponed,
        skipped: counts.skipped,
        copies: list.store.attempts().copies(record.id)?,
        elapsed: status.ended.unwrap_or_default() - status.submitted,
        first_forecast: promised(1),
        first_forecast_p10: promised(0),
        first_forecast_p90: promised(2),
        outdated: flaws.outdated,
        changes: flaws.changes,
        mixed: flaws.is_mixed,
        parked: flaws.parked.len(),
        failures: troubles(list, &rows, TaskState::Failed),
        undeclared: troubles(list, &rows, TaskState::Done),
        hosts: status.hosts,
        splits: status.splits,
    })
}

/// For each task in that state, which is `Failed` or `Done`, the last of the `rows` that put it there. They are in the
/// order of the sweep's files.
pub(super) fn troubles(list: &TaskList, rows: &[AttemptRow], state: TaskState) -> Vec<Trouble> {
    let is_decisive = |row: &&AttemptRow| match list.states.of(row.assignment.task) {
        TaskState::Failed => state == TaskState::Failed && row.end.was_last_try,
        other => state == other && matches!(row.end.reason, EndReason::Succeeded | EndReason::ChunkDone),
    };
    let by_ordinal = rows.iter().filter(is_decisive).map(|row| (list.sweep.workload.ordinal(row.assignment.task), row));
    BTreeMap::from_iter(by_ordinal).into_values().map(|row| trouble(list, row)).collect()
}

/// An attempt that failed or left undeclared files, with the end of its error output.
fn trouble(list: &TaskList, row: &AttemptRow) -> Trouble {
    let task = list.sweep.task(row.assignment.task);
    let lines: Vec<&str> = row.stderr.text.trim_end().lines().collect();
    let tail = lines[lines.len().saturating_sub(STDERR_LINES_KEPT)..].join("\n");
    let cause = row.end.reason.is_failure().then(|| FailureCause::of(row, &task));
    Trouble {
        cause: cause.as_ref().map(FailureCause::id),
        error: cause.and_then(FailureCause::into_error),
        label: task.label(),
        task: task.name,
        host: row.assignment.host.clone(),
        reason: row.message.clone(),
        stderr: tail[tail.floor_char_boundary(tail.len().saturating_sub(MOST_STDERR_BYTES))..].to_owned(),
        files: row.undeclared.clone(),
        kept: row.kept.clone(),
    }
}
