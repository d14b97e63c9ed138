//! The live forecast, made again and again off the driver's thread.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::fleet::Fleet;
use crate::domain::{Probability, Seconds};
use crate::engine::Engine;
use crate::forecast::{Care, Forecast, Unknown, forecast};
use crate::predict::Prospects;

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// The submitter may be one of the hosts, so forecasting gets a small share of one CPU.
const REST_FOR_WORK: u32 = 30;
/// When twice as much has been learned since, or the sweep should have been over by now.
const REST_IF_STALE: u32 = 4;

/// A forecast, and when in the run it was made.
type Dated = (Result<Forecast, Unknown>, Seconds);

pub(super) struct Outlook {
    seed: u64,
    making: Option<(JoinHandle<Dated>, Instant)>,
    /// When the last one was ready, and how long it took.
    rest: (Instant, Duration),
    /// How many tasks were done when the latest was begun.
    done: usize,
    latest: Option<Dated>,
}

impl Outlook {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, making: None, rest: (Instant::now(), Duration::ZERO), done: 0, latest: None }
    }

    /// Begins a new forecast, if it is time for one.
    pub(super) fn refresh(&mut self, engine: &Engine, fleet: &Fleet, now: Seconds) {
        let is_overtaken =
            |(forecast, age): (&Forecast, Seconds)| age > forecast.distribution.quantile(Probability::P50);
        let is_stale = engine.tally().done > 2 * self.done || self.latest(now).is_ok_and(is_overtaken);
        let (since, took) = self.rest;
        let rest = (took * if is_stale { REST_IF_STALE } else { REST_FOR_WORK }).max(SHORTEST_REST);
        if self.making.is_none() && (self.latest.is_none() || since.elapsed() >= rest) {
            self.done = engine.tally().done;
            let (engine, prospects) = (engine.clone(), fleet.prospects());
            let care = Care::live(self.seed);
            let make = move || (forecast(engine, &Prospects::new(prospects), now, care), now);
            self.making = Some((tokio::task::spawn_blocking(make), Instant::now()));
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.making.is_some()
    }

    /// Waits for the forecast that is being made, and for ever if there is none.
    pub(super) async fn next(&mut self) -> Option<(&Forecast, Seconds)> {
        let Some((making, began)) = &mut self.making else { return std::future::pending().await };
        self.latest = making.await.ok();
        self.rest = (Instant::now(), began.elapsed());
        self.making = None;
        let (forecast, made) = self.latest.as_ref()?;
        Some((forecast.as_ref().ok()?, *made))
    }

    /// The latest forecast, and how long ago it was made.
    pub(super) fn latest(&self, now: Seconds) -> Result<(&Forecast, Seconds), Option<Unknown>> {
        let (forecast, made) = self.latest.as_ref().ok_or(None)?;
        Ok((forecast.as_ref().map_err(|unknown| Some(*unknown))?, now - *made))
    }
}
