//! `auto` on a graph: every policy's plan is made, and the best is improved.

use gleaner_model::{Bar, HostId, Plan, Seconds, TaskId};
use rand::RngExt;
use rand_distr::Exp1;

use super::breeding::{Nursery, Specimen, steps_a_draft};
use super::lister::{Draft, Lister};
use super::recipe::Recipe;
use super::{clustered, grouped};
use crate::policies::bound::Bound;
use crate::policies::survey::Survey;
use crate::policies::{PlanningInput, SearchBudget, Steps, greedy, heft, max_min, mcp, min_min, sufferage, xsufferage};

/// With more tasks² × hosts than this, the greedy rules take too long to be tried in passing.
const MOST_OFFERS: usize = 100_000_000;
/// The temperature, as a share of the makespan over the number of tasks. It falls from this to nothing in each round.
const HOTTEST: f64 = 0.15;

/// `partition` is one of the plans, and is on the lister's hosts.
pub(in crate::policies) fn founders(lister: &Lister, partition: Vec<Bar>) -> Vec<(Recipe, Draft)> {
    let (survey, tasks) = (lister.survey, lister.workload().len());
    let recipes = [heft::recipe, mcp::recipe, clustered].into_iter().take(if lister.is_quick() { 3 } else { 1 });
    let listed = recipes.map(|recipe| lister.with_duplicates_if_better(recipe(lister)));
    let rules = [min_min::RULE, max_min::RULE, sufferage::RULE, xsufferage::RULE].into_iter();
    let rules = rules.filter(|_| lister.hosts == survey.suitable && tasks.pow(2) * lister.hosts.len() <= MOST_OFFERS);
    let placed = [partition].into_iter().chain(rules.map(|rule| greedy::place(survey, rule)));
    let placed = placed.map(|bars| {
        (
            Recipe::repeating(tasks, &Vec::from_iter(bars.iter().map(|bar| (bar.task, bar.host)))),
            Draft::of(&survey.situation, bars),
        )
    });
    placed.chain(listed).chain(grouped(lister)).collect()
}

pub(in crate::policies) fn best(
    lister: &Lister,
    partition: Vec<Bar>,
    bound: Seconds,
    effort: SearchBudget,
) -> Vec<Bar> {
    Nursery::run(lister, founders(lister, partition), bound, effort, anneal).bars
}

/// A quick plan for a sweep that is under way. `old` gives the order and the hosts of the plan so far.
pub fn revise(situation: &PlanningInput, old: &[(TaskId, HostId)], effort: SearchBudget) -> Plan {
    let survey = Survey::of(situation);
    let (lister, bound) = (Lister::new(&survey, &survey.suitable), Bound::of(&survey, &survey.suitable, Steps(0)));
    let kept = Recipe { duplicates: true, ..Recipe::repeating(situation.workload.len(), old) };
    let freed = Recipe { duplicates: false, ..kept.clone().anywhere() };
    let founders = [kept, freed, heft::recipe(&lister)].map(|recipe| {
        let draft = lister.draft(&recipe);
        (recipe, draft)
    });
    survey.plan(Nursery::run(&lister, founders.into(), bound.time, effort, anneal).bars, &bound)
}

/// What `revise` takes before it searches.
pub fn steps_to_revise(situation: &PlanningInput) -> u64 {
    6 * steps_a_draft(situation)
}

/// Cools again and again from the best so far, each time half as slowly again, as it must not know how long it has.
fn anneal(nursery: &mut Nursery, mut founders: Vec<Specimen>) {
    let mut best = founders.swap_remove(0);
    let tasks = best.draft.bars.len() as f64;
    for length in (0..).map(|round| 2.0 * tasks * 1.5_f64.powi(round)) {
        let mut current = best.clone();
        for step in 0..length as u64 {
            if !nursery.progress.goes_on() {
                return;
            }
            let temperature = HOTTEST * nursery.progress.best / tasks * (1.0 - step as f64 / length);
            let next = nursery.mutate(&current);
            if next.cost < best.cost {
                best = next.clone();
            }
            if next.cost <= current.cost + temperature * nursery.random.sample::<f64, _>(Exp1) {
                current = next;
            }
        }
    }
}
