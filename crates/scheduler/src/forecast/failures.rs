//! Failures of the tasks themselves: how often they have been seen, and what that means for the tasks that are left.
//!
//! Each program has two rates, since a task that has failed once is often sure to fail again: one for first tries, and
//! one for retries. Each future of a forecast draws both. A program that has never failed is taken never to.
//!
//! A timeout counts against the chance of success like any failure. But its time is left to the cost model, which knows
//! which tasks are the long ones.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use gleaner_model::{Probability, ProgramId, ResourceUsage, Seconds, Speed, TaskDemand, Work};
use gleaner_predict::{PlacedTask, Random};
use rand::{RngExt, SeedableRng};
use rand_distr::{Beta, Binomial};

use crate::engine::Engine;
use crate::simulate::{FailureOdds, TaskFailures};

/// Until retries have been seen, they are taken to fail as first tries do, with the weight of so many.
const PRIOR_RETRIES: f64 = 2.0;
/// This keeps a replay of tasks that have very many retries from going on for ever.
const HIGHEST_RETRY_RATE: f64 = 0.98;
/// An attempt is past the point where others have failed once it has run this much longer than any of them.
const OUTLASTS_BY: (f64, Seconds) = (2.0, Seconds(1.0));
const DRAWS_FOR_OUTLOOK: u32 = 400;
/// A time this close to a timeout stands for one that was cut off there.
const AT_TIMEOUT: f64 = 0.98;
/// Only so many of the tasks whose mean time comes near their timeout are looked at closely.
const MOST_NEAR_TIMEOUT: usize = 10_000;

/// How some attempts have ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptTally {
    first_tries: Outcomes,
    retries: Outcomes,
    /// What the failed attempts took in all, but for timeouts.
    computing: Work,
    waiting: Seconds,
    longest_failure: Seconds,
}

#[derive(Clone, Copy, Debug, Default)]
struct Outcomes {
    succeeded: u32,
    failed: u32,
    /// Those of the failures that were timeouts.
    timed_out: u32,
}

/// The attempts that a forecast judges by.
#[derive(Clone, Debug, Default)]
pub struct ObservedFailures {
    pub by_program: BTreeMap<ProgramId, AttemptTally>,
    /// Those of an earlier run, whose programs are not known. Its tasks all succeeded in the end, so it says nothing of
    /// a program that has no retries.
    pub earlier: AttemptTally,
}

/// What failures should do to the tasks that are left.
#[derive(Clone, Copy, Debug)]
pub struct FailureOutlook {
    /// The attempts that this rests on, and those of them that failed.
    pub attempts: u32,
    pub failed: u32,
    /// The chance that no open task runs out of retries.
    pub success: Probability,
    /// The mean number of open tasks that do.
    pub expected_losses: f64,
    /// The open tasks that will more likely than not outlast their timeout, by what is known of their cost.
    pub too_long: usize,
}

impl AttemptTally {
    pub fn note_success(&mut self, is_retry: bool) {
        self.outcomes(is_retry).succeeded += 1;
    }

    /// Notes a failure that `took` so long on a host of that speed.
    pub fn note_failure(&mut self, is_retry: bool, took: ResourceUsage, speed: Speed) {
        self.outcomes(is_retry).failed += 1;
        self.computing += Work((took.idle - took.waiting).0 * speed.0);
        self.waiting += took.waiting;
        self.longest_failure = self.longest_failure.max(took.idle);
    }

    pub fn note_timeout(&mut self, is_retry: bool, timeout: Seconds) {
        self.outcomes(is_retry).failed += 1;
        self.outcomes(is_retry).timed_out += 1;
        self.longest_failure = self.longest_failure.max(timeout);
    }

    /// The tally as it bears on time, with timeouts as tasks that ran to their end. `None` if nothing else has failed.
    fn without_timeouts(mut self) -> Option<Self> {
        for outcomes in [&mut self.first_tries, &mut self.retries] {
            let timed_out = std::mem::take(&mut outcomes.timed_out);
            outcomes.failed -= timed_out;
            outcomes.succeeded += timed_out;
        }
        (self.failed() > 0).then_some(self)
    }

    fn outcomes(&mut self, is_retry: bool) -> &mut Outcomes {
        if is_retry { &mut self.retries } else { &mut self.first_tries }
    }

    pub fn succeeded(&self) -> u32 {
        self.first_tries.succeeded + self.retries.succeeded
    }

    pub fn failed(&self) -> u32 {
        self.first_tries.failed + self.retries.failed
    }

