//! The route for a sweep's results.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::{ResultPage, ResultQuery};
use gleaner_service::{Service, queries};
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
    /// Read the values that most tasks have, as `gleaner results` does when none is named.
    shared_values: Option<bool>,
    /// Join every sweep of this one's name. A task that several have gets one row.
    all: Option<bool>,
    /// Only so many of the first rows.
    top: Option<u32>,
}

/// A page of the tasks that are selected, in the order of the sweep or of `sort`, each with its parameters and what came of it.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/results", operation_id = "results",
    params(
        SweepInPath, SelectionQuery, PageQuery, ResultsQuery,
        ("value" = Option<Vec<String>>, Query, description = "Values to read from each task's JSON or `key=value` output."),
        ("mean_over" = Option<Vec<String>>, Query, description = "Parameters. Tasks that differ only in these get one row, with their means."),
        ("sort" = Option<Vec<String>>, Query, description = "Parameters, columns or values to sort by. `-score` is descending."),
    ),
    responses((status = 200, description = "The page", body = ResultPage)),
)]
pub(crate) async fn page(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    selected: SelectionQuery,
    QueryParams(paging): QueryParams<PageQuery>,
    QueryParams(ResultsQuery { all_values, shared_values, all, top }): QueryParams<ResultsQuery>,
    QueryParams(pairs): QueryParams<Vec<(String, String)>>,
) -> Reply<ResultPage> {
    let wanted = ResultQuery {
        values: values_of(&pairs, "value"),
        all_values: all_values.unwrap_or(false),
        shared_values: shared_values.unwrap_or(false),
        all: all.unwrap_or(false),
        mean_over: values_of(&pairs, "mean_over"),
        sort: values_of(&pairs, "sort"),
        top: top.map(|top| top as usize),
    };
    Ok(Json(queries::results(&service, sweep, selected.selection(), wanted, paging.bounds()?).await?))
}
