//! What fair sharing keeps: accounts with their quotas and usage, and reservations of hosts.

use gleaner_model::{Moment, Seconds};
use gleaner_scheduler::fairshare::{Quota, Reservation, decayed};
use rusqlite::params;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::{from_json, to_json};
use crate::{Store, StoreError, WriteBatch};

/// Slot-seconds as they stood at a time. This is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UsageRecord(pub Seconds, pub Moment);

impl UsageRecord {
    /// The usage after it has faded until `now`.
    pub fn at(self, now: Moment) -> Seconds {
        decayed(self.0, now - self.1)
    }
}

/// An account's quota, and what it has used. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct AccountRecord {
    pub quota: Quota,
    pub usage: UsageRecord,
}

/// A host's name, and a reservation of that host.
pub type ReservationRecord = (String, Reservation<Moment>);

/// Adds changes of accounts and reservations to a batch.
pub struct SharingWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl SharingWrites<'_> {
    /// Stores the account, or removes it if `record` is `None`.
    pub fn put_account(&mut self, name: String, record: Option<AccountRecord>) {
        let record = record.as_ref().map(to_json);
        self.batch.add(move |db| match &record {
            Some(record) => db.execute("INSERT OR REPLACE INTO accounts VALUES (?, ?)", params![name, record]),
            None => db.execute("DELETE FROM accounts WHERE name = ?", [&name]),
        });
    }

    /// Replaces all reservations.
    pub fn put_reservations(&mut self, reservations: &[ReservationRecord]) {
        self.batch.add(|db| db.execute("DELETE FROM reservations", []));
        for (host, record) in reservations.iter().map(|(host, reservation)| (host.clone(), to_json(reservation))) {
            self.batch.add(move |db| db.execute("INSERT INTO reservations VALUES (?, ?)", params![host, record]));
        }
    }
}

/// Reads accounts and reservations.
pub struct SharingTables<'a> {
    pub(crate) store: &'a Store,
}

impl SharingTables<'_> {
    pub fn accounts(&self) -> Result<Vec<(String, AccountRecord)>, StoreError> {
        self.named_records("SELECT name, record FROM accounts")
    }

    pub fn reservations(&self) -> Result<Vec<ReservationRecord>, StoreError> {
        self.named_records("SELECT host, record FROM reservations ORDER BY rowid")
    }

    fn named_records<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<(String, T)>, StoreError> {
        self.store
            .read(|db| db.prepare(query)?.query_map([], |row| Ok((row.get(0)?, from_json(row.get(1)?)?)))?.collect())
    }
}
