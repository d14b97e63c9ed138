//! Stopping a starved attempt, so that its task begins again on another host.
//!
//! The task stays with its attempt until that has ended, so it never runs in two places. Meanwhile the attempt also
//! holds the slots that the task is going to.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use super::attempt::Estimate;
use super::copies::TASKS_CONSIDERED;
use super::lane::Slot;
use super::{Attempt, Engine, Fate};

/// An attempt is being starved while it gets less than this share of the CPU time that it wants.
const STARVED_BELOW: f64 = 0.8;
/// A spell of starvation counts once it has cost the attempt this long, and this share of the work that a restart
/// would throw away. So an owner's short burst never ends a long attempt.
const LEAST_LOSS: Seconds = Seconds(3.0);
const LEAST_SHARE_LOST: f64 = 0.05;
/// The same share for a task of unknown cost, which may be about to end.
const LEAST_SHARE_LOST_BLIND: f64 = 1.0;
/// The task must end this much sooner from the beginning than it would by going on.
const LEAST_SHARE_GAINED: f64 = 0.1;
/// No task is stopped more often, however its hosts behave.
const MOST_RESTARTS: u32 = 3;

/// An attempt's present spell of starvation, as its host has measured it. Time in which the task sleeps or waits for
/// a disk is no part of one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Starvation {
    length: Seconds,
    /// The part of the spell in which the attempt waited for a CPU.
    lost: Seconds,
    /// For how long the attempt had run at the latest report.
    ran: Seconds,
}

impl Starvation {
    /// Takes in a report that came `interval` after the one before, and shows `advance` more idle seconds done.
    pub(super) fn note(&mut self, ran: Seconds, interval: Seconds, advance: Seconds) {
        // A report can be read long after it was sent, as when the service was asleep, so the host's clock counts too.
        let span = if ran >= self.ran { interval.min(ran - self.ran) } else { interval };
        if span == Seconds::ZERO {
            return;
        }
        if advance < span * STARVED_BELOW {
            self.length += span;
            self.lost += span - advance.max(Seconds::ZERO);
        } else {
            *self = Self::default();
        }
        self.ran = ran;
    }

    /// The idle seconds that the attempt has had for each second of the spell.
    fn pace(&self) -> f64 {
        (1.0 - self.lost / self.length).max(1e-6)
    }
}

impl Attempt {
    pub(super) fn is_starved(&self) -> bool {
        self.starvation.lost >= LEAST_LOSS.max(self.done * LEAST_SHARE_LOST)
    }
}

impl Engine {
    /// Whether the attempt could be stopped if it were starved. A task that can take a checkpoint along is moved instead.
    pub(super) fn may_restart(&self, attempt: &Attempt) -> bool {
        let needs = &self.workload.demand(attempt.task).needs;
        needs.may_restart
            && !needs.may_move
            && !attempt.has_exited
            && !attempt.is_leaving
            && self.pool.get(attempt.host).is_some()
            && self.restarts.get(&attempt.task).is_none_or(|&count| count < MOST_RESTARTS)
    }

    /// The task's attempt, if that is starved and may be stopped.
    pub(super) fn restartable(&self, task: TaskId) -> Option<&Attempt> {
        let mut attempts = self.contenders_of(task);
        let attempt = attempts.next().filter(|attempt| attempt.is_starved() && self.may_restart(attempt))?;
        let knows_enough = self.knows_cost(task) || attempt.starvation.lost >= attempt.done * LEAST_SHARE_LOST_BLIND;
        (attempts.next().is_none() && knows_enough && self.has_all_inputs(task)).then_some(attempt)
    }

    /// How long the attempt's task would take from the beginning on another host.
    pub(super) fn time_afresh(&self, attempt: &Attempt, host: HostId, now: Seconds) -> Option<Estimate> {
        let (overrun, _) = self.outlook(attempt, self.pool.get(attempt.host)?, now);
        self.estimate_run(attempt.task, host, self.may_run(attempt.task, host)?, overrun)
    }

    /// When the task would end on that host, if the host has room for it and that is clearly sooner than by going on.
    fn offer_to_restart(&self, attempt: &Attempt, host: HostId, now: Seconds) -> Option<Estimate> {
        let (overrun, idle_left) = self.outlook(attempt, self.pool.get(attempt.host)?, now);
        let afresh = self.estimate(attempt.task, host, overrun).filter(|_| host != attempt.host)?;
        let afresh = Estimate { mean: afresh.mean + self.soonest_free(host, now)?, ..afresh };
        // The forecast may take a task that mostly waits for one that computes, which its measured pace shows up.
        let at_its_pace = idle_left * attempt.starvation.pace().recip();
        let staying = self.time_left(attempt, now).mean.min(at_its_pace);
        (afresh.mean < staying * (1.0 - LEAST_SHARE_GAINED)).then_some(afresh)
    }

