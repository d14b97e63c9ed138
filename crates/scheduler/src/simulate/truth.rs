//! What tasks really cost, in one way that things could turn out.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, ProgramId, ResourceUsage, Seconds, TaskDemand, TaskId, Work, Workload};
use gleaner_predict::{Capacity, CostBelief, Costs, Lognormal, PlacedTask, Random};
use rand::{RngExt, SeedableRng};

/// What is believed of some tasks' costs, and how far off that may be.
#[derive(Clone)]
pub struct Beliefs<'a> {
    workload: &'a Workload,
    costs: &'a Costs,
    tasks: Arc<[TaskId]>,
    /// The programs whose costs are uncertain.
    programs: BTreeMap<ProgramId, CostBelief>,
    /// The deviation of the logarithm of a further factor on each task's cost.
    blur: f64,
}

impl<'a> Beliefs<'a> {
    pub fn of(workload: &'a Workload, costs: &'a Costs, tasks: impl Iterator<Item = TaskId>) -> Self {
        let mut programs: BTreeMap<ProgramId, Vec<&TaskDemand>> = BTreeMap::new();
        let tasks: Arc<[TaskId]> = tasks.collect();
        for demand in tasks.iter().map(|&task| workload.demand(task)) {
            programs.entry(demand.needs.program).or_default().push(demand);
        }
        // A proportion that nothing gives a scale to is simulated as that many seconds.
        programs.retain(|_, demands| costs.source(&demands[0].needs).is_some());
        let beliefs = programs.into_iter().map(|(program, demands)| (program, costs.belief(&demands)));
        let programs = beliefs.filter(|(_, belief)| *belief != CostBelief::default()).collect();
        Self { workload, costs, tasks, programs, blur: 0.0 }
    }

    pub fn get(&self, program: ProgramId) -> CostBelief {
        let belief = self.programs.get(&program).copied().unwrap_or_default();
        CostBelief { spread: belief.spread.hypot(self.blur), ..belief }
    }

    pub(super) fn works(&self) -> Vec<Work> {
        self.tasks.iter().map(|&task| self.costs.work(self.workload.demand(task))).collect()
    }

    pub(crate) fn are_exact(&self) -> bool {
        self.programs.is_empty() && self.blur == 0.0
    }

    /// The same beliefs with every cost at its mean.
    pub(crate) fn without_doubt(&self) -> Self {
        Self { programs: BTreeMap::new(), blur: 0.0, ..self.clone() }
    }

    /// The same beliefs with each task's cost off by a further factor, whose logarithm has this deviation.
    pub fn blurred(self, error: f64) -> Self {
        Self { blur: error, ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Truth<'a> {
    beliefs: &'a Beliefs<'a>,
    /// Every draw comes from this and a number of its own, so it is the same in whichever order tasks run.
    seed: u64,
    /// For each task that was running already, the ratio of its cost to the mean.
    begun: BTreeMap<TaskId, f64>,
}

impl<'a> Truth<'a> {
    pub(crate) fn draw(beliefs: &'a Beliefs<'a>, seeds: &mut Random) -> Self {
        Self { beliefs, seed: seeds.random(), begun: BTreeMap::new() }
    }

    /// What the task takes on that host, given that it takes more than `done`.
    pub(crate) fn took(&mut self, task: TaskId, host: HostId, capacity: &Capacity, done: Seconds) -> ResourceUsage {
        let Beliefs { workload, costs, programs, blur, .. } = self.beliefs;
        let demand = workload.demand(task);
        let mean = || costs.idle_time(demand, host, capacity);
        let is_uncertain = programs.contains_key(&demand.needs.program);
        let idle = match self.begun.get(&task) {
            Some(&ratio) => mean() * ratio,
            None if !is_uncertain && *blur == 0.0 => mean(),
            None => {
                let random = &mut Random::seed_from_u64(self.seed ^ (task.index() as u64 + 1).rotate_left(32));
                let placed = PlacedTask { demand, host, capacity };
                let believed = if is_uncertain { costs.draw(placed, done, self.seed, random) } else { mean() };
                let idle = believed * Lognormal::factor(*blur).draw(random);
                if done > Seconds::ZERO {
                    self.begun.insert(task, idle.0 / mean().0.max(1e-9));
                }
                idle
            }
        };
        let idle = idle.max(done);
        ResourceUsage { idle, waiting: idle * costs.waiting(&demand.needs, capacity) }
    }
}
