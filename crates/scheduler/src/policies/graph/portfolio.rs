//! `auto` on a graph: every policy's plan is made, and the best is improved.

use gleaner_model::{Bar, HostId, Plan, Seconds, TaskId};
use rand::RngExt;
use rand_distr::Exp1;

use super::list_scheduler::{ListScheduler, Schedule};
use super::priority_list::PriorityList;
use super::search::{ListSearch, Solution, steps_per_schedule};
use super::{clustered, grouped};
use crate::policies::bound::Bound;
use crate::policies::catalogue::{heft, max_min, mcp, min_min, sufferage, xsufferage};
use crate::policies::placement::PlanningContext;
use crate::policies::{PlanningInput, SearchBudget, Steps, greedy};

/// With more tasks² × hosts than this, the greedy rules take too long to be tried in passing.
const MOST_GREEDY_TRIALS: usize = 100_000_000;
/// The temperature, as a share of the makespan over the number of tasks. It falls from this to nothing in each round.
const HOTTEST: f64 = 0.15;

/// The schedules that a search starts from. `partition` is one of them, and is on the list scheduler's hosts.
pub(crate) fn initial_schedules(scheduler: &ListScheduler, partition: Vec<Bar>) -> Vec<(PriorityList, Schedule)> {
    let context = scheduler.context();
    let tasks = scheduler.workload().len();
    let lists =
        [heft::priority_list, mcp::priority_list, clustered].into_iter().take(if scheduler.is_quick() { 3 } else { 1 });
    let listed = lists.map(|make| scheduler.with_duplicates_if_better(make(scheduler)));
    let rules = [min_min::RULE, max_min::RULE, sufferage::RULE, xsufferage::RULE].into_iter();
    let rules = rules.filter(|_| {
        scheduler.hosts() == context.suitable() && tasks.pow(2) * scheduler.hosts().len() <= MOST_GREEDY_TRIALS
    });
    let placed = [partition].into_iter().chain(rules.map(|rule| greedy::place(context, rule)));
    let placed = placed.map(|bars| {
        (
            PriorityList::repeating(tasks, &Vec::from_iter(bars.iter().map(|bar| (bar.task, bar.host)))),
            Schedule::of(context.input(), bars),
        )
    });
    placed.chain(listed).chain(grouped(scheduler)).collect()
}

/// The best bars that annealing finds from the best of the initial schedules.
pub(crate) fn best(scheduler: &ListScheduler, partition: Vec<Bar>, bound: Seconds, budget: SearchBudget) -> Vec<Bar> {
    ListSearch::run(scheduler, initial_schedules(scheduler, partition), bound, budget, anneal).bars
}

/// A quick plan for a sweep that is under way. `old` gives the order and the hosts of the plan so far.
pub(crate) fn revise(input: &PlanningInput, old: &[(TaskId, HostId)], budget: SearchBudget) -> Plan {
    let context = PlanningContext::of(input);
    let scheduler = ListScheduler::new(&context, context.suitable());
    let bound = Bound::of(&context, context.suitable(), Steps(0));
    let kept = PriorityList { duplicates: true, ..PriorityList::repeating(input.workload.len(), old) };
    let freed = PriorityList { duplicates: false, ..kept.clone().anywhere() };
    let initial = [kept, freed, heft::priority_list(&scheduler)].map(|list| {
        let schedule = scheduler.schedule(&list);
        (list, schedule)
    });
    context.plan(ListSearch::run(&scheduler, initial.into(), bound.time, budget, anneal).bars, &bound)
}

/// The steps that `revise` takes before it searches.
pub(crate) fn steps_to_revise(input: &PlanningInput) -> u64 {
    6 * steps_per_schedule(input)
}

/// Anneals in rounds that each start from the best solution so far, and last half as long again, so that the search's
/// path does not depend on its budget.
fn anneal(search: &mut ListSearch, mut initial: Vec<Solution>) {
    let mut best = initial.swap_remove(0);
    let tasks = best.size() as f64;
    for length in (0..).map(|round| 2.0 * tasks * 1.5_f64.powi(round)) {
        let mut current = best.clone();
        for step in 0..length as u64 {
            if !search.progress().should_continue() {
                return;
            }
            let temperature = HOTTEST * search.progress().best() / tasks * (1.0 - step as f64 / length);
            let next = search.mutate(&current);
            if next.cost() < best.cost() {
                best = next.clone();
            }
            if next.cost() <= current.cost() + temperature * search.random().sample::<f64, _>(Exp1) {
                current = next;
            }
        }
    }
}
