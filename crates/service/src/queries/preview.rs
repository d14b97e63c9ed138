//! What forecasts, plans and simulations are made from: a sweep, its hosts as they are, and what is known of its costs.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gleaner_api::documents::{Origin, SweepState, SweepStatus};
use gleaner_model::{
    Bytes, Environment, Host, HostId, HostSelection, Moment, Plan, Probability, Seconds, SweepId, TaskId,
};
use gleaner_predict::{CapacityEstimator, Costs, Measured, Pool, Presence, SharedMachines};
use gleaner_scheduler::engine::Engine;
use gleaner_scheduler::fairshare::Projection;
use gleaner_scheduler::forecast::what_if::{SweepModel, WhatIf};
use gleaner_scheduler::forecast::{
    ExpectedGrowth, Forecast, ForecastOptions, NoForecast, Overheads, RunningForecast, forecast_from,
};
use gleaner_scheduler::policies::{PlanningInput, too_long_for_every_host};
use gleaner_scheduler::simulate::draw_chunks;
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::{Problem, Sweep, SweepSource};
use gleaner_store::{Store, SweepRecord};
use gleaner_transport::Dialer;
use tracing::debug;

use super::View;
use super::basis::basis;
use super::queue_position::hindrances;
use super::status::live_status;
use crate::data::cached_inputs::without_cached;
use crate::data::inputs::SweepInputs;
use crate::data::links::MeasuredLinks;
use crate::provenance::{CheckContext, HostInspector, Purpose, RemainingWork, RerunPolicy, problem_of, review};
use crate::submit::intake::no_tasks;
use crate::submit::origin::SubmittedSource;
use crate::submit::unfolding::as_last_run;
use crate::submit::version::LoadedSweep;
use crate::sweeps::hosts::same_machine;
use crate::sweeps::likely_growth::GrowingForecaster;
use crate::sweeps::matching::{advice, attributes, match_table, with_matches};
use crate::sweeps::observations::Observations;
use crate::sweeps::profiles::past_costs;
use crate::sweeps::troubles::Troubles;
use crate::workers::monitoring::import_for_sweep;
use crate::workers::probe::{ProbeResult, measured_before_outage, most_guests, probe_hosts};
use crate::{Service, ServiceError, Strategy, blocking, now, splits};

/// About half a second of simulation.
const EFFORT: usize = 600_000;
/// A live sweep's costs are learned, which makes each attempt a few times slower to simulate, and its forecast ages while
/// it is being made.
pub(crate) const EFFORT_IF_UNDER_WAY: usize = 200_000;

pub struct SweepPreview {
    pub sweep: Arc<Sweep>,
    pub model: SweepModel,
    pub strategy: Strategy,
    /// What is taken as now.
    pub at: Moment,
    /// The number of the sweep's tasks that are done already.
    pub done: usize,
    /// The name of the live sweep that this is, or that a run would join.
    pub live_name: Option<String>,
    pub troubles: Troubles,
    /// What the service has to tell the user of a submission that it was asked about.
    pub warnings: Vec<Problem>,
    /// The tasks that the preview is about, unless that is all. The model knows each by its position here.
    left: Option<Vec<TaskId>>,
    /// Why each host cannot be used, if it cannot.
    absences: Vec<Option<String>>,
    /// The id of each host's machine, where that is known and matters. Empty for a sweep that is under way.
    pub(super) machines: Vec<Option<String>>,
    /// A live sweep's engine, with what is running.
    under_way: Option<RunningForecast>,
    /// What adds the tasks that such a sweep has yet to grow by.
    growing: Option<GrowingForecaster>,
    company: Company,
    is_abandoned: Arc<AtomicBool>,
}

/// Somebody's wish for a preview's forecasts. They stop when this is dropped.
pub struct Interest(Arc<AtomicBool>);

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// What live sweeps mean for the one that is previewed.
#[derive(Default)]
pub(super) struct Company {
    /// The sweep's id in the projection, which is for a sweep that is not under way.
    pub(super) id: SweepId,
    pub(super) projection: Option<Projection>,
    /// The attempts that such a sweep would take over, each with the idle time that it has had.
    pub(super) running: Vec<(TaskId, HostId, Seconds)>,
    /// Why they leave it with no forecast, if they do.
    pub(super) obstacle: Option<NoForecast>,
    /// What slows the sweep, in words.
    pub(super) hindrances: Option<String>,
}

