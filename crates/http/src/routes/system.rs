//! Routes about the service itself.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::{Clean, Cleaned, Health, Shutdown};
use gleaner_service::{Service, commands, now};
use utoipa::OpenApi;

use crate::error::Reply;
use crate::extract::JsonBody;
use crate::openapi::Specification;

/// Whether the service is at work. This route needs no token.
#[utoipa::path(get, path = "/health", security(()), responses((status = 200, description = "Its state", body = Health)))]
pub(crate) async fn health(State(service): State<Service>) -> Json<Health> {
    let status = match service.store_error() {
        Ok(None) => Health::OK,
        Ok(Some(_)) => Health::TROUBLED,
        Err(_) => Health::STOPPING,
    };
    Json(Health::new(now(), status))
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub(crate) async fn specification() -> Json<utoipa::openapi::OpenApi> {
    Json(Specification::openapi())
}

/// Stop the service. Hosts go on with what they hold, and sweeps are taken up when it next starts.
#[utoipa::path(post, path = "/shutdown", request_body = Option<Shutdown>, responses((status = 200, description = "Whether it stops", body = Health)))]
pub(crate) async fn shutdown(State(service): State<Service>, JsonBody(shutdown): JsonBody<Shutdown>) -> Reply<Health> {
    let stops = service.shut_down(shutdown.if_idle).await?;
    Ok(Json(Health::new(now(), if stops { Health::STOPPING } else { Health::OK })))
}

/// Remove the folders that sweeps have kept on hosts, and their long logs.
#[utoipa::path(post, path = "/clean", request_body = Option<Clean>, responses((status = 200, description = "What went", body = Cleaned)))]
pub(crate) async fn clean(State(service): State<Service>, JsonBody(clean): JsonBody<Clean>) -> Reply<Cleaned> {
    Ok(Json(commands::clean(&service, clean).await?))
}
