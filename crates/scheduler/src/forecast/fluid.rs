//! The forecast for very many small tasks, which treats their work as divisible.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gleaner_model::{HostId, Needs, ProgramId, Seconds, TaskDemand, TaskId, Work};
use gleaner_predict::{Capacity, CostBelief, LoadPath, Lognormal, OutageKind, Random};
use rand::RngExt;

use crate::engine::Engine;
use crate::leases::{self, HeldTask, STANDBY_A_HOST, STANDBY_A_SLOT};
use crate::policies::ExecutionMode;
use crate::simulate::Beliefs;

/// Each program is drawn for each slot, so many different ones are better replayed.
const MOST_PROGRAMS: usize = 32;
/// Transfers that take less than this share of the time are left out.
const NEGLIGIBLE: f64 = 0.01;
/// At the end, `auto` starts no task on a host that is this much slower than usual.
const TOO_SLOW: f64 = 2.0;
/// Costs with about this spread still let the last tasks be planned.
const KNOWN_WITHIN: f64 = 0.2;
/// A last task that stalls is done elsewhere within this many times the usual.
const COPY_TIME: f64 = 1.0;
/// However often a host goes off, this share of its work is kept: it cannot lose more than it has done since it came back.
const LEAST_SHARE_KEPT: f64 = 0.1;
/// A step of the search for a time that leaves more than this share of the shortfall has met a time of no progress.
const STALLED: f64 = 0.9;

/// What is left of a sweep, as work that can be divided at will.
pub(super) struct Fluid<'a> {
    /// Each host's slots together if work is shared, and otherwise each slot on its own.
    groups: Vec<SlotGroup<'a>>,
    /// `None` under a fixed plan, where each slot keeps to its own work.
    shared: Option<SharedWork>,
    /// The uncertainty in each program's cost.
    beliefs: Vec<CostBelief>,
    /// The tasks that wait for hosts which are out of reach: for each host, the last to be free, and its time to run.
    held: BTreeMap<HostId, (Seconds, Seconds)>,
    /// When the last of the stalled attempts that cannot get away from their hosts should end.
    stalled_until: Seconds,
}

/// Slots of one host that are treated as one.
struct SlotGroup<'a> {
    host: HostId,
    capacity: &'a Capacity,
    slots: u32,
    /// Whether a frugal sweep leaves the host unused unless its deadline needs it.
    is_spared: bool,
    /// For each program: its tasks, and the computing and the waiting that they would take here.
    batches: Vec<TaskTotals>,
}

/// Some tasks, and their time in all.
#[derive(Clone, Copy, Default)]
struct TaskTotals {
    tasks: f64,
    computing: Seconds,
    waiting: Seconds,
}

/// How many tasks like `example` each host runs at once. Where a resource limits them, the fastest hosts get it.
fn concurrency(engine: &Engine, example: TaskId) -> Vec<(HostId, u32)> {
    let input = engine.planning_input();
    let workload = input.workload;
    let uses = workload.requirements(example).into_iter().flat_map(|requirements| &requirements.uses);
    let most = uses.map(|&(resource, count)| workload.matches.resources[resource].count / count).min();
    let mut hosts = Vec::from_iter(input.pool.usable());
    let mut left = most.unwrap_or(u32::MAX);
    if most.is_some() {
        hosts.sort_by_key(|(host, capacity)| (engine.is_spared(*host), std::cmp::Reverse(capacity.rate())));
    }
    let concurrency = hosts.into_iter().filter_map(|(host, capacity)| {
        let fitting = capacity.slots / input.run(example, host)?.width;
        let concurrency = fitting.min(workload.tasks_that_fit_gpus(&workload.demand(example).needs, host)).min(left);
        left -= concurrency;
        (concurrency > 0).then_some((host, concurrency))
    });
    concurrency.collect()
}

