//! The posterior as one model, which is quick enough for the scheduler to ask about every task on every host.

use gleaner_model::HostId;

use super::features::{ParameterValues, Subject};
use super::law::CostLaw;
use super::posterior::{LogCost, MOST_HEADROOM, Posterior, Query};
use super::sampler::{Ceiling, Cell, MODES, Mode, PosteriorSample};

/// A term that fewer of the samples have, or a mode with a smaller share, is left out.
const RARE_TERM: f64 = 0.1;
const RARE_MODE: f64 = 0.002;

#[derive(Debug)]
pub(super) struct Summary {
    terms: Vec<TermSummary>,
    modes: [Mode; MODES],
    /// The commonest ceiling, if most samples have one.
    ceiling: Option<Ceiling>,
    /// The mean of the samples' reach.
    reach: f64,
    /// The variance that the terms' sum lacks, as the errors of their weights make up for each other.
    overlap: f64,
}

#[derive(Debug)]
struct TermSummary {
    /// The term's index in the posterior.
    index: usize,
    /// The mean and the variance of each level's weight.
    levels: Vec<(f64, f64)>,
    /// The variance of the weight of a level that no row has.
    unseen: f64,
}

impl Summary {
    /// `seen` are some of the tasks that the posterior was fitted to.
    pub(super) fn of(posterior: &Posterior, seen: &[Query]) -> Self {
        let samples = posterior.samples();
        let terms = (0..posterior.term_levels().len()).filter_map(|index| TermSummary::of(posterior, index));
        let mut summary = Self {
            terms: terms.collect(),
            modes: std::array::from_fn(|index| pooled(samples.iter().map(|sample| sample.modes[index]))),
            ceiling: commonest_ceiling(samples),
            reach: mean_and_variance(samples.iter().map(|sample| sample.reach)).0,
            overlap: 0.0,
        };
        let total: f64 = summary.modes.iter().map(|mode| mode.share).sum();
        for mode in &mut summary.modes {
            mode.share /= total;
        }
        let too_much =
            |query: &Query| summary.predict_seen(posterior, query) - mean_and_variance(posterior.log_means(query)).1;
        summary.overlap = mean_and_variance(seen.iter().map(too_much)).0.max(0.0);
        summary
    }

    /// The variance that the terms would have for a task if they were independent, less that of unseen levels.
    fn predict_seen(&self, posterior: &Posterior, query: &Query) -> f64 {
        let variance = |term: &TermSummary| {
            let Cell { index, factor } = posterior.term_levels()[term.index].cell(query.subject)?;
            Some(term.levels[index.ok()?].1 * factor * factor)
        };
        self.terms.iter().filter_map(variance).sum()
    }

    /// The law of the task's work. `posterior` is the one that this summarizes.
    pub(super) fn law(&self, posterior: &Posterior, query: &Query) -> CostLaw {
        let mut prediction = LogCost { mean: query.expected, variance: 0.0, trend: query.expected };
        for term in &self.terms {
            let layout = &posterior.term_levels()[term.index];
            let Some(Cell { index, factor }) = layout.cell(query.subject) else { continue };
            let (mean, variance) = index.map_or((0.0, term.unseen), |index| term.levels[index]);
            prediction.add(mean * factor, layout.term.extrapolates());
            prediction.variance += variance * factor * factor;
        }
        prediction.variance = (prediction.variance - self.overlap).max(0.0);
        prediction
            .law(self.modes, posterior.limit(query, prediction.trend + self.reach, self.ceiling, MOST_HEADROOM / 2.0))
    }

    pub(super) fn ceiling(&self) -> Option<Ceiling> {
        self.ceiling
    }

    /// The ratio of the program's time on a host to what the host's speed would say.
    pub(super) fn slowness(&self, posterior: &Posterior, host: HostId) -> f64 {
        let subject = Subject { values: ParameterValues::Listed(&[]), host: Some(host), is_of_this_sweep: true };
        let effect = |term: &TermSummary| {
            let layout = Some(&posterior.term_levels()[term.index]).filter(|layout| layout.term.is_of_hosts())?;
            Some(term.levels[layout.cell(subject)?.index.ok()?].0)
        };
        self.terms.iter().find_map(effect).map_or(1.0, f64::exp)
    }
}

impl TermSummary {
    fn of(posterior: &Posterior, index: usize) -> Option<Self> {
        let weights = || posterior.samples().iter().map(|sample| &sample.weights[index]);
        let (share_in, _) = mean_and_variance(weights().map(|weights| f64::from(weights.size > 0.0)));
        let levels = 0..posterior.term_levels()[index].levels();
        (share_in >= RARE_TERM).then(|| Self {
            index,
            levels: levels.map(|level| mean_and_variance(weights().map(|weights| weights.at(level)))).collect(),
            unseen: mean_and_variance(weights().map(|weights| weights.size.powi(2))).0,
        })
    }
}

/// The one mode that stands for those, which are its values in all samples. Their deviations are averaged, and not their
/// variances, since a few wide samples would otherwise decide the mean of a program that has hardly run.
fn pooled(modes: impl ExactSizeIterator<Item = Mode>) -> Mode {
    let samples = modes.len() as f64;
    let [mut share, mut sum, mut squares, mut deviations] = [0.0; 4];
    for mode in modes {
        share += mode.share;
        sum += mode.share * mode.centre;
        squares += mode.share * mode.centre.powi(2);
        deviations += mode.share * mode.deviation;
    }
    if share < RARE_MODE * samples {
        return Mode::default();
    }
    let centre = sum / share;
    Mode {
        share: share / samples,
        centre,
        deviation: (squares / share - centre * centre).max(0.0).sqrt().hypot(deviations / share),
    }
}

fn commonest_ceiling(samples: &[PosteriorSample]) -> Option<Ceiling> {
    let mut counts: Vec<(Ceiling, usize)> = Vec::new();
    for ceiling in samples.iter().filter_map(|sample| sample.ceiling) {
        match counts.iter_mut().find(|(known, _)| *known == ceiling) {
            Some((_, count)) => *count += 1,
            None => counts.push((ceiling, 1)),
        }
    }
    let is_likely = 2 * counts.iter().map(|(_, count)| count).sum::<usize>() > samples.len();
    counts.into_iter().filter(|_| is_likely).max_by_key(|&(_, count)| count).map(|(ceiling, _)| ceiling)
}

pub(super) fn mean_and_variance(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let [mut count, mut sum, mut squares] = [0.0; 3];
    for value in values {
        count += 1.0;
        sum += value;
        squares += value * value;
    }
    let mean = sum / f64::max(count, 1.0);
    (mean, (squares / f64::max(count, 1.0) - mean * mean).max(0.0))
}
