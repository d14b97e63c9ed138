//! Every refusal is the same kind of document.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gleaner_api::documents::{Errors, Head, Message};
use gleaner_home::NoRandomness;
use gleaner_service::{ServiceError, now};
use gleaner_spec::Problem;
use gleaner_store::StoreError;

pub(super) type Reply<T> = Result<Json<T>, Failure>;

pub(super) struct Failure(StatusCode, Vec<Problem>);

impl Failure {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, vec![Problem::new(message)])
    }

    pub(super) fn document(&self) -> Errors {
        Errors { head: Head::at(now()), errors: self.1.iter().map(Message::from).collect() }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Input(problems) => Self(StatusCode::BAD_REQUEST, problems),
            ServiceError::Unknown(problem) => Self(StatusCode::NOT_FOUND, vec![problem]),
            ServiceError::Conflict(problem) => Self(StatusCode::CONFLICT, vec![problem]),
            ServiceError::Stopping => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
            ServiceError::Unstored(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error.to_string()),
            ServiceError::Store(_) | ServiceError::Folder(..) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
            }
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<NoRandomness> for Failure {
    fn from(error: NoRandomness) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        ServiceError::from(problem).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(self.document())).into_response()
    }
}
