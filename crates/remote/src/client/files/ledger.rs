//! What a client remembers of one mirror: what both ends have agreed on, what tasks have written, and which sweeps the user has given it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_spec::{ClientLookups, CommandLine, SourcePart};
use rusqlite::{Connection, OptionalExtension, Params};
use serde::{Deserialize, Serialize};

use super::scope::Scope;
use crate::RemoteError;

/// This is a stored format. A content is a file's hash, or `FOLDER`.
const SCHEMA: &str = "
    -- What the client had at each path when the mirror last knew of it.
    CREATE TABLE IF NOT EXISTS agreed (path TEXT PRIMARY KEY, content TEXT NOT NULL) STRICT, WITHOUT ROWID;
    -- What tasks have written. A row outlasts its file, which the user may have moved for a while.
    CREATE TABLE IF NOT EXISTS outputs (path TEXT PRIMARY KEY, content TEXT NOT NULL) STRICT, WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS outputs_by_content ON outputs (content);
    CREATE TABLE IF NOT EXISTS projects (path TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS sources (hash TEXT PRIMARY KEY, folder TEXT NOT NULL, record TEXT NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS sources_by_folder ON sources (folder);";

/// A path with its content, or with `None` if nothing is there.
pub(super) type Row = (String, Option<String>);

/// The files and flags of a command that the user has typed. This is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct KnownSource {
    pub(super) part: SourcePart,
    pub(super) lookups: ClientLookups,
    /// All that its outputs have been, as the files may have been edited since.
    pub(super) scope: Scope,
}

impl KnownSource {
    /// Whether a part of a sweep's source could have come from this. A sweep leaves out what it has already.
    pub(super) fn gave(&self, part: &SourcePart) -> bool {
        let for_tasks =
            |flags: &CommandLine| CommandLine { hosts: Vec::new(), ssh_config: None, setup: None, ..flags.clone() };
        let whole = |part: &SourcePart| {
            Vec::from_iter(part.files.iter().map(|it| gleaner_model::normalize(&part.folder.join(it))))
        };
        let own_files = whole(&self.part);
        let has_no_tasks = for_tasks(&part.flags) == CommandLine::default();
        whole(part).iter().all(|file| own_files.contains(file))
            && if has_no_tasks { !part.files.is_empty() } else { for_tasks(&part.flags) == for_tasks(&self.part.flags) }
    }
}

pub(super) struct Ledger(Connection);

impl Ledger {
    /// Hold the lock on the mirror while this is open.
    pub(super) fn open(file: &Path) -> Result<Self, RemoteError> {
        let db = Connection::open(file)?;
        db.execute_batch(SCHEMA)?;
        Ok(Self(db))
    }

    pub(super) fn agreed(&self, path: &str) -> Result<Option<String>, RemoteError> {
        self.content_in("agreed", path)
    }

    pub(super) fn all_agreed(&self) -> Result<Vec<(String, String)>, RemoteError> {
        let mut query = self.0.prepare("SELECT path, content FROM agreed")?;
        Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    pub(super) fn agree(&mut self, rows: Vec<Row>) -> Result<(), RemoteError> {
        self.put_in("agreed", rows)
    }

    /// What a task last wrote at the path.
    pub(super) fn output_at(&self, path: &str) -> Result<Option<String>, RemoteError> {
        self.content_in("outputs", path)
    }

    pub(super) fn outputs_in(&self, folder: &Path) -> Result<Vec<String>, RemoteError> {
        let mut query =
            self.0.prepare_cached("SELECT path FROM outputs WHERE path > ?1 || '/' AND path < ?1 || '0'")?;
        Ok(query.query_map([folder.display().to_string()], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub(super) fn has_output_with(&self, content: &str) -> Result<bool, RemoteError> {
        Ok(self.0.prepare_cached("SELECT 1 FROM outputs WHERE content = ?")?.exists([content])?)
    }

    pub(super) fn note_outputs(&mut self, rows: Vec<Row>) -> Result<(), RemoteError> {
        self.put_in("outputs", rows)
    }

    fn content_in(&self, table: &str, path: &str) -> Result<Option<String>, RemoteError> {
        let mut query = self.0.prepare_cached(&format!("SELECT content FROM {table} WHERE path = ?"))?;
        Ok(query.query_row([path], |row| row.get(0)).optional()?)
    }

    fn put_in(&mut self, table: &str, rows: Vec<Row>) -> Result<(), RemoteError> {
        let transaction = self.0.transaction()?;
        let (insert, delete) =
            (format!("INSERT OR REPLACE INTO {table} VALUES (?, ?)"), format!("DELETE FROM {table} WHERE path = ?"));
        for (path, content) in rows {
            match content {
                Some(content) => transaction.prepare_cached(&insert)?.execute([path, content]),
                None => transaction.prepare_cached(&delete)?.execute([path]),
            }?;
        }
        Ok(transaction.commit()?)
    }

    /// Enters the folders of these projects, and gives those of all that it knows.
    pub(super) fn projects_with(&self, projects: &BTreeSet<PathBuf>) -> Result<Vec<String>, RemoteError> {
        for project in projects {
            self.0.execute("INSERT OR IGNORE INTO projects VALUES (?)", [project.display().to_string()])?;
        }
        Ok(self.0.prepare("SELECT path FROM projects")?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// The oldest comes first.
    pub(super) fn sources(&self) -> Result<Vec<KnownSource>, RemoteError> {
        self.sources_where("TRUE", [])
    }

    /// Those that were given in this folder.
    pub(super) fn sources_in(&self, folder: &Path) -> Result<Vec<KnownSource>, RemoteError> {
        self.sources_where("folder = ?", [folder.to_string_lossy()])
    }

    fn sources_where(&self, condition: &str, values: impl Params) -> Result<Vec<KnownSource>, RemoteError> {
        let mut query =
            self.0.prepare_cached(&format!("SELECT record FROM sources WHERE {condition} ORDER BY rowid"))?;
        let records = query.query_map(values, |row| row.get::<_, String>(0))?;
        records.map(|record| serde_json::from_str(&record?).map_err(damaged)).collect()
    }

    pub(super) fn remember(&self, mut source: KnownSource) -> Result<(), RemoteError> {
        let hash = blake3::hash(&serde_json::to_vec(&(&source.part, &source.lookups)).map_err(damaged)?).to_string();
        for earlier in self.sources_where("hash = ?", [&hash])? {
            source.scope.add(&earlier.scope);
        }
        let values = (hash, source.part.folder.display().to_string(), serde_json::to_string(&source).map_err(damaged)?);
        Ok(self.0.execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)", values).map(drop)?)
    }
}

fn damaged(error: serde_json::Error) -> RemoteError {
    RemoteError::Failed(format!("cannot use the record of transfers in the state folder: {error}"))
}
