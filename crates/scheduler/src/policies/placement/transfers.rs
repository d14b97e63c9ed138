//! The transfers of a plan that is being built. Each takes the first gap on its link once its file exists.

use std::cell::Cell;

use gleaner_model::{
    Bar, Direction, DiskId, FileGraph, FileId, HostId, PlannedTransfer, Seconds, Storage, TaskId, Transfer,
};

use super::free_intervals::FreeIntervals;

#[derive(Clone)]
pub(crate) struct TransferTimeline<'a> {
    file_graph: &'a FileGraph,
    storage: Storage,
    links: Vec<FreeIntervals>,
    /// When each task that has been booked is done.
    done: Vec<Option<Seconds>>,
    /// Each disk's last answer from `arrival`, as its hosts ask in turn. It holds until the next booking.
    answers: Vec<Cell<Option<(usize, TaskId, Arrival)>>>,
    bookings: usize,
    shipments: Vec<PlannedTransfer>,
}

/// When a task's inputs are all on a disk, and the last that has to be sent for that.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrival {
    pub(crate) time: Seconds,
    pub(crate) last: Option<FileId>,
}

impl<'a> TransferTimeline<'a> {
    pub(crate) fn new(file_graph: &'a FileGraph, tasks: usize) -> Self {
        let storage = file_graph.storage.clone();
        let links = Vec::from_iter(storage.links.iter().map(|link| FreeIntervals::free_from(link.free)));
        let answers = vec![Cell::new(None); links.len()];
        Self { file_graph, storage, links, done: vec![None; tasks], answers, bookings: 0, shipments: Vec::new() }
    }

    /// How many transfers have been booked.
    pub(crate) fn shipped(&self) -> usize {
        self.shipments.len()
    }

    pub(crate) fn into_shipments(self) -> Vec<PlannedTransfer> {
        self.shipments
    }

    pub(crate) fn disk(&self, host: HostId) -> DiskId {
        self.storage.disk(host)
    }

    /// When the task's inputs could all be on the host's disk.
    pub(crate) fn arrival(&self, task: TaskId, host: HostId, ready: impl FnOnce() -> Seconds) -> Arrival {
        let answer = &self.answers[self.storage.disk(host).index()];
        let known = answer.get().filter(|&(bookings, asked, _)| (bookings, asked) == (self.bookings, task));
        let arrival = known.map_or_else(|| self.arrival_without(task, host, ready(), &[]), |(.., arrival)| arrival);
        answer.set(Some((self.bookings, task, arrival)));
        arrival
    }

    /// Like `arrival`, as if the task did not need `files`, which are sorted.
    pub(crate) fn arrival_without(&self, task: TaskId, host: HostId, ready: Seconds, files: &[FileId]) -> Arrival {
        let inputs = self.file_graph.inputs(task).iter().copied().filter(|file| files.binary_search(file).is_err());
        self.route(inputs, self.storage.disk(host), ready, |_| {})
    }

    /// How long the task's outputs would take to come back over a free link.
    pub(crate) fn return_time(&self, task: TaskId, host: HostId) -> Seconds {
        let link = self.storage.link(self.storage.disk(host));
        let times = self.file_graph.downloads(task).map(|file| link.time_for(self.file_graph.file(file).size));
        times.reduce(|sum, time| sum + time).map_or(Seconds::ZERO, |sum| sum + link.latency)
    }

    /// Books the transfers of a bar, and returns when its task is done. A task's second bar is a duplicate, whose
    /// outputs stay where they are.
    pub(crate) fn book(&mut self, bar: &Bar, ready: Seconds) -> Seconds {
        let file_graph = self.file_graph;
        let disk = self.storage.disk(bar.host);
        let mut shipments = Vec::new();
        self.bookings += 1;
        self.route(file_graph.inputs(bar.task).iter().copied(), disk, ready, |shipment| shipments.push(shipment));
        for shipment in shipments {
            self.take(shipment);
        }
        if let Some(done) = self.done[bar.task.index()] {
            // Just after the original's, so that other disks are served from that one.
            let made = Seconds(bar.end.max(done).0.next_up());
            for &file in file_graph.outputs(bar.task).iter() {
                self.storage.put(file, Some(disk), made);
            }
            return done;
        }
        for &file in file_graph.outputs(bar.task).iter() {
            self.storage.put(file, Some(disk), bar.end);
        }
        let mut done = bar.end;
        for file in file_graph.downloads(bar.task) {
            let shipment = self.carry(Transfer { file, direction: Direction::Fetch, disk }, bar.end);
            done = done.max(shipment.arrival);
            self.take(shipment);
        }
        *self.done[bar.task.index()].insert(done)
    }

    /// Brings the missing files to the submitter, and from there to the disk, each in the order in which they can go.
    fn route(
        &self,
        files: impl Iterator<Item = FileId>,
        disk: DiskId,
        ready: Seconds,
        mut note: impl FnMut(PlannedTransfer),
    ) -> Arrival {
        let mut arrival = Arrival::default();
        let mut missing = Vec::new();
        for file in files {
            match self.storage.since(file, Some(disk)) {
                Some(time) => arrival.time = arrival.time.max(time),
                None => missing.push((self.storage.source(file).unwrap_or((None, ready)), file)),
            }
        }
        missing.sort_unstable();
        for from_one_disk in missing.chunk_by_mut(|(one, _), (next, _)| one.0 == next.0) {
            let mut free = Seconds::ZERO;
            for ((location, time), file) in from_one_disk {
                let Some(disk) = location.take() else { break };
                let shipment = self.carry(Transfer { file: *file, direction: Direction::Fetch, disk }, free.max(*time));
                free = shipment.end;
                *time = shipment.arrival;
                note(shipment);
            }
        }
        missing.sort_unstable();
        let mut free = Seconds::ZERO;
        for ((_, time), file) in missing {
            let shipment = self.carry(Transfer { file, direction: Direction::Send, disk }, free.max(time));
            free = shipment.end;
            arrival = Arrival { time: arrival.time.max(shipment.arrival), last: Some(file) };
            note(shipment);
        }
        arrival
    }

    /// The transfer in the first gap on its link from `ready` on. Nothing is booked.
    fn carry(&self, transfer: Transfer, ready: Seconds) -> PlannedTransfer {
        let link = self.storage.link(transfer.disk);
        let length = link.time_for(self.file_graph.file(transfer.file).size);
        let start = link.bandwidth.map_or(ready, |_| self.links[transfer.disk.index()].opening(ready, length).0);
        PlannedTransfer { transfer, start, end: start + length, arrival: start + length + link.latency }
    }

    fn take(&mut self, shipment: PlannedTransfer) {
        let PlannedTransfer { transfer, start, end, arrival } = shipment;
        self.links[transfer.disk.index()].take(start, end);
        if !self.storage.has(transfer.file, transfer.source()) {
            self.storage.put(transfer.file, transfer.source(), start);
        }
        self.storage.put(transfer.file, transfer.target(), arrival);
        self.shipments.push(shipment);
    }
}
