//! What tasks cost: as stated, and then as tasks of the same program have shown.
//!
//! Start with [`Costs`]. Each program has a `profile` of its observed tasks, to which `regression` fits the logarithm
//! of cost on the `features` of their parameters. `past_runs` seeds a profile from earlier sweeps.

mod features;
mod past_runs;
mod profile;
mod regression;

use std::collections::BTreeMap;
use std::sync::Arc;

use features::Features;
use gleaner_model::{
    Certainty, HostId, Needs, ProgramId, ResourceUsage, Seconds, Speed, TaskDemand, TaskId, Work, Workload,
};
pub use past_runs::PastRun;
use profile::{CostModel, Observation, Profile, at_speed};

use crate::{Capacity, Lognormal};

/// The deviation of the log cost of a program that has not run, when it is judged by those that have.
const DOUBT_IF_UNSEEN: f64 = 1.2;
/// A task that has outrun all that was believed is taken to need this share of its overrun again.
const OVERDUE_SHARE: f64 = 0.4;
/// This many tasks stand for all of a program's.
const TASKS_SAMPLED: usize = 200;

/// The cost models of one sweep's programs.
#[derive(Clone, Debug, Default)]
pub struct Costs {
    profiles: BTreeMap<ProgramId, Arc<Profile>>,
    /// The totals of the tasks whose stated cost had no unit, once their cost has been learned.
    relative: CostTotals,
    /// The totals of the other tasks, each of which counts as stating 1.
    timed: CostTotals,
}

/// Stated and actual cost in all. Their ratio gives a scale to programs that have not run.
#[derive(Clone, Copy, Debug, Default)]
struct CostTotals {
    stated: f64,
    actual: f64,
}

/// A task's cost is its mean cost times two lognormal factors of mean 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CostBelief {
    /// The deviation of the log factor that is the task's own.
    pub spread: f64,
    /// The deviation of the log factor that the tasks of a program share.
    pub doubt: f64,
}

/// What a program's costs rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CostSource {
    Stated,
    Guessed,
    /// The program has not run, so other programs stand in for it.
    Others,
    /// So many tasks that finished in this sweep, and in earlier ones. With none, the tasks that are running.
    Learned {
        finished: usize,
        recalled: usize,
    },
}

/// A task on a host.
#[derive(Clone, Copy)]
pub struct PlacedTask<'a> {
    pub demand: &'a TaskDemand,
    pub host: HostId,
    pub capacity: &'a Capacity,
}

impl Costs {
    /// The costs as earlier sweeps showed them. `past_runs` gives a program's past runs, from one of its tasks.
    pub fn from_past_runs(workload: &Workload, mut past_runs: impl FnMut(TaskId) -> Vec<PastRun>) -> Self {
        let mut programs: BTreeMap<ProgramId, (Vec<PastRun>, Vec<&TaskDemand>)> = BTreeMap::new();
        for (task, demand) in workload.tasks().zip(workload.demands()) {
            let (past, demands) = programs.entry(demand.needs.program).or_insert_with(|| (past_runs(task), Vec::new()));
            if !past.is_empty() && demands.last().is_none_or(|last| last.cost != demand.cost) {
                demands.push(demand);
            }
        }
        let profiles = programs.into_iter().filter_map(|(program, (past, demands))| {
            let mut profile = past_runs::profile(&demands, past)?;
            profile.fit(&[]);
            Some((program, Arc::new(profile)))
        });
        let mut costs = Self { profiles: profiles.collect(), ..Self::default() };
        let known = workload.demands().iter().filter(|demand| costs.model(&demand.needs).is_some()).take(TASKS_SAMPLED);
        let known = Vec::from_iter(known.map(|demand| (demand, costs.work(demand))));
        for (demand, work) in known {
            costs.measure(demand, work);
        }
        costs
    }

    fn model(&self, needs: &Needs) -> Option<(&CostModel, &Features)> {
        let profile = self.profiles.get(&needs.program)?;
        Some((profile.model()?, profile.features()))
    }

    /// What the cost of such a task rests on. `None` if nothing gives it a scale.
    pub fn source(&self, needs: &Needs) -> Option<CostSource> {
        match (self.profiles.get(&needs.program).and_then(|profile| profile.source()), needs.certainty) {
            (Some(learned), _) => Some(learned),
            (None, Certainty::Exact) => Some(CostSource::Stated),
            (None, Certainty::Guess(_)) => Some(CostSource::Guessed),
            (None, Certainty::Relative) => self.unit_cost().and(Some(CostSource::Others)),
        }
    }

    /// Whether every task's cost is a time, and not only a proportion.
    pub fn are_timed_for(&self, workload: &Workload) -> bool {
        workload.demands().iter().all(|demand| self.source(&demand.needs).is_some())
    }

    /// The uncertainty in the cost of some tasks of one program, taken together.
    pub fn belief(&self, demands: &[&TaskDemand]) -> CostBelief {
        let Some(needs) = demands.first().map(|demand| &demand.needs) else { return CostBelief::default() };
        let Some((model, features)) = self.model(needs) else { return unlearned(needs.certainty) };
        let sampled = demands.iter().step_by(demands.len().div_ceil(TASKS_SAMPLED) | 1);
        let terms = |demand: &TaskDemand| features.terms(|parameter| Some(parameter.at(demand.point)));
        model.belief(&Vec::from_iter(sampled.map(|demand| (terms(demand), self.work(demand)))))
    }

