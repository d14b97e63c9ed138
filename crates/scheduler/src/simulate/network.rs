//! Transfers in virtual time, and the disks that are lost with their hosts.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, FileId, HostId, Transfer};

use super::job::Phase;
use super::{Event, SimulatedOutcome, Simulation};

impl Simulation<'_> {
    pub(super) fn carry(&mut self, transfer: Transfer) {
        let size = self.engine.planning_input().workload.file_graph.file(transfer.file).size;
        let link = self.engine.storage().link(transfer.disk);
        self.ledger.moved.0 = self.ledger.moved.0.saturating_add(size.0);
        let end = self.now + link.time_for(size);
        self.agenda
            .extend([(end, Event::Carried(transfer)), (end + link.latency, Event::Arrival(transfer))].map(Reverse));
    }

    /// For those that the engine had started before the simulation began.
    pub(super) fn take_over_transfers(&mut self) {
        for (transfer, arrival) in self.engine.transfers() {
            let arrival = (arrival - self.origin).max(self.now);
            let end = (arrival - self.engine.storage().link(transfer.disk).latency).max(self.now);
            self.agenda.extend([(end, Event::Carried(transfer)), (arrival, Event::Arrival(transfer))].map(Reverse));
        }
    }

    /// Lets the jobs that wait for files go on, if they have them now.
    pub(super) fn wake(&mut self) {
        for id in Vec::from_iter(self.waiting.iter().copied()) {
            self.go_on(id);
        }
    }

    pub(super) fn go_on(&mut self, id: AttemptId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let missing = self.engine.first_missing(&job.attempt, job.supplied);
        job.supplied = missing.unwrap_or(usize::MAX);
        match job.phase {
            Phase::Staging if missing.is_none() => self.launch(id),
            Phase::Fetching(_) if self.engine.has_delivered(&job.attempt) => self.end(id, SimulatedOutcome::Done),
            _ => _ = self.waiting.insert(id),
        }
    }

    /// What tasks made on the host's disk is gone once all of that disk's hosts are down.
    pub(super) fn lose_disk_of(&mut self, host: HostId) {
        let (storage, freight) = (self.engine.storage(), &self.engine.planning_input().workload.file_graph);
        let Some(&disk) = storage.disks.get(host.index()) else { return };
        if self
            .sites
            .iter()
            .zip(&storage.disks)
            .all(|(site, &it)| it != disk || site.as_ref().is_none_or(|site| site.is_down))
        {
            let made = freight.task_files.iter().flat_map(|luggage| &luggage.outputs).copied();
            let gone: Vec<FileId> = made.filter(|&file| storage.has(file, Some(disk))).collect();
            gone.into_iter().for_each(|file| self.engine.handle_file_gone(file, disk, self.origin + self.now));
        }
    }
}
