//! Changes that are stored together or not at all. A batch that could not be stored can be tried again.

use rusqlite::Connection;
use rusqlite::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Store, StoreError};

type Change = Box<dyn Fn(&Connection) -> rusqlite::Result<usize> + Send>;

/// Changes that wait for [`Store::commit`]. `tables` has the way to each group of them.
#[derive(Default)]
pub struct WriteBatch {
    changes: Vec<Change>,
    /// The batch holds something that a user is told is safe, so its commit has to outlast a power cut too.
    pub is_durable: bool,
}

impl WriteBatch {
    pub(crate) fn add(&mut self, change: impl Fn(&Connection) -> rusqlite::Result<usize> + Send + 'static) {
        self.changes.push(Box::new(change));
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

impl Store {
    /// Stores all of the batch's changes and empties it, or else stores none and leaves it as it is.
    pub fn commit(&self, batch: &mut WriteBatch) -> Result<(), StoreError> {
        let set_sync = |level| {
            if batch.is_durable { self.on_writer(|db| db.pragma_update(None, "synchronous", level)) } else { Ok(()) }
        };
        set_sync("full")?;
        let written = self.write(|db| batch.changes.iter().try_for_each(|change| change(db).map(drop)));
        set_sync("normal").and(written)?;
        *batch = WriteBatch::default();
        Ok(())
    }
}

/// Stored values hold only strings, numbers, lists and maps by name, which always serialise.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

pub(crate) fn from_json<T: DeserializeOwned>(text: String) -> rusqlite::Result<T> {
    serde_json::from_str(&text).map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

#[cfg(test)]
mod tests {
    use gleaner_model::Moment;

    use super::*;

    #[test]
    fn a_stored_time_is_read_back_to_its_last_digit() {
        for step in 0..1000 {
            let moment = Moment(1_798_901_554.0 + f64::from(step) * 0.000_987_654_321);
            assert_eq!(from_json::<Moment>(to_json(&moment)).unwrap(), moment);
        }
    }
}
