//! Simulated annealing over the host of each task, after Braun and others (2001).

use rand::RngExt;
use rand_distr::Exp1;

use super::trials::{self, Trial, Trials};
use super::{ExecutionMode, Policy};

/// Temperatures, as shares of the best plan's distance from the bound, over the root of the number of tasks.
const HOTTEST: f64 = 0.5;
const COLDEST: f64 = 0.02;

pub(super) const POLICY: Policy = Policy {
    name: "annealing",
    summary: "a fixed plan, improved by simulated annealing for as long as --budget allows",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| Ok(trials::plan(situation, effort, anneal)),
};

/// Cools again and again, each time twice as slowly, as it must not know how long it has.
fn anneal(trials: &mut Trials, [mut current, _]: [Trial; 2]) {
    let tasks = current.genes.len() as f64;
    for length in (0..).map(|round| 8.0 * tasks * 2_f64.powi(round)) {
        for step in 0..length as u64 {
            if !trials.progress.goes_on() {
                return;
            }
            let scale = (trials.progress.best - trials.progress.bound) / tasks.sqrt();
            let temperature = scale * HOTTEST * (COLDEST / HOTTEST).powf(step as f64 / length);
            let genes = trials.mutate(&current);
            let next = trials.judge(genes);
            if next.cost <= current.cost + temperature * trials.random.sample::<f64, _>(Exp1) {
                current = next;
            }
        }
    }
}
