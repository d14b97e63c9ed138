//! What transfers have shown of each disk's link, and the workload that plans are made from because of it.

use std::sync::Arc;

use gleaner_model::{Access, Host, Seconds, Workload};
use gleaner_spec::Sweep;
use gleaner_store::Store;
use tracing::warn;

/// Planning with files takes longer, so a measured link counts only if all files together would keep it busy for this long.
const WORTH_PLANNING: Seconds = Seconds(1.0);

/// The sweep's workload, with its files if moving them takes time. A remote disk that has not been measured is taken to be like the slowest that has.
pub(crate) fn workload_with_transfers(sweep: &Sweep, store: Option<&Store>) -> Arc<Workload> {
    let stored_link = |host: &Host| {
        let link = store.filter(|_| is_remote(host))?.intermediates().link(&host.access);
        link.inspect_err(|error| warn!(host = %host.name, %error, "cannot read a link's measurements")).ok()?
    };
    let measured = Vec::from_iter(sweep.hosts.iter().map(stored_link));
    let Some(&slowest) = measured.iter().flatten().min_by_key(|link| link.bandwidth) else {
        return sweep.workload_with_files(false);
    };
    let mut workload = sweep.workload_with_files(true);
    if workload.file_graph.files.is_empty() {
        return workload;
    }
    let graph = &mut Arc::make_mut(&mut workload).file_graph;
    let is_declared = graph.takes_time();
    let total_size = graph.files.iter().map(|file| file.size).sum();
    let guessed = sweep.hosts.iter().map(|host| is_remote(host).then_some(slowest));
    for (host, link) in measured.into_iter().enumerate().chain(guessed.enumerate()) {
        let disk = graph.storage.disks[host].index();
        graph.storage.links[disk] = graph.storage.links[disk].or(link.unwrap_or_default());
    }
    if is_declared || slowest.time_for(total_size) >= WORTH_PLANNING { workload } else { sweep.workload.clone() }
}

/// The same for a real run, which runs each task once.
pub(crate) fn workload_for_running(sweep: &Sweep, store: &Store) -> Arc<Workload> {
    let mut workload = workload_with_transfers(sweep, Some(store));
    if !workload.file_graph.files.is_empty() {
        Arc::make_mut(&mut workload).file_graph.bars_duplicates = true;
    }
    workload
}

fn is_remote(host: &Host) -> bool {
    host.access != Access::Local
}
