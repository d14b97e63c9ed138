//! How long pilot jobs wait in a batch queue, and so when a batch host's slots open.

use gleaner_model::{Seconds, usable_walltime};

use crate::{LoadPath, median};

/// The wait that is assumed of a queue that has never been waited in.
const FIRST_GUESS: Seconds = Seconds::MINUTE;
/// The next wait may be unlike any so far. These multiples of the usual one stand for that.
const SURPRISES: [f64; 3] = [0.3, 1.0, 3.0];
const SHORTEST: Seconds = Seconds(0.01);

/// What is known of a host's batch queue.
#[derive(Clone, Debug, Default)]
pub struct BatchWaits {
    /// The latest jobs' waits.
    pub waits: Vec<Seconds>,
    /// How long the oldest job that is waiting now has done so.
    pub waited: Seconds,
    /// The share of the CPUs that there is work for which the host has already.
    pub granted: f64,
    /// The most CPUs that its jobs have had together since it connected.
    pub most_cpus: u32,
}

impl BatchWaits {
    /// The typical wait of a job that is submitted now.
    pub fn usual(&self) -> Seconds {
        median_time(self.waits.iter().copied()).unwrap_or(FIRST_GUESS).max(SHORTEST)
    }

    /// The typical time until more CPUs come.
    pub fn left(&self) -> Seconds {
        median_time(self.outcomes()).unwrap_or_default()
    }

    /// Times until more CPUs come, all equally likely. A job that has outwaited all others may wait as long again.
    fn outcomes(&self) -> Vec<Seconds> {
        let longer = self.waits.iter().filter(|&&wait| wait > self.waited).map(|&wait| wait - self.waited);
        let scale = median_time(longer.clone()).unwrap_or_else(|| self.usual().max(self.waited));
        longer.chain(SURPRISES.map(|factor| scale * factor)).collect()
    }

    /// When the host is open: typically, and in each outcome.
    pub(super) fn openings(&self, walltime: Seconds) -> (LoadPath, Vec<LoadPath>) {
        // Each job's successor waits its turn too.
        let renewing = 1.0 - usable_walltime(walltime) / (self.usual() + walltime);
        let opening = |wait: Seconds| {
            let wait = wait.max(SHORTEST);
            LoadPath::new([(wait, 1.0 - self.granted), (wait + usable_walltime(walltime), 0.0)], renewing, None)
        };
        (opening(self.left()), self.outcomes().into_iter().map(opening).collect())
    }
}

fn median_time(times: impl IntoIterator<Item = Seconds>) -> Option<Seconds> {
    median(times.into_iter().map(|time| time.0)).map(Seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_shrinks_as_it_is_served_and_grows_once_it_is_overdue() {
        let after =
            |waited| BatchWaits { waits: vec![Seconds(600.0); 9], waited: Seconds(waited), ..Default::default() };
        assert_eq!([0.0, 500.0, 2000.0].map(|waited| after(waited).left().0), [600.0, 100.0, 2000.0]);

        let done = |batch_waits: BatchWaits, work| {
            batch_waits.openings(Seconds(2000.0)).0.end(Seconds::ZERO, Seconds(work)).0.round()
        };
        assert_eq!([60.0, 3600.0].map(|work| done(after(0.0), work)), [660.0, 5000.0]);
        assert_eq!(done(BatchWaits { granted: 0.5, ..after(0.0) }, 60.0), 120.0);
    }
}
