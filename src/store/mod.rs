//! What outlasts a run, in one SQLite file: hosts and their history, results, what was written, and costs.

mod costs;
mod history;
mod hosts;
mod results;

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

pub(crate) use costs::Promise;
pub(crate) use history::Imported;
pub(crate) use hosts::{HostKey, KnownHost};
pub(crate) use results::{Digest, Finished, Stamp};

/// "GLNR", so that another program's database is never taken for ours.
const APPLICATION_ID: i32 = 0x474c_4e52;
/// Format `n` is made by running the first `n`. A released one never changes.
const MIGRATIONS: [&str; 1] =
    [concat!(include_str!("hosts.sql"), include_str!("results.sql"), include_str!("costs.sql"))];

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot use {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error("cannot use {0}: {1}")]
    Database(PathBuf, rusqlite::Error),
    #[error("{0} has format {1}, which is newer than this gleaner; upgrade it, or set GLEANER_HOME to another folder")]
    Newer(PathBuf, i64),
    #[error("{0} is another program's database; move it, or set GLEANER_HOME to another folder")]
    Foreign(PathBuf),
    #[error(
        "{0} is on a network file system, where only one gleaner may use it at a time; wait, or set GLEANER_HOME to a local folder"
    )]
    InUse(PathBuf),
}

pub(crate) struct Store {
    home: PathBuf,
    path: PathBuf,
    connection: Mutex<Connection>,
    /// Held where SQLite's own locks cannot be trusted.
    _sole_use: Option<File>,
}

impl Store {
    pub(crate) fn open(home: &Path) -> Result<Self, StoreError> {
        let path = Self::file_in(home);
        let in_folder = |error| StoreError::Folder(home.into(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(home).map_err(in_folder)?;
        let lock = File::create(home.join("gleaner.lock")).map_err(in_folder)?;
        let is_shared = is_on_network(home);
        // Elsewhere the lock only covers opening, as SQLite does not wait its turn to change journals.
        match is_shared {
            true => lock.try_lock().map_err(|_| StoreError::InUse(path.clone()))?,
            false => lock.lock().map_err(in_folder)?,
        }
        let connection =
            Mutex::new(Connection::open(&path).map_err(|error| StoreError::Database(path.clone(), error))?);
        let mut store = Self { home: home.into(), path, connection, _sole_use: None };
        store.migrate(is_shared)?;
        store._sole_use = is_shared.then_some(lock);
        Ok(store)
    }

    pub(crate) fn file_in(home: &Path) -> PathBuf {
        home.join("gleaner.db")
    }

    /// The folder that holds the store, and the submitter's scratch space.
    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    fn migrate(&self, is_shared: bool) -> Result<(), StoreError> {
        let (application, format, tables) = self.with(|db| {
            db.busy_timeout(Duration::from_secs(30))?;
            let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
            db.query_row(query, [], |row| <(i32, i64, i64)>::try_from(row))
        })?;
        if application != APPLICATION_ID && (tables > 0 || format != 0) {
            return Err(StoreError::Foreign(self.path.clone()));
        }
        let due = usize::try_from(format).ok().and_then(|done| MIGRATIONS.get(done..));
        let due = due.ok_or_else(|| StoreError::Newer(self.path.clone(), format))?;
        self.with(|db| {
            // A write-ahead log needs shared memory, which machines on a network do not have.
            db.pragma_update(None, "journal_mode", if is_shared { "delete" } else { "wal" })?;
            db.pragma_update(None, "synchronous", "normal")
        })?;
        if due.is_empty() {
            return Ok(());
        }
        self.write(|db| {
            due.iter().try_for_each(|migration| db.execute_batch(migration))?;
            db.pragma_update(None, "application_id", APPLICATION_ID)?;
            db.pragma_update(None, "user_version", MIGRATIONS.len() as i64)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|error| StoreError::Database(self.path.clone(), error))
    }

    /// All of `work` is stored, or none of it.
    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.with(|db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&transaction)?;
            transaction.commit().map(|()| value)
        })
    }
}

#[cfg(target_os = "linux")]
fn is_on_network(folder: &Path) -> bool {
    // NFS, SMB, CIFS, SMB2, AFS, kAFS, Lustre, GPFS, Ceph, BeeGFS, 9P and FUSE.
    const NETWORKED: [u32; 12] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x5346_414f,
        0x6b41_4653,
        0x0bd0_0bd0,
        0x4750_4653,
        0x00c3_6400,
        0x1983_0326,
        0x0102_1997,
        0x6573_5546,
    ];
    rustix::fs::statfs(folder).is_ok_and(|stats| NETWORKED.contains(&(stats.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_on_network(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|stats| stats.f_flags as u64 & libc::MNT_LOCAL as u64 == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_foreign_or_damaged_store_is_refused_and_left_as_it_is() {
        type Spoil = fn(&Path);
        let spoilers: [(Spoil, &str); 3] = [
            (|path| Connection::open(path).unwrap().pragma_update(None, "user_version", 99).unwrap(), "newer"),
            (
                |path| Connection::open(path).unwrap().pragma_update(None, "application_id", 1).unwrap(),
                "another program",
            ),
            (|path| std::fs::write(path, "not a database, but somebody's notes").unwrap(), "not a database"),
        ];
        for (spoil, complaint) in spoilers {
            let home = tempfile::tempdir().unwrap();
            let path = Store::open(home.path()).unwrap().path;
            spoil(&path);
            let before = std::fs::read(&path).unwrap();
            assert!(Store::open(home.path()).err().unwrap().to_string().contains(complaint));
            assert_eq!(std::fs::read(&path).unwrap(), before);
        }
    }
}
