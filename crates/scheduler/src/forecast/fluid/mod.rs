//! The forecast for very many small tasks, which treats their work as divisible.

mod shared;

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, ProgramId, Seconds, TaskDemand, TaskId, Work};
use gleaner_predict::{Capacity, CostBelief, LoadPath, Lognormal, Random};
use shared::{Shared, Worker};

use crate::engine::Engine;
use crate::policies::ExecutionMode;
use crate::simulate::Beliefs;

/// Each program is drawn for each slot, so many different ones are better replayed.
const MOST_PROGRAMS: usize = 32;
/// Transfers that take less than this share of the time are left out.
const NEGLIGIBLE: f64 = 0.01;

pub(super) struct Fluid<'a> {
    /// With their slots all together if work is shared, and else one at a time.
    crews: Vec<Crew<'a>>,
    shared: Option<Shared>,
    beliefs: Vec<CostBelief>,
}

/// Slots of one host.
struct Crew<'a> {
    host: HostId,
    capacity: &'a Capacity,
    slots: u32,
    is_spared: bool,
    /// For each program: its tasks, and the computing and the waiting that they would take here.
    batches: Vec<Batch>,
}

#[derive(Clone, Copy, Default)]
struct Batch {
    tasks: f64,
    computing: Seconds,
    waiting: Seconds,
}

/// How many such tasks each host runs at once. Where a resource limits them, the fastest hosts get it.
fn places(engine: &Engine, example: TaskId) -> Vec<(HostId, u32)> {
    let (situation, workload) = (engine.planning_input(), engine.planning_input().workload);
    let uses = workload.wish(example).into_iter().flat_map(|wish| &wish.uses);
    let most = uses.map(|&(resource, count)| workload.matches.resources[resource].count / count).min();
    let (mut hosts, mut left) = (Vec::from_iter(situation.pool.usable()), most.unwrap_or(u32::MAX));
    if most.is_some() {
        hosts.sort_by_key(|(host, capacity)| (engine.is_spared(*host), std::cmp::Reverse(capacity.rate())));
    }
    let places = hosts.into_iter().filter_map(|(host, capacity)| {
        let fitting = capacity.slots / situation.run(example, host)?.width;
        let places = fitting.min(workload.gpu_places(&workload.demand(example).needs, host)).min(left);
        left -= places;
        (places > 0).then_some((host, places))
    });
    places.collect()
}

