//! What the walk minimizes: each slot's time at its host's price, plus a fine for the time past a target.
//!
//! A slot that stays late is fined ever more, which pushes the walk out of local optima.

use super::lanes::Lanes;

/// What a fine is multiplied by after each sweep, if its slot is late and if it is not.
const RISE: f64 = 1.04;
const FALL: f64 = 0.996;
/// The range of fines, in prices.
const FINES: (f64, f64) = (0.02, 300.0);

pub(super) struct Energy {
    pub(super) target: f64,
    /// Each lane's price and fine, for a second. The mean price is 1.
    rates: Vec<(f64, f64)>,
    /// The mean price in the units that it came in.
    pub(super) unit: f64,
}

impl Energy {
    pub(super) fn new(lanes: &Lanes, prices: &[f64]) -> Self {
        let prices = lanes.all.iter().map(|lane| prices[lane.column]);
        let unit = prices.clone().sum::<f64>() / lanes.all.len() as f64;
        Self { target: 0.0, rates: prices.map(|price| (price / unit, 0.0)).collect(), unit }
    }

    /// Fines only grow while the target is out of reach, and would at last freeze the walk.
    pub(super) fn pardon(&mut self) {
        self.rates.iter_mut().for_each(|(price, fine)| *fine = price.max(1.0));
    }

    /// Of one lane, if it ended then.
    pub(super) fn of(&self, lane: usize, end: f64) -> f64 {
        let ((price, fine), late) = (self.rates[lane], end - self.target);
        price * end + fine * if late > 0.0 { late } else { 0.0 }
    }

    /// Revises the fines, and gives the lanes that are late.
    pub(super) fn review(&mut self, lanes: &Lanes) -> Vec<usize> {
        let is_late = |lane: &usize| lanes.all[*lane].finish() > self.target;
        for (lane, (price, fine)) in self.rates.iter_mut().enumerate() {
            *fine *= if is_late(&lane) { RISE } else { FALL };
            *fine = fine.max(*price * FINES.0).min(price.max(1.0) * FINES.1);
        }
        (0..lanes.all.len()).filter(is_late).collect()
    }

    /// When all lanes would end if their work were evened out at these prices.
    pub(super) fn level(&self, lanes: &Lanes) -> f64 {
        let ends =
            lanes.all.iter().map(|lane| if lane.tasks.is_empty() { lane.end.min(self.target) } else { lane.end });
        ends.zip(&self.rates).map(|(end, (price, _))| end * price).sum::<f64>() / self.rates.len() as f64
    }
}
