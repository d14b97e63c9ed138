//! Whole and shared GPUs, and the allocation of one host's GPUs to tasks.

use std::fmt;
use std::ops::{BitAnd, BitOr};

use serde::{Deserialize, Serialize};

use super::Gpu;

/// A part of one GPU or a whole number of them, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gpus(pub u32);

impl Gpus {
    pub const NONE: Self = Self(0);
    pub const ONE: Self = Self(1000);
    /// The most GPUs that one host can have.
    pub const MOST: u32 = u64::BITS;

    pub fn whole(devices: u32) -> Self {
        Self(devices.saturating_mul(Self::ONE.0))
    }

    /// How many devices this amount is spread over.
    pub fn devices(self) -> u32 {
        self.0.div_ceil(Self::ONE.0)
    }

    /// The thousandths that this amount takes of each of its devices.
    pub fn share(self) -> u32 {
        self.0.min(Self::ONE.0)
    }

    /// How many tasks that each need this amount fit on a host with `gpus` GPUs.
    pub fn tasks_that_fit(self, gpus: u32) -> u32 {
        gpus.checked_div(self.devices()).map_or(u32::MAX, |sets| sets * (Self::ONE.0 / self.share()))
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", f64::from(self.0) / f64::from(Self::ONE.0))
    }
}

/// Some of a host's GPUs, with a bit for each index as `nvidia-smi` numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSet(u64);

impl GpuSet {
    pub const ALL: Self = Self(u64::MAX);
    /// The environment variable that lists the GPUs which a process may use.
    pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

    /// The GPUs that a value of `CUDA_VISIBLE_DEVICES` names, by index or by the beginning of a UUID. As in CUDA, the
    /// list ends at the first entry that is neither, so that an empty value and `-1` both mean none.
    pub fn named_by(list: &str, detected: &[Gpu]) -> Self {
        let index_of = |entry: &str| {
            if !entry.starts_with("GPU-") {
                return entry.parse().ok();
            }
            match Vec::from_iter(detected.iter().filter(|gpu| gpu.uuid.starts_with(entry)))[..] {
                [only] => Some(only.index),
                _ => None,
            }
        };
        list.split(',').map(str::trim).map_while(index_of).collect()
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    pub fn contains(self, index: u32) -> bool {
        index < Gpus::MOST && self.0 >> index & 1 == 1
    }

    pub fn indexes(self) -> impl Iterator<Item = u32> {
        (0..u64::BITS - self.0.leading_zeros()).filter(move |&index| self.contains(index))
    }
}

impl FromIterator<u32> for GpuSet {
    fn from_iter<T: IntoIterator<Item = u32>>(indexes: T) -> Self {
        Self(indexes.into_iter().filter(|&index| index < Gpus::MOST).fold(0, |bits, index| bits | 1 << index))
    }
}

impl BitAnd for GpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for GpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The GPUs that one task was given, and the thousandths that it has of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuGrant {
    devices: GpuSet,
    share: u32,
}

impl GpuGrant {
    pub fn indexes(self) -> impl Iterator<Item = u32> {
        self.devices.indexes()
    }
}

/// Which of a host's GPUs guests may have, and how much of each is granted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuAllocator {
    open: GpuSet,
    /// The thousandths that are granted of each GPU, by its index.
    granted: Vec<u32>,
}

impl GpuAllocator {
    pub fn of(open: GpuSet) -> Self {
        let mut allocator = Self::default();
        allocator.set_open(open);
        allocator
    }

    /// Sets which GPUs guests may have. Grants on the other GPUs stay.
    pub fn set_open(&mut self, open: GpuSet) {
        self.open = open;
        self.make_room_for(open);
    }

    fn make_room_for(&mut self, gpus: GpuSet) {
        let needed = gpus.indexes().last().map_or(0, |last| last as usize + 1);
        self.granted.resize(needed.max(self.granted.len()), 0);
    }

    pub fn open(&self) -> GpuSet {
        self.open
    }

    fn with_room(&self, gpus: Gpus, allowed: GpuSet) -> impl Iterator<Item = u32> {
        (self.open & allowed).indexes().filter(move |&index| self.granted[index as usize] + gpus.share() <= Gpus::ONE.0)
    }

    pub fn has(&self, gpus: Gpus, allowed: GpuSet) -> bool {
        gpus == Gpus::NONE || self.with_room(gpus, allowed).nth(gpus.devices() as usize - 1).is_some()
    }

    /// Grants all of `gpus`, or nothing. A share goes to the fullest GPU that has room, which keeps the others whole.
    pub fn take(&mut self, gpus: Gpus, allowed: GpuSet) -> Option<GpuGrant> {
        if gpus == Gpus::NONE {
            return Some(GpuGrant::default());
        }
        let mut fitting = Vec::from_iter(self.with_room(gpus, allowed));
        fitting.sort_by_key(|&index| Gpus::ONE.0 - self.granted[index as usize]);
        let chosen = fitting.get(..gpus.devices() as usize)?;
        let grant = GpuGrant { devices: chosen.iter().copied().collect(), share: gpus.share() };
        self.record(grant);
        Some(grant)
    }

    /// Counts a grant, which another allocator may have made.
    pub fn record(&mut self, grant: GpuGrant) {
        self.make_room_for(grant.devices);
        for index in grant.indexes() {
            self.granted[index as usize] += grant.share;
        }
    }

    pub fn release(&mut self, grant: GpuGrant) {
        for index in grant.indexes() {
            self.granted[index as usize] -= grant.share;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_gather_on_one_gpu_and_whole_ones_come_all_or_not_at_all() {
        let mut devices = GpuAllocator::of(GpuSet::from_iter([5, 1, 3, 200]));
        let mut take = |gpus| devices.take(Gpus(gpus), GpuSet::ALL).map(|grant| Vec::from_iter(grant.indexes()));
        assert_eq!([take(500), take(3000), take(300)], [Some(vec![1]), None, Some(vec![1])]);
        assert_eq!([take(2000), take(300), take(200)], [Some(vec![3, 5]), None, Some(vec![1])]);
    }

    #[test]
    fn a_gpu_that_closes_and_opens_again_is_still_granted() {
        let mut devices = GpuAllocator::of(GpuSet(1));
        let grant = devices.take(Gpus::ONE, GpuSet::ALL).unwrap();
        devices.set_open(GpuSet(0));
        devices.set_open(GpuSet(1));
        assert!(!devices.has(Gpus(1), GpuSet::ALL));
        devices.release(grant);
        assert!(devices.has(Gpus::ONE, GpuSet::ALL));
    }

    #[test]
    fn a_list_names_gpus_by_index_or_uuid_up_to_its_first_bad_entry() {
        let gpu = |index, uuid: &str| Gpu { index, uuid: uuid.into(), model: String::new(), memory: None };
        let detected = [gpu(0, "GPU-aa11"), gpu(1, "GPU-ab22"), gpu(2, "GPU-cc33")];
        let named = |list| Vec::from_iter(GpuSet::named_by(list, &detected).indexes());
        assert_eq!(["2", "GPU-ab", "2, 0", "GPU-cc33,1,"].map(named), [vec![2], vec![1], vec![0, 2], vec![1, 2]]);
        assert_eq!(named("1,-1,2"), [1]);
        assert!(
            ["", "-1", "none", "GPU-a", "GPU-ff", "MIG-aa11", "999"].into_iter().all(|list| named(list).is_empty())
        );
    }
}