    /// The task's mean cost. A cost with no scale yet is read as seconds.
    pub fn work(&self, demand: &TaskDemand) -> Work {
        let scale = match self.model(&demand.needs) {
            Some((model, features)) => model.scale(features, demand.point),
            None => self.borrowed_scale(&demand.needs),
        };
        demand.cost * scale
    }

    /// The task's mean time on that host if the host were idle.
    pub fn idle_time(&self, demand: &TaskDemand, host: HostId, capacity: &Capacity) -> Seconds {
        let (cost, speed) = PlacedTask { demand, host, capacity }.stated();
        match self.model(&demand.needs) {
            Some((model, features)) => {
                at_speed(cost, speed, model.waiting()) * (model.scale(features, demand.point) * model.slowness(host))
            }
            None => cost / speed * self.borrowed_scale(&demand.needs),
        }
    }

    /// The share of a task's idle time in which it needs no CPU, so that owners do not hold it up.
    pub fn waiting(&self, needs: &Needs, capacity: &Capacity) -> f64 {
        self.model(needs)
            .map_or(0.0, |(model, _)| model.waiting() / at_speed(Work(1.0), capacity.speed, model.waiting()).0)
    }

    /// The mean idle time of a task that has had `done` of it, when `mean` was expected.
    pub fn given_progress(&self, needs: &Needs, mean: Seconds, done: Seconds) -> Seconds {
        let unlearned = || unlearned(needs.certainty);
        let spread =
            self.model(needs).map_or_else(|| unlearned().spread.hypot(unlearned().doubt), |(model, _)| model.spread());
        Seconds(Lognormal { mean: mean.0, spread }.mean_above(done.0)).max(done + (done - mean) * OVERDUE_SHARE)
    }

    /// The factor on a stated cost while its program has no model of its own.
    fn borrowed_scale(&self, needs: &Needs) -> f64 {
        self.unit_cost().filter(|_| needs.certainty == Certainty::Relative).unwrap_or(1.0)
    }

    /// The work that a cost of 1 has stood for.
    fn unit_cost(&self) -> Option<f64> {
        [self.relative, self.timed].into_iter().find(|sums| sums.stated > 0.0).map(|sums| sums.actual / sums.stated)
    }

    fn measure(&mut self, demand: &TaskDemand, work: Work) {
        let is_relative = demand.needs.certainty == Certainty::Relative;
        let (sums, stated) = if is_relative { (&mut self.relative, demand.cost.0) } else { (&mut self.timed, 1.0) };
        sums.stated += stated;
        sums.actual += work.0;
    }

    /// Notes what a finished task took. Returns whether its program should be fitted again.
    pub fn learn(&mut self, task: PlacedTask, usage: ResourceUsage) -> bool {
        self.measure(task.demand, Work(usage.waiting.0 + (usage.idle - usage.waiting).0 * task.capacity.speed.0));
        let profile = self.profile(&task.demand.needs);
        task.observed(profile.features(), usage).is_some_and(|observation| profile.add(observation))
    }

    /// Fits a program again. Its `running` tasks, each with the idle time that it has had, will take longer
    /// than that: the first to finish are the short ones.
    pub fn refit(&mut self, needs: &Needs, running: &[(PlacedTask, Seconds)]) {
        let profile = self.profile(needs);
        let sampled = running.iter().filter(|(_, done)| done.0 > 0.0);
        let so_far = |&(task, idle): &(PlacedTask, Seconds)| {
            task.observed(profile.features(), ResourceUsage { idle, waiting: Seconds::ZERO })
        };
        let running: Vec<Observation> = sampled.filter_map(so_far).collect();
        profile.fit(&running);
    }

    fn profile(&mut self, needs: &Needs) -> &mut Profile {
        let features = || Features::new(needs.grid.clone(), |_| Vec::new());
        let new = || Arc::new(Profile::new(features(), needs.certainty, Vec::new(), past_runs::DRIFT));
        Arc::make_mut(self.profiles.entry(needs.program).or_insert_with(new))
    }
}

impl PlacedTask<'_> {
    /// The task's stated cost on the host, and the speed that goes with that cost.
    pub fn stated(&self) -> (Work, Speed) {
        self.demand
            .needs
            .cost_on(self.host)
            .map_or((self.demand.cost, self.capacity.speed), |time| (Work(time.0), Speed(1.0)))
    }

    /// The task as a row for its program's model. `None` if it was said to cost nothing, as no factor mends that.
    fn observed(&self, features: &Features, ResourceUsage { idle, waiting }: ResourceUsage) -> Option<Observation> {
        let (stated, speed) = self.stated();
        let terms = features.terms(|parameter| Some(parameter.at(self.demand.point)));
        (stated.0 > 0.0).then_some(Observation { terms, host: Some(self.host), stated, speed, idle, waiting })
    }
}

/// The deviation of a task's log cost, until tasks show their own.
fn assumed_spread(certainty: Certainty) -> f64 {
    match certainty {
        Certainty::Exact => 0.15,
        // A guess is partly about how tasks differ, and partly not knowing the program.
        Certainty::Guess(width) => (width / 2_f64.sqrt()).max(0.01),
        Certainty::Relative => 0.5,
    }
}

fn unlearned(certainty: Certainty) -> CostBelief {
    let spread = assumed_spread(certainty);
    match certainty {
        Certainty::Exact => CostBelief::default(),
        Certainty::Guess(_) => CostBelief { spread, doubt: spread },
        Certainty::Relative => CostBelief { spread, doubt: DOUBT_IF_UNSEEN },
    }
}

#[cfg(test)]
mod tests;
