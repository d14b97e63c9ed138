//! The loop: handle what has happened, carry out what the dispatcher makes of it, store that, and only then tell hosts.
//!
//! `Core` holds the parts and connects them; the rules are in the parts. This file has the loop and routes events,
//! `lifecycle` takes a sweep from its installation or recovery to its end, and `requests` carries out what users ask.

mod lifecycle;
mod requests;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use gleaner_protocol::{FromAgent, HeldAttempt, ToAgent};
use gleaner_scheduler::dispatch::{Command, WorkerId};
use gleaner_store::Store;
use gleaner_transport::{Connection, Retryability};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use crate::attempts::Attempts;
use crate::attempts::checkpoints::Checkpoints;
use crate::context::Context;
use crate::events::{AttemptEvent, Event, Query, WorkerEvent};
use crate::journal::Commit;
use crate::queries::View;
use crate::queries::snapshot::SnapshotPublisher;
use crate::sharing::accounts::Accounts;
use crate::sharing::reservations::Reservations;
use crate::sweeps::LiveSweeps;
use crate::sweeps::notify::Notifier;
use crate::workers::pool::HostPool;
use crate::workers::{Workers, batch_hosts};
use crate::{Service, ServiceError, ServiceMode, now, splits};

const TICK: Duration = Duration::from_millis(200);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// The dispatcher's timers wake the loop no sooner than this.
const SHORTEST_SLEEP: Duration = Duration::from_millis(10);
/// A service that was started on demand waits this long for the next command.
const LINGER: Duration = Duration::from_secs(20);

pub(crate) struct Core {
    cx: Context,
    workers: Workers,
    pool: HostPool,
    sweeps: LiveSweeps,
    attempts: Attempts,
    checkpoints: Checkpoints,
    accounts: Accounts,
    reservations: Reservations,
    notifier: Notifier,
    snapshot: SnapshotPublisher,
    /// Queries wait here for the end of the loop's turn.
    queries: Vec<Query>,
    changes: watch::Sender<()>,
    mode: ServiceMode,
    idle_since: Instant,
    state_folder: File,
}

impl Core {
    /// Rebuilds the state from the store.
    pub(crate) fn recover(
        service: Service,
        mode: ServiceMode,
        snapshot: SnapshotPublisher,
        changes: watch::Sender<()>,
    ) -> Result<Self, ServiceError> {
        let store = service.store.clone();
        // A power cut can take the last assignments with it while hosts hold them, so ids follow the clock too.
        let first_attempt = (store.attempts().last_id()? + 1).max((now().0 * 1e5) as u64);
        let mut cx = Context::new(service, first_attempt);
        let mut core = Self {
            workers: Workers::recover(&store)?,
            pool: HostPool::recover(&store)?,
            sweeps: LiveSweeps::default(),
            attempts: Attempts::default(),
            checkpoints: Checkpoints::recover(&store)?,
            accounts: Accounts::recover(&mut cx)?,
            reservations: Reservations::recover(&store)?,
            notifier: Notifier::new(first_attempt.cast_signed()),
            queries: Vec::new(),
            idle_since: Instant::now(),
            state_folder: File::open(store.home()).map_err(|error| ServiceError::Folder(store.home().into(), error))?,
            cx,
            snapshot,
            changes,
            mode,
        };
        core.recover_sweeps()?;
        core.publish_snapshot();
        Ok(core)
    }

