//! The search over sets of hosts: partition, predict, and keep the set with the shortest mean makespan.
//!
//! A host with unpredictable owners can lengthen a plan, so the best set is often not all of them.

use std::collections::BTreeMap;

use gleaner_model::{HostId, Seconds, TaskId, Work};
use gleaner_predict::WorkShare;

use super::choice::{Choice, Set, toggled};
use super::order::placing_order;
use super::partition::{Partition, partition};
use super::score::{Exposure, stints_if_divisible, stints_of};
use super::survey::Survey;
use super::{PlanningInput, Steps};

/// With this many plain tasks to a slot, sets are compared as if work were divisible.
const DIVISIBLE_FROM: usize = 50;
/// The same where waiting tasks move, and so even out what a partition leaves.
const DIVISIBLE_IF_MOVED_FROM: usize = 15;
/// For a fixed plan on a small pool, the best few sets by the quick estimate are compared by the exact law.
const FINALISTS: usize = 4;
const MOST_STINTS_COMPARED_EXACTLY: usize = 16;
/// After these, only sizes near the best are tried. It is not a share of the budget, so that a longer search
/// only continues a shorter one.
const STEPS_ON_EVERY_SIZE: u64 = 3_000_000;

pub(super) struct Search<'a> {
    situation: &'a PlanningInput<'a>,
    exposure: Exposure,
    order: Vec<TaskId>,
    suitable: &'a [HostId],
    placeable: usize,
    divisible: Option<Work>,
    /// `None` for a set that leaves some task without a host.
    scores: BTreeMap<Set, Option<Seconds>>,
    steps: u64,
}

impl<'a> Search<'a> {
    pub(super) fn new(survey: &'a Survey<'a>, exposure: Exposure) -> Self {
        let situation = &survey.situation;
        let PlanningInput { workload, pool, running, .. } = *situation;
        let many = if exposure == Exposure::WholeQueue { DIVISIBLE_FROM } else { DIVISIBLE_IF_MOVED_FROM };
        let is_divisible = workload.len() >= many * pool.slots()
            && running.is_empty()
            && !workload.has_waits()
            && workload.demands().iter().all(|demand| demand.needs.is_plain());
        let work: Work = survey.families.iter().map(|family| family.work).sum();
        let longest = survey.families.iter().map(|family| survey.work(family.longest)).max().unwrap_or_default();
        Self {
            situation,
            exposure,
            order: placing_order(situation),
            suitable: &survey.suitable,
            placeable: workload.tasks().filter(|&task| survey.has_host_for(task)).count(),
            divisible: (is_divisible && longest * ((10 * pool.slots()) as f64) < work).then_some(work),
            scores: BTreeMap::new(),
            steps: 0,
        }
    }

    /// The set's mean makespan, by the quick estimate.
    pub(super) fn score(&mut self, set: &[HostId]) -> Option<Seconds> {
        if let Some(&known) = self.scores.get(set) {
            return known;
        }
        let stints = self.stints(set);
        self.steps += set.len() as u64 + WorkShare::QUICK_STEPS * stints.as_ref().map_or(0, Vec::len) as u64;
        let score = stints.map(|stints| WorkShare::quick_mean_makespan(&stints));
        self.scores.insert(set.to_vec(), score);
        score
    }

    fn stints(&mut self, set: &[HostId]) -> Option<Vec<WorkShare>> {
        if let Some(work) = self.divisible {
            return (!set.is_empty()).then(|| stints_if_divisible(self.situation, set, work, self.exposure));
        }
        let partition = partition(self.situation, &self.order, set);
        self.steps += partition.steps;
        (partition.bars.len() == self.placeable).then(|| stints_of(self.situation, &partition.bars, self.exposure))
    }

    /// Tries the best `k` hosts for a range of `k`, then adds or drops one host at a time.
    pub(super) fn climb(&mut self, budget: Steps) {
        let Some(horizon) = self.score(self.suitable) else { return };
        let ranked = self.by_merit(horizon);
        let (mut stride, mut leader) = (ranked.len().next_power_of_two(), (horizon, ranked.len()));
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
                (best, shortest, unchanged) = (other, score, 0);
            }
        }
    }

    /// Most work for the least uncertainty first.
    fn by_merit(&self, horizon: Seconds) -> Vec<HostId> {
        let risk_for_work = |host: &HostId| {
            self.situation.pool.get(*host).map(|capacity| {
                let stint = capacity.stint(Seconds::ZERO, horizon * (1.0 - capacity.queue.utilization()));
                (stint.deviation() + horizon * 0.01) * (1.0 / capacity.rate().0 / f64::from(capacity.slots))
            })
        };
        let mut ranked = self.suitable.to_vec();
        ranked.sort_by_cached_key(risk_for_work);
        ranked
    }

    /// Shortest first, and among equals the smaller set.
    fn ranking(&self) -> Vec<(Set, Seconds)> {
        let mut scored: Vec<_> = self.scores.iter().filter_map(|(set, score)| Some((set.clone(), (*score)?))).collect();
        scored.sort_by_key(|(set, score)| (*score, set.len()));
        scored
    }

    /// The best set tried, or every host if none was.
    pub(super) fn finish(mut self) -> Choice {
        let hosts = self.winner().unwrap_or_else(|| self.suitable.to_vec());
        let Partition { bars, steps } = partition(self.situation, &self.order, &hosts);
        Choice { hosts, bars, steps: self.steps + steps, scores: self.scores }
    }

    fn winner(&mut self) -> Option<Set> {
        let mut finalists = self.ranking();
        // Sets that differ only in hosts which get no task are one plan.
        finalists.dedup_by_key(|(_, score)| *score);
        let cutoff = finalists.first()?.1 * 1.1;
        finalists.retain(|&(_, score)| score <= cutoff);
        finalists.truncate(FINALISTS);
        let is_fixed_plan = self.exposure == Exposure::WholeQueue;
        let mut exact_mean = |set: &Set| {
            let is_exact = |stints: &Vec<WorkShare>| {
                stints.len() <= MOST_STINTS_COMPARED_EXACTLY && stints.iter().all(|stint| stint.doubt == 0.0)
            };
            self.stints(set).filter(is_exact).map(|stints| WorkShare::makespan(&stints).mean())
        };
        if finalists.len() > 1
            && is_fixed_plan
            && let Some(means) = finalists.iter().map(|(set, _)| exact_mean(set)).collect::<Option<Vec<_>>>()
        {
            finalists.iter_mut().zip(means).for_each(|((_, score), mean)| *score = mean);
            self.scores.extend(finalists.iter().map(|(set, score)| (set.clone(), Some(*score))));
        }
        finalists.into_iter().min_by_key(|(_, score)| *score).map(|(set, _)| set)
    }
}
