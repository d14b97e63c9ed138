//! Routes that say what a sweep's tasks wait for, how its stages stand, and what a pilot has left.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::TaskState;
use gleaner_api::documents::rows::{Stages, TaskRows};
use gleaner_report::Clock;
use gleaner_report::prediction::{self, Form};
use gleaner_service::queries::RowFilter;
use gleaner_service::{Service, blocking, queries};
use gleaner_spec::zone_named;
use gleaner_store::SweepRecord;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use super::previews::work_on;
use super::tasks::PageQuery;
use crate::error::{ApiError, Reply};
use crate::extract::{QueryParams, SweepInPath, values_of};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct RowQuery {
    /// Words that are all in a task's label, parameters or groups, in any case. `NAME=VALUE` has to match whole.
    search: Option<String>,
    /// A position among the sweep's stages.
    stage: Option<usize>,
    /// Only the task with this id.
    task: Option<String>,
    /// Only the tasks that the one with this id waits for, or is blocked by.
    holding_up: Option<String>,
}

/// A page of tasks in brief, in the order of the sweep, each with what `why` says of it.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/rows",
    params(SweepInPath, RowQuery, PageQuery, ("state" = Option<Vec<TaskState>>, Query)),
    responses((status = 200, description = "The page", body = TaskRows)),
)]
pub(crate) async fn rows(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(RowQuery { search, stage, task, holding_up }): QueryParams<RowQuery>,
    QueryParams(paging): QueryParams<PageQuery>,
    QueryParams(pairs): QueryParams<Vec<(String, String)>>,
) -> Reply<TaskRows> {
    let filter = RowFilter { search: search.unwrap_or_default(), states: states_in(&pairs)?, stage, task, holding_up };
    Ok(Json(queries::task_rows(&service, sweep.id, filter, paging.bounds()?).await?))
}

/// The values of `state` in a query.
pub(crate) fn states_in(pairs: &[(String, String)]) -> Result<Vec<TaskState>, ApiError> {
    const STATES: &str =
        "choose from waiting, running, done, reused, failed, blocked, cancelled, postponed and skipped";
    let state = |name: String| {
        name.parse().map_err(|_| ApiError::bad_input(format!("`{name}` is not a state of a task; {STATES}")))
    };
    values_of(pairs, "state").into_iter().map(state).collect()
}

/// A workflow's stages, with those that each waits for and how its tasks stand.
#[utoipa::path(get, path = "/sweeps/{sweep}/stages", params(SweepInPath), responses((status = 200, description = "The stages", body = Stages)))]
pub(crate) async fn stages(State(service): State<Service>, SweepInPath(sweep): SweepInPath) -> Reply<Stages> {
    let tasks = queries::task_list(&service, sweep.id).await?;
    Ok(Json(blocking(move || queries::stages(&tasks)).await))
}

/// Say when the tasks that a pilot has left would finish, if they began now. Hosts whose load is not described are measured.
#[utoipa::path(get, path = "/sweeps/{sweep}/rest", params(SweepInPath), responses((status = 200, description = "As `gleaner forecast --json`", body = Object)))]
pub(crate) async fn rest(State(service): State<Service>, SweepInPath(sweep): SweepInPath) -> Reply<Value> {
    Ok(Json(forecast_rest(&service, sweep).await?))
}

pub(crate) async fn forecast_rest(service: &Service, sweep: SweepRecord) -> Result<Value, ApiError> {
    let preview = queries::preview_rest(service, sweep).await?;
    work_on(preview, |preview| {
        let clock = Clock { now: preview.at, zone: zone_named(None) };
        let forecast = prediction::forecast(&preview, &preview.plan()?, None, &clock, Form::Json);
        serde_json::from_str(&forecast).map_err(ApiError::internal)
    })
    .await
}
