//! The parts of a request, read with errors in the API's own form.

use std::collections::BTreeMap;

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header;
use axum::http::request::Parts;
use gleaner_api::documents::{ErrorCode, Origin, Selection, Submission};
use gleaner_model::Bytes;
use gleaner_service::{Service, queries};
use gleaner_spec::{Problem, decode_xml};
use gleaner_store::SweepRecord;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::error::ApiError;

const LARGEST_BODY: Bytes = Bytes(64 << 20);

async fn body(request: Request) -> Result<axum::body::Bytes, ApiError> {
    let too_large = || {
        ApiError::new(
            ErrorCode::TooLarge,
            format!("the request is larger than {LARGEST_BODY}; upload large files to a folder"),
        )
    };
    if declared_length(request.headers()).is_some_and(|length| length > LARGEST_BODY) {
        return Err(too_large());
    }
    // The only other failure is a connection that has broken, and then nobody reads the answer.
    to_bytes(request.into_body(), LARGEST_BODY.0 as usize).await.map_err(|_| too_large())
}

pub(crate) fn declared_length(headers: &header::HeaderMap) -> Option<Bytes> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok().map(Bytes)
}

fn parse<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, ApiError> {
    match bytes.trim_ascii() {
        [] => Ok(T::default()),
        json @ [b'{', ..] => {
            serde_json::from_slice(json).map_err(|error| ApiError::bad_input(format!("the request's JSON: {error}")))
        }
        _ => Err(ApiError::bad_input("the request is not a JSON object; send one, such as {}, or no body")),
    }
}

/// A JSON body. An empty one is the default.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned + Default> FromRequest<Service> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Service) -> Result<Self, ApiError> {
        parse(&body(request).await?).map(Self)
    }
}

/// A body as it came.
pub(crate) struct RawBody(pub(crate) axum::body::Bytes);

impl FromRequest<Service> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Service) -> Result<Self, ApiError> {
        body(request).await.map(Self)
    }
}

/// The options that go in the query beside a body that is XML. A JSON body holds them itself.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct XmlOptions {
    name: Option<String>,
    folder: Option<String>,
    policy: Option<String>,
    deadline: Option<String>,
}

/// A submission as JSON, or as bare XML.
pub(crate) struct SubmissionBody(pub(crate) Submission);

impl FromRequest<Service> for SubmissionBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Service) -> Result<Self, ApiError> {
        let Query(XmlOptions { name, folder, policy, deadline }) =
            Query::try_from_uri(request.uri()).map_err(|error| ApiError::bad_input(error.body_text()))?;
        let bytes = body(request).await?;
        if bytes.trim_ascii().first().is_none_or(|&first| first == b'{') {
            let beside = [("name", &name), ("folder", &folder), ("policy", &policy), ("deadline", &deadline)];
            if let Some((key, _)) = beside.into_iter().find(|(_, value)| value.is_some()) {
                let problem = Problem::new(format!("`{key}` in the query goes only with a body that is XML"));
                return Err(problem.suggest("give it in the JSON body").into());
            }
            return parse(&bytes).map(Self);
        }
        let sweep = Origin { xml: Some(decode_xml(&bytes, "the request")?), folder, ..Origin::default() };
        Ok(Self(Submission { sweep, name, policy, deadline, ..Submission::default() }))
    }
}

/// The query, as a `T`. Keys that `T` lacks are passed over here, and refused by `query_keys`.
pub(crate) struct QueryParams<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequestParts<Service> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Result<Self, ApiError> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(query)| Self(query))
            .map_err(|error| ApiError::bad_input(error.body_text()))
    }
}

/// The keys that select tasks, each of which can be given several times.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct SelectionQuery {
    /// Any of these ids.
    task: Option<Vec<String>>,
    /// `NAME=VALUE`. Values for one name are alternatives.
    r#where: Option<Vec<String>>,
    group: Option<Vec<String>>,
}

impl SelectionQuery {
    pub(crate) fn selection(self) -> Selection {
        Selection {
            tasks: self.task.unwrap_or_default(),
            r#where: self.r#where.unwrap_or_default(),
            groups: self.group.unwrap_or_default(),
        }
    }
}

/// Every value that a query has for the key `name`.
pub(crate) fn values_of(pairs: &[(String, String)], name: &str) -> Vec<String> {
    pairs.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
}

impl FromRequestParts<Service> for SelectionQuery {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, ApiError> {
        let QueryParams(pairs): QueryParams<Vec<_>> = QueryParams::from_request_parts(parts, service).await?;
        let [task, r#where, group] = ["task", "where", "group"].map(|name| Some(values_of(&pairs, name)));
        Ok(Self { task, r#where, group })
    }
}

/// The variable parts of the path, by name.
pub(crate) struct PathParams(BTreeMap<String, String>);

impl PathParams {
    /// `name` is one of the variables in the handler's route.
    pub(crate) fn get(&self, name: &str) -> String {
        self.0.get(name).cloned().unwrap_or_default()
    }
}

impl FromRequestParts<Service> for PathParams {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, ApiError> {
        Path::from_request_parts(parts, service)
            .await
            .map(|Path(names)| Self(names))
            .map_err(|error| ApiError::bad_input(error.body_text()))
    }
}

/// The sweep that the path names.
#[derive(IntoParams)]
#[into_params(names("sweep"), parameter_in = Path)]
pub(crate) struct SweepInPath(
    /// Its number, or its name, which stands for the latest sweep that has it.
    #[param(value_type = String)]
    pub(crate) SweepRecord,
);

impl FromRequestParts<Service> for SweepInPath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, ApiError> {
        let params = PathParams::from_request_parts(parts, service).await?;
        Ok(Self(queries::find(service, Some(&params.get("sweep")))?))
    }
}
