//! Holds a sweep's attempts against their predictions: which of them may hang, and what a timeout such as `5x` comes to.
//!
//! All times here are a task's own, so one that owners starve or pause is never late.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_api::documents::count;
use gleaner_model::{AttemptId, Certainty, HostId, ProgramId, ResourceUsage, Seconds, SweepId, TaskId};
use gleaner_predict::CostSource;
use gleaner_protocol::{Activity, TimeLimit};
use gleaner_scheduler::dispatch::{Assignment, Stage};
use gleaner_scheduler::engine::{Engine, PredictedTime};

use crate::attempts::{ActiveAttempt, Attempts};
use crate::context::Context;
use crate::now;
use crate::workers::Workers;

/// No task is timed out or called late before this. The start of a process can take seconds on a busy disk.
const LEAST_TIME: Seconds = Seconds(10.0);
/// With no stated cost, a prediction is tentative until so many tasks of the sweep's own have finished.
const ENOUGH_FINISHED: usize = 3;
/// A task is far beyond its prediction after so many times its mean, and so many times its longest likely time.
const TIMES_MEAN: f64 = 3.0;
const TIMES_LONGEST: f64 = 2.0;
/// If no task has finished and all that run are that late, the cost was more likely wrong. They get this much longer.
const TIMES_IF_ALL_LATE: f64 = 10.0;
/// If no fewer tasks have outlasted those that finished, these were the short ones. The rest may be this much longer.
const TIMES_IF_OUTLASTED: f64 = 20.0;
/// The least silence that counts, for a task whose siblings show what is usual.
const LEAST_SILENCE: Seconds = Seconds(30.0);
/// So many finished tasks show for how long their siblings sleep, unless as many have outlasted them.
const ENOUGH_TO_SHOW_SLEEP: usize = 5;
/// A task that has no siblings may be silent for as long as it should take, within these bounds.
const SILENCE_IF_ALONE: (Seconds, Seconds) = (Seconds(60.0), Seconds(600.0));
/// The rest after a review: this long, or so many times what the review took.
const LEAST_REST: Duration = Duration::from_secs(1);
const REST_FOR_WORK: u32 = 30;

#[derive(Default)]
pub(crate) struct AttemptWatch {
    /// What each running attempt is held against.
    predictions: BTreeMap<AttemptId, Prediction>,
    finished: BTreeMap<ProgramId, FinishedTasks>,
    hangs: BTreeMap<AttemptId, Hang>,
    /// For each program of which no task has finished: what its running attempts have had, and how many they are.
    unfinished: BTreeMap<ProgramId, (ResourceUsage, u32)>,
    /// The own time of the oldest attempt that has passed its longest likely time.
    longest_overdue: Seconds,
    /// Whether a hang has hidden the end since the deadline last had a chance.
    is_end_hidden: bool,
    rest_until: Option<Instant>,
}

/// The tasks of one program that have succeeded.
#[derive(Clone, Copy, Default)]
struct FinishedTasks {
    count: usize,
    longest: Seconds,
    /// How many attempts had run for longer than that at the latest review.
    outlasted_by: usize,
}

/// An attempt that may hang.
pub(crate) struct Hang {
    pub(crate) task: TaskId,
    pub(crate) host: HostId,
    pub(crate) own_time: Seconds,
    pub(crate) reason: String,
}

#[derive(Clone, Copy)]
struct Prediction {
    time: PredictedTime,
    /// The share of that time in which such tasks need no CPU.
    waiting: f64,
    /// The number of the sweep's own tasks that it rests on.
    finished: usize,
    is_tentative: bool,
}

/// A running attempt, as one review sees it.
#[derive(Clone, Copy)]
struct Watched {
    activity: Activity,
    prediction: Option<Prediction>,
}

/// What one program's running attempts have in common.
#[derive(Clone, Copy, Default)]
struct Siblings {
    running: usize,
    /// Those that have shown that they compute or write.
    awake: usize,
    late: usize,
    has_finished: bool,
    /// The longest time of those that have finished, if they are enough to stand for the rest.
    longest_finished: Option<Seconds>,
}

/// The limit for an attempt that is about to be sent, if its task has a timeout such as `5x` and a prediction.
pub(crate) fn first_limit(engine: &Engine, assignment: &Assignment, factor: Option<f64>) -> Option<TimeLimit> {
    let factor = factor?;
    Some(Prediction::of(engine, assignment)?.limit(factor))
}

