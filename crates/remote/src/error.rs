//! Why a command could not be carried out through a server.

use std::io;

use gleaner_api::documents::Message;
use gleaner_spec::Problem;
use gleaner_store::StoreError;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum RemoteError {
    /// The user's files or flags are at fault.
    #[error("{}", .0.message)]
    Input(Box<Message>),
    #[error("{0}")]
    Failed(String),
    #[error("the connection to the server broke off")]
    Disconnected,
}

impl RemoteError {
    /// For `map_err`. `doing` is what could not be done, such as `read /a/b`.
    pub(crate) fn cannot(doing: impl AsRef<str>) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Failed(format!("cannot {}: {error}", doing.as_ref()))
    }
}

impl From<Problem> for RemoteError {
    fn from(problem: Problem) -> Self {
        Self::Input(Message::from(&problem).into())
    }
}

impl From<StoreError> for RemoteError {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<rusqlite::Error> for RemoteError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(format!("cannot use the record of transfers in the state folder: {error}"))
    }
}
