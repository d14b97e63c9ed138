//! The exact forecast, for when each slot's work is fixed and only the owners' jobs are left to chance.

use gleaner_model::Seconds;
use gleaner_predict::{Distribution, WorkShare};

use crate::engine::Engine;
use crate::policies::ExecutionMode;

/// The distribution of the makespan with costs taken as exact, or `None` if anything but the owners' jobs could change
/// it.
pub(super) fn exact(engine: &Engine) -> Option<Distribution> {
    let input = engine.planning_input();
    if engine.attempts().next().is_some()
        || engine.open_splits().next().is_some()
        || input.workload.has_dependencies()
        || input.workload.matches.uses_consumables()
        || engine.do_files_take_time()
        || matches!(engine.mode(), ExecutionMode::Queue { .. })
    {
        return None;
    }
    let mut slots = Vec::new();
    for (host, _, queue) in engine.slot_queues() {
        let capacity = input.pool.get(host)?;
        let mut fixed = Seconds::ZERO;
        let mut idle = Seconds::ZERO;
        for (position, task) in queue.enumerate() {
            let run = input.run(task, host)?;
            let has_other_host =
                || input.pool.usable().any(|(other, _)| other != host && input.run(task, other).is_some());
            let can_move = position > 0 && (capacity.slots > 1 || has_other_host());
            let needs = &input.workload.demand(task).needs;
            let can_be_starved = || engine.is_adaptive() && !capacity.is_certain();
            let can_escape = (needs.may_copy || needs.may_restart && can_be_starved()) && has_other_host();
            if engine.mode() != ExecutionMode::Fixed && (can_move || can_escape)
                || run.width > 1
                || capacity.doubt > 0.0
            {
                return None;
            }
            fixed += capacity.launch;
            idle += run.idle;
        }
        slots.push((host, fixed, idle));
    }
    slots.sort();
    let shares = slots.chunk_by(|one, next| one == next).filter_map(|alike| {
        let (host, fixed, idle) = alike[0];
        let share = WorkShare { copies: alike.len() as u32, ..input.pool.get(host)?.work_share(fixed, idle) };
        (fixed + idle > Seconds::ZERO).then_some(share)
    });
    Some(WorkShare::makespan(&shares.collect::<Vec<_>>()))
}
