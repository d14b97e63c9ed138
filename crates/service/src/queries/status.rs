//! How a sweep stands, whether it is live or over.

use std::collections::BTreeSet;

use gleaner_api::documents::{
    Counts, Hangs, Head, Outlook, Quantiles, Standing, SweepHost, SweepList, SweepState, SweepStatus,
};
use gleaner_model::{Moment, Probability, Seconds, SweepId};
use gleaner_scheduler::dispatch::Assignment;
use gleaner_scheduler::forecast::NoForecast;
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_spec::Problem;
use gleaner_store::SweepRecord;

use super::View;
use super::queue_position::{explain_lack_of_turn, hindrances, sharing};
use super::reasons::standing::with_standing;
use crate::splits::ledger;
use crate::sweeps::folders::{FolderState, advice_for};
use crate::sweeps::hosts::Patience;
use crate::sweeps::live::LiveSweep;
use crate::sweeps::troubles::{AgedForecast, Troubles};
use crate::{Service, ServiceError, blocking, now};

/// Finds a sweep by its number, or the latest of that name, or with none given the latest of all.
pub fn find(service: &Service, name: Option<&str>) -> Result<SweepRecord, ServiceError> {
    if let Some(record) = service.store.sweeps().find(name)? {
        return Ok(record);
    }
    let Some(name) = name else {
        let problem = Problem::new("there is no sweep yet");
        return Err(ServiceError::Unknown(problem.suggest("`gleaner submit` or `gleaner run` begins one")));
    };
    let known = service.store.sweeps().list(100)?;
    let names = BTreeSet::from_iter(known.iter().map(|record| record.name.as_str()));
    let problem = Problem::new(format!("there is no sweep `{name}`"));
    Err(ServiceError::Unknown(problem.suggest_among(name, names.iter().copied())))
}

/// The record of a sweep as it is stored now.
pub(super) fn find_by_id(service: &Service, id: SweepId) -> Result<SweepRecord, ServiceError> {
    find(service, Some(&id.0.to_string()))
}

/// This never waits for the loop.
pub async fn status(service: &Service, record: SweepRecord) -> Result<SweepStatus, ServiceError> {
    // The store is read after the snapshot, and has the last word on whether the sweep is over.
    let snapshot = service.snapshot()?;
    let record = find_by_id(service, record.id)?;
    if let Some(status) = snapshot.status(record.id).filter(|_| record.end.is_none()) {
        return Ok(status.clone());
    }
    let store = service.store.clone();
    blocking(move || {
        let (record, states) = store.sweeps().tasks(record.id)?.ok_or_else(ServiceError::sweep_is_forgotten)?;
        let successes = store.attempts().successes(record.id)?;
        let records = store.attempts().records_done(record.id)?;
        let hosts = record.end.iter().flat_map(|end| &end.hosts).map(|(name, problem)| SweepHost {
            id: name.clone(),
            state: None,
            problem: problem.clone(),
            slots: 0,
            running: 0,
            yielding: 0,
            done: successes.get(name).into_iter().flatten().filter(|&&task| states.of(task) == TaskState::Done).count(),
            records: records.get(name).copied().unwrap_or(0),
        });
        let splits = ledger::left_by(record.id, &store)?;
        Ok(SweepStatus { hosts: hosts.collect(), splits, ..bare_status(&record, &states, 0) })
    })
    .await
}

/// The live sweeps and the latest `over` others, without their hosts. This never waits for the loop.
pub async fn list(service: &Service, over: usize) -> Result<SweepList, ServiceError> {
    let snapshot = service.snapshot()?;
    let store = service.store.clone();
    blocking(move || {
        let mut sweeps = Vec::new();
        for record in store.sweeps().list(over)? {
            if let Some(live) = snapshot.status(record.id).filter(|_| record.end.is_none()) {
                sweeps.push(SweepStatus { hosts: Vec::new(), ..live.clone() });
            } else if let Some((record, states)) = store.sweeps().tasks(record.id)? {
                sweeps.push(bare_status(&record, &states, 0));
            }
        }
        Ok(SweepList { head: Head::at(now()), sweeps })
    })
    .await
}

