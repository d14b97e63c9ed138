//! How much of a job's wall time a task needs before it may start.

use std::collections::BTreeMap;

use gleaner_model::{BatchQueue, PilotSize, Seconds, SweepId, usable_walltime};
use gleaner_protocol::{AttemptReport, Order};

use crate::batch::pilot::LeaveReason;

/// A task needs this many times its expected time.
const ALLOWANCE: f64 = 1.2;
/// As shares of a job's usable time: the most that is asked for, what counts as having had all of it, and the stretch
/// that is worth starting for a task that saves checkpoints.
const MOST: f64 = 0.9;
const ALL: f64 = 0.8;
const STRETCH: f64 = 0.25;

pub(crate) struct WalltimeEstimator {
    /// The wall time that the user gave for every job, if any.
    fixed_walltime: Option<Seconds>,
    usual_walltime: Seconds,
    /// Each sweep's longest success, which stands in where an order gives no time.
    longest: BTreeMap<SweepId, Seconds>,
    /// For how long tasks had run when their jobs ran out of time, and they had saved nothing.
    overruns: BTreeMap<(SweepId, u64), Seconds>,
}

impl WalltimeEstimator {
    pub(super) fn new(queue: &BatchQueue) -> Self {
        Self {
            fixed_walltime: queue.walltime,
            usual_walltime: queue.usual_walltime(),
            longest: BTreeMap::new(),
            overruns: BTreeMap::new(),
        }
    }

    /// What a task that should take `expected` needs of a job's time.
    pub(crate) fn allowed_for(&self, expected: Seconds) -> Seconds {
        let allowed = expected * ALLOWANCE;
        self.fixed_walltime.map_or(allowed, |walltime| allowed.min(usable_walltime(walltime) * MOST))
    }

    pub(crate) fn expected(&self, order: &Order) -> Option<Seconds> {
        order.expected.or(self.longest.get(&order.sweep).copied())
    }

    /// The CPUs, memory and time that a job must have left for the attempt to start in it.
    pub(crate) fn need(&self, order: &Order) -> PilotSize {
        let stretch = order.checkpoint.as_ref().map(|_| usable_walltime(self.usual_walltime) * STRETCH);
        let time =
            [stretch, order.timeout].into_iter().flatten().fold(self.expected(order).unwrap_or_default(), Ord::min);
        PilotSize::of_task(order.slots, order.memory, self.allowed_for(time.max(self.overrun(order) * 2.0)))
    }

    /// Why no job is long enough for the attempt, if none is.
    pub(super) fn objection(&self, order: &Order) -> Option<String> {
        let walltime = self.fixed_walltime?;
        let overrun = self.overrun(order);
        let expected = order.expected.filter(|_| order.checkpoint.is_none()).unwrap_or_default();
        let cause = if overrun >= usable_walltime(walltime) * ALL {
            format!("it was not done after {overrun}")
        } else if order.timeout.unwrap_or(expected).min(expected) > usable_walltime(walltime) {
            format!("it should take {expected}")
        } else {
            return None;
        };
        Some(format!(
            "{cause}, and a pilot job has {} for tasks; raise `walltime`, or give the task a `checkpoint`",
            usable_walltime(walltime)
        ))
    }

    pub(super) fn note(&mut self, order: &Order, report: &AttemptReport) {
        if report.fault().is_none() {
            let longest = self.longest.entry(order.sweep).or_default();
            *longest = report.elapsed.max(*longest);
        } else if report.exit == LeaveReason::OutOfWalltime.exit() && report.produced.saved.is_empty() {
            self.overruns.insert((order.sweep, order.task_key()), report.elapsed.max(self.overrun(order)));
        }
    }

    pub(super) fn forget(&mut self, sweep: SweepId) {
        self.longest.remove(&sweep);
        self.overruns.retain(|task, _| task.0 != sweep);
    }

    fn overrun(&self, order: &Order) -> Seconds {
        self.overruns.get(&(order.sweep, order.task_key())).copied().unwrap_or_default()
    }
}
