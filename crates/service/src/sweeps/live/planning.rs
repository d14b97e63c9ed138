//! A live sweep's first plan, its forecasts, and what they mean for its deadline.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_api::documents::charts::Curve;
use gleaner_api::documents::count;
use gleaner_model::{Plan, Probability, TaskId};
use gleaner_scheduler::dispatch::Standing;
use gleaner_scheduler::engine::Engine;
use gleaner_scheduler::forecast::RunningForecast;
use gleaner_scheduler::policies::TooManyHosts;
use tracing::info;

use super::{Fault, LiveSweep, SweepPhase};
use crate::attempts::checkpoints::Checkpoints;
use crate::context::Context;
use crate::data::links::workload_for_running;
use crate::events::{Event, SweepEvent};
use crate::sweeps::charts::store_first_plan;
use crate::sweeps::forecasts::{Competition, NewForecast};
use crate::sweeps::hosts::Patience;
use crate::sweeps::matching::with_matches;
use crate::workers::Workers;
use crate::{Strategy, blocking, now};

/// Once one host is ready, the others get this long before work starts without them.
const HEAD_START: Duration = Duration::from_millis(1500);
/// A deadline comes into doubt when its chance falls below this.
const DOUBTFUL: f64 = 0.8;
/// A deadline is out of doubt again when its chance reaches this.
const ASSURED: f64 = 0.9;

impl LiveSweep {
    pub(crate) fn set_past_failures(&mut self, failures: BTreeMap<TaskId, u32>) {
        self.past_failures = failures;
    }

