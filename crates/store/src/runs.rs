//! The run that settled a task, with its times and what it printed: the task's last attempt, or else a stored result.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Moment, SweepId, TaskId};
use rusqlite::{Row, ToSql, params_from_iter};

use crate::results::{StdoutLog, read_log};
use crate::{Digest, Store, StoreError};

/// What an attempt and a result have in common.
pub struct RunRecord {
    pub host: String,
    pub began: Moment,
    pub elapsed: f64,
    pub cpu: Option<f64>,
    pub peak_memory: Option<u64>,
    pub exit_code: Option<i32>,
    pub message: Option<String>,
    /// The ends of the streams.
    pub stdout: String,
    pub stderr: String,
    pub attempt: Option<AttemptId>,
    /// Where all of the run's standard output is, if that was too long for the store.
    pub log: Option<StdoutLog>,
}

/// A result, whether or not it is current.
pub struct PastResult {
    pub id: i64,
    /// The result's place among results in the order of their ends, which carrying it over does not change.
    pub first_id: i64,
    pub run: RunRecord,
    /// The hash of the task's inputs.
    pub inputs: Digest,
    pub provenance: Option<Digest>,
    pub commit: Option<String>,
    /// The values in the result's files and its log, as JSON.
    pub values: Option<String>,
}

/// Which of a task's results is wanted.
#[derive(Clone, Copy)]
pub enum ResultVersion {
    /// The task's latest result among those with ids up to this one.
    AsOf(i64),
    /// The result that this attempt gave.
    From(AttemptId),
}

/// Reads the columns that both queries below have, by their names.
fn read_run(row: &Row) -> rusqlite::Result<RunRecord> {
    let unsigned = |column| row.get::<_, Option<i64>>(column).map(|number| number.map(i64::cast_unsigned));
    Ok(RunRecord {
        host: row.get("host")?,
        began: Moment(row.get("began")?),
        elapsed: row.get("elapsed")?,
        cpu: row.get("cpu")?,
        peak_memory: unsigned("peak_memory")?,
        exit_code: row.get("exit_code")?,
        message: row.get("message")?,
        stdout: row.get("stdout")?,
        stderr: row.get("stderr")?,
        attempt: unsigned("attempt")?.map(AttemptId),
        log: read_log(row)?,
    })
}

/// Reads runs from the tables of attempts and of results.
pub struct RunTables<'a> {
    pub(crate) store: &'a Store,
}

impl RunTables<'_> {
    /// For each task, the attempt that succeeded, or else the last that counted.
    pub fn list(&self, sweep: SweepId, tasks: &[TaskId]) -> Result<BTreeMap<TaskId, RunRecord>, StoreError> {
        let query = format!(
            "SELECT task, host, began, exited - began AS elapsed, cpu, peak_memory, exit_code, message, stdout, '' AS stderr,
                attempt, has_log, sweep
            FROM attempts INDEXED BY attempts_by_task WHERE sweep = {} AND task IN ({})
            ORDER BY end_reason = 'succeeded', chunk NOT NULL AND was_last_try, end_reason != 'superseded', id",
            sweep.0,
            vec!["?"; tasks.len()].join(",")
        );
        let ids = Vec::from_iter(tasks.iter().map(|task| task.index() as u32));
        let read = |row: &Row| Ok((TaskId::new(row.get::<_, u32>("task")? as usize), read_run(row)?));
        let rows: Vec<(TaskId, RunRecord)> =
            self.store.read(|db| db.prepare(&query)?.query_map(params_from_iter(ids), read)?.collect())?;
        Ok(rows.into_iter().collect())
    }

    /// That version of the task's result. An attempt of format 2 is not named in its result, which is then the task's
    /// only one from that format.
    pub fn past_result(&self, task: &Digest, version: ResultVersion) -> Result<Option<PastResult>, StoreError> {
        let (condition, value) = match version {
            ResultVersion::AsOf(id) => ("id <= ?", id),
            ResultVersion::From(attempt) => ("(attempt = ? OR id < 0)", attempt.0.cast_signed()),
        };
        let query = format!(
            "SELECT id, host, finished - elapsed AS began, elapsed, cpu, peak_memory, 0 AS exit_code, NULL AS message,
                stdout, stderr, attempt, has_log, sweep, provenance, git_commit, reading, inputs,
                coalesce(first_id, id) AS first_id
            FROM results WHERE task = ? AND {condition} ORDER BY id DESC LIMIT 1"
        );
        let read = |row: &Row| {
            Ok(PastResult {
                id: row.get("id")?,
                first_id: row.get("first_id")?,
                run: read_run(row)?,
                provenance: row.get("provenance")?,
                commit: row.get("git_commit")?,
                values: row.get("reading")?,
                inputs: row.get("inputs")?,
            })
        };
        let values: [&dyn ToSql; 2] = [task, &value];
        self.store.read(|db| db.prepare_cached(&query)?.query_map(values, read)?.next().transpose())
    }
}
