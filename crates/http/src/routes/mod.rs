//! The routes, with a file of handlers for each subject. Start at [`router`].
//!
//! The doc comments of handlers and of their parameters are the descriptions in the OpenAPI document.

pub(crate) mod charts;
pub(crate) mod drafts;
pub(crate) mod events;
pub(crate) mod folders;
pub(crate) mod hosts;
pub(crate) mod metrics;
pub(crate) mod predictions;
mod previews;
pub(crate) mod reasons;
pub(crate) mod results;
pub(crate) mod saved_drafts;
pub(crate) mod sharing;
pub(crate) mod sweeps;
pub(crate) mod system;
pub(crate) mod tasks;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::{delete, get, post};
use gleaner_api::PREFIX;
use gleaner_api::documents::ErrorCode;
use gleaner_service::Service;

use crate::error::ApiError;
use crate::{dashboard, query_keys};

pub(crate) fn router(service: Service) -> Router {
    let routes = Router::new()
        .route("/health", get(system::health))
        .route("/openapi.json", get(system::specification))
        .route("/metrics", get(metrics::metrics))
        .route("/shutdown", post(system::shutdown))
        .route("/clean", post(system::clean))
        .route("/check", post(predictions::check))
        .route("/dry-run", post(sweeps::dry_run))
        .route("/forecast", post(predictions::forecast))
        .route("/plan", post(predictions::plan))
        .route("/sweeps", get(sweeps::list).post(sweeps::submit))
        .route("/sweeps/{sweep}", get(sweeps::status).delete(sweeps::forget))
        .route("/sweeps/{sweep}/summary", get(sweeps::summary))
        .route("/sweeps/{sweep}/events", get(events::follow))
        .route("/sweeps/{sweep}/forecast", get(predictions::live_forecast))
        .route("/sweeps/{sweep}/plan", get(predictions::live_plan))
        .route("/sweeps/{sweep}/pause", post(sweeps::pause))
        .route("/sweeps/{sweep}/resume", post(sweeps::resume))
        .route("/sweeps/{sweep}/sharing", post(sharing::change_sharing))
        .route("/sweeps/{sweep}/settings", post(sweeps::change_settings))
        .route("/sweeps/{sweep}/cancel", post(sweeps::cancel))
        .route("/sweeps/{sweep}/retry", post(sweeps::retry))
        .route("/sweeps/{sweep}/logs", delete(sweeps::remove_logs))
        .route("/sweeps/{sweep}/rows", get(reasons::rows))
        .route("/sweeps/{sweep}/stages", get(reasons::stages))
        .route("/sweeps/{sweep}/rest", get(reasons::rest))
        .route("/sweeps/{sweep}/why", get(tasks::why))
        .route("/sweeps/{sweep}/results", get(results::page))
        .route("/sweeps/{sweep}/results/changes", get(results::changes))
        .route("/sweeps/{sweep}/results/columns", get(results::columns))
        .route("/sweeps/{sweep}/tasks/{task}/result", get(results::detail))
        .route("/sweeps/{sweep}/tasks/{task}/output", get(results::output))
        .route("/sweeps/{sweep}/reused", get(tasks::reused))
        .route("/sweeps/{sweep}/printed", get(tasks::printed))
        .route("/sweeps/{sweep}/tasks", get(tasks::page))
        .route("/sweeps/{sweep}/tasks/{task}", get(tasks::task))
        .route("/sweeps/{sweep}/tasks/{task}/log", get(tasks::log))
        .route("/hosts", get(hosts::list).post(hosts::add))
        .route("/hosts/{host}", get(hosts::one).delete(hosts::remove))
        .route("/hosts/{host}/drain", post(hosts::drain))
        .route("/hosts/{host}/enable", post(hosts::enable))
        .route("/hosts/{host}/backtest", get(charts::backtest))
        .route("/load", get(charts::load))
        .route("/sweeps/{sweep}/timeline", get(charts::timeline))
        .route("/sweeps/{sweep}/layout", get(charts::layout))
        .route("/sweeps/{sweep}/report", get(charts::report))
        .route("/draft/check", post(drafts::check))
        .route("/draft/preview", post(drafts::preview))
        .route("/draft/text", post(drafts::text))
        .route("/drafts", get(saved_drafts::list))
        .route("/drafts/{draft}", get(saved_drafts::fetch).put(saved_drafts::save).delete(saved_drafts::discard))
        .route("/dashboard", post(dashboard::open))
        .route("/presence", get(dashboard::presence))
        .route("/hosts/{host}/reserve", post(sharing::reserve))
        .route("/hosts/{host}/release", post(sharing::release))
        .route("/queue", get(sharing::queue))
        .route("/accounts/{account}", post(sharing::change_account).delete(sharing::remove_account))
        .route("/folders/{folder}", get(folders::list).delete(folders::remove))
        .route("/folders/{folder}/{*path}", get(folders::download).put(folders::upload));
    Router::new()
        .nest(PREFIX, routes)
        .route("/metrics", get(metrics::metrics))
        .route_layer(from_fn(query_keys::refuse_unknown))
        .route("/", get(dashboard::page))
        .fallback(async || {
            ApiError::new(ErrorCode::NoSuchRoute, format!("there is no such route; {PREFIX}/openapi.json lists them"))
        })
        .method_not_allowed_fallback(async || {
            ApiError::new(
                ErrorCode::MethodNotAllowed,
                format!("this route does not take that method; {PREFIX}/openapi.json says which it takes"),
            )
        })
        .layer(from_fn(log_request))
        .with_state(service)
}

/// Logs the route's pattern and not the request's path, query or headers, which can hold secrets.
async fn log_request(route: Option<MatchedPath>, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let response = next.run(request).await;
    let route = route.as_ref().map(MatchedPath::as_str);
    tracing::debug!(%method, route, status = response.status().as_u16(), "request");
    response
}
