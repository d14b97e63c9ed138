//! Splits: the ledger of each that is unfinished, and the hosts that contributed to each one's result.

use std::collections::BTreeMap;

use gleaner_model::{Provenance, SweepId};
use rusqlite::{OptionalExtension, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::{from_json, to_json};
use crate::{Digest, Store, StoreError, WriteBatch};

/// What some of a split's chunks were made from. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Contribution {
    pub host: String,
    pub provenance: Provenance,
    /// Another provenance, for which the user has chosen to keep the result.
    pub kept_for: Option<Provenance>,
}

impl Contribution {
    /// The provenance that the user has kept it for, or else its own.
    pub fn counts_as(&self) -> &Provenance {
        self.kept_for.as_ref().unwrap_or(&self.provenance)
    }
}

/// Reads and writes what is kept of splits, each by its task's identity.
pub struct SplitTables<'a> {
    pub(crate) store: &'a Store,
}

impl SplitTables<'_> {
    pub fn ledger<T: DeserializeOwned>(&self, task: &Digest) -> Result<Option<T>, StoreError> {
        let query = "SELECT ledger FROM splits WHERE task = ?";
        self.store.read(|db| db.prepare_cached(query)?.query_row([task], |row| from_json(row.get(0)?)).optional())
    }

    /// The ledgers that this sweep was the last to work on, or with `None` all of them.
    pub fn ledgers<T: DeserializeOwned>(&self, sweep: Option<SweepId>) -> Result<BTreeMap<Digest, T>, StoreError> {
        let query = "SELECT task, ledger FROM splits WHERE ?1 IS NULL OR ledger ->> 'sweep' = ?1";
        let read = |row: &rusqlite::Row| Ok((row.get(0)?, from_json(row.get(1)?)?));
        self.store.read(|db| db.prepare_cached(query)?.query_map([sweep.map(|sweep| sweep.0)], read)?.collect())
    }

    pub fn put_ledger(&self, task: &Digest, ledger: &impl Serialize) -> Result<(), StoreError> {
        let query = "INSERT OR REPLACE INTO splits VALUES (?, ?)";
        self.store.write(|db| db.prepare_cached(query)?.execute(params![task, to_json(ledger)]).map(drop))
    }

    pub fn remove_ledger(&self, task: &Digest) -> Result<(), StoreError> {
        self.store.write(|db| db.prepare_cached("DELETE FROM splits WHERE task = ?")?.execute([task]).map(drop))
    }

    /// Gives a ledger to its task's new identity, unless that has one.
    pub fn move_ledger(&self, from: &Digest, to: &Digest) -> Result<(), StoreError> {
        let query = "UPDATE OR IGNORE splits SET task = ? WHERE task = ?";
        self.store.write(|db| db.prepare_cached(query)?.execute([to, from]).map(drop))
    }

    /// The contributions to the task's current result, besides its own host's.
    pub fn contributions(&self, task: &Digest) -> Result<Vec<Contribution>, StoreError> {
        let query = "SELECT contributions FROM results WHERE task = ? AND is_current AND contributions NOT NULL";
        let found = self
            .store
            .on_writer(|db| db.prepare_cached(query)?.query_row([task], |row| from_json(row.get(0)?)).optional());
        Ok(found?.unwrap_or_default())
    }

    pub fn set_contributions(&self, task: &Digest, contributions: &[Contribution]) -> Result<(), StoreError> {
        self.store.write(|db| set_contributions(db, task, contributions).map(drop))
    }
}

fn set_contributions(db: &rusqlite::Connection, task: &Digest, all: &[Contribution]) -> rusqlite::Result<usize> {
    let query = "UPDATE results SET contributions = ? WHERE task = ? AND is_current";
    db.prepare_cached(query)?.execute(params![to_json(&all), task])
}

/// Adds changes of splits to a batch.
pub struct SplitWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl SplitWrites<'_> {
    /// The split's result, which the batch has already, takes the place of its ledger of that edition.
    pub fn finish(&mut self, task: Digest, edition: u64, contributions: Vec<Contribution>) {
        self.batch.add(move |db| {
            let remove = "DELETE FROM splits WHERE task = ? AND ledger ->> '$.whole.edition' = ?";
            db.prepare_cached(remove)?.execute(params![task, edition.cast_signed()])?;
            set_contributions(db, &task, &contributions)
        });
    }
}
