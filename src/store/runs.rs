//! The run that settled each of many tasks, in one query.

use std::collections::BTreeMap;

use rusqlite::{Row, ToSql, params_from_iter};

use super::{Digest, Store, StoreError};
use crate::domain::{AttemptId, Moment, SweepId, TaskId};

/// What an attempt and a result have in common.
pub(crate) struct Run {
    pub(crate) host: String,
    pub(crate) began: Moment,
    pub(crate) elapsed: f64,
    pub(crate) cpu: Option<f64>,
    pub(crate) peak_memory: Option<u64>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) reason: Option<String>,
    /// The end of it.
    pub(crate) stdout: String,
    /// Its name in the `logs` folder, if all of its standard output was put there.
    pub(crate) log: Option<AttemptId>,
}

fn run(row: &Row) -> rusqlite::Result<Run> {
    let unsigned = |column| row.get::<_, Option<i64>>(column).map(|number| number.map(i64::cast_unsigned));
    Ok(Run {
        host: row.get(1)?,
        began: Moment(row.get(2)?),
        elapsed: row.get(3)?,
        cpu: row.get(4)?,
        peak_memory: unsigned(5)?,
        exit_code: row.get(6)?,
        reason: row.get(7)?,
        stdout: row.get(8)?,
        log: unsigned(9)?.map(AttemptId),
    })
}

impl Store {
    /// For each task, the attempt that succeeded, or else the last that counted.
    pub(crate) fn runs(&self, sweep: SweepId, tasks: &[TaskId]) -> Result<BTreeMap<TaskId, Run>, StoreError> {
        let query = format!(
            "SELECT task, host, began, exited - began, cpu, peak_memory, exit_code, reason, stdout, iif(has_log, attempt, NULL)
             FROM attempts INDEXED BY attempts_by_task WHERE sweep = {} AND task IN (?)
             ORDER BY outcome = 'done', outcome != 'beaten', id",
            sweep.0
        );
        let positions = Vec::from_iter(tasks.iter().map(|task| task.index() as u32));
        let rows = self.among(&query, &positions, |row| Ok((TaskId::new(row.get::<_, u32>(0)? as usize), run(row)?)));
        Ok(rows?.into_iter().collect())
    }

    /// The latest success of each task, in any sweep.
    pub(crate) fn earlier_runs(&self, tasks: &[Digest]) -> Result<BTreeMap<Digest, Run>, StoreError> {
        let query = "SELECT task, host, finished - elapsed, elapsed, cpu, peak_memory, 0, NULL, stdout, NULL
                     FROM results WHERE task IN (?)";
        Ok(self.among(query, tasks, |row| Ok((row.get(0)?, run(row)?)))?.into_iter().collect())
    }

    /// The sorted paths of each task's outputs, but for those that another task has written since.
    pub(crate) fn outputs_of(&self, tasks: &[Digest]) -> Result<BTreeMap<Digest, Vec<String>>, StoreError> {
        let query = "SELECT DISTINCT task, path FROM written WHERE task IN (?) ORDER BY task, path";
        let mut outputs = BTreeMap::<_, Vec<_>>::new();
        for (task, path) in self.among(query, tasks, |row| row.try_into())? {
            outputs.entry(task).or_default().push(path);
        }
        Ok(outputs)
    }

    /// The query's one `?` stands for all the keys.
    fn among<T>(
        &self,
        query: &str,
        keys: &[impl ToSql],
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let query = query.replace('?', &vec!["?"; keys.len()].join(","));
        self.read(|db| db.prepare(&query)?.query_map(params_from_iter(keys), read)?.collect())
    }
}
