//! Asking the policy for a plan: at the start, and again for the tasks that have not begun.

use gleaner_model::{Bar, HostId, Plan, Seconds, TaskId, Workload};
use gleaner_predict::{Capacity, CostSource, Pool, horizon};

use super::preference::plan_by_rank;
use super::{Engine, State};
use crate::policies::{ExecutionMode, PlanningInput, SearchBudget, Steps, TooManyHosts};

/// A later plan is made while hosts are working, so it has to be quick.
const STEPS_TO_PLAN_AGAIN: u64 = 1_000_000;
/// With more tasks than this, no one task matters enough to put them in a better order.
pub(super) const MOST_TASKS_PLANNED_AGAIN: usize = 100_000;
/// About what a plan takes for each task, on a large pool.
pub(super) const PLANNING_A_TASK: Seconds = Seconds(2e-5);
/// Tasks stay spread over their parameters until this share of them has run, or this many.
const EXPLORED_SHARE: f64 = 0.1;
const MOST_EXPLORED: usize = 200;

impl Engine {
    pub(super) fn plan_first(&mut self, now: Seconds) -> Result<Plan, TooManyHosts> {
        self.attention.next_lesson =
            self.tally.done + ((self.tally.left as f64 * EXPLORED_SHARE) as usize).clamp(1, MOST_EXPLORED);
        self.count_slots();
        let horizon = self.horizon();
        self.pool.0.iter_mut().flatten().for_each(|capacity| *capacity = capacity.over(horizon));
        self.mind_the_deadline(now);
        let plan = match self.tally.left == self.workload.len() {
            true => self.plan(&self.workload, &[], |situation| self.ask(situation, self.config.budget))?,
            false => self.plan_the_rest(now, |situation, _| self.ask(situation, self.config.budget))?,
        };
        self.adopt(&plan, now);
        Ok(plan)
    }

    /// How the sweep would go on from now, running tasks first. It changes nothing.
    pub fn plan_ahead(&self, now: Seconds) -> Result<Plan, TooManyHosts> {
        let plan = self.plan_the_rest(now, |situation, _| self.ask(situation, self.config.budget))?;
        Ok(Plan {
            bars: self.running_bars(&self.storage_ahead(now), now).into_iter().chain(plan.bars).collect(),
            ..plan
        })
    }

    fn ask(&self, situation: &PlanningInput, steps: Steps) -> Result<Plan, TooManyHosts> {
        (self.config.policy.plan)(situation, SearchBudget { steps, seed: self.config.seed })
    }

    /// For the tasks that have not begun. The `planner` knows each by its position among them.
    fn plan_the_rest(
        &self,
        now: Seconds,
        planner: impl FnOnce(&PlanningInput, &[TaskId]) -> Result<Plan, TooManyHosts>,
    ) -> Result<Plan, TooManyHosts> {
        let tasks = Vec::from_iter(self.unfinished().filter(|task| self.tasks[task.index()].state != State::Running));
        let (rest, taken) = self.outset(&tasks, now);
        let mut plan = self.plan(&rest, &taken, |situation| planner(situation, &tasks))?;
        plan.bars.iter_mut().chain(&mut plan.duplicates).for_each(|bar| bar.task = tasks[bar.task.index()]);
        plan.turns.iter_mut().for_each(|task| *task = tasks[task.index()]);
        Ok(plan)
    }

    /// Tasks that were first taken to cost the same are put longest first, once their costs are learned.
    pub(super) fn apply_lessons(&mut self, now: Seconds) {
        if self.tally.done < self.attention.next_lesson {
            return;
        }
        self.attention.next_lesson = 3 * self.tally.done;
        let is_learned =
            |task| matches!(self.costs.source(&self.workload.demand(task).needs), Some(CostSource::Learned { .. }));
        // A better order saves no more than the longest task takes.
        let planning = PLANNING_A_TASK * self.tally.left as f64;
        let is_long = |task| Seconds(self.costs.work(self.workload.demand(task)).0) > planning;
        if self.tally.left <= MOST_TASKS_PLANNED_AGAIN
            && self.unfinished().any(is_learned)
            && self.unfinished().any(is_long)
        {
            self.plan_again(now);
        }
    }

    pub(super) fn plan_again(&mut self, now: Seconds) {
        let budget = Steps(if self.is_adaptive() { self.config.budget.0.min(STEPS_TO_PLAN_AGAIN) } else { 0 });
        self.replace_plan(now, |engine, situation, _| engine.ask(situation, budget));
        self.attention.steps_spent += 50 * self.tally.left as u64;
    }

    /// The old plan's duplicates and transfers end with it, apart from those that attempts wait for.
    pub(super) fn replace_plan(
        &mut self,
        now: Seconds,
        planner: impl FnOnce(&Self, &PlanningInput, &[TaskId]) -> Result<Plan, TooManyHosts>,
    ) {
        self.drop_duplicates();
        self.attempts.values_mut().for_each(|attempt| attempt.rank = u32::from(!attempt.is_duplicate));
        let former = self.carrier.want_nothing();
        self.supply_all(now);
        self.carrier.keep_order(&former);
        // If the policy refuses a pool that has grown, tasks stay where they are.
        let Ok(plan) = self.plan_the_rest(now, |situation, tasks| planner(self, situation, tasks)) else { return };
        let ready = Vec::from_iter(self.unfinished().filter(|task| self.tasks[task.index()].state == State::Ready));
        ready.iter().for_each(|&task| _ = self.unseat(task));
        // Ranks are given anew, and those of running tasks must not stand for others' appointments.
        self.tasks.iter_mut().for_each(|task| task.rank = 0);
        self.adopt(&plan, now);
        self.make_ready(ready, now);
    }

    fn plan(
        &self,
        workload: &Workload,
        running: &[Bar],
        planner: impl FnOnce(&PlanningInput) -> Result<Plan, TooManyHosts>,
    ) -> Result<Plan, TooManyHosts> {
        let horizon = self.horizon();
        let view = |(index, capacity): (usize, &Option<Capacity>)| {
            let (host, capacity) = (HostId::new(index), (*capacity)?);
            let is_myopic = matches!(self.mode(), ExecutionMode::Replanned { .. });
            (!self.is_spared(host))
                .then(|| if is_myopic { self.as_it_looks(host, capacity) } else { capacity.over(horizon) })
        };
        let pool = Pool(self.pool.0.iter().enumerate().map(view).collect());
        plan_by_rank(&PlanningInput { workload, pool: &pool, costs: &self.costs, running }, planner)
    }

    /// As the Network Weather Service sees a host: a new process shares a CPU with all that is there, guests included.
    fn as_it_looks(&self, host: HostId, capacity: Capacity) -> Capacity {
        let guests = 1.0 - f64::from(self.free_slots(host)) / f64::from(capacity.slots);
        let share = 1.0 / (1.0 + (1.0 - capacity.spare_now()) + guests);
        Capacity { queue: capacity.queue.at_utilization(1.0 - share), ..capacity }
    }

    /// About how long the unfinished tasks will take, which is the time over which load matters.
    pub fn horizon(&self) -> Seconds {
        let works = self.unfinished().map(|task| self.costs.work(self.workload.demand(task)));
        let hosts = self.pool.usable().filter(|(host, _)| !self.is_spared(*host)).map(|(_, capacity)| capacity);
        let planned = (self.timetable.end - self.attention.now) * f64::from(!self.timetable.entries.is_empty());
        if self.knows_costs() { horizon(works, hosts).max(planned) } else { Seconds::HOUR }
    }
}