    /// The idle time after which a running attempt is no longer like those that have failed. Failures are often quick,
    /// and then the first attempts to end are no fair sample.
    pub fn safe_after(&self) -> Seconds {
        self.longest_failure * OUTLASTS_BY.0 + OUTLASTS_BY.1
    }

    fn draw_odds(&self, random: &mut Random) -> FailureOdds {
        let Self { first_tries, retries, .. } = self;
        let mut rate = |failed: f64, succeeded: f64| {
            Beta::new(failed.max(1e-3), succeeded.max(1e-3)).map_or(0.0, |law: Beta<f64>| random.sample(law))
        };
        let first_try = rate(f64::from(first_tries.failed) + 0.5, f64::from(first_tries.succeeded) + 0.5);
        let retry = rate(
            f64::from(retries.failed) + PRIOR_RETRIES * first_try,
            f64::from(retries.succeeded) + PRIOR_RETRIES * (1.0 - first_try),
        );
        let each = f64::from(self.failed()).recip();
        FailureOdds {
            first_try,
            retry: retry.min(HIGHEST_RETRY_RATE),
            computing: self.computing * each,
            waiting: self.waiting * each,
            safe_after: self.safe_after(),
        }
    }
}

impl AddAssign for AttemptTally {
    fn add_assign(&mut self, other: Self) {
        for (is_retry, outcomes) in [(false, other.first_tries), (true, other.retries)] {
            self.outcomes(is_retry).succeeded += outcomes.succeeded;
            self.outcomes(is_retry).failed += outcomes.failed;
            self.outcomes(is_retry).timed_out += outcomes.timed_out;
        }
        self.computing += other.computing;
        self.waiting += other.waiting;
        self.longest_failure = self.longest_failure.max(other.longest_failure);
    }
}

/// The open tasks of the programs that have failed.
#[derive(Default)]
pub(super) struct FailureModel {
    programs: BTreeMap<ProgramId, FailingProgram>,
    /// The number and the work of all open tasks, whatever their program.
    tasks: usize,
    work: Work,
    /// As in [`FailureOutlook`].
    too_long: usize,
}

struct FailingProgram {
    tally: AttemptTally,
    cohorts: BTreeMap<Tries, Cohort>,
}

/// Where a task stands with its retries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tries {
    has_failed: bool,
    /// The retries that it has left after its next or present attempt.
    retries_left: u32,
}

/// Tasks that stand alike.
#[derive(Default)]
struct Cohort {
    tasks: u64,
    work: Work,
}

impl Tries {
    fn next_rate(self, odds: &FailureOdds) -> f64 {
        if self.has_failed { odds.retry } else { odds.first_try }
    }

    fn chance_of_running_out(self, odds: &FailureOdds) -> f64 {
        self.next_rate(odds) * odds.retry.powf(self.retries_left.into())
    }
}

impl FailureModel {
    /// `has_timeouts` says whether any open task has a fixed timeout.
    pub(super) fn of(engine: &Engine, observed: &ObservedFailures, has_timeouts: bool, now: Seconds) -> Self {
        let too_long = if has_timeouts { count_too_long(engine) } else { 0 };
        let mut model = Self { too_long, ..Self::default() };
        if observed.earlier.failed() == 0 && observed.by_program.values().all(|tally| tally.failed() == 0) {
            return model;
        }
        let input = engine.planning_input();
        for task in engine.unfinished() {
            let demand = input.workload.demand(task);
            let work = input.costs.work(demand);
            model.tasks += 1;
            model.work += work;
            let program = model.programs.entry(demand.needs.program).or_insert_with(|| {
                let mut tally = observed.by_program.get(&demand.needs.program).copied().unwrap_or_default();
                if demand.needs.retries > 0 {
                    tally += observed.earlier;
                }
                FailingProgram { tally, cohorts: BTreeMap::new() }
            });
            let failures = engine.states().failures(task);
            let is_safe = |attempt| engine.progress(attempt, now) > program.tally.safe_after();
            if engine.contenders_of(task).any(is_safe) {
                program.tally.note_success(failures > 0);
                continue;
            }
            let tries = Tries { has_failed: failures > 0, retries_left: demand.needs.retries.saturating_sub(failures) };
            let cohort = program.cohorts.entry(tries).or_default();
            cohort.tasks += 1;
            cohort.work += work;
        }
        model.programs.retain(|_, program| program.tally.failed() > 0);
        model
    }

