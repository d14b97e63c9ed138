//! Attempts: the assignments that hosts may hold, and the attempts that have ended.

use std::collections::{BTreeMap, HashSet};

use gleaner_model::{AttemptEnd, AttemptId, Bytes, Chunk, EndReason, Moment, Seconds, SweepId, TaskId};
use gleaner_protocol::Excerpt;
use rusqlite::types::Type;
use rusqlite::{Row, params};

use super::batch::{from_json, to_json};
use super::{Store, StoreError, WriteBatch};

/// An attempt that a host may hold.
#[derive(Clone, Debug)]
pub struct AssignmentRow {
    pub attempt: AttemptId,
    pub sweep: SweepId,
    pub task: TaskId,
    /// The part of its task that the attempt does, if that is a split.
    pub chunk: Option<Chunk>,
    pub host: String,
    pub slots: u32,
}

/// An attempt that has ended.
#[derive(Clone, Debug)]
pub struct AttemptRow {
    /// The attempt's position in the order of ending, once it is stored.
    pub id: i64,
    pub assignment: AssignmentRow,
    pub end: AttemptEnd,
    /// Another attempt of the task was running when this one began.
    pub is_copy: bool,
    /// When the attempt got its slot, began, exited, and had been collected.
    pub wanted: Moment,
    pub began: Moment,
    pub exited: Moment,
    pub closed: Moment,
    /// For how long the attempt was paused or waited for a CPU. It is `None` if that is unknown or zero.
    pub yielded: Option<Seconds>,
    pub cpu: Option<Seconds>,
    pub peak_memory: Option<Bytes>,
    pub exit_code: Option<i32>,
    /// What users are told of an attempt that gave no result.
    pub message: Option<String>,
    /// The attempt's folder on its host, if that was kept.
    pub kept: Option<String>,
    /// The files in that folder that the task wrote without declaring them.
    pub undeclared: Vec<String>,
    pub stdout: Excerpt,
    pub stderr: Excerpt,
    /// All of the attempt's standard output is in the `logs` folder.
    pub has_log: bool,
}

/// How an attempt ended, and what it took.
pub struct AttemptOutcome {
    pub task: TaskId,
    pub end: AttemptEnd,
    /// The attempt's time less what it yielded, and its CPU time.
    pub idle: Seconds,
    pub cpu: Option<Seconds>,
}

/// Which of a sweep's attempts are wanted.
#[derive(Clone, Copy)]
pub enum AttemptFilter {
    /// Up to so many of the attempts that ended after this one.
    After(i64, u32),
    /// The same, but only those that failed or printed something. What a task printed is left out once a later attempt
    /// has replaced its result.
    Notable(i64, u32),
    Of(TaskId),
    /// The attempts that used their task's last try, or left files behind.
    Troubled,
}

fn assignment(row: &Row) -> rusqlite::Result<AssignmentRow> {
    Ok(AssignmentRow {
        attempt: AttemptId(row.get::<_, i64>("attempt")?.cast_unsigned()),
        sweep: SweepId(row.get("sweep")?),
        task: TaskId::new(row.get::<_, u32>("task")? as usize),
        chunk: row.get::<_, Option<String>>("chunk")?.map(from_json).transpose()?,
        host: row.get("host")?,
        slots: row.get("slots")?,
    })
}

/// How the sweep's attempts after that position ended, in order.
pub(super) fn ends_after(
    db: &rusqlite::Connection,
    sweep: SweepId,
    after: i64,
) -> rusqlite::Result<Vec<(TaskId, AttemptEnd)>> {
    let query =
        "SELECT task, end_reason, was_last_try FROM attempts WHERE sweep = ? AND id > ? AND task NOT NULL ORDER BY id";
    let read = |row: &Row| Ok((TaskId::new(row.get::<_, u32>(0)? as usize), end_at(row, 1)?));
    db.prepare(query)?.query_map([sweep.0, after], read)?.collect()
}

/// Reads the columns `end_reason` and `was_last_try`, the first of which is at that position.
pub(super) fn end_at(row: &Row, column: usize) -> rusqlite::Result<AttemptEnd> {
    let reason = row.get_ref(column)?.as_str()?.parse();
    Ok(AttemptEnd {
        reason: reason
            .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(error)))?,
        was_last_try: row.get(column + 1)?,
    })
}

