//! An agent's side: the attempts that it holds, and which of them starts next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, GpuAllocator, GpuGrant, GpuSet, Gpus, Phase, RunVerdict, Seconds, SweepId, Urgency};

/// What an attempt takes.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub sweep: SweepId,
    pub slots: u32,
    /// The slots that its sweep may have here.
    pub limit: u32,
    /// It may take the slots of those that are not.
    pub is_urgent: bool,
    pub gpus: Gpus,
    /// Those that it may be granted.
    pub allowed_gpus: GpuSet,
    /// The attempt's own lease, if it has one.
    pub lease: Option<Seconds>,
}

#[derive(Default)]
pub struct AgentQueue {
    /// For all sweeps together.
    pub slots: u32,
    pub gpus: GpuAllocator,
    /// Of the running attempts that have any.
    gpu_grants: BTreeMap<AttemptId, GpuGrant>,
    entries: BTreeMap<AttemptId, (Claim, Phase)>,
    /// With whether each is urgent, as those come first.
    waiting: BTreeSet<(Urgency, Reverse<bool>, AttemptId)>,
    taken: BTreeMap<SweepId, u32>,
    taken_urgently: u32,
    /// Those of the attempts that are queued or running, shortest first.
    leases: BTreeSet<(Seconds, AttemptId)>,
}

impl AgentQueue {
    /// False if it is known already.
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

    /// It has enough to start that the service need not hear at once of each end.
    pub fn is_well_stocked(&self) -> bool {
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

    /// False unless it was waiting.
    pub fn recall(&mut self, id: AttemptId) -> bool {
        let is_waiting = matches!(self.phase(id), Some(Phase::Queued(_)));
        if is_waiting {
            self.forget(id);
        }
        is_waiting
    }

    /// The next attempt then counts as running.
    pub fn start(&mut self, is_alone: bool) -> Option<AttemptId> {
        self.next(is_alone).inspect(|&id| self.change(id, Phase::Running))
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

    /// The slots that it cannot have.
    fn busy(&self, claim: &Claim) -> u32 {
        if claim.is_urgent { self.taken_urgently } else { self.taken.values().sum() }
    }

    /// Those that are to start as slots allow, in order.
    pub fn waiting(&self, is_alone: bool) -> impl Iterator<Item = AttemptId> {
        self.waiting.iter().take_while(move |(urgency, ..)| is_alone || *urgency < Urgency::IfAlone).map(|&(.., id)| id)
    }

    /// Those of them whose sweeps are within their limits, if any slot is free.
    pub fn due(&self, is_alone: bool) -> impl Iterator<Item = (AttemptId, Claim)> {
        let claims = self.waiting(is_alone).filter_map(|id| Some((id, self.entries.get(&id)?.0)));
        claims
            .take_while(|(_, claim)| self.busy(claim) < self.slots)
            .filter(|(_, claim)| self.taken.get(&claim.sweep).is_none_or(|taken| taken + claim.slots <= claim.limit))
    }

    /// For an attempt that starts out of turn.
    pub fn begin(&mut self, id: AttemptId) {
        self.change(id, Phase::Running);
    }

    /// The running attempts that are to be suspended, as urgent ones have taken their part of so many slots.
    pub fn displaced(&self, slots: u32) -> Vec<AttemptId> {
        let mut left = slots.saturating_sub(self.taken_urgently);
        let entries = self.entries.iter().take_while(|_| self.taken_urgently > 0);
        let others = entries.filter(|(_, (claim, phase))| *phase == Phase::Running && !claim.is_urgent);
        let lacks_room =
            |(_, (claim, _)): &(_, &(Claim, _))| left.checked_sub(claim.slots).map(|rest| left = rest).is_none();
        others.filter(lacks_room).map(|(&id, _)| id).collect()
    }

    pub fn gpu_grant(&self, id: AttemptId) -> Option<GpuGrant> {
        self.gpu_grants.get(&id).copied()
    }

    pub fn gpu_grants(&self) -> impl Iterator<Item = (AttemptId, GpuGrant)> {
        self.gpu_grants.iter().map(|(&id, &grant)| (id, grant))
    }

    pub fn end(&mut self, id: AttemptId, verdict: RunVerdict) {
        self.change(id, Phase::Ended(verdict));
    }

    pub fn forget(&mut self, id: AttemptId) {
        self.change(id, Phase::Dropped);
        self.entries.remove(&id);
    }

    fn change(&mut self, id: AttemptId, to: Phase) {
        let Some((claim, phase)) = self.entries.get_mut(&id) else { return };
        let (place, urgently) =
            (|urgency| (urgency, Reverse(claim.is_urgent), id), claim.slots * u32::from(claim.is_urgent));
        match (claim.lease, *phase, to) {
            (Some(length), Phase::Dropped, Phase::Queued(_)) => _ = self.leases.insert((length, id)),
            (Some(length), _, Phase::Ended(_) | Phase::Dropped) => _ = self.leases.remove(&(length, id)),
            _ => {}
        }
        match std::mem::replace(phase, to) {
            Phase::Queued(urgency) => _ = self.waiting.remove(&place(urgency)),
            Phase::Running => {
                self.taken_urgently -= urgently;
                self.taken.entry(claim.sweep).and_modify(|taken| *taken -= claim.slots);
                self.taken.retain(|_, taken| *taken > 0);
                self.gpu_grants.remove(&id).into_iter().for_each(|grant| self.gpus.give_back(grant));
            }
            Phase::Ended(_) | Phase::Dropped => {}
        }
        match to {
            Phase::Queued(urgency) => _ = self.waiting.insert(place(urgency)),
            Phase::Running => {
                self.taken_urgently += urgently;
                *self.taken.entry(claim.sweep).or_default() += claim.slots;
                self.gpu_grants.extend(
                    self.gpus
                        .take(claim.gpus, claim.allowed_gpus)
                        .filter(|_| claim.gpus != Gpus::NONE)
                        .map(|grant| (id, grant)),
                );
            }
            Phase::Ended(_) | Phase::Dropped => {}
        }
    }
}
