//! The files that gleaner has put in place, those that it may replace, and those that wait to be put in place.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gleaner_model::{SweepId, mirror};
use gleaner_protocol::nanoseconds;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::{from_json, to_json};
use crate::results::{self, CarryOverTarget};
use crate::{Digest, Store, StoreError, WriteBatch};

/// A folder's inode and time of birth, which stay the same when it is renamed. An inode alone is soon used again.
pub type FolderMark = (i64, i64);

const COLUMNS: &str = "path, size, modified, task, content, changed, output, stage";

/// A file's name, size and time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    /// Absolute, or `disk:path` for a file that stays on a host.
    pub path: String,
    pub size: i64,
    modified: i64,
}

/// A file or folder of a task's result. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputFile {
    pub stamp: FileStamp,
    pub task: Digest,
    /// The file's hash, or its size and time if it stays on a host. A folder has none, and nor has a file of format 2.
    pub content: Option<String>,
    /// When the file's inode last changed, in nanoseconds. While that is the same, the file need not be read.
    pub changed: Option<i64>,
    /// The declared output that the file is, or is part of, by its absolute path or glob on the submitter.
    pub output: Option<String>,
    pub stage: PublishStage,
}

/// How far a file has got into its place. The numbers are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PublishStage {
    Published = 0,
    /// The file is being put in place, or was when the service stopped.
    Arriving = 1,
    /// The user has edited the file, and has chosen to keep that. It counts as the result, but is not gleaner's to
    /// replace.
    Kept = 2,
}

impl FileStamp {
    pub fn new(path: String, metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self::of_name(path);
        }
        Self::of_file(path, metadata.len(), nanoseconds(metadata.mtime(), metadata.mtime_nsec()).unwrap_or(i64::MAX))
    }

    pub fn of_file(path: String, size: u64, modified: i64) -> Self {
        Self { path, size: size.cast_signed(), modified }
    }

    /// The stamp of a folder, or of a file on a host, which is known by its name alone.
    pub fn of_name(path: String) -> Self {
        Self { path, size: 0, modified: 0 }
    }

    /// Whether the file is on the submitter.
    pub fn is_local(&self) -> bool {
        self.path.starts_with('/')
    }
}

impl OutputFile {
    pub fn is_folder(&self) -> bool {
        self.stamp.is_local() && self.content.is_none() && (self.stamp.size, self.stamp.modified) == (0, 0)
    }

    /// Whether a task wrote the file or folder in its project without declaring it. Several tasks may then have it, if
    /// they wrote the same.
    pub fn is_undeclared(&self) -> bool {
        self.output.is_none() && (self.content.is_some() || self.is_folder())
    }

    /// The same record with the size and times that the file has now.
    pub fn restamped(&self, metadata: &Metadata) -> Self {
        let stamp = FileStamp::new(self.stamp.path.clone(), metadata);
        Self { stamp, changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()), ..self.clone() }
    }
}

fn read_file(row: &Row) -> rusqlite::Result<OutputFile> {
    let (path, size, modified, task, content, changed, output) = row.try_into()?;
    let stage: i64 = row.get("stage")?;
    let stage = [PublishStage::Arriving, PublishStage::Kept].into_iter().find(|&known| known as i64 == stage);
    let stamp = FileStamp { path, size, modified };
    Ok(OutputFile { stamp, task, content, changed, output, stage: stage.unwrap_or(PublishStage::Published) })
}

fn written_where(db: &Connection, condition: &str, values: impl rusqlite::Params) -> rusqlite::Result<Vec<OutputFile>> {
    let query = format!("SELECT {COLUMNS} FROM written WHERE {condition} ORDER BY path");
    db.prepare_cached(&query)?.query_map(values, read_file)?.collect()
}

fn insert(db: &Connection, file: &OutputFile, stage: PublishStage) -> rusqlite::Result<usize> {
    let OutputFile { stamp: FileStamp { path, size, modified }, task, content, changed, output, .. } = file;
    db.prepare_cached("INSERT OR REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        path,
        size,
        modified,
        task,
        content,
        changed,
        output,
        stage as i64
    ])
}

/// Makes these the task's only files. Whatever was known of their paths goes, and no other result that had one of them
/// is current any more, unless the two may share the file.
fn take_over(db: &Connection, task: &Digest, files: &[OutputFile]) -> rusqlite::Result<usize> {
    db.prepare_cached("DELETE FROM written WHERE task = ?")?.execute([task])?;
    for file in files {
        let others = "FROM written WHERE path = ?1 AND NOT (?2 AND content IS ?3)";
        let values = params![file.stamp.path, file.is_undeclared(), file.content];
        let withdraw = format!("UPDATE results SET is_current = 0 WHERE task IN (SELECT task {others}) AND is_current");
        db.prepare_cached(&withdraw)?.execute(values)?;
        db.prepare_cached(&format!("DELETE {others}"))?.execute(values)?;
        insert(db, file, file.stage)?;
    }
    unpark(db, task)
}

