//! Routes about who goes first: sweeps' terms, accounts and reservations.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::{AccountChange, Queue, Reserve, SharingChange, SweepStatus};
use gleaner_service::{Service, commands, queries};

use crate::error::Reply;
use crate::extract::{JsonBody, PathParams, SweepInPath};

/// The live sweeps' terms and usage, the accounts, and the reservations.
#[utoipa::path(get, path = "/queue", responses((status = 200, description = "The queue", body = Queue)))]
pub(crate) async fn queue(State(service): State<Service>) -> Reply<Queue> {
    Ok(Json(queries::queue(&service).await?))
}

/// Change a live sweep's priority, share, limit, account or urgency.
#[utoipa::path(post, path = "/sweeps/{sweep}/sharing", params(SweepInPath), request_body = SharingChange, responses((status = 200, description = "The sweep", body = SweepStatus)))]
pub(crate) async fn change_sharing(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    JsonBody(change): JsonBody<SharingChange>,
) -> Reply<SweepStatus> {
    Ok(Json(commands::change_sharing(&service, sweep, change).await?))
}

/// Open an account, or change it.
#[utoipa::path(post, path = "/accounts/{account}", params(("account" = String, Path)), request_body = Option<AccountChange>, responses((status = 200, description = "The queue", body = Queue)))]
pub(crate) async fn change_account(
    State(service): State<Service>,
    params: PathParams,
    JsonBody(change): JsonBody<AccountChange>,
) -> Reply<Queue> {
    Ok(Json(commands::change_account(&service, params.get("account"), change).await?))
}

/// Close an account that no live sweep or reservation has, and forget its usage.
#[utoipa::path(delete, path = "/accounts/{account}", params(("account" = String, Path)), responses((status = 200, description = "The queue", body = Queue)))]
pub(crate) async fn remove_account(State(service): State<Service>, params: PathParams) -> Reply<Queue> {
    Ok(Json(commands::remove_account(&service, params.get("account")).await?))
}

/// Keep a host for a period, for one sweep or account or for none.
#[utoipa::path(post, path = "/hosts/{host}/reserve", params(("host" = String, Path)), request_body = Reserve, responses((status = 200, description = "The queue", body = Queue)))]
pub(crate) async fn reserve(
    State(service): State<Service>,
    params: PathParams,
    JsonBody(request): JsonBody<Reserve>,
) -> Reply<Queue> {
    Ok(Json(commands::reserve(&service, params.get("host"), request).await?))
}

/// End all of a host's reservations.
#[utoipa::path(post, path = "/hosts/{host}/release", params(("host" = String, Path)), responses((status = 200, description = "The queue", body = Queue)))]
pub(crate) async fn release(State(service): State<Service>, params: PathParams) -> Reply<Queue> {
    Ok(Json(commands::release(&service, params.get("host")).await?))
}
