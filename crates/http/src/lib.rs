//! The HTTP API. Handlers only translate: what they do is the service's, and what they send is in `documents`.

mod charts;
mod dashboard;
mod doors;
mod events;
mod extract;
mod failure;
mod folders;
mod guard;
mod hosts;
mod listen;
mod metrics;
mod predictions;
mod query_keys;
mod results;
mod sharing;
mod sweeps;
mod system;
mod tasks;
mod web;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
pub use doors::SSH_AGENT_HEADER;
use failure::Failure;
use gleaner_home::StatePaths;
use gleaner_service::Service;
pub use listen::{Tcp, serve};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

pub const PREFIX: &str = "/api/v1";

#[derive(OpenApi)]
#[openapi(
    info(title = "gleaner", description = "Runs parameter sweeps on the spare cycles of shared machines."),
    servers((url = "/api/v1")),
    security(("token" = [])),
    paths(
        system::health, system::specification, system::shutdown, system::clean, metrics::metrics,
        sweeps::list, sweeps::submit, sweeps::status, sweeps::forget, sweeps::summary, sweeps::pause, sweeps::resume,
        sweeps::cancel, sweeps::retry, sweeps::remove_logs, events::follow,
        tasks::page, tasks::task, tasks::log, tasks::reused, tasks::why, results::page,
        predictions::check, predictions::forecast, predictions::plan, predictions::live_forecast, predictions::live_plan,
        hosts::list, hosts::add, hosts::remove, hosts::drain, hosts::enable,
        charts::timeline, charts::layout, charts::report, charts::load, charts::backtest,
        dashboard::open, dashboard::presence,
        sharing::queue, sharing::change_sharing, sharing::change_account, sharing::remove_account,
        sharing::reserve, sharing::release,
        folders::upload, folders::download, folders::list, folders::remove,
    ),
    components(schemas(
        gleaner_api::documents::Errors, gleaner_api::documents::AttemptEvent, gleaner_api::documents::Note, gleaner_api::documents::Printed, gleaner_api::documents::TaskState,
        gleaner_service::Stream, predictions::Format,
    )),
    modifiers(&Commons),
)]
struct Specification;

/// What holds for every route.
struct Commons;

impl Modify for Commons {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        api.components
            .get_or_insert_default()
            .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        let errors = ContentBuilder::new().schema(Some(Ref::from_schema_name("Errors"))).build();
        let refusal =
            ResponseBuilder::new().description("Why nothing was done").content("application/json", errors).build();
        let operations = api
            .paths
            .paths
            .values_mut()
            .flat_map(|path| [&mut path.get, &mut path.post, &mut path.put, &mut path.delete])
            .flatten();
        operations
            .for_each(|operation| _ = operation.responses.responses.insert("default".into(), refusal.clone().into()));
    }
}

fn router(service: Service) -> Router {
    let routes = Router::new()
        .route("/health", get(system::health))
        .route("/openapi.json", get(system::specification))
        .route("/metrics", get(metrics::metrics))
        .route("/shutdown", post(system::shutdown))
        .route("/clean", post(system::clean))
        .route("/check", post(predictions::check))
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
        .route("/sweeps/{sweep}/cancel", post(sweeps::cancel))
        .route("/sweeps/{sweep}/retry", post(sweeps::retry))
        .route("/sweeps/{sweep}/logs", delete(sweeps::remove_logs))
        .route("/sweeps/{sweep}/why", get(tasks::why))
        .route("/sweeps/{sweep}/results", get(results::page))
        .route("/sweeps/{sweep}/reused", get(tasks::reused))
        .route("/sweeps/{sweep}/tasks", get(tasks::page))
        .route("/sweeps/{sweep}/tasks/{task}", get(tasks::task))
        .route("/sweeps/{sweep}/tasks/{task}/log", get(tasks::log))
        .route("/hosts", get(hosts::list).post(hosts::add))
        .route("/hosts/{host}", delete(hosts::remove))
        .route("/hosts/{host}/drain", post(hosts::drain))
        .route("/hosts/{host}/enable", post(hosts::enable))
        .route("/hosts/{host}/backtest", get(charts::backtest))
        .route("/load", get(charts::load))
        .route("/sweeps/{sweep}/timeline", get(charts::timeline))
        .route("/sweeps/{sweep}/layout", get(charts::layout))
        .route("/sweeps/{sweep}/report", get(charts::report))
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
        .route_layer(axum::middleware::from_fn(query_keys::refuse_unknown))
        .route("/", get(dashboard::page))
        .fallback(async || {
            Failure::new(StatusCode::NOT_FOUND, format!("there is no such route; {PREFIX}/openapi.json lists them"))
        })
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(axum::middleware::from_fn(guard::log_request))
        .with_state(service)
}
