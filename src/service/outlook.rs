//! The live forecast, made again and again off the driver's thread.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::fleet::Fleet;
use crate::domain::Seconds;
use crate::engine::Engine;
use crate::forecast::{Care, Forecast, Unknown, forecast};
use crate::predict::Prospects;

const EFFORT: usize = 60_000;
const SHORTEST_REST: Duration = Duration::from_millis(500);
/// The submitter may be one of the hosts, so forecasting gets a small share of one CPU.
const REST_FOR_WORK: u32 = 30;

/// A forecast, and when in the run it was made.
type Dated = (Result<Forecast, Unknown>, Seconds);

pub(super) struct Outlook {
    seed: u64,
    making: Option<(JoinHandle<Dated>, Instant)>,
    rests_until: Instant,
    latest: Option<Dated>,
}

impl Outlook {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, making: None, rests_until: Instant::now(), latest: None }
    }

    /// Begins a new forecast, if it is time for one.
    pub(super) fn refresh(&mut self, engine: &Engine, fleet: &Fleet, now: Seconds) {
        if self.making.is_none() && self.rests_until <= Instant::now() {
            let (engine, prospects) = (engine.clone(), fleet.prospects());
            let care = Care { effort: EFFORT, seed: self.seed, delay: Seconds::ZERO };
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
        self.rests_until = Instant::now() + (began.elapsed() * REST_FOR_WORK).max(SHORTEST_REST);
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