impl Prediction {
    fn of(engine: &Engine, &Assignment { task, host, .. }: &Assignment) -> Option<Self> {
        let time = engine.predicted_time(task, host)?;
        let input = engine.planning_input();
        let needs = &input.workload.demand(task).needs;
        let is_unstated = needs.certainty == Certainty::Relative;
        let finished = match input.costs.source(needs)? {
            // Tasks that are still running set no bound.
            CostSource::Learned { finished: 0, recalled: 0 } if is_unstated => return None,
            CostSource::Learned { finished, .. } => finished,
            _ => 0,
        };
        let waiting = input.costs.waiting(needs, input.pool.get(host)?);
        Some(Self { time, waiting, finished, is_tentative: is_unstated && finished < ENOUGH_FINISHED })
    }

    /// What an attempt is held against that was held against `earlier`, and has had `own_time`. The cost model learns
    /// from running tasks too, so a hanging attempt raises its own prediction, and would never reach five times that. A
    /// prediction therefore rises freely only when another task finishes before the attempt is late.
    fn after(self, earlier: Option<Self>, own_time: Seconds, finished: FinishedTasks) -> Self {
        let may_rise = |it: &Self| self.finished > it.finished && (it.is_tentative || own_time <= it.time.mean);
        let Some(earlier) = earlier.filter(|it| !may_rise(it)) else { return self };
        let borne_out =
            finished.longest * if finished.outlasted_by < finished.count { 1.0 } else { TIMES_IF_OUTLASTED };
        let mean = self.time.mean.min(earlier.time.mean.max(borne_out));
        let longest_likely = self.time.longest_likely.min(earlier.time.longest_likely.max(borne_out));
        Self { time: PredictedTime { mean, longest_likely }, ..self }
    }

    /// The first tasks to finish are the short ones, so a tentative prediction is taken at its high end.
    fn limit(self, factor: f64) -> TimeLimit {
        let PredictedTime { mean, longest_likely } = self.time;
        let (time, what) = match self.is_tentative.then_some(self.finished) {
            None => (mean, format!("its predicted time of {mean}")),
            Some(0) => (longest_likely, format!("the {longest_likely} that it could take by earlier runs")),
            Some(finished) => {
                let evidence = count(finished, "finished task");
                (longest_likely, format!("the {longest_likely} that it could take by {evidence}"))
            }
        };
        if time * factor >= LEAST_TIME {
            TimeLimit { time: time * factor, basis: format!("which is {factor}x {what}") }
        } else {
            TimeLimit { time: LEAST_TIME, basis: format!("the least limit, as {factor}x {what} is shorter") }
        }
    }

    fn late_after(self) -> Seconds {
        LEAST_TIME.max(self.time.mean * TIMES_MEAN).max(self.time.longest_likely * TIMES_LONGEST)
    }
}

impl FinishedTasks {
    fn longest_if_typical(self) -> Option<Seconds> {
        (self.count >= ENOUGH_TO_SHOW_SLEEP && self.outlasted_by < self.count).then_some(self.longest)
    }
}

impl Watched {
    fn is_late(self, margin: f64) -> bool {
        self.prediction.is_some_and(|prediction| self.activity.own_time >= prediction.late_after() * margin)
    }

    /// Samples are seconds apart, so a task that has just begun has shown nothing yet.
    fn is_awake(self) -> bool {
        let Activity { own_time, cpu, silence } = self.activity;
        own_time.max(cpu) >= LEAST_SILENCE * 0.5 && silence < (own_time.min(LEAST_SILENCE)) * 0.25
    }

    /// How long a silence has to last to count. `None` if the task only sleeps as its siblings do.
    fn silence_allowed(self, siblings: Siblings) -> Option<Seconds> {
        let longest = self.prediction.map_or(Seconds::ZERO, |it| it.time.longest_likely * TIMES_LONGEST);
        // The longest likely time is no bound by itself. It is wide while few tasks have finished, and a task that hangs
        // keeps it so, as the cost model takes that task for the sign of a long tail.
        let borne_out = self.prediction.zip(siblings.longest_finished).map_or(longest, |(prediction, finished)| {
            longest.min((prediction.time.mean * TIMES_MEAN).max(finished * TIMES_LONGEST))
        });
        let usual = borne_out * self.prediction.map_or(0.0, |prediction| prediction.waiting);
        match siblings {
            Siblings { has_finished: true, .. } | Siblings { awake: 1.., .. } => Some(usual.max(LEAST_SILENCE)),
            Siblings { running: 2.., .. } => None,
            _ => Some(usual.max(longest.clamp(SILENCE_IF_ALONE.0, SILENCE_IF_ALONE.1))),
        }
    }