/// The plan that was made from a preview.
pub struct PlannedSweep {
    engine: Engine,
    pub plan: Plan,
    pub pool: Pool,
    /// Why each host that is not in the pool is not.
    pub absences: Vec<Option<String>>,
    /// Why the plan has no likely end, if it has none.
    pub obstacle: Option<String>,
}

pub fn needs_visit(host: &Host) -> bool {
    !host.is_described() && host.unusable.is_none()
}

/// A finding for each host, which is `None` for one that needs no visit, and warnings.
pub async fn visit_undescribed(
    sweep: &Sweep,
    store: &Store,
    environment: Environment,
) -> (Vec<Option<ProbeResult>>, Vec<Problem>) {
    let hosts = Vec::from_iter(sweep.hosts.iter().filter(|host| needs_visit(host)));
    let mut warnings = import_for_sweep(sweep, store).await;
    let findings = probe_hosts(&hosts, sweep, store, environment.into()).await;
    let left_out = |(host, finding): (&&Host, &ProbeResult)| {
        let error = finding.as_ref().err()?;
        let is_expected = measured_before_outage(host, error, store).is_some();
        let fate = if is_expected { "is of no use until it is back" } else { "is left out" };
        Some(Problem::new(format!("{} {fate}: {error}", host.name)))
    };
    warnings.extend(hosts.iter().zip(&findings).filter_map(left_out));
    let mut findings = findings.into_iter();
    let findings =
        Vec::from_iter(sweep.hosts.iter().map(|host| if needs_visit(host) { findings.next() } else { None }));
    let measured = |host: usize| Some(&findings[host].as_ref()?.as_ref().ok()?.measured);
    let machines = shared_machines(sweep, measured);
    warnings.extend(sweep.hosts.iter().enumerate().filter_map(|(index, host)| {
        let cores = measured(index)?.machine.cores;
        let first = machines.crowded_by(HostId::new(index), cores).filter(|first| first.index() < index)?;
        Some(Problem::new(same_machine([&sweep.hosts[first.index()].name, &host.name], cores)))
    }));
    (findings, warnings)
}

fn shared_machines<'a>(sweep: &Sweep, measured: impl Fn(usize) -> Option<&'a Measured>) -> SharedMachines {
    let mut machines = SharedMachines::default();
    for (index, host) in sweep.hosts.iter().enumerate() {
        machines.note(HostId::new(index), host, measured(index));
    }
    machines
}

