//! Routes about a sweep's tasks.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use gleaner_api::documents::{TaskDocument, TaskPage, TaskState, Why};
use gleaner_service::{LogQuery, Service, blocking};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Asked, Named, Selected, TheSweep, values_of};
use super::failure::{Failure, Reply};

const LARGEST_PAGE: u32 = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    offset: Option<u32>,
    /// 100 by default.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<u32>,
}

impl Paging {
    /// The offset and the limit.
    pub(super) fn bounds(&self) -> Result<(usize, usize), Failure> {
        let limit = Some(self.limit.unwrap_or(100)).filter(|limit| (1..=LARGEST_PAGE).contains(limit));
        Ok((
            self.offset.unwrap_or(0) as usize,
            limit.ok_or_else(|| Failure::bad_request(format!("the limit is not between 1 and {LARGEST_PAGE}")))?
                as usize,
        ))
    }
}

/// A page of the tasks that are selected, in the order of the sweep, each with its attempts.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/tasks", operation_id = "tasks",
    params(TheSweep, Selected, Paging, ("state" = Option<Vec<TaskState>>, Query)),
    responses((status = 200, description = "The page", body = TaskPage)),
)]
pub(super) async fn page(
    State(service): State<Service>,
    TheSweep(sweep): TheSweep,
    selected: Selected,
    Asked(paging): Asked<Paging>,
    Asked(pairs): Asked<Vec<(String, String)>>,
) -> Reply<TaskPage> {
    let state =
        |name: String| name.parse().map_err(|_| Failure::bad_request(format!("`{name}` is not a state of a task")));
    let states: Vec<TaskState> = values_of(&pairs, "state").into_iter().map(state).collect::<Result<_, _>>()?;
    let ((offset, limit), roll) = (paging.bounds()?, service.roll(sweep).await?);
    Ok(Json(blocking(move || roll.page(selected.selection(), &states, offset, limit)).await?))
}

/// One task, with its attempts.
#[utoipa::path(get, path = "/sweeps/{sweep}/tasks/{task}", params(TheSweep, ("task" = String, Path)), responses((status = 200, description = "The task", body = TaskDocument)))]
pub(super) async fn task(
    State(service): State<Service>,
    TheSweep(sweep): TheSweep,
    named: Named,
) -> Reply<TaskDocument> {
    let roll = service.roll(sweep).await?;
    blocking(move || Ok(Json(TaskDocument { head: roll.head(), task: roll.task(roll.find(&named.get("task"))?)? })))
        .await
}

/// What a task has printed.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/tasks/{task}/log", params(TheSweep, ("task" = String, Path), LogQuery),
    responses((status = 200, description = "The bytes, which need not be text", body = String, content_type = "text/plain")),
)]
pub(super) async fn log(
    State(service): State<Service>,
    TheSweep(sweep): TheSweep,
    named: Named,
    Asked(reading): Asked<LogQuery>,
) -> Result<Response, Failure> {
    let roll = service.roll(sweep).await?;
    let (task, roll) = blocking(move || roll.find(&named.get("task")).map(|task| (task, roll))).await?;
    let mut pieces = service.log(roll, task, reading);
    let body = stream::poll_fn(move |context| pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>)));
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(body)).into_response())
}

/// What the sweep's reused tasks printed when they ran, in that order.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/reused", params(TheSweep),
    responses((status = 200, description = "A line of JSON (Printed) for each that printed anything", body = String, content_type = "application/x-ndjson")),
)]
pub(super) async fn reused(State(service): State<Service>, TheSweep(sweep): TheSweep) -> Result<Response, Failure> {
    let mut printed = service.roll(sweep).await?.replay();
    let line = |printed| serde_json::json!(printed).to_string() + "\n";
    let body = stream::poll_fn(move |context| printed.poll_recv(context).map(|next| next.map(|next| next.map(line))));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(body)).into_response())
}

/// Why the sweep, or the tasks that are selected, are where they are.
#[utoipa::path(get, path = "/sweeps/{sweep}/why", params(TheSweep, Selected), responses((status = 200, description = "The reasons", body = Why)))]
pub(super) async fn why(State(service): State<Service>, TheSweep(sweep): TheSweep, selected: Selected) -> Reply<Why> {
    Ok(Json(service.why(sweep, selected.selection()).await?))
}