impl<'a> Fluid<'a> {
    /// `None` if tasks differ in where they fit, or one is more than `largest_share` of a slot's work.
    pub(super) fn of(engine: &'a Engine, beliefs: &Beliefs, largest_share: f64, now: Seconds) -> Option<Self> {
        let situation = engine.planning_input();
        let (workload, example) = (situation.workload, engine.unfinished().next()?);
        let first = &workload.demand(example).needs;
        // Lanes may have to take turns.
        (!workload.is_rationed(example) || engine.mode() != ExecutionMode::Fixed).then_some(())?;
        let places = places(engine, example);
        let slots: u32 = places.iter().map(|&(_, places)| places).sum();
        let (mut examples, mut works) = (BTreeMap::<ProgramId, &TaskDemand>::new(), Vec::new());
        for demand in engine.unfinished().map(|task| situation.workload.demand(task)) {
            let needs = &demand.needs;
            ((Arc::ptr_eq(needs, first) || (&needs.hosts, needs.wish) == (&first.hosts, first.wish))
                && needs.host_costs.is_empty()
                && (needs.cpus, needs.memory) == (first.cpus, first.memory))
                .then_some(())?;
            works.push(situation.costs.work(demand));
            examples
                .entry(demand.needs.program)
                .and_modify(|best| *best = if demand.cost > best.cost { demand } else { best })
                .or_insert(demand);
        }
        let (total, count) = (works.iter().copied().sum::<Work>(), works.len());
        let is_divisible = *works.iter().max()? * f64::from(slots) < total * largest_share;
        // A fluid knows nothing of links.
        (!engine.do_files_take_time() || situation.workload.file_graph.most_time() <= engine.horizon() * NEGLIGIBLE)
            .then_some(())?;
        (is_divisible && examples.len() <= MOST_PROGRAMS && !situation.workload.has_dependencies()).then_some(())?;

        let tally = |tasks: &mut dyn Iterator<Item = TaskId>| {
            let mut tallies: BTreeMap<ProgramId, (f64, Work)> =
                examples.keys().map(|&program| (program, Default::default())).collect();
            for task in tasks {
                tallies
                    .entry(situation.workload.demand(task).needs.program)
                    .and_modify(|(tasks, work)| (*tasks, *work) = (*tasks + 1.0, *work + engine.work_left(task, now)));
            }
            tallies
        };
        let crew = |host: HostId, slots: u32, tallies: &BTreeMap<ProgramId, (f64, Work)>| {
            let capacity = situation.pool.get(host)?;
            let batches = examples.values().zip(tallies.values()).map(|(example, &(tasks, work))| {
                let idle = situation.costs.idle_time(example, host, capacity)
                    * (work.0 / situation.costs.work(example).0.max(1e-300));
                let waiting = idle * situation.costs.waiting(&example.needs, capacity);
                Batch { tasks, computing: idle - waiting, waiting }
            });
            Some(Crew { host, capacity, slots, is_spared: engine.is_spared(host), batches: batches.collect() })
        };
        let beliefs = examples.keys().map(|&program| beliefs.get(program)).collect();
        if engine.mode() == ExecutionMode::Fixed {
            let crews = engine
                .lanes()
                .filter_map(|(host, running, queue)| crew(host, 1, &tally(&mut running.into_iter().chain(queue))));
            return Some(Self { crews: crews.collect(), shared: None, beliefs });
        }
        let (all, adapts) = (tally(&mut engine.unfinished()), engine.is_adaptive());
        let small = *works.select_nth_unstable((slots as usize / 2).min(count - 1)).1;
        let shared = Shared {
            last: if engine.mode() == (ExecutionMode::Queue { copies: 1 }) {
                1.0
            } else {
                small / total * count as f64
            },
            avoids_slow_hosts: adapts,
            can_escape: examples.values().all(|example| match engine.mode() {
                ExecutionMode::Adaptive => example.needs.can_escape(),
                ExecutionMode::Queue { copies: 2.. } => example.needs.may_copy,
                _ => false,
            }),
            deadline: engine.deadline().map(|deadline| deadline - now).filter(|_| adapts),
        };
        let crews = places.into_iter().filter_map(|(host, places)| crew(host, places, &all)).collect();
        Some(Self { crews, shared: Some(shared), beliefs })
    }

    pub(super) fn draw(&self, courses: &[Option<LoadPath>], random: &mut Random) -> Seconds {
        let errors: Vec<f64> = self.beliefs.iter().map(|belief| Lognormal::factor(belief.doubt).draw(random)).collect();
        let factors = |crew: &Crew, random: &mut Random| -> Vec<f64> {
            let own = self
                .beliefs
                .iter()
                .zip(&crew.batches)
                .map(|(belief, batch)| Lognormal::factor(belief.spread).averaged(batch.tasks).draw(random));
            own.zip(&errors).map(|(own, error)| own * error).collect()
        };
        let crews = self.crews.iter().filter_map(|crew| Some((crew, courses[crew.host.index()].as_ref()?)));
        let Some((shared, first)) = self.shared.as_ref().zip(self.crews.first()) else {
            let ends = crews.map(|(crew, course)| {
                let all = crew.total(&factors(crew, random));
                course.draw_end(Seconds::ZERO, all.computing, random) + all.waiting
            });
            return ends.max().unwrap_or_default();
        };
        let factors = factors(first, random);
        let mut workers: Vec<Worker> =
            crews.map(|(crew, course)| Worker { crew, course, all: crew.total(&factors), luck: 1.0 }).collect();
        let spread = self.beliefs.iter().map(|belief| belief.spread).fold(0.0, f64::max);
        let everyone = shared.end(&mut workers, spread, random);
        if workers.iter().all(|worker| !worker.crew.is_spared) {
            return everyone;
        }
        workers.retain(|worker| !worker.crew.is_spared);
        let few = shared.end(&mut workers, spread, random);
        shared.deadline.map_or(few, |deadline| few.min(everyone.max(deadline * 0.99)))
    }
}

impl Crew<'_> {
    /// With each program's cost times its factor. Launching counts as waiting.
    fn total(&self, factors: &[f64]) -> Batch {
        self.batches.iter().zip(factors).fold(Batch::default(), |all, (batch, &factor)| Batch {
            tasks: all.tasks + batch.tasks,
            computing: all.computing + batch.computing * factor,
            waiting: all.waiting + batch.waiting * factor + self.capacity.launch * batch.tasks,
        })
    }
}
