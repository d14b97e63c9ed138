//! The outages that come at any time: how often, and for how long.

use rand::RngExt;
use rand_distr::Gamma;

use super::{DAY, HOUR, Record, SeenOutage};
use crate::{Lognormal, Random};

/// The rate's prior is as if so many crashes had been seen in so long. Hosts' rates differ a thousandfold, so that
/// time is divided by the number of crashes that were really seen, lest it hold back a host that has many.
const PRIOR_COUNT: f64 = 0.25;
const PRIOR_UPTIME: f64 = DAY;
/// A crash may be unlike any so far. Such a one has this median length, and this deviation of its logarithm, and the
/// belief counts for so many crashes.
pub(super) const UNSEEN_LENGTH: f64 = 1.5 * HOUR;
pub(super) const UNSEEN_SPREAD: f64 = 1.6;
pub(super) const PRIOR_CRASHES: f64 = 1.5;
/// The deviation of the logarithm between a crash's length and that of a later one like it.
pub(super) const LENGTH_BLUR: f64 = 0.4;
/// Lengths are tabulated from a second to some years, with their logarithms this far apart.
const STEP: f64 = 1.0 / 3.0;
const STEPS: usize = 58;

#[derive(Debug)]
pub(super) struct Crashes {
    /// The rate has a gamma distribution, as if so many crashes had been seen in so many seconds of uptime.
    count: f64,
    uptime: f64,
    /// For each tabulated length, minus the logarithm of the chance that a crash lasts longer.
    hazards: [f64; STEPS],
    mean_length: f64,
}

impl Crashes {
    pub(super) fn learn(record: &Record, crashes: &[SeenOutage]) -> Self {
        let lengths = Vec::from_iter(crashes.iter().filter(|crash| crash.is_whole()).map(SeenOutage::length));
        // The unseen crash is taken to be as long as those that were seen, as far as they go.
        let logarithms = lengths.iter().map(|length| length.ln()).sum::<f64>() + PRIOR_CRASHES * UNSEEN_LENGTH.ln();
        let weight = lengths.len() as f64 + PRIOR_CRASHES;
        let unseen =
            Lognormal { mean: (logarithms / weight + UNSEEN_SPREAD.powi(2) / 2.0).exp(), spread: UNSEEN_SPREAD };
        let hazards = std::array::from_fn(|step| {
            let length = (step as f64 * STEP).exp();
            let like_seen = lengths.iter().map(|&mean| Lognormal { mean, spread: LENGTH_BLUR }.chance_above(length));
            -((like_seen.sum::<f64>() + PRIOR_CRASHES * unseen.chance_above(length)) / weight).max(1e-300).ln()
        });
        // A crash that was found afterwards came at some time in which nobody was looking.
        let gaps = Vec::from_iter(crashes.iter().map(|crash| crash.unseen_before).filter(|gap| gap.is_finite()));
        Self {
            count: PRIOR_COUNT + gaps.len() as f64,
            uptime: PRIOR_UPTIME / gaps.len().max(1) as f64 + record.uptime() + gaps.iter().sum::<f64>(),
            hazards,
            mean_length: (lengths.iter().sum::<f64>() + PRIOR_CRASHES * unseen.mean) / weight,
        }
    }

    /// The mean number of crashes in a second of uptime.
    pub(super) fn rate(&self) -> f64 {
        self.count / self.uptime
    }

    /// One of the rates that the host may have.
    pub(super) fn draw_rate(&self, random: &mut Random) -> f64 {
        Gamma::new(self.count, self.uptime.recip()).map_or(self.rate(), |rates| random.sample(rates))
    }

    pub(super) fn mean_length(&self) -> f64 {
        self.mean_length
    }

    /// The share of the time that crashes take, in the long run.
    pub(super) fn share(&self) -> f64 {
        let lost = self.rate() * self.mean_length;
        lost / (1.0 + lost)
    }

    /// The share of the long-run chance of being down that a host has not yet reached so long after it was up.
    pub(super) fn memory(&self, time: f64) -> f64 {
        (-time * (self.rate() + self.mean_length.recip())).exp()
    }

    /// The chance that a crash lasts longer than that.
    pub(super) fn survival(&self, length: f64) -> f64 {
        (-self.hazard(length)).exp()
    }

    /// How much longer a crash of that age lasts, with that chance of lasting longer still.
    pub(super) fn time_left(&self, age: f64, survival: f64) -> f64 {
        let goal = self.hazard(age) - survival.ln();
        let step = self.hazards.partition_point(|&hazard| hazard <= goal).clamp(1, STEPS - 1);
        let [before, after] = [self.hazards[step - 1], self.hazards[step]];
        let within = ((goal - before) / (after - before).max(1e-12)).clamp(0.0, 1.0);
        (((step - 1) as f64 + within) * STEP).exp().max(age + 1.0) - age
    }

    fn hazard(&self, length: f64) -> f64 {
        let position = (length.max(1.0).ln() / STEP).min((STEPS - 1) as f64);
        let step = (position as usize).min(STEPS - 2);
        self.hazards[step] + (self.hazards[step + 1] - self.hazards[step]) * (position - step as f64)
    }
}
