//! What a user does to hosts: add, remove, drain and enable.

use std::path::Path;

use gleaner_api::documents::{HostList, HostsToAdd, Origin};
use gleaner_model::Environment;
use gleaner_spec::{ImportedHosts, Problem, SweepSource};

use crate::events::ClientRequest;
use crate::queries::{self, find};
use crate::submit::origin::SubmittedSource;
use crate::submit::reopen::reopen;
use crate::submit::revision::Intent;
use crate::{Service, ServiceError, blocking};

/// The hosts join the one sweep that is named, or else the pool and every live sweep.
pub async fn add_hosts(service: &Service, HostsToAdd { hosts, sweep }: HostsToAdd) -> Result<HostList, ServiceError> {
    let add = async move |service: Service| {
        let only = sweep.map(|name| find(&service, Some(&name))).transpose()?;
        let store = service.store.clone();
        let (hosts, environment) = blocking(move || import(hosts, store.home())).await?;
        match only {
            Some(record) => {
                reopen(&service, record.id, Intent::Hosts, None, vec![hosts]).await?;
            }
            None => add_everywhere(&service, hosts, environment).await?,
        }
        queries::hosts(&service).await
    };
    service.exclusively(add).await
}

fn import(origin: Origin, home: &Path) -> Result<(ImportedHosts, Environment), ServiceError> {
    let given = SubmittedSource::of(origin, None, home)?;
    let mut source = given.add_to(SweepSource::default())?;
    let names = source.hosts(&given.environment)?.into_iter().map(|host| host.name).collect();
    if source.is_local {
        return Err(Problem::new("no host is named")
            .suggest("give ssh names, or an XML file that has <compute>")
            .into());
    }
    Ok((ImportedHosts { source, names }, given.environment))
}

async fn add_everywhere(service: &Service, hosts: ImportedHosts, environment: Environment) -> Result<(), ServiceError> {
    for live in service.request(|reply| ClientRequest::AddToPool(hosts.clone(), environment, reply)).await? {
        if hosts.names.iter().all(|name| live.loaded.sweep.hosts.iter().any(|host| host.name == *name)) {
            continue;
        }
        match reopen(service, live.record.id, Intent::Hosts, None, vec![hosts.clone()]).await {
            // A conflict means that the sweep has just ended.
            Ok(_) | Err(ServiceError::Conflict(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Takes a host out of the pool. Live sweeps keep it.
pub async fn remove_host(service: &Service, name: String) -> Result<HostList, ServiceError> {
    service.request(|reply| ClientRequest::RemoveFromPool(name, reply)).await
}

/// The host gets no new work from any sweep. With `evict`, what it holds goes elsewhere too.
pub async fn drain(service: &Service, host: String, evict: bool) -> Result<HostList, ServiceError> {
    service.request(|reply| ClientRequest::Drain { host, evict, reply }).await
}

/// Ends a drain or a quarantine, and tries the host again at once.
pub async fn enable(service: &Service, host: String) -> Result<HostList, ServiceError> {
    service.request(|reply| ClientRequest::Enable(host, reply)).await
}
