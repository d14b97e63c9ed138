//! The search over sets of hosts (Sun and Wu): partition, predict, and keep the set with the shortest mean makespan.
//!
//! A host with unpredictable owners can lengthen a plan, so the best set is often not all of them.
//!
//! `partition` makes a set's plan, `exposure` says what that leaves to chance, and `choice` is the outcome.

mod choice;
mod exposure;
mod partition;
mod refine;

use std::collections::BTreeMap;

pub(crate) use choice::HostChoice;
use choice::{HostSet, toggled};
pub(crate) use exposure::Exposure;
use exposure::{exposed_work, exposed_work_if_divisible};
use gleaner_model::{HostId, Seconds, TaskId, Work};
use gleaner_predict::WorkShare;
use partition::Partition;
pub(crate) use partition::partition;

use crate::policies::placement::{PlanningContext, placing_order};
use crate::policies::{PlanningInput, Steps};

/// With this many plain tasks to a slot, sets are compared as if work were divisible.
const DIVISIBLE_FROM: usize = 50;
/// Fewer tasks to a slot are enough where waiting tasks move, and so even out what a partition leaves.
const DIVISIBLE_IF_MOVED_FROM: usize = 15;
/// For a fixed plan on a small pool, the best few sets by the quick estimate are compared by the exact distribution.
const FINALISTS: usize = 4;
const MOST_SHARES_COMPARED_EXACTLY: usize = 16;
/// After this many steps, only sizes near the best are tried. It is not a share of the budget, so that a longer search
/// only continues a shorter one.
const STEPS_ON_EVERY_SIZE: u64 = 3_000_000;

pub(crate) struct HostSetSearch<'a> {
    input: &'a PlanningInput<'a>,
    exposure: Exposure,
    order: Vec<TaskId>,
    suitable: &'a [HostId],
    /// How many tasks have a host.
    placeable: usize,
    /// All the work, if there are enough small tasks to treat it as divisible.
    divisible: Option<Work>,
    /// The mean makespan of each set tried, or `None` for a set that leaves some task without a host.
    scores: BTreeMap<HostSet, Option<Seconds>>,
    steps: u64,
}

impl<'a> HostSetSearch<'a> {
    pub(crate) fn new(context: &'a PlanningContext<'a>, exposure: Exposure) -> Self {
        let input = context.input();
        let PlanningInput { workload, pool, running, .. } = *input;
        let many = if exposure == Exposure::WholeQueue { DIVISIBLE_FROM } else { DIVISIBLE_IF_MOVED_FROM };
        // A plan for whole queues is made only at a start or a revision, when what is running is a small share of the work.
        let is_divisible = workload.len() >= many * pool.slots()
            && (running.is_empty() || exposure == Exposure::WholeQueue)
            && !workload.has_waits()
            && workload.demands().iter().all(|demand| demand.needs.is_plain());
        let work: Work = context.families().iter().map(|family| family.work).sum();
        let longest = context.families().iter().map(|family| context.work(family.longest)).max().unwrap_or_default();
        Self {
            input,
            exposure,
            order: placing_order(input),
            suitable: context.suitable(),
            placeable: workload.tasks().filter(|&task| context.has_host_for(task)).count(),
            divisible: (is_divisible && longest * ((10 * pool.slots()) as f64) < work).then_some(work),
            scores: BTreeMap::new(),
            steps: 0,
        }
    }

    /// The set's mean makespan, by the quick estimate.
    pub(crate) fn score(&mut self, set: &[HostId]) -> Option<Seconds> {
        if let Some(&known) = self.scores.get(set) {
            return known;
        }
        let shares = self.shares(set);
        self.steps += set.len() as u64 + WorkShare::QUICK_STEPS * shares.as_ref().map_or(0, Vec::len) as u64;
        let score = shares.map(|shares| WorkShare::quick_mean_makespan(&shares));
        self.scores.insert(set.to_vec(), score);
        score
    }

    fn shares(&mut self, set: &[HostId]) -> Option<Vec<WorkShare>> {
        if let Some(work) = self.divisible {
            return (!set.is_empty()).then(|| exposed_work_if_divisible(self.input, set, work, self.exposure));
        }
        let partition = partition(self.input, &self.order, set);
        self.steps += partition.steps;
        (partition.bars.len() == self.placeable).then(|| exposed_work(self.input, &partition.bars, self.exposure))
    }

