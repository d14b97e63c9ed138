//! What a partition leaves to chance, in the form that the predictor takes.

use std::collections::BTreeMap;

use gleaner_model::{Bar, HostId, Seconds, Work};
use gleaner_predict::WorkShare;

use crate::policies::PlanningInput;

/// The work that a busy owner can hold up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exposure {
    /// All of a slot's tasks, as under a fixed plan.
    WholeQueue,
    /// Only a slot's last task, since other slots take whatever still waits.
    LastTask,
}

/// The work of each slot that is exposed to owners. A host's slots that end alike are counted together.
pub(super) fn exposed_work(input: &PlanningInput, bars: &[Bar], exposure: Exposure) -> Vec<WorkShare> {
    let mut slots: BTreeMap<(HostId, u32), (Seconds, Seconds)> = BTreeMap::new();
    for bar in bars {
        let idle = input.run(bar.task, bar.host).map_or(Seconds::ZERO, |run| run.idle);
        let (end, exposed) = slots.entry((bar.host, bar.slot)).or_default();
        *end = bar.end;
        *exposed = if exposure == Exposure::WholeQueue { *exposed + idle } else { idle };
    }
    let mut slots: Vec<_> = slots.into_iter().map(|((host, _), (end, exposed))| (host, end, exposed)).collect();
    slots.sort();
    let alike = slots.chunk_by(|one, next| one.0 == next.0 && next.1 <= one.1 * 1.0001 && next.2 <= one.2 * 1.01);
    let shares = alike.filter_map(|slots| {
        let &(host, end, exposed) = slots.last()?;
        let capacity = input.pool.get(host)?;
        Some(WorkShare {
            copies: slots.len() as u32,
            ..capacity.work_share(end - capacity.queue.mean(exposed), exposed)
        })
    });
    shares.collect()
}

/// The exposed work of each host if `work` is in pieces so small that every slot ends at one mean time.
pub(super) fn exposed_work_if_divisible(
    input: &PlanningInput,
    hosts: &[HostId],
    work: Work,
    exposure: Exposure,
) -> Vec<WorkShare> {
    let capacities = hosts.iter().filter_map(|&host| input.pool.get(host));
    let task = work * (1.0 / input.workload.len() as f64);
    let tasks_a_second: f64 =
        capacities.clone().map(|host| f64::from(host.slots) / host.mean_time(task / host.speed).0).sum();
    let horizon = Seconds(input.workload.len() as f64 / tasks_a_second);
    let shares = capacities.map(|capacity| {
        let idle = task / capacity.speed;
        let exposed = if exposure == Exposure::WholeQueue { idle * (horizon / capacity.mean_time(idle)) } else { idle };
        WorkShare { copies: capacity.slots, ..capacity.work_share(horizon - capacity.queue.mean(exposed), exposed) }
    });
    shares.collect()
}
