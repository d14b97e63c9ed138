//! The attempts that a host holds, and which of them starts next. The agent, the plain `sh` executor and the
//! scheduler's simulations all use this queue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, EndReason, GpuAllocator, GpuGrant, GpuSet, Gpus, Phase, Seconds, SweepId, Urgency};

/// What an attempt takes of its host.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub sweep: SweepId,
    pub slots: u32,
    /// The slots that its sweep may have here.
    pub limit: u32,
    /// An urgent attempt may take the slots of those that are not.
    pub is_urgent: bool,
    pub gpus: Gpus,
    /// The GPUs that the attempt may be granted.
    pub allowed_gpus: GpuSet,
    /// The attempt's own lease, if it has one.
    pub lease: Option<Seconds>,
}

/// In its methods, `is_alone` says that the service is away, so that attempts queued with `Urgency::IfAlone` may start.
#[derive(Default)]
pub struct AgentQueue {
    /// The slots that all sweeps together may fill.
    pub slots: u32,
    pub gpus: GpuAllocator,
    /// The GPUs of each running attempt that has any.
    gpu_grants: BTreeMap<AttemptId, GpuGrant>,
    entries: BTreeMap<AttemptId, (Claim, Phase)>,
    /// The queued attempts in the order in which they start. Within one urgency, urgent claims come first.
    waiting: BTreeSet<(Urgency, Reverse<bool>, AttemptId)>,
    /// The slots that each sweep's running attempts fill, and those that urgent attempts fill.
    taken: BTreeMap<SweepId, u32>,
    taken_urgently: u32,
    /// The leases of the attempts that are queued or running, shortest first.
    leases: BTreeSet<(Seconds, AttemptId)>,
}

impl AgentQueue {
    /// Adds an attempt. Returns false, and changes nothing, if the attempt is known already.
    pub fn add(&mut self, id: AttemptId, claim: Claim, phase: Phase) -> bool {
        let is_new = !self.entries.contains_key(&id);
        if is_new {
            self.entries.insert(id, (claim, Phase::Dropped));
            self.change(id, phase);
        }
        is_new
    }

    pub fn phase(&self, id: AttemptId) -> Option<Phase> {
        self.entries.get(&id).map(|&(_, phase)| phase)
    }

    pub fn inventory(&self) -> impl Iterator<Item = (AttemptId, Phase)> {
        self.entries.iter().map(|(&id, &(_, phase))| (id, phase))
    }

    /// Whether so much is queued that the service need not hear at once of each end.
    pub fn has_long_backlog(&self) -> bool {
        self.waiting.iter().nth(4 * self.slots as usize).is_some_and(|&(urgency, ..)| urgency < Urgency::IfAlone)
    }

    pub fn requeue(&mut self, id: AttemptId, urgency: Urgency) {
        if let Some(Phase::Queued(_)) = self.phase(id) {
            self.change(id, Phase::Queued(urgency));
        }
    }

    pub fn renew(&mut self, id: AttemptId, length: Seconds) {
        if let Some((claim, Phase::Queued(_) | Phase::Running)) = self.entries.get_mut(&id) {
            if let Some(before) = claim.lease.replace(length) {
                self.leases.remove(&(before, id));
            }
            self.leases.insert((length, id));
        }
    }

    pub fn shortest_lease(&self) -> Option<Seconds> {
        self.leases.first().map(|&(length, _)| length)
    }

    /// An attempt that has to be dropped or ended, now that the service has been silent for so long. Each comes once.
    pub fn pop_lapsed(&mut self, silence: Seconds) -> Option<AttemptId> {
        self.shortest_lease().filter(|&length| length <= silence)?;
        self.leases.pop_first().map(|(_, id)| id)
    }

    /// Removes the attempt if it has not started, and says whether it did.
    pub fn recall(&mut self, id: AttemptId) -> bool {
        let is_waiting = matches!(self.phase(id), Some(Phase::Queued(_)));
        if is_waiting {
            self.forget(id);
        }
        is_waiting
    }

    /// Gives the attempt to start next, which then counts as running.
    pub fn start(&mut self, is_alone: bool) -> Option<AttemptId> {
        let id = self.next(is_alone)?;
        self.begin(id);
        Some(id)
    }

    /// The attempt to start next. A wide one holds up those behind it, and one that lacks GPUs does not.
    pub fn next(&self, is_alone: bool) -> Option<AttemptId> {
        let fits = |claim: &Claim| self.busy(claim) == 0 || self.busy(claim) + claim.slots <= self.slots;
        let (id, _) = self
            .due(is_alone)
            .find(|(_, claim)| self.gpus.has(claim.gpus, claim.allowed_gpus))
            .filter(|(_, claim)| fits(claim))?;
        Some(id)
    }

