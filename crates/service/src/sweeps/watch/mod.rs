//! Holds a sweep's attempts against their predictions: which of them may hang, and what a timeout such as `5x` comes to.
//!
//! All times here are a task's own, so one that owners starve or pause is never late.
//! `prediction` has what an attempt is held against, and `signs` the rules by which it is suspected.

mod prediction;
mod signs;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_model::{AttemptId, HostId, ProgramId, ResourceUsage, Seconds, SweepId, TaskId};
use gleaner_protocol::Activity;
use gleaner_scheduler::dispatch::Stage;
use gleaner_scheduler::forecast::Straggler;
pub(crate) use prediction::first_limit;
use prediction::{FinishedTasks, Prediction};
use signs::{Running, Siblings, Watched, compare_with_peers, worst_straggler};

use crate::attempts::{ActiveAttempt, Attempts};
use crate::context::Context;
use crate::now;
use crate::workers::Workers;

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
    straggler: Option<Straggler>,
    /// Whether a hang has hidden the end since the deadline last had a chance.
    is_end_hidden: bool,
    rest_until: Option<Instant>,
}

/// An attempt that may hang.
pub(crate) struct Hang {
    pub(crate) task: TaskId,
    pub(crate) host: HostId,
    pub(crate) own_time: Seconds,
    pub(crate) reason: String,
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

    pub(crate) fn straggler(&self) -> Option<Straggler> {
        self.straggler
    }

    /// The number of tasks whose times this version of the sweep has seen.
    pub(crate) fn finished_count(&self) -> usize {
        self.finished.values().map(|finished| finished.count).sum()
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
        let starved = BTreeMap::from_iter(engine.attempts().map(|attempt| (attempt.id, attempt.time_starved())));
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
                let peers = engine.peers(assignment.task, assignment.host);
                let watched = Watched::new(activity, needs.cpus, prediction, peers)
                    .held_up(attempt.yielded().unwrap_or_default(), starved.get(&id).copied().unwrap_or_default());
                running.push(Running { id, task: assignment.task, host: assignment.host, program, watched });
            }
        }
        compare_with_peers(&mut running);
        self.straggler = worst_straggler(&running, |task| engine.planning_input().workload.demand(task).needs.timeout);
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

    fn find_hangs(&mut self, running: &[Running]) -> Vec<TaskId> {
        let mut programs = BTreeMap::<ProgramId, Siblings>::new();
        self.longest_overdue = Seconds::ZERO;
        self.finished.values_mut().for_each(|finished| finished.outlasted_by = 0);
        for &Running { program, watched, .. } in running {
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
        for &Running { id, task, host, program, watched } in running {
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
