//! Taking in a submission: as a new sweep, or as more tasks for a live one.

use std::path::PathBuf;
use std::sync::Arc;

use gleaner_api::documents::{Accepted, Message, Submission, count};
use gleaner_model::TaskId;
use gleaner_scheduler::dispatch::Standing;
use gleaner_spec::{ImportedHosts, Problem, Sweep};
use gleaner_store::{Description, Store, SweepRecord};

use crate::core::Core;
use crate::provenance::{RerunPolicy, refuse_shared_outputs};
use crate::submit::origin::{Given, check_name, settings, usual_name};
use crate::submit::revision::{Former, Intent, Revision, Roster};
use crate::submit::version::Loaded;
use crate::workers::monitoring::consult;
use crate::{Service, ServiceError, apart, blocking, now};

/// For commands that would have nothing to do without tasks.
pub fn no_tasks() -> Problem {
    Problem::new("there are no tasks")
        .suggest("name an XML file that has <tasks>, or give a command: gleaner run --param x=1..9 -- echo {x}")
}

impl Service {
    /// Once this returns, the sweep outlasts the service.
    pub async fn submit(&self, submission: Submission) -> Result<Accepted, ServiceError> {
        self.in_turn(async move |service| {
            loop {
                if let Some(accepted) = service.try_to_submit(submission.clone()).await? {
                    return Ok(accepted);
                }
            }
        })
        .await
    }

    /// `None` if the sweep that it was to join has ended meanwhile.
    async fn try_to_submit(&self, submission: Submission) -> Result<Option<Accepted>, ServiceError> {
        // The submission may come from the new place of a live sweep's folder.
        let folder = PathBuf::from(submission.sweep.folder.as_deref().unwrap_or("/"));
        let of_files = submission.sweep.files.iter().filter_map(|file| Some(folder.join(file).parent()?.to_owned()));
        self.follow_folders(of_files.chain([folder.clone()]).collect()).await?;
        let account = submission.sharing.account.clone();
        let look = move |core: &mut Core| {
            core.check_store().and(core.check_account(account.as_deref())).map(|()| (core.formers(), core.pool.clone()))
        };
        let (lives, pool) = self.call(look).await?;
        let store = self.store.clone();
        let revision = blocking(move || draft(&submission, lives, pool, &store)).await?;
        let (sweep, joined) = (revision.loaded.sweep.clone(), revision.former.is_some());
        let (monitored, store) = (sweep.clone(), self.store.clone());
        let consulted = apart(async move || consult(&monitored, &store).await).await;
        let is_late = revision.record.settings.deadline.is_some_and(|deadline| deadline < now());
        let late = is_late.then(|| Problem::new("the deadline has passed already"));
        let warnings = sweep.notes.warnings.iter().chain(&consulted).chain(&late).map(Message::from).collect();
        Ok(self.revise(revision).await?.map(|(sweep, notes)| Accepted { sweep, joined, notes, warnings }))
    }
}

fn draft(
    submission: &Submission,
    lives: Vec<Former>,
    pool: Vec<ImportedHosts>,
    store: &Store,
) -> Result<Revision, ServiceError> {
    let name = submission.name.as_deref();
    name.map(check_name).transpose()?;
    let given = Given::of(submission.sweep.clone(), name, store.home())?;
    let source_of = |former: &Former| {
        store.sweeps().description::<serde::de::IgnoredAny>(former.record.id).map(|Description { source, .. }| source)
    };
    let named = lives.iter().find(|live| Some(live.record.name.as_str()) == name);
    let mut source = named.map(source_of).transpose()?.unwrap_or_default();
    source.freshen();
    if named.is_some() {
        given.check_against(&source).map_err(ServiceError::Conflict)?;
        source.begin_additions();
    }
    let mut source = given.add_to(source)?;
    if named.is_none() {
        source.borrow(pool, &given.environment);
    }
    let mut loaded = Loaded::of(runnable(source.load(&given.environment)?)?);
    let roster = Roster::of(&loaded, &lives);
    if let Some(dropped @ 1..) =
        named.map(|live| live.standings.count(Standing::Open) - roster.shared(live, Standing::Open))
    {
        let problem = Problem::new(format!(
            "that would drop {} that the sweep has yet to finish, as its files have changed",
            count(dropped, "task")
        ));
        return Err(ServiceError::Conflict(problem.suggest("cancel those first, or submit under another name")));
    }
    let former = named.or_else(|| lives.iter().find(|live| name.is_none() && roster.covers(live))).cloned();
    if let Some(former) = former.as_ref().filter(|_| named.is_none()) {
        // Hosts that it no longer names may be at work on it.
        let is_dropped = |name: &String| loaded.sweep.hosts.iter().all(|host| host.name != *name);
        let names = Vec::from_iter(former.loaded.sweep.hosts.iter().map(|host| host.name.clone()).filter(is_dropped));
        if !names.is_empty() {
            source.loans.push(ImportedHosts { source: source_of(former)?, names });
            loaded.sweep = source.load(&given.environment)?.into();
        }
    }
    let is_other = |live: &&Former| former.as_ref().is_none_or(|former| former.record.id != live.record.id);
    let rival = roster.rival(lives.iter().filter(is_other));
    let cannot_wait = former.is_some() || submission.rerun || submission.pilot.is_some();
    if let Some(live) = rival.filter(|_| cannot_wait).or(former.as_ref().filter(|_| submission.pilot.is_some())) {
        let problem = Problem::new(format!("the sweep {} is running some of these tasks already", live.record.name));
        return Err(ServiceError::Conflict(problem.suggest("wait for it, or cancel it")));
    }
    let mut strangers = lives.iter().filter(is_other).filter(|live| roster.shared(live, Standing::Open) == 0);
    strangers.try_for_each(|live| refuse_shared_outputs(&loaded.sweep, &roster, live))?;
    let settings = settings(submission, &given.environment, former.as_ref().map(|former| &former.record.settings))?;
    let redo = RerunPolicy {
        everything: submission.rerun,
        changed: submission.rerun_changed,
        force: submission.force,
        pilot: submission.pilot.map(|count| count as usize),
    };
    let record = match &former {
        Some(former) => SweepRecord { settings, ..former.record.clone() },
        None => SweepRecord {
            id: store.sweeps().next_id()?,
            name: name.map_or_else(|| free_name(usual_name(&loaded.sweep), &lives), String::from),
            folder: loaded.sweep.task(TaskId::new(0)).base.display().to_string(),
            submitted: now(),
            tasks: 0,
            settings,
            is_paused: false,
            is_cancelled: false,
            behind: rival.map(|rival| rival.record.id),
            is_in_doubt: false,
            promise: None,
            usage: None,
            longest_lease: None,
            end: None,
            results_as_of: 0,
            commit: None,
        },
    };
    let intent = if named.is_some() { Intent::Add(redo) } else { Intent::Run(redo) };
    Ok(Revision { record, source, environment: given.environment, loaded, former, intent, notes: Vec::new() })
}

pub(crate) fn runnable(sweep: Sweep) -> Result<Arc<Sweep>, ServiceError> {
    match sweep.workload.len() {
        0 => Err(no_tasks().into()),
        _ if !sweep.notes.obstacles.is_empty() => {
            Err(ServiceError::Input(sweep.notes.obstacles.iter().cloned().collect()))
        }
        _ => Ok(sweep.into()),
    }
}

pub(crate) fn free_name(usual: String, lives: &[Former]) -> String {
    let mut names = [usual.clone()].into_iter().chain((2..).map(|number| format!("{usual}-{number}")));
    names.find(|name| lives.iter().all(|live| live.record.name != *name)).unwrap_or_default()
}
