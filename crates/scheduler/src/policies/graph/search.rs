//! Local search over priority lists, for `auto` and `genetic` on a graph. Each list is judged by the schedule that the
//! list scheduler makes of it. Mutation operators that have helped on the graph at hand are chosen more often.

use gleaner_model::{Bar, Direction, Seconds, TaskId, Workload};
use gleaner_predict::Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::list_scheduler::{ListScheduler, Schedule};
use super::priority_list::{Affinity, PriorityList};
use crate::policies::placement::PlanningContext;
use crate::policies::progress::SearchProgress;
use crate::policies::{PlanningInput, SearchBudget, Steps};

/// How many schedules for each task may bring no gain before the search gives up.
const PATIENCE: u64 = 120;
/// The weight in a solution's cost of the mean time at which work is done, where the makespan's is 1. It tells plans of
/// one length apart.
const EARLINESS: f64 = 0.3;

/// A small change to a priority list. The last two apply only if files take time.
#[derive(Clone, Copy)]
enum Operator {
    /// A few tasks are placed sooner or later.
    Shift,
    /// Forward-backward improvement: the order is perturbed, and the plan is packed against its end and then against
    /// its start again.
    Justify,
    /// One task goes to another host, and those after it go where they end first.
    Divert,
    /// Two tasks change hosts, and all others stay.
    Swap,
    /// A few tasks go where they end first, and all others stay.
    Loosen,
    /// A disk does without a file, or may have it again.
    Replicate,
    /// Duplicates are allowed or forbidden.
    Duplicate,
}

const OPERATORS: [Operator; 7] = [
    Operator::Shift,
    Operator::Justify,
    Operator::Divert,
    Operator::Swap,
    Operator::Loosen,
    Operator::Replicate,
    Operator::Duplicate,
];
/// The factor by which an operator's counts decay each time that it is tried.
const DECAY: f64 = 0.99;

/// For each operator, how often it has lately helped, and how often it was tried.
#[derive(Default)]
struct OperatorCounts([(f64, f64); OPERATORS.len()]);

/// A priority list, its schedule, and the cost that the search minimizes.
#[derive(Clone)]
pub(crate) struct Solution {
    list: PriorityList,
    schedule: Schedule,
    cost: f64,
}

impl Solution {
    pub(crate) fn cost(&self) -> f64 {
        self.cost
    }

    /// How many bars the schedule has, duplicates included.
    pub(super) fn size(&self) -> usize {
        self.schedule.bars.len()
    }
}

/// What a search strategy works with: mutation, crossover, random draws and the stopping rule. It keeps the best
/// schedule that it has seen.
pub(crate) struct ListSearch<'a> {
    progress: SearchProgress,
    random: Random,
    scheduler: &'a ListScheduler<'a>,
    /// The list scheduler for the same graph with every dependency reversed.
    reversed: &'a ListScheduler<'a>,
    steps_per_schedule: u64,
    operators: OperatorCounts,
    best: Schedule,
}

