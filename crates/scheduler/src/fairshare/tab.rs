//! What one sweep or account has had, set against its share.

use gleaner_model::Seconds;

use super::Quota;

const HALF_LIFE: Seconds = Seconds::DAY;
/// Usage well below this, for each share, hardly counts.
const TRIFLE: Seconds = Seconds(12.0 * 3600.0);

/// What is left of usage after that time.
pub fn faded(usage: Seconds, time: Seconds) -> Seconds {
    usage * (-time.0.max(0.0) / HALF_LIFE.0).exp2()
}

#[derive(Clone, Debug, Default)]
pub struct UsageAccount {
    pub quota: Quota,
    /// In slot-seconds, which fade.
    pub usage: Seconds,
    /// Slots. Only a projection has parts of one.
    pub held: f64,
    /// A deadline adds this many times its share.
    pub(super) haste: f64,
    /// The slot-seconds that it has had for each unit of weight, and those that it passed up. Only differences matter.
    pub(super) lead: f64,
}

impl UsageAccount {
    /// Those whose usage is in proportion to their shares are weighed by those alone, so that is where they settle.
    /// The root lets one that has had much go on slowly, and not wait until a newcomer has caught up.
    fn weight(&self) -> f64 {
        self.quota.share * (1.0 + self.haste) / (1.0 + self.usage / (TRIFLE * self.quota.share)).sqrt()
    }

    pub(super) fn advance(&mut self, time: Seconds) {
        self.lead += self.held * time.0 / self.weight();
        let lifetime = HALF_LIFE * std::f64::consts::LOG2_E;
        self.usage = faded(self.usage, time) + lifetime * (self.held * -(-(time / lifetime)).exp_m1());
    }

    /// Its lead if it kept its slots for so long. The least goes first.
    pub(super) fn lead_after(&self, time: Seconds) -> Seconds {
        Seconds(self.lead + self.held * time.0 / self.weight())
    }

    /// How many more slots it may take.
    pub(super) fn allowance(&self) -> f64 {
        self.quota.limit.map_or(f64::INFINITY, |limit| (f64::from(limit) - self.held).max(0.0))
    }
}
