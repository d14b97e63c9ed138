//! What is known of one program: the tasks that it has run, and the cost model that is fitted to them.

use gleaner_model::{Certainty, HostId, Seconds, Speed, Work, scatter};
use nalgebra::DVector;

use super::features::{Features, TermGroup};
use super::regression::{Prior, Regression, RegressionRow};
use super::{CostBelief, CostSource, assumed_spread};
use crate::Lognormal;

/// The most observations kept. The first quarter stay for good, as they are the ones that were spread over the
/// parameters.
const MOST_OBSERVATIONS: usize = 800;
/// A program is fitted again when it has finished this many times as many tasks.
const GROWTH: f64 = 1.15;
/// A clock cannot tell shorter tasks apart.
const SHORTEST: Seconds = Seconds(1e-3);
/// How far off a stated time may be, and a proportion, as deviations of their logarithms.
const DOUBT_IF_STATED: f64 = 0.7;
const DOUBT_IF_RELATIVE: f64 = 10.0;
/// Residuals say more about their own shape than the lognormal assumption does, from about this many on.
const SHAPE_FROM: f64 = 10.0;
/// The covariance takes the hosts' effects and the sizes of the terms as known, though the same tasks chose them.
const OVERFIT: f64 = 1.3;

/// One task's run, finished or not.
#[derive(Clone, Debug)]
pub(super) struct Observation {
    pub(super) terms: Vec<f64>,
    pub(super) host: Option<HostId>,
    pub(super) stated: Work,
    pub(super) speed: Speed,
    /// The task's time without owners, and the part of that which needed no CPU.
    pub(super) idle: Seconds,
    pub(super) waiting: Seconds,
}

#[derive(Clone, Debug)]
pub(super) struct Profile {
    features: Features,
    certainty: Certainty,
    /// How far this sweep's costs are expected to be from earlier ones'.
    drift: f64,
    observations: Vec<Observation>,
    /// How many tasks of earlier sweeps it began with.
    recalled: usize,
    /// How many tasks of this sweep have finished, and how many had at the last fit.
    finished: usize,
    fitted_at: usize,
    model: Option<CostModel>,
}

/// The distribution of a program's cost, as fitted to its profile.
#[derive(Clone, Debug)]
pub(super) struct CostModel {
    regression: Regression,
    /// The factor from the exponential of the fitted logarithm to the mean: a blend of the lognormal correction and the
    /// mean of the residual ratios.
    to_mean: f64,
    spread: f64,
    waiting: f64,
}

impl Profile {
    pub(super) fn new(features: Features, certainty: Certainty, earlier: Vec<Observation>, drift: f64) -> Self {
        let recalled = earlier.len();
        Self { features, certainty, drift, observations: earlier, recalled, finished: 0, fitted_at: 0, model: None }
    }

    pub(super) fn features(&self) -> &Features {
        &self.features
    }

    /// The fitted model. `None` while no task has shown anything that was not stated.
    pub(super) fn model(&self) -> Option<&CostModel> {
        self.model.as_ref()
    }

    /// What the fitted model rests on, if there is one.
    pub(super) fn source(&self) -> Option<CostSource> {
        self.model.is_some().then_some(CostSource::Learned { finished: self.finished, recalled: self.recalled })
    }

    /// Adds a finished task. Returns whether it is time to fit again.
    pub(super) fn add(&mut self, observation: Observation) -> bool {
        self.finished += 1;
        let passing = MOST_OBSERVATIONS * 3 / 4;
        match self.observations.len() {
            ..MOST_OBSERVATIONS => self.observations.push(observation),
            len => self.observations[len - 1 - scatter(self.finished as u32) as usize % passing] = observation,
        }
        self.finished as f64 >= (self.fitted_at as f64 * GROWTH).min((self.fitted_at + MOST_OBSERVATIONS) as f64)
    }

    /// Fits the model. The `running` tasks are censored observations: each takes at least its `idle`.
    pub(super) fn fit(&mut self, running: &[Observation]) {
        self.fitted_at = self.finished;
        let total = |part: fn(&Observation) -> f64| self.observations.iter().map(part).sum::<f64>();
        let waiting = total(|seen| seen.waiting.0)
            / total(|seen| seen.waiting.0 + (seen.idle - seen.waiting).0 * seen.speed.0).max(1e-9);
        // Running and finished tasks must be thinned alike, or the fit would favour one kind.
        let thinned = (self.recalled + self.finished).checked_div(self.observations.len()).unwrap_or(1).max(1);
        let step = (running.len() / thinned).div_ceil(MOST_OBSERVATIONS).max(1);
        let running = running.iter().step_by(thinned * step).map(|seen| (seen, true));
        let all = self.observations.iter().step_by(step).map(|seen| (seen, false)).chain(running);
        let rows = all.map(|(seen, is_censored)| {
            let value = (seen.idle.max(SHORTEST) / at_speed(seen.stated, seen.speed, waiting)).ln();
            RegressionRow { terms: &seen.terms, host: seen.host, value, is_censored }
        });
        let rows: Vec<RegressionRow> = rows.collect();
        let agrees = |row: &RegressionRow| row.value < 1e-6 && (row.is_censored || row.value > -1e-6);
        let has_news = match self.certainty {
            Certainty::Exact => !rows.iter().all(agrees) || waiting > 0.0,
            Certainty::Guess(_) => !rows.is_empty(),
            Certainty::Relative => !self.observations.is_empty(),
        };
        let regression = if has_news { Regression::fit(&rows, self.features.len(), &self.prior()) } else { None };
        self.model = regression.map(|regression| CostModel::new(regression, &rows, waiting));
    }

