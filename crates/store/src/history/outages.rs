//! The rows of a host's outages.

use gleaner_model::{Moment, Outage, OutageCause, Span};
use rusqlite::{Connection, Row, params};

use crate::HostKey;

/// The host's outages that end after that moment, in order.
pub(super) fn select(db: &Connection, host: HostKey, after: Moment) -> rusqlite::Result<Vec<Outage>> {
    let read = |row: &Row| {
        let (start, end, name): (f64, f64, String) = row.try_into()?;
        let cause = OutageCause::ALL.into_iter().find(|cause| cause.name() == name).unwrap_or(OutageCause::Down);
        Ok(Outage { span: Span { start: Moment(start), end: Moment(end) }, cause })
    };
    let query = "SELECT start, end, cause FROM outages WHERE host = ? AND end > ? ORDER BY end";
    db.prepare_cached(query)?.query_map(params![host.0, after.0], read)?.collect()
}

/// Adds outages, and thins all of the host's as those of a history that ends at `newest`. Writes only what differs.
pub(super) fn add(db: &Connection, host: HostKey, new: &[Outage], newest: Moment) -> rusqlite::Result<()> {
    let before = select(db, host, Moment(f64::MIN))?;
    let after = Outage::thinned(before.iter().chain(new).copied(), newest);
    let is_among =
        |all: &[Outage], one: &Outage| all.get(all.partition_point(|other| other.span.end < one.span.end)) == Some(one);
    for old in before.iter().filter(|old| !is_among(&after, old)) {
        db.prepare_cached("DELETE FROM outages WHERE host = ? AND end = ?")?
            .execute(params![host.0, old.span.end.0])?;
    }
    for Outage { span, cause } in after.iter().filter(|new| !is_among(&before, new)) {
        let values = params![host.0, span.start.0, span.end.0, cause.name()];
        db.prepare_cached("INSERT INTO outages VALUES (?, ?, ?, ?)")?.execute(values)?;
    }
    Ok(())
}
