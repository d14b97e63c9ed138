//! Taking in a submission: as a new sweep, or as more tasks for a live one.

use std::path::PathBuf;
use std::sync::Arc;

use gleaner_api::documents::{Accepted, Message, Selection, Submission, count};
use gleaner_model::{Environment, SweepId};
use gleaner_spec::{ImportedHosts, Problem, Sweep, SweepSource};
use gleaner_store::{Store, StoreError, SweepRecord, SweepSettings};

use crate::provenance::{RerunPolicy, refuse_shared_outputs};
use crate::queries::View;
use crate::sharing::accounts::check_account;
use crate::submit::naming::{default_name, program_name};
use crate::submit::origin::{SubmittedSource, check_name, make_folder, settings};
use crate::submit::revision::{Installed, Intent, Revision, SweepCopy, TaskIndex, revise};
use crate::submit::unfolding::unfold_from_store;
use crate::submit::version::LoadedSweep;
use crate::sweeps::folders::follow_folders;
use crate::workers::monitoring::import_for_sweep;
use crate::{Service, ServiceError, apart, blocking, now};

/// For commands that would have nothing to do without tasks.
pub fn no_tasks() -> Problem {
    Problem::new("there are no tasks")
        .suggest("name an XML file that has <tasks>, or give a command: gleaner run --param x=1..9 -- echo {x}")
}

/// Once this returns, the sweep outlasts the service.
pub async fn submit(service: &Service, submission: Submission) -> Result<Accepted, ServiceError> {
    let submit = async move |service| {
        loop {
            if let Some(accepted) = try_to_submit(&service, submission.clone()).await? {
                return Ok(accepted);
            }
        }
    };
    service.exclusively(submit).await
}

/// `None` if the sweep that the submission was to join has ended meanwhile.
async fn try_to_submit(service: &Service, submission: Submission) -> Result<Option<Accepted>, ServiceError> {
    make_folder(&submission, service.store.home())?;
    // The submission may come from the new place of a live sweep's folder.
    let folder = PathBuf::from(submission.sweep.folder.as_deref().unwrap_or("/"));
    let of_files = submission.sweep.files.iter().filter_map(|file| Some(folder.join(file).parent()?.to_owned()));
    follow_folders(service, of_files.chain([folder.clone()]).collect()).await?;

    let revision = revision_for(service, submission).await?;
    let sweep = revision.loaded.sweep.clone();
    let store = service.store.clone();
    let of_monitoring = apart(async move || import_for_sweep(&sweep, &store).await).await;
    let of_sweep = revision.loaded.sweep.notes.warnings.iter();
    let mut warnings = Vec::from_iter(of_sweep.chain(&of_monitoring).map(Message::from));
    if revision.record.settings.deadline.is_some_and(|deadline| deadline < now()) {
        warnings.push(Message::from(
            &Problem::new("the deadline has passed already").suggest("`gleaner set --deadline` gives it another"),
        ));
    }
    let joined = revision.former.is_some();
    let installed = revise(service, revision).await?;
    Ok(installed.map(|Installed { status, notes }| Accepted { sweep: status, joined, notes, warnings }))
}

/// The revision that a submission calls for, as the live sweeps stand now.
pub(super) async fn revision_for(service: &Service, submission: Submission) -> Result<Revision, ServiceError> {
    let account = submission.sharing.account.clone();
    let look = move |view: &View| -> Result<_, ServiceError> {
        view.cx.journal.check()?;
        check_account(account.as_deref(), view.dispatcher)?;
        Ok((SweepCopy::of_all(view), view.pool.imports().to_vec()))
    };
    let (lives, pool) = service.query(look).await??;
    let store = service.store.clone();
    blocking(move || draft(&submission, &lives, pool, &store)).await
}

