//! A lower bound on the makespan at mean load: the greatest of four that hold for any plan.

mod relaxation;

use gleaner_model::{Gpus, HostId, Seconds};
use relaxation::Relaxation;

use crate::policies::placement::{Family, PlanningContext, Timeline};
use crate::policies::{RunEstimate, SearchBudget, Steps};

/// With more pairs of a family and a host, only some families count. That is still a bound, but a weak one.
const MOST_PAIRS: usize = 2_000_000;
/// Rounds of the relaxation: as many as fit in the steps, within this range.
const ROUNDS: (u64, u64) = (30, 300);
const STEPS_FOR_ROUNDS: u64 = 4_000_000;

/// A time that no plan can beat, with what solving the linear relaxation showed.
pub(super) struct Bound {
    /// The greatest of the four bounds.
    pub(super) time: Seconds,
    /// The bound if tasks could be split.
    pub(super) relaxed: Seconds,
    /// The relaxation's dual prices: what a second of one slot is worth on each host, in the order of the hosts.
    pub(super) prices: Vec<f64>,
    /// The steps that the bound takes in full. With a smaller budget it is cut short, and leaves none for a search.
    pub(super) steps: u64,
}

impl Bound {
    /// The bound for a policy that only reports it, and so gives it a quarter of the budget.
    pub(super) fn quick(context: &PlanningContext, budget: SearchBudget) -> Self {
        Self::of(context, context.suitable(), Steps(budget.steps.0 / 4))
    }

    /// The bound for plans on `hosts`.
    pub(super) fn of(context: &PlanningContext, hosts: &[HostId], budget: Steps) -> Self {
        if hosts.is_empty() {
            return Self { time: Seconds::ZERO, relaxed: Seconds::ZERO, prices: Vec::new(), steps: 0 };
        }
        let timeline = Timeline::new(context.input());
        let slots = Vec::from_iter(hosts.iter().map(|&host| timeline.slots(host).len() as f64));
        let runs = |task| Vec::from_iter(hosts.iter().map(|&host| context.input().run(task, host)));
        let mut lots = Vec::new();
        let mut time = 0.0_f64;
        let mut quickest = vec![None; context.families().len()];
        let stride = (context.families().len() * hosts.len()).div_ceil(MOST_PAIRS).max(1);
        for (family, quickest) in context.families().iter().zip(&mut quickest).step_by(stride) {
            let shortest = runs(family.shortest);
            if shortest.iter().all(Option::is_none) {
                continue;
            }
            let longest = (family.longest != family.shortest).then(|| runs(family.longest));
            // A task's least cost is concave in its work, so a blend of the family's two extremes costs no more.
            let long = relative_length(context, family, family.work.0 / family.count as f64) * family.count as f64;
            let longest = longest.as_ref().unwrap_or(&shortest);
            for (runs, count) in [(&shortest, family.count as f64 - long), (longest, long)] {
                let slot_seconds = |run: RunEstimate| run.mean.0 * f64::from(run.width) * count;
                lots.extend(runs.iter().filter(|_| count > 0.0).map(|run| run.map_or(f64::INFINITY, slot_seconds)));
            }
            let least = |runs: &[Option<RunEstimate>]| {
                runs.iter().flatten().map(|run| run.mean.0).fold(f64::INFINITY, f64::min)
            };
            *quickest = Some((least(&shortest), least(longest)));
            time = time.max(whole_task_bound(family.count, &shortest, &slots));
        }

        let free = |(column, &host)| timeline.slots(host).iter().map(move |free| (free.0, column));
        let mut taken = Vec::from_iter(hosts.iter().enumerate().flat_map(free).filter(|&(free, _)| free > 0.0));
        taken.sort_by(|one, other| one.0.total_cmp(&other.0));
        let setup = lots.len() as u64;
        let round = (lots.len() / 12 + lots.len() / hosts.len() + hosts.len()) as u64;
        let rounds = (STEPS_FOR_ROUNDS / round).clamp(ROUNDS.0, ROUNDS.1);
        let (relaxed, prices) = Relaxation { slots, lots, taken }.solve(rounds.min(budget.0 / round).max(1));
        let opening = hosts.iter().map(|&host| timeline.free(host)).min().unwrap_or_default();
        let time = time
            .max(relaxed)
            .max(critical_path(context, &quickest, opening.0))
            .max(resource_bound(context, hosts, &quickest));
        Self { time: Seconds(time), relaxed: Seconds(relaxed), prices, steps: setup + rounds * round }
    }
}

