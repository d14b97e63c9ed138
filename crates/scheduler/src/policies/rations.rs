//! When each GPU and each counted resource is free, as a plan is built from the left.

use std::collections::BTreeMap;

use gleaner_model::{Bar, GpuSet, Gpus, HostId, MatchTable, Requirements, Seconds};

#[derive(Clone)]
pub(super) struct Rations {
    /// By host, a stack of thousandths for each GPU, by its index.
    gpus: Vec<Vec<Stack>>,
    resources: Vec<Stack>,
}

/// How many units are free for good from each time.
#[derive(Clone)]
struct Stack(BTreeMap<Seconds, u32>);

impl Stack {
    fn of(units: u32) -> Self {
        Self([(Seconds::ZERO, units)].into())
    }

    fn opening(&self, units: u32) -> Seconds {
        let mut free = 0;
        let mut times = self.0.iter().skip_while(|&(_, more)| {
            free += more;
            free < units
        });
        times.next().map_or(Seconds::ZERO, |(&time, _)| time)
    }

    /// Takes those that came free last, and so leaves the others for an earlier start.
    fn take(&mut self, mut units: u32, bar: &Bar) {
        let mut taken = 0;
        while units > 0
            && let Some((&time, &free)) = self.0.range(..=bar.start).next_back()
        {
            let part = free.min(units);
            if part == free {
                self.0.remove(&time)
            } else {
                self.0.insert(time, free - part)
            };
            (units, taken) = (units - part, taken + part);
        }
        *self.0.entry(bar.end).or_default() += taken;
    }
}

impl Rations {
    pub(super) fn new(market: &MatchTable) -> Self {
        let stacks =
            |gpus: GpuSet| vec![Stack::of(Gpus::ONE.0); gpus.indexes().last().map_or(0, |last| last as usize + 1)];
        Self {
            gpus: market.offers.iter().map(|offer| stacks(offer.gpus)).collect(),
            resources: market.resources.iter().map(|resource| Stack::of(resource.count)).collect(),
        }
    }

    /// The allowed GPUs of the host, by when they have room.
    fn gpu_openings(&self, gpus: Gpus, host: HostId, allowed: GpuSet) -> Vec<(Seconds, usize)> {
        let indexes = allowed.indexes().map(|index| index as usize).filter(|_| gpus != Gpus::NONE);
        let mut openings = Vec::from_iter(indexes.map(|gpu| (self.gpus[host.index()][gpu].opening(gpus.share()), gpu)));
        openings.sort();
        openings
    }

    /// When all that the wish takes is free.
    pub(super) fn opening(&self, wish: &Requirements, host: HostId, allowed: GpuSet) -> Seconds {
        let gpus = match wish.gpus.devices() as usize {
            0 => None,
            1 => allowed.indexes().map(|gpu| self.gpus[host.index()][gpu as usize].opening(wish.gpus.share())).min(),
            several => self.gpu_openings(wish.gpus, host, allowed).get(several - 1).map(|&(time, _)| time),
        };
        let counted = wish.uses.iter().map(|&(resource, count)| self.resources[resource].opening(count));
        counted.chain(gpus).max().unwrap_or_default()
    }

    pub(super) fn book(&mut self, wish: &Requirements, bar: &Bar, allowed: GpuSet) {
        wish.uses.iter().for_each(|&(resource, count)| self.resources[resource].take(count, bar));
        let mut free = self.gpu_openings(wish.gpus, bar.host, allowed);
        free.retain(|&(time, _)| time <= bar.start);
        // A share goes where there is least room, as it will on the host.
        let room =
            |gpu: usize| self.gpus[bar.host.index()][gpu].0.range(..=bar.start).map(|(_, free)| free).sum::<u32>();
        free.sort_by_key(|&(time, gpu)| (room(gpu), std::cmp::Reverse(time)));
        for &(_, gpu) in free.iter().take(wish.gpus.devices() as usize) {
            self.gpus[bar.host.index()][gpu].take(wish.gpus.share(), bar);
        }
    }
}
