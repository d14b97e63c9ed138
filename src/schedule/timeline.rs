//! When each slot is free and each task ends, as a plan is built from the left.

use super::Situation;
use crate::domain::{Bar, HostId, Seconds, TaskId, Workload};

#[derive(Clone)]
pub(super) struct Timeline<'a> {
    workload: &'a Workload,
    hosts: Vec<Slots>,
    /// Empty if no task waits for another.
    ends: Vec<Seconds>,
}

#[derive(Clone)]
struct Slots {
    free: Vec<Seconds>,
    soonest: (u32, Seconds),
}

impl<'a> Timeline<'a> {
    /// With only what is running.
    pub(super) fn new(situation: &Situation<'a>) -> Self {
        let Situation { workload, pool, running, .. } = *situation;
        let empty = |slots: u32| Slots { free: vec![Seconds::ZERO; slots as usize], soonest: (0, Seconds::ZERO) };
        let mut hosts = Vec::from_iter(pool.0.iter().map(|host| empty(host.map_or(0, |capacity| capacity.slots))));
        running.iter().for_each(|bar| hosts[bar.host.index()].occupy(bar));
        let ends = vec![Seconds::ZERO; if workload.has_dependencies() { workload.len() } else { 0 }];
        Self { workload, hosts, ends }
    }

    /// When each of the host's slots is free.
    pub(super) fn slots(&self, host: HostId) -> &[Seconds] {
        &self.hosts[host.index()].free
    }

    /// When the first of them is.
    pub(super) fn free(&self, host: HostId) -> Seconds {
        self.hosts[host.index()].soonest.1
    }

    /// When all that the task waits for has ended.
    pub(super) fn ready(&self, task: TaskId) -> Seconds {
        self.workload.before(task).iter().map(|earlier| self.ends[earlier.index()]).max().unwrap_or_default()
    }

    /// The earliest bar on that host that starts no sooner than `ready`.
    pub(super) fn offer(&self, task: TaskId, ready: Seconds, host: HostId, width: u32, time: Seconds) -> Bar {
        let (slot, free) = self.hosts[host.index()].opening(width);
        let start = if free.0 > ready.0 { free } else { ready };
        Bar { task, host, slot, width, start, end: start + time }
    }

    pub(super) fn book(&mut self, bar: &Bar) {
        self.hosts[bar.host.index()].occupy(bar);
        if let Some(end) = self.ends.get_mut(bar.task.index()) {
            *end = bar.end;
        }
    }
}

impl Slots {
    /// The first of the `width` neighbouring slots that are free soonest, and when.
    #[inline]
    fn opening(&self, width: u32) -> (u32, Seconds) {
        if width <= 1 { self.soonest } else { self.wide_opening(width) }
    }

    fn wide_opening(&self, width: u32) -> (u32, Seconds) {
        let blocks = self.free.chunks_exact(width as usize).zip(0..);
        let openings = blocks.map(|(block, index)| (index * width, block.iter().copied().max().unwrap_or_default()));
        openings.min_by_key(|&(_, free)| free).unwrap_or_default()
    }

    /// A running task may hold slots that the host no longer offers.
    fn occupy(&mut self, bar: &Bar) {
        let taken = self.free.iter_mut().skip(bar.slot as usize).take(bar.width as usize);
        taken.for_each(|free| free.0 = free.0.max(bar.end.0));
        let sooner = |best: (u32, Seconds), next: (u32, Seconds)| if next.1.0 < best.1.0 { next } else { best };
        self.soonest = (0..).zip(self.free.iter().copied()).reduce(sooner).unwrap_or_default();
    }
}
