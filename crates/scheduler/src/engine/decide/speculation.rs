//! Speculative execution: when a copy of a running task pays, and when to give up on the attempt that is losing.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use super::STRAGGLERS_CONSIDERED;
use super::deadline::Risk;
use crate::engine::schedule::{Attempt, CHANCE_OF_LONG, Estimate, Length, Schedule};

const MOST_ATTEMPTS_AT_ONCE: usize = 3;
/// If every host is far slower than predicted, each fresh copy looks better than the oldest, and none would ever end.
pub(in crate::engine) const MOST_COPIES_EVER: u32 = 12;
/// A second in which the whole pool works for nothing counts as this much delay.
const PRICE_OF_WASTE: f64 = 1.0;
/// No copy is worth starting for less, however short the tasks.
const LEAST_GAIN: Seconds = Seconds(2.0);
/// A copy starts, whatever it wastes, if it adds this much to the chance of meeting the deadline.
const WORTHWHILE_CHANCE: f64 = 0.01;
/// An attempt is given up when a rival is ahead of it even if each is this many deviations off.
const HOPELESS: f64 = 2.0;

/// What a search for running tasks to copy or restart starts from.
pub(in crate::engine) struct StragglerSearch {
    pub idle_hosts: Vec<HostId>,
    /// The time until the last slot with waiting tasks is through. The sweep cannot end before that.
    pub longest_backlog: Option<Seconds>,
    /// The running tasks that the endgame's plan has a copy or a restart for already.
    pub provided_for: Vec<TaskId>,
    pub risk: Risk,
}

/// The steps of thought that a search with so many idle hosts takes.
pub(in crate::engine) fn steps_to_search(schedule: &Schedule, idle_hosts: usize) -> usize {
    STRAGGLERS_CONSIDERED * idle_hosts + 4 * schedule.hosts.slots_in_use()
}

pub(in crate::engine) fn may_copy(schedule: &Schedule, task: TaskId) -> bool {
    let needs = schedule.needs(task);
    // A task with a checkpoint is moved instead, and one whose host is out of reach may well be done by now.
    needs.may_copy
        && !needs.may_move
        && schedule.attempts.copies_of(task) < MOST_COPIES_EVER
        && schedule.has_all_inputs(task)
        && schedule.tasks.states().failures(task) == 0
        && schedule.attempts.contenders_of(task).all(|it| !it.has_exited && schedule.hosts.capacity(it.host).is_some())
}

/// For a queue that copies blindly, up to `most` attempts of a task: the running task with the fewest attempts, and
/// among those the one that began first.
pub(in crate::engine) fn least_copied(schedule: &Schedule, host: HostId, most: u32) -> Option<TaskId> {
    if most <= 1 {
        return None;
    }
    let candidates = schedule.attempts.contending().filter_map(|attempt| {
        let count = schedule.attempts.contenders_of(attempt.task).count();
        let is_candidate = count < most as usize
            && may_copy(schedule, attempt.task)
            && !schedule.attempts.has_contender_on(attempt.task, host)
            && schedule.could_start(attempt.task, host);
        is_candidate.then_some((count, attempt.started, attempt.task))
    });
    candidates.min_by_key(|&(count, started, _)| (count, started)).map(|(.., task)| task)
}

/// The delay that it is worth to have a task's present attempts come to nothing `until` from now.
pub(in crate::engine) fn price_of_losing(
    schedule: &Schedule,
    task: TaskId,
    until: Seconds,
    risk: Risk,
    now: Seconds,
) -> Seconds {
    let lost = schedule.attempts.contenders_of(task).filter_map(|attempt| {
        let capacity = schedule.hosts.capacity(attempt.host)?;
        let more = if attempt.stalled_since.is_some() { Seconds::ZERO } else { until * capacity.spare_soon() };
        Some((schedule.done_by(attempt, now) + more) * capacity.speed.0)
    });
    price_of_waste(schedule, lost.sum(), risk)
}

/// `work` is in seconds at speed 1.
fn price_of_waste(schedule: &Schedule, work: Seconds, risk: Risk) -> Seconds {
    let rate: f64 = schedule.hosts.pool().usable().map(|(_, host)| host.rate().0 * f64::from(host.slots)).sum();
    let price = if risk.is_deadline_at_stake { 0.0 } else { PRICE_OF_WASTE };
    LEAST_GAIN + work * (price / rate)
}

/// The running tasks that would hold up the end most, each with its end `caution` deviations late.
pub(super) fn stragglers(schedule: &Schedule, caution: f64, now: Seconds) -> Vec<(Seconds, TaskId)> {
    let mut ends = schedule.running_ends(caution, now);
    ends.sort_by_key(|&(end, task)| Reverse(end + schedule.timetable.tail(task).unwrap_or_default()));
    ends.truncate(STRAGGLERS_CONSIDERED);
    ends
}

/// The time from now after which a running task holds up the sweep, if the other tasks are over after `others_end`.
pub(super) fn time_to_spare(schedule: &Schedule, task: TaskId, others_end: Seconds, now: Seconds) -> Seconds {
    let slack = schedule.slack(task, now);
    if schedule.workload.after(task).is_empty() { others_end.max(slack) } else { slack }
}

