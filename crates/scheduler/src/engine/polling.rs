//! What the engine asks for: attempts to start, stop and evict, and transfers. It plans and reviews when it is polled.

use gleaner_model::{AttemptId, HostId, Plan, Seconds, TaskId, Transfer};

use super::Engine;
use super::decide::endgame::{self, EndgamePlan};
use super::decide::planning::{self, PlanningProblem};
use super::decide::restarts::{self, RestartSearch};
use super::decide::speculation::{self, StragglerSearch};
use super::decide::{migration, next_task, placement, preferred_host};
use super::schedule::{Attempt, Duplicate, Schedule, Slot, Turn};
use crate::policies::{self, ExecutionMode, SearchBudget, Steps, TooManyHosts};
use crate::tasks::TaskState;

/// A later plan is made while hosts are working, so it has to be quick.
const STEPS_TO_PLAN_AGAIN: u64 = 1_000_000;
/// The steps for the search that follows the revision of a timed plan, if so many have been saved up.
const STEPS_TO_SEARCH: u64 = 60_000;
/// Hosts come in crowds, and a plan for each would leave no time for anything else. So the next plan for new hosts
/// waits this many times as long as a plan takes.
const REST_AFTER_A_PLAN: f64 = 20.0;

/// What the latest review has found and decided.
#[derive(Clone, Debug, Default)]
pub(super) struct ReviewOutcome {
    /// The queues hold a plan that is up to date, so an idle slot is meant to be idle.
    is_plan_fresh: bool,
    /// Running tasks of which that plan holds a copy or a restart, for a slot that is not free yet.
    provided_for: Vec<TaskId>,
    /// The copies that have yet to be polled.
    copies: Vec<(TaskId, HostId)>,
    /// Some host had nothing to do when the engine last looked.
    saw_idle_host: bool,
    /// The steps that planning the whole graph again takes, once that has been asked.
    steps_to_revise: Option<u64>,
}

impl ReviewOutcome {
    pub(super) fn forget_copies_to(&mut self, host: HostId) {
        self.copies.retain(|&(_, to)| to != host);
    }
}

/// What the driver polls.
impl Engine {
    /// The next attempt to start, under an id of the engine's choice.
    pub(crate) fn poll_start(&mut self, now: Seconds) -> Option<Attempt> {
        let id = self.schedule.attempts.unused_id();
        self.poll_start_as(now, |_, _| id)
    }

    /// The next attempt to start, under the id that `id_for` gives an attempt of that task on that host.
    pub(crate) fn poll_start_as(
        &mut self,
        now: Seconds,
        id_for: impl FnOnce(TaskId, HostId) -> AttemptId,
    ) -> Option<Attempt> {
        if !self.is_planned() {
            return None;
        }
        self.review(now);
        // Every slot starts its own work before any takes another's.
        let mut own = None;
        while own.is_none()
            && let Some(host) = self.agenda.first_woken()
        {
            if let Some(duplicate) = next_task::next_duplicate(&self.schedule, host) {
                return Some(self.start_duplicate(id_for(duplicate.task, host), duplicate, now));
            }
            own = next_task::next_to_start(&self.schedule, host).map(|task| (task, host));
            if own.is_none() {
                self.agenda.note_out_of_own_work(host);
            }
        }
        let Some((task, host)) = own.or_else(|| self.others_work(now)).or_else(|| self.next_copy(now)) else {
            return self.start_chunk(id_for, now);
        };
        let host = preferred_host(&self.schedule, task, host);
        Some(self.start(id_for(task, host), task, host, now))
    }

    /// The next attempt to stop, as it is no longer wanted. Its end is still to be reported.
    pub(crate) fn poll_cancel(&mut self) -> Option<AttemptId> {
        self.schedule.attempts.pop_cancelled()
    }

    /// The next attempt to end so that its task can run elsewhere, with a checkpoint if it saves one. Its end is still
    /// to be reported.
    pub(crate) fn poll_evict(&mut self) -> Option<AttemptId> {
        self.schedule.attempts.pop_evicted()
    }

    /// The next transfer to start. Poll this after `poll_start`.
    pub(crate) fn poll_transfer(&mut self, now: Seconds) -> Option<Transfer> {
        self.schedule.transfers.poll(now)
    }

