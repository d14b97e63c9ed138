//! Which guests there is memory for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_model::{AttemptId, Bytes};
use gleaner_protocol::{Exit, Order};

use crate::platform::memory::{MemorySupply, OomKills, signed};
use crate::run::GuestMemory;

/// Evicting a guest smaller than this would lose its work and help nobody.
const NEGLIGIBLE: u64 = 16 << 20;
/// A task that has to wait closes the host for this long at a time, so that smaller ones get their turn.
const HELD_FOR: Duration = Duration::from_secs(30);
/// The kernel may kill a task this often before it is taken not to fit.
const MOST_KILLS: u32 = 3;

/// Whether there is memory to start a task.
#[derive(Debug, PartialEq)]
pub(crate) enum MemoryFit {
    /// The task can start, and is expected to take this many bytes.
    Now(u64),
    Later,
    Never(String),
}

#[derive(Default)]
pub(crate) struct MemoryBudget {
    supply: Option<MemorySupply>,
    /// The most memory that guests have been seen to be able to have.
    most_room: i64,
    /// What the next task needs, since it was found not to fit.
    awaited: Option<(i64, Instant)>,
    /// For each task that was evicted: the room that it needs to be worth starting again, and its kills.
    needs: BTreeMap<u64, (i64, u32)>,
    oom_kills: OomKills,
}

fn shown(bytes: i64) -> Bytes {
    Bytes(bytes.max(0).cast_unsigned())
}

impl MemoryBudget {
    pub(super) fn note(&mut self, supply: Option<MemorySupply>) {
        let room = supply.map_or(0, |supply| supply.room);
        self.supply = supply;
        self.most_room = self.most_room.max(room);
        if self.awaited.is_some_and(|(need, since)| need <= room || since.elapsed() > HELD_FOR) {
            self.awaited = None;
        }
    }

    /// Why the host is closed, if it is for memory.
    pub(crate) fn shortage(&self, has_guests: bool) -> Option<String> {
        let MemorySupply { room, reserve, .. } = self.supply?;
        if room < 0 {
            return Some(format!(
                "less memory is available than the reserve of {}, by {}",
                shown(reserve),
                shown(-room)
            ));
        }
        let (need, _) = self.awaited.filter(|_| !has_guests)?;
        Some(format!("a task needs {} of memory, and {} is available beyond the reserve", shown(need), shown(room)))
    }

    /// Whether there is memory to start the attempt. `unclaimed` gives what running guests are expected to take yet.
    pub(crate) fn fit(&mut self, order: &Order, unclaimed: impl FnOnce() -> u64) -> MemoryFit {
        let Some(MemorySupply { room, ceiling, .. }) = self.supply else { return MemoryFit::Now(0) };
        if signed(order.memory) > ceiling {
            return MemoryFit::Never(format!(
                "it needs {} of memory, and guests may have {} there; lower its `memory`, or the host's `reserve`",
                order.memory,
                shown(ceiling)
            ));
        }
        // Mostly no task has been evicted, which spares hashing this one.
        let learned = if self.needs.is_empty() { None } else { self.needs.get(&order.task_key()) };
        let need = signed(order.memory).max(learned.map_or(0, |&(need, _)| need));
        if need > 0 && need + signed(Bytes(unclaimed())) > room {
            self.awaited.get_or_insert((need, Instant::now()));
            return MemoryFit::Later;
        }
        MemoryFit::Now(need.cast_unsigned())
    }

    /// The largest guests that must go to make the reserve whole, beyond those that are going already.
    pub(super) fn evictions(&mut self, mut guests: Vec<GuestMemory>) -> Vec<(AttemptId, Exit)> {
        let Some(MemorySupply { mut room, .. }) = self.supply else { return Vec::new() };
        self.most_room = self.most_room.max(room + signed(Bytes(guests.iter().map(|guest| guest.size).sum())));
        guests.sort_by_key(|guest| std::cmp::Reverse((guest.is_leaving, guest.size)));
        let mut evictions = Vec::new();
        for GuestMemory { order, size, is_leaving } in guests {
            if room < 0 && !is_leaving && size >= NEGLIGIBLE {
                evictions.push((order.attempt, self.exit_after_shortage(&order, Bytes(size), false)));
            }
            room += signed(Bytes(size));
        }
        evictions
    }

