//! Running a task twice at once: when that pays, and when to give up on the loser.

use std::cmp::Reverse;

use gleaner_model::{HostId, Seconds, TaskId};

use super::Engine;
use super::attempt::Estimate;

const MOST_ATTEMPTS: usize = 3;
/// If every host is far slower than predicted, each fresh copy looks better than the oldest, and none would ever end.
pub(super) const MOST_COPIES_EVER: u32 = 12;
/// A second in which the whole pool works for nothing counts as this much delay.
const PRICE_OF_WASTE: f64 = 1.0;
/// No copy is worth starting for less, however short the tasks.
const LEAST_GAIN: Seconds = Seconds(2.0);
/// A copy starts, whatever it wastes, if it adds this much to the chance of meeting the deadline.
const WORTHWHILE_CHANCE: f64 = 0.01;
/// Only the tasks that end last are thought about.
pub(super) const TASKS_CONSIDERED: usize = 16;
/// An attempt is given up when a rival is ahead of it even if each is this many deviations off.
const HOPELESS: f64 = 2.0;

impl Engine {
    pub(super) fn may_copy(&self, task: TaskId) -> bool {
        let needs = &self.workload.demand(task).needs;
        // One with a checkpoint is moved instead, and one out of reach may well be done by now.
        needs.may_copy
            && !needs.may_move
            && self.copied.get(&task).is_none_or(|&copies| copies < MOST_COPIES_EVER)
            && self.has_all_inputs(task)
            && self.tasks[task.index()].failures == 0
            && self.contenders_of(task).all(|attempt| !attempt.has_exited && self.pool.get(attempt.host).is_some())
    }

    /// For a blind queue: the running task with the fewest attempts, and among those the one that began first.
    pub(super) fn least_copied(&self, host: HostId, most: u32) -> Option<TaskId> {
        let candidates = self.contending().filter(|_| most > 1).filter_map(|attempt| {
            let (task, count) = (attempt.task, self.contenders_of(attempt.task).count());
            let is_new_here = self.contenders_of(task).all(|other| other.host != host);
            (count < most as usize && self.may_copy(task) && is_new_here && self.estimate(task, host, 1.0).is_some())
                .then_some((count, task))
        });
        candidates.min_by_key(|&(count, _)| count).map(|(_, task)| task)
    }

    /// Each running task with its end, latest first.
    pub(super) fn running_ends(&self, caution: f64, now: Seconds) -> Vec<(Seconds, TaskId)> {
        let ends = self.contending().map(|attempt| (attempt.task, self.time_left(attempt, now).cautious(caution)));
        let mut ends: Vec<(TaskId, Seconds)> = ends.collect();
        ends.sort();
        ends.dedup_by_key(|(task, _)| *task);
        ends.sort_by_key(|&(task, end)| (Reverse(end), task));
        ends.into_iter().map(|(task, end)| (end, task)).collect()
    }

    /// What it is worth in delay that a task's present attempts come to nothing `until` from now.
    pub(super) fn price_of_copy(&self, task: TaskId, until: Seconds, now: Seconds) -> Seconds {
        let lost = self.contenders_of(task).filter_map(|attempt| {
            let capacity = self.pool.get(attempt.host)?;
            let more = if attempt.stalled_since.is_some() { Seconds::ZERO } else { until * capacity.spare_soon() };
            Some((self.done_by(attempt, now) + more) * capacity.speed.0)
        });
        self.price_of(lost.sum(), now)
    }

    /// `work` is in seconds at speed 1.
    fn price_of(&self, work: Seconds, now: Seconds) -> Seconds {
        let rate: f64 = self.pool.usable().map(|(_, host)| host.rate().0 * f64::from(host.slots)).sum();
        let price = if self.is_deadline_at_stake(now) { 0.0 } else { PRICE_OF_WASTE };
        LEAST_GAIN + work * (price / rate)
    }

