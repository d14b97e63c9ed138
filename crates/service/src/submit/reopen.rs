//! A new version of a sweep from its stored description: for a retry, new hosts or settings, a moved folder, or the end
//! of a wait.

use std::path::Path;

use gleaner_api::documents::Message;
use gleaner_model::{Environment, SweepId};
use gleaner_spec::{ImportedHosts, Problem};
use gleaner_store::{Description, Store};

use crate::events::Event;
use crate::provenance::{RerunPolicy, refuse_shared_outputs};
use crate::queries::View;
use crate::submit::intake::{free_name, runnable};
use crate::submit::revision::{Installed, Intent, NewSettings, Revision, SweepCopy, TaskIndex, revise};
use crate::submit::unfolding::unfold_from_store;
use crate::submit::version::LoadedSweep;
use crate::sweeps::folders::advice_for;
use crate::sweeps::live::Fault;
use crate::sweeps::recovery::{Reloaded, reload};
use crate::{Service, ServiceError, blocking, now};

/// Installs a new version of a sweep, with more `hosts` and another `environment` if given. Hold the revision lock.
pub(crate) async fn reopen(
    service: &Service,
    id: SweepId,
    intent: Intent,
    environment: Option<Environment>,
    hosts: Vec<ImportedHosts>,
) -> Result<Installed, ServiceError> {
    let mut changes = service.changes.clone();
    loop {
        let look = move |view: &View| {
            let is_ending = view.sweeps.get(id).is_some_and(|live| live.is_ending());
            (!is_ending).then(|| SweepCopy::of_all(view))
        };
        // A sweep that is ending can be reopened only once it is over.
        let Some(mut others) = service.query(look).await? else {
            changes.changed().await.map_err(|_| ServiceError::Stopping)?;
            continue;
        };
        let live = others.iter().position(|other| other.record.id == id).map(|index| others.remove(index));
        let store = service.store.clone();
        let intent = intent.clone();
        let environment = environment.clone();
        let hosts = hosts.clone();
        let revision = blocking(move || {
            let mut revision = unchanged(id, live, intent, &store)?;
            if let Some(environment) = environment {
                revision.environment = environment;
            }
            apply_intent(&mut revision, hosts, &store)?;
            check_against_others(&mut revision, &others).map(|()| revision)
        });
        if let Some(installed) = revise(service, revision.await?).await? {
            return Ok(installed);
        }
    }
}

/// Starts a sweep that has waited for another, which is now over.
pub(crate) async fn start_waiting_sweep(service: Service, id: SweepId) {
    let start = async move |service: Service| {
        let is_waiting = move |view: &View| {
            view.sweeps.get(id).is_some_and(|live| !live.is_ending() && live.record().behind.is_some())
        };
        if service.query(is_waiting).await? {
            reopen(&service, id, Intent::Release, None, Vec::new()).await?;
        }
        Ok(())
    };
    let fault = match service.exclusively(start).await {
        // The loop tries again once the store can be written, and so does the next service.
        Ok(()) | Err(ServiceError::Unstored(_) | ServiceError::Stopping) => return,
        Err(ServiceError::Input(problems)) => {
            Fault::bad_input(problems.first().map(|problem| Message::from(problem).message).unwrap_or_default())
        }
        Err(error) => Fault::new(error.to_string()),
    };
    service.post(Event::SweepFailed(id, fault));
}

/// A revision that would leave the sweep as it is stored.
fn unchanged(id: SweepId, live: Option<SweepCopy>, intent: Intent, store: &Store) -> Result<Revision, ServiceError> {
    let Reloaded { record, sweep, states, description: Description { source, environment, .. } } = reload(id, store)?;
    let loaded = LoadedSweep::of(sweep);
    let former = match live {
        Some(live) => live,
        // Only a retry can reopen a sweep that is over.
        None if matches!(intent, Intent::Retry { .. }) => SweepCopy {
            record,
            loaded: loaded.clone(),
            states,
            inputs: None,
            program_versions: Default::default(),
            running: Vec::new(),
        },
        None => return Err(ServiceError::sweep_is_over(&record)),
    };
    let record = former.record.clone();
    Ok(Revision {
        record,
        source,
        environment,
        loaded,
        former: Some(former),
        intent,
        rerun_only: None,
        notes: Vec::new(),
    })
}

