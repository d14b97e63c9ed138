//! Owner jobs. A job is one process's burst of CPU use, from when it wakes until it rests or exits.

use crate::usage::Usage;

/// Shorter bursts are background: they count in utilization, but are too near the kernel's 10 ms
/// resolution to be timed.
const SHORTEST_JOB: f64 = 0.04;

/// Bursts that a process must have finished before its duty cycle is trusted.
const BURSTS_FOR_A_DUTY_CYCLE: u32 = 3;

/// The bursts of one process.
#[derive(Default)]
pub(crate) struct Bursts {
    open: Option<Burst>,
    finished: u32,
    cpu: f64,
    watched: f64,
}

#[derive(Clone, Copy)]
struct Burst {
    cpu: f64,
    /// The most CPUs that it has used at once. It stands for that many jobs.
    width: f64,
    /// The share of time that its process was busy before.
    duty: f64,
}

impl Bursts {
    /// Adds `cpu` seconds used in the last `seconds` to `total`'s job sums.
    pub(crate) fn record(&mut self, cpu: f64, seconds: f64, runnable: bool, total: &mut Usage) {
        if cpu > 0.0 {
            let before = self.open.unwrap_or(Burst { cpu: 0.0, width: 1.0, duty: self.duty() });
            let after = Burst { cpu: before.cpu + cpu, width: before.width.max((cpu / seconds).round()), ..before };
            let (old, new) = (before.sums(), after.sums());
            total.jobs += new.jobs - old.jobs;
            total.job_seconds += new.job_seconds - old.job_seconds;
            total.job_squares += new.job_squares - old.job_squares;
            self.open = Some(after);
        }
        self.cpu += cpu;
        self.watched += seconds;
        // A process's state is that of its first thread, which may sleep while the others work.
        let goes_on = runnable || cpu > 0.8 * seconds;
        if !goes_on && self.open.take().is_some_and(|burst| burst.cpu >= SHORTEST_JOB) {
            self.finished += 1;
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    fn duty(&self) -> f64 {
        if self.finished < BURSTS_FOR_A_DUTY_CYCLE { 0.0 } else { (self.cpu / self.watched).min(0.9) }
    }
}

impl Burst {
    /// A process that bursts again and again is a server, and each burst is a busy period that hides
    /// the jobs which arrived during it. At duty `u` it holds `1/(1-u)` jobs, and
    /// `E[S²] = E[B²](1-u)³`.
    fn sums(self) -> Usage {
        if self.cpu < SHORTEST_JOB {
            return Usage::default();
        }
        let rest = 1.0 - self.duty;
        Usage {
            jobs: self.width / rest,
            job_seconds: self.cpu,
            job_squares: (self.cpu * rest).powi(2) / self.width,
            ..Usage::default()
        }
    }
}