    /// Gives free slots copies of the tasks most likely to hold up the end.
    pub(super) fn speculate(&mut self, now: Seconds) {
        let planned = self.attention.copies_planned.clone();
        let mut hosts: Vec<HostId> =
            self.pool.usable().map(|(host, _)| host).filter(|&host| self.is_at_leisure(host)).collect();
        self.attention.has_seen_leisure = !hosts.is_empty();
        let has_candidate = || self.contending().any(|attempt| self.workload.demand(attempt.task).needs.may_copy);
        if hosts.is_empty()
            || !has_candidate()
            || !self.attention.affords(TASKS_CONSIDERED * hosts.len() + 4 * self.attention.slots)
        {
            return;
        }
        let (caution, mut ends) = (self.caution(now), self.running_ends(1.0, now));
        ends.sort_by_key(|&(end, task)| Reverse(end + self.tail(task).unwrap_or_default()));
        let running = |task| {
            self.contenders_of(task).map(|attempt| self.time_left(attempt, now)).min_by_key(|left| left.cautious(1.0))
        };
        let best_copy = |task: TaskId, hosts: &[HostId]| {
            let overrun = self.overrun(task, now);
            let offers = hosts
                .iter()
                .filter(|&&host| self.contenders_of(task).all(|attempt| attempt.host != host))
                .filter_map(|&host| {
                    let held = self.soonest_free(host, now)?;
                    self.estimate(task, host, overrun).map(|time| (Estimate { mean: time.mean + held, ..time }, host))
                });
            offers.min_by_key(|(time, _)| time.cautious(caution)).filter(|_| self.may_copy(task))
        };
        // The sweep cannot end before this, whatever is copied.
        let soonest = ends.iter().take(TASKS_CONSIDERED).filter_map(|&(_, task)| {
            let own = running(task)?.mean;
            Some(best_copy(task, &hosts).map_or(own, |(copy, _)| own.min(copy.mean)))
        });
        let others_end = soonest.chain(self.longest_backlog(now)).max().unwrap_or_default();

        let mut copies = Vec::new();
        for &(_, task) in ends.iter().take(TASKS_CONSIDERED).filter(|(_, task)| !planned.contains(task)) {
            let (Some(own), Some((copy, host))) = (running(task), best_copy(task, &hosts)) else { continue };
            let slack = self.slack(task, now);
            let matters_after = if self.workload.after(task).is_empty() { others_end.max(slack) } else { slack };
            let gain = Seconds(own.law().excess(copy.cautious(caution).max(matters_after).0));
            let rescue = self
                .config
                .deadline
                .map(|deadline| (deadline - now).0)
                .map_or(0.0, |left| own.law().chance_above(left) * (1.0 - copy.law().chance_above(left)));
            let spent =
                self.pool.get(host).map_or(Seconds::ZERO, |capacity| own.mean.min(copy.mean) * capacity.rate().0);
            let price =
                if copy.mean < own.mean { self.price_of_copy(task, copy.mean, now) } else { self.price_of(spent, now) };
            let pays = gain > price || rescue > WORTHWHILE_CHANCE;
            let has_room = self.contenders_of(task).count() < MOST_ATTEMPTS || copy.mean < own.mean;
            if pays && has_room && !is_hopeless(copy, own) {
                copies.push((task, host));
                hosts.retain(|&other| other != host);
            }
        }
        self.copies = copies;
    }

    /// Stops attempts that can no longer win, which frees their slots and wastes less.
    pub(super) fn cancel_losers(&mut self, now: Seconds) {
        let mut losers = Vec::new();
        for &task in self.copied.keys() {
            let mut ends =
                Vec::from_iter(self.contenders_of(task).map(|attempt| (self.time_left(attempt, now), attempt)));
            ends.sort_by_key(|(left, _)| left.cautious(1.0));
            // One that has just begun gets a chance to show its pace.
            let beaten = ends.iter().enumerate().skip(1).filter(|&(place, &(left, attempt))| {
                attempt.started < now
                    && !ends[0].1.has_exited
                    && (place >= MOST_ATTEMPTS || is_hopeless(left, ends[0].0))
            });
            losers.extend(beaten.map(|(_, (_, attempt))| attempt.id));
        }
        losers.into_iter().for_each(|loser| self.cancel(loser));
    }
}

fn is_hopeless(one: Estimate, rival: Estimate) -> bool {
    rival.cautious(HOPELESS) + LEAST_GAIN < one.cautious(-HOPELESS)
}
