//! A live sweep's first plan, its forecasts, and what they mean for its deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_api::documents::charts::Curve;
use gleaner_api::documents::{DeadlineChance, count};
use gleaner_model::{Moment, Probability};
use gleaner_scheduler::dispatch::Dispatcher;
use gleaner_scheduler::engine::{Engine, PlanReply};
use gleaner_scheduler::forecast::{Forecast, RunningForecast};
use tracing::info;

use super::{Fault, LiveSweep, Succession, SweepPhase};
use crate::attempts::checkpoints::Checkpoints;
use crate::context::Context;
use crate::events::{Event, SweepEvent};
use crate::sweeps::charts::store_first_plan;
use crate::sweeps::forecasts::{Assumptions, NewForecast, Scope};
use crate::sweeps::hosts::Patience;
use crate::sweeps::troubles::{AgedForecast, Troubles};
use crate::workers::Workers;
use crate::{Strategy, blocking, now};

/// Once one host is ready, the others get this long before work starts without them.
const HEAD_START: Duration = Duration::from_millis(1500);
/// A deadline comes into doubt when its chance falls below this.
const DOUBTFUL: f64 = 0.8;
/// A deadline is out of doubt again when its chance reaches this.
const ASSURED: f64 = 0.9;

impl LiveSweep {
    /// Has a plan made once hosts are ready. Unless the policy can give latecomers work, that means all of them.
    pub(crate) fn plan_if_ready(&mut self, workers: &Workers, cx: &mut Context) {
        let id = self.id();
        let may_plan = matches!(self.phase, SweepPhase::Starting | SweepPhase::Running) && self.record.behind.is_none();
        if !may_plan || self.searches_for_outdated > 0 || self.fault.is_some() || !cx.dispatcher.needs_plan(id) {
            return;
        }
        let waited = self.first_host_ready.get_or_insert_with(Instant::now).elapsed();
        let has_waited_enough =
            Strategy::of(&self.record.settings).policy.mode.uses_late_hosts() && waited >= HEAD_START;
        if !has_waited_enough && self.hosts.awaits_some(Patience::Brief, workers, cx) {
            return;
        }
        let Some(request) = cx.dispatcher.request_plan(id, cx.clock()) else { return };
        self.enter(SweepPhase::Planning);
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move {
            let reply = blocking(|| request.solve()).await;
            service.post(Event::sweep(version, SweepEvent::Planned(reply)));
        });
    }

    /// Gives the dispatcher the plan that `plan_if_ready` asked for. Returns false if the policy could make none.
    pub(crate) fn start_running(&mut self, reply: PlanReply, checkpoints: &Checkpoints, cx: &mut Context) -> bool {
        let id = self.id();
        if !matches!(self.phase, SweepPhase::Planning) {
            return false;
        }
        let Some(states) = cx.dispatcher.tasks(id) else { return false };
        let tasks = states.open_count();
        if !checkpoints.is_empty() && self.sweep().has_checkpoints() {
            let saved =
                states.open().filter_map(|task| Some((task, checkpoints.get(&self.version.identities.of(task))?.work)));
            for (task, work) in Vec::from_iter(saved) {
                cx.dispatcher.handle_checkpoint(id, task, work);
            }
        }
        let plan = cx.dispatcher.handle_plan(id, reply, cx.clock());
        self.enter(if matches!(plan, Some(Ok(_))) { SweepPhase::Running } else { SweepPhase::Starting });
        let plan = match plan {
            Some(Ok(plan)) => plan,
            Some(Err(error)) => {
                self.fail(Fault::bad_input(error.to_string()));
                let assigned = cx.dispatcher.assignments_of(id).map(|(_, assignment)| assignment.task).collect();
                cx.dispatcher.handle_cancel(id, assigned, cx.clock());
                return false;
            }
            None => return false,
        };
        let pool = cx.dispatcher.pool(id);
        let hosts = pool.usable().count();
        info!(sweep = %self.name(), tasks, hosts, slots = pool.slots(), "sweep running");
        let slots = count(pool.slots(), "slot");
        if self.succession != Succession::Growth {
            cx.journal.note(id, format!("Running {} on {} ({slots})", count(tasks, "task"), count(hosts, "host")));
        }
        let knows_costs = cx.dispatcher.engine(id).is_some_and(Engine::knows_costs);
        store_first_plan(&self.record, self.sweep(), plan, knows_costs, &cx.service);
        self.hosts.report_shared_disks(cx);
        true
    }

    pub(crate) fn start_forecast(
        &mut self,
        model: RunningForecast,
        done: usize,
        assumptions: Assumptions,
        cx: &Context,
    ) {
        let loads =
            self.hosts.iter().map(|(_, host)| Some(host.estimate_to_forecast()?.load_forecast.clone())).collect();
        let making = self.forecaster.start(
            model,
            self.growing_forecaster(cx),
            loads,
            self.record.settings.seed,
            done,
            assumptions,
        );
        let id = self.id();
        let service = cx.service.clone();
        tokio::spawn(async move { service.post(Event::Forecast(id, making.await.into())) });
    }

    pub(crate) fn accept_forecast(&mut self, new: NewForecast, cx: &mut Context) {
        if !self.forecaster.has_begun(&new) {
            return;
        }
        self.forecaster.accept(new);
        self.store_first_forecast(cx);
        self.adjust_share_for_deadline(cx);
    }

    /// The forecast that users may be shown, with when it was made.
    pub(crate) fn current_forecast(&self, dispatcher: &Dispatcher) -> Option<(&Arc<Forecast>, Moment)> {
        self.forecaster.current(&Scope::of(&self.hosts, self.states(dispatcher)?))
    }

    /// The same as it stands `at` that moment.
    pub(crate) fn aged_forecast(&self, at: Moment, dispatcher: &Dispatcher) -> Option<AgedForecast<'_>> {
        self.current_forecast(dispatcher).map(|(forecast, made)| AgedForecast { forecast, age: at - made })
    }

    /// The first forecast is kept, to be compared with how the sweep turns out.
    fn store_first_forecast(&mut self, cx: &mut Context) {
        let (None, Some((forecast, made))) = (self.record.promise, self.forecaster.forecast()) else { return };
        if forecast.coverage.left_out.is_some() {
            return;
        }
        let distribution = &forecast.distribution;
        let quantiles =
            [Probability::P10, Probability::P50, Probability::P90].map(|it| made + distribution.quantile(it));
        cx.journal.writes().charts().first_curve(self.id(), &Curve::of(distribution, made - self.record.submitted));
        self.update_record(cx, |record| record.promise = Some((made, quantiles)));
    }

    /// Gives a sweep that would be late more of the hosts that it shares, and one that would be early less again.
    fn adjust_share_for_deadline(&self, cx: &mut Context) {
        let Some((forecast, made)) = self.forecaster.forecast() else { return };
        // A sweep whose deadline has been taken away gives back what it got for that.
        let deadline = self.record.settings.deadline.unwrap_or(made);
        // More slots would only make a sweep whose tasks all fail fail sooner.
        let only_fails = forecast.failures.is_some_and(|failures| failures.failed == failures.attempts);
        let can_help = deadline > now() && !only_fails && !self.hosts.rivals(&cx.dispatcher).is_empty();
        let lateness =
            if can_help { forecast.distribution.quantile(Probability::P90) / (deadline - made) } else { 0.0 };
        cx.dispatcher.change_fair_share(|fair_share| fair_share.boost_for_deadline(self.id(), lateness), cx.clock());
    }

    /// Notes whether the deadline is in doubt, and returns true if it was not before, or if a hang has become the cause.
    pub(crate) fn has_deadline_come_into_doubt(&mut self, troubles: &Troubles, cx: &mut Context) -> bool {
        let Some(chance) = self.deadline_chance(troubles, cx) else { return false };
        let needed = if self.record.is_in_doubt { ASSURED } else { DOUBTFUL };
        let is_in_doubt = chance.probability.is_none_or(|probability| probability < needed);
        let is_new_hang = self.watch.note_end_hidden(chance.probability.is_none());
        if is_in_doubt == self.record.is_in_doubt && !is_new_hang {
            return false;
        }
        self.update_record(cx, |record| record.is_in_doubt = is_in_doubt);
        let news = if is_in_doubt { "is in doubt" } else { "is likely to be met again" };
        info!(sweep = %self.name(), chance = %chance.words, "the deadline {news}");
        cx.journal.note(self.id(), format!("The deadline {news}: its chance is {chance}"));
        is_in_doubt
    }

    /// `None` if there is no deadline to worry about, or it is too soon to say.
    fn deadline_chance(&self, troubles: &Troubles, cx: &Context) -> Option<DeadlineChance> {
        let deadline = self.record.settings.deadline.filter(|_| !self.is_ending() && !self.record.is_cancelled)?;
        let position = cx.dispatcher.fair_share().position(self.id())?;
        let forecast = self.aged_forecast(now(), &cx.dispatcher);
        let chance = troubles.chance(forecast, deadline - now())?;
        // There is no cause for alarm while a larger share may yet do, while a rival's length has only just been guessed,
        // or while a task that hangs holds up nothing.
        let may_be_boosted = position.can_boost_further() && !self.hosts.rivals(&cx.dispatcher).is_empty();
        let may_pass = may_be_boosted || self.forecaster.is_guess_new(now(), deadline);
        let is_too_soon = match chance.probability {
            Some(_) => chance.reason.is_none() && may_pass && !self.record.is_in_doubt,
            None => troubles.unknown_end(forecast).is_none(),
        };
        (!is_too_soon).then_some(chance)
    }
}
