//! Where sweeps' intermediate files are, and how fast files reach each host.

use std::path::Path;

use rusqlite::{OptionalExtension, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::batch::{from_json, to_json};
use super::{Batch, Digest, Store, StoreError};
use crate::domain::{Access, Bytes, Link, Seconds, SweepId};

impl Store {
    pub(crate) fn add_intermediate(
        &self,
        sweep: SweepId,
        path: &str,
        maker: &Digest,
        record: &impl Serialize,
    ) -> Result<(), StoreError> {
        let query = "INSERT OR REPLACE INTO intermediates VALUES (?, ?, ?, ?)";
        self.write(|db| db.prepare_cached(query)?.execute(params![sweep.0, path, maker, to_json(record)]).map(drop))
    }

    /// Says whether the output has been made before, and differently.
    pub(crate) fn replace_fingerprint(&self, path: &str, hash: &Digest) -> Result<bool, StoreError> {
        self.write(|db| {
            let differs = db
                .prepare_cached("SELECT 1 FROM fingerprints WHERE path = ? AND hash != ?")?
                .exists(params![path, hash]);
            db.prepare_cached("INSERT OR REPLACE INTO fingerprints VALUES (?, ?)")?.execute(params![path, hash])?;
            differs
        })
    }

    pub(crate) fn intermediates_of<T: DeserializeOwned>(
        &self,
        sweep: SweepId,
        maker: &Digest,
    ) -> Result<Vec<T>, StoreError> {
        self.intermediates("SELECT record FROM intermediates WHERE sweep = ? AND maker = ?", params![sweep.0, maker])
    }

    /// Those that are inside the path, are the path, or hold it.
    pub(crate) fn intermediates_at<T: DeserializeOwned>(
        &self,
        sweep: SweepId,
        path: &str,
    ) -> Result<Vec<T>, StoreError> {
        // `0` comes just after `/`.
        let inside = "SELECT record FROM intermediates WHERE sweep = ?1 AND path > ?2 || '/' AND path < ?2 || '0'";
        let mut found = self.intermediates(inside, params![sweep.0, path])?;
        for holder in Path::new(path).ancestors().filter_map(Path::to_str) {
            let query = "SELECT record FROM intermediates WHERE sweep = ? AND path = ?";
            found.extend(self.intermediates(query, params![sweep.0, holder])?);
        }
        Ok(found)
    }

    fn intermediates<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>, StoreError> {
        self.with(|db| db.prepare_cached(query)?.query_map(values, |row| from_json(row.get(0)?))?.collect())
    }

    pub(crate) fn link(&self, access: &Access) -> Result<Option<Link>, StoreError> {
        let link = |(bandwidth, latency): (f64, f64)| Link {
            bandwidth: Some(Bytes(bandwidth as u64)),
            latency: Seconds(latency),
            ..Link::default()
        };
        self.with(|db| {
            let mut query = db.prepare_cached("SELECT bandwidth, latency FROM links WHERE access = ?")?;
            query.query_row([to_json(access)], |row| row.try_into().map(link)).optional()
        })
    }
}

impl Batch {
    /// The latest measurement counts as much as all before it.
    pub(crate) fn link(&mut self, access: &Access, link: Link) {
        let query = "INSERT INTO links VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET (bandwidth, latency) = ((bandwidth + ?2) / 2, (latency + ?3) / 2)";
        let values = (to_json(access), link.bandwidth.unwrap_or_default().0 as f64, link.latency.0);
        self.add(move |db| db.execute(query, values.clone()));
    }
}
