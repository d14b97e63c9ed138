//! What the terms leave unexplained of the logarithm of a cost: a mixture of normal distributions, which can have
//! several modes or a heavy tail. It has only one mode unless the rows ask for more.

use std::f64::consts::TAU;

use rand::RngExt;
use rand_distr::{ChiSquared, Gamma, StandardNormal};

use super::{choose, is_accepted};
use crate::Random;
use crate::completion::lognormal::{above, score_above};

pub(in crate::costs) const MODES: usize = 3;
/// Before any row is seen, the first mode counts as having this many, and each other mode as having that many.
const ROWS_OF_THE_FIRST: f64 = 3.0;
const ROWS_OF_OTHERS: f64 = 0.15;
/// How far another mode is expected to lie from the first.
const CENTRE_DEVIATION: f64 = 2.0;
/// The deviation of the logarithm of a mode's deviation, round what was assumed.
const DEVIATION_SPREAD: f64 = 1.0;
/// No two runs on a real machine agree more closely than this.
const LEAST_DEVIATION: f64 = 0.01;
/// Rows stand apart if two modes raise the logarithm of their likelihood by this much.
const GAIN_TO_SPLIT: f64 = 4.0;
/// A mode that has no rows, and less chance than this of getting one, is not worth working out.
const NEGLIGIBLE: f64 = 0.005;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::costs) struct Mode {
    /// The share of the tasks that are in this mode.
    pub(in crate::costs) share: f64,
    pub(in crate::costs) centre: f64,
    pub(in crate::costs) deviation: f64,
}

pub(super) struct Noise {
    assumed_deviation: f64,
    /// The first mode is centred on zero.
    modes: [Mode; MODES],
    /// The mode that each row is in.
    assigned: Vec<u8>,
}

impl Noise {
    /// Begins with one mode that is wide enough for those values.
    pub(super) fn new(assumed_deviation: f64, values: &[f64]) -> Self {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
        let mut modes = [Mode { share: 0.0, centre: 0.0, deviation: variance.sqrt().max(assumed_deviation) }; MODES];
        modes[0].share = 1.0;
        Self { assumed_deviation, modes, assigned: vec![0; values.len()] }
    }

    fn mode_of(&self, row: usize) -> &Mode {
        &self.modes[usize::from(self.assigned[row])]
    }

    pub(super) fn centre_of(&self, row: usize) -> f64 {
        self.mode_of(row).centre
    }

    pub(super) fn precisions(&self) -> Vec<f64> {
        let precisions = self.modes.map(|mode| mode.deviation.powi(-2));
        self.assigned.iter().map(|&mode| precisions[usize::from(mode)]).collect()
    }

    fn counts(&self) -> [f64; MODES] {
        let mut counts = [0.0; MODES];
        for &mode in &self.assigned {
            counts[usize::from(mode)] += 1.0;
        }
        counts
    }

    /// The modes, with no share for one that no row bears witness to: a kind of task that was never seen is not foretold.
    pub(super) fn modes(&self, is_witness: impl Fn(usize) -> bool) -> [Mode; MODES] {
        let mut is_seen = [false; MODES];
        for (row, &mode) in self.assigned.iter().enumerate() {
            is_seen[usize::from(mode)] |= mode == 0 || is_witness(row);
        }
        is_seen[0] |= !is_seen.contains(&true);
        let share = |index: usize| if is_seen[index] { self.modes[index].share } else { 0.0 };
        let total: f64 = (0..MODES).map(share).sum();
        std::array::from_fn(|index| Mode { share: share(index) / total, ..self.modes[index] })
    }

    /// Draws the modes, given their rows. `residuals` count from the centre of each row's mode, and are kept so.
    pub(super) fn update(&mut self, residuals: &mut [f64], may_have_several: bool, random: &mut Random) {
        let counts = self.counts();
        let mut sums = [(0.0, 0.0); MODES];
        for (&mode, residual) in self.assigned.iter().zip(residuals.iter()) {
            sums[usize::from(mode)].0 += residual;
            sums[usize::from(mode)].1 += residual * residual;
        }
        let mut moves = [0.0; MODES];
        for index in 0..if may_have_several { MODES } else { 1 } {
            let count = counts[index];
            let (sum, squares) = sums[index];
            let Mode { centre, deviation, .. } = self.modes[index];
            if index > 0 {
                let precision = count / deviation.powi(2) + CENTRE_DEVIATION.powi(-2);
                let mean = (sum + count * centre) / deviation.powi(2) / precision;
                moves[index] = mean + random.sample::<f64, _>(StandardNormal) / precision.sqrt() - centre;
            }
            let squares = (squares - 2.0 * moves[index] * sum + count * moves[index].powi(2)).max(0.0);
            let rows = count + if index == 0 { ROWS_OF_THE_FIRST } else { ROWS_OF_OTHERS };
            self.modes[index] = Mode {
                share: Gamma::new(rows, 1.0).map_or(rows, |gamma| random.sample(gamma)),
                centre: centre + moves[index],
                deviation: self.draw_deviation(deviation, count, squares, random),
            };
            if count == 0.0 && index > 0 && self.modes[index].share < NEGLIGIBLE {
                self.modes[index].share = 0.0;
            }
        }
        let total: f64 = self.modes.iter().map(|mode| mode.share).sum();
        for mode in &mut self.modes {
            mode.share /= total;
        }
        for (&mode, residual) in self.assigned.iter().zip(residuals) {
            *residual -= moves[usize::from(mode)];
        }
    }

