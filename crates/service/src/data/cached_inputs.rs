//! Which of a sweep's inputs the hosts' caches hold already, so that plans and forecasts count no time for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use gleaner_model::{Bytes, DataFile, DiskId, Environment, FileGraph, FileId, Host, Seconds, SweepId, TaskId};
use gleaner_protocol::shell::call;
use gleaner_protocol::{EntryKind, Request};
use gleaner_spec::Sweep;
use gleaner_store::{Store, StoreError};
use gleaner_transport::{Connection, Dialer, Inbox, RequestError, Workspace, entropy};
use tracing::debug;

use super::inputs::{InputSnapshot, SweepInputs};
use crate::environments::is_environment_key;
use crate::workers::probe::with_session;

/// An input counts as held if no more than one part in so many of its bytes is missing.
const MISSING_DIVISOR: u64 = 10;
/// Hosts are not asked if sending everything would take less than a login.
const WORTH_ASKING: Seconds = Seconds(1.0);

/// The inputs of a file graph by the hashes of their files, which is how a cache names them.
#[derive(Default)]
pub(crate) struct InputIndex(BTreeMap<String, BTreeMap<FileId, Bytes>>);

impl InputIndex {
    pub(crate) fn of(graph: &FileGraph, snapshot: &InputSnapshot) -> Self {
        let ids = graph.files.iter().enumerate().map(|(index, file)| (file.path.as_str(), FileId::new(index)));
        let mut ids = BTreeMap::from_iter(ids);
        let mut index = Self::default();
        for ((base, input, _), entries) in snapshot {
            let Some(id) = ids.remove(input.under(base).path.as_str()) else { continue };
            for entry in entries.iter() {
                if let EntryKind::File { size, .. } = entry.kind {
                    index.0.entry(entry.hash.clone()).or_default().entry(id).or_default().0 += size.0;
                }
            }
        }
        index
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is missing of each input of which a cache with that listing holds a part.
    fn missing(&self, listing: &[String], graph: &FileGraph) -> BTreeMap<FileId, Bytes> {
        let mut missing = BTreeMap::new();
        for (&id, size) in listing.iter().filter_map(|hash| self.0.get(hash)).flatten() {
            let left = missing.entry(id).or_insert(graph.file(id).size);
            left.0 = left.0.saturating_sub(size.0);
        }
        missing
    }

    /// The inputs that a cache with that listing holds.
    pub(crate) fn held(&self, listing: &[String], graph: &FileGraph) -> Vec<FileId> {
        let missing = self.missing(listing, graph).into_iter();
        missing.filter(|&(id, left)| is_held(left, graph.file(id).size)).map(|(id, _)| id).collect()
    }
}

fn is_held(missing: Bytes, size: Bytes) -> bool {
    missing.0 <= size.0 / MISSING_DIVISOR
}

/// The names in the cache of the workspace's disk.
pub(crate) async fn list_cache(connection: &Connection, workspace: &Workspace) -> Result<Vec<String>, RequestError> {
    connection.executor.ask(Request::Execute(call("ls", [&workspace.cache]))).await
}

/// Asks the hosts that have a cache what is in it, and gives the graph with only what is left to send. `None` if that
/// changes nothing. `tasks` are those that the graph is for.
pub(crate) async fn without_cached(
    graph: &FileGraph,
    sweep: &Sweep,
    tasks: impl Iterator<Item = TaskId>,
    store: &Store,
    environment: Environment,
) -> Result<Option<FileGraph>, StoreError> {
    if !graph.takes_time() || graph.most_time() < WORTH_ASKING {
        return Ok(None);
    }
    let dialer = Dialer::new(store.home());
    let environment = Arc::new(environment);
    let visits = hosts_with_a_cache(graph, sweep, store)?.into_iter().map(async |(disk, host)| {
        let listing = visit(host, &dialer, &environment).await;
        listing.map(|listing| (disk, listing))
    });
    let listings = Vec::from_iter(join_all(Vec::from_iter(visits)).await.into_iter().flatten());
    if listings.is_empty() {
        return Ok(None);
    }
    // An input that cannot be read is a run's to report.
    let index = InputIndex::of(graph, &SweepInputs::hashed().take_unfiltered(sweep, tasks).unwrap_or_default());
    let missing = Vec::from_iter(listings.iter().map(|(disk, listing)| (*disk, index.missing(listing, graph))));

    // A file has one size for all disks, so it shrinks only by what they all hold.
    let mut files: Vec<DataFile> = graph.files.to_vec();
    if missing.len() == graph.storage.links.iter().filter(|link| link.takes_time()).count() {
        for &id in missing[0].1.keys() {
            let whole = graph.file(id).size;
            let on_each = missing.iter().map(|(_, missing)| missing.get(&id).copied().unwrap_or(whole));
            files[id.index()].size = on_each.max().unwrap_or(whole);
        }
    }
    let mut storage = graph.storage.clone();
    for (disk, missing) in missing {
        for (id, _) in missing.into_iter().filter(|&(id, left)| is_held(left, files[id.index()].size)) {
            storage.put(id, Some(disk), Seconds::ZERO);
        }
    }
    Ok(Some(FileGraph { files: files.into(), storage, ..graph.clone() }))
}

/// One host of each disk whose link takes time, and to which an earlier sweep has been admitted.
fn hosts_with_a_cache<'a>(
    graph: &FileGraph,
    sweep: &'a Sweep,
    store: &Store,
) -> Result<BTreeMap<DiskId, &'a Host>, StoreError> {
    let known = store.hosts().known()?;
    let mut hosts = BTreeMap::new();
    for (host, &disk) in sweep.hosts.iter().zip(&graph.storage.disks) {
        if graph.storage.link(disk).takes_time()
            && !hosts.contains_key(&disk)
            && let Some(known) = known.iter().find(|it| it.host.access == host.access && it.host.batch == host.batch)
            && !store.hosts().kept(known.key)?.is_empty()
        {
            hosts.insert(disk, host);
        }
    }
    Ok(hosts)
}

