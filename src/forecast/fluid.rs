//! The forecast for very many small tasks, which treats their work as divisible.

use std::collections::BTreeMap;

use rand::RngExt;

use crate::domain::{Demand, HostId, ProgramId, Seconds, TaskId, Work};
use crate::engine::Engine;
use crate::predict::{Belief, Capacity, Course, Lognormal, Random};
use crate::schedule::Conduct;
use crate::simulate::Beliefs;

/// Each program is drawn for each slot, so many different ones are better replayed.
const MOST_PROGRAMS: usize = 32;
/// At the end, `auto` starts no task on a host that is this much slower than usual.
const TOO_SLOW: f64 = 2.0;
/// Costs with about this spread still let the last tasks be planned.
const KNOWN_WITHIN: f64 = 0.2;
/// A last task that stalls is done elsewhere within this many times the usual.
const COPY_TIME: f64 = 1.0;

pub(super) struct Fluid<'a> {
    /// With their slots all together if work is shared, and else one at a time.
    crews: Vec<Crew<'a>>,
    shared: Option<Shared>,
    beliefs: Vec<Belief>,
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

struct Shared {
    /// The size of the tasks that run last, as a share of the mean.
    last: f64,
    avoids_slow_hosts: bool,
    copies: bool,
    /// The time left for a frugal sweep, which calls up more hosts to keep to it.
    deadline: Option<Seconds>,
}

