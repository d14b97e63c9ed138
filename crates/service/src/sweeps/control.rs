//! What a user does to a sweep: pause, resume, cancel, retry and forget.

use std::sync::Arc;

use gleaner_api::documents::{Accepted, Message, Retry, Selection, SweepStatus};
use gleaner_model::{Environment, SweepId, TaskId};
use gleaner_scheduler::dispatch::Standing;
use gleaner_spec::{ImportedHosts, Problem};
use gleaner_store::{Description, SweepRecord};

use crate::core::Core;
use crate::provenance::{RerunPolicy, refuse_shared_outputs};
use crate::submit::intake::{free_name, runnable};
use crate::submit::origin::check_environment;
use crate::submit::revision::{Former, Intent, Revision, Roster};
use crate::submit::version::Loaded;
use crate::sweeps::folders::advice_for;
use crate::sweeps::recovery::{reload, stored_standings};
use crate::{Service, ServiceError, blocking, now};

pub(crate) fn is_over(record: &SweepRecord) -> ServiceError {
    ServiceError::Conflict(
        Problem::new(format!("the sweep {} is over", record.name))
            .suggest("`gleaner retry` runs what it did not finish"),
    )
}

impl Service {
    /// With `now`, running attempts end too.
    pub async fn pause(&self, record: SweepRecord, is_paused: bool, now: bool) -> Result<SweepStatus, ServiceError> {
        self.change(move |core| {
            let (id, clock) = (record.id, core.clock());
            let live = core.sweeps.get_mut(&id).filter(|live| !live.is_ending).ok_or_else(|| is_over(&record))?;
            live.record.is_paused = is_paused;
            core.batch.sweeps().put(&live.record);
            core.dispatcher.handle_pause(id, live.is_held(), clock);
            core.dispatcher.handle_evict(|ticket| now && ticket.sweep == id, clock);
            core.status(id).ok_or_else(|| is_over(&record))
        })
        .await
    }

    /// Cancelling all of a sweep that is over does nothing.
    pub async fn cancel(&self, record: SweepRecord, selection: Selection) -> Result<SweepStatus, ServiceError> {
        let (id, is_whole) = (record.id, selection == Selection::default());
        loop {
            let roll = self.roll(record.clone()).await?;
            let (sweep, selection) = (roll.sweep.clone(), selection.clone());
            let tasks = blocking(move || roll.select(&selection)).await?;
            let cancel = move |core: &mut Core| {
                core.obey();
                let (clock, Some(live)) = (core.clock(), core.sweeps.get_mut(&id).filter(|live| !live.is_ending))
                else {
                    return Ok(true);
                };
                // Tasks have other positions once some are added.
                if !Arc::ptr_eq(&live.edition.sweep, &sweep) {
                    return Ok(false);
                }
                live.record.is_cancelled |= is_whole;
                core.batch.sweeps().put(&live.record);
                core.dispatcher.handle_cancel(id, tasks, clock);
                core.dispatcher
                    .standings(id)
                    .into_iter()
                    .for_each(|standings| core.batch.sweeps().standings(id, standings.encode()));
                Ok(true)
            };
            if self.change(cancel).await? {
                return self.status(record).await;
            }
        }
    }

    pub async fn retry(
        &self,
        record: SweepRecord,
        Retry { select, environment, rerun_changed, force }: Retry,
    ) -> Result<Accepted, ServiceError> {
        let environment = check_environment(environment)?;
        self.in_turn(async move |service| {
            service.follow_folders(Vec::new()).await?;
            let account = record.settings.terms.account.clone();
            service.call(move |core| core.check_account(account.as_deref())).await?;
            let roll = service.roll(record.clone()).await?;
            let may_retry = |standing| {
                matches!(standing, Standing::Failed | Standing::Cancelled)
                    || standing == Standing::Open && record.end.is_some()
            };
            let (standings, mut chosen) = (roll.standings.clone(), blocking(move || roll.select(&select)).await?);
            chosen.retain(|&task: &TaskId| may_retry(standings.of(task)));
            if chosen.is_empty() && record.end.as_ref().is_none_or(|end| end.flaws.is_empty()) {
                return Err(ServiceError::Conflict(
                    Problem::new("none of those tasks has failed or was cancelled")
                        .suggest("`gleaner run --rerun` runs finished tasks again"),
                ));
            }
            let redo = RerunPolicy { changed: rerun_changed, force, ..RerunPolicy::default() };
            let retried = service.reopen(record.id, || Intent::Retry(chosen.clone(), redo), environment, Vec::new());
            let (sweep, notes) = retried.await?;
            Ok(Accepted { sweep, joined: record.end.is_none(), notes, warnings: Vec::new() })
        })
        .await
    }