    /// When to poll again even if nothing happens. Fresh news of hosts and attempts is of use just before.
    pub fn poll_timeout(&self) -> Option<Seconds> {
        let Schedule { queues, timetable, transfers, splits, .. } = &self.schedule;
        let next_plan = self.agenda.next_plan().filter(|_| queues.has_waiting_work());
        let timeouts =
            [self.agenda.next_review(), next_plan, timetable.timeout(), transfers.timeout(), splits.next_review()];
        timeouts.into_iter().flatten().min().filter(|_| self.is_planned())
    }

    /// A task for an idle host from another host's queue, or under a blind policy a copy of a running one.
    fn others_work(&mut self, now: Seconds) -> Option<(TaskId, HostId)> {
        while let Some(host) = self.agenda.first_out_of_work() {
            let task = match self.mode() {
                _ if !self.schedule.is_idle(host) => None,
                ExecutionMode::Adaptive if !self.last_review.is_plan_fresh => {
                    let task = self.stealing.task_to_take(&self.schedule, host, now);
                    self.last_review.saw_idle_host |= task.is_none();
                    task
                }
                ExecutionMode::Queue { copies } => speculation::least_copied(&self.schedule, host, copies),
                _ => None,
            };
            if let Some(task) = task {
                return Some((task, host));
            }
            self.agenda.note_nothing_to_take(host);
            self.schedule.splits.offer(host);
        }
        None
    }

    fn next_copy(&mut self, now: Seconds) -> Option<(TaskId, HostId)> {
        if self.last_review.copies.is_empty() && self.agenda.take_look_at_stragglers() {
            self.review_stragglers(now);
        }
        while let Some((task, host)) = self.last_review.copies.pop() {
            if self.tasks().state(task) == TaskState::Running && self.schedule.could_start(task, host) {
                return Some((task, host));
            }
        }
        None
    }

    pub(super) fn start(&mut self, id: AttemptId, task: TaskId, host: HostId, now: Seconds) -> Attempt {
        self.unbook(task);
        let planned = self.dequeue(task);
        let schedule = &mut self.schedule;
        if schedule.tasks.state(task) == TaskState::Running {
            schedule.attempts.count_copy(task);
        }
        schedule.tasks.start(task);

        let width = schedule.width(task, host);
        let slots = placement::slots_to_take(schedule, host, planned, width);
        for &slot in &slots {
            schedule.slots.occupy(slot, id);
            schedule.slots.set_awaits_copy(slot, false);
        }
        if slots.len() < width as usize {
            schedule.slots.note_unseated(host, id);
        }
        let head_start = match schedule.hosts.capacity(host) {
            Some(capacity) if schedule.attempts.checkpoint_of(task).is_some() => schedule.head_start(
                task,
                capacity,
                schedule.costs.idle_time(schedule.workload.demand(task), host, capacity),
            ),
            _ => Seconds::ZERO,
        };
        let slot = slots.first().copied().unwrap_or(Slot { host, index: 0 });
        let attempt =
            Attempt { head_start, done: head_start, ..Attempt::new(id, task, schedule.queues.rank(task), slot, now) };
        schedule.attempts.add(attempt);
        schedule.resources.take(&schedule.workload, id, task, host);
        if planned.is_none_or(|planned| planned.host != host) {
            schedule.timetable.depart();
        }

        self.drop_overtaken_duplicates(&slots, attempt.rank, now);
        self.request_transfers(&attempt, now);
        self.budget.earn(self.schedule.hosts.slots_in_use());
        if matches!(self.mode(), ExecutionMode::Queue { copies: 2.. }) && self.schedule.queues.is_shared_empty() {
            self.wake_all();
        }
        attempt
    }

    fn start_duplicate(&mut self, id: AttemptId, duplicate: Duplicate, now: Seconds) -> Attempt {
        self.forget_duplicate(duplicate);
        let Duplicate { task, rank, slot } = duplicate;
        let attempt = Attempt { is_duplicate: true, ..Attempt::new(id, task, rank, slot, now) };
        self.schedule.slots.occupy(slot, id);
        self.schedule.attempts.add(attempt);
        self.schedule.transfers.presume_present(self.schedule.workload.file_graph.inputs(task));
        self.request_transfers(&attempt, now);
        attempt
    }

