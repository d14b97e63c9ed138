//! What a host was doing at one moment.

/// Load is averaged over these numbers of cells: from five minutes to a day, on the longest cells.
pub(super) const WINDOWS: [usize; 5] = [1, 3, 12, 72, 288];
pub(super) const LONGEST_WINDOW: usize = WINDOWS[WINDOWS.len() - 1];
const VOLATILITY_WINDOW: usize = 36;
/// Changes of load smaller than this are all as good as none.
const CALM: f64 = 0.001;

/// What each figure counts for when states are compared. Means are in the host's deviations, the others in logarithms.
const MEAN_WEIGHTS: [f64; WINDOWS.len()] = [1.0, 0.5, 1.0, 0.1, 0.1];
/// The weight of the load's rise above the mean of the third window.
const TREND_WEIGHT: f64 = 0.5;
const AGE_WEIGHT: f64 = 0.2;
const VOLATILITY_WEIGHT: f64 = 0.15;
/// The weight of that window's mean in logarithms, which tells a host that stirs from one that is wholly idle.
const STIRRING_WEIGHT: f64 = 0.15;
/// The weight of the share left spare, which counts since 99% busy is ten times slower than 90%.
const SPARE_WEIGHT: f64 = 0.3;
pub(super) const COORDINATES: usize = WINDOWS.len() + 5;

/// The mean load over each of `WINDOWS`.
pub(super) type WindowMeans = [f64; WINDOWS.len()];

/// The means at the end of the running `sums` of one load or more.
pub(super) fn window_means(sums: &[f64]) -> WindowMeans {
    let end = sums.len() - 1;
    WINDOWS.map(|window| window.min(end)).map(|window| (sums[end] - sums[end - window]) / window as f64)
}

/// The unit in which loads are compared on a host of that deviation. It is not zero on a steady host.
pub(super) fn scale(deviation: f64) -> f64 {
    deviation + 0.01
}

/// Loads that differ by more than this are different states, such as busy and free, on a host of that deviation.
pub(super) fn state_threshold(deviation: f64) -> f64 {
    (3.0 * deviation).clamp(0.02, 0.2)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LoadState {
    pub(super) means: WindowMeans,
    /// For how many cells load has been about what it is.
    pub(super) age: f64,
    /// The mean change from one cell to the next.
    volatility: f64,
}

impl LoadState {
    /// The state after the last of `loads`, which has at least one. `sums` are their running sums.
    pub(super) fn after(loads: &[f64], sums: &[f64], deviation: f64) -> Self {
        let end = loads.len();
        let means = window_means(&sums[..=end]);
        let age = age(&loads[end.saturating_sub(LONGEST_WINDOW)..], state_threshold(deviation));
        let lately = &loads[end.saturating_sub(VOLATILITY_WINDOW)..];
        let changes: f64 = lately.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
        Self { means, age: age as f64, volatility: changes / lately.len() as f64 }
    }

    pub(super) fn load(&self) -> f64 {
        self.means[0]
    }

    /// The mean load over the longest window.
    pub(super) fn day_mean(&self) -> f64 {
        self.means[WINDOWS.len() - 1]
    }

    /// States are as unlike as the sum of the differences between these. `deviation` is that of the host's load.
    pub(super) fn coordinates(&self, deviation: f64) -> [f32; COORDINATES] {
        let others = [
            TREND_WEIGHT * (self.load() - self.means[2]) / scale(deviation),
            AGE_WEIGHT * self.age.ln(),
            VOLATILITY_WEIGHT * (self.volatility + CALM).ln(),
            STIRRING_WEIGHT * (self.means[2] + 0.01).ln(),
            SPARE_WEIGHT * (1.01 - self.load()).ln(),
        ];
        std::array::from_fn(|index| match index.checked_sub(WINDOWS.len()) {
            None => (MEAN_WEIGHTS[index] * self.means[index] / scale(deviation)) as f32,
            Some(other) => others[other] as f32,
        })
    }
}

/// For how many cells `loads`, which has at least one, has been within `threshold` of its last.
fn age(loads: &[f64], threshold: f64) -> usize {
    const BLOCK: usize = 16;
    let last = loads[loads.len() - 1];
    let is_near = |load: &f64| (load - last).abs() < threshold;
    // Learning spends most of its time here, and a block with no early exit is compared in parallel.
    let (_, blocks) = loads.as_rchunks::<BLOCK>();
    let blocks = blocks.iter().rev().take_while(|block| block.iter().fold(true, |all, load| all & is_near(load)));
    let in_blocks = BLOCK * blocks.count();
    (in_blocks + loads.iter().rev().skip(in_blocks).take_while(|load| is_near(load)).count()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_age_reaches_back_to_the_last_other_state_wherever_in_a_block_that_is() {
        for busy in 1..=70 {
            let loads = Vec::from_iter((0..70).map(|cell| if cell + busy == 69 { 0.1 } else { 0.9 }));
            assert_eq!(age(&loads, 0.2), busy);
        }
    }
}
