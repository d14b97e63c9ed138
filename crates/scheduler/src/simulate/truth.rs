//! What tasks really cost, in one way that things could turn out.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Chunk, HostId, ProgramId, ResourceUsage, Seconds, TaskDemand, TaskId, Work, Workload};
use gleaner_predict::{Capacity, ChunkCosts, CostBelief, Costs, Lognormal, PlacedTask, Random};
use rand::{RngExt, SeedableRng};

use crate::engine::{CHUNKS_A_SLOT, Engine};

/// What is believed of some tasks' costs, and how far off that may be.
#[derive(Clone)]
pub struct Beliefs<'a> {
    workload: &'a Workload,
    costs: &'a Costs,
    tasks: Arc<[TaskId]>,
    /// The programs whose costs are uncertain.
    programs: BTreeMap<ProgramId, CostBelief>,
    /// The splits whose chunks have shown their costs, each with the uncertainty in those and the work that is left.
    splits: BTreeMap<TaskId, (ChunkCosts, CostBelief, Work)>,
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
        Self { workload, costs, tasks, programs, splits: BTreeMap::new(), blur: 0.0 }
    }

    /// The same beliefs, with what the engine has learned from the chunks of its splits.
    pub(crate) fn with_chunks_of(self, engine: &Engine) -> Self {
        let splits = engine.open_splits().filter(|&task| engine.trusts_chunks(task)).filter_map(|task| {
            let split = engine.split(task)?;
            let belief = split.costs.belief(split.extent.whole().size())?;
            Some((task, (split.costs.clone(), belief, engine.work_left(task, Seconds::ZERO))))
        });
        Self { splits: splits.collect(), ..self }
    }

    pub fn get(&self, program: ProgramId) -> CostBelief {
        let belief = self.programs.get(&program).copied().unwrap_or_default();
        CostBelief { spread: belief.spread.hypot(self.blur), ..belief }
    }

    /// The mean work of each task, or of each chunk that it would be cut into on so many slots.
    pub(super) fn works(&self, slots: usize) -> Vec<Work> {
        let pieces = self.tasks.iter().flat_map(|&task| {
            let demand = self.workload.demand(task);
            let work = self.splits.get(&task).map_or_else(|| self.costs.work(demand), |&(.., work)| work);
            let count = if demand.needs.division.is_some() { CHUNKS_A_SLOT * slots.max(1) } else { 1 };
            std::iter::repeat_n(work * (1.0 / count as f64), count)
        });
        pieces.collect()
    }

    pub(crate) fn are_exact(&self) -> bool {
        self.programs.is_empty() && self.splits.is_empty() && self.blur == 0.0
    }

    /// The same beliefs with every cost at its mean.
    pub(crate) fn without_doubt(&self) -> Self {
        let mut exact = Self { programs: BTreeMap::new(), blur: 0.0, ..self.clone() };
        for (_, belief, _) in exact.splits.values_mut() {
            *belief = CostBelief::default();
        }
        exact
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

    /// What a chunk of that `whole` split takes on the host, given that it takes more than `done`.
    pub(crate) fn chunk_took(
        &mut self,
        task: TaskId,
        (chunk, whole): (Chunk, Chunk),
        host: HostId,
        capacity: &Capacity,
        done: Seconds,
    ) -> ResourceUsage {
        let learned = self.beliefs.splits.get(&task);
        let (idle, waiting) = match learned
            .and_then(|(costs, belief, _)| Some((costs.time_on(host, capacity.speed)?, belief)))
        {
            Some((time, belief)) => {
                let of_task = self.seed ^ (task.index() as u64 + 1).rotate_left(32);
                let shared = belief.shared_factor().draw(&mut Random::seed_from_u64(of_task));
                let own = &mut Random::seed_from_u64(of_task.wrapping_add(chunk.end.offset));
                let mean = time.startup + time.a_unit * (chunk.size() as f64 * shared);
                (Seconds(Lognormal { mean: mean.0, spread: belief.spread }.draw_above(done.0, own)), time.waiting)
            }
            None => {
                let all = self.took(task, host, capacity, Seconds::ZERO);
                let startup = self.beliefs.workload.demand(task).needs.division.and_then(|division| division.startup);
                let startup = Work(startup.unwrap_or_default().0) / capacity.speed;
                (startup + all.idle * (chunk.size() as f64 / whole.size() as f64), all.waiting.0 / all.idle.0.max(1e-9))
            }
        };
        let idle = idle.max(done);
        ResourceUsage { idle, waiting: idle * waiting }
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
