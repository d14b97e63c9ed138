//! The end of a sweep: hosts tidy up, and only then does it count as over.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use gleaner_api::documents::count;
use gleaner_model::{Host, HostId, SweepId, TaskId};
use gleaner_protocol::Request;
use gleaner_scheduler::dispatch::{Standing, Standings};
use gleaner_store::{FirstForecast, Flaws, StoreError, SweepEnd, SweepRecord};
use tokio::time::timeout;

use crate::core::Core;
use crate::data::parking;
use crate::provenance::{Examiner, Inspector, final_check};
use crate::submit::revision::Intent;
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::Whereabouts;
use crate::sweeps::members::Member;
use crate::sweeps::notify::Occasion;
use crate::{blocking, now};

/// With --rerun-changed, what the final check finds out of date runs again, but only so many times over.
const MOST_EXTRA_ROUNDS: usize = 4;
const TIME_TO_TIDY: Duration = Duration::from_secs(20);
const SILENT: &str = "it was not ready before the sweep ended";

/// How far a sweep's final check has come.
pub(crate) enum Check {
    Due,
    Running,
    Done(Flaws),
}

impl Core {
    pub(crate) fn end_if_over(&mut self, id: SweepId) -> Option<()> {
        let live = self.sweeps.get(&id).filter(|live| !live.is_revising && self.trouble.is_none())?;
        let fault = match self.dispatcher.is_over(id) {
            true => live.fault.clone(),
            false => Some(self.dispatcher.standings(id).and(live.fault.clone().or_else(|| self.stranding(id)))?),
        };
        (!self.dispatcher.has_hope(id, self.clock())).then_some(())?;
        self.dispatcher.handle_despair(id, self.clock());
        self.obey();
        let flaws = match &self.sweeps.get(&id)?.check {
            Check::Due => return self.begin_check(id, fault.is_none()),
            Check::Running => return None,
            Check::Done(flaws) => flaws.clone(),
        };
        let live = self.sweeps.get(&id)?;
        let state = |(host, member): (usize, &Member)| {
            let problem = self.host_state(id, HostId::new(host)).and_then(|(_, problem)| problem);
            (live.edition.sweep.hosts[host].name.clone(), problem.or((!member.was_used).then(|| SILENT.into())))
        };
        let hosts = Vec::from_iter(live.members.iter().enumerate().map(state));
        let connections =
            Vec::from_iter(live.members.iter().filter_map(|member| self.connection(member.station).cloned()));

        self.save_usage();
        let (standings, live) = (self.dispatcher.remove_sweep(id)?, self.sweeps.get_mut(&id)?);
        live.recorder.save(&live.edition.sweep, &self.service.store);
        self.batch.sweeps().standings(id, standings.encode());
        (live.is_ending, live.last_standings) = (true, Some(standings));
        let service = self.service.clone();
        // By the time that this runs, the last results are stored and hosts have been told to forget them.
        tokio::spawn(async move {
            service.stored().await;
            let releases = connections.iter().map(|connection| connection.executor.ask(Request::Release(id)));
            timeout(TIME_TO_TIDY, join_all(Vec::from_iter(releases))).await.ok();
            service.post(move |core| _ = core.end(id, SweepEnd { at: now(), fault, hosts, flaws }));
        });
        Some(())
    }

    /// Puts parked results in place and, if the sweep is to end well, looks whether all of its results are valid.
    fn begin_check(&mut self, id: SweepId, has_no_fault: bool) -> Option<()> {
        let (live, standings) = (self.sweeps.get(&id)?, self.dispatcher.standings(id)?.clone());
        let ends_well = has_no_fault && !live.record.is_cancelled && standings.count(Standing::Failed) == 0;
        let connection = |(host, member): (usize, &Member)| {
            Some((HostId::new(host), member.workspace().and(self.connection(member.station))?.clone()))
        };
        let inspector = Inspector {
            environment: live.edition.environment.clone(),
            admitted: Some((id, live.members.iter().enumerate().filter_map(connection).collect())),
            dialer: None,
        };
        let (edition, publisher, service) = (live.edition.clone(), self.publisher(live), self.service.clone());
        let (rerun_changed, is_a_repeat) = (live.record.settings.rerun_changed, !live.extra_rounds.is_empty());
        self.sweeps.get_mut(&id)?.check = Check::Running;
        tokio::spawn(async move {
            service.stored().await;
            let checked = edition.clone();
            let check = move || -> Result<_, StoreError> {
                let (loaded, whereabouts) = (checked.loaded(), checked.folders.whereabouts());
                if matches!(whereabouts, Whereabouts::Moved { .. }) {
                    return Ok((Flaws::default(), whereabouts));
                }
                let parked = parking::deliver(&loaded, standings.tasks(Standing::Done), &publisher)?;
                let inputs = &checked.inputs.as_hashed();
                let examiner = Examiner { loaded: &loaded, store: &publisher.store, inputs, inspector: &inspector };
                let mut flaws = match ends_well && parked.is_empty() {
                    true => final_check(examiner, &standings, rerun_changed, is_a_repeat)?,
                    false => Flaws::default(),
                };
                flaws.parked =
                    parked.into_iter().map(|(task, reason)| (loaded.sweep.task(task).label(), reason)).collect();
                Ok((flaws, whereabouts))
            };
            let found = blocking(check).await;
            service.post(move |core| core.checked(&edition, found));
        });
        None
    }

