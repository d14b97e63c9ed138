//! What a forecast's times do not show: tasks that have failed, and tasks that may hang. Every chance of meeting a
//! deadline that users see is worked out here, so that they all agree.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gleaner_api::documents::basis::{rough_chance, rough_time};
use gleaner_api::documents::{DeadlineChance, HangingTask, Hangs, count};
use gleaner_model::{Probability, Seconds};
use gleaner_predict::Costs;
use gleaner_scheduler::dispatch::Stage;
use gleaner_scheduler::forecast::Forecast;
use gleaner_scheduler::tasks::{TaskState, TaskStates};

use super::forecasts::Scope;
use super::live::LiveSweep;
use super::watch::Hang;
use crate::now;
use crate::queries::View;
use crate::queries::basis::thin_evidence;

const MOST_LISTED: usize = 10;
/// If only a part of a sweep is forecast, its chance of a deadline is given as a bound only below this.
const TELLING_BOUND: f64 = 0.8;
/// Fewer failures than this do not show that every task fails.
const LEAST_FAILURES: usize = 3;
/// Failures that leave a deadline at least this chance are not worth words.
const HARMLESS: f64 = 0.99;
/// A task that is a moment overdue says nothing against the forecast.
const LEAST_OVERDUE: Seconds = Seconds(5.0);
/// A straggler that has been at it for this share of the sweep's time left has a fair chance of deciding the end.
const STRAGGLING_THAT_MATTERS: f64 = 0.25;

#[derive(Clone, Default)]
pub struct Troubles {
    /// The tasks that have run out of retries.
    failed: usize,
    /// The tasks that need one that failed or was cancelled.
    blocked: usize,
    /// The number of attempts so far, if they have all failed.
    all_failed: Option<usize>,
    /// The failures of an earlier run, if the commands that are to run have never done anything else.
    failed_before: Option<usize>,
    hangs: Hangs,
    /// The own time of the oldest attempt that may hang, and of the oldest that is longer than was likely.
    longest_hang: Seconds,
    longest_overdue: Seconds,
    /// For how long a task has wanted a CPU where its siblings wait.
    straggling: Seconds,
    /// For how long the sweep has outlasted the p90 of a forecast, with no task ending since that was made.
    outlasted: Seconds,
    /// Whether no task has succeeded, and the sweep will be stopped for its failures if they go on.
    may_be_stopped: bool,
}

/// A forecast, and the time since it was made.
#[derive(Clone, Copy)]
pub struct AgedForecast<'a> {
    pub forecast: &'a Forecast,
    pub age: Seconds,
}

impl AgedForecast<'_> {
    fn left(self, level: Probability) -> Seconds {
        (self.forecast.distribution.quantile(level) - self.age).max(Seconds::ZERO)
    }
}

impl Troubles {
    pub(crate) fn of(live: &LiveSweep, view: &View) -> Self {
        let Some(states) = view.dispatcher.tasks(live.id()) else { return Self::default() };
        let still_runs = |id| view.dispatcher.assignment(id).is_some_and(|it| it.stage == Stage::Running);
        let hangs = live.watch().hangs().filter(|&(id, hang)| still_runs(id) && states.is_open(hang.task));
        let mut hangs = Vec::from_iter(hangs.map(|(_, hang)| hang));
        hangs.sort_by_key(|hang| Reverse(hang.own_time));
        // Copies of a task hang together.
        let mut tasks = BTreeSet::new();
        hangs.retain(|hang| tasks.insert(hang.task));
        let hanging = hangs.iter().take(MOST_LISTED).map(|hang| hanging_task(live, hang)).collect();
        let promised_end = live.forecaster().promised_end(&Scope::of(live.hosts(), states));
        Self {
            failed: states.count(TaskState::Failed),
            blocked: states.count(TaskState::Blocked),
            all_failed: all_failed(live, states, view),
            failed_before: None,
            hangs: Hangs { hanging_count: hangs.len(), hanging },
            longest_hang: hangs.first().map_or(Seconds::ZERO, |hang| hang.own_time),
            longest_overdue: live.watch().longest_overdue(),
            straggling: live.watch().straggler().map_or(Seconds::ZERO, |it| it.so_far),
            outlasted: promised_end.map_or(Seconds::ZERO, |end| now() - end),
            may_be_stopped: states.count(TaskState::Done) == 0 && live.may_be_stopped_for_failures(states),
        }
    }

    /// The troubles of a sweep that has not begun.
    pub(crate) fn before_running(costs: &Costs) -> Self {
        Self { failed_before: Some(costs.past_failures()).filter(|&runs| runs >= LEAST_FAILURES), ..Self::default() }
    }

