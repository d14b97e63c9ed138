//! Routes that submit sweeps, show them and control them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gleaner_api::documents::{
    Accepted, DryRun, Pause, Retry, Selection, SettingsChange, Submission, Summary, SweepList, SweepStatus,
};
use gleaner_service::{Service, commands, queries};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::error::{ApiError, Reply};
use crate::extract::{JsonBody, QueryParams, SubmissionBody, SweepInPath, XmlOptions};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ListQuery {
    /// How many of those that are over; 20 by default.
    over: Option<u32>,
    /// An absolute folder. Gives only its latest sweep, or else that of the nearest folder above it that has one.
    latest_in: Option<String>,
}

/// The live sweeps, and the latest that are over.
#[utoipa::path(get, path = "/sweeps", operation_id = "sweeps", params(ListQuery), responses((status = 200, description = "The sweeps", body = SweepList)))]
pub(crate) async fn list(
    State(service): State<Service>,
    QueryParams(query): QueryParams<ListQuery>,
) -> Reply<SweepList> {
    if let Some(folder) = query.latest_in {
        return Ok(Json(queries::latest_in(&service, folder).await?));
    }
    Ok(Json(queries::list(&service, query.over.unwrap_or(20) as usize).await?))
}

/// Submit a sweep, or add tasks to a live one. Once this is answered, the sweep outlasts the service.
#[utoipa::path(
    post, path = "/sweeps", params(XmlOptions),
    request_body(content((Submission = "application/json"), (String = "application/xml"))),
    responses((status = 201, description = "It is stored", body = Accepted)),
)]
pub(crate) async fn submit(
    State(service): State<Service>,
    SubmissionBody(submission): SubmissionBody,
) -> Result<(StatusCode, Json<Accepted>), ApiError> {
    Ok((StatusCode::CREATED, Json(commands::submit(&service, submission).await?)))
}

/// What a submission would run, and why. It changes nothing.
#[utoipa::path(
    post, path = "/dry-run", params(XmlOptions),
    request_body(content((Submission = "application/json"), (String = "application/xml"))),
    responses((status = 200, description = "The tasks", body = DryRun)),
)]
pub(crate) async fn dry_run(
    State(service): State<Service>,
    SubmissionBody(submission): SubmissionBody,
) -> Reply<DryRun> {
    Ok(Json(queries::dry_run(&service, submission).await?))
}

/// How a sweep stands.
#[utoipa::path(get, path = "/sweeps/{sweep}", params(SweepInPath), responses((status = 200, description = "The sweep", body = SweepStatus)))]
pub(crate) async fn status(State(service): State<Service>, SweepInPath(sweep): SweepInPath) -> Reply<SweepStatus> {
    Ok(Json(queries::status(&service, sweep).await?))
}

/// Remove the record of a sweep that is over. Its results stay, and still count as done.
#[utoipa::path(delete, path = "/sweeps/{sweep}", params(SweepInPath), responses((status = 204, description = "It is forgotten")))]
pub(crate) async fn forget(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
) -> Result<StatusCode, ApiError> {
    commands::forget(&service, sweep).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// How a sweep went, with its failures. It is what `gleaner run --json` prints.
#[utoipa::path(get, path = "/sweeps/{sweep}/summary", params(SweepInPath), responses((status = 200, description = "The summary", body = Summary)))]
pub(crate) async fn summary(State(service): State<Service>, SweepInPath(sweep): SweepInPath) -> Reply<Summary> {
    Ok(Json(queries::summary(&service, sweep).await?))
}

/// Start no more of its tasks.
#[utoipa::path(post, path = "/sweeps/{sweep}/pause", params(SweepInPath), request_body = Option<Pause>, responses((status = 200, description = "The sweep", body = SweepStatus)))]
pub(crate) async fn pause(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    JsonBody(pause): JsonBody<Pause>,
) -> Reply<SweepStatus> {
    Ok(Json(commands::pause(&service, sweep, true, pause.now).await?))
}

/// Let a paused sweep go on.
#[utoipa::path(post, path = "/sweeps/{sweep}/resume", params(SweepInPath), responses((status = 200, description = "The sweep", body = SweepStatus)))]
pub(crate) async fn resume(State(service): State<Service>, SweepInPath(sweep): SweepInPath) -> Reply<SweepStatus> {
    Ok(Json(commands::pause(&service, sweep, false, false).await?))
}

/// Give up the tasks that are selected, or all. What is done stays.
#[utoipa::path(post, path = "/sweeps/{sweep}/cancel", params(SweepInPath), request_body = Option<Selection>, responses((status = 200, description = "The sweep", body = SweepStatus)))]
pub(crate) async fn cancel(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    JsonBody(selection): JsonBody<Selection>,
) -> Reply<SweepStatus> {
    Ok(Json(commands::cancel(&service, sweep, selection).await?))
}

/// Run failed and cancelled tasks again, with the sweep's files and inputs as they are now.
#[utoipa::path(post, path = "/sweeps/{sweep}/retry", params(SweepInPath), request_body = Option<Retry>, responses((status = 200, description = "The sweep", body = Accepted)))]
pub(crate) async fn retry(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    JsonBody(retry): JsonBody<Retry>,
) -> Reply<Accepted> {
    Ok(Json(commands::retry(&service, sweep, retry).await?))
}

/// Change a live sweep's deadline or `max_fails`, or its tasks' timeout, retries, memory or priority.
#[utoipa::path(post, path = "/sweeps/{sweep}/settings", params(SweepInPath), request_body = SettingsChange, responses((status = 200, description = "The sweep", body = Accepted)))]
pub(crate) async fn change_settings(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    JsonBody(change): JsonBody<SettingsChange>,
) -> Reply<Accepted> {
    Ok(Json(commands::change_settings(&service, sweep, change).await?))
}

/// Remove standard output that was too long for the store. Its end stays. Tasks that declare no output then have to run again.
#[utoipa::path(delete, path = "/sweeps/{sweep}/logs", params(SweepInPath), responses((status = 204, description = "It is removed")))]
pub(crate) async fn remove_logs(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
) -> Result<StatusCode, ApiError> {
    commands::remove_logs(&service, Some(sweep.id), true).await?;
    Ok(StatusCode::NO_CONTENT)
}
