//! GPUs and counted resources. A task starts only when these are free together with its slots.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, FreeResources, GpuAllocator, GpuGrant, GpuSet, HostId, MatchTable, TaskId, Workload};

#[derive(Clone, Debug)]
pub(in crate::engine) struct ConsumableResources {
    /// What the engine's own attempts leave.
    own: FreeResources,
    /// In a real run, what other sweeps, owners and hosts that are out of reach leave too.
    outside: Option<FreeResources>,
    /// The GPUs of each attempt that uses any GPU or counted resource.
    held: BTreeMap<AttemptId, (TaskId, HostId, GpuGrant)>,
}

/// What a report of the resources that others leave has changed.
pub(in crate::engine) struct SupplyNews {
    pub changed_hosts: Vec<HostId>,
    /// Whether a task could now start, or would have to, on other hosts than those.
    pub concerns_all: bool,
}

impl ConsumableResources {
    pub fn new(matches: &MatchTable) -> Self {
        Self { own: FreeResources::whole(matches), outside: None, held: BTreeMap::new() }
    }

    /// Whether all that the task takes on the host besides slots is free.
    pub fn cover(&self, workload: &Workload, task: TaskId, host: HostId) -> bool {
        let Some(requirements) = workload.requirements(task) else { return true };
        let allowed = workload.allowed_gpus(task, host);
        let covers = |supply: &FreeResources| supply.covers(requirements, host, allowed);
        covers(&self.own) && self.outside.as_ref().is_none_or(covers)
    }

    /// No more tasks than this that use counted resources could start now.
    pub(crate) fn grants_left(&self, matches: &MatchTable) -> i64 {
        let counts = &self.outside.as_ref().unwrap_or(&self.own).counts;
        let times = |&(resource, each): &(usize, u32)| counts[resource].max(0) / i64::from(each.max(1));
        matches.requirements.iter().filter_map(|requirements| requirements.uses.iter().map(times).min()).sum()
    }

    /// An attempt that a host has begun unasked takes what it uses even if none is left.
    pub fn take(&mut self, workload: &Workload, id: AttemptId, task: TaskId, host: HostId) {
        let Some(requirements) = workload.requirements(task).filter(|requirements| requirements.uses_consumables())
        else {
            return;
        };
        for &(resource, count) in &requirements.uses {
            self.own.counts[resource] -= i64::from(count);
        }
        let grant = self.own.gpus[host.index()].take(requirements.gpus, workload.allowed_gpus(task, host));
        self.held.insert(id, (task, host, grant.unwrap_or_default()));
    }

    /// Returns whether the attempt held any.
    pub(crate) fn give_back(&mut self, workload: &Workload, id: AttemptId) -> bool {
        let Some((task, host, grant)) = self.held.remove(&id) else { return false };
        self.own.gpus[host.index()].release(grant);
        for &(resource, count) in workload.requirements(task).iter().flat_map(|requirements| &requirements.uses) {
            self.own.counts[resource] += i64::from(count);
        }
        true
    }

    /// Says which of the host's GPUs the sweep may use.
    pub(crate) fn set_usable_gpus(&mut self, host: HostId, gpus: GpuSet) {
        self.own.gpus[host.index()].set_open(gpus);
    }

    /// Says what is left of the counted resources, and of those hosts' GPUs.
    pub(crate) fn set_outside(
        &mut self,
        matches: &MatchTable,
        gpus: Vec<(HostId, GpuAllocator)>,
        counts: Vec<i64>,
    ) -> SupplyNews {
        let outside = self.outside.get_or_insert_with(|| FreeResources::whole(matches));
        let has_more = counts.iter().zip(&outside.counts).any(|(now, before)| now > before);
        let mut news = SupplyNews { changed_hosts: Vec::new(), concerns_all: has_more };
        outside.counts = counts;
        for (host, left) in gpus {
            let known = &mut outside.gpus[host.index()];
            if *known != left {
                // Other hosts may have to take what waits for a GPU that an owner has taken.
                news.concerns_all |= left.open() | known.open() != left.open();
                news.changed_hosts.push(host);
                *known = left;
            }
        }
        news
    }

    pub(crate) fn forget_outside(&mut self) {
        self.outside = None;
    }
}
