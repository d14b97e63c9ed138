//! A steady-state genetic algorithm. For independent tasks it chooses each one's host, after Braun and others (2001).
//! With dependencies or transfers it chooses their order, their hosts and the replicas of files together.

use gleaner_model::Plan;
use rand::RngExt;

use super::bound::Bound;
use super::graph::{self, Lister, Nursery, Specimen};
use super::partition::partition;
use super::survey::Survey;
use super::trials::{self, Trial, Trials};
use super::{ExecutionMode, PlanningInput, Policy, SearchBudget};

const POPULATION: usize = 16;
/// The share of children that have two parents. The others are mutants of one.
const CROSSED: f64 = 0.3;

pub(super) const POLICY: Policy = Policy {
    name: "genetic",
    summary: "a fixed plan, bred by a genetic algorithm for as long as --budget allows",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| Ok(plan(situation, effort)),
};

fn plan(situation: &PlanningInput, effort: SearchBudget) -> Plan {
    if !situation.workload.has_waits() {
        return trials::plan(situation, effort, breed);
    }
    let survey = Survey::of(situation);
    let (lister, bound) = (Lister::new(&survey, &survey.suitable), Bound::beside(&survey, effort));
    let founders = graph::founders(&lister, partition(situation, &lister.order(), &survey.suitable).bars);
    survey.plan(Nursery::run(&lister, founders, bound.time, effort, breed_recipes).bars, &bound)
}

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
        admit(&mut population, trials.judge(genes), |member| member.cost);
    }
}

fn breed_recipes(nursery: &mut Nursery, mut population: Vec<Specimen>) {
    while nursery.progress.goes_on() {
        let mut draw = || nursery.random.random_range(0..population.len());
        let (mother, father) = (&population[draw().min(draw())], &population[draw()]);
        let is_crossed = nursery.random.random_bool(CROSSED);
        let child = if is_crossed { nursery.cross(mother, father) } else { nursery.mutate(mother) };
        admit(&mut population, child, |member| member.cost);
    }
}

/// Twins would soon fill the population, and are turned away.
fn admit<T>(population: &mut Vec<T>, child: T, cost: fn(&T) -> f64) {
    if let Err(rank) = population.binary_search_by(|member| cost(member).total_cmp(&cost(&child))) {
        population.insert(rank, child);
        population.truncate(POPULATION);
    }
}
