//! Owner jobs. A job is one process's burst of CPU use, from when it wakes until it rests or exits.

use crate::usage::Usage;

/// Shorter bursts are background: they count in utilization, but are too near the kernel's 10 ms
/// resolution to be timed.
const SHORTEST_JOB: f64 = 0.04;

/// A process that misses this many seconds of an interval, and a tenth of it, was not running throughout.
const SHORTEST_REST: f64 = 0.03;

/// The correction for a server's hidden jobs grows without bound towards full duty, and so does its error.
const HIGHEST_DUTY: f64 = 0.7;

/// What a process is doing at the end of an interval.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    Resting,
    Running,
    /// Running, while other owners left it less than a CPU.
    Crowded,
}

/// The bursts of one process.
#[derive(Default)]
pub(crate) struct Bursts {
    open: Option<Burst>,
    has_rested: bool,
    cpu: f64,
    watched: f64,
}

#[derive(Clone, Copy)]
struct Burst {
    cpu: f64,
    /// The most CPUs that the burst has used at once. The burst stands for that many jobs.
    width: f64,
    /// The share of time that the burst's process was busy before it.
    duty: f64,
}

impl Bursts {
    /// Adds `cpu` seconds used in the last `seconds` to `total`'s job sums.
    pub(crate) fn record(&mut self, cpu: f64, seconds: f64, activity: Activity, total: &mut Usage) {
        let missed_some = seconds - cpu > SHORTEST_REST + 0.1 * seconds;
        // A process that is known to rest, and is busy at both ends, has rested in between.
        if self.has_rested && self.is_open() && activity == Activity::Running && missed_some {
            self.add(cpu / 2.0, seconds / 2.0, false, total);
            self.add(cpu / 2.0, seconds / 2.0, true, total);
        } else {
            // A process's state is that of its first thread, which may sleep while the others work.
            self.add(cpu, seconds, activity != Activity::Resting || !missed_some, total);
        }
    }

    fn add(&mut self, cpu: f64, seconds: f64, goes_on: bool, total: &mut Usage) {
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
        if !goes_on && let Some(ended) = self.open.take() {
            self.has_rested |= ended.cpu >= SHORTEST_JOB;
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    fn duty(&self) -> f64 {
        if self.has_rested { (self.cpu / self.watched).min(HIGHEST_DUTY) } else { 0.0 }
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