    fn checked(&mut self, edition: &Arc<SweepVersion>, found: Result<(Flaws, Whereabouts), StoreError>) {
        let id = edition.id;
        let Some(live) = self.sweeps.get_mut(&id).filter(|live| Arc::ptr_eq(&live.edition, edition)) else { return };
        let flaws = match found {
            Ok((_, moved @ Whereabouts::Moved { .. })) if live.fault.is_none() => {
                live.whereabouts = Whereabouts::InPlace;
                return self.look_for_folder(id, moved);
            }
            Ok((flaws, _)) => flaws,
            Err(error) => Flaws {
                changes: Some(format!("they could not be checked: {error}")),
                is_mixed: true,
                ..Flaws::default()
            },
        };
        let runs_again =
            live.record.settings.rerun_changed == Some(true) && live.extra_rounds.len() < MOST_EXTRA_ROUNDS;
        // What a round has not mended, another would not.
        let runs_again = runs_again && !live.extra_rounds.contains(&flaws.changes);
        if !(flaws.is_mixed && runs_again) {
            live.check = Check::Done(flaws);
            return;
        }
        live.extra_rounds.push(flaws.changes.clone());
        let (service, edition) = (self.service.clone(), edition.clone());
        tokio::spawn(async move {
            let again =
                service.in_turn(async move |service| service.reopen(id, || Intent::Release, None, Vec::new()).await);
            if again.await.is_err() {
                service.post(move |core| {
                    if let Some(live) = core.sweeps.get_mut(&id).filter(|live| Arc::ptr_eq(&live.edition, &edition)) {
                        live.check = Check::Done(flaws);
                    }
                });
            }
        });
    }

    /// Why a sweep that somebody sits waiting for can go no further.
    fn stranding(&self, id: SweepId) -> Option<(String, bool)> {
        self.sweeps.get(&id).filter(|live| live.record.settings.is_attended && !live.is_held())?;
        let engine = self.dispatcher.engine(id);
        let is_stuck = !self.dispatcher.has_hope(id, self.clock())
            && engine.map_or_else(|| self.dispatcher.pool(id).slots() == 0, |engine| engine.is_at_rest());
        (is_stuck && !self.awaits(id, false)).then(|| (self.lack_of_hosts(id), false))
    }

    /// For a sweep that has tasks which no host in use can run.
    pub(crate) fn lack_of_hosts(&self, id: SweepId) -> String {
        let Some(sweep) = self.sweeps.get(&id).map(|live| &live.edition.sweep) else { return String::new() };
        let homeless = Vec::from_iter(self.dispatcher.engine(id).into_iter().flat_map(|engine| engine.homeless()));
        if let Some(&first) = homeless.first().filter(|_| self.dispatcher.pool(id).slots() > 0) {
            let advice = crate::sweeps::matching::advice(sweep, first, |host| self.attributes(id, host));
            let (tasks, first) = (count(homeless.len(), "task"), sweep.task(first).label());
            return format!("no connected host could run {tasks}, such as {first}; {advice}");
        }
        let problem = |(index, host): (usize, &Host)| {
            Some(format!("{}: {}", host.name, self.host_state(id, HostId::new(index))?.1?))
        };
        format!(
            "no host can be used: {}",
            Vec::from_iter(sweep.hosts.iter().enumerate().filter_map(problem).take(20)).join("; ")
        )
    }

    fn end(&mut self, id: SweepId, end: SweepEnd) -> Option<()> {
        let silent = end.hosts.iter().filter(|(_, problem)| problem.as_deref() == Some(SILENT) && end.fault.is_none());
        let is_cancelled = self.sweeps.get(&id)?.record.is_cancelled;
        silent
            .filter(|_| !is_cancelled)
            .for_each(|(host, _)| self.batch.sweeps().note(id, now(), format!("{host}: left out: {SILENT}")));
        let has_flaws = !end.flaws.is_empty();
        self.sweeps.get_mut(&id)?.record.end = Some(end);
        self.notify(id, Occasion::Ended, self.status(id)?);

        let live = self.sweeps.remove(&id)?;
        let (standings, until) =
            (live.last_standings.as_ref()?, now() + self.tenure.watch_after(live.record.settings.is_attended));
        let may_be_retried = [Standing::Open, Standing::Failed, Standing::Cancelled]
            .into_iter()
            .any(|standing| standings.count(standing) > 0);
        self.batch.sweeps().put(&live.record);
        self.batch.sweeps().shed(id, may_be_retried || has_flaws);
        self.obsolete.push(live.edition.scratch.folder());
        self.recalled = Some((id, live.edition.sweep.clone()));
        promise(&live.record, &live.edition, standings)
            .iter()
            .for_each(|promise| _ = self.service.store.costs().add_first_forecast(promise));
        for member in &live.members {
            self.stations.entry(member.station).and_modify(|station| {
                station.users.retain(|user| user.0 != id);
                station.watched_until = if until > station.watched_until { until } else { station.watched_until };
            });
            self.send_terms(member.station);
        }
        self.retire_unwanted();
        self.release_waiting();
        Some(())
    }
}

/// The first forecast beside the outcome.
fn promise(record: &SweepRecord, edition: &SweepVersion, standings: &Standings) -> Option<FirstForecast> {
    let ((made, quantiles), began) = (record.promise?, record.submitted);
    let is_own = |&task: &TaskId| !matches!(standings.of(task), Standing::Reused | Standing::Postponed);
    let tasks = edition.sweep.workload.tasks().filter(is_own).count();
    Some(FirstForecast {
        began,
        command: edition.sweep.program(edition.sweep.workload.tasks().find(is_own)?).command,
        tasks: tasks as u32,
        made: made - began,
        quantiles: quantiles.map(|quantile| quantile - began),
        elapsed: (standings.count(Standing::Done) == tasks).then(|| now() - began),
    })
}
