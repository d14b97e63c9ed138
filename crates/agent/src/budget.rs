//! Which guests there is memory for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{AttemptId, Bytes};
use gleaner_protocol::{Exit, Order};

use super::memory::{Supply, signed};

/// Evicting a guest smaller than this would lose its work and help nobody.
const NEGLIGIBLE: u64 = 16 << 20;
/// A task that has to wait closes the host for this long at a time, so that smaller ones get their turn.
const HELD_FOR: Duration = Duration::from_secs(30);
/// The kernel may kill a task this often before it is taken not to fit.
const MOST_KILLS: u32 = 3;

pub(super) struct Lodger {
    pub(super) order: Arc<Order>,
    pub(super) size: u64,
    pub(super) is_leaving: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Fit {
    /// It is expected to take this many bytes.
    Now(u64),
    Later,
    Never(String),
}

#[derive(Default)]
pub(super) struct Budget {
    supply: Option<Supply>,
    most_room: i64,
    /// What the next task needs, since it was found not to fit.
    awaited: Option<(i64, Instant)>,
    /// For each task that was evicted: the room that it needs to be worth starting again, and its kills.
    needs: BTreeMap<u64, (i64, u32)>,
}

fn shown(bytes: i64) -> Bytes {
    Bytes(bytes.max(0).cast_unsigned())
}

impl Budget {
    pub(super) fn note(&mut self, supply: Option<Supply>) {
        let room = supply.map_or(0, |supply| supply.room);
        (self.supply, self.most_room) = (supply, self.most_room.max(room));
        self.awaited.take_if(|(need, since)| *need <= room || since.elapsed() > HELD_FOR);
    }

    /// Why the host is closed, if it is for memory.
    pub(super) fn want(&self, has_guests: bool) -> Option<String> {
        let Supply { room, reserve, .. } = self.supply?;
        if room < 0 {
            return Some(format!("less memory is available than the reserve of {}", shown(reserve)));
        }
        let (need, _) = self.awaited.filter(|_| !has_guests)?;
        Some(format!("a task needs {} of memory, which is more than is available beyond the reserve", shown(need)))
    }

    /// `unclaimed` is what running guests are expected to take yet.
    pub(super) fn fit(&mut self, order: &Order, unclaimed: impl FnOnce() -> u64) -> Fit {
        let Some(Supply { room, ceiling, .. }) = self.supply else { return Fit::Now(0) };
        if signed(order.memory) > ceiling {
            return Fit::Never(format!("it needs {} of memory, and guests may have {}", order.memory, shown(ceiling)));
        }
        let learned = (!self.needs.is_empty()).then(|| self.needs.get(&order.task_key())).flatten();
        let need = signed(order.memory).max(learned.map_or(0, |&(need, _)| need));
        if need > 0 && need + signed(Bytes(unclaimed())) > room {
            self.awaited.get_or_insert((need, Instant::now()));
            return Fit::Later;
        }
        Fit::Now(need.cast_unsigned())
    }

    /// The largest guests that must go to make the reserve whole, beyond those that are going already.
    pub(super) fn evictions(&mut self, mut lodgers: Vec<Lodger>) -> Vec<(AttemptId, Exit)> {
        let Some(Supply { mut room, .. }) = self.supply else { return Vec::new() };
        self.most_room = self.most_room.max(room + signed(Bytes(lodgers.iter().map(|lodger| lodger.size).sum())));
        lodgers.sort_by_key(|lodger| std::cmp::Reverse((lodger.is_leaving, lodger.size)));
        let mut evictions = Vec::new();
        for Lodger { order, size, is_leaving } in lodgers {
            if room < 0 && !is_leaving && size >= NEGLIGIBLE {
                evictions.push((order.attempt, self.blame(&order, Bytes(size), false)));
            }
            room += signed(Bytes(size));
        }
        evictions
    }

    /// How an attempt ends that had grown to `size` when memory ran short.
    pub(super) fn blame(&mut self, order: &Order, size: Bytes, was_killed: bool) -> Exit {
        let ceiling = self.supply.map_or(i64::MAX, |supply| supply.ceiling);
        let (need, kills) = self.needs.entry(order.task_key()).or_default();
        // It was perhaps still growing.
        (*need, *kills) = ((*need).max(signed(size) / 8 * 9), *kills + u32::from(was_killed));
        // If owners have had most of the memory all along, it may fit once they have done.
        if *need > self.most_room.max(ceiling / 2) || *kills >= MOST_KILLS {
            self.needs.remove(&order.task_key());
            let most = shown(self.most_room);
            return Exit::Refused(format!(
                "it is too large for the host: it took {size} of memory, of {most} for guests"
            ));
        }
        Exit::Evicted(format!("memory ran short while it had {size}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supply(gigabytes: i64) -> Option<Supply> {
        Some(Supply { room: gigabytes << 30, ceiling: 30 << 30, reserve: 2 << 30 })
    }

    fn evicted(budget: &mut Budget, room: i64, lodgers: &[(u64, bool)]) -> Vec<(u64, bool)> {
        budget.note(supply(room));
        let lodger = |(&(size, is_leaving), id)| Lodger {
            order: crate::examples::order(id).into(),
            size: size << 30,
            is_leaving,
        };
        let evictions = budget.evictions(lodgers.iter().zip(0..).map(lodger).collect());
        evictions.into_iter().map(|(id, exit)| (id.0, matches!(exit, Exit::Refused(_)))).collect()
    }

    #[test]
    fn a_task_starts_only_if_it_leaves_the_reserve_and_what_others_were_promised() {
        let (mut budget, order) =
            (Budget::default(), |size: u64| Order { memory: Bytes(size << 30), ..crate::examples::order(0) });
        budget.note(supply(10));
        assert_eq!(budget.fit(&order(6), || 4 << 30), Fit::Now(6 << 30));
        assert_eq!(budget.fit(&order(6), || 5 << 30), Fit::Later);
        assert!(matches!(budget.fit(&order(31), || 0), Fit::Never(_)));
    }

    #[test]
    fn the_largest_go_first_and_come_back_when_there_is_room_for_them() {
        let budget = &mut Budget::default();
        budget.note(supply(25));
        assert_eq!(evicted(budget, -9, &[(1, false), (8, false), (4, false)]), [(1, false), (2, false)]);
        assert_eq!(evicted(budget, -9, &[(1, false), (8, true), (4, true)]), []);
        assert_eq!(evicted(budget, -9, &[(0, false)]), []);
        budget.note(supply(8));
        assert_eq!(budget.fit(&crate::examples::order(1), || 0), Fit::Later);
        assert!(budget.want(false).is_some() && budget.want(true).is_none());
        budget.note(supply(9));
        assert_eq!((budget.want(false), budget.fit(&crate::examples::order(1), || 0)), (None, Fit::Now(9 << 30)));
    }

    #[test]
    fn a_task_that_fills_the_machine_fails_but_one_that_met_large_owners_does_not() {
        assert_eq!(evicted(&mut Budget::default(), -1, &[(26, false)]), [(0, true)]);
        assert_eq!(evicted(&mut Budget::default(), -1, &[(6, false)]), [(0, false)]);
    }
}
