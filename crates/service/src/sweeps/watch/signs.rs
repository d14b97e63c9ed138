//! The signs that an attempt hangs: it is late, it computes where others wait, or it is silent.

use gleaner_model::{AttemptId, HostId, ProgramId, Seconds, TaskId};
use gleaner_predict::Peers;
use gleaner_protocol::Activity;
use gleaner_scheduler::engine::PredictedTime;
use gleaner_scheduler::forecast::Straggler;

use super::prediction::{LEAST_TIME, Prediction};

/// A task is far beyond its prediction after so many times its mean, and so many times its longest likely time.
const TIMES_MEAN: f64 = 3.0;
const TIMES_LONGEST: f64 = 2.0;
/// If no task has finished and all that run are that late, the cost was more likely wrong. They get this much longer.
const TIMES_IF_ALL_LATE: f64 = 10.0;
/// The least silence that counts, for a task whose siblings show what is usual.
const LEAST_SILENCE: Seconds = Seconds(30.0);
/// A task that has no siblings may be silent for as long as it should take, within these bounds.
const SILENCE_IF_ALONE: (Seconds, Seconds) = (Seconds(60.0), Seconds(600.0));
/// Tasks that wait for this share of their time are held to their peers' CPU times too.
const MOSTLY_WAITING: f64 = 0.5;
/// Less CPU time than this may be that of starting an interpreter.
const LEAST_COMPUTING: Seconds = Seconds(1.0);
/// Waits for a CPU get words once they are this share of a task's own time.
const NOTABLE_WAIT: f64 = 0.1;

/// A running attempt, as one review sees it.
#[derive(Clone, Copy)]
pub(super) struct Watched {
    pub(super) activity: Activity,
    pub(super) prediction: Option<Prediction>,
    /// Its CPU time, over the number of its CPUs.
    computed: Seconds,
    /// For how long it has been paused or has waited for a CPU: in all, and in its present spell of starvation.
    yielded: Seconds,
    starved: Seconds,
    peers: Option<Peers>,
    /// Its longest likely time by its peers, where that takes the place of the cost model's.
    longest_by_peers: Option<Seconds>,
    /// The most that it is likely to compute for, by its peers.
    most_cpu_likely: Option<Seconds>,
}

/// The same with what it is an attempt of.
#[derive(Clone, Copy)]
pub(super) struct Running {
    pub(super) id: AttemptId,
    pub(super) task: TaskId,
    pub(super) host: HostId,
    pub(super) program: ProgramId,
    pub(super) watched: Watched,
}

/// What one program's running attempts have in common.
#[derive(Clone, Copy, Default)]
pub(super) struct Siblings {
    pub(super) running: usize,
    /// Those that have shown that they compute or write.
    pub(super) awake: usize,
    pub(super) late: usize,
    pub(super) has_finished: bool,
    /// The longest time of those that have finished, if they are enough to stand for the rest.
    pub(super) longest_finished: Option<Seconds>,
}

impl Watched {
    pub(super) fn new(activity: Activity, cpus: u32, prediction: Option<Prediction>, peers: Option<Peers>) -> Self {
        let computed = activity.cpu * f64::from(cpus).recip();
        Self {
            activity,
            prediction,
            computed,
            yielded: Seconds::ZERO,
            starved: Seconds::ZERO,
            peers,
            longest_by_peers: None,
            most_cpu_likely: None,
        }
    }

    pub(super) fn held_up(self, yielded: Seconds, starved: Seconds) -> Self {
        Self { yielded, starved, ..self }
    }

