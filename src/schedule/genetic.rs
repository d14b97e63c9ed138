//! A steady-state genetic algorithm over the host of each task, after Braun and others (2001).

use rand::RngExt;

use super::trials::{self, Trial, Trials};
use super::{Conduct, Policy};

const POPULATION: usize = 16;
/// The share of children that have two parents. The others are mutants of one.
const CROSSED: f64 = 0.3;

pub(super) const POLICY: Policy = Policy {
    name: "genetic",
    summary: "a fixed plan, bred by a genetic algorithm for as long as --budget allows",
    conduct: Conduct::Fixed,
    plan: |situation, effort| Ok(trials::plan(situation, effort, breed)),
};

fn breed(trials: &mut Trials, founders: [Trial; 2]) {
    // The fittest is first.
    let mut population = Vec::from(founders);
    population.sort_by(|one, other| one.cost.total_cmp(&other.cost));
    while trials.progress.goes_on() {
        let mut draw = || trials.random.random_range(0..population.len());
        let (mother, father) = (&population[draw().min(draw())], &population[draw()]);
        let mut genes = trials.mutate(mother);
        if trials.random.random_bool(CROSSED) {
            let [one, other] = [(); 2].map(|()| trials.random.random_range(0..=genes.len()));
            let inherited = one.min(other)..one.max(other);
            genes[inherited.clone()].copy_from_slice(&father.genes[inherited]);
        }
        let child = trials.judge(genes);
        // Twins would soon fill the population.
        if let Err(rank) = population.binary_search_by(|member| member.cost.total_cmp(&child.cost)) {
            population.insert(rank, child);
            population.truncate(POPULATION);
        }
    }
}
