//! The linear relaxation, in which a task may be split between hosts, solved through its Lagrangian dual.
//!
//! Each host gets a price for a second of one slot. Every task costs at least what it would on its cheapest host, and
//! the makespan is at least the time in which the pool's priced slots supply that sum. Any prices give a bound, and the
//! best give the relaxation's optimum. They are found by multiplicative subgradient steps with smoothing.

/// A task is split between the hosts whose cost is within this share of its cheapest. The share is also the size of a
/// step in price, and narrows from round to round.
const FIRST_SMOOTHING: f64 = 0.4;
const LAST_SMOOTHING: f64 = 0.001;

/// The linear program. Hosts are numbered by their position in `slots`.
pub(super) struct Relaxation {
    /// How many slots each host has.
    pub(super) slots: Vec<f64>,
    /// A row for each lot of like tasks: the slot-seconds that it takes on each host, or infinity.
    pub(super) lots: Vec<f64>,
    /// When each slot that is taken comes free, and its host; soonest first.
    pub(super) taken: Vec<(f64, usize)>,
}

impl Relaxation {
    /// The best bound found, and its prices.
    pub(super) fn solve(&self, rounds: u64) -> (f64, Vec<f64>) {
        let mut prices = self.first_prices();
        let mut best = (0.0, prices.clone());
        for round in 0..rounds {
            let smoothing = FIRST_SMOOTHING * (LAST_SMOOTHING / FIRST_SMOOTHING).powf(round as f64 / rounds as f64);
            let (total_cost, mut loads) = self.assign(&prices, smoothing);
            let bound = self.time_to_supply(total_cost, &prices);
            if !bound.is_normal() {
                break;
            }
            if bound > best.0 {
                best = (bound, prices.clone());
            }
            for &(free, host) in &self.taken {
                loads[host] += free.min(bound);
            }
            let sum = |amounts: &[f64]| amounts.iter().zip(&prices).map(|(amount, price)| amount * price).sum::<f64>();
            let level = sum(&loads) / sum(&self.slots);
            for ((price, load), slots) in prices.iter_mut().zip(loads).zip(&self.slots) {
                *price *= 1.0 + smoothing * (load / slots / level - 1.0).min(1.0) * 0.5;
            }
        }
        best
    }

    /// Prices in proportion to speed, which are optimal if hosts differ in nothing else.
    fn first_prices(&self) -> Vec<f64> {
        let mut sums = vec![(0.0, 0.0); self.slots.len()];
        for lot in self.lots.chunks(self.slots.len()) {
            let least = lot.iter().copied().fold(f64::INFINITY, f64::min);
            for (sum, &time) in sums.iter_mut().zip(lot).filter(|(_, time)| time.is_finite()) {
                *sum = (sum.0 + least, sum.1 + time);
            }
        }
        sums.into_iter()
            .map(|(least, own)| Some(least / own).filter(|price| price.is_normal()).unwrap_or(1.0))
            .collect()
    }

    /// The sum of each lot's least cost, and each host's load if lots are shared between their nearly cheapest hosts.
    fn assign(&self, prices: &[f64], smoothing: f64) -> (f64, Vec<f64>) {
        let mut total_cost = 0.0;
        let mut loads = vec![0.0; prices.len()];
        let mut shares = Vec::new();
        for lot in self.lots.chunks(prices.len()) {
            let costs = lot.iter().zip(prices).map(|(time, price)| time * price);
            let cheapest = costs.clone().fold(f64::INFINITY, |least, cost| if cost < least { cost } else { least });
            total_cost += cheapest;
            let dearest = cheapest * (1.0 + smoothing);
            let near = costs.enumerate().filter(|&(_, cost)| cost < dearest);
            shares.extend(near.map(|(host, cost)| (host, (dearest - cost) * prices[host] * self.slots[host])));
            let whole: f64 = shares.iter().map(|(_, share)| share).sum();
            for (host, share) in shares.drain(..) {
                loads[host] += lot[host] * (share / whole);
            }
        }
        (total_cost, loads)
    }

    /// When the slots, each from the time at which it comes free, have supplied time that is worth `total_cost`.
    fn time_to_supply(&self, mut total_cost: f64, prices: &[f64]) -> f64 {
        let mut open = self.slots.clone();
        for &(_, host) in &self.taken {
            open[host] -= 1.0;
        }
        let mut supply: f64 = open.iter().zip(prices).map(|(slots, price)| slots * price).sum();
        for &(free, host) in &self.taken {
            if total_cost <= supply * free {
                break;
            }
            total_cost += prices[host] * free;
            supply += prices[host];
        }
        total_cost / supply
    }
}
