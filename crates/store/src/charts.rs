//! What charts are drawn from: first plans and forecasts, and attempts without their texts.

use gleaner_model::{AttemptEnd, AttemptId, Chunk, Moment, Seconds, SweepId, TaskId};
use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempts::end_at;
use super::batch::{from_json, to_json};
use super::{Store, StoreError, WriteBatch};

/// Where and when an attempt ran.
pub struct Stay<'a> {
    /// The attempt's position in the order of ending.
    pub id: i64,
    pub attempt: AttemptId,
    pub task: TaskId,
    pub host: &'a str,
    pub slots: u32,
    pub end: AttemptEnd,
    pub is_copy: bool,
    /// When the attempt got its slot, began, exited, and had been collected.
    pub times: [Moment; 4],
    pub yielded: Seconds,
    pub chunk: Option<Chunk>,
}

/// Adds changes of sweeps' first plans and forecasts to a batch.
pub struct ChartWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl ChartWrites<'_> {
    /// Notes that the sweep has a new version. Its first plan names tasks by ordinal, so that goes if any task has moved.
    pub fn revise(&mut self, sweep: SweepId, have_moved: bool) {
        let query = "INSERT INTO charts (sweep) VALUES (?)
                     ON CONFLICT DO UPDATE SET revision = revision + 1, plan = iif(?, NULL, plan)";
        self.batch.add(move |db| db.execute(query, params![sweep.0, have_moved]));
    }

    /// Stores the sweep's first plan, unless it has one.
    pub fn first_plan(&mut self, sweep: SweepId, json: String) {
        let query = "UPDATE charts SET plan = ?, revision = revision + 1 WHERE sweep = ? AND plan IS NULL";
        self.batch.add(move |db| db.execute(query, params![json, sweep.0]));
    }

    pub fn first_curve(&mut self, sweep: SweepId, curve: &impl Serialize) {
        let curve = to_json(curve);
        self.batch.add(move |db| db.execute("UPDATE charts SET curve = ? WHERE sweep = ?", params![curve, sweep.0]));
    }
}

/// Reads what charts are drawn from.
pub struct ChartTables<'a> {
    pub(crate) store: &'a Store,
}

impl ChartTables<'_> {
    /// The revision, and the first forecast's curve.
    pub fn get<C: DeserializeOwned>(&self, sweep: SweepId) -> Result<(i64, Option<C>), StoreError> {
        self.store.read(|db| {
            let mut select = db.prepare_cached("SELECT revision, curve FROM charts WHERE sweep = ?")?;
            let row = select.query_row([sweep.0], |row| row.try_into()).optional()?;
            let (revision, curve): (i64, Option<String>) = row.unwrap_or_default();
            Ok((revision, curve.map(from_json).transpose()?))
        })
    }

    pub fn first_plan<P: DeserializeOwned>(&self, sweep: SweepId) -> Result<Option<P>, StoreError> {
        let query = "SELECT plan FROM charts WHERE sweep = ? AND plan NOT NULL";
        let json = self.store.read(|db| db.query_row(query, [sweep.0], |row| row.get(0)).optional())?;
        json.map(from_json).transpose().map_err(|error| self.store.explain(error))
    }

    /// Visits up to `most` of the sweep's attempts that ended after that one, in order.
    pub fn stays(&self, sweep: SweepId, after: i64, most: u32, visit: impl FnMut(Stay)) -> Result<(), StoreError> {
        self.visit_stays("sweep = ? AND id > ? ORDER BY id LIMIT ?", params![sweep.0, after, most], visit)
    }

    /// Visits every sweep's attempts that ended after `since`, on one host or all.
    pub fn stays_since(&self, since: Moment, host: Option<&str>, visit: impl FnMut(Stay)) -> Result<(), StoreError> {
        let condition = "exited > ?1 AND (?2 IS NULL OR host = ?2)
                         AND sweep IN (SELECT id FROM sweeps WHERE NOT is_over OR record ->> '$.end.at' > ?1)";
        self.visit_stays(condition, params![since.0, host], visit)
    }

    fn visit_stays(
        &self,
        condition: &str,
        values: impl rusqlite::Params,
        mut visit: impl FnMut(Stay),
    ) -> Result<(), StoreError> {
        let query = format!(
            "SELECT id, attempt, task, host, slots, is_copy, wanted, began, exited, closed, yielded, end_reason, was_last_try,
                    chunk
             FROM attempts WHERE task NOT NULL AND {condition}"
        );
        self.store.scan(|db| {
            let mut select = db.prepare_cached(&query)?;
            let mut rows = select.query(values)?;
            while let Some(row) = rows.next()? {
                visit(Stay {
                    id: row.get(0)?,
                    attempt: AttemptId(row.get::<_, i64>(1)?.cast_unsigned()),
                    task: TaskId::new(row.get::<_, u32>(2)? as usize),
                    host: row.get_ref(3)?.as_str()?,
                    slots: row.get(4)?,
                    end: end_at(row, 11)?,
                    is_copy: row.get(5)?,
                    times: [row.get(6)?, row.get(7)?, row.get(8)?, row.get(9)?].map(Moment),
                    yielded: Seconds(row.get::<_, Option<f64>>(10)?.unwrap_or(0.0)),
                    chunk: row.get::<_, Option<String>>(13)?.map(from_json).transpose()?,
                });
            }
            Ok(())
        })
    }
}
