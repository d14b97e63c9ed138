//! The preview of a submission that is not made: what it would have to do, and how it would stand among the live sweeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_api::documents::{Selection, Submission};
use gleaner_model::{Environment, Host, HostId, Needs, Seconds, SweepId, TaskId};
use gleaner_scheduler::dispatch::{Newcomer, NewcomerHost, Stage, WorkerId};
use gleaner_scheduler::fairshare::SharePolicy;
use gleaner_scheduler::forecast::{ExpectedGrowth, NoForecast};
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Store, SweepSettings};

use super::View;
use super::hosts::drains::Drains;
use super::preview::{Company, SweepPreview, live_preview, review_for_preview, visit_undescribed};
use super::queue_position::rivals_in_words;
use super::task_list::select_some;
use crate::provenance::{RerunPolicy, tasks_to_rerun};
use crate::submit::intake::{Reading, read, with_tasks};
use crate::submit::origin::settings;
use crate::submit::revision::{SweepCopy, TaskIndex};
use crate::submit::version::LoadedSweep;
use crate::sweeps::likely_growth::LikelySweep;
use crate::sweeps::troubles::Troubles;
use crate::{Service, ServiceError, Strategy, apart, blocking, now};

/// The id that a sweep has in a projection until it is submitted.
const UNSUBMITTED: SweepId = SweepId(i64::MAX);

/// What a submission would come to.
struct Candidate {
    loaded: LoadedSweep,
    tasks: TaskIndex,
    environment: Environment,
    settings: SweepSettings,
    /// The tasks that it would run, and the number of those that are done.
    left: Vec<TaskId>,
    done: usize,
    joined: Option<Joined>,
    /// The sweep that it would wait for.
    rival: Option<SweepId>,
    warnings: Vec<Problem>,
    growth: ExpectedGrowth,
}

/// The live sweep that a submission would join.
#[derive(Clone, Copy)]
struct Joined {
    id: SweepId,
    /// It has the same tasks, with the same costs and needs.
    has_same_tasks: bool,
    /// It would go on just as it does now.
    is_unchanged: bool,
}

/// Previews a sweep that is not submitted. One that would join a live sweep is that sweep, with what it would add.
pub async fn preview(service: &Service, submission: Submission) -> Result<SweepPreview, ServiceError> {
    let look = |view: &View| (SweepCopy::of_all(view), view.pool.imports().to_vec(), Drains::of(view));
    let (lives, pool, drains) = service.query(look).await?;
    let store = service.store.clone();
    let goes_on = !submission.reruns_all();
    let mut candidate = blocking(move || {
        let reading = read(&submission, &lives, pool, &store, with_tasks)?;
        Candidate::of(&submission, reading, &store)
    })
    .await?;
    let mut warnings = std::mem::take(&mut candidate.warnings);
    let mut sweep = candidate.loaded.sweep.clone();
    if !candidate.left.is_empty() {
        let (marked, of_drains) = drains.leave_out(&sweep).map_err(ServiceError::Conflict)?;
        sweep = marked;
        warnings.extend(of_drains);
    }

    let deadline = candidate.settings.deadline;
    if let Some(Joined { id, is_unchanged: true, .. }) = candidate.joined
        && let Some(live) = service.query(move |view| live_preview(view, id, deadline)).await?
    {
        return Ok(live.with_warnings(warnings));
    }
    let store = service.store.clone();
    let (preview, candidate) = apart(async move || {
        let Candidate { environment, left, done, .. } = &candidate;
        let mut findings = Vec::new();
        if !left.is_empty() {
            let (found, of_visit) = visit_undescribed(&sweep, &store, environment.clone()).await;
            findings = found;
            warnings.extend(of_visit);
        }
        let some = (left.len() < sweep.workload.len()).then(|| left.clone());
        let strategy = Strategy::of(&candidate.settings);
        let mut preview = SweepPreview::of(sweep, some, strategy, &findings, Some(&store), now())?;
        preview.done = *done;
        preview.expect(candidate.growth.clone());
        if goes_on {
            preview.count_finished_chunks(&store);
        }
        preview.count_caches(&store, environment.clone()).await?;
        Ok::<_, ServiceError>((preview.with_warnings(warnings), candidate))
    })
    .await?;
    service.query(move |view| candidate.place_among_live_sweeps(preview, view)).await
}

