//! What tasks ask of hosts, and what each host can offer them.
//!
//! Tasks that ask for the same share one `Wish`, so an expression is evaluated once for each host and not for each task.

mod attributes;
mod expression;
mod gpus;
mod supply;

use std::sync::Arc;

pub(crate) use attributes::{Attributes, Gpu, HOST_ATTRIBUTES, Platform, TASK_ATTRIBUTES};
pub(crate) use expression::{Clause, Expression, Formula, Kind, Operator, Term, Value};
pub(crate) use gpus::{Devices, GpuGrant, Gpus};
pub(crate) use supply::Supply;

use super::{HostId, WishId};

/// Something counted that tasks hold while they run, such as licences. Sweeps that use one name share it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resource {
    pub(crate) name: String,
    pub(crate) count: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Wish {
    pub(crate) requires: Option<Formula>,
    pub(crate) rank: Option<Formula>,
    pub(crate) gpus: Gpus,
    /// How many of each resource, by its place in the market.
    pub(crate) uses: Vec<(usize, u32)>,
}

/// What one host can do for each wish.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Offer {
    pub(crate) gpus: u32,
    /// By wish, and `None` where it is not met.
    pub(crate) ranks: Vec<Option<f64>>,
}

/// Empty for a sweep that has no wish.
#[derive(Clone, Debug, Default)]
pub(crate) struct Market {
    pub(crate) wishes: Arc<[Wish]>,
    pub(crate) resources: Arc<[Resource]>,
    /// By host.
    pub(crate) offers: Vec<Arc<Offer>>,
    is_rationed: bool,
}

/// Why a host does not meet a wish.
#[derive(Debug)]
pub(crate) enum Mismatch<'a> {
    Clause(&'a Formula, &'a Clause),
    Gpus { has: u32 },
    NotValid(&'a Resource),
}

impl Wish {
    /// Its tasks can have to wait for more than a slot.
    pub(crate) fn is_rationed(&self) -> bool {
        self.gpus != Gpus::NONE || !self.uses.is_empty()
    }
}

impl Market {
    pub(crate) fn new(wishes: Vec<Wish>, resources: Vec<Resource>, hosts: impl Iterator<Item = Attributes>) -> Self {
        let is_rationed = wishes.iter().any(Wish::is_rationed);
        let mut market = Self { wishes: wishes.into(), resources: resources.into(), offers: Vec::new(), is_rationed };
        market.offers = hosts.filter_map(|host| market.assess(&host)).collect();
        market
    }

    pub(crate) fn is_rationed(&self) -> bool {
        self.is_rationed
    }

    pub(crate) fn wants_gpus(&self) -> bool {
        self.wishes.iter().any(|wish| wish.gpus != Gpus::NONE)
    }

    /// `None` if there is nothing to assess.
    pub(crate) fn assess(&self, host: &Attributes) -> Option<Arc<Offer>> {
        let rank = |wish: &Wish| wish.rank.as_ref().map_or(0.0, |rank| rank.number(host));
        let ranks = self.wishes.iter().map(|wish| self.mismatch(wish, host).is_none().then(|| rank(wish)));
        (!self.wishes.is_empty()).then(|| Offer { gpus: host.gpus, ranks: ranks.collect() }.into())
    }

    pub(crate) fn mismatch<'a>(&'a self, wish: &'a Wish, host: &Attributes) -> Option<Mismatch<'a>> {
        let unmet = |formula: &'a Formula| Some(Mismatch::Clause(formula, formula.unmet(host)?));
        let mut used = wish.uses.iter().map(|&(resource, _)| &self.resources[resource]);
        (wish.requires.as_ref().and_then(unmet))
            .or_else(|| (wish.gpus.devices() > host.gpus).then_some(Mismatch::Gpus { has: host.gpus }))
            .or_else(|| used.find(|resource| !host.resources.contains(&resource.name)).map(Mismatch::NotValid))
    }

    /// `None` if the host does not meet the wish.
    pub(crate) fn rank(&self, wish: WishId, host: HostId) -> Option<f64> {
        self.offers[host.index()].ranks[wish.index()]
    }
}
