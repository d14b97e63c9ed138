//! What the engine asks for: attempts to start, and attempts to cancel.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use super::lane::Slot;
use super::restarts::Starvation;
use super::{Attempt, Engine, State};
use crate::policies::ExecutionMode;

impl Engine {
    /// The next attempt to start. Call it until it gives `None`, after every event and at `poll_timeout`.
    pub fn poll_start(&mut self, now: Seconds) -> Option<Attempt> {
        self.think(now);
        if let Some(attempt) = self.own_work(now) {
            return Some(attempt);
        }
        let (task, host) = self.others_work(now).or_else(|| self.copy(now))?;
        Some(self.start(task, self.preferred_to(host, task), now))
    }

    /// The next attempt to stop, as another has won or will. Its end is still to be reported.
    pub fn poll_cancel(&mut self) -> Option<AttemptId> {
        self.cancels.pop()
    }

    /// Every slot starts its own work before any takes another's.
    fn own_work(&mut self, now: Seconds) -> Option<Attempt> {
        while let Some(&host) = self.stirred.first() {
            if let Some(duplicate) = self.duplicate_due(host) {
                return Some(self.start_duplicate(duplicate, now));
            }
            if let Some(task) = self.next_to_start(host) {
                return Some(self.start(task, self.preferred_to(host, task), now));
            }
            self.idle.extend(self.stirred.pop_first());
        }
        None
    }

    fn others_work(&mut self, now: Seconds) -> Option<(TaskId, HostId)> {
        while let Some(&host) = self.idle.first() {
            let task = match self.mode() {
                _ if !self.is_at_leisure(host) => None,
                ExecutionMode::Adaptive if !self.attention.is_endgame_planned => {
                    let task = self.work_to_take(host, now);
                    self.attention.has_seen_leisure |= task.is_none();
                    task
                }
                ExecutionMode::Queue { copies } => self.least_copied(host, copies),
                _ => None,
            };
            if let Some(task) = task {
                return Some((task, host));
            }
            self.idle.remove(&host);
        }
        None
    }

    fn copy(&mut self, now: Seconds) -> Option<(TaskId, HostId)> {
        self.afterthought(now);
        while let Some((task, host)) = self.copies.pop() {
            if self.tasks[task.index()].state == State::Running && self.estimate(task, host, 1.0).is_some() {
                return Some((task, host));
            }
        }
        None
    }

    /// It has a free slot, and no task waits for one. While a wide task waits for room, no other host's may fill it.
    pub(super) fn is_at_leisure(&self, host: HostId) -> bool {
        self.free_slots(host) > 0 && self.next_in_line(host).is_none() && !self.is_spared(host)
    }

    /// The best-ranked task that waits for one of the host's free slots.
    pub(super) fn next_in_line(&self, host: HostId) -> Option<TaskId> {
        let mut free = self.lanes[host.index()].iter().filter(|lane| lane.running.is_none()).peekable();
        if free.peek().is_some() && self.has_one_queue() {
            let is_welcome = |&&(_, task): &&(u32, TaskId)| self.run(task, host).is_some() && !self.shuns(task, host);
            let fits = |task| self.planning_input().run(task, host).is_some() && self.is_supplied(task, host);
            let lines = self.shared.lines(|task| fits(task) && !self.is_spared(host));
            return lines.filter_map(|line| line.iter().find(is_welcome)).min().map(|&(_, task)| task);
        }
        let open = free.filter(|lane| !lane.is_promised);
        open.filter_map(|lane| self.first_supplied(lane, host).filter(|(rank, _)| !lane.is_kept_from(*rank)))
            .min()
            .map(|&(_, task)| task)
    }

    pub(super) fn free_slots(&self, host: HostId) -> u32 {
        let free = self.lanes[host.index()].iter().filter(|lane| lane.running.is_none()).count();
        self.rooms[host.index()].slots.min(self.allowance).min(free as u32)
    }

    pub fn width(&self, task: TaskId, host: HostId) -> u32 {
        self.pool.get(host).and_then(|capacity| capacity.width(&self.workload.demand(task).needs)).unwrap_or(1)
    }

    pub(super) fn start(&mut self, task: TaskId, host: HostId, now: Seconds) -> Attempt {
        let id = AttemptId(self.next_attempt);
        self.cancel_appointment(task);
        let (seat, width) = (self.unseat(task), self.width(task, host) as usize);
        if std::mem::replace(&mut self.tasks[task.index()].state, State::Running) == State::Running {
            *self.copied.entry(task).or_default() += 1;
        }
        let lanes = &mut self.lanes[host.index()];
        let mut free: Vec<usize> = (0..lanes.len()).filter(|&slot| lanes[slot].running.is_none()).collect();
        free.sort_by_key(|&slot| {
            let is_planned = seat
                .is_some_and(|seat| seat.host == host && (0..width).contains(&slot.wrapping_sub(seat.slot as usize)));
            (!is_planned, !lanes[slot].is_promised, lanes[slot].queue.len())
        });
        free.iter().take(width).for_each(|&slot| (lanes[slot].running, lanes[slot].is_promised) = (Some(id), false));
        self.unhoused.extend((free.len() < width).then_some((host, id)));
        let head_start =
            self.pool.get(host).filter(|_| self.saved.contains_key(&task)).map_or(Seconds::ZERO, |capacity| {
                self.head_start(task, capacity, self.costs.idle_time(self.workload.demand(task), host, capacity))
            });

        let taken = Slot { host, slot: free.first().map_or(0, |&slot| slot as u32) };
        let attempt =
            Attempt { head_start, done: head_start, ..self.attempt(task, self.tasks[task.index()].rank, taken, now) };
        self.attempts.insert(id, attempt);
        self.take_rations(id, task, host);
        self.contenders.insert((task, id));
        if seat.is_none_or(|seat| seat.host != host) {
            self.timetable.stray();
        }
        self.drop_overtaken(&attempt, now);
        self.supply(&attempt, now);
        self.attention.reward();
        if matches!(self.mode(), ExecutionMode::Queue { copies: 2.. }) && self.shared.is_empty() {
            self.stir_all();
        }
        attempt
    }

    /// With the next id.
    pub(super) fn attempt(&mut self, task: TaskId, rank: u32, Slot { host, slot }: Slot, now: Seconds) -> Attempt {
        self.next_attempt += 1;
        Attempt {
            id: AttemptId(self.next_attempt - 1),
            task,
            host,
            slot,
            started: now,
            rank,
            is_duplicate: false,
            has_begun: false,
            has_outputs: false,
            has_exited: false,
            is_cancelled: false,
            is_leaving: false,
            head_start: Seconds::ZERO,
            done: Seconds::ZERO,
            heard: now,
            stalled_since: None,
            destination: None,
            starvation: Starvation::default(),
        }
    }

    pub(super) fn cancel(&mut self, id: AttemptId) {
        // One that has exited takes no slot, and may hold the only result that its task will get.
        let is_awaited =
            |attempt: &Attempt| attempt.has_exited && self.tasks[attempt.task.index()].state == State::Running;
        if let Some(attempt) =
            self.attempts.get_mut(&id).filter(|attempt| !attempt.is_cancelled && !is_awaited(attempt))
        {
            attempt.is_cancelled = true;
            self.contenders.remove(&(attempt.task, id));
            self.cancels.push(id);
        }
    }
}
