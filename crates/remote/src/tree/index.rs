//! The hashes of a tree's files, so that each version of a file is read once.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS hashes (path TEXT PRIMARY KEY, version TEXT NOT NULL, hash TEXT NOT NULL) STRICT, WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS hashes_by_hash ON hashes (hash);";
/// A file that has many copies needs only one that is still there.
const MOST_COPIES_TRIED: u32 = 20;

pub(super) struct HashIndex {
    db: Connection,
    /// What is still to be stored: for each path its version and hash, or `None` if it is gone. Hashing can take minutes,
    /// and a transaction must not stay open for so long.
    unsaved: BTreeMap<String, Option<(String, String)>>,
    /// A path in `unsaved` for each of its hashes.
    unsaved_by_hash: BTreeMap<String, String>,
}

/// Any write changes this, even one that puts the size and the modification time back.
fn version_of(file: &Metadata) -> String {
    let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{} {} {modified:?} {changed:?}", file.ino(), file.len())
}

impl HashIndex {
    pub(super) fn open(file: &Path) -> rusqlite::Result<Self> {
        let db = Connection::open(file)?;
        db.busy_timeout(Duration::from_secs(60))?;
        db.execute_batch(SCHEMA)?;
        Ok(Self { db, unsaved: BTreeMap::new(), unsaved_by_hash: BTreeMap::new() })
    }

    pub(super) fn hash_of(&self, path: &str, file: &Metadata) -> rusqlite::Result<Option<String>> {
        let known = match self.unsaved.get(path) {
            Some(known) => known.clone(),
            None => {
                let mut query = self.db.prepare_cached("SELECT version, hash FROM hashes WHERE path = ?")?;
                query.query_row([path], |row| row.try_into()).optional()?
            }
        };
        Ok(known.filter(|(version, _)| *version == version_of(file)).map(|(_, hash)| hash))
    }

    /// Paths that have had a file with this hash.
    pub(super) fn paths_with(&self, hash: &str) -> rusqlite::Result<Vec<String>> {
        let mut query = self.db.prepare_cached("SELECT path FROM hashes WHERE hash = ? LIMIT ?")?;
        let stored = query.query_map((hash, MOST_COPIES_TRIED), |row| row.get(0))?;
        self.unsaved_by_hash.get(hash).cloned().map(Ok).into_iter().chain(stored).collect()
    }

    pub(super) fn note(&mut self, path: &str, file: &Metadata, hash: &str) {
        self.unsaved.insert(path.into(), Some((version_of(file), hash.into())));
        self.unsaved_by_hash.insert(hash.into(), path.into());
    }

    pub(super) fn forget(&mut self, path: &str) {
        self.unsaved.insert(path.into(), None);
    }

    pub(super) fn save(&mut self) -> rusqlite::Result<()> {
        self.unsaved_by_hash.clear();
        let transaction = self.db.transaction()?;
        for (path, known) in std::mem::take(&mut self.unsaved) {
            match known {
                Some((version, hash)) => transaction
                    .prepare_cached("INSERT OR REPLACE INTO hashes VALUES (?, ?, ?)")?
                    .execute([path, version, hash]),
                None => transaction.prepare_cached("DELETE FROM hashes WHERE path = ?")?.execute([path]),
            }?;
        }
        transaction.commit()
    }
}
