//! How sweeps have grown before. A sweep is known here by its files.

use std::collections::BTreeSet;

use gleaner_spec::Findings;
use rusqlite::{OptionalExtension, params};

use crate::batch::{from_json, to_json};
use crate::{Digest, Store, StoreError};

pub struct GrowthTables<'a> {
    pub(crate) store: &'a Store,
}

impl GrowthTables<'_> {
    /// The findings of the last run that grew to its end.
    pub fn past_findings(&self, files: &str) -> Result<Findings, StoreError> {
        let query = "SELECT findings FROM past_findings WHERE files = ?";
        let found = self.store.read(|db| db.query_row(query, [files], |row| from_json(row.get(0)?)).optional())?;
        Ok(found.unwrap_or_default())
    }

    pub fn remember(&self, files: &str, findings: &Findings) -> Result<(), StoreError> {
        let row = params![files, to_json(findings)];
        self.store.write(|db| db.execute("INSERT OR REPLACE INTO past_findings VALUES (?, ?)", row).map(drop))
    }

    pub fn add_grown_tasks(&self, files: &str, tasks: &[Digest]) -> Result<(), StoreError> {
        let files = blake3::hash(files.as_bytes());
        self.store.write(|db| {
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO grown_tasks VALUES (?, ?)")?;
            tasks.iter().try_for_each(|task| insert.execute([files.as_bytes(), task]).map(drop))
        })
    }

    /// The tasks that any run has grown by.
    pub fn grown_tasks(&self, files: &str) -> Result<BTreeSet<Digest>, StoreError> {
        let files = blake3::hash(files.as_bytes());
        let query = "SELECT task FROM grown_tasks WHERE files = ?";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([files.as_bytes()], |row| row.get(0))?.collect())
    }

    /// Whether some run has grown by the task.
    pub fn has_grown_by(&self, files: &str, task: &Digest) -> Result<bool, StoreError> {
        let files = blake3::hash(files.as_bytes());
        let query = "SELECT 1 FROM grown_tasks WHERE files = ? AND task = ?";
        self.store.on_writer(|db| db.prepare_cached(query)?.exists([files.as_bytes(), task]))
    }
}
