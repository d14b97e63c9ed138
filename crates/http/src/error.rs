//! Every failure is answered with an `Errors` document, whose code decides the HTTP status.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gleaner_api::documents::{ErrorCode, Errors, Head};
use gleaner_home::NoRandomness;
use gleaner_service::{ServiceError, now};
use gleaner_spec::Problem;
use gleaner_store::StoreError;

pub(crate) type Reply<T> = Result<Json<T>, ApiError>;

#[derive(Debug)]
pub(crate) struct ApiError {
    code: ErrorCode,
    problems: Vec<Problem>,
}

impl ApiError {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, problems: vec![Problem::new(message)] }
    }

    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::BadInput, message)
    }

    /// A fault of the service's own. It is logged, since the client may be a program that tells nobody.
    pub(crate) fn internal(error: impl std::error::Error) -> Self {
        tracing::error!(%error, "a request failed");
        Self::new(ErrorCode::Internal, error.to_string())
    }

    pub(crate) fn code(&self) -> ErrorCode {
        self.code
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self.code {
            ErrorCode::BadInput => StatusCode::BAD_REQUEST,
            ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::NotFound | ErrorCode::NoSuchRoute => StatusCode::NOT_FOUND,
            ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            ErrorCode::Conflict => StatusCode::CONFLICT,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorCode::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
        }
    }

    pub(crate) fn document(&self) -> Errors {
        Errors::new(Head::at(now()), self.code, &self.problems)
    }
}

impl From<ServiceError> for ApiError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Input(problems) => Self { code: ErrorCode::BadInput, problems },
            ServiceError::Unknown(problem) => Self { code: ErrorCode::NotFound, problems: vec![problem] },
            ServiceError::Conflict(problem) => Self { code: ErrorCode::Conflict, problems: vec![problem] },
            ServiceError::Stopping => Self::new(ErrorCode::Stopping, error.to_string()),
            ServiceError::Unstored(_) => Self::new(ErrorCode::StorageFull, error.to_string()),
            ServiceError::Store(_) | ServiceError::Folder(..) => Self::internal(error),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<NoRandomness> for ApiError {
    fn from(error: NoRandomness) -> Self {
        Self::internal(error)
    }
}

impl From<Problem> for ApiError {
    fn from(problem: Problem) -> Self {
        ServiceError::from(problem).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status(), Json(self.document())).into_response()
    }
}