    /// What is left of them once a run has joined the sweep, which gives failed tasks new tries. With other tasks
    /// than the sweep has, their failures say nothing either.
    pub(crate) fn after_joining(self, has_same_tasks: bool) -> Self {
        Self { failed: 0, blocked: 0, all_failed: self.all_failed.filter(|_| has_same_tasks), ..self }
    }

    pub fn hangs(&self) -> &Hangs {
        &self.hangs
    }

    /// Words that say so, if every attempt so far has failed.
    pub fn failing(&self) -> Option<String> {
        self.all_failed.map(|attempts| format!("its tasks are all failing ({attempts} attempts, and no success)"))
    }

    /// Words that say so, if an earlier run had nothing but failures. Their cause may have been mended on the hosts.
    pub fn failed_before(&self) -> Option<String> {
        self.failed_before
            .map(|runs| format!("this command has failed {runs} times, and has never succeeded as it is now"))
    }

    /// Whether the sweep may end when it is forecast to, and yet not succeed.
    pub(crate) fn stand_in_the_way(&self, forecast: AgedForecast) -> bool {
        let may_fail = forecast.forecast.failures.is_some_and(|failures| failures.success.value() < HARMLESS);
        may_fail || self.all_failed.is_some() || self.failed + self.blocked + self.hangs.hanging_count > 0
    }

    /// Why no time can be given for the end, if the sweep is heading for an early stop or a task hangs. One that has run for
    /// less than the sweep has left may well end meanwhile, or be ended, so the times stand until then.
    pub fn unknown_end(&self, forecast: Option<AgedForecast>) -> Option<String> {
        if self.all_failed.is_some() && self.may_be_stopped {
            return Some("it may be stopped early, as its tasks are all failing".into());
        }
        let summary = self.hangs.summary()?;
        let is_hidden = forecast.is_none_or(|forecast| self.longest_hang >= forecast.left(Probability::P10));
        is_hidden.then(|| format!("{summary}, so the end is unknown"))
    }

    /// Why the forecast's times are only rough, if they are.
    pub fn caveat(&self, forecast: AgedForecast) -> Option<String> {
        if let Some(left_out) = &forecast.forecast.coverage.left_out {
            return Some(format!("it covers only known tasks, and leaves out {left_out}"));
        }
        if let Some(summary) = self.hangs.summary() {
            return Some(format!("{summary}, and is taken to end"));
        }
        if self.may_be_stopped && self.failed >= LEAST_FAILURES {
            return Some("tasks have failed and none has succeeded, so it may be stopped early".into());
        }
        let [p10, p50, p90] = [Probability::P10, Probability::P50, Probability::P90].map(|level| forecast.left(level));
        self.overrun(p50).or_else(|| thin_evidence(forecast.forecast, p10, p90))
    }

    /// Words that say so, if a task or the sweep has gone on for longer than it should, and that matters beside what is left.
    fn overrun(&self, p50: Seconds) -> Option<String> {
        let notable = |time: Seconds, left: Seconds| (time >= left.max(LEAST_OVERDUE)).then(|| rough_time(time));
        let overdue = notable(self.longest_overdue, p50)
            .map(|time| format!("a task has run for {time}, waits for a CPU apart, which is longer than was likely"));
        let straggling = notable(self.straggling, p50 * STRAGGLING_THAT_MATTERS)
            .map(|time| format!("a task has used or wanted a CPU for {time}, where others of its kind mostly wait"));
        let outlasted = notable(self.outlasted, p50).map(|time| format!("it has outlasted its forecast by {time}"));
        straggling.or(overdue).or(outlasted)
    }