impl Candidate {
    fn of(submission: &Submission, reading: Reading, store: &Store) -> Result<Self, ServiceError> {
        let Reading { source, environment, mut loaded, mut tasks, former, is_addition, rival } = reading;
        let is_as_known = former.is_some_and(|former| have_same_demands(&loaded.sweep, &former.loaded.sweep));
        let known = loaded.sweep.clone();
        let LikelySweep { sweep, growth } = LikelySweep::of(known.clone(), source, &environment, Some(store))?;
        if !Arc::ptr_eq(&sweep, &known) {
            loaded = LoadedSweep::of(sweep);
            tasks = TaskIndex::all_of(&loaded);
        }
        let sweep = &loaded.sweep;
        let settings = settings(submission, &environment, former.map(|former| &former.record.settings))?;
        let policy = RerunPolicy {
            everything: submission.reruns_all(),
            changed: submission.rerun_changed,
            force: submission.force,
            pilot: None,
        };
        let (mut left, question) = review_for_preview(&loaded, store, environment.clone(), policy)?;
        if submission.rerun_only != Selection::default() {
            let rerun = tasks_to_rerun(sweep, &select_some(sweep, &submission.rerun_only)?, policy);
            left = sweep.workload.sorted(BTreeSet::from_iter(left.into_iter().chain(rerun.into_keys())));
        }
        let own_ids = |other: &SweepCopy, is_wanted: fn(TaskState) -> bool| {
            BTreeSet::from_iter(other.states.tasks_where(is_wanted).filter_map(|it| tasks.own_id(&other.loaded, it)))
        };
        let continued = former.filter(|_| !policy.everything);
        // Only the live sweep has its intermediate files, so a review takes their makers to be needed again.
        let has_intermediates = sweep.keeps_files_remote() && question.is_none() && policy.changed != Some(true);
        if let Some(former) = continued.filter(|_| has_intermediates) {
            let made = own_ids(former, |state| state == TaskState::Done);
            left.retain(|task| !made.contains(task));
        }
        let done = sweep.workload.len() - left.len() - sweep.skipped().count();
        let given_up = continued.filter(|_| is_addition).map(|former| own_ids(former, TaskState::is_given_up));
        let of_rival = rival.map(|rival| own_ids(rival, TaskState::is_open));
        for others in given_up.into_iter().chain(of_rival) {
            left.retain(|task| !others.contains(task));
        }
        let joined = former.map(|former| {
            let open = own_ids(former, TaskState::is_open);
            let has_same_tasks = is_as_known;
            let is_unchanged = has_same_tasks
                && left.iter().all(|task| {
                    open.contains(task) || !known.workload.has(*task) || known.deferred_by(*task).is_some()
                })
                && have_same_hosts(sweep, &former.loaded.sweep)
                && are_planned_alike(&settings, &former.record.settings);
            Joined { id: former.record.id, has_same_tasks, is_unchanged }
        });
        let warnings = sweep.notes.warnings.iter().cloned().chain(question).collect();
        let rival = rival.map(|rival| rival.record.id);
        Ok(Self { loaded, tasks, environment, settings, left, done, joined, rival, warnings, growth })
    }

    /// Adds to the preview the other sweeps' claims, and the attempts and troubles of the sweep that it would join.
    fn place_among_live_sweeps(self, mut preview: SweepPreview, view: &View) -> SweepPreview {
        let workers = workers_of(&self.loaded.sweep, view);
        let id = self.joined.map_or(UNSUBMITTED, |joined| joined.id);
        let mut company = company(&preview, &workers, (id, self.settings.terms.clone()), self.rival, view);
        if let Some(Joined { id, has_same_tasks, .. }) = self.joined
            && let Some(live) = view.sweeps.get(id)
        {
            company.running = self.running_attempts(id, &workers, view);
            preview.live_name = Some(live.name().into());
            preview.troubles = Troubles::of(live, view).after_joining(has_same_tasks);
            if let Some(states) = view.dispatcher.tasks(id).filter(|_| has_same_tasks) {
                preview.model.overheads.failures = live.overheads(states).failures;
            }
        }
        preview.among(company)
    }

    /// The joined sweep's running attempts: each one's position among the tasks that are left, its host, and its own
    /// time so far.
    fn running_attempts(
        &self,
        joined: SweepId,
        workers: &[Option<WorkerId>],
        view: &View,
    ) -> Vec<(TaskId, HostId, Seconds)> {
        let Some(former) = view.sweeps.get(joined).map(|live| live.version().loaded()) else { return Vec::new() };
        let hosts = workers.iter().enumerate().filter_map(|(host, worker)| Some(((*worker)?, HostId::new(host))));
        let hosts = BTreeMap::from_iter(hosts);
        let running = view.dispatcher.assignments_of(joined).filter(|(_, it)| it.stage == Stage::Running);
        let placed = running.filter(|(_, it)| former.sweep.workload.has(it.task)).filter_map(|(id, assignment)| {
            let task = self.tasks.own_id(&former, assignment.task)?;
            let position = self.loaded.sweep.workload.index_among(&self.left, task)?;
            let attempt = view.attempts.get(id)?;
            let done = now() - attempt.began()? - attempt.yielded().unwrap_or_default();
            Some((TaskId::new(position), *hosts.get(&assignment.worker)?, done.max(Seconds::ZERO)))
        });
        placed.collect()
    }
}

