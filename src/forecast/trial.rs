//! A policy on trial: simulated runs of a sweep in full detail, each with its live forecast if that is wanted.

use super::what_if::Case;
use super::{Care, forecast};
use crate::domain::{Probability, Seconds};
use crate::predict::{Distribution, Random};
use crate::schedule::{Policy, TooManyHosts};
use crate::simulate::{Ledger, Simulation, World};

#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub(crate) runs: usize,
    /// The share of the tasks that is done when the forecast is made.
    pub(crate) forecast_at: Option<Probability>,
}

pub(crate) struct Trial {
    pub(crate) policy: Policy,
    /// Never empty. Only the first lists its attempts.
    pub(crate) runs: Vec<Run>,
}

pub(crate) struct Run {
    pub(crate) ledger: Ledger,
    pub(crate) midway: Option<Midway>,
}

pub(crate) struct Midway {
    pub(crate) made: Seconds,
    pub(crate) done: usize,
    /// Of the time from then on.
    pub(crate) distribution: Distribution,
}

impl Trial {
    pub(crate) fn run(case: &Case, world: &World, setting: Setting, seeds: &mut Random) -> Result<Self, TooManyHosts> {
        let (engine, _) = case.engine()?;
        let runs = (0..setting.runs.max(1)).map(|index| {
            let mut simulation = world.draw(engine.clone(), seeds);
            if index == 0 {
                simulation.list_attempts();
            }
            let midway = setting.forecast_at.and_then(|share| midway(&mut simulation, case, share));
            Run { ledger: simulation.finish(), midway }
        });
        Ok(Self { policy: case.tactics.policy, runs: runs.collect() })
    }

    pub(crate) fn makespans(&self) -> Distribution {
        Distribution::of_samples(self.runs.iter().map(|run| run.ledger.makespan).collect())
    }

    pub(crate) fn longest(&self) -> Seconds {
        self.runs.iter().map(|run| run.ledger.makespan).max().unwrap_or_default()
    }

    pub(crate) fn mean(&self, figure: impl Fn(&Ledger) -> f64) -> f64 {
        self.runs.iter().map(|run| figure(&run.ledger)).sum::<f64>() / self.runs.len() as f64
    }
}

fn midway(simulation: &mut Simulation, case: &Case, share: Probability) -> Option<Midway> {
    let wanted = (case.workload.len() as f64 * share.value()).round() as usize;
    simulation.run_until(|engine| engine.tally().done >= wanted);
    let (prospects, (engine, made)) = (simulation.prospects(&case.hosts), simulation.engine());
    (engine.tally().left > 0).then_some(())?;
    let distribution = forecast(engine.clone(), &prospects, made, Care::live(case.tactics.seed)).ok()?.distribution;
    Some(Midway { made, done: engine.tally().done, distribution })
}
