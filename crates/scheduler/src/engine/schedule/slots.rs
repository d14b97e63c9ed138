//! Which attempt holds each slot, and how many of the free slots this sweep may take.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use crate::fairshare::AvailableSlots;

/// One CPU of a host that guests may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct Slot {
    pub host: HostId,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct SlotUse {
    pub attempt: Option<AttemptId>,
    /// The slot's last attempt stalled, and another is not expected to get on until this time.
    pub stalled_until: Seconds,
    /// The slot is another sweep's or the owner's, and is not expected back before this time.
    pub taken_until: Seconds,
    /// A copy is about to start here, ahead of the slot's queue.
    pub awaits_copy: bool,
}

#[derive(Clone, Debug)]
pub(in crate::engine) struct Slots {
    by_host: Vec<Vec<SlotUse>>,
    /// What other sweeps and reservations leave this sweep of each host.
    available: Vec<AvailableSlots>,
    /// The most slots that the sweep's limits allow one more task.
    allowance: u32,
    /// The wide task that each host is keeping slots for, if any.
    backfill_heads: BTreeMap<HostId, TaskId>,
    /// Running attempts that lack some of their slots: they began while none was free, or their host has changed.
    unseated: BTreeSet<(HostId, AttemptId)>,
}

impl Slots {
    /// With no slots on any of the hosts yet.
    pub fn new(hosts: usize) -> Self {
        Self {
            by_host: vec![Vec::new(); hosts],
            available: vec![AvailableSlots::of(u32::MAX); hosts],
            allowance: u32::MAX,
            backfill_heads: BTreeMap::new(),
            unseated: BTreeSet::new(),
        }
    }

    pub fn get(&self, slot: Slot) -> &SlotUse {
        &self.by_host[slot.host.index()][slot.index as usize]
    }

    pub(crate) fn count_on(&self, host: HostId) -> usize {
        self.by_host[host.index()].len()
    }

    pub fn on(&self, host: HostId) -> impl Iterator<Item = (Slot, &SlotUse)> {
        self.by_host[host.index()].iter().zip(0..).map(move |(usage, index)| (Slot { host, index }, usage))
    }

    pub fn all(&self) -> impl Iterator<Item = (Slot, &SlotUse)> {
        (0..self.by_host.len()).flat_map(|host| self.on(HostId::new(host)))
    }

    /// The host's slots that hold none of this sweep's attempts. Other sweeps may have them.
    pub(crate) fn empty_on(&self, host: HostId) -> impl Iterator<Item = (Slot, &SlotUse)> {
        self.on(host).filter(|(_, usage)| usage.attempt.is_none())
    }

    pub(crate) fn hosts_with_empty_slots(&self) -> impl Iterator<Item = HostId> {
        (0..self.by_host.len()).map(HostId::new).filter(|&host| self.empty_on(host).next().is_some())
    }

    /// The number of slots that the sweep may take on the host now.
    pub(crate) fn free_on(&self, host: HostId) -> u32 {
        self.available[host.index()].slots.min(self.allowance).min(self.empty_on(host).count() as u32)
    }

    pub(crate) fn available_on(&self, host: HostId) -> &AvailableSlots {
        &self.available[host.index()]
    }

    pub(crate) fn backfill_head(&self, host: HostId) -> Option<TaskId> {
        self.backfill_heads.get(&host).copied()
    }

    #[cfg(test)]
    pub(crate) fn is_unseated(&self, host: HostId, id: AttemptId) -> bool {
        self.unseated.contains(&(host, id))
    }

    /// Gives the host so many slots, all empty.
    pub fn resize(&mut self, host: HostId, slots: usize) {
        self.by_host[host.index()] = vec![SlotUse::default(); slots];
    }

    /// The empty slots beyond those available are not expected back before `until`.
    pub(crate) fn set_available(&mut self, host: HostId, available: AvailableSlots, until: Seconds) {
        self.available[host.index()] = available;
        let empty = self.by_host[host.index()].iter_mut().filter(|usage| usage.attempt.is_none());
        for (position, usage) in (0..).zip(empty) {
            usage.taken_until = if position < available.slots { Seconds::ZERO } else { until };
        }
    }

    /// Returns the allowance that the sweep had.
    pub(crate) fn set_allowance(&mut self, allowance: u32) -> u32 {
        std::mem::replace(&mut self.allowance, allowance)
    }

    pub(crate) fn set_backfill_head(&mut self, host: HostId, task: Option<TaskId>) {
        match task {
            Some(task) => self.backfill_heads.insert(host, task),
            None => self.backfill_heads.remove(&host),
        };
    }

    pub(crate) fn occupy(&mut self, slot: Slot, id: AttemptId) {
        self.get_mut(slot).attempt = Some(id);
    }

    /// Gives the attempt up to `count` of the host's empty slots, and returns how many it got.
    pub(crate) fn occupy_any(&mut self, host: HostId, id: AttemptId, count: usize) -> usize {
        let mut occupied = 0;
        for usage in self.by_host[host.index()].iter_mut().filter(|usage| usage.attempt.is_none()).take(count) {
            usage.attempt = Some(id);
            occupied += 1;
        }
        occupied
    }

    /// Empties the slots that the attempt holds on the host, and returns whether it had any.
    pub(crate) fn vacate(&mut self, host: HostId, id: AttemptId) -> bool {
        self.unseated.remove(&(host, id));
        let mut had_any = false;
        for usage in self.by_host[host.index()].iter_mut().filter(|usage| usage.attempt == Some(id)) {
            usage.attempt = None;
            had_any = true;
        }
        had_any
    }

    pub(crate) fn note_unseated(&mut self, host: HostId, id: AttemptId) {
        self.unseated.insert((host, id));
    }

    /// Gives the host's empty slots to the running attempts that lack some. `width` is how many each needs.
    pub(crate) fn seat_unseated(&mut self, host: HostId, width: impl Fn(AttemptId) -> usize) {
        while let Some(&(_, id)) = self.unseated.range((host, AttemptId(0))..=(host, AttemptId(u64::MAX))).next() {
            let held = self.on(host).filter(|(_, usage)| usage.attempt == Some(id)).count();
            let lacking = width(id).saturating_sub(held);
            if self.occupy_any(host, id, lacking) < lacking {
                return;
            }
            self.unseated.remove(&(host, id));
        }
    }

    /// Does nothing if the host no longer has that slot.
    pub(crate) fn note_stall(&mut self, slot: Slot, until: Seconds) {
        if let Some(usage) = self.by_host[slot.host.index()].get_mut(slot.index as usize) {
            usage.stalled_until = until;
        }
    }

    pub(crate) fn set_awaits_copy(&mut self, slot: Slot, awaits_copy: bool) {
        self.get_mut(slot).awaits_copy = awaits_copy;
    }

    pub(crate) fn await_no_copies(&mut self) {
        for usage in self.by_host.iter_mut().flatten() {
            usage.awaits_copy = false;
        }
    }

    fn get_mut(&mut self, slot: Slot) -> &mut SlotUse {
        &mut self.by_host[slot.host.index()][slot.index as usize]
    }
}
