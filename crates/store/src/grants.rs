//! Counted resources that attempts may hold.

use gleaner_model::{AttemptId, Moment, Seconds};
use rusqlite::params;

use super::batch::{from_json, to_json};
use super::{Store, StoreError, WriteBatch};

pub struct GrantRow {
    pub attempt: AttemptId,
    /// That of its agent, and the name of its host.
    pub session: String,
    pub host: String,
    pub counts: Vec<(String, u32)>,
    pub lease: Seconds,
    /// When its ticket was closed. An agent that hears from the service after that ends the attempt.
    pub closed: Option<Moment>,
}

/// Adds changes of grants of counted resources to a batch.
pub struct GrantWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl GrantWrites<'_> {
    pub fn put(&mut self, GrantRow { attempt, session, host, counts, lease, closed }: GrantRow) {
        let (attempt, counts, closed) = (attempt.0.cast_signed(), to_json(&counts), closed.map(|closed| closed.0));
        self.batch.add(move |db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?, ?)")?;
            insert.execute(params![attempt, session, host, counts, lease.0, closed])
        });
    }

    pub fn release(&mut self, attempt: AttemptId) {
        self.batch.add(move |db| {
            db.prepare_cached("DELETE FROM grants WHERE attempt = ?")?.execute([attempt.0.cast_signed()])
        });
    }
}

/// The tables of grants of counted resources.
pub struct GrantTables<'a> {
    pub(crate) store: &'a Store,
}

impl GrantTables<'_> {
    pub fn all(&self) -> Result<Vec<GrantRow>, StoreError> {
        let read = |row: &rusqlite::Row| {
            Ok(GrantRow {
                attempt: AttemptId(row.get::<_, i64>("attempt")?.cast_unsigned()),
                session: row.get("session")?,
                host: row.get("host")?,
                counts: from_json(row.get("counts")?)?,
                lease: Seconds(row.get("lease")?),
                closed: row.get::<_, Option<f64>>("closed")?.map(Moment),
            })
        };
        self.store.with(|db| db.prepare("SELECT * FROM grants")?.query_map([], read)?.collect())
    }
}
