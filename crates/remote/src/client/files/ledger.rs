//! What a client remembers of one mirror: what both ends have agreed on, and which sweeps the user has given it.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_spec::{ClientLookups, CommandLine, SourcePart};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::scope::Scope;
use crate::RemoteError;

/// This is a stored format.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS agreed (path TEXT PRIMARY KEY, content TEXT NOT NULL, is_output INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS sources (hash TEXT PRIMARY KEY, folder TEXT NOT NULL, record TEXT NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS sources_by_folder ON sources (folder);";

/// What both ends had at a path when they last agreed on it.
#[derive(Clone, PartialEq)]
pub(super) struct Agreed {
    pub(super) content: String,
    /// A task wrote it.
    pub(super) is_output: bool,
}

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

    pub(super) fn agreed(&self, path: &str) -> Result<Option<Agreed>, RemoteError> {
        let mut query = self.0.prepare_cached("SELECT content, is_output FROM agreed WHERE path = ?")?;
        let mut rows = query.query_map([path], |row| Ok(Agreed { content: row.get(0)?, is_output: row.get(1)? }))?;
        Ok(rows.next().transpose()?)
    }

    pub(super) fn all_agreed(&self) -> Result<BTreeMap<String, Agreed>, RemoteError> {
        let mut query = self.0.prepare("SELECT path, content, is_output FROM agreed")?;
        let rows =
            query.query_map([], |row| Ok((row.get(0)?, Agreed { content: row.get(1)?, is_output: row.get(2)? })))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// `None` stands for a path at which neither end has anything.
    pub(super) fn agree(
        &mut self,
        paths: impl IntoIterator<Item = (String, Option<Agreed>)>,
    ) -> Result<(), RemoteError> {
        let transaction = self.0.transaction()?;
        for (path, agreed) in paths {
            match agreed {
                Some(Agreed { content, is_output }) => transaction
                    .prepare_cached("INSERT OR REPLACE INTO agreed VALUES (?, ?, ?)")?
                    .execute((path, content, is_output)),
                None => transaction.prepare_cached("DELETE FROM agreed WHERE path = ?")?.execute([path]),
            }?;
        }
        Ok(transaction.commit()?)
    }

    /// The sources that were given in this folder, the oldest first.
    pub(super) fn sources_in(&self, folder: &Path) -> Result<Vec<KnownSource>, RemoteError> {
        let mut query = self.0.prepare_cached("SELECT record FROM sources WHERE folder = ? ORDER BY rowid")?;
        let records = query.query_map([folder.display().to_string()], |row| row.get::<_, String>(0))?;
        records.map(|record| serde_json::from_str(&record?).map_err(damaged)).collect()
    }

    pub(super) fn remember(&self, mut source: KnownSource) -> Result<(), RemoteError> {
        let hash = blake3::hash(&serde_json::to_vec(&(&source.part, &source.lookups)).map_err(damaged)?).to_string();
        for record in
            self.0.prepare("SELECT record FROM sources WHERE hash = ?")?.query_map([&hash], |row| row.get(0))?
        {
            let record: String = record?;
            source.scope.add(&serde_json::from_str::<KnownSource>(&record).map_err(damaged)?.scope);
        }
        let values = (hash, source.part.folder.display().to_string(), serde_json::to_string(&source).map_err(damaged)?);
        Ok(self.0.execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)", values).map(drop)?)
    }
}

fn damaged(error: serde_json::Error) -> RemoteError {
    RemoteError::Failed(format!("cannot use the record of transfers in the state folder: {error}"))
}
