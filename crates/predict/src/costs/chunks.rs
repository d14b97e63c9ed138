//! What a split's chunks cost: a start-up, and so much for each unit.
//!
//! Only sums are kept, so learning from a chunk and predicting for one each take constant time.

use std::collections::BTreeMap;

use gleaner_model::{HostId, ResourceUsage, Seconds, Speed};

use super::CostBelief;

/// Each chunk on a host lessens the weight of the host's earlier ones by this factor, as records differ along a file.
const FORGETTING: f64 = 0.95;
/// Chunks tell the start-up from the rest only if their sizes differ, which is when the fit's matrix is this far from
/// singular.
const LEAST_VARIETY: f64 = 0.05;
/// The deviation of the logarithm of a chunk's time, until chunks show their own.
const USUAL_SPREAD: f64 = 0.1;
/// The records that have not run may cost this much more or less than those that have, as a deviation of the logarithm.
const DRIFT: f64 = 0.1;
const LEAST_WORK: f64 = 1e-4;

/// A chunk's time on one idle host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkTime {
    pub startup: Seconds,
    pub a_unit: Seconds,
    /// The share of the time that needs no CPU.
    pub waiting: f64,
}

/// What the finished chunks of one split have shown. Work is time on an idle host of speed 1.
#[derive(Clone, Debug, Default)]
pub struct ChunkCosts {
    all: Totals,
    by_host: BTreeMap<HostId, Totals>,
    line: LeastSquares,
    least_work: Option<f64>,
    /// The part of all chunks' work that needed no CPU.
    waiting: f64,
    /// The sum of the squared logarithms of actual over predicted time, and of their weights.
    misses: (f64, f64),
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    chunks: f64,
    units: f64,
    work: f64,
}

/// The sums for a line of work over size whose relative errors are least, so that small chunks decide the start-up.
#[derive(Clone, Copy, Debug, Default)]
struct LeastSquares {
    weight: f64,
    size: f64,
    size_squared: f64,
    work: f64,
    size_by_work: f64,
}

impl ChunkTime {
    pub fn of(self, units: u64) -> Seconds {
        self.startup + self.a_unit * units as f64
    }
}

impl Totals {
    fn add(&mut self, kept: f64, units: f64, work: f64) {
        *self =
            Self { chunks: self.chunks * kept + 1.0, units: self.units * kept + units, work: self.work * kept + work };
    }
}

impl LeastSquares {
    fn add(&mut self, size: f64, work: f64) {
        let weight = work.powi(-2);
        self.weight += weight;
        self.size += weight * size;
        self.size_squared += weight * size * size;
        self.work += weight * work;
        self.size_by_work += weight * size * work;
    }

    fn intercept(self) -> Option<f64> {
        let determinant = self.weight * self.size_squared - self.size * self.size;
        let is_determined = determinant > LEAST_VARIETY * self.weight * self.size_squared;
        is_determined.then(|| (self.size_squared * self.work - self.size * self.size_by_work) / determinant)
    }
}

impl ChunkCosts {
    /// Notes what a chunk of so many units took on a host of that speed. `host` is `None` if the sweep no longer has it.
    pub fn learn(&mut self, host: Option<HostId>, speed: Speed, units: u64, usage: ResourceUsage) {
        if let Some(predicted) = host.and_then(|host| self.time_on(host, speed)).filter(|_| self.all.chunks >= 4.0) {
            // A long chunk says more of how the end will vary than a short one.
            let miss = (usage.idle.0.max(LEAST_WORK) / predicted.of(units).0).ln();
            let (squares, weights) = self.misses;
            let weight = predicted.of(units).0.min(usage.idle.0);
            self.misses = (squares * FORGETTING + weight * miss * miss, weights * FORGETTING + weight);
        }
        let work = (usage.waiting.0 + (usage.idle - usage.waiting).0 * speed.0).max(LEAST_WORK);
        self.all.add(1.0, units as f64, work);
        if let Some(host) = host {
            self.by_host.entry(host).or_default().add(FORGETTING, units as f64, work);
        }
        self.line.add(units as f64, work);
        self.least_work = Some(self.least_work.map_or(work, |least| least.min(work)));
        self.waiting += usage.waiting.0;
    }

