//! The OpenAPI document. A new route is listed here too, which also tells `query_keys` what it takes.

use gleaner_api::documents::{AttemptEvent, Errors, Note, Printed, TaskState};
use gleaner_service::Stream;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use crate::dashboard;
use crate::routes::{
    charts, drafts, events, folders, hosts, metrics, predictions, reasons, results, saved_drafts, sharing, sweeps,
    system, tasks,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "gleaner", description = "Runs parameter sweeps on the spare cycles of shared machines."),
    servers((url = "/api/v1")),
    security(("token" = [])),
    paths(
        system::health, system::specification, system::shutdown, system::clean, metrics::metrics,
        sweeps::list, sweeps::submit, sweeps::dry_run, sweeps::status, sweeps::forget, sweeps::summary, sweeps::pause, sweeps::resume,
        sweeps::cancel, sweeps::retry, sweeps::change_settings, sweeps::remove_logs, events::follow,
        tasks::page, tasks::task, tasks::log, tasks::reused, tasks::printed, tasks::why, results::page,
        results::changes, results::columns, results::detail, results::output,
        predictions::check, predictions::forecast, predictions::plan, predictions::live_forecast, predictions::live_plan,
        hosts::list, hosts::one, hosts::add, hosts::remove, hosts::drain, hosts::enable,
        charts::timeline, charts::layout, charts::report, charts::load, charts::backtest,
        drafts::check, drafts::preview, drafts::text,
        saved_drafts::list, saved_drafts::fetch, saved_drafts::save, saved_drafts::discard,
        reasons::rows, reasons::stages, reasons::rest,
        dashboard::open, dashboard::presence,
        sharing::queue, sharing::change_sharing, sharing::change_account, sharing::remove_account,
        sharing::reserve, sharing::release,
        folders::upload, folders::download, folders::list, folders::remove,
    ),
    components(schemas(
        Errors, AttemptEvent, Note, Printed, TaskState,
        Stream, predictions::Format,
    )),
    modifiers(&CommonParts),
)]
pub(crate) struct Specification;

/// Adds what holds for every route: the token, and the document that comes with a failure.
struct CommonParts;

impl Modify for CommonParts {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        api.components
            .get_or_insert_default()
            .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        let errors = ContentBuilder::new().schema(Some(Ref::from_schema_name("Errors"))).build();
        let failure =
            ResponseBuilder::new().description("Why nothing was done").content("application/json", errors).build();
        for path in api.paths.paths.values_mut() {
            for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten() {
                operation.responses.responses.insert("default".into(), failure.clone().into());
            }
        }
    }
}
