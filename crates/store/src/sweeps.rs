//! Sweeps: their records and descriptions, the states of their tasks, their notes and their tasks' checkpoints.

use std::collections::BTreeMap;

use gleaner_model::{Environment, Moment, Numbering, Seconds, SweepId};
use gleaner_scheduler::fairshare::SharePolicy;
use gleaner_scheduler::tasks::{TaskSnapshot, TaskStates};
use gleaner_spec::{SweepSource, TaskOverride};
use rusqlite::{Connection, OptionalExtension, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::attempts::ends_after;
use super::batch::{from_json, to_json};
use super::{Digest, Store, StoreError, UsageRecord, WriteBatch};

/// A sweep's settings, and how it has fared. This is a stored format, as are its parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepRecord {
    pub id: SweepId,
    pub name: String,
    pub folder: String,
    pub submitted: Moment,
    pub tasks: usize,
    pub settings: SweepSettings,
    pub is_paused: bool,
    pub is_cancelled: bool,
    /// The sweep waits for this other one, which has some of the same tasks.
    pub behind: Option<SweepId>,
    /// The user has been told that the deadline is in doubt.
    pub is_in_doubt: bool,
    /// When the sweep's first forecast was made, and that forecast's p10, p50 and p90.
    pub promise: Option<(Moment, [Moment; 3])>,
    pub usage: Option<UsageRecord>,
    /// None of the sweep's attempts that other hosts would have to wait for has a longer lease.
    #[serde(default)]
    pub longest_lease: Option<Seconds>,
    pub end: Option<SweepEnd>,
    /// The id of the latest result of any task when the sweep last looked for results to reuse.
    #[serde(default)]
    pub results_as_of: i64,
    /// The git commit that the sweep's folder was at when its inputs were last taken.
    #[serde(default)]
    pub commit: Option<String>,
    /// The folder that the user was in, if that is known.
    #[serde(default)]
    pub submitted_from: Option<String>,
    /// Another name that it answers to: that of its program, if it is called after its script.
    #[serde(default)]
    pub alias: Option<String>,
    /// Why the sweep's failures have stopped it, if they have.
    #[serde(default)]
    pub stopped: Option<String>,
    /// The failed tasks that the latest retry left as they were. They do not count towards `max_fails` again.
    #[serde(default)]
    pub excused_failures: usize,
    /// What `gleaner set` has changed of its tasks, oldest first.
    #[serde(default)]
    pub overrides: Vec<TaskOverride>,
    /// What is not known of it yet, as in "the tasks for `parts/*`". `None` if all of its tasks are.
    #[serde(default)]
    pub unknown: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepSettings {
    pub policy: String,
    pub model: String,
    pub budget: Seconds,
    pub seed: u64,
    pub deadline: Option<Moment>,
    pub is_frugal: bool,
    /// When the sweep was last given --force.
    #[serde(default)]
    pub forced: Option<Moment>,
    /// Whether finished tasks run again if their provenance has changed, where the user said.
    pub rerun_changed: Option<bool>,
    /// Whether it was given --rerun, which holds for the tasks that it grows by too.
    #[serde(default)]
    pub reruns_all: bool,
    /// Whether it was given --pilot, and so does not grow.
    #[serde(default)]
    pub is_pilot: bool,
    /// Somebody sits waiting, so the sweep ends when no host can run what is left.
    pub is_attended: bool,
    /// Its submitter is likely to send another sweep as soon as it ends.
    #[serde(default)]
    pub more_follow: bool,
    pub notify: Option<String>,
    pub webhook: Option<String>,
    #[serde(default)]
    pub terms: SharePolicy,
    /// The number of failed tasks at which the sweep stops, or 0 for never. It holds in place of that in its files.
    #[serde(default)]
    pub max_fails: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepEnd {
    pub at: Moment,
    /// Why tasks were left open, and whether the fault lay with the input.
    pub fault: Option<(String, bool)>,
    /// Each host's name, with why it was out of use.
    pub hosts: Vec<(String, Option<String>)>,
    #[serde(flatten)]
    pub flaws: Flaws,
}

/// Why a sweep's outputs were not, at its end, what a run from nothing would have given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Flaws {
    /// The finished tasks whose results were out of date, and what had changed for them.
    pub outdated: Vec<String>,
    pub changes: Option<String>,
    /// Some results were out of date even by the inputs as they were submitted.
    pub is_mixed: bool,
    /// The tasks whose outputs could not be put in place, each with the reason.
    pub parked: Vec<(String, String)>,
}

impl SweepEnd {
    /// Why the sweep is not all that was asked for, unless that is because tasks failed.
    pub fn reason(&self) -> Option<String> {
        let parked = self.flaws.parked.first().map(|(task, reason)| {
            let others = match self.flaws.parked.len() - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            format!(
                "the outputs of {task}{others} could not be put in place: {reason}. They wait in the state folder, \
                 and `gleaner retry` or the same command puts them in place without running anything again"
            )
        });
        let outdated = || Some(format!("some results are out of date: {}", self.flaws.changes.as_ref()?));
        self.fault.as_ref().map(|(fault, _)| fault.clone()).or(parked).or_else(outdated)
    }
}

impl Flaws {
    pub fn is_empty(&self) -> bool {
        self.changes.is_none() && self.parked.is_empty()
    }
}

/// What a sweep is made from again after a restart.
pub struct Description<S> {
    pub source: SweepSource,
    pub environment: Environment,
    pub snapshot: S,
}

/// All that is stored of a sweep's present version, as of one commit.
pub struct StoredSweep<S> {
    pub record: SweepRecord,
    pub description: Description<S>,
    pub numbering: Numbering,
    pub states: TaskStates,
}

pub struct Note {
    pub id: i64,
    pub at: Moment,
    pub text: String,
}

/// Adds changes of sweeps, notes and checkpoints to a batch.
pub struct SweepWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl SweepWrites<'_> {
    pub fn put(&mut self, record: &SweepRecord) {
        let (id, name, is_over, record) = (record.id.0, record.name.clone(), record.end.is_some(), to_json(record));
        let query = "INSERT INTO sweeps VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET (name, is_over, record) = (?2, ?3, ?4)";
        self.batch.add(move |db| db.execute(query, params![id, name, is_over, record]));
    }

    /// Stores the parts of the sweep's [`Description`], each as JSON.
    pub fn describe(&mut self, sweep: SweepId, [source, environment, snapshot]: [String; 3]) {
        self.batch.add(move |db| {
            db.execute(
                "INSERT OR REPLACE INTO descriptions VALUES (?, ?, ?, ?)",
                params![sweep.0, source, environment, snapshot],
            )
        });
    }

    /// Drops what only a running sweep needs, some of which may hold secrets.
    pub fn shed(&mut self, sweep: SweepId, may_be_retried: bool) {
        let query = "UPDATE descriptions SET snapshot = '[]', environment = iif(?, environment, '{}') WHERE sweep = ?";
        self.batch.add(move |db| db.execute(query, params![may_be_retried, sweep.0]));
        self.batch.add(move |db| db.execute("DELETE FROM assignments WHERE sweep = ?", [sweep.0]));
        // Intermediates with no items were held here, in a folder that goes with the sweep.
        let query =
            "DELETE FROM intermediates WHERE sweep = ? AND NOT (? AND json_array_length(record, '$.items') > 0)";
        self.batch.add(move |db| db.execute(query, params![sweep.0, may_be_retried]));
    }

    /// The snapshot must include the end of every attempt that has been stored so far.
    pub fn put_tasks(&mut self, sweep: SweepId, TaskSnapshot { states, failures }: TaskSnapshot) {
        let query = "INSERT OR REPLACE INTO task_snapshots (sweep, tasks, failures, last_attempt)
                     VALUES (?, ?, ?, (SELECT coalesce(max(id), 0) FROM attempts))";
        let failures = to_json(&failures);
        self.batch.add(move |db| db.execute(query, params![sweep.0, states, failures]));
    }

    /// The numbering belongs in one commit with the description whose tasks it numbers.
    pub fn number(&mut self, sweep: SweepId, numbering: &Numbering) {
        if numbering.is_plain() {
            return self.batch.add(move |db| db.execute("DELETE FROM numberings WHERE sweep = ?", [sweep.0]));
        }
        let query = "INSERT OR REPLACE INTO numberings VALUES (?, ?, ?)";
        let dropped = numbering.dropped() as u32;
        let runs = to_json(&numbering.runs());
        self.batch.add(move |db| db.execute(query, params![sweep.0, dropped, runs]));
    }

    pub fn checkpoint(&mut self, task: Digest, saved: &impl Serialize) {
        let saved = to_json(saved);
        self.batch.add(move |db| db.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", params![task, saved]));
    }

    pub fn forget_checkpoint(&mut self, task: Digest) {
        self.batch.add(move |db| db.execute("DELETE FROM checkpoints WHERE task = ?", [task]));
    }

    pub fn note(&mut self, sweep: SweepId, at: Moment, text: String) {
        self.batch.add(move |db| {
            db.execute("INSERT INTO notes SELECT NULL, id, ?, ? FROM sweeps WHERE id = ?", params![at.0, text, sweep.0])
        });
    }

    pub fn forget(&mut self, sweep: SweepId) {
        self.batch.add(move |db| db.execute("DELETE FROM sweeps WHERE id = ?", [sweep.0]));
        self.batch.add(move |db| db.execute("DELETE FROM replaceable WHERE sweep = ?", [sweep.0]));
        self.batch.add(move |db| db.execute("UPDATE identity SET last_forgotten = max(last_forgotten, ?)", [sweep.0]));
    }
}

/// Reads sweeps, notes and checkpoints.
pub struct SweepTables<'a> {
    pub(crate) store: &'a Store,
}

