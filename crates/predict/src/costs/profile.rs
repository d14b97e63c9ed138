//! What is known of one program: the tasks that it has run, and when its cost model is fitted to them again.

use std::sync::Arc;

use gleaner_model::{Certainty, HostId, Seconds, Speed, Work, scatter};

use super::features::{Features, ParameterValues, Subject, Term};
use super::model::{CostModel, Pace};
use super::peers::Ratios;
use super::posterior::Posterior;
use super::sampler::{Rounds, Row};
use super::{CostSource, Purpose, assumed_spread};

/// The most observations kept. The first quarter stay for good, as they are the ones that were spread over the
/// parameters.
const MOST_OBSERVATIONS: usize = 1200;
/// A program is fitted again when it has finished this many times as many tasks, or that many more.
const GROWTH: f64 = 1.1;
const MOST_BETWEEN_FITS: f64 = 1000.0;
/// A fit takes about this long for each observation, and the tasks since the last must have taken far longer. If they
/// are too short for that, it waits until there are several times as many.
const TIME_A_ROW: Seconds = Seconds(2e-5);
const WORK_A_FIT: f64 = 500.0;
const GROWTH_IF_SHORT: f64 = 4.0;
/// A clock cannot tell shorter tasks apart.
const SHORTEST: Seconds = Seconds(1e-3);
/// Less CPU time than this is that of starting a process, and says nothing of how much tasks compute.
const LEAST_CPU: Seconds = Seconds(0.1);
/// How far off a stated time may be, and a proportion, as deviations of their logarithms.
const DOUBT_IF_STATED: f64 = 0.6;
const DOUBT_IF_RELATIVE: f64 = 10.0;
/// A plan needs only each task's mean, and a forecast needs the tails as well.
const ROUNDS_FOR_PLANS: Rounds = Rounds { warm_up: 60, samples: 40, a_sample: 2 };
const ROUNDS_FOR_FORECASTS: Rounds = Rounds { warm_up: 200, samples: 200, a_sample: 3 };
/// Many rows leave little doubt to explore, and make each round slow.
const MANY_ROWS: usize = 400;
const ROUNDS_FOR_MANY_ROWS: Rounds = Rounds { warm_up: 100, samples: 100, a_sample: 1 };

/// One task's run, finished or not.
#[derive(Clone, Debug)]
pub(super) struct Observation {
    /// The values of the task's parameters, as [`Features::values`] gives them.
    pub(super) values: Vec<f64>,
    pub(super) is_of_this_sweep: bool,
    /// Whether the task ran the program as it is now.
    pub(super) is_same: bool,
    pub(super) host: Option<HostId>,
    pub(super) stated: Work,
    pub(super) speed: Speed,
    /// The task's time without owners, and the part of that which needed no CPU.
    pub(super) idle: Seconds,
    pub(super) waiting: Seconds,
    /// Whether the task is still running, or was ended by its timeout.
    pub(super) is_censored: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Profile {
    features: Arc<Features>,
    certainty: Certainty,
    /// How far this sweep's costs are expected to be from earlier ones'.
    drift: f64,
    observations: Vec<Observation>,
    /// How many tasks it began with, and how many of those are this sweep's own, as after a restart.
    recalled: usize,
    recalled_own: usize,
    /// How many of them ran a program that is only alike.
    alike: usize,
    /// How many tasks of this sweep have finished, and how many had at the last fit.
    finished: usize,
    fitted_at: usize,
    /// The idle time of the tasks that have finished since the last fit.
    time_since_fit: Seconds,
    /// The times of this sweep's tasks that have ended, and the parts in which they computed.
    times: Ratios,
    cpu_times: Ratios,
    model: Option<Arc<CostModel>>,
}

impl Profile {
    pub(super) fn new(features: Features, certainty: Certainty, earlier: Vec<Observation>, drift: f64) -> Self {
        let mut profile = Self {
            features: Arc::new(features),
            certainty,
            drift,
            recalled: earlier.len(),
            recalled_own: earlier.iter().filter(|seen| seen.is_of_this_sweep).count(),
            alike: earlier.iter().filter(|seen| !seen.is_same).count(),
            observations: Vec::new(),
            finished: 0,
            fitted_at: 0,
            time_since_fit: Seconds::ZERO,
            times: Ratios::default(),
            cpu_times: Ratios::default(),
            model: None,
        };
        earlier.iter().filter(|seen| seen.is_of_this_sweep).for_each(|seen| profile.add_ratios(seen));
        Self { observations: earlier, ..profile }
    }

    fn add_ratios(&mut self, seen: &Observation) {
        let stated = seen.stated / seen.speed;
        self.times.add(seen.idle.max(SHORTEST) / stated);
        self.cpu_times.add((seen.idle - seen.waiting).max(LEAST_CPU) / stated);
    }

    /// The whole times of this sweep's tasks over their stated ones, and the same for their CPU times.
    pub(super) fn ratios(&self) -> (Ratios, Ratios) {
        (self.times, self.cpu_times)
    }