/// For each host that holds tasks: the wait of the last to be free, and that task's time on some host that is in use.
fn last_held(engine: &Engine, held: &[HeldTask]) -> BTreeMap<HostId, (Seconds, Seconds)> {
    let input = engine.planning_input();
    let mut last = BTreeMap::new();
    for &HeldTask { task, host, wait } in held {
        let mut others = input.pool.usable().filter(|&(other, _)| other != host);
        let time = others.find_map(|(other, capacity)| Some(capacity.unbroken_time(input.run(task, other)?.idle, 0.0)));
        let latest: &mut (Seconds, Seconds) = last.entry(host).or_default();
        *latest = (*latest).max((wait, time.unwrap_or_default()));
    }
    last
}

/// When the last of the stalled attempts that cannot get away from their hosts should end.
fn stalled_until(engine: &Engine, now: Seconds) -> Seconds {
    let input = engine.planning_input();
    let ends = engine.contending().filter_map(|attempt| {
        let needs = &input.workload.demand(attempt.task).needs;
        let can_leave =
            engine.is_adaptive() && (needs.can_escape() || needs.may_move) && input.pool.usable().nth(1).is_some()
                || needs.may_copy && matches!(engine.mode(), ExecutionMode::Queue { copies: 2.. });
        let stall = Some(engine.stall(attempt, now)).filter(|&stall| stall > Seconds::ZERO && !can_leave)?;
        Some(stall + engine.work_left(attempt.task, now) / input.pool.get(attempt.host)?.speed)
    });
    ends.max().unwrap_or_default()
}

impl<'a> Fluid<'a> {
    /// The fluid model of what is left. `None` if tasks differ in where they fit, or one is more than `largest_share`
    /// of a slot's work.
    pub(super) fn of(
        engine: &'a Engine,
        beliefs: &Beliefs,
        held: &[HeldTask],
        largest_share: f64,
        now: Seconds,
    ) -> Option<Self> {
        let input = engine.planning_input();
        let workload = input.workload;
        let example = engine.unfinished().next()?;
        let first = &workload.demand(example).needs;
        // Under a fixed plan, slots may have to take turns at GPUs or resources.
        if workload.uses_consumables(example) && engine.mode() == ExecutionMode::Fixed {
            return None;
        }
        // A fixed plan is given up for a host that goes off, and does not take it back.
        let goes_off = input.pool.usable().any(|(_, capacity)| capacity.outlook().is_some());
        if goes_off && engine.mode() == ExecutionMode::Fixed {
            return None;
        }
        let concurrency = concurrency(engine, example);
        let slots: u32 = concurrency.iter().map(|&(_, concurrency)| concurrency).sum();
        let mut examples = BTreeMap::<ProgramId, &TaskDemand>::new();
        let mut works = Vec::new();
        for demand in engine.unfinished().map(|task| input.workload.demand(task)) {
            let needs = &demand.needs;
            let has_same_hosts =
                Arc::ptr_eq(needs, first) || (&needs.hosts, needs.requirements) == (&first.hosts, first.requirements);
            let has_same_size = (needs.cpus, needs.memory) == (first.cpus, first.memory);
            if !(has_same_hosts && has_same_size && needs.host_costs.is_empty()) {
                return None;
            }
            works.push(input.costs.work(demand));
            let dearest = examples.entry(demand.needs.program).or_insert(demand);
            if demand.cost > dearest.cost {
                *dearest = demand;
            }
        }
        let total = works.iter().copied().sum::<Work>();
        let count = works.len();
        let is_divisible = *works.iter().max()? * f64::from(slots) < total * largest_share;
        // A fluid knows nothing of links.
        let ignores_files =
            !engine.do_files_take_time() || workload.file_graph.most_time() <= engine.horizon() * NEGLIGIBLE;
        if !(ignores_files && is_divisible) || examples.len() > MOST_PROGRAMS || workload.has_dependencies() {
            return None;
        }

        let tally = |tasks: &mut dyn Iterator<Item = TaskId>| {
            let mut tallies: BTreeMap<ProgramId, (f64, Work)> =
                examples.keys().map(|&program| (program, Default::default())).collect();
            for task in tasks {
                if let Some((count, work)) = tallies.get_mut(&workload.demand(task).needs.program) {
                    *count += 1.0;
                    *work += engine.work_left(task, now);
                }
            }
            tallies
        };
        let group = |host: HostId, slots: u32, tallies: &BTreeMap<ProgramId, (f64, Work)>| {
            let capacity = input.pool.get(host)?;
            let batches = examples.values().zip(tallies.values()).map(|(example, &(tasks, work))| {
                let idle =
                    input.costs.idle_time(example, host, capacity) * (work.0 / input.costs.work(example).0.max(1e-300));
                let waiting = idle * input.costs.waiting(&example.needs, capacity);
                TaskTotals { tasks, computing: idle - waiting, waiting }
            });
            Some(SlotGroup { host, capacity, slots, is_spared: engine.is_spared(host), batches: batches.collect() })
        };
        let beliefs = examples.keys().map(|&program| beliefs.get(program)).collect();
        let held = last_held(engine, held);
        let stalled_until = stalled_until(engine, now);
        if engine.mode() == ExecutionMode::Fixed {
            let groups = engine
                .slot_queues()
                .filter_map(|(host, running, queue)| group(host, 1, &tally(&mut running.into_iter().chain(queue))));
            return Some(Self { groups: groups.collect(), shared: None, beliefs, held, stalled_until });
        }
        let all = tally(&mut engine.unfinished());
        let adapts = engine.is_adaptive();
        let small = *works.select_nth_unstable((slots as usize / 2).min(count - 1)).1;
        let shared = SharedWork {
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
            saves_checkpoints: examples.values().all(|example| example.needs.may_move),
            leased: examples.values().find(|example| !example.needs.may_copy).map(|example| example.needs.clone()),
            deadline: engine.deadline().map(|deadline| deadline - now).filter(|_| adapts),
        };
        let groups = concurrency.into_iter().filter_map(|(host, concurrency)| group(host, concurrency, &all)).collect();
        Some(Self { groups, shared: Some(shared), beliefs, held, stalled_until })
    }

