//! The search space of `genetic` and `annealing`: a mapping gives each task a host, and is laid out in the order of
//! placing.

use gleaner_model::{Bar, Plan, Seconds, TaskId};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use crate::policies::bound::Bound;
use crate::policies::catalogue::min_min;
use crate::policies::graph::Schedule;
use crate::policies::host_set::partition;
use crate::policies::placement::{EtcMatrix, PlanningContext, Timeline, placing_order};
use crate::policies::progress::SearchProgress;
use crate::policies::{PlanningInput, SearchBudget, Steps, greedy};

/// How many mappings for each task may bring no gain before the search gives up.
const PATIENCE: u64 = 600;
/// A mutation takes the best of about this many hosts, and of this many tasks to swap with.
const DRAWS: usize = 3;
/// The weight of the hosts' typical end in a mapping's cost, where the makespan's is 1.
const TYPICAL_END: f64 = 4.0;

/// A column of the matrix for each task, in the order of placing.
pub(super) type Genes = Vec<usize>;

#[derive(Clone)]
pub(super) struct Mapping {
    pub(super) genes: Genes,
    /// The makespan plus the hosts' typical end, weighted by price, so that relieving any host counts for something.
    pub(super) cost: f64,
    /// The column of the host that ends last.
    last: usize,
}

/// What a search strategy works with: mutation, evaluation, random draws and the stopping rule. It keeps the best plan
/// that it has seen.
pub(super) struct MappingSearch<'a> {
    progress: SearchProgress,
    random: Random,
    etc: EtcMatrix<'a>,
    prices: &'a [f64],
    order: Vec<TaskId>,
    empty: Timeline<'a>,
    steps_per_mapping: u64,
    /// A buffer for the plan under evaluation.
    bars: Vec<Bar>,
    best: Vec<Bar>,
}

/// The best plan that `strategy` tries. It starts from min-min's and the mean-time partition's, best first.
pub(super) fn plan(
    input: &PlanningInput,
    budget: SearchBudget,
    strategy: fn(&mut MappingSearch, [Mapping; 2]),
) -> Plan {
    let context = PlanningContext::of(input);
    let hosts = context.suitable();
    let bound = Bound::of(&context, context.suitable(), budget.steps);
    let order = Vec::from_iter(placing_order(input).into_iter().filter(|&task| context.has_host_for(task)));
    let partition = partition(input, &order, hosts);
    let mut starts = [greedy::place(&context, min_min::RULE), partition.bars];
    let end = |bars: &Vec<Bar>| Schedule::of(input, bars.clone()).end;
    starts.sort_by_cached_key(end);

    let file_graph = &input.workload.file_graph;
    let files = order.iter().filter(|_| file_graph.takes_time()).map(|&task| 1 + file_graph.inputs(task).len());
    let links = input.workload.graph.size() / 2 + 4 * files.sum::<usize>();
    let slots = input.pool.slots();
    let steps_per_mapping = (order.len() * (12 + slots / hosts.len().max(1)) / 32 + 2 * links + hosts.len() + 8) as u64;
    let steps_left = Steps(budget.steps.0.saturating_sub(bound.steps + 2 * partition.steps));
    let patience = Steps(PATIENCE * order.len() as u64 * steps_per_mapping);
    let mut progress = SearchProgress::new(end(&starts[0]), bound.time, steps_left, patience);
    let etc = if progress.should_continue() { EtcMatrix::of(&context, hosts) } else { None };
    let Some(etc) = etc else {
        let [best, _] = starts;
        return context.plan(best, &bound);
    };
    progress.spend(etc.steps());
    let genes = starts.each_ref().map(|bars| {
        let mut columns = vec![0; input.workload.len()];
        for bar in bars {
            columns[bar.task.index()] = hosts.partition_point(|&host| host < bar.host);
        }
        order.iter().map(|task| columns[task.index()]).collect()
    });
    let [best, bars] = starts;
    let random = Random::seed_from_u64(budget.seed);
    let empty = Timeline::new(input);
    let mut search =
        MappingSearch { progress, random, etc, prices: &bound.prices, order, empty, steps_per_mapping, bars, best };
    let starts = genes.map(|genes| search.evaluate(genes));
    strategy(&mut search, starts);
    context.plan(search.best, &bound)
}

impl MappingSearch<'_> {
    pub(super) fn progress(&self) -> &SearchProgress {
        &self.progress
    }

    pub(super) fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    /// Lays the mapping out, and keeps its plan if that is the best so far.
    pub(super) fn evaluate(&mut self, genes: Genes) -> Mapping {
        let mut timeline = self.empty.clone();
        let mut ends = vec![0.0_f64; self.etc.hosts().len()];
        self.bars.clear();
        for (&task, &column) in self.order.iter().zip(&genes) {
            let bar = self.etc.earliest_bar(&timeline, task, column);
            timeline.book(&bar);
            ends[column] = ends[column].max(bar.end.0);
            self.bars.push(bar);
        }
        let last = (0..ends.len()).max_by(|&one, &other| ends[one].total_cmp(&ends[other])).unwrap_or(0);
        let makespan = timeline.end().0;
        self.progress.spend(self.steps_per_mapping);
        if self.progress.record(makespan) {
            std::mem::swap(&mut self.best, &mut self.bars);
        }
        let squares = ends.iter().zip(self.prices).map(|(end, price)| price * (end / makespan).powi(2));
        let typical = makespan * (squares.sum::<f64>() / self.prices.iter().sum::<f64>()).sqrt();
        Mapping { genes, cost: makespan + TYPICAL_END * typical, last }
    }

    /// Moves a task, often off the host that ends last, and perhaps moves another back in its place.
    pub(super) fn mutate(&mut self, mapping: &Mapping) -> Genes {
        let Self { random, etc, prices, order, .. } = self;
        let mut genes = mapping.genes.clone();
        let one_on = |column: usize, random: &mut Random| {
            let from = random.random_range(0..order.len());
            (from..order.len()).chain(0..from).find(|&position| mapping.genes[position] == column)
        };
        let from = if random.random_bool(0.3) { mapping.last } else { genes[random.random_range(0..order.len())] };
        let Some(moved) = one_on(from, random) else { return genes };
        let times = etc.times(order[moved]);
        let draws = (0..random.random_range(1..=2 * DRAWS)).map(|_| random.random_range(0..times.len()));
        let others = draws.filter(|&to| to != from && times[to].is_finite());
        let Some(to) = others.min_by_key(|&to| Seconds(times[to] * prices[to])) else { return genes };
        genes[moved] = to;
        if random.random_bool(0.7) {
            // The task that comes nearest to leaving both hosts no worse off.
            let harm =
                |&back: &usize| (etc.time(order[back], from) - times[from]).max(times[to] - etc.time(order[back], to));
            let draws = (0..DRAWS).filter_map(|_| one_on(to, random)).filter(|back| harm(back).is_finite());
            if let Some(back) = draws.min_by_key(|back| Seconds(harm(back))) {
                genes[back] = from;
            }
        }
        genes
    }
}