    /// The attempt with the bounds that its peers give. `others` are the running tasks of its program but its own, and
    /// `outlasting` has the ratios of those that have outlasted the finished ones.
    fn among_peers(mut self, others: impl Iterator<Item = Self>, outlasting: impl Iterator<Item = f64>) -> Self {
        let Some((prediction, peers)) = self.prediction.as_mut().zip(self.peers) else { return self };
        let PredictedTime { mean, longest_likely } = &mut prediction.time;
        // The bound is slow to find for many attempts, and none is late within its mean.
        if self.activity.own_time > *mean {
            let by_peers = peers.longest_likely(outlasting);
            *longest_likely = by_peers.min(*longest_likely).max(*mean);
            self.longest_by_peers = Some(by_peers).filter(|_| !prediction.was_informed);
        }
        let usual_cpu = *mean * (1.0 - prediction.waiting);
        if prediction.waiting >= MOSTLY_WAITING && self.computed >= LEAST_COMPUTING.max(usual_cpu * TIMES_MEAN) {
            let as_busy = others.filter(|other| other.computed * TIMES_MEAN >= self.computed).count();
            self.most_cpu_likely = peers.most_cpu_likely(as_busy);
        }
        self
    }

    /// A busy loop in a task that should mostly wait shows in its CPU time long before the task is late.
    fn is_spinning(self) -> bool {
        self.most_cpu_likely.is_some_and(|most| self.computed >= LEAST_TIME.max(most * TIMES_LONGEST))
    }

    /// Its CPU time, if that is more than its peers make likely.
    fn unlikely_computing(self) -> Seconds {
        if self.most_cpu_likely.is_some_and(|most| self.computed > most) { self.computed } else { Seconds::ZERO }
    }

    /// Its starvation, if it is predicted to mostly wait. What others lose is in their hosts' predicted load.
    fn unforeseen_starvation(self) -> Seconds {
        if self.prediction.is_some_and(|it| it.waiting >= MOSTLY_WAITING) { self.starved } else { Seconds::ZERO }
    }

    pub(super) fn is_late(self, margin: f64) -> bool {
        self.prediction.is_some_and(|Prediction { time, .. }| {
            let longest = self.longest_by_peers.unwrap_or(time.longest_likely);
            self.activity.own_time >= LEAST_TIME.max(time.mean * TIMES_MEAN).max(longest * TIMES_LONGEST) * margin
        })
    }

