//! Why a request to the service gave no answer that can be used.

use std::io;
use std::path::PathBuf;

use reqwest::StatusCode;

use crate::documents::{ErrorCode, Errors};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The service has answered with errors.
    #[error("{}", first_message(.0))]
    Refused(Errors),
    /// A service was started, and ended at once with these errors.
    #[error("{}", first_message(.0))]
    StartFailed(Errors),
    #[error("cannot start the service: {0}")]
    CannotLaunch(io::Error),
    #[error("the service does not answer: {reason}; {} may say why", log.display())]
    NoAnswer { reason: String, log: PathBuf },
    /// The answer is a failure, but holds no `Errors`.
    #[error("the service answered {0}, with no reason; if gleaner was upgraded, run `gleaner shutdown`")]
    UnexpectedStatus(StatusCode),
    #[error("the service's answer makes no sense ({0}); if gleaner was upgraded, run `gleaner shutdown`")]
    BadDocument(serde_json::Error),
    /// The connection ended in the middle of the answer.
    #[error("the service's answer broke off ({0}); try again, which starts another service if that one has stopped")]
    BrokeOff(reqwest::Error),
    #[error(transparent)]
    CannotBuild(reqwest::Error),
    #[error(transparent)]
    CannotEncode(serde_json::Error),
}

impl ClientError {
    /// The service's code for the error, if it was the service that refused.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(errors) => errors.code(),
            _ => None,
        }
    }
}

fn first_message(errors: &Errors) -> &str {
    errors.errors.first().map_or("", |error| &error.message)
}