    fn prior(&self) -> Prior {
        let noise = assumed_spread(self.certainty);
        let (level, doubt) = match self.certainty {
            Certainty::Exact => (0.0, DOUBT_IF_STATED),
            Certainty::Guess(width) => (-width * width / 2.0, noise),
            Certainty::Relative => (0.0, DOUBT_IF_RELATIVE),
        };
        let single = |term: usize, deviation| TermGroup { terms: term..term + 1, deviation };
        let firm = vec![single(Features::CONSTANT, doubt), single(Features::EARLIER, self.drift)];
        Prior { level, firm, groups: self.features.groups(), noise }
    }
}

impl CostModel {
    fn new(regression: Regression, rows: &[RegressionRow], waiting: f64) -> Self {
        let ratio = |row: &RegressionRow| (row.value - regression.predict(row)).exp();
        let finished: Vec<f64> = rows.iter().filter(|row| !row.is_censored).map(ratio).collect();
        let trust = finished.len() as f64 / (finished.len() as f64 + SHAPE_FROM);
        // A few tasks that end at once widen the logarithms, though they hardly matter to a total.
        let squares: f64 = finished.iter().map(|ratio| ratio * ratio).sum();
        let by_moments = (squares * finished.len() as f64 / finished.iter().sum::<f64>().powi(2)).ln().max(0.0).sqrt();
        let completeness = (finished.len() as f64 / rows.len() as f64).powi(4);
        let spread = regression.noise - trust * completeness * (regression.noise - 1.5 * by_moments).max(0.0);

        let assumed = Lognormal { mean: (spread * spread / 2.0).exp(), spread };
        let running = rows.iter().filter(|row| row.is_censored).map(|row| assumed.mean_above(ratio(row)));
        let seen = (finished.iter().sum::<f64>() + running.sum::<f64>()) / rows.len() as f64;
        Self { to_mean: assumed.mean + trust * (seen - assumed.mean), spread, waiting, regression }
    }

    /// The deviation of a task's log cost round its prediction.
    pub(super) fn spread(&self) -> f64 {
        self.spread
    }

    /// The share of its time at speed 1 that a task spends waiting.
    pub(super) fn waiting(&self) -> f64 {
        self.waiting
    }

    /// The ratio of a task's mean cost to its stated one, on a typical host.
    pub(super) fn scale(&self, features: &Features, point: u32) -> f64 {
        features.weigh(point, self.regression.weights.as_slice()).clamp(-40.0, 40.0).exp() * self.to_mean
    }

    /// The ratio of the program's time on a host to what the host's speed would say.
    pub(super) fn slowness(&self, host: HostId) -> f64 {
        self.regression.hosts.get(&host).map_or(1.0, |effect| effect.exp())
    }

    /// The uncertainty in the cost of tasks with these terms, each given with its mean cost.
    pub(super) fn belief(&self, tasks: &[(Vec<f64>, Work)]) -> CostBelief {
        let Regression { covariance, noise, freedom, .. } = &self.regression;
        let variance = |terms: &DVector<f64>| (covariance * terms).dot(terms).max(0.0) * (self.spread / noise).powi(2);
        let total = tasks.iter().map(|(_, work)| work.0).sum::<f64>().max(1e-300);
        let mut centre = DVector::zeros(covariance.nrows());
        let mut each = 0.0;
        for (terms, work) in tasks {
            let terms = DVector::from_column_slice(terms);
            each += variance(&terms) * work.0 / total;
            centre += terms * (work.0 / total);
        }
        // The spread is itself an estimate, and the mean depends on it.
        let shared = variance(&centre) * (OVERFIT + 1.0 / freedom) + self.spread.powi(4) / (2.0 * (freedom + 2.0));
        CostBelief { spread: (self.spread.powi(2) + (each - variance(&centre)).max(0.0)).sqrt(), doubt: shared.sqrt() }
    }
}

/// The time for `work` at `speed`. The share `waiting` of it needs no CPU, so a faster one does not shorten that.
pub(super) fn at_speed(work: Work, speed: Speed, waiting: f64) -> Seconds {
    work * (1.0 - waiting) / speed + Seconds(work.0 * waiting)
}
