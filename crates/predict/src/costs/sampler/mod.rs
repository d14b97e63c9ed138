//! Draws cost models from their posterior, by Gibbs sampling.
//!
//! The logarithm of a task's cost is the sum of the terms' `effect`s and of `noise`, cut off at a `ceiling` if the
//! program has one. A task that is still running, or that ended at the ceiling, is *censored*: all that is known is that
//! the sum is greater than what was seen. Each round draws those sums, and then each part given the others.

mod ceiling;
mod effect;
mod noise;

use ceiling::CeilingSearch;
pub(super) use ceiling::{Ceiling, CeilingScale};
use effect::Effect;
pub(super) use effect::{Cell, TermLevels, Weights};
use noise::Noise;
pub(super) use noise::{MODES, Mode};
use rand::{RngExt, SeedableRng};

use super::features::{Subject, Term};
use crate::Random;

/// A term may come in or drop out in one round of so many. Most are out, and cost nothing in the other rounds.
const ROUNDS_A_JUMP: usize = 3;
/// A term with a level for fewer rows than this can fit anything, so it waits until the other terms have settled.
const FEW_ROWS_A_LEVEL: usize = 4;
/// A running task shows that there may be another kind of task only once its logarithm is this far above the usual. Until
/// then any mode fits it, however long, and forecasts would swing with how far the running tasks happen to have come.
const OVERDUE: f64 = 0.1;

/// One task's run.
pub(super) struct Row<'a> {
    pub(super) subject: Subject<'a>,
    /// The logarithm of the work that was expected, before anything was seen.
    pub(super) expected: f64,
    /// The logarithms of the work that the task did, and of its idle seconds.
    pub(super) work: f64,
    pub(super) seconds: f64,
    /// Whether the task would have done more, had it not been looked at or ended by then.
    pub(super) is_censored: bool,
}

/// How long the chain is.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    /// The rounds that are thrown away, as they still depend on where the chain began.
    pub(super) warm_up: usize,
    pub(super) samples: usize,
    pub(super) a_sample: usize,
}

/// One model that could have given the rows.
#[derive(Clone, Debug)]
pub(super) struct PosteriorSample {
    /// The weights of each term.
    pub(super) weights: Vec<Weights>,
    pub(super) modes: [Mode; MODES],
    pub(super) ceiling: Option<Ceiling>,
    /// The most that any row was seen to lie above its *trend*: what was expected of it, and the terms that extrapolate.
    pub(super) reach: f64,
}

/// Draws models with those terms, of which the first is the constant. `spread` is the noise that is expected.
/// Returns each term's layout too. The rows must not be empty.
pub(super) fn sample(
    rows: &[Row],
    terms: &[Term],
    spread: f64,
    rounds: Rounds,
) -> (Vec<TermLevels>, Vec<PosteriorSample>) {
    let mut chain = Chain::new(rows, terms, spread);
    let mut samples = Vec::with_capacity(rounds.samples);
    for round in 0..rounds.warm_up + rounds.samples * rounds.a_sample {
        let stage = match 4 * round / rounds.warm_up {
            0 => Stage::LikelyTerms,
            1 => Stage::AllTerms,
            _ => Stage::AllModes,
        };
        if round == rounds.warm_up / 2 || round == rounds.warm_up * 2 / 3 {
            chain.split_noise();
        }
        chain.advance(round, stage);
        if round >= rounds.warm_up && (round - rounds.warm_up).is_multiple_of(rounds.a_sample) {
            samples.push(chain.sample());
        }
    }
    (chain.effects.into_iter().map(Effect::into_layout).collect(), samples)
}

/// What the chain may use. Once a complex explanation fits closely, a simpler one that is better would never be found,
/// so the warm-up lets them in by turns.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    LikelyTerms,
    /// With the ceiling too.
    AllTerms,
    AllModes,
}

struct Chain<'a> {
    rows: &'a [Row<'a>],
    effects: Vec<Effect>,
    noise: Noise,
    ceilings: CeilingSearch,
    /// What the effects leave unexplained of each row: of what was seen, or for a censored row of what was drawn.
    residuals: Vec<f64>,
    /// How far what was drawn for each row lies above what was seen.
    unseen: Vec<f64>,
    random: Random,
}

