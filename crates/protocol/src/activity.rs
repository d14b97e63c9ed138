//! What a running task does, judged from samples of its processes: whether it gets a CPU, and whether it is silent.

use gleaner_model::Seconds;
use serde::{Deserialize, Serialize};

/// The CPU time that a task may use and still be silent: a few ticks, and a share of the time. A runtime's timers take
/// that much in a process that is deadlocked.
const NEGLIGIBLE_CPU: Seconds = Seconds(0.025);
const NEGLIGIBLE_SHARE: f64 = 0.001;

/// What a host reports of a running task. Pauses count in none of these times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// The time since the task began, less that in which it wanted a CPU and got none.
    pub own_time: Seconds,
    pub cpu: Seconds,
    /// For how long the task has neither used nor wanted a CPU, and has written nothing. It stays at zero where writes
    /// cannot be seen.
    pub silence: Seconds,
}

/// Works out one task's [`Activity`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ActivityMeter {
    activity: Activity,
    /// The task's running time and its processes' CPU time at the latest sample.
    ran: Seconds,
    cpu: Seconds,
    /// The CPU time and the bytes written when the present silence began.
    silent_from: Option<(Seconds, u64)>,
}

impl ActivityMeter {
    pub fn activity(&self) -> Activity {
        self.activity
    }

    /// The time in which the task wanted a CPU and got none, whoever had it.
    pub fn starved(&self) -> Seconds {
        self.ran - self.activity.own_time
    }

    /// Takes in a sample after `ran`. `written` counts the bytes that the processes have written, and is asked only
    /// of a task that may be silent.
    pub fn note(&mut self, ran: Seconds, cpu: Seconds, is_runnable: bool, written: impl FnOnce() -> Option<u64>) {
        let interval = (ran - self.ran).max(Seconds::ZERO);
        // The sum falls when a process ends that none of the others waits for.
        let used = (cpu - self.cpu).max(Seconds::ZERO);
        self.ran += interval;
        self.cpu = cpu;
        self.activity.cpu += used;
        self.activity.own_time += if is_runnable { used.min(interval) } else { interval };

        let written = if is_runnable { None } else { written() };
        let silence = self.activity.silence + interval;
        let is_still_silent = self.silent_from.is_some_and(|(cpu_before, written_before)| {
            written == Some(written_before)
                && self.activity.cpu - cpu_before <= NEGLIGIBLE_CPU + silence * NEGLIGIBLE_SHARE
        });
        if is_still_silent {
            self.activity.silence = silence;
        } else {
            self.activity.silence = Seconds::ZERO;
            self.silent_from = written.map(|written| (self.activity.cpu, written));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The activity after a minute of samples, each of which is given by its number.
    fn after_a_minute(sample: impl Fn(u32) -> (f64, bool, Option<u64>)) -> Activity {
        let mut meter = ActivityMeter::default();
        for number in 1..=12 {
            let (cpu, is_runnable, written) = sample(number);
            meter.note(Seconds(5.0 * f64::from(number)), Seconds(cpu), is_runnable, || written);
        }
        meter.activity()
    }

    #[test]
    fn a_task_is_silent_only_while_it_neither_computes_nor_wants_to_nor_writes() {
        let silences = [
            after_a_minute(|_| (3.0, false, Some(80))),
            after_a_minute(|number| (0.001 * f64::from(number), false, Some(80))),
            after_a_minute(|number| (0.1 * f64::from(number), false, Some(80))),
            after_a_minute(|_| (3.0, true, Some(80))),
            after_a_minute(|number| (3.0, false, Some(number.min(10).into()))),
            after_a_minute(|_| (3.0, false, None)),
        ];
        assert_eq!(silences.map(|activity| activity.silence.0), [55.0, 55.0, 0.0, 0.0, 10.0, 0.0]);
    }

    #[test]
    fn a_wait_for_a_cpu_is_not_a_tasks_own_time_but_a_sleep_is() {
        let starved = after_a_minute(|number| (f64::from(number), true, None));
        let asleep = after_a_minute(|_| (0.0, false, None));
        assert_eq!([starved.own_time, starved.cpu, asleep.own_time].map(|time| time.0), [12.0, 12.0, 60.0]);
    }
}
