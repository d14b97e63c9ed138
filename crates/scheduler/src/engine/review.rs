//! When the engine thinks again, and how hard.

use gleaner_model::{Seconds, TaskId};

use super::{Engine, SchedulerConfig};
use crate::policies::{ExecutionMode, Steps};

/// Hosts fall behind without any event, so the engine looks again after this share of a running task's
/// time: its expected time, or its time so far if that is longer.
const REVIEW_SHARE: f64 = 0.125;
const SHORTEST_REVIEW: Seconds = Seconds(0.5);
/// Each start and each review pays for this many steps of thought, so that a large pool cannot make the
/// engine the bottleneck. A step is one task on one host.
const STEPS_AN_EVENT: u64 = 20_000;
/// Events come faster on a larger pool, so one event at each slot pays for no more than this together.
const STEPS_A_ROUND: u64 = 100 * STEPS_AN_EVENT;
const MOST_STEPS_SAVED: u64 = 1000 * STEPS_AN_EVENT;

#[derive(Clone, Debug)]
pub(super) struct Attention {
    /// When the engine last thought.
    pub(super) now: Seconds,
    /// What planning a whole graph again takes, once that has been asked.
    pub(super) steps_to_revise: Option<u64>,
    next_review: Option<Seconds>,
    pub(super) next_plan: Option<Seconds>,
    /// When a plan may next be made for hosts that have joined.
    pub(super) next_welcome: Seconds,
    /// The number of finished tasks at which what was learned about costs is worth a new plan.
    pub(super) next_lesson: usize,
    /// Something has happened since the engine last thought.
    is_alerted: bool,
    has_afterthought: bool,
    /// The lanes hold a plan that was made just now, so an idle slot is meant to be idle.
    pub(super) is_endgame_planned: bool,
    /// Running tasks of which that plan holds a copy or a restart, for a slot that is not free yet.
    pub(super) copies_planned: Vec<TaskId>,
    /// Some host had nothing to do when the engine last looked.
    pub(super) has_seen_leisure: bool,
    /// Those of the hosts in use.
    pub(super) slots: usize,
    /// How many deviations the deadline lies beyond the expected end, and when to work that out again.
    pub(super) slack: Option<f64>,
    pub(super) next_check: Seconds,
    steps_an_event: u64,
    steps_saved: u64,
    pub(super) steps_spent: u64,
}

impl Attention {
    pub(super) fn new(tactics: &SchedulerConfig, now: Seconds) -> Self {
        Self {
            now,
            steps_to_revise: None,
            next_review: None,
            next_plan: if let ExecutionMode::Replanned { every } = tactics.policy.mode {
                Some(now + every)
            } else {
                None
            },
            next_welcome: now,
            next_lesson: 0,
            is_alerted: true,
            has_afterthought: false,
            is_endgame_planned: false,
            copies_planned: Vec::new(),
            has_seen_leisure: false,
            slots: 0,
            slack: None,
            next_check: now,
            steps_an_event: STEPS_AN_EVENT,
            steps_saved: 10 * STEPS_AN_EVENT,
            steps_spent: 0,
        }
    }

    pub(super) fn alert(&mut self) {
        self.is_alerted = true;
    }

    pub(super) fn reward(&mut self) {
        let steps = self.steps_an_event.min(STEPS_A_ROUND / self.slots.max(1) as u64);
        self.steps_saved = (self.steps_saved + steps).min(MOST_STEPS_SAVED);
    }

    /// Takes the steps if they have been saved up.
    pub(super) fn affords(&mut self, steps: usize) -> bool {
        let Some(left) = self.steps_saved.checked_sub(steps as u64) else { return false };
        (self.steps_saved, self.steps_spent) = (left, self.steps_spent + steps as u64);
        true
    }
}

impl Engine {
    /// When to poll again even if nothing happens. Fresh news of hosts and attempts is of use just before.
    pub fn poll_timeout(&self) -> Option<Seconds> {
        let next_plan = self.attention.next_plan.filter(|_| self.has_waiting_work());
        [self.attention.next_review, next_plan, self.timetable.timeout(), self.carrier.timeout()]
            .into_iter()
            .flatten()
            .min()
    }

    /// For an engine that is replayed many times: it learns nothing, and each event pays for less thought.
    pub fn hurry(&mut self, steps_an_event: u64) {
        (self.attention.next_lesson, self.config.budget) = (usize::MAX, Steps(0));
        self.attention.steps_an_event = steps_an_event.min(STEPS_AN_EVENT);
        self.attention.steps_saved = self.attention.steps_saved.min(10 * steps_an_event);
    }

    pub fn steps_spent(&self) -> u64 {
        self.attention.steps_spent
    }

    /// Comes before free slots are filled.
    pub(super) fn think(&mut self, now: Seconds) {
        self.attention.now = now;
        self.lift_overdue_appointments(now);
        if let (ExecutionMode::Replanned { every }, Some(_)) =
            (self.mode(), self.attention.next_plan.take_if(|due| *due <= now))
        {
            self.attention.next_plan = Some(now + every);
            self.plan_again(now);
        }
        let is_review = self.attention.next_review.take_if(|due| *due <= now).is_some();
        if !std::mem::take(&mut self.attention.is_alerted) && !is_review || !self.is_adaptive() {
            return;
        }
        if is_review {
            self.attention.reward();
            self.stir_all();
        }
        self.attention.copies_planned.clear();
        self.mind_the_deadline(now);
        // On one slot, every order ends at the same time.
        self.attention.is_endgame_planned = self.attention.slots > 1
            && if self.timetable.entries.is_empty() {
                self.apply_lessons(now);
                self.plan_endgame(now)
            } else {
                self.revise(now)
            };
        (self.attention.is_alerted, self.attention.has_afterthought) = (false, true);
    }

    /// Comes after, when slots that are still free have nothing better to do than take over running tasks.
    pub(super) fn afterthought(&mut self, now: Seconds) {
        if !self.copies.is_empty() || !std::mem::take(&mut self.attention.has_afterthought) {
            return;
        }
        // While a timetable is sure to hold, nothing can be gained by departing from it.
        if self.is_near_the_end() && (self.timetable.entries.is_empty() || self.timetable.is_in_doubt) {
            self.cancel_losers(now);
            self.move_stragglers(now);
            self.restart_stragglers(now);
            self.speculate(now);
        }
        if self.attention.next_review.is_none() && self.could_act() {
            self.attention.next_review = Some(now + self.review_interval(now));
        }
    }

    /// Whether a review might find something to do.
    fn could_act(&self) -> bool {
        let has_choice = || {
            self.has_waiting_work()
                || self.timetable.timeout().is_some()
                || self
                    .contending()
                    .any(|attempt| self.may_copy(attempt.task) || self.may_move(attempt) || self.may_restart(attempt))
        };
        let is_shared = || self.pool.usable().nth(1).is_some() || self.pool.slots() > 1 && self.has_waiting_work();
        (self.is_near_the_end() || self.spared.is_some()) && has_choice() && is_shared()
    }

    pub(super) fn review_interval(&self, now: Seconds) -> Seconds {
        let latest = self.attempts.values().next_back();
        let time =
            latest.and_then(|attempt| Some(self.may_run(attempt.task, attempt.host)?.idle.max(now - attempt.started)));
        (time.unwrap_or_default() * REVIEW_SHARE).max(SHORTEST_REVIEW)
    }
}
