//! When an idle slot takes a task that waits for another.

use gleaner_model::{HostId, Seconds, TaskId};

use super::Engine;
use super::lane::Slot;

/// A host that the plan left out must win by this many deviations.
const RESERVE_MARGIN: f64 = 2.0;
/// A host that cannot help the few slots that are furthest behind is too slow to help others.
const LANES_CONSIDERED: usize = 6;
/// The order of long queues hardly changes in this share of the longest.
const RANKING_LASTS: f64 = 0.01;

/// When each lane with waiting tasks should be through, soonest first. It is kept for a while, because
/// near the end of a sweep every slot asks.
#[derive(Clone, Debug)]
pub(super) struct Ranking {
    ends: Vec<(Seconds, Slot)>,
    expires: Seconds,
}

impl Engine {
    /// A task that `host` would finish before the slot that it waits for is through, taken from the
    /// slot that is furthest behind.
    pub(super) fn work_to_take(&mut self, host: HostId, now: Seconds) -> Option<TaskId> {
        let mut ranking =
            self.ranking.take().filter(|ranking| now < ranking.expires).unwrap_or_else(|| self.rank_lanes(now));
        let found = self.first_worth_taking(&ranking, host, now);
        if let Some((position, task, end)) = found {
            let (_, seat) = ranking.ends.remove(position);
            let relief = self.run(task, seat.host).map_or(Seconds::ZERO, |run| run.mean);
            if self.lane(seat).queue.len() > 1 {
                let position = ranking.ends.partition_point(|&(other, _)| other < end - relief);
                ranking.ends.insert(position, (end - relief, seat));
            }
        }
        self.ranking = Some(ranking);
        found.map(|(_, task, _)| task)
    }

    fn rank_lanes(&self, now: Seconds) -> Ranking {
        let waited_for = self.seats().filter(|(_, lane)| !lane.queue.is_empty());
        let mut ends: Vec<_> =
            waited_for.map(|(seat, lane)| (now + self.backlog(seat.host, lane, now), seat)).collect();
        ends.sort();
        let longest = ends.last().map_or(Seconds::ZERO, |&(end, _)| end - now);
        Ranking { ends, expires: now + self.review_interval(now).max(longest * RANKING_LASTS) }
    }

    /// The time until the last lane with waiting tasks is through. Far from the end, a recent ranking will do.
    pub(super) fn longest_backlog(&self, now: Seconds) -> Option<Seconds> {
        let longest = |ranking: &Ranking| ranking.ends.last().map(|&(end, _)| end - now);
        let recent = self.ranking.as_ref().filter(|ranking| now < ranking.expires && !self.has_few_left());
        recent.map_or_else(|| longest(&self.rank_lanes(now)), longest)
    }

    /// The lane's position in the ranking, the task, and when the lane would now be through.
    fn first_worth_taking(&self, ranking: &Ranking, host: HostId, now: Seconds) -> Option<(usize, TaskId, Seconds)> {
        let margin = if self.reserves.contains(&host) { RESERVE_MARGIN } else { 0.0 };
        let held = self.soonest_free(host, now)?;
        let time_here = |task: TaskId| {
            let time = self.estimate(task, host, 1.0)?;
            // With no scale to its cost, there is no telling how long anything takes.
            let is_known = self.costs.source(&self.workload.demand(task).needs).is_some();
            Some((task, if is_known { held + time.mean + time.deviation * margin } else { Seconds::ZERO }))
        };
        let lanes =
            ranking.ends.iter().enumerate().rev().map(|(position, &(_, seat))| (position, seat, self.lane(seat)));
        let within_reach = lanes.filter(|(.., lane)| lane.glance().any(|task| time_here(task).is_some()));
        within_reach.take(LANES_CONSIDERED).find_map(|(position, seat, lane)| {
            let backlog = self.backlog(seat.host, lane, now);
            // There is no telling when an owner or another sweep will give up a GPU.
            let is_stuck = |task| lane.running.is_none() && !self.is_supplied(task, seat.host);
            let (task, _) =
                lane.glance().filter_map(time_here).find(|&(task, time)| time <= backlog || is_stuck(task))?;
            Some((position, task, now + backlog))
        })
    }
}
