//! Routes for a form in which a sweep is written.

use axum::Json;
use axum::extract::State;
use gleaner_api::documents::drafts::{DecodedText, DraftCheck};
use gleaner_api::documents::{Head, Submission};
use gleaner_report::Clock;
use gleaner_report::prediction::{self, Form};
use gleaner_service::{Service, blocking, now, queries};
use gleaner_spec::{decode_xml, zone_named};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::IntoParams;

use super::previews::work_on;
use crate::error::{ApiError, Reply};
use crate::extract::{JsonBody, QueryParams, RawBody};

/// Check a submission field by field: its XML, folder, name and deadline. Their faults are in the answer, which is 200.
#[utoipa::path(post, path = "/draft/check", operation_id = "check_draft", request_body = Submission, responses((status = 200, description = "What was found", body = DraftCheck)))]
pub(crate) async fn check(State(service): State<Service>, JsonBody(draft): JsonBody<Submission>) -> Reply<DraftCheck> {
    Ok(Json(queries::check_draft(&service, draft).await?))
}

#[derive(Serialize)]
pub(crate) struct Preview {
    #[serde(flatten)]
    head: Head,
    forecast: Box<RawValue>,
    plan: Box<RawValue>,
}

/// Give a submission's `forecast` in full and its `plan`, both from one measurement of its hosts, so that they agree.
#[utoipa::path(post, path = "/draft/preview", operation_id = "preview_draft", request_body = Submission, responses((status = 200, description = "The forecast and the plan", body = Object)))]
pub(crate) async fn preview(State(service): State<Service>, JsonBody(draft): JsonBody<Submission>) -> Reply<Preview> {
    let zone = zone_named(draft.zone.as_deref());
    let preview = queries::preview(&service, draft).await?;
    work_on(preview, move |preview| {
        let clock = Clock { now: preview.at, zone };
        let planned = preview.plan()?;
        let raw = |json| RawValue::from_string(json).map_err(ApiError::internal);
        Ok(Json(Preview {
            head: Head::at(preview.at),
            forecast: raw(prediction::forecast(&preview, &planned, None, &clock, Form::Full))?,
            plan: raw(prediction::plan(&preview, &planned, &clock, Form::Json))?,
        }))
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct TextQuery {
    /// What messages call the file.
    name: Option<String>,
}

/// Turn the bytes of an XML file into its text, as `gleaner check` does: by its byte order mark or its declaration.
#[utoipa::path(
    post, path = "/draft/text", params(TextQuery), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The text", body = DecodedText)),
)]
pub(crate) async fn text(QueryParams(query): QueryParams<TextQuery>, RawBody(bytes): RawBody) -> Reply<DecodedText> {
    let text = blocking(move || decode_xml(&bytes, query.name.as_deref().unwrap_or("the request"))).await?;
    Ok(Json(DecodedText { head: Head::at(now()), text }))
}