pub(crate) fn unpark(db: &Connection, task: &Digest) -> rusqlite::Result<usize> {
    db.prepare_cached("DELETE FROM parked WHERE task = ?")?.execute([task])
}

fn park(db: &Connection, task: &Digest, outputs: &str) -> rusqlite::Result<usize> {
    db.prepare_cached("INSERT OR REPLACE INTO parked VALUES (?, ?)")?.execute(params![task, outputs])
}

/// Reads the records of outputs, and makes the changes that have to be stored before files are touched.
pub struct OutputTables<'a> {
    pub(crate) store: &'a Store,
}

impl OutputTables<'_> {
    fn written_where(&self, condition: &str, values: impl rusqlite::Params) -> Result<Vec<OutputFile>, StoreError> {
        self.store.on_writer(|db| written_where(db, condition, values))
    }

    /// The files of the task's latest result.
    pub fn of_task(&self, task: &Digest) -> Result<Vec<OutputFile>, StoreError> {
        self.written_where("task = ?", [task])
    }

    /// The same for a question from a user, which must not wait for a write that is under way.
    pub fn committed_of_task(&self, task: &Digest) -> Result<Vec<OutputFile>, StoreError> {
        self.store.read(|db| written_where(db, "task = ?", [task]))
    }

    /// The records of the file at `path`. There are several while one file replaces another.
    pub fn at_path(&self, path: &str) -> Result<Vec<OutputFile>, StoreError> {
        self.written_where("path = ?", [path])
    }

    /// The files whose paths begin with this text.
    pub fn with_prefix(&self, start: &str) -> Result<Vec<OutputFile>, StoreError> {
        self.written_where("path >= ?1 AND path < ?1 || char(1114111)", [start])
    }

    /// The tasks that have written files for this glob or folder.
    pub fn writers_of(&self, output: &str) -> Result<BTreeSet<Digest>, StoreError> {
        let query = "SELECT DISTINCT task FROM written WHERE output = ? AND output != path";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([output], |row| row.get(0))?.collect())
    }

    /// Comes before files are put in place or removed, so that after a crash they are still known as gleaner's, and
    /// none of the `replaced` results is believed.
    pub fn will_write(&self, files: &[OutputFile], replaced: &BTreeSet<Digest>) -> Result<(), StoreError> {
        self.store.write(|db| {
            for task in replaced {
                results::withdraw(db, task)?;
            }
            files.iter().try_for_each(|file| insert(db, file, PublishStage::Arriving).map(drop))
        })
    }

    /// The outputs in mirrors that results have removed, as far as their paths begin with this text.
    pub fn removals_with_prefix(&self, start: &str) -> Result<Vec<String>, StoreError> {
        let query = "SELECT path FROM removals WHERE path >= ?1 AND path < ?1 || char(1114111)";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([start], |row| row.get(0))?.collect())
    }

    pub fn was_removed(&self, path: &str) -> Result<bool, StoreError> {
        self.store.on_writer(|db| db.prepare_cached("SELECT 1 FROM removals WHERE path = ?")?.exists([path]))
    }

    /// Comes when a mirror's client has heard of these removals.
    pub fn forget_removals(&self, paths: &[String]) -> Result<(), StoreError> {
        self.store.write(|db| {
            let mut delete = db.prepare_cached("DELETE FROM removals WHERE path = ?")?;
            paths.iter().try_for_each(|path| delete.execute([path]).map(drop))
        })
    }

    /// Drops the records of files that have been removed.
    pub fn forget(&self, paths: &[&str]) -> Result<(), StoreError> {
        self.store.write(|db| {
            for path in paths.iter().filter(|path| mirror::root_of(path.as_ref()).is_some()) {
                db.prepare_cached("INSERT OR IGNORE INTO removals VALUES (?)")?.execute([path])?;
            }
            let mut delete = db.prepare_cached("DELETE FROM written WHERE path = ?")?;
            paths.iter().try_for_each(|path| delete.execute([path]).map(drop))
        })
    }

    /// Replaces what is known of one of a task's files.
    pub fn rewrite(&self, file: &OutputFile) -> Result<(), StoreError> {
        self.store.write(|db| {
            let query = "DELETE FROM written WHERE path = ? AND task = ?";
            db.prepare_cached(query)?.execute(params![file.stamp.path, file.task])?;
            insert(db, file, file.stage).map(drop)
        })
    }

    /// Records that the task's parked outputs are now in place.
    pub fn mark_published(&self, task: &Digest, files: &[OutputFile]) -> Result<(), StoreError> {
        self.store.write(|db| take_over(db, task, files).map(drop))
    }

    /// Gives `to` a copy of the current result of `from`, with those files, or with those outputs if it is parked.
    pub fn carry_over(
        &self,
        from: &Digest,
        to: &CarryOverTarget,
        files: &[OutputFile],
        parked: Option<&impl Serialize>,
    ) -> Result<(), StoreError> {
        self.store.write(|db| {
            results::copy(db, from, to)?;
            take_over(db, &to.task, files)?;
            if let Some(outputs) = parked {
                // Its files can be put in only one place.
                results::withdraw(db, from)?;
                unpark(db, from)?;
                park(db, &to.task, &to_json(outputs))?;
            }
            Ok(())
        })
    }

    /// Whether any result is parked: its outputs could not be put in place, and wait in the state folder.
    pub fn has_parked(&self) -> Result<bool, StoreError> {
        self.store.on_writer(|db| db.prepare_cached("SELECT 1 FROM parked")?.exists([]))
    }

    pub fn parked<T: DeserializeOwned>(&self) -> Result<Vec<T>, StoreError> {
        let query = "SELECT delivery FROM parked ORDER BY rowid";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([], |row| from_json(row.get(0)?))?.collect())
    }

    pub fn is_parked(&self, task: &Digest) -> Result<bool, StoreError> {
        self.store.on_writer(|db| db.prepare_cached("SELECT 1 FROM parked WHERE task = ?")?.exists([task]))
    }

    pub fn parked_of<T: DeserializeOwned>(&self, task: &Digest) -> Result<Option<T>, StoreError> {
        let query = "SELECT delivery FROM parked WHERE task = ?";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_row([task], |row| from_json(row.get(0)?)).optional())
    }

    /// Lets the sweep replace just these versions of those files.
    pub fn allow_replacing(&self, sweep: SweepId, files: &[FileStamp]) -> Result<(), StoreError> {
        self.store.write(|db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO replaceable VALUES (?, ?, ?, ?)")?;
            files.iter().try_for_each(|it| insert.execute(params![sweep.0, it.path, it.size, it.modified]).map(drop))
        })
    }

    /// Follows the sweep's folder to its new place with what the sweep may replace.
    pub fn move_replaceable(&self, sweep: SweepId, from: &str, to: &str) -> Result<(), StoreError> {
        let query = "UPDATE OR REPLACE replaceable SET path = ?3 || substr(path, length(?2) + 1)
            WHERE sweep = ?1 AND path > ?2 || '/' AND path < ?2 || '0'";
        self.store.write(|db| db.execute(query, params![sweep.0, from, to]).map(drop))
    }

    /// Undoes `allow_replacing` for a sweep that was refused, as the next sweep gets its id.
    pub fn forbid_replacing(&self, sweep: SweepId) -> Result<(), StoreError> {
        self.store.write(|db| db.execute("DELETE FROM replaceable WHERE sweep = ?", [sweep.0]).map(drop))
    }

    pub fn may_replace(&self, sweep: SweepId, file: &FileStamp) -> Result<bool, StoreError> {
        let query = "SELECT 1 FROM replaceable WHERE sweep = ? AND path = ? AND size = ? AND modified = ?";
        self.store
            .on_writer(|db| db.prepare_cached(query)?.exists(params![sweep.0, file.path, file.size, file.modified]))
    }

    /// The folders that have had tasks, the latest first, each with its mark if that is known.
    pub fn folders(&self) -> Result<Vec<(String, Option<FolderMark>)>, StoreError> {
        let query = "SELECT path, inode, born FROM folders ORDER BY rowid DESC";
        let read = |row: &Row| Ok((row.get(0)?, row.get::<_, Option<i64>>(1)?.zip(row.get(2)?)));
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([], read)?.collect())
    }
}