    /// Why the attempt may hang, if it may.
    fn reason_to_suspect(self, siblings: Siblings) -> Option<String> {
        let Activity { own_time, silence, .. } = self.activity;
        let are_all_late = !siblings.has_finished && siblings.running > 1 && 2 * siblings.late > siblings.running;
        let is_late = self.is_late(if are_all_late { TIMES_IF_ALL_LATE } else { 1.0 });
        let is_silent = self.silence_allowed(siblings).is_some_and(|allowed| silence >= allowed);
        let lateness = self.prediction.filter(|_| is_late).map(|it| it.time.mean);
        let silent_for = format!("it has used no CPU and written nothing for {silence}");
        match lateness {
            Some(mean) if silence >= own_time * 0.25 => {
                Some(format!("it has run for {own_time} where {mean} was predicted, and {silent_for}"))
            }
            Some(mean) => Some(format!("it has run for {own_time} where {mean} was predicted")),
            None => is_silent.then_some(silent_for),
        }
    }
}

impl AttemptWatch {
    pub(crate) fn note_finished(&mut self, program: ProgramId, took: Seconds) {
        let finished = self.finished.entry(program).or_default();
        finished.count += 1;
        finished.longest = took.max(finished.longest);
    }

    /// The time that a running attempt is held against, once a review has seen it.
    pub(crate) fn predicted(&self, id: AttemptId) -> Option<Seconds> {
        self.predictions.get(&id).map(|prediction| prediction.time.mean)
    }

    pub(crate) fn hang(&self, id: AttemptId) -> Option<&Hang> {
        self.hangs.get(&id)
    }

    /// The attempts that the latest review suspected. Some may have ended since.
    pub(crate) fn hangs(&self) -> impl Iterator<Item = (AttemptId, &Hang)> {
        self.hangs.iter().map(|(&id, hang)| (id, hang))
    }

    pub(crate) fn longest_overdue(&self) -> Seconds {
        self.longest_overdue
    }

    /// Notes whether a hang hides the sweep's end, and returns true if none did before.
    pub(crate) fn note_end_hidden(&mut self, is_hidden: bool) -> bool {
        !std::mem::replace(&mut self.is_end_hidden, is_hidden) && is_hidden
    }

    /// Gives the sweep's attempts their limits, and looks which may hang. Returns the tasks that newly do.
    pub(crate) fn review_if_due(
        &mut self,
        sweep: SweepId,
        attempts: &mut Attempts,
        workers: &Workers,
        cx: &mut Context,
    ) -> Vec<TaskId> {
        let began = Instant::now();
        let Some(engine) = cx.dispatcher.engine(sweep).filter(|_| self.rest_until.is_none_or(|until| until <= began))
        else {
            return Vec::new();
        };
        let earlier = std::mem::take(&mut self.predictions);
        let mut running = Vec::new();
        let mut limits = Vec::new();
        self.unfinished.clear();
        for (id, assignment) in cx.dispatcher.assignments_of(sweep) {
            let is_running = assignment.stage == Stage::Running;
            let Some(attempt) = attempts.get(id).filter(|_| engine.states().is_open(assignment.task)) else { continue };
            let factor = attempt.order().and_then(|order| order.timeout_factor);
            if !(is_running || assignment.stage == Stage::Queued && factor.is_some()) {
                continue;
            }
            let needs = &engine.planning_input().workload.demand(assignment.task).needs;
            let program = needs.program;
            let connection = workers.connection(assignment.worker);
            if let Some(activity) = attempt.activity().filter(|_| connection.is_some_and(|it| it.hello.measures_load)) {
                self.note_activity(program, activity, needs.cpus);
            }
            let activity = activity_of(attempt, connection.is_some_and(|it| !it.hello.measures_load));
            let finished = self.finished.get(&program).copied().unwrap_or_default();
            let earlier = earlier.get(&id).copied();
            // A host that is out of use has no prediction, and keeps the last.
            let prediction =
                Prediction::of(engine, assignment).map(|it| it.after(earlier, activity.own_time, finished)).or(earlier);
            if let (Some(prediction), Some(factor)) = (prediction, factor) {
                limits.push((id, assignment.worker, prediction.limit(factor)));
            }
            self.predictions.extend(prediction.filter(|_| is_running).map(|prediction| (id, prediction)));
            if is_running && connection.is_some() && !attempt.is_yielding() && !assignment.is_leaving() {
                running.push((id, *assignment, program, Watched { activity, prediction }));
            }
        }
        for (id, worker, limit) in limits {
            attempts.set_time_limit(id, worker, limit, workers, cx);
        }
        let newly_hanging = self.find_hangs(&running);
        self.rest_until = Some(Instant::now() + (began.elapsed() * REST_FOR_WORK).max(LEAST_REST));
        newly_hanging
    }

