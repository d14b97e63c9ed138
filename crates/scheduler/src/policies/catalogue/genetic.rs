//! A steady-state genetic algorithm. For independent tasks it chooses each one's host, after Braun and others (2001).
//! With dependencies or transfers it chooses their order, their hosts and the replicas of files together.

use gleaner_model::Plan;
use rand::RngExt;

use crate::policies::bound::Bound;
use crate::policies::graph::{self, ListScheduler, ListSearch, Solution};
use crate::policies::host_set::partition;
use crate::policies::mapping::{self, Mapping, MappingSearch};
use crate::policies::placement::PlanningContext;
use crate::policies::{ExecutionMode, PlanningInput, Policy, SearchBudget};

const POPULATION: usize = 16;
/// The share of children that have two parents. The others are mutants of one.
const CROSSED: f64 = 0.3;

pub(super) const POLICY: Policy = Policy {
    name: "genetic",
    summary: "a fixed plan, bred by a genetic algorithm for as long as --budget allows",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(plan(input, budget)),
};

fn plan(input: &PlanningInput, budget: SearchBudget) -> Plan {
    if !input.workload.has_waits() {
        return mapping::plan(input, budget, breed);
    }
    let context = PlanningContext::of(input);
    let scheduler = ListScheduler::new(&context, context.suitable());
    let bound = Bound::quick(&context, budget);
    let initial = graph::initial_schedules(&scheduler, partition(input, &scheduler.order(), context.suitable()).bars);
    context.plan(ListSearch::run(&scheduler, initial, bound.time, budget, breed_lists).bars, &bound)
}

fn breed(search: &mut MappingSearch, initial: [Mapping; 2]) {
    // The fittest is first.
    let mut population = Vec::from(initial);
    population.sort_by(|one, other| one.cost.total_cmp(&other.cost));
    while search.progress().should_continue() {
        let mut draw = || search.random().random_range(0..population.len());
        let mother = &population[draw().min(draw())];
        let father = &population[draw()];
        let mut genes = search.mutate(mother);
        if search.random().random_bool(CROSSED) {
            let [one, other] = [(); 2].map(|()| search.random().random_range(0..=genes.len()));
            let inherited = one.min(other)..one.max(other);
            genes[inherited.clone()].copy_from_slice(&father.genes[inherited]);
        }
        admit(&mut population, search.evaluate(genes), |member| member.cost);
    }
}

fn breed_lists(search: &mut ListSearch, mut population: Vec<Solution>) {
    while search.progress().should_continue() {
        let mut draw = || search.random().random_range(0..population.len());
        let mother = &population[draw().min(draw())];
        let father = &population[draw()];
        let is_crossed = search.random().random_bool(CROSSED);
        let child = if is_crossed { search.cross(mother, father) } else { search.mutate(mother) };
        admit(&mut population, child, Solution::cost);
    }
}

/// Adds a child to a population that is sorted by cost. One of equal cost to a member is refused, as duplicates would
/// soon fill the population.
fn admit<T>(population: &mut Vec<T>, child: T, cost: fn(&T) -> f64) {
    if let Err(rank) = population.binary_search_by(|member| cost(member).total_cmp(&cost(&child))) {
        population.insert(rank, child);
        population.truncate(POPULATION);
    }
}
