//! How much of a task's time was its own, and how much went in waiting for a CPU that owners had.

use gleaner_collectors::{Process, Usage};
use gleaner_model::Seconds;

/// A task that was runnable in this many samples, and in every one, is taken never to wait.
const SAMPLES_TO_TELL: u32 = 3;

/// A task's processes in one snapshot.
#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    pub(super) cpu: Seconds,
    pub(super) is_runnable: bool,
}

impl Sighting {
    pub(super) fn of(members: &[Process]) -> Self {
        Self {
            cpu: Seconds(members.iter().map(|process| process.own + process.reaped).sum()),
            is_runnable: members.iter().any(|process| process.runnable || process.runnable_threads() > 0),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Headway {
    /// Up to the latest sample.
    pub(super) ran: Seconds,
    /// An estimate that is right on average: a sample that finds the task runnable stands for its whole interval.
    pub(super) held: Seconds,
    /// The part of `held` between two samples that both found the task runnable. Samples can be five seconds apart, so
    /// one alone may have caught a sleeper as it woke, which is no reason to stop or copy it.
    pub(super) surely_held: Seconds,
    latest: Sighting,
    /// The share of the time in which it can have been held up then.
    contention: f64,
    samples: u32,
    has_slept: bool,
}

impl Headway {
    /// The share of the time in which a guest can have been held up, when guests want `wanted` CPUs.
    pub(super) fn contention(owners: &Usage, cores: u32, wanted: u32) -> f64 {
        (owners.utilization() * f64::from(cores) + f64::from(wanted.saturating_sub(cores))).min(1.0)
    }

    pub(super) fn note(&mut self, ran: Seconds, sighting: Sighting, cpus: u32, contention: f64) {
        let (interval, used) =
            ((ran - self.ran).max(Seconds::ZERO), (sighting.cpu - self.latest.cpu) * (1.0 / f64::from(cpus)));
        if sighting.is_runnable {
            let held = (interval - used).clamp(Seconds::ZERO, interval * contention);
            self.held += held;
            // A task is runnable when it starts.
            if self.samples == 0 || self.latest.is_runnable {
                self.surely_held += held;
            }
        }
        let has_slept = self.has_slept || !sighting.is_runnable;
        *self = Self { ran, latest: sighting, contention, samples: self.samples + 1, has_slept, ..*self };
    }

    /// For how long it was held up in all, if it was ever sampled.
    pub(super) fn finish(mut self, elapsed: Seconds, cpu: Seconds, cpus: u32) -> Option<Seconds> {
        if self.samples >= SAMPLES_TO_TELL && !self.has_slept && cpus == 1 {
            return Some((elapsed - cpu).max(Seconds::ZERO));
        }
        let was_sampled = self.samples > 0;
        self.note(elapsed, Sighting { cpu, ..self.latest }, cpus, self.contention);
        was_sampled.then_some(self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_that_wants_a_cpu_which_owners_use_is_held_up() {
        let held = |is_runnable, contention| {
            let mut headway = Headway::default();
            headway.note(Seconds(4.0), Sighting { cpu: Seconds(1.0), is_runnable }, 1, contention);
            headway.finish(Seconds(6.0), Seconds(2.0), 1).unwrap().0
        };
        assert_eq!([held(true, 1.0), held(true, 0.5), held(true, 0.0), held(false, 1.0)], [4.0, 3.0, 0.0, 0.0]);
        assert_eq!(Headway::default().finish(Seconds(1.0), Seconds(1.0), 1), None);
    }

    #[test]
    fn a_sleeper_that_is_caught_waking_is_not_surely_held_up() {
        let held = |samples: [bool; 4]| {
            let mut headway = Headway::default();
            for is_runnable in samples {
                headway.note(headway.ran + Seconds(5.0), Sighting { cpu: Seconds::ZERO, is_runnable }, 1, 1.0);
            }
            (headway.held.0, headway.surely_held.0)
        };
        assert_eq!(held([false, true, false, true]), (10.0, 0.0));
        assert_eq!(held([false, true, true, false]), (10.0, 5.0));
        assert_eq!(held([true; 4]), (20.0, 20.0));
    }
}
