//! What the annealer minimizes: each slot's time at its host's price, plus a penalty for the time past a target.
//!
//! The penalty of a slot that stays late keeps growing, which pushes the search out of local optima.

use super::slots::SlotLoads;

/// What a penalty is multiplied by after each pass, if its slot is late and if it is not.
const RISE: f64 = 1.04;
const FALL: f64 = 0.996;
/// The range of penalties, as multiples of the slot's price.
const PENALTIES: (f64, f64) = (0.02, 300.0);

pub(super) struct Energy {
    /// The time past which a slot is late.
    target: f64,
    /// Each slot's price and penalty, for a second. The mean price is 1.
    rates: Vec<(f64, f64)>,
    /// The mean price, in the units of the relaxation.
    unit: f64,
}

impl Energy {
    pub(super) fn new(slots: &SlotLoads, prices: &[f64]) -> Self {
        let prices = slots.all().iter().map(|slot| prices[slot.column]);
        let unit = prices.clone().sum::<f64>() / slots.all().len() as f64;
        Self { target: 0.0, rates: prices.map(|price| (price / unit, 0.0)).collect(), unit }
    }

    pub(super) fn unit(&self) -> f64 {
        self.unit
    }

    pub(super) fn set_target(&mut self, target: f64) {
        self.target = target;
    }

    /// Resets the penalties. They only grow while the target is out of reach, and would at last freeze the search.
    pub(super) fn reset_penalties(&mut self) {
        for (price, penalty) in &mut self.rates {
            *penalty = price.max(1.0);
        }
    }

    /// The energy of one slot, if it ended at `end`.
    pub(super) fn of(&self, slot: usize, end: f64) -> f64 {
        let (price, penalty) = self.rates[slot];
        let late = end - self.target;
        price * end + penalty * if late > 0.0 { late } else { 0.0 }
    }

    /// Revises the penalties, and returns the slots that are late.
    pub(super) fn update_penalties(&mut self, slots: &SlotLoads) -> Vec<usize> {
        let is_late = |slot: &usize| slots.all()[*slot].finish() > self.target;
        for (slot, (price, penalty)) in self.rates.iter_mut().enumerate() {
            *penalty *= if is_late(&slot) { RISE } else { FALL };
            *penalty = penalty.max(*price * PENALTIES.0).min(price.max(1.0) * PENALTIES.1);
        }
        (0..slots.all().len()).filter(is_late).collect()
    }

    /// When all slots would end if their work were evened out at these prices.
    pub(super) fn level(&self, slots: &SlotLoads) -> f64 {
        let ends =
            slots.all().iter().map(|slot| if slot.tasks.is_empty() { slot.end.min(self.target) } else { slot.end });
        ends.zip(&self.rates).map(|(end, (price, _))| end * price).sum::<f64>() / self.rates.len() as f64
    }
}