    /// One draw of the time until the last task ends, with each host's load following its path.
    pub(super) fn draw(&self, paths: &[Option<LoadPath>], random: &mut Random) -> Seconds {
        let held = self.held.iter().map(|(host, &(wait, time))| {
            let outages = paths[host.index()].as_ref().and_then(LoadPath::outages);
            let present = outages.and_then(|it| it.next(Seconds::ZERO)).filter(|it| it.start <= Seconds::ZERO);
            present.map_or(wait, |outage| outage.end.min(wait)) + time
        });
        held.fold(self.stalled_until, Seconds::max).max(self.draw_work(paths, random))
    }

    /// The same if no task is held or stalled now.
    fn draw_work(&self, paths: &[Option<LoadPath>], random: &mut Random) -> Seconds {
        let errors: Vec<f64> = self.beliefs.iter().map(|belief| belief.shared_factor().draw(random)).collect();
        let factors = |group: &SlotGroup, random: &mut Random| -> Vec<f64> {
            let own = self
                .beliefs
                .iter()
                .zip(&group.batches)
                .map(|(belief, batch)| Lognormal::factor(belief.spread).averaged(batch.tasks).draw(random));
            own.zip(&errors).map(|(own, error)| own * error).collect()
        };
        let groups = self.groups.iter().filter_map(|group| Some((group, paths[group.host.index()].as_ref()?)));
        let Some((shared, first)) = self.shared.as_ref().zip(self.groups.first()) else {
            let ends = groups.map(|(group, path)| {
                let all = group.total(&factors(group, random));
                path.draw_end(Seconds::ZERO, all.computing, random) + all.waiting
            });
            return ends.max().unwrap_or_default();
        };
        let factors = factors(first, random);
        let spread = self.beliefs.iter().map(|belief| belief.spread).fold(0.0, f64::max);
        // A slot is halfway through its task on average, and is more likely to be in a long task than in a short one.
        let tasks_lost = spread.powi(2).exp() / 2.0;
        let saves_checkpoints = shared.saves_checkpoints;
        let mut groups: Vec<DrawnGroup> = groups
            .map(|(group, path)| DrawnGroup {
                group,
                path,
                all: group.total(&factors),
                spare_ratio: 1.0,
                tasks_lost,
                saves_checkpoints,
            })
            .collect();
        let everyone = shared.end(&mut groups, spread, random);
        if groups.iter().all(|drawn| !drawn.group.is_spared) {
            return everyone;
        }
        groups.retain(|drawn| !drawn.group.is_spared);
        let few = shared.end(&mut groups, spread, random);
        shared.deadline.map_or(few, |deadline| few.min(everyone.max(deadline * 0.99)))
    }
}

