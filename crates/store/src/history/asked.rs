//! The time that a server has been asked about. Without this, each gap in its data would be asked about for ever.

use gleaner_model::{Moment, Span};
use rusqlite::{Row, params};

use crate::{HostKey, Store, StoreError};

fn span(row: &Row) -> rusqlite::Result<Span> {
    Ok(Span { start: Moment(row.get(0)?), end: Moment(row.get(1)?) })
}

impl Store {
    /// In order of time.
    pub fn asked(&self, host: HostKey, source: &str) -> Result<Vec<Span>, StoreError> {
        let query = "SELECT start, end FROM asked WHERE host = ? AND source = ? ORDER BY start";
        self.with(|db| db.prepare(query)?.query_map(params![host.0, source], span)?.collect())
    }

    pub fn note_asked(&self, host: HostKey, source: &str, spans: &[Span]) -> Result<(), StoreError> {
        let touching =
            "DELETE FROM asked WHERE host = ? AND source = ? AND end >= ? AND start <= ? RETURNING start, end";
        self.write(|db| {
            spans.iter().try_for_each(|&Span { start: Moment(mut start), end: Moment(mut end) }| {
                for old in db.prepare_cached(touching)?.query_map(params![host.0, source, start, end], span)? {
                    let old = old?;
                    (start, end) = (start.min(old.start.0), end.max(old.end.0));
                }
                db.execute("INSERT INTO asked VALUES (?, ?, ?, ?)", params![host.0, source, start, end]).map(drop)
            })
        })
    }
}