    /// Makes a new edition of the sweep from its stored source and `loans`. It is to be called in turn.
    pub(crate) async fn reopen(
        &self,
        id: SweepId,
        intent: impl Fn() -> Intent,
        environment: Option<Environment>,
        loans: Vec<ImportedHosts>,
    ) -> Result<(SweepStatus, Vec<String>), ServiceError> {
        let mut changes = self.changes.clone();
        loop {
            let (live, is_ending, mut others) = self
                .call(move |core| {
                    Ok((core.former(id), core.sweeps.get(&id).is_some_and(|live| live.is_ending), core.formers()))
                })
                .await?;
            if is_ending {
                changes.changed().await.map_err(|_| ServiceError::Stopping)?;
                continue;
            }
            others.retain(|other| other.record.id != id);
            let (store, intent, environment, loans) =
                (self.store.clone(), intent(), environment.clone(), loans.clone());
            let revision = blocking(move || {
                let stored = || {
                    store
                        .sweeps()
                        .find(Some(&id.0.to_string()))?
                        .ok_or_else(|| ServiceError::Unknown(Problem::new("that sweep has been forgotten")))
                };
                let mut record = live.as_ref().map_or_else(stored, |live| Ok(live.record.clone()))?;
                if live.is_none() && !matches!(intent, Intent::Retry(..)) {
                    return Err(is_over(&record));
                }
                let (sweep, Description { mut source, environment: own, .. }) = reload(&record, &store)?;
                let mut loaded = Loaded::of(sweep);
                let over = || {
                    stored_standings(&record, &store).map(|(standings, _)| Former {
                        record: record.clone(),
                        loaded: loaded.clone(),
                        standings,
                        inputs: None,
                        running: Vec::new(),
                    })
                };
                let former = live.map_or_else(over, Ok)?;
                let (environment, mut notes) = (environment.unwrap_or(own), Vec::new());
                match &intent {
                    Intent::Retry(_, redo) => {
                        if let Some(gone) = loaded.sweep.folders().into_iter().find(|folder| !folder.is_dir()) {
                            return Err(ServiceError::Conflict(Problem::new(advice_for(&gone))));
                        }
                        let stored = source.clone();
                        source.freshen();
                        loaded = Loaded::of(runnable(source.load(&environment)?)?);
                        let changed = source.changes_since(&stored).into_iter();
                        notes.extend(changed.map(|what| format!("{what} has changed, and is used as it is now")));
                        record.settings.rerun_changed = redo.changed;
                        record.settings.forced = redo.force.then(now).or(record.settings.forced);
                    }
                    Intent::Follow(Some((from, to))) => {
                        source.relocate(from, to);
                        loaded = Loaded::of(source.load(&environment)?.into());
                        if loaded.sweep.workload.len() != record.tasks {
                            return Err(Problem::new(format!("it would have other tasks in {}", to.display())).into());
                        }
                        record.folder = loaded.sweep.task(TaskId::new(0)).base.display().to_string();
                        notes.push(format!(
                            "The folder {} is now {}, and the sweep follows it",
                            from.display(),
                            to.display()
                        ));
                    }
                    _ if !loans.is_empty() => {
                        source.loans.extend(loans);
                        loaded.sweep = source.load(&environment)?.into();
                    }
                    _ => {}
                }
                let roster = Roster::of(&loaded, &others);
                let rival = roster.rival(others.iter());
                match (&intent, rival) {
                    (Intent::Retry(..), Some(rival)) => {
                        return Err(ServiceError::Conflict(
                            Problem::new(format!("the sweep {} is running some of its tasks", rival.record.name))
                                .suggest("wait for that, or cancel it"),
                        ));
                    }
                    (Intent::Retry(..), None) => {
                        others.iter().try_for_each(|live| refuse_shared_outputs(&loaded.sweep, &roster, live))?;
                        (record.name, record.behind) = (free_name(record.name, &others), None);
                        record.settings.is_attended &= record.end.is_none();
                        record.is_paused &= record.end.is_none();
                    }
                    (Intent::Release, rival) => record.behind = rival.map(|rival| rival.record.id),
                    _ => {}
                }
                Ok(Revision { record, source, environment, notes, loaded, former: Some(former), intent })
            });
            if let Some(status) = self.revise(revision.await?).await? {
                return Ok(status);
            }
        }
    }

    /// Removes the record of a sweep that is over. Its results stay, and still count as done.
    pub async fn forget(&self, record: SweepRecord) -> Result<(), ServiceError> {
        let id = record.id;
        let forget = move |core: &mut Core| {
            if core.sweeps.contains_key(&record.id) {
                return Err(ServiceError::Conflict(
                    Problem::new(format!("the sweep {} is not over", record.name)).suggest("cancel it first"),
                ));
            }
            core.batch.sweeps().forget(record.id);
            core.discard_unused_checkpoints(Some(record.id));
            core.recalled.take_if(|(recalled, _)| *recalled == record.id);
            core.batch.results().drop_unused_results();
            Ok(())
        };
        self.in_turn(async |service| service.change(forget).await).await?;
        self.remove_logs(Some(id), false).await
    }
}

impl Core {
    /// Lets sweeps go on that waited for one which is over.
    pub(crate) fn release_waiting(&self) {
        let waiting = self
            .sweeps
            .values()
            .filter(|live| live.record.behind.is_some_and(|other| !self.sweeps.contains_key(&other)));
        for id in waiting.map(|live| live.record.id) {
            let release = async move |service: Service| {
                let is_waiting = service
                    .call(move |core| Ok(core.former(id).is_some_and(|former| former.record.behind.is_some())))
                    .await?;
                let released = if is_waiting {
                    service.reopen(id, || Intent::Release, None, Vec::new()).await.err()
                } else {
                    None
                };
                let fault = match released {
                    // It is released again once there is room.
                    None | Some(ServiceError::Unstored(_)) => return Ok(()),
                    Some(ServiceError::Input(problems)) => {
                        (problems.first().map(|problem| Message::from(problem).message).unwrap_or_default(), true)
                    }
                    Some(error) => (error.to_string(), false),
                };
                service.post(move |core| {
                    core.sweeps.get_mut(&id).into_iter().for_each(|live| live.fault = Some(fault.clone()))
                });
                Ok(())
            };
            let service = self.service.clone();
            tokio::spawn(async move { service.in_turn(release).await });
        }
    }
}
