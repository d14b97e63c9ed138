//! What a host was doing at one moment.

/// Load is averaged over these numbers of cells: from five minutes to a day, on the longest cells.
pub(super) const WINDOWS: [usize; 5] = [1, 3, 12, 72, 288];
pub(super) const LONGEST_WINDOW: usize = WINDOWS[WINDOWS.len() - 1];
const VOLATILITY_WINDOW: usize = 36;
/// Changes of load smaller than this are all as good as none.
const CALM: f64 = 0.001;

/// What each figure counts for when states are compared. Means are in the host's deviations, the others in logarithms.
const MEAN_WEIGHTS: [f64; WINDOWS.len()] = [1.0, 0.5, 1.0, 0.25, 0.25];
const AGE_WEIGHT: f64 = 0.3;
const VOLATILITY_WEIGHT: f64 = 0.3;
/// The weight of the share left spare, which counts since 99% busy is ten times slower than 90%.
const SPARE_WEIGHT: f64 = 0.3;
pub(super) const COORDINATES: usize = WINDOWS.len() + 3;

/// Loads that differ by more than this are different states, such as busy and free, on a host of that deviation.
pub(super) fn state_threshold(deviation: f64) -> f64 {
    (3.0 * deviation).clamp(0.02, 0.2)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LoadState {
    /// The mean load over each of `WINDOWS`.
    pub(super) means: [f64; WINDOWS.len()],
    /// For how many cells load has been about what it is.
    pub(super) age: f64,
    /// The mean change from one cell to the next.
    volatility: f64,
}

impl LoadState {
    /// The state after the last of `loads`, which has at least one. `sums` are their running sums.
    pub(super) fn after(loads: &[f64], sums: &[f64], deviation: f64) -> Self {
        let end = loads.len();
        let means =
            WINDOWS.map(|window| window.min(end)).map(|window| (sums[end] - sums[end - window]) / window as f64);
        let recent = loads.iter().rev().take(LONGEST_WINDOW);
        let age = recent.take_while(|load| (*load - loads[end - 1]).abs() < state_threshold(deviation)).count().max(1);
        let lately = &loads[end.saturating_sub(VOLATILITY_WINDOW)..];
        let changes: f64 = lately.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
        Self { means, age: age as f64, volatility: changes / lately.len() as f64 }
    }

    pub(super) fn load(&self) -> f64 {
        self.means[0]
    }

    /// States are as unlike as the sum of the differences between these. `deviation` is that of the host's load.
    pub(super) fn coordinates(&self, deviation: f64) -> [f32; COORDINATES] {
        let others = [
            AGE_WEIGHT * self.age.ln(),
            VOLATILITY_WEIGHT * (self.volatility + CALM).ln(),
            SPARE_WEIGHT * (1.01 - self.load()).ln(),
        ];
        std::array::from_fn(|index| match index.checked_sub(WINDOWS.len()) {
            None => (MEAN_WEIGHTS[index] * self.means[index] / (deviation + CALM)) as f32,
            Some(other) => others[other] as f32,
        })
    }
}
