//! How much of a task's time was its own, and how much went in waiting for a CPU that owners had.

use gleaner_collectors::{Process, Usage};
use gleaner_model::Seconds;

/// A task that was runnable in this many samples, and in every one, is taken never to wait.
const SAMPLES_TO_TELL: u32 = 3;
/// Every task is runnable as it starts. So samples that all lie in this first part of its time do not show that it stayed so.
const START: f64 = 0.25;

/// A task's processes in one snapshot.
#[derive(Clone, Copy, Default)]
pub(super) struct CpuSample {
    pub(super) cpu: Seconds,
    pub(super) is_runnable: bool,
}

impl CpuSample {
    pub(super) fn of(members: &[Process]) -> Self {
        Self {
            cpu: Seconds(members.iter().map(|process| process.own + process.reaped).sum()),
            is_runnable: members.iter().any(|process| process.runnable || process.runnable_threads() > 0),
        }
    }
}

/// Estimates from samples for how long one task has waited for a CPU.
#[derive(Clone, Copy, Default)]
pub(super) struct CpuWait {
    /// The task's running time up to the latest sample.
    ran: Seconds,
    /// The time for which the task was held up. This estimate is right on average: a sample that finds the task
    /// runnable stands for its whole interval.
    waited: Seconds,
    /// The part of `waited` between two samples that both found the task runnable. Samples can be five seconds apart, so
    /// one alone may have caught a sleeper as it woke, which is no reason to stop or copy it.
    surely_waited: Seconds,
    latest: CpuSample,
    /// The share of the time in which the task can have been held up, at the latest sample.
    contention: f64,
    samples: u32,
    has_slept: bool,
}

impl CpuWait {
    pub(super) fn ran(&self) -> Seconds {
        self.ran
    }

    pub(super) fn waited(&self) -> Seconds {
        self.waited
    }

    pub(super) fn surely_waited(&self) -> Seconds {
        self.surely_waited
    }

    /// The share of the time in which a guest can have been held up, when guests want `wanted` CPUs.
    pub(super) fn contention(owners: &Usage, cores: u32, wanted: u32) -> f64 {
        (owners.utilization() * f64::from(cores) + f64::from(wanted.saturating_sub(cores))).min(1.0)
    }

    pub(super) fn note(&mut self, ran: Seconds, sample: CpuSample, cpus: u32, contention: f64) {
        let interval = (ran - self.ran).max(Seconds::ZERO);
        let used = (sample.cpu - self.latest.cpu) * (1.0 / f64::from(cpus));
        if sample.is_runnable {
            let waited = (interval - used).clamp(Seconds::ZERO, interval * contention);
            self.waited += waited;
            // A task is runnable when it starts.
            if self.samples == 0 || self.latest.is_runnable {
                self.surely_waited += waited;
            }
        }
        let has_slept = self.has_slept || !sample.is_runnable;
        *self = Self { ran, latest: sample, contention, samples: self.samples + 1, has_slept, ..*self };
    }

    /// For how long the task was held up in all, if the samples show that.
    pub(super) fn finish(mut self, elapsed: Seconds, cpu: Seconds, cpus: u32) -> Option<Seconds> {
        if !self.has_slept && self.ran < elapsed * START {
            return None;
        }
        if self.samples >= SAMPLES_TO_TELL && !self.has_slept && cpus == 1 {
            return Some((elapsed - cpu).max(Seconds::ZERO));
        }
        let was_sampled = self.samples > 0;
        self.note(elapsed, CpuSample { cpu, ..self.latest }, cpus, self.contention);
        was_sampled.then_some(self.waited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_that_wants_a_cpu_which_owners_use_is_held_up() {
        let waited = |is_runnable, contention| {
            let mut cpu_wait = CpuWait::default();
            cpu_wait.note(Seconds(4.0), CpuSample { cpu: Seconds(1.0), is_runnable }, 1, contention);
            cpu_wait.finish(Seconds(6.0), Seconds(2.0), 1).unwrap().0
        };
        assert_eq!([waited(true, 1.0), waited(true, 0.5), waited(true, 0.0), waited(false, 1.0)], [4.0, 3.0, 0.0, 0.0]);
        assert_eq!(CpuWait::default().finish(Seconds(1.0), Seconds(1.0), 1), None);
    }

    #[test]
    fn a_sleeper_that_was_seen_only_as_it_started_is_not_taken_to_have_waited_all_along() {
        let mut cpu_wait = CpuWait::default();
        cpu_wait.note(Seconds(0.1), CpuSample { cpu: Seconds::ZERO, is_runnable: true }, 1, 1.0);
        assert_eq!(cpu_wait.finish(Seconds(4.0), Seconds(0.01), 1), None);
    }

    #[test]
    fn a_sleeper_that_is_caught_waking_is_not_surely_held_up() {
        let waited = |samples: [bool; 4]| {
            let mut cpu_wait = CpuWait::default();
            for is_runnable in samples {
                cpu_wait.note(cpu_wait.ran + Seconds(5.0), CpuSample { cpu: Seconds::ZERO, is_runnable }, 1, 1.0);
            }
            (cpu_wait.waited.0, cpu_wait.surely_waited.0)
        };
        assert_eq!(waited([false, true, false, true]), (10.0, 0.0));
        assert_eq!(waited([false, true, true, false]), (10.0, 5.0));
        assert_eq!(waited([true; 4]), (20.0, 20.0));
    }
}
