//! What tasks cost: as stated, and then as tasks of the same program have shown.
//!
//! Start with [`Costs`]. Each program has a `profile` of its observed tasks, which `past_runs` seeds from earlier
//! sweeps. The `sampler` fits the logarithm of cost to the `features` of the tasks, and gives the `posterior`: many
//! models, of which each future of a forecast takes one. Their `summary` gives plans a `law` for each task, and `model`
//! puts both in terms of hosts and seconds. `unfinished` guesses at tasks that have no scale yet, and
//! `peers` bounds a task by the others alone. The `chunks` of a split have a model of their own.

mod chunks;
mod features;
mod law;
mod model;
mod past_runs;
mod peers;
mod posterior;
mod profile;
mod sampler;
mod summary;
mod unfinished;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use chunks::{ChunkCosts, ChunkTime};
use features::Features;
use gleaner_model::{
    Certainty, HostId, Needs, Probability, ProgramId, ResourceUsage, Seconds, Speed, TaskDemand, TaskId, Work,
    Workload, scatter,
};
use law::CostLaw;
use model::CostModel;
pub use past_runs::{PastRun, RunOutcome};
pub use peers::Peers;
use profile::{Observation, Profile};
use rand::{RngExt, SeedableRng};
pub use unfinished::UnfinishedTasks;

use crate::{Capacity, Lognormal, Random};

/// The deviation of the log cost of a program that has not run, when it is judged by those that have.
const DOUBT_IF_UNSEEN: f64 = 1.2;
/// A time that was stated for another machine, or for a quiet moment on this one, is this uncertain.
const BELIEF_IF_TIMED_ELSEWHERE: CostBelief = CostBelief { spread: 0.1, doubt: 0.15, bias: 0.0 };
/// This many tasks stand for all of a program's.
const TASKS_SAMPLED: usize = 100;
/// A task may wait only while it starts. So its waiting is believed by half once it has run for this share of its time.
const START_UP: f64 = 0.05;

/// Only so many programs at a time are fitted with a forecast's care. Among more, no one program decides the tails.
const MOST_FITTED_WITH_CARE: usize = 4;

/// The cost models of one sweep's programs.
#[derive(Clone, Debug, Default)]
pub struct Costs {
    profiles: BTreeMap<ProgramId, Arc<Profile>>,
    /// The totals of the tasks whose stated cost had no unit, once their cost has been learned.
    relative: CostTotals,
    /// The totals of the other tasks, each of which counts as stating 1.
    timed: CostTotals,
    /// The submitter's speed, if some host's is measured. A stated time is then the time on the submitter, and is held in
    /// doubt. On a host whose speed is declared, it is still the time at speed 1.
    submitter: Option<Speed>,
    /// The share of their time for which running tasks have waited, for programs of which none has finished.
    waiting_so_far: BTreeMap<ProgramId, f64>,
    /// The past runs of the programs whose past runs have all failed.
    past_failures: usize,
}

/// What a fit is for, which decides how much work goes into it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Plan,
    Forecast,
}

impl Purpose {
    /// How to fit each of so many programs for a forecast.
    pub fn forecast_of(programs: usize) -> Self {
        if programs <= MOST_FITTED_WITH_CARE { Self::Forecast } else { Self::Plan }
    }
}

/// Stated and actual cost in all. Their ratio gives a scale to programs that have not run.
#[derive(Clone, Copy, Debug, Default)]
struct CostTotals {
    stated: f64,
    actual: f64,
}

/// The uncertainty in tasks' costs, as if each were its mean cost times two lognormal factors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CostBelief {
    /// The deviation of the log factor that is the task's own.
    pub spread: f64,
    /// The deviation of the log factor that the tasks of a program share.
    pub doubt: f64,
    /// The logarithm of that shared factor's mean. The means that plans use are only approximate, and this corrects them.
    pub bias: f64,
}

