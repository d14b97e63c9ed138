//! `auto` on a graph: when the run departs from the plan, what has not begun is planned again.

use gleaner_model::{HostId, Seconds, TaskId};
use gleaner_predict::{Capacity, CostBelief};

use super::timetable::Timetable;
use super::{Attempt, Engine};
use crate::policies::{self, SearchBudget, Steps};

/// For the search that follows, if so many have been saved up.
const STEPS_TO_SEARCH: u64 = 60_000;
/// Far from the end, a plan stands for this share of its length.
const LEAST_SHARE_KEPT: f64 = 0.02;
/// A task is worth hastening if the chain that it heads ends after this share of the time that is left.
const NEARLY_CRITICAL: f64 = 0.7;

impl Engine {
    /// Returns whether the lanes hold a plan that is up to date.
    pub(super) fn revise(&mut self, now: Seconds) -> bool {
        if !self.timetable.is_astray {
            let running = self.running_ends(0.0, now).into_iter().filter(|&(_, task)| self.is_computing(task));
            Vec::from_iter(running).into_iter().for_each(|(left, task)| self.check_punctuality(task, now + left));
        }
        if !self.timetable.is_astray {
            return true;
        }
        // With many tasks to a slot, idle slots can take waiting work meanwhile.
        let Timetable { made, end, .. } = self.timetable;
        if !self.has_few_left() && now > made && now - made < (end - made) * LEAST_SHARE_KEPT && self.has_waiting_work()
        {
            return false;
        }
        let share = self.tally.left as f64 / self.workload.len() as f64;
        let whole = self.attention.steps_to_revise.unwrap_or_else(|| policies::steps_to_revise(&self.planning_input()));
        self.attention.steps_to_revise = Some(whole);
        if !self.attention.affords((whole as f64 * (0.1 + 0.9 * share)) as usize) {
            return false;
        }
        let search =
            Some(self.config.budget.0.min(STEPS_TO_SEARCH)).filter(|&steps| self.attention.affords(steps as usize));
        let effort = SearchBudget { steps: Steps(search.unwrap_or(0)), seed: self.config.seed ^ self.next_attempt };
        self.replace_plan(now, |engine, situation, tasks| {
            Ok(policies::revise(situation, &engine.as_planned(tasks), effort))
        });
        true
    }

    /// Whether the task's end is a matter of its hosts alone, and not of transfers.
    fn is_computing(&self, task: TaskId) -> bool {
        self.contenders_of(task).all(|attempt| attempt.has_begun && !attempt.has_exited)
    }

    /// The order and the hosts that those tasks have now. Each is known by its position among them.
    fn as_planned(&self, tasks: &[TaskId]) -> Vec<(TaskId, HostId)> {
        let placed = self.timetable.turns.iter().filter_map(|task| {
            Some((TaskId::new(tasks.binary_search(task).ok()?), self.tasks[task.index()].seat?.host))
        });
        placed.collect()
    }

    /// The longest chain of tasks that wait for this one, if that is known.
    pub(super) fn tail(&self, task: TaskId) -> Option<Seconds> {
        self.timetable.entries.get(task.index()).map(|entry| entry.tail)
    }

    /// For how long from now a running task can go on without holding up the end.
    pub(super) fn slack(&self, task: TaskId, now: Seconds) -> Seconds {
        let slack = self.tail(task).map(|tail| (self.timetable.end - now) * NEARLY_CRITICAL - tail);
        slack.unwrap_or_default().max(Seconds::ZERO)
    }

    /// A task that ends between a host's reports tells what pace the host has now.
    pub(super) fn infer_load(&mut self, attempt: &Attempt, now: Seconds) {
        let (demand, elapsed) = (self.workload.demand(attempt.task), now - attempt.heard);
        let is_news = self.is_adaptive()
            && self.tail(attempt.task).is_some()
            && attempt.done == Seconds::ZERO
            && !attempt.has_exited;
        let Some(capacity) = self.pool.get(attempt.host).filter(|_| is_news && elapsed >= Seconds(1.0)) else { return };
        let is_exact = self.costs.belief(&[demand]) == CostBelief::default();
        let Some(trend) = capacity.trend.filter(|_| is_exact) else { return };
        let present = (1.0 - self.costs.idle_time(demand, attempt.host, capacity) / elapsed).max(0.0);
        let trend = Some(trend.seeing(present, capacity.queue.utilization()));
        self.pool.0[attempt.host.index()] = Some(Capacity { trend, present: Some(present), ..*capacity });
    }
}
