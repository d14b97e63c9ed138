//! What the service keeps apart from sweeps: its pool, drained hosts, and calls that it owes.

use std::collections::BTreeSet;

use gleaner_spec::ImportedHosts;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::batch::{from_json, to_json};
use super::{Store, StoreError, WriteBatch};

impl WriteBatch {
    pub fn pool(&mut self, loans: &[ImportedHosts]) {
        self.add(|db| db.execute("DELETE FROM pool", []));
        for loan in loans.iter().map(to_json) {
            self.add(move |db| db.execute("INSERT INTO pool VALUES (NULL, ?)", [&loan]));
        }
    }

    pub fn drain(&mut self, name: String, is_drained: bool) {
        let query =
            if is_drained { "INSERT OR IGNORE INTO drained VALUES (?)" } else { "DELETE FROM drained WHERE name = ?" };
        self.add(move |db| db.execute(query, [&name]));
    }

    pub fn owe(&mut self, id: i64, call: &impl Serialize) {
        let call = to_json(call);
        self.add(move |db| db.execute("INSERT OR REPLACE INTO notifications VALUES (?, ?)", params![id, call]));
    }

    pub fn settle(&mut self, id: i64) {
        self.add(move |db| db.execute("DELETE FROM notifications WHERE id = ?", [id]));
    }
}

impl Store {
    pub fn pool(&self) -> Result<Vec<ImportedHosts>, StoreError> {
        self.read(|db| {
            db.prepare("SELECT loan FROM pool ORDER BY id")?.query_map([], |row| from_json(row.get(0)?))?.collect()
        })
    }

    pub fn drained(&self) -> Result<BTreeSet<String>, StoreError> {
        self.read(|db| db.prepare("SELECT name FROM drained")?.query_map([], |row| row.get(0))?.collect())
    }

    pub fn owed<T: DeserializeOwned>(&self) -> Result<Vec<(i64, T)>, StoreError> {
        self.read(|db| {
            db.prepare("SELECT id, call FROM notifications")?
                .query_map([], |row| Ok((row.get(0)?, from_json(row.get(1)?)?)))?
                .collect()
        })
    }
}
