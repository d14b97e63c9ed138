//! Grants of counted resources, such as licences, to attempts that may still hold them.

use gleaner_model::{AttemptId, Moment, Seconds};
use rusqlite::params;

use crate::batch::{from_json, to_json};
use crate::{Store, StoreError, WriteBatch};

pub struct GrantRow {
    pub attempt: AttemptId,
    /// The session of the attempt's agent.
    pub session: String,
    pub host: String,
    /// How many of each resource, by its name.
    pub counts: Vec<(String, u32)>,
    pub lease: Seconds,
    /// When the attempt's assignment was closed. An agent that hears from the service after that ends the attempt.
    pub closed: Option<Moment>,
}

/// Adds changes of grants to a batch.
pub struct GrantWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl GrantWrites<'_> {
    pub fn put(&mut self, GrantRow { attempt, session, host, counts, lease, closed }: GrantRow) {
        let counts = to_json(&counts);
        self.batch.add(move |db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?, ?)")?;
            insert.execute(params![
                attempt.0.cast_signed(),
                session,
                host,
                counts,
                lease.0,
                closed.map(|closed| closed.0)
            ])
        });
    }

    pub fn release(&mut self, attempt: AttemptId) {
        self.batch.add(move |db| {
            db.prepare_cached("DELETE FROM grants WHERE attempt = ?")?.execute([attempt.0.cast_signed()])
        });
    }
}

/// Reads the stored grants.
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
        self.store.on_writer(|db| db.prepare("SELECT * FROM grants")?.query_map([], read)?.collect())
    }
}