    /// Tries the best `k` hosts for a range of `k`, then adds or drops one host at a time.
    pub(crate) fn climb(&mut self, budget: Steps) {
        let Some(horizon) = self.score(self.suitable) else { return };
        let ranked = self.by_merit(horizon);
        let mut stride = ranked.len().next_power_of_two();
        let mut leader = (horizon, ranked.len());
        while stride >= 1 {
            let centre = leader.1;
            for size in (stride..ranked.len()).step_by(stride) {
                if self.steps < budget.0 && (self.steps < STEPS_ON_EVERY_SIZE || size.abs_diff(centre) <= stride) {
                    let mut set = ranked[..size].to_vec();
                    set.sort();
                    leader = self.score(&set).map_or(leader, |score| leader.min((score, size)));
                }
            }
            stride /= 2;
        }
        let (mut best, mut shortest) = self.ranking().swap_remove(0);
        let mut unchanged = 0;
        for &host in ranked.iter().rev().cycle() {
            if unchanged == ranked.len() || self.steps >= budget.0 {
                break;
            }
            let other = toggled(&best, host);
            unchanged += 1;
            if let Some(score) = self.score(&other).filter(|&score| score < shortest) {
                best = other;
                shortest = score;
                unchanged = 0;
            }
        }
    }

    /// The suitable hosts, with those that do most work for the least uncertainty first.
    fn by_merit(&self, horizon: Seconds) -> Vec<HostId> {
        let risk_for_work = |host: &HostId| {
            self.input.pool.get(*host).map(|capacity| {
                let share = capacity.work_share(Seconds::ZERO, horizon * (1.0 - capacity.queue.utilization()));
                (share.deviation() + horizon * 0.01) * (1.0 / capacity.rate().0 / f64::from(capacity.slots))
            })
        };
        let mut ranked = self.suitable.to_vec();
        ranked.sort_by_cached_key(risk_for_work);
        ranked
    }

    /// The sets tried: shortest makespan first, and among equals the smaller set.
    fn ranking(&self) -> Vec<(HostSet, Seconds)> {
        let mut scored: Vec<_> = self.scores.iter().filter_map(|(set, score)| Some((set.clone(), (*score)?))).collect();
        scored.sort_by_key(|(set, score)| (*score, set.len()));
        scored
    }

    /// The best set tried, or every host if none was.
    pub(crate) fn finish(mut self) -> HostChoice {
        let hosts = self.winner().unwrap_or_else(|| self.suitable.to_vec());
        let Partition { bars, steps } = partition(self.input, &self.order, &hosts);
        HostChoice { hosts, bars, steps: self.steps + steps, scores: self.scores }
    }

    fn winner(&mut self) -> Option<HostSet> {
        let mut finalists = self.ranking();
        // Sets that differ only in hosts which get no task are one plan.
        finalists.dedup_by_key(|(_, score)| *score);
        let cutoff = finalists.first()?.1 * 1.1;
        finalists.retain(|&(_, score)| score <= cutoff);
        finalists.truncate(FINALISTS);
        let is_fixed_plan = self.exposure == Exposure::WholeQueue;
        let mut exact_mean = |set: &HostSet| {
            let is_exact = |shares: &Vec<WorkShare>| {
                shares.len() <= MOST_SHARES_COMPARED_EXACTLY && shares.iter().all(|share| share.doubt == 0.0)
            };
            self.shares(set).filter(is_exact).map(|shares| WorkShare::makespan(&shares).mean())
        };
        if finalists.len() > 1
            && is_fixed_plan
            && let Some(means) = finalists.iter().map(|(set, _)| exact_mean(set)).collect::<Option<Vec<_>>>()
        {
            for ((_, score), mean) in finalists.iter_mut().zip(means) {
                *score = mean;
            }
            self.scores.extend(finalists.iter().map(|(set, score)| (set.clone(), Some(*score))));
        }
        finalists.into_iter().min_by_key(|(_, score)| *score).map(|(set, _)| set)
    }
}
