//! When a whole sweep will finish, under the policy that will run it.

pub(crate) mod backtest;
mod fluid;
mod formula;

use rand::SeedableRng;

use crate::domain::Seconds;
use crate::engine::Engine;
use crate::predict::{Distribution, Random};
use crate::simulate::{World, replay};

const MOST_RUNS: usize = 4000;
/// With fewer replays than this in the budget, a fluid is the better estimate where it applies.
const ENOUGH_RUNS: usize = 200;
const FEWEST_RUNS: usize = 20;

#[derive(Clone, Debug)]
pub(crate) struct Forecast {
    /// Of the time from now until the last task ends.
    pub(crate) distribution: Distribution,
    pub(crate) method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    /// The exact law of a fixed assignment.
    Formula,
    /// Random draws, with work treated as divisible.
    Fluid { runs: usize },
    /// The engine itself, in virtual time.
    Replay { runs: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unknown {
    #[error("the cost of {0} of the tasks has no unit, and none of them has run")]
    Cost(usize),
    #[error("no connected host can run some of the tasks")]
    NoHost,
}

/// `effort` is about how many attempts may be simulated in all.
pub(crate) fn forecast(engine: &Engine, now: Seconds, effort: usize, seed: u64) -> Result<Forecast, Unknown> {
    let situation = engine.situation();
    let is_unknown = |&task: &_| situation.costs.belief(&situation.workload.demand(task).needs).is_none();
    if let unknown @ 1.. = engine.unfinished().filter(is_unknown).count() {
        return Err(Unknown::Cost(unknown));
    }
    if engine.unfinished().any(|task| !situation.has_host_for(task)) {
        return Err(Unknown::NoHost);
    }
    if let Some(distribution) = formula::exact(engine) {
        return Ok(Forecast { distribution, method: Method::Formula });
    }
    let seeds = &mut Random::seed_from_u64(seed);
    // Near the end, slots look for work to take again and again.
    let slots = situation.pool.slots();
    let replays = effort / (engine.tally().left + 8 * slots + 1);
    let fluid = if replays < ENOUGH_RUNS { fluid::Fluid::of(engine) } else { None };
    Ok(match fluid {
        Some(fluid) => {
            let runs = (effort / (4 * slots)).clamp(ENOUGH_RUNS, MOST_RUNS);
            let distribution = sample(engine, runs, seeds, |world| fluid.draw(world));
            Forecast { distribution, method: Method::Fluid { runs } }
        }
        None => {
            let runs = replays.clamp(FEWEST_RUNS, MOST_RUNS);
            Forecast { distribution: replayed(engine, now, runs, seeds), method: Method::Replay { runs } }
        }
    })
}

fn replayed(engine: &Engine, now: Seconds, runs: usize, seeds: &mut Random) -> Distribution {
    sample(engine, runs, seeds, |world| replay(&mut engine.clone(), now, world, |_, _, _| ()) - now)
}

fn sample(engine: &Engine, runs: usize, seeds: &mut Random, draw: impl Fn(&mut World) -> Seconds) -> Distribution {
    Distribution::of_samples((0..runs).map(|_| draw(&mut World::draw(engine.situation().pool, seeds))).collect())
}

#[cfg(test)]
mod tests;
