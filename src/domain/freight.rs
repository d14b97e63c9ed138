//! The files that tasks need moved, and the links that carry them.

use std::collections::BTreeMap;

use super::{Bytes, Seconds, TaskId};

/// Files and disks are numbered. Files whose size is unknown or zero are left out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Freight {
    pub(crate) sizes: Vec<Bytes>,
    pub(crate) luggage: BTreeMap<TaskId, Luggage>,
    /// Each host's disk, by host id, and each disk's link to the submitter.
    pub(crate) disks: Vec<usize>,
    pub(crate) links: Vec<Link>,
    /// Disks and the files that are on them from the start.
    pub(crate) copies: Vec<(usize, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Luggage {
    pub(crate) sent: Vec<usize>,
    pub(crate) fetched: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    /// In a second. With `None`, size takes no time.
    pub(crate) bandwidth: Option<Bytes>,
    pub(crate) latency: Seconds,
}

impl Link {
    /// For how long a file keeps the link busy.
    pub(crate) fn time_for(&self, size: Bytes) -> Seconds {
        self.bandwidth.map_or(Seconds::ZERO, |bandwidth| Seconds(size.0 as f64 / bandwidth.0.max(1) as f64))
    }
}
