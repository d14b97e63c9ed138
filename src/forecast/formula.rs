//! The exact forecast, for when each slot's work is fixed and only the owners' jobs are left to chance.

use crate::domain::Seconds;
use crate::engine::Engine;
use crate::predict::{Distribution, Stint};

pub(super) fn exact(engine: &Engine) -> Option<Distribution> {
    let situation = engine.situation();
    if engine.attempts().next().is_some() || situation.workload.has_dependencies() {
        return None;
    }
    let mut lanes = Vec::new();
    for (host, queue) in engine.queues() {
        let capacity = situation.pool.get(host)?;
        let (mut fixed, mut idle) = (Seconds::ZERO, Seconds::ZERO);
        for (position, task) in queue.enumerate() {
            let belief = situation.costs.belief(&situation.workload.demand(task).needs)?;
            let run = situation.run(task, host)?;
            let can_move = engine.rebalances() && position > 0 && situation.pool.slots() > 1;
            if can_move || run.width > 1 || belief.spread > 0.0 || capacity.doubt > 0.0 {
                return None;
            }
            (fixed, idle) = (fixed + capacity.launch, idle + run.idle);
        }
        lanes.push((host, fixed, idle));
    }
    lanes.sort();
    let stints = lanes.chunk_by(|one, next| one == next).filter_map(|alike| {
        let (host, fixed, idle) = alike[0];
        let stint = Stint { copies: alike.len() as u32, ..situation.pool.get(host)?.stint(fixed, idle) };
        (fixed + idle > Seconds::ZERO).then_some(stint)
    });
    Some(Stint::makespan(&stints.collect::<Vec<_>>()))
}