impl SweepPreview {
    /// A host past the end of `findings` was not visited.
    pub fn of(
        sweep: Arc<Sweep>,
        left: Option<Vec<TaskId>>,
        strategy: Strategy,
        findings: &[Option<ProbeResult>],
        store: Option<&Store>,
        at: Moment,
    ) -> Result<Self, ServiceError> {
        let finding = |host: usize| findings.get(host).and_then(Option::as_ref);
        // A run takes up a host that is off when it returns, unless the policy cannot, or no host is there to begin.
        let is_present = |host: usize| sweep.hosts[host].unusable.is_none() && finding(host).is_none_or(Result::is_ok);
        let takes_latecomers = strategy.policy.mode.uses_late_hosts() && (0..sweep.hosts.len()).any(is_present);
        let returning = Vec::from_iter(sweep.hosts.iter().enumerate().map(|(index, host)| {
            measured_before_outage(host, finding(index)?.as_ref().err()?, store.filter(|_| takes_latecomers)?)
        }));
        let measured = |host: usize| finding(host)?.as_ref().ok().map(|it| &it.measured).or(returning[host].as_ref());
        let links = MeasuredLinks::recall(&sweep, store);
        let whole = with_matches(links.workload(&sweep), match_table(&sweep, measured));
        let workload = left.as_ref().map_or_else(|| whole.clone(), |left| whole.subset(left).into());
        let original = |task: TaskId| left.as_ref().map_or(task, |left| left[task.index()]);
        // What a pilot has just measured counts, whatever is taken as now.
        let known_by = if left.is_some() { now() } else { at };
        let costs = store.map_or_else(Costs::default, |store| {
            past_costs(
                &sweep,
                &workload,
                |task| Some(sweep.program(original(task))),
                needs_visit,
                store,
                None,
                known_by,
            )
        });
        let guests = most_guests(&workload);
        let absence = |(index, host): (usize, &Host)| {
            host.unusable.clone().or_else(|| Some(finding(index)?.as_ref().err()?.to_string()))
        };
        let absences = Vec::from_iter(sweep.hosts.iter().enumerate().map(absence));
        let machines = shared_machines(&sweep, measured);
        let estimate = |(index, host): (usize, &Host)| {
            let mut estimator = CapacityEstimator::new(guests, strategy.model);
            estimator.set_other_slots(machines.other_slots(HostId::new(index)));
            match &returning[index] {
                Some(measured) => Some(estimator.estimate_as(host, Some(measured), Some(Presence::Down), at)),
                None => absences[index].is_none().then(|| estimator.estimate(host, measured(index), at)),
            }
        };
        let is_done = |&task: &TaskId| left.as_ref().is_some_and(|left| whole.index_among(left, task).is_none());
        let done = Vec::from_iter(whole.tasks().filter(is_done));
        let skipped = done.iter().filter(|&&task| sweep.skip_reason(task).is_some()).count();
        let storage = links.storage(&sweep);
        let recall = |store| Observations::recall(&LoadedSweep::of(sweep.clone()), &done, &storage, store);
        let observations = store.filter(|_| !done.is_empty()).map(recall).unwrap_or_default();
        let mut splits = Vec::new();
        for task in workload.tasks().filter(|&task| workload.demand(task).needs.division.is_some()) {
            splits.extend(splits::setup::foresee(&sweep, original(task), &storage)?.map(|setup| (task, setup)));
        }
        let case = SweepModel {
            splits,
            workload,
            overheads: observations.overheads(storage, Bytes(0)),
            costs,
            hosts: sweep.hosts.iter().enumerate().map(estimate).collect(),
            config: strategy.scheduler_config(at),
        };
        if !case.workload.is_empty() {
            refuse_if_stranded(&sweep, &case, original, measured)?;
        }
        let machine = |(index, host)| Some(measured(index)?.machine_id(host)?.to_owned());
        Ok(Self {
            machines: sweep.hosts.iter().enumerate().map(machine).collect(),
            sweep,
            troubles: Troubles::before_running(&case.costs),
            model: case,
            strategy,
            at,
            done: done.len() - skipped,
            live_name: None,
            warnings: Vec::new(),
            left,
            absences,
            under_way: None,
            growing: None,
            company: Company::default(),
            is_abandoned: Arc::default(),
        })
    }

    /// Takes the inputs that hosts' caches hold off what has to be sent. It contacts the hosts that have a cache.
    pub async fn count_caches(&mut self, store: &Store, environment: Environment) -> Result<(), ServiceError> {
        let Self { sweep, model, left, .. } = self;
        let tasks = model.workload.tasks().map(|task| left.as_ref().map_or(task, |left| left[task.index()]));
        if !model.workload.is_empty()
            && let Some(graph) = without_cached(&model.workload.file_graph, sweep, tasks, store, environment).await?
        {
            Arc::make_mut(&mut model.workload).file_graph = graph;
        }
        Ok(())
    }

    /// For a preview of a [`LikelySweep`](crate::LikelySweep), with what that has guessed.
    pub fn expect(&mut self, mut growth: ExpectedGrowth) {
        if let Some(left) = &self.left {
            let position = |&task: &TaskId| self.sweep.workload.index_among(left, task).map(TaskId::new);
            growth.guessed = growth.guessed.iter().filter_map(position).collect();
        }
        self.model.overheads.growth = growth;
    }

    /// A sentence on which tasks of a growing sweep a plan or a simulation guesses or leaves out, if there are any.
    pub fn note_on_growth(&self) -> Option<String> {
        let growth = self.under_way.as_ref().map_or(&self.model.overheads.growth, |running| &running.overheads.growth);
        let guessed = growth.coverage.guessed.iter().map(|guessed| format!("counts {guessed}"));
        let clauses =
            Vec::from_iter(guessed.chain(growth.coverage.left_out.iter().map(|it| format!("leaves out {it}"))));
        (!clauses.is_empty()).then(|| format!("This {}.", clauses.join(", and ")))
    }

    /// Takes the chunks that earlier runs have finished off the splits.
    pub fn count_finished_chunks(&mut self, store: &Store) {
        let Self { sweep, model, left, .. } = self;
        let loaded = (!model.splits.is_empty()).then(|| LoadedSweep::of(sweep.clone()));
        for ((task, setup), loaded) in model.splits.iter_mut().zip(loaded.iter().cycle()) {
            splits::setup::resume(setup, loaded, left.as_ref().map_or(*task, |left| left[task.index()]), store);
        }
    }

