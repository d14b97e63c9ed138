//! What the service keeps apart from sweeps: its pool of hosts, which of them are drained, and notifications that it
//! has yet to deliver.

use std::collections::BTreeSet;

use gleaner_spec::ImportedHosts;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::{from_json, to_json};
use crate::{Store, StoreError, WriteBatch};

/// Adds changes of the pool and of pending notifications to a batch.
pub struct PoolWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl PoolWrites<'_> {
    /// Replaces the whole pool.
    pub fn put(&mut self, imports: &[ImportedHosts]) {
        self.batch.add(|db| db.execute("DELETE FROM pool", []));
        for hosts in imports.iter().map(to_json) {
            self.batch.add(move |db| db.execute("INSERT INTO pool VALUES (NULL, ?)", [&hosts]));
        }
    }

    pub fn drain(&mut self, name: String, is_drained: bool) {
        let query =
            if is_drained { "INSERT OR IGNORE INTO drained VALUES (?)" } else { "DELETE FROM drained WHERE name = ?" };
        self.batch.add(move |db| db.execute(query, [&name]));
    }

    /// Keeps a notification until it has been delivered.
    pub fn put_notification(&mut self, id: i64, call: &impl Serialize) {
        let call = to_json(call);
        self.batch.add(move |db| db.execute("INSERT OR REPLACE INTO notifications VALUES (?, ?)", params![id, call]));
    }

    /// Forgets a notification that has been delivered or given up.
    pub fn remove_notification(&mut self, id: i64) {
        self.batch.add(move |db| db.execute("DELETE FROM notifications WHERE id = ?", [id]));
    }
}

/// Reads the pool and the pending notifications.
pub struct PoolTables<'a> {
    pub(crate) store: &'a Store,
}

impl PoolTables<'_> {
    pub fn hosts(&self) -> Result<Vec<ImportedHosts>, StoreError> {
        self.store.read(|db| {
            db.prepare("SELECT loan FROM pool ORDER BY id")?.query_map([], |row| from_json(row.get(0)?))?.collect()
        })
    }

    pub fn drained(&self) -> Result<BTreeSet<String>, StoreError> {
        self.store.read(|db| db.prepare("SELECT name FROM drained")?.query_map([], |row| row.get(0))?.collect())
    }

    /// The notifications that have yet to be delivered, each with its id.
    pub fn notifications<T: DeserializeOwned>(&self) -> Result<Vec<(i64, T)>, StoreError> {
        self.store.read(|db| {
            db.prepare("SELECT id, call FROM notifications")?
                .query_map([], |row| Ok((row.get(0)?, from_json(row.get(1)?)?)))?
                .collect()
        })
    }
}
