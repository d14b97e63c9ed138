//! A policy on trial: simulated runs of a sweep in full detail, each with its live forecast if that is wanted.

use gleaner_model::{Probability, Seconds};
use gleaner_predict::{Distribution, Random};

use super::what_if::SweepModel;
use super::{ForecastOptions, forecast};
use crate::policies::{Policy, TooManyHosts};
use crate::simulate::{Simulation, SimulationLog, World};

#[derive(Clone, Copy)]
pub struct TrialOptions {
    pub runs: usize,
    /// The share of the tasks that is done when the forecast is made.
    pub forecast_at: Option<Probability>,
}

pub struct Trial {
    pub policy: Policy,
    /// Never empty. Only the first lists its attempts.
    pub runs: Vec<TrialRun>,
}

pub struct TrialRun {
    pub ledger: SimulationLog,
    pub midway: Option<Midway>,
}

pub struct Midway {
    pub made: Seconds,
    pub done: usize,
    /// Of the time from then on.
    pub distribution: Distribution,
}

impl Trial {
    pub fn run(
        case: &SweepModel,
        world: &World,
        setting: TrialOptions,
        seeds: &mut Random,
    ) -> Result<Self, TooManyHosts> {
        let (engine, _) = case.engine()?;
        let runs = (0..setting.runs.max(1)).map(|index| {
            let mut simulation = world.draw(engine.clone(), seeds);
            if index == 0 {
                simulation.list_attempts();
            }
            let midway = setting.forecast_at.and_then(|share| midway(&mut simulation, case, share));
            TrialRun { ledger: simulation.finish(), midway }
        });
        Ok(Self { policy: case.config.policy, runs: runs.collect() })
    }

    pub fn makespans(&self) -> Distribution {
        Distribution::of_samples(self.runs.iter().map(|run| run.ledger.makespan).collect())
    }

    pub fn longest(&self) -> Seconds {
        self.runs.iter().map(|run| run.ledger.makespan).max().unwrap_or_default()
    }

    pub fn mean(&self, figure: impl Fn(&SimulationLog) -> f64) -> f64 {
        self.runs.iter().map(|run| figure(&run.ledger)).sum::<f64>() / self.runs.len() as f64
    }
}

fn midway(simulation: &mut Simulation, case: &SweepModel, share: Probability) -> Option<Midway> {
    let wanted = (case.workload.len() as f64 * share.value()).round() as usize;
    simulation.run_until(|engine| engine.tally().done >= wanted);
    let (prospects, (engine, made)) = (simulation.prospects(&case.hosts), simulation.engine());
    (engine.tally().left > 0).then_some(())?;
    let distribution =
        forecast(engine.clone(), &prospects, made, ForecastOptions::live(case.config.seed)).ok()?.distribution;
    Some(Midway { made, done: engine.tally().done, distribution })
}
