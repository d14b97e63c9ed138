//! Mean-time partition of indivisible tasks: each goes to the slot where it is expected to end first.
//!
//! With many tasks this gives each host work in proportion to `speed × (1 - utilization)`.

use gleaner_model::{Bar, HostId, TaskId};

use super::PlanningInput;
use super::board::Board;
use super::refine::refine;

const PAIRS_TRIED_IN_FULL: usize = 5_000_000;
/// While tasks run, hosts wait for whoever plans.
const PAIRS_TRIED_MEANWHILE: usize = 300_000;
const STEPS_A_TASK: u64 = 4;

pub(super) struct Partition {
    pub(super) bars: Vec<Bar>,
    pub(super) steps: u64,
}

/// `hosts` is sorted.
pub(super) fn partition(situation: &PlanningInput, order: &[TaskId], hosts: &[HostId]) -> Partition {
    let pairs = if situation.running.is_empty() { PAIRS_TRIED_IN_FULL } else { PAIRS_TRIED_MEANWHILE };
    let mut board = Board::new(situation, hosts, pairs);
    let mut steps = 0;
    for &task in order {
        let (ready, runs) = (board.timeline.ready(task), board.runs(task));
        steps += STEPS_A_TASK + runs.len() as u64 * situation.steps_a_run(task);
        let offers = runs.iter().map(|&(host, run)| board.timeline.offer(task, ready, host, run.width, run.mean));
        if let Some(bar) = offers.min_by_key(|bar| (bar.end, bar.host)) {
            board.book(bar);
        }
    }
    let mut bars = board.bars;
    if !situation.workload.has_waits() && bars.iter().all(|bar| bar.width == 1) {
        steps += refine(situation, hosts, &mut bars, steps.min(pairs as u64) + 2000);
    }
    Partition { bars, steps }
}
