//! The cost models that fit a program's tasks, kept as samples. Each future of a forecast takes one of them.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::features::{Subject, Term};
use super::law::CostLaw;
use super::sampler::{self, Ceiling, CeilingScale, Cell, Mode, PosteriorSample, Rounds, Row, TermLevels, Weights};
use crate::Random;
use crate::completion::lognormal::score_above;

/// Nothing is known of times beyond the longest that was seen, and a fitted tail would put most of the mean out there.
/// So each model has a limit, whose logarithm lies up to this far above that.
pub(super) const MOST_HEADROOM: f64 = 5.0;
/// Where labels matter and much is left to chance too, real tasks have more structure than the terms can hold, and those
/// that are left were chosen by their labels. So they may all be off by this share of the lesser of the two deviations.
const MISFIT: f64 = 0.3;
/// No logarithm of a cost is further from zero, whatever a curve says.
const MOST_LOG: f64 = 40.0;

/// A task whose cost is asked for.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub(super) subject: Subject<'a>,
    /// The logarithm of the work that was expected of the task, before anything was seen.
    pub(super) expected: f64,
    /// The logarithm of the seconds that a unit of work takes where the task runs.
    pub(super) slowness: f64,
    /// The logarithm of the work that the task has done without ending.
    pub(super) done: f64,
}

/// The logarithm of a task's work, as the terms give it.
#[derive(Clone, Copy, Default)]
pub(super) struct LogCost {
    pub(super) mean: f64,
    pub(super) variance: f64,
    /// The part of `mean` that follows from laws, and so may lie beyond all that was seen.
    pub(super) trend: f64,
}

#[derive(Debug)]
pub(super) struct Posterior {
    term_levels: Vec<TermLevels>,
    samples: Vec<PosteriorSample>,
    /// For each sample, what is added to the logarithm of every task's work for [`MISFIT`].
    misfits: Vec<f64>,
    /// The logarithm of the most work that any task was seen to do.
    longest: f64,
}

impl Posterior {
    /// The rows must not be empty.
    pub(super) fn fit(rows: &[Row], terms: &[Term], spread: f64, rounds: Rounds) -> Self {
        let (term_levels, samples) = sampler::sample(rows, terms, spread, rounds);
        let random = &mut Random::seed_from_u64(0);
        let misfits =
            samples.iter().map(|it| misfit(it, &term_levels) * random.sample::<f64, _>(StandardNormal)).collect();
        Self { term_levels, samples, misfits, longest: rows.iter().map(|row| row.work).fold(f64::MIN, f64::max) }
    }

    pub(super) fn term_levels(&self) -> &[TermLevels] {
        &self.term_levels
    }

    pub(super) fn samples(&self) -> &[PosteriorSample] {
        &self.samples
    }

    /// The logarithm of the most work that the task can do under a model with that ceiling, or else that headroom.
    /// `furthest` is the task's trend, and as much above that as any task was seen to go.
    pub(super) fn limit(&self, query: &Query, furthest: f64, ceiling: Option<Ceiling>, headroom: f64) -> f64 {
        let height = |ceiling: Ceiling| match ceiling.scale {
            CeilingScale::Work => ceiling.height,
            CeilingScale::Seconds => ceiling.height - query.slowness,
        };
        let holds = |&ceiling: &Ceiling| query.done < height(ceiling) + 3.0 * ceiling.deviation;
        ceiling.filter(holds).map_or(self.longest.max(furthest).max(query.done) + headroom, height)
    }

    /// The headroom of a sample. The samples share the range evenly, in no order.
    fn headroom(sample: usize) -> f64 {
        MOST_HEADROOM * f64::from(gleaner_model::scatter(sample as u32 + 1)) / f64::from(u32::MAX)
    }

