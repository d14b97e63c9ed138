//! The routes for a sweep's results, and for one task's result and files.

use std::ops::RangeInclusive;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use gleaner_api::LARGEST_PAGE;
use gleaner_api::documents::result_views::{ResultChanges, ResultColumns, ResultDetail};
use gleaner_api::documents::{ResultPage, ResultQuery};
use gleaner_service::queries::ColumnQuery;
use gleaner_service::{Service, blocking, queries};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use super::tasks::PageQuery;
use crate::error::{ApiError, Reply};
use crate::extract::{PathParams, QueryParams, SelectionQuery, SweepInPath, values_of};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ResultsQuery {
    /// Read every value from each task's output.
    all_values: Option<bool>,
    /// Read the values that most tasks have, as `gleaner results` does when none is named.
    shared_values: Option<bool>,
    /// Join every sweep of this one's name. A task that several have gets one row.
    all: Option<bool>,
    /// Only so many of the first rows.
    top: Option<u32>,
}

/// A page of the tasks that are selected, in the order of the sweep or of `sort`, each with its parameters and what came of it.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/results", operation_id = "results",
    params(
        SweepInPath, SelectionQuery, PageQuery, ResultsQuery,
        ("value" = Option<Vec<String>>, Query, description = "Values to read from each task's JSON or `key=value` output."),
        ("mean_over" = Option<Vec<String>>, Query, description = "Parameters. Tasks that differ only in these get one row, with their means."),
        ("sort" = Option<Vec<String>>, Query, description = "Parameters, columns or values to sort by. `-score` is descending."),
    ),
    responses((status = 200, description = "The page", body = ResultPage)),
)]
pub(crate) async fn page(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    selected: SelectionQuery,
    QueryParams(paging): QueryParams<PageQuery>,
    QueryParams(ResultsQuery { all_values, shared_values, all, top }): QueryParams<ResultsQuery>,
    QueryParams(pairs): QueryParams<Vec<(String, String)>>,
) -> Reply<ResultPage> {
    let wanted = ResultQuery {
        values: values_of(&pairs, "value"),
        all_values: all_values.unwrap_or(false),
        shared_values: shared_values.unwrap_or(false),
        all: all.unwrap_or(false),
        mean_over: values_of(&pairs, "mean_over"),
        sort: values_of(&pairs, "sort"),
        top: top.map(|top| top as usize),
    };
    Ok(Json(queries::results(&service, sweep, selected.selection(), wanted, paging.bounds()?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ChangesQuery {
    /// The `next` of an earlier answer.
    after: Option<i64>,
}

/// Every task's state, and the tasks that have run since an earlier answer. It tells which rows to read again.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/results/changes", operation_id = "result_changes", params(SweepInPath, ChangesQuery),
    responses((status = 200, description = "The changes", body = ResultChanges)),
)]
pub(crate) async fn changes(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(query): QueryParams<ChangesQuery>,
) -> Reply<ResultChanges> {
    Ok(Json(queries::result_changes(&service, sweep.id, query.after).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ColumnsQuery {
    /// Up to 10,000 tasks, by their positions from 0, such as `0-99,250`.
    rows: Option<String>,
    /// Also name the values that most tasks have.
    shared_values: Option<bool>,
}

/// The results of some tasks, in columns.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/results/columns", operation_id = "result_columns",
    params(SweepInPath, ColumnsQuery, ("value" = Option<Vec<String>>, Query, description = "Values to read, by their whole names.")),
    responses((status = 200, description = "The columns", body = ResultColumns)),
)]
pub(crate) async fn columns(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(query): QueryParams<ColumnsQuery>,
    QueryParams(pairs): QueryParams<Vec<(String, String)>>,
) -> Result<Response, ApiError> {
    let wanted = ColumnQuery {
        rows: position_ranges(query.rows.as_deref().unwrap_or_default())?,
        values: values_of(&pairs, "value"),
        shared_values: query.shared_values.unwrap_or(false),
    };
    let columns = queries::result_columns(&service, sweep.id, wanted).await?;
    Ok(blocking(move || Json(columns).into_response()).await)
}

fn position_ranges(text: &str) -> Result<Vec<RangeInclusive<usize>>, ApiError> {
    let mut ranges = Vec::new();
    let mut count = 0;
    for part in text.split_terminator(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok()).filter(|(first, last)| first <= last);
        let (first, last) = bounds.ok_or_else(|| {
            ApiError::bad_input(format!("`{part}` in `rows` is neither a position nor a range; write it like 0-99,250"))
        })?;
        count += u64::from(last - first) + 1;
        ranges.push(first as usize..=last as usize);
    }
    if count > LARGEST_PAGE.into() {
        return Err(ApiError::bad_input(format!("`rows` names {count} tasks; ask for up to {LARGEST_PAGE} at once")));
    }
    Ok(ranges)
}

/// One task's result, with every value, what it was made from, and its output files.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/tasks/{task}/result", operation_id = "result", params(SweepInPath, ("task" = String, Path)),
    responses((status = 200, description = "The result", body = ResultDetail)),
)]
pub(crate) async fn detail(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    params: PathParams,
) -> Reply<ResultDetail> {
    let tasks = queries::present_task_list(&service, sweep.id).await?;
    blocking(move || Ok(Json(queries::result_detail(&tasks, tasks.find(&params.get("task"))?)?))).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct OutputQuery {
    /// As the task's result lists it.
    path: String,
    /// Only so many bytes from its start.
    first: Option<u64>,
}

/// One of the task's output files, if it is still as the task wrote it.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/tasks/{task}/output", params(SweepInPath, ("task" = String, Path), OutputQuery),
    responses((status = 200, description = "Its bytes", body = String, content_type = "application/octet-stream")),
)]
pub(crate) async fn output(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    params: PathParams,
    QueryParams(OutputQuery { path, first }): QueryParams<OutputQuery>,
) -> Result<Response, ApiError> {
    let tasks = queries::present_task_list(&service, sweep.id).await?;
    let file = blocking(move || queries::open_output(&tasks, tasks.find(&params.get("task"))?, &path)).await?;
    let start = tokio::fs::File::from_std(file).take(first.unwrap_or(u64::MAX));
    // Whatever the file holds, a browser must not take it for a page.
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(start, 1 << 16))).into_response())
}
