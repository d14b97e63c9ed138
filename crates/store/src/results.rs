//! Tasks' results, with their provenance. A result never changes, except that it stops being current.
//!
//! A task is named by its identity, which is the same in every sweep. It counts as done while it has a current result.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, ChangeDuringRun, Moment, Provenance, Subject, SweepId};
use gleaner_protocol::AttemptReport;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::{from_json, to_json};
use crate::{Store, StoreError, WriteBatch};

/// A BLAKE3 hash: a task's identity, or the hash of a provenance or of contents.
pub type Digest = [u8; 32];

/// The id that the next result gets. Results of format 2 have negative ids.
const NEXT_ID: &str = "(SELECT 1 + max(0, coalesce(max(id), 0)) FROM results)";
/// The columns that a result keeps when it is carried over to another task.
const CARRIED_COLUMNS: &str = "sweep, attempt, inputs, provenance, kept_for, git_commit, host, finished, elapsed, cpu, \
    peak_memory, stdout, stderr, has_log, reading, only_product, step, contributions";

/// A result that is about to be stored.
pub struct NewResult {
    pub task: Digest,
    /// The task's identity without the columns that it does not use, if it has any.
    pub bare_task: Option<Digest>,
    pub name: String,
    pub sweep: SweepId,
    pub attempt: AttemptId,
    pub inputs: Digest,
    /// `None` if the attempt was ordered before stores kept one.
    pub provenance: Option<Provenance>,
    pub commit: Option<String>,
    pub host: String,
    pub at: Moment,
    pub report: std::sync::Arc<AttemptReport>,
    /// The values in the result's files and its log, as JSON.
    pub values: Option<String>,
    /// The attempt's folder on its host, if that holds the only files that it made.
    pub only_product: Option<String>,
    /// The command of a task that ran in a project, as JSON.
    pub step: Option<String>,
}

/// What decides whether a task's current result is still valid.
#[derive(Clone)]
pub struct CurrentResult {
    pub id: i64,
    pub sweep: Option<SweepId>,
    pub inputs: Digest,
    pub provenance: Option<Digest>,
    /// The hash of another provenance, for which the user has chosen to keep the result.
    pub kept_for: Option<Digest>,
    pub host: String,
    /// Where all of the result's standard output is, if that was too long for the store.
    pub log: Option<StdoutLog>,
}

/// The file in the `logs` folder that has all of a run's standard output.
#[derive(Clone, Copy)]
pub enum StdoutLog {
    Of(SweepId, AttemptId),
    /// Format 2 did not always record which attempt's log it was.
    Lost,
}

pub(crate) fn read_log(row: &Row) -> rusqlite::Result<Option<StdoutLog>> {
    Ok(match (row.get("has_log")?, row.get("sweep")?, row.get::<_, Option<i64>>("attempt")?) {
        (false, ..) => None,
        (true, Some(sweep), Some(attempt)) => Some(StdoutLog::Of(SweepId(sweep), AttemptId(attempt.cast_unsigned()))),
        (true, ..) => Some(StdoutLog::Lost),
    })
}

fn add_provenance(db: &Connection, provenance: &Provenance) -> rusqlite::Result<Digest> {
    let parts = to_json(provenance);
    let hash: Digest = blake3::hash(parts.as_bytes()).into();
    db.prepare_cached("INSERT OR IGNORE INTO provenances VALUES (?, ?)")?.execute(params![hash, parts])?;
    Ok(hash)
}

fn add_side_file(db: &Connection, subject: &Subject) -> rusqlite::Result<usize> {
    db.prepare_cached("INSERT OR IGNORE INTO side_files VALUES (?)")?.execute([to_json(subject)])
}

/// Makes the task count as not done.
pub(crate) fn withdraw(db: &Connection, task: &Digest) -> rusqlite::Result<usize> {
    db.prepare_cached("UPDATE results SET is_current = 0 WHERE task = ? AND is_current")?.execute([task])
}

