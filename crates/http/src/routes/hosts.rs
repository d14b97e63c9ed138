//! Routes about hosts.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::{Drain, HostList, HostsToAdd};
use gleaner_service::{Service, commands, queries};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::error::Reply;
use crate::extract::{JsonBody, PathParams, QueryParams};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct HostsQuery {
    /// Also those that it has used before, or has a history of.
    all: Option<bool>,
}

/// The hosts that the service is watching.
#[utoipa::path(get, path = "/hosts", operation_id = "hosts", params(HostsQuery), responses((status = 200, description = "The hosts", body = HostList)))]
pub(crate) async fn list(
    State(service): State<Service>,
    QueryParams(query): QueryParams<HostsQuery>,
) -> Reply<HostList> {
    Ok(Json(if query.all == Some(true) {
        queries::all_hosts(&service).await?
    } else {
        queries::hosts(&service).await?
    }))
}

/// One host, watched or not, by any of its names.
#[utoipa::path(get, path = "/hosts/{host}", operation_id = "host", params(("host" = String, Path)), responses((status = 200, description = "A list of that host", body = HostList)))]
pub(crate) async fn one(State(service): State<Service>, params: PathParams) -> Reply<HostList> {
    Ok(Json(queries::one_host(&service, &params.get("host")).await?))
}

/// Give hosts to every live sweep, and to later ones that name none.
#[utoipa::path(post, path = "/hosts", operation_id = "add_hosts", request_body = HostsToAdd, responses((status = 200, description = "The hosts", body = HostList)))]
pub(crate) async fn add(State(service): State<Service>, JsonBody(hosts): JsonBody<HostsToAdd>) -> Reply<HostList> {
    Ok(Json(commands::add_hosts(&service, hosts).await?))
}

/// Take a host out of the pool. Live sweeps keep it.
#[utoipa::path(delete, path = "/hosts/{host}", operation_id = "remove_host", params(("host" = String, Path)), responses((status = 200, description = "The hosts", body = HostList)))]
pub(crate) async fn remove(State(service): State<Service>, params: PathParams) -> Reply<HostList> {
    Ok(Json(commands::remove_host(&service, params.get("host")).await?))
}

/// Give a host no new work from any sweep.
#[utoipa::path(post, path = "/hosts/{host}/drain", params(("host" = String, Path)), request_body = Option<Drain>, responses((status = 200, description = "The hosts", body = HostList)))]
pub(crate) async fn drain(
    State(service): State<Service>,
    params: PathParams,
    JsonBody(drain): JsonBody<Drain>,
) -> Reply<HostList> {
    Ok(Json(commands::drain(&service, params.get("host"), drain.now).await?))
}

/// End a drain or a quarantine, and try the host again at once.
#[utoipa::path(post, path = "/hosts/{host}/enable", params(("host" = String, Path)), responses((status = 200, description = "The hosts", body = HostList)))]
pub(crate) async fn enable(State(service): State<Service>, params: PathParams) -> Reply<HostList> {
    Ok(Json(commands::enable(&service, params.get("host")).await?))
}
