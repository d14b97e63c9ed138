//! When the engine has to think again, and how much thought it can afford.

use std::collections::BTreeSet;

use gleaner_model::{HostId, Seconds};

use crate::policies::ExecutionMode;

/// Each start and each review pays for this many steps of thought, so that a large pool cannot make the engine the
/// bottleneck. A step is one task on one host.
const STEPS_AN_EVENT: u64 = 20_000;
/// Events come faster on a larger pool, so one event at each slot pays for no more than this together.
const STEPS_A_ROUND: u64 = 100 * STEPS_AN_EVENT;
const MOST_STEPS_SAVED: u64 = 1000 * STEPS_AN_EVENT;

/// What the engine has yet to look at.
///
/// A *review* is a look at the whole schedule, under an adaptive policy. It comes after any event that matters, and
/// from time to time near the end, as hosts fall behind without any event.
#[derive(Clone, Debug)]
pub(super) struct Agenda {
    /// Hosts where something has happened that may let a task start.
    woken: BTreeSet<HostId>,
    /// Those of them that had no work of their own to start, and have yet to look for others'.
    out_of_work: BTreeSet<HostId>,
    /// Something has happened since the last review.
    has_news: bool,
    /// The last review has yet to look at the running tasks, which comes after free slots are filled.
    owes_look_at_stragglers: bool,
    next_review: Option<Seconds>,
    /// When a policy that plans at fixed intervals does so next.
    next_plan: Option<Seconds>,
    /// When a plan may next be made for hosts that have joined.
    next_plan_for_new_hosts: Seconds,
    /// The number of finished tasks at which what was learned about costs is worth a new plan.
    next_plan_for_costs: usize,
}

/// The steps of thought that events have paid for. Steps, unlike seconds, give the same decisions on every machine.
#[derive(Clone, Debug)]
pub(super) struct StepBudget {
    steps_an_event: u64,
    saved: u64,
    spent: u64,
}

impl Agenda {
    pub(super) fn new(mode: ExecutionMode, next_plan_for_costs: usize, now: Seconds) -> Self {
        Self {
            woken: BTreeSet::new(),
            out_of_work: BTreeSet::new(),
            has_news: true,
            owes_look_at_stragglers: false,
            next_review: None,
            next_plan: if let ExecutionMode::Replanned { every } = mode { Some(now + every) } else { None },
            next_plan_for_new_hosts: now,
            next_plan_for_costs,
        }
    }

    pub(super) fn wake(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.woken.extend(hosts);
    }

    pub(super) fn first_woken(&self) -> Option<HostId> {
        self.woken.first().copied()
    }

    pub(super) fn note_out_of_own_work(&mut self, host: HostId) {
        self.woken.remove(&host);
        self.out_of_work.insert(host);
    }

    pub(super) fn first_out_of_work(&self) -> Option<HostId> {
        self.out_of_work.first().copied()
    }

    pub(super) fn note_nothing_to_take(&mut self, host: HostId) {
        self.out_of_work.remove(&host);
    }

    /// Asks for a review at the next poll.
    pub(super) fn note_news(&mut self) {
        self.has_news = true;
    }

    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub(super) fn next_review(&self) -> Option<Seconds> {
        self.next_review
    }

    pub(super) fn set_next_review(&mut self, at: Seconds) {
        self.next_review = Some(at);
    }

    pub(super) fn take_due_review(&mut self, now: Seconds) -> bool {
        self.next_review.take_if(|due| *due <= now).is_some()
    }

    /// What the review itself has changed is no news.
    pub(super) fn note_reviewed(&mut self) {
        self.has_news = false;
        self.owes_look_at_stragglers = true;
    }

    pub(super) fn take_look_at_stragglers(&mut self) -> bool {
        std::mem::take(&mut self.owes_look_at_stragglers)
    }

    pub(super) fn next_plan(&self) -> Option<Seconds> {
        self.next_plan
    }

    /// Whether a plan at a fixed interval is due. If it is, the next one comes after `every`.
    pub(super) fn take_due_plan(&mut self, every: Seconds, now: Seconds) -> bool {
        let is_due = self.next_plan.is_some_and(|due| due <= now);
        if is_due {
            self.next_plan = Some(now + every);
        }
        is_due
    }

    pub(super) fn may_plan_for_new_hosts(&self, now: Seconds) -> bool {
        now >= self.next_plan_for_new_hosts
    }

    pub(super) fn put_off_plan_for_new_hosts(&mut self, until: Seconds) {
        self.next_plan_for_new_hosts = until;
    }

    /// Whether, with so many tasks done, a plan for the learned costs is due. The next is due at three times as many.
    pub(super) fn take_due_plan_for_costs(&mut self, done: usize) -> bool {
        let is_due = done >= self.next_plan_for_costs;
        if is_due {
            self.next_plan_for_costs = 3 * done;
        }
        is_due
    }

    pub(super) fn never_plan_for_costs(&mut self) {
        self.next_plan_for_costs = usize::MAX;
    }
}

impl Default for StepBudget {
    fn default() -> Self {
        Self { steps_an_event: STEPS_AN_EVENT, saved: 10 * STEPS_AN_EVENT, spent: 0 }
    }
}

impl StepBudget {
    pub(super) fn spent(&self) -> u64 {
        self.spent
    }

    /// Adds what one event pays for, in a pool of so many slots.
    pub(super) fn earn(&mut self, slots: usize) {
        let steps = self.steps_an_event.min(STEPS_A_ROUND / slots.max(1) as u64);
        self.saved = (self.saved + steps).min(MOST_STEPS_SAVED);
    }

    /// Takes the steps if they have been saved up, and returns whether it did.
    pub(super) fn try_spend(&mut self, steps: usize) -> bool {
        let Some(left) = self.saved.checked_sub(steps as u64) else { return false };
        self.saved = left;
        self.spent += steps as u64;
        true
    }

    /// Counts steps that had to be taken, whatever was saved.
    pub(super) fn count_unavoidable(&mut self, steps: u64) {
        self.spent += steps;
    }

    /// Has each event pay for no more than so many steps.
    pub(super) fn limit(&mut self, steps_an_event: u64) {
        self.steps_an_event = steps_an_event.min(STEPS_AN_EVENT);
        self.saved = self.saved.min(10 * steps_an_event);
    }
}
