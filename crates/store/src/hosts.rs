//! Hosts that have been contacted or have imported history: what they are, folders kept on them, and how long
//! pilot jobs have waited in their batch queues.

use gleaner_collectors::Machine;
use gleaner_model::{Access, BatchQueue, History, Host, Moment, Platform, Seconds};
use gleaner_predict::{BatchWaits, Measured};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use crate::batch::{from_json, to_json};
use crate::{Store, StoreError, WriteBatch};

/// Two speeds whose logarithms are this close are taken to be of the same machine.
const SAME_MACHINE: f64 = 0.3;
/// How many waits are kept for each host. A cluster's load changes, so only the latest count.
const WAITS_KEPT: i64 = 30;

/// A host's row in the store, which is the same whatever a sweep calls the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostKey(pub(crate) i64);

#[derive(Clone)]
pub struct KnownHost {
    pub key: HostKey,
    /// Only the host's name, its way in and its batch queue are set.
    pub host: Host,
    /// What was measured at the last contact, without the load history.
    pub measured: Measured,
    /// If the host was never contacted, `measured` is only a stand-in: one core of speed 1.
    pub was_contacted: bool,
}

/// The `access` column. A batch queue is another host than its login host.
#[derive(Serialize, Deserialize)]
struct AccessColumn {
    #[serde(flatten)]
    access: Access,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<BatchQueue>,
}

/// `local` is another machine for each submitter that shares this store's folder.
fn submitter(access: &Access) -> String {
    if *access == Access::Local { gleaner_home::this_machine() } else { String::new() }
}

/// The host's key. It gets a row if it has none.
fn register(db: &Connection, host: &Host) -> rusqlite::Result<HostKey> {
    let json = |access, batch| to_json(&AccessColumn { access, batch });
    let access = json(host.access.clone(), host.batch.clone());
    let submitter = submitter(&host.access);
    // History that was imported under a bare name waits for the first host to come by that name.
    let adopt = "UPDATE OR IGNORE hosts SET (access, submitter, name) = (?, ?, ?) WHERE seen IS NULL AND access = ?";
    for name in host.names() {
        db.execute(adopt, params![access, submitter, host.name, json(Access::ssh(&name), None)])?;
    }
    let insert = "INSERT INTO hosts (access, submitter, name) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET name = name RETURNING id";
    db.query_row(insert, params![access, submitter, host.name], |row| row.get(0).map(HostKey))
}

const KEEP: &str = "INSERT OR IGNORE INTO kept VALUES (?, ?)";

/// Adds folders that are kept on hosts to a batch.
pub struct HostWrites<'a> {
    pub(crate) batch: &'a mut WriteBatch,
}

impl HostWrites<'_> {
    /// Records a folder on the host that waits for `gleaner clean`.
    pub fn keep(&mut self, host: HostKey, folder: String) {
        self.batch.add(move |db| db.prepare_cached(KEEP)?.execute(params![host.0, folder]));
    }
}

/// Reads and writes known hosts and the folders kept on them.
pub struct HostTables<'a> {
    pub(crate) store: &'a Store,
}

