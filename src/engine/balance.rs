//! Where ready tasks wait, and when an idle slot takes one from another.

use super::lane::{Lane, Seat};
use super::{Engine, State};
use crate::domain::{HostId, Seconds, TaskId};
use crate::schedule::Run;

/// A task near or past its expected end is taken to need this share of its overrun again.
const OVERDUE_SHARE: f64 = 0.5;
/// A host that the plan left out must win by this many deviations.
const RESERVE_MARGIN: f64 = 2.0;
/// A host that cannot help the few slots that are furthest behind is too slow to help others.
const LANES_CONSIDERED: usize = 6;

/// When each lane with waiting tasks should be through, soonest first. It is kept for a while, because
/// near the end of a sweep every slot asks.
#[derive(Clone, Debug)]
pub(super) struct Ranking {
    ends: Vec<(Seconds, Seat)>,
    expires: Seconds,
}

impl Engine {
    /// How a task would run on a host under its present load, unless it cannot or was refused there.
    pub(super) fn run(&self, task: TaskId, host: HostId) -> Option<Run> {
        if self.refusals.get(&task).is_some_and(|hosts| hosts.contains(&host)) {
            return None;
        }
        let (run, capacity) = (self.situation().run(task, host)?, self.pool.get(host)?);
        // The present load may pass, so the usual one keeps a say.
        let spare = (3.0 * capacity.spare_now() + 1.0 - capacity.queue.utilization()) / 4.0;
        Some(Run { mean: capacity.launch + run.idle * (1.0 / spare), ..run })
    }

    fn lacks_program(&self, host: HostId, task: TaskId) -> bool {
        self.lacking.contains(&(host, self.workload.demand(task).needs.program))
    }

    /// Queues tasks at their planned seats, or elsewhere if those are gone.
    pub(super) fn make_ready(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        let mut unseated = Vec::new();
        for task in tasks {
            let exists = |seat: &Seat| {
                (seat.slot as usize) < self.lanes[seat.host.index()].len() && self.run(task, seat.host).is_some()
            };
            match self.tasks[task.index()].seat.filter(exists) {
                Some(seat) => self.enqueue(task, seat, now),
                None => unseated.push(task),
            }
        }
        self.seat_anew(unseated, None, now);
    }

    /// Queues each task where it should end first, and on the host to `avoid` only if it must.
    pub(super) fn seat_anew(&mut self, mut tasks: Vec<TaskId>, avoid: Option<HostId>, now: Seconds) {
        if tasks.is_empty() {
            return;
        }
        tasks.sort_by_key(|task| self.tasks[task.index()].rank);
        let mut backlogs: Vec<(Seat, Seconds)> =
            self.seats().map(|(seat, lane)| (seat, self.backlog(seat.host, lane, now))).collect();
        for task in tasks {
            let offers = backlogs.iter_mut().filter_map(|(seat, backlog)| {
                let end = *backlog + self.run(task, seat.host)?.mean;
                Some(((self.lacks_program(seat.host, task), avoid == Some(seat.host), end), *seat, backlog))
            });
            if let Some(((.., end), seat, backlog)) = offers.min_by_key(|(merit, ..)| *merit) {
                *backlog = end;
                self.enqueue(task, seat, now);
            } else {
                let progress = &mut self.tasks[task.index()];
                (progress.state, progress.seat) = (State::Ready, None);
                self.homeless.insert(task);
            }
        }
    }

    fn enqueue(&mut self, task: TaskId, seat: Seat, now: Seconds) {
        let progress = &mut self.tasks[task.index()];
        (progress.state, progress.seat) = (State::Ready, Some(seat));
        let lane = &mut self.lanes[seat.host.index()][seat.slot as usize];
        lane.queue.insert((progress.rank, task));
        let must_wait = lane.running.is_some() || lane.queue.len() > 1;
        self.stirred.insert(seat.host);
        self.ranking = None;
        if self.rebalances && must_wait {
            self.review_soon(now);
        }
    }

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
        Ranking { ends, expires: now + self.review_interval(now) }
    }

    /// The lane's position in the ranking, the task, and when the lane would now be through.
    fn first_worth_taking(&self, ranking: &Ranking, host: HostId, now: Seconds) -> Option<(usize, TaskId, Seconds)> {
        let (capacity, free) = (self.pool.get(host)?, self.free_slots(host));
        let margin = if self.reserves.contains(&host) { RESERVE_MARGIN } else { 0.0 };
        let time_here = |task: TaskId| {
            let run = self.run(task, host).filter(|run| run.width <= free && !self.lacks_program(host, task))?;
            Some((task, run.mean + capacity.stint(Seconds::ZERO, run.idle).deviation() * margin))
        };
        let lanes =
            ranking.ends.iter().enumerate().rev().map(|(position, &(_, seat))| (position, seat, self.lane(seat)));
        let within_reach = lanes.filter(|(.., lane)| lane.glance().any(|task| time_here(task).is_some()));
        within_reach.take(LANES_CONSIDERED).find_map(|(position, seat, lane)| {
            let backlog = self.backlog(seat.host, lane, now);
            let (task, _) = lane.glance().filter_map(time_here).find(|&(_, time)| time <= backlog)?;
            Some((position, task, now + backlog))
        })
    }

    fn lane(&self, seat: Seat) -> &Lane {
        &self.lanes[seat.host.index()][seat.slot as usize]
    }

    /// The time until a lane is through with all that it holds.
    fn backlog(&self, host: HostId, lane: &Lane, now: Seconds) -> Seconds {
        let time = |task| self.run(task, host).map_or(Seconds::ZERO, |run| run.mean);
        let running = lane.running.and_then(|id| self.attempts.get(&id)).map_or(Seconds::ZERO, |attempt| {
            let (expected, elapsed) = (time(attempt.task), now - attempt.started);
            (expected - elapsed).max((elapsed - expected * 0.9) * OVERDUE_SHARE)
        });
        let (seen, total) =
            lane.glance().fold((0.0, Seconds::ZERO), |(seen, total), task| (seen + 1.0, total + time(task)));
        running + total * (lane.queue.len() as f64 / f64::max(seen, 1.0))
    }

    pub(super) fn seats(&self) -> impl Iterator<Item = (Seat, &Lane)> {
        self.lanes.iter().enumerate().flat_map(|(host, lanes)| {
            lanes.iter().zip(0..).map(move |(lane, slot)| (Seat { host: HostId::new(host), slot }, lane))
        })
    }
}
