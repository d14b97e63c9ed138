//! What transfers have shown of each disk's link, and the workload that plans are made from because of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Access, DiskId, Host, HostId, Link, Seconds, Storage, Workload};
use gleaner_spec::Sweep;
use gleaner_store::Store;
use tracing::warn;

/// Planning with files takes longer, so a measured link counts only if all files together would keep it busy for this long.
const WORTH_PLANNING: Seconds = Seconds(1.0);

/// The measured link of each of a sweep's hosts that has one.
#[derive(Clone)]
pub(crate) struct MeasuredLinks(Vec<Option<Link>>);

impl MeasuredLinks {
    pub(crate) fn recall(sweep: &Sweep, store: Option<&Store>) -> Self {
        let stored_link = |host: &Host| {
            let link = store.filter(|_| is_remote(host))?.intermediates().link(&host.access);
            link.inspect_err(|error| warn!(host = %host.name, %error, "cannot read a link's measurements")).ok()?
        };
        Self(sweep.hosts.iter().map(stored_link).collect())
    }

    pub(crate) fn note(&mut self, host: HostId, link: Link) {
        self.0[host.index()] = Some(link);
    }

    fn slowest(&self) -> Option<Link> {
        self.0.iter().flatten().min_by_key(|link| link.bandwidth).copied()
    }

    /// Fills in what was not declared. A remote disk that has not been measured is taken to be like the slowest that has.
    fn fill_in(&self, sweep: &Sweep, storage: &mut Storage) {
        let slowest = self.slowest();
        let guessed = sweep.hosts.iter().map(|host| slowest.filter(|_| is_remote(host)));
        for (host, link) in self.0.iter().copied().enumerate().chain(guessed.enumerate()) {
            let disk = storage.disks[host].index();
            storage.links[disk] = storage.links[disk].or(link.unwrap_or_default());
        }
    }

    /// The sweep's disks and their links, without any files.
    pub(crate) fn storage(&self, sweep: &Sweep) -> Storage {
        let mut storage = Storage::default();
        let mut named = BTreeMap::new();
        for host in &sweep.hosts {
            let next = DiskId::new(storage.links.len());
            let id = host.disk.as_ref().map_or(next, |disk| *named.entry(&disk.name).or_insert(next));
            storage.links.extend((id == next).then(|| host.disk.as_ref().map(|disk| disk.link).unwrap_or_default()));
            storage.disks.push(id);
        }
        self.fill_in(sweep, &mut storage);
        storage
    }

    /// The sweep's workload, with its files if moving them takes time.
    pub(crate) fn workload(&self, sweep: &Sweep) -> Arc<Workload> {
        let Some(slowest) = self.slowest() else { return sweep.workload_with_files(false) };
        let mut workload = sweep.workload_with_files(true);
        if workload.file_graph.files.is_empty() {
            return workload;
        }
        let graph = &mut Arc::make_mut(&mut workload).file_graph;
        let is_declared = graph.takes_time();
        let total_size = graph.files.iter().map(|file| file.size).sum();
        self.fill_in(sweep, &mut graph.storage);
        if is_declared || slowest.time_for(total_size) >= WORTH_PLANNING { workload } else { sweep.workload.clone() }
    }

    /// The same for a real run, which runs each task once.
    pub(crate) fn workload_for_running(&self, sweep: &Sweep) -> Arc<Workload> {
        let mut workload = self.workload(sweep);
        if !workload.file_graph.files.is_empty() {
            Arc::make_mut(&mut workload).file_graph.bars_duplicates = true;
        }
        workload
    }
}

fn is_remote(host: &Host) -> bool {
    host.access != Access::Local
}
