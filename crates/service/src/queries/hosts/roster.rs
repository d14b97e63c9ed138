//! Every host that the service watches or the store remembers, each once, however many names it has had.

use std::collections::BTreeMap;

use gleaner_api::documents::{HostList, HostState, HostStatus};
use gleaner_model::{Host, Seconds};
use gleaner_predict::Measured;
use gleaner_spec::Problem;
use gleaner_store::{KnownHost, Store, StoreError};

use super::host_status::{DRAINED, id_of, reservation_in_words};
use crate::queries::View;
use crate::queries::snapshot::Part;
use crate::workers::worker::Worker;
use crate::{Service, ServiceError, blocking, now};

/// A load recorder has stored every sample that is older.
const UNSTORED: Seconds = Seconds(120.0);

/// What the loop knows of hosts. The store knows the rest.
#[derive(Default)]
pub(in crate::queries) struct Roster {
    watched: Vec<WatchedHost>,
    /// The next reservation of each name in words, and whether it has begun.
    reservations: BTreeMap<String, (String, bool)>,
}

struct WatchedHost {
    /// Its name is the one that its status has.
    host: Host,
    names: Vec<String>,
    /// Present while it is connected, with the samples that may not be in the store yet.
    known: Option<KnownHost>,
}

/// A host of which something is recorded.
pub(in crate::queries) struct RecordedHost {
    pub(in crate::queries) known: KnownHost,
    /// All that it goes by.
    pub(in crate::queries) names: Vec<String>,
    pub(in crate::queries) is_watched: bool,
}

impl WatchedHost {
    fn of(view: &View, worker: &Worker) -> Self {
        let host = Host { name: id_of(view, worker), ..worker.host() };
        let known = worker.key().zip(worker.measured()).map(|(key, measured)| {
            let Measured { machine, platform, history, launch, batch_waits } = measured;
            let measured = Measured {
                machine: *machine,
                platform: platform.clone(),
                history: history.samples[history.until(now() - UNSTORED).len()..].to_vec().into(),
                launch: *launch,
                batch_waits: batch_waits.clone(),
            };
            KnownHost { key, host: host.clone(), measured, was_contacted: true }
        });
        Self { host, names: worker.names().iter().cloned().collect(), known }
    }

    /// The store keeps one record for each way in.
    fn is_recorded_as(&self, stored: &KnownHost) -> bool {
        self.host.access == stored.host.access && self.host.batch == stored.host.batch
    }
}

impl Roster {
    pub(in crate::queries) fn of(view: &View) -> Self {
        let mut reservations = BTreeMap::new();
        for (name, reservation) in view.reservations.iter() {
            let describe = || (reservation_in_words(reservation, view), reservation.from <= now());
            reservations.entry(name.clone()).or_insert_with(describe);
        }
        Self { watched: view.workers.iter().map(|worker| WatchedHost::of(view, worker)).collect(), reservations }
    }

    /// Sorted by name. A host that is watched stands for any other of its name.
    pub(in crate::queries) fn recorded(&self, store: &Store) -> Result<Vec<RecordedHost>, StoreError> {
        let stored = store.hosts().known()?;
        let mut hosts = BTreeMap::new();
        for known in stored.iter().filter(|known| !self.watched.iter().any(|it| it.is_recorded_as(known))) {
            let host = RecordedHost { known: known.clone(), names: known.host.names(), is_watched: false };
            hosts.insert(known.host.name.clone(), host);
        }
        for watched in &self.watched {
            let last_known = || {
                let stored = stored.iter().find(|known| watched.is_recorded_as(known))?;
                Some(KnownHost { host: watched.host.clone(), ..stored.clone() })
            };
            if let Some(known) = watched.known.clone().or_else(last_known) {
                let host = RecordedHost { known, names: watched.names.clone(), is_watched: true };
                hosts.insert(watched.host.name.clone(), host);
            }
        }
        Ok(hosts.into_values().collect())
    }

    fn status_of_unwatched(&self, RecordedHost { known, names, .. }: RecordedHost, is_drained: bool) -> HostStatus {
        let reservation = names.iter().find_map(|name| self.reservations.get(name));
        let (state, reason) = match reservation {
            _ if is_drained => (HostState::Drained, DRAINED),
            Some((words, true)) => (HostState::Reserved, words.as_str()),
            _ if known.was_contacted => (HostState::Unwatched, "no live sweep uses it, and it is not in the pool"),
            _ => (HostState::Unwatched, "it is known only from imported history"),
        };
        let machine = known.was_contacted.then_some(known.measured.machine);
        HostStatus {
            state,
            problem: (state != HostState::Unwatched).then(|| reason.into()),
            reason: reason.into(),
            aliases: names.into_iter().filter(|name| *name != known.host.name).collect(),
            pooled: false,
            reserved: reservation.is_some(),
            sweeps: Vec::new(),
            slots: 0,
            running: 0,
            yielding: 0,
            queued: 0,
            cores: machine.map(|machine| machine.cores),
            speed: machine.map(|machine| machine.speed),
            memory: machine.and_then(|machine| machine.memory),
            busy: None,
            warnings: Vec::new(),
            pilots: None,
            id: known.host.name,
        }
    }
}

/// The hosts that are watched, and those that only the store knows.
pub async fn all_hosts(service: &Service) -> Result<HostList, ServiceError> {
    let snapshot = service.recent_snapshot(Part::Pool).await?;
    let store = service.store.clone();
    blocking(move || {
        let roster = &snapshot.pool().roster;
        let drained = store.pool().drained()?;
        let mut list = snapshot.pool().hosts.clone();
        for host in roster.recorded(&store)?.into_iter().filter(|host| !host.is_watched) {
            if list.hosts.iter().all(|listed| listed.id != host.known.host.name) {
                let is_drained = host.names.iter().any(|name| drained.contains(name));
                list.hosts.push(roster.status_of_unwatched(host, is_drained));
            }
        }
        list.hosts.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(list)
    })
    .await
}

/// A list of the one host that goes by this name.
pub async fn one_host(service: &Service, name: &str) -> Result<HostList, ServiceError> {
    let HostList { head, hosts } = all_hosts(service).await?;
    let found = hosts.iter().find(|host| host.id == name).or(hosts.iter().find(|host| host.goes_by(name)));
    let unknown = || {
        let problem = Problem::new(format!("there is no host `{name}`"));
        ServiceError::Unknown(problem.suggest_among(name, hosts.iter().map(|host| host.id.as_str())))
    };
    Ok(HostList { head, hosts: vec![found.ok_or_else(unknown)?.clone()] })
}

/// The position of the host that has this name as its own, or else as another.
pub(in crate::queries) fn position_of(name: &str, hosts: &[RecordedHost]) -> Option<usize> {
    let own = hosts.binary_search_by(|host| host.known.host.name.as_str().cmp(name)).ok();
    own.or_else(|| hosts.iter().position(|host| host.names.iter().any(|other| other == name)))
}