fn apply_intent(revision: &mut Revision, hosts: Vec<ImportedHosts>, store: &Store) -> Result<(), ServiceError> {
    match &revision.intent {
        &Intent::Retry { policy, max_fails, .. } => {
            revision.record.settings.max_fails = max_fails.or(revision.record.settings.max_fails);
            read_files_again(revision, policy, store)
        }
        Intent::Set(new) => {
            change_settings(new.clone(), revision);
            Ok(())
        }
        Intent::Follow(Some((from, to))) => relocate(&from.clone(), &to.clone(), revision),
        _ if hosts.is_empty() => Ok(()),
        _ => {
            revision.source.imports.extend(hosts);
            revision.loaded = revision.loaded.with_hosts_of(revision.source.load(&revision.environment)?);
            Ok(())
        }
    }
}

fn change_settings(new: NewSettings, Revision { record, notes, .. }: &mut Revision) {
    let settings = &mut record.settings;
    settings.deadline = new.deadline.unwrap_or(settings.deadline);
    settings.is_frugal &= settings.deadline.is_some();
    settings.max_fails = new.max_fails.or(settings.max_fails);
    record.overrides.extend(new.overrides);
    notes.extend(new.notes);
}

fn read_files_again(revision: &mut Revision, policy: RerunPolicy, store: &Store) -> Result<(), ServiceError> {
    let Revision { record, source, environment, loaded, notes, .. } = revision;
    if let Some(gone) = loaded.sweep.folders().into_iter().find(|folder| !folder.is_dir()) {
        return Err(ServiceError::Conflict(Problem::new(advice_for(&gone))));
    }
    let stored = source.clone();
    source.forget_files();
    let known = LoadedSweep::of(runnable(source.load(environment)?)?);
    *loaded = unfold_from_store(source, known, environment, store)?;
    for what in source.changes_since(&stored) {
        notes.push(format!("{what} has changed, and is used as it is now"));
    }
    record.settings.rerun_changed = policy.changed;
    record.settings.reruns_all = false;
    if policy.force {
        record.settings.forced = Some(now());
    }
    Ok(())
}

fn relocate(from: &Path, to: &Path, revision: &mut Revision) -> Result<(), ServiceError> {
    let Revision { record, source, environment, loaded, notes, .. } = revision;
    source.relocate(from, to);
    *loaded = LoadedSweep::of(source.load(environment)?.into());
    if loaded.sweep.workload.len() != record.tasks {
        let (had, has) = (record.tasks, loaded.sweep.workload.len());
        let problem = Problem::new(format!("it would have other tasks in {}: {has}, where it had {had}", to.display()));
        return Err(problem.suggest("run its command again there").into());
    }
    record.folder = loaded.sweep.task(loaded.sweep.first_task()).base.display().to_string();
    notes.push(format!("The folder {} is now {}, and the sweep follows it", from.display(), to.display()));
    Ok(())
}

/// No task may be in two sweeps that are at work: a retry is refused, and a sweep that has waited waits again.
fn check_against_others(revision: &mut Revision, others: &[SweepCopy]) -> Result<(), ServiceError> {
    let Revision { record, loaded, intent, .. } = revision;
    let tasks = TaskIndex::of(loaded, others);
    match (intent, tasks.rival(others.iter())) {
        (Intent::Retry { .. }, Some(rival)) => {
            let name = &rival.record.name;
            let problem = Problem::new(format!("the sweep {name} is running some of its tasks"));
            return Err(ServiceError::Conflict(
                problem.suggest(format!("`gleaner wait {name}` or `gleaner cancel {name}` first")),
            ));
        }
        (Intent::Retry { .. }, None) => {
            for other in others {
                refuse_shared_outputs(&loaded.sweep, &tasks, other)?;
            }
            record.name = free_name(record.name.clone(), others);
            record.behind = None;
            record.settings.is_attended &= record.end.is_none();
            record.is_paused &= record.end.is_none();
        }
        (Intent::Release, rival) => record.behind = rival.map(|rival| rival.record.id),
        _ => {}
    }
    Ok(())
}