impl<'a> Chain<'a> {
    fn new(rows: &'a [Row<'a>], terms: &[Term], spread: f64) -> Self {
        let residuals = Vec::from_iter(rows.iter().map(|row| row.work - row.expected));
        Self {
            rows,
            effects: terms.iter().map(|term| Effect::new(term, rows)).collect(),
            noise: Noise::new(spread, &residuals),
            ceilings: CeilingSearch::new(rows),
            unseen: vec![0.0; rows.len()],
            residuals,
            random: Random::seed_from_u64(rows.len() as u64),
        }
    }

    fn split_noise(&mut self) {
        let shift = self.noise.split(&mut self.residuals);
        self.effects[0].shift(shift);
    }

    fn advance(&mut self, round: usize, stage: Stage) {
        let Self { rows, effects, noise, ceilings, residuals, unseen, random } = self;
        let precisions = noise.precisions();
        let Some((constant, others)) = effects.split_first_mut() else { return };
        constant.update(residuals, &precisions, false, random);
        for (turn, effect) in others.iter_mut().enumerate() {
            let is_simple = effect.term().is_likely() && effect.levels() <= rows.len().div_ceil(FEW_ROWS_A_LEVEL);
            let is_admitted = is_simple || stage != Stage::LikelyTerms;
            let may_jump = is_admitted && (round + turn).is_multiple_of(ROUNDS_A_JUMP);
            effect.update(residuals, &precisions, may_jump, random);
            effect.trade_with(constant, random);
        }
        noise.update(residuals, stage == Stage::AllModes, random);

        // The noise of what was seen, as it stands before any row's mode and unseen part are drawn again.
        for (row, (residual, unseen)) in residuals.iter_mut().zip(unseen.iter()).enumerate() {
            *residual += noise.centre_of(row) - unseen;
        }
        if stage != Stage::LikelyTerms {
            ceilings.update(|row| noise.log_hazard(residuals[row]), random);
        }
        for (row, (residual, unseen)) in residuals.iter_mut().zip(unseen).enumerate() {
            let is_censored = rows[row].is_censored || ceilings.has_cut_off(row);
            let whole = noise.assign(row, *residual, is_censored, random);
            *unseen = whole - *residual;
            *residual = whole - noise.centre_of(row);
        }
        constant.shift(noise.recentre());
    }

    fn sample(&self) -> PosteriorSample {
        let mut weights = Vec::from_iter(self.effects.iter().map(Effect::weights));
        let mut above_trend = Vec::from_iter(self.rows.iter().map(|row| row.work - row.expected));
        for effect in self.effects.iter().filter(|effect| effect.is_in() && effect.term().extrapolates()) {
            for (above, added) in above_trend.iter_mut().zip(effect.by_row()) {
                *above -= added;
            }
        }
        let mut reach = above_trend.into_iter().fold(f64::MIN, f64::max);
        // What all hosts share belongs to the constant, so that a cost is that on a typical host.
        if let Some(hosts) = self.effects.iter().position(|effect| effect.term().is_of_hosts()) {
            let shared = weights[hosts].mean();
            weights[hosts].add(-shared);
            weights[0].add(shared);
            reach -= shared;
        }
        let seen_noise = |row: usize| self.residuals[row] + self.noise.centre_of(row) - self.unseen[row];
        let modes = self.noise.modes(|row| !self.rows[row].is_censored || seen_noise(row) > OVERDUE);
        PosteriorSample { weights, modes, ceiling: self.ceilings.ceiling(), reach }
    }
}

/// An index, drawn with chances in proportion to `weights`. It is 0 if they are all zero.
pub(super) fn choose(weights: &[f64], random: &mut Random) -> usize {
    let mut left = random.random::<f64>() * weights.iter().sum::<f64>();
    let is_reached = |weight: &f64| {
        left -= weight;
        left < 0.0
    };
    weights.iter().position(is_reached).unwrap_or(0)
}

/// Whether the Metropolis rule takes a step that raises the logarithm of the posterior by `gain`.
fn is_accepted(gain: f64, random: &mut Random) -> bool {
    gain >= 0.0 || random.random::<f64>() < gain.exp()
}
