//! The GPUs and counted resources that are not in use.

use super::{Devices, GpuSet, Market, Wish};
use crate::HostId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supply {
    /// By host.
    pub gpus: Vec<Devices>,
    /// By resource. It is below zero if hosts turn out to hold more than there is.
    pub counts: Vec<i64>,
}

impl Supply {
    pub fn whole(market: &Market) -> Self {
        Self {
            gpus: market.offers.iter().map(|offer| Devices::of(offer.gpus)).collect(),
            counts: market.resources.iter().map(|resource| resource.count.into()).collect(),
        }
    }

    /// The first resource of which too little is left.
    pub fn shortage(&self, wish: &Wish) -> Option<usize> {
        wish.uses.iter().find(|&&(resource, count)| self.counts[resource] < count.into()).map(|&(resource, _)| resource)
    }

    pub fn covers(&self, wish: &Wish, host: HostId, allowed: GpuSet) -> bool {
        self.shortage(wish).is_none() && self.gpus[host.index()].has(wish.gpus, allowed)
    }
}