    pub(super) fn features(&self) -> &Features {
        &self.features
    }

    /// The fitted model. `None` while no task has shown anything that was not stated.
    pub(super) fn model(&self) -> Option<&CostModel> {
        self.model.as_deref()
    }

    /// What the fitted model rests on, if there is one.
    pub(super) fn source(&self) -> Option<CostSource> {
        self.model.is_some().then_some(CostSource::Learned {
            finished: self.finished + self.recalled_own,
            recalled: self.recalled - self.recalled_own - self.alike,
            alike: self.alike,
        })
    }

    /// Adds a finished task. Returns whether it is time to fit again.
    pub(super) fn add(&mut self, observation: Observation) -> bool {
        self.finished += 1;
        self.add_ratios(&observation);
        self.time_since_fit += observation.idle;
        let passing = MOST_OBSERVATIONS * 3 / 4;
        match self.observations.len() {
            ..MOST_OBSERVATIONS => self.observations.push(observation),
            len => self.observations[len - 1 - scatter(self.finished as u32) as usize % passing] = observation,
        }
        let fitted_at = self.fitted_at as f64;
        let is_paid_for = self.time_since_fit > TIME_A_ROW * (WORK_A_FIT * self.observations.len() as f64);
        let due = if is_paid_for {
            (fitted_at * GROWTH).min(fitted_at + MOST_BETWEEN_FITS)
        } else {
            fitted_at * GROWTH_IF_SHORT
        };
        self.finished as f64 >= due
    }

    /// Fits the model to the finished tasks and to those that are `running`. A stated second stands for `work_a_second`.
    pub(super) fn fit(&mut self, running: &[Observation], work_a_second: f64, purpose: Purpose) {
        self.fitted_at = self.finished;
        self.time_since_fit = Seconds::ZERO;
        // An edit can turn a script that waits into one that computes, and no term allows for that.
        let finished = || self.observations.iter().filter(|seen| !seen.is_censored);
        let has_same = finished().any(|seen| seen.is_same);
        let total =
            |part: fn(&Observation) -> f64| finished().filter(|seen| seen.is_same == has_same).map(part).sum::<f64>();
        let at_speed_one = total(|seen| seen.waiting.0 + (seen.idle - seen.waiting).0 * seen.speed.0);
        let pace = Pace { waiting: total(|seen| seen.waiting.0) / at_speed_one.max(1e-9) };
        let (to_median, doubt) = match self.certainty {
            Certainty::Exact => (0.0, DOUBT_IF_STATED),
            Certainty::Guess(width) => (-width * width / 2.0, assumed_spread(self.certainty)),
            Certainty::Relative => (0.0, DOUBT_IF_RELATIVE),
        };
        let to_median = to_median + work_a_second.ln();
        // Running and finished tasks must be thinned alike, or the fit would favour one kind.
        let thinned = (self.recalled + self.finished).checked_div(self.observations.len()).unwrap_or(1).max(1);
        let step = (running.len() / thinned).div_ceil(MOST_OBSERVATIONS).max(1);
        let all = self.observations.iter().step_by(step).chain(running.iter().step_by(thinned * step));
        let rows = Vec::from_iter(all.filter_map(|seen| seen.row(pace, to_median)));

        let agrees = |row: &Row| row.work < row.expected + 1e-6 && (row.is_censored || row.work > row.expected - 1e-6);
        let has_news = match self.certainty {
            Certainty::Exact => !rows.iter().all(agrees) || pace.waiting > 0.0,
            Certainty::Guess(_) => true,
            Certainty::Relative => !self.observations.is_empty(),
        };
        self.model = (has_news && !rows.is_empty()).then(|| {
            let mut terms = vec![Term::constant(doubt), Term::host()];
            terms.extend((self.recalled > self.recalled_own).then(|| Term::drift(self.drift)));
            terms.extend(self.features.terms());
            let rounds = match purpose {
                Purpose::Forecast if rows.len() <= MANY_ROWS => ROUNDS_FOR_FORECASTS,
                Purpose::Forecast => ROUNDS_FOR_MANY_ROWS,
                Purpose::Plan => ROUNDS_FOR_PLANS,
            };
            let posterior = Posterior::fit(&rows, &terms, assumed_spread(self.certainty), rounds);
            Arc::new(CostModel::new(self.features.clone(), posterior, &rows, pace, to_median))
        });
    }
}

impl Observation {
    /// `None` if a figure is so extreme that its logarithm is not finite.
    fn row(&self, pace: Pace, to_median: f64) -> Option<Row<'_>> {
        let Self { is_of_this_sweep, host, is_censored, .. } = *self;
        let seconds = self.idle.max(SHORTEST).0.ln();
        let row = Row {
            subject: Subject { values: ParameterValues::Listed(&self.values), host, is_of_this_sweep },
            expected: self.stated.0.ln() + to_median,
            work: seconds - pace.seconds_at(self.speed).ln(),
            seconds,
            is_censored,
        };
        (row.work - row.expected).is_finite().then_some(row)
    }
}
