//! A policy on trial: simulated runs of a sweep in full detail, each with its live forecast if that is wanted.

use std::borrow::Cow;

use gleaner_model::{Probability, Seconds};
use gleaner_predict::{Distribution, Random};

use super::what_if::SweepModel;
use super::{ForecastOptions, Overheads, forecast_from};
use crate::engine::Engine;
use crate::policies::{Policy, TooManyHosts};
use crate::simulate::{Simulation, SimulationLog, World};

#[derive(Clone, Copy)]
pub struct TrialOptions {
    pub runs: usize,
    /// The share of the tasks that is done when the forecast is made.
    pub forecast_at: Option<Probability>,
}

/// The simulated runs of one policy.
pub struct Trial {
    pub policy: Policy,
    /// The runs, of which there is at least one. Only the first lists its attempts.
    pub runs: Vec<TrialRun>,
}

pub struct TrialRun {
    pub log: SimulationLog,
    pub midway: Option<Midway>,
}

/// A forecast that was made partway through a simulated run.
pub struct Midway {
    pub made: Seconds,
    pub done: usize,
    /// The distribution of the time from `made` until the end.
    pub distribution: Distribution,
}

impl Trial {
    pub fn run(
        model: &SweepModel,
        world: &World,
        options: TrialOptions,
        seeds: &mut Random,
    ) -> Result<Self, TooManyHosts> {
        let (engine, _) = model.engine()?;
        let runs = (0..options.runs.max(1)).map(|index| {
            let mut simulation = world.draw(engine.clone(), seeds);
            if index == 0 {
                simulation.list_attempts();
            }
            let midway = options.forecast_at.and_then(|share| midway(&mut simulation, model, share));
            TrialRun { log: simulation.finish(), midway }
        });
        Ok(Self { policy: model.config.policy, runs: runs.collect() })
    }

    pub fn makespans(&self) -> Distribution {
        Distribution::of_samples(self.runs.iter().map(|run| run.log.makespan).collect())
    }

    pub fn longest(&self) -> Seconds {
        self.runs.iter().map(|run| run.log.makespan).max().unwrap_or_default()
    }

    pub fn mean(&self, figure: impl Fn(&SimulationLog) -> f64) -> f64 {
        self.runs.iter().map(|run| figure(&run.log)).sum::<f64>() / self.runs.len() as f64
    }
}

/// Runs the simulation until that share of the tasks is done, and forecasts the rest. `None` if nothing is left or
/// there is no forecast.
fn midway(simulation: &mut Simulation, model: &SweepModel, share: Probability) -> Option<Midway> {
    let wanted = model.workload.len() as f64 * share.value();
    // A split counts as the share of it that is finished.
    let of_splits = |engine: &Engine| {
        let splits = engine.open_splits().filter_map(|task| engine.split(task));
        splits.map(|split| 1.0 - split.units_left() as f64 / split.extent.whole().size() as f64).sum::<f64>()
    };
    let has_splits = simulation.engine().0.open_splits().next().is_some();
    let wanted = if has_splits { wanted } else { wanted.round() };
    simulation.run_until(|engine| engine.tally().done as f64 + of_splits(engine) >= wanted);
    let load_forecasts = simulation.load_forecasts(&model.hosts);
    let (engine, made) = simulation.engine();
    if engine.tally().left == 0 {
        return None;
    }
    let overheads = Overheads { held: simulation.held_tasks(), ..Overheads::default() };
    let options = ForecastOptions::live(model.config.seed);
    let rest = Cow::Owned(simulation.engine_to_forecast());
    let distribution = forecast_from(rest, &load_forecasts, &overheads, made, options).ok()?.distribution;
    Some(Midway { made, done: engine.tally().done, distribution })
}