    /// Returns when the service has stopped.
    pub(crate) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) {
        let stopping = self.cx.service.stopping.clone();
        let mut next_tick = Instant::now();
        while !stopping.is_cancelled() {
            let woken = stopping.run_until_cancelled(timeout_at(self.wake_time(next_tick), inbox.recv())).await;
            if let Some(Ok(Some(event))) = woken {
                self.handle(event);
                while let Ok(event) = inbox.try_recv() {
                    self.handle(event);
                }
            }
            if !self.sweeps.is_empty() {
                next_tick = next_tick.min(Instant::now() + TICK);
            }
            if Instant::now() >= next_tick {
                self.tick();
                next_tick = Instant::now() + if self.sweeps.is_empty() { IDLE_TICK } else { TICK };
            }
            self.settle();
            for query in std::mem::take(&mut self.queries) {
                query(&self.view());
            }
        }
        drop(inbox);
        self.stop().await;
    }

    fn wake_time(&self, next_tick: Instant) -> Instant {
        match self.cx.dispatcher.poll_timeout() {
            Some(due) => next_tick.min(Instant::now() + (due - self.cx.clock()).duration().max(SHORTEST_SLEEP)),
            None => next_tick,
        }
    }

    async fn stop(mut self) {
        self.accounts.save_usage(&mut self.sweeps, &mut self.cx);
        self.settle();
        self.workers.hang_up(&mut self.cx).await;
        self.cx.service.folders_removed().await;
    }

    fn view(&self) -> View<'_> {
        let Self { cx, workers, pool, sweeps, attempts, reservations, .. } = self;
        View { cx, dispatcher: &cx.dispatcher, workers, pool, sweeps, attempts, reservations }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Worker(id, event) => self.handle_worker_event(id, event),
            Event::Attempt(id, event) => {
                let Self { attempts, sweeps, workers, checkpoints, cx, .. } = self;
                match *event {
                    AttemptEvent::Staged(result) => attempts.staged(id, result, sweeps, workers, cx),
                    AttemptEvent::OutputsFetched(fetch, result) => {
                        attempts.outputs_fetched(&fetch, result, sweeps, checkpoints, cx);
                    }
                    AttemptEvent::ChunkFetched(fetch, usage, result) => {
                        attempts.chunk_fetched((&fetch, usage), result, sweeps, checkpoints, cx);
                    }
                    AttemptEvent::CheckpointFetched(fetch, result) => {
                        attempts.checkpoint_fetched(&fetch, result, sweeps, checkpoints, cx);
                    }
                }
            }
            Event::Sweep(version, event) => self.handle_sweep_event(&version, *event),
            Event::SweepFailed(id, fault) => {
                if let Some(live) = self.sweeps.get_mut(id) {
                    live.fail(fault);
                }
            }
            Event::RevisionEnded(id) => self.end_revision(id),
            Event::Forecast(id, forecast) => {
                if let Some(live) = self.sweeps.get_mut(id) {
                    live.accept_forecast(*forecast, &mut self.cx);
                    self.snapshot.expire_if_affordable();
                }
            }
            Event::GrowthEnded { id, starts_afresh, outcome } => {
                if let Some(live) = self.sweeps.get_mut(id) {
                    live.end_growth(starts_afresh, outcome, &mut self.cx);
                }
            }
            Event::AttemptsOutdated(id, attempts) => self.evict_outdated(id, &attempts),
            Event::PlanEncoded { id, sweep, json, presence } => {
                if self.sweeps.get(id).is_none_or(|live| Arc::ptr_eq(live.sweep(), &sweep)) {
                    self.cx.journal.writes().charts().first_plan(id, json);
                }
                drop(presence);
            }
            Event::Note(id, text) => self.cx.journal.note(id, text),
            Event::Notified(report) => report.record(&mut self.cx.journal),
            Event::NewCredential(credential) => self.workers.reconnect_those_without(credential),
            Event::CleanCheckpoints(only) => self.checkpoints.discard_unused(only, &self.sweeps, &mut self.cx),
            Event::AwaitCommit(waiter) => self.cx.journal.wake_after_commit(waiter),
            Event::RenewSnapshot(part, waiter) => self.snapshot.want(part, waiter),
            Event::Request(request) => self.handle_request(*request),
            Event::Query(query) => self.queries.push(query),
        }
    }

    fn handle_worker_event(&mut self, id: WorkerId, event: WorkerEvent) {
        match event {
            WorkerEvent::Connected(connection, held) => self.worker_connected(id, connection, held),
            WorkerEvent::Messages(messages) => {
                for message in messages {
                    self.handle_message(id, message);
                }
            }
            WorkerEvent::Disconnected => {
                self.apply_commands();
                let Some(worker) = self.workers.get_mut(id) else { return };
                worker.disconnect(&mut self.cx);
                self.sweeps.forget_admissions(id, &self.workers);
            }
            WorkerEvent::Failed { error, is_awaited, was_reached } => {
                let Some(worker) = self.workers.get_mut(id) else { return };
                let needs_login = error.retryability == Retryability::AwaitsLogin;
                worker.fail(error, is_awaited);
                if needs_login {
                    self.notify_of_ended_login(id);
                }
                if !was_reached {
                    self.workers.record_try(id, self.cx.store());
                    self.cx.dispatcher.handle_unreachable(id, self.cx.clock());
                }
                self.sweeps.refresh_users(id, &self.workers, &mut self.cx);
            }
        }
    }

    fn worker_connected(&mut self, id: WorkerId, connection: Arc<Connection>, held: Vec<HeldAttempt>) {
        self.apply_commands();
        let Self { workers, sweeps, attempts, cx, .. } = self;
        let Some(worker) = workers.get_mut(id) else { return };
        if !worker.connect(&connection, cx) {
            return;
        }
        workers.record_try(id, cx.store());
        self.notifier.note_connection(id);
        sweeps.configure_worker(id, workers, cx);
        let inventory = held.into_iter().map(|held| attempts.adopt(held, cx)).collect();
        let works_alone = connection.fallback.is_none();
        cx.dispatcher.handle_connect(id, &inventory, works_alone, cx.clock());
        attempts.renew_timeouts(&Vec::from_iter(inventory.into_keys()), sweeps, workers, cx);
        cx.dispatcher.handle_closed(id, connection.hello.unavailability.is_some(), cx.clock());
        sweeps.admit_users(id, workers, cx);
    }

    fn handle_message(&mut self, id: WorkerId, message: FromAgent) {
        let Self { workers, sweeps, attempts, cx, .. } = self;
        let Some(worker) = workers.get_mut(id).filter(|worker| worker.connection().is_some()) else { return };
        match message {
            FromAgent::Updates(updates) => {
                for (attempt, update) in updates {
                    attempts.handle_update(attempt, update, sweeps, cx);
                }
            }
            FromAgent::Progress(reports) => {
                let has_agent = worker.connection().is_some_and(|connection| connection.has_agent());
                for progress in reports {
                    attempts.handle_progress(progress, has_agent, cx);
                }
            }
            // An agent may sample a batch system's login host once before it is configured.
            FromAgent::Load(_) if worker.allocation().is_some() => {}
            FromAgent::Load(usage) => {
                worker.add_load(usage, cx.store());
                sweeps.refresh_users(id, workers, cx);
            }
            FromAgent::Unavailable(unavailability) => {
                worker.set_unavailability(unavailability, cx);
                sweeps.refresh_users(id, workers, cx);
            }
            FromAgent::Pilots(status) => {
                worker.update_pilots(status, cx);
                sweeps.refresh_users(id, workers, cx);
            }
            FromAgent::Gpus(gpus) => cx.dispatcher.handle_gpus(id, gpus, cx.clock()),
            FromAgent::GpuGrant(attempt, grant) => cx.dispatcher.handle_gpu_grant(attempt, grant),
            FromAgent::Discarded(attempt) => cx.dispatcher.handle_discarded(attempt),
            FromAgent::Renewed(attempt, serial) => cx.dispatcher.handle_renewed(attempt, serial),
            // The transport has dealt with these.
            FromAgent::Hello(_) | FromAgent::Held(_) | FromAgent::Answer(..) => {}
        }
    }

    /// Does all that depends on time alone.
    fn tick(&mut self) {
        self.cx.dispatcher.handle_tick(self.cx.clock());
        self.tick_workers();
        self.reservations.expire(&self.sweeps, &self.workers, &mut self.cx);
        self.accounts.save_usage_if_due(&mut self.sweeps, &mut self.cx);
        for id in self.sweeps.ids() {
            self.tick_sweep(id);
        }
        self.snapshot.expire_if_affordable();
        self.commit();
        self.stop_if_idle();
        self.changes.send_replace(());
    }

    fn tick_workers(&mut self) {
        self.workers.retire_unwanted(&mut self.cx);
        for id in self.workers.ids() {
            let demand = batch_hosts::demand_if_due(id, &self.view());
            let Some(worker) = self.workers.get_mut(id) else { continue };
            let has_room_again = worker.end_full_disk_rest_if_due();
            if worker.is_config_due() {
                self.sweeps.configure_worker(id, &mut self.workers, &mut self.cx);
            }
            if let (Some(demand), Some(worker)) = (demand, self.workers.get_mut(id)) {
                worker.send_demand(demand);
            }
            if has_room_again {
                self.sweeps.refresh_users(id, &self.workers, &mut self.cx);
            }
        }
    }

    /// Carries out and stores all that follows from what has happened.
    fn settle(&mut self) {
        for live in self.sweeps.iter_mut() {
            live.stop_if_failing(&self.attempts, &self.workers, &mut self.cx);
        }
        self.apply_commands();
        for id in self.sweeps.ids() {
            if let Some(live) = self.sweeps.get_mut(id) {
                live.plan_if_ready(&self.workers, &mut self.cx);
                live.grow_if_due(&self.cx);
            }
            self.end_if_over(id);
        }
        // A full disk is tried again only at each tick.
        if self.cx.journal.is_failing() {
            self.publish_snapshot();
        } else {
            self.commit();
        }
    }

    /// Carries out the dispatcher's commands until it has none. A command may have been overtaken by a later one of the
    /// same batch, so each does nothing if its attempt or sweep has gone.
    fn apply_commands(&mut self) {
        let Self { workers, sweeps, attempts, checkpoints, cx, .. } = self;
        loop {
            let commands = cx.dispatcher.poll(cx.clock());
            if commands.is_empty() {
                break;
            }
            for command in commands {
                match command {
                    Command::Stage(id) => attempts.stage(id, sweeps, workers, checkpoints, cx),
                    Command::Hurry(id) => attempts.hurry(id),
                    Command::Send(id, urgency) => attempts.send(id, urgency, sweeps, workers, cx),
                    Command::Tell(worker, instruction) => workers.send(worker, ToAgent::Instruct(instruction), cx),
                    Command::Collect(id) => attempts.collect(id, sweeps, workers, checkpoints, cx),
                    Command::Close(id, assignment, end) => {
                        attempts.close(id, &assignment, end, sweeps, workers, cx);
                    }
                    Command::Release(id) => cx.journal.writes().grants().release(id),
                    Command::SetUpSplit(sweep, task) => {
                        if let Some((live, publisher)) = sweeps.get(sweep).zip(sweeps.publisher(sweep, cx)) {
                            splits::setup::begin(live, task, publisher, cx);
                        }
                    }
                    Command::SendAhead(sweep, task, host, chunk) => {
                        if let Some(live) = sweeps.get(sweep) {
                            splits::sending::send_ahead(live, (task, host, chunk), workers, cx);
                        }
                    }
                    Command::StoreLease(sweep, lease) => {
                        if let Some(live) = sweeps.get_mut(sweep) {
                            live.update_record(cx, |record| record.longest_lease = Some(lease));
                        }
                    }
                    Command::StoreTasks(sweep, snapshot) => cx.journal.writes().sweeps().put_tasks(sweep, snapshot),
                    Command::TrustChanged(sweep, host) => {
                        if let Some(live) = sweeps.get_mut(sweep) {
                            live.note_trust(host, workers, cx);
                        }
                    }
                }
            }
        }
        checkpoints.remove_copies_on_hosts(sweeps, workers, cx);
    }

    fn commit(&mut self) {
        let was_failing = self.cx.journal.is_failing();
        let commit = self.cx.journal.commit(&self.cx.service);
        if commit == Commit::Recovered {
            self.sweeps.release_waiting(&self.cx);
        }
        if was_failing != self.cx.journal.is_failing() {
            self.snapshot.expire();
        }
        self.publish_snapshot();
        if commit != Commit::NothingToWrite {
            self.changes.send_replace(());
        }
    }

    fn publish_snapshot(&mut self) {
        let Self { cx, workers, pool, sweeps, attempts, reservations, snapshot, .. } = self;
        snapshot.publish(&View { cx, dispatcher: &cx.dispatcher, workers, pool, sweeps, attempts, reservations });
    }

    fn is_idle(&self) -> bool {
        self.mode == ServiceMode::OnDemand
            && self.sweeps.is_empty()
            && self.workers.is_empty()
            && self.cx.journal.is_empty()
    }

    fn stop_if_idle(&mut self) {
        let service = &self.cx.service;
        if !self.is_idle() || service.presences() > 0 {
            self.idle_since = Instant::now();
        }
        // Without its state folder the service can neither be reached nor keep anything.
        if Store::file_in(service.store.home()).try_exists().is_ok_and(|exists| !exists) {
            warn!("the store has been removed, so the service stops");
            // A folder that has only been moved still has its links, and a service in its new place will want the results.
            let is_moved =
                !service.store.home().exists() && self.state_folder.metadata().is_ok_and(|it| it.nlink() > 0);
            if !is_moved {
                self.workers.dismiss();
            }
            service.stopping.cancel();
        } else if self.idle_since.elapsed() > LINGER {
            info!("there is nothing to do, so the service stops");
            service.stopping.cancel();
        }
    }
}
