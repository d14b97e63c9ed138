//! Whole and shared GPUs, and the ledger of one host's.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A part of one GPU or a whole number of them, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Gpus(pub(crate) u32);

impl Gpus {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ONE: Self = Self(1000);
    /// On one host.
    pub(crate) const MOST: u32 = u64::BITS;

    /// How many it is spread over.
    pub(crate) fn devices(self) -> u32 {
        self.0.div_ceil(Self::ONE.0)
    }

    /// What it takes of each.
    pub(crate) fn share(self) -> u32 {
        self.0.min(Self::ONE.0)
    }

    /// How many such fit on a host with so many GPUs.
    pub(crate) fn places(self, gpus: u32) -> u32 {
        gpus.checked_div(self.devices()).map_or(u32::MAX, |sets| sets * (Self::ONE.0 / self.share()))
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", f64::from(self.0) / f64::from(Self::ONE.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct GpuGrant {
    /// A bit for each index.
    devices: u64,
    share: u32,
}

impl GpuGrant {
    pub(crate) fn indexes(self) -> impl Iterator<Item = u32> {
        (0..u64::BITS - self.devices.leading_zeros()).filter(move |index| self.devices >> index & 1 == 1)
    }
}

/// Which of a host's GPUs guests may have, and how much of each is granted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Devices {
    open: Vec<u32>,
    /// By index, in thousandths.
    granted: Vec<u32>,
}

impl Devices {
    pub(crate) fn numbered(count: u32) -> Self {
        let mut devices = Self::default();
        devices.set_open(0..count);
        devices
    }

    /// What is granted of the others stays so.
    pub(crate) fn set_open(&mut self, indexes: impl IntoIterator<Item = u32>) {
        self.open = indexes.into_iter().filter(|&index| index < Gpus::MOST).collect();
        self.open.sort_unstable();
        self.open.dedup();
        let needed = self.open.last().map_or(0, |&last| last as usize + 1);
        self.granted.resize(needed.max(self.granted.len()), 0);
    }

    pub(crate) fn open(&self) -> u32 {
        self.open.len() as u32
    }

    fn with_room(&self, gpus: Gpus) -> impl Iterator<Item = u32> {
        self.open.iter().copied().filter(move |&index| self.granted[index as usize] + gpus.share() <= Gpus::ONE.0)
    }

    pub(crate) fn has(&self, gpus: Gpus) -> bool {
        gpus == Gpus::NONE || self.with_room(gpus).nth(gpus.devices() as usize - 1).is_some()
    }

    /// All or nothing. A share goes to the fullest GPU that has room, which keeps the others whole.
    pub(crate) fn take(&mut self, gpus: Gpus) -> Option<GpuGrant> {
        if gpus == Gpus::NONE {
            return Some(GpuGrant::default());
        }
        let mut fitting = Vec::from_iter(self.with_room(gpus));
        fitting.sort_by_key(|&index| Gpus::ONE.0 - self.granted[index as usize]);
        let chosen = fitting.get(..gpus.devices() as usize)?;
        chosen.iter().for_each(|&index| self.granted[index as usize] += gpus.share());
        Some(GpuGrant { devices: chosen.iter().map(|index| 1 << index).sum(), share: gpus.share() })
    }

    pub(crate) fn give_back(&mut self, grant: GpuGrant) {
        grant.indexes().for_each(|index| self.granted[index as usize] -= grant.share);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_gather_on_one_gpu_and_whole_ones_come_all_or_not_at_all() {
        let mut devices = Devices::default();
        devices.set_open([5, 1, 3, 200]);
        let mut take = |gpus| devices.take(Gpus(gpus)).map(|grant| Vec::from_iter(grant.indexes()));
        assert_eq!([take(500), take(3000), take(300)], [Some(vec![1]), None, Some(vec![1])]);
        assert_eq!([take(2000), take(300), take(200)], [Some(vec![3, 5]), None, Some(vec![1])]);
    }

    #[test]
    fn a_gpu_that_closes_and_opens_again_is_still_granted() {
        let mut devices = Devices::numbered(1);
        let grant = devices.take(Gpus::ONE).unwrap();
        devices.set_open([]);
        devices.set_open([0]);
        assert!(!devices.has(Gpus(1)));
        devices.give_back(grant);
        assert!(devices.has(Gpus::ONE));
    }
}
