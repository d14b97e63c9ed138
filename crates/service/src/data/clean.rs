//! Removing the folders that sweeps have kept on hosts, their long logs and their checkpoints.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use futures_util::future::join_all;
use gleaner_api::documents::{Clean, Cleaned, CleanedHost, Head};
use gleaner_model::{Environment, SweepId};
use gleaner_protocol::Request;
use gleaner_protocol::shell::call;
use gleaner_store::KnownHost;
use gleaner_transport::{Connection, Inbox};

use crate::data::fetch::failed;
use crate::data::scratch::{log_file, logs};
use crate::submit::origin::check_environment;
use crate::submit::version::run_name;
use crate::workers::probe::visit;
use crate::{Service, ServiceError, blocking, now, own_environment};

impl Service {
    pub async fn clean(&self, Clean { sweep, cache, logs, environment }: Clean) -> Result<Cleaned, ServiceError> {
        let (only, environment) = (
            sweep.map(|name| self.find(Some(&name))).transpose()?,
            Arc::new(check_environment(environment)?.unwrap_or_else(own_environment)),
        );
        let ending = only
            .as_ref()
            .map(|record| self.store.sweeps().identity().map(|identity| format!("/{}", run_name(&identity, record.id))))
            .transpose()?;
        let sweep = only.as_ref().map(|record| record.id);
        self.post(move |core| core.discard_unused_checkpoints(sweep));
        self.remove_logs(sweep, logs).await?;
        let mut cleanings = Vec::new();
        for known in self.store.hosts().known()? {
            let mut folders = self.store.hosts().kept(known.key)?;
            folders.retain(|folder| {
                if is_cache(folder) { cache } else { ending.as_ref().is_none_or(|ending| folder.ends_with(ending)) }
            });
            cleanings.extend((!folders.is_empty()).then(|| self.clean_host(known, folders, environment.clone())));
        }
        Ok(Cleaned { head: Head::at(now()), hosts: join_all(cleanings).await })
    }

    async fn clean_host(&self, known: KnownHost, folders: Vec<String>, environment: Arc<Environment>) -> CleanedHost {
        let (caches, folders): (Vec<_>, Vec<_>) = folders.into_iter().partition(|folder| is_cache(folder));
        let mut undone = 0;
        let remove = async |connection: &Connection, _: &mut Inbox| {
            // A cache also holds its disk's marker, and what is on its way to live sweeps.
            for cache in caches {
                connection.executor.ask(Request::Execute(call("trim_cache", [cache, "0".into(), "0".into()]))).await?;
            }
            for folder in &folders {
                undone += self.store.results().withdraw_products_in(folder).map_err(failed)?;
            }
            connection.executor.ask(Request::Remove(folders.clone())).await
        };
        let removed = visit(&known.host, &self.dialer, environment, remove).await.map_err(|fault| fault.to_string());
        let problem = removed
            .and_then(|_| self.store.hosts().forget_kept(known.key, &folders).map_err(|error| error.to_string()))
            .err();
        CleanedHost { id: known.host.name, runs: problem.is_none().then_some(folders.len()), undone, problem }
    }

    /// Removes the long logs of that sweep or of all. Unless `all`, those stay that a `run` would print again.
    pub async fn remove_logs(&self, only: Option<SweepId>, all: bool) -> Result<(), ServiceError> {
        let store = self.store.clone();
        blocking(move || {
            // Somebody may be about to read a live sweep's.
            let live = Vec::from_iter(store.sweeps().list(0)?.iter().map(|record| record.id));
            let in_use = if all { BTreeSet::new() } else { store.results().logs_in_use()? };
            let in_use =
                BTreeSet::from_iter(in_use.into_iter().map(|(sweep, attempt)| log_file(store.home(), sweep, attempt)));
            for folder in
                fs::read_dir(store.home().join("logs")).into_iter().flatten().flatten().map(|entry| entry.path())
            {
                let is_of = |sweep: &SweepId| logs(store.home(), *sweep) == folder;
                if only.as_ref().is_none_or(is_of) && !live.iter().any(is_of) {
                    for log in fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                        if !in_use.contains(&log) {
                            fs::remove_file(log).ok();
                        }
                    }
                    fs::remove_dir(folder).ok();
                }
            }
            Ok(())
        })
        .await
    }
}

fn is_cache(folder: &str) -> bool {
    folder.ends_with("/cache")
}
