//! The steps in a sweep's life that involve several parts: recovery, a new version, the first plan, and the end.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{AttemptId, HostId, Seconds, SweepId};
use gleaner_scheduler::dispatch::{Dispatcher, StoredAssignment, SweepDefinition, WorkerId};
use gleaner_scheduler::tasks::{TaskState, TaskTable};
use gleaner_store::{Description, Flaws, SweepEnd, SweepRecord};
use tracing::{info, warn};

use super::Core;
use crate::data::inputs::{InputSnapshot, SweepInputs};
use crate::data::parking;
use crate::data::scratch::{Scratch, remove_folder};
use crate::events::SweepEvent;
use crate::provenance::RemainingWork;
use crate::queries::reasons::shortages::explain_first_fence;
use crate::queries::status::{bare_status, live_status};
use crate::submit::outdated::find_outdated_attempts;
use crate::submit::revision::{Installed, Prepared};
use crate::submit::version::{LoadedSweep, SweepVersion};
use crate::sweeps::folders::mark_of;
use crate::sweeps::live::{EndingStep, Fault, LiveSweep, Succession};
use crate::sweeps::notify::{Occasion, redeliver_owed};
use crate::sweeps::profiles::ProgramVersions;
use crate::sweeps::recovery::{Reloaded, reload};
use crate::sweeps::troubles::Troubles;
use crate::{ServiceError, Strategy, now, own_environment, splits};

impl Core {
    /// Takes up the sweeps that the last service left unfinished, and removes what it left half done.
    pub(super) fn recover_sweeps(&mut self) -> Result<(), ServiceError> {
        let store = self.cx.store().clone();
        let records = store.sweeps().list(0)?;
        Scratch::remove_abandoned(store.home(), &Vec::from_iter(records.iter().map(|record| record.id)));
        parking::remove_abandoned(&store)?;
        splits::ledger::remove_abandoned(&store)?;
        self.pool.watch(&own_environment().into(), &mut self.workers, &self.cx);
        for record in records {
            match self.recover_sweep(record.id) {
                Err(error @ ServiceError::Input(_)) => self.end_unrecoverable(record, &error)?,
                other => other?,
            }
        }
        // The pool and the sweeps have brought back their workers by now.
        self.workers.recover_grants(&mut self.cx)?;
        redeliver_owed(&self.cx.service)?;
        self.sweeps.release_waiting(&self.cx);
        Ok(())
    }

    fn recover_sweep(&mut self, id: SweepId) -> Result<(), ServiceError> {
        let store = self.cx.store().clone();
        let Reloaded { record, sweep, states, description: Description { environment, snapshot, .. } } =
            reload(id, &store)?;
        let states = TaskTable::new(sweep.workload.clone(), states).into_states();
        let assignments = store.attempts().open(id)?;
        let scratch = Scratch::of(store.home(), id);
        // A killed service leaves its temporary files there.
        remove_folder(&scratch.chunks());
        scratch.make()?;
        let inputs = SweepInputs::snapshotted(&scratch, snapshot).into();
        let version = SweepVersion::new(
            &record,
            LoadedSweep::of(sweep.clone()),
            &states,
            inputs,
            &ProgramVersions::default(),
            environment,
            &store,
        )?;
        let open = states.open_count();
        info!(sweep = %record.name, open, attempts = assignments.len(), "sweep taken up after a restart");

        let lease = record.longest_lease;
        self.take_up(record, version, Succession::Revision, true, |dispatcher, definition, now| {
            dispatcher.handle_sweep(id, definition, states, now)
        });
        let hosts =
            BTreeMap::from_iter(sweep.hosts.iter().enumerate().map(|(index, host)| (&host.name, HostId::new(index))));
        let stored = assignments.iter().filter_map(|row| {
            Some(StoredAssignment {
                id: row.attempt,
                task: row.task,
                chunk: row.chunk,
                host: *hosts.get(&row.host)?,
                slots: row.slots,
            })
        });
        self.cx.dispatcher.handle_stored_assignments(id, stored, lease, self.cx.clock());
        Ok(())
    }

