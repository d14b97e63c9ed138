//! Disks, their links to the submitter, and where each file is.

use super::{Bytes, DiskId, FileId, HostId, Seconds};

#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// The disk of each host.
    pub disks: Vec<DiskId>,
    /// The link of each disk.
    pub links: Vec<Link>,
    /// Where each file is and from when, sorted by place, up to the last file that is anywhere.
    copies: Vec<Vec<(Location, Seconds)>>,
}

/// A disk, or with `None` the submitter.
pub type Location = Option<DiskId>;

/// A disk's connection to the submitter. It carries one file at a time, either way, so transfers share its speed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Link {
    /// Bytes a second. With `None`, size takes no time.
    pub bandwidth: Option<Bytes>,
    /// A file arrives this long after it has left the link to the next.
    pub latency: Seconds,
    /// The link carries other files until this time.
    pub free: Seconds,
}

impl Link {
    /// For how long a file keeps the link busy. Even an empty one has to wait its turn.
    pub fn time_for(&self, size: Bytes) -> Seconds {
        self.bandwidth.map_or(Seconds::ZERO, |bandwidth| Seconds(size.0.max(1) as f64 / bandwidth.0.max(1) as f64))
    }

    /// Fills in from what was measured whatever was not declared.
    pub fn or(self, measured: Self) -> Self {
        let latency = if self.latency > Seconds::ZERO { self.latency } else { measured.latency };
        Self { bandwidth: self.bandwidth.or(measured.bandwidth), latency, ..self }
    }

    pub fn takes_time(&self) -> bool {
        self.bandwidth.is_some() || self.latency > Seconds::ZERO
    }
}

impl Storage {
    pub fn disk(&self, host: HostId) -> DiskId {
        self.disks[host.index()]
    }

    pub fn link(&self, disk: DiskId) -> Link {
        self.links[disk.index()]
    }

    /// Where the file is or will be, and from when.
    pub fn copies(&self, file: FileId) -> &[(Location, Seconds)] {
        self.copies.get(file.index()).map_or(&[], Vec::as_slice)
    }

    pub fn since(&self, file: FileId, location: Location) -> Option<Seconds> {
        let copies = self.copies(file);
        copies.binary_search_by_key(&location, |&(location, _)| location).ok().map(|found| copies[found].1)
    }

    pub fn has(&self, file: FileId, location: Location) -> bool {
        self.since(file, location).is_some()
    }

    /// The submitter if it has the file, and else the disk that had it first.
    pub fn source(&self, file: FileId) -> Option<(Location, Seconds)> {
        let copies = self.copies(file);
        copies
            .first()
            .filter(|(location, _)| location.is_none())
            .or_else(|| copies.iter().min_by_key(|(_, time)| *time))
            .copied()
    }

    /// Notes that the file is there from that time, if not sooner.
    pub fn put(&mut self, file: FileId, location: Location, time: Seconds) {
        self.copies.resize_with(self.copies.len().max(file.index() + 1), Vec::new);
        let copies = &mut self.copies[file.index()];
        match copies.binary_search_by_key(&location, |&(location, _)| location) {
            Ok(found) => copies[found].1 = copies[found].1.min(time),
            Err(place) => copies.insert(place, (location, time)),
        }
    }

    pub fn remove(&mut self, file: FileId, location: Location) {
        if let Some(copies) = self.copies.get_mut(file.index()) {
            copies.retain(|&(other, _)| other != location);
        }
    }
}
