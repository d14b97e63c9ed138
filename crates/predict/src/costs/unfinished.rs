//! What can be said of tasks that have no stated cost while none has finished: only that they outlast those that run.

use gleaner_model::Seconds;

use crate::Lognormal;
use crate::completion::lognormal::above;

/// Before anything has run, the tasks' mean time is lognormal with this median, and this deviation of its logarithm.
/// Four in five sweeps then have tasks of ten seconds to an hour.
const USUAL_MEAN: Seconds = Seconds(180.0);
const DOUBT: f64 = 2.3;
/// The deviation of the logarithm of one task's time is any of these, with equal chances.
const SPREADS: [f64; 3] = [0.1, 0.5, 1.5];
/// Mean times are tried this many deviations apart, and up to so many steps from the usual one.
const STEP: f64 = 0.025;
const STEPS: i32 = 280;

/// Tasks of which none has finished.
#[derive(Clone, Copy, Debug)]
pub struct UnfinishedTasks {
    pub running: usize,
    /// The time that a running one has had, on average.
    pub age: Seconds,
}

impl UnfinishedTasks {
    /// So many equally likely laws of a task's time in seconds, by rising mean.
    pub fn laws(self, count: usize) -> Vec<Lognormal> {
        let mut chance = 0.0;
        let mut candidates = Vec::new();
        for score in (-STEPS..=STEPS).map(|step| f64::from(step) * STEP) {
            let prior = above(score.abs()) - above(score.abs() + STEP);
            for spread in SPREADS {
                let law = Lognormal { mean: USUAL_MEAN.0 * (DOUBT * score).exp(), spread };
                chance += prior * law.chance_above(self.age.0).powf(self.running as f64);
                candidates.push((chance, law));
            }
        }
        let law = |rank: usize| {
            let level = chance * (rank as f64 + 0.5) / count as f64;
            candidates[candidates.partition_point(|&(below, _)| below < level).min(candidates.len() - 1)].1
        };
        (0..count).map(law).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The p10, p50 and p90 of the tasks' mean time.
    fn means(running: usize, age: f64) -> [f64; 3] {
        let laws = UnfinishedTasks { running, age: Seconds(age) }.laws(5);
        [0, 2, 4].map(|rank| laws[rank].mean)
    }

    #[test]
    fn the_guess_is_wide_at_first_and_rises_with_the_age_and_the_number_of_running_tasks() {
        let [low, middle, high] = means(0, 0.0);
        assert!(low < 12.0 && (160.0..200.0).contains(&middle) && high > 3000.0, "{low} {middle} {high}");
        for age in [3600.0, 86_400.0] {
            let [low, middle, high] = means(1, age).map(|mean| mean / age);
            assert!(low < 1.2 && (1.0..3.0).contains(&middle) && (3.0..15.0).contains(&high), "{low} {middle} {high}");
            assert!(means(100, age)[0] > age && means(100, age)[1] > means(1, age)[1]);
        }
    }
}