/// Where `work` lies between the family's shortest task, at 0, and its longest, at 1.
fn relative_length(context: &PlanningContext, family: &Family, work: f64) -> f64 {
    let shortest = context.work(family.shortest).0;
    let longest = context.work(family.longest).0;
    if longest > shortest { ((work - shortest) / (longest - shortest)).clamp(0.0, 1.0) } else { 0.0 }
}

/// The time that hosts need to finish `count` such tasks, none of them split.
fn whole_task_bound(count: usize, runs: &[Option<RunEstimate>], slots: &[f64]) -> f64 {
    let per_host = runs
        .iter()
        .zip(slots)
        .filter_map(|(run, slots)| run.map(|run| ((slots / f64::from(run.width)).floor(), run.mean.0)));
    let quickest = per_host.clone().map(|(_, time)| time).fold(f64::INFINITY, f64::min);
    let mut short = quickest;
    let mut enough = quickest * count as f64;
    while enough - short > 1e-12 * enough && short.is_normal() {
        let middle = short.midpoint(enough);
        let done: f64 = per_host.clone().map(|(at_once, time)| at_once * (middle / time).floor()).sum();
        if done < count as f64 {
            short = middle;
        } else {
            enough = middle;
        }
    }
    short
}

/// The time that the GPUs, or the scarcest resource, need if they are never idle and each task is on its quickest host.
fn resource_bound(context: &PlanningContext, hosts: &[HostId], quickest: &[Option<(f64, f64)>]) -> f64 {
    let workload = context.input().workload;
    let matches = &workload.matches;
    let gpus =
        hosts.iter().filter_map(|host| matches.hosts.get(host.index())).map(|offer| offer.gpus.count()).sum::<u32>();
    let mut for_gpus = 0.0;
    let mut for_resources = vec![0.0; matches.resources.len()];
    for (family, quickest) in context.families().iter().zip(quickest) {
        let Some((requirements, (shortest, longest))) = workload.requirements(family.shortest).zip(*quickest) else {
            continue;
        };
        let length = relative_length(context, family, family.work.0 / family.count as f64);
        let time = (shortest + (longest - shortest) * length) * family.count as f64;
        for_gpus += time * f64::from(requirements.gpus.0) / f64::from(gpus.max(1) * Gpus::ONE.0);
        for &(resource, count) in &requirements.uses {
            for_resources[resource] += time * f64::from(count) / f64::from(matches.resources[resource].count);
        }
    }
    for_resources.into_iter().fold(for_gpus, f64::max)
}

/// The longest chain, with each task on its quickest host. `quickest` holds that time for each family's extremes.
fn critical_path(context: &PlanningContext, quickest: &[Option<(f64, f64)>], opening: f64) -> f64 {
    let workload = context.input().workload;
    let ends = workload.forwards(|task, earlier: Option<Seconds>| {
        let Some((shortest, longest)) = quickest[context.family(task)] else { return Seconds::ZERO };
        let length = relative_length(context, &context.families()[context.family(task)], context.work(task).0);
        let ready =
            earlier.max(workload.releases.get(task.index()).copied()).map_or(opening, |ready| ready.0.max(opening));
        Seconds(ready + shortest + (longest - shortest) * length)
    });
    ends.into_iter().map(|end| end.0).fold(0.0, f64::max)
}
