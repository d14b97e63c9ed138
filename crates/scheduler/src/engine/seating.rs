//! Where ready tasks wait.

use std::collections::BTreeSet;

use gleaner_model::{HostId, Seconds, TaskId};

use super::attempt::Estimate;
use super::lane::{Slot, SlotQueue};
use super::{Engine, State};
use crate::policies::{ExecutionMode, RunEstimate};

/// Among many tasks and slots, each task tries only the slots that are free soonest.
const PAIRS_TRIED: usize = 20_000;
const SOONEST_FREE: usize = 4;

impl Engine {
    /// Unless it cannot run there, or was refused there.
    pub(super) fn may_run(&self, task: TaskId, host: HostId) -> Option<RunEstimate> {
        let is_refused = self.refusals.get(&task).is_some_and(|hosts| hosts.contains(&host));
        self.planning_input().run(task, host).filter(|_| !is_refused)
    }

    /// How a task would run if it began now, on a host that is in use.
    pub(super) fn run(&self, task: TaskId, host: HostId) -> Option<RunEstimate> {
        let (run, capacity) = (self.may_run(task, host).filter(|_| !self.is_spared(host))?, self.pool.get(host)?);
        let idle = run.idle - self.head_start(task, capacity, run.idle);
        let computing = idle * (1.0 - self.costs.waiting(&self.workload.demand(task).needs, capacity));
        Some(RunEstimate { mean: capacity.launch + idle - computing + capacity.time_for(computing), ..run })
    }

    /// The same with its deviation, for `overrun` times its expected cost, where it fits in the free slots.
    pub(super) fn estimate(&self, task: TaskId, host: HostId, overrun: f64) -> Option<Estimate> {
        let fits = |_: &RunEstimate| self.has_room_for(task, host) && !self.shuns(task, host) && !self.is_spared(host);
        self.estimate_run(task, host, self.may_run(task, host).filter(fits)?, overrun)
    }

    /// The same whether or not the host has room now.
    pub(super) fn estimate_run(&self, task: TaskId, host: HostId, run: RunEstimate, overrun: f64) -> Option<Estimate> {
        let capacity = self.pool.get(host)?;
        let idle = run.idle * overrun;
        let (idle, waiting) = (
            idle - self.head_start(task, capacity, idle),
            self.costs.waiting(&self.workload.demand(task).needs, capacity),
        );
        let time = Estimate::of(idle, waiting, &self.as_met(task, capacity, idle));
        Some(Estimate { mean: self.wait_for_inputs(task, host) + capacity.launch + time.mean, ..time })
    }

    /// If not, no host that fits it has refused it or is shunned.
    pub(super) fn has_met_trouble(&self, task: TaskId) -> bool {
        self.refusals.contains_key(&task) || self.failed_on.contains_key(&task) || !self.lacking.is_empty()
    }

    /// The task has just failed there, its program is missing there or it is too long, and some other host will do.
    pub(super) fn shuns(&self, task: TaskId, host: HostId) -> bool {
        let program = self.workload.demand(task).needs.program;
        let is_suspect = |host| {
            self.failed_on.get(&task) == Some(&host)
                || self.lacking.contains(&(host, program))
                || self.outlasts(task, host)
        };
        is_suspect(host) && self.pool.usable().any(|(other, _)| !is_suspect(other) && self.run(task, other).is_some())
    }

    /// Queues tasks at their planned seats, or elsewhere if those are gone.
    pub(super) fn make_ready(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        let mut unseated = Vec::new();
        for task in self.admit(tasks) {
            let exists = |seat: &Slot| {
                (seat.slot as usize) < self.lanes[seat.host.index()].len()
                    && !self.is_spared(seat.host)
                    && self.may_run(task, seat.host).is_some()
                    && !self.outlasts(task, seat.host)
            };
            match self.tasks[task.index()].seat.filter(|seat| !self.has_one_queue() && exists(seat)) {
                Some(seat) => self.enqueue(task, seat),
                None => unseated.push(task),
            }
        }
        self.seat_anew(unseated, now);
    }

