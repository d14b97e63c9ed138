//! The transfers of a plan that is being built. Each takes the first gap on its link once its file exists.

use std::cell::Cell;

use gleaner_model::{Bar, Direction, DiskId, FileGraph, FileId, HostId, Seconds, Shipment, Storage, TaskId, Transfer};

use super::calendar::Calendar;

#[derive(Clone)]
pub(super) struct Traffic<'a> {
    freight: &'a FileGraph,
    storage: Storage,
    links: Vec<Calendar>,
    /// When each task that has been booked is done.
    done: Vec<Option<Seconds>>,
    /// Each disk's last answer, as its hosts ask in turn. It holds until the next booking.
    answers: Vec<Cell<Option<(usize, TaskId, Arrival)>>>,
    bookings: usize,
    pub(super) shipments: Vec<Shipment>,
}

/// When a task's inputs are all on a disk, and the last that has to be sent for that.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrival {
    pub(super) time: Seconds,
    pub(super) last: Option<FileId>,
}

impl<'a> Traffic<'a> {
    pub(super) fn new(freight: &'a FileGraph, tasks: usize) -> Self {
        let storage = freight.storage.clone();
        let links = Vec::from_iter(storage.links.iter().map(|link| Calendar::free_from(link.free)));
        let answers = vec![Cell::new(None); links.len()];
        Self { freight, storage, links, done: vec![None; tasks], answers, bookings: 0, shipments: Vec::new() }
    }

    pub(super) fn disk(&self, host: HostId) -> DiskId {
        self.storage.disk(host)
    }

    pub(super) fn arrival(&self, task: TaskId, host: HostId, ready: impl FnOnce() -> Seconds) -> Arrival {
        let answer = &self.answers[self.storage.disk(host).index()];
        let known = answer.get().filter(|&(bookings, asked, _)| (bookings, asked) == (self.bookings, task));
        let arrival = known.map_or_else(|| self.arrival_without(task, host, ready(), &[]), |(.., arrival)| arrival);
        answer.set(Some((self.bookings, task, arrival)));
        arrival
    }

    /// As if it did not need those files, which are sorted.
    pub(super) fn arrival_without(&self, task: TaskId, host: HostId, ready: Seconds, files: &[FileId]) -> Arrival {
        let inputs = self.freight.inputs(task).iter().copied().filter(|file| files.binary_search(file).is_err());
        self.route(inputs, self.storage.disk(host), ready, |_| {})
    }

    /// How long its outputs would take to come back over a free link.
    pub(super) fn return_time(&self, task: TaskId, host: HostId) -> Seconds {
        let link = self.storage.link(self.storage.disk(host));
        let times = self.freight.downloads(task).map(|file| link.time_for(self.freight.file(file).size));
        times.reduce(|sum, time| sum + time).map_or(Seconds::ZERO, |sum| sum + link.latency)
    }

    /// Returns when the task is done. A second bar for it is a duplicate, whose outputs stay where they are.
    pub(super) fn book(&mut self, bar: &Bar, ready: Seconds) -> Seconds {
        let (freight, disk, mut shipments) = (self.freight, self.storage.disk(bar.host), Vec::new());
        self.bookings += 1;
        self.route(freight.inputs(bar.task).iter().copied(), disk, ready, |shipment| shipments.push(shipment));
        shipments.into_iter().for_each(|shipment| self.take(shipment));
        if let Some(done) = self.done[bar.task.index()] {
            // Just after the original's, so that other disks are served from that one.
            let made = Seconds(bar.end.max(done).0.next_up());
            freight.outputs(bar.task).iter().for_each(|&file| self.storage.put(file, Some(disk), made));
            return done;
        }
        freight.outputs(bar.task).iter().for_each(|&file| self.storage.put(file, Some(disk), bar.end));
        let mut done = bar.end;
        for file in freight.downloads(bar.task) {
            let shipment = self.carry(Transfer { file, way: Direction::Fetch, disk }, bar.end);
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
        mut note: impl FnMut(Shipment),
    ) -> Arrival {
        let (mut arrival, mut missing) = (Arrival::default(), Vec::new());
        for file in files {
            match self.storage.since(file, Some(disk)) {
                Some(time) => arrival.time = arrival.time.max(time),
                None => missing.push((self.storage.source(file).unwrap_or((None, ready)), file)),
            }
        }
        missing.sort_unstable();
        for from_one_disk in missing.chunk_by_mut(|(one, _), (next, _)| one.0 == next.0) {
            let mut free = Seconds::ZERO;
            for ((spot, time), file) in from_one_disk {
                let Some(disk) = spot.take() else { break };
                let shipment = self.carry(Transfer { file: *file, way: Direction::Fetch, disk }, free.max(*time));
                (free, *time) = (shipment.end, shipment.arrival);
                note(shipment);
            }
        }
        missing.sort_unstable();
        let mut free = Seconds::ZERO;
        for ((_, time), file) in missing {
            let shipment = self.carry(Transfer { file, way: Direction::Send, disk }, free.max(time));
            (free, arrival) = (shipment.end, Arrival { time: arrival.time.max(shipment.arrival), last: Some(file) });
            note(shipment);
        }
        arrival
    }

    fn carry(&self, transfer: Transfer, ready: Seconds) -> Shipment {
        let link = self.storage.link(transfer.disk);
        let length = link.time_for(self.freight.file(transfer.file).size);
        let start = link.bandwidth.map_or(ready, |_| self.links[transfer.disk.index()].opening(ready, length).0);
        Shipment { transfer, start, end: start + length, arrival: start + length + link.latency }
    }

    fn take(&mut self, shipment: Shipment) {
        let Shipment { transfer, start, end, arrival } = shipment;
        self.links[transfer.disk.index()].take(start, end);
        if !self.storage.has(transfer.file, transfer.source()) {
            self.storage.put(transfer.file, transfer.source(), start);
        }
        self.storage.put(transfer.file, transfer.target(), arrival);
        self.shipments.push(shipment);
    }
}
