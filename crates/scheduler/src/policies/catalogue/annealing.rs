//! Simulated annealing over the host of each task, after Braun and others (2001).

use rand::RngExt;
use rand_distr::Exp1;

use crate::policies::mapping::{self, Mapping, MappingSearch};
use crate::policies::{ExecutionMode, Policy};

/// Temperatures, as shares of the best plan's distance from the bound, over the root of the number of tasks.
const HOTTEST: f64 = 0.5;
const COLDEST: f64 = 0.02;

pub(super) const POLICY: Policy = Policy {
    name: "annealing",
    summary: "a fixed plan, improved by simulated annealing for as long as --budget allows",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(mapping::plan(input, budget, anneal)),
};

/// Cools in rounds, each twice as long as the last, so that the search's path does not depend on its budget.
fn anneal(search: &mut MappingSearch, [mut current, _]: [Mapping; 2]) {
    let tasks = current.genes.len() as f64;
    for length in (0..).map(|round| 8.0 * tasks * 2_f64.powi(round)) {
        for step in 0..length as u64 {
            if !search.progress().should_continue() {
                return;
            }
            let scale = (search.progress().best() - search.progress().bound()) / tasks.sqrt();
            let temperature = scale * HOTTEST * (COLDEST / HOTTEST).powf(step as f64 / length);
            let genes = search.mutate(&current);
            let next = search.evaluate(genes);
            if next.cost <= current.cost + temperature * search.random().sample::<f64, _>(Exp1) {
                current = next;
            }
        }
    }
}