    /// Samples are seconds apart, so a task that has just begun has shown nothing yet.
    pub(super) fn is_awake(self) -> bool {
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
    pub(super) fn reason_to_suspect(self, siblings: Siblings) -> Option<String> {
        let Activity { own_time, silence, .. } = self.activity;
        let are_all_late = !siblings.has_finished && siblings.running > 1 && 2 * siblings.late > siblings.running;
        let is_late = self.is_late(if are_all_late { TIMES_IF_ALL_LATE } else { 1.0 });
        let is_silent = self.silence_allowed(siblings).is_some_and(|allowed| silence >= allowed);
        let lateness = self.prediction.filter(|_| is_late).map(|it| it.time.mean);
        let silent_for = format!("it has used no CPU and written nothing for {silence}");
        let besides = (self.yielded >= own_time * NOTABLE_WAIT)
            .then(|| format!(", not counting {} of pauses and waits for a CPU,", self.yielded));
        let has_run = format!("it has run for {own_time}{}", besides.unwrap_or_default());
        match lateness {
            Some(mean) if silence >= own_time * 0.25 => {
                Some(format!("{has_run} where {mean} was predicted, and {silent_for}"))
            }
            Some(mean) => Some(format!("{has_run} where {mean} was predicted")),
            None if self.is_spinning() => {
                Some(format!("it has computed for {}, far more than the tasks that have finished", self.computed))
            }
            None => is_silent.then_some(silent_for),
        }
    }
}

pub(super) fn compare_with_peers(running: &mut [Running]) {
    running.sort_by_key(|it| (it.program, it.task));
    for alike in running.chunk_by_mut(|one, next| one.program == next.program) {
        // Copies of a task hang together, so the one that is furthest on stands for them all.
        let tasks = alike.chunk_by(|one, next| one.task == next.task);
        let furthest =
            tasks.filter_map(|copies| copies.iter().map(|it| it.watched).max_by_key(|it| it.activity.own_time));
        let furthest = Vec::from_iter(furthest.enumerate());
        let ratio = |&(position, it): &(usize, Watched)| Some((position, it.peers?.outlasting(it.activity.own_time)?));
        let outlasting = Vec::from_iter(furthest.iter().filter_map(ratio));
        for (position, copies) in alike.chunk_by_mut(|one, next| one.task == next.task).enumerate() {
            for Running { watched, .. } in copies {
                *watched = watched.among_peers(all_but(&furthest, position), all_but(&outlasting, position));
            }
        }
    }
}

/// The task that has wanted a CPU for longest where its siblings wait. `running` is as `compare_with_peers` leaves it.
pub(super) fn worst_straggler(running: &[Running], timeout: impl Fn(TaskId) -> Option<Seconds>) -> Option<Straggler> {
    let straggler = |copies: &[Running]| {
        // Any copy shows what the task needs, and the one that is least starved may end it.
        let computed = copies.iter().map(|it| it.watched.unlikely_computing()).max()?;
        let Running { task, watched, .. } = *copies.iter().min_by_key(|it| it.watched.unforeseen_starvation())?;
        let (starved, own_time) = (watched.unforeseen_starvation(), watched.activity.own_time);
        let slowness = 1.0 + starved / own_time.max(Seconds(1e-3));
        let most_left = timeout(task).map(|timeout| (timeout - own_time).max(Seconds::ZERO) * slowness);
        Some(Straggler { so_far: computed + starved, most_left }).filter(|it| it.so_far > Seconds::ZERO)
    };
    running.chunk_by(|one, next| one.task == next.task).filter_map(straggler).max_by_key(|it| it.so_far)
}

fn all_but<T: Copy>(numbered: &[(usize, T)], left_out: usize) -> impl Iterator<Item = T> {
    numbered.iter().filter(move |&&(number, _)| number != left_out).map(|&(_, item)| item)
}

#[cfg(test)]
mod tests {
    use gleaner_model::{Certainty, Host, Moment, Needs, ResourceUsage, TaskDemand, Work};
    use gleaner_predict::{Capacity, Costs, PlacedTask, Predictor};

    use super::*;
    use crate::sweeps::watch::prediction::FinishedTasks;
    use crate::sweeps::watch::prediction::tests::prediction;

    fn watched(own_time: f64, silence: f64, prediction: Option<Prediction>) -> Watched {
        let activity = Activity { own_time: Seconds(own_time), cpu: Seconds::ZERO, silence: Seconds(silence) };
        Watched::new(activity, 1, prediction, None)
    }

    const AFTER_OTHERS: Siblings =
        Siblings { running: 1, awake: 0, late: 0, has_finished: true, longest_finished: None };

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

    /// Why each of the attempts may hang, after tasks of that cost have finished in those times with a share of
    /// `waiting`. An attempt is its task, its own time and its CPU time. The cost model finds ten times
    /// their mean likely.
    fn suspicions(cost: Certainty, finished: &[f64], waiting: f64, attempts: &[(usize, f64, f64)]) -> Vec<bool> {
        let running = compared(cost, finished, waiting, attempts);
        running.iter().map(|it| it.watched.reason_to_suspect(AFTER_OTHERS).is_some()).collect()
    }

    fn compared(cost: Certainty, finished: &[f64], waiting: f64, attempts: &[(usize, f64, f64)]) -> Vec<Running> {
        let needs = Needs { certainty: cost, ..Needs::default() };
        let demand = TaskDemand { cost: Work(10.0), point: 0, needs: needs.into() };
        let capacity = Capacity::of(&Host::default(), None, 1, Predictor::Mg1, Moment(0.0));
        let placed = PlacedTask { demand: &demand, host: HostId::new(0), capacity: &capacity };
        let mut costs = Costs::default();
        for &time in finished {
            costs.learn(placed, ResourceUsage { idle: Seconds(time), waiting: Seconds(time * waiting) });
        }
        let mean = finished.iter().sum::<f64>() / finished.len() as f64;
        let mut running = Vec::from_iter(attempts.iter().map(|&(task, own_time, cpu)| {
            let alone = watched(own_time, 0.0, Some(Prediction { waiting, ..prediction(mean, 10.0 * mean) }));
            let watched = Watched { computed: Seconds(cpu), peers: costs.peers(placed), ..alone };
            Running { id: AttemptId(0), task: TaskId::new(task), host: placed.host, program: ProgramId(0), watched }
        }));
        compare_with_peers(&mut running);
        running
    }