/// A submission, and how it stands to the live sweeps.
pub(crate) struct Reading<'a> {
    pub(crate) source: SweepSource,
    pub(crate) environment: Environment,
    pub(crate) loaded: LoadedSweep,
    pub(crate) tasks: TaskIndex,
    /// The live sweep that it joins, and whether it adds to that by naming it.
    pub(crate) former: Option<&'a SweepCopy>,
    pub(crate) is_addition: bool,
    /// Another that is at work on some of its tasks.
    pub(crate) rival: Option<&'a SweepCopy>,
}

/// Decides what a submission is: more tasks for the live sweep that it names, a new version of a live sweep whose
/// unfinished tasks it has, or a new sweep, which waits if another is at work on some of its tasks. `check` refuses a
/// sweep that will not do.
pub(crate) fn read<'a>(
    submission: &Submission,
    lives: &'a [SweepCopy],
    pool: Vec<ImportedHosts>,
    store: &Store,
    check: fn(Sweep) -> Result<Arc<Sweep>, ServiceError>,
) -> Result<Reading<'a>, ServiceError> {
    let name = submission.name.as_deref();
    name.map(check_name).transpose()?;
    let given = SubmittedSource::of(submission.sweep.clone(), name, store.home())?;
    let named = lives.iter().find(|live| Some(live.record.name.as_str()) == name);
    let mut source = match named {
        Some(named) => {
            let mut source = stored_source(named, store)?;
            source.forget_files();
            given.check_against(&source).map_err(ServiceError::Conflict)?;
            source.begin_additions();
            given.add_to(source)?
        }
        None => {
            let mut source = given.add_to(SweepSource::default())?;
            source.import_pool(pool, &given.environment);
            source
        }
    };
    let loaded = LoadedSweep::of(check(source.load(&given.environment)?)?);
    let mut loaded = unfold_from_store(&mut source, loaded, &given.environment, store)?;
    let tasks = TaskIndex::of(&loaded, lives);
    if let Some(named) = named {
        refuse_dropping_tasks(&tasks, named)?;
    }
    let covered = lives.iter().find(|live| name.is_none() && tasks.covers(live));
    if let Some(covered) = covered {
        // Hosts that the submission no longer names may be at work on the sweep.
        let is_dropped = |name: &String| loaded.sweep.hosts.iter().all(|host| host.name != *name);
        let names = Vec::from_iter(covered.loaded.sweep.hosts.iter().map(|host| host.name.clone()).filter(is_dropped));
        if !names.is_empty() {
            source.imports.push(ImportedHosts { source: stored_source(covered, store)?, names });
            loaded = loaded.with_hosts_of(source.load(&given.environment)?);
        }
    }
    let former = named.or(covered);
    let rival = tasks.rival(others(lives, former));
    Ok(Reading { source, environment: given.environment, loaded, tasks, former, is_addition: named.is_some(), rival })
}

fn others<'a>(lives: &'a [SweepCopy], former: Option<&SweepCopy>) -> impl Iterator<Item = &'a SweepCopy> {
    lives.iter().filter(move |live| former.is_none_or(|former| former.record.id != live.record.id))
}