/// As much of a sweep's status as needs no look at its hosts.
pub(crate) fn bare_status(record: &SweepRecord, states: &TaskStates, running: usize) -> SweepStatus {
    let at = now();
    let count = |state| states.count(state);
    let counts = Counts {
        total: states.task_count(),
        waiting: states.open_count() + count(TaskState::Deferred) - running,
        running,
        done: count(TaskState::Done),
        reused: count(TaskState::Reused),
        failed: count(TaskState::Failed),
        blocked: count(TaskState::Blocked),
        cancelled: count(TaskState::Cancelled),
        postponed: count(TaskState::Postponed),
        skipped: count(TaskState::Skipped),
    };
    let is_cut_short = record.unknown.is_some() && !record.settings.is_pilot;
    let state = match &record.end {
        None => SweepState::Starting,
        Some(_) if record.is_cancelled && (counts.cancelled > 0 || is_cut_short) => SweepState::Cancelled,
        Some(_) if counts.failed > 0 => SweepState::Failed,
        Some(end) if is_cut_short && counts.cancelled > 0 && end.fault.is_none() => SweepState::Cancelled,
        Some(end) if counts.waiting > 0 || is_cut_short || !end.flaws.parked.is_empty() => SweepState::Stranded,
        Some(_) if counts.cancelled > 0 && (counts.done + counts.reused == 0 || counts.blocked > 0) => {
            SweepState::Cancelled
        }
        Some(_) => SweepState::Done,
    };
    let status = SweepStatus {
        head: Head::at(at),
        number: record.id.0,
        name: record.name.clone(),
        state,
        reason: record.stopped.clone().or_else(|| record.end.as_ref()?.reason()),
        folder: record.folder.clone(),
        policy: record.settings.policy.clone(),
        submitted: (record.submitted - at).0,
        ended: record.end.as_ref().map(|end| (end.at - at).0),
        deadline: record.settings.deadline.map(|deadline| (deadline - at).0),
        sharing: sharing(record, None),
        counts,
        unknown: record.unknown.clone(),
        splits: Vec::new(),
        forecast: None,
        no_forecast: None,
        chance: None,
        failing: None,
        hangs: Hangs::default(),
        standing: Standing::default(),
        hosts: Vec::new(),
    };
    with_standing(status, record)
}

fn forecast_document(aged: AgedForecast, troubles: &Troubles) -> Outlook {
    let AgedForecast { forecast, age } = aged;
    let distribution = &forecast.distribution;
    let left = |time: Seconds| (time - age).0.max(0.0);
    let [p10, p50, p90, p99] = [Probability::P10, Probability::P50, Probability::P90, Probability::P99]
        .map(|level| left(distribution.quantile(level)));
    Outlook {
        made: -age.0,
        seconds: Quantiles { mean: left(distribution.mean()), sd: distribution.deviation().0, p10, p50, p90, p99 },
        deadline_probability: None,
        basis: super::basis::basis(forecast),
        caveat: troubles.caveat(aged),
        troubled: troubles.stand_in_the_way(aged),
        cost_share: forecast.cost_share,
    }
}

/// `None` unless the sweep is live.
pub(crate) fn live_status(view: &View, id: SweepId) -> Option<SweepStatus> {
    let live = view.sweeps.get(id)?;
    let states = live.states(view.dispatcher)?;
    let is_running =
        |it: &&Assignment| it.sweep == id && it.has_begun() && !it.is_written_off() && states.is_open(it.task);
    let mut running = BTreeSet::new();
    let mut hosts = Vec::new();
    for (host_id, host) in live.hosts().iter() {
        let attempts = Vec::from_iter(view.dispatcher.active_at(host.worker()).filter(|(_, it)| is_running(it)));
        let tasks = Vec::from_iter(attempts.iter().map(|(_, assignment)| assignment.task));
        let (state, problem) = live.hosts().state(host_id, view.workers, view.cx)?;
        hosts.push(SweepHost {
            id: live.hosts().name(host_id).into(),
            state: Some(state),
            problem,
            slots: host.estimate().map_or(0, |estimate| estimate.capacity.slots),
            running: tasks.len(),
            yielding: attempts.iter().filter(|&&(attempt, _)| view.attempts.is_yielding(attempt)).count(),
            done: host.tasks_done(),
            records: host.records_done(),
        });
        running.extend(tasks);
    }
    let sharing = sharing(live.record(), view.dispatcher.fair_share().position(id));
    let splits = live.splits().progress(states);
    let mut status = SweepStatus { hosts, sharing, splits, ..bare_status(live.record(), states, running.len()) };
    if live.record().end.is_none() {
        (status.state, status.reason) = live_state(view, live, states);
        add_outlook(&mut status, view, live);
    }
    Some(with_standing(status, live.record()))
}

