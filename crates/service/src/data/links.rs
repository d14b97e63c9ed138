//! What transfers have shown of each disk's link, and the workload that plans are made from because of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Access, Host, HostId, Link, Seconds, SweepId, Workload};
use gleaner_spec::Sweep;
use gleaner_store::Store;

use crate::core::Core;

/// Planning with files takes longer, so a measured link counts only if all files together would keep it busy for this long.
const WORTH_PLANNING: Seconds = Seconds(1.0);

/// With its files, if they take time. A remote disk that has not been measured is taken to be like the slowest that has.
pub(crate) fn laden(sweep: &Sweep, store: Option<&Store>) -> Arc<Workload> {
    let measured = Vec::from_iter(
        sweep.hosts.iter().map(|host| store?.intermediates().link(&host.access).ok()?.filter(|_| is_measured(host))),
    );
    let Some(&slowest) = measured.iter().flatten().min_by_key(|link| link.bandwidth) else { return sweep.laden(false) };
    let mut workload = sweep.laden(true);
    if workload.file_graph.files.is_empty() {
        return workload;
    }
    let freight = &mut Arc::make_mut(&mut workload).file_graph;
    let (is_declared, all) = (freight.takes_time(), freight.files.iter().map(|file| file.size).sum());
    let guessed = sweep.hosts.iter().map(|host| is_measured(host).then_some(slowest));
    for (host, link) in measured.into_iter().enumerate().chain(guessed.enumerate()) {
        let disk = freight.storage.disks[host].index();
        freight.storage.links[disk] = freight.storage.links[disk].or(link.unwrap_or_default());
    }
    if is_declared || slowest.time_for(all) >= WORTH_PLANNING { workload } else { sweep.workload.clone() }
}

/// The same for a real run, which runs each task once.
pub(crate) fn laden_for_running(sweep: &Sweep, store: &Store) -> Arc<Workload> {
    let mut workload = laden(sweep, Some(store));
    if !workload.file_graph.files.is_empty() {
        Arc::make_mut(&mut workload).file_graph.bars_duplicates = true;
    }
    workload
}

fn is_measured(host: &Host) -> bool {
    host.access != Access::Local
}

impl Core {
    pub(crate) fn note_link(&mut self, sweep: SweepId, host: HostId) -> Option<()> {
        let live = self.sweeps.get(&sweep)?;
        let description = live.edition.sweep.hosts.get(host.index()).filter(|host| is_measured(host))?;
        let measured = self.connection(live.members.get(host.index())?.station)?.measured_link()?;
        let declared = description.disk.as_ref().map_or_else(Link::default, |disk| disk.link);
        self.batch.intermediates().link(&description.access, measured);
        self.dispatcher.handle_link(sweep, host, declared.or(measured));
        Some(())
    }

    /// Tells the engine which hosts have turned out to share a disk.
    pub(crate) fn show_disks(&mut self, sweep: SweepId) -> Option<()> {
        self.dispatcher.engine(sweep).filter(|engine| engine.do_files_take_time())?;
        let (mut firsts, clock) = (BTreeMap::new(), self.clock());
        for (host, member) in self.sweeps.get(&sweep)?.members.iter().enumerate() {
            if let Some(workspace) = member.workspace() {
                let first = *firsts.entry(&workspace.disk).or_insert(HostId::new(host));
                self.dispatcher.handle_disk(sweep, HostId::new(host), first, clock);
            }
        }
        Some(())
    }
}
