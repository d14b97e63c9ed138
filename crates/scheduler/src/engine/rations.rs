//! GPUs and counted resources. A task starts only when they are free together with its slots.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{AttemptId, GpuAllocator, GpuGrant, HostId, HostMatch, MatchTable, Seconds, Supply, TaskId};

use super::Engine;
use super::lane::SlotQueue;

/// So many tasks in a lane are tried, of which the first may all be waiting for a GPU or a resource.
const LOOK_AHEAD: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct ConsumableResources {
    /// What the engine's own attempts leave.
    own: Supply,
    /// What other sweeps, owners and hosts that are out of reach leave too, in a real run.
    pub(super) outside: Option<Supply>,
    held: BTreeMap<AttemptId, (TaskId, HostId, GpuGrant)>,
}

impl ConsumableResources {
    pub(super) fn new(market: &MatchTable) -> Self {
        Self { own: Supply::whole(market), ..Self::default() }
    }
}

impl Engine {
    /// Contact with the host has shown what it can offer.
    pub fn handle_offer(&mut self, host: HostId, offer: &Arc<HostMatch>, now: Seconds) {
        if self.workload.matches.offers[host.index()] == *offer {
            return;
        }
        // Leaving and joining moves away what no longer fits there, and brings in what now does.
        let capacity = self.pool.0[host.index()];
        self.handle_host(host, None, now);
        Arc::make_mut(&mut self.workload).matches.offers[host.index()] = offer.clone();
        self.rations.own.gpus[host.index()].set_open(offer.gpus);
        self.handle_host(host, capacity, now);
    }

    /// What is left of the resources, and of those hosts' GPUs. Its own attempts have been taken off already.
    pub fn handle_supply(&mut self, gpus: Vec<(HostId, GpuAllocator)>, counts: Vec<i64>) {
        let outside = self.rations.outside.get_or_insert_with(|| Supply::whole(&self.workload.matches));
        let mut concerns_all = counts.iter().zip(&outside.counts).any(|(now, before)| now > before);
        outside.counts = counts;
        for (host, devices) in gpus {
            if outside.gpus[host.index()] != devices {
                // Other hosts may have to take what waits for a GPU that an owner has taken.
                concerns_all |= devices.open() | outside.gpus[host.index()].open() != devices.open();
                outside.gpus[host.index()] = devices;
                self.stirred.insert(host);
            }
        }
        if concerns_all {
            self.attention.alert();
            self.stir_all();
        }
    }

    /// Whether all that the task takes there besides slots is free.
    pub(super) fn is_supplied(&self, task: TaskId, host: HostId) -> bool {
        let Some(wish) = self.workload.wish(task) else { return true };
        let allowed = self.workload.allowed_gpus(task, host);
        [&self.rations.own].into_iter().chain(&self.rations.outside).all(|supply| supply.covers(wish, host, allowed))
    }

    /// No more tasks than this that use counted resources could start now.
    pub(super) fn grants_left(&self) -> i64 {
        let counts = &self.rations.outside.as_ref().unwrap_or(&self.rations.own).counts;
        let times = |&(resource, each): &(usize, u32)| counts[resource].max(0) / i64::from(each.max(1));
        self.workload.matches.wishes.iter().filter_map(|wish| wish.uses.iter().map(times).min()).sum()
    }

    pub(super) fn first_supplied<'a>(&self, lane: &'a SlotQueue, host: HostId) -> Option<&'a (u32, TaskId)> {
        match self.workload.matches.is_rationed() {
            true => lane.queue.iter().take(LOOK_AHEAD).find(|&&(_, task)| self.is_supplied(task, host)),
            false => lane.queue.first(),
        }
    }

    /// One that a host has begun unasked takes what it uses even if none is left.
    pub(super) fn take_rations(&mut self, id: AttemptId, task: TaskId, host: HostId) {
        let Some(wish) = self.workload.wish(task).filter(|wish| wish.is_rationed()) else { return };
        let allowed = self.workload.allowed_gpus(task, host);
        let ConsumableResources { own, held, .. } = &mut self.rations;
        wish.uses.iter().for_each(|&(resource, count)| own.counts[resource] -= i64::from(count));
        held.insert(id, (task, host, own.gpus[host.index()].take(wish.gpus, allowed).unwrap_or_default()));
    }

    pub(super) fn return_rations(&mut self, id: AttemptId) {
        let Some((task, host, grant)) = self.rations.held.remove(&id) else { return };
        let (own, uses) = (&mut self.rations.own, self.workload.wish(task).map_or(&[][..], |wish| &wish.uses));
        own.gpus[host.index()].give_back(grant);
        uses.iter().for_each(|&(resource, count)| own.counts[resource] += i64::from(count));
        if !uses.is_empty() {
            self.stir_all();
        }
        self.stirred.insert(host);
    }
}
