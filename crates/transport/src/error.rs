//! The two ways in which the transport fails: a host cannot be reached, or a request to a connected one is not done.

use std::io;
use std::path::Path;

use gleaner_protocol::{RemoteError, RemoteErrorKind};

/// Why something asked of a connected host was not done.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the connection was lost")]
    Lost,
    #[error("{0}")]
    Failed(String),
    /// A disk or a quota is full, here or on the host. The request may succeed once there is room.
    #[error("{0}")]
    DiskFull(String),
}

impl RequestError {
    pub fn is_full_disk(&self) -> bool {
        matches!(self, Self::DiskFull(_))
    }
}

impl From<RemoteError> for RequestError {
    fn from(RemoteError { kind, message }: RemoteError) -> Self {
        match kind {
            RemoteErrorKind::DiskFull => Self::DiskFull(message),
            RemoteErrorKind::NotFound | RemoteErrorKind::PermissionDenied | RemoteErrorKind::Other => {
                Self::Failed(message)
            }
        }
    }
}

impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        RemoteError { kind: error.kind().into(), message: error.to_string() }.into()
    }
}

/// Converts an error about a file on this machine, and names the file.
pub(crate) fn local_error(path: &Path) -> impl Fn(io::Error) -> RequestError {
    move |error| RemoteError::io(path.display(), &error).into()
}

/// Why a host could not be reached, or is no longer connected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}{}", .fix.as_ref().map(|fix| format!(" ({fix})")).unwrap_or_default())]
pub struct ConnectError {
    pub reason: String,
    /// What the user can do about it.
    pub fix: Option<String>,
    pub retryability: Retryability,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retryability {
    /// A busy server turned the connection away, so trying again at once may work.
    Momentary,
    /// The host may come back by itself.
    Passing,
    /// The user has to act, and more tries could get the account locked.
    Lasting,
    /// A gateway has refused a login, and that is remembered. Trying again costs no login until something has changed.
    HeldBack,
    /// A connection from `host login` has ended. Trying again costs no login until the user has opened another.
    AwaitsLogin,
}

impl ConnectError {
    pub fn new(reason: impl Into<String>, retryability: Retryability) -> Self {
        Self { reason: reason.into(), fix: None, retryability }
    }

    /// Whether a host that is off would cause this, as it would not a refusal.
    pub fn may_be_outage(&self) -> bool {
        matches!(self.retryability, Retryability::Momentary | Retryability::Passing)
    }

    pub(crate) fn cannot_run(program: &str, error: &io::Error) -> Self {
        Self::new(format!("cannot run `{program}`: {error}"), Retryability::Lasting)
    }

    pub(crate) fn cannot_write(folder: &Path, error: &io::Error) -> Self {
        Self::new(format!("cannot write to {}: {error}", folder.display()), Retryability::Passing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_sounds_like_a_full_disk_makes_none() {
        let error = local_error(Path::new("/out/No space left on device"))(io::ErrorKind::NotFound.into());
        assert!(!error.is_full_disk());
    }

    #[test]
    fn a_local_error_keeps_its_kind_when_its_file_is_named() {
        let convert = |kind: io::ErrorKind| local_error(Path::new("/out/a"))(kind.into());
        assert!(
            matches!(convert(io::ErrorKind::QuotaExceeded), RequestError::DiskFull(said) if said.starts_with("/out/a: "))
        );
        assert!(matches!(convert(io::ErrorKind::NotFound), RequestError::Failed(_)));
    }
}
