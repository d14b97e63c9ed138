//! Routes that give what charts are drawn from, and the report that draws them.

use axum::Json;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use gleaner_api::documents::charts::{Layout, Timeline};
use gleaner_api::documents::load::LoadList;
use gleaner_model::{History, Moment, Seconds};
use gleaner_report as report;
use gleaner_scheduler::forecast::backtest::{self, BacktestOptions};
use gleaner_service::{Service, blocking, now, queries};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::IntoParams;

use super::reasons::forecast_rest;
use crate::error::{ApiError, Reply};
use crate::extract::{PathParams, QueryParams, SweepInPath};
use crate::web;

const MOST_POINTS: u32 = 4000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct TimelineQuery {
    /// The `next` of an earlier answer.
    after: Option<i64>,
}

/// A sweep's attempts in columns, up to 500,000 at once, and its forecast as a curve.
#[utoipa::path(get, path = "/sweeps/{sweep}/timeline", params(SweepInPath, TimelineQuery), responses((status = 200, description = "The timeline", body = Timeline)))]
pub(crate) async fn timeline(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(query): QueryParams<TimelineQuery>,
) -> Result<Response, ApiError> {
    Ok(large_json(queries::timeline(&service, sweep, query.after.unwrap_or(0)).await?).await)
}

/// A sweep's first plan and its parameters, in columns.
#[utoipa::path(get, path = "/sweeps/{sweep}/layout", params(SweepInPath), responses((status = 200, description = "The layout", body = Layout)))]
pub(crate) async fn layout(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
) -> Result<Response, ApiError> {
    let tasks = queries::task_list(&service, sweep.id).await?;
    Ok(large_json(blocking(move || tasks.layout()).await?).await)
}

/// Serializes a large document off the thread that serves the hosts.
async fn large_json(document: impl Serialize + Send + 'static) -> Response {
    blocking(move || Json(document).into_response()).await
}

/// A sweep as one HTML file that needs nothing else.
#[utoipa::path(get, path = "/sweeps/{sweep}/report", params(SweepInPath), responses((status = 200, description = "As `gleaner report`", body = String, content_type = "text/html")))]
pub(crate) async fn report(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
) -> Result<Html<String>, ApiError> {
    let results = queries::saved_results(&service, sweep.id).await?;
    let mut data = queries::report_data(&service, sweep.clone()).await?;
    if data.status.standing.pilot {
        // A report is worth having even if no host can be measured now.
        data.rest = forecast_rest(&service, sweep).await.ok();
    }
    Ok(Html(blocking(move || web::report(&data, &results)).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct LoadQuery {
    /// Only this one.
    host: Option<String>,
    /// The Unix time at which the span ends; now by default.
    until: Option<i64>,
    /// Seconds; a day by default.
    #[param(minimum = 60, maximum = 34_560_000)]
    span: Option<u32>,
    /// 48 by default.
    #[param(minimum = 1, maximum = 4000)]
    points: Option<u32>,
}

/// Owner and guest load over time on each host that is known, and how past forecasts fared.
#[utoipa::path(get, path = "/load", params(LoadQuery), responses((status = 200, description = "The load", body = LoadList)))]
pub(crate) async fn load(
    State(service): State<Service>,
    QueryParams(query): QueryParams<LoadQuery>,
) -> Reply<LoadList> {
    let span = query.span.map_or(Seconds::DAY, |span| Seconds(span.into()));
    let points = query.points.unwrap_or(48);
    if !(Seconds::MINUTE..=History::KEPT).contains(&span) {
        return Err(ApiError::bad_input(format!("the span of {} s is not between a minute and 400 days", span.0)));
    }
    if !(1..=MOST_POINTS).contains(&points) {
        return Err(ApiError::bad_input(format!("`points` is {points}, and has to be between 1 and {MOST_POINTS}")));
    }
    let until = query.until.map(|until| Moment(until.max(0) as f64));
    Ok(Json(queries::load(&service, query.host, until, span, points).await?))
}

/// Replay a host's history, and say how good each model's forecasts would have been. It takes seconds.
#[utoipa::path(get, path = "/hosts/{host}/backtest", params(("host" = String, Path)), responses((status = 200, description = "As `gleaner backtest --json`", body = Object)))]
pub(crate) async fn backtest(State(service): State<Service>, params: PathParams) -> Reply<Value> {
    let name = params.get("host");
    let (history, zone) = queries::history(&service, name.clone()).await?;
    let settings = BacktestOptions { lengths: Vec::new(), memory: None, zone, seed: 0 };
    Ok(Json(blocking(move || report::backtest::json(&backtest::backtest(&[history], &settings), &[name], now())).await))
}
