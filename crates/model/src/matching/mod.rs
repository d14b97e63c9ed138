//! Matchmaking: what tasks require of hosts, and which hosts meet that. Start with [`MatchTable`].
//!
//! Tasks that ask for the same share one [`Requirements`], so an expression is evaluated once for each host and not for
//! each task.

mod attributes;
mod expression;
mod free;
mod gpus;

use std::sync::Arc;

pub use attributes::{Attributes, Gpu, HOST_ATTRIBUTES, Platform, TASK_ATTRIBUTES};
pub use expression::{Clause, Expression, Formula, Operator, Term, Value, ValueKind};
pub use free::FreeResources;
pub use gpus::{GpuAllocator, GpuGrant, GpuSet, Gpus};

use super::{HostId, RequirementsId};

/// Something counted that tasks hold while they run, such as licences. Sweeps that use one name share it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub name: String,
    pub count: u32,
}

/// What a task asks of a host, beyond CPUs and memory.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub requires: Option<Formula>,
    pub rank: Option<Formula>,
    pub gpus: Gpus,
    /// The task's own `CUDA_VISIBLE_DEVICES`, which limits the GPUs that it can be granted.
    pub gpu_list: Option<String>,
    /// How many of each resource the task holds, by the resource's index in [`MatchTable::resources`].
    pub uses: Vec<(usize, u32)>,
}

/// How one host meets each of a sweep's requirements.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostMatch {
    /// The GPUs that the sweep may use on the host.
    pub gpus: GpuSet,
    /// The GPUs that tasks may be granted on the host, indexed by `RequirementsId`.
    pub allowed_gpus: Vec<GpuSet>,
    /// The host's rank, indexed by `RequirementsId`. It is `None` where the host does not meet the requirements.
    pub ranks: Vec<Option<f64>>,
}

/// Each of a sweep's distinct requirements against each of its hosts. The table is empty if no task has any.
#[derive(Clone, Debug, Default)]
pub struct MatchTable {
    /// The requirements, indexed by `RequirementsId`.
    pub requirements: Arc<[Requirements]>,
    pub resources: Arc<[Resource]>,
    /// Each host's match, indexed by `HostId`.
    pub hosts: Vec<Arc<HostMatch>>,
    uses_consumables: bool,
}

/// Why a host does not meet a task's requirements.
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
    /// Whether such tasks need GPUs or counted resources, and so can have to wait for more than a slot.
    pub fn uses_consumables(&self) -> bool {
        self.gpus != Gpus::NONE || !self.uses.is_empty()
    }

    fn allowed_gpus(&self, host: &Attributes) -> GpuSet {
        self.gpu_list.as_ref().map_or(host.gpus, |list| host.gpus & GpuSet::named_by(list, &host.detected_gpus))
    }
}

impl MatchTable {
    pub fn new(
        requirements: Vec<Requirements>,
        resources: Vec<Resource>,
        hosts: impl Iterator<Item = Attributes>,
    ) -> Self {
        let is_rationed = requirements.iter().any(Requirements::uses_consumables);
        let mut table = Self {
            requirements: requirements.into(),
            resources: resources.into(),
            hosts: Vec::new(),
            uses_consumables: is_rationed,
        };
        table.hosts = hosts.filter_map(|host| table.match_host(&host)).collect();
        table
    }

    pub fn uses_consumables(&self) -> bool {
        self.uses_consumables
    }

    pub fn wants_gpus(&self) -> bool {
        self.requirements.iter().any(|required| required.gpus != Gpus::NONE)
    }

    /// Matches a host against all requirements. `None` if the table has none.
    pub fn match_host(&self, host: &Attributes) -> Option<Arc<HostMatch>> {
        if self.requirements.is_empty() {
            return None;
        }
        let rank = |required: &Requirements| match self.mismatch(required, host) {
            Some(_) => None,
            None => Some(required.rank.as_ref().map_or(0.0, |rank| rank.number(host))),
        };
        Some(Arc::new(HostMatch {
            gpus: host.gpus,
            allowed_gpus: self.requirements.iter().map(|required| required.allowed_gpus(host)).collect(),
            ranks: self.requirements.iter().map(rank).collect(),
        }))
    }

    /// The first reason why the host does not meet the requirements, if there is one.
    pub fn mismatch<'a>(&'a self, required: &'a Requirements, host: &Attributes) -> Option<Mismatch<'a>> {
        if let Some(formula) = &required.requires
            && let Some(clause) = formula.unmet(host)
        {
            return Some(Mismatch::Clause(formula, clause));
        }
        let allowed = required.allowed_gpus(host).count();
        if required.gpus.devices() > allowed {
            return Some(Mismatch::Gpus { has: host.gpus_unlimited, allowed });
        }
        let mut used = required.uses.iter().map(|&(resource, _)| &self.resources[resource]);
        used.find(|resource| !host.resources.contains(&resource.name)).map(Mismatch::NotValid)
    }

    pub fn allowed_gpus(&self, required: RequirementsId, host: HostId) -> GpuSet {
        self.hosts[host.index()].allowed_gpus[required.index()]
    }

    /// The host's rank for such tasks, or `None` if it does not meet their requirements.
    pub fn rank(&self, required: RequirementsId, host: HostId) -> Option<f64> {
        self.hosts[host.index()].ranks[required.index()]
    }
}
