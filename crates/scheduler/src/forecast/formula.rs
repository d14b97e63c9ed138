//! The exact forecast, for when each slot's work is fixed and only the owners' jobs are left to chance.

use gleaner_model::Seconds;
use gleaner_predict::{Distribution, WorkShare};

use crate::engine::Engine;
use crate::policies::ExecutionMode;

/// Takes costs as exact.
pub(super) fn exact(engine: &Engine) -> Option<Distribution> {
    let situation = engine.planning_input();
    if engine.attempts().next().is_some()
        || situation.workload.has_dependencies()
        || situation.workload.matches.is_rationed()
        || engine.do_files_take_time()
        || matches!(engine.mode(), ExecutionMode::Queue { .. })
    {
        return None;
    }
    let mut lanes = Vec::new();
    for (host, _, queue) in engine.lanes() {
        let capacity = situation.pool.get(host)?;
        let (mut fixed, mut idle) = (Seconds::ZERO, Seconds::ZERO);
        for (position, task) in queue.enumerate() {
            let run = situation.run(task, host)?;
            let has_other_host =
                || situation.pool.usable().any(|(other, _)| other != host && situation.run(task, other).is_some());
            let can_move = position > 0 && (capacity.slots > 1 || has_other_host());
            let needs = &situation.workload.demand(task).needs;
            let can_be_starved = || engine.is_adaptive() && !capacity.is_certain();
            let can_escape = (needs.may_copy || needs.may_restart && can_be_starved()) && has_other_host();
            if engine.mode() != ExecutionMode::Fixed && (can_move || can_escape)
                || run.width > 1
                || capacity.doubt > 0.0
            {
                return None;
            }
            (fixed, idle) = (fixed + capacity.launch, idle + run.idle);
        }
        lanes.push((host, fixed, idle));
    }
    lanes.sort();
    let stints = lanes.chunk_by(|one, next| one == next).filter_map(|alike| {
        let (host, fixed, idle) = alike[0];
        let stint = WorkShare { copies: alike.len() as u32, ..situation.pool.get(host)?.stint(fixed, idle) };
        (fixed + idle > Seconds::ZERO).then_some(stint)
    });
    Some(WorkShare::makespan(&stints.collect::<Vec<_>>()))
}
