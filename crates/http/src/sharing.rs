//! Routes about who goes first: sweeps' terms, accounts and reservations.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::{AccountChange, Queue, Reserve, SharingChange, SweepStatus};
use gleaner_service::Service;

use super::extract::{Given, Named, TheSweep};
use super::failure::Reply;

/// The live sweeps' terms and usage, the accounts, and the reservations.
#[utoipa::path(get, path = "/queue", responses((status = 200, description = "The queue", body = Queue)))]
pub(super) async fn queue(State(service): State<Service>) -> Reply<Queue> {
    Ok(Json(service.queue().await?))
}

/// Change a live sweep's priority, share, limit, account or urgency.
#[utoipa::path(post, path = "/sweeps/{sweep}/sharing", params(TheSweep), request_body = SharingChange, responses((status = 200, description = "The sweep", body = SweepStatus)))]
pub(super) async fn change_sharing(
    State(service): State<Service>,
    TheSweep(sweep): TheSweep,
    Given(change): Given<SharingChange>,
) -> Reply<SweepStatus> {
    Ok(Json(service.change_sharing(sweep, change).await?))
}

/// Open an account, or change it.
#[utoipa::path(post, path = "/accounts/{account}", params(("account" = String, Path)), request_body = Option<AccountChange>, responses((status = 200, description = "The queue", body = Queue)))]
pub(super) async fn change_account(
    State(service): State<Service>,
    named: Named,
    Given(change): Given<AccountChange>,
) -> Reply<Queue> {
    Ok(Json(service.change_account(named.get("account"), change).await?))
}

/// Close an account that no live sweep or reservation has, and forget its usage.
#[utoipa::path(delete, path = "/accounts/{account}", params(("account" = String, Path)), responses((status = 200, description = "The queue", body = Queue)))]
pub(super) async fn remove_account(State(service): State<Service>, named: Named) -> Reply<Queue> {
    Ok(Json(service.remove_account(named.get("account")).await?))
}

/// Keep a host for a period, for one sweep or account or for none.
#[utoipa::path(post, path = "/hosts/{host}/reserve", params(("host" = String, Path)), request_body = Reserve, responses((status = 200, description = "The queue", body = Queue)))]
pub(super) async fn reserve(
    State(service): State<Service>,
    named: Named,
    Given(request): Given<Reserve>,
) -> Reply<Queue> {
    Ok(Json(service.reserve(named.get("host"), request).await?))
}

/// End all of a host's reservations.
#[utoipa::path(post, path = "/hosts/{host}/release", params(("host" = String, Path)), responses((status = 200, description = "The queue", body = Queue)))]
pub(super) async fn release(State(service): State<Service>, named: Named) -> Reply<Queue> {
    Ok(Json(service.release(named.get("host")).await?))
}