impl<'a> Fluid<'a> {
    /// `None` if tasks differ in where they fit, or one is more than `largest_share` of a slot's work.
    pub(super) fn of(engine: &'a Engine, beliefs: &Beliefs, largest_share: f64, now: Seconds) -> Option<Self> {
        let situation = engine.situation();
        let first = &situation.workload.demand(engine.unfinished().next()?).needs;
        let places = |capacity: &Capacity| Some(capacity.slots / capacity.width(first)?);
        let slots: u32 = situation.pool.usable().filter_map(|(_, capacity)| places(capacity)).sum();
        let (mut examples, mut works) = (BTreeMap::<ProgramId, &Demand>::new(), Vec::new());
        for demand in engine.unfinished().map(|task| situation.workload.demand(task)) {
            let needs = &demand.needs;
            (needs.hosts.is_none()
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
        if engine.conduct() == Conduct::Fixed {
            let crews = engine
                .lanes()
                .filter_map(|(host, running, queue)| crew(host, 1, &tally(&mut running.into_iter().chain(queue))));
            return Some(Self { crews: crews.collect(), shared: None, beliefs });
        }
        let (all, adapts) = (tally(&mut engine.unfinished()), engine.is_adaptive());
        let small = *works.select_nth_unstable((slots as usize / 2).min(count - 1)).1;
        let shared = Shared {
            last: if engine.conduct() == (Conduct::Queue { copies: 1 }) { 1.0 } else { small / total * count as f64 },
            avoids_slow_hosts: adapts,
            copies: (adapts || matches!(engine.conduct(), Conduct::Queue { copies: 2.. }))
                && examples.values().all(|example| example.needs.may_copy),
            deadline: engine.deadline().map(|deadline| deadline - now).filter(|_| adapts),
        };
        let crews =
            situation.pool.usable().filter_map(|(host, capacity)| crew(host, places(capacity)?, &all)).collect();
        Some(Self { crews, shared: Some(shared), beliefs })
    }

    pub(super) fn draw(&self, courses: &[Option<Course>], random: &mut Random) -> Seconds {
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

/// A crew in one draw.
struct Worker<'a> {
    crew: &'a Crew<'a>,
    course: &'a Course,
    all: Batch,
    /// The ratio of what its owners' jobs left to what they leave on average.
    luck: f64,
}

impl Worker<'_> {
    /// The share of the sweep that it does by `time`.
    fn share_by(&self, time: Seconds) -> f64 {
        let spare = (self.course.spare_by(time) / time * self.luck).max(1e-9);
        f64::from(self.crew.slots) * (time / (self.all.computing * (1.0 / spare) + self.all.waiting))
    }

    /// When a task that is `size` times the mean ends, on average over the jobs.
    fn end(&self, start: Seconds, size: f64) -> Seconds {
        self.course.end(start, self.all.computing * (size / self.all.tasks))
            + self.all.waiting * (size / self.all.tasks)
    }
}

impl Shared {
    /// Every slot works until the load is gone. Each is then partway through a task, and the slowest ends the sweep.
    fn end(&self, workers: &mut [Worker], spread: f64, random: &mut Random) -> Seconds {
        let Some(tasks) = workers.first().map(|worker| worker.all.tasks) else { return Seconds::ZERO };
        let slots: f64 = workers.iter().map(|worker| f64::from(worker.crew.slots)).sum();
        // At any one time, long tasks are more likely to be running than short ones.
        let running = Lognormal { mean: self.last * spread.powi(2).exp(), spread };
        let before_the_last = (1.0 - running.mean * slots / 2.0 / tasks).max(0.5);
        let mut drained = time_for(workers, before_the_last);
        if workers.iter().any(|worker| worker.course.has_jobs()) {
            for worker in workers.iter_mut().filter(|worker| worker.course.has_jobs()) {
                let idle = worker.course.spare_by(drained);
                // Jobs that have arrived by then but are not done have taken nothing yet.
                let paces = (0..worker.crew.slots).map(|_| {
                    let undone = worker.course.draw_backlog(drained, random) / idle.max(Seconds(1e-9));
                    (2.0 - worker.course.draw_end(Seconds::ZERO, idle, random) / drained + undone)
                        .min(drained / idle)
                        .max(0.0)
                });
                worker.luck = paces.sum::<f64>() / f64::from(worker.crew.slots);
            }
            drained = time_for(workers, before_the_last);
        }
        let times: Vec<Seconds> =
            workers.iter().map(|worker| (worker.end(drained, self.last) - drained).max(Seconds(1e-9))).collect();
        let usual = Seconds(
            slots / workers.iter().zip(&times).map(|(worker, time)| f64::from(worker.crew.slots) / time.0).sum::<f64>(),
        );
        let mut end = drained;
        for (worker, &time) in
            workers.iter().zip(&times).filter(|(_, time)| !self.avoids_slow_hosts || **time < usual * TOO_SLOW)
        {
            for _ in 0..worker.crew.slots {
                let size = running.draw(random);
                // Planning the last tasks with care evens out the hosts' speeds, as far as their costs are known.
                let care = if self.avoids_slow_hosts {
                    (usual / time).min(1.0).powf((-spread / KNOWN_WITHIN).exp())
                } else {
                    1.0
                };
                let left = size * random.random::<f64>() * care;
                let ahead = worker.course.draw_backlog(drained, random);
                let own = worker.course.draw_end(drained, ahead + worker.all.computing * (left / tasks), random)
                    + worker.all.waiting * (left / tasks);
                end = end.max(if self.copies {
                    own.min(drained + usual * (COPY_TIME * size / self.last.max(1e-9)))
                } else {
                    own
                });
            }
        }
        end
    }
}

/// When the workers have done that share of the sweep, by secants on the logarithms that stay within what is known.
fn time_for(workers: &[Worker], share: f64) -> Seconds {
    let shortfall =
        |time: f64| (share / workers.iter().map(|worker| worker.share_by(Seconds(time.exp()))).sum::<f64>()).ln();
    let unhindered: f64 =
        workers.iter().map(|worker| f64::from(worker.crew.slots) / (worker.all.computing + worker.all.waiting).0).sum();
    let mut time = (share / unhindered).max(1e-9).ln();
    let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
    for _ in 0..40 {
        let step = shortfall(time);
        if step.abs() < 1e-4 || !step.is_finite() {
            break;
        }
        (low, high) = if step > 0.0 { (time, high) } else { (low, time) };
        time = Some(time + step.min(2.0)).filter(|next| *next > low && *next < high).unwrap_or((low + high) / 2.0);
    }
    Seconds(time.exp())
}
