//! How long pilot jobs have waited in each batch host's queue.

use gleaner_model::Seconds;
use rusqlite::params;

use super::{HostKey, Store, StoreError};

/// A cluster's load changes, so only the latest count.
const KEPT: i64 = 30;

/// The tables of the waits in batch queues.
pub struct WaitTables<'a> {
    pub(crate) store: &'a Store,
}

impl WaitTables<'_> {
    pub fn add(&self, host: HostKey, waits: &[Seconds]) -> Result<(), StoreError> {
        self.store.write(|db| {
            for wait in waits {
                db.execute("INSERT INTO waits (host, seconds) VALUES (?, ?)", params![host.0, wait.0])?;
            }
            let latest = "SELECT id FROM waits WHERE host = ?1 ORDER BY id DESC LIMIT ?2";
            db.execute(&format!("DELETE FROM waits WHERE host = ?1 AND id NOT IN ({latest})"), [host.0, KEPT]).map(drop)
        })
    }

    pub fn of(&self, host: HostKey) -> Result<Vec<Seconds>, StoreError> {
        let query = "SELECT seconds FROM waits WHERE host = ?";
        self.store.with(|db| db.prepare_cached(query)?.query_map([host.0], |row| row.get(0).map(Seconds))?.collect())
    }
}
