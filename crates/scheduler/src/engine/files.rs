//! What the engine asks and is told about files. It needs a workload with freight.
//!
//! An attempt holds its slot from `poll_start` on, and begins once no input is missing. Inputs that the plan foresaw are
//! sent ahead, while other tasks run.

use gleaner_model::{AttemptId, Direction, DiskId, FileId, HostId, Link, Seconds, Storage, TaskId, Transfer};

use super::carrier::Turn;
use super::{Attempt, Engine};

/// A transfer that was not foreseen goes first, and holds up all others on its link. So it is charged for waiting
/// behind them, up to this many times its own length.
const COURTESY: f64 = 10.0;

impl Engine {
    /// The next transfer to start. Call it until it gives `None`, after `poll_start`.
    pub fn poll_transfer(&mut self, now: Seconds) -> Option<Transfer> {
        self.carrier.poll(now)
    }

    /// The transfer's last byte is on its way, so its link can take the next. Telling this is optional.
    pub fn handle_link_free(&mut self, transfer: Transfer) {
        self.carrier.free_link(transfer);
    }

    /// One that broke off is asked for again.
    pub fn handle_transfer(&mut self, transfer: Transfer, has_arrived: bool, now: Seconds) {
        self.carrier.free_link(transfer);
        self.carrier.under_way.remove(&transfer);
        if has_arrived { self.carrier.note(transfer.file, transfer.target(), true) } else { self.supply_all(now) }
    }

    /// For a driver that moves files on demand, and polls no transfers: the task's inputs are on the host's disk.
    pub fn handle_supplied(&mut self, task: TaskId, host: HostId) {
        for file in Vec::from_iter(self.missing(task, host)) {
            let send = Transfer { file, way: Direction::Send, disk: self.storage().disk(host) };
            if !self.carrier.is_wanted(send) {
                self.timetable.stray();
            }
            self.carrier.note(file, send.source(), true);
            self.carrier.note(file, send.target(), true);
        }
    }

    /// If that was the last copy of what a task made, the task is [lost](Self::handle_loss).
    pub fn handle_file_gone(&mut self, file: FileId, disk: DiskId, now: Seconds) {
        self.carrier.note(file, Some(disk), false);
        self.carrier.find_source(file);
        if let Some(maker) = self.carrier.makers[file.index()].filter(|_| self.storage().source(file).is_none()) {
            self.handle_loss(maker, now);
        }
        self.supply_all(now);
    }

    /// The host turns out to use the other's disk.
    pub fn handle_disk(&mut self, host: HostId, other: HostId, now: Seconds) {
        if !self.workload.file_graph.files.is_empty() && self.storage().disk(host) != self.storage().disk(other) {
            self.carrier.storage.disks[host.index()] = self.storage().disk(other);
            self.timetable.stray();
            self.supply_all(now);
        }
    }

    /// That of the host's disk, as measured.
    pub fn handle_link(&mut self, host: HostId, link: Link) {
        if let Some(disk) = self.carrier.storage.disks.get(host.index()) {
            let known = &mut self.carrier.storage.links[disk.index()];
            *known = Link { free: known.free, ..link };
            self.timetable.stray();
        }
    }

    /// The attempt has succeeded, and its outputs are on its disk. Those that are downloaded will be asked for.
    pub fn handle_outputs(&mut self, id: AttemptId, now: Seconds) {
        let Some(&attempt) = self.attempts.get(&id) else { return };
        if !attempt.is_duplicate {
            self.check_punctuality(attempt.task, now);
            self.infer_load(&attempt, now);
        }
        if self.workload.file_graph.files.is_empty() {
            return;
        }
        for &file in self.workload.file_graph.outputs(attempt.task) {
            self.carrier.note(file, Some(self.carrier.storage.disk(attempt.host)), true);
            if !attempt.is_duplicate {
                self.carrier.find_source(file);
            }
        }
        self.attempts.insert(id, Attempt { has_outputs: true, ..attempt });
        self.supply(&Attempt { has_outputs: true, ..attempt }, now);
    }

