//! Attempts: those that hosts may hold, and those that have ended.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Bytes, Moment, Seconds, SweepId, TaskId};
use gleaner_protocol::Excerpt;
use gleaner_scheduler::dispatch::Outcome;
use rusqlite::{Row, params};

use super::batch::{from_json, to_json};
use super::{Store, StoreError, WriteBatch};

/// These are a stored format.
const OUTCOMES: [(Outcome, &str); 7] = [
    (Outcome::Done, "done"),
    (Outcome::Failed, "failed"),
    (Outcome::Retried, "retried"),
    (Outcome::Beaten, "beaten"),
    (Outcome::Cancelled, "cancelled"),
    (Outcome::Evicted, "evicted"),
    (Outcome::Lost, "lost"),
];

/// What a task printed is left out once a later attempt has replaced its result.
const NOTABLE: &str =
    "id > ?2 AND (outcome IN ('failed', 'retried') OR stdout_length + stderr_length > 0 AND NOT EXISTS (
    SELECT 1 FROM attempts AS later INDEXED BY attempts_by_task
    WHERE later.sweep = ?1 AND later.task = attempts.task AND later.id > attempts.id AND later.outcome = 'done'
))";

#[derive(Clone, Debug)]
pub struct AssignmentRow {
    pub attempt: AttemptId,
    pub sweep: SweepId,
    pub task: TaskId,
    pub host: String,
    pub slots: u32,
}

#[derive(Clone, Debug)]
pub struct AttemptRow {
    /// Its place in the order of ending, once it is stored.
    pub id: i64,
    pub assignment: AssignmentRow,
    pub outcome: Outcome,
    pub is_copy: bool,
    pub wanted: Moment,
    pub began: Moment,
    pub exited: Moment,
    pub closed: Moment,
    pub yielded: Option<Seconds>,
    pub cpu: Option<Seconds>,
    pub peak_memory: Option<Bytes>,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    pub kept: Option<String>,
    pub undeclared: Vec<String>,
    pub stdout: Excerpt,
    pub stderr: Excerpt,
    pub has_log: bool,
}

/// Which of a sweep's attempts are wanted.
#[derive(Clone, Copy)]
pub enum AttemptFilter {
    /// Up to so many of those that ended after this one.
    After(i64, u32),
    /// The same, but only those that failed or printed something.
    Notable(i64, u32),
    Of(TaskId),
    /// Those that failed for good, or left files behind.
    Troubled,
}

fn ticket(row: &Row) -> rusqlite::Result<AssignmentRow> {
    Ok(AssignmentRow {
        attempt: AttemptId(row.get::<_, i64>("attempt")?.cast_unsigned()),
        sweep: SweepId(row.get("sweep")?),
        task: TaskId::new(row.get::<_, u32>("task")? as usize),
        host: row.get("host")?,
        slots: row.get("slots")?,
    })
}

fn outcome(row: &Row) -> rusqlite::Result<Outcome> {
    Ok(outcome_named(row.get_ref("outcome")?.as_str()?))
}

pub(super) fn outcome_named(name: &str) -> Outcome {
    OUTCOMES.iter().find(|(_, known)| *known == name).map_or(Outcome::Lost, |&(outcome, _)| outcome)
}

fn attempt(row: &Row) -> rusqlite::Result<AttemptRow> {
    let (moment, seconds) =
        (|name| row.get(name).map(Moment), |name| row.get::<_, Option<f64>>(name).map(|time| time.map(Seconds)));
    let excerpt = |text: &str, length: &str| -> rusqlite::Result<Excerpt> {
        let (text, length) = (row.get::<_, String>(text)?, row.get::<_, i64>(length)?.cast_unsigned());
        Ok(Excerpt { is_partial: text.len() as u64 != length, text, length })
    };
    Ok(AttemptRow {
        id: row.get("id")?,
        assignment: ticket(row)?,
        outcome: outcome(row)?,
        is_copy: row.get("is_copy")?,
        wanted: moment("wanted")?,
        began: moment("began")?,
        exited: moment("exited")?,
        closed: moment("closed")?,
        yielded: seconds("yielded")?,
        cpu: seconds("cpu")?,
        peak_memory: row.get::<_, Option<i64>>("peak_memory")?.map(|memory| Bytes(memory.cast_unsigned())),
        exit_code: row.get("exit_code")?,
        reason: row.get("reason")?,
        kept: row.get("kept")?,
        undeclared: row.get::<_, Option<String>>("undeclared")?.map(from_json).transpose()?.unwrap_or_default(),
        stdout: excerpt("stdout", "stdout_length")?,
        stderr: excerpt("stderr", "stderr_length")?,
        has_log: row.get("has_log")?,
    })
}