    fn note_activity(&mut self, program: ProgramId, activity: Activity, cpus: u32) {
        if self.finished.contains_key(&program) {
            return;
        }
        let nothing = ResourceUsage { idle: Seconds::ZERO, waiting: Seconds::ZERO };
        let (usage, attempts) = self.unfinished.entry(program).or_insert((nothing, 0));
        usage.idle += activity.own_time;
        usage.waiting += (activity.own_time - activity.cpu * f64::from(cpus).recip()).max(Seconds::ZERO);
        *attempts += 1;
    }

    /// What a running attempt has had on average, for each program of which no task has finished.
    pub(crate) fn usage_so_far(&self) -> BTreeMap<ProgramId, ResourceUsage> {
        let mean = |(&program, &(usage, attempts)): (&ProgramId, &(ResourceUsage, u32))| {
            let each = f64::from(attempts).recip();
            (program, ResourceUsage { idle: usage.idle * each, waiting: usage.waiting * each })
        };
        self.unfinished.iter().map(mean).collect()
    }

    fn find_hangs(&mut self, running: &[(AttemptId, Assignment, ProgramId, Watched)]) -> Vec<TaskId> {
        let mut programs = BTreeMap::<ProgramId, Siblings>::new();
        self.longest_overdue = Seconds::ZERO;
        self.finished.values_mut().for_each(|finished| finished.outlasted_by = 0);
        for &(_, _, program, watched) in running {
            let siblings = programs.entry(program).or_default();
            siblings.running += 1;
            siblings.awake += usize::from(watched.is_awake());
            siblings.late += usize::from(watched.is_late(0.5));
            let own_time = watched.activity.own_time;
            if let Some(finished) = self.finished.get_mut(&program) {
                siblings.has_finished = true;
                finished.outlasted_by += usize::from(own_time > finished.longest);
            }
            if watched.prediction.is_some_and(|prediction| own_time > prediction.time.longest_likely) {
                self.longest_overdue = self.longest_overdue.max(own_time);
            }
        }
        for (program, siblings) in &mut programs {
            siblings.longest_finished = self.finished.get(program).and_then(|finished| finished.longest_if_typical());
        }
        let before = std::mem::take(&mut self.hangs);
        for &(id, Assignment { task, host, .. }, program, watched) in running {
            if let Some(reason) = watched.reason_to_suspect(programs[&program]) {
                self.hangs.insert(id, Hang { task, host, own_time: watched.activity.own_time, reason });
            }
        }
        self.hangs().filter(|(id, _)| !before.contains_key(id)).map(|(_, hang)| hang.task).collect()
    }
}