/// Adds what is to be expected of a sweep that is not over: its forecast, its deadline's chance and its troubles.
fn add_outlook(status: &mut SweepStatus, view: &View, live: &LiveSweep) {
    let troubles = Troubles::of(live, view);
    let is_at_work =
        matches!(status.state, SweepState::Running | SweepState::Waiting) && live.record().behind.is_none();
    let forecast = live.aged_forecast(Moment(status.head.at), view.dispatcher).filter(|_| is_at_work);
    status.chance = status.deadline.and_then(|deadline| troubles.chance(forecast, Seconds(deadline)));
    status.failing = troubles.failing();
    status.hangs = troubles.hangs().clone();
    match (troubles.unknown_end(forecast), forecast) {
        _ if !is_at_work => {}
        (Some(reason), _) => status.no_forecast = Some(reason),
        (None, None) => status.no_forecast = Some(explain_lack_of_forecast(view, live)),
        (None, Some(forecast)) => {
            let mut document = forecast_document(forecast, &troubles);
            document.deadline_probability = status.chance.as_ref().and_then(|chance| chance.probability);
            if let Some(hindrances) = hindrances(view, live) {
                document.basis += &format!("; it counts {hindrances}");
            }
            status.forecast = Some(document);
        }
    }
}

fn explain_lack_of_forecast(view: &View, live: &LiveSweep) -> String {
    let has_unplaceable = || view.dispatcher.engine(live.id()).is_some_and(|it| it.unplaceable().next().is_some());
    match live.forecaster().latest() {
        Some((Err(NoForecast::NoHost), _)) if has_unplaceable() => live.explain_lack_of_hosts(view.workers, view.cx),
        Some((Err(NoForecast::NoHost), _)) => "waiting for a host".into(),
        Some((Err(unknown @ NoForecast::Turn), _)) => unknown.to_string(),
        Some((Ok(_), _)) => "its hosts or tasks have changed, so a new forecast is being made".into(),
        Some(_) => "a forecast follows the first result".into(),
        None => "a forecast is being made".into(),
    }
}

/// The state of a sweep that is not over, and why.
fn live_state(view: &View, live: &LiveSweep, states: &TaskStates) -> (SweepState, Option<String>) {
    let id = live.id();
    let paused = |reason| (SweepState::Paused, Some(reason));
    let waiting = |reason| (SweepState::Waiting, Some(reason));
    if let Err(unstored) = view.cx.journal.check() {
        return paused(unstored.to_string());
    }
    let is_between_steps = states.open_count() == 0 && live.is_growing(states);
    if live.is_ending() || states.open_count() == 0 && !is_between_steps {
        return (SweepState::Stopping, live.record().stopped.clone());
    }
    if let Some(blockage) = live.output_blockage() {
        return paused(format!("{blockage}; it goes on by itself once that is mended"));
    }
    if let FolderState::Gone(folder) = live.folder_state() {
        return paused(advice_for(folder));
    }
    if live.record().is_paused {
        return paused("`gleaner resume` lets it go on".into());
    }
    if let Some(other) = live.record().behind {
        let other = view.sweeps.get(other).map_or("that has just ended", LiveSweep::name);
        return waiting(format!("it follows the sweep {other}, which has some of the same tasks"));
    }
    if is_between_steps {
        return live.growth().delay().map_or((SweepState::Running, None), |reason| waiting(reason.into()));
    }
    let has_slots = view.dispatcher.pool(id).slots() > 0;
    let is_stuck = match view.dispatcher.engine(id) {
        Some(engine) => !has_slots || engine.is_at_rest(),
        None if has_slots || live.hosts().awaits_some(Patience::Brief, view.workers, view.cx) => {
            return (SweepState::Starting, live.hosts().build_progress());
        }
        None => true,
    };
    let runs_within_reach = |it: &Assignment| it.has_begun() && view.workers.connection(it.worker).is_some();
    if is_stuck && !view.dispatcher.assignments_of(id).any(|(_, assignment)| runs_within_reach(assignment)) {
        return waiting(live.explain_lack_of_hosts(view.workers, view.cx));
    }
    explain_lack_of_turn(view, live).map_or((SweepState::Running, None), waiting)
}