    /// The duplicates that an attempt of that rank has passed in those slots give way to transfers.
    fn drop_overtaken_duplicates(&mut self, slots: &[Slot], rank: u32, now: Seconds) {
        let in_slots = slots.iter().flat_map(|&slot| self.schedule.duplicates.in_slot(slot));
        let overtaken = Vec::from_iter(in_slots.filter(|duplicate| duplicate.rank <= rank));
        for &duplicate in &overtaken {
            self.forget_duplicate(duplicate);
        }
        if !overtaken.is_empty() {
            self.request_all_transfers(now);
        }
    }
}

/// Reviews.
impl Engine {
    /// Brings the plan up to date, before free slots are filled.
    fn review(&mut self, now: Seconds) {
        self.schedule.polled = now;
        while let Some(host) = self.schedule.timetable.unbook_overdue(now) {
            self.agenda.wake([host]);
            self.agenda.note_news();
        }
        if let ExecutionMode::Replanned { every } = self.mode()
            && self.agenda.take_due_plan(every, now)
        {
            self.plan_again(now);
        }
        let is_due = self.agenda.take_due_review(now);
        let has_news = self.agenda.take_news();
        if !self.is_adaptive() || !is_due && !has_news {
            return;
        }
        if is_due {
            self.budget.earn(self.schedule.hosts.slots_in_use());
            self.wake_all();
        }
        self.last_review.provided_for.clear();
        self.check_deadline(now);
        self.last_review.is_plan_fresh = if self.schedule.hosts.slots_in_use() <= 1 {
            // On one slot, every order ends at the same time.
            false
        } else if self.schedule.timetable.is_timed() {
            self.revise_timed_plan(now)
        } else {
            if self.agenda.take_due_plan_for_costs(self.tally().done)
                && planning::are_learned_costs_worth_a_plan(&self.schedule)
            {
                self.plan_again(now);
            }
            self.plan_endgame(now)
        };
        self.agenda.note_reviewed();
    }

    /// Ends a review, once the slots that are still free have nothing better to do than take over running tasks.
    fn review_stragglers(&mut self, now: Seconds) {
        // While a timed plan is sure to hold, nothing can be gained by departing from it.
        if self.is_near_the_end() && (!self.schedule.timetable.is_timed() || self.schedule.timetable.is_in_doubt()) {
            for loser in speculation::losers(&self.schedule, now) {
                self.cancel(loser);
            }
            for id in migration::attempts_to_move(&self.schedule, now) {
                self.schedule.attempts.evict(id, None);
            }
            self.restart_stragglers(now);
            self.copy_stragglers(now);
        }
        if self.agenda.next_review().is_none() && self.could_review_help() {
            self.agenda.set_next_review(now + self.schedule.review_interval(now));
        }
    }

    fn restart_stragglers(&mut self, now: Seconds) {
        if !self.contending().any(|attempt| restarts::restartable(&self.schedule, attempt.task).is_some()) {
            return;
        }
        let Some(search) = self.straggler_search(self.schedule.idle_hosts(), now) else { return };
        let mut search = RestartSearch::new(&self.schedule, search, now);
        while let Some((id, slot)) = search.next(&self.schedule, now) {
            self.restart(id, slot);
        }
    }

    fn copy_stragglers(&mut self, now: Seconds) {
        let idle_hosts = self.schedule.idle_hosts();
        self.last_review.saw_idle_host = !idle_hosts.is_empty();
        if !idle_hosts.is_empty()
            && self.contending().any(|attempt| self.schedule.needs(attempt.task).may_copy)
            && let Some(search) = self.straggler_search(idle_hosts, now)
        {
            self.last_review.copies = speculation::copies_to_start(&self.schedule, search, now);
        }
    }

    /// `None` if no host is idle, or the search cannot be afforded.
    fn straggler_search(&mut self, idle_hosts: Vec<HostId>, now: Seconds) -> Option<StragglerSearch> {
        if idle_hosts.is_empty()
            || !self.budget.try_spend(speculation::steps_to_search(&self.schedule, idle_hosts.len()))
        {
            return None;
        }
        Some(StragglerSearch {
            idle_hosts,
            longest_backlog: self.stealing.longest_backlog(&self.schedule, now),
            provided_for: self.last_review.provided_for.clone(),
            risk: self.deadline.risk(&self.schedule, now),
        })
    }

