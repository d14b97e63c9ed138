//! What settled each of many tasks, in one query: the last attempt, or a result.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Moment, SweepId, TaskId};
use rusqlite::{Row, ToSql, params_from_iter};

use super::results::{Log, log};
use super::{Digest, Store, StoreError};

/// What an attempt and a result have in common.
pub struct RunRecord {
    pub host: String,
    pub began: Moment,
    pub elapsed: f64,
    pub cpu: Option<f64>,
    pub peak_memory: Option<u64>,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    /// The ends of the streams.
    pub stdout: String,
    pub stderr: String,
    pub attempt: Option<AttemptId>,
    /// Where all of its standard output is, if that was too long for the store.
    pub log: Option<Log>,
}

/// A result, whether or not it is current.
pub struct PastResult {
    pub id: i64,
    /// Its place among results in the order of their ends, which carrying it over does not change.
    pub first_id: i64,
    pub run: RunRecord,
    /// The hash of its inputs.
    pub inputs: Digest,
    pub provenance: Option<Digest>,
    pub commit: Option<String>,
    /// As JSON, the values in its files and its log.
    pub reading: Option<String>,
}

/// Which of a task's results is wanted.
#[derive(Clone, Copy)]
pub enum ResultVersion {
    /// The one that it had when this many were stored.
    AsOf(i64),
    /// The one that this attempt gave.
    From(AttemptId),
}

fn run(row: &Row) -> rusqlite::Result<RunRecord> {
    let unsigned = |column| row.get::<_, Option<i64>>(column).map(|number| number.map(i64::cast_unsigned));
    Ok(RunRecord {
        host: row.get(1)?,
        began: Moment(row.get(2)?),
        elapsed: row.get(3)?,
        cpu: row.get(4)?,
        peak_memory: unsigned(5)?,
        exit_code: row.get(6)?,
        reason: row.get(7)?,
        stdout: row.get(8)?,
        stderr: row.get(9)?,
        attempt: unsigned(10)?.map(AttemptId),
        log: if row.get(11)? { log(row)? } else { None },
    })
}

/// The tables of what attempts and results ran and printed.
pub struct RunTables<'a> {
    pub(crate) store: &'a Store,
}

impl RunTables<'_> {
    /// For each task, the attempt that succeeded, or else the last that counted.
    pub fn list(&self, sweep: SweepId, tasks: &[TaskId]) -> Result<BTreeMap<TaskId, RunRecord>, StoreError> {
        let query = format!(
            "SELECT task, host, began, exited - began, cpu, peak_memory, exit_code, reason, stdout, '', attempt, has_log, sweep
            FROM attempts INDEXED BY attempts_by_task WHERE sweep = {} AND task IN ({})
            ORDER BY outcome = 'done', outcome != 'beaten', id",
            sweep.0,
            vec!["?"; tasks.len()].join(",")
        );
        let positions = Vec::from_iter(tasks.iter().map(|task| task.index() as u32));
        let read = |row: &Row| Ok((TaskId::new(row.get::<_, u32>(0)? as usize), run(row)?));
        let rows: Vec<(TaskId, RunRecord)> =
            self.store.read(|db| db.prepare(&query)?.query_map(params_from_iter(positions), read)?.collect())?;
        Ok(rows.into_iter().collect())
    }

    /// An attempt of format 2 is not named in its result, which is then the task's only one from that format.
    pub fn past_result(&self, task: &Digest, version: ResultVersion) -> Result<Option<PastResult>, StoreError> {
        let (condition, value) = match version {
            ResultVersion::AsOf(id) => ("id <= ?", id),
            ResultVersion::From(attempt) => ("(attempt = ? OR id < 0)", attempt.0.cast_signed()),
        };
        let query = format!(
            "SELECT id, host, finished - elapsed, elapsed, cpu, peak_memory, 0, NULL, stdout, stderr, attempt, has_log,
                sweep, provenance, git_commit, reading, inputs, coalesce(first_id, id)
            FROM results WHERE task = ? AND {condition} ORDER BY id DESC LIMIT 1"
        );
        let read = |row: &Row| {
            let (provenance, commit, reading) = (row.get(13)?, row.get(14)?, row.get(15)?);
            let (id, first_id) = (row.get(0)?, row.get(17)?);
            Ok(PastResult { id, first_id, run: run(row)?, provenance, commit, reading, inputs: row.get(16)? })
        };
        let values: [&dyn ToSql; 2] = [task, &value];
        self.store.read(|db| db.prepare_cached(&query)?.query_map(values, read)?.next().transpose())
    }
}