/// What a program's costs rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CostSource {
    Stated,
    Guessed,
    /// The program has not run, so other programs stand in for it.
    Others,
    /// So many tasks that finished in this sweep and in earlier ones, and so many that ran another version of the script
    /// or another command. With none, the tasks that are running.
    Learned {
        finished: usize,
        recalled: usize,
        alike: usize,
    },
    /// The chunks of a divisible load that have finished.
    Chunks,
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
    /// `submitter` is that machine's speed, if any host's is measured.
    pub fn from_past_runs(
        workload: &Workload,
        submitter: Option<Speed>,
        mut past_runs: impl FnMut(TaskId) -> Vec<PastRun>,
    ) -> Self {
        let mut programs: BTreeMap<ProgramId, (Vec<PastRun>, Vec<&TaskDemand>)> = BTreeMap::new();
        for (task, demand) in workload.tasks().zip(workload.demands()) {
            let (past, demands) = programs.entry(demand.needs.program).or_insert_with(|| (past_runs(task), Vec::new()));
            if !past.is_empty() && demands.last().is_none_or(|last| last.cost != demand.cost) {
                demands.push(demand);
            }
        }
        let past_failures = programs.values().map(|(past, _)| past_runs::only_failures(past)).sum();
        let purpose = Purpose::forecast_of(programs.values().filter(|(past, _)| !past.is_empty()).count());
        let profiles = programs.into_iter().filter_map(|(program, (past, demands))| {
            let mut profile = past_runs::profile(&demands, past)?;
            profile.fit(&[], work_a_second(&demands[0].needs, submitter), purpose);
            Some((program, Arc::new(profile)))
        });
        let mut costs = Self { profiles: profiles.collect(), submitter, past_failures, ..Self::default() };
        let known = workload.demands().iter().filter(|demand| costs.model(&demand.needs).is_some()).take(TASKS_SAMPLED);
        let known = Vec::from_iter(known.map(|demand| (demand, costs.work(demand))));
        for (demand, work) in known {
            costs.measure(demand, work);
        }
        costs
    }

    /// The number of past runs of the programs that have only ever failed, as they are now.
    pub fn past_failures(&self) -> usize {
        self.past_failures
    }

    fn model(&self, needs: &Needs) -> Option<&CostModel> {
        self.profiles.get(&needs.program)?.model()
    }

    fn unlearned(&self, certainty: Certainty) -> CostBelief {
        let spread = assumed_spread(certainty);
        match certainty {
            Certainty::Exact if self.submitter.is_some() => BELIEF_IF_TIMED_ELSEWHERE,
            Certainty::Exact => CostBelief::default(),
            Certainty::Guess(_) => CostBelief { spread, doubt: spread, bias: 0.0 },
            Certainty::Relative => CostBelief { spread, doubt: DOUBT_IF_UNSEEN, bias: 0.0 },
        }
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
        let Some(model) = self.model(needs) else { return self.unlearned(needs.certainty) };
        // An even step could fall in with a parameter, and meet only some of its values.
        let scattered = (0..TASKS_SAMPLED as u32).map(|turn| (u64::from(scatter(turn)) * demands.len() as u64) >> 32);
        match demands.len() {
            ..=TASKS_SAMPLED => model.belief(demands),
            _ => model.belief(&Vec::from_iter(scattered.map(|index| demands[index as usize]))),
        }
    }

    /// The whole uncertainty in one task's cost, as the deviation of a lognormal factor. It is zero if that is exact.
    pub fn spread(&self, demand: &TaskDemand) -> f64 {
        match self.model(&demand.needs) {
            Some(model) => model.spread(demand),
            None => self.unlearned(demand.needs.certainty).whole(),
        }
    }

    /// The task's mean cost. A cost with no scale yet is read as seconds.
    pub fn work(&self, demand: &TaskDemand) -> Work {
        match self.model(&demand.needs) {
            Some(model) => model.work(demand, demand.cost),
            None => demand.cost * (self.borrowed_scale(&demand.needs) * work_a_second(&demand.needs, self.submitter)),
        }
    }

    /// The task's mean time on that host if the host were idle.
    pub fn idle_time(&self, demand: &TaskDemand, host: HostId, capacity: &Capacity) -> Seconds {
        let task = PlacedTask { demand, host, capacity };
        match self.model(&demand.needs) {
            Some(model) => model.idle_time(task),
            None => task.within_timeout(self.unlearned_time(task)),
        }
    }

    fn unlearned_time(&self, task: PlacedTask) -> Seconds {
        let (cost, speed) = task.stated();
        let needs = &task.demand.needs;
        let submitter = self.submitter.filter(|_| task.capacity.is_speed_measured);
        cost / speed * (self.borrowed_scale(needs) * work_a_second(needs, submitter))
    }

    /// The share of a task's idle time in which it needs no CPU, so that owners do not hold it up.
    pub fn waiting(&self, needs: &Needs, capacity: &Capacity) -> f64 {
        let learned = self.model(needs).map(|model| model.pace().waiting / model.pace().seconds_at(capacity.speed));
        let so_far = || self.waiting_so_far.get(&needs.program).copied();
        learned.filter(|&share| share > 0.0).or_else(so_far).unwrap_or(0.0)
    }

    /// Notes what the running tasks of a program have had on average, while none of its tasks has finished.
    pub fn note_running(&mut self, example: &TaskDemand, so_far: ResourceUsage) {
        let share = so_far.waiting.0 / (so_far.idle.0 + START_UP * self.work(example).0).max(1e-9);
        self.waiting_so_far.insert(example.needs.program, share);
    }

    /// The law of the task's idle time, whose limit allows for its having had `done` of that.
    fn time_law(&self, task: PlacedTask, done: Seconds) -> CostLaw {
        let needs = &task.demand.needs;
        let law = match self.model(needs) {
            Some(model) => model.time_law(task, done),
            None => {
                let spread = self.unlearned(needs.certainty).whole();
                CostLaw::lognormal(Lognormal { mean: self.unlearned_time(task).0, spread })
            }
        };
        needs.timeout.map_or(law, |timeout| law.at_most(timeout.0))
    }

    /// The mean idle time of a task that has had `done` of it.
    pub fn given_progress(&self, task: PlacedTask, done: Seconds) -> Seconds {
        Seconds(self.time_law(task, done).mean_above(done.0))
    }

    /// The idle time that a task which has had `done` of it exceeds only with that chance, which is less than a half.
    pub fn time_exceeded_with(&self, task: PlacedTask, done: Seconds, chance: Probability) -> Seconds {
        Seconds(self.time_law(task, done).exceeded_with(chance.value(), done.0))
    }

    /// What the task is compared with to tell whether it hangs. `None` until a task of its program has ended.
    pub fn peers(&self, task: PlacedTask) -> Option<Peers> {
        let needs = &task.demand.needs;
        let (times, cpu_times) = self.profiles.get(&needs.program)?.ratios();
        let (cost, speed) = task.stated();
        // The profile's ratios are to costs as they are written, which are not for speed 1 if they were timed here.
        let scale = work_a_second(needs, self.submitter.filter(|_| task.capacity.is_speed_measured));
        let [times, cpu_times] = [times, cpu_times].map(|ratios| ratios.over(scale));
        (cost.0 > 0.0 && !times.is_empty()).then_some(Peers {
            times,
            cpu_times,
            stated: cost / speed * scale,
            certainty: needs.certainty,
        })
    }

    /// Draws the task's idle time, given that it is more than `done`. `future` seeds what the tasks of one program
    /// have in common, and `random` gives what is the task's own.
    pub fn draw(&self, task: PlacedTask, done: Seconds, future: u64, random: &mut Random) -> Seconds {
        let needs = &task.demand.needs;
        let shared = &mut Random::seed_from_u64(future.wrapping_add(needs.program.0.into()));
        let time = match self.model(needs) {
            Some(model) => model.draw(task, done, shared.random(), random),
            None => {
                let belief = self.unlearned(needs.certainty);
                let mean = self.unlearned_time(task).0 * belief.shared_factor().draw(shared);
                Seconds(Lognormal { mean, spread: belief.spread }.draw_above(done.0, random))
            }
        };
        task.within_timeout(time).max(done)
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

    /// Notes that the task was ended by its timeout, so that it would have taken longer than `idle`. Returns whether its
    /// program should be fitted again.
    pub fn learn_timeout(&mut self, task: PlacedTask, idle: Seconds) -> bool {
        let profile = self.profile(&task.demand.needs);
        task.censored(profile.features(), idle).is_some_and(|observation| profile.add(observation))
    }

    /// Fits a program again. Its `running` tasks, each with the idle time that it has had, will take longer
    /// than that: the first to finish are the short ones.
    pub fn refit(&mut self, needs: &Needs, running: &[(PlacedTask, Seconds)], purpose: Purpose) {
        let work_a_second = work_a_second(needs, self.submitter);
        let profile = self.profile(needs);
        let begun = running.iter().filter(|(_, done)| done.0 > 0.0);
        let running = Vec::from_iter(begun.filter_map(|&(task, idle)| task.censored(profile.features(), idle)));
        profile.fit(&running, work_a_second, purpose);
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

    fn within_timeout(&self, time: Seconds) -> Seconds {
        self.demand.needs.timeout.map_or(time, |timeout| time.min(timeout))
    }

    /// The task as a row for its program's model. `None` if it was said to cost nothing, as no factor mends that.
    fn observed(&self, features: &Features, ResourceUsage { idle, waiting }: ResourceUsage) -> Option<Observation> {
        let (stated, speed) = self.stated();
        let values = features.values(|parameter| Some(parameter.at(self.demand.point)));
        let host = Some(self.host);
        let observation = Observation {
            values,
            is_of_this_sweep: true,
            is_same: true,
            host,
            stated,
            speed,
            idle,
            waiting,
            is_censored: false,
        };
        (stated.0 > 0.0).then_some(observation)
    }

    /// The same for a task that needs more than `idle`.
    fn censored(&self, features: &Features, idle: Seconds) -> Option<Observation> {
        let so_far = self.observed(features, ResourceUsage { idle, waiting: Seconds::ZERO })?;
        Some(Observation { is_censored: true, ..so_far })
    }
}

impl CostBelief {
    pub fn shared_factor(self) -> Lognormal {
        Lognormal { mean: self.bias.exp(), spread: self.doubt }
    }

    /// The deviation of the logarithm of both factors together.
    fn whole(self) -> f64 {
        self.spread.hypot(self.doubt)
    }
}

/// The work that a stated second stands for. A proportion, or a time for a particular host, is not the submitter's.
fn work_a_second(needs: &Needs, submitter: Option<Speed>) -> f64 {
    let is_submitters = needs.certainty != Certainty::Relative && needs.host_costs.is_empty();
    submitter.filter(|_| is_submitters).map_or(1.0, |speed| speed.0)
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

#[cfg(test)]
mod tests;
