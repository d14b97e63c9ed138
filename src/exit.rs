//! How a command ends: its exit status, and the errors that stopped it.

use std::fmt::Display;
use std::io;
use std::path::Path;

use gleaner_api::client::ClientError;
use gleaner_api::documents::{ErrorCode, Errors};
use gleaner_remote::RemoteError;
use gleaner_service::ServiceError;
use gleaner_spec::{Problem, Problems};
use gleaner_store::StoreError;

pub(crate) type CommandResult = Result<ExitStatus, CommandError>;

/// `docs/commands.md` and the manual page give these numbers to users.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExitStatus {
    Done = 0,
    TaskFailed = 1,
    BadInput = 2,
    CouldNotRun = 3,
    OutOfDate = 4,
    Interrupted = 130,
}

impl ExitStatus {
    pub(crate) fn of_code(code: i32) -> Option<Self> {
        let all = [Self::Done, Self::TaskFailed, Self::BadInput, Self::CouldNotRun, Self::OutOfDate, Self::Interrupted];
        all.into_iter().find(|&status| status as i32 == code)
    }
}

/// Why a command stopped. A bare [`Problem`] converts to bad input.
pub(crate) struct CommandError {
    pub(crate) status: ExitStatus,
    pub(crate) problems: Vec<Problem>,
}

impl CommandError {
    pub(crate) fn new(status: ExitStatus, problem: Problem) -> Self {
        Self { status, problems: vec![problem] }
    }

    pub(crate) fn bad_input(problems: impl IntoIterator<Item = Problem>) -> Self {
        Self { status: ExitStatus::BadInput, problems: problems.into_iter().collect() }
    }

    pub(crate) fn could_not_run(reason: impl Display) -> Self {
        Self::new(ExitStatus::CouldNotRun, Problem::new(reason.to_string()))
    }

    pub(crate) fn cannot_write(file: &Path, error: io::Error) -> Self {
        Self::could_not_run(format!("cannot write {}: {error}", file.display()))
    }

    fn from_service(status: ExitStatus, errors: &Errors) -> Self {
        Self { status, problems: errors.errors.iter().map(Problem::from).collect() }
    }
}

impl From<Problem> for CommandError {
    fn from(problem: Problem) -> Self {
        Self::new(ExitStatus::BadInput, problem)
    }
}

impl From<Problems> for CommandError {
    fn from(problems: Problems) -> Self {
        Self::bad_input(problems.errors.iter().cloned())
    }
}

impl From<StoreError> for CommandError {
    fn from(error: StoreError) -> Self {
        Self::could_not_run(error)
    }
}

impl From<RemoteError> for CommandError {
    fn from(error: RemoteError) -> Self {
        match error {
            RemoteError::Input(message) => Problem::from(&*message).into(),
            other => Self::could_not_run(other),
        }
    }
}

impl From<ServiceError> for CommandError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Input(problems) => Self::bad_input(problems),
            ServiceError::Unknown(problem) => problem.into(),
            ServiceError::Conflict(problem) => Self::new(ExitStatus::CouldNotRun, problem),
            other => Self::could_not_run(other),
        }
    }
}

impl From<ClientError> for CommandError {
    fn from(error: ClientError) -> Self {
        let status = match error.code() {
            Some(ErrorCode::BadInput | ErrorCode::NotFound | ErrorCode::NoSuchRoute | ErrorCode::TooLarge) => {
                ExitStatus::BadInput
            }
            _ => ExitStatus::CouldNotRun,
        };
        match error {
            ClientError::Refused(errors) | ClientError::StartFailed(errors) => Self::from_service(status, &errors),
            other => Self::could_not_run(other),
        }
    }
}
