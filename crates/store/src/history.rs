//! Each host's owner load and outages, measured or imported. No time has two samples, and measured time wins.
//!
//! The time that a monitoring server has been asked about is kept too. Without that, each gap in its data would be
//! asked about for ever.

mod outages;

use std::collections::BTreeMap;

use gleaner_collectors::Usage;
use gleaner_model::{History, Moment, Outage, Sample, Seconds, Span};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::{HostKey, Store, StoreError};

/// The most samples that are kept for one host. Thinning leaves under half of this, unless gaps keep samples from being
/// joined.
const MOST_SAMPLES: usize = 50_000;
/// Less time than this between stored rows comes from rounding.
const SLIVER: Seconds = Seconds(0.01);
const SELECT: &str = "SELECT end, seconds, busy, jobs, job_seconds, job_squares, imported FROM samples WHERE host = ?1";

#[derive(Clone, Copy, PartialEq)]
struct SampleRow {
    sample: Sample,
    is_imported: bool,
}

/// What became of the time that an import covered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Imported {
    pub added: Seconds,
    pub known: Seconds,
    pub too_old: Seconds,
}

impl Imported {
    pub fn and(self, other: Self) -> Self {
        Self { added: self.added + other.added, known: self.known + other.known, too_old: self.too_old + other.too_old }
    }
}

/// The tables of hosts' load history.
pub struct HistoryTables<'a> {
    pub(crate) store: &'a Store,
}

impl HistoryTables<'_> {
    /// Adds a sample that an agent has measured. Time that was measured already, as when two runs watch one host, is
    /// not counted again.
    pub fn add_sample(&self, host: HostKey, sample: &Sample) -> Result<(), StoreError> {
        self.store.write(|db| {
            let query = "SELECT end FROM samples WHERE host = ? AND NOT imported ORDER BY end DESC LIMIT 1";
            let last = Moment(db.query_row(query, [host.0], |row| row.get(0)).optional()?.unwrap_or(f64::MIN));
            let Some(fresh) = sample.span().within(Span { start: last, end: sample.end }) else { return Ok(()) };
            // Monitoring counts guests as load, and the agent does not.
            let later = select(db, "AND end > ?2 AND imported", params![host.0, fresh.start.0])?;
            for SampleRow { sample, .. } in later.iter().filter(|old| old.sample.span().within(fresh).is_some()) {
                delete(db, host, sample)?;
                for sample in sample.outside(&[fresh]) {
                    insert(db, host, &SampleRow { sample, is_imported: true })?;
                }
            }
            insert(db, host, &SampleRow { sample: sample.over(fresh), is_imported: false })?;
            // The history is thinned once an hour.
            let hour = |moment: Moment| (moment.0 / Seconds::HOUR.0).floor();
            if hour(last) == hour(sample.end) {
                return Ok(());
            }
            let stored = select(db, "", [host.0])?;
            replace(db, host, &stored, &thinned(&stored))?;
            outages::add(db, host, &[], sample.end)
        })
    }

    /// Adds an outage that the service has seen. It joins any that it touches.
    pub fn add_outage(&self, host: HostKey, outage: Outage) -> Result<(), StoreError> {
        self.store.write(|db| outages::add(db, host, &[outage], outage.span.end))
    }

    /// Adds the outages' time that no sample or outage covers yet. They may be in any order, and may overlap.
    pub fn import_outages(&self, host: HostKey, given: Vec<Outage>) -> Result<Imported, StoreError> {
        let given = Outage::joined(given);
        let Some(last) = given.last().map(|last| last.span.end) else { return Ok(Imported::default()) };
        self.store.write(|db| {
            let samples = select(db, "", [host.0])?;
            let stored = outages::select(db, host, Moment(f64::MIN))?;
            let mut covered = Vec::from_iter(samples.iter().map(|old| old.sample.span()));
            covered.extend(stored.iter().map(|old| old.span));
            covered.sort_by(|one, other| one.start.0.total_cmp(&other.start.0));
            let covered = Span::joined(covered, SLIVER);
            let parts = |outage: &Outage| {
                let cause = outage.cause;
                outage.span.without(&covered).into_iter().map(move |span| Outage { span, cause })
            };
            let fresh = Vec::from_iter(given.iter().flat_map(parts).filter(|part| part.span.length() > SLIVER));
            let newest = covered.last().map_or(last, |old| Moment(old.end.0.max(last.0)));
            outages::add(db, host, &fresh, newest)?;
            let length = |outages: &[Outage]| outages.iter().fold(Seconds::ZERO, |sum, it| sum + it.span.length());
            let (dropped, added) = fresh.split_at(fresh.partition_point(|it| newest - it.span.end >= History::KEPT));
            Ok(Imported { added: length(added), known: length(&given) - length(&fresh), too_old: length(dropped) })
        })
    }

    /// Adds the time that is not covered yet. The samples may be in any order, and may overlap.
    pub fn import(&self, host: HostKey, mut samples: Vec<Sample>) -> Result<Imported, StoreError> {
        samples.sort_by(|one, other| one.end.0.total_cmp(&other.end.0));
        let mut reached = Moment(f64::MIN);
        let samples = Vec::from_iter(samples.iter().filter_map(|sample| {
            let rest = sample.span().within(Span { start: reached, end: sample.end })?;
            reached = sample.end;
            Some(sample.over(rest))
        }));
        self.store.write(|db| {
            let before = select(db, "", [host.0])?;
            let covered = Vec::from_iter(before.iter().map(|old| old.sample.span()));
            let down = Vec::from_iter(outages::select(db, host, Moment(f64::MIN))?.iter().map(|outage| outage.span));
            let uncovered = samples.iter().flat_map(|sample| sample.outside(&covered));
            let fresh = Vec::from_iter(uncovered.flat_map(|sample| Vec::from_iter(sample.outside(&down))));
            if fresh.is_empty() {
                return Ok(Imported { known: length(&samples), ..Imported::default() });
            }
            let mut all = before.clone();
            all.extend(fresh.iter().map(|&sample| SampleRow { sample, is_imported: true }));
            all.sort_by(|one, other| one.sample.end.0.total_cmp(&other.sample.end.0));
            let after = thinned(&all);
            replace(db, host, &before, &after)?;
            let is_dropped =
                |sample: &Sample| after.first().is_none_or(|first| sample.end <= first.sample.span().start);
            let (dropped, added) = fresh.split_at(fresh.partition_point(is_dropped));
            let known = (length(&samples) - length(&fresh)).max(Seconds::ZERO);
            Ok(Imported { added: length(added), known, too_old: length(dropped) })
        })
    }

    /// The host's history over the `span` that ends with its newest sample, and the outages since that began.
    pub fn of(&self, host: HostKey, span: Seconds) -> Result<History, StoreError> {
        let recent = "AND end > (SELECT max(end) FROM samples WHERE host = ?1) - ?2";
        self.store.read(|db| {
            let samples = Vec::from_iter(select(db, recent, params![host.0, span.0])?.iter().map(|row| row.sample));
            let since = samples.last().map_or(Moment(f64::MIN), |newest| newest.end - span);
            Ok(History { samples, outages: outages::select(db, host, since)? })
        })
    }

    /// The time for which the monitoring `source` has been asked about the host, in order.
    pub fn asked(&self, host: HostKey, source: &str) -> Result<Vec<Span>, StoreError> {
        let query = "SELECT start, end FROM asked WHERE host = ? AND source = ? ORDER BY start";
        self.store.on_writer(|db| db.prepare(query)?.query_map(params![host.0, source], read_span)?.collect())
    }

    /// Adds to the time that `asked` gives. Spans that touch become one.
    pub fn add_asked(&self, host: HostKey, source: &str, spans: &[Span]) -> Result<(), StoreError> {
        let touching =
            "DELETE FROM asked WHERE host = ? AND source = ? AND end >= ? AND start <= ? RETURNING start, end";
        self.store.write(|db| {
            for &Span { start: Moment(mut start), end: Moment(mut end) } in spans {
                for old in db.prepare_cached(touching)?.query_map(params![host.0, source, start, end], read_span)? {
                    let old = old?;
                    start = start.min(old.start.0);
                    end = end.max(old.end.0);
                }
                db.execute("INSERT INTO asked VALUES (?, ?, ?, ?)", params![host.0, source, start, end])?;
            }
            Ok(())
        })
    }
}