/// Gives idle hosts copies of the tasks that are most likely to hold up the end.
pub(in crate::engine) fn copies_to_start(
    schedule: &Schedule,
    search: StragglerSearch,
    now: Seconds,
) -> Vec<(TaskId, HostId)> {
    let StragglerSearch { idle_hosts: mut hosts, longest_backlog, provided_for, risk } = search;
    let stragglers = stragglers(schedule, 1.0, now);
    // The sweep cannot end before this, whatever is copied.
    let soonest = stragglers.iter().filter_map(|&(_, task)| {
        let own = best_running(schedule, task, Length::Mean, now)?.mean;
        let copy = best_copy(schedule, task, Length::Mean, &hosts, risk, now);
        Some(copy.map_or(own, |(copy, _)| own.min(copy.mean)))
    });
    let others_end = soonest.chain(longest_backlog).max().unwrap_or_default();

    let mut copies = Vec::new();
    for &(_, task) in stragglers.iter().filter(|(_, task)| !provided_for.contains(task)) {
        let is_uncertain = schedule.costs.spread(schedule.workload.demand(task)) > 0.0;
        let mut lengths = [Length::Mean].into_iter().chain(is_uncertain.then_some(Length::Long));
        if let Some(host) =
            lengths.find_map(|length| host_for_copy(schedule, task, length, &hosts, others_end, risk, now))
        {
            copies.push((task, host));
            hosts.retain(|&other| other != host);
        }
    }
    copies
}

/// The one of those hosts on which a copy pays, if the task has that length and the others are over after `others_end`.
fn host_for_copy(
    schedule: &Schedule,
    task: TaskId,
    length: Length,
    hosts: &[HostId],
    others_end: Seconds,
    risk: Risk,
    now: Seconds,
) -> Option<HostId> {
    let own = best_running(schedule, task, length, now)?;
    let (copy, host) = best_copy(schedule, task, length, hosts, risk, now)?;
    let matters_after = copy.cautious(risk.caution).max(time_to_spare(schedule, task, others_end, now));
    let gain = Seconds(own.law().excess(matters_after.0));
    let chance_gained = schedule.config.deadline.map_or(0.0, |deadline| {
        let left = (deadline - now).0;
        own.law().chance_above(left) * (1.0 - copy.law().chance_above(left))
    });
    let is_faster = copy.mean < own.mean;
    let price = if is_faster {
        price_of_losing(schedule, task, copy.mean, risk, now)
    } else {
        let spent = schedule.hosts.capacity(host).map_or(Seconds::ZERO, |capacity| own.mean * capacity.rate().0);
        price_of_waste(schedule, spent, risk)
    };
    // If the task is short after all, there is no gain, and the copy wastes about as much as it takes.
    let pays = match length {
        Length::Mean => gain > price || chance_gained > WORTHWHILE_CHANCE,
        Length::Long => {
            let usual = best_running(schedule, task, Length::Mean, now)?.mean;
            let spent = usual * schedule.hosts.capacity(host)?.rate().0;
            is_faster && (gain - price) * CHANCE_OF_LONG > price_of_waste(schedule, spent, risk)
        }
    };
    // With too many attempts, the one that looks worst is given up, and that must not be the copy itself.
    let is_ahead = |attempt: &&Attempt| schedule.time_left_if(length, attempt, now).cautious(1.0) <= copy.cautious(1.0);
    let has_room = is_faster || schedule.attempts.contenders_of(task).filter(is_ahead).count() < MOST_ATTEMPTS_AT_ONCE;
    (pays && has_room && !is_hopeless(copy, own)).then_some(host)
}

/// When the task's most promising attempt ends.
fn best_running(schedule: &Schedule, task: TaskId, length: Length, now: Seconds) -> Option<Estimate> {
    let times = schedule.attempts.contenders_of(task).map(|attempt| schedule.time_left_if(length, attempt, now));
    times.min_by_key(|left| left.cautious(1.0))
}

/// The one of those hosts where a copy of the task would end first, and when.
fn best_copy(
    schedule: &Schedule,
    task: TaskId,
    length: Length,
    hosts: &[HostId],
    risk: Risk,
    now: Seconds,
) -> Option<(Estimate, HostId)> {
    if !may_copy(schedule, task) {
        return None;
    }
    let overrun = schedule.overrun(length, task, now);
    let others = hosts.iter().filter(|&&host| !schedule.attempts.has_contender_on(task, host));
    let copies = others.filter_map(|&host| {
        let wait = schedule.soonest_free(host, now)?;
        let time = schedule.time_if_started(task, host, overrun)?;
        Some((Estimate { mean: time.mean + wait, ..time }, host))
    });
    copies.min_by_key(|(time, _)| time.cautious(risk.caution))
}

/// The attempts that can no longer win. Stopping them frees their slots, and wastes less.
pub(in crate::engine) fn losers(schedule: &Schedule, now: Seconds) -> Vec<AttemptId> {
    let mut losers = Vec::new();
    for task in schedule.attempts.copied_tasks() {
        let mut ends = Vec::from_iter(
            schedule.attempts.contenders_of(task).map(|it| (schedule.time_left_if(Length::Long, it, now), it)),
        );
        ends.sort_by_key(|(left, _)| left.cautious(1.0));
        let Some(&(best, _)) = ends.first().filter(|(_, leader)| !leader.has_exited) else { continue };
        for (position, &(left, attempt)) in ends.iter().enumerate().skip(1) {
            // An attempt that is ahead on a slower host still wins if the task turns out short.
            let loses_anyway = || {
                let best = best_running(schedule, task, Length::Mean, now);
                best.is_some_and(|best| is_hopeless(schedule.time_left(attempt, now), best))
            };
            // An attempt that has just begun gets a chance to show its pace.
            if attempt.started < now && (position >= MOST_ATTEMPTS_AT_ONCE || is_hopeless(left, best) && loses_anyway())
            {
                losers.push(attempt.id);
            }
        }
    }
    losers
}

fn is_hopeless(one: Estimate, rival: Estimate) -> bool {
    rival.cautious(HOPELESS) + LEAST_GAIN < one.cautious(-HOPELESS)
}