/// Adds changes of attempts, from their assignment to their end to a batch.
pub struct AttemptWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl AttemptWrites<'_> {
    pub fn issue(&mut self, ticket: AssignmentRow) {
        let AssignmentRow { attempt, sweep, task, host, slots } = ticket;
        self.batch.add(move |db| {
            db.prepare_cached("INSERT OR REPLACE INTO tickets VALUES (?, ?, ?, ?, ?)")?.execute(params![
                attempt.0.cast_signed(),
                sweep.0,
                task.index() as u32,
                host,
                slots
            ])
        });
    }

    pub fn close(&mut self, attempt: AttemptId) {
        self.batch.add(move |db| {
            db.prepare_cached("DELETE FROM tickets WHERE attempt = ?")?.execute([attempt.0.cast_signed()])
        });
    }

    pub fn record(&mut self, row: AttemptRow) {
        let query =
            "INSERT INTO attempts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.batch.add(move |db| {
            db.prepare_cached(query)?.execute(params![
                row.assignment.sweep.0,
                row.assignment.task.index() as u32,
                row.assignment.attempt.0.cast_signed(),
                row.assignment.host,
                row.assignment.slots,
                OUTCOMES.iter().find(|(outcome, _)| *outcome == row.outcome).map(|(_, name)| name),
                row.is_copy,
                row.wanted.0,
                row.began.0,
                row.exited.0,
                row.closed.0,
                row.yielded.map(|time| time.0),
                row.cpu.map(|time| time.0),
                row.peak_memory.map(|memory| memory.0.cast_signed()),
                row.exit_code,
                row.reason,
                row.kept,
                (!row.undeclared.is_empty()).then(|| to_json(&row.undeclared)),
                row.stdout.text,
                row.stderr.text,
                row.stdout.length.cast_signed(),
                row.stderr.length.cast_signed(),
                row.has_log,
            ])
        });
    }
}

/// The tables of attempts, from their assignment to their end.
pub struct AttemptTables<'a> {
    pub(crate) store: &'a Store,
}

impl AttemptTables<'_> {
    pub fn open(&self, sweep: SweepId) -> Result<Vec<AssignmentRow>, StoreError> {
        self.store.read(|db| {
            db.prepare("SELECT * FROM tickets WHERE sweep = ? AND task NOT NULL")?
                .query_map([sweep.0], ticket)?
                .collect()
        })
    }

    /// The highest number that any stored attempt has.
    pub fn last_id(&self) -> Result<u64, StoreError> {
        let query = "SELECT max((SELECT coalesce(max(attempt), 0) FROM tickets), (SELECT coalesce(max(attempt), 0) FROM attempts))";
        self.store.read(|db| db.query_row(query, [], |row| row.get(0)).map(i64::cast_unsigned))
    }

    /// In the order in which they ended.
    pub fn list(&self, sweep: SweepId, which: AttemptFilter) -> Result<Vec<AttemptRow>, StoreError> {
        let (condition, value, most) = match which {
            AttemptFilter::After(id, most) => ("id > ?2", id, most),
            AttemptFilter::Notable(id, most) => (NOTABLE, id, most),
            AttemptFilter::Of(task) => ("task = ?2", task.index() as i64, u32::MAX),
            AttemptFilter::Troubled => ("id > ?2 AND (outcome = 'failed' OR undeclared NOT NULL)", 0, u32::MAX),
        };
        let query =
            format!("SELECT * FROM attempts WHERE sweep = ?1 AND task NOT NULL AND {condition} ORDER BY id LIMIT ?3");
        self.store.read(|db| db.prepare_cached(&query)?.query_map(params![sweep.0, value, most], attempt)?.collect())
    }

    /// The place of the latest attempt of any sweep in the order of ending.
    pub fn so_far(&self) -> Result<i64, StoreError> {
        self.store
            .read(|db| db.prepare_cached("SELECT coalesce(max(id), 0) FROM attempts")?.query_row([], |row| row.get(0)))
    }

    /// How the attempts after that one ended, in order.
    pub fn outcomes(&self, sweep: SweepId, after: i64) -> Result<Vec<(TaskId, Outcome)>, StoreError> {
        let query = "SELECT task, outcome FROM attempts WHERE sweep = ? AND id > ? AND task NOT NULL ORDER BY id";
        let read = |row: &Row| Ok((TaskId::new(row.get::<_, u32>(0)? as usize), outcome(row)?));
        self.store.read(|db| db.prepare(query)?.query_map([sweep.0, after], read)?.collect())
    }

    /// For each host that has had an attempt, the tasks that it has done.
    pub fn tallies(&self, sweep: SweepId) -> Result<BTreeMap<String, usize>, StoreError> {
        self.store.read(|db| {
            // To group them, SQLite would sort them all first.
            let mut select = db.prepare_cached("SELECT host, outcome = 'done' FROM attempts WHERE sweep = ?")?;
            let (mut rows, mut tallies) = (select.query([sweep.0])?, BTreeMap::new());
            while let Some(row) = rows.next()? {
                let (host, done) = (row.get_ref(0)?.as_str()?, usize::from(row.get::<_, bool>(1)?));
                match tallies.get_mut(host) {
                    Some(tally) => *tally += done,
                    None => drop(tallies.insert(host.to_owned(), done)),
                }
            }
            Ok(tallies)
        })
    }

    /// How many attempts began beside another.
    pub fn copies(&self, sweep: SweepId) -> Result<usize, StoreError> {
        let query = "SELECT count(*) FROM attempts WHERE sweep = ? AND is_copy";
        self.store.read(|db| db.query_row(query, [sweep.0], |row| Ok(row.get::<_, u32>(0)? as usize)))
    }
}