/// `None` if the host cannot be asked, in which case its inputs count as if they had to be sent.
async fn visit(host: &Host, dialer: &Dialer, environment: &Arc<Environment>) -> Option<Vec<String>> {
    let bare = Host { setup: None, batch: None, ..host.clone() };
    let run = format!("visit-{:012x}", entropy() >> 16);
    let list = async |connection: &Connection, _: &mut Inbox| {
        let (workspace, _) = connection.admit((SweepId::default(), &run), &bare, environment, Vec::new()).await?;
        let listing = list_cache(connection, &workspace).await;
        connection.executor.ask(Request::Release(SweepId::default())).await?;
        listing
    };
    let listing = with_session(&bare, dialer, environment.clone(), list).await;
    listing.inspect_err(|error| debug!(host = %host.name, %error, "cannot list a host's cache")).ok()
}

/// The size of all the inputs in the snapshot, with those that have the same contents counted once. The files that
/// the sweep divides are left out, as a forecast counts their chunks.
pub(crate) fn distinct_size(snapshot: &InputSnapshot, sweep: &Sweep) -> Bytes {
    let splits = sweep.splits().map(|id| sweep.task(id));
    let divided =
        BTreeSet::from_iter(splits.filter_map(|task| Some((task.base.clone(), task.split_file()?.to_owned()))));
    let of_divided =
        snapshot.iter().filter(|((base, input, _), _)| divided.contains(&(base.clone(), input.path.clone())));
    let mut seen = BTreeSet::from_iter(of_divided.flat_map(|(_, entries)| entries.iter()).map(|entry| &entry.hash));
    let entries = snapshot.iter().filter(|(key, _)| !is_environment_key(key)).flat_map(|(_, entries)| entries.iter());
    let sizes = entries.filter_map(|entry| match entry.kind {
        EntryKind::File { size, .. } => seen.insert(&entry.hash).then_some(size),
        EntryKind::Folder => None,
    });
    sizes.sum()
}
