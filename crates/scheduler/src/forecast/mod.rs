//! When a whole sweep will finish, under the policy that will run it.
//!
//! Start with [`forecast`]. It takes the exact `formula` where there is one. Otherwise it samples: by replaying the
//! engine in virtual time, or as a `fluid` where tasks are too many for that. `failures` and `traffic` allow
//! for what a run has shown, `straggler` for a task that is unlike its siblings, and `sharing`
//! for other sweeps, each of which has a `demand`.
//! `what_if` and `trial` forecast and simulate sweeps that have not begun, and `backtest` scores the load predictors.

pub mod backtest;
mod demand;
mod failures;
mod fluid;
mod formula;
mod growth;
mod sharing;
mod sketch;
mod straggler;
mod traffic;
pub mod trial;
pub mod what_if;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use demand::guess_demand;
use failures::FailureModel;
pub use failures::{AttemptTally, FailureOutlook, ObservedFailures};
use fluid::Fluid;
use gleaner_model::{Bytes, Probability, ProgramId, ResourceUsage, Seconds};
use gleaner_predict::{CostSource, Distribution, Evidence, LoadPath, PoolForecast, Random};
pub use growth::{Coverage, ExpectedGrowth};
use rand::SeedableRng;
pub use sharing::RunningForecast;
use sketch::Sketch;
pub use straggler::Straggler;
pub use traffic::Traffic;
use traffic::TrafficModel;

use crate::engine::{CHUNKS_A_SLOT, Engine};
use crate::fairshare::Paces;
use crate::leases::HeldTask;
use crate::simulate::{Beliefs, Truth, World};

const MOST_RUNS: usize = 2000;
/// With fewer replays than this in the budget, a fluid is the better estimate where it applies.
const ENOUGH_RUNS: usize = 200;
const FEWEST_RUNS: usize = 10;
/// Too few replays are made up for by up to so many sketches, in which this many tasks take the effort of one attempt.
const MOST_SKETCHES: usize = 400;
const SKETCHED_AN_ATTEMPT: usize = 3;
/// A fluid applies when no task is more than this share of a slot's work. If hardly any replays fit the budget, the
/// second limit holds.
const FINE_SHARE: f64 = 0.1;
const COARSE_SHARE: f64 = 0.25;
/// The engine's planning steps that take as long as simulating one attempt.
const STEPS_PER_ATTEMPT: usize = 60;
/// The attempts that take as long to simulate as a host's coming back, when its outlook is made anew.
const ATTEMPTS_PER_OUTAGE: usize = 20;
/// On a large pool, replays plan their last tasks less often than a real run would.
const STEPS_PER_REPLAY: u64 = 1_500_000;

/// When a sweep will finish, and what that rests on.
#[derive(Clone, Debug)]
pub struct Forecast {
    /// The distribution of the time from now until the last task ends, whether it succeeds or not.
    pub distribution: Distribution,
    pub method: Method,
    /// What the load of each host in use rests on.
    pub loads: Vec<Evidence>,
    /// What each program's costs rest on.
    pub costs: Vec<CostSource>,
    /// How many running tasks' progress is counted.
    pub running: usize,
    /// The share of the variance that is from tasks' costs. The rest is from owners. `None` if there is no variance.
    pub cost_share: Option<f64>,
    /// `None` unless attempts have been seen to fail, or some are expected to time out.
    pub failures: Option<FailureOutlook>,
    /// About how much is sent and fetched in the time that is counted for transfers.
    pub moved: Bytes,
    /// What other sweeps leave of the hosts, if they slow this one.
    pub paces: Option<Paces>,
    /// Whether the end depends on another sweep that has no forecast, and whose length is guessed.
    pub rests_on_guess: bool,
    pub coverage: Coverage,
}