impl HostTables<'_> {
    /// The host's key, whether or not it has been contacted.
    pub fn register(&self, host: &Host) -> Result<HostKey, StoreError> {
        self.store.write(|db| register(db, host))
    }

    /// The speed that a host has been known by, unless `measured` is so different that the machine has changed.
    /// Each measurement has its noise, and profiles are relative to it.
    pub fn settled_speed(&self, host: &Host, measured: f64) -> Result<f64, StoreError> {
        Ok(self.known_speed(host)?.filter(|known| (measured / known).ln().abs() < SAME_MACHINE).unwrap_or(measured))
    }

    /// The speed that was stored at the last contact, if there has been one.
    pub fn known_speed(&self, host: &Host) -> Result<Option<f64>, StoreError> {
        let query = "SELECT speed FROM hosts WHERE id = ? AND seen IS NOT NULL";
        self.store.write(|db| db.query_row(query, [register(db, host)?.0], |row| row.get(0)).optional())
    }

    /// Stores what has been measured of the host at a contact. `launch` is how long it takes to start a task there.
    pub fn record_contact(
        &self,
        host: &Host,
        machine: &Machine,
        platform: &Platform,
        launch: Seconds,
        now: Moment,
    ) -> Result<HostKey, StoreError> {
        let Machine { cores, usable_cpus, memory, speed, busy_since_boot } = *machine;
        self.store.write(|db| {
            let key = register(db, host)?;
            db.execute(
                "UPDATE hosts SET (name, cores, usable_cpus, memory, speed, busy_since_boot, launch, seen)
                 = (?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?",
                params![
                    host.name,
                    cores,
                    usable_cpus,
                    memory.map(u64::cast_signed),
                    speed,
                    busy_since_boot,
                    launch.0,
                    now.0,
                    key.0
                ],
            )?;
            db.execute("INSERT OR REPLACE INTO platforms VALUES (?, ?)", params![key.0, to_json(platform)])?;
            Ok(key)
        })
    }

    /// The hosts that this submitter has contacted or has history of, sorted by name.
    pub fn known(&self) -> Result<Vec<KnownHost>, StoreError> {
        self.known_among(None)
    }

    /// What was measured of the host at its last contact. `None` if there has been none.
    pub fn contacted(&self, host: &Host) -> Result<Option<KnownHost>, StoreError> {
        let access = to_json(&AccessColumn { access: host.access.clone(), batch: host.batch.clone() });
        Ok(self.known_among(Some(access))?.pop().filter(|known| known.was_contacted))
    }

    /// The known hosts, or only the one with that `access` column.
    fn known_among(&self, access: Option<String>) -> Result<Vec<KnownHost>, StoreError> {
        let read = |row: &Row| {
            let machine = Machine {
                cores: row.get("cores")?,
                usable_cpus: row.get("usable_cpus")?,
                memory: row.get::<_, Option<i64>>("memory")?.map(i64::cast_unsigned),
                speed: row.get("speed")?,
                busy_since_boot: row.get("busy_since_boot")?,
            };
            let platform = row.get::<_, Option<String>>("platform")?.map(from_json).transpose()?;
            let AccessColumn { access, batch } = from_json(row.get("access")?)?;
            Ok(KnownHost {
                key: HostKey(row.get("id")?),
                host: Host { name: row.get("name")?, access, batch, ..Host::default() },
                measured: Measured {
                    machine,
                    platform: platform.unwrap_or_default(),
                    history: History::default(),
                    launch: Seconds(row.get("launch")?),
                    batch_waits: BatchWaits::default(),
                },
                was_contacted: row.get::<_, Option<f64>>("seen")?.is_some(),
            })
        };
        let query = "SELECT *, (SELECT platform FROM platforms WHERE host = id) AS platform FROM hosts WHERE submitter IN ('', ?1)
                     AND (?2 IS NULL OR access = ?2)
                     AND (seen NOT NULL OR EXISTS (SELECT * FROM samples WHERE host = id)
                          OR EXISTS (SELECT * FROM outages WHERE host = id)) ORDER BY name, id";
        self.store.read(|db| db.prepare(query)?.query_map(params![submitter(&Access::Local), access], read)?.collect())
    }

    /// The folders on the host that wait for `gleaner clean`.
    pub fn kept(&self, host: HostKey) -> Result<Vec<String>, StoreError> {
        self.store.on_writer(|db| {
            db.prepare("SELECT folder FROM kept WHERE host = ?")?.query_map([host.0], |row| row.get(0))?.collect()
        })
    }

    /// As [`HostWrites::keep`], for work away from the service's loop.
    pub fn keep(&self, host: HostKey, folder: &str) -> Result<(), StoreError> {
        self.store.write(|db| db.execute(KEEP, params![host.0, folder]).map(drop))
    }

    pub fn forget_kept(&self, host: HostKey, folders: &[String]) -> Result<(), StoreError> {
        self.store.write(|db| {
            let mut delete = db.prepare("DELETE FROM kept WHERE host = ? AND folder = ?")?;
            folders.iter().try_for_each(|folder| delete.execute(params![host.0, folder]).map(drop))
        })
    }
}

/// Reads and writes the waits in batch queues.
pub struct WaitTables<'a> {
    pub(crate) store: &'a Store,
}

impl WaitTables<'_> {
    pub fn add(&self, host: HostKey, waits: &[Seconds]) -> Result<(), StoreError> {
        self.store.write(|db| {
            for wait in waits {
                db.execute("INSERT INTO waits (host, seconds) VALUES (?, ?)", params![host.0, wait.0])?;
            }
            let latest = "SELECT id FROM waits WHERE host = ?1 ORDER BY id DESC LIMIT ?2";
            db.execute(&format!("DELETE FROM waits WHERE host = ?1 AND id NOT IN ({latest})"), [host.0, WAITS_KEPT])
                .map(drop)
        })
    }

    pub fn of(&self, host: HostKey) -> Result<Vec<Seconds>, StoreError> {
        let query = "SELECT seconds FROM waits WHERE host = ?";
        self.store
            .on_writer(|db| db.prepare_cached(query)?.query_map([host.0], |row| row.get(0).map(Seconds))?.collect())
    }
}

#[cfg(test)]
mod tests {
    use gleaner_collectors::Usage;
    use gleaner_model::Sample;

    use super::*;

    #[test]
    fn history_outlasts_the_connection_and_overlaps_count_once() {
        let home = tempfile::tempdir().unwrap();
        let machine = Machine { cores: 4, usable_cpus: 4, memory: Some(1 << 33), speed: 1.5, busy_since_boot: None };
        let record_contact = |store: &Store, name: &str| {
            store
                .hosts()
                .record_contact(
                    &Host { name: name.into(), ..Host::default() },
                    &machine,
                    &Platform::default(),
                    Seconds::ZERO,
                    Moment(0.0),
                )
                .unwrap()
        };
        let store = Store::open(home.path()).unwrap();
        let key = record_contact(&store, "here");
        for end in [60.0, 90.0, 80.0] {
            store
                .history()
                .add_sample(
                    key,
                    &Sample { end: Moment(end), usage: Usage { seconds: 60.0, busy: 30.0, ..Usage::default() } },
                )
                .unwrap();
        }

        let store = Store::open(home.path()).unwrap();
        assert_eq!(record_contact(&store, "renamed"), key);
        let history = store.history().of(key, Seconds::DAY).unwrap();
        assert_eq!(
            Vec::from_iter(history.samples.iter().map(|sample| (sample.usage.seconds, sample.usage.busy))),
            [(60.0, 30.0), (30.0, 15.0)]
        );
        assert_eq!(store.hosts().known().unwrap()[0].measured.machine, machine);
    }
}