    /// For a restart that the endgame's plan has put first in a free slot.
    pub(super) fn restart_if_sooner(&mut self, task: TaskId, seat: Slot, now: Seconds) {
        if let Some(attempt) = self.restartable(task)
            && self.offer_to_restart(attempt, seat.host, now).is_some()
        {
            self.restart(attempt.id, seat);
        }
    }

    /// Gives hosts that have nothing to do the starved tasks that would hold up the end.
    pub(super) fn restart_stragglers(&mut self, now: Seconds) {
        if !self.contending().any(|attempt| self.restartable(attempt.task).is_some()) {
            return;
        }
        let mut hosts =
            Vec::from_iter(self.pool.usable().map(|(host, _)| host).filter(|&host| self.is_at_leisure(host)));
        if hosts.is_empty() || !self.attention.affords(TASKS_CONSIDERED * hosts.len() + 4 * self.attention.slots) {
            return;
        }
        let caution = self.caution(now);
        let mut ends = self.running_ends(0.0, now);
        ends.sort_by_key(|&(end, task)| Reverse(end + self.tail(task).unwrap_or_default()));
        let best_offer = |engine: &Self, task: TaskId, hosts: &[HostId]| {
            let attempt = engine.restartable(task)?;
            let offers = hosts.iter().filter_map(|&host| Some((engine.offer_to_restart(attempt, host, now)?, host)));
            let (afresh, host) = offers.min_by_key(|(afresh, _)| afresh.cautious(caution))?;
            Some((*attempt, afresh, host))
        };
        // The sweep cannot end before this, whatever is restarted.
        let soonest = ends
            .iter()
            .take(TASKS_CONSIDERED)
            .map(|&(end, task)| best_offer(self, task, &hosts).map_or(end, |(_, afresh, _)| afresh.mean));
        let others_end = soonest.chain(self.longest_backlog(now)).max().unwrap_or_default();

        for &(_, task) in ends.iter().take(TASKS_CONSIDERED) {
            if self.attention.copies_planned.contains(&task) {
                continue;
            }
            let Some((attempt, afresh, host)) = best_offer(self, task, &hosts) else { continue };
            let slack = self.slack(task, now);
            let matters_after = if self.workload.after(task).is_empty() { others_end.max(slack) } else { slack };
            let delay = |time: Estimate| Seconds(time.law().excess(matters_after.0));
            let gain = delay(self.time_left(&attempt, now)) - delay(afresh);
            let free = self.lanes[host.index()].iter().position(|lane| lane.running.is_none() && !lane.is_promised);
            if let Some(slot) = free.filter(|_| gain > self.price_of_copy(task, Seconds::ZERO, now)) {
                self.restart(attempt.id, Slot { host, slot: slot as u32 });
                hosts.retain(|&other| self.is_at_leisure(other));
            }
        }
    }

    /// Asks the attempt to end, and keeps that slot, and as many more as the task needs there, until it has.
    fn restart(&mut self, id: AttemptId, seat: Slot) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.is_leaving = true;
        attempt.destination = Some(seat);
        let task = attempt.task;
        let width = self.width(task, seat.host) as usize;
        let lanes = &mut self.lanes[seat.host.index()];
        lanes[seat.slot as usize].running = Some(id);
        for lane in lanes.iter_mut().filter(|lane| lane.running.is_none()).take(width - 1) {
            lane.running = Some(id);
        }
        *self.restarts.entry(task).or_default() += 1;
        self.evictions.push(id);
    }

    /// The attempt has exited, so the slots that it kept on that host are free.
    pub(super) fn free_destination(&mut self, id: AttemptId, host: HostId) {
        for lane in self.lanes[host.index()].iter_mut().filter(|lane| lane.running == Some(id)) {
            lane.running = None;
        }
        self.stirred.insert(host);
        self.attention.alert();
        self.house(host);
    }

    /// The stopped attempt has ended. Its task goes first in the slot that was kept for it, if that is still there.
    pub(super) fn begin_again(&mut self, attempt: &Attempt, now: Seconds) -> Fate {
        if self.contenders_of(attempt.task).next().is_none() {
            self.failed_on.insert(attempt.task, attempt.host);
            let progress = &mut self.tasks[attempt.task.index()];
            progress.seat = attempt.destination;
            progress.rank = 0;
            self.timetable.stray();
            self.make_ready(vec![attempt.task], now);
        }
        Fate::Again
    }
}