    pub fn storage(&self) -> &Storage {
        &self.carrier.storage
    }

    /// Those under way, each with the time at which it should arrive.
    pub fn transfers(&self) -> Vec<(Transfer, Seconds)> {
        self.carrier.under_way.iter().map(|(&transfer, &arrival)| (transfer, arrival)).collect()
    }

    /// The position among its inputs of the first that is not on its disk, of those `from` there on.
    pub fn first_missing(&self, attempt: &Attempt, from: usize) -> Option<usize> {
        let inputs = self.workload.file_graph.inputs(attempt.task);
        (from..inputs.len()).find(|&input| !self.storage().has(inputs[input], Some(self.storage().disk(attempt.host))))
    }

    /// Whether the submitter has all of its outputs that are downloaded.
    pub fn has_delivered(&self, attempt: &Attempt) -> bool {
        attempt.is_duplicate
            || self.workload.file_graph.downloads(attempt.task).all(|file| self.storage().has(file, None))
    }

    fn missing(&self, task: TaskId, host: HostId) -> impl Iterator<Item = FileId> {
        let inputs = self.workload.file_graph.inputs(task).iter().copied();
        inputs.filter(move |&file| !self.storage().has(file, Some(self.storage().disk(host))))
    }

    /// The inputs of a ready task all exist, so the submitter has those that are not known to be anywhere.
    pub(super) fn locate_inputs(&mut self, task: TaskId) {
        for &file in self.workload.file_graph.inputs(task) {
            if self.carrier.storage.copies(file).is_empty() {
                self.carrier.note(file, None, true);
            }
        }
    }

    /// Asks for the transfers that the attempt waits for.
    pub(super) fn supply(&mut self, attempt: &Attempt, now: Seconds) {
        let (way, files) = match attempt {
            _ if attempt.is_cancelled || self.workload.file_graph.files.is_empty() => return,
            Attempt { has_outputs: true, is_duplicate: false, .. } => {
                (Direction::Fetch, Vec::from_iter(self.workload.file_graph.downloads(attempt.task)))
            }
            Attempt { has_begun: false, .. } => {
                let missing = self.missing(attempt.task, attempt.host);
                (Direction::Send, missing.filter(|&file| !self.is_duplicated_for(attempt, file)).collect())
            }
            _ => return,
        };
        for file in files {
            self.carrier.want(Transfer { file, way, disk: self.storage().disk(attempt.host) }, Turn::Needed(now));
            self.carrier.find_source(file);
        }
    }

    pub(super) fn supply_all(&mut self, now: Seconds) {
        if !self.workload.file_graph.files.is_empty() {
            Vec::from_iter(self.attempts.values().copied()).iter().for_each(|attempt| self.supply(attempt, now));
        }
    }

    /// About how long the task would wait for its inputs on that host.
    pub(super) fn wait_for_inputs(&self, task: TaskId, host: HostId) -> Seconds {
        let (now, storage) = (self.attention.now, self.storage());
        let (mut queued, mut last) = (Seconds::ZERO, now);
        for file in self.missing(task, host) {
            let send = Transfer { file, way: Direction::Send, disk: storage.disk(host) };
            let link = storage.link(send.disk);
            last = last.max(self.carrier.under_way.get(&send).copied().unwrap_or_else(|| {
                let source = storage.source(file).and_then(|(spot, _)| spot);
                let fetch =
                    source.map(|disk| self.carrier.time_for(Transfer { disk, ..send }) + storage.link(disk).latency);
                queued += self.carrier.time_for(send) + fetch.unwrap_or_default();
                link.free.max(now) + queued + self.carrier.backlog_beside(send).min(queued * COURTESY) + link.latency
            }));
        }
        last - now
    }

    pub fn do_files_take_time(&self) -> bool {
        !self.workload.file_graph.files.is_empty() && self.storage().links.iter().any(Link::takes_time)
    }
}
