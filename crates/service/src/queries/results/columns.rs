//! Rows in columns, for a client that keeps a whole table and follows a live sweep.
//!
//! It asks for the [`result_changes`], and then for the [`result_columns`] of just those rows that differ from its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use gleaner_api::documents::result_views::{OutcomeRun, ResultChanges, ResultColumns, TextColumn};
use gleaner_api::documents::{Selection, TaskResult};
use gleaner_model::{SweepId, TaskId};

use super::order::text_of;
use super::{ValueQuery, rows, shared};
use crate::queries::task_list::{Listing, present_task_list};
use crate::{Service, ServiceError, TaskList, blocking};

pub struct ColumnQuery {
    /// Positions past the sweep's end are passed over.
    pub rows: Vec<RangeInclusive<usize>>,
    pub values: Vec<String>,
    /// Also name the values that most tasks have.
    pub shared_values: bool,
}

/// Every task's state, and the tasks of which an attempt has ended since the cursor `after`, if there is one.
pub async fn result_changes(service: &Service, id: SweepId, after: Option<i64>) -> Result<ResultChanges, ServiceError> {
    let store = service.store.clone();
    // The store is read before the tasks are, so whatever changes in between is told again next time.
    let (revision, next, ended) = blocking(move || -> Result<_, ServiceError> {
        let (revision, _) = store.charts().get::<serde::de::IgnoredAny>(id)?;
        let mut next = after.unwrap_or(0);
        let mut ended = Vec::new();
        store.charts().stays(id, next, u32::MAX, |stay| {
            next = stay.id;
            ended.extend(after.map(|_| stay.task));
        })?;
        Ok((revision, next, ended))
    })
    .await?;
    let list = present_task_list(service, id).await?;
    Ok(blocking(move || {
        let numbering = list.sweep.workload.numbering();
        let ended = ended.into_iter().filter_map(|task| numbering.ordinal(task)).collect();
        ResultChanges { revision, next, ended, ..outcomes(&list) }
    })
    .await)
}

/// Every task's state, for a client that does not follow the sweep.
pub(super) fn outcomes(list: &TaskList) -> ResultChanges {
    let states = Vec::from_iter(list.sweep.workload.tasks().map(|task| list.state(task)));
    let runs = states.chunk_by(PartialEq::eq).map(|run| OutcomeRun { outcome: run[0], count: run.len() });
    ResultChanges { head: list.head(), revision: 0, next: 0, outcomes: runs.collect(), ended: BTreeSet::new() }
}

pub async fn result_columns(service: &Service, id: SweepId, query: ColumnQuery) -> Result<ResultColumns, ServiceError> {
    let list = present_task_list(service, id).await?;
    blocking(move || {
        let listing = list.listing.of(&list, Selection::default())?;
        let tasks = query.rows.into_iter().flatten().filter_map(|position| list.sweep.workload.task_at(position));
        let mut columns = read(&list, &listing, &Vec::from_iter(tasks), query.values)?;
        if query.shared_values {
            columns.shared_values = shared::names(&list, &listing, &mut columns.value_names)?;
        }
        Ok(columns)
    })
    .await
}

pub(super) fn read(
    list: &TaskList,
    listing: &Listing,
    tasks: &[TaskId],
    values: Vec<String>,
) -> Result<ResultColumns, ServiceError> {
    let wanted = ValueQuery { names: values, all: false };
    let mut page = rows::empty_page(list);
    rows::add(list, listing, tasks, &wanted, &mut page)?;
    let rows = &page.results;

    // Finding a task's program looks at its file, so it is done once for each.
    let program_of = |task: TaskId| list.sweep.workload.demand(task).needs.program;
    let examples = BTreeMap::from_iter(tasks.iter().map(|&task| (program_of(task), task)));
    let programs = BTreeMap::from_iter(examples.into_iter().map(|(id, task)| (id, list.sweep.program(task))));
    let programs = || tasks.iter().map(|&task| &programs[&program_of(task)]);

    let texts = vec![
        text_column("task", rows.iter().map(|row| Some(&row.task))),
        text_column("outcome", rows.iter().map(|row| Some(row.outcome.to_string()))),
        text_column("host", rows.iter().map(|row| row.host.as_ref())),
        text_column("version", rows.iter().map(|row| row.version.as_ref())),
        text_column("unread", rows.iter().map(|row| row.unread.as_ref())),
        text_column("command", programs().map(|program| Some(&program.command))),
        text_column("folder", programs().map(|program| Some(&program.folder))),
    ];
    let figure = |name: &str, of: fn(&TaskResult) -> Option<f64>| (name.to_owned(), rows.iter().map(of).collect());
    let figures = BTreeMap::from([
        figure("start", |row| row.start),
        figure("elapsed", |row| row.elapsed),
        figure("cpu", |row| row.cpu),
        figure("peak_memory", |row| Some(row.peak_memory? as f64)),
        figure("exit_code", |row| row.exit_code.map(f64::from)),
    ]);
    let param = |name: &String| text_column(name, rows.iter().map(|row| row.params.get(name)));
    let value = |name: &String| {
        let cells = rows.iter().map(|row| row.values.get(name).filter(|value| value.get() != "null"));
        text_column(name, cells.map(|value| value.map(|value| text_of(value))))
    };
    let found =
        BTreeSet::from_iter(wanted.names.iter().filter(|name| rows.iter().any(|row| row.values.contains_key(*name))));
    Ok(ResultColumns {
        head: page.head,
        positions: tasks.iter().map(|&task| list.sweep.workload.ordinal(task)).collect(),
        texts,
        figures,
        params: page.param_names.iter().map(param).collect(),
        values: found.into_iter().map(value).collect(),
        value_names: page.value_names,
        shared_values: Vec::new(),
    })
}

fn text_column<T>(name: &str, cells: impl Iterator<Item = Option<T>>) -> TextColumn
where
    T: ToString + Eq + std::hash::Hash,
{
    let mut texts = Vec::new();
    let mut known = HashMap::new();
    let mut code_of = |text| {
        *known.entry(text).or_insert_with_key(|text: &T| {
            texts.push(text.to_string());
            texts.len() as u32
        })
    };
    let codes = cells.map(|cell| cell.map_or(0, &mut code_of)).collect();
    TextColumn { name: name.into(), texts, codes }
}
