//! Live sweeps: those that are not over.
//!
//! `LiveSweeps`, here, holds them all, and does what involves several. Start at `live`, which has one sweep and its
//! phases. `hosts` has the hosts as one sweep sees them, and `forecasts` its latest forecast. `watch` holds its attempts
//! against their predictions, `observations` has what they have shown, and `troubles` what that means for its deadline.

pub(crate) mod charts;
pub(crate) mod folders;
pub(crate) mod forecasts;
pub(crate) mod hosts;
pub(crate) mod likely_growth;
pub(crate) mod live;
pub(crate) mod matching;
pub(crate) mod notify;
pub(crate) mod observations;
pub(crate) mod profiles;
pub(crate) mod recovery;
pub(crate) mod troubles;
pub(crate) mod watch;
pub(crate) mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{GpuSet, HostId, MatchTable, Seconds, SweepId};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_scheduler::fairshare::SlotDemand;
use gleaner_scheduler::forecast::{Overheads, RunningForecast};
use gleaner_scheduler::tasks::TaskState;
use gleaner_transport::{Connection, RequestError};

use self::forecasts::{Assumptions, Scope};
use self::hosts::{Admitted, SweepHosts};
use self::live::LiveSweep;
use crate::context::Context;
use crate::data::publish::Publisher;
use crate::submit::reopen::start_waiting_sweep;
use crate::workers::Workers;
use crate::workers::worker::Worker;

#[derive(Default)]
pub(crate) struct LiveSweeps {
    live: BTreeMap<SweepId, LiveSweep>,
}

impl LiveSweeps {
    pub(crate) fn get(&self, id: SweepId) -> Option<&LiveSweep> {
        self.live.get(&id)
    }

    pub(crate) fn get_mut(&mut self, id: SweepId) -> Option<&mut LiveSweep> {
        self.live.get_mut(&id)
    }

    /// A live sweep that has not begun to end, and so can still be changed.
    pub(crate) fn active(&mut self, id: SweepId) -> Option<&mut LiveSweep> {
        self.get_mut(id).filter(|live| !live.is_ending())
    }

