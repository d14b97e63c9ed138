//! The route for a sweep's results.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::ResultPage;
use gleaner_service::{Service, ValueQuery, queries};
use serde::Deserialize;
use utoipa::IntoParams;

use super::tasks::PageQuery;
use crate::error::Reply;
use crate::extract::{QueryParams, SelectionQuery, SweepInPath, values_of};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ResultsQuery {
    /// Read every value from each task's output.
    all_values: Option<bool>,
}

/// A page of the tasks that are selected, in the order of the sweep, each with its parameters and what came of it.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/results", operation_id = "results",
    params(
        SweepInPath, SelectionQuery, PageQuery, ResultsQuery,
        ("value" = Option<Vec<String>>, Query, description = "Values to read from each task's JSON or `key=value` output."),
    ),
    responses((status = 200, description = "The page", body = ResultPage)),
)]
pub(crate) async fn page(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    selected: SelectionQuery,
    QueryParams(paging): QueryParams<PageQuery>,
    QueryParams(ResultsQuery { all_values }): QueryParams<ResultsQuery>,
    QueryParams(pairs): QueryParams<Vec<(String, String)>>,
) -> Reply<ResultPage> {
    let wanted = ValueQuery { names: values_of(&pairs, "value"), all: all_values.unwrap_or(false) };
    Ok(Json(queries::results(&service, sweep, selected.selection(), wanted, paging.bounds()?).await?))
}