/// Makes a copy of the current result of `from` the current result of `to`.
pub(crate) fn copy(db: &Connection, from: &Digest, to: &CarryOverTarget) -> rusqlite::Result<usize> {
    withdraw(db, &to.task)?;
    let query = format!(
        "INSERT INTO results (id, task, is_current, name, bare_task, first_id, {CARRIED_COLUMNS})
        SELECT {NEXT_ID}, ?, 1, ?, ?, coalesce(first_id, id), {CARRIED_COLUMNS} FROM results WHERE task = ? AND is_current"
    );
    db.prepare_cached(&query)?.execute(params![to.task, to.name, to.bare_task, from])
}

/// The task that a result is carried over to.
pub struct CarryOverTarget {
    pub task: Digest,
    pub bare_task: Option<Digest>,
    pub name: String,
}

/// Reads results and their provenance, and makes the changes that have to be stored at once.
pub struct ResultTables<'a> {
    pub(crate) store: &'a Store,
}

impl ResultTables<'_> {
    /// The result by which the task counts as done, if it does.
    pub fn current(&self, task: &Digest) -> Result<Option<CurrentResult>, StoreError> {
        let query = "SELECT id, sweep, inputs, provenance, kept_for, host, has_log, attempt
            FROM results WHERE task = ? AND is_current";
        let read = |row: &Row| {
            Ok(CurrentResult {
                id: row.get(0)?,
                sweep: row.get::<_, Option<i64>>(1)?.map(SweepId),
                inputs: row.get(2)?,
                provenance: row.get(3)?,
                kept_for: row.get(4)?,
                host: row.get(5)?,
                log: if row.get(6)? { read_log(row)? } else { None },
            })
        };
        self.store.on_writer(|db| db.prepare_cached(query)?.query_row([task], read).optional())
    }

    /// Whether it has one, for a question from a user, which must not wait for a write that is under way.
    pub fn is_committed_as_done(&self, task: &Digest) -> Result<bool, StoreError> {
        self.store.read(|db| db.prepare_cached("SELECT 1 FROM results WHERE task = ? AND is_current")?.exists([task]))
    }

    /// The id of the task's latest result, whether or not that is current.
    pub fn latest(&self, task: &Digest) -> Result<Option<i64>, StoreError> {
        let query = "SELECT max(id) FROM results WHERE task = ?";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_row([task], |row| row.get(0)))
    }

    /// What the task was called when it last succeeded.
    pub fn name_of(&self, task: &Digest) -> Result<Option<String>, StoreError> {
        let query = "SELECT name FROM results WHERE task = ? ORDER BY id DESC LIMIT 1";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_row([task], |row| row.get(0)).optional())
    }

    /// The task's command when it last succeeded, if that was in a project.
    pub fn step_of<T: DeserializeOwned>(&self, task: &Digest) -> Result<Option<T>, StoreError> {
        let query = "SELECT step FROM results WHERE task = ? AND step NOT NULL ORDER BY id DESC LIMIT 1";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_row([task], |row| from_json(row.get(0)?)).optional())
    }

    /// The tasks that count as done, but are what is left of a command or a project that has been corrected. Either other
    /// tasks have replaced all the files of another result of their sweep and program, or another task of their program
    /// had run with the project as they did, and has run again since that changed.
    pub fn outlived_in_projects(&self) -> Result<BTreeSet<Digest>, StoreError> {
        let project = |result: &str| {
            format!(
                "(SELECT value ->> 'state' FROM provenances, json_each(parts)
                  WHERE hash = coalesce({result}.kept_for, {result}.provenance) AND value ->> 'subject' = 'project')"
            )
        };
        let [old, new, own] = ["old", "new", "own"].map(project);
        let query = &format!(
            "WITH corrected (program, project) AS MATERIALIZED (
                SELECT DISTINCT old.step ->> 'program', {old} FROM results AS old JOIN results AS new USING (task)
                WHERE old.step NOT NULL AND NOT old.is_current AND new.is_current AND {old} != {new})
            SELECT task FROM results AS own WHERE is_current AND step ->> 'program' IN (SELECT program FROM corrected)
                AND (step ->> 'program', {own}) IN corrected
            UNION SELECT task FROM results WHERE is_current AND step NOT NULL AND (sweep, step ->> 'program') IN (
                SELECT sweep, step ->> 'program' FROM results AS old WHERE step NOT NULL AND NOT is_current AND NOT is_given_up
                AND NOT EXISTS (SELECT 1 FROM results WHERE task = old.task AND id > old.id)
                AND NOT EXISTS (SELECT 1 FROM written WHERE task = old.task AND content NOT NULL))"
        );
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([], |row| row.get(0))?.collect())
    }

    /// Whether the task's latest result has been given up, and has no successor yet.
    pub fn is_given_up(&self, task: &Digest) -> Result<bool, StoreError> {
        let query = "SELECT is_given_up FROM results WHERE task = ? ORDER BY id DESC LIMIT 1";
        let latest =
            self.store.on_writer(|db| db.prepare_cached(query)?.query_row([task], |row| row.get(0)).optional());
        Ok(latest?.unwrap_or(false))
    }

    /// Gives `to` the latest result of `from`, for what it says of the files that it left: it is not current.
    pub fn copy_name(&self, from: &Digest, to: &Digest) -> Result<(), StoreError> {
        let query = format!(
            "INSERT INTO results (id, task, is_current, name, inputs, host, finished, elapsed, stdout, stderr, has_log,
                step, is_given_up)
            SELECT {NEXT_ID}, ?, 0, name, inputs, host, finished, elapsed, '', '', 0, step, is_given_up
            FROM results WHERE task = ? ORDER BY id DESC LIMIT 1"
        );
        self.store.write(|db| db.prepare_cached(&query)?.execute([to, from]).map(drop))
    }

    /// Whether any result is of a task with columns that it does not use.
    pub fn has_bare_tasks(&self) -> Result<bool, StoreError> {
        self.store.on_writer(|db| db.prepare_cached("SELECT 1 FROM results WHERE bare_task NOT NULL")?.exists([]))
    }

    /// The id of the latest result of any task. A sweep shows the results that its reused tasks had at such a point.
    pub fn latest_id(&self) -> Result<i64, StoreError> {
        self.store.on_writer(|db| db.query_row(&format!("SELECT {NEXT_ID} - 1"), [], |row| row.get(0)))
    }

    /// The tasks that count as done and are this one, but for columns that they do not use. The oldest comes first.
    pub fn done_with_bare_task(&self, bare_task: &Digest) -> Result<Vec<Digest>, StoreError> {
        let query = "SELECT task, id FROM results WHERE bare_task = ?1 AND is_current
            UNION SELECT task, id FROM results WHERE task = ?1 AND is_current ORDER BY id";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_map([bare_task], |row| row.get(0))?.collect())
    }

    /// Whether tasks of those families may have results. A family is a folder with the names of a task's parameters.
    pub fn has_any_family(&self, families: &BTreeSet<String>) -> Result<bool, StoreError> {
        self.store.on_writer(|db| {
            let mut query = db.prepare_cached("SELECT 1 FROM families WHERE family IN (?, '')")?;
            families.iter().try_fold(false, |is_known, family| Ok(is_known || query.exists([family])?))
        })
    }

    pub fn provenance(&self, hash: &Digest) -> Result<Provenance, StoreError> {
        let query = "SELECT parts FROM provenances WHERE hash = ?";
        self.store.read(|db| db.prepare_cached(query)?.query_row([hash], |row| from_json(row.get(0)?)))
    }

    /// Gives a provenance to a result of format 2, which has none. Returns the provenance's hash.
    pub fn set_missing_provenance(
        &self,
        result: i64,
        bare_task: Option<Digest>,
        provenance: &Provenance,
    ) -> Result<Digest, StoreError> {
        self.store.write(|db| {
            let hash = add_provenance(db, provenance)?;
            let query = "UPDATE results SET provenance = ?, bare_task = ? WHERE id = ?";
            db.prepare_cached(query)?.execute(params![hash, bare_task, result]).map(|_| hash)
        })
    }

    /// Records that the user keeps the task's result although its provenance would now be this one.
    pub fn keep_for(&self, task: &Digest, provenance: &Provenance) -> Result<(), StoreError> {
        self.store.write(|db| {
            let query = "UPDATE results SET kept_for = ? WHERE task = ? AND is_current";
            db.prepare_cached(query)?.execute(params![add_provenance(db, provenance)?, task]).map(drop)
        })
    }

    /// Replaces the provenance of the task's current result, and what it was kept for.
    pub fn replace_provenance(
        &self,
        task: &Digest,
        provenance: &Provenance,
        kept_for: Option<&Provenance>,
    ) -> Result<(), StoreError> {
        self.store.write(|db| {
            let provenance = add_provenance(db, provenance)?;
            let kept_for = kept_for.map(|kept| add_provenance(db, kept)).transpose()?;
            let query = "UPDATE results SET provenance = ?, kept_for = ? WHERE task = ? AND is_current";
            db.prepare_cached(query)?.execute(params![provenance, kept_for, task]).map(drop)
        })
    }

    /// Whether some task has been seen to write this file that its command names.
    pub fn is_side_file(&self, subject: &Subject) -> Result<bool, StoreError> {
        self.store
            .on_writer(|db| db.prepare_cached("SELECT 1 FROM side_files WHERE subject = ?")?.exists([to_json(subject)]))
    }

    pub fn add_side_file(&self, subject: &Subject) -> Result<(), StoreError> {
        self.store.write(|db| add_side_file(db, subject).map(drop))
    }

    /// Records that tasks of these families may have results from now on.
    pub fn add_families(&self, families: BTreeSet<String>) -> Result<(), StoreError> {
        let mut batch = WriteBatch::default();
        batch.results().families(families);
        self.store.commit(&mut batch)
    }

    /// Stores the files of an input under the input's state. `files` gives the hash of each by its path.
    pub fn add_listing(&self, state: &str, files: &impl Serialize) -> Result<(), StoreError> {
        if self.store.on_writer(|db| db.prepare_cached("SELECT 1 FROM listings WHERE state = ?")?.exists([state]))? {
            return Ok(());
        }
        let query = "INSERT OR IGNORE INTO listings VALUES (?, ?)";
        self.store.write(|db| db.prepare_cached(query)?.execute(params![state, to_json(files)]).map(drop))
    }

    /// The hash of each file, by its path, of the input that had this state.
    pub fn listing(&self, state: &str) -> Result<Option<BTreeMap<String, String>>, StoreError> {
        let query = "SELECT files FROM listings WHERE state = ?";
        self.store.on_writer(|db| db.prepare_cached(query)?.query_row([state], |row| from_json(row.get(0)?)).optional())
    }

    /// The tasks whose only products are in that folder on a host stop counting as done. Gives how many.
    pub fn withdraw_products_in(&self, folder: &str) -> Result<usize, StoreError> {
        let query = "UPDATE results SET is_current = 0
            WHERE only_product > ?1 || '/' AND only_product < ?1 || '0' AND is_current";
        self.store.write(|db| db.execute(query, [folder]))
    }

    /// The attempts whose logs belong to current results, and so have to stay.
    pub fn logs_in_use(&self) -> Result<BTreeSet<(SweepId, AttemptId)>, StoreError> {
        let query = "SELECT sweep, attempt FROM results WHERE has_log AND is_current AND attempt NOT NULL";
        let read = |row: &Row| Ok((SweepId(row.get(0)?), AttemptId(row.get::<_, i64>(1)?.cast_unsigned())));
        self.store.scan(|db| db.prepare(query)?.query_map([], read)?.collect())
    }

    /// The sweeps of format 2 whose results' values have yet to be stored.
    pub fn unread_sweeps(&self) -> Result<Vec<SweepId>, StoreError> {
        let query = "SELECT sweep FROM unread_sweeps ORDER BY sweep DESC";
        self.store.read(|db| db.prepare(query)?.query_map([], |row| row.get(0).map(SweepId))?.collect())
    }

    /// Gives its values, as JSON, to a result of format 2, which has none.
    pub fn set_values(&self, result: i64, values: &str) -> Result<(), StoreError> {
        let query = "UPDATE results SET reading = ? WHERE id = ? AND reading IS NULL";
        self.store.write(|db| db.prepare_cached(query)?.execute(params![values, result]).map(drop))
    }

    /// Takes the sweep out of `unread_sweeps`.
    pub fn mark_read(&self, sweep: SweepId) -> Result<(), StoreError> {
        self.store.write(|db| db.execute("DELETE FROM unread_sweeps WHERE sweep = ?", [sweep.0]).map(drop))
    }
}

