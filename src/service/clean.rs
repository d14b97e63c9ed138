//! Removing the folders that sweeps have kept on hosts, their long logs and their checkpoints.

use std::sync::Arc;

use futures_util::future::join_all;

use super::edition::run_name;
use super::origin::check_environment;
use super::scratch::logs;
use super::survey::visit;
use super::{Service, ServiceError, now, own_environment};
use crate::actuators::{Connection, Inbox};
use crate::documents::{Clean, Cleaned, CleanedHost, Head};
use crate::domain::SweepId;
use crate::protocol::Request;
use crate::protocol::shell::call;
use crate::spec::Environment;
use crate::store::KnownHost;

impl Service {
    pub(crate) async fn clean(&self, Clean { sweep, cache, environment }: Clean) -> Result<Cleaned, ServiceError> {
        let (only, environment) = (
            sweep.map(|name| self.find(Some(&name))).transpose()?,
            Arc::new(check_environment(environment)?.unwrap_or_else(own_environment)),
        );
        let ending = only
            .as_ref()
            .map(|record| self.store.identity().map(|identity| format!("/{}", run_name(&identity, record.id))))
            .transpose()?;
        let sweep = only.as_ref().map(|record| record.id);
        self.post(move |core| core.discard_unused_checkpoints(sweep));
        // Somebody may be about to read a live sweep's.
        for record in only.map_or_else(|| self.store.sweeps(usize::MAX), |record| Ok(vec![record]))? {
            if record.end.is_some() {
                self.remove_logs(record.id).await;
            }
        }
        let mut cleanings = Vec::new();
        for known in self.store.known_hosts()? {
            let mut folders = self.store.kept(known.key)?;
            folders.retain(|folder| {
                if is_cache(folder) { cache } else { ending.as_ref().is_none_or(|ending| folder.ends_with(ending)) }
            });
            cleanings.extend((!folders.is_empty()).then(|| self.clean_host(known, folders, environment.clone())));
        }
        Ok(Cleaned { head: Head::at(now()), hosts: join_all(cleanings).await })
    }

    async fn clean_host(&self, known: KnownHost, folders: Vec<String>, environment: Arc<Environment>) -> CleanedHost {
        let (caches, folders): (Vec<_>, Vec<_>) = folders.into_iter().partition(|folder| is_cache(folder));
        let remove = async |connection: &Connection, _: &mut Inbox| {
            // A cache also holds its disk's marker, and what is on its way to live sweeps.
            for cache in caches {
                connection.worker.ask(Request::Execute(call("trim_cache", [cache, "0".into(), "0".into()]))).await?;
            }
            connection.worker.ask(Request::Remove(folders.clone())).await
        };
        let removed = visit(&known.host, &self.dialer, environment, remove).await.map_err(|fault| fault.to_string());
        let problem =
            removed.and_then(|_| self.store.forget_kept(known.key, &folders).map_err(|error| error.to_string())).err();
        CleanedHost { id: known.host.name, runs: problem.is_none().then_some(folders.len()), problem }
    }

    /// The ends of the streams stay.
    pub(crate) async fn remove_logs(&self, sweep: SweepId) {
        tokio::fs::remove_dir_all(logs(self.store.home(), sweep)).await.ok();
    }
}

fn is_cache(folder: &str) -> bool {
    folder.ends_with("/cache")
}
