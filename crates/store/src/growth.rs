//! How sweeps have grown before.

use gleaner_spec::{Findings, SweepSource};
use rusqlite::{OptionalExtension, params};

use crate::batch::{from_json, to_json};
use crate::{Store, StoreError};

pub struct GrowthTables<'a> {
    pub(crate) store: &'a Store,
}

impl GrowthTables<'_> {
    /// The findings of the last run of the same files that grew to its end.
    pub fn past_findings(&self, source: &SweepSource) -> Result<Findings, StoreError> {
        let query = "SELECT findings FROM past_findings WHERE files = ?";
        let read = |row: &rusqlite::Row| from_json(row.get(0)?);
        let found = self.store.read(|db| db.query_row(query, [source.files_in_words()], read).optional())?;
        Ok(found.unwrap_or_default())
    }

    pub fn remember(&self, source: &SweepSource) -> Result<(), StoreError> {
        let row = params![source.files_in_words(), to_json(source.findings())];
        self.store.write(|db| db.execute("INSERT OR REPLACE INTO past_findings VALUES (?, ?)", row).map(drop))
    }
}
