//! What a partition leaves to chance, in the form that the predictor takes.

use std::collections::BTreeMap;

use gleaner_model::{Bar, HostId, Seconds, Work};
use gleaner_predict::WorkShare;

use super::PlanningInput;

/// The work that a busy owner can hold up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exposure {
    WholeQueue,
    /// Others take whatever still waits.
    LastTask,
}

pub(super) fn stints_of(situation: &PlanningInput, bars: &[Bar], exposure: Exposure) -> Vec<WorkShare> {
    let mut lanes: BTreeMap<(HostId, u32), (Seconds, Seconds)> = BTreeMap::new();
    for bar in bars {
        let idle = situation.run(bar.task, bar.host).map_or(Seconds::ZERO, |run| run.idle);
        let (end, exposed) = lanes.entry((bar.host, bar.slot)).or_default();
        (*end, *exposed) = (bar.end, if exposure == Exposure::WholeQueue { *exposed + idle } else { idle });
    }
    let mut lanes: Vec<_> = lanes.into_iter().map(|((host, _), (end, exposed))| (host, end, exposed)).collect();
    lanes.sort();
    let alike = lanes.chunk_by(|one, next| one.0 == next.0 && next.1 <= one.1 * 1.0001 && next.2 <= one.2 * 1.01);
    let stints = alike.filter_map(|lanes| {
        let &(host, end, exposed) = lanes.last()?;
        let capacity = situation.pool.get(host)?;
        Some(WorkShare { copies: lanes.len() as u32, ..capacity.stint(end - capacity.queue.mean(exposed), exposed) })
    });
    stints.collect()
}

/// The same for `work` in pieces so small that every slot ends at one mean time.
pub(super) fn stints_if_divisible(
    situation: &PlanningInput,
    hosts: &[HostId],
    work: Work,
    exposure: Exposure,
) -> Vec<WorkShare> {
    let capacities = hosts.iter().filter_map(|&host| situation.pool.get(host));
    let task = work * (1.0 / situation.workload.len() as f64);
    let tasks_a_second: f64 =
        capacities.clone().map(|host| f64::from(host.slots) / host.mean_time(task / host.speed).0).sum();
    let horizon = Seconds(situation.workload.len() as f64 / tasks_a_second);
    let stints = capacities.map(|capacity| {
        let idle = task / capacity.speed;
        let exposed = if exposure == Exposure::WholeQueue { idle * (horizon / capacity.mean_time(idle)) } else { idle };
        WorkShare { copies: capacity.slots, ..capacity.stint(horizon - capacity.queue.mean(exposed), exposed) }
    });
    stints.collect()
}