impl SweepTables<'_> {
    pub fn identity(&self) -> Result<String, StoreError> {
        self.store.read(|db| db.query_row("SELECT name FROM identity", [], |row| row.get(0)))
    }

    /// The id for a new sweep. None is used twice, as scripts and hosts' folders may still refer to it.
    pub fn next_id(&self) -> Result<SweepId, StoreError> {
        let query = "SELECT 1 + max(last_forgotten, (SELECT coalesce(max(id), 0) FROM sweeps)) FROM identity";
        self.store.read(|db| db.query_row(query, [], |row| row.get(0).map(SweepId)))
    }

    /// The sweeps that are not over, and the latest so many others, oldest first.
    pub fn list(&self, over: usize) -> Result<Vec<SweepRecord>, StoreError> {
        let query = "SELECT record FROM sweeps WHERE NOT is_over OR id IN (SELECT id FROM sweeps WHERE is_over ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.store.read(|db| {
            db.prepare_cached(query)?
                .query_map([over.min(u32::MAX as usize) as u32], |row| from_json(row.get(0)?))?
                .collect()
        })
    }

    /// The sweep of that number, or the latest of that name or alias, or with none given the latest of all.
    pub fn find(&self, name: Option<&str>) -> Result<Option<SweepRecord>, StoreError> {
        let query =
            "SELECT record FROM sweeps WHERE ?1 IS NULL OR id = ?2 OR ?2 IS NULL AND ?1 IN (name, record ->> 'alias')
            ORDER BY is_over AND ?1 NOT NULL, id DESC LIMIT 1";
        let number = name.and_then(|name| name.parse::<i64>().ok());
        self.store.read(|db| {
            db.prepare_cached(query)?.query_row(params![name, number], |row| from_json(row.get(0)?)).optional()
        })
    }

    pub fn description<S: DeserializeOwned>(&self, sweep: SweepId) -> Result<Description<S>, StoreError> {
        self.store.read(|db| read_description(db, sweep))
    }

    pub fn numbering(&self, record: &SweepRecord) -> Result<Numbering, StoreError> {
        self.store.read(|db| read_numbering(db, record.id))?.ok_or_else(|| self.tasks_do_not_add_up(record))
    }

    /// The sweep's record, and the states of its tasks. `None` if the sweep has been forgotten.
    pub fn tasks(&self, sweep: SweepId) -> Result<Option<(SweepRecord, TaskStates)>, StoreError> {
        Ok(self.tasks_and(sweep, |_| Ok(()))?.map(|(record, states, ())| (record, states)))
    }

    /// `None` if the sweep has been forgotten.
    pub fn whole<S: DeserializeOwned>(&self, sweep: SweepId) -> Result<Option<StoredSweep<S>>, StoreError> {
        let read = |db: &Connection| Ok((read_description(db, sweep)?, read_numbering(db, sweep)?));
        let Some((record, states, (description, numbering))) = self.tasks_and(sweep, read)? else { return Ok(None) };
        let numbering =
            numbering.filter(|it| it.fits(record.tasks)).ok_or_else(|| self.tasks_do_not_add_up(&record))?;
        Ok(Some(StoredSweep { record, description, numbering, states }))
    }

    /// Reads the record, the tasks' states and `more` in one transaction, since a revision changes them together. The
    /// states come from their latest snapshot and the attempts that ended after it.
    fn tasks_and<T>(
        &self,
        sweep: SweepId,
        more: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<Option<(SweepRecord, TaskStates, T)>, StoreError> {
        let query = "SELECT record, tasks, failures, last_attempt, coalesce(dropped, 0) AS dropped
                     FROM sweeps JOIN task_snapshots ON sweep = id LEFT JOIN numberings USING (sweep) WHERE id = ?";
        let read = |row: &rusqlite::Row| {
            let record: SweepRecord = from_json(row.get("record")?)?;
            let snapshot = TaskSnapshot { states: row.get("tasks")?, failures: from_json(row.get("failures")?)? };
            let id_count = record.tasks + row.get::<_, u32>("dropped")? as usize;
            Ok((record, snapshot, id_count, row.get("last_attempt")?))
        };
        let stored = self.store.read(|db| {
            let db = db.unchecked_transaction()?;
            let found = db.prepare_cached(query)?.query_row([sweep.0], read).optional()?;
            let Some((record, snapshot, id_count, last_attempt)) = found else { return Ok(None) };
            let states = TaskStates::recover(&snapshot, id_count, ends_after(&db, sweep, last_attempt)?);
            Ok(Some((record, states, more(&db)?)))
        })?;
        let Some((record, states, more)) = stored else { return Ok(None) };
        let states = states.ok_or_else(|| self.tasks_do_not_add_up(&record))?;
        Ok(Some((record, states, more)))
    }

    fn tasks_do_not_add_up(&self, record: &SweepRecord) -> StoreError {
        self.store.damaged(format!("the tasks of the sweep {} do not add up", record.name))
    }

    pub fn checkpoints<T: DeserializeOwned>(&self) -> Result<BTreeMap<Digest, T>, StoreError> {
        let query = "SELECT task, saved FROM checkpoints";
        self.store
            .read(|db| db.prepare(query)?.query_map([], |row| Ok((row.get(0)?, from_json(row.get(1)?)?)))?.collect())
    }

    pub fn notes(&self, sweep: SweepId, after: i64) -> Result<Vec<Note>, StoreError> {
        let query = "SELECT id, at, text FROM notes WHERE sweep = ? AND id > ? ORDER BY id";
        let read = |row: &rusqlite::Row| row.try_into().map(|(id, at, text)| Note { id, at: Moment(at), text });
        self.store.read(|db| db.prepare_cached(query)?.query_map([sweep.0, after], read)?.collect())
    }
}

fn read_description<S: DeserializeOwned>(db: &Connection, sweep: SweepId) -> rusqlite::Result<Description<S>> {
    db.query_row("SELECT source, environment, snapshot FROM descriptions WHERE sweep = ?", [sweep.0], |row| {
        Ok(Description {
            source: from_json(row.get(0)?)?,
            environment: from_json(row.get(1)?)?,
            snapshot: from_json(row.get(2)?)?,
        })
    })
}

/// `None` if what is stored does not add up.
fn read_numbering(db: &Connection, sweep: SweepId) -> rusqlite::Result<Option<Numbering>> {
    let mut select = db.prepare_cached("SELECT runs, dropped FROM numberings WHERE sweep = ?")?;
    let read = |row: &rusqlite::Row| Ok((from_json::<Vec<_>>(row.get(0)?)?, row.get(1)?));
    let (runs, dropped) = select.query_row([sweep.0], read).optional()?.unwrap_or_default();
    Ok(Numbering::from_runs(&runs, dropped))
}