    /// Queues each task where it should end first.
    pub(super) fn seat_anew(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        let mut tasks = self.admit(tasks);
        if tasks.is_empty() {
            return;
        }
        self.timetable.stray();
        tasks.iter().for_each(|&task| self.cancel_appointment(task));
        tasks.iter().for_each(|&task| self.enlist_for(task));
        if self.has_one_queue() {
            return self.share(tasks);
        }
        tasks.sort_by_key(|task| self.tasks[task.index()].rank);
        let seats = self.seats();
        let mut backlogs = BTreeSet::from_iter(seats.map(|(seat, lane)| (self.backlog(seat.host, lane, now), seat)));
        let tried = (PAIRS_TRIED / tasks.len()).max(SOONEST_FREE);
        for task in tasks {
            let offers = backlogs.iter().filter_map(|&(backlog, seat)| {
                Some((
                    backlog.max(self.wait_for_inputs(task, seat.host))
                        + self.run(task, seat.host).filter(|_| !self.shuns(task, seat.host))?.mean,
                    seat,
                    backlog,
                ))
            });
            if let Some((end, seat, backlog)) = offers.take(tried).min() {
                backlogs.remove(&(backlog, seat));
                backlogs.insert((end, seat));
                self.enqueue(task, seat);
            } else {
                self.mark_ready(task, None);
                self.homeless.insert(task);
            }
        }
    }

    fn share(&mut self, tasks: Vec<TaskId>) {
        for task in tasks {
            let rank = self.mark_ready(task, None);
            if self.pool.usable().any(|(host, _)| self.run(task, host).is_some()) {
                self.shared.insert(&self.workload.demand(task).needs, rank, task);
            } else {
                self.homeless.insert(task);
            }
        }
        self.stir_all();
    }

    pub(super) fn enqueue(&mut self, task: TaskId, seat: Slot) {
        let rank = self.mark_ready(task, Some(seat));
        self.lanes[seat.host.index()][seat.slot as usize].queue.insert((rank, task));
        self.stirred.insert(seat.host);
        self.ranking = None;
        self.attention.alert();
    }

    /// Returns its rank.
    fn mark_ready(&mut self, task: TaskId, seat: Option<Slot>) -> u32 {
        self.locate_inputs(task);
        self.stir_duplicates(task);
        let progress = &mut self.tasks[task.index()];
        (progress.state, progress.seat) = (State::Ready, seat);
        progress.rank
    }

    /// Takes a task out of whatever queue it is in, and gives the seat that it had.
    pub(super) fn unseat(&mut self, task: TaskId) -> Option<Slot> {
        let progress = self.tasks[task.index()];
        if progress.state != State::Ready {
            return None;
        }
        match self.tasks[task.index()].seat.take() {
            Some(Slot { host, slot }) => {
                _ = self.lanes[host.index()][slot as usize].queue.remove(&(progress.rank, task))
            }
            None => {
                _ = self.shared.remove(&self.workload.demand(task).needs, progress.rank, task)
                    || self.homeless.remove(&task)
            }
        }
        progress.seat
    }

    /// The time until a lane is through with all that it holds.
    pub(super) fn backlog(&self, host: HostId, lane: &SlotQueue, now: Seconds) -> Seconds {
        let time = |task| self.run(task, host).map_or(Seconds::ZERO, |run| run.mean);
        let (seen, total) =
            lane.glance().fold((0.0, Seconds::ZERO), |(seen, total), task| (seen + 1.0, total + time(task)));
        self.free_after(lane, now).mean + total * (lane.queue.len() as f64 / f64::max(seen, 1.0))
    }

    /// The time until a lane could get on with a task.
    pub(super) fn free_after(&self, lane: &SlotQueue, now: Seconds) -> Estimate {
        let held = || Estimate {
            mean: (lane.held_until.max(lane.taken_until) - now).max(Seconds::ZERO),
            deviation: Seconds::ZERO,
        };
        lane.running.and_then(|id| self.attempts.get(&id)).map_or_else(held, |attempt| self.time_left(attempt, now))
    }

    /// The same for the first of a host's lanes that could, if it has any.
    pub(super) fn soonest_free(&self, host: HostId, now: Seconds) -> Option<Seconds> {
        self.lanes[host.index()].iter().map(|lane| self.free_after(lane, now).mean).min()
    }

    pub(super) fn has_one_queue(&self) -> bool {
        matches!(self.mode(), ExecutionMode::Queue { .. })
    }

    pub(super) fn stir_all(&mut self) {
        let has_room = |lanes: &Vec<SlotQueue>| lanes.iter().any(|lane| lane.running.is_none());
        let hosts = self.lanes.iter().enumerate().filter(|(_, lanes)| has_room(lanes));
        self.stirred.extend(hosts.map(|(host, _)| HostId::new(host)));
    }

    pub(super) fn lane(&self, seat: Slot) -> &SlotQueue {
        &self.lanes[seat.host.index()][seat.slot as usize]
    }

    pub(super) fn seats(&self) -> impl Iterator<Item = (Slot, &SlotQueue)> {
        self.lanes.iter().enumerate().flat_map(|(host, lanes)| {
            lanes.iter().zip(0..).map(move |(lane, slot)| (Slot { host: HostId::new(host), slot }, lane))
        })
    }
}
