//! Tasks that save checkpoints: what they have saved, and when it pays to go on elsewhere.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId, Work};
use gleaner_predict::Capacity;

use super::attempt::Estimate;
use super::{Attempt, Engine};

/// Saving, fetching, sending and loading a checkpoint, beyond two launches.
pub const TIME_TO_MOVE: Seconds = Seconds(3.0);
/// The task must end this much sooner, so that noise does not send it to and fro.
const LEAST_SHARE_GAINED: f64 = 0.1;
/// However much was saved, this share of the task is taken to be left.
const LEAST_SHARE_LEFT: f64 = 0.05;

impl Engine {
    /// The next attempt to end so that its task can run elsewhere, with a checkpoint if it saves one. Its
    /// end is still to be reported.
    pub fn poll_evict(&mut self) -> Option<AttemptId> {
        self.evictions.pop()
    }

    /// Later attempts of the task go on from a checkpoint that holds this much work.
    pub fn handle_checkpoint(&mut self, task: TaskId, saved: Work) {
        self.saved.insert(task, saved);
    }

    /// The part of `idle` seconds that an attempt on that host is spared.
    pub(super) fn head_start(&self, task: TaskId, capacity: &Capacity, idle: Seconds) -> Seconds {
        self.saved
            .get(&task)
            .map_or(Seconds::ZERO, |&saved| (saved / capacity.speed).min(idle * (1.0 - LEAST_SHARE_LEFT)))
    }

    pub(super) fn may_move(&self, attempt: &Attempt) -> bool {
        self.workload.demand(attempt.task).needs.may_move
            && attempt.has_begun
            && !attempt.has_exited
            && !attempt.is_leaving
    }

    /// Gives each host that has nothing to do the running task that would gain most by it.
    pub(super) fn move_stragglers(&mut self, now: Seconds) {
        // A task on its way needs one of the idle hosts, and which one is not settled.
        if self.contending().any(|attempt| attempt.is_leaving) {
            return;
        }
        let mut movable = Vec::from_iter(self.contending().filter(|attempt| self.may_move(attempt)).copied());
        let hosts =
            self.pool.usable().map(|(host, _)| host).filter(|&host| !movable.is_empty() && self.is_at_leisure(host));
        for host in Vec::from_iter(hosts) {
            let gains =
                movable.iter().filter_map(|attempt| Some((self.gain_by_moving(attempt, host, now)?, attempt.id)));
            let Some((_, id)) = gains.max() else { continue };
            movable.retain(|attempt| attempt.id != id);
            self.attempts.entry(id).and_modify(|attempt| attempt.is_leaving = true);
            self.evictions.push(id);
        }
    }

    /// `None` unless it pays.
    fn gain_by_moving(&self, attempt: &Attempt, to: HostId, now: Seconds) -> Option<Seconds> {
        self.estimate(attempt.task, to, 1.0).filter(|_| to != attempt.host)?;
        let (here, there) = (self.pool.get(attempt.host)?, self.pool.get(to)?);
        let demand = self.workload.demand(attempt.task);
        let scale =
            self.costs.idle_time(demand, to, there).0 / self.costs.idle_time(demand, attempt.host, here).0.max(1e-9);
        let idle = self.outlook(attempt, here, now).1 * scale;
        let moved = Estimate::of(idle, self.costs.waiting(&demand.needs, there), there).mean
            + self.soonest_free(to, now)?
            + here.launch
            + there.launch
            + TIME_TO_MOVE;
        let staying = self.time_left(attempt, now).mean;
        Some(staying - moved).filter(|&gain| gain > staying * LEAST_SHARE_GAINED)
    }
}
