//! Transfers in virtual time. Each disk has one link, which carries one file after another.

use std::collections::BTreeMap;

use crate::domain::{Bytes, Freight, HostId, Seconds, TaskId};

pub(super) struct Network<'a> {
    freight: &'a Freight,
    /// When each link is free.
    free: Vec<Seconds>,
    /// When a file is on a disk, by disk and file.
    arrivals: BTreeMap<(usize, usize), Seconds>,
    pub(super) moved: Bytes,
}

impl<'a> Network<'a> {
    pub(super) fn new(freight: &'a Freight) -> Self {
        let arrivals = freight.copies.iter().map(|&copy| (copy, Seconds::ZERO)).collect();
        Self { freight, free: vec![Seconds::ZERO; freight.links.len()], arrivals, moved: Bytes(0) }
    }

    /// When the task's inputs are all on the host's disk. Each is sent there once.
    pub(super) fn send(&mut self, task: TaskId, host: HostId, now: Seconds) -> Seconds {
        let Some(luggage) = self.freight.luggage.get(&task) else { return now };
        let disk = self.freight.disks[host.index()];
        let arrivals = luggage.sent.iter().map(|&file| {
            let arrival = self.arrivals.get(&(disk, file)).copied().unwrap_or_else(|| self.carry(file, disk, now));
            *self.arrivals.entry((disk, file)).or_insert(arrival)
        });
        arrivals.fold(now, Seconds::max)
    }

    /// When its outputs are all back.
    pub(super) fn fetch(&mut self, task: TaskId, host: HostId, now: Seconds) -> Seconds {
        let Some(luggage) = self.freight.luggage.get(&task) else { return now };
        let disk = self.freight.disks[host.index()];
        luggage.fetched.iter().map(|&file| self.carry(file, disk, now)).fold(now, Seconds::max)
    }

    fn carry(&mut self, file: usize, disk: usize, now: Seconds) -> Seconds {
        let (size, link) = (self.freight.sizes[file], self.freight.links[disk]);
        self.moved.0 = self.moved.0.saturating_add(size.0);
        self.free[disk] = self.free[disk].max(now) + link.time_for(size);
        self.free[disk] + link.latency
    }
}
