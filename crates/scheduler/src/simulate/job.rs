//! An attempt as its virtual host sees it.

use gleaner_model::{ResourceUsage, Seconds, Work};

use super::site::Site;
use crate::engine::Attempt;

/// It computes first, and waits after that.
pub(super) struct Job {
    pub(super) attempt: Attempt,
    pub(super) cpus: u32,
    pub(super) took: ResourceUsage,
    pub(super) phase: Phase,
    /// So many of its inputs are known to be there.
    pub(super) supplied: usize,
    /// When its process began, or will.
    pub(super) began: Seconds,
    /// When its phase ends.
    pub(super) due: Seconds,
    /// The idle seconds that it had had by a time.
    pub(super) mark: (Seconds, Seconds),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Staging,
    Running,
    /// Its process ended then.
    Fetching(Seconds),
}

impl Job {
    fn computing(&self) -> Seconds {
        self.took.idle - self.took.waiting
    }

    /// Works out its end, at its site's pace from its mark on.
    pub(super) fn time(&mut self, site: &mut Site) {
        let (done, since) = self.mark;
        let computed = site.end(self.attempt.slot, since, (self.computing() - done).max(Seconds::ZERO));
        self.due = computed + self.took.idle - done.max(self.computing());
    }

    /// The idle seconds that it has had.
    pub(super) fn done_by(&self, site: &mut Site, now: Seconds) -> Seconds {
        let (done, since) = self.mark;
        match self.phase {
            Phase::Staging => done,
            Phase::Running if self.due - now > self.took.waiting => {
                (done + site.spare(self.attempt.slot, since, now)).min(self.took.idle)
            }
            Phase::Running => self.took.idle - (self.due - now),
            Phase::Fetching(_) => self.took.idle,
        }
    }

    /// Without what a checkpoint spared it.
    pub(super) fn work(&self, site: &mut Site, now: Seconds) -> Work {
        Work(
            (self.done_by(site, now) - self.attempt.head_start).0.max(0.0)
                * site.capacity.speed.0
                * f64::from(self.cpus),
        )
    }
}
