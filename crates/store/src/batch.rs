//! Changes that are stored together or not at all. A batch that could not be stored can be tried again.

use rusqlite::Connection;
use rusqlite::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, StoreError};

type Change = Box<dyn Fn(&Connection) -> rusqlite::Result<usize> + Send>;

#[derive(Default)]
pub struct WriteBatch {
    changes: Vec<Change>,
    /// It holds something that a user is told is safe, so it has to outlast a power cut too.
    pub is_precious: bool,
}

impl WriteBatch {
    pub(super) fn add(&mut self, change: impl Fn(&Connection) -> rusqlite::Result<usize> + Send + 'static) {
        self.changes.push(Box::new(change));
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

impl Store {
    /// Empties the batch if it succeeds.
    pub fn commit(&self, batch: &mut WriteBatch) -> Result<(), StoreError> {
        let sync = |level| {
            if batch.is_precious { self.with(|db| db.pragma_update(None, "synchronous", level)) } else { Ok(()) }
        };
        sync("full")?;
        let written = self.write(|db| batch.changes.iter().try_for_each(|change| change(db).map(drop)));
        sync("normal").and(written)?;
        *batch = WriteBatch::default();
        Ok(())
    }
}

/// Stored values hold only strings, numbers, lists and maps by name, which always serialise.
pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

pub(super) fn from_json<T: DeserializeOwned>(text: String) -> rusqlite::Result<T> {
    serde_json::from_str(&text).map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}
