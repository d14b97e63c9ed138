//! Mean-time partition of indivisible tasks: each goes to the slot where it is expected to end first.
//!
//! With many tasks this gives each host work in proportion to `speed × (1 - utilization)`.

use std::collections::BTreeSet;

use super::Situation;
use super::refine::refine;
use crate::domain::{Bar, HostId, Seconds, TaskId};

/// Above this many task-host pairs, most tasks try only the hosts that are free soonest.
const PAIRS_TRIED_IN_FULL: usize = 5_000_000;
const SOONEST_FREE: usize = 4;

pub(super) struct Partition {
    pub(super) bars: Vec<Bar>,
    pub(super) steps: u64,
}

/// When each of one host's slots is free.
struct Slots {
    free: Vec<Seconds>,
    soonest: usize,
}

impl Slots {
    /// The first of the `width` neighbouring slots that are free soonest, and when.
    fn opening(&self, width: u32) -> (usize, Seconds) {
        if width == 1 {
            return (self.soonest, self.free[self.soonest]);
        }
        let blocks = self.free.chunks_exact(width as usize).enumerate();
        let openings =
            blocks.map(|(index, block)| (index * width as usize, block.iter().copied().max().unwrap_or_default()));
        openings.min_by_key(|&(_, free)| free).unwrap_or_default()
    }

    fn occupy(&mut self, bar: &Bar) {
        self.free[bar.slot as usize..][..bar.width as usize].fill(bar.end);
        self.soonest = (0..self.free.len()).min_by_key(|&slot| self.free[slot]).unwrap_or(0);
    }
}

pub(super) fn partition(situation: &Situation, order: &[TaskId], hosts: &[HostId]) -> Partition {
    let Situation { workload, pool, .. } = situation;
    let empty = |slots: u32| Slots { free: vec![Seconds::ZERO; slots as usize], soonest: 0 };
    let mut slots: Vec<Slots> =
        pool.0.iter().map(|capacity| empty(capacity.map_or(0, |capacity| capacity.slots))).collect();
    let mut by_free: BTreeSet<(Seconds, HostId)> = hosts.iter().map(|&host| (Seconds::ZERO, host)).collect();
    let mut ends = vec![Seconds::ZERO; workload.len()];
    let mut bars = Vec::with_capacity(order.len());
    let mut steps = 0;
    let in_full = PAIRS_TRIED_IN_FULL / hosts.len().max(1) / 2;

    for (position, &task) in order.iter().enumerate() {
        let ready = workload.before(task).iter().map(|earlier| ends[earlier.index()]).max().unwrap_or_default();
        // The longest tasks and the last ones decide the makespan, so they always try every host.
        let is_decisive = position < in_full || order.len() - position < in_full;
        let tried =
            if is_decisive || !workload.demand(task).needs.host_costs.is_empty() { hosts.len() } else { SOONEST_FREE };
        let offers = by_free.iter().inspect(|_| steps += 1).filter_map(|&(_, host)| {
            let run = situation.run(task, host)?;
            let (slot, free) = slots[host.index()].opening(run.width);
            let start = free.max(ready);
            Some(Bar { task, host, slot: slot as u32, width: run.width, start, end: start + run.mean })
        });
        let Some(bar) = offers.take(tried).min_by_key(|bar| (bar.end, bar.host)) else { continue };
        let host = &mut slots[bar.host.index()];
        by_free.remove(&(host.opening(1).1, bar.host));
        host.occupy(&bar);
        by_free.insert((host.opening(1).1, bar.host));
        ends[task.index()] = bar.end;
        bars.push(bar);
    }
    steps += 8 * order.len() as u64;
    if !workload.has_dependencies() && bars.iter().all(|bar| bar.width == 1) {
        steps += refine(situation, hosts, &mut bars, steps.min(PAIRS_TRIED_IN_FULL as u64) + 2000);
    }
    Partition { bars, steps }
}