impl ListSearch<'_> {
    /// The best schedule among `initial` and all that `strategy` tries. The strategy gets the former cheapest first.
    pub(crate) fn run(
        scheduler: &ListScheduler,
        mut initial: Vec<(PriorityList, Schedule)>,
        bound: Seconds,
        budget: SearchBudget,
        strategy: fn(&mut ListSearch, Vec<Solution>),
    ) -> Schedule {
        initial.sort_by_key(|(_, schedule)| schedule.sort_key());
        let input = *scheduler.context().input();
        let best = initial[0].1.clone();
        let steps_per_schedule = steps_per_schedule(&input);
        let patience = Steps(PATIENCE * input.workload.len() as u64 * steps_per_schedule);
        let progress = SearchProgress::new(best.end, bound, budget.steps, patience);
        if !progress.should_continue() || !scheduler.is_quick() {
            return best;
        }
        let reversed_workload: Workload = input.workload.reversed();
        let context = PlanningContext::of(&PlanningInput { workload: &reversed_workload, running: &[], ..input });
        let reversed = &ListScheduler::new(&context, scheduler.hosts());
        let random = Random::seed_from_u64(budget.seed);
        let mut search = ListSearch {
            progress,
            random,
            scheduler,
            reversed,
            steps_per_schedule,
            operators: OperatorCounts::default(),
            best,
        };
        let mut initial = Vec::from_iter(initial.into_iter().map(|(list, _)| search.evaluate(list)));
        initial.sort_by(|one, other| one.cost.total_cmp(&other.cost));
        strategy(&mut search, initial);
        search.best
    }

    pub(crate) fn progress(&self) -> &SearchProgress {
        &self.progress
    }

    pub(crate) fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    fn evaluate(&mut self, mut list: PriorityList) -> Solution {
        let schedule = self.scheduler.schedule(&list);
        self.progress.spend(self.steps_per_schedule * (1 + u64::from(list.duplicates)));
        if self.progress.record(schedule.end.0) {
            self.best = schedule.clone();
        }
        list.rank_as(&schedule.bars);
        let (moment, work) = schedule.bars.iter().fold((0.0, 1e-9), |(moment, total), bar| {
            let work = self.scheduler.context().work(bar.task).0;
            (moment + work * bar.start.0.midpoint(bar.end.0), total + work)
        });
        Solution { list, cost: schedule.end.0 + EARLINESS * moment / work, schedule }
    }

    /// Two-point crossover: the mother's list, with the ranks and affinities of a stretch of the father's schedule, and
    /// some of his bans on replicas.
    pub(crate) fn cross(&mut self, mother: &Solution, father: &Solution) -> Solution {
        let mut list = mother.list.clone();
        let [one, other] = [(); 2].map(|()| self.random.random_range(0..=father.schedule.bars.len()));
        for task in father.schedule.bars[one.min(other)..one.max(other)].iter().map(|bar| bar.task.index()) {
            list.ranks[task] = father.list.ranks[task];
            list.affinities[task] = father.list.affinities[task];
        }
        let disputed = mother.list.bans.symmetric_difference(&father.list.bans);
        for ban in disputed.filter(|_| self.random.random()) {
            if !list.bans.remove(ban) {
                list.bans.insert(*ban);
            }
        }
        self.evaluate(list)
    }

    /// Applies one operator, drawn in proportion to its recent rate of success.
    pub(crate) fn mutate(&mut self, parent: &Solution) -> Solution {
        let usable =
            &OPERATORS[..OPERATORS.len() - if self.scheduler.workload().file_graph.takes_time() { 0 } else { 2 }];
        let success_rate = |&operator: &Operator| {
            let (helped, tried) = self.operators.0[operator as usize];
            (helped + 1.0) / (tried + 2.0)
        };
        let operator = usable.choose_weighted(&mut self.random, success_rate).copied().unwrap_or(Operator::Shift);
        let mut list = parent.list.clone();
        self.apply(operator, parent, &mut list);
        let child = self.evaluate(list);
        let (helped, tried) = &mut self.operators.0[operator as usize];
        *helped = *helped * DECAY + f64::from(child.cost < parent.cost * (1.0 - 1e-9));
        *tried = *tried * DECAY + 1.0;
        child
    }

    fn apply(&mut self, operator: Operator, parent: &Solution, list: &mut PriorityList) {
        let bars = &parent.schedule.bars;
        let bar = self.pick_bar(bars);
        list.is_eager = false;
        match operator {
            Operator::Shift => self.shift(bar.task, bars, list),
            Operator::Justify => {
                for bar in bars.iter().rev() {
                    list.ranks[bar.task.index()] = -bar.end.0;
                }
                list.affinities.fill(Affinity::Anywhere);
                let reach = parent.schedule.end.0 * self.random.random::<f64>().powi(3) * 0.3;
                for rank in &mut list.ranks {
                    *rank += reach * self.random.random::<f64>();
                }
                let backwards = self.reversed.schedule(&PriorityList {
                    bans: Default::default(),
                    duplicates: false,
                    ..list.clone()
                });
                for bar in &backwards.bars {
                    list.ranks[bar.task.index()] = -bar.end.0;
                }
                self.progress.spend(self.steps_per_schedule);
            }
            Operator::Divert => {
                let later = bars.iter().filter(|other| list.ranks[other.task.index()] > list.ranks[bar.task.index()]);
                for other in later {
                    list.affinities[other.task.index()] = Affinity::Anywhere;
                }
                let hosts = self.scheduler.hosts();
                list.affinities[bar.task.index()] = Affinity::Host(hosts[self.random.random_range(0..hosts.len())]);
            }
            Operator::Swap => {
                list.bind_to_hosts(bars);
                let rivals = bars.sample(&mut self.random, 6).filter(|other| other.host != bar.host);
                if let Some(other) = rivals.min_by_key(|other| Seconds((other.start - bar.start).0.abs())) {
                    list.affinities.swap(bar.task.index(), other.task.index());
                    list.ranks.swap(bar.task.index(), other.task.index());
                }
            }
            Operator::Loosen => {
                list.bind_to_hosts(bars);
                let count = self.random.random_range(0..4);
                let others = Vec::from_iter(bars.sample(&mut self.random, count));
                for bar in others.into_iter().chain([&bar]) {
                    list.affinities[bar.task.index()] = Affinity::Anywhere;
                }
            }
            Operator::Replicate => {
                let sent = Vec::from_iter(
                    parent.schedule.shipments.iter().filter(|it| it.transfer.direction == Direction::Send),
                );
                let lifted = Vec::from_iter(&parent.list.bans).choose(&mut self.random).copied();
                match (lifted, sent.choose_weighted(&mut self.random, |it| (it.arrival - it.start).0)) {
                    (Some(ban), _) if self.random.random_bool(0.3) => {
                        list.bans.remove(ban);
                    }
                    (_, Ok(shipment)) => {
                        list.bans.insert((shipment.transfer.file, shipment.transfer.disk));
                    }
                    _ => {}
                }
                list.affinities.fill(Affinity::Anywhere);
            }
            Operator::Duplicate => list.duplicates = !list.duplicates,
        }
    }

    fn shift(&mut self, first: TaskId, bars: &[Bar], list: &mut PriorityList) {
        let count = self.random.random_range(0..3);
        for task in Vec::from_iter(bars.sample(&mut self.random, count).map(|bar| bar.task).chain([first])) {
            list.ranks[task.index()] += bars.len() as f64 * self.random.random_range(-0.8..0.8_f64).powi(3);
            list.affinities[task.index()] = Affinity::Anywhere;
        }
    }

    /// The bar to mutate: half of the time any, and otherwise one of the chain that holds up the end, by slots or by
    /// dependencies.
    fn pick_bar(&mut self, bars: &[Bar]) -> Bar {
        let mut chosen = bars[self.random.random_range(0..bars.len())];
        if self.random.random() {
            return chosen;
        }
        let graph = &self.scheduler.workload().graph;
        let mut chain = 0;
        let mut last = bars.iter().max_by_key(|bar| bar.end);
        while let Some(bar) = last.filter(|_| chain < 32) {
            chain += 1;
            if self.random.random_ratio(1, chain) {
                chosen = *bar;
            }
            let holds_up = |other: &&Bar| {
                (other.host, other.slot) == (bar.host, bar.slot)
                    || graph.held_by(other.task).iter().any(|gate| graph.awaited_by(bar.task).contains(gate))
            };
            let earlier = bars.iter().filter(|other| other.end.0 <= bar.start.0 && other.start.0 < bar.start.0);
            last = earlier.filter(holds_up).max_by_key(|other| other.end);
        }
        chosen
    }
}

/// The search steps that one pass of the list scheduler is charged.
pub(super) fn steps_per_schedule(input: &PlanningInput) -> u64 {
    let workload = input.workload;
    let file_graph = &workload.file_graph;
    let files: usize =
        file_graph.task_files.iter().map(|task_files| task_files.inputs.len() + task_files.outputs.len()).sum();
    let transfer_steps =
        if file_graph.takes_time() { files * (4 + file_graph.storage.links.len()) + file_graph.files.len() } else { 0 };
    (workload.len() * (5 + input.pool.slots() / 2) + workload.graph.size() / 6 + transfer_steps + 20) as u64
}