fn attempt(row: &Row) -> rusqlite::Result<AttemptRow> {
    let moment = |name| row.get(name).map(Moment);
    let seconds = |name| row.get::<_, Option<f64>>(name).map(|time| time.map(Seconds));
    let excerpt = |text: &str, length: &str| -> rusqlite::Result<Excerpt> {
        let text: String = row.get(text)?;
        let length = row.get::<_, i64>(length)?.cast_unsigned();
        Ok(Excerpt { is_partial: text.len() as u64 != length, text, length })
    };
    Ok(AttemptRow {
        id: row.get("id")?,
        assignment: assignment(row)?,
        end: end_at(row, 0)?,
        is_copy: row.get("is_copy")?,
        wanted: moment("wanted")?,
        began: moment("began")?,
        exited: moment("exited")?,
        closed: moment("closed")?,
        yielded: seconds("yielded")?,
        cpu: seconds("cpu")?,
        peak_memory: row.get::<_, Option<i64>>("peak_memory")?.map(|memory| Bytes(memory.cast_unsigned())),
        exit_code: row.get("exit_code")?,
        message: row.get("message")?,
        kept: row.get("kept")?,
        undeclared: row.get::<_, Option<String>>("undeclared")?.map(from_json).transpose()?.unwrap_or_default(),
        stdout: excerpt("stdout", "stdout_length")?,
        stderr: excerpt("stderr", "stderr_length")?,
        has_log: row.get("has_log")?,
    })
}

fn notable_condition() -> String {
    let failures = Vec::from_iter(EndReason::failures().map(|reason| format!("'{reason}'"))).join(", ");
    format!(
        "id > ?2 AND (end_reason IN ({failures}) OR stdout_length + stderr_length > 0 AND NOT EXISTS (
            SELECT 1 FROM attempts AS later INDEXED BY attempts_by_task
            WHERE later.sweep = ?1 AND later.task = attempts.task AND later.id > attempts.id AND later.end_reason = 'succeeded'
        ))"
    )
}

/// Adds changes of assignments and attempts to a batch.
pub struct AttemptWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl AttemptWrites<'_> {
    pub fn issue(&mut self, AssignmentRow { attempt, sweep, task, chunk, host, slots }: AssignmentRow) {
        self.batch.add(move |db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO assignments VALUES (?, ?, ?, ?, ?, ?)")?;
            insert.execute(params![
                attempt.0.cast_signed(),
                sweep.0,
                task.index() as u32,
                host,
                slots,
                chunk.as_ref().map(to_json)
            ])
        });
    }

    pub fn close(&mut self, attempt: AttemptId) {
        self.batch.add(move |db| {
            db.prepare_cached("DELETE FROM assignments WHERE attempt = ?")?.execute([attempt.0.cast_signed()])
        });
    }

    pub fn record(&mut self, row: AttemptRow) {
        let query = "INSERT INTO attempts (
                sweep, task, attempt, host, slots, end_reason, was_last_try, is_copy, wanted, began, exited, closed, yielded,
                cpu, peak_memory, exit_code, message, kept, undeclared, stdout, stderr, stdout_length, stderr_length, has_log,
                chunk
            ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.batch.add(move |db| {
            db.prepare_cached(query)?.execute(params![
                row.assignment.sweep.0,
                row.assignment.task.index() as u32,
                row.assignment.attempt.0.cast_signed(),
                row.assignment.host,
                row.assignment.slots,
                row.end.reason.to_string(),
                row.end.was_last_try,
                row.is_copy,
                row.wanted.0,
                row.began.0,
                row.exited.0,
                row.closed.0,
                row.yielded.map(|time| time.0),
                row.cpu.map(|time| time.0),
                row.peak_memory.map(|memory| memory.0.cast_signed()),
                row.exit_code,
                row.message,
                row.kept,
                (!row.undeclared.is_empty()).then(|| to_json(&row.undeclared)),
                row.stdout.text,
                row.stderr.text,
                row.stdout.length.cast_signed(),
                row.stderr.length.cast_signed(),
                row.has_log,
                row.assignment.chunk.as_ref().map(to_json),
            ])
        });
    }
}

/// Reads assignments and attempts. They may be of tasks that their sweep has dropped since, so ask whether it has a
/// row's task before looking that up.
pub struct AttemptTables<'a> {
    pub(crate) store: &'a Store,
}

