//! Mean-time partition of indivisible tasks: each goes to the slot where it is expected to end first.
//!
//! With many tasks this gives each host work in proportion to `speed × (1 - utilization)`.

use gleaner_model::{Bar, HostId, TaskId};

use super::refine::refine;
use crate::policies::PlanningInput;
use crate::policies::placement::PlanBuilder;

const PAIRS_TRIED_IN_FULL: usize = 5_000_000;
/// The limit while tasks run. It is lower, as hosts then wait for the planner.
const PAIRS_TRIED_WHILE_RUNNING: usize = 300_000;
const STEPS_PER_TASK: u64 = 4;

pub(crate) struct Partition {
    pub(crate) bars: Vec<Bar>,
    pub(crate) steps: u64,
}

/// Places the tasks in `order` on `hosts`, which is sorted, and evens out the slots if tasks are independent.
pub(crate) fn partition(input: &PlanningInput, order: &[TaskId], hosts: &[HostId]) -> Partition {
    let pairs = if input.running.is_empty() { PAIRS_TRIED_IN_FULL } else { PAIRS_TRIED_WHILE_RUNNING };
    let mut builder = PlanBuilder::new(input, hosts, pairs);
    let mut steps = 0;
    for &task in order {
        let ready = builder.timeline().ready(task);
        let runs = builder.runs(task);
        steps += STEPS_PER_TASK + runs.len() as u64 * input.steps_per_run(task);
        let candidates =
            runs.iter().map(|&(host, run)| builder.timeline().earliest_bar(task, ready, host, run.width, run.mean));
        if let Some(bar) = candidates.min_by_key(|bar| (bar.end, bar.host)) {
            builder.book(bar);
        }
    }
    let (mut bars, _) = builder.finish();
    if !input.workload.has_waits() && bars.iter().all(|bar| bar.width == 1) {
        steps += refine(input, hosts, &mut bars, steps.min(pairs as u64) + 2000);
    }
    Partition { bars, steps }
}
