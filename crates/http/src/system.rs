//! Routes about the service itself.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::{Clean, Cleaned, Head, Health, Shutdown};
use gleaner_service::{Service, now};
use utoipa::OpenApi;

use super::Specification;
use super::extract::Given;
use super::failure::Reply;

fn health_is(status: &str) -> Json<Health> {
    Json(Health { head: Head::at(now()), status: status.into() })
}

/// Whether the service is at work. This route needs no token.
#[utoipa::path(get, path = "/health", security(()), responses((status = 200, description = "Its state", body = Health)))]
pub(super) async fn health(State(service): State<Service>) -> Json<Health> {
    health_is(service.trouble().await.map_or("stopping", |trouble| if trouble.is_some() { "troubled" } else { "ok" }))
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn specification() -> Json<utoipa::openapi::OpenApi> {
    Json(Specification::openapi())
}

/// Stop the service. Hosts go on with what they hold, and sweeps are taken up when it next starts.
#[utoipa::path(post, path = "/shutdown", request_body = Option<Shutdown>, responses((status = 200, description = "Whether it stops", body = Health)))]
pub(super) async fn shutdown(State(service): State<Service>, Given(shutdown): Given<Shutdown>) -> Reply<Health> {
    Ok(health_is(if service.shut_down(shutdown.if_idle).await? { "stopping" } else { "ok" }))
}

/// Remove the folders that sweeps have kept on hosts, and their long logs.
#[utoipa::path(post, path = "/clean", request_body = Option<Clean>, responses((status = 200, description = "What went", body = Cleaned)))]
pub(super) async fn clean(State(service): State<Service>, Given(clean): Given<Clean>) -> Reply<Cleaned> {
    Ok(Json(service.clean(clean).await?))
}
