//! The GPUs and counted resources that are not in use.

use super::{GpuAllocator, GpuSet, MatchTable, Requirements};
use crate::HostId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FreeResources {
    /// Each host's GPUs, indexed by `HostId`.
    pub gpus: Vec<GpuAllocator>,
    /// How many are left of each resource. A count is below zero if hosts turn out to hold more than there is.
    pub counts: Vec<i64>,
}

impl FreeResources {
    /// Everything that the table's hosts have, with nothing in use.
    pub fn whole(table: &MatchTable) -> Self {
        Self {
            gpus: table.hosts.iter().map(|host| GpuAllocator::of(host.gpus)).collect(),
            counts: table.resources.iter().map(|resource| resource.count.into()).collect(),
        }
    }

    /// The first resource of which too little is left for such a task.
    pub fn shortage(&self, required: &Requirements) -> Option<usize> {
        let short = required.uses.iter().find(|&&(resource, count)| self.counts[resource] < count.into());
        short.map(|&(resource, _)| resource)
    }

    /// Whether enough is free for such a task to start on the host, with GPUs from among `allowed`.
    pub fn covers(&self, required: &Requirements, host: HostId, allowed: GpuSet) -> bool {
        self.shortage(required).is_none() && self.gpus[host.index()].has(required.gpus, allowed)
    }
}
