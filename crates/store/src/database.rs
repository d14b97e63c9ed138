//! Opens the store's file, and lends its connections to the groups of tables.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gleaner_home::{is_on_network, private_file, private_folder};
use rusqlite::{Connection, TransactionBehavior};

use crate::machine_lock::{LockError, MachineLock};
use crate::{StoreError, migrations};

/// How long a statement waits for another process's write to end.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const CACHED_STATEMENTS: usize = 64;

pub struct Store {
    home: PathBuf,
    path: PathBuf,
    writer: Mutex<Connection>,
    /// For reads that should not hold up writing. That needs a write-ahead log, so a network file system has none.
    reader: Option<Mutex<Connection>>,
    /// The same for long reads, which should not hold up the short ones either.
    scanner: Option<Mutex<Connection>>,
    _machine_lock: Option<MachineLock>,
}

impl Store {
    /// Opens the store in the state folder `home`, after making it or bringing it up to date if need be.
    pub fn open(home: &Path) -> Result<Self, StoreError> {
        let path = Self::file_in(home);
        let in_folder = |error| StoreError::Folder(home.into(), error);
        private_folder(home).map_err(in_folder)?;
        // Processes open the store one at a time, as SQLite does not wait its turn to change journals.
        let opening = private_file(&home.join("gleaner.lock")).map_err(in_folder)?;
        opening.lock().map_err(in_folder)?;
        let is_on_network = is_on_network(home);
        let machine_lock = match is_on_network.then(|| MachineLock::take(home)).transpose() {
            Ok(lock) => lock,
            Err(LockError::HeldBy(machine)) => return Err(StoreError::InUse(path, machine)),
            Err(LockError::Io(error)) => return Err(in_folder(error)),
        };
        // SQLite gives its other files the same mode. Closing the file would undo the locks of any open connection.
        if fs::symlink_metadata(&path).is_err() {
            private_file(&path).map_err(in_folder)?;
        }

        let mut writer = connect(&path)?;
        // A file that is not ours to change is refused before its journal is touched.
        let pending = migrations::pending(&writer, &path)?;
        configure(&writer, is_on_network)
            .and_then(|()| migrations::apply(&mut writer, pending))
            .map_err(|error| StoreError::from_sqlite(&path, error))?;
        let another = || if is_on_network { Ok(None) } else { connect(&path).map(|db| Some(Mutex::new(db))) };
        Ok(Self {
            home: home.into(),
            writer: Mutex::new(writer),
            reader: another()?,
            scanner: another()?,
            path,
            _machine_lock: machine_lock,
        })
    }

    /// How the store in `home` stands to this program, or `None` if there is none. This migrates nothing.
    pub fn vintage(home: &Path) -> Result<Option<migrations::StoreVintage>, StoreError> {
        let path = Self::file_in(home);
        if !path.exists() {
            return Ok(None);
        }
        migrations::vintage(&connect(&path)?).map(Some).map_err(|error| StoreError::from_sqlite(&path, error))
    }

    pub fn file_in(home: &Path) -> PathBuf {
        home.join("gleaner.db")
    }

    /// The folder that holds the store, and the submitter's scratch space.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Looks at every page, so that damage is found before anything is built on it.
    pub fn check(&self) -> Result<(), StoreError> {
        let verdict: String = self.read(|db| db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if verdict == "ok" { Ok(()) } else { Err(self.damaged(verdict.lines().last().unwrap_or_default().into())) }
    }

    /// The error for rows that SQLite can read but that make no sense. `sign` says what is wrong with them.
    pub fn damaged(&self, sign: String) -> StoreError {
        StoreError::Damaged(self.path.clone(), sign)
    }

    /// Runs `work` in one transaction: all of it is stored, or none of it.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let transact = |db: &mut Connection| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        transact(&mut lock(&self.writer)).map_err(|error| self.explain(error))
    }

    /// Runs `work` on the connection that writes, outside a transaction. It waits for a write that is under way.
    pub(crate) fn on_writer<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        work(&lock(&self.writer)).map_err(|error| self.explain(error))
    }

    /// Reads what has been committed, beside any write that is under way.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.read_by(&self.reader, work)
    }

    /// The same as `read`, for a query that goes through a whole table.
    pub(crate) fn scan<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.read_by(&self.scanner, work)
    }

    fn read_by<T>(
        &self,
        connection: &Option<Mutex<Connection>>,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        work(&lock(connection.as_ref().unwrap_or(&self.writer))).map_err(|error| self.explain(error))
    }

    pub(crate) fn explain(&self, error: rusqlite::Error) -> StoreError {
        StoreError::from_sqlite(&self.path, error)
    }
}

/// A thread that panicked has had its transaction rolled back, so its connection is still sound.
fn lock(connection: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}

fn connect(path: &Path) -> Result<Connection, StoreError> {
    let unusable = |error| StoreError::Database(path.into(), error);
    let db = Connection::open(path).map_err(unusable)?;
    db.busy_timeout(BUSY_TIMEOUT).map_err(unusable)?;
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(db)
}

fn configure(writer: &Connection, is_on_network: bool) -> rusqlite::Result<()> {
    // A write-ahead log needs shared memory, which machines on a network do not have.
    writer.pragma_update(None, "journal_mode", if is_on_network { "delete" } else { "wal" })?;
    writer.pragma_update(None, "foreign_keys", true)?;
    // A sweep's environment is erased when it is done.
    writer.pragma_update(None, "secure_delete", "on")?;
    writer.pragma_update(None, "synchronous", "normal")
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
