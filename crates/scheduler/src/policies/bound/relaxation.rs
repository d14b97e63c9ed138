//! The linear relaxation, in which a task may be split between hosts, solved through its Lagrangian dual.
//!
//! Give each host a price for a second of one slot. Every task costs at least its cheapest offer, and the pool
//! must be open long enough to earn the sum. Any prices give a bound, and the best give the relaxation's optimum.

/// Offers within this share of the cheapest split a task. It narrows from round to round, as the steps do.
const FIRST_BLUR: f64 = 0.4;
const LAST_BLUR: f64 = 0.001;

/// Hosts are numbered by their place in `slots`.
pub(super) struct Relaxation {
    pub(super) slots: Vec<f64>,
    /// A row for each lot of tasks: the slot-seconds that it takes on each host, or infinity.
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
            let blur = FIRST_BLUR * (LAST_BLUR / FIRST_BLUR).powf(round as f64 / rounds as f64);
            let (bill, mut loads) = self.shop(&prices, blur);
            let bound = self.time_to_earn(bill, &prices);
            if !bound.is_normal() {
                break;
            }
            if bound > best.0 {
                best = (bound, prices.clone());
            }
            self.taken.iter().for_each(|&(free, host)| loads[host] += free.min(bound));
            let sum = |amounts: &[f64]| amounts.iter().zip(&prices).map(|(amount, price)| amount * price).sum::<f64>();
            let level = sum(&loads) / sum(&self.slots);
            for ((price, load), slots) in prices.iter_mut().zip(loads).zip(&self.slots) {
                *price *= 1.0 + blur * (load / slots / level - 1.0).min(1.0) * 0.5;
            }
        }
        best
    }

    /// In proportion to speed, which is the answer if hosts differ in nothing else.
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

    /// The sum of the cheapest offers, and each host's load if lots are shared between nearly cheapest ones.
    fn shop(&self, prices: &[f64], blur: f64) -> (f64, Vec<f64>) {
        let (mut bill, mut loads, mut shares) = (0.0, vec![0.0; prices.len()], Vec::new());
        for lot in self.lots.chunks(prices.len()) {
            let offers = lot.iter().zip(prices).map(|(time, price)| time * price);
            let cheapest = offers.clone().fold(f64::INFINITY, |least, offer| if offer < least { offer } else { least });
            bill += cheapest;
            let dearest = cheapest * (1.0 + blur);
            let near = offers.enumerate().filter(|&(_, offer)| offer < dearest);
            shares.extend(near.map(|(host, offer)| (host, (dearest - offer) * prices[host] * self.slots[host])));
            let whole: f64 = shares.iter().map(|(_, share)| share).sum();
            shares.drain(..).for_each(|(host, share)| loads[host] += lot[host] * (share / whole));
        }
        (bill, loads)
    }

    fn time_to_earn(&self, mut bill: f64, prices: &[f64]) -> f64 {
        let mut open = self.slots.clone();
        self.taken.iter().for_each(|&(_, host)| open[host] -= 1.0);
        let mut income: f64 = open.iter().zip(prices).map(|(slots, price)| slots * price).sum();
        for &(free, host) in &self.taken {
            if bill <= income * free {
                break;
            }
            bill += prices[host] * free;
            income += prices[host];
        }
        bill / income
    }
}