    pub(crate) fn active_hosts(&mut self, id: SweepId) -> Option<&mut SweepHosts> {
        self.get_mut(id)?.active_hosts()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &LiveSweep> {
        self.live.values()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut LiveSweep> {
        self.live.values_mut()
    }

    pub(crate) fn ids(&self) -> Vec<SweepId> {
        self.live.keys().copied().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub(crate) fn insert(&mut self, live: LiveSweep) {
        self.live.insert(live.id(), live);
    }

    pub(crate) fn remove(&mut self, id: SweepId) -> Option<LiveSweep> {
        self.live.remove(&id)
    }

    /// What a message calls a sweep.
    pub(crate) fn name_of(&self, id: SweepId) -> &str {
        self.get(id).map_or("a sweep that is over", LiveSweep::name)
    }

    /// Lets the sweeps go on that waited for one which is over.
    pub(crate) fn release_waiting(&self, cx: &Context) {
        for live in self.iter() {
            if live.record().behind.is_some_and(|other| !self.live.contains_key(&other)) {
                tokio::spawn(start_waiting_sweep(cx.service.clone(), live.id()));
            }
        }
    }

    /// Makes what puts a sweep's outputs in place. That has to know the tasks of every sweep that may be writing too.
    pub(crate) fn publisher(&self, id: SweepId, cx: &Context) -> Option<Publisher> {
        let is_writing = |live: &LiveSweep| {
            let has_work = cx.dispatcher.tasks(live.id()).is_some_and(|it| it.open_count() > 0);
            // A sweep that waits for another has yet to write anything.
            has_work && live.record().behind.is_none()
        };
        let writers = self.iter().filter(|live| live.id() == id || is_writing(live));
        let identities = writers.map(|live| live.version().identities.clone()).collect();
        Some(Publisher::new(self.get(id)?.record(), identities, cx.store().clone()))
    }

    /// Configures a worker to suit all the sweeps that use it, and tells others on its machine if its slots are news.
    pub(crate) fn configure_worker(&self, id: WorkerId, workers: &mut Workers, cx: &mut Context) {
        let slots_beside =
            |id, workers: &Workers| workers.on_machine_of(id).map(Worker::slots).fold(0, u32::saturating_add);
        self.configure_with(id, slots_beside(id, workers), workers, cx);
        let all = slots_beside(id, workers).saturating_add(workers.get(id).map_or(0, Worker::slots));
        let others = workers.on_machine_of(id).map(|other| (other, all.saturating_sub(other.slots())));
        let outdated = others.filter(|&(other, slots)| other.slots() > 0 && other.other_slots() != slots);
        for (other, slots) in Vec::from_iter(outdated.map(|(other, slots)| (other.id(), slots))) {
            self.configure_with(other, slots, workers, cx);
        }
    }

    fn configure_with(&self, id: WorkerId, other_slots: u32, workers: &mut Workers, cx: &mut Context) {
        let mut descriptions = Vec::new();
        let mut gpus = GpuSet::default();
        for (sweep, host) in workers.users_of(id) {
            let Some(live) = self.get(sweep) else { continue };
            descriptions.push(&live.sweep().hosts[host.index()]);
            if cx.dispatcher.matches(sweep).is_some_and(MatchTable::wants_gpus)
                && let Some(attributes) = live.hosts().attributes(host, workers)
            {
                gpus = gpus | attributes.gpus;
            }
        }
        if let Some(worker) = workers.get_mut(id) {
            worker.configure(&descriptions, gpus, other_slots, cx);
        }
    }

    /// Begins to admit each sweep that uses a worker which has just connected.
    pub(crate) fn admit_users(&mut self, id: WorkerId, workers: &Workers, cx: &Context) {
        for (sweep, host) in workers.users_of(id) {
            if let Some(hosts) = self.active_hosts(sweep) {
                hosts.admit(host, workers, cx);
            }
        }
    }

    /// Takes the result of an admission, unless the connection that it was made on has gone.
    pub(crate) fn admitted(
        &mut self,
        (id, host): (SweepId, HostId),
        connection: &Arc<Connection>,
        result: Result<Admitted, RequestError>,
        workers: &mut Workers,
        cx: &mut Context,
    ) {
        let Some(hosts) = self.active_hosts(id) else { return };
        let Some(worker) = hosts.get(host).and_then(|host| workers.get(host.worker())) else { return };
        let is_current = worker.connection().is_some_and(|current| Arc::ptr_eq(current, connection));
        if !is_current || matches!(result, Err(RequestError::Lost)) {
            return;
        }
        let worker = worker.id();
        hosts.finish_admission(host, result, workers, cx);
        if cx.dispatcher.matches(id).is_some_and(MatchTable::wants_gpus) {
            self.configure_worker(worker, workers, cx);
        }
        if let Some(hosts) = self.active_hosts(id) {
            hosts.refresh(host, workers, cx);
        }
    }

    /// An admission lasts only as long as the connection that it was made on.
    pub(crate) fn forget_admissions(&mut self, id: WorkerId, workers: &Workers) {
        for (sweep, host) in workers.users_of(id) {
            if let Some(hosts) = self.active_hosts(sweep) {
                hosts.forget_admission(host);
            }
        }
    }

    /// Has each sweep that uses a worker look again at what that can do.
    pub(crate) fn refresh_users(&mut self, id: WorkerId, workers: &Workers, cx: &mut Context) {
        for (sweep, host) in workers.users_of(id) {
            if let Some(hosts) = self.active_hosts(sweep) {
                hosts.refresh(host, workers, cx);
            }
        }
    }

    /// Begins a new forecast, if it is time for one. `sharing_changes` counts changes to policies and reservations.
    pub(crate) fn forecast_if_due(&mut self, id: SweepId, sharing_changes: u64, workers: &Workers, cx: &Context) {
        let Some(states) = cx.dispatcher.tasks(id).filter(|it| it.open_count() > 0) else { return };
        let others = self.iter().filter(|live| live.id() != id && !live.is_held());
        let others = others.map(|live| (live.id(), live.forecaster().knows_demand())).collect();
        let Some(live) = self.get_mut(id) else { return };
        // Tasks that were done before this version may have run another script.
        let done = live.watch().finished_count();
        let overrun =
            live.watch().longest_overdue().max(live.watch().straggler().map_or(Seconds::ZERO, |it| it.so_far));
        let scope = Scope::of(live.hosts(), states);
        let known = (states.task_count(), states.count(TaskState::Deferred));
        let assumptions = Assumptions { known, sharing_changes, others, scope, overrun, is_held: live.is_held() };
        live.save_costs(cx.store());
        if live.forecaster().is_due(done, &assumptions)
            && let Some(model) = self.running_forecast(id, workers, cx)
            && let Some(live) = self.get_mut(id)
        {
            live.start_forecast(model, done, assumptions, cx);
        }
    }

    /// A copy of the sweep's engine to forecast with, which counts on the other sweeps' latest forecasts.
    pub(crate) fn running_forecast(&self, id: SweepId, workers: &Workers, cx: &Context) -> Option<RunningForecast> {
        let shared = workers.by_machine().into_values().filter(|hosts| hosts.len() > 1);
        let shared = Vec::from_iter(shared.map(|hosts| workers.shared_cpus(hosts)));
        let demand = |other| self.demand_left(other, cx);
        let mut running = cx.dispatcher.running_forecast(id, demand, &shared, cx.clock())?;
        for (id, host) in self.get(id)?.hosts().iter() {
            if let Some(estimate) = host.estimate_for_forecasts_only() {
                running.engine.handle_host(id, Some(estimate.capacity), running.now);
            }
        }
        running.overheads =
            Overheads { held: running.overheads.held, ..self.get(id)?.overheads(running.engine.states()) };
        Some(running)
    }

    /// What a sweep still needs of its hosts, by its latest forecast. Until there has been one, that is guessed.
    pub(crate) fn demand_left(&self, id: SweepId, cx: &Context) -> Option<SlotDemand> {
        let live = self.get(id)?;
        let latest = live.forecaster().demand_left(cx.dispatcher.fair_share().position(id)?.charges.held);
        latest.or_else(|| cx.dispatcher.guess_demand(id, &live.watch().usage_so_far(), cx.clock()))
    }
}