    /// Asks the attempt to end, and keeps that slot, and as many more as its task needs there, until it has.
    fn restart(&mut self, id: AttemptId, slot: Slot) {
        let Some(attempt) = self.schedule.attempts.get(id) else { return };
        let width = self.schedule.width(attempt.task, slot.host) as usize;
        self.schedule.attempts.evict(id, Some(slot));
        self.schedule.slots.occupy(slot, id);
        self.schedule.slots.occupy_any(slot.host, id, width - 1);
    }

    /// Whether slots may run out of work before long.
    fn is_near_the_end(&self) -> bool {
        self.schedule.has_few_left()
            || self.schedule.workload.has_dependencies()
            || self.schedule.timetable.is_timed()
            || self.last_review.saw_idle_host
    }

    /// Whether a review without an event might find something to do.
    fn could_review_help(&self) -> bool {
        let schedule = &self.schedule;
        let could_escape = |attempt: &Attempt| {
            speculation::may_copy(schedule, attempt.task)
                || migration::may_move(schedule, attempt)
                || restarts::may_restart(schedule, attempt)
        };
        if !self.is_near_the_end() && !schedule.hosts.has_chosen() {
            return false;
        }
        let has_waiting_work = schedule.queues.has_waiting_work();
        let has_choice =
            has_waiting_work || schedule.timetable.timeout().is_some() || self.contending().any(could_escape);
        let has_other_slot =
            schedule.hosts.usable().nth(1).is_some() || schedule.hosts.pool().slots() > 1 && has_waiting_work;
        has_choice && has_other_slot
    }

    /// Has a frugal sweep use just the hosts that its deadline needs.
    pub(super) fn check_deadline(&mut self, now: Seconds) {
        let Some(spared) = self.deadline.check(&self.schedule, &mut self.budget, now) else { return };
        if self.schedule.hosts.set_spared(spared) {
            for task in Vec::from_iter(self.unfinished()) {
                self.call_up_host_for(task);
            }
            if self.schedule.queues.has_waiting_work() {
                self.plan_again(now);
            }
        }
    }
}

/// Plans.
impl Engine {
    /// A host that joins late takes others' tasks one by one. With a plan that has work for it, it can be sent work
    /// ahead. Returns false if it is too soon after the last such plan.
    pub(crate) fn plan_for_new_hosts(&mut self, now: Seconds) -> bool {
        if !self.agenda.may_plan_for_new_hosts(now) {
            return false;
        }
        if self.is_adaptive()
            && self.schedule.queues.has_waiting_work()
            && let Some(planning) = planning::time_to_plan_again(&self.schedule)
        {
            self.plan_again(now);
            self.agenda.put_off_plan_for_new_hosts(now + planning * REST_AFTER_A_PLAN);
        }
        true
    }

    fn plan_again(&mut self, now: Seconds) {
        let steps = Steps(if self.is_adaptive() { self.schedule.config.budget.0.min(STEPS_TO_PLAN_AGAIN) } else { 0 });
        self.replace_plan(now, |schedule, problem| problem.solve(&schedule.costs, &schedule.config, steps));
        self.budget.count_unavoidable(50 * self.schedule.open_count() as u64);
    }

    /// Plans again what has not begun, if the run has departed from a timed plan. Returns whether the plan is up to date.
    fn revise_timed_plan(&mut self, now: Seconds) -> bool {
        if !self.schedule.timetable.is_off_plan() {
            for (left, task) in self.schedule.running_ends(0.0, now) {
                // While files are on their way, a task's end is not a matter of its host alone.
                if self.contenders_of(task).all(|attempt| attempt.has_begun && !attempt.has_exited) {
                    self.schedule.timetable.check_end(task, now + left);
                }
            }
        }
        if !self.schedule.timetable.is_off_plan() {
            return true;
        }
        if planning::is_too_soon_to_revise(&self.schedule, now) {
            return false;
        }
        let schedule = &self.schedule;
        let whole = *self
            .last_review
            .steps_to_revise
            .get_or_insert_with(|| policies::steps_to_revise(&schedule.planning_input()));
        let share_left = schedule.open_count() as f64 / schedule.workload.len() as f64;
        if !self.budget.try_spend((whole as f64 * (0.1 + 0.9 * share_left)) as usize) {
            return false;
        }
        let wanted = schedule.config.budget.0.min(STEPS_TO_SEARCH);
        let steps = Steps(if self.budget.try_spend(wanted as usize) { wanted } else { 0 });
        let budget = SearchBudget { steps, seed: schedule.config.seed ^ schedule.attempts.started() };
        self.replace_plan(now, |schedule, problem| {
            problem
                .solve_with(&schedule.costs, |input| Ok(policies::revise(input, &problem.as_planned(schedule), budget)))
        });
        true
    }

