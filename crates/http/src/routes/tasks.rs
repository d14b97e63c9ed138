//! Routes about a sweep's tasks.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use gleaner_api::LARGEST_PAGE;
use gleaner_api::documents::{PrintedPage, TaskDocument, TaskPage, TaskState, Why};
use gleaner_service::{LogQuery, Service, blocking, queries};
use serde::Deserialize;
use utoipa::IntoParams;

use super::reasons::states_in;
use crate::error::{ApiError, Reply};
use crate::extract::{PathParams, QueryParams, SelectionQuery, SweepInPath};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PageQuery {
    offset: Option<u32>,
    /// 100 by default.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<u32>,
}

impl PageQuery {
    /// The offset and the limit.
    pub(crate) fn bounds(&self) -> Result<(usize, usize), ApiError> {
        let limit = self.limit.unwrap_or(100);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            return Err(ApiError::bad_input(format!(
                "the limit of {limit} is not between 1 and {LARGEST_PAGE}; `offset` gives further pages"
            )));
        }
        Ok((self.offset.unwrap_or(0) as usize, limit as usize))
    }
}

/// A page of the tasks that are selected, in the order of the sweep, each with its attempts.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/tasks", operation_id = "tasks",
    params(SweepInPath, SelectionQuery, PageQuery, ("state" = Option<Vec<TaskState>>, Query)),
    responses((status = 200, description = "The page", body = TaskPage)),
)]
pub(crate) async fn page(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    selected: SelectionQuery,
    QueryParams(paging): QueryParams<PageQuery>,
    QueryParams(pairs): QueryParams<Vec<(String, String)>>,
) -> Reply<TaskPage> {
    let states = states_in(&pairs)?;
    let (offset, limit) = paging.bounds()?;
    let tasks = queries::task_list(&service, sweep.id).await?;
    Ok(Json(blocking(move || tasks.page(selected.selection(), &states, offset, limit)).await?))
}

/// One task, with its attempts.
#[utoipa::path(get, path = "/sweeps/{sweep}/tasks/{task}", params(SweepInPath, ("task" = String, Path)), responses((status = 200, description = "The task", body = TaskDocument)))]
pub(crate) async fn task(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    params: PathParams,
) -> Reply<TaskDocument> {
    let tasks = queries::task_list(&service, sweep.id).await?;
    blocking(move || Ok(Json(TaskDocument { head: tasks.head(), task: tasks.task(tasks.find(&params.get("task"))?)? })))
        .await
}

/// What a task has printed.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/tasks/{task}/log", params(SweepInPath, ("task" = String, Path), LogQuery),
    responses((status = 200, description = "The bytes, which need not be text", body = String, content_type = "text/plain")),
)]
pub(crate) async fn log(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    params: PathParams,
    QueryParams(query): QueryParams<LogQuery>,
) -> Result<Response, ApiError> {
    let tasks = queries::task_list(&service, sweep.id).await?;
    let (task, tasks) = blocking(move || tasks.find(&params.get("task")).map(|task| (task, tasks))).await?;
    let mut pieces = queries::log(&service, tasks, task, query);
    let body = stream::poll_fn(move |context| pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>)));
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(body)).into_response())
}

/// What the sweep's reused tasks printed when they ran, in that order.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/reused", params(SweepInPath),
    responses((status = 200, description = "A line of JSON (Printed) for each that printed anything", body = String, content_type = "application/x-ndjson")),
)]
pub(crate) async fn reused(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
) -> Result<Response, ApiError> {
    let mut printed = queries::task_list(&service, sweep.id).await?.replay();
    let line = |printed| serde_json::json!(printed).to_string() + "\n";
    let body = stream::poll_fn(move |context| printed.poll_recv(context).map(|next| next.map(|next| next.map(line))));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(body)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PrintedQuery {
    /// The `after` of the page before. If an edit has taken that task out, the page is the first again.
    after: Option<u32>,
}

/// What the tasks that have succeeded printed, in the order of the sweep's files, as `run --keep-order` shows it.
#[utoipa::path(get, path = "/sweeps/{sweep}/printed", params(SweepInPath, PrintedQuery), responses((status = 200, description = "The page", body = PrintedPage)))]
pub(crate) async fn printed(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(query): QueryParams<PrintedQuery>,
) -> Reply<PrintedPage> {
    let tasks = queries::present_task_list(&service, sweep.id).await?;
    Ok(Json(blocking(move || tasks.printed_in_order(query.after.map(|after| after as usize))).await?))
}

/// Why the sweep, or the tasks that are selected, are where they are.
#[utoipa::path(get, path = "/sweeps/{sweep}/why", params(SweepInPath, SelectionQuery), responses((status = 200, description = "The reasons", body = Why)))]
pub(crate) async fn why(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    selected: SelectionQuery,
) -> Reply<Why> {
    Ok(Json(queries::why(&service, sweep, selected.selection()).await?))
}
