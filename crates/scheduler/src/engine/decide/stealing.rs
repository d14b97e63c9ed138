//! Work stealing: when an idle slot takes a task that waits for another.

use gleaner_model::{HostId, Seconds, TaskId};

use crate::engine::schedule::{Schedule, Slot};

/// A host that the plan left out as unreliable must win by this many deviations.
const UNRELIABLE_MARGIN: f64 = 2.0;
/// A host that cannot help the few slots that are furthest behind is too slow to help others.
const SLOTS_CONSIDERED: usize = 6;
/// The order of long queues hardly changes in this share of the longest.
const RANKING_LASTS: f64 = 0.01;

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct WorkStealing {
    /// The ranking is kept for a while, because near the end of a sweep every slot asks for it.
    ranking: Option<Ranking>,
}

#[derive(Clone, Debug)]
struct Ranking {
    /// When each slot with waiting tasks should be through, soonest first.
    ends: Vec<(Seconds, Slot)>,
    expires: Seconds,
}

struct Theft {
    task: TaskId,
    /// The position in the ranking of the slot that the task is taken from.
    position: usize,
    /// When that slot would be through if it kept the task.
    end: Seconds,
}

impl WorkStealing {
    /// Has the ranking worked out again, as queues or hosts have changed.
    pub(crate) fn forget_ranking(&mut self) {
        self.ranking = None;
    }

    /// A task that `host` would finish before the slot that the task waits for is through. It is taken from the slot
    /// that is furthest behind.
    pub(crate) fn task_to_take(&mut self, schedule: &Schedule, host: HostId, now: Seconds) -> Option<TaskId> {
        self.ranking.take_if(|ranking| ranking.expires <= now);
        let ranking = self.ranking.get_or_insert_with(|| Ranking::new(schedule, now));
        let Theft { task, position, end } = ranking.first_worth_taking(schedule, host, now)?;
        let (_, slot) = ranking.ends.remove(position);
        if schedule.queues.of(slot).len() > 1 {
            let end = end - schedule.mean_time(task, slot.host).unwrap_or_default();
            let position = ranking.ends.partition_point(|&(other, _)| other < end);
            ranking.ends.insert(position, (end, slot));
        }
        Some(task)
    }

    /// The time until the last slot with waiting tasks is through. Far from the end, a recent ranking will do.
    pub(crate) fn longest_backlog(&self, schedule: &Schedule, now: Seconds) -> Option<Seconds> {
        match &self.ranking {
            Some(ranking) if now < ranking.expires && !schedule.has_few_left() => ranking.longest(now),
            _ => Ranking::new(schedule, now).longest(now),
        }
    }
}

impl Ranking {
    fn new(schedule: &Schedule, now: Seconds) -> Self {
        let waited_for = schedule.slots.all().filter(|&(slot, _)| !schedule.queues.of(slot).is_empty());
        let mut ends = Vec::from_iter(waited_for.map(|(slot, _)| (now + schedule.backlog(slot, now), slot)));
        ends.sort();
        let longest = ends.last().map_or(Seconds::ZERO, |&(end, _)| end - now);
        Self { ends, expires: now + schedule.review_interval(now).max(longest * RANKING_LASTS) }
    }

    fn longest(&self, now: Seconds) -> Option<Seconds> {
        self.ends.last().map(|&(end, _)| end - now)
    }

    fn first_worth_taking(&self, schedule: &Schedule, host: HostId, now: Seconds) -> Option<Theft> {
        let margin = if schedule.hosts.is_unreliable(host) { UNRELIABLE_MARGIN } else { 0.0 };
        let wait = schedule.soonest_free(host, now)?;
        let time_here = |task: TaskId| {
            let time = schedule.time_if_started(task, host, 1.0)?;
            // With no scale to its cost, there is no telling how long anything takes.
            Some(if schedule.knows_cost(task) { wait + time.mean + time.deviation * margin } else { Seconds::ZERO })
        };
        let latest_first = self.ends.iter().enumerate().rev().map(|(position, &(_, slot))| (position, slot));
        let within_reach =
            latest_first.filter(|&(_, slot)| schedule.queues.of(slot).sample().any(|task| time_here(task).is_some()));
        within_reach.take(SLOTS_CONSIDERED).find_map(|(position, slot)| {
            let backlog = schedule.backlog(slot, now);
            // There is no telling when an owner or another sweep will give up a GPU.
            let is_stuck = |task| {
                schedule.slots.get(slot).attempt.is_none() && !schedule.has_resources(task, slot.host)
                    || schedule.is_stranded(task, slot.host)
            };
            let is_worth_taking =
                |&task: &TaskId| time_here(task).is_some_and(|time| time <= backlog || is_stuck(task));
            let task = schedule.queues.of(slot).sample().find(is_worth_taking)?;
            Some(Theft { task, position, end: now + backlog })
        })
    }
}