/// Adds changes of tasks' results and their provenance to a batch.
pub struct ResultWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl ResultWrites<'_> {
    /// Records that tasks of these families may have results from now on.
    pub fn families(&mut self, families: BTreeSet<String>) {
        let insert = "INSERT OR IGNORE INTO families VALUES (?)";
        self.batch.add(move |db| families.iter().map(|family| db.prepare_cached(insert)?.execute([family])).sum());
    }

    /// Gives up the tasks' results, so that they count as not done. Their files are still known as gleaner's.
    pub fn withdraw(&mut self, tasks: Vec<Digest>) {
        self.batch.add(move |db| {
            let give_up = "UPDATE results SET is_current = 0, is_given_up = 1 WHERE task = ? AND is_current";
            for task in &tasks {
                db.prepare_cached(give_up)?.execute([task])?;
                crate::outputs::unpark(db, task)?;
            }
            Ok(tasks.len())
        });
    }

    /// Adds the result, which becomes its task's current one.
    pub fn finish(&mut self, result: NewResult) {
        let query = format!(
            "INSERT INTO results (id, task, is_current, name, bare_task, {CARRIED_COLUMNS})
            VALUES ({NEXT_ID}, ?, 1, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
        );
        self.batch.add(move |db| {
            withdraw(db, &result.task)?;
            let report = &result.report;
            for part in report.observed.iter().filter(|part| part.seen.meanwhile == ChangeDuringRun::Written) {
                add_side_file(db, &part.subject)?;
            }
            db.prepare_cached(&query)?.execute(params![
                result.task,
                result.name,
                result.bare_task,
                result.sweep.0,
                result.attempt.0.cast_signed(),
                result.inputs,
                result.provenance.as_ref().map(|provenance| add_provenance(db, provenance)).transpose()?,
                result.commit,
                result.host,
                result.at.0,
                report.elapsed.0,
                report.cpu.map(|cpu| cpu.0),
                report.peak_memory.map(|memory| memory.0.cast_signed()),
                report.stdout.text,
                report.stderr.text,
                report.stdout.is_partial,
                result.values,
                result.only_product,
                result.step,
            ])
        });
    }

    /// Removes the results that are not current, and that are too old for any remaining sweep to show.
    pub fn drop_unused_results(&mut self) {
        let query = "DELETE FROM results WHERE NOT is_current AND coalesce(sweep, 0) NOT IN (SELECT id FROM sweeps)
            AND id < (SELECT max(id) FROM results)
            AND NOT EXISTS (
                SELECT 1 FROM (SELECT coalesce(record ->> 'results_as_of', 0) AS as_of FROM sweeps)
                WHERE (as_of >= results.id OR results.id < 0) AND (results.id < 0 OR NOT EXISTS (
                    SELECT 1 FROM results AS later WHERE later.task = results.task AND later.id > results.id AND later.id <= as_of
                ))
            )";
        self.batch.add(move |db| db.execute(query, []));
    }
}
