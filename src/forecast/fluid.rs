//! The forecast for very many small tasks, which treats their work as divisible.

use std::collections::BTreeMap;

use crate::domain::{HostId, Needs, ProgramId, Seconds, Speed, TaskId, Work};
use crate::engine::Engine;
use crate::predict::Capacity;
use crate::schedule::Situation;
use crate::simulate::World;

/// Work is divisible enough when no task is more than this share of a slot's.
const LARGEST_SHARE: f64 = 0.1;
/// Each program is drawn for each slot, so many different ones are better replayed.
const MOST_PROGRAMS: usize = 32;

pub(super) struct Fluid<'a> {
    situation: Situation<'a>,
    slots: Vec<(HostId, &'a Capacity)>,
    /// One load for each slot under a fixed plan, and else one that all share.
    loads: Vec<Load<'a>>,
    is_shared: bool,
}

#[derive(Default)]
struct Load<'a>(BTreeMap<ProgramId, Batch<'a>>);

struct Batch<'a> {
    needs: &'a Needs,
    tasks: f64,
    work: Work,
}

impl<'a> Load<'a> {
    fn of(situation: &Situation<'a>, tasks: impl Iterator<Item = TaskId>) -> Self {
        let mut load = Self::default();
        for demand in tasks.map(|task| situation.workload.demand(task)) {
            let batch = load.0.entry(demand.needs.program).or_insert(Batch {
                needs: &demand.needs,
                tasks: 0.0,
                work: Work(0.0),
            });
            batch.tasks += 1.0;
            batch.work += situation.costs.work(demand);
        }
        load
    }

    fn tasks(&self) -> f64 {
        self.0.values().map(|batch| batch.tasks).sum()
    }

    fn draw(&self, situation: &Situation, world: &mut World) -> Work {
        self.0.values().map(|batch| batch.work * world.cost_factor(situation.costs, batch.needs, batch.tasks)).sum()
    }
}

impl<'a> Fluid<'a> {
    pub(super) fn of(engine: &'a Engine) -> Option<Self> {
        let situation = engine.situation();
        let demands = || engine.unfinished().map(|task| situation.workload.demand(task));
        let all = Load::of(&situation, engine.unfinished());
        let slots: Vec<_> = engine.queues().filter_map(|(host, _)| Some((host, situation.pool.get(host)?))).collect();
        let share = all.0.values().map(|batch| batch.work).sum::<Work>() * (1.0 / slots.len() as f64);
        let is_divisible = !situation.workload.has_dependencies()
            && all.0.len() <= MOST_PROGRAMS
            && demands().all(|demand| demand.needs.is_plain() && situation.costs.work(demand) < share * LARGEST_SHARE);
        let is_shared = engine.rebalances();
        let loads =
            if is_shared { vec![all] } else { engine.queues().map(|(_, queue)| Load::of(&situation, queue)).collect() };
        is_divisible.then_some(Self { situation, slots, loads, is_shared })
    }

    pub(super) fn draw(&self, world: &mut World) -> Seconds {
        if self.is_shared {
            return self.draw_shared(&self.loads[0], world);
        }
        let ends = self.slots.iter().zip(&self.loads).map(|(&(host, capacity), load)| {
            let work = load.draw(&self.situation, world);
            capacity.launch * load.tasks() + world.stretch(host, work / capacity.speed)
        });
        ends.max().unwrap_or_default()
    }

    /// Every slot works until the shared load is gone, each at the pace that its owners allow.
    fn draw_shared(&self, load: &Load, world: &mut World) -> Seconds {
        let task = load.draw(&self.situation, world) * (1.0 / load.tasks());
        let usual = |capacity: &Capacity| capacity.mean_time(task / capacity.speed);
        let horizon =
            Seconds(load.tasks() / self.slots.iter().map(|(_, capacity)| 1.0 / usual(capacity).0).sum::<f64>());
        let paces = self.slots.iter().map(|&(host, capacity)| {
            let tasks = horizon / usual(capacity);
            task * tasks / (capacity.launch * tasks + world.stretch(host, task * tasks / capacity.speed))
        });
        let pace: Speed = paces.sum();
        // When the load runs out each slot is partway through a task, and the slowest of those ends the sweep.
        let needs = load.0.values().max_by_key(|batch| batch.work).map(|batch| batch.needs);
        let last_tasks = self.slots.iter().map(|&(host, capacity)| {
            let factor = needs.map_or(1.0, |needs| world.own_cost_factor(self.situation.costs, needs, 1.0));
            let left = task * (factor * world.uniform());
            world.stretch(host, left / capacity.speed)
        });
        let tail = last_tasks.max().unwrap_or_default();
        task * (load.tasks() - self.slots.len() as f64 / 2.0) / pace + tail
    }
}
