//! The GPUs and counted resources that are not in use.

use super::{GpuAllocator, GpuSet, MatchTable, Requirements};
use crate::HostId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supply {
    /// By host.
    pub gpus: Vec<GpuAllocator>,
    /// By resource. It is below zero if hosts turn out to hold more than there is.
    pub counts: Vec<i64>,
}

impl Supply {
    pub fn whole(market: &MatchTable) -> Self {
        Self {
            gpus: market.offers.iter().map(|offer| GpuAllocator::of(offer.gpus)).collect(),
            counts: market.resources.iter().map(|resource| resource.count.into()).collect(),
        }
    }

    /// The first resource of which too little is left.
    pub fn shortage(&self, wish: &Requirements) -> Option<usize> {
        wish.uses.iter().find(|&&(resource, count)| self.counts[resource] < count.into()).map(|&(resource, _)| resource)
    }

    pub fn covers(&self, wish: &Requirements, host: HostId, allowed: GpuSet) -> bool {
        self.shortage(wish).is_none() && self.gpus[host.index()].has(wish.gpus, allowed)
    }
}
