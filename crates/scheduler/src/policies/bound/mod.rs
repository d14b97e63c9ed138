//! A lower bound on the makespan at mean load: the greatest of four that hold for any plan.

mod relaxation;

use gleaner_model::{Gpus, HostId, Seconds};
use relaxation::Relaxation;

use super::survey::{Family, Survey};
use super::timeline::Timeline;
use super::{RunEstimate, SearchBudget, Steps};

/// With more pairs of a family and a host, only some families count. That is still a bound, but a weak one.
const MOST_PAIRS: usize = 2_000_000;
/// Rounds of the relaxation: as many as fit in the steps, within this range.
const ROUNDS: (u64, u64) = (30, 300);
const STEPS_FOR_ROUNDS: u64 = 4_000_000;

pub(super) struct Bound {
    pub(super) time: Seconds,
    /// The bound if tasks could be split.
    pub(super) relaxed: Seconds,
    /// What a second of one slot is worth on each of the hosts, in their order.
    pub(super) prices: Vec<f64>,
    /// What it takes in full. With a smaller budget it is cut short, and leaves no steps for a search.
    pub(super) steps: u64,
}

impl Bound {
    /// For a plan that does not need it, and should not wait long for it.
    pub(super) fn beside(survey: &Survey, effort: SearchBudget) -> Self {
        Self::of(survey, &survey.suitable, Steps(effort.steps.0 / 4))
    }

    /// For plans on `hosts`.
    pub(super) fn of(survey: &Survey, hosts: &[HostId], budget: Steps) -> Self {
        if hosts.is_empty() {
            return Self { time: Seconds::ZERO, relaxed: Seconds::ZERO, prices: Vec::new(), steps: 0 };
        }
        let timeline = Timeline::new(&survey.situation);
        let slots = Vec::from_iter(hosts.iter().map(|&host| timeline.slots(host).len() as f64));
        let runs = |task| Vec::from_iter(hosts.iter().map(|&host| survey.situation.run(task, host)));
        let (mut lots, mut time) = (Vec::new(), 0.0_f64);
        let mut quickest = vec![None; survey.families.len()];
        let stride = (survey.families.len() * hosts.len()).div_ceil(MOST_PAIRS).max(1);
        for (family, quickest) in survey.families.iter().zip(&mut quickest).step_by(stride) {
            let shortest = runs(family.shortest);
            if shortest.iter().all(Option::is_none) {
                continue;
            }
            let longest = (family.longest != family.shortest).then(|| runs(family.longest));
            // A task's cheapest offer is concave in its work, so a blend of the two extremes costs no more.
            let long = length(survey, family, family.work.0 / family.count as f64) * family.count as f64;
            let longest = longest.as_ref().unwrap_or(&shortest);
            for (runs, count) in [(&shortest, family.count as f64 - long), (longest, long)] {
                let slot_seconds = |run: RunEstimate| run.mean.0 * f64::from(run.width) * count;
                lots.extend(runs.iter().filter(|_| count > 0.0).map(|run| run.map_or(f64::INFINITY, slot_seconds)));
            }
            let least = |runs: &[Option<RunEstimate>]| {
                runs.iter().flatten().map(|run| run.mean.0).fold(f64::INFINITY, f64::min)
            };
            *quickest = Some((least(&shortest), least(longest)));
            time = time.max(in_whole_tasks(family.count, &shortest, &slots));
        }

        let free = |(column, &host)| timeline.slots(host).iter().map(move |free| (free.0, column));
        let mut taken = Vec::from_iter(hosts.iter().enumerate().flat_map(free).filter(|&(free, _)| free > 0.0));
        taken.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (setup, round) = (lots.len() as u64, (lots.len() / 12 + lots.len() / hosts.len() + hosts.len()) as u64);
        let rounds = (STEPS_FOR_ROUNDS / round).clamp(ROUNDS.0, ROUNDS.1);
        let (relaxed, prices) = Relaxation { slots, lots, taken }.solve(rounds.min(budget.0 / round).max(1));
        let opening = hosts.iter().map(|&host| timeline.free(host)).min().unwrap_or_default();
        let time = time
            .max(relaxed)
            .max(critical_path(survey, &quickest, opening.0))
            .max(in_rations(survey, hosts, &quickest));
        Self { time: Seconds(time), relaxed: Seconds(relaxed), prices, steps: setup + rounds * round }
    }
}

/// Where `work` lies between the family's shortest task, at 0, and its longest, at 1.
fn length(survey: &Survey, family: &Family, work: f64) -> f64 {
    let (shortest, longest) = (survey.work(family.shortest).0, survey.work(family.longest).0);
    if longest > shortest { ((work - shortest) / (longest - shortest)).clamp(0.0, 1.0) } else { 0.0 }
}

/// The time that hosts need to finish `count` such tasks, none of them split.
fn in_whole_tasks(count: usize, runs: &[Option<RunEstimate>], slots: &[f64]) -> f64 {
    let lanes = runs
        .iter()
        .zip(slots)
        .filter_map(|(run, slots)| run.map(|run| ((slots / f64::from(run.width)).floor(), run.mean.0)));
    let quickest = lanes.clone().map(|(_, time)| time).fold(f64::INFINITY, f64::min);
    let (mut short, mut enough) = (quickest, quickest * count as f64);
    while enough - short > 1e-12 * enough && short.is_normal() {
        let middle = short.midpoint(enough);
        let done: f64 = lanes.clone().map(|(lanes, time)| lanes * (middle / time).floor()).sum();
        *if done < count as f64 { &mut short } else { &mut enough } = middle;
    }
    short
}

/// The time that the GPUs, or the scarcest resource, need if they are never idle and each task is on its quickest host.
fn in_rations(survey: &Survey, hosts: &[HostId], quickest: &[Option<(f64, f64)>]) -> f64 {
    let (workload, market) = (survey.situation.workload, &survey.situation.workload.matches);
    let gpus =
        hosts.iter().filter_map(|host| market.offers.get(host.index())).map(|offer| offer.gpus.count()).sum::<u32>();
    let (mut for_gpus, mut for_resources) = (0.0, vec![0.0; market.resources.len()]);
    for (family, quickest) in survey.families.iter().zip(quickest) {
        let Some((wish, (shortest, longest))) = workload.wish(family.shortest).zip(*quickest) else { continue };
        let length = length(survey, family, family.work.0 / family.count as f64);
        let time = (shortest + (longest - shortest) * length) * family.count as f64;
        for_gpus += time * f64::from(wish.gpus.0) / f64::from(gpus.max(1) * Gpus::ONE.0);
        for &(resource, count) in &wish.uses {
            for_resources[resource] += time * f64::from(count) / f64::from(market.resources[resource].count);
        }
    }
    for_resources.into_iter().fold(for_gpus, f64::max)
}

/// The longest chain, with each task on its quickest host. `quickest` holds that time for each family's extremes.
fn critical_path(survey: &Survey, quickest: &[Option<(f64, f64)>], opening: f64) -> f64 {
    let workload = survey.situation.workload;
    let ends = workload.forwards(|task, earlier: Option<Seconds>| {
        let Some((shortest, longest)) = quickest[survey.family(task)] else { return Seconds::ZERO };
        let length = length(survey, &survey.families[survey.family(task)], survey.work(task).0);
        let ready =
            earlier.max(workload.releases.get(task.index()).copied()).map_or(opening, |ready| ready.0.max(opening));
        Seconds(ready + shortest + (longest - shortest) * length)
    });
    ends.into_iter().map(|end| end.0).fold(0.0, f64::max)
}
