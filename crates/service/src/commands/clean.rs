//! Removing the folders that sweeps have kept on hosts, their long logs and their checkpoints.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use gleaner_api::documents::{Clean, Cleaned, CleanedHost, Head};
use gleaner_model::{Environment, SweepId};
use gleaner_protocol::Request;
use gleaner_protocol::shell::call;
use gleaner_store::KnownHost;
use gleaner_transport::{Connection, Inbox};
use tracing::warn;

use crate::data::fetch::store_failure;
use crate::data::project::archive::remove_copies;
use crate::data::scratch::{log_file, logs};
use crate::environments::request_to_clean;
use crate::events::Event;
use crate::queries::find;
use crate::splits::ledger;
use crate::submit::origin::check_environment;
use crate::submit::version::folder_name_on_hosts;
use crate::workers::probe::with_session;
use crate::{Service, ServiceError, blocking, now, own_environment};

pub async fn clean(service: &Service, request: Clean) -> Result<Cleaned, ServiceError> {
    let store = &service.store;
    let only = request.sweep.map(|name| find(service, Some(&name))).transpose()?.map(|record| record.id);
    let environment = Arc::new(check_environment(request.environment)?.unwrap_or_else(own_environment));
    let suffix = match only {
        Some(sweep) => format!("/{}", folder_name_on_hosts(&store.sweeps().identity()?, sweep)),
        None => String::new(),
    };
    service.post(Event::CleanCheckpoints(only));
    // A query is answered after the loop has tried to commit. To wait for success would keep `clean` from freeing a full disk.
    service.query(|_| ()).await?;
    remove_logs(service, only, request.logs).await?;
    let shared = store.clone();
    blocking(move || ledger::discard_unused(only, &shared)).await?;
    if request.cache {
        let home = store.home().to_owned();
        service
            .exclusively(async move |_| {
                blocking(move || remove_copies(&home)).await;
                Ok(())
            })
            .await?;
    }
    let mut cleanings = Vec::new();
    for known in store.hosts().known()? {
        let mut folders = store.hosts().kept(known.key)?;
        folders.retain(|folder| if is_cache(folder) { request.cache } else { folder.ends_with(&suffix) });
        if !folders.is_empty() {
            cleanings.push(clean_host(service, known, folders, environment.clone()));
        }
    }
    Ok(Cleaned { head: Head::at(now()), hosts: join_all(cleanings).await })
}

async fn clean_host(
    service: &Service,
    known: KnownHost,
    folders: Vec<String>,
    environment: Arc<Environment>,
) -> CleanedHost {
    let (caches, folders): (Vec<_>, Vec<_>) = folders.into_iter().partition(|folder| is_cache(folder));
    let mut undone = 0;
    let remove = async |connection: &Connection, _: &mut Inbox| {
        // A cache is emptied and not removed, as it also holds its disk's marker and what is on its way to live sweeps.
        for cache in caches {
            let trim = || Request::Execute(call("trim_cache", [&cache, "0", "0"]));
            connection.executor.ask(request_to_clean(&cache).unwrap_or_else(trim)).await?;
        }
        for folder in &folders {
            let withdrawn = service.store.results().withdraw_products_in(folder);
            undone += withdrawn.map_err(store_failure)?;
        }
        connection.executor.ask(Request::Remove(folders.clone())).await
    };
    let problem = match with_session(&known.host, service.dialer(), environment, remove).await {
        Ok(_) => service.store.hosts().forget_kept(known.key, &folders).err().map(|error| error.to_string()),
        Err(error) => Some(error.to_string()),
    };
    CleanedHost { id: known.host.name, runs: problem.is_none().then_some(folders.len()), undone, problem }
}

/// Removes the long logs of that sweep or of all. Unless `all`, those stay that a `run` would print again.
pub async fn remove_logs(service: &Service, only: Option<SweepId>, all: bool) -> Result<(), ServiceError> {
    let store = service.store.clone();
    blocking(move || {
        let home = store.home();
        // Somebody may be about to read a live sweep's.
        let of_live = Vec::from_iter(store.sweeps().list(0)?.iter().map(|record| logs(home, record.id)));
        let in_use = if all { BTreeSet::new() } else { store.results().logs_in_use()? };
        let in_use = BTreeSet::from_iter(in_use.into_iter().map(|(sweep, attempt)| log_file(home, sweep, attempt)));
        for folder in entries(&home.join("logs")) {
            if only.is_some_and(|sweep| logs(home, sweep) != folder) || of_live.contains(&folder) {
                continue;
            }
            for log in entries(&folder).filter(|log| !in_use.contains(log)) {
                if let Err(error) = fs::remove_file(&log) {
                    warn!(file = %log.display(), %error, "cannot remove a task's log");
                }
            }
            // This fails, as it should, if some logs have stayed.
            fs::remove_dir(folder).ok();
        }
        Ok(())
    })
    .await
}

/// A folder that has never been made has none.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_cache(folder: &str) -> bool {
    folder.ends_with("/cache") || request_to_clean(folder).is_some()
}