    /// The chance of a deadline that is so long from now. `None` if nothing can be said without a forecast.
    pub fn chance(&self, forecast: Option<AgedForecast>, deadline: Seconds) -> Option<DeadlineChance> {
        let by_then = |it: AgedForecast| it.forecast.distribution.chance_by(deadline + it.age).value();
        let of_ending = forecast.filter(|_| self.hangs.hanging_count == 0).map(by_then);
        let is_rough = forecast.is_some_and(|forecast| self.caveat(forecast).is_some());
        let in_words = |chance| {
            if is_rough { rough_chance(Probability::new(chance)) } else { Probability::new(chance).to_string() }
        };
        let none = |reason, of_ending| {
            Some(DeadlineChance { probability: Some(0.0), of_ending, words: "none".into(), reason: Some(reason) })
        };
        let with_ending = |reason: String| match of_ending {
            Some(chance) => format!("{reason}; the chance that the other tasks end by then is {}", in_words(chance)),
            None => reason,
        };
        if deadline < Seconds::ZERO {
            return none("it has passed".into(), Some(0.0));
        }
        if let Some(failing) = self.failing() {
            return none(failing, of_ending);
        }
        if self.failed > 0 {
            let verb = if self.failed == 1 { "has" } else { "have" };
            return none(with_ending(format!("{} {verb} failed", count(self.failed, "task"))), of_ending);
        }
        if self.blocked > 0 {
            let verb = if self.blocked == 1 { "is" } else { "are" };
            return none(with_ending(format!("{} {verb} blocked", count(self.blocked, "task"))), of_ending);
        }
        if let Some(summary) = self.hangs.summary().or_else(|| self.failed_before()) {
            return Some(DeadlineChance {
                probability: None,
                of_ending,
                words: "unknown".into(),
                reason: Some(summary),
            });
        }
        if let Some(left_out) = &forecast?.forecast.coverage.left_out {
            // More tasks can only lower the chance, so a low one is news all the same.
            let at_most = of_ending.filter(|&chance| chance < TELLING_BOUND);
            let words = at_most.map_or("unknown".into(), |chance| format!("at most {}", Probability::new(chance)));
            let reason = with_ending(format!("the forecast leaves out {left_out}"));
            return Some(DeadlineChance { probability: at_most, of_ending, words, reason: Some(reason) });
        }
        let failures = forecast?.forecast.failures;
        let probability = of_ending? * failures.map_or(1.0, |failures| failures.success.value());
        let reason = failures.filter(|failures| failures.success.value() < HARMLESS).map(|failures| {
            with_ending(match failures.expected_losses.round() as usize {
                0 | 1 => "a task may run out of retries".into(),
                tasks => format!("about {tasks} tasks are likely to run out of retries"),
            })
        });
        Some(DeadlineChance { probability: Some(probability), of_ending, words: in_words(probability), reason })
    }
}

pub(crate) fn hanging_task(live: &LiveSweep, hang: &Hang) -> HangingTask {
    let task = live.sweep().task(hang.task);
    let end_of_flags = task.name.starts_with('-').then_some("--");
    let words = ["gleaner", "cancel", live.name()].into_iter().chain(end_of_flags).chain([task.name.as_str()]);
    HangingTask {
        // Only a NUL cannot be quoted, and no name has one.
        command: shlex::try_join(words).unwrap_or_default(),
        label: task.label(),
        host: live.hosts().name(hang.host).into(),
        reason: hang.reason.clone(),
        task: task.name,
    }
}

/// The number of attempts that have failed, if none has succeeded. Failures are often quick, so they show nothing
/// while more attempts than that are running, or while one has lasted longer.
fn all_failed(live: &LiveSweep, states: &TaskStates, view: &View) -> Option<usize> {
    let tally = live.observations().total();
    let failures = (tally.failed() as usize).max(states.count(TaskState::Failed));
    if states.count(TaskState::Done) > 0 || failures < LEAST_FAILURES {
        return None;
    }
    let running = view.dispatcher.assignments_of(live.id()).filter(|(_, assignment)| assignment.has_begun());
    let ages = Vec::from_iter(running.filter_map(|(id, _)| {
        let attempt = view.attempts.get(id)?;
        Some(attempt.activity().map_or(now() - attempt.began()?, |activity| activity.own_time))
    }));
    (ages.len() <= failures && ages.iter().all(|&age| age <= tally.safe_after())).then_some(failures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overrun_makes_a_forecast_rough_unless_far_more_is_left() {
        let outlasting = Troubles { outlasted: Seconds(20.0), ..Troubles::default() };
        let straggling = Troubles { straggling: Seconds(30.0), ..Troubles::default() };
        assert_eq!(outlasting.overrun(Seconds(0.3)).unwrap(), "it has outlasted its forecast by 20s");
        assert!(straggling.overrun(Seconds(31.0)).unwrap().contains("a CPU for 30s"));
        assert_eq!([outlasting, straggling].map(|it| it.overrun(Seconds(600.0))), [None, None]);
    }

    #[test]
    fn a_sweep_that_is_heading_for_an_early_stop_has_no_time_to_go() {
        let has_end = |(all_failed, may_be_stopped)| {
            Troubles { all_failed, may_be_stopped, ..Troubles::default() }.unknown_end(None).is_none()
        };
        assert_eq!([(Some(4), true), (Some(4), false), (None, true)].map(has_end), [false, true, true]);
    }
}
