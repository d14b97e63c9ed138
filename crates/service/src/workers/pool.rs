//! What a user does to hosts: add, remove, drain and enable.

use std::sync::Arc;

use gleaner_api::documents::{HostList, HostsToAdd};
use gleaner_model::Environment;
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_spec::{ImportedHosts, Problem, SweepSource};

use crate::core::Core;
use crate::submit::origin::Given;
use crate::submit::revision::{Former, Intent};
use crate::sweeps::members::Admission;
use crate::{Service, ServiceError, blocking};

impl Service {
    /// They join every live sweep and the pool, or else the one sweep that is named.
    pub async fn add_hosts(&self, HostsToAdd { hosts, sweep }: HostsToAdd) -> Result<HostList, ServiceError> {
        self.in_turn(async move |service| {
            let (only, store) = (sweep.map(|name| service.find(Some(&name))).transpose()?, service.store.clone());
            let (loan, environment) = blocking(move || -> Result<_, ServiceError> {
                let given = Given::of(hosts, None, store.home())?;
                let mut source = given.add_to(SweepSource::default())?;
                let names = source.hosts(&given.environment)?.into_iter().map(|host| host.name).collect();
                let none =
                    || Problem::new("no host is named").suggest("give ssh names, or an XML file that has <compute>");
                if source.is_local {
                    Err(none().into())
                } else {
                    Ok((ImportedHosts { source, names }, given.environment))
                }
            })
            .await?;
            let (added, is_for_all) = (loan.clone(), only.is_none());
            let lives = service.change(move |core| {
                if is_for_all {
                    core.change_pool(&added.names.clone(), Some(added));
                    core.watch_pool(&environment.into());
                }
                Ok(core.formers())
            });
            let lacks_some = |live: &&Former| {
                loan.names.iter().any(|name| live.loaded.sweep.hosts.iter().all(|host| host.name != *name))
            };
            let lives = lives.await?;
            for id in only.map_or_else(
                || Vec::from_iter(lives.iter().filter(lacks_some).map(|live| live.record.id)),
                |record| vec![record.id],
            ) {
                match service.reopen(id, || Intent::Hosts, None, vec![loan.clone()]).await {
                    // It has just ended.
                    Err(ServiceError::Conflict(_)) if is_for_all => {}
                    other => drop(other?),
                }
            }
            service.hosts().await
        })
        .await
    }

    /// Live sweeps keep it.
    pub async fn remove_host(&self, name: String) -> Result<HostList, ServiceError> {
        self.change(move |core| {
            let pooled = || core.pool.iter().flat_map(|loan| &loan.names).map(String::as_str);
            if pooled().all(|known| known != name) {
                return Err(ServiceError::Unknown(
                    Problem::new(format!("the pool has no host `{name}`")).suggest_among(&name, pooled()),
                ));
            }
            for station in core.stations.values_mut().filter(|station| station.names.contains(&name)) {
                (station.is_pooled, station.watched_until) = (false, crate::now());
            }
            core.change_pool(&[name], None);
            core.retire_unwanted();
            Ok(core.host_list())
        })
        .await
    }

    /// It gets no new work from any sweep. With `now`, what it holds goes elsewhere too.
    pub async fn drain(&self, name: String, now: bool) -> Result<HostList, ServiceError> {
        self.change(move |core| {
            let (stations, clock) = (core.stations_called(&name)?, core.clock());
            core.batch.pool().drain(name.clone(), true);
            core.drained.insert(name);
            stations.iter().for_each(|&station| core.refresh_users(station));
            core.dispatcher.handle_evict(|ticket| now && stations.contains(&ticket.worker), clock);
            for &station in stations.iter().filter(|_| now) {
                core.dispatcher.write_off(station, true, clock);
                core.dispatcher.handle_forfeit(station);
            }
            Ok(core.host_list())
        })
        .await
    }

    /// Ends a drain or a quarantine, and tries the host again at once.
    pub async fn enable(&self, name: String) -> Result<HostList, ServiceError> {
        self.change(move |core| {
            let unwritable = |error| ServiceError::Folder(core.service.store.home().into(), error);
            // A host that a gateway has kept from its first visit is known by nothing else.
            let was_held_back = core.service.dialer.pardon(&name).map_err(unwritable)?;
            let stations = match core.stations_called(&name) {
                Err(ServiceError::Unknown(_)) if was_held_back => Vec::new(),
                other => other?,
            };
            let mut names = vec![name];
            for station in core.stations.iter_mut().filter(|(id, _)| stations.contains(id)).map(|(_, station)| station)
            {
                names.extend(station.names.iter().cloned());
                station.full = None;
                station.hail();
            }
            names
                .into_iter()
                .filter(|name| core.drained.remove(name))
                .for_each(|name| core.batch.pool().drain(name, false));
            for (sweep, host) in Vec::from_iter(stations.into_iter().flat_map(|station| core.users_of(station))) {
                core.dispatcher.handle_pardon(sweep, host, core.clock());
                if core.member(sweep, host).is_some_and(|member| matches!(member.admission, Admission::Refused(..))) {
                    core.admit(sweep, host);
                }
                core.refresh(sweep, host);
            }
            Ok(core.host_list())
        })
        .await
    }
}

impl Core {
    /// None, for a host that is known and not in use.
    pub(crate) fn stations_called(&self, name: &str) -> Result<Vec<WorkerId>, ServiceError> {
        let named = self.stations.iter().filter(|(_, station)| station.names.contains(name)).map(|(&id, _)| id);
        let absent = self.absentees.values().filter(|(_, host)| host == name).map(|&(id, _)| id);
        let stations = Vec::from_iter(named.chain(absent));
        let mut known = self.drained.clone();
        known.extend(self.stations.values().flat_map(|station| station.names.iter().cloned()));
        known.extend(self.service.store.hosts().known()?.into_iter().flat_map(|known| known.host.names()));
        let unknown = || {
            Problem::new(format!("no host `{name}` has been used"))
                .suggest_among(name, known.iter().map(String::as_str))
        };
        if known.contains(name) { Ok(stations) } else { Err(ServiceError::Unknown(unknown())) }
    }

    fn change_pool(&mut self, removed: &[String], added: Option<ImportedHosts>) {
        self.pool.iter_mut().for_each(|loan| loan.names.retain(|name| !removed.contains(name)));
        self.pool.retain(|loan| !loan.names.is_empty());
        self.pool.extend(added);
        self.batch.pool().put(&self.pool);
    }

    pub(crate) fn watch_pool(&mut self, environment: &Arc<Environment>) {
        let hosts = Vec::from_iter(self.pool.iter_mut().flat_map(|loan| loan.hosts().unwrap_or_default()));
        let pooled = self.stations_for(&hosts, environment);
        for (id, station) in &mut self.stations {
            if std::mem::replace(&mut station.is_pooled, pooled.contains(id)) {
                station.watched_until = crate::now();
            }
        }
    }
}
