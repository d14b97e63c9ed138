//! Where ready tasks wait, and when an idle slot takes one from another.

use super::lane::{Lane, Seat};
use super::{Engine, State};
use crate::domain::{HostId, Seconds, TaskId};
use crate::schedule::Run;

/// A task near or past its expected end is taken to need this share of its overrun again.
const OVERDUE_SHARE: f64 = 0.5;
/// A host that the plan left out must win by this many deviations.
const RESERVE_MARGIN: f64 = 2.0;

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
        if self.rebalances && must_wait {
            self.review_soon(now);
        }
    }

    /// A task that `host` would finish before the slot that it waits for is through, taken from the
    /// slot that is furthest behind.
    pub(super) fn work_to_take(&self, host: HostId, now: Seconds) -> Option<TaskId> {
        let (capacity, free) = (self.pool.get(host)?, self.free_slots(host));
        let margin = if self.reserves.contains(&host) { RESERVE_MARGIN } else { 0.0 };
        let time_here = |task: TaskId| {
            let run = self.run(task, host).filter(|run| run.width <= free && !self.lacks_program(host, task))?;
            Some(run.mean + capacity.stint(Seconds::ZERO, run.idle).deviation() * margin)
        };
        let mut best: Option<(Seconds, TaskId)> = None;
        for (seat, lane) in self.seats().filter(|(_, lane)| !lane.queue.is_empty()) {
            let backlog = self.backlog(seat.host, lane, now);
            if best.is_none_or(|(longest, _)| backlog > longest) {
                let task = lane.glance().find(|&task| time_here(task).is_some_and(|time| time <= backlog));
                best = task.map(|task| (backlog, task)).or(best);
            }
        }
        best.map(|(_, task)| task)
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
