//! The store's formats, and the way from each to the next.

use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use crate::StoreError;

/// "GLNR", so that another program's database is never taken for ours.
const APPLICATION_ID: i32 = 0x474c_4e52;
/// Format `n` is made by running the first `n` migrations. One that has been released never changes.
const MIGRATIONS: [&str; 4] = [
    concat!(include_str!("hosts.sql"), include_str!("results.sql"), include_str!("costs.sql")),
    include_str!("sweeps.sql"),
    include_str!("provenance.sql"),
    include_str!("end_reasons.sql"),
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
    use super::*;
    use crate::Store;

    #[test]
    fn a_store_of_each_earlier_format_is_brought_up_to_date_with_what_it_holds() {
        for format in 1..MIGRATIONS.len() {
            let home = tempfile::tempdir().unwrap();
            let old = Connection::open(Store::file_in(home.path())).unwrap();
            old.execute_batch(&MIGRATIONS[..format].concat()).unwrap();
            old.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format}"))
                .unwrap();
            old.execute("INSERT INTO results VALUES (?, 'a', ?, 'h', 0, 1, NULL, NULL, '', '')", [[1_u8; 32], [2; 32]])
                .unwrap();
            drop(old);
            let store = Store::open(home.path()).unwrap();
            assert_eq!(
                (store.results().current(&[1; 32]).unwrap().map(|it| it.inputs), store.sweeps().list(9).unwrap().len()),
                (Some([2; 32]), 0)
            );
        }
    }
}
