//! What tasks ask of hosts, and what each host can offer them.
//!
//! Tasks that ask for the same share one `Wish`, so an expression is evaluated once for each host and not for each task.

mod attributes;
mod expression;
mod gpus;
mod supply;

use std::sync::Arc;

pub use attributes::{Attributes, Gpu, HOST_ATTRIBUTES, Platform, TASK_ATTRIBUTES};
pub use expression::{Clause, Expression, Formula, Operator, Term, Value, ValueKind};
pub use gpus::{GpuAllocator, GpuGrant, GpuSet, Gpus};
pub use supply::Supply;

use super::{HostId, RequirementsId};

/// Something counted that tasks hold while they run, such as licences. Sweeps that use one name share it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub name: String,
    pub count: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub requires: Option<Formula>,
    pub rank: Option<Formula>,
    pub gpus: Gpus,
    /// The task's own `CUDA_VISIBLE_DEVICES`, which limits the GPUs that it can be granted.
    pub gpu_list: Option<String>,
    /// How many of each resource, by its place in the market.
    pub uses: Vec<(usize, u32)>,
}

/// What one host can do for each wish.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostMatch {
    /// The GPUs that the sweep may use there, and those of them that each wish may.
    pub gpus: GpuSet,
    pub gpus_by_wish: Vec<GpuSet>,
    /// By wish, and `None` where it is not met.
    pub ranks: Vec<Option<f64>>,
}

/// Empty for a sweep that has no wish.
#[derive(Clone, Debug, Default)]
pub struct MatchTable {
    pub wishes: Arc<[Requirements]>,
    pub resources: Arc<[Resource]>,
    /// By host.
    pub offers: Vec<Arc<HostMatch>>,
    is_rationed: bool,
}

/// Why a host does not meet a wish.
#[derive(Debug)]
pub enum Mismatch<'a> {
    Clause(&'a Formula, &'a Clause),
    /// The host has too few GPUs, or `CUDA_VISIBLE_DEVICES` allows too few of them.
    Gpus {
        has: u32,
        allowed: u32,
    },
    NotValid(&'a Resource),
}

impl Requirements {
    /// Its tasks can have to wait for more than a slot.
    pub fn is_rationed(&self) -> bool {
        self.gpus != Gpus::NONE || !self.uses.is_empty()
    }

    fn allowed_gpus(&self, host: &Attributes) -> GpuSet {
        self.gpu_list.as_ref().map_or(host.gpus, |list| host.gpus & GpuSet::named_by(list, &host.detected_gpus))
    }
}

impl MatchTable {
    pub fn new(wishes: Vec<Requirements>, resources: Vec<Resource>, hosts: impl Iterator<Item = Attributes>) -> Self {
        let is_rationed = wishes.iter().any(Requirements::is_rationed);
        let mut market = Self { wishes: wishes.into(), resources: resources.into(), offers: Vec::new(), is_rationed };
        market.offers = hosts.filter_map(|host| market.assess(&host)).collect();
        market
    }

    pub fn is_rationed(&self) -> bool {
        self.is_rationed
    }

    pub fn wants_gpus(&self) -> bool {
        self.wishes.iter().any(|wish| wish.gpus != Gpus::NONE)
    }

    /// `None` if there is nothing to assess.
    pub fn assess(&self, host: &Attributes) -> Option<Arc<HostMatch>> {
        let rank = |wish: &Requirements| wish.rank.as_ref().map_or(0.0, |rank| rank.number(host));
        let ranks = self.wishes.iter().map(|wish| self.mismatch(wish, host).is_none().then(|| rank(wish)));
        let gpus_by_wish = self.wishes.iter().map(|wish| wish.allowed_gpus(host)).collect();
        (!self.wishes.is_empty()).then(|| HostMatch { gpus: host.gpus, gpus_by_wish, ranks: ranks.collect() }.into())
    }

    pub fn mismatch<'a>(&'a self, wish: &'a Requirements, host: &Attributes) -> Option<Mismatch<'a>> {
        let unmet = |formula: &'a Formula| Some(Mismatch::Clause(formula, formula.unmet(host)?));
        let mut used = wish.uses.iter().map(|&(resource, _)| &self.resources[resource]);
        let allowed = wish.allowed_gpus(host).count();
        (wish.requires.as_ref().and_then(unmet))
            .or_else(|| (wish.gpus.devices() > allowed).then_some(Mismatch::Gpus { has: host.gpus_unlimited, allowed }))
            .or_else(|| used.find(|resource| !host.resources.contains(&resource.name)).map(Mismatch::NotValid))
    }

    pub fn allowed_gpus(&self, wish: RequirementsId, host: HostId) -> GpuSet {
        self.offers[host.index()].gpus_by_wish[wish.index()]
    }

    /// `None` if the host does not meet the wish.
    pub fn rank(&self, wish: RequirementsId, host: HostId) -> Option<f64> {
        self.offers[host.index()].ranks[wish.index()]
    }
}
