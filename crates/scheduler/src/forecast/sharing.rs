//! A sweep's forecast among others: the one that it would have alone, stretched by the pace that it is left.

use std::borrow::Cow;
use std::sync::Arc;

use gleaner_model::{AttemptId, HostId, Plan, Probability, Seconds, SweepId, TaskId, Workload};
use gleaner_predict::{Costs, PoolForecast};

use super::demand::{forecast_demand, guess_demand, share_computing, slot_time};
use super::{ExpectedGrowth, Forecast, ForecastOptions, NoForecast, Overheads, refit_and_forecast};
use crate::engine::Engine;
use crate::fairshare::{Projection, SlotDemand};
use crate::policies::TooManyHosts;
use crate::tasks::TaskStates;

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

    /// The same sweep with more tasks, as it would be once it had grown. Tasks keep their ids, and attempts go on. `None`
    /// if the policy can make no plan for it.
    pub fn with_tasks(
        &self,
        workload: Arc<Workload>,
        costs: Costs,
        states: TaskStates,
        growth: ExpectedGrowth,
    ) -> Option<Self> {
        let mut engine = self.engine.clone();
        engine.take_on(workload, costs, states, self.now).ok()?;
        // What has been seen of programs is known by ids that the other workload does not share.
        let overheads = Overheads {
            held: self.overheads.held.clone(),
            straggler: self.overheads.straggler,
            growth,
            ..Overheads::default()
        };
        Some(Self { engine, overheads, projection: self.projection.clone(), ..*self })
    }

    /// The plan of what is left. Its bars are stretched by the sweep's pace, as if each task had a part of its slots.
    pub fn plan(&self) -> Result<Plan, TooManyHosts> {
        let mut plan = self.engine.plan_ahead(self.now)?;
        if let Some(pace) = self.projection.as_ref().and_then(|projection| projection.pace(self.sweep)) {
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
    ) -> (Result<Forecast, NoForecast>, SlotDemand) {
        let Self { sweep, mut engine, projection, overheads, now } = self;
        engine.note_usage_so_far(&overheads.usage_so_far);
        let computing = share_computing(&engine);
        let slot_time = slot_time(&engine, engine.unfinished(), now);
        let mut engine = Cow::Owned(engine);
        let alone = match refit_and_forecast(&mut engine, load_forecasts, &overheads, now, options) {
            Ok(alone) => alone,
            unknown => return (unknown, guess_demand(&engine, &overheads.usage_so_far, now)),
        };
        let demand = forecast_demand(&alone.distribution, slot_time, computing);
        let Some(mut projection) = projection else { return (Ok(alone), demand) };
        projection.contenders.entry(sweep).and_modify(|own| own.demand = Some(demand.clone()));
        let Some(paces) = projection.paces(sweep, options.seed) else { return (Err(NoForecast::Turn), demand) };
        let among_others = Forecast {
            distribution: paces.stretch(&alone.distribution, Seconds::ZERO),
            rests_on_guess: projection.rests_on_guess(sweep, alone.distribution.quantile(Probability::P50)),
            paces: Some(paces),
            ..alone
        };
        (Ok(among_others), demand)
    }
}