    pub(super) fn with_warnings(self, warnings: Vec<Problem>) -> Self {
        Self { warnings, ..self }
    }

    pub(super) fn among(self, company: Company) -> Self {
        Self { company, ..self }
    }

    pub fn interest(&self) -> Interest {
        Interest(self.is_abandoned.clone())
    }

    /// For how long the sweep has gone on since `at`. One that has not begun loses no time while it is forecast.
    pub fn age(&self) -> Seconds {
        if self.under_way.is_some() { (now() - self.at).max(Seconds::ZERO) } else { Seconds::ZERO }
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.model.config.deadline
    }

    /// Makes the plan, which has the sweep's own ids for its tasks.
    pub fn plan(&self) -> Result<PlannedSweep, ServiceError> {
        let (engine, mut plan) = match &self.under_way {
            Some(under_way) => (under_way.engine.clone(), under_way.plan()?),
            None => self.model.engine()?,
        };
        let engine_time = self.under_way.as_ref().map_or(Seconds::ZERO, |under_way| under_way.now);
        draw_chunks(&mut plan, &engine, &self.model.load_forecasts(), engine_time);
        let is_whole = |&task: &TaskId| engine.planning_input().workload.demand(task).needs.division.is_none();
        let too_long = too_long_for_every_host(&engine.planning_input(), &plan).filter(is_whole);
        // Moving bars host by host would put some before those that they wait for.
        if self.under_way.is_none() && plan.placement_order.is_empty() && !plan.is_on_the_clock {
            for bar in &mut plan.bars {
                let Some(host) = engine.planning_input().pool.get(bar.host).filter(|host| host.has_hours()) else {
                    continue;
                };
                // A bar that would begin just as its host closes begins when that opens.
                let start = bar.start + (bar.end - bar.start) * 1e-6;
                (bar.start, bar.end) = (host.on_the_clock(start), host.on_the_clock(bar.end));
            }
        }
        if let Some(left) = self.left.as_ref().filter(|_| self.under_way.is_none()) {
            for bar in plan.bars.iter_mut().chain(&mut plan.duplicates) {
                bar.task = left[bar.task.index()];
            }
        }
        if self.strategy.is_frugal {
            // The policy was shown only the hosts in use.
            for selection in plan.selections.iter_mut().filter(|selection| **selection == HostSelection::Needed) {
                *selection = HostSelection::Used;
            }
        }
        let spared = |host| engine.is_spared(HostId::new(host)).then(|| "the deadline can be met without it".into());
        let absences =
            self.absences.iter().enumerate().map(|(host, absence)| absence.clone().or_else(|| spared(host))).collect();
        let obstacle = too_long.map(|task| {
            let task = self.left.as_ref().filter(|_| self.under_way.is_none()).map_or(task, |left| left[task.index()]);
            let label = self.sweep.task(task).label();
            format!("{label} has no `checkpoint`, and takes longer than any of its hosts is likely to stay up")
        });
        Ok(PlannedSweep { pool: engine.planning_input().pool.clone(), engine, plan, absences, obstacle })
    }