    pub fn finished(&self) -> usize {
        self.all.chunks as usize
    }

    /// The work of a start-up and of a unit. While the two cannot be told apart, all work counts as the units'.
    fn line(&self) -> Option<(f64, f64)> {
        let startup = self.line.intercept().unwrap_or(0.0).clamp(0.0, self.least_work?);
        // Noise can leave nothing for the units, which would make any chunk look free.
        let of_units = (self.all.work - startup * self.all.chunks).max(self.all.work * 0.01);
        (self.all.units > 0.0).then(|| (startup, of_units / self.all.units))
    }

    /// `None` until a chunk with records has finished.
    pub fn time_on(&self, host: HostId, speed: Speed) -> Option<ChunkTime> {
        let (startup, a_unit) = self.line()?;
        // A program may suit a host more or less than its speed says. One start-up's worth of belief is that it does not.
        let factor = self.by_host.get(&host).map_or(1.0, |own| {
            let belief = startup.max(LEAST_WORK);
            (own.work + belief) / (startup * own.chunks + a_unit * own.units + belief)
        });
        let waiting = (self.waiting / self.all.work).min(1.0);
        let seconds = waiting + (1.0 - waiting) / speed.0;
        let time = |work: f64| Seconds(work * factor * seconds);
        Some(ChunkTime { startup: time(startup), a_unit: time(a_unit), waiting: waiting / seconds })
    }

    /// The uncertainty in the time of the chunks to come, in a split of so many units.
    pub fn belief(&self, units: u64) -> Option<CostBelief> {
        let (_, a_unit) = self.line()?;
        let (squares, weights) = self.misses;
        let spread = if weights > 0.0 { (squares / weights).sqrt().min(1.0) } else { USUAL_SPREAD };
        // Where start-ups are most of the work so far, their noise hides what the units cost.
        let noise = spread.max(USUAL_SPREAD / 2.0) * self.all.work / (a_unit * self.all.units) / self.all.chunks.sqrt();
        let confusion = if self.line.intercept().is_none() { 1.0 } else { 0.0 };
        let unseen = (1.0 - self.all.units / units as f64).max(0.0);
        Some(CostBelief { spread, doubt: noise.hypot(DRIFT * unseen).hypot(confusion).min(1.5), bias: 0.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn took(seconds: f64) -> ResourceUsage {
        ResourceUsage { idle: Seconds(seconds), waiting: Seconds::ZERO }
    }

    #[test]
    fn chunks_of_different_sizes_show_the_start_up_and_the_rate() {
        let (slow, fast) = (HostId::new(0), HostId::new(1));
        let mut costs = ChunkCosts::default();
        assert_eq!(costs.time_on(slow, Speed(1.0)), None);
        costs.learn(Some(slow), Speed(1.0), 100, took(4.0 + 1.0));
        assert!(costs.belief(1_000_000).unwrap().doubt > 0.9);
        costs.learn(Some(fast), Speed(2.0), 1000, took((4.0 + 10.0) / 2.0));
        let time = costs.time_on(fast, Speed(2.0)).unwrap();
        assert!((time.startup.0 - 2.0).abs() < 1e-6 && (time.a_unit.0 - 0.005).abs() < 1e-9, "{time:?}");
        assert!(costs.belief(1_000_000).unwrap().doubt < 0.3);
    }

    #[test]
    fn a_host_that_is_slower_than_its_speed_says_is_found_out() {
        let hosts = [0, 1].map(HostId::new);
        let mut costs = ChunkCosts::default();
        for units in [10, 100, 1000, 10_000] {
            for (host, factor) in hosts.into_iter().zip([1.0, 3.0]) {
                costs.learn(Some(host), Speed(1.0), units, took(factor * (0.1 + 0.01 * units as f64)));
            }
        }
        let [first, second] = hosts.map(|host| costs.time_on(host, Speed(1.0)).unwrap().of(10_000).0);
        assert!((first / 100.0 - 1.0).abs() < 0.05 && (second / 300.0 - 1.0).abs() < 0.05, "{first} {second}");
    }
}
