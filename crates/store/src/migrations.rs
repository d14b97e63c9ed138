//! The store's formats, and the way from each to the next.

use std::cmp::Ordering;
use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use crate::StoreError;

/// "GLNR", so that another program's database is never taken for ours.
const APPLICATION_ID: i32 = 0x474c_4e52;
/// Format `n` is made by running the first `n` migrations. One that has been released never changes.
const MIGRATIONS: [&str; 9] = [
    concat!(include_str!("hosts.sql"), include_str!("results.sql"), include_str!("costs.sql")),
    include_str!("sweeps.sql"),
    include_str!("provenance.sql"),
    concat!(include_str!("end_reasons.sql"), include_str!("numberings.sql")),
    include_str!("outages.sql"),
    concat!(include_str!("run_outcomes.sql"), include_str!("steps.sql")),
    include_str!("removals.sql"),
    include_str!("growth.sql"),
    include_str!("splits.sql"),
];

/// The migrations that the database at `path` lacks. Another program's database, or a newer gleaner's, is refused.
pub(crate) fn pending(db: &Connection, path: &Path) -> Result<&'static [&'static str], StoreError> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let (application, format, tables): (i32, i64, i64) =
        db.query_row(query, [], |row| row.try_into()).map_err(|error| StoreError::from_sqlite(path, error))?;
    if application != APPLICATION_ID && (tables > 0 || format != 0) {
        return Err(StoreError::Foreign(path.into()));
    }
    let pending = usize::try_from(format).ok().and_then(|done| MIGRATIONS.get(done..));
    pending.ok_or_else(|| StoreError::Newer(path.into(), format))
}

/// How a store stands to this program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoreVintage {
    /// The store's format, compared with the one that this program writes.
    pub format: Ordering,
    pub has_live_sweeps: bool,
}

/// Looks at the database without changing it.
pub(crate) fn vintage(db: &Connection) -> rusqlite::Result<StoreVintage> {
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let age = format.cmp(&(MIGRATIONS.len() as i64));
    // Sweeps came with format 2, and a newer format may keep them otherwise.
    let has_live_sweeps =
        format >= 2 && age.is_le() && db.prepare("SELECT 1 FROM sweeps WHERE NOT is_over")?.exists([])?;
    Ok(StoreVintage { format: age, has_live_sweeps })
}

/// Runs the pending migrations in one transaction.
pub(crate) fn apply(db: &mut Connection, pending: &[&str]) -> rusqlite::Result<()> {
    if pending.is_empty() {
        return Ok(());
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in pending {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    transaction.commit()?;
    tracing::debug!(from = MIGRATIONS.len() - pending.len(), to = MIGRATIONS.len(), "migrated the store");
    Ok(())
}

#[cfg(test)]
mod tests {
    use gleaner_model::EndReason::*;
    use gleaner_model::{Moment, Outage, Seconds, Span, SweepId};

    use super::*;
    use crate::{AttemptFilter, KnownHost, Store};

    /// Makes a store of that format, which was of the format `written_in` when `rows` were inserted, and opens it.
    fn migrated(home: &Path, written_in: usize, rows: &str, format: usize) -> Store {
        let old = Connection::open(Store::file_in(home)).unwrap();
        let header = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format}");
        for step in [&MIGRATIONS[..written_in].concat(), rows, &MIGRATIONS[written_in..format].concat(), &header] {
            old.execute_batch(step).unwrap();
        }
        drop(old);
        Store::open(home).unwrap()
    }

    #[test]
    fn a_store_of_each_earlier_format_keeps_its_results() {
        let [task, inputs] = ["01", "02"].map(|byte| byte.repeat(32));
        let rows = format!("INSERT INTO results VALUES (x'{task}', 'a', x'{inputs}', 'h', 0, 1, NULL, NULL, '', '')");
        for format in 1..MIGRATIONS.len() {
            let home = tempfile::tempdir().unwrap();
            let store = migrated(home.path(), 1, &rows, format);
            assert_eq!(store.results().current(&[1; 32]).unwrap().map(|result| result.inputs), Some([2; 32]));
            assert!(store.sweeps().list(9).unwrap().is_empty());
        }
    }

    #[test]
    fn a_store_of_each_earlier_format_keeps_its_load_and_takes_outages() {
        let rows = r#"INSERT INTO hosts (id, access, submitter, name) VALUES (7, '{"kind":"ssh","server":"h"}', '', 'h');
            INSERT INTO samples VALUES (7, 60, 60, 30, 0, 0, 0, 0);"#;
        for format in 1..MIGRATIONS.len() {
            let home = tempfile::tempdir().unwrap();
            let store = migrated(home.path(), 1, rows, format);
            let KnownHost { key, .. } = store.hosts().known().unwrap().remove(0);
            let outage = Outage::down(Span { start: Moment(60.0), end: Moment(600.0) });
            store.history().add_outage(key, outage).unwrap();
            let history = store.history().of(key, Seconds::DAY).unwrap();
            assert_eq!((history.samples.len(), history.outages), (1, vec![outage]));
        }
    }

    #[test]
    fn each_outcome_of_an_earlier_format_becomes_an_end_reason() {
        let cases = [
            ("done", "0", Succeeded, false),
            ("failed", "1", Failed, true),
            ("retried", "1", Failed, false),
            ("retried", "NULL", Failed, false),
            ("retried", "127", Refused, false),
            ("beaten", "NULL", Superseded, false),
            ("cancelled", "NULL", Cancelled, false),
            ("evicted", "NULL", Evicted, false),
            ("lost", "NULL", Lost, false),
        ];
        let mut rows = "INSERT INTO sweeps VALUES (1, 's', 1, '{}');".to_owned();
        for (attempt, (outcome, exit_code, ..)) in cases.iter().enumerate() {
            rows += &format!(
                "INSERT INTO attempts (sweep, task, attempt, host, slots, outcome, is_copy, wanted, began, exited, closed,
                    exit_code, reason, stdout, stderr, stdout_length, stderr_length, has_log)
                VALUES (1, 0, {attempt}, 'h', 1, '{outcome}', 0, 0, 0, 0, 0, {exit_code}, '{outcome}', '', '', 0, 0, 0);"
            );
        }
        for format in 2..MIGRATIONS.len() {
            let home = tempfile::tempdir().unwrap();
            let store = migrated(home.path(), 2, &rows, format);
            let found = store.attempts().list(SweepId(1), AttemptFilter::After(0, 99)).unwrap();
            let found = found.iter().map(|row| (row.message.as_deref().unwrap(), row.end.reason, row.end.was_last_try));
            let expected = cases.map(|(outcome, _, reason, was_last_try)| (outcome, reason, was_last_try));
            assert_eq!(Vec::from_iter(found), expected);
        }
    }
}
