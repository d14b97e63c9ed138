//! The end of a sweep: its results are checked, its hosts tidy up, and only then does it count as over.

use std::time::Duration;

use futures_util::future::join_all;
use gleaner_api::documents::count;
use gleaner_model::TaskId;
use gleaner_protocol::Request;
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_store::{FirstForecast, Flaws, StoreError, SweepEnd};
use tokio::time::timeout;
use tracing::{debug, info, warn};

use super::{Fault, LiveSweep, SweepPhase};
use crate::context::Context;
use crate::data::parking;
use crate::data::publish::Publisher;
use crate::events::{Event, SweepEvent};
use crate::provenance::{CheckContext, HostInspector, final_check};
use crate::submit::reopen::reopen;
use crate::submit::revision::Intent;
use crate::sweeps::folders::FolderState;
use crate::sweeps::hosts::Patience;
use crate::sweeps::matching::advice;
use crate::workers::Workers;
use crate::{blocking, now};

/// With --rerun-changed, what the final check finds out of date runs again, but only so many times over.
const MOST_EXTRA_ROUNDS: usize = 4;
const TIME_TO_TIDY: Duration = Duration::from_secs(20);
const MOST_HOSTS_NAMED: usize = 20;
const NEVER_READY: &str = "it was not ready before the sweep ended";

pub(crate) enum EndingStep {
    Check,
    AwaitCheck,
    /// The final check is over, and has found this.
    ReleaseHosts(Flaws),
}

impl LiveSweep {
    /// Makes the sweep end with its tasks open, once nothing of it runs.
    pub(crate) fn fail(&mut self, fault: Fault) {
        // The reason may quote the sweep's description, which is not for the log.
        warn!(sweep = %self.name(), "sweep cannot go on; its status says why");
        self.fault = Some(fault);
        if matches!(self.phase, SweepPhase::Checking { .. } | SweepPhase::Checked { .. }) {
            self.enter(SweepPhase::Running);
        }
    }

    /// For a version whose inputs have just been taken, and whose earlier results have just been reviewed.
    pub(crate) fn note_new_inputs(&mut self, cx: &Context) {
        self.extra_rounds.clear();
        let has_nothing_to_do =
            |it: &TaskStates| it.count(TaskState::Reused) + it.count(TaskState::Skipped) == it.task_count();
        if self.sweep().pending_parts().is_empty() && cx.dispatcher.tasks(self.id()).is_some_and(has_nothing_to_do) {
            self.enter(SweepPhase::Checked { flaws: Flaws::default(), has_fault: false });
        }
    }

    /// `None` while the sweep is to go on. Otherwise what to do next, and the fault if it ends with tasks open.
    pub(crate) fn next_ending_step(&mut self, workers: &Workers, cx: &Context) -> Option<(EndingStep, Option<Fault>)> {
        if self.is_being_revised || self.is_ending() || cx.journal.is_failing() {
            return None;
        }
        let mut fault = self.fault.clone();
        if fault.is_none() && !cx.dispatcher.is_over(self.id()) {
            if !self.is_stranded(workers, cx) {
                // A host may have come back while a stranded sweep was being checked.
                if matches!(self.phase, SweepPhase::Checked { .. }) {
                    self.enter(SweepPhase::Running);
                }
                return None;
            }
            fault = Some(Fault::new(self.explain_lack_of_hosts(workers, cx)));
        }
        let is_growing = cx.dispatcher.tasks(self.id()).is_some_and(|states| self.is_growing(states));
        if is_growing || cx.dispatcher.has_hope(self.id(), cx.clock()) {
            return None;
        }
        fault = fault.or_else(|| self.growth_fault());
        let step = match &self.phase {
            SweepPhase::Checking { .. } => EndingStep::AwaitCheck,
            // A stranded sweep has finished after all, and its results have yet to be looked at.
            SweepPhase::Checked { has_fault: true, .. } if fault.is_none() => EndingStep::Check,
            SweepPhase::Checked { flaws, .. } => EndingStep::ReleaseHosts(flaws.clone()),
            _ => EndingStep::Check,
        };
        Some((step, fault))
    }

    /// Whether somebody sits waiting for a sweep that can go no further.
    fn is_stranded(&self, workers: &Workers, cx: &Context) -> bool {
        let id = self.id();
        let is_at_rest = || match cx.dispatcher.engine(id) {
            Some(engine) => engine.is_at_rest(),
            None => cx.dispatcher.pool(id).slots() == 0,
        };
        // The reply to a request for a plan is taken up only in `Planning`, so the sweep has to stay there for it.
        self.record.settings.is_attended
            && !matches!(self.phase, SweepPhase::Planning)
            && !self.is_held()
            && !cx.dispatcher.has_hope(id, cx.clock())
            && is_at_rest()
            && !self.hosts.awaits_some(Patience::Long, workers, cx)
    }

