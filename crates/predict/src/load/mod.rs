//! From a host's history to what its owners will do.
//!
//! Start with [`LoadModel`], which learns from history and makes a `forecast`. Its predictors are `analogues` (the
//! default), `mg1` and `nws`. With little history, and far ahead, a `prior` takes over. `pool` draws a `path` of load
//! for each of many hosts at once. A [`LocalLoadModel`] keeps a model to the `wall_clock` when summer time begins or ends.

mod analogues;
mod forecast;
mod grid;
mod mg1;
mod nws;
mod path;
mod pool;
mod prior;
mod samples;
mod wall_clock;

use std::sync::Arc;

use analogues::{AnalogueLibrary, Analogues};
pub use forecast::{ForecastBasis, LoadForecast};
use gleaner_model::{Moment, Sample, Zone};
use nws::BestPredictor;
pub use path::{LoadPath, MAX_UTILIZATION};
pub use pool::PoolForecast;
use prior::LevelPrior;
pub(crate) use samples::total;
pub use samples::{CoreSharing, latest};
pub(crate) use wall_clock::WallClock;
use wall_clock::as_the_clock_is_now;

/// A method of predicting load, as `--model` names it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Predictor {
    /// What followed the past moments that were most like the present.
    #[default]
    Auto,
    /// Stationary M/G/1 fitted to the last day, taken as exact.
    Mg1,
    /// The simple predictor that has done best lately, as in the Network Weather Service.
    Nws,
}

impl Predictor {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Mg1, Self::Nws];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Mg1 => "mg1",
            Self::Nws => "nws",
        }
    }
}

/// What a predictor has learned from a host's history. It is slow to learn, and stays good for hours.
#[derive(Clone, Debug)]
pub struct LoadModel {
    busy_since_boot: Option<f64>,
    crowding: CoreSharing,
    fitted: Fitted,
}

/// What each predictor keeps of a history.
#[derive(Clone, Debug)]
enum Fitted {
    Analogues(Arc<AnalogueLibrary>),
    Nws(BestPredictor),
    /// The queue is fitted afresh each time.
    Mg1,
    /// There was too little history to learn from.
    Nothing,
}

impl LoadModel {
    /// Fits a predictor to `history`, in which no sample ends after `now`.
    pub fn learn(
        history: &[Sample],
        busy_since_boot: Option<f64>,
        crowding: CoreSharing,
        predictor: Predictor,
        now: Moment,
    ) -> Self {
        let fitted = match predictor {
            Predictor::Auto => AnalogueLibrary::of(history, crowding, now).map(Arc::new).map(Fitted::Analogues),
            Predictor::Mg1 => Some(Fitted::Mg1),
            Predictor::Nws => BestPredictor::best(history, crowding).map(Fitted::Nws),
        };
        Self { busy_since_boot, crowding, fitted: fitted.unwrap_or(Fitted::Nothing) }
    }

    /// The forecast from `now` on. It is quick enough for every new sample, and `history` may have grown since `learn`.
    pub fn forecast(&self, history: &[Sample], now: Moment) -> LoadForecast {
        let long_run = mg1::long_run(self.busy_since_boot, self.crowding);
        let fit = || mg1::fit(history, self.busy_since_boot, self.crowding);
        let learned = match &self.fitted {
            Fitted::Analogues(library) => {
                Analogues::find(library, history, long_run, now).map(LoadForecast::by_analogy)
            }
            Fitted::Nws(best) => best.forecast(history),
            Fitted::Mg1 => Some(LoadForecast::exact(fit(), ForecastBasis::LastDay)),
            Fitted::Nothing => None,
        };
        learned.unwrap_or_else(|| {
            let basis = if history.is_empty() { ForecastBasis::Nothing } else { ForecastBasis::Probe };
            LoadForecast::from_prior(LevelPrior::from_probe(history, long_run, self.crowding), fit().service, basis)
        })
    }
}

/// A [`LoadModel`] whose daily and weekly cycles follow a zone's wall clock.
#[derive(Clone, Debug)]
pub struct LocalLoadModel {
    model: LoadModel,
    zone: Zone,
    learned: Moment,
}

impl LocalLoadModel {
    /// `learn` makes the model from the samples that it is given, which are `history` on the wall clock.
    pub fn learn(history: &[Sample], zone: &Zone, now: Moment, learn: impl FnOnce(&[Sample]) -> LoadModel) -> Self {
        Self { model: learn(&as_the_clock_is_now(history, zone, now)), zone: zone.clone(), learned: now }
    }

    /// Whether the clock is still set as it was when the model was learned. If not, it must be learned again.
    pub fn holds_at(&self, now: Moment) -> bool {
        self.zone.offset(now) == self.zone.offset(self.learned)
    }

    pub fn forecast(&self, history: &[Sample], now: Moment) -> LoadForecast {
        let forecast = self.model.forecast(&as_the_clock_is_now(history, &self.zone, now), now);
        forecast.by_the_clock(WallClock::new(&self.zone, now))
    }
}

#[cfg(test)]
mod tests;