    /// What one sample's terms give. `unseen` gives the standard score of a level that no row has, or else its whole
    /// variance is counted.
    fn predict(&self, sample: usize, query: &Query, unseen: impl Fn(usize, u64) -> Option<f64>) -> LogCost {
        let mut prediction = LogCost { mean: query.expected, variance: 0.0, trend: query.expected };
        let terms = self.term_levels.iter().zip(&self.samples[sample].weights).enumerate();
        for (term, (layout, weights)) in terms.filter(|(_, (_, weights))| weights.size > 0.0) {
            let Some(Cell { index, factor }) = layout.cell(query.subject) else { continue };
            let weight = match index.map_err(|level| unseen(term, level)) {
                Ok(index) => weights.at(index),
                Err(Some(score)) => weights.size * score,
                Err(None) => {
                    prediction.variance += (weights.size * factor).powi(2);
                    0.0
                }
            };
            prediction.add(weight * factor, layout.term.extrapolates());
        }
        prediction
    }

    /// The law of the task's work under one sample.
    pub(super) fn law(&self, sample: usize, query: &Query) -> CostLaw {
        // A curve or a drift that no row has is still the same for all tasks, so it is drawn.
        let shared =
            |term: usize, level| self.term_levels[term].term.extrapolates().then(|| score(sample as u64, term, level));
        let mut prediction = self.predict(sample, query, shared);
        prediction.mean += self.misfits[sample];
        let PosteriorSample { modes, ceiling, reach, .. } = self.samples[sample];
        prediction.law(modes, self.limit(query, prediction.trend + reach, ceiling, Self::headroom(sample)))
    }

    /// Each sample's mean for the logarithm of the task's work, before noise.
    pub(super) fn log_means(&self, query: &Query) -> impl Iterator<Item = f64> {
        (0..self.samples.len()).map(|sample| self.predict(sample, query, |_, _| None).mean)
    }

    /// Draws the logarithm of the task's work. All tasks of one future have the same `future`.
    pub(super) fn draw(&self, query: &Query, future: u64, random: &mut Random) -> f64 {
        let sample = (future % self.samples.len() as u64) as usize;
        let mut prediction = self.predict(sample, query, |term, level| Some(score(future, term, level)));
        prediction.mean += self.misfits[sample];
        let PosteriorSample { modes, ceiling, reach, .. } = &self.samples[sample];
        let least = query.done - prediction.mean;
        let chances = modes.map(|mode| if least.is_finite() { mode.chance_above(least) } else { mode.share });
        let Mode { centre, deviation, .. } = modes[sampler::choose(&chances, random)];
        let whole = prediction.mean + centre + deviation * score_above((least - centre) / deviation, random);
        let limit = self.limit(query, prediction.trend + reach, *ceiling, Self::headroom(sample));
        whole.min(limit).min(MOST_LOG).max(query.done)
    }
}

impl LogCost {
    pub(super) fn add(&mut self, effect: f64, extrapolates: bool) {
        self.mean += effect;
        if extrapolates {
            self.trend += effect;
        }
    }

    /// The law of the work, with that noise and the logarithm of a limit.
    pub(super) fn law(self, modes: [Mode; sampler::MODES], limit: f64) -> CostLaw {
        let placed = |mode: Mode| Mode {
            centre: (self.mean + mode.centre).clamp(-MOST_LOG, MOST_LOG),
            deviation: (mode.deviation.powi(2) + self.variance).sqrt().min(MOST_LOG.sqrt()),
            ..mode
        };
        CostLaw::new(modes.map(placed), limit.clamp(-MOST_LOG, MOST_LOG).exp())
    }
}

/// The deviation of the error that all tasks may share under that sample.
fn misfit(sample: &PosteriorSample, term_levels: &[TermLevels]) -> f64 {
    let is_of_labels =
        |(layout, _): &(&TermLevels, &Weights)| !layout.term.extrapolates() && !layout.term.is_of_hosts();
    let by_labels: f64 =
        term_levels.iter().zip(&sample.weights).filter(is_of_labels).map(|(_, it)| it.size.powi(2)).sum();
    let by_chance: f64 = sample.modes.iter().map(|mode| mode.share * mode.deviation.powi(2)).sum();
    MISFIT * by_labels.min(by_chance).sqrt()
}

/// The standard normal score of a level that no row has. It is the same for all tasks of that level in one future.
fn score(future: u64, term: usize, level: u64) -> f64 {
    let seed = future ^ (term as u64).rotate_left(48) ^ level.rotate_left(17);
    Random::seed_from_u64(seed).sample(StandardNormal)
}
