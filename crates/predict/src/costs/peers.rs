//! How long a task is likely to take at most, by the other tasks of its program alone.
//!
//! The cost model cannot say whether a task hangs until it has seen many. It takes one that runs on for the sign of a long
//! tail, and yet looks only so far beyond the longest that has finished. Here a task has no say in its own bound, which is Student's prediction limit for lognormal times.

use gleaner_model::{Certainty, Seconds};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The share of tasks that stay within the bound.
const LEVEL: f64 = 0.99;
/// The top of a stated range is its p90, which is so many deviations above its median.
const TOP_OF_RANGE: f64 = 1.2816;
/// The spread that is assumed before any task has finished counts for so many tasks.
const PRIOR_TASKS: f64 = 3.0;
/// If no fewer tasks have outlasted those that finished, the rest may take so many times the longest, or the stated time.
const IF_OUTLASTED: f64 = 15.0;

/// The times of some tasks, each as a multiple of the time that was stated for it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ratios {
    count: usize,
    /// The sums of their logarithms, and of the squares of those.
    sum: f64,
    squares: f64,
    largest: f64,
}

impl Ratios {
    pub(super) fn is_empty(self) -> bool {
        self.count == 0
    }

    pub(super) fn add(&mut self, ratio: f64) {
        if ratio.is_normal() {
            self.count += 1;
            self.sum += ratio.ln();
            self.squares += ratio.ln().powi(2);
            self.largest = self.largest.max(ratio);
        }
    }

    /// The ratios to stated times that are `scale` times as long.
    pub(super) fn over(self, scale: f64) -> Self {
        let (count, shift) = (self.count as f64, scale.ln());
        Self {
            sum: self.sum - count * shift,
            squares: self.squares - 2.0 * shift * self.sum + count * shift * shift,
            largest: self.largest / scale,
            ..self
        }
    }

    /// The ratio that one more task is likely to stay within, if times were assumed to have that `spread`.
    fn bound(self, spread: f64) -> f64 {
        let count = self.count as f64;
        let mean = self.sum / count;
        let freedom = PRIOR_TASKS + count - 1.0;
        let variance = (PRIOR_TASKS * spread * spread + (self.squares - count * mean * mean).max(0.0)) / freedom;
        let score = StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |law| law.inverse_cdf(LEVEL));
        (mean + score * (variance * (1.0 + count.recip())).sqrt()).exp().max(self.largest)
    }
}

/// The tasks of this sweep that a task is compared with. At least one has ended.
#[derive(Clone, Copy, Debug)]
pub struct Peers {
    /// The whole times of those that have finished, and the parts in which they computed.
    pub(super) times: Ratios,
    pub(super) cpu_times: Ratios,
    /// The time that was stated for the task itself, on its host.
    pub(super) stated: Seconds,
    pub(super) certainty: Certainty,
}

impl Peers {
    /// The task's ratio after so long, if that is more than any of the finished tasks had.
    pub fn outlasting(&self, time: Seconds) -> Option<f64> {
        Some(time / self.stated).filter(|&ratio| ratio > self.times.largest)
    }

    /// The time that only about one such task in a hundred exceeds. `others` has what `outlasting` gives for the other
    /// running tasks.
    pub fn longest_likely(&self, others: impl IntoIterator<Item = f64>) -> Seconds {
        let stated_top = match self.certainty {
            Certainty::Exact => Some(1.0),
            Certainty::Guess(width) => Some((width * (TOP_OF_RANGE - width / 2.0)).exp()),
            Certainty::Relative => None,
        };
        let others = Vec::from_iter(others.into_iter().take(self.times.count));
        if others.len() == self.times.count {
            // Those that have finished may be just the short ones, so only a stated cost says anything of the rest.
            return self.stated * stated_top.map_or(f64::INFINITY, |top| top.max(self.times.largest) * IF_OUTLASTED);
        }
        let mut times = self.times;
        if self.certainty == Certainty::Exact {
            times.add(1.0);
        }
        let bound = |times: Ratios| times.bound(super::assumed_spread(self.certainty)).max(stated_top.unwrap_or(0.0));
        // Tasks that hang would vouch for each other if they counted for more than was likely without them.
        let most = bound(times);
        others.into_iter().for_each(|ratio| times.add(ratio.min(most)));
        self.stated * bound(times)
    }

    /// The same for the time in which the task computes, where `others` running tasks have computed for as long. A stated
    /// cost says nothing of that.
    pub fn most_cpu_likely(&self, others: usize) -> Option<Seconds> {
        let cpu_times = Some(self.cpu_times).filter(|times| others < times.count)?;
        Some(self.stated * cpu_times.bound(super::assumed_spread(Certainty::Relative)))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::{Lognormal, Random};

    /// The bound for a task that is stated to take a second.
    fn longest(finished: &[f64], others: &[f64], certainty: Certainty) -> f64 {
        let mut times = Ratios::default();
        finished.iter().for_each(|&ratio| times.add(ratio));
        let peers = Peers { times, cpu_times: times, stated: Seconds(1.0), certainty };
        (peers.longest_likely(others.iter().copied()).0 * 10.0).round() / 10.0
    }

    #[test]
    fn the_bound_narrows_with_each_task_that_agrees_and_a_stated_time_counts() {
        let unstated = [1, 2, 3, 15].map(|count| longest(&vec![1.0; count], &[], Certainty::Relative));
        assert_eq!(unstated, [24.8, 7.3, 4.5, 1.7]);
        assert_eq!(longest(&[1.0], &[], Certainty::Exact), 1.8);
        assert!(longest(&[0.01], &[], Certainty::Exact) > 100.0, "the stated time may hold for the others");
        assert_eq!(longest(&[0.1; 50], &[], Certainty::Guess(1.0)), 2.2);
    }

    #[test]
    fn other_running_tasks_widen_the_bound_only_so_far_unless_they_are_the_rule() {
        let beside = |time| longest(&[1.0; 15], &[time; 3], Certainty::Relative);
        assert!(beside(100.0) == beside(1e6) && (2.0..3.0).contains(&beside(100.0)), "{}", beside(100.0));
        assert_eq!(longest(&[1.0; 2], &[5.0, 5.0], Certainty::Relative), f64::INFINITY);
        assert_eq!(longest(&[0.5; 2], &[5.0, 5.0], Certainty::Exact), 15.0);
    }

    #[test]
    fn ratios_can_be_taken_to_other_stated_times() {
        let of = |scale: f64| {
            let mut times = Ratios::default();
            [1.0, 3.0, 4.0].into_iter().for_each(|ratio| times.add(ratio / scale));
            times
        };
        assert!((of(1.0).over(1.6).bound(0.5) / of(1.6).bound(0.5) - 1.0).abs() < 1e-9);
    }

    #[test]
    fn tasks_with_a_heavy_tail_seldom_pass_the_bound() {
        let random = &mut Random::seed_from_u64(1);
        let passes = |_: &usize| {
            let times = [(); 20].map(|()| Lognormal::factor(2.5).draw(random));
            times[0] > longest(&times[1..], &[], Certainty::Relative)
        };
        assert!((0..2000).filter(passes).count() < 50);
    }
}