    /// Ends a stored sweep whose description can no longer be loaded.
    fn end_unrecoverable(&mut self, record: SweepRecord, error: &ServiceError) -> Result<(), ServiceError> {
        warn!(sweep = %record.name, "sweep ended, as its description could not be loaded after a restart");
        let fault = Fault::new(format!(
            "it could not be taken up again after a restart: {error}; run its command again to do what is left"
        ));
        let end = SweepEnd { at: now(), fault: Some(fault.into_stored()), hosts: Vec::new(), flaws: Flaws::default() };
        let record = SweepRecord { end: Some(end), ..record };
        self.cx.journal.writes().sweeps().put(&record);
        self.cx.journal.writes().sweeps().shed(record.id, true);
        let Description::<InputSnapshot> { environment, .. } = self.cx.store().sweeps().description(record.id)?;
        let (_, states) = self.cx.store().sweeps().tasks(record.id)?.ok_or_else(ServiceError::sweep_is_forgotten)?;
        let status = bare_status(&record, &states, 0);
        self.notifier.notify(&record.settings, &environment, Occasion::Ended, status, &mut self.cx);
        Ok(())
    }

    /// Makes a prepared version the sweep's own, whether the sweep is new, live or over.
    pub(super) fn install(&mut self, prepared: Prepared) -> Option<Installed> {
        let Prepared { mut record, version, tasks, left, description, .. } = prepared;
        let RemainingWork { given_up, renamed, kept_checkpoints, notes, .. } = left;
        let id = record.id;
        self.apply_commands();
        let Self { cx, checkpoints, sweeps, workers, .. } = self;
        for (from, to) in renamed {
            checkpoints.rename(&from, to, cx);
        }
        for (task, provenance) in kept_checkpoints {
            checkpoints.accept_provenance(task, provenance, cx);
        }
        // If the sweep is cut short, a later one must not go back to results that the user has given up.
        for task in &given_up {
            checkpoints.discard(task, cx);
        }
        checkpoints.remove_copies_on_hosts(sweeps, workers, cx);
        cx.journal.writes().results().withdraw(given_up);

        // A live sweep has gone on while this version was being prepared.
        if let Some(live) = sweeps.get(id).filter(|_| prepared.succession == Succession::Growth) {
            let SweepRecord { tasks, results_as_of, overrides, unknown, .. } = record;
            record = SweepRecord { tasks, results_as_of, overrides, unknown, ..live.record().clone() };
        } else if let Some(live) = sweeps.get(id) {
            let &SweepRecord { is_paused, is_cancelled, is_in_doubt, promise, .. } = live.record();
            let stopped = live.record().stopped.clone();
            record = SweepRecord { is_paused, is_cancelled, is_in_doubt, promise, stopped, ..record };
        }
        record.end = None;

        let writes = cx.journal.writes();
        writes.sweeps().put(&record);
        writes.results().families(version.sweep.related_families());
        for folder in version.folders.paths() {
            writes.outputs().folder(folder, mark_of(folder));
        }
        for note in &notes {
            writes.sweeps().note(id, now(), note.clone());
        }
        writes.sweeps().describe(id, description);
        writes.sweeps().number(id, version.sweep.workload.numbering());
        writes.charts().revise(id, prepared.have_tasks_moved);
        cx.service.last_ended().release(id);

        // A sweep with nothing to do disturbs no host.
        let needs_hosts = tasks.states().open_count() > 0
            || sweeps.get(id).is_some()
            || record.unknown.is_some()
            || tasks.states().count(TaskState::Deferred) > 0;
        self.take_up(record, version, prepared.succession, needs_hosts, |dispatcher, definition, now| {
            dispatcher.handle_revision(id, definition, tasks, now);
        });
        // A sweep that was cancelled while it grew does not begin again.
        let is_stopped = |live: &&LiveSweep| live.record().is_cancelled || live.record().stopped.is_some();
        if let Some(live) = self.sweeps.get(id).filter(is_stopped).filter(|_| prepared.succession == Succession::Growth)
        {
            self.cx.dispatcher.handle_cancel(id, live.sweep().workload.tasks().collect(), self.cx.clock());
        }
        // The tasks' new states belong in one commit with the new description.
        self.apply_commands();
        let under_way = Vec::from_iter(self.cx.dispatcher.assignments_of(id).map(|(attempt, _)| attempt));
        self.attempts.renew_timeouts(&under_way, &self.sweeps, &self.workers, &mut self.cx);
        let live = self.sweeps.get_mut(id)?;
        let states = self.cx.dispatcher.tasks(id)?;
        let open = states.open_count();
        let reused = states.count(TaskState::Reused);
        let hosts = live.sweep().hosts.len();
        info!(sweep = %live.name(), tasks = states.task_count(), open, reused, hosts, "{}", prepared.headline);
        let has_pending_parts = prepared.has_new_inputs && !live.sweep().pending_parts().is_empty();
        if open > 0 || has_pending_parts {
            live.update_record(&mut self.cx, |record| {
                record.is_cancelled = false;
                record.stopped = None;
            });
        }
        if prepared.has_new_inputs {
            live.note_new_inputs(&self.cx);
        }
        if prepared.evicts_outdated && find_outdated_attempts(live.version(), &self.attempts, &self.cx) {
            live.begin_search_for_outdated();
        }
        // The sweep that this one is to wait for may have ended meanwhile.
        self.sweeps.release_waiting(&self.cx);
        Some(Installed { status: live_status(&self.view(), id)?, notes })
    }

