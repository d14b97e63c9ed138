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
    /// The least need that made a job too long for the batch system, and what that said.
    refusal: Option<(Seconds, String)>,
}

impl WalltimeEstimator {
    pub(super) fn new(queue: &BatchQueue) -> Self {
        Self {
            fixed_walltime: queue.walltime,
            usual_walltime: queue.usual_walltime(),
            longest: BTreeMap::new(),
            overruns: BTreeMap::new(),
            refusal: None,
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
        PilotSize::of_task(
            order.slots,
            order.memory,
            order.gpus.unwrap_or_default(),
            self.allowed_for(time).max(self.need_after(self.overrun(order)).unwrap_or_default()),
        )
    }

    /// What a task needs that was not done after `overrun`, unless no job can be that long.
    fn need_after(&self, overrun: Seconds) -> Option<Seconds> {
        Some(self.allowed_for(overrun * 2.0)).filter(|need| self.refusal.as_ref().is_none_or(|(least, _)| need < least))
    }

    /// The time with which a job could hold any of the tasks that have run out of it.
    pub(super) fn longest_need(&self) -> Seconds {
        self.overruns.values().filter_map(|&overrun| self.need_after(overrun)).max().unwrap_or_default()
    }

    /// Notes that the batch system will not run a job that is made for this need. Says whether an overrun is behind that.
    pub(super) fn note_refusal(&mut self, need: Seconds, said: &str) -> bool {
        let longest = self.longest_need();
        let has_grown = self.fixed_walltime.is_none() && longest > Seconds::ZERO && longest >= need * MOST;
        if has_grown {
            self.refusal = Some((longest, said.into()));
        }
        has_grown
    }

    /// Why no job is long enough for the attempt, if none is.
    pub(super) fn objection(&self, order: &Order) -> Option<String> {
        let overrun = self.overrun(order);
        if let (None, Some((_, said))) = (self.need_after(overrun), &self.refusal) {
            return Some(format!(
                "it was not done after {overrun}, and {said}; set `walltime` to the most that the queue allows, or give the task a `checkpoint`"
            ));
        }
        let walltime = self.fixed_walltime?;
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
        self.refusal.take_if(|_| self.overruns.is_empty());
    }

    fn overrun(&self, order: &Order) -> Seconds {
        self.overruns.get(&(order.sweep, order.task_key())).copied().unwrap_or_default()
    }
}
