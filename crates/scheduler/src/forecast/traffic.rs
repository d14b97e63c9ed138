//! Transfers that an engine does not know of, since their sizes or their links have become known only as tasks ran.
//!
//! They are spread evenly over the tasks, and lengthen a forecast of any method. The engine cannot plan for them, so
//! each disk gets tasks by its speed alone, for as long as its link keeps up.

use std::collections::BTreeMap;

use gleaner_model::{Bytes, DiskId, ProgramId, Seconds, Storage};

use crate::dispatch::MOST_UNCOLLECTED;
use crate::engine::Engine;

/// Transfers that take no link longer than this are left out.
const NEGLIGIBLE: Seconds = Seconds(0.1);
const BISECTIONS: usize = 24;

/// What is known of a sweep's transfers beyond its workload's file graph.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// Each host's disk, and each disk's link. It has no files.
    pub storage: Storage,
    /// The inputs that have yet to be sent, if the workload has no file graph.
    pub to_send: Bytes,
    /// The mean size of what a finished task of each program has brought back.
    pub output_sizes: BTreeMap<ProgramId, Bytes>,
}

/// The links' part in what is left of a sweep.
pub(super) struct TrafficModel {
    disks: Vec<DiskLoad>,
    /// The open tasks that have no host yet.
    unplaced: f64,
    /// One task's share of the sweep's time.
    one_round: f64,
    /// The most tasks that have to run one after another.
    depth: f64,
    /// The time for the outputs that a chain of tasks has to wait for on its way.
    along_chain: Seconds,
    moved: Bytes,
}

#[derive(Default)]
struct DiskLoad {
    hosts: f64,
    slots: f64,
    /// The disk's share of the computing.
    share: f64,
    /// The link's time for one task's inputs, and for its outputs.
    send: Seconds,
    fetch: Seconds,
    /// The attempts there that run, and those that only have to be collected.
    running: f64,
    exited: f64,
}

impl TrafficModel {
    /// `None` if the transfers take no time to speak of.
    pub(super) fn of(engine: &Engine, traffic: &Traffic) -> Option<Self> {
        let Traffic { storage, to_send, output_sizes } = traffic;
        if storage.links.iter().all(|link| link.bandwidth.is_none()) || output_sizes.is_empty() && to_send.0 == 0 {
            return None;
        }
        let input = engine.planning_input();
        let file_graph = &input.workload.file_graph;
        let unforeseen = engine.unfinished().filter_map(|task| {
            let observed = output_sizes.get(&input.workload.demand(task).needs.program)?;
            let foreseen: Bytes = file_graph.downloads(task).map(|file| file_graph.file(file).size).sum();
            Some(Bytes(observed.0.saturating_sub(foreseen.0)))
        });
        let to_fetch: Bytes = unforeseen.sum();
        let open = engine.tally().left.max(1) as f64;
        let horizon = engine.horizon();

        let mut disks = BTreeMap::<DiskId, DiskLoad>::new();
        for (host, capacity) in input.pool.usable().filter(|(host, _)| !engine.is_spared(*host)) {
            let id = *storage.disks.get(host.index())?;
            let disk = disks.entry(id).or_default();
            disk.hosts += 1.0;
            disk.slots += f64::from(capacity.slots);
            disk.share += f64::from(capacity.slots) * capacity.over(horizon).rate().0;
            disk.send = storage.link(id).time_for(*to_send) * open.recip();
            disk.fetch = storage.link(id).time_for(to_fetch) * open.recip();
        }
        let mut placed = 0.0;
        for attempt in engine.contending() {
            if let Some(disk) = storage.disks.get(attempt.host.index()).and_then(|id| disks.get_mut(id)) {
                *(if attempt.has_exited { &mut disk.exited } else { &mut disk.running }) += 1.0;
                placed += 1.0;
            }
        }
        let mut disks = Vec::from_iter(disks.into_values());
        if disks.iter().all(|disk| (disk.send + disk.fetch) * open < NEGLIGIBLE) {
            return None;
        }
        let whole = disks.iter().map(|disk| disk.share).sum::<f64>().max(1e-12);
        for disk in &mut disks {
            disk.share /= whole;
        }
        let remote_share: f64 = disks.iter().filter(|it| it.send + it.fetch > Seconds::ZERO).map(|it| it.share).sum();
        let depth = longest_chain(engine);
        let slots: f64 = disks.iter().map(|disk| disk.slots).sum();
        Some(Self {
            unplaced: (open - placed).max(0.0),
            one_round: (slots / open).min(depth.recip()),
            depth,
            along_chain: disks.iter().map(|disk| disk.fetch * disk.share).sum::<Seconds>() * (depth - 1.0),
            moved: Bytes(((to_send.0 as f64 + to_fetch.0 as f64) * remote_share) as u64),
            disks,
        })
    }

    /// About how much crosses the links.
    pub(super) fn moved(&self) -> Bytes {
        self.moved
    }

    /// When the last output is back, if the tasks would take `alone` without these transfers.
    pub(super) fn delay(&self, alone: Seconds) -> Seconds {
        let alone = alone.max(Seconds(1e-9));
        let computed = self.end_of_computing(alone);
        let end_on = |disk: &DiskLoad| {
            let tasks = self.tasks_by(computed, disk, alone);
            let side_by_side = ((disk.running + tasks) / self.depth).min(disk.slots);
            let last_round = disk.send * tasks.min(1.0) + disk.fetch * side_by_side;
            // A link that is the bottleneck is busy from when the first task ends.
            let first_output = (alone * self.one_round).max(disk.fetch * disk.exited);
            let link_end = first_output + disk.fetch * disk.running + (disk.send + disk.fetch) * tasks;
            link_end.max(computed + self.along_chain + last_round)
        };
        self.disks.iter().map(end_on).max().unwrap_or(alone)
    }

    /// The unplaced tasks that a disk's hosts compute by `time`. They stop while too many outputs wait to be fetched.
    fn tasks_by(&self, time: Seconds, disk: &DiskLoad, alone: Seconds) -> f64 {
        let unhindered = self.unplaced * disk.share * (time / alone);
        let backlog = (disk.hosts * MOST_UNCOLLECTED as f64 - disk.exited).max(0.0);
        unhindered.min((time + disk.fetch * backlog) / (disk.send + disk.fetch).max(Seconds(1e-12)))
    }

    fn end_of_computing(&self, alone: Seconds) -> Seconds {
        let is_enough = |time| {
            self.disks.iter().map(|disk| self.tasks_by(time, disk, alone)).sum::<f64>() >= self.unplaced * (1.0 - 1e-9)
        };
        if is_enough(alone) {
            return alone;
        }
        let own_shares = self.disks.iter().map(|disk| (disk.send + disk.fetch) * (self.unplaced * disk.share));
        let mut early = alone;
        let mut late = own_shares.fold(alone, Ord::max);
        for _ in 0..BISECTIONS {
            let middle = (early + late) * 0.5;
            if is_enough(middle) { late = middle } else { early = middle }
        }
        late
    }
}

/// The most open tasks that have to run one after another.
fn longest_chain(engine: &Engine) -> f64 {
    let workload = engine.planning_input().workload;
    if !workload.has_dependencies() {
        return 1.0;
    }
    let is_open = |task| u32::from(engine.states().is_open(task));
    let lengths = workload.forwards(|task, before: Option<u32>| before.unwrap_or(0) + is_open(task));
    lengths.into_iter().fold(1, u32::max).into()
}
