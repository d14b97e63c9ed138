//! Starting tasks on free slots.

use super::lane::Seat;
use super::{Attempt, Engine, State};
use crate::domain::{AttemptId, HostId, Seconds, TaskId};

/// Others may fall behind, so idle slots look again for work after this share of a running task's
/// time: its expected time, or its time so far if that is longer.
const REVIEW_SHARE: f64 = 0.25;
const SHORTEST_REVIEW: Seconds = Seconds(0.5);

impl Engine {
    /// The next attempt to start. Call it until it gives `None`, after every event and at `poll_timeout`.
    pub(crate) fn poll_start(&mut self, now: Seconds) -> Option<Attempt> {
        if self.next_review.take_if(|due| *due <= now).is_some() {
            self.stirred.extend(self.pool.usable().map(|(host, _)| host));
        }
        // Every slot starts its own work before any takes another's.
        while let Some(&host) = self.stirred.first() {
            if let Some(task) = self.next_in_line(host).filter(|&task| self.has_room(task, host)) {
                return Some(self.start(task, host, now));
            }
            self.idle.extend(self.stirred.pop_first());
        }
        while let Some(&host) = self.idle.first() {
            // While a wide task waits for room, nothing may fill it.
            if self.rebalances
                && self.free_slots(host) > 0
                && self.next_in_line(host).is_none()
                && self.has_waiting_work()
            {
                if let Some(task) = self.work_to_take(host, now) {
                    return Some(self.start(task, host, now));
                }
                self.review_soon(now);
            }
            self.idle.remove(&host);
        }
        None
    }

    pub(crate) fn poll_timeout(&self) -> Option<Seconds> {
        self.next_review
    }

    pub(super) fn review_soon(&mut self, now: Seconds) {
        if self.next_review.is_none() {
            self.next_review = Some(now + self.review_interval(now));
        }
    }

    pub(super) fn review_interval(&self, now: Seconds) -> Seconds {
        let latest = self.attempts.values().next_back();
        let time =
            latest.and_then(|attempt| Some(self.run(attempt.task, attempt.host)?.mean.max(now - attempt.started)));
        (time.unwrap_or_default() * REVIEW_SHARE).max(SHORTEST_REVIEW)
    }

    /// The best-ranked task that waits for one of the host's free slots.
    fn next_in_line(&self, host: HostId) -> Option<TaskId> {
        let free = self.lanes[host.index()].iter().filter(|lane| lane.running.is_none());
        free.filter_map(|lane| lane.queue.first()).min().map(|&(_, task)| task)
    }

    pub(super) fn free_slots(&self, host: HostId) -> u32 {
        self.lanes[host.index()].iter().filter(|lane| lane.running.is_none()).count() as u32
    }

    fn has_room(&self, task: TaskId, host: HostId) -> bool {
        self.width(task, host) <= self.free_slots(host)
    }

    fn width(&self, task: TaskId, host: HostId) -> u32 {
        self.situation().run(task, host).map_or(1, |run| run.width)
    }

    fn start(&mut self, task: TaskId, host: HostId, now: Seconds) -> Attempt {
        let id = AttemptId(self.next_attempt);
        self.next_attempt += 1;
        let progress = &mut self.tasks[task.index()];
        progress.state = State::Running;
        let seat = progress.seat.take();
        if let Some(Seat { host, slot }) = seat {
            self.lanes[host.index()][slot as usize].queue.remove(&(progress.rank, task));
        }
        let width = self.width(task, host) as usize;
        let lanes = &mut self.lanes[host.index()];
        let mut free: Vec<usize> = (0..lanes.len()).filter(|&slot| lanes[slot].running.is_none()).collect();
        free.sort_by_key(|&slot| (seat != Some(Seat { host, slot: slot as u32 }), lanes[slot].queue.len()));
        free.into_iter().take(width).for_each(|slot| lanes[slot].running = Some(id));

        let attempt = Attempt { id, task, host, started: now, has_exited: false };
        self.attempts.insert(id, attempt);
        attempt
    }
}