    fn forecast_options(&self) -> ForecastOptions<'_> {
        let effort = if self.under_way.is_some() { EFFORT_IF_UNDER_WAY } else { EFFORT };
        let abandoned = Some(&*self.is_abandoned);
        ForecastOptions { effort, method_effort: effort, seed: self.model.config.seed, delay: Seconds::ZERO, abandoned }
    }

    pub fn forecast(&self, planned: &PlannedSweep) -> Result<Forecast, NoForecast> {
        if let Some(obstacle) = self.company.obstacle {
            return Err(obstacle);
        }
        let loads = self.model.load_forecasts();
        let options = self.forecast_options();
        let forecast = match self.among_others(planned) {
            Some(running) => match &self.growing {
                Some(growing) => growing.forecast(running, &loads, options).0,
                None => running.forecast(&loads, options).0,
            },
            None => {
                forecast_from(Cow::Borrowed(&planned.engine), &loads, &self.model.overheads, Seconds::ZERO, options)
            }
        };
        if let Err(NoForecast::Abandoned) = forecast {
            debug!("a forecast was stopped, as its client has gone");
        }
        forecast
    }

    /// The forecasts under other choices. In each, other sweeps leave this one the share of its hosts that they do in
    /// its own `forecast`.
    pub fn what_if(&self, forecast: &Forecast, confidence: Probability) -> Option<WhatIf> {
        let mut model = self.model.clone();
        model.overheads.paces.clone_from(&forecast.paces);
        model.what_if(confidence, self.forecast_options())
    }

    /// The sweep with its running attempts and its rivals. `None` if it has neither.
    fn among_others(&self, planned: &PlannedSweep) -> Option<RunningForecast> {
        let Company { id, projection, running, .. } = &self.company;
        if self.under_way.is_some() || projection.is_none() && running.is_empty() {
            return self.under_way.clone();
        }
        let mut among_others = RunningForecast {
            sweep: *id,
            engine: planned.engine.clone(),
            projection: projection.clone(),
            overheads: self.model.overheads.clone(),
            now: Seconds::ZERO,
        };
        among_others.take_over(running);
        Some(among_others)
    }

    /// What the forecast rests on, as one sentence.
    pub fn basis(&self, forecast: &Forecast) -> String {
        let hindrances = self.company.hindrances.iter().map(|hindrances| format!("; it counts {hindrances}"));
        basis(forecast) + &String::from_iter(hindrances)
    }
}

impl PlannedSweep {
    /// Whether the tasks' costs are known. If not, the plan's times are only in proportion.
    pub fn knows_costs(&self) -> bool {
        self.engine.knows_costs()
    }
}

fn refuse_if_stranded<'a>(
    sweep: &Sweep,
    case: &SweepModel,
    original: impl Fn(TaskId) -> TaskId,
    measured: impl Fn(usize) -> Option<&'a Measured>,
) -> Result<(), ServiceError> {
    let input = PlanningInput { workload: &case.workload, pool: &case.pool(), costs: &case.costs, running: &[] };
    if input.pool.slots() == 0 {
        return Err(ServiceError::Conflict(
            Problem::new("no host can be used").suggest("`gleaner host doctor` says what is wrong with each"),
        ));
    }
    let Some(task) = case.workload.tasks().find(|&task| !input.has_host_for(task)).map(original) else {
        return Ok(());
    };
    let problem = problem_of(sweep, task, None, format!("no usable host can run `{}`", sweep.task(task).label()));
    Err(ServiceError::Conflict(problem.suggest(advice(sweep, task, input.pool, |host| {
        input.pool.get(host).map(|_| attributes(&sweep.hosts[host.index()], measured(host.index())))
    }))))
}

/// Reads a sweep as a submission would, and contacts nothing.
pub fn load_unsubmitted(origin: Origin, store: &Store) -> Result<(Sweep, Environment), ServiceError> {
    let given = SubmittedSource::of(origin, None, store.home())?;
    let mut source = given.add_to(SweepSource::default())?;
    source.import_pool(store.pool().hosts()?, &given.environment);
    let sweep =
        Some(source.load(&given.environment)?).filter(|sweep| !sweep.workload.is_empty()).ok_or_else(no_tasks)?;
    Ok((as_last_run(&mut source, sweep, &given.environment, store)?, given.environment))
}

/// The tasks that a run of the sweep would have to do, unless that is all of them, and what it would ask first.
pub async fn tasks_left(
    sweep: Arc<Sweep>,
    store: Arc<Store>,
    environment: Environment,
    policy: RerunPolicy,
) -> Result<(Option<Vec<TaskId>>, Option<Problem>), ServiceError> {
    blocking(move || {
        let (tasks, question) = review_for_preview(&LoadedSweep::of(sweep.clone()), &store, environment, policy)?;
        Ok((Some(tasks).filter(|tasks| tasks.len() < sweep.workload.len()), question))
    })
    .await
}

/// The tasks that have no valid result, and the change that a run would stop at, if there is one.
pub(super) fn review_for_preview(
    loaded: &LoadedSweep,
    store: &Store,
    environment: Environment,
    policy: RerunPolicy,
) -> Result<(Vec<TaskId>, Option<Problem>), ServiceError> {
    let dialer = Some(Dialer::new(store.home()).into());
    let inspector = HostInspector { environment: environment.into(), admitted: None, dialer };
    let check_context = CheckContext { loaded, store, inputs: &SweepInputs::hashed(), inspector: &inspector };
    let RemainingWork { mut tasks, question, .. } = review(check_context, Purpose::Forecast, policy, &[], (&[], &[]))?;
    let LoadedSweep { sweep, .. } = loaded;
    if !sweep.pending_parts().is_empty() {
        tasks = sweep
            .workload
            .sorted(sweep.workload.tasks().filter(|&task| sweep.deferred_by(task).is_some()).chain(tasks));
    }
    let advice = "they count as left to do here; a run stops until --rerun-changed or --keep decides";
    Ok((tasks, question.map(|question| question.suggest(advice))))
}