impl AttemptTables<'_> {
    /// The sweep's assignments that were never closed.
    pub fn open(&self, sweep: SweepId) -> Result<Vec<AssignmentRow>, StoreError> {
        let query = "SELECT * FROM assignments WHERE sweep = ? AND task NOT NULL";
        self.store.read(|db| db.prepare(query)?.query_map([sweep.0], assignment)?.collect())
    }

    /// The highest id that any stored attempt has.
    pub fn last_id(&self) -> Result<u64, StoreError> {
        let query = "SELECT max(
            (SELECT coalesce(max(attempt), 0) FROM assignments), (SELECT coalesce(max(attempt), 0) FROM attempts))";
        self.store.read(|db| db.query_row(query, [], |row| row.get(0)).map(i64::cast_unsigned))
    }

    /// The attempts in the order in which they ended.
    pub fn list(&self, sweep: SweepId, filter: AttemptFilter) -> Result<Vec<AttemptRow>, StoreError> {
        let (condition, value, most) = match filter {
            AttemptFilter::After(id, most) => ("id > ?2".into(), id, most),
            AttemptFilter::Notable(id, most) => (notable_condition(), id, most),
            AttemptFilter::Of(task) => ("task = ?2".into(), task.index() as i64, u32::MAX),
            AttemptFilter::Troubled => ("id > ?2 AND (was_last_try OR undeclared NOT NULL)".into(), 0, u32::MAX),
        };
        let query = format!(
            "SELECT end_reason, was_last_try, * FROM attempts
             WHERE sweep = ?1 AND task NOT NULL AND {condition} ORDER BY id LIMIT ?3"
        );
        self.store.read(|db| db.prepare_cached(&query)?.query_map(params![sweep.0, value, most], attempt)?.collect())
    }

    /// The outcomes of the sweep's `most` latest attempts, latest first.
    pub fn latest_outcomes(&self, sweep: SweepId, most: u32) -> Result<Vec<AttemptOutcome>, StoreError> {
        let query = "SELECT task, end_reason, was_last_try, max(0, exited - began - coalesce(yielded, 0)), cpu
            FROM attempts WHERE sweep = ? AND task NOT NULL ORDER BY id DESC LIMIT ?";
        let read = |row: &Row| {
            Ok(AttemptOutcome {
                task: TaskId::new(row.get::<_, u32>(0)? as usize),
                end: end_at(row, 1)?,
                idle: Seconds(row.get(3)?),
                cpu: row.get::<_, Option<f64>>(4)?.map(Seconds),
            })
        };
        self.store.read(|db| db.prepare_cached(query)?.query_map(params![sweep.0, most], read)?.collect())
    }

    /// The position of the latest attempt of any sweep in the order of ending.
    pub fn so_far(&self) -> Result<i64, StoreError> {
        let query = "SELECT coalesce(max(id), 0) FROM attempts";
        self.store.read(|db| db.prepare_cached(query)?.query_row([], |row| row.get(0)))
    }

    pub fn has_ended(&self, sweep: SweepId, task: TaskId, attempt: AttemptId) -> Result<bool, StoreError> {
        let query = "SELECT 1 FROM attempts INDEXED BY attempts_by_task WHERE sweep = ? AND task = ? AND attempt = ?";
        self.store.read(|db| db.prepare_cached(query)?.exists([sweep.0, task.index() as i64, attempt.0.cast_signed()]))
    }

    /// For each host that has finished chunks in the sweep, how many records or numbers those had.
    pub fn records_done(&self, sweep: SweepId) -> Result<BTreeMap<String, u64>, StoreError> {
        self.store.read(|db| {
            let mut select = db.prepare_cached(
                "SELECT host, total((chunk ->> '$.end.record') - (chunk ->> '$.start.record')) FROM attempts
                 WHERE sweep = ? AND chunk NOT NULL AND end_reason IN ('succeeded', 'chunkdone') GROUP BY host",
            )?;
            select.query_map([sweep.0], |row| Ok((row.get(0)?, row.get::<_, f64>(1)? as u64)))?.collect()
        })
    }

    /// For each host that has had an attempt of the sweep, the tasks whose latest success was there. Some of them may
    /// have been dropped or reopened since.
    pub fn successes(&self, sweep: SweepId) -> Result<BTreeMap<String, Vec<TaskId>>, StoreError> {
        self.store.read(|db| {
            // To group the attempts, SQLite would sort them all first.
            let mut select = db.prepare_cached(
                "SELECT host, iif(end_reason = 'succeeded', task, NULL) FROM attempts WHERE sweep = ? ORDER BY id DESC",
            )?;
            let mut rows = select.query([sweep.0])?;
            let mut successes = BTreeMap::<String, Vec<_>>::new();
            let mut seen = HashSet::new();
            while let Some(row) = rows.next()? {
                let host = row.get_ref(0)?.as_str()?;
                let latest = row.get::<_, Option<u32>>(1)?.filter(|&task| seen.insert(task));
                let latest = latest.map(|task| TaskId::new(task as usize));
                if let Some(tasks) = successes.get_mut(host) {
                    tasks.extend(latest);
                } else {
                    successes.insert(host.to_owned(), Vec::from_iter(latest));
                }
            }
            Ok(successes)
        })
    }

    /// How many of the sweep's attempts began beside another.
    pub fn copies(&self, sweep: SweepId) -> Result<usize, StoreError> {
        let query = "SELECT count(*) FROM attempts WHERE sweep = ? AND is_copy";
        self.store.read(|db| db.query_row(query, [sweep.0], |row| Ok(row.get::<_, u32>(0)? as usize)))
    }
}
