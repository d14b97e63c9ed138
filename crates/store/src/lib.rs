//! What outlasts the service, in one SQLite file: sweeps and their attempts, hosts and their history, results and costs.

mod attempts;
mod batch;
mod charts;
mod costs;
mod data;
mod error;
mod grants;
mod history;
mod hosts;
mod pool;
mod results;
mod runs;
mod sharing;
mod sweeps;
mod tables;
mod waits;
mod written;

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use attempts::{AssignmentRow, AttemptFilter, AttemptRow};
pub use batch::WriteBatch;
pub use costs::FirstForecast;
pub use error::StoreError;
use gleaner_home::{is_on_network, private_file, private_folder, this_machine};
pub use grants::GrantRow;
pub use history::Imported;
pub use hosts::{HostKey, KnownHost};
pub use results::{Current, Digest, Finished, Heir, Log};
pub use runs::{PastResult, ResultVersion, RunRecord};
use rusqlite::{Connection, TransactionBehavior};
pub use sharing::{AccountRecord, ReservationRecord, UsageRecord};
pub use sweeps::{Description, Flaws, SweepEnd, SweepRecord, SweepSettings};
pub use written::{FolderMark, PublishStage, Stamp, Written};

/// "GLNR", so that another program's database is never taken for ours.
const APPLICATION_ID: i32 = 0x474c_4e52;
/// Format `n` is made by running the first `n`. A released one never changes.
const MIGRATIONS: [&str; 3] = [
    concat!(include_str!("hosts.sql"), include_str!("results.sql"), include_str!("costs.sql")),
    include_str!("sweeps.sql"),
    include_str!("provenance.sql"),
];

pub struct Store {
    home: PathBuf,
    path: PathBuf,
    connection: Mutex<Connection>,
    /// With a write-ahead log, reads need not hold up writing, nor long ones others.
    reader: Option<Mutex<Connection>>,
    scanner: Option<Mutex<Connection>>,
    /// Keeps other machines out, where SQLite's own locks cannot be trusted.
    _claim: Option<File>,
}

/// Processes on one machine share the lock, which names that machine. Gives the name of another that has it.
fn claim(home: &Path) -> io::Result<Result<File, String>> {
    let (mut lock, mut holder) = (private_file(&home.join("machine.lock"))?, String::new());
    match lock.try_lock() {
        Ok(()) => {
            lock.set_len(0).and_then(|()| lock.write_all(this_machine().as_bytes())).and_then(|()| lock.sync_all())?
        }
        Err(TryLockError::WouldBlock) => {}
        Err(TryLockError::Error(error)) => return Err(error),
    }
    lock.lock_shared()?;
    io::Seek::rewind(&mut lock).and_then(|()| lock.read_to_string(&mut holder))?;
    Ok(if holder == this_machine() { Ok(lock) } else { Err(holder) })
}

impl Store {
    pub fn open(home: &Path) -> Result<Self, StoreError> {
        let path = Self::file_in(home);
        let in_folder = |error| StoreError::Folder(home.into(), error);
        private_folder(home).map_err(in_folder)?;
        // SQLite does not wait its turn to change journals.
        let opening = private_file(&home.join("gleaner.lock")).map_err(in_folder)?;
        opening.lock().map_err(in_folder)?;
        let is_shared = is_on_network(home);
        let claim = is_shared.then(|| claim(home)).transpose().map_err(in_folder)?;
        let _claim = claim.transpose().map_err(|holder| StoreError::InUse(path.clone(), holder))?;
        // SQLite gives its other files the same mode. Closing the file would undo the locks of any open connection.
        if fs::symlink_metadata(&path).is_err() {
            private_file(&path).map_err(in_folder)?;
        }
        let connect = || {
            let db = Connection::open(&path).and_then(|db| db.busy_timeout(Duration::from_secs(30)).map(|()| db));
            db.inspect(|db| db.set_prepared_statement_cache_capacity(64))
                .map(Mutex::new)
                .map_err(|error| StoreError::Database(path.clone(), error))
        };
        let mut store =
            Self { home: home.into(), path: path.clone(), connection: connect()?, reader: None, scanner: None, _claim };
        store.migrate(is_shared)?;
        store.reader = (!is_shared).then(connect).transpose()?;
        store.scanner = (!is_shared).then(connect).transpose()?;
        Ok(store)
    }

    /// Looks at every page, so that damage is found before anything is built on it.
    pub fn check(&self) -> Result<(), StoreError> {
        match self.read(|db| db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)))? {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(StoreError::Damaged(self.path.clone(), verdict.lines().last().unwrap_or_default().into())),
        }
    }

    pub fn file_in(home: &Path) -> PathBuf {
        home.join("gleaner.db")
    }

    /// The folder that holds the store, and the submitter's scratch space.
    pub fn home(&self) -> &Path {
        &self.home
    }

    fn migrate(&self, is_shared: bool) -> Result<(), StoreError> {
        let (application, format, tables) = self.with(|db| {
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
            db.pragma_update(None, "foreign_keys", true)?;
            // A sweep's environment is erased when it is done.
            db.pragma_update(None, "secure_delete", "on")?;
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
        work(&mut self.connection.lock().unwrap_or_else(PoisonError::into_inner)).map_err(|error| self.explain(error))
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.read_by(&self.reader, work)
    }

    fn read_by<T>(
        &self,
        connection: &Option<Mutex<Connection>>,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let connection = connection.as_ref().unwrap_or(&self.connection);
        work(&connection.lock().unwrap_or_else(PoisonError::into_inner)).map_err(|error| self.explain(error))
    }

    pub fn damaged(&self, sign: String) -> StoreError {
        StoreError::Damaged(self.path.clone(), sign)
    }

    fn explain(&self, error: rusqlite::Error) -> StoreError {
        StoreError::from_sqlite(&self.path, error)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_of_each_earlier_format_is_brought_up_to_date_with_what_it_holds() {
        for format in 1..MIGRATIONS.len() {
            let home = tempfile::tempdir().unwrap();
            let old = Connection::open(Store::file_in(home.path())).unwrap();
            old.execute_batch(&MIGRATIONS[..format].concat()).unwrap();
            old.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format}"))
                .unwrap();
            old.execute("INSERT INTO results VALUES (?, 'a', ?, 'h', 0, 1, NULL, NULL, '', '')", [[1_u8; 32], [2; 32]])
                .unwrap();
            drop(old);
            let store = Store::open(home.path()).unwrap();
            assert_eq!(
                (store.results().current(&[1; 32]).unwrap().map(|it| it.inputs), store.sweeps().list(9).unwrap().len()),
                (Some([2; 32]), 0)
            );
        }
    }

    #[test]
    fn a_shared_folder_is_for_one_machine_at_a_time() {
        let home = tempfile::tempdir().unwrap();
        let (first, second) = (claim(home.path()).unwrap().unwrap(), claim(home.path()).unwrap().unwrap());
        fs::write(home.path().join("machine.lock"), "elsewhere").unwrap();
        assert_eq!(claim(home.path()).unwrap().unwrap_err(), "elsewhere");
        [first, second].iter().for_each(|lock| lock.unlock().unwrap());
        assert!(claim(home.path()).unwrap().is_ok());
    }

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