    /// Reads the kernel's count of its kills. This has to be done every few seconds, to know when one happened.
    pub(super) fn count_oom_kills(&mut self) {
        self.oom_kills.has_just_happened();
    }

    /// How an attempt ends that was killed at this size, if the kernel has just killed a process for want of memory.
    pub(crate) fn exit_if_oom_killed(&mut self, order: &Order, size: Bytes) -> Option<Exit> {
        self.oom_kills.has_just_happened().then(|| self.exit_after_shortage(order, size, true))
    }

    /// How an attempt ends that had grown to `size` when memory ran short.
    fn exit_after_shortage(&mut self, order: &Order, size: Bytes, was_killed: bool) -> Exit {
        let ceiling = self.supply.map_or(i64::MAX, |supply| supply.ceiling);
        let (need, kills) = self.needs.entry(order.task_key()).or_default();
        // The task was perhaps still growing.
        *need = (*need).max(signed(size) / 8 * 9);
        *kills += u32::from(was_killed);
        // If owners have had most of the memory all along, it may fit once they have done.
        if *need > self.most_room.max(ceiling / 2) || *kills >= MOST_KILLS {
            self.needs.remove(&order.task_key());
            let most = shown(self.most_room);
            return Exit::Refused(format!(
                "it is too large for the host: it took {size} of memory, of {most} for guests; give it a `memory`, so that it goes to a larger host"
            ));
        }
        Exit::Evicted(format!("memory ran short while it had {size}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supply(gigabytes: i64) -> Option<MemorySupply> {
        Some(MemorySupply { room: gigabytes << 30, ceiling: 30 << 30, reserve: 2 << 30 })
    }

    fn evicted(budget: &mut MemoryBudget, room: i64, guests: &[(u64, bool)]) -> Vec<(u64, bool)> {
        budget.note(supply(room));
        let guest = |(&(size, is_leaving), id)| GuestMemory {
            order: crate::examples::order(id).into(),
            size: size << 30,
            is_leaving,
        };
        let evictions = budget.evictions(guests.iter().zip(0..).map(guest).collect());
        evictions.into_iter().map(|(id, exit)| (id.0, matches!(exit, Exit::Refused(_)))).collect()
    }

    #[test]
    fn a_task_starts_only_if_it_leaves_the_reserve_and_what_others_were_promised() {
        let (mut budget, order) =
            (MemoryBudget::default(), |size: u64| Order { memory: Bytes(size << 30), ..crate::examples::order(0) });
        budget.note(supply(10));
        assert_eq!(budget.fit(&order(6), || 4 << 30), MemoryFit::Now(6 << 30));
        assert_eq!(budget.fit(&order(6), || 5 << 30), MemoryFit::Later);
        assert!(matches!(budget.fit(&order(31), || 0), MemoryFit::Never(_)));
    }

    #[test]
    fn the_largest_go_first_and_come_back_when_there_is_room_for_them() {
        let budget = &mut MemoryBudget::default();
        budget.note(supply(25));
        assert_eq!(evicted(budget, -9, &[(1, false), (8, false), (4, false)]), [(1, false), (2, false)]);
        assert_eq!(evicted(budget, -9, &[(1, false), (8, true), (4, true)]), []);
        assert_eq!(evicted(budget, -9, &[(0, false)]), []);
        budget.note(supply(8));
        assert_eq!(budget.fit(&crate::examples::order(1), || 0), MemoryFit::Later);
        assert!(budget.shortage(false).is_some() && budget.shortage(true).is_none());
        budget.note(supply(9));
        assert_eq!(
            (budget.shortage(false), budget.fit(&crate::examples::order(1), || 0)),
            (None, MemoryFit::Now(9 << 30))
        );
    }

    #[test]
    fn a_task_that_fills_the_machine_fails_but_one_that_met_large_owners_does_not() {
        assert_eq!(evicted(&mut MemoryBudget::default(), -1, &[(26, false)]), [(0, true)]);
        assert_eq!(evicted(&mut MemoryBudget::default(), -1, &[(6, false)]), [(0, false)]);
    }
}
