//! Restarts: when to stop a starved attempt, so that its task begins again on another host.
//!
//! The task stays with its attempt until that has ended, so it never runs in two places. Meanwhile the attempt also
//! holds the slots that the task is going to.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use super::deadline::Risk;
use super::speculation::{StragglerSearch, price_of_losing, stragglers, time_to_spare};
use crate::engine::schedule::{Attempt, Estimate, Schedule, Slot};

/// A task of unknown cost may be about to end, so starvation must have cost it this share of its work.
const LEAST_SHARE_LOST_BLIND: f64 = 1.0;
/// The task must end sooner by this share from the beginning than it would by going on.
const LEAST_SHARE_GAINED: f64 = 0.1;
/// No task is stopped more often, however its hosts behave.
const MOST_RESTARTS: u32 = 3;

/// Whether the attempt could be stopped if it were starved. A task that can take a checkpoint along is moved instead.
pub(in crate::engine) fn may_restart(schedule: &Schedule, attempt: &Attempt) -> bool {
    let needs = schedule.needs(attempt.task);
    needs.may_restart
        && !needs.may_move
        && !attempt.has_exited
        && !attempt.is_leaving
        && schedule.hosts.capacity(attempt.host).is_some()
        && schedule.attempts.restarts_of(attempt.task) < MOST_RESTARTS
}

/// The task's only attempt, if that is starved and may be stopped.
pub(in crate::engine) fn restartable(schedule: &Schedule, task: TaskId) -> Option<&Attempt> {
    let mut attempts = schedule.attempts.contenders_of(task);
    let attempt = attempts.next().filter(|attempt| attempt.is_starved() && may_restart(schedule, attempt))?;
    let knows_enough =
        schedule.knows_cost(task) || attempt.starvation.time_lost() >= attempt.done * LEAST_SHARE_LOST_BLIND;
    (attempts.next().is_none() && knows_enough && schedule.has_all_inputs(task)).then_some(attempt)
}

/// When the task would end on that host, if the host has room for it and that is clearly sooner than by going on.
pub(in crate::engine) fn time_if_restarted(
    schedule: &Schedule,
    attempt: &Attempt,
    host: HostId,
    now: Seconds,
) -> Option<Estimate> {
    let remainder = schedule.remainder(attempt, schedule.hosts.capacity(attempt.host)?, now);
    let afresh = schedule.time_if_started(attempt.task, host, remainder.overrun).filter(|_| host != attempt.host)?;
    let afresh = Estimate { mean: afresh.mean + schedule.soonest_free(host, now)?, ..afresh };
    // The forecast may take a task that mostly waits for one that computes, which its measured pace shows up.
    let at_its_pace = remainder.idle * attempt.starvation.pace().recip();
    let staying = schedule.time_left(attempt, now).mean.min(at_its_pace);
    (afresh.mean < staying * (1.0 - LEAST_SHARE_GAINED)).then_some(afresh)
}

/// Gives idle hosts the starved tasks that would hold up the end. Each restart takes slots, so they come one at a time.
pub(in crate::engine) struct RestartSearch {
    candidates: std::vec::IntoIter<TaskId>,
    idle_hosts: Vec<HostId>,
    /// The sweep cannot end before this, whatever is restarted.
    others_end: Seconds,
    risk: Risk,
}

impl RestartSearch {
    pub fn new(schedule: &Schedule, search: StragglerSearch, now: Seconds) -> Self {
        let StragglerSearch { idle_hosts, longest_backlog, provided_for, risk } = search;
        let stragglers = stragglers(schedule, 0.0, now);
        let soonest = stragglers.iter().map(|&(end, task)| {
            best_restart(schedule, task, &idle_hosts, risk, now).map_or(end, |(_, afresh, _)| afresh.mean)
        });
        let others_end = soonest.chain(longest_backlog).max().unwrap_or_default();
        let candidates = stragglers.iter().map(|&(_, task)| task).filter(|task| !provided_for.contains(task));
        Self { candidates: Vec::from_iter(candidates).into_iter(), idle_hosts, others_end, risk }
    }

    /// The next attempt to stop, and the slot for its task. The schedule must show the restarts before it.
    pub fn next(&mut self, schedule: &Schedule, now: Seconds) -> Option<(AttemptId, Slot)> {
        self.idle_hosts.retain(|&host| schedule.is_idle(host));
        self.candidates.find_map(|task| {
            let (attempt, afresh, host) = best_restart(schedule, task, &self.idle_hosts, self.risk, now)?;
            let matters_after = time_to_spare(schedule, task, self.others_end, now);
            let delay = |time: Estimate| Seconds(time.law().excess(matters_after.0));
            let gain = delay(schedule.time_left(attempt, now)) - delay(afresh);
            let (slot, _) = schedule.slots.empty_on(host).find(|(_, usage)| !usage.awaits_copy)?;
            (gain > price_of_losing(schedule, task, Seconds::ZERO, self.risk, now)).then_some((attempt.id, slot))
        })
    }
}

/// The task's attempt, when the task would end if it began again on the best of those hosts, and that host.
fn best_restart<'a>(
    schedule: &'a Schedule,
    task: TaskId,
    hosts: &[HostId],
    risk: Risk,
    now: Seconds,
) -> Option<(&'a Attempt, Estimate, HostId)> {
    let attempt = restartable(schedule, task)?;
    let ends = hosts.iter().filter_map(|&host| Some((time_if_restarted(schedule, attempt, host, now)?, host)));
    let (afresh, host) = ends.min_by_key(|(afresh, _)| afresh.cautious(risk.caution))?;
    Some((attempt, afresh, host))
}