    /// Gives a version to its hosts, and through `hand_over` to the dispatcher.
    fn take_up(
        &mut self,
        record: SweepRecord,
        mut version: SweepVersion,
        succession: Succession,
        needs_hosts: bool,
        hand_over: impl FnOnce(&mut Dispatcher, SweepDefinition, Seconds),
    ) {
        let Self { cx, sweeps, workers, accounts, reservations, .. } = self;
        let id = record.id;
        let previous = sweeps.remove(id);
        if let Some(previous) = previous.as_ref().filter(|_| succession == Succession::Growth) {
            version.clashes = previous.version().clashes.clone();
        }
        let version = Arc::new(version);
        workers.remove_user(id);
        let hosts = if needs_hosts { &version.sweep.hosts[..] } else { &[] };
        let worker_ids = workers.enrol(hosts, &version.environment, cx);
        let mut live = LiveSweep::new(record, version.clone(), &worker_ids, previous, succession, cx);

        accounts.apply_policy(live.record(), cx);
        reservations.apply(workers, cx);
        let config = Strategy::of(&live.record().settings).scheduler_config(cx.clock_origin());
        let clock = cx.clock();
        hand_over(&mut cx.dispatcher, version.definition(config, worker_ids.clone()), clock);
        if let Some((hosts, states)) = live.active_hosts().zip(cx.dispatcher.tasks(id)) {
            hosts.recall_work(states, cx.store());
        }
        live.apply_holds(cx);
        sweeps.insert(live);
        for (index, worker) in worker_ids.into_iter().enumerate() {
            let host = HostId::new(index);
            workers.add_user(worker, id, host);
            sweeps.configure_worker(worker, workers, cx);
            if let Some(hosts) = sweeps.active_hosts(id) {
                hosts.take_up(host, workers, cx);
                hosts.refresh(host, workers, cx);
            }
        }
    }

    pub(super) fn end_revision(&mut self, id: SweepId) {
        match self.sweeps.get_mut(id) {
            Some(live) => live.end_revision(),
            // No version was installed, so the copies of its inputs are of no use.
            None => Scratch::of(self.cx.store().home(), id).remove(),
        }
    }

    pub(super) fn evict_outdated(&mut self, id: SweepId, attempts: &[AttemptId]) {
        self.cx.dispatcher.handle_outdated(attempts, self.cx.clock());
        if let Some(live) = self.sweeps.get_mut(id) {
            live.end_search_for_outdated();
        }
    }

    pub(super) fn handle_sweep_event(&mut self, version: &Arc<SweepVersion>, event: SweepEvent) {
        let id = version.id;
        let Some(live) = self.sweeps.get_mut(id) else { return };
        let is_present = Arc::ptr_eq(live.version(), version);
        let is_awaited =
            matches!(&event, SweepEvent::Admitted { host, .. } if live.hosts().is_admitting(*host, version));
        if !is_present && !is_awaited {
            return;
        }
        match event {
            SweepEvent::Admitted { host, connection, mut result } => {
                if let (Ok(admitted), false) = (&mut result, is_present) {
                    // Each version has its own ids for files.
                    admitted.cached.clear();
                }
                self.sweeps.admitted((id, host), &connection, result, &mut self.workers, &mut self.cx);
            }
            SweepEvent::Planned(reply) => {
                if live.start_running(reply, &self.checkpoints, &mut self.cx) {
                    self.apply_commands();
                    self.cx.dispatcher.handle_tick(self.cx.clock());
                    self.tick_forecast(id);
                    self.snapshot.expire_if_affordable();
                }
            }
            SweepEvent::SplitSetUp(task, ready) => splits::setup::finish(live, task, ready, &mut self.cx),
            SweepEvent::Checked(result) => live.finish_check(result, &mut self.cx),
            SweepEvent::RerunFailed(flaws) => live.accept_flaws(flaws),
            SweepEvent::HostsReleased(end) => self.end_sweep(id, end),
        }
    }

