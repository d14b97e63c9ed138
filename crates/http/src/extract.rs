//! The parts of a request, read with errors in the API's own form.

use std::collections::BTreeMap;

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use gleaner_api::documents::{Origin, Selection, Submission};
use gleaner_model::Bytes;
use gleaner_service::Service;
use gleaner_spec::{Problem, decode_xml};
use gleaner_store::SweepRecord;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::failure::Failure;

const LARGEST_BODY: Bytes = Bytes(64 << 20);

async fn body(request: Request) -> Result<axum::body::Bytes, Failure> {
    let too_large = || {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request is larger than {LARGEST_BODY}; upload large files to a folder"),
        )
    };
    declared_length(request.headers())
        .is_none_or(|length| length <= LARGEST_BODY)
        .then_some(())
        .ok_or_else(too_large)?;
    to_bytes(request.into_body(), LARGEST_BODY.0 as usize).await.map_err(|_| too_large())
}

pub(super) fn declared_length(headers: &header::HeaderMap) -> Option<Bytes> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok().map(Bytes)
}

fn parse<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, Failure> {
    match bytes.trim_ascii() {
        [] => Ok(T::default()),
        json @ [b'{', ..] => {
            serde_json::from_slice(json).map_err(|error| Failure::bad_request(format!("the request's JSON: {error}")))
        }
        _ => Err(Failure::bad_request("the request is not a JSON object")),
    }
}

/// A JSON body. An empty one is the default.
pub(super) struct Given<T>(pub(super) T);

impl<T: DeserializeOwned + Default> FromRequest<Service> for Given<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &Service) -> Result<Self, Failure> {
        parse(&body(request).await?).map(Self)
    }
}

/// For a body that is XML. One that is JSON holds these itself.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct BesideXml {
    name: Option<String>,
    folder: Option<String>,
    policy: Option<String>,
    deadline: Option<String>,
}

/// A submission as JSON, or as bare XML.
pub(super) struct Submitted(pub(super) Submission);

impl FromRequest<Service> for Submitted {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &Service) -> Result<Self, Failure> {
        let Query(BesideXml { name, folder, policy, deadline }) =
            Query::try_from_uri(request.uri()).map_err(|error| Failure::bad_request(error.body_text()))?;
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

pub(super) struct Asked<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequestParts<Service> for Asked<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Result<Self, Failure> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(asked)| Self(asked))
            .map_err(|error| Failure::bad_request(error.body_text()))
    }
}

/// Each of these can be given several times.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Selected {
    /// Any of these ids.
    task: Option<Vec<String>>,
    /// `NAME=VALUE`. Values for one name are alternatives.
    r#where: Option<Vec<String>>,
    group: Option<Vec<String>>,
}

impl Selected {
    pub(super) fn selection(self) -> Selection {
        Selection {
            tasks: self.task.unwrap_or_default(),
            r#where: self.r#where.unwrap_or_default(),
            groups: self.group.unwrap_or_default(),
        }
    }
}

pub(super) fn values_of(pairs: &[(String, String)], name: &str) -> Vec<String> {
    pairs.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
}

impl FromRequestParts<Service> for Selected {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, Failure> {
        let Asked(pairs): Asked<Vec<_>> = Asked::from_request_parts(parts, service).await?;
        let [task, r#where, group] = ["task", "where", "group"].map(|name| Some(values_of(&pairs, name)));
        Ok(Self { task, r#where, group })
    }
}

/// The variable parts of the path, by name.
pub(super) struct Named(BTreeMap<String, String>);

impl Named {
    pub(super) fn get(&self, name: &str) -> String {
        self.0.get(name).cloned().unwrap_or_default()
    }
}

impl FromRequestParts<Service> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, Failure> {
        Path::from_request_parts(parts, service)
            .await
            .map(|Path(names)| Self(names))
            .map_err(|error| Failure::bad_request(error.body_text()))
    }
}

/// The sweep that the path names.
#[derive(IntoParams)]
#[into_params(names("sweep"), parameter_in = Path)]
pub(super) struct TheSweep(
    /// Its number, or its name, which stands for the latest sweep that has it.
    #[param(value_type = String)]
    pub(super) SweepRecord,
);

impl FromRequestParts<Service> for TheSweep {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, Failure> {
        Ok(Self(service.find(Some(&Named::from_request_parts(parts, service).await?.get("sweep")))?))
    }
}
