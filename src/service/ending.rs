//! The end of a sweep: hosts tidy up, and only then does it count as over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::core::Core;
use super::edition::Edition;
use super::inputs::Inputs;
use super::members::Member;
use super::notify::Occasion;
use super::{blocking, now};
use crate::dispatch::{Standing, Standings};
use crate::documents::count;
use crate::domain::{Host, HostId, SweepId, TaskId};
use crate::protocol::Request;
use crate::store::{Promise, Store, SweepEnd, SweepRecord};

const TIME_TO_TIDY: Duration = Duration::from_secs(20);
const SILENT: &str = "it was not ready before the sweep ended";

impl Core {
    pub(super) fn end_if_over(&mut self, id: SweepId) -> Option<()> {
        let live = self.sweeps.get(&id).filter(|live| !live.is_revising && self.trouble.is_none())?;
        let fault = match self.dispatcher.is_over(id) {
            true => live.fault.clone(),
            false => Some(self.dispatcher.standings(id).and(live.fault.clone().or_else(|| self.stranding(id)))?),
        };
        (!self.dispatcher.has_hope(id, self.clock())).then_some(())?;
        self.dispatcher.handle_despair(id, self.clock());
        self.obey();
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
        self.batch.standings(id, standings.encode());
        (live.is_ending, live.last_standings) = (true, Some(standings.clone()));
        let (edition, record, service) = (live.edition.clone(), live.record.clone(), self.service.clone());
        // By the time that this runs, the last results are stored and hosts have been told to forget them.
        tokio::spawn(async move {
            let mut changes = service.changes.clone();
            while service.trouble().await.is_ok_and(|trouble| trouble.is_some()) && changes.changed().await.is_ok() {}
            let releases = connections.iter().map(|connection| connection.worker.ask(Request::Release(id)));
            timeout(TIME_TO_TIDY, join_all(Vec::from_iter(releases))).await.ok();
            let store = service.store.clone();
            let outdated = blocking(move || outdated(&edition, &record, &standings, &store)).await;
            service.post(move |core| _ = core.end(id, SweepEnd { at: now(), fault, hosts, outdated }));
        });
        Some(())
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
    pub(super) fn lack_of_hosts(&self, id: SweepId) -> String {
        let Some(sweep) = self.sweeps.get(&id).map(|live| &live.edition.sweep) else { return String::new() };
        let homeless = Vec::from_iter(self.dispatcher.engine(id).into_iter().flat_map(|engine| engine.homeless()));
        if let Some(&first) = homeless.first().filter(|_| self.dispatcher.pool(id).slots() > 0) {
            let advice = super::matching::advice(sweep, first, |host| self.attributes(id, host));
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
            .for_each(|(host, _)| self.batch.note(id, now(), format!("{host}: left out: {SILENT}")));
        self.sweeps.get_mut(&id)?.record.end = Some(end);
        self.notify(id, Occasion::Ended, self.status(id)?);

        let live = self.sweeps.remove(&id)?;
        let (standings, until) =
            (live.last_standings.as_ref()?, now() + self.tenure.watch_after(live.record.settings.is_attended));
        let may_be_retried = [Standing::Open, Standing::Failed, Standing::Cancelled]
            .into_iter()
            .any(|standing| standings.count(standing) > 0);
        self.batch.sweep(&live.record);
        self.batch.shed(id, may_be_retried);
        self.obsolete.push(live.edition.scratch.folder());
        self.recalled = Some((id, live.edition.sweep.clone()));
        promise(&live.record, &live.edition, standings)
            .iter()
            .for_each(|promise| _ = self.service.store.add_promise(promise));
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

/// Finished tasks whose inputs have been made again since, and have come out different.
fn outdated(edition: &Arc<Edition>, record: &SweepRecord, standings: &Standings, store: &Store) -> Vec<String> {
    let is_whole = standings.count(Standing::Done) + standings.count(Standing::Reused) == standings.len();
    let (sweep, inputs) = (&edition.sweep, Inputs::hashed());
    // Many can read what many wrote, so each gate is looked through only once.
    let (supply, mut gates) = (sweep.supply(), BTreeMap::new());
    let has_run = |gate| supply.gate(gate).earlier.iter().any(|&supplier| standings.of(supplier) == Standing::Done);
    let mut has_new_supplies =
        |task| supply.awaited_by(task).iter().any(|&gate| *gates.entry(gate).or_insert_with(|| has_run(gate)));
    let differs = |inputs: &Inputs, task| {
        inputs.digest(sweep, &sweep.task(task), store).ok() != store.result(&edition.identities.of(task)).ok().flatten()
    };
    let is_outdated = |&task: &TaskId| match standings.of(task) {
        // A file that was left on a host is made again even within one sweep, and even if results are to be kept.
        Standing::Done | Standing::Reused if sweep.keeps_files_remote() => {
            has_new_supplies(task) && differs(&edition.inputs, task)
        }
        Standing::Reused if record.settings.rerun_changed != Some(false) => {
            has_new_supplies(task) && differs(&inputs, task)
        }
        _ => false,
    };
    sweep.workload.tasks().take_while(|_| is_whole).filter(is_outdated).map(|task| sweep.name(task)).collect()
}

/// The first forecast beside the outcome.
fn promise(record: &SweepRecord, edition: &Edition, standings: &Standings) -> Option<Promise> {
    let ((made, quantiles), began) = (record.promise?, record.submitted);
    let is_own = |&task: &TaskId| !matches!(standings.of(task), Standing::Reused | Standing::Postponed);
    let tasks = edition.sweep.workload.tasks().filter(is_own).count();
    Some(Promise {
        began,
        command: edition.sweep.program(edition.sweep.workload.tasks().find(is_own)?).command,
        tasks: tasks as u32,
        made: made - began,
        quantiles: quantiles.map(|quantile| quantile - began),
        elapsed: (standings.count(Standing::Done) == tasks).then(|| now() - began),
    })
}
