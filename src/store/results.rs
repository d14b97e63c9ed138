//! Which tasks are done, and which files gleaner wrote.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rusqlite::{OptionalExtension, Row, params};

use super::{Batch, Store, StoreError};
use crate::domain::Moment;
use crate::protocol::Report;

pub(crate) type Digest = [u8; 32];

/// Enough about a file to tell that somebody else has changed it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) path: String,
    size: i64,
    modified: i64,
}

impl Stamp {
    pub(crate) fn new(path: String, metadata: &Metadata) -> Self {
        match metadata.is_dir() {
            true => Self::of_name(path),
            false => Self {
                path,
                size: metadata.len().cast_signed(),
                modified: metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec()),
            },
        }
    }

    /// For a folder, or a file on a host, which is known by its name alone.
    pub(crate) fn of_name(path: String) -> Self {
        Self { path, size: 0, modified: 0 }
    }

    /// Or empty when it was not, which is what a power cut leaves of a new file.
    pub(crate) fn is_gone(&self) -> bool {
        let is_there = |now: Metadata| now.len() > 0 || self.size == 0;
        self.is_local() && !std::fs::metadata(&self.path).is_ok_and(is_there)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.path.starts_with('/')
    }
}

pub(crate) struct Finished {
    pub(crate) task: Digest,
    pub(crate) name: String,
    pub(crate) inputs: Digest,
    pub(crate) host: String,
    pub(crate) at: Moment,
    pub(crate) report: Arc<Report>,
    pub(crate) files: Vec<Stamp>,
}

impl Store {
    /// The digest of the task's inputs, if it has finished.
    pub(crate) fn result(&self, task: &Digest) -> Result<Option<Digest>, StoreError> {
        self.with(|db| {
            db.prepare_cached("SELECT inputs FROM results WHERE task = ?")?
                .query_row([task], |row| row.get(0))
                .optional()
        })
    }

    /// If not, no task of those families has a result.
    pub(crate) fn knows_any(&self, families: &BTreeSet<String>) -> Result<bool, StoreError> {
        self.with(|db| {
            let mut query = db.prepare_cached("SELECT 1 FROM families WHERE family IN (?, '')")?;
            families.iter().try_fold(false, |is_known, family| Ok(is_known || query.exists([family])?))
        })
    }

    /// Whether gleaner put this very file there.
    pub(crate) fn wrote(&self, file: &Stamp) -> Result<bool, StoreError> {
        let query = "SELECT 1 FROM written WHERE path = ? AND size = ? AND modified = ?";
        self.with(|db| db.prepare_cached(query)?.exists(params![file.path, file.size, file.modified]))
    }

    /// The tasks that wrote any of these paths.
    pub(crate) fn writers(&self, files: &[Stamp]) -> Result<BTreeSet<Digest>, StoreError> {
        self.with(|db| {
            let (mut query, mut writers) =
                (db.prepare_cached("SELECT task FROM written WHERE path = ?")?, BTreeSet::new());
            for file in files {
                writers.extend(query.query_map([&file.path], |row| row.get(0))?.collect::<Result<Vec<Digest>, _>>()?);
            }
            Ok(writers)
        })
    }

    pub(crate) fn written_by(&self, task: &Digest) -> Result<Vec<Stamp>, StoreError> {
        let read = |row: &Row| row.try_into().map(|(path, size, modified)| Stamp { path, size, modified });
        self.with(|db| {
            db.prepare_cached("SELECT path, size, modified FROM written WHERE task = ?")?
                .query_map([task], read)?
                .collect()
        })
    }

    /// Comes before files are put in place, so that after a crash they are still known as gleaner's,
    /// and no earlier result is believed whose files they may have replaced.
    pub(crate) fn will_write(&self, task: &Digest, files: &[Stamp]) -> Result<(), StoreError> {
        self.write(|db| {
            let mut outdate =
                db.prepare_cached("DELETE FROM results WHERE task IN (SELECT task FROM written WHERE path = ?)")?;
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO written VALUES (?, ?, ?, ?)")?;
            for file in files {
                outdate.execute([&file.path])?;
                insert.execute(params![file.path, file.size, file.modified, task])?;
            }
            Ok(())
        })
    }

    /// What the task printed on each stream, if it has finished.
    pub(crate) fn printed(&self, task: &Digest) -> Result<Option<(String, String)>, StoreError> {
        self.read(|db| {
            db.query_row("SELECT stdout, stderr FROM results WHERE task = ?", [task], |row| row.try_into()).optional()
        })
    }
}

impl Batch {
    pub(crate) fn families(&mut self, families: BTreeSet<String>) {
        let insert = "INSERT OR IGNORE INTO families VALUES (?)";
        self.add(move |db| families.iter().map(|family| db.prepare_cached(insert)?.execute([family])).sum());
    }

    /// Makes tasks count as not done. Their files are still known as gleaner's.
    pub(crate) fn forget(&mut self, tasks: Vec<Digest>) {
        self.add(move |db| {
            tasks.iter().map(|task| db.prepare_cached("DELETE FROM results WHERE task = ?")?.execute([task])).sum()
        });
    }

    pub(crate) fn finish(&mut self, finished: Finished) {
        let Finished { task, name, inputs, host, at, report, files } = finished;
        self.add(move |db| {
            db.prepare_cached("DELETE FROM written WHERE task = ?")?.execute([task])?;
            for file in &files {
                db.prepare_cached("DELETE FROM written WHERE path = ?")?.execute([&file.path])?;
                db.prepare_cached("INSERT INTO written VALUES (?, ?, ?, ?)")?.execute(params![
                    file.path,
                    file.size,
                    file.modified,
                    task
                ])?;
            }
            let (cpu, memory) = (report.cpu.map(|cpu| cpu.0), report.peak_memory.map(|memory| memory.0.cast_signed()));
            let values = params![
                task,
                name,
                inputs,
                host,
                at.0,
                report.elapsed.0,
                cpu,
                memory,
                report.stdout.text,
                report.stderr.text
            ];
            db.prepare_cached("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(values)
        });
    }
}