/// What takes time besides the tasks' costs, and is not known to an engine.
#[derive(Clone, Debug, Default)]
pub struct Overheads {
    pub failures: ObservedFailures,
    pub traffic: Traffic,
    /// What a running task has had on average, for each program of which none has finished.
    pub usage_so_far: BTreeMap<ProgramId, ResourceUsage>,
    /// What other sweeps leave of the hosts, if that has been worked out already.
    pub paces: Option<Paces>,
    /// The tasks that wait for hosts which are out of reach.
    pub held: Vec<HeldTask>,
    /// The running task that is furthest beyond its siblings, if any is.
    pub straggler: Option<Straggler>,
    pub growth: ExpectedGrowth,
}

/// How a forecast was worked out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The exact distribution of a fixed assignment.
    Formula,
    /// Random draws, with work treated as divisible.
    Fluid { runs: usize },
    /// The engine itself, in virtual time.
    Replay { runs: usize },
}

/// Why a sweep has no forecast.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum NoForecast {
    #[error("the cost of {0} of the tasks is not given or has no unit, and none of them has succeeded")]
    Cost(usize),
    #[error("no connected host can run some of the tasks")]
    NoHost,
    #[error("it waits for a sweep that has no forecast yet")]
    Turn,
    #[error("nobody waits for it any more")]
    Abandoned,
}

/// How a forecast is made.
#[derive(Clone, Copy, Debug)]
pub struct ForecastOptions<'a> {
    /// About how many attempts may be simulated in all.
    pub effort: usize,
    /// The method is the one that this effort would afford, if that is more. Methods differ by more than sampling does, so
    /// forecasts that are to be compared have to share theirs.
    pub method_effort: usize,
    pub seed: u64,
    /// The sweep meets the load that is expected from this much later on.
    pub delay: Seconds,
    /// Another thread may set this to stop the forecast, which then gives no result.
    pub abandoned: Option<&'a AtomicBool>,
}

impl ForecastOptions<'_> {
    /// The options for a forecast that is made again and again while a sweep runs.
    pub fn live(seed: u64) -> Self {
        Self { effort: 60_000, method_effort: 0, seed, delay: Seconds::ZERO, abandoned: None }
    }

    fn effort_for_method(self) -> usize {
        self.effort.max(self.method_effort)
    }

    fn is_abandoned(self) -> bool {
        self.abandoned.is_some_and(|abandoned| abandoned.load(Ordering::Relaxed))
    }

    fn go_on(self) -> Result<(), NoForecast> {
        if self.is_abandoned() { Err(NoForecast::Abandoned) } else { Ok(()) }
    }
}

/// Forecasts the rest of the engine's sweep. The times of `load_forecasts` count from `now`.
pub fn forecast(
    engine: Engine,
    load_forecasts: &PoolForecast,
    now: Seconds,
    options: ForecastOptions,
) -> Result<Forecast, NoForecast> {
    forecast_from(Cow::Owned(engine), load_forecasts, &Overheads::default(), now, options)
}

/// Like [`forecast`], with overheads. An engine that is still wanted is not copied without need, as it may be large.
pub fn forecast_from(
    mut engine: Cow<Engine>,
    load_forecasts: &PoolForecast,
    overheads: &Overheads,
    now: Seconds,
    options: ForecastOptions,
) -> Result<Forecast, NoForecast> {
    refit_and_forecast(&mut engine, load_forecasts, overheads, now, options)
}

