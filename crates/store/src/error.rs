//! Why the store could not be opened, read or written.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error("cannot use {0}: {1}")]
    Database(PathBuf, rusqlite::Error),
    #[error("{0} has format {1}, which is newer than this gleaner; upgrade it, or set GLEANER_HOME to another folder")]
    Newer(PathBuf, i64),
    #[error("{0} is another program's database; move it, or set GLEANER_HOME to another folder")]
    Foreign(PathBuf),
    #[error("{0} is damaged ({1}), and is left as it is; restore it from a backup, or move it away to start afresh")]
    Damaged(PathBuf, String),
    #[error(
        "{0} is on a network file system, and in use on {1}; use gleaner there, or set GLEANER_HOME to a local folder"
    )]
    InUse(PathBuf, String),
}

impl StoreError {
    /// Tells damage to the database at `path` from SQLite's other errors.
    pub(crate) fn from_sqlite(path: &Path, error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(path.into(), error.to_string()),
            _ => Self::Database(path.into(), error),
        }
    }

    /// Whether the disk or the quota that holds the store is full, so that the same write may succeed later.
    /// SQLite has no code for a quota and reports one as an I/O error, so all of its I/O errors count.
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Folder(_, error) => matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded),
            Self::Database(_, error) => {
                matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
            }
            Self::Newer(..) | Self::Foreign(_) | Self::Damaged(..) | Self::InUse(..) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::{Connection, ffi};

    use super::*;

    #[test]
    fn a_full_disk_or_quota_is_told_from_other_errors() {
        let from_sqlite = |error| StoreError::from_sqlite(Path::new("gleaner.db"), error);
        let with_code = |code| from_sqlite(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None));
        let in_folder = |kind: io::ErrorKind| StoreError::Folder("home".into(), kind.into());

        let db = Connection::open_in_memory().unwrap();
        let overfill = "CREATE TABLE t (a); PRAGMA max_page_count = 2; INSERT INTO t VALUES (zeroblob(99999))";
        assert!(from_sqlite(db.execute_batch(overfill).unwrap_err()).is_disk_full());
        assert!(with_code(ffi::SQLITE_IOERR_WRITE).is_disk_full());
        assert!(in_folder(io::ErrorKind::QuotaExceeded).is_disk_full());

        assert!(!with_code(ffi::SQLITE_BUSY).is_disk_full());
        assert!(!with_code(ffi::SQLITE_CORRUPT).is_disk_full());
        assert!(!in_folder(io::ErrorKind::PermissionDenied).is_disk_full());
    }
}
