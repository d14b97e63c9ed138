//! Tells the outages that keep to the clock from those that do not.
//!
//! This is a mixture of two kinds, fitted by expectation maximization. An outage of a habit begins and ends at about
//! the times of day at which others of the habit do. A crash begins at any time, and lasts about as long as other
//! crashes. Each outage is judged by the others alone, so none can vouch for itself.

use std::f64::consts::TAU;

use super::crashes::{LENGTH_BLUR, PRIOR_CRASHES, UNSEEN_LENGTH, UNSEEN_SPREAD};
use super::{DAY, HOUR, SeenOutage};

const ROUNDS: usize = 12;
/// The deviations between two days' times: for a habit that a timer keeps, and for one that a person keeps.
const PUNCTUALITY: [f64; 2] = [0.25 * HOUR, 1.3 * HOUR];
/// Before anything is seen, a habit is expected to be an office's: off in the evening, and on in the morning. Each is
/// a time of day with its deviation, and the belief counts for so many outages.
const OFFICE_START: (f64, f64) = (18.5 * HOUR, 2.5 * HOUR);
const OFFICE_END: (f64, f64) = (8.5 * HOUR, 1.5 * HOUR);
const OFFICE_WEIGHT: f64 = 0.5;
/// The chance that an outage of a habit is over within a day, and that it ends on any one later day.
const WITHIN_A_DAY: f64 = 0.75;
const ON_A_LATER_DAY: f64 = 0.1;

/// The outages of a habit, and the others.
pub(super) fn sort(outages: &[SeenOutage]) -> (Vec<SeenOutage>, Vec<SeenOutage>) {
    let likeness = |one: &SeenOutage| Vec::from_iter(outages.iter().map(|other| Likeness::of(one, other)));
    let likenesses = Vec::from_iter(outages.iter().map(likeness));
    let priors = Vec::from_iter(outages.iter().map(Likeness::to_prior));
    let mut chances = vec![0.5; outages.len()];
    for _ in 0..ROUNDS {
        let habit_share = (chances.iter().sum::<f64>() + 0.5) / (outages.len() as f64 + 2.0);
        for (index, outage) in outages.iter().enumerate() {
            let mut habit = Mean::of(priors[index].times, OFFICE_WEIGHT);
            let mut length = Mean::of(priors[index].length, PRIOR_CRASHES);
            for (other, likeness) in likenesses[index].iter().enumerate().filter(|&(other, _)| other != index) {
                habit.add(likeness.times, chances[other]);
                length.add(likeness.length, if outages[other].is_whole() { 1.0 - chances[other] } else { 0.0 });
            }
            let days = if outage.length() < DAY { WITHIN_A_DAY } else { ON_A_LATER_DAY };
            let (by_habit, by_crash) = match (outage.is_start_seen(), outage.is_end_seen) {
                (true, true) => (habit.value() * days, length.value() / DAY),
                (false, false) => (1.0, 1.0),
                _ => (habit.value(), 1.0 / DAY),
            };
            let by_habit = by_habit * habit_share;
            chances[index] = by_habit / (by_habit + by_crash * (1.0 - habit_share)).max(f64::MIN_POSITIVE);
        }
    }
    let of_kind = |is_habit| {
        outages.iter().zip(&chances).filter(|&(_, &chance)| (chance > 0.5) == is_habit).map(|(it, _)| *it).collect()
    };
    (of_kind(true), of_kind(false))
}

/// The densities that one outage gives to what was seen of another.
struct Likeness {
    /// The density of the other's start and end, as times of day.
    times: f64,
    length: f64,
}

impl Likeness {
    fn of(one: &SeenOutage, other: &SeenOutage) -> Self {
        let side = |is_seen: bool, is_known: bool, apart: f64, deviation: f64| match (is_seen, is_known) {
            (false, _) => 1.0,
            (true, false) => 1.0 / DAY,
            (true, true) => bell(apart_in_the_day(apart), deviation),
        };
        let times = PUNCTUALITY.map(|deviation| {
            side(one.is_start_seen(), other.is_start_seen(), one.start - other.start, deviation)
                * side(one.is_end_seen, other.is_end_seen, one.end - other.end, deviation)
        });
        Self {
            times: times.iter().sum::<f64>() / times.len() as f64,
            length: bell((one.length() / other.length()).ln(), LENGTH_BLUR) / one.length(),
        }
    }

    fn to_prior(one: &SeenOutage) -> Self {
        let side = |is_seen: bool, time: f64, (usual, deviation): (f64, f64)| {
            if is_seen { bell(apart_in_the_day(time - usual), deviation) } else { 1.0 }
        };
        Self {
            times: side(one.is_start_seen(), one.start, OFFICE_START) * side(one.is_end_seen, one.end, OFFICE_END),
            length: bell((one.length() / UNSEEN_LENGTH).ln(), UNSEEN_SPREAD) / one.length(),
        }
    }
}

/// A weighted mean.
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn of(value: f64, weight: f64) -> Self {
        Self { sum: value * weight, weight }
    }

    fn add(&mut self, value: f64, weight: f64) {
        self.sum += value * weight;
        self.weight += weight;
    }

    fn value(&self) -> f64 {
        self.sum / self.weight
    }
}

/// A difference of two times as one of times of day, from minus to plus twelve hours.
pub(super) fn apart_in_the_day(difference: f64) -> f64 {
    difference - (difference / DAY).round() * DAY
}

/// The density of a normal distribution round zero.
pub(super) fn bell(value: f64, deviation: f64) -> f64 {
    (-0.5 * (value / deviation).powi(2)).exp() / (deviation * TAU.sqrt())
}