/// Adds changes of the records of outputs to a batch.
pub struct OutputWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl OutputWrites<'_> {
    /// Records all the files of the task's result.
    pub fn put(&mut self, task: Digest, files: Vec<OutputFile>) {
        self.batch.add(move |db| take_over(db, &task, &files));
    }

    /// Records files of an attempt that gave no result, so that they are gleaner's to replace.
    pub fn left_behind(&mut self, task: Digest, files: Vec<FileStamp>) {
        let record = |stamp| OutputFile {
            stamp,
            task,
            content: None,
            changed: None,
            output: None,
            stage: PublishStage::Arriving,
        };
        let files = Vec::from_iter(files.into_iter().map(record));
        self.batch.add(move |db| files.iter().map(|file| insert(db, file, PublishStage::Arriving)).sum());
    }

    /// Records that the task's outputs wait in the state folder.
    pub fn park(&mut self, task: Digest, outputs: &impl Serialize) {
        let outputs = to_json(outputs);
        self.batch.add(move |db| park(db, &task, &outputs));
    }

    /// Records that the folder has tasks, so that it is recognised if it is moved.
    pub fn folder(&mut self, path: &Path, mark: Option<FolderMark>) {
        let path = path.display().to_string();
        let (inode, born) = mark.unzip();
        self.batch.add(move |db| {
            db.execute("DELETE FROM folders WHERE path = ? AND (inode IS ? OR inode IS NULL)", params![path, inode])?;
            db.execute("INSERT INTO folders VALUES (?, ?, ?)", params![path, inode, born])
        });
    }
}
