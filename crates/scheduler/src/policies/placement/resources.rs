//! When each GPU and each counted resource is free, as a plan is built from the left.

use std::collections::BTreeMap;

use gleaner_model::{Bar, GpuSet, Gpus, HostId, MatchTable, Requirements, Seconds};

#[derive(Clone)]
pub(crate) struct ResourceTimeline {
    /// For each host, the free thousandths of each GPU, by the GPU's index.
    gpus: Vec<Vec<FreeUnits>>,
    resources: Vec<FreeUnits>,
}

/// How many units are free for good from each time.
#[derive(Clone)]
struct FreeUnits(BTreeMap<Seconds, u32>);

impl FreeUnits {
    fn of(units: u32) -> Self {
        Self([(Seconds::ZERO, units)].into())
    }

    /// The first time from which `units` are free.
    fn opening(&self, units: u32) -> Seconds {
        let mut free = 0;
        let mut times = self.0.iter().skip_while(|&(_, more)| {
            free += more;
            free < units
        });
        times.next().map_or(Seconds::ZERO, |(&time, _)| time)
    }

    /// Takes the units that came free last before the bar, and so leaves the others for an earlier start.
    fn take(&mut self, mut units: u32, bar: &Bar) {
        let mut taken = 0;
        while units > 0
            && let Some((&time, &free)) = self.0.range(..=bar.start).next_back()
        {
            let part = free.min(units);
            if part == free {
                self.0.remove(&time);
            } else {
                self.0.insert(time, free - part);
            }
            units -= part;
            taken += part;
        }
        *self.0.entry(bar.end).or_default() += taken;
    }
}

impl ResourceTimeline {
    pub(super) fn new(matches: &MatchTable) -> Self {
        let per_gpu =
            |gpus: GpuSet| vec![FreeUnits::of(Gpus::ONE.0); gpus.indexes().last().map_or(0, |last| last as usize + 1)];
        Self {
            gpus: matches.hosts.iter().map(|offer| per_gpu(offer.gpus)).collect(),
            resources: matches.resources.iter().map(|resource| FreeUnits::of(resource.count)).collect(),
        }
    }

    /// The allowed GPUs of the host, sorted by when the task's share of each is free.
    fn gpu_openings(&self, gpus: Gpus, host: HostId, allowed: GpuSet) -> Vec<(Seconds, usize)> {
        let indexes = allowed.indexes().map(|index| index as usize).filter(|_| gpus != Gpus::NONE);
        let mut openings = Vec::from_iter(indexes.map(|gpu| (self.gpus[host.index()][gpu].opening(gpus.share()), gpu)));
        openings.sort();
        openings
    }

    /// When all the GPUs and resources that a task requires are free.
    pub(super) fn opening(&self, requirements: &Requirements, host: HostId, allowed: GpuSet) -> Seconds {
        let gpus = match requirements.gpus.devices() as usize {
            0 => None,
            1 => allowed
                .indexes()
                .map(|gpu| self.gpus[host.index()][gpu as usize].opening(requirements.gpus.share()))
                .min(),
            several => self.gpu_openings(requirements.gpus, host, allowed).get(several - 1).map(|&(time, _)| time),
        };
        let counted = requirements.uses.iter().map(|&(resource, count)| self.resources[resource].opening(count));
        counted.chain(gpus).max().unwrap_or_default()
    }

    pub(super) fn book(&mut self, requirements: &Requirements, bar: &Bar, allowed: GpuSet) {
        for &(resource, count) in &requirements.uses {
            self.resources[resource].take(count, bar);
        }
        let mut free = self.gpu_openings(requirements.gpus, bar.host, allowed);
        free.retain(|&(time, _)| time <= bar.start);
        // Best fit: a share goes to the GPU with the least to spare, as it will on the host.
        let spare =
            |gpu: usize| self.gpus[bar.host.index()][gpu].0.range(..=bar.start).map(|(_, free)| free).sum::<u32>();
        free.sort_by_key(|&(time, gpu)| (spare(gpu), std::cmp::Reverse(time)));
        for &(_, gpu) in free.iter().take(requirements.gpus.devices() as usize) {
            self.gpus[bar.host.index()][gpu].take(requirements.gpus.share(), bar);
        }
    }
}