    /// Begins the first plan once hosts are ready. Unless the policy can give latecomers work, that means all of them.
    pub(crate) fn plan_if_ready(&mut self, workers: &Workers, cx: &Context) {
        let id = self.id();
        let may_plan = matches!(self.phase, SweepPhase::Starting | SweepPhase::Running) && self.record.behind.is_none();
        if !may_plan || self.fault.is_some() || cx.dispatcher.engine(id).is_some() {
            return;
        }
        let Some(standings) = cx.dispatcher.standings(id).filter(|it| it.count(Standing::Open) > 0) else { return };
        let Some(matches) = cx.dispatcher.market(id) else { return };
        let pool = cx.dispatcher.pool(id);
        if pool.slots() == 0 {
            return;
        }
        let strategy = Strategy::of(&self.record.settings);
        let waited = self.first_host_ready.get_or_insert_with(Instant::now).elapsed();
        let has_waited_enough = strategy.policy.mode.takes_latecomers() && waited >= HEAD_START;
        if !has_waited_enough && self.hosts.awaits_some(Patience::Brief, workers, cx) {
            return;
        }
        self.enter(SweepPhase::Planning);

        let changes = standings.changes;
        let plan = {
            let version = self.version.clone();
            let standings = standings.clone();
            let matches = matches.clone();
            let store = cx.store().clone();
            let config = strategy.tactics(cx.clock_origin());
            let clock = cx.clock();
            move || {
                let workload = with_matches(workload_for_running(&version.sweep, &store), matches);
                let success = |task| standings.of(task).success();
                Engine::resume(workload, pool, version.costs.clone(), config, success, clock).map(Box::new)
            }
        };
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move {
            let result = blocking(plan).await;
            service.post(Event::sweep(version, SweepEvent::Planned { changes, result }));
        });
    }

    /// Gives the dispatcher the engine that `plan_if_ready` has made. Returns false if that is of no use: it failed, or
    /// tasks have changed their states meanwhile, in which case another is made.
    pub(crate) fn start_running(
        &mut self,
        changes: u64,
        result: Result<Box<(Engine, Plan)>, TooManyHosts>,
        checkpoints: &Checkpoints,
        cx: &mut Context,
    ) -> bool {
        let id = self.id();
        if !matches!(self.phase, SweepPhase::Planning) {
            return false;
        }
        let Some(standings) = cx.dispatcher.standings(id).filter(|standings| standings.changes == changes) else {
            self.enter(SweepPhase::Starting);
            return false;
        };
        let (mut engine, plan) = match result {
            Ok(planned) => *planned,
            Err(error) => {
                self.enter(SweepPhase::Starting);
                self.fail(Fault::bad_input(error.to_string()));
                let assigned = cx.dispatcher.assignments_of(id).map(|(_, assignment)| assignment.task).collect();
                cx.dispatcher.handle_cancel(id, assigned, cx.clock());
                return false;
            }
        };
        for (task, failures) in std::mem::take(&mut self.past_failures) {
            engine.handle_past_failures(task, failures);
        }
        if !checkpoints.is_empty() && self.sweep().has_checkpoints() {
            for task in standings.tasks(Standing::Open) {
                if let Some(saved) = checkpoints.get(&self.version.identities.of(task)) {
                    engine.handle_checkpoint(task, saved.work);
                }
            }
        }
        let pool = engine.planning_input().pool;
        let tasks = standings.count(Standing::Open);
        let hosts = pool.usable().count();
        info!(sweep = %self.name(), tasks, hosts, slots = pool.slots(), "sweep running");
        let slots = count(pool.slots(), "slot");
        cx.journal.note(id, format!("Running {} on {} ({slots})", count(tasks, "task"), count(hosts, "host")));
        store_first_plan(&self.record, self.sweep(), plan, engine.knows_costs(), &cx.service);
        cx.dispatcher.handle_engine(id, engine, cx.clock());
        self.hosts.report_shared_disks(cx);
        self.enter(SweepPhase::Running);
        true
    }

    pub(crate) fn start_forecast(
        &mut self,
        model: RunningForecast,
        done: usize,
        competition: Competition,
        cx: &Context,
    ) {
        let loads = self.hosts.iter().map(|(_, host)| Some(host.estimate()?.load_forecast.clone())).collect();
        let making = self.forecaster.start(model, loads, self.record.settings.seed, done, competition);
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move { service.post(Event::sweep(version, SweepEvent::Forecast(making.await))) });
    }

    pub(crate) fn accept_forecast(&mut self, new: NewForecast, cx: &mut Context) {
        self.forecaster.accept(new);
        self.store_first_forecast(cx);
        self.adjust_share_for_deadline(cx);
    }

    /// The first forecast is kept, to be compared with how the sweep turns out.
    fn store_first_forecast(&mut self, cx: &mut Context) {
        let (None, Some((forecast, made))) = (self.record.promise, self.forecaster.forecast()) else { return };
        let distribution = &forecast.distribution;
        let quantiles =
            [Probability::P10, Probability::P50, Probability::P90].map(|it| made + distribution.quantile(it));
        cx.journal.writes().charts().first_curve(self.id(), &Curve::of(distribution, made - self.record.submitted));
        self.update_record(cx, |record| record.promise = Some((made, quantiles)));
    }

    /// Gives a sweep that would be late more of the hosts that it shares, and one that would be early less again.
    fn adjust_share_for_deadline(&self, cx: &mut Context) {
        let Some(deadline) = self.record.settings.deadline else { return };
        let Some((forecast, made)) = self.forecaster.forecast() else { return };
        let can_help = deadline > now() && !self.hosts.rivals(&cx.dispatcher).is_empty();
        let lateness =
            if can_help { forecast.distribution.quantile(Probability::P90) / (deadline - made) } else { 0.0 };
        cx.dispatcher.change_ledger(|ledger| ledger.hasten(self.id(), lateness), cx.clock());
    }

    /// Notes whether the deadline is in doubt, and returns true if it was not before.
    pub(crate) fn has_deadline_come_into_doubt(&mut self, cx: &mut Context) -> bool {
        let Some(chance) = self.deadline_chance(cx) else { return false };
        let is_in_doubt = chance.value() < if self.record.is_in_doubt { ASSURED } else { DOUBTFUL };
        if is_in_doubt == self.record.is_in_doubt {
            return false;
        }
        self.update_record(cx, |record| record.is_in_doubt = is_in_doubt);
        let news = if is_in_doubt { "is in doubt" } else { "is likely to be met again" };
        info!(sweep = %self.name(), %chance, "the deadline {news}");
        cx.journal.note(self.id(), format!("The deadline {news}: its chance is {chance}"));
        is_in_doubt
    }

    /// `None` if there is no deadline to worry about, or it is too soon to say.
    fn deadline_chance(&self, cx: &Context) -> Option<Probability> {
        let deadline = self.record.settings.deadline.filter(|_| !self.is_ending() && !self.record.is_cancelled)?;
        let position = cx.dispatcher.ledger().place(self.id())?;
        if deadline < now() {
            return Some(Probability::new(0.0));
        }
        // There is no cause for alarm while a larger share may yet do.
        if !self.record.is_in_doubt && position.could_hasten() && !self.hosts.rivals(&cx.dispatcher).is_empty() {
            return None;
        }
        let (forecast, made) = self.forecaster.forecast()?;
        Some(forecast.distribution.chance_by(deadline - made))
    }
}