    pub(super) fn tick_sweep(&mut self, id: SweepId) {
        let fence = explain_first_fence(&self.view(), id);
        let Some(live) = self.sweeps.get_mut(id) else { return };
        if let Some(fence) = fence {
            live.report_fence_once(fence, &mut self.cx);
        }
        if let Some(hosts) = live.active_hosts() {
            hosts.retry_admissions_if_due(&self.workers, &self.cx);
        }
        live.watch_attempts(&mut self.attempts, &self.workers, &mut self.cx);
        self.tick_forecast(id);
    }

    fn tick_forecast(&mut self, id: SweepId) {
        let Some(troubles) = self.sweeps.get(id).map(|live| Troubles::of(live, &self.view())) else { return };
        let Some(live) = self.sweeps.get_mut(id) else { return };
        if live.has_deadline_come_into_doubt(&troubles, &mut self.cx) {
            self.notify(id, Occasion::DeadlineInDoubt);
        }
        let sharing_changes = self.accounts.changes() + self.reservations.changes();
        self.sweeps.forecast_if_due(id, sharing_changes, &self.workers, &self.cx);
    }

    /// Tells the sweeps that use the worker that it waits for its user to log in again.
    pub(super) fn notify_of_ended_login(&mut self, worker: WorkerId) {
        let Some(problem) = self.workers.get(worker).and_then(|it| it.error()).map(ToString::to_string) else { return };
        for (sweep, _) in Vec::from_iter(self.workers.users_of(worker)) {
            if self.notifier.is_ended_login_news(sweep, worker, &problem) {
                self.notify(sweep, Occasion::LoginEnded(problem.clone()));
            }
        }
    }

    fn notify(&mut self, id: SweepId, occasion: Occasion) {
        if let (Some(status), Some(live)) = (live_status(&self.view(), id), self.sweeps.get(id)) {
            self.notifier.notify(&live.record().settings, &live.version().environment, occasion, status, &mut self.cx);
        }
    }

    /// Takes the next step towards the end of a sweep that has nothing more to do, or can do nothing more.
    pub(super) fn end_if_over(&mut self, id: SweepId) {
        let Some(live) = self.sweeps.get_mut(id) else { return };
        let Some((step, fault)) = live.next_ending_step(&self.workers, &self.cx) else { return };
        self.cx.dispatcher.abandon_all(id, self.cx.clock());
        self.apply_commands();
        match step {
            EndingStep::Check => {
                let publisher = self.sweeps.publisher(id, &self.cx);
                if let (Some(publisher), Some(live)) = (publisher, self.sweeps.get_mut(id)) {
                    live.start_check(fault.is_some(), publisher, &self.workers, &self.cx);
                }
            }
            EndingStep::AwaitCheck => {}
            EndingStep::ReleaseHosts(flaws) => {
                self.accounts.save_usage(&mut self.sweeps, &mut self.cx);
                if let Some(live) = self.sweeps.get_mut(id) {
                    live.release_hosts(fault, flaws, &self.workers, &mut self.cx);
                }
            }
        }
    }

    fn end_sweep(&mut self, id: SweepId, end: SweepEnd) {
        let Some(live) = self.sweeps.get_mut(id) else { return };
        live.record_end(end, &mut self.cx);
        if let Some(status) = live_status(&self.view(), id) {
            info!(sweep = %status.name, state = %status.state, counts = %status.counts, "sweep ended");
        }
        self.notify(id, Occasion::Ended);

        let Self { cx, sweeps, workers, .. } = self;
        let Some(live) = sweeps.remove(id) else { return };
        cx.service.last_ended().keep(live.record(), live.sweep().clone());
        workers.remove_user(id);
        let watch_until = now() + self.mode.watch_after(&live.record().settings);
        for (_, host) in live.hosts().iter() {
            if let Some(worker) = workers.get_mut(host.worker()) {
                worker.watch_until_at_least(watch_until);
            }
            sweeps.configure_worker(host.worker(), workers, cx);
        }
        workers.retire_unwanted(cx);
        sweeps.release_waiting(cx);
        self.snapshot.expire();
    }
}