    /// Returns whether the queues now hold an endgame's plan.
    fn plan_endgame(&mut self, now: Seconds) -> bool {
        if self.last_review.is_plan_fresh {
            self.schedule.slots.await_no_copies();
        }
        let risk = self.deadline.risk(&self.schedule, now);
        let Some(plan) = endgame::plan(&self.schedule, &mut self.budget, risk, now) else { return false };
        let EndgamePlan { waiting, copies, restarts, provided_for } = plan;
        for (task, rank, slot) in waiting {
            self.dequeue(task);
            self.schedule.queues.plan(task, rank, None);
            self.enqueue(task, slot);
        }
        for (task, slot) in copies {
            self.schedule.slots.set_awaits_copy(slot, true);
            self.last_review.copies.push((task, slot.host));
        }
        for (task, slot) in restarts {
            if let Some(attempt) = restarts::restartable(&self.schedule, task)
                && restarts::time_if_restarted(&self.schedule, attempt, slot.host, now).is_some()
            {
                self.restart(attempt.id, slot);
            }
        }
        self.last_review.provided_for = provided_for;
        true
    }

    /// The old plan's duplicates and transfers end with it, apart from the transfers that attempts wait for.
    fn replace_plan(
        &mut self,
        now: Seconds,
        solve: impl FnOnce(&Schedule, &PlanningProblem) -> Result<Plan, TooManyHosts>,
    ) {
        self.cancel_duplicates();
        self.schedule.attempts.rank_first();
        let wanted = self.schedule.transfers.want_nothing();
        self.request_all_transfers(now);
        self.schedule.transfers.keep_order(&wanted);
        // If the policy refuses a pool that has grown, tasks stay where they are.
        let Ok(plan) = solve(&self.schedule, &PlanningProblem::of_the_rest(&self.schedule, now)) else { return };
        for task in Vec::from_iter(self.states().tasks(TaskState::Ready)) {
            self.dequeue(task);
        }
        // Ranks are given anew, and those of running tasks must not stand for others' bookings.
        self.schedule.queues.forget_ranks();
        self.adopt(&plan, now);
    }

    /// Queues the ready tasks as the plan says. Its times count from `now`, and no task may be queued yet.
    pub(super) fn adopt(&mut self, plan: &Plan, now: Seconds) {
        let schedule = &mut self.schedule;
        self.agenda.wake(schedule.timetable.booked_hosts());
        schedule.timetable = planning::timetable(schedule, plan, now);
        let mut bars = plan.bars.iter().peekable();
        let mut duplicates = plan.duplicates.iter().peekable();
        for rank in 1.. {
            let duplicate =
                duplicates.next_if(|it| bars.peek().is_none_or(|bar| (it.start, it.end) < (bar.start, bar.end)));
            let Some(bar) = duplicate.or_else(|| bars.next()) else { break };
            let slot = Slot { host: bar.host, index: bar.slot };
            let state = schedule.tasks.state(bar.task);
            if duplicate.is_some() {
                schedule.duplicates.add(Duplicate { task: bar.task, rank, slot });
                self.agenda.wake([bar.host]);
            } else if planning::is_to_be_planned(state) {
                schedule.queues.plan(bar.task, rank, Some(slot));
            } else {
                // The task has begun or ended while the plan was being made.
                continue;
            }
            if schedule.timetable.is_timed() && state != TaskState::Held {
                schedule.timetable.book(rank, bar);
            }
        }
        // A shared queue does not know where a task will run, so it sends nothing ahead.
        if !schedule.has_one_queue() {
            for shipment in &plan.transfers {
                schedule.transfers.want(shipment.transfer, Turn::Planned(now + shipment.start));
            }
        }
        self.queue_as_planned(self.states().tasks(TaskState::Ready).collect(), now);
    }
}