fn refit_and_forecast(
    engine: &mut Cow<Engine>,
    load_forecasts: &PoolForecast,
    overheads: &Overheads,
    now: Seconds,
    options: ForecastOptions,
) -> Result<Forecast, NoForecast> {
    options.go_on()?;
    if engine.contending().next().is_some() {
        engine.to_mut().refit_running(&overheads.usage_so_far, now);
    }
    let engine: &Engine = engine;
    let input = engine.planning_input();
    if let unknown @ 1.. = engine.unfinished().filter(|&task| engine.cost_source(task).is_none()).count() {
        return Err(NoForecast::Cost(unknown));
    }
    if engine.unfinished().any(|task| !input.has_host_for(task)) {
        return Err(NoForecast::NoHost);
    }
    let mut sources = BTreeMap::new();
    let mut has_timeouts = false;
    for task in engine.unfinished() {
        let needs = &input.workload.demand(task).needs;
        has_timeouts |= needs.timeout.is_some();
        sources.entry(needs.program).or_insert_with(|| engine.cost_source(task));
    }
    let costs = sources.into_values().flatten().collect();
    let running = engine.contending().filter(|attempt| !attempt.has_exited).count();

    let beliefs = Beliefs::of(input.workload, input.costs, engine.unfinished()).with_chunks_of(engine);
    let failures = FailureModel::of(engine, &overheads.failures, has_timeouts, now);
    let held = &overheads.held;
    let exact = formula::exact(engine).filter(|_| beliefs.are_exact() && !failures.takes_time() && held.is_empty());
    let (MethodResult { mut distribution, method, mut moved }, load_alone) = match exact {
        Some(distribution) => (MethodResult { distribution, method: Method::Formula, moved: Bytes(0) }, None),
        None => {
            let estimate = sampled(engine, load_forecasts, beliefs.clone(), &failures, held, now, options)?;
            // A smaller forecast with exact costs shows how much of the variance is the owners'.
            let smaller =
                ForecastOptions { effort: options.effort / 4, method_effort: options.effort_for_method(), ..options };
            let load_alone = (!beliefs.are_exact())
                .then(|| sampled(engine, load_forecasts, beliefs.without_doubt(), &failures, held, now, smaller));
            (estimate, load_alone.transpose()?.map(|it| it.distribution))
        }
    };
    if let Some(straggler) = overheads.straggler {
        distribution = distribution.later_of(&straggler.time_left());
    }
    let whole = variance(&distribution);
    let cost_share = (whole > 1e-12).then(|| load_alone.map_or(0.0, |load| (1.0 - variance(&load) / whole).max(0.0)));
    let loads =
        input.pool.usable().filter(|(host, _)| !engine.is_spared(*host)).map(|(_, host)| host.evidence).collect();
    if let Some(traffic) = TrafficModel::of(engine, &overheads.traffic) {
        distribution = distribution.stretched(|time| traffic.delay(time));
        moved = [moved, traffic.moved()].into_iter().sum();
    }
    distribution = overheads.growth.widen(distribution, engine, now);
    if let Some(paces) = &overheads.paces {
        distribution = paces.stretch(&distribution, options.delay);
    }
    let failures = failures.outlook(options.seed);
    Ok(Forecast {
        distribution,
        method,
        loads,
        costs,
        running,
        cost_share,
        failures,
        moved,
        paces: overheads.paces.clone(),
        rests_on_guess: false,
        coverage: overheads.growth.coverage.clone(),
    })
}

/// What one method gives.
struct MethodResult {
    distribution: Distribution,
    method: Method,
    moved: Bytes,
}

/// A measure of the variance of the logarithm, from quantiles, which a few wild draws cannot move.
fn variance(distribution: &Distribution) -> f64 {
    let [low, high] = [0.05, 0.95].map(|level| distribution.quantile(Probability::new(level)).0.max(1e-9));
    (high / low).ln().powi(2)
}

