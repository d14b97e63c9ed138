//! An attempt as its virtual host sees it.

use gleaner_model::{ResourceUsage, Seconds, Work};

use super::host::VirtualHost;
use crate::engine::Attempt;

/// An attempt's process. It computes first, and waits after that.
pub(super) struct Process {
    pub(super) attempt: Attempt,
    pub(super) cpus: u32,
    pub(super) took: ResourceUsage,
    pub(super) fails: bool,
    pub(super) step: Step,
    /// So many of the inputs are known to be there.
    pub(super) supplied: usize,
    /// When the process began, or will.
    pub(super) began: Seconds,
    /// When the present step ends.
    pub(super) due: Seconds,
    /// The idle seconds that the process had done by a time, and that time.
    pub(super) mark: (Seconds, Seconds),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Staging,
    Running,
    /// The process ended at that time, and its outputs are on their way.
    Fetching(Seconds),
}

impl Process {
    fn computing(&self) -> Seconds {
        self.took.idle - self.took.waiting
    }

    /// Works out the process's end, at its machine's pace from its mark on.
    pub(super) fn time(&mut self, machine: &mut VirtualHost) {
        let (done, since) = self.mark;
        let computed = machine.end(self.attempt.slot, since, (self.computing() - done).max(Seconds::ZERO));
        self.due = computed + self.took.idle - done.max(self.computing());
    }

    /// The idle seconds that the process has done.
    pub(super) fn done_by(&self, machine: &mut VirtualHost, now: Seconds) -> Seconds {
        let (done, since) = self.mark;
        match self.step {
            Step::Staging => done,
            Step::Running if self.due - now > self.took.waiting => {
                (done + machine.spare(self.attempt.slot, since, now)).min(self.took.idle)
            }
            Step::Running => self.took.idle - (self.due - now),
            Step::Fetching(_) => self.took.idle,
        }
    }

    /// The work that the process has done, without what a checkpoint spared it.
    pub(super) fn work(&self, machine: &mut VirtualHost, now: Seconds) -> Work {
        Work(
            (self.done_by(machine, now) - self.attempt.head_start).0.max(0.0)
                * machine.capacity.speed.0
                * f64::from(self.cpus),
        )
    }
}