    #[test]
    fn a_task_that_wants_a_cpu_among_sleepers_straggles_long_before_it_may_hang() {
        let so_far = |waiting, cpu, starved: &[f64]| {
            let mut copies = compared(Certainty::Relative, &[2.0; 11], waiting, &vec![(0, 2.0, cpu); starved.len()]);
            for (copy, &starved) in copies.iter_mut().zip(starved) {
                copy.watched = copy.watched.held_up(Seconds(starved), Seconds(starved));
                assert_eq!(copy.watched.reason_to_suspect(AFTER_OTHERS), None);
            }
            worst_straggler(&copies, |_| None).map(|it| it.so_far.0)
        };
        assert_eq!([so_far(1.0, 2.0, &[28.0]), so_far(1.0, 2.0, &[0.0])], [Some(30.0), Some(2.0)]);
        assert_eq!([so_far(1.0, 0.1, &[28.0]), so_far(1.0, 0.1, &[28.0, 0.0])], [Some(28.0), None]);
        assert_eq!(so_far(0.0, 2.0, &[28.0]), None, "its siblings compute too");
    }

    #[test]
    fn a_late_tasks_time_says_so_if_it_leaves_out_waits_for_a_cpu() {
        let late = watched(10.0, 0.0, Some(prediction(2.0, 2.0)));
        let reason = |yielded| late.held_up(Seconds(yielded), Seconds::ZERO).reason_to_suspect(AFTER_OTHERS).unwrap();
        assert!(reason(18.0).starts_with("it has run for 10s, not counting 18s of pauses and waits for a CPU, where"));
        assert!(reason(0.2).starts_with("it has run for 10s where"));
    }

    #[test]
    fn a_few_finished_peers_and_a_stated_cost_show_whether_a_task_hangs_whatever_the_cost_model_says() {
        let after = |cost, finished: &[f64], time| suspicions(cost, finished, 0.0, &[(0, time, time)])[0];
        assert_eq!([80.0, 100.0].map(|time| after(Certainty::Relative, &[10.0; 3], time)), [false, true]);
        assert_eq!([30.0, 40.0].map(|time| after(Certainty::Exact, &[10.0], time)), [false, true]);
        assert!(!after(Certainty::Relative, &[0.1, 2.0, 40.0], 3000.0), "these are as a solver's");
        let after_a_short_one = suspicions(Certainty::Relative, &[0.1], 0.0, &[0, 1, 2].map(|task| (task, 5e3, 5e3)));
        assert_eq!(after_a_short_one, [false; 3]);
        let two = |other| suspicions(Certainty::Relative, &[10.0; 3], 0.0, &[(0, 100.0, 0.0), (other, 100.0, 0.0)]);
        assert_eq!([two(0), two(1)], [[true; 2], [false; 2]], "a copy does not vouch for its task, as another does");
    }

    #[test]
    fn a_busy_loop_among_tasks_that_wait_is_named_before_it_is_late() {
        let after = |attempts: &[_]| suspicions(Certainty::Relative, &[600.0; 2], 0.99, attempts);
        assert_eq!(after(&[(0, 100.0, 100.0), (1, 500.0, 5.0)]), [true, false]);
        assert_eq!(after(&[(0, 50.0, 50.0)]), [false]);
        assert_eq!(after(&[0, 1, 2].map(|task| (task, 100.0, 100.0))), [false; 3]);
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
