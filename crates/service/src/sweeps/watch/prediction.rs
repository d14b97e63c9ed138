//! The time that a running attempt is held against, and what a timeout such as `5x` comes to.

use gleaner_api::documents::count;
use gleaner_model::{Certainty, Seconds};
use gleaner_predict::CostSource;
use gleaner_protocol::TimeLimit;
use gleaner_scheduler::dispatch::Assignment;
use gleaner_scheduler::engine::{Engine, PredictedTime};

/// No task is timed out or called late before this. The start of a process can take seconds on a busy disk.
pub(super) const LEAST_TIME: Seconds = Seconds(10.0);
/// With no stated cost, a prediction is tentative until so many tasks of the sweep's own have finished.
const ENOUGH_FINISHED: usize = 3;
/// With fewer tasks than this to go by, the cost model's longest likely time is often far too short or far too long.
const ENOUGH_TO_SHOW_TAIL: usize = 30;
/// If no fewer tasks have outlasted those that finished, these were the short ones. The rest may be this much longer.
const TIMES_IF_OUTLASTED: f64 = 20.0;
/// So many finished tasks show for how long their siblings sleep, unless as many have outlasted them.
const ENOUGH_TO_SHOW_SLEEP: usize = 5;

/// Records differ, so a chunk may well take this many times its predicted time.
const LONGEST_CHUNK: f64 = 4.0;

/// The tasks of one program that have succeeded.
#[derive(Clone, Copy, Default)]
pub(super) struct FinishedTasks {
    pub(super) count: usize,
    pub(super) longest: Seconds,
    /// How many attempts had run for longer than that at the latest review.
    pub(super) outlasted_by: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Prediction {
    pub(super) time: PredictedTime,
    /// The share of that time in which such tasks need no CPU.
    pub(super) waiting: f64,
    /// The number of the sweep's own tasks that it rests on.
    pub(super) finished: usize,
    pub(super) is_tentative: bool,
    /// Whether the attempt's first prediction rested on enough tasks to know their tail.
    pub(super) was_informed: bool,
}

/// The limit for an attempt that is about to be sent, if its task has a timeout such as `5x` and a prediction.
pub(crate) fn first_limit(engine: &Engine, assignment: &Assignment, factor: Option<f64>) -> Option<TimeLimit> {
    let factor = factor?;
    Some(Prediction::of(engine, assignment)?.limit(factor))
}

impl Prediction {
    pub(super) fn of(engine: &Engine, &Assignment { task, chunk, host, .. }: &Assignment) -> Option<Self> {
        if chunk.is_some() {
            let mean = engine.time_of(task, chunk, host).filter(|_| engine.trusts_chunks(task))?;
            let costs = &engine.split(task)?.costs;
            let finished = costs.finished();
            return Some(Self {
                time: PredictedTime { mean, longest_likely: mean * LONGEST_CHUNK },
                waiting: costs.time_on(host, engine.planning_input().pool.get(host)?.speed)?.waiting,
                finished,
                is_tentative: finished < ENOUGH_FINISHED,
                was_informed: finished >= ENOUGH_TO_SHOW_TAIL,
            });
        }
        let time = engine.predicted_time(task, host)?;
        let input = engine.planning_input();
        let needs = &input.workload.demand(task).needs;
        let is_unstated = needs.certainty == Certainty::Relative;
        let (finished, recalled) = match input.costs.source(needs)? {
            // Tasks that are still running set no bound.
            CostSource::Learned { finished: 0, recalled: 0, alike: 0 } if is_unstated => return None,
            CostSource::Learned { finished, recalled, .. } => (finished, recalled),
            _ => (0, 0),
        };
        let waiting = input.costs.waiting(needs, input.pool.get(host)?);
        Some(Self {
            time,
            waiting,
            finished,
            is_tentative: is_unstated && finished < ENOUGH_FINISHED,
            was_informed: finished + recalled >= ENOUGH_TO_SHOW_TAIL,
        })
    }

    /// What an attempt is held against that was held against `earlier`, and has had `own_time`. The cost model learns
    /// from running tasks too, so a hanging attempt raises its own prediction, and would never reach five times that. A
    /// prediction therefore rises freely only when another task finishes before the attempt is late.
    pub(super) fn after(self, earlier: Option<Self>, own_time: Seconds, finished: FinishedTasks) -> Self {
        let may_rise = |it: &Self| self.finished > it.finished && (it.is_tentative || own_time <= it.time.mean);
        let was_informed = earlier.unwrap_or(self).was_informed;
        let Some(earlier) = earlier.filter(|it| !may_rise(it)) else { return Self { was_informed, ..self } };
        let borne_out =
            finished.longest * if finished.outlasted_by < finished.count { 1.0 } else { TIMES_IF_OUTLASTED };
        let mean = self.time.mean.min(earlier.time.mean.max(borne_out));
        let longest_likely = self.time.longest_likely.min(earlier.time.longest_likely.max(borne_out));
        Self { time: PredictedTime { mean, longest_likely }, was_informed, ..self }
    }

    /// The first tasks to finish are the short ones, so a tentative prediction is taken at its high end.
    pub(super) fn limit(self, factor: f64) -> TimeLimit {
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
}

impl FinishedTasks {
    pub(super) fn longest_if_typical(self) -> Option<Seconds> {
        (self.count >= ENOUGH_TO_SHOW_SLEEP && self.outlasted_by < self.count).then_some(self.longest)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::sweeps::watch) fn prediction(mean: f64, longest_likely: f64) -> Prediction {
        let time = PredictedTime { mean: Seconds(mean), longest_likely: Seconds(longest_likely) };
        Prediction { time, waiting: 0.0, finished: 3, is_tentative: false, was_informed: false }
    }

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
    fn only_a_prediction_that_was_informed_from_the_start_stays_so() {
        let informed = Prediction { finished: 40, was_informed: true, ..prediction(10.0, 20.0) };
        let stays = |earlier| informed.after(earlier, Seconds(1.0), FinishedTasks::default()).was_informed;
        assert_eq!([None, Some(informed), Some(prediction(10.0, 20.0))].map(stays), [true, true, false]);
    }
}