fn draft(
    submission: &Submission,
    lives: &[SweepCopy],
    pool: Vec<ImportedHosts>,
    store: &Store,
) -> Result<Revision, ServiceError> {
    let Reading { source, environment, loaded, tasks, former, is_addition, rival } =
        read(submission, lives, pool, store, runnable)?;
    let rerun_only = Some(submission.rerun_only.clone()).filter(|selection| *selection != Selection::default());
    let cannot_wait = former.is_some() || submission.rerun || rerun_only.is_some() || submission.pilot.is_some();
    if let Some(live) = rival.filter(|_| cannot_wait).or(former.filter(|_| submission.pilot.is_some())) {
        let name = &live.record.name;
        let problem = Problem::new(format!("the sweep {name} is running some of these tasks already"));
        return Err(ServiceError::Conflict(
            problem.suggest(format!("`gleaner wait {name}` or `gleaner cancel {name}` first")),
        ));
    }
    for unrelated in others(lives, former).filter(|live| tasks.shared_open(live) == 0) {
        refuse_shared_outputs(&loaded.sweep, &tasks, unrelated)?;
    }

    let settings = settings(submission, &environment, former.map(|former| &former.record.settings))?;
    let record = match former {
        Some(former) => SweepRecord { settings, ..former.record.clone() },
        None => {
            let name = submission.name.clone().unwrap_or_else(|| free_name(default_name(&loaded.sweep), lives));
            SweepRecord {
                submitted_from: source.parts.first().map(|part| part.folder.display().to_string()),
                alias: Some(program_name(&loaded.sweep))
                    .filter(|alias| submission.name.is_none() && *alias != default_name(&loaded.sweep)),
                ..new_record(
                    store.sweeps().next_id()?,
                    name,
                    &loaded.sweep,
                    settings,
                    rival.map(|rival| rival.record.id),
                )
            }
        }
    };
    let policy = RerunPolicy {
        everything: submission.reruns_all(),
        changed: submission.rerun_changed,
        force: submission.force,
        pilot: submission.pilot.map(|count| count as usize),
    };
    let intent = if is_addition { Intent::Add(policy) } else { Intent::Run(policy) };
    let former = former.cloned();
    Ok(Revision { record, source, environment, loaded, former, intent, rerun_only, notes: Vec::new() })
}

fn stored_source(live: &SweepCopy, store: &Store) -> Result<SweepSource, StoreError> {
    Ok(store.sweeps().description::<serde::de::IgnoredAny>(live.record.id)?.source)
}

fn refuse_dropping_tasks(tasks: &TaskIndex, live: &SweepCopy) -> Result<(), ServiceError> {
    let dropped = live.states.open_count() - tasks.shared_open(live);
    if dropped == 0 {
        return Ok(());
    }
    let dropped = count(dropped, "task");
    let name = &live.record.name;
    let problem = Problem::new(format!(
        "that would drop {dropped} that the sweep {name} has yet to finish, as its files have changed"
    ));
    Err(ServiceError::Conflict(problem.suggest("cancel those first, or submit under another name")))
}

fn new_record(
    id: SweepId,
    name: String,
    sweep: &Sweep,
    settings: SweepSettings,
    behind: Option<SweepId>,
) -> SweepRecord {
    SweepRecord {
        id,
        name,
        folder: sweep.task(sweep.first_task()).base.display().to_string(),
        submitted: now(),
        tasks: 0,
        settings,
        is_paused: false,
        is_cancelled: false,
        behind,
        is_in_doubt: false,
        promise: None,
        usage: None,
        longest_lease: None,
        end: None,
        results_as_of: 0,
        commit: None,
        submitted_from: None,
        alias: None,
        stopped: None,
        excused_failures: 0,
        overrides: Vec::new(),
        unknown: None,
    }
}

pub(crate) fn with_tasks(sweep: Sweep) -> Result<Arc<Sweep>, ServiceError> {
    if sweep.workload.is_empty() { Err(no_tasks().into()) } else { Ok(sweep.into()) }
}

/// Refuses a sweep that has no tasks, or that can be looked at but not run.
pub(crate) fn runnable(sweep: Sweep) -> Result<Arc<Sweep>, ServiceError> {
    let sweep = with_tasks(sweep)?;
    if sweep.notes.obstacles.is_empty() {
        return Ok(sweep);
    }
    Err(ServiceError::Input(sweep.notes.obstacles.iter().cloned().collect()))
}

/// The usual name, with a number after it if a live sweep has that.
pub(crate) fn free_name(usual: String, lives: &[SweepCopy]) -> String {
    let mut names = [usual.clone()].into_iter().chain((2..).map(|number| format!("{usual}-{number}")));
    names.find(|name| lives.iter().all(|live| live.record.name != *name)).unwrap_or_default()
}