    /// Says why the sweep has tasks that no host in use can run.
    pub(crate) fn explain_lack_of_hosts(&self, workers: &Workers, cx: &Context) -> String {
        let sweep = self.sweep();
        let unplaceable =
            Vec::from_iter(cx.dispatcher.engine(self.id()).into_iter().flat_map(|engine| engine.unplaceable()));
        if let Some(&first) = unplaceable.first().filter(|_| cx.dispatcher.pool(self.id()).slots() > 0) {
            let advice =
                advice(sweep, first, &cx.dispatcher.pool(self.id()), |host| self.hosts.attributes(host, workers));
            let tasks = count(unplaceable.len(), "task");
            return format!("no connected host could run {tasks}, such as {}; {advice}", sweep.task(first).label());
        }
        let problems = self.hosts.iter().filter_map(|(host, _)| {
            Some(format!("{}: {}", self.hosts.name(host), self.hosts.problem(host, workers, cx)?))
        });
        match Vec::from_iter(problems.take(MOST_HOSTS_NAMED)).join("; ") {
            problems if problems.is_empty() => "no host can be used yet".into(),
            problems => format!("no host can be used: {problems}"),
        }
    }

    /// Puts parked results in place and, if the sweep is to end well, looks whether all of its results are valid.
    pub(crate) fn start_check(&mut self, has_fault: bool, publisher: Publisher, workers: &Workers, cx: &Context) {
        let Some(states) = cx.dispatcher.tasks(self.id()).cloned() else { return };
        self.enter(SweepPhase::Checking { has_fault });
        let ends_well = !has_fault && !self.record.is_cancelled && states.count(TaskState::Failed) == 0;
        let admitted = self.hosts.iter().filter(|(_, host)| host.workspace().is_some());
        let connections = admitted.filter_map(|(id, host)| Some((id, workers.connection(host.worker())?.clone())));
        let inspector = HostInspector {
            environment: self.version.environment.clone(),
            admitted: Some((self.id(), connections.collect())),
            dialer: None,
        };
        let rerun_changed = self.record.settings.rerun_changed;
        let is_a_repeat = !self.extra_rounds.is_empty();
        let version = self.version.clone();
        let check = move || -> Result<_, StoreError> {
            let folder_state = version.folders.state();
            if matches!(folder_state, FolderState::Moved { .. }) {
                return Ok((Flaws::default(), folder_state));
            }
            let loaded = version.loaded();
            let done = loaded.sweep.workload.sorted(states.tasks(TaskState::Done));
            let parked = parking::publish_parked_with_reasons(&loaded, done.into_iter(), &publisher)?;
            let mut flaws = Flaws::default();
            if ends_well && parked.is_empty() {
                let inputs = &version.inputs.as_hashed();
                let check_context =
                    CheckContext { loaded: &loaded, store: &publisher.store, inputs, inspector: &inspector };
                flaws = final_check(check_context, &states, rerun_changed, is_a_repeat)?;
            }
            flaws.parked = parked.into_iter().map(|(task, reason)| (loaded.sweep.task(task).label(), reason)).collect();
            Ok((flaws, folder_state))
        };
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move {
            service.committed().await;
            service.post(Event::sweep(version, SweepEvent::Checked(blocking(check).await)));
        });
    }

    /// The sweep stays in `Checking` if it is to get a new version: to follow its folder, or to run tasks again.
    pub(crate) fn finish_check(&mut self, result: Result<(Flaws, FolderState), StoreError>, cx: &mut Context) {
        if !matches!(self.phase, SweepPhase::Checking { .. }) {
            return;
        }
        let flaws = match result {
            Ok((_, moved @ FolderState::Moved { .. })) if self.fault.is_none() => {
                self.folder_state = FolderState::InPlace;
                return self.look_for_folder(moved, cx);
            }
            Ok((flaws, _)) => flaws,
            Err(error) => {
                warn!(sweep = %self.name(), %error, "cannot check the results");
                let changes = Some(format!("they could not be checked: {error}"));
                Flaws { changes, is_mixed: true, ..Flaws::default() }
            }
        };
        let may_rerun = self.record.settings.rerun_changed == Some(true) && self.extra_rounds.len() < MOST_EXTRA_ROUNDS;
        // What one round has not mended, another would not.
        if flaws.is_mixed && may_rerun && !self.extra_rounds.contains(&flaws.changes) {
            self.start_extra_round(flaws, cx);
        } else {
            self.accept_flaws(flaws);
        }
    }

    fn start_extra_round(&mut self, flaws: Flaws, cx: &Context) {
        info!(sweep = %self.name(), tasks = flaws.outdated.len(), "results are out of date, so their tasks run again");
        self.extra_rounds.push(flaws.changes.clone());
        let id = self.id();
        let name = self.record.name.clone();
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move {
            let rerun = async move |service| reopen(&service, id, Intent::Release, None, Vec::new()).await;
            if let Err(error) = service.exclusively(rerun).await {
                warn!(sweep = %name, %error, "cannot run tasks again whose results are out of date");
                service.post(Event::sweep(version, SweepEvent::RerunFailed(flaws)));
            }
        });
    }

    pub(crate) fn accept_flaws(&mut self, flaws: Flaws) {
        if let SweepPhase::Checking { has_fault } = self.phase {
            self.enter(SweepPhase::Checked { flaws, has_fault });
        }
    }

    /// Takes the sweep from the dispatcher, and has its hosts remove its folders.
    pub(crate) fn release_hosts(&mut self, fault: Option<Fault>, flaws: Flaws, workers: &Workers, cx: &mut Context) {
        let id = self.id();
        let mut hosts = Vec::new();
        let mut connections = Vec::new();
        for (host_id, host) in self.hosts.iter() {
            let never_ready = (!host.was_used()).then(|| NEVER_READY.to_owned());
            hosts.push((self.hosts.name(host_id).to_owned(), self.hosts.problem(host_id, workers, cx).or(never_ready)));
            connections.extend(workers.connection(host.worker()).cloned());
        }
        let Some(mut states) = cx.dispatcher.remove_sweep(id) else { return };
        states.give_up_deferred();
        self.save_costs(cx.store());
        cx.journal.writes().sweeps().put_tasks(id, states.snapshot());
        self.enter(SweepPhase::Ending(states));

        let name = self.record.name.clone();
        let version = self.version.clone();
        let service = cx.service.clone();
        tokio::spawn(async move {
            // After this, the last results are stored, and hosts have been told to forget them.
            service.committed().await;
            let releases = Vec::from_iter(connections.iter().map(|it| it.executor.ask(Request::Release(id))));
            let released = timeout(TIME_TO_TIDY, join_all(releases)).await;
            if !released.is_ok_and(|results| results.iter().all(Result::is_ok)) {
                debug!(sweep = %name, "some hosts keep the sweep's folder until their next session");
            }
            let end = SweepEnd { at: now(), fault: fault.map(Fault::into_stored), hosts, flaws };
            service.post(Event::sweep(version, SweepEvent::HostsReleased(end)));
        });
    }

    /// Journals the sweep as over.
    pub(crate) fn record_end(&mut self, end: SweepEnd, cx: &mut Context) {
        let id = self.id();
        let SweepPhase::Ending(states) = &self.phase else { return };
        if end.fault.is_none() && !self.record.is_cancelled {
            for (host, _) in end.hosts.iter().filter(|(_, problem)| problem.as_deref() == Some(NEVER_READY)) {
                cx.journal.note(id, format!("{host}: left out: {NEVER_READY}"));
            }
        }
        if let Some(forecast) = self.first_forecast_and_outcome(states)
            && let Err(error) = cx.store().costs().add_first_forecast(&forecast)
        {
            warn!(sweep = %self.name(), %error, "cannot store how the first forecast turned out");
        }
        let tally = states.tally();
        let may_be_retried =
            !end.flaws.is_empty() || tally.left + tally.failed > 0 || !self.sweep().pending_parts().is_empty();
        self.update_record(cx, |record| record.end = Some(end));
        cx.journal.writes().sweeps().shed(id, may_be_retried);
        cx.journal.remove_after_commit(self.version.scratch.folder());
    }

    fn first_forecast_and_outcome(&self, states: &TaskStates) -> Option<FirstForecast> {
        let (made, quantiles) = self.record.promise?;
        let began = self.record.submitted;
        let sweep = self.sweep();
        let is_own =
            |&task: &TaskId| !matches!(states.of(task), TaskState::Reused | TaskState::Postponed | TaskState::Skipped);
        let tasks = sweep.workload.tasks().filter(is_own).count();
        Some(FirstForecast {
            began,
            command: sweep.program(sweep.workload.tasks().find(is_own)?).command,
            tasks: tasks as u32,
            made: made - began,
            quantiles: quantiles.map(|quantile| quantile - began),
            elapsed: (states.count(TaskState::Done) == tasks).then(|| now() - began),
        })
    }
}
