//! Failures on a host, in a form that can cross the connection.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};

/// How glibc and the BSDs, and then musl, word `ENOSPC` and `EDQUOT`.
const FULL_DISK_PHRASES: [&str; 3] = ["No space left on device", "Disk quota exceeded", "Quota exceeded"];

/// Code decides by the kind, and users read the message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct RemoteError {
    pub kind: RemoteErrorKind,
    pub message: String,
}

/// Error numbers differ between systems, so the host translates its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemoteErrorKind {
    /// A disk or a quota is full.
    DiskFull,
    NotFound,
    PermissionDenied,
    Other,
}

impl From<ErrorKind> for RemoteErrorKind {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull,
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::PermissionDenied => Self::PermissionDenied,
            _ => Self::Other,
        }
    }
}

impl RemoteError {
    /// A failure that no system call reported.
    pub fn other(message: impl Into<String>) -> Self {
        Self { kind: RemoteErrorKind::Other, message: message.into() }
    }

    /// A failed system call. `context` is the path, or says what could not be done.
    pub fn io(context: impl Display, error: &io::Error) -> Self {
        Self { kind: error.kind().into(), message: format!("{context}: {error}") }
    }

    /// A failure of another program, such as `sh` or `scp`, which gives no code but only what it printed. This is the
    /// one place where a full disk is known by its wording.
    pub fn from_printed(message: impl Into<String>) -> Self {
        let message = message.into();
        let is_full = FULL_DISK_PHRASES.iter().any(|phrase| message.contains(phrase));
        Self { kind: if is_full { RemoteErrorKind::DiskFull } else { RemoteErrorKind::Other }, message }
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::RemoteErrorKind::{DiskFull, NotFound, Other, PermissionDenied};
    use super::*;
    use crate::{Frame, FromAgent};

    #[test]
    fn the_kind_of_a_system_error_comes_from_its_number_and_crosses_the_wire() {
        let kind_received = |number: Errno| {
            let error = RemoteError::io("/data/No space left on device", &number.into());
            let bytes = Frame::encode(&FromAgent::Answer(1, Err(error)), &[]);
            match Frame::read(&mut &bytes[..]).unwrap().message {
                FromAgent::Answer(1, Err(error)) => error.kind,
                other => panic!("{other:?}"),
            }
        };
        let numbers = [Errno::NOSPC, Errno::DQUOT, Errno::NOENT, Errno::ACCESS, Errno::IO];
        assert_eq!(numbers.map(kind_received), [DiskFull, DiskFull, NotFound, PermissionDenied, Other]);
    }

    #[test]
    fn a_shell_tells_of_a_full_disk_only_in_words() {
        let printed = ["cat: write error: No space left on device", "cp: a: Quota exceeded", "mv: b exists"];
        assert_eq!(printed.map(|text| RemoteError::from_printed(text).kind), [DiskFull, DiskFull, Other]);
    }
}
