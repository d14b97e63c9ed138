//! A sweep's forecast among others: the one that it would have alone, stretched by the pace that it is left.

use std::borrow::Cow;

use gleaner_model::{AttemptId, HostId, Plan, Probability, Seconds, SweepId, TaskId};
use gleaner_predict::PoolForecast;

use super::{Forecast, ForecastOptions, NoForecast, Overheads, forecast_from};
use crate::engine::Engine;
use crate::fairshare::{Projection, SlotDemand};
use crate::policies::{PlanningInput, TooManyHosts};

/// A sweep with its hosts to itself, and the other sweeps that keep it from having them.
#[derive(Clone)]
pub struct RunningForecast {
    pub sweep: SweepId,
    pub engine: Engine,
    pub projection: Option<Projection>,
    pub overheads: Overheads,
    /// The present time on the engine's clock.
    pub now: Seconds,
}

impl RunningForecast {
    /// Tells an engine that has started nothing of attempts that are under way, each with the idle time that it has had.
    pub fn take_over(&mut self, attempts: &[(TaskId, HostId, Seconds)]) {
        for (&(task, host, done), id) in attempts.iter().zip((0..).map(AttemptId)) {
            let is_usable = self.engine.planning_input().pool.get(host).is_some();
            if is_usable && self.engine.handle_start(id, task, host, self.now - done) {
                self.engine.handle_progress(id, done, done, self.now);
            }
        }
    }

    /// The plan of what is left. Its bars are stretched by the sweep's pace, as if each task had a part of its slots.
    pub fn plan(&self) -> Result<Plan, TooManyHosts> {
        let mut plan = self.engine.plan_ahead(self.now)?;
        if let Some(pace) = self.projection.clone().and_then(|projection| projection.pace(self.sweep)) {
            let bars = plan.bars.iter_mut().chain(&mut plan.duplicates).flat_map(|bar| [&mut bar.start, &mut bar.end]);
            let shipments = plan.transfers.iter_mut().flat_map(|it| [&mut it.start, &mut it.end, &mut it.arrival]);
            for time in bars.chain(shipments) {
                *time = pace.delay(*time);
            }
        }
        Ok(plan)
    }

    /// The sweep's forecast, and its demand for slots, which the other sweeps' forecasts need.
    pub fn forecast(
        self,
        load_forecasts: &PoolForecast,
        options: ForecastOptions,
    ) -> (Result<Forecast, NoForecast>, Option<SlotDemand>) {
        let Self { sweep, mut engine, projection, overheads, now } = self;
        engine.note_usage_so_far(&overheads.usage_so_far);
        let computing = share_computing(&engine);
        let slot_time = slot_time(&engine, now);
        let alone = match forecast_from(Cow::Owned(engine), load_forecasts, &overheads, now, options) {
            Ok(alone) => alone,
            unknown => return (unknown, None),
        };
        let time = alone.distribution.quantile(Probability::P50).max(Seconds(1e-3));
        let demand = Some(SlotDemand { time, slots: (slot_time / time).max(1.0), computing });
        let Some(projection) = projection else { return (Ok(alone), demand) };
        let Some(pace) = projection.pace_with(sweep, demand) else { return (Err(NoForecast::Turn), demand) };
        let distribution = alone.distribution.stretched(|time| pace.delay(time));
        (Ok(Forecast { distribution, pace: Some(pace), ..alone }), demand)
    }
}

/// The share of the open tasks' work for which they need a CPU.
fn share_computing(engine: &Engine) -> f64 {
    let PlanningInput { workload, pool, costs, .. } = engine.planning_input();
    let Some((_, largest)) = pool.usable().max_by_key(|(_, capacity)| capacity.slots) else { return 1.0 };
    let mut whole = 1e-9;
    let mut waiting = 0.0;
    for demand in engine.unfinished().map(|task| workload.demand(task)) {
        let work = costs.work(demand).0;
        whole += work;
        waiting += work * costs.waiting(&demand.needs, largest);
    }
    (1.0 - waiting / whole).max(0.0)
}

/// The slot-seconds that the sweep's tasks have yet to take, on a slot of mean speed.
fn slot_time(engine: &Engine, now: Seconds) -> Seconds {
    let pool = engine.planning_input().pool;
    let horizon = engine.horizon();
    let hosts = || pool.usable().filter(|(host, _)| !engine.is_spared(*host));
    let mut slots = 1e-9;
    let mut rate = 1e-9;
    let mut launch = Seconds::ZERO;
    for (_, capacity) in hosts() {
        let width = f64::from(capacity.slots);
        slots += width;
        rate += capacity.over(horizon).rate().0 * width;
        launch += capacity.launch * width;
    }
    let Some((largest, _)) = hosts().max_by_key(|(_, capacity)| capacity.slots) else { return Seconds::ZERO };
    let time = |task| Seconds(engine.work_left(task, now).0 * slots / rate) + launch * slots.recip();
    engine.unfinished().map(|task| time(task) * engine.width(task, largest).into()).sum()
}