/// What the attempt's host has last reported. A host that `may_never_report` cannot tell a task's own time from its
/// owners', so only half of the time counts there.
fn activity_of(attempt: &ActiveAttempt, may_never_report: bool) -> Activity {
    let unmeasured = attempt.began().filter(|_| may_never_report).map(|began| (now() - began) * 0.5);
    attempt.activity().unwrap_or(Activity { own_time: unmeasured.unwrap_or_default(), ..Activity::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prediction(mean: f64, longest_likely: f64) -> Prediction {
        let time = PredictedTime { mean: Seconds(mean), longest_likely: Seconds(longest_likely) };
        Prediction { time, waiting: 0.0, finished: 3, is_tentative: false }
    }

    fn watched(own_time: f64, silence: f64, prediction: Option<Prediction>) -> Watched {
        let activity = Activity { own_time: Seconds(own_time), cpu: Seconds::ZERO, silence: Seconds(silence) };
        Watched { activity, prediction }
    }

    const AFTER_OTHERS: Siblings =
        Siblings { running: 1, awake: 0, late: 0, has_finished: true, longest_finished: None };

    #[test]
    fn a_limit_has_a_floor_and_is_wider_while_few_tasks_have_finished() {
        let tentative = Prediction { finished: 1, is_tentative: true, ..prediction(60.0, 400.0) };
        let limits = [prediction(60.0, 400.0), prediction(0.2, 0.3), tentative].map(|it| it.limit(5.0));
        assert_eq!(limits.each_ref().map(|limit| limit.time.0), [300.0, 10.0, 2000.0]);
        assert_eq!(limits[0].basis, "which is 5x its predicted time of 1m00s");
    }

    #[test]
    fn an_attempt_cannot_raise_its_own_prediction_but_other_tasks_can() {
        let mean_after = |count, own_time, longest, outlasted_by| {
            let finished = FinishedTasks { count, longest: Seconds(longest), outlasted_by };
            let latest = Prediction { finished: count, ..prediction(900.0, 2000.0) };
            latest.after(Some(prediction(10.0, 20.0)), Seconds(own_time), finished).time.mean.0
        };
        assert_eq!([mean_after(3, 5.0, 4.0, 1), mean_after(4, 5.0, 4.0, 1)], [10.0, 900.0]);
        assert_eq!([mean_after(4, 40.0, 8.0, 1), mean_after(4, 40.0, 35.0, 1)], [10.0, 35.0]);
        assert_eq!(mean_after(3, 40.0, 8.0, 3), 160.0);
    }

    #[test]
    fn a_task_is_late_only_well_beyond_what_is_likely_and_later_if_all_are() {
        let is_suspect = |own_time, prediction, siblings| {
            watched(own_time, 0.0, Some(prediction)).reason_to_suspect(siblings).is_some()
        };
        assert!(is_suspect(31.0, prediction(10.0, 12.0), AFTER_OTHERS));
        assert!(!is_suspect(29.0, prediction(10.0, 12.0), AFTER_OTHERS));
        assert!(!is_suspect(150.0, prediction(10.0, 80.0), AFTER_OTHERS));
        assert!(!is_suspect(9.0, prediction(0.1, 0.1), AFTER_OTHERS));
        let all_late = Siblings { running: 4, awake: 4, late: 4, ..Siblings::default() };
        assert_eq!([100.0, 300.0].map(|time| is_suspect(time, prediction(10.0, 10.0), all_late)), [false, true]);
    }

    #[test]
    fn finished_siblings_bound_a_sleep_however_wide_its_prediction_is() {
        let allowed = |mean, count, longest, outlasted_by| {
            let finished = FinishedTasks { count, longest: Seconds(longest), outlasted_by };
            let siblings = Siblings { longest_finished: finished.longest_if_typical(), ..AFTER_OTHERS };
            let sleeper = Prediction { waiting: 1.0, ..prediction(mean, 1000.0) };
            watched(0.0, 0.0, Some(sleeper)).silence_allowed(siblings).unwrap().0
        };
        assert_eq!(allowed(10.0, 15, 4.0, 1), 30.0);
        // A sibling has slept for long, or this task's own parameters make it a long one.
        assert_eq!([allowed(10.0, 15, 100.0, 1), allowed(500.0, 15, 4.0, 1)], [200.0, 1500.0]);
        // Those that have finished may be just the short ones.
        assert_eq!([allowed(10.0, 4, 4.0, 1), allowed(10.0, 15, 4.0, 15)], [2000.0, 2000.0]);
    }

    #[test]
    fn silence_counts_unless_it_is_usual_for_the_program() {
        let is_suspect =
            |silence, prediction, siblings| watched(silence, silence, prediction).reason_to_suspect(siblings).is_some();
        let hour = prediction(3600.0, 4000.0);
        assert!(is_suspect(40.0, Some(hour), AFTER_OTHERS));
        assert!(!is_suspect(3000.0, Some(Prediction { waiting: 0.9, ..hour }), AFTER_OTHERS));

        let running = |running, awake| Siblings { running, awake, ..Siblings::default() };
        assert!(is_suspect(40.0, None, running(4, 3)));
        assert!(!is_suspect(9000.0, None, running(4, 0)));
        assert_eq!([50.0, 70.0].map(|silence| is_suspect(silence, None, running(1, 0))), [false, true]);
        assert_eq!([500.0, 700.0].map(|silence| is_suspect(silence, Some(hour), running(1, 0))), [false, true]);
    }
}
