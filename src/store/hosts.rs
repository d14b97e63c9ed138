//! Hosts that have been contacted: what they are, their owners' history, and folders kept on them.

use gleaner_collectors::{Machine, Usage};
use rusqlite::{Row, params};

use super::{Store, StoreError};
use crate::domain::{Access, History, Host, Moment, Sample, Seconds};
use crate::predict::Measured;

const HISTORY_KEPT: Seconds = Seconds(60.0 * Seconds::DAY.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HostKey(i64);

pub(crate) struct KnownHost {
    pub(crate) key: HostKey,
    /// Only its name and its way in.
    pub(crate) host: Host,
    /// With no history.
    pub(crate) measured: Measured,
}

/// `local` is another machine for each submitter that shares this store's folder.
fn submitter(access: &Access) -> String {
    if *access == Access::Local {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    } else {
        String::new()
    }
}

impl Store {
    pub(crate) fn meet(
        &self,
        host: &Host,
        machine: &Machine,
        launch: Seconds,
        now: Moment,
    ) -> Result<HostKey, StoreError> {
        let access = serde_json::to_string(&host.access).unwrap_or_default();
        let Machine { cores, usable_cpus, memory, speed, busy_since_boot } = *machine;
        self.write(|db| {
            let key = db.query_row(
                "INSERT INTO hosts VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
                 ON CONFLICT DO UPDATE SET (name, cores, usable_cpus, memory, speed, busy_since_boot, launch, seen) = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
                 RETURNING id",
                params![access, submitter(&host.access), host.name, cores, usable_cpus, memory.map(u64::cast_signed), speed, busy_since_boot, launch.0, now.0],
                |row| row.get(0),
            )?;
            db.execute("DELETE FROM samples WHERE host = ? AND end < ?", params![key, (now - HISTORY_KEPT).0])?;
            Ok(HostKey(key))
        })
    }

    pub(crate) fn known_hosts(&self) -> Result<Vec<KnownHost>, StoreError> {
        let read = |row: &Row| {
            let access = serde_json::from_str(&row.get::<_, String>("access")?);
            let machine = Machine {
                cores: row.get("cores")?,
                usable_cpus: row.get("usable_cpus")?,
                memory: row.get::<_, Option<i64>>("memory")?.map(i64::cast_unsigned),
                speed: row.get("speed")?,
                busy_since_boot: row.get("busy_since_boot")?,
            };
            let access = access.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
            Ok(KnownHost {
                key: HostKey(row.get("id")?),
                host: Host { name: row.get("name")?, access, ..Host::default() },
                measured: Measured { machine, history: History::default(), launch: Seconds(row.get("launch")?) },
            })
        };
        let query = "SELECT * FROM hosts WHERE submitter IN ('', ?) ORDER BY name, id";
        self.with(|db| db.prepare(query)?.query_map([submitter(&Access::Local)], read)?.collect())
    }

    /// Time that is covered already, as when two runs watch one host, is not counted again.
    pub(crate) fn add_sample(&self, host: HostKey, sample: &Sample) -> Result<(), StoreError> {
        let Usage { seconds, busy, jobs, job_seconds, job_squares } = sample.usage;
        self.write(|db| {
            let last: Option<f64> =
                db.query_row("SELECT max(end) FROM samples WHERE host = ?", [host.0], |row| row.get(0))?;
            let fresh = last.map_or(1.0, |last| (sample.end.0 - last) / seconds).min(1.0);
            if fresh > 0.0 {
                let [seconds, busy, jobs, job_seconds, job_squares] =
                    [seconds, busy, jobs, job_seconds, job_squares].map(|sum| sum * fresh);
                let values = params![host.0, sample.end.0, seconds, busy, jobs, job_seconds, job_squares];
                db.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    /// The last `span` up to its newest sample.
    pub(crate) fn history(&self, host: HostKey, span: Seconds) -> Result<History, StoreError> {
        let read = |row: &Row| {
            let (end, seconds, busy, jobs, job_seconds, job_squares) = row.try_into()?;
            Ok(Sample { end: Moment(end), usage: Usage { seconds, busy, jobs, job_seconds, job_squares } })
        };
        let query = "SELECT end, seconds, busy, jobs, job_seconds, job_squares FROM samples
                     WHERE host = ?1 AND end > (SELECT max(end) FROM samples WHERE host = ?1) - ?2 ORDER BY end";
        self.with(|db| {
            db.prepare(query)?.query_map(params![host.0, span.0], read)?.collect::<Result<_, _>>().map(History)
        })
    }

    pub(crate) fn note_kept(&self, host: HostKey, folder: &str) -> Result<(), StoreError> {
        self.write(|db| db.execute("INSERT OR IGNORE INTO kept VALUES (?, ?)", params![host.0, folder]).map(drop))
    }

    pub(crate) fn kept(&self, host: HostKey) -> Result<Vec<String>, StoreError> {
        self.with(|db| {
            db.prepare("SELECT folder FROM kept WHERE host = ?")?.query_map([host.0], |row| row.get(0))?.collect()
        })
    }

    pub(crate) fn forget_kept(&self, host: HostKey, folders: &[String]) -> Result<(), StoreError> {
        self.write(|db| {
            let mut delete = db.prepare("DELETE FROM kept WHERE host = ? AND folder = ?")?;
            folders.iter().try_for_each(|folder| delete.execute(params![host.0, folder]).map(drop))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_outlasts_the_connection_and_overlaps_count_once() {
        let home = tempfile::tempdir().unwrap();
        let machine = Machine { cores: 4, usable_cpus: 4, memory: Some(1 << 33), speed: 1.5, busy_since_boot: None };
        let meet = |store: &Store, name: &str| {
            store.meet(&Host { name: name.into(), ..Host::default() }, &machine, Seconds::ZERO, Moment(0.0)).unwrap()
        };
        let store = Store::open(home.path()).unwrap();
        let key = meet(&store, "here");
        for end in [60.0, 90.0, 80.0] {
            store
                .add_sample(
                    key,
                    &Sample { end: Moment(end), usage: Usage { seconds: 60.0, busy: 30.0, ..Usage::default() } },
                )
                .unwrap();
        }

        let store = Store::open(home.path()).unwrap();
        assert_eq!(meet(&store, "renamed"), key);
        let history = store.history(key, Seconds::DAY).unwrap();
        assert_eq!(
            Vec::from_iter(history.0.iter().map(|sample| (sample.usage.seconds, sample.usage.busy))),
            [(60.0, 30.0), (30.0, 15.0)]
        );
        assert_eq!(store.known_hosts().unwrap()[0].measured.machine, machine);
    }
}
