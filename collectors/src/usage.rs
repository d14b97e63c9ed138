//! What owners did during a stretch of time.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Owner activity over some seconds, for an average CPU of the machine.
///
/// Every field is a sum, so adding two stretches loses nothing, even if a job spans both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub seconds: f64,
    /// CPU seconds that owners used, in jobs or not.
    pub busy: f64,
    /// Jobs that arrived.
    pub jobs: f64,
    /// The sum of the jobs' service times.
    pub job_seconds: f64,
    /// The sum of the squares of the jobs' service times.
    pub job_squares: f64,
    /// CPU seconds that were idle, but that guests were kept from so as not to hold owners up.
    #[serde(default)]
    pub withheld: f64,
}

impl Usage {
    /// The owners' share of the whole machine, from 0 to 1.
    pub fn utilization(&self) -> f64 {
        if self.seconds > 0.0 { (self.busy / self.seconds).clamp(0.0, 1.0) } else { 0.0 }
    }

    /// The share of the machine that guests could not have had, from 0 to 1.
    pub fn share_denied(&self) -> f64 {
        Self { busy: self.busy + self.withheld, ..*self }.utilization()
    }

    /// The same stretch, in which guests were kept to that share of the machine.
    pub fn with_guests_kept_to(self, share: f64) -> Self {
        Self { withheld: (self.seconds * (1.0 - share) - self.busy).max(0.0), ..self }
    }

    /// The mean and the standard deviation of service time, if any job was seen.
    pub fn service_time(&self) -> Option<(f64, f64)> {
        (self.jobs > 0.0 && self.job_seconds > 0.0).then(|| {
            let mean = self.job_seconds / self.jobs;
            (mean, (self.job_squares / self.jobs - mean * mean).max(0.0).sqrt())
        })
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.busy += other.busy;
        self.jobs += other.jobs;
        self.job_seconds += other.job_seconds;
        self.job_squares += other.job_squares;
        self.withheld += other.withheld;
    }
}
