//! Where sweeps' intermediate files are, and how fast files reach each host.

use std::path::Path;

use gleaner_model::{Access, Bytes, Link, Seconds, SweepId};
use rusqlite::{OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::{from_json, to_json};
use crate::{Digest, Store, StoreError, WriteBatch};

/// What stands for an output that is not downloaded, in the provenance of the tasks that read it.
pub struct Fingerprint {
    /// The output's absolute path on the submitter.
    pub path: String,
    /// The hash of its files' hashes.
    pub hash: Digest,
    /// The task that made the output. Format 2 did not record it.
    pub maker: Option<Digest>,
}

/// Reads and writes intermediate files and their fingerprints, and reads the speeds of links to hosts.
pub struct IntermediateTables<'a> {
    pub(crate) store: &'a Store,
}

impl IntermediateTables<'_> {
    /// Records where the file that belongs at `path` is. `maker` is the task that wrote it.
    pub fn add(&self, sweep: SweepId, path: &str, maker: &Digest, record: &impl Serialize) -> Result<(), StoreError> {
        let query = "INSERT OR REPLACE INTO intermediates VALUES (?, ?, ?, ?)";
        self.store
            .write(|db| db.prepare_cached(query)?.execute(params![sweep.0, path, maker, to_json(record)]).map(drop))
    }

    pub fn set_fingerprint(&self, path: &str, hash: &Digest, task: &Digest) -> Result<(), StoreError> {
        let query = "INSERT OR REPLACE INTO fingerprints VALUES (?, ?, ?)";
        self.store.write(|db| db.prepare_cached(query)?.execute(params![path, hash, task]).map(drop))
    }

    /// Credits the fingerprint at `path` to the task's new identity.
    pub fn pass_on_fingerprints(&self, from: &Digest, to: &Digest, path: &str) -> Result<(), StoreError> {
        let query = "UPDATE fingerprints SET task = ? WHERE path = ? AND task = ?";
        self.store.write(|db| db.prepare_cached(query)?.execute(params![to, path, from]).map(drop))
    }

    /// The fingerprints of outputs that are at `path`, are inside it, or hold it.
    pub fn fingerprints_at(&self, path: &str) -> Result<Vec<Fingerprint>, StoreError> {
        let read = |row: &Row| Ok(Fingerprint { path: row.get(0)?, hash: row.get(1)?, maker: row.get(2)? });
        self.overlapping("SELECT path, hash, task FROM fingerprints WHERE", path, read)
    }

    /// The sweep's intermediate files that the task `maker` wrote.
    pub fn of<T: DeserializeOwned>(&self, sweep: SweepId, maker: &Digest) -> Result<Vec<T>, StoreError> {
        let query = "SELECT record FROM intermediates WHERE sweep = ? AND maker = ?";
        self.store.on_writer(|db| {
            db.prepare_cached(query)?.query_map(params![sweep.0, maker], |row| from_json(row.get(0)?))?.collect()
        })
    }

    /// The sweep's intermediate files that are at `path`, are inside it, or hold it.
    pub fn at<T: DeserializeOwned>(&self, sweep: SweepId, path: &str) -> Result<Vec<T>, StoreError> {
        let select = format!("SELECT record FROM intermediates WHERE sweep = {} AND", sweep.0);
        self.overlapping(&select, path, |row| from_json(row.get(0)?))
    }

    /// The rows whose paths are inside this one, are it, or hold it. `select` is to be followed by a condition.
    fn overlapping<T>(
        &self,
        select: &str,
        path: &str,
        read: impl Fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        self.store.on_writer(|db| {
            // `0` comes just after `/`.
            let mut inside =
                db.prepare_cached(&format!("{select} path > ?1 || '/' AND path < ?1 || '0' ORDER BY path"))?;
            let mut found = inside.query_map([path], &read)?.collect::<Result<Vec<_>, _>>()?;
            let mut same = db.prepare_cached(&format!("{select} path = ?"))?;
            for holder in Path::new(path).ancestors().filter_map(Path::to_str) {
                found.extend(same.query_row([holder], &read).optional()?);
            }
            Ok(found)
        })
    }

    /// How fast files have reached the host with that way in.
    pub fn link(&self, access: &Access) -> Result<Option<Link>, StoreError> {
        let link = |(bandwidth, latency): (f64, f64)| Link {
            bandwidth: Some(Bytes(bandwidth as u64)),
            latency: Seconds(latency),
            ..Link::default()
        };
        self.store.on_writer(|db| {
            let mut query = db.prepare_cached("SELECT bandwidth, latency FROM links WHERE access = ?")?;
            query.query_row([to_json(access)], |row| row.try_into().map(link)).optional()
        })
    }
}

/// Adds measurements of links to a batch.
pub struct IntermediateWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl IntermediateWrites<'_> {
    /// The latest measurement counts as much as all before it.
    pub fn link(&mut self, access: &Access, link: Link) {
        let query = "INSERT INTO links VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET (bandwidth, latency) = ((bandwidth + ?2) / 2, (latency + ?3) / 2)";
        let values = (to_json(access), link.bandwidth.unwrap_or_default().0 as f64, link.latency.0);
        self.batch.add(move |db| db.execute(query, values.clone()));
    }
}
