//! Routes that check, forecast and plan. They give what the commands of those names print.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use gleaner_api::documents::Submission;
use gleaner_model::Probability;
use gleaner_report::prediction::{self, Form};
use gleaner_report::{self as report, Clock};
use gleaner_service::{Service, SweepPreview, blocking, load_unsubmitted, now, queries};
use gleaner_spec::{deadline, zone_named};
use gleaner_store::SweepRecord;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::previews::work_on;
use crate::error::ApiError;
use crate::extract::{QueryParams, SubmissionBody, SweepInPath, XmlOptions};

/// More tasks than this are not listed by `check`, as the answer would be too large.
const MOST_TASKS_LISTED: usize = 100_000;

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Json,
    Text,
    /// For a forecast: JSON that also has the `text`, and `warnings`.
    Full,
    /// For a plan.
    Svg,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PredictionQuery {
    format: Option<Format>,
    /// For text.
    #[param(minimum = 20, maximum = 1000)]
    columns: Option<u16>,
    /// For times of day, as the variable `TZ` would name it.
    zone: Option<String>,
    /// For a forecast: also give the what-if answers, with this confidence.
    #[param(exclusive_minimum = 0, exclusive_maximum = 1)]
    confidence: Option<f64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct DeadlineQuery {
    /// In place of the sweep's own.
    deadline: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct CheckQuery {
    /// List no more tasks than this.
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Prediction {
    Forecast,
    Plan,
}

impl PredictionQuery {
    async fn show(self, preview: SweepPreview, wanted: Prediction) -> Result<Response, ApiError> {
        let (form, content_type) = match self.format {
            None | Some(Format::Json) => (Form::Json, "application/json"),
            Some(Format::Text) => {
                (Form::Text(self.columns.unwrap_or(100).clamp(20, 1000).into()), "text/plain; charset=utf-8")
            }
            Some(Format::Full) if wanted == Prediction::Forecast => (Form::Full, "application/json"),
            Some(Format::Full) => {
                return Err(ApiError::bad_input(
                    "only a forecast can be had in full; ask for a plan as json, text or svg",
                ));
            }
            Some(Format::Svg) if wanted == Prediction::Plan => (Form::Svg, "image/svg+xml"),
            Some(Format::Svg) => {
                return Err(ApiError::bad_input(
                    "only a plan can be had as SVG; ask for a forecast as json, text or full",
                ));
            }
        };
        if self.confidence.is_some_and(|confidence| !(confidence > 0.0 && confidence < 1.0)) {
            return Err(ApiError::bad_input("the confidence is not above 0 and below 1; write 90% as 0.9"));
        }
        let clock = Clock { now: preview.at, zone: zone_named(self.zone.as_deref()) };
        work_on(preview, move |preview| {
            let planned = preview.plan()?;
            let shown = match wanted {
                Prediction::Plan => prediction::plan(&preview, &planned, &clock, form),
                Prediction::Forecast => {
                    prediction::forecast(&preview, &planned, self.confidence.map(Probability::new), &clock, form)
                }
            };
            Ok(([(header::CONTENT_TYPE, content_type)], shown).into_response())
        })
        .await
    }

    async fn show_live(
        self,
        service: Service,
        sweep: SweepRecord,
        DeadlineQuery { deadline }: DeadlineQuery,
        wanted: Prediction,
    ) -> Result<Response, ApiError> {
        let time_left =
            deadline.map(|text| deadline::parse(&text, now(), &zone_named(self.zone.as_deref()))).transpose()?;
        self.show(queries::preview_live(&service, sweep, time_left.map(|time_left| now() + time_left)).await?, wanted)
            .await
    }
}

/// Validate and expand a sweep. It contacts nothing.
#[utoipa::path(
    post, path = "/check", params(XmlOptions, CheckQuery),
    request_body(content((Submission = "application/json"), (String = "application/xml"))),
    responses((status = 200, description = "As `gleaner check --json`, with at most 100,000 tasks listed", body = Object)),
)]
pub(crate) async fn check(
    State(service): State<Service>,
    QueryParams(CheckQuery { limit }): QueryParams<CheckQuery>,
    SubmissionBody(submission): SubmissionBody,
) -> Result<Response, ApiError> {
    blocking(move || {
        let (sweep, _) = load_unsubmitted(submission.sweep, &service.store)?;
        Ok(axum::Json(report::check::json(&sweep, None, limit.unwrap_or(usize::MAX).min(MOST_TASKS_LISTED), now()))
            .into_response())
    })
    .await
}

/// Say when a sweep would finish, without submitting it. It counts the live sweeps, and joins one where a submission
/// would. Hosts whose load is not described are measured.
#[utoipa::path(
    post, path = "/forecast", params(XmlOptions, PredictionQuery),
    request_body(content((Submission = "application/json"), (String = "application/xml"))),
    responses((status = 200, description = "As `gleaner forecast`", content((Object = "application/json"), (String = "text/plain")))),
)]
pub(crate) async fn forecast(
    State(service): State<Service>,
    QueryParams(query): QueryParams<PredictionQuery>,
    SubmissionBody(submission): SubmissionBody,
) -> Result<Response, ApiError> {
    query.show(queries::preview(&service, submission).await?, Prediction::Forecast).await
}

/// Say which tasks would run where, without submitting the sweep.
#[utoipa::path(
    post, path = "/plan", params(XmlOptions, PredictionQuery),
    request_body(content((Submission = "application/json"), (String = "application/xml"))),
    responses((status = 200, description = "As `gleaner plan`", content((Object = "application/json"), (String = "text/plain"), (String = "image/svg+xml")))),
)]
pub(crate) async fn plan(
    State(service): State<Service>,
    QueryParams(query): QueryParams<PredictionQuery>,
    SubmissionBody(submission): SubmissionBody,
) -> Result<Response, ApiError> {
    query.show(queries::preview(&service, submission).await?, Prediction::Plan).await
}

/// Say when a live sweep will finish, with more care than its status does.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/forecast", params(SweepInPath, DeadlineQuery, PredictionQuery),
    responses((status = 200, description = "As `gleaner forecast`", content((Object = "application/json"), (String = "text/plain")))),
)]
pub(crate) async fn live_forecast(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(deadline): QueryParams<DeadlineQuery>,
    QueryParams(query): QueryParams<PredictionQuery>,
) -> Result<Response, ApiError> {
    query.show_live(service, sweep, deadline, Prediction::Forecast).await
}

/// How a live sweep would go on from now.
#[utoipa::path(
    get, path = "/sweeps/{sweep}/plan", params(SweepInPath, DeadlineQuery, PredictionQuery),
    responses((status = 200, description = "As `gleaner plan`", content((Object = "application/json"), (String = "text/plain"), (String = "image/svg+xml")))),
)]
pub(crate) async fn live_plan(
    State(service): State<Service>,
    SweepInPath(sweep): SweepInPath,
    QueryParams(deadline): QueryParams<DeadlineQuery>,
    QueryParams(query): QueryParams<PredictionQuery>,
) -> Result<Response, ApiError> {
    query.show_live(service, sweep, deadline, Prediction::Plan).await
}
