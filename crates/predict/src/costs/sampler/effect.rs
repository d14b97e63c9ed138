//! One term's weights in the chain. Their size has a spike-and-slab prior, so a term that does not matter drops out.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::{Row, is_accepted};
use crate::Random;
use crate::costs::features::{Subject, Term};

/// The deviation of the logarithm of a term's size, round the median of its prior.
const SIZE_SPREAD: f64 = 0.8;

/// The levels of a term that some row has.
#[derive(Clone, Debug)]
pub(in crate::costs) struct TermLevels {
    pub(in crate::costs) term: Term,
    /// The levels, in rising order.
    levels: Vec<u64>,
    /// The mean of a curve over the rows. It is taken off, so that the curve and the constant do not compete.
    centre: f64,
}

/// A task's place in a [`TermLevels`].
#[derive(Clone, Copy)]
pub(in crate::costs) struct Cell {
    /// The index of the task's level, or else that level itself if no row has it.
    pub(in crate::costs) index: Result<usize, u64>,
    /// The number that multiplies the level's weight.
    pub(in crate::costs) factor: f64,
}

/// A term's weights in one sample.
#[derive(Clone, Debug)]
pub(in crate::costs) struct Weights {
    /// The deviation of the weight of a level that no row has. It is zero if the term is out.
    pub(in crate::costs) size: f64,
    /// The weight of each level of the layout. It is empty if the term is out.
    by_level: Vec<f32>,
}

pub(super) struct Effect {
    layout: TermLevels,
    /// The index of each row's level and its factor, which is zero where the term does not apply.
    cells: Vec<(u32, f64)>,
    /// Whether every row's factor is 1, so that adding to all weights is the same as adding to the constant.
    is_flat: bool,
    size: f64,
    weights: Vec<f64>,
    /// For each level, the precision that the rows give its weight, and the weight that they ask for times that.
    evidence: Vec<(f64, f64)>,
}

impl TermLevels {
    pub(in crate::costs) fn levels(&self) -> usize {
        self.levels.len()
    }

    pub(in crate::costs) fn cell(&self, subject: Subject) -> Option<Cell> {
        let (level, factor) = self.term.at(subject)?;
        Some(Cell { index: self.levels.binary_search(&level).map_err(|_| level), factor: factor - self.centre })
    }
}

impl Weights {
    pub(in crate::costs) fn at(&self, index: usize) -> f64 {
        self.by_level.get(index).copied().map_or(0.0, f64::from)
    }

    pub(super) fn mean(&self) -> f64 {
        self.by_level.iter().copied().map(f64::from).sum::<f64>() / self.by_level.len().max(1) as f64
    }

    pub(super) fn add(&mut self, shift: f64) {
        for weight in &mut self.by_level {
            *weight += shift as f32;
        }
    }
}

impl Effect {
    pub(super) fn new(term: &Term, rows: &[Row]) -> Self {
        let found = Vec::from_iter(rows.iter().map(|row| term.at(row.subject)));
        let mut levels = Vec::from_iter(found.iter().flatten().map(|&(level, _)| level));
        let total: f64 = found.iter().flatten().map(|&(_, factor)| factor).sum();
        let centre = if term.is_curve() { total / levels.len().max(1) as f64 } else { 0.0 };
        levels.sort_unstable();
        levels.dedup();
        let cell = |found: Option<(u64, f64)>| {
            found.map_or((0, 0.0), |(level, factor)| (levels.partition_point(|&it| it < level) as u32, factor - centre))
        };
        let cells = Vec::from_iter(found.into_iter().map(cell));
        Self {
            is_flat: cells.iter().all(|&(_, factor)| factor == 1.0),
            cells,
            size: if term.prior.chance == 1.0 { term.prior.median } else { 0.0 },
            weights: vec![0.0; levels.len()],
            evidence: vec![(0.0, 0.0); levels.len()],
            layout: TermLevels { term: *term, levels, centre },
        }
    }

    pub(super) fn levels(&self) -> usize {
        self.layout.levels()
    }

    pub(super) fn term(&self) -> &Term {
        &self.layout.term
    }

    /// What the term adds to each row.
    pub(super) fn by_row(&self) -> impl Iterator<Item = f64> {
        self.cells.iter().map(|&(index, factor)| self.weights.get(index as usize).map_or(0.0, |weight| weight * factor))
    }

    pub(super) fn is_in(&self) -> bool {
        self.size > 0.0
    }

    pub(super) fn into_layout(self) -> TermLevels {
        self.layout
    }

    pub(super) fn weights(&self) -> Weights {
        let by_level = self.weights.iter().filter(|_| self.size > 0.0).map(|&weight| weight as f32);
        Weights { size: self.size, by_level: by_level.collect() }
    }

