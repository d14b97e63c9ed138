//! What tasks really cost, in one way that things could turn out.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, ProgramId, ResourceUsage, Seconds, TaskDemand, TaskId, Work, Workload};
use gleaner_predict::{Capacity, CostBelief, Costs, Lognormal, Random};
use rand::{RngExt, SeedableRng};

/// What is believed of some tasks' costs, and how far off that may be.
#[derive(Clone)]
pub struct Beliefs<'a> {
    workload: &'a Workload,
    costs: &'a Costs,
    tasks: Arc<[TaskId]>,
    programs: BTreeMap<ProgramId, CostBelief>,
}

impl<'a> Beliefs<'a> {
    pub fn of(workload: &'a Workload, costs: &'a Costs, tasks: impl Iterator<Item = TaskId>) -> Self {
        let mut programs: BTreeMap<ProgramId, Vec<&TaskDemand>> = BTreeMap::new();
        let tasks: Arc<[TaskId]> = tasks.collect();
        for demand in tasks.iter().map(|&task| workload.demand(task)) {
            programs.entry(demand.needs.program).or_default().push(demand);
        }
        // A proportion that nothing gives a scale to is simulated as that many seconds.
        let belief = |demands: Vec<&TaskDemand>| {
            costs.source(&demands[0].needs).map(|_| costs.belief(&demands)).unwrap_or_default()
        };
        Self {
            workload,
            costs,
            tasks,
            programs: programs.into_iter().map(|(program, demands)| (program, belief(demands))).collect(),
        }
    }

    pub fn get(&self, program: ProgramId) -> CostBelief {
        self.programs.get(&program).copied().unwrap_or_default()
    }

    pub(super) fn works(&self) -> Vec<Work> {
        self.tasks.iter().map(|&task| self.costs.work(self.workload.demand(task))).collect()
    }

    pub(crate) fn are_exact(&self) -> bool {
        self.programs.values().all(|belief| *belief == CostBelief::default())
    }

    /// The same beliefs with every cost at its mean.
    pub(crate) fn without_doubt(&self) -> Self {
        Self { programs: BTreeMap::new(), ..self.clone() }
    }

    /// The same beliefs with each task's cost off by a further factor, whose logarithm has this deviation.
    pub fn blurred(mut self, error: f64) -> Self {
        for belief in self.programs.values_mut() {
            belief.spread = belief.spread.hypot(error);
        }
        self
    }
}

pub(super) struct Truth<'a> {
    beliefs: &'a Beliefs<'a>,
    /// Every factor comes from this and a number of its own, so it is the same in whichever order tasks run.
    seed: u64,
    /// The factors of tasks that were running already.
    begun: BTreeMap<TaskId, f64>,
}

impl<'a> Truth<'a> {
    pub(super) fn draw(beliefs: &'a Beliefs<'a>, seeds: &mut Random) -> Self {
        Self { beliefs, seed: seeds.random(), begun: BTreeMap::new() }
    }

    /// What the task takes on that host, given that it takes more than `done`.
    pub(super) fn took(&mut self, task: TaskId, host: HostId, capacity: &Capacity, done: Seconds) -> ResourceUsage {
        let Beliefs { workload, costs, .. } = self.beliefs;
        let demand = workload.demand(task);
        let (mean, belief) = (costs.idle_time(demand, host, capacity), self.beliefs.get(demand.needs.program));
        let random = |number: u64| Random::seed_from_u64(self.seed.wrapping_add(number));
        let own = || {
            let shared =
                Lognormal::factor(belief.doubt).draw(&mut random(u64::from(demand.needs.program.0) << 32 | 1 << 31));
            (Lognormal { mean: shared, spread: belief.spread }, random(task.index() as u64))
        };
        let factor = match self.begun.get(&task) {
            _ if belief == CostBelief::default() => 1.0,
            Some(&factor) => factor,
            None if done > Seconds::ZERO => {
                let (law, mut random) = own();
                *self.begun.entry(task).or_insert(law.draw_above(done.0 / mean.0.max(1e-9), &mut random))
            }
            None => {
                let (law, mut random) = own();
                law.draw(&mut random)
            }
        };
        let idle = (mean * factor).max(done);
        ResourceUsage { idle, waiting: idle * costs.waiting(&demand.needs, capacity) }
    }
}
