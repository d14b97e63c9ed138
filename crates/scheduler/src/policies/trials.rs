//! The ground that `genetic` and `annealing` search: a host for each task, laid out in the order of placing.

use gleaner_model::{Bar, Plan, Seconds, TaskId};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::bound::Bound;
use super::graph::Draft;
use super::order::placing_order;
use super::partition::partition;
use super::progress::Progress;
use super::survey::Survey;
use super::table::Table;
use super::timeline::Timeline;
use super::{PlanningInput, SearchBudget, Steps, greedy, min_min};

/// How many trials for each task may bring nothing.
const PATIENCE: u64 = 600;
/// A mutation takes the best of about this many hosts, and of this many tasks to swap with.
const DRAWS: usize = 3;
/// Its weight in a trial's cost, where the makespan's is 1.
const TYPICAL_END: f64 = 4.0;

/// A column of the table for each task, in the order of placing.
pub(super) type Genes = Vec<usize>;

#[derive(Clone)]
pub(super) struct Trial {
    pub(super) genes: Genes,
    /// The makespan plus the hosts' typical end, weighted by price, so that relieving any host counts for something.
    pub(super) cost: f64,
    /// The column of the host that ends last.
    last: usize,
}

pub(super) struct Trials<'a> {
    pub(super) progress: Progress,
    pub(super) random: Random,
    table: Table<'a>,
    prices: &'a [f64],
    order: Vec<TaskId>,
    empty: Timeline<'a>,
    steps_a_trial: u64,
    bars: Vec<Bar>,
    best: Vec<Bar>,
}

/// The best plan that `search` tries. It starts from min-min's and the mean-time partition's, best first.
pub(super) fn plan(situation: &PlanningInput, effort: SearchBudget, search: fn(&mut Trials, [Trial; 2])) -> Plan {
    let survey = Survey::of(situation);
    let (hosts, bound) = (&survey.suitable, Bound::of(&survey, &survey.suitable, effort.steps));
    let order = Vec::from_iter(placing_order(situation).into_iter().filter(|&task| survey.has_host_for(task)));
    let partition = partition(situation, &order, hosts);
    let mut starts = [greedy::place(&survey, min_min::RULE), partition.bars];
    let end = |bars: &Vec<Bar>| Draft::of(situation, bars.clone()).end;
    starts.sort_by_cached_key(end);

    let freight = &situation.workload.file_graph;
    let files = order.iter().filter(|_| freight.takes_time()).map(|&task| 1 + freight.inputs(task).len());
    let links = situation.workload.graph.size() / 2 + 4 * files.sum::<usize>();
    let slots = situation.pool.slots();
    let steps_a_trial = (order.len() * (12 + slots / hosts.len().max(1)) / 32 + 2 * links + hosts.len() + 8) as u64;
    let budget = Steps(effort.steps.0.saturating_sub(bound.steps + 2 * partition.steps));
    let patience = Steps(PATIENCE * order.len() as u64 * steps_a_trial);
    let mut progress = Progress::new(end(&starts[0]), bound.time, budget, patience);
    let Some(table) = progress.goes_on().then(|| Table::of(&survey, hosts)).flatten() else {
        let [best, _] = starts;
        return survey.plan(best, &bound);
    };
    progress.spend(table.steps());
    let genes = starts.each_ref().map(|bars| {
        let mut columns = vec![0; situation.workload.len()];
        bars.iter().for_each(|bar| columns[bar.task.index()] = hosts.partition_point(|&host| host < bar.host));
        order.iter().map(|task| columns[task.index()]).collect()
    });
    let ([best, bars], random, empty) = (starts, Random::seed_from_u64(effort.seed), Timeline::new(situation));
    let mut trials = Trials { progress, random, table, prices: &bound.prices, order, empty, steps_a_trial, bars, best };
    let starts = genes.map(|genes| trials.judge(genes));
    search(&mut trials, starts);
    survey.plan(trials.best, &bound)
}

impl Trials<'_> {
    pub(super) fn judge(&mut self, genes: Genes) -> Trial {
        let (mut timeline, mut ends) = (self.empty.clone(), vec![0.0_f64; self.table.hosts.len()]);
        self.bars.clear();
        for (&task, &column) in self.order.iter().zip(&genes) {
            let bar = self.table.offer(&timeline, task, column);
            timeline.book(&bar);
            ends[column] = ends[column].max(bar.end.0);
            self.bars.push(bar);
        }
        let last = (0..ends.len()).max_by(|&one, &other| ends[one].total_cmp(&ends[other])).unwrap_or(0);
        let makespan = timeline.end().0;
        self.progress.spend(self.steps_a_trial);
        if self.progress.record(makespan) {
            std::mem::swap(&mut self.best, &mut self.bars);
        }
        let squares = ends.iter().zip(self.prices).map(|(end, price)| price * (end / makespan).powi(2));
        let typical = makespan * (squares.sum::<f64>() / self.prices.iter().sum::<f64>()).sqrt();
        Trial { genes, cost: makespan + TYPICAL_END * typical, last }
    }

    /// Moves a task, often off the host that ends last, and perhaps moves another back in its place.
    pub(super) fn mutate(&mut self, trial: &Trial) -> Genes {
        let Self { random, table, prices, order, .. } = self;
        let mut genes = trial.genes.clone();
        let one_on = |column: usize, random: &mut Random| {
            let from = random.random_range(0..order.len());
            (from..order.len()).chain(0..from).find(|&position| trial.genes[position] == column)
        };
        let from = if random.random_bool(0.3) { trial.last } else { genes[random.random_range(0..order.len())] };
        let Some(moved) = one_on(from, random) else { return genes };
        let times = table.times(order[moved]);
        let draws = (0..random.random_range(1..=2 * DRAWS)).map(|_| random.random_range(0..times.len()));
        let others = draws.filter(|&to| to != from && times[to].is_finite());
        let Some(to) = others.min_by_key(|&to| Seconds(times[to] * prices[to])) else { return genes };
        genes[moved] = to;
        if random.random_bool(0.7) {
            // The task that comes nearest to leaving both hosts no worse off.
            let harm = |&back: &usize| {
                (table.time(order[back], from) - times[from]).max(times[to] - table.time(order[back], to))
            };
            let draws = (0..DRAWS).filter_map(|_| one_on(to, random)).filter(|back| harm(back).is_finite());
            if let Some(back) = draws.min_by_key(|back| Seconds(harm(back))) {
                genes[back] = from;
            }
        }
        genes
    }
}