    /// Draws the size with the weights summed out, and then the weights. If it `may_jump`, the term can come in or drop
    /// out. `residuals` are kept up to date.
    pub(super) fn update(&mut self, residuals: &mut [f64], precisions: &[f64], may_jump: bool, random: &mut Random) {
        let was_in = self.is_in();
        if !was_in && !may_jump {
            return;
        }
        self.weigh_evidence(residuals, precisions);
        self.draw_size(may_jump, random);
        if self.weights.is_empty() || !was_in && self.size == 0.0 {
            return;
        }
        // From here on, the first half of each level's evidence holds the change in its weight.
        for (weight, (precision, pull)) in self.weights.iter_mut().zip(&mut self.evidence) {
            let variance = self.size.powi(2) / (1.0 + self.size.powi(2) * *precision);
            let drawn = variance * *pull + variance.sqrt() * random.sample::<f64, _>(StandardNormal);
            *precision = drawn - std::mem::replace(weight, drawn);
        }
        for (residual, &(index, factor)) in residuals.iter_mut().zip(&self.cells) {
            *residual -= factor * self.evidence[index as usize].0;
        }
    }

    fn weigh_evidence(&mut self, residuals: &[f64], precisions: &[f64]) {
        if self.weights.is_empty() {
            return;
        }
        self.evidence.fill((0.0, 0.0));
        for ((&(index, factor), residual), precision) in self.cells.iter().zip(residuals).zip(precisions) {
            let evidence = &mut self.evidence[index as usize];
            evidence.0 += precision * factor * factor;
            evidence.1 += precision * factor * residual;
        }
        for ((precision, pull), weight) in self.evidence.iter_mut().zip(&self.weights) {
            *pull += *precision * weight;
        }
    }

    fn draw_size(&mut self, may_jump: bool, random: &mut Random) {
        let prior = self.layout.term.prior;
        let mut fit = self.log_likelihood(self.size);
        if may_jump && prior.chance < 1.0 {
            let log_odds = (prior.chance / (1.0 - prior.chance)).ln();
            if self.size > 0.0 {
                if is_accepted(-fit - log_odds, random) {
                    self.size = 0.0;
                }
            } else {
                let size = prior.median * (SIZE_SPREAD * random.sample::<f64, _>(StandardNormal)).exp();
                fit = self.log_likelihood(size);
                if is_accepted(fit + log_odds, random) {
                    self.size = size;
                }
            }
        }
        if self.size > 0.0 {
            let log_prior = |size: f64| -((size / prior.median).ln() / SIZE_SPREAD).powi(2) / 2.0;
            let step = (3.0 / (self.levels() as f64).sqrt()).min(1.0);
            let size = self.size * (step * random.sample::<f64, _>(StandardNormal)).exp();
            if is_accepted(self.log_likelihood(size) + log_prior(size) - fit - log_prior(self.size), random) {
                self.size = size;
            }
        }
    }

    /// The logarithm of how much likelier the rows are with weights of that size than with none.
    fn log_likelihood(&self, size: f64) -> f64 {
        let variance = size * size;
        // One logarithm serves a few levels, as it is most of the work.
        let of_levels = |levels: &[(f64, f64)]| {
            let mut shrinkage = 1.0;
            let mut explained = 0.0;
            for &(precision, pull) in levels {
                shrinkage *= 1.0 + variance * precision;
                explained += variance * pull * pull / (1.0 + variance * precision);
            }
            (explained - f64::ln(shrinkage)) / 2.0
        };
        if size == 0.0 { 0.0 } else { self.evidence.chunks(8).map(of_levels).sum() }
    }

    /// Moves something from all weights to the constant. That changes no row, so only the priors decide how much.
    /// Without this step, a term that fits the rows closely would hold the constant wherever it happened to be.
    pub(super) fn trade_with(&mut self, constant: &mut Self, random: &mut Random) {
        if !self.is_flat || self.size == 0.0 {
            return;
        }
        let [own, constants] = [self.size, constant.size].map(|size| size.powi(-2));
        let precision = own * self.levels() as f64 + constants;
        let pull = own * self.weights.iter().sum::<f64>() - constants * constant.weights[0];
        let amount = pull / precision + random.sample::<f64, _>(StandardNormal) / precision.sqrt();
        self.shift(-amount);
        constant.shift(amount);
    }

    /// Adds to all weights. The caller takes as much from elsewhere, so residuals stay as they are.
    pub(super) fn shift(&mut self, amount: f64) {
        for weight in &mut self.weights {
            *weight += amount;
        }
    }
}