impl SlotGroup<'_> {
    /// All the group's work, with each program's cost times its factor. Launching counts as waiting.
    fn total(&self, factors: &[f64]) -> TaskTotals {
        self.batches.iter().zip(factors).fold(TaskTotals::default(), |all, (batch, &factor)| TaskTotals {
            tasks: all.tasks + batch.tasks,
            computing: all.computing + batch.computing * factor,
            waiting: all.waiting + batch.waiting * factor + self.capacity.launch * batch.tasks,
        })
    }
}

/// How a policy behaves at the end of work that all slots share.
struct SharedWork {
    /// The size of the tasks that run last, as a share of the mean.
    last: f64,
    avoids_slow_hosts: bool,
    /// Whether a last task that stalls is copied, or begins again elsewhere.
    can_escape: bool,
    /// Whether tasks save checkpoints, and so lose nothing when an owner closes their host.
    saves_checkpoints: bool,
    /// The needs of some task that may not be copied, and so waits for its lease if its host is lost.
    leased: Option<Arc<Needs>>,
    /// The time left for a frugal sweep, which calls up more hosts to keep to it.
    deadline: Option<Seconds>,
}

/// A group of slots in one draw.
struct DrawnGroup<'a> {
    group: &'a SlotGroup<'a>,
    path: &'a LoadPath,
    all: TaskTotals,
    /// The ratio of what the owners' jobs left to what they leave on average.
    spare_ratio: f64,
    /// The mean tasks' work that each slot loses when the host goes off.
    tasks_lost: f64,
    saves_checkpoints: bool,
}