/// Previews what a live sweep has left to do, with `deadline` in place of its own. Waits while the sweep is starting.
pub async fn preview_live(
    service: &Service,
    record: SweepRecord,
    deadline: Option<Moment>,
) -> Result<SweepPreview, ServiceError> {
    let id = record.id;
    let mut changes = service.changes.clone();
    loop {
        match service.query(move |view| (live_preview(view, id, deadline), live_status(view, id))).await? {
            (Some(preview), _) => return Ok(preview),
            (None, Some(SweepStatus { state: SweepState::Stopping, counts, .. })) if counts.are_all_done() => {
                return preview_of_nothing_left(service, record, deadline).await;
            }
            (None, Some(SweepStatus { state: SweepState::Starting, .. })) => {
                changes.changed().await.map_err(|_| ServiceError::Stopping)?;
            }
            (None, Some(SweepStatus { name, reason: Some(reason), .. })) => {
                return Err(ServiceError::Conflict(Problem::new(format!(
                    "the sweep {name} has no plan yet: {reason}"
                ))));
            }
            (None, _) => return Err(ServiceError::sweep_is_over(&record)),
        }
    }
}

/// For a sweep whose tasks are all done. It has no engine while its hosts tidy up.
async fn preview_of_nothing_left(
    service: &Service,
    record: SweepRecord,
    deadline: Option<Moment>,
) -> Result<SweepPreview, ServiceError> {
    let id = record.id;
    let sweep = service.query(move |view| Some(view.sweeps.get(id)?.sweep().clone())).await?;
    let sweep = sweep.ok_or_else(|| ServiceError::sweep_is_over(&record))?;
    let strategy = Strategy { deadline: deadline.or(record.settings.deadline), ..Strategy::of(&record.settings) };
    let preview = blocking(move || SweepPreview::of(sweep, Some(Vec::new()), strategy, &[], None, now())).await?;
    Ok(SweepPreview { live_name: Some(record.name), ..preview })
}

/// `None` unless the sweep is live and has a plan.
pub(super) fn live_preview(view: &View, id: SweepId, deadline: Option<Moment>) -> Option<SweepPreview> {
    let live = view.sweeps.get(id)?;
    let running = view.sweeps.running_forecast(id, view.workers, view.cx)?;
    let at = now();
    let settings = &live.record().settings;
    let strategy = Strategy { deadline: deadline.or(settings.deadline), ..Strategy::of(settings) };
    let states = view.dispatcher.tasks(id)?;
    let left = live.sweep().workload.sorted(states.open());
    let split = |(index, &task)| Some((TaskId::new(index), running.engine.split(task)?.clone()));
    let case = SweepModel {
        splits: left.iter().enumerate().filter_map(split).collect(),
        workload: running.engine.planning_input().workload.subset(&left).into(),
        costs: running.engine.planning_input().costs.clone(),
        hosts: live.hosts().iter().map(|(_, host)| host.estimate_to_forecast().cloned()).collect(),
        config: strategy.scheduler_config(at),
        // The model numbers its tasks anew, and is for other choices of hosts and times.
        overheads: Overheads { held: Vec::new(), straggler: None, ..running.overheads.clone() },
    };
    let absences = live.hosts().iter().map(|(host, _)| live.hosts().problem(host, view.workers, view.cx)).collect();
    Some(SweepPreview {
        sweep: live.sweep().clone(),
        model: case,
        strategy,
        at,
        done: states.count(TaskState::Done) + states.count(TaskState::Reused),
        live_name: Some(live.name().into()),
        troubles: Troubles::of(live, view),
        warnings: Vec::new(),
        left: Some(left),
        absences,
        machines: Vec::new(),
        under_way: Some(running),
        growing: live.growing_forecaster(view.cx),
        company: Company { hindrances: hindrances(view, live), ..Company::default() },
        is_abandoned: Arc::default(),
    })
}