    /// Whether failures change the time that the sweep takes.
    pub(super) fn takes_time(&self) -> bool {
        self.programs.values().any(|program| program.tally.without_timeouts().is_some())
    }

    /// Which attempts fail in one replay. Without failures it leaves `seeds` as they are.
    pub(super) fn draw(&self, seeds: &mut Random) -> TaskFailures {
        if !self.takes_time() {
            return TaskFailures::default();
        }
        let tallies = self.programs.iter().filter_map(|(&id, program)| Some((id, program.tally.without_timeouts()?)));
        let odds = tallies.map(|(id, tally)| (id, tally.draw_odds(seeds))).collect();
        TaskFailures::new(odds, seeds.random())
    }

    /// One draw of how many times as much there is to do for the failures. Failed attempts add to the work, and a task
    /// that runs out of retries is never done in full.
    pub(super) fn draw_load(&self, random: &mut Random) -> FailureLoad {
        let mut attempts = 0.0;
        let mut work = Work(0.0);
        for program in self.programs.values() {
            let Some(tally) = program.tally.without_timeouts() else { continue };
            let odds = tally.draw_odds(random);
            let mut failing = |tasks, rate| Binomial::new(tasks, rate).map_or(0, |law| random.sample(law));
            for (tries, cohort) in &program.cohorts {
                let mut failed = failing(cohort.tasks, tries.next_rate(&odds));
                let mut failures = failed;
                let mut retries_left = tries.retries_left;
                while failed > 0 && retries_left > 0 {
                    failed = failing(failed, odds.retry);
                    failures += failed;
                    retries_left -= 1;
                }
                attempts += (failures - failed) as f64;
                work += (odds.computing + Work(odds.waiting.0)) * failures as f64;
                work -= cohort.work * (failed as f64 / cohort.tasks as f64);
            }
        }
        FailureLoad {
            attempts: 1.0 + attempts / self.tasks.max(1) as f64,
            work: (1.0 + work.0 / self.work.0.max(1e-9)).max(0.0),
        }
    }

    pub(super) fn outlook(&self, seed: u64) -> Option<FailureOutlook> {
        if self.programs.is_empty() && self.too_long == 0 {
            return None;
        }
        let random = &mut Random::seed_from_u64(seed);
        let mut success = 0.0;
        let mut losses = 0.0;
        for _ in 0..DRAWS_FOR_OUTLOOK {
            let mut all_succeed = 1.0;
            for program in self.programs.values() {
                let odds = program.tally.draw_odds(random);
                for (tries, cohort) in &program.cohorts {
                    let loss = tries.chance_of_running_out(&odds);
                    all_succeed *= (1.0 - loss).powf(cohort.tasks as f64);
                    losses += loss * cohort.tasks as f64;
                }
            }
            success += all_succeed;
        }
        let tallies = || self.programs.values().map(|program| program.tally);
        Some(FailureOutlook {
            attempts: tallies().map(|tally| tally.succeeded() + tally.failed()).sum(),
            failed: tallies().map(|tally| tally.failed()).sum(),
            success: Probability::new((success / f64::from(DRAWS_FOR_OUTLOOK)).min(0.5_f64.powf(self.too_long as f64))),
            expected_losses: (losses / f64::from(DRAWS_FOR_OUTLOOK)).max(self.too_long as f64),
            too_long: self.too_long,
        })
    }
}

/// The number of open tasks whose median time reaches their timeout, even on the fastest host. Stated costs and profiles
/// show that before any attempt has failed.
fn count_too_long(engine: &Engine) -> usize {
    let input = engine.planning_input();
    let Some((host, capacity)) = input.pool.usable().max_by_key(|(_, capacity)| capacity.speed) else { return 0 };
    let near = engine.unfinished().map(|task| input.workload.demand(task)).filter_map(|demand| {
        let timeout = demand.needs.timeout?;
        (input.costs.idle_time(demand, host, capacity) * 2.0 >= timeout).then_some((demand, timeout))
    });
    let is_too_long = |&(demand, timeout): &(&TaskDemand, Seconds)| {
        let task = PlacedTask { demand, host, capacity };
        input.costs.time_exceeded_with(task, Seconds::ZERO, Probability::new(0.49)) >= timeout * AT_TIMEOUT
    };
    near.take(MOST_NEAR_TIMEOUT).filter(is_too_long).count()
}

/// The factors by which failures change the number of attempts, and their work.
pub(super) struct FailureLoad {
    pub(super) attempts: f64,
    pub(super) work: f64,
}
