//! From a host's history to what its owners will do.
//!
//! Model `auto` finds the past moments most like the present (`memory`), and takes what followed them as the possible
//! futures (`analogues`). Sooner or later, and sooner the less history there is, a `guess` takes over.

mod analogues;
mod carry;
mod cycles;
mod future;
mod grid;
mod guess;
mod memory;
mod nws;
mod prospect;
mod samples;
mod state;
mod stationary;
mod together;

use std::sync::Arc;

use analogues::Analogues;
use gleaner_model::{Moment, Sample};
use guess::Guess;
use memory::Memory;
use nws::Performer;
pub use prospect::{ForecastBasis, LoadForecast};
pub use samples::{Crowding, latest, total};
pub use together::PoolForecast;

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

/// What a host's history teaches. It is slow to learn, and stays good for hours.
#[derive(Clone, Debug)]
pub struct LoadModel {
    busy_since_boot: Option<f64>,
    crowding: Crowding,
    lesson: Lesson,
}

#[derive(Clone, Debug)]
enum Lesson {
    Memory(Arc<Memory>),
    Performer(Performer),
    /// The queue is fitted afresh each time.
    Stationary,
    /// There was too little history to learn from.
    Nothing,
}

impl LoadModel {
    /// No sample ends after `now`.
    pub fn learn(
        history: &[Sample],
        busy_since_boot: Option<f64>,
        crowding: Crowding,
        model: Predictor,
        now: Moment,
    ) -> Self {
        let lesson = match model {
            Predictor::Auto => Memory::of(history, crowding, now).map(Arc::new).map(Lesson::Memory),
            Predictor::Mg1 => Some(Lesson::Stationary),
            Predictor::Nws => Performer::best(history, crowding).map(Lesson::Performer),
        };
        Self { busy_since_boot, crowding, lesson: lesson.unwrap_or(Lesson::Nothing) }
    }

    /// Quick enough for every new sample. `history` may have grown since it was learned from.
    pub fn prospect(&self, history: &[Sample], now: Moment) -> LoadForecast {
        let long_run = stationary::long_run(self.busy_since_boot, self.crowding);
        let fit = || stationary::fit(history, self.busy_since_boot, self.crowding);
        let learned = match &self.lesson {
            Lesson::Memory(memory) => Analogues::find(memory, history, long_run, now).map(LoadForecast::by_analogy),
            Lesson::Performer(performer) => performer.prospect(history),
            Lesson::Stationary => Some(LoadForecast::exact(fit(), ForecastBasis::LastDay)),
            Lesson::Nothing => None,
        };
        learned.unwrap_or_else(|| {
            let basis = if history.is_empty() { ForecastBasis::Nothing } else { ForecastBasis::Probe };
            LoadForecast::guessed(Guess::from_probe(history, long_run, self.crowding), fit().service, basis)
        })
    }
}

#[cfg(test)]
mod tests;