impl DrawnGroup<'_> {
    /// The share of the sweep that these slots do by `time`.
    fn share_by(&self, time: Seconds) -> f64 {
        let uptime = self.uptime_by(time);
        let spare = (self.path.spare_by(time) / uptime * self.spare_ratio).max(1e-9);
        let done = uptime / (self.all.computing * (1.0 / spare) + self.all.waiting);
        // A small task begins again elsewhere long before a host that was shut down is back with its checkpoint.
        let losses =
            self.path.outages().map(|it| if self.saves_checkpoints { it.losses_by(time) } else { it.onsets_by(time) });
        let lost = losses.map_or(0.0, |losses| losses as f64 * self.tasks_lost / self.all.tasks);
        f64::from(self.group.slots) * (done - lost).max(done * LEAST_SHARE_KEPT)
    }

    /// The part of `time` in which tasks get on, be it only with their waiting.
    fn uptime_by(&self, time: Seconds) -> Seconds {
        if self.path.outages().is_some() { self.path.open_by(time).max(Seconds(1e-9)) } else { time }
    }

    /// When the host next goes off, which is no later than `time` if it is off then.
    fn goes_off(&self, time: Seconds) -> Seconds {
        self.path.outages().and_then(|outages| outages.next(time)).map_or(Seconds(f64::INFINITY), |next| next.start)
    }

    /// The outage that lasts at that time or comes next, unless it is a closure or has begun already.
    fn next_loss(&self, time: Seconds) -> Option<(Range<Seconds>, OutageKind)> {
        let outages = self.path.outages()?;
        let kind = outages.next_kind(time).filter(|&kind| kind != OutageKind::Closure)?;
        Some((outages.next(time).filter(|outage| outage.start > Seconds::ZERO)?.clone(), kind))
    }

    /// The mean time of a task here without owners.
    fn task_time(&self) -> Seconds {
        (self.all.computing + self.all.waiting) * self.all.tasks.recip()
    }

    /// For a host that is out of reach when the others have run out of work: when the last of its tasks is free, and
    /// how many of them come free together then. The pool has `all_slots`.
    fn release(&self, needs: &Needs, drained: Seconds, all_slots: f64) -> Option<(Seconds, f64)> {
        let (outage, kind) = self.next_loss(drained).filter(|(outage, _)| outage.start <= drained)?;
        let SlotGroup { capacity, slots, .. } = *self.group;
        // The host's queue was to last until the end, but for the time in which it was expected to be off.
        let open_by = |time: Seconds| time * capacity.trend.as_ref().map_or(1.0, |trend| trend.open_share(time));
        let planned = match kind {
            OutageKind::Shutdown => (open_by(drained) - open_by(outage.start)).max(Seconds::ZERO),
            _ => drained - outage.start,
        };
        // That end was sooner, as the host was to do its part.
        let planned = planned * (1.0 - f64::from(slots) / all_slots);
        let most = STANDBY_A_SLOT.min(STANDBY_A_HOST / slots as usize) as f64;
        let queue = (planned + self.task_time()).min(self.task_time() * most);
        let wait = leases::wait(needs, queue, capacity.lease);
        let absence = outage.end - outage.start;
        let together = queue / self.task_time().max(Seconds(1e-9)) * (1.0 - absence / wait) * f64::from(slots);
        Some((outage.start + wait.min(absence), together.max(0.0)))
    }

    /// When a task that is `size` times the mean ends, on average over the jobs.
    fn end(&self, start: Seconds, size: f64) -> Seconds {
        self.path.end(start, self.all.computing * (size / self.all.tasks)) + self.all.waiting * (size / self.all.tasks)
    }
}