    /// The slots that an attempt with this claim cannot have.
    fn busy(&self, claim: &Claim) -> u32 {
        if claim.is_urgent { self.taken_urgently } else { self.taken.values().sum() }
    }

    /// The attempts that are to start as slots allow, in order.
    pub fn waiting(&self, is_alone: bool) -> impl Iterator<Item = AttemptId> {
        self.waiting.iter().take_while(move |(urgency, ..)| is_alone || *urgency < Urgency::IfAlone).map(|&(.., id)| id)
    }

    /// The waiting attempts whose sweeps are within their limits, if any slot is free.
    pub fn due(&self, is_alone: bool) -> impl Iterator<Item = (AttemptId, Claim)> {
        let claims = self.waiting(is_alone).filter_map(|id| Some((id, self.entries.get(&id)?.0)));
        claims
            .take_while(|(_, claim)| self.busy(claim) < self.slots)
            .filter(|(_, claim)| self.taken.get(&claim.sweep).is_none_or(|taken| taken + claim.slots <= claim.limit))
    }

    /// Makes an attempt count as running, even out of turn.
    pub fn begin(&mut self, id: AttemptId) {
        self.change(id, Phase::Running);
    }

    /// The running attempts that are to be suspended, as urgent ones have taken their part of so many slots.
    pub fn displaced(&self, slots: u32) -> Vec<AttemptId> {
        let mut displaced = Vec::new();
        if self.taken_urgently == 0 {
            return displaced;
        }
        let mut left = slots.saturating_sub(self.taken_urgently);
        for (&id, (claim, phase)) in &self.entries {
            if *phase == Phase::Running && !claim.is_urgent {
                match left.checked_sub(claim.slots) {
                    Some(rest) => left = rest,
                    None => displaced.push(id),
                }
            }
        }
        displaced
    }

    pub fn gpu_grant(&self, id: AttemptId) -> Option<GpuGrant> {
        self.gpu_grants.get(&id).copied()
    }

    pub fn gpu_grants(&self) -> impl Iterator<Item = (AttemptId, GpuGrant)> {
        self.gpu_grants.iter().map(|(&id, &grant)| (id, grant))
    }

    pub fn end(&mut self, id: AttemptId, end_reason: EndReason) {
        self.change(id, Phase::Ended(end_reason));
    }

    pub fn forget(&mut self, id: AttemptId) {
        self.change(id, Phase::Dropped);
        self.entries.remove(&id);
    }

    /// Every change of phase passes through here, which keeps the indexes and the counts in step with `entries`.
    fn change(&mut self, id: AttemptId, to: Phase) {
        let Some((claim, phase)) = self.entries.get_mut(&id) else { return };
        let from = std::mem::replace(phase, to);
        let position = |urgency| (urgency, Reverse(claim.is_urgent), id);
        let urgent_slots = if claim.is_urgent { claim.slots } else { 0 };
        if let Some(length) = claim.lease {
            if matches!((from, to), (Phase::Dropped, Phase::Queued(_))) {
                self.leases.insert((length, id));
            } else if matches!(to, Phase::Ended(_) | Phase::Dropped) {
                self.leases.remove(&(length, id));
            }
        }
        match from {
            Phase::Queued(urgency) => {
                self.waiting.remove(&position(urgency));
            }
            Phase::Running => {
                self.taken_urgently -= urgent_slots;
                if let Some(taken) = self.taken.get_mut(&claim.sweep) {
                    *taken -= claim.slots;
                }
                self.taken.retain(|_, taken| *taken > 0);
                if let Some(grant) = self.gpu_grants.remove(&id) {
                    self.gpus.release(grant);
                }
            }
            Phase::Ended(_) | Phase::Dropped => {}
        }
        match to {
            Phase::Queued(urgency) => {
                self.waiting.insert(position(urgency));
            }
            Phase::Running => {
                self.taken_urgently += urgent_slots;
                *self.taken.entry(claim.sweep).or_default() += claim.slots;
                if let Some(grant) = self.gpus.take(claim.gpus, claim.allowed_gpus)
                    && claim.gpus != Gpus::NONE
                {
                    self.gpu_grants.insert(id, grant);
                }
            }
            Phase::Ended(_) | Phase::Dropped => {}
        }
    }
}