/// The forecast by random draws: of a fluid if replays would be too few, and otherwise of the engine itself.
fn sampled(
    engine: &Engine,
    load_forecasts: &PoolForecast,
    beliefs: Beliefs,
    failures: &FailureModel,
    held: &[HeldTask],
    now: Seconds,
    options: ForecastOptions,
) -> Result<MethodResult, NoForecast> {
    let input = engine.planning_input();
    // Only a replay cuts splits as a run does.
    let splits = engine.open_splits().count();
    let tasks = engine.tally().left + splits * CHUNKS_A_SLOT * input.pool.slots();
    let horizon = engine.horizon();
    // Every future begins with its paths, so this is where an abandoned forecast stops.
    let paths = |seeds: &mut Random| -> Result<Vec<Option<LoadPath>>, NoForecast> {
        options.go_on()?;
        let drawn = load_forecasts.draw(options.delay + horizon, seeds).into_iter();
        Ok(drawn.map(|path| path.map(|path| path.after(options.delay))).collect())
    };
    let seeds = &mut Random::seed_from_u64(options.seed);
    let slots = input.pool.slots();
    // Near the end, every slot is looked at again and again, and the last tasks are planned many times.
    let last = if engine.is_adaptive() { tasks.min(8 * slots) } else { 0 };
    let attempts = (tasks as f64 * failures.draw_load(seeds).attempts) as usize;
    let plain = attempts + input.workload.file_graph.files.len() + 6 * last + slots + 1;
    let planning = (last * last * slots / 2).min(STEPS_PER_REPLAY as usize) / STEPS_PER_ATTEMPT;
    let largest_share = match options.effort_for_method() / (plain + planning) {
        _ if splits > 0 => None,
        ENOUGH_RUNS.. => None,
        FEWEST_RUNS.. => Some(FINE_SHARE),
        _ => Some(COARSE_SHARE),
    };
    if let Some(fluid) = largest_share.and_then(|share| Fluid::of(engine, &beliefs, held, share, now)) {
        let runs = (options.effort / (6 * slots)).clamp(ENOUGH_RUNS, MOST_RUNS);
        let times = (0..runs).map(|_| Ok(fluid.draw(&paths(seeds)?, seeds) * failures.draw_load(seeds).work));
        let distribution = Distribution::of_samples(times.collect::<Result<_, _>>()?);
        return Ok(MethodResult { distribution, method: Method::Fluid { runs }, moved: Bytes(0) });
    }

    let mut world = World::new(beliefs.clone(), load_forecasts, input.pool, None);
    world.held = held;
    let mut engine = engine.clone();
    // A graph may be planned again at any start, and other sweeps only at their last few.
    let starts = if input.workload.has_waits() { tasks } else { tasks.min(8 * slots) };
    engine.hurry(STEPS_PER_REPLAY / starts.max(1) as u64);
    let sketches = (options.effort * SKETCHED_AN_ATTEMPT / (tasks + slots)).min(MOST_SKETCHES);
    // A sketch knows nothing of failures.
    let has_few_runs = options.effort / (plain + planning) < ENOUGH_RUNS;
    let is_sketched = has_few_runs && sketches >= 3 * FEWEST_RUNS && !failures.takes_time() && splits == 0;
    let sketch = is_sketched.then(|| Sketch::of(&engine, now));
    let mut times = Vec::new();
    let mut pairs = Vec::new();
    let mut spent = 0;
    let mut moved = Bytes(0);
    while times.len() < FEWEST_RUNS || times.len() < MOST_RUNS && spent < options.effort {
        world.task_failures = failures.draw(seeds);
        let paths = paths(seeds)?;
        let outages = paths.iter().flatten().filter_map(LoadPath::outages);
        spent += ATTEMPTS_PER_OUTAGE * outages.map(|outages| 1 + outages.onsets_by(horizon)).sum::<usize>();
        let copy = sketch.as_ref().map(|sketch| (sketch, paths.clone()));
        let mut simulation = world.with_load_paths(engine.clone(), now, paths, seeds);
        let sketched = copy.map(|(sketch, paths)| sketch.end(&paths, simulation.truth()));
        simulation.run_until(|_| options.is_abandoned());
        options.go_on()?;
        spent += plain + (simulation.engine().0.steps_spent() - engine.steps_spent()) as usize / STEPS_PER_ATTEMPT;
        let log = simulation.finish();
        moved = log.moved;
        times.push(log.makespan);
        pairs.extend(sketched.map(|sketched| (sketched, log.makespan)));
    }
    let runs = times.len();
    if let Some(sketch) = sketch.filter(|_| 2 * runs < sketches) {
        let ends = (0..sketches).map(|_| Ok(sketch.end(&paths(seeds)?, Truth::draw(&beliefs, seeds))));
        times = sketch::as_replayed(&pairs, &ends.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(MethodResult { distribution: Distribution::of_samples(times), method: Method::Replay { runs }, moved })
}

#[cfg(test)]
mod tests;