/// Adds the live sweeps' claims to the preview of a sweep that would join none of them.
pub(super) fn beside_live_sweeps(preview: SweepPreview, policy: SharePolicy, view: &View) -> SweepPreview {
    let company = company(&preview, &workers_of(&preview.sweep, view), (UNSUBMITTED, policy), None, view);
    preview.among(company)
}

/// What the live sweeps would mean for the previewed one, with that id and policy. It would wait for the `rival`.
fn company(
    preview: &SweepPreview,
    workers: &[Option<WorkerId>],
    (id, policy): (SweepId, SharePolicy),
    rival: Option<SweepId>,
    view: &View,
) -> Company {
    let demand = |id| view.sweeps.demand_left(id, view.cx);
    let own = BTreeSet::from_iter(preview.machines.iter().flatten().map(String::as_str));
    let mut machines = view.workers.by_machine();
    machines.retain(|machine, workers| workers.len() > 1 || own.contains(machine));
    let (ids, shared): (Vec<_>, Vec<_>) =
        machines.into_iter().map(|(id, workers)| (id, view.workers.shared_cpus(workers))).unzip();
    let hosts = workers.iter().zip(&preview.model.hosts).enumerate().filter_map(|(index, (&worker, host))| {
        let machine = preview.machines.get(index).and_then(|id| ids.binary_search(&id.as_deref()?).ok());
        Some(NewcomerHost { worker, slots: host.as_ref()?.capacity.slots, machine })
    });
    let newcomer = Newcomer { id, policy, hosts: hosts.collect(), behind: rival };
    let used = BTreeSet::from_iter(newcomer.hosts.iter().filter_map(|host| host.machine));
    let beside = used.into_iter().flat_map(|machine| shared[machine].hosts.iter().copied());
    let rivals = newcomer.hosts.iter().filter_map(|host| host.worker).chain(beside);
    let rivals = BTreeSet::from_iter(rivals.flat_map(|worker| view.dispatcher.rivals(newcomer.id, worker)));
    let mut counted = Vec::from_iter(rivals_in_words(view, &rivals));
    counted.extend(rival.map(|id| format!("the wait for {}, which has some of its tasks", view.sweeps.name_of(id))));
    let projection = view.dispatcher.projection_for(&newcomer, demand, &shared, view.cx.clock());
    if projection.is_some() && counted.is_empty() {
        counted.push("limits and reservations".into());
    }
    Company {
        id: newcomer.id,
        projection,
        running: Vec::new(),
        obstacle: rival.filter(|&rival| demand(rival).is_none()).map(|_| NoForecast::Turn),
        hindrances: (!counted.is_empty()).then(|| counted.join(" and ")),
    }
}

/// The worker that each of the sweep's hosts would get, if that exists already.
fn workers_of(sweep: &Sweep, view: &View) -> Vec<Option<WorkerId>> {
    let mut unclaimed = Vec::from_iter(view.workers.iter().map(|worker| (worker.id(), worker.host())));
    let claim = |host: &Host| {
        let is_same = |it: &Host| it.access == host.access && it.batch == host.batch && it.agent == host.agent;
        let position = unclaimed.iter().position(|(_, described)| is_same(described))?;
        Some(unclaimed.remove(position).0)
    };
    sweep.hosts.iter().map(claim).collect()
}

fn have_same_demands(one: &Sweep, other: &Sweep) -> bool {
    // A grid of parameters equals only itself.
    let without_grid = |needs: &Needs| Needs { grid: None, ..needs.clone() };
    let mut pairs = Vec::from_iter(one.workload.demands().iter().zip(other.workload.demands()));
    let have_same_costs = pairs.iter().all(|(one, other)| one.cost == other.cost);
    pairs.dedup_by_key(|(one, other)| [&one.needs, &other.needs].map(Arc::as_ptr));
    one.workload.len() == other.workload.len()
        && have_same_costs
        && pairs.iter().all(|(one, other)| without_grid(&one.needs) == without_grid(&other.needs))
}

fn have_same_hosts(one: &Sweep, other: &Sweep) -> bool {
    let sizes = |sweep: &Sweep| BTreeMap::from_iter(sweep.hosts.iter().map(|host| (host.name.clone(), host.cpus)));
    sizes(one) == sizes(other)
}

fn are_planned_alike(one: &SweepSettings, other: &SweepSettings) -> bool {
    (&one.policy, &one.model, one.is_frugal, &one.terms) == (&other.policy, &other.model, other.is_frugal, &other.terms)
}
