//! What is left of a task that wants a CPU where its siblings only wait.

use gleaner_model::Seconds;
use gleaner_predict::Distribution;

const QUANTILES: u32 = 100;

/// A running task that has computed, or waited for a CPU, in a way that its siblings have not. Their times then say
/// nothing of its own, and the cost model would have it sleep through what it has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Straggler {
    /// For how long it has done so. This is time on the clock, so it holds the share of a CPU that the task gets.
    pub so_far: Seconds,
    /// The time until its timeout ends it, at that share.
    pub most_left: Option<Seconds>,
}

impl Straggler {
    /// The present is as likely to be at one point of the spell as at any other. So the spell goes on for as long again
    /// in half of the cases, and for nine times as long in a tenth.
    pub(super) fn time_left(self) -> Distribution {
        let left = |rank| {
            let level = f64::from(rank) / f64::from(QUANTILES);
            let left = self.so_far * (level / (1.0 - level));
            self.most_left.map_or(left, |most| left.min(most))
        };
        Distribution::of_samples((0..QUANTILES).map(left).collect())
    }
}