    /// Gives an empty mode the lowest or the highest rows of the first, if they clearly stand apart. Left to itself, the
    /// chain would take long to find a narrow mode. Returns what has to be added to the constant.
    pub(super) fn split(&mut self, residuals: &mut [f64]) -> f64 {
        let counts = self.counts();
        let Some(empty) = (1..MODES).find(|&index| counts[index] == 0.0) else { return 0.0 };
        let mut rows = Vec::from_iter((0..residuals.len()).filter(|&row| self.assigned[row] == 0));
        rows.sort_by(|&one, &other| residuals[one].total_cmp(&residuals[other]));
        let mut sums = vec![[0.0; 3]];
        for &row in &rows {
            let [count, sum, squares] = sums[sums.len() - 1];
            sums.push([count + 1.0, sum + residuals[row], squares + residuals[row].powi(2)]);
        }
        // The mode of those rows. One more row at the assumed deviation keeps a lone row from fitting perfectly.
        let mode = |from: usize, to: usize| {
            let [count, sum, squares] = [0, 1, 2].map(|power| sums[to][power] - sums[from][power]);
            let variance = ((squares - sum * sum / count).max(0.0) + self.assumed_deviation.powi(2)) / count;
            Mode { share: count / residuals.len() as f64, centre: sum / count, deviation: variance.sqrt() }
        };
        let log_likelihood = |mode: Mode| residuals.len() as f64 * mode.share * (mode.share / mode.deviation).ln();
        let fit = |cut: usize| log_likelihood(mode(0, cut)) + log_likelihood(mode(cut, rows.len()));
        let best = (1..rows.len()).max_by(|&one, &other| fit(one).total_cmp(&fit(other)));
        let Some(cut) = best.filter(|&cut| fit(cut) > log_likelihood(mode(0, rows.len())) + GAIN_TO_SPLIT) else {
            return 0.0;
        };

        let (low, high) = (mode(0, cut), mode(cut, rows.len()));
        let (first, other, moved) =
            if low.share > high.share { (low, high, cut..rows.len()) } else { (high, low, 0..cut) };
        self.modes[0] = first;
        self.modes[empty] = other;
        for (place, &row) in rows.iter().enumerate() {
            self.assigned[row] = if moved.contains(&place) { empty as u8 } else { 0 };
            residuals[row] -= self.centre_of(row);
        }
        self.centre_on_first()
    }

    /// Proposes a deviation from what the rows alone say, and lets the prior judge it.
    fn draw_deviation(&self, present: f64, count: f64, squares: f64, random: &mut Random) -> f64 {
        let Ok(chi_squared) = ChiSquared::new(count) else {
            return self.assumed_deviation * (DEVIATION_SPREAD * random.sample::<f64, _>(StandardNormal)).exp();
        };
        let proposed = ((squares + count * LEAST_DEVIATION.powi(2)) / random.sample(chi_squared)).sqrt();
        let log_prior = |deviation: f64| -((deviation / self.assumed_deviation).ln() / DEVIATION_SPREAD).powi(2) / 2.0;
        if is_accepted(log_prior(proposed) - log_prior(present), random) { proposed } else { present }
    }

    /// Draws the mode of a row whose noise is `value`, or more than that if it is censored. Returns its whole noise.
    pub(super) fn assign(&mut self, row: usize, value: f64, is_censored: bool, random: &mut Random) -> f64 {
        if self.modes[0].share < 1.0 {
            let chances =
                self.modes.map(|mode| if is_censored { mode.chance_above(value) } else { mode.density(value) });
            if chances.iter().any(|&chance| chance > 0.0) {
                self.assigned[row] = choose(&chances, random) as u8;
            }
        }
        let Mode { centre, deviation, .. } = *self.mode_of(row);
        if is_censored { centre + deviation * score_above((value - centre) / deviation, random) } else { value }
    }

    /// The logarithm of the density at `value` over the chance of anything greater.
    pub(super) fn log_hazard(&self, value: f64) -> f64 {
        let density: f64 = self.modes.iter().map(|mode| mode.density(value)).sum();
        let chance: f64 = self.modes.iter().map(|mode| mode.chance_above(value)).sum();
        (density.max(1e-300) / chance.max(1e-300)).ln()
    }

    /// Keeps the first mode a large one, so that the constant goes on meaning the usual cost. Returns what has to be
    /// added to the constant.
    pub(super) fn recentre(&mut self) -> f64 {
        let counts = self.counts();
        let Some(largest) = (1..MODES).find(|&index| counts[index] > 3.0 * counts[0]) else { return 0.0 };
        self.modes.swap(0, largest);
        for mode in self.assigned.iter_mut().filter(|mode| [0, largest].contains(&usize::from(**mode))) {
            *mode = largest as u8 - *mode;
        }
        self.centre_on_first()
    }

    fn centre_on_first(&mut self) -> f64 {
        let shift = self.modes[0].centre;
        for mode in &mut self.modes {
            mode.centre -= shift;
        }
        shift
    }
}

/// The figures are those of the mode's part in the whole mixture.
impl Mode {
    fn density(&self, value: f64) -> f64 {
        if self.share == 0.0 {
            return 0.0;
        }
        self.share * (-((value - self.centre) / self.deviation).powi(2) / 2.0).exp() / (self.deviation * TAU.sqrt())
    }

    pub(in crate::costs) fn chance_above(&self, value: f64) -> f64 {
        if self.share == 0.0 { 0.0 } else { self.share * above((value - self.centre) / self.deviation) }
    }
}