fn read_span(row: &Row) -> rusqlite::Result<Span> {
    Ok(Span { start: Moment(row.get(0)?), end: Moment(row.get(1)?) })
}

fn length(samples: &[Sample]) -> Seconds {
    Seconds(samples.iter().fold(0.0, |sum, sample| sum + sample.usage.seconds))
}

/// Ages count from the newest sample, so an old recording keeps its detail until something newer comes.
fn thinned(stored: &[SampleRow]) -> Vec<SampleRow> {
    let Some(newest) = stored.last().map(|last| last.sample.end) else { return Vec::new() };
    let runs = stored.chunk_by(|one, next| one.is_imported == next.is_imported);
    let mut thinned = Vec::from_iter(runs.flat_map(|run| {
        let history = History::thinned(run.iter().map(|stored| stored.sample), newest);
        history.samples.into_iter().map(|sample| SampleRow { sample, is_imported: run[0].is_imported })
    }));
    thinned.split_off(thinned.len().saturating_sub(MOST_SAMPLES))
}

/// Makes the host's rows `after` where they were `before`, and writes only those that differ.
fn replace(db: &Connection, host: HostKey, before: &[SampleRow], after: &[SampleRow]) -> rusqlite::Result<()> {
    let key = |stored: &SampleRow| stored.sample.end.0.to_bits();
    let mut gone: BTreeMap<u64, &SampleRow> = before.iter().map(|old| (key(old), old)).collect();
    for new in after {
        if gone.remove(&key(new)) != Some(new) {
            insert(db, host, new)?;
        }
    }
    gone.values().try_for_each(|old| delete(db, host, &old.sample))
}

fn select(db: &Connection, condition: &str, values: impl rusqlite::Params) -> rusqlite::Result<Vec<SampleRow>> {
    let read = |row: &Row| {
        let (end, seconds, busy, jobs, job_seconds, job_squares, is_imported) = row.try_into()?;
        let usage = Usage { seconds, busy, jobs, job_seconds, job_squares, withheld: 0.0 };
        Ok(SampleRow { sample: Sample { end: Moment(end), usage }, is_imported })
    };
    db.prepare(&format!("{SELECT} {condition} ORDER BY end"))?.query_map(values, read)?.collect()
}

fn insert(db: &Connection, host: HostKey, SampleRow { sample, is_imported }: &SampleRow) -> rusqlite::Result<()> {
    let Usage { seconds, busy, jobs, job_seconds, job_squares, .. } = sample.usage;
    let values = params![host.0, sample.end.0, seconds, busy, jobs, job_seconds, job_squares, is_imported];
    db.prepare_cached("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(values).map(drop)
}

fn delete(db: &Connection, host: HostKey, sample: &Sample) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM samples WHERE host = ? AND end = ?")?
        .execute(params![host.0, sample.end.0])
        .map(drop)
}

#[cfg(test)]
mod tests;