impl SharedWork {
    /// When the sweep ends. Every slot works until no work waits. Each is then partway through a task, and the slowest
    /// ends the sweep.
    fn end(&self, groups: &mut [DrawnGroup], spread: f64, random: &mut Random) -> Seconds {
        let Some(tasks) = groups.first().map(|drawn| drawn.all.tasks) else { return Seconds::ZERO };
        let slots: f64 = groups.iter().map(|drawn| f64::from(drawn.group.slots)).sum();
        // At any one time, long tasks are more likely to be running than short ones.
        let running = Lognormal { mean: self.last * spread.powi(2).exp(), spread };
        let before_the_last = (1.0 - running.mean * slots / 2.0 / tasks).max(0.5);
        let mut drained = time_for(groups, before_the_last);
        if groups.iter().any(|drawn| drawn.path.has_jobs()) {
            for drawn in groups.iter_mut().filter(|drawn| drawn.path.has_jobs()) {
                let idle = drawn.path.spare_by(drained);
                let uptime = drawn.uptime_by(drained);
                // Jobs that have arrived by then but are not done have taken nothing yet.
                let paces = (0..drawn.group.slots).map(|_| {
                    let undone = drawn.path.draw_backlog(drained, random) / idle.max(Seconds(1e-9));
                    (2.0 - drawn.uptime_by(drawn.path.draw_end(Seconds::ZERO, idle, random)) / uptime + undone)
                        .min(uptime / idle)
                        .max(0.0)
                });
                drawn.spare_ratio = paces.sum::<f64>() / f64::from(drawn.group.slots);
            }
            drained = time_for(groups, before_the_last);
        }
        let releases =
            self.leased.iter().flat_map(|needs| groups.iter().filter_map(|drawn| drawn.release(needs, drained, slots)));
        let release = releases.max_by_key(|&(free, _)| free);
        // A host that is off runs none of the last tasks.
        let groups = Vec::from_iter(groups.iter().filter(|drawn| drawn.goes_off(drained) > drained));
        let slots: f64 = groups.iter().map(|drawn| f64::from(drawn.group.slots)).sum();
        let times: Vec<Seconds> =
            groups.iter().map(|drawn| (drawn.end(drained, self.last) - drained).max(Seconds(1e-9))).collect();
        let usual = Seconds(
            slots / groups.iter().zip(&times).map(|(drawn, time)| f64::from(drawn.group.slots) / time.0).sum::<f64>(),
        );
        let mut end = drained;
        if let Some((free, together)) = release.filter(|_| slots > 0.0) {
            end = end.max(free + usual * ((together / slots).max(1.0) / self.last.max(1e-9)));
        }
        for (drawn, &time) in
            groups.iter().zip(&times).filter(|(_, time)| !self.avoids_slow_hosts || **time < usual * TOO_SLOW)
        {
            for _ in 0..drawn.group.slots {
                let size = running.draw(random);
                // Planning the last tasks with care evens out the hosts' speeds, as far as their costs are known.
                let evening_out = if self.avoids_slow_hosts {
                    (usual / time).min(1.0).powf((-spread / KNOWN_WITHIN).exp())
                } else {
                    1.0
                };
                let left = size * random.random::<f64>() * evening_out;
                let ahead = drawn.path.draw_backlog(drained, random);
                let own = drawn.path.draw_end(drained, ahead + drawn.all.computing * (left / tasks), random)
                    + drawn.all.waiting * (left / tasks);
                // A task that is lost goes on or begins again on a host that is as fast as usual.
                let lost_at = drawn.goes_off(drained);
                let loss = drawn.next_loss(drained).filter(|_| lost_at < own);
                let again = if self.saves_checkpoints && loss.is_none() { left } else { size };
                let wait = loss.zip(self.leased.as_ref()).map(|((outage, _), needs)| {
                    leases::wait(needs, drawn.task_time() * left, drawn.group.capacity.lease)
                        .min(outage.end - outage.start)
                });
                let own = if lost_at < own { lost_at + usual * (again / self.last.max(1e-9)) } else { own };
                end = end.max(match wait {
                    Some(wait) => own + wait,
                    None if self.can_escape => own.min(drained + usual * (COPY_TIME * size / self.last.max(1e-9))),
                    None => own,
                });
            }
        }
        end
    }
}

/// When the groups have done that share of the sweep, by secants on the logarithms that stay within what is known.
fn time_for(groups: &[DrawnGroup], share: f64) -> Seconds {
    let shortfall =
        |time: f64| (share / groups.iter().map(|drawn| drawn.share_by(Seconds(time.exp()))).sum::<f64>()).ln();
    let unhindered: f64 =
        groups.iter().map(|drawn| f64::from(drawn.group.slots) / (drawn.all.computing + drawn.all.waiting).0).sum();
    let mut time = (share / unhindered).max(1e-9).ln();
    let mut low = f64::NEG_INFINITY;
    let mut high = f64::INFINITY;
    let goes_off = groups.iter().any(|drawn| drawn.path.outages().is_some());
    let mut last_step = f64::INFINITY;
    let mut stride = 0.0;
    for _ in 0..40 {
        let step = shortfall(time);
        if step.abs() < 1e-4 || !step.is_finite() {
            break;
        }
        if step > 0.0 {
            low = time;
        } else {
            high = time;
        }
        // While all hosts are off, the shortfall says nothing of how far there is to go.
        stride = if goes_off && step / last_step > STALLED { 3.0 * stride } else { step };
        last_step = step;
        time = Some(time + stride.min(2.0)).filter(|next| *next > low && *next < high).unwrap_or((low + high) / 2.0);
    }
    Seconds(time.exp())
}
