//! The route for a sweep's results.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::ResultPage;
use gleaner_service::{Service, ValueQuery};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Asked, Selected, TheSweep, values_of};
use super::failure::Reply;
use super::tasks::Paging;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct AllValues {
    /// Read every value from each task's output.
    all_values: Option<bool>,
}

/// A page of the tasks that are selected, in the order of the sweep, each with its parameters and what came of it.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/results", operation_id = "results",
    params(
        TheSweep, Selected, Paging, AllValues,
        ("value" = Option<Vec<String>>, Query, description = "Values to read from each task's JSON or `key=value` output."),
    ),
    responses((status = 200, description = "The page", body = ResultPage)),
)]
pub(super) async fn page(
    State(service): State<Service>,
    TheSweep(sweep): TheSweep,
    selected: Selected,
    Asked(paging): Asked<Paging>,
    Asked(AllValues { all_values }): Asked<AllValues>,
    Asked(pairs): Asked<Vec<(String, String)>>,
) -> Reply<ResultPage> {
    let wanted = ValueQuery { names: values_of(&pairs, "value"), all: all_values.unwrap_or(false) };
    Ok(Json(service.results(sweep, selected.selection(), wanted, paging.bounds()?).await?))
}
