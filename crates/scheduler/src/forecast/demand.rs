//! What a sweep will take of its hosts, which the forecasts of other sweeps count on.

use std::collections::BTreeMap;

use gleaner_model::{HostId, Probability, ProgramId, ResourceUsage, Seconds, TaskId};
use gleaner_predict::{Capacity, Distribution, Lognormal, UnfinishedTasks};

use crate::engine::Engine;
use crate::fairshare::{DemandFuture, FUTURES, SlotDemand};
use crate::policies::PlanningInput;
use crate::tasks::TaskState;

const SHORTEST: Seconds = Seconds(1e-3);

/// The demand of a sweep that would take a time with that distribution if it were alone.
pub(super) fn forecast_demand(alone: &Distribution, slot_time: Seconds, computing: f64) -> SlotDemand {
    let time = |level| alone.quantile(level).max(SHORTEST);
    let level = |rank: usize| Probability::new((rank as f64 + 0.5) / FUTURES as f64);
    SlotDemand {
        futures: (0..FUTURES).map(|rank| DemandFuture { time: time(level(rank)), turnover: None }).collect(),
        slots: (slot_time / time(Probability::P50)).max(1.0),
        computing,
        is_guess: false,
    }
}

/// The demand of a sweep that has no forecast. Tasks that no host can run take nothing, and those of unknown cost are
/// judged by how long the running ones have lasted.
pub(crate) fn guess_demand(
    engine: &Engine,
    usage_so_far: &BTreeMap<ProgramId, ResourceUsage>,
    now: Seconds,
) -> SlotDemand {
    let input = engine.planning_input();
    let slot = MeanSlot::of(engine);
    let placeable = Vec::from_iter(engine.unfinished().filter(|&task| input.has_host_for(task)));
    let is_known = |task: &TaskId| engine.cost_source(*task).is_some();
    let (known, unknown): (Vec<_>, Vec<_>) = placeable.iter().copied().partition(is_known);
    let known_time = slot_time(engine, known.into_iter(), now);

    // A cost with no unit still says how tasks compare, so each has a size against their mean.
    let cost = |task| input.workload.demand(task).cost.0.max(1e-9);
    let mean_cost = unknown.iter().copied().map(cost).sum::<f64>() / unknown.len().max(1) as f64;
    let size = |task| cost(task) / mean_cost;
    let mut unbegun = 0.0;
    let mut begun = 0.0;
    let mut running = 0;
    let mut ages = Seconds::ZERO;
    let mut sizes = 0.0;
    let mut limit: f64 = 0.0;
    for &task in &unknown {
        let weight = size(task) * slot.width(engine, task);
        match engine.contenders_of(task).map(|attempt| engine.progress(attempt, now)).max() {
            Some(age) => {
                begun += weight;
                running += 1;
                ages += age;
                sizes += size(task);
            }
            None => unbegun += weight,
        }
        limit = limit.max(input.workload.demand(task).needs.timeout.map_or(f64::INFINITY, |it| it.0 / size(task)));
    }
    let age = ages * f64::max(sizes, 1e-9).recip();

    let usage = usage_so_far.values();
    let (idle, waiting) = usage.fold((SHORTEST.0, 0.0), |sums, it| (sums.0 + it.idle.0, sums.1 + it.waiting.0));
    let computing = if unknown.is_empty() { share_computing(engine) } else { (1.0 - waiting / idle).max(0.0) };
    let slowdown = 1.0 - computing + computing / slot.spare;

    let widths: f64 = placeable.iter().map(|&task| slot.width(engine, task)).sum();
    // A split fills as many slots as there are.
    let widths = if engine.open_splits().next().is_some() { slot.count } else { widths };
    let unhindered = 1.0 - engine.states().count(TaskState::Waiting) as f64 / engine.tally().left.max(1) as f64;
    let slots = (widths * unhindered).min(slot.count).max(1.0);
    let future = |law: Lognormal| {
        let rest = (law.mean_above(age.0).min(limit) - age.0).max(0.0);
        let unknown_time = Seconds((unbegun * law.mean_up_to(limit) + begun * rest) * slowdown);
        DemandFuture {
            time: ((known_time + unknown_time) * slots.recip()).max(SHORTEST),
            turnover: (running > 0).then(|| Seconds(rest * slowdown * sizes / running as f64)),
        }
    };
    let mut futures = Vec::from_iter(UnfinishedTasks { running, age }.laws(FUTURES).into_iter().map(future));
    futures.sort_by_key(|future| future.time);
    SlotDemand { futures, slots, computing, is_guess: true }
}

/// The share of the open tasks' work for which they need a CPU.
pub(super) fn share_computing(engine: &Engine) -> f64 {
    let PlanningInput { workload, pool, costs, .. } = engine.planning_input();
    let Some((_, largest)) = pool.usable().max_by_key(|(_, capacity)| capacity.slots) else { return 1.0 };
    let mut whole = 1e-9;
    let mut waiting = 0.0;
    for demand in engine.unfinished().map(|task| workload.demand(task)) {
        let work = costs.work(demand).0;
        whole += work;
        waiting += work * costs.waiting(&demand.needs, largest);
    }
    (1.0 - waiting / whole).max(0.0)
}

/// The slot-seconds that those tasks have yet to take, on a slot of mean speed.
pub(super) fn slot_time(engine: &Engine, tasks: impl Iterator<Item = TaskId>, now: Seconds) -> Seconds {
    let slot = MeanSlot::of(engine);
    let time = |task| Seconds(engine.work_left(task, now).0 / slot.rate) + slot.launch;
    tasks.map(|task| time(task) * slot.width(engine, task)).sum()
}

/// The mean of the slots that a sweep uses.
struct MeanSlot {
    count: f64,
    /// The work that it does in a second.
    rate: f64,
    /// The share of a CPU that owners leave it.
    spare: f64,
    launch: Seconds,
    largest_host: Option<HostId>,
}

impl MeanSlot {
    fn of(engine: &Engine) -> Self {
        let horizon = engine.horizon();
        let hosts = || engine.planning_input().pool.usable().filter(|(host, _)| !engine.is_spared(*host));
        let total = |part: &dyn Fn(&Capacity) -> f64| {
            1e-9 + hosts().map(|(_, capacity)| part(capacity) * f64::from(capacity.slots)).sum::<f64>()
        };
        let count = total(&|_| 1.0);
        let rate = total(&|capacity| capacity.over(horizon).rate().0);
        Self {
            count,
            rate: rate / count,
            spare: rate / total(&|capacity| capacity.speed.0),
            launch: Seconds(total(&|capacity| capacity.launch.0) / count),
            largest_host: hosts().max_by_key(|(_, capacity)| capacity.slots).map(|(host, _)| host),
        }
    }

    /// The slots that the task takes.
    fn width(&self, engine: &Engine, task: TaskId) -> f64 {
        self.largest_host.map_or(0.0, |host| engine.width(task, host).into())
    }
}
